//! Reading a model's file without the data of its tensors, which become references to where they lie.

use std::fmt::Display;
use std::ops::Range;

use eggfuse_ir::{Elem, Result};
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};

use super::census::Kind;
use super::proto::{MAX_MESSAGE_BYTES, TensorProto, field_header};
use super::{data_type_of, malformed};
use crate::weight_files::PinnedFile;

/// Data of up to this size is too small to be a weight, and stays in its tensor.
const MAX_KEPT_BYTES: usize = 64;
/// The decoder refuses deeper messages, so they are passed on as they are.
const MAX_DEPTH: usize = 100;
const WINDOW_BYTES: usize = 16 << 10;

// The fields of a `TensorProto`.
const DATA_TYPE: u32 = 2;
const FLOAT_DATA: u32 = 4;
const RAW_DATA: u32 = 9;
const DOUBLE_DATA: u32 = 10;
const EXTERNAL_DATA: u32 = 13;
const DATA_LOCATION: u32 = 14;

/// The encoding of the model in `file`, which errors call `name`.
pub(super) fn skim(name: &str, file: &PinnedFile) -> Result<Vec<u8>> {
    let mut skimmer = Skimmer { name, file, window: Vec::new(), window_start: 0, copied: 0 };
    skimmer.message(Kind::Model, 0..file.len(), 0)
}

struct Skimmer<'a> {
    name: &'a str,
    file: &'a PinnedFile,
    /// The part of the file that was read last.
    window: Vec<u8>,
    window_start: usize,
    copied: usize,
}

struct Field {
    tag: u32,
    whole: Range<usize>,
    value: FieldValue,
}

enum FieldValue {
    Integer(u64),
    Delimited(Range<usize>),
    Other,
}

impl Skimmer<'_> {
    fn message(&mut self, kind: Kind, mut rest: Range<usize>, depth: usize) -> Result<Vec<u8>> {
        let mut encoded = Vec::new();
        while let Some(field) = self.next_field(&mut rest)? {
            let inner = match (kind.field(field.tag), field.value) {
                (Kind::Tensor, FieldValue::Delimited(contents)) => self.tensor(contents)?,
                (kind @ (Kind::Graph | Kind::Node | Kind::Attribute), FieldValue::Delimited(contents))
                    if contents.len() > MAX_KEPT_BYTES && depth < MAX_DEPTH =>
                {
                    self.message(kind, contents, depth + 1)?
                }
                _ => {
                    self.copy(field.whole, &mut encoded)?;
                    continue;
                }
            };
            encoded.extend(field_header(field.tag, inner.len()));
            encoded.extend(inner);
        }
        Ok(encoded)
    }

    fn tensor(&mut self, contents: Range<usize>) -> Result<Vec<u8>> {
        let mut encoded = Vec::new();
        let Some((field, data)) = self.movable_data(contents.clone())? else {
            return self.copy(contents, &mut encoded).map(|()| encoded);
        };
        self.copy(contents.start..field.start, &mut encoded)?;
        self.copy(field.end..contents.end, &mut encoded)?;
        // Messages that follow each other are merged.
        encoded.extend(TensorProto::left_in_file(data).encode_to_vec());
        Ok(encoded)
    }

    /// The one field that holds a tensor's data as it would lie in memory, and that data.
    fn movable_data(&mut self, mut rest: Range<usize>) -> Result<Option<(Range<usize>, Range<usize>)>> {
        let (mut data_type, mut found) = (0, None);
        while let Some(Field { tag, whole, value }) = self.next_field(&mut rest)? {
            match (tag, value) {
                (DATA_TYPE, FieldValue::Integer(number)) => data_type = number,
                (FLOAT_DATA | RAW_DATA | DOUBLE_DATA, FieldValue::Delimited(data)) if data.is_empty() => {}
                (FLOAT_DATA | RAW_DATA | DOUBLE_DATA, FieldValue::Delimited(data)) if found.is_none() => {
                    found = Some((tag, whole, data));
                }
                (DATA_LOCATION, FieldValue::Integer(0)) => {}
                (FLOAT_DATA | RAW_DATA | DOUBLE_DATA | EXTERNAL_DATA | DATA_LOCATION, _) => return Ok(None),
                _ => {}
            }
        }
        let suits_type = |tag| match tag {
            FLOAT_DATA => data_type == data_type_of(Elem::F32) as u64,
            DOUBLE_DATA => data_type == data_type_of(Elem::F64) as u64,
            _ => true,
        };
        let found = found.filter(|(tag, _, data)| suits_type(*tag) && data.len() > MAX_KEPT_BYTES);
        Ok(found.map(|(_, whole, data)| (whole, data)))
    }

    /// Takes the first field of what is left of a message.
    fn next_field(&mut self, rest: &mut Range<usize>) -> Result<Option<Field>> {
        /// Two varints.
        const LONGEST_HEAD: usize = 20;
        let Range { start, end } = *rest;
        if start == end {
            return Ok(None);
        }
        let (name, size) = (self.name, self.file.len());
        let malformed = |cause: &dyn Display| malformed(name, size, cause);
        let peeked = self.bytes(start..end.min(start + LONGEST_HEAD))?;
        let mut head = peeked;
        let (tag, wire_type) = decode_key(&mut head).map_err(|cause| malformed(&cause))?;
        let number = match wire_type {
            WireType::Varint | WireType::LengthDelimited => {
                decode_varint(&mut head).map_err(|cause| malformed(&cause))?
            }
            _ => 0,
        };
        let body = start + peeked.len() - head.len();
        let length = match wire_type {
            WireType::LengthDelimited => usize::try_from(number).unwrap_or(usize::MAX),
            WireType::SixtyFourBit => 8,
            WireType::ThirtyTwoBit => 4,
            WireType::Varint | WireType::StartGroup | WireType::EndGroup => 0,
        };
        if length > end - body {
            return Err(malformed(&format_args!("the field at byte {start} is cut short")));
        }
        rest.start = body + length;
        let value = match wire_type {
            WireType::Varint => FieldValue::Integer(number),
            WireType::LengthDelimited => FieldValue::Delimited(body..rest.start),
            _ => FieldValue::Other,
        };
        Ok(Some(Field { tag, whole: start..rest.start, value }))
    }

    fn copy(&mut self, range: Range<usize>, encoded: &mut Vec<u8>) -> Result<()> {
        self.copied += range.len();
        if self.copied > MAX_MESSAGE_BYTES {
            return Err(malformed(self.name, self.file.len(), &"more than 2 GB of it is not weights"));
        }
        for start in range.clone().step_by(WINDOW_BYTES) {
            encoded.extend_from_slice(self.bytes(start..range.end.min(start + WINDOW_BYTES))?);
        }
        Ok(())
    }

    /// At most a window's worth.
    fn bytes(&mut self, range: Range<usize>) -> Result<&[u8]> {
        if range.start < self.window_start || range.end > self.window_start + self.window.len() {
            self.window = self.file.read(range.start, WINDOW_BYTES.min(self.file.len() - range.start))?;
            self.window_start = range.start;
        }
        Ok(&self.window[range.start - self.window_start..][..range.len()])
    }
}
