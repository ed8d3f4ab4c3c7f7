//! Which of the equal forms of an expression overflow in f32, or lose all their digits.
//!
//! `log(1 + exp(x))` is infinite at 100, where a graph that has ONNX's `Softplus` is right. So a declared op is
//! computed in the best of its forms, and what fails like the left side as written replaces no form that does better.

use std::collections::BTreeMap;

use egg::Id;
use eggfuse_dialects::declared::{Call, Expr, Given};
use eggfuse_dialects::{prim, reference};
use eggfuse_ir::{Builder, Elem, Function, NoWeights, Tensor};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rustc_hash::FxHashMap;

use super::Identity;
use super::samples::Sample;
use super::scratch::Scratch;
use crate::fusion::graph::Node;

const PROBES: usize = 12;
/// Larger samples are used only if there are no others.
const PROBE_ELEMENTS: usize = 100;
/// A form is better if it is right this many times as often where the other is wrong as the reverse. After a
/// cancellation, a few differences are chance.
const MARGIN: usize = 4;
/// Each lets the classes use what the one before has made of newer classes.
const ROUNDS: usize = 3;

/// Inputs of all magnitudes, in f32 and in f64.
pub(super) struct Probes<'a> {
    identity: &'a Identity,
    probes: Vec<(&'a Given, [Vec<Tensor>; 2])>,
}

/// A form, and which of its elements are wrong.
#[derive(Clone)]
struct Judged {
    expr: Expr,
    wrong: Vec<bool>,
}

impl Judged {
    fn mistakes(&self) -> usize {
        self.wrong.iter().filter(|&&is_wrong| is_wrong).count()
    }

    fn beats(&self, other: &Judged) -> bool {
        let only = |a: &Judged, b: &Judged| a.wrong.iter().zip(&b.wrong).filter(|&(&a, &b)| a && !b).count();
        only(other, self) >= MARGIN * (only(self, other) + 1)
    }
}

impl<'a> Probes<'a> {
    pub(super) fn new(identity: &'a Identity, samples: &'a [Sample]) -> Probes<'a> {
        let small = &samples[..samples.partition_point(|sample| sample.elements <= PROBE_ELEMENTS).max(1)];
        let mut rng = SmallRng::seed_from_u64(0);
        let probe = |(sample, index): (&'a Sample, usize)| {
            let mut element = || match index % 4 {
                // A large mean hides the variance.
                3 => 1e4 + rng.random_range(-4.0..4.0),
                own => {
                    let exponent =
                        if own == 2 { rng.random_range(-10.0..5.0) } else { rng.random_range(0.5..2.7) };
                    10f64.powf(exponent) * if rng.random() { 1.0 } else { -1.0 }
                }
            };
            let single = identity.inputs(&sample.given, Elem::F32, |ty, sizes| {
                let mut own = || if ty.elem() == Elem::Bool { f64::from(element() > 0.0) } else { element() };
                Tensor::from_fn(ty.elem(), sizes, |_| own()).expect("the tensor is small")
            });
            let mut narrow = single.iter();
            let double = identity.inputs(&sample.given, Elem::F64, |ty, sizes| {
                let x = narrow.next().expect("the variables are the same");
                Tensor::from_fn(ty.elem(), sizes, |at| x.get(at).to_f64()).expect("the tensor is small")
            });
            (&sample.given, [single, double])
        };
        Probes { identity, probes: small.iter().rev().cycle().zip(0..PROBES).map(probe).collect() }
    }

    /// The elements that `expr` gives on all the probes, one after another.
    fn values(&self, expr: &Expr, elem: Elem) -> Option<Vec<f64>> {
        let mut values = Vec::new();
        for (given, inputs) in &self.probes {
            let inputs = &inputs[usize::from(elem == Elem::F64)];
            let mut function = Function::new("probe");
            let params = self.identity.left.tensors().into_keys().zip(inputs);
            let params: BTreeMap<_, _> =
                params.map(|(name, x)| (name.clone(), function.add_param(name, x.ty()))).collect();
            let result = given.build(&mut Builder::new(&mut function), expr, &params, elem).ok()?;
            function.add_output("", result);
            values.extend(reference::run(&function, inputs, &NoWeights).ok()?[0].iter().map(|x| x.to_f64()));
        }
        Some(values)
    }

    /// `truth` is from f64. It says nothing where that fails too, which it may where the result is tiny.
    fn judged(&self, expr: Expr, truth: &[f64]) -> Option<Judged> {
        let values = self.values(&expr, Elem::F32).filter(|values| values.len() == truth.len())?;
        let is_right = |found: f64, truth: f64| (found - truth).abs() <= 0.01 * truth.abs() + 1e-12;
        let is_wrong = |(&found, &truth): (&f64, &f64)| (truth as f32).is_finite() && !is_right(found, truth);
        Some(Judged { expr, wrong: values.iter().zip(truth).map(is_wrong).collect() })
    }

    /// A form of `written` that fails less often, if there is one.
    pub(super) fn better(&self, written: &Expr) -> Option<Expr> {
        let truth = self.values(written, Elem::F64)?;
        let own = self.judged(written.clone(), &truth).filter(|own| own.mistakes() >= MARGIN)?;
        let scratch = Scratch::saturated(written, Elem::F64);
        let classes = scratch.classes();
        let mut best = FxHashMap::<Id, Judged>::default();
        let mut truths = FxHashMap::default();
        for (&class, nodes) in (0..ROUNDS).flat_map(|_| &classes) {
            for node in nodes {
                let current = best.get(&class);
                let Some(expr) = form(&scratch, class, node, &best) else { continue };
                if current.is_some_and(|current| current.mistakes() < MARGIN || current.expr == expr) {
                    continue;
                }
                let truth =
                    truths.entry(class).or_insert_with(|| self.values(&expr, Elem::F64).unwrap_or_default());
                let found = self
                    .judged(expr, truth)
                    .filter(|found| current.is_none_or(|current| found.beats(current)));
                best.extend(found.map(|found| (class, found)));
            }
        }
        let found = self.judged(best.remove(&scratch.g.find(scratch.root))?.expr, &truth)?;
        found.beats(&own).then_some(found.expr)
    }

    /// If `replacement` fails where `written` does and its `better` form does not: what it gives, and what is right.
    pub(super) fn shared_failure(
        &self,
        written: &Expr,
        better: &Expr,
        replacement: &Expr,
    ) -> Option<(f32, f32)> {
        let truth = self.values(written, Elem::F64)?;
        let [written, better, own] =
            [written, better, replacement].map(|expr| self.judged(expr.clone(), &truth));
        let (written, better, own) = (written?.wrong, better?.wrong, own?.wrong);
        let shared: Vec<usize> =
            (0..truth.len()).filter(|&at| written[at] && own[at] && !better[at]).collect();
        let values = self.values(replacement, Elem::F32).filter(|_| shared.len() >= MARGIN)?;
        // An overflow makes the plainest example.
        let at = shared.into_iter().min_by_key(|&at| values[at].is_finite())?;
        Some((values[at] as f32, truth[at] as f32))
    }
}

/// `node`, on the best forms so far of its operands.
fn form(scratch: &Scratch, class: Id, node: &Node, best: &FxHashMap<Id, Judged>) -> Option<Expr> {
    let operand = |x: &Id| Some(best.get(&scratch.g.find(*x))?.expr.clone());
    if let Some(atom) = scratch.atom(class) {
        return Some(atom);
    } else if node.is(&prim::BROADCAST) {
        return operand(&node.operands[0]);
    }
    let (call, operands) = scratch.call(node)?;
    let expr = Expr::Call(Call { operands: operands.iter().map(operand).collect::<Option<_>>()?, ..call });
    // It refuses one that has grown too large.
    expr.inlined().ok().map(|_| expr)
}
