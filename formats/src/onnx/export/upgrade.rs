//! How a node that is handed on is respelled for a later version of its operator.

use crate::onnx::proto::NodeProto;

#[derive(Clone, Copy)]
pub(super) enum Upgrade {
    /// These attributes become the inputs after the first. Any in the second list is dropped.
    Move(&'static [&'static str], &'static [&'static str]),
    /// A split into equal parts has to say how many.
    CountParts,
    /// The axes from `axis` on no longer count as one.
    Flatten,
}

/// How `node` keeps its meaning across the change to its operator in opset `since`; `None` if there is no way.
pub(super) fn upgrade(node: &NodeProto, since: i64) -> Option<Upgrade> {
    let has_one_output = node.output.iter().skip(1).all(String::is_empty);
    Some(match (&*node.op_type, since) {
        ("ReduceSum" | "Squeeze" | "Unsqueeze", 13) => Upgrade::Move(&["axes"], &[]),
        (name, 18) if name.starts_with("Reduce") => Upgrade::Move(&["axes"], &[]),
        ("Slice", 10) => Upgrade::Move(&["starts", "ends", "axes"], &[]),
        ("Split", 13) => Upgrade::Move(&["split"], &[]),
        ("Split", 18) => Upgrade::CountParts,
        ("TopK", 10) => Upgrade::Move(&["k"], &[]),
        ("Pad", 11) if node.find_attribute("value").is_none_or(|value| value.f() == 0.0) => {
            Upgrade::Move(&["pads"], &["value"])
        }
        ("Dropout", 12) if has_one_output => Upgrade::Move(&[], &["ratio"]),
        ("BatchNormalization", 9 | 14)
            if node.output.len() == 1
                && node.find_attribute("spatial").is_none_or(|spatial| spatial.i() == 1) =>
        {
            Upgrade::Move(&[], &["spatial"])
        }
        ("Softmax" | "LogSoftmax" | "Hardmax", 13) => Upgrade::Flatten,
        _ => return None,
    })
}
