//! Integers of 4 or 2 bits. In the IR each is a byte, so the importer keeps track of which values are narrower.

use eggfuse_dialects::prim::Prim;
use eggfuse_dialects::quant::{Format, UNPACK};
use eggfuse_ir::{Diagnostic, Dim, Elem, Result, Shape, Value, element_count};

use super::Importer;
use crate::onnx::data_type_of;
use crate::onnx::proto::{NodeProto, TensorProto};

/// The operators whose result has the type of their first input, and which only move its elements.
const MOVERS: [&str; 7] = ["Identity", "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Gather"];
/// Those that give the same for a byte as for the narrow integer in it, or that ask for its format.
const READERS: [&str; 6] =
    ["Cast", "Shape", "Size", "QuantizeLinear", "DequantizeLinear", "GatherBlockQuantized"];

impl Importer<'_> {
    /// A tensor in `format`, as the op that unpacks its bytes.
    pub(super) fn stored_narrow(
        &mut self,
        proto: &TensorProto,
        format: &'static Format,
        name: &str,
    ) -> Result<Value> {
        let as_bytes = TensorProto { data_type: data_type_of(Elem::U8), ..proto.clone() };
        let (_, sizes) = as_bytes.layout()?;
        let count = element_count(Elem::U8, &sizes)?;
        // Rows of whole bytes keep their axes, so that a gather can pick them before they are unpacked.
        let dims = match proto.dims.split_last() {
            Some((&last, outer)) if last % format.per_byte() as i64 == 0 => {
                [outer, &[last / format.per_byte() as i64]].concat()
            }
            _ => vec![count.div_ceil(format.per_byte()) as i64],
        };
        let bytes = self.stored(&TensorProto { dims, ..as_bytes }, name)?;
        let mut values = self.b.op(&UNPACK, &[bytes], format.attrs())?;
        if self.b.rank(values) == 1 {
            values = self.b.slice(values, 0, 0, count)?;
        }
        self.narrow.insert(name.into(), format);
        self.b.reshape(values, &sizes.into_iter().map(Dim::from).collect::<Shape>())
    }

    /// Notes which results of `node` are narrow because an input is, and refuses a node that could not take one.
    pub(super) fn follow_narrow(&mut self, node: &NodeProto) -> Result<()> {
        let format = node.input.iter().find_map(|name| self.narrow.get(name).copied());
        // Another branch may have used the name.
        node.output.iter().for_each(|name| _ = self.narrow.remove(name));
        match format {
            Some(format) if MOVERS.contains(&&*node.op_type) => {
                self.narrow.extend(node.output.iter().map(|name| (name.clone(), format)));
            }
            Some(format) if !READERS.contains(&&*node.op_type) => return Err(unsupported(format)),
            _ => {}
        }
        Ok(())
    }

    /// Refuses a narrow value as the output of a graph.
    pub(super) fn expect_whole_bytes(&self, name: &str) -> Result<()> {
        self.narrow
            .get(name)
            .map_or(Ok(()), |format| Err(unsupported(format).within(format!("output {name:?}"))))
    }
}

pub(super) fn unsupported(format: &Format) -> Diagnostic {
    Diagnostic::unsupported(format!(
        "unsupported element type {}int{}",
        if format.is_signed { "" } else { "u" },
        format.bits
    ))
}
