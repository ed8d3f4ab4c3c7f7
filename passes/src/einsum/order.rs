//! The order in which to contract the operands of an einsum.

use std::ops::Add;

use crate::estimate::{RUNS, time};

/// A set of labels, one bit each. An equation has at most 52 letters and 16 axes under its ellipsis.
pub(crate) type Labels = u128;

/// The search over subsets takes 3ⁿ steps.
const MAX_OPTIMAL: usize = 10;
/// Beyond that, each step picks the best pair among this many terms, which keeps the whole linear.
const GREEDY_WINDOW: usize = 24;

/// Multiplies two terms, numbered with the operands first and then the result of each step.
pub(super) struct Step {
    pub(super) left: usize,
    pub(super) right: usize,
    /// The labels that the output or a later step needs. The rest are summed.
    pub(super) kept: Labels,
}

#[derive(Clone, Copy)]
pub(crate) struct Operand {
    pub labels: Labels,
    /// A step on such operands alone runs once, at load.
    pub is_constant: bool,
}

pub(crate) struct Plan {
    pub(super) steps: Vec<Step>,
    pub work: Work,
}

/// What some steps do in each run.
#[derive(Clone, Copy, Default)]
pub(crate) struct Work {
    /// The points of sums and of outer products.
    pub multiply_adds: f64,
    pub nanoseconds: f64,
}

impl Work {
    /// Of a step that combines `operands` and keeps the labels `kept`.
    pub(crate) fn of(operands: &[Operand], kept: Labels, sizes: &[f64]) -> Work {
        let all = operands.iter().fold(0, |all, operand| all | operand.labels);
        let points = volume(all, sizes);
        let elements =
            operands.iter().map(|operand| operand.labels).chain([kept]).map(|set| volume(set, sizes));
        let nanoseconds = time(points, elements.sum::<f64>() * size_of::<f32>() as f64);
        if operands.iter().all(|operand| operand.is_constant) {
            return Work { multiply_adds: 0.0, nanoseconds: nanoseconds / RUNS };
        }
        let is_elementwise = all == kept && operands.iter().any(|operand| operand.labels == all);
        Work { multiply_adds: if is_elementwise { 0.0 } else { points }, nanoseconds }
    }
}

impl Add for Work {
    type Output = Work;

    fn add(self, other: Work) -> Work {
        Work {
            multiply_adds: self.multiply_adds + other.multiply_adds,
            nanoseconds: self.nanoseconds + other.nanoseconds,
        }
    }
}

pub(crate) fn set_of(labels: &[usize]) -> Labels {
    labels.iter().fold(0, |set, label| set | 1 << label)
}

pub(crate) fn members(mut set: Labels) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let label = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(label)
    })
}

pub(super) fn volume(set: Labels, sizes: &[f64]) -> f64 {
    members(set).map(|label| sizes[label]).product()
}

/// The steps that take the least time, or for many operands a greedy guess at them. A label that only one operand
/// has is summed before any of them.
pub(crate) fn plan(operands: &[Operand], output: Labels, sizes: &[f64]) -> Plan {
    let (mut seen, mut needed) = (0, output);
    for operand in operands {
        needed |= seen & operand.labels;
        seen |= operand.labels;
    }
    let sums = operands.iter().filter(|operand| operand.labels & !needed != 0);
    let mut work = sums.fold(Work::default(), |work, x| work + Work::of(&[*x], x.labels & needed, sizes));
    let mut terms: Vec<_> = operands.iter().map(|x| Operand { labels: x.labels & needed, ..*x }).collect();
    let steps = match terms.len() {
        0 | 1 => Vec::new(),
        2..=MAX_OPTIMAL => optimal(&terms, output, sizes),
        _ => greedy(&terms.iter().map(|term| term.labels).collect::<Vec<_>>(), output, sizes),
    };
    for step in &steps {
        let pair = [terms[step.left], terms[step.right]];
        work = work + Work::of(&pair, step.kept, sizes);
        terms.push(Operand { labels: step.kept, is_constant: pair.iter().all(|term| term.is_constant) });
    }
    Plan { steps, work }
}

fn optimal(operands: &[Operand], output: Labels, sizes: &[f64]) -> Vec<Step> {
    let all = (1 << operands.len()) - 1;
    let mut labels = vec![0; all + 1];
    for subset in 1..=all {
        labels[subset] = labels[subset & (subset - 1)] | operands[subset.trailing_zeros() as usize].labels;
    }
    // For each subset of the operands, its labels that the output or another operand needs.
    let kept: Vec<Labels> =
        (0..=all).map(|subset| labels[subset] & (output | labels[all ^ subset])).collect();
    let varying =
        (0..operands.len()).filter(|&at| !operands[at].is_constant).fold(0, |set, at| set | 1 << at);
    let product = |subset: usize| Operand { labels: kept[subset], is_constant: subset & varying == 0 };
    // For each subset of the operands, the least cost of contracting it, and the left side of its last step.
    let mut best = vec![(0.0, 0); all + 1];
    for subset in (1..=all).filter(|subset| !subset.is_power_of_two()) {
        // Each split is counted once: its left side has the lowest operand.
        let parts = std::iter::successors(Some(subset), |&part| (part != 0).then(|| (part - 1) & subset));
        let lefts = parts.skip(1).filter(|part| part & (1 << subset.trailing_zeros()) != 0);
        let costs = lefts.map(|left| {
            let right = subset ^ left;
            let last = Work::of(&[product(left), product(right)], kept[subset], sizes);
            (best[left].0 + best[right].0 + last.nanoseconds, left)
        });
        best[subset] = costs
            .min_by(|a: &(f64, usize), b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1).reverse()))
            .unwrap_or_default();
    }
    let mut subsets = vec![all];
    let mut next = 0;
    while let Some(&subset) = subsets.get(next) {
        if !subset.is_power_of_two() {
            let (_, left) = best[subset];
            subsets.extend([left, subset ^ left]);
        }
        next += 1;
    }
    // A part is a smaller number than its whole, so sorting puts each step after those that it needs.
    subsets.retain(|subset| !subset.is_power_of_two());
    subsets.sort_unstable();
    let term = |subset: usize| {
        subsets.binary_search(&subset).map_or(subset.trailing_zeros() as usize, |step| operands.len() + step)
    };
    let step = |&subset: &usize| Step {
        left: term(best[subset].1),
        right: term(subset ^ best[subset].1),
        kept: kept[subset],
    };
    subsets.iter().map(step).collect()
}

/// Two terms that the greedy order could multiply next, by their positions in its window.
struct Pair {
    first: usize,
    second: usize,
    kept: Labels,
    is_outer: bool,
    /// The elements of the product, less those of the two terms.
    growth: f64,
}

/// Each step takes the pair that shrinks the most, and an outer product only if there is nothing else.
fn greedy(operands: &[Labels], output: Labels, sizes: &[f64]) -> Vec<Step> {
    let mut uses = vec![0usize; sizes.len()];
    operands.iter().chain([&output]).flat_map(|&set| members(set)).for_each(|label| uses[label] += 1);
    let mut waiting = operands.iter().copied().enumerate();
    let mut window: Vec<(usize, Labels)> = waiting.by_ref().take(GREEDY_WINDOW).collect();
    let mut steps = Vec::new();
    loop {
        let pairs = (0..window.len()).flat_map(|second| (0..second).map(move |first| (first, second)));
        let candidates = pairs.map(|(first, second)| {
            let (a, b) = (window[first].1, window[second].1);
            let is_needed = |&label: &usize| uses[label] > 1 + (((a & b) >> label) & 1) as usize;
            let kept = members(a | b).filter(is_needed).fold(0, |set, label| set | 1 << label);
            let growth = volume(kept, sizes) - volume(a, sizes) - volume(b, sizes);
            Pair { first, second, kept, is_outer: a & b == 0, growth }
        });
        let best = candidates.min_by(|x, y| x.is_outer.cmp(&y.is_outer).then(x.growth.total_cmp(&y.growth)));
        let Some(Pair { first, second, kept, .. }) = best else { return steps };
        let (right, b) = window.remove(second);
        let (left, a) = window[first];
        members(a).chain(members(b)).for_each(|label| uses[label] -= 1);
        members(kept).for_each(|label| uses[label] += 1);
        window[first] = (operands.len() + steps.len(), kept);
        window.extend(waiting.next());
        steps.push(Step { left, right, kept });
    }
}
