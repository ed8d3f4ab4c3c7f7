//! The backward walk: which values are needed only at the live tokens, and what needs each of the others whole.

use eggfuse_dialects::nn;
use eggfuse_ir::{Dim, Function, OpId, Operation, Value};
use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxHashMap;

use super::masks::Masks;
use super::readers::{Reader, Rows, Search};
use super::tokens::{Space, Tokens, Variation};
use crate::demand::origins::{Origins, is_product};

#[derive(Clone)]
enum Need {
    Live(Tokens),
    All(Keeper),
}

/// What needs the padding of a value.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Keeper {
    Output(usize),
    Op(OpId),
}

/// What becomes of an op.
pub(super) enum Fate {
    /// It is computed for the live tokens, which are these in its result.
    Packed(Tokens, Vec<Variation>),
    Reads(Reader),
}

#[derive(Default)]
pub(super) struct Plan {
    /// By the op's result, last op first. Any other op stays as it is.
    pub fates: IndexMap<Value, Fate>,
    /// The float inputs of which only the live tokens are read.
    pub inputs: IndexSet<(Value, Tokens)>,
    /// The masked attentions that read every key, by their results. A NaN of theirs may still reach the padding.
    pub whole_attentions: Vec<(Value, Rows)>,
    /// Whether an input may hide keys among these tokens.
    pub has_masked_attention: bool,
    /// How many products are packed, and how many each keeper stops from being.
    pub packed_products: usize,
    pub kept_products: IndexMap<Keeper, usize>,
}

impl Plan {
    pub(super) fn new(function: &Function, space: &Space, origins: &Origins, masks: &Masks) -> Plan {
        let (search, mut plan) = (Search { function, space, origins, masks }, Plan::default());
        plan.has_masked_attention =
            masks.values().any(|&mask| function.ty(mask).shape().last() == Some(&space.length));
        let outputs = function.body().yields.iter().enumerate();
        let mut needs: FxHashMap<_, _> =
            outputs.map(|(at, &value)| (value, Need::All(Keeper::Output(at)))).collect();
        for &id in function.body().ops.iter().rev() {
            let op = &function[id];
            let need = op.results.iter().find_map(|result| needs.get(result)).cloned();
            if need.is_none() && !op.kind.has_effects {
                continue;
            }
            let fate =
                Fate::of(&search, op, if let Some(Need::Live(tokens)) = &need { Some(tokens) } else { None });
            let keeper = match need {
                Some(Need::All(keeper)) if is_by_token(&search, op) => keeper,
                _ => Keeper::Op(id),
            };
            if op.results.iter().any(|&result| origins.is_heavy(result)) && is_product_of_rows(&search, op) {
                match fate {
                    Some(Fate::Packed(..)) => plan.packed_products += 1,
                    _ => *plan.kept_products.entry(keeper).or_default() += 1,
                }
            }
            for (at, operand) in function.uses_within(op).into_iter().enumerate() {
                let live = fate.as_ref().and_then(|fate| fate.tokens_of(at));
                if function.producer(operand).is_none() && function.ty(operand).elem().is_float() {
                    plan.inputs.extend(live.map(|tokens| (operand, tokens.clone())));
                }
                let need = match (needs.remove(&operand), live) {
                    (Some(all @ Need::All(_)), _) => all,
                    (None, Some(tokens)) => Need::Live(tokens.clone()),
                    (Some(Need::Live(known)), Some(tokens)) if known == *tokens => Need::Live(known),
                    _ => Need::All(keeper),
                };
                needs.insert(operand, need);
            }
            if !matches!(fate, Some(Fate::Reads(_))) {
                plan.whole_attentions
                    .extend(search.attention(op, None).map(|reader| (op.result(), reader.rows)));
            }
            plan.fates.extend(fate.map(|fate| (op.result(), fate)));
        }
        plan
    }

    /// Each op that decides which tokens are live, by its result.
    pub(super) fn readers(&self) -> impl Iterator<Item = (Value, &Reader)> {
        self.fates.iter().filter_map(|(&result, fate)| match fate {
            Fate::Reads(reader) => Some((result, reader)),
            Fate::Packed(..) => None,
        })
    }

    /// Whether an input has a say in which tokens are read.
    pub(super) fn has_padding(&self) -> bool {
        self.readers().any(|(_, reader)| !matches!(reader.rows, Rows::Sliced(_)))
    }

    pub(super) fn saves_work(&self) -> bool {
        self.packed_products > 0 && self.has_padding()
    }
}

impl Fate {
    fn of(search: &Search<'_>, op: &Operation, needed: Option<&Tokens>) -> Option<Fate> {
        // An empty tensor has no strides by which to find its tokens.
        let is_empty = |&x: &Value| search.function.ty(x).shape().contains(&Dim::ZERO);
        (!op.operands.iter().chain(&op.results).any(is_empty)).then_some(())?;
        let packed = || Some(Fate::Packed(needed?.clone(), needed?.through(search.function, op)?));
        let reads = || search.reader(op, needed).map(Fate::Reads);
        // The queries of a single sequence could be packed by themselves, but then every key would be needed.
        if op.is(&nn::ATTENTION) { reads().or_else(packed) } else { packed().or_else(reads) }
    }

    /// Where the tokens lie in an operand, if only the live ones are read.
    fn tokens_of(&self, operand: usize) -> Option<&Tokens> {
        match self {
            Fate::Packed(_, operands) => match &operands[operand] {
                Variation::ByToken(tokens) => Some(tokens),
                _ => None,
            },
            Fate::Reads(reader) => {
                reader.operands.iter().find(|(at, _)| *at == operand).map(|(_, tokens)| tokens)
            }
        }
    }
}

/// Whether an op needs the padding of its operands only for that of its result.
fn is_by_token(search: &Search<'_>, op: &Operation) -> bool {
    let shape = search.function.ty(op.results[0]).shape();
    search.space.within(shape).any(|tokens| Fate::of(search, op, Some(&tokens)).is_some())
}

/// Whether it multiplies each token by a matrix.
fn is_product_of_rows(search: &Search<'_>, op: &Operation) -> bool {
    let is_by_row = |tokens: Tokens| tokens.through(search.function, op).is_some();
    op.results.len() == 1
        && search.space.within(search.function.ty(op.result()).shape()).any(is_by_row)
        && is_product(search.function, op)
}
