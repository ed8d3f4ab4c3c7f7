//! Streaming a model and its weights out, one tensor at a time.

use std::io::{self, Write};

use eggfuse_ir::Result;
use prost::Message;

use super::write::{Data, Initializer};
use super::{Export, Selected};
use crate::onnx::proto::{Entry, MAX_MESSAGE_BYTES, ModelProto, data_location, field_header};

/// A tensor up to this size stays in the model, where shape inference can read it.
const MAX_INLINE_BYTES: usize = 1024;
/// External tensors start on pages, so that a runtime can map them.
const ALIGNMENT: usize = 4096;

// The numbers of the fields that are written here, and not by their messages.
const MODEL_GRAPH: u32 = 7;
const GRAPH_INITIALIZER: u32 = 5;
const TENSOR_RAW_DATA: u32 = 9;

impl Export<'_> {
    /// The size of all initialisers.
    pub fn weight_bytes(&self) -> usize {
        self.initializers.iter().map(|initializer| initializer.length).sum()
    }

    /// Writes the large tensors, as external data. The outer error is the model's, and the inner one the writer's.
    pub fn write_data(&self, out: &mut dyn Write) -> Result<io::Result<()>> {
        let mut pieces = Vec::new();
        let mut end = 0;
        for (initializer, offset) in self.placed(true) {
            let Some(offset) = offset else { continue };
            let padding = vec![0; offset - end];
            pieces.push((padding, Some(initializer)));
            end = offset + initializer.length;
        }
        self.stream(pieces.into_iter(), out)
    }

    /// Writes the model. It refers to what [`Export::write_data`] writes as `location`, or else holds every tensor.
    pub fn write_model(&self, location: Option<&str>, out: &mut dyn Write) -> Result<io::Result<()>> {
        let graph = self.model.graph.as_ref().map(Message::encode_to_vec).unwrap_or_default();
        let mut pieces = vec![(graph, None)];
        for (initializer, offset) in self.placed(location.is_some()) {
            let mut proto = initializer.proto.clone();
            let Some((offset, location)) = offset.zip(location) else {
                let mut head = proto.encode_to_vec();
                // A tensor without raw data may have its elements in another field.
                if initializer.length > 0 {
                    head.extend(field_header(TENSOR_RAW_DATA, initializer.length));
                }
                let head = [field_header(GRAPH_INITIALIZER, head.len() + initializer.length), head].concat();
                pieces.push((head, Some(initializer)));
                continue;
            };
            let entry = |key: &str, value: &dyn ToString| Entry { key: key.into(), value: value.to_string() };
            proto.data_location = data_location::EXTERNAL;
            proto.external_data = vec![
                entry("location", &location),
                entry("offset", &offset),
                entry("length", &initializer.length),
            ];
            let head = [field_header(GRAPH_INITIALIZER, proto.encoded_len()), proto.encode_to_vec()].concat();
            pieces.push((head, None));
        }
        let length = pieces.iter().map(|(head, data)| head.len() + data.map_or(0, |data| data.length)).sum();
        let head = ModelProto { graph: None, ..self.model.clone() }.encode_to_vec();
        let head = [head, field_header(MODEL_GRAPH, length)].concat();
        let size = head.len() + length;
        if size > MAX_MESSAGE_BYTES {
            return Err(format!(
                "the model takes {size} bytes, and one ONNX file holds 2 GB; save it to a path, for external data"
            )
            .into());
        }
        self.stream([(head, None)].into_iter().chain(pieces), out)
    }

    /// Each initialiser, with its offset if it goes to external data.
    fn placed(&self, has_external_data: bool) -> impl Iterator<Item = (&Initializer, Option<usize>)> {
        let mut end = 0usize;
        self.initializers.iter().map(move |initializer| {
            let is_external = has_external_data && initializer.length > MAX_INLINE_BYTES;
            let offset = is_external.then(|| end.next_multiple_of(ALIGNMENT));
            end = offset.map_or(end, |offset| offset + initializer.length);
            (initializer, offset)
        })
    }

    /// Each piece is some bytes, and perhaps an initialiser's data after them.
    fn stream<'i>(
        &self,
        pieces: impl Iterator<Item = (Vec<u8>, Option<&'i Initializer>)>,
        out: &mut dyn Write,
    ) -> Result<io::Result<()>> {
        for (head, initializer) in pieces {
            let data = initializer.map(|initializer| &initializer.data);
            let bytes = match data {
                Some(Data::Bytes(bytes)) => bytes.clone(),
                Some(&Data::Computed(part, value)) => {
                    let Selected { function, fixed } = &self.parts[part];
                    fixed.tensor(function, value)?.data().clone()
                }
                Some(Data::InFile(place)) => self.weights.read(place)?,
                None => Default::default(),
            };
            if let Err(error) = out.write_all(&head).and_then(|()| out.write_all(&bytes)) {
                return Ok(Err(error));
            }
        }
        Ok(Ok(()))
    }
}
