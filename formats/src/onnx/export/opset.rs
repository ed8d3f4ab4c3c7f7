//! Which version of ONNX's operator set to write.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use eggfuse_dialects::prim;
use eggfuse_ir::{Diagnostic, Function, Operation, Result};

use super::upgrade::{Upgrade, upgrade};
use super::write::opaque_node;
use crate::onnx::proto::NodeProto;
use crate::onnx::{Model, domain, ops};

/// The opsets that can be asked for.
pub const OPSETS: RangeInclusive<i64> = ops::OPSETS;
/// Nothing lower is written unless it has to be: from here on, `Reshape` can make an empty tensor.
const BASE: i64 = 14;
/// Nothing higher is written unless it has to be. ONNX Runtime runs `Swish` at this opset alone, and past it has no
/// kernel for `Attention`.
pub(super) const HIGHEST_USEFUL: i64 = 24;

/// Operators that a runtime does better than their spelling in `prim`.
const WHOLE: &str = "ArgMax ArgMin AveragePool BatchNormalization Conv ConvInteger ConvTranspose DepthToSpace \
    DequantizeLinear DynamicQuantizeLinear DynamicQuantizeMatMul Elu FusedConv GatherBlockQuantized GatherElements \
    GatherND GlobalAveragePool GlobalMaxPool GridSample GRU HardSigmoid HardSwish LeakyRelu LSTM MatMulInteger \
    MatMulIntegerToFloat MatMulNBits MaxPool Mish OneHot Pad PRelu QAttention QGemm QLinearMatMul QuantizeLinear \
    Resize RNN ScatterElements ScatterND Selu Softplus Softsign SpaceToDepth TopK \
    Acos Acosh AffineGrid Asin Asinh Atanh BitShift BlackmanWindow Celu CenterCropPad Cosh CumProd DFT GlobalLpPool \
    HammingWindow HannWindow Hardmax LogCumSumExp LpPool LRN MeanVarianceNormalization MelWeightMatrix \
    NegativeLogLikelihoodLoss QLinearConv ReverseSequence Shrink Sinh SoftmaxCrossEntropyLoss STFT ThresholdedRelu";

/// Those of [`WHOLE`] that exporters also use as a step of a norm or a softmax, and the activations, which an op that
/// a user declares may be made of.
const MAY_FUSE: &str = "AveragePool BatchNormalization GlobalAveragePool GlobalMaxPool \
    Elu HardSigmoid HardSwish LeakyRelu Mish PRelu Selu Softplus Softsign";

/// Whether a node that would stay whole could be part of a fused op.
pub(super) fn may_fuse(node: &NodeProto) -> bool {
    MAY_FUSE.split(' ').any(|name| name == node.op_type)
}

/// One version of an operator's schema.
struct Version {
    since: i64,
    /// Whether a node of the version before means the same in this one.
    only_adds: bool,
}

fn versions(op_type: &str) -> &'static [Version] {
    static SCHEMAS: LazyLock<HashMap<&str, Vec<Version>>> = LazyLock::new(|| {
        let version =
            |word: &str| Some(Version { since: word.parse().ok()?, only_adds: word.starts_with('+') });
        let lines = include_str!("schemas.txt").lines().filter_map(|line| line.split_once(' '));
        lines.map(|(name, words)| (name, words.split(' ').filter_map(version).collect())).collect()
    });
    SCHEMAS.get(op_type).map_or(&[], Vec::as_slice)
}

/// The opsets in which a node of opset `own` means what it does, once it has had its [`upgrades`]. Only for an
/// operator that eggfuse knows do they reach past a change to its schema.
fn faithful(node: &NodeProto, own: i64) -> RangeInclusive<i64> {
    let op_type = &node.op_type;
    let versions = versions(op_type);
    let is_known = ops::find("", op_type, own).is_some();
    let current = versions.iter().rfind(|version| version.since <= own).filter(|_| own <= *OPSETS.end());
    let is_passable = |version: &Version| version.only_adds || upgrade(node, version.since).is_some();
    let change = versions.iter().find(|version| version.since > own && !(is_known && is_passable(version)));
    let last = change.map_or(*OPSETS.end(), |next| next.since - 1);
    current.map_or(own..=own, |current| current.since..=last)
}

/// What takes a node of opset `own` to opset `to`, in order.
pub(super) fn upgrades(node: &NodeProto, own: i64, to: i64) -> Vec<Upgrade> {
    let changes = versions(&node.op_type).iter().filter(|version| (own + 1..=to).contains(&version.since));
    changes
        .filter(|_| domain(&node.domain).is_empty())
        .filter_map(|version| upgrade(node, version.since))
        .collect()
}

/// The version of ONNX's own operator set that an opaque op, and the nodes nested in it, were written for.
pub(super) fn opset_of(op: &Operation, origin: Option<&Model>) -> Option<i64> {
    // The op records the opset of its own domain alone.
    match domain(op.attrs.str("domain")) {
        "" => Some(op.attrs.int("opset")),
        _ => origin?.opsets.get("").copied(),
    }
}

/// Whether a node that could be imported is better handed on as it is, in a model of at most opset `cap`.
pub(in crate::onnx) fn stays_whole(node: &NodeProto, own: i64, cap: i64) -> bool {
    if !WHOLE.split(' ').any(|name| name == node.op_type) {
        return false;
    }
    let range = faithful(node, own);
    !domain(&node.domain).is_empty() || (*range.start() <= cap && *range.end() >= cap.min(HIGHEST_USEFUL))
}

/// The opsets that are still open.
pub(super) struct Opsets {
    /// The lowest that has everything asked for so far.
    needed: i64,
    highest: i64,
    /// What sets `highest`.
    limit: String,
}

impl Opsets {
    /// Those that keep the meaning of every opaque node.
    pub(super) fn of(functions: &[&Function], origin: Option<&Model>, cap: Option<i64>) -> Result<Opsets> {
        let highest = cap.unwrap_or(i64::MAX);
        let mut opsets = Opsets { needed: 1, highest, limit: format!("the opset is capped at {highest}") };
        let mut ranges = Vec::new();
        for op in functions.iter().flat_map(|function| function.all_ops()).filter(|op| op.is(&prim::OPAQUE)) {
            let node = opaque_node(op)?;
            let Some(own) = opset_of(op, origin) else { continue };
            for inner in node.with_nested().filter(|inner| domain(&inner.domain).is_empty()) {
                ranges.push((inner.op_type.clone(), faithful(inner, own), &op.loc));
            }
        }
        if let Some((name, range, _)) = ranges.iter().min_by_key(|(_, range, _)| range.end())
            && *range.end() < opsets.highest
        {
            opsets.highest = *range.end();
            opsets.limit = format!("{name} is handed on as it is, which holds the opset at {}", range.end());
        }
        for (name, range, loc) in &ranges {
            opsets.require(name, *range.start()).map_err(|message| Diagnostic::at(loc, message))?;
        }
        opsets.highest = opsets.highest.min(opsets.needed.max(HIGHEST_USEFUL));
        opsets.needed = opsets.needed.max(opsets.highest.min(BASE));
        Ok(opsets)
    }

    /// The opset to spell nodes for.
    pub(super) fn current(&self) -> i64 {
        self.highest
    }

    /// Raises the opset to at least `since`, or says why `what` cannot have it.
    pub(super) fn require(&mut self, what: &str, since: i64) -> Result<(), String> {
        if since > self.highest {
            return Err(format!("{what} needs opset {since}, but {}", self.limit));
        }
        self.needed = self.needed.max(since);
        Ok(())
    }

    /// Raises the opset to one that has a standard operator.
    pub(super) fn admit(&mut self, op_type: &str) -> Result<(), String> {
        self.require(op_type, versions(op_type).first().map_or(1, |first| first.since))
    }

    /// Chooses the lowest opset that has everything asked for.
    pub(super) fn settle(&mut self) {
        self.highest = self.needed;
    }

    /// The version of the file format that came with the opset.
    pub(super) fn ir_version(&self) -> i64 {
        // The first opset of each version from 5 on.
        const FIRST_OPSETS: [i64; 10] = [10, 11, 12, 15, 19, 21, 23, 24, 25, 28];
        4 + FIRST_OPSETS.iter().filter(|&&first| first <= self.highest).count() as i64
    }
}
