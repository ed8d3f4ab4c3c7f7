//! The labels of an expression, which split where a reshape needs them finer.

use eggfuse_ir::Dim;
use smallvec::{SmallVec, smallvec};

use super::Axis;
use crate::einsum::Labels;

#[derive(Default)]
pub(super) struct LabelTable(Vec<Label>);

struct Label {
    size: Dim,
    is_summed: bool,
    /// The outer and the inner label that have taken its place.
    parts: Option<[usize; 2]>,
}

impl LabelTable {
    /// `None` if a set of labels has no room for another.
    fn add(&mut self, size: Dim, is_summed: bool) -> Option<usize> {
        self.0.push(Label { size, is_summed, parts: None });
        Some(self.0.len() - 1).filter(|&label| label < Labels::BITS as usize)
    }

    /// An axis with a label of its own.
    pub(super) fn axis(&mut self, size: &Dim, is_summed: bool) -> Option<Axis> {
        let labels = if *size == 1 { smallvec![] } else { smallvec![self.add(size.clone(), is_summed)?] };
        Some(Axis { labels, picks: Vec::new() })
    }

    pub(super) fn size(&self, label: usize) -> &Dim {
        &self.0[label].size
    }

    pub(super) fn sizes(&self) -> Vec<Dim> {
        self.0.iter().map(|label| label.size.clone()).collect()
    }

    pub(super) fn is_summed(&self, label: usize) -> bool {
        self.0[label].is_summed
    }

    /// `labels`, with its parts in place of each that has been split.
    pub(super) fn finest(&self, labels: &[usize]) -> SmallVec<[usize; 2]> {
        let finest =
            |&label: &usize| self.0[label].parts.map_or(smallvec![label], |parts| self.finest(&parts));
        labels.iter().flat_map(finest).collect()
    }

    /// The axes of `from`, given those of its reshape `to`. An axis that is picked from has to stay whole.
    pub(super) fn before_reshape(&mut self, from: &[Dim], to: &[Dim], axes: &[Axis]) -> Option<Vec<Axis>> {
        let mut rest: Vec<(Dim, Axis)> = Vec::new();
        for (size, axis) in to.iter().zip(axes).rev() {
            let alone =
                |label| (self.size(label).clone(), Axis { labels: smallvec![label], picks: Vec::new() });
            match axis.picks.is_empty() {
                true => rest.extend(self.finest(&axis.labels).into_iter().rev().map(alone)),
                false => rest.push((size.clone(), axis.clone())),
            }
        }
        let before: Option<Vec<Axis>> = from.iter().map(|size| self.take(size, &mut rest)).collect();
        before.filter(|_| rest.is_empty())
    }

    /// An axis of `size`, made of what is at the end of `rest`.
    fn take(&mut self, size: &Dim, rest: &mut Vec<(Dim, Axis)>) -> Option<Axis> {
        let (mut taken, mut missing) = (Axis::default(), size.clone());
        while missing != 1 {
            let (next, axis) = rest.pop().filter(|(next, _)| *next != 0 && missing != 0)?;
            if !axis.picks.is_empty() {
                return (next == *size && taken.labels.is_empty()).then_some(axis);
            }
            let label = axis.labels[0];
            // Two axes that share a label may have split it since.
            if self.0[label].parts.is_some() {
                return None;
            }
            let Some(left) = missing.exact_div(&next) else {
                let (inner_size, is_summed) = (next.exact_div(&missing)?, self.is_summed(label));
                let [outer, inner] =
                    [self.add(missing, is_summed)?, self.add(inner_size.clone(), is_summed)?];
                self.0[label].parts = Some([outer, inner]);
                taken.labels.push(outer);
                rest.push((inner_size, Axis { labels: smallvec![inner], picks: Vec::new() }));
                break;
            };
            taken.labels.push(label);
            missing = left;
        }
        Some(taken)
    }
}
