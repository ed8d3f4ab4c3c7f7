//! Counting what an encoded model holds before it is decoded, since two bytes of it can decode to hundreds.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use super::proto::{
    AttributeProto, Dimension, Entry, FunctionProto, GraphProto, NodeProto, TensorProto, TypeProto,
    ValueInfoProto,
};

/// In a model's file, and again once its local functions are inlined.
pub(super) const MAX_NODES: usize = 1 << 20;
/// Of the messages in memory, likewise. Weights stay in their files, and do not count.
pub(super) const MAX_BYTES: usize = 1 << 30;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    Tensor,
    ValueInfo,
    Type,
    TensorType,
    Shape,
    Dimension,
    /// Bytes, a string, or a message with no lists in it.
    Leaf,
}

impl Kind {
    /// What the length-delimited field `tag` holds.
    pub(super) fn field(self, tag: u32) -> Kind {
        match (self, tag) {
            (Kind::Model, 25) => Kind::Function,
            (Kind::Model, 7) | (Kind::Attribute, 6 | 11) => Kind::Graph,
            (Kind::Graph, 1) | (Kind::Function, 7) => Kind::Node,
            (Kind::Node, 5) | (Kind::Function, 11) => Kind::Attribute,
            (Kind::Graph, 5) | (Kind::Attribute, 5 | 10) => Kind::Tensor,
            (Kind::Graph, 11..=13) | (Kind::Function, 12) => Kind::ValueInfo,
            (Kind::ValueInfo, 2) => Kind::Type,
            (Kind::Type, 1) => Kind::TensorType,
            (Kind::TensorType, 2) => Kind::Shape,
            (Kind::Shape, 1) => Kind::Dimension,
            _ => Kind::Leaf,
        }
    }

    fn decoded_bytes(self) -> usize {
        match self {
            Kind::Function => size_of::<FunctionProto>(),
            Kind::Graph => size_of::<GraphProto>(),
            Kind::Node => size_of::<NodeProto>(),
            Kind::Attribute => size_of::<AttributeProto>(),
            Kind::Tensor => size_of::<TensorProto>(),
            Kind::ValueInfo => size_of::<ValueInfoProto>(),
            Kind::Type => size_of::<TypeProto>(),
            Kind::Dimension => size_of::<Dimension>(),
            Kind::Model | Kind::TensorType | Kind::Shape | Kind::Leaf => size_of::<Entry>(),
        }
    }
}

/// Refuses a model that is past a limit. A malformed one is left for the decoder to describe.
pub(super) fn check(model: &[u8]) -> Result<(), String> {
    let (mut nodes, mut bytes) = (0, 0);
    let mut open = vec![(Kind::Model, model)];
    while let Some((kind, rest)) = open.last_mut() {
        let Some((tag, contents)) = next_delimited(rest) else {
            open.pop();
            continue;
        };
        let field = kind.field(tag);
        nodes += usize::from(field == Kind::Node);
        bytes += field.decoded_bytes();
        if nodes > MAX_NODES {
            return Err(format!("the model has more than the limit of {MAX_NODES} nodes"));
        }
        if bytes > MAX_BYTES {
            return Err(format!("the model's graph decodes to more than the limit of {MAX_BYTES} bytes"));
        }
        if field != Kind::Leaf {
            open.push((field, contents));
        }
    }
    Ok(())
}

/// Takes fields from `message` up to the next that has a length, and gives that one's tag and contents.
fn next_delimited<'a>(message: &mut &'a [u8]) -> Option<(u32, &'a [u8])> {
    while !message.is_empty() {
        let (tag, wire_type) = decode_key(message).ok()?;
        if wire_type == WireType::LengthDelimited {
            let length = usize::try_from(decode_varint(message).ok()?).ok()?;
            return Some((tag, message.split_off(..length)?));
        }
        skip_field(wire_type, tag, message, DecodeContext::default()).ok()?;
    }
    None
}
