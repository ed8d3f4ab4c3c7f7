//! A tensor whose axes are known by label.

use eggfuse_dialects::prim::{Prim, Reduction, Slice};
use eggfuse_ir::{Builder, Dim, Result, Shape, Value};

use super::order::{Labels, set_of};

pub(crate) struct Labelled {
    pub value: Value,
    pub labels: Vec<usize>,
}

impl Labelled {
    pub(super) fn set(&self) -> Labels {
        set_of(&self.labels)
    }

    pub(super) fn has(&self, label: usize) -> bool {
        self.labels.contains(&label)
    }

    /// Those of its labels that are in `set`, in its own order.
    pub(super) fn among(&self, set: Labels) -> Vec<usize> {
        self.labels.iter().copied().filter(|label| set & (1 << label) != 0).collect()
    }

    /// The size of its axis for `label`; 1 if it has none.
    pub(super) fn size(&self, b: &Builder<'_>, label: usize) -> Dim {
        self.axis(label).map_or(Dim::ONE, |axis| b.function.ty(self.value).shape()[axis].clone())
    }

    fn axis(&self, label: usize) -> Option<usize> {
        self.labels.iter().position(|&own| own == label)
    }

    /// Drops the axes of size 1 that broadcast against a label's full size.
    pub(super) fn without_broadcasts(&self, b: &mut Builder<'_>, sizes: &[Dim]) -> Result<Labelled> {
        let full = self.labels.iter().copied().filter(|&label| self.size(b, label) == sizes[label]).collect();
        self.squeezed_to(b, full)
    }

    /// Takes the diagonal of each repeated label: every `n + 1`th element of its two axes, flattened.
    pub(crate) fn diagonal(mut self, b: &mut Builder<'_>) -> Result<Labelled> {
        let repeat = |x: &Labelled| {
            let mut pairs =
                x.labels.iter().enumerate().filter_map(|(axis, &label)| Some((x.axis(label)?, axis)));
            pairs.find(|(first, second)| first != second)
        };
        while let Some((axis, second)) = repeat(&self) {
            let size = b.shape(self.value)[axis].clone();
            let square = b.move_axis(self.value, second, axis + 1)?;
            let mut shape = b.shape(square);
            shape.remove(axis + 1);
            shape[axis] = &size * &size;
            let flat = b.reshape(square, &shape)?;
            self.labels.remove(second);
            self.value = match size.as_constant() {
                Some(n) => b.strided_slice(flat, &Slice { axis, start: Dim::ZERO, size, step: n + 1 })?,
                // A slice's step cannot be symbolic.
                None => {
                    let (count, step) = (b.iota(&size)?, b.dims(&[], &[size + 1])?);
                    let indices = b.mul(count, step)?;
                    b.gather(flat, indices, axis)?
                }
            };
        }
        Ok(self)
    }

    /// Sums over every label that is not `kept`.
    pub(super) fn summed_to(&self, b: &mut Builder<'_>, kept: Labels) -> Result<Labelled> {
        let axes: Vec<usize> = self.among(!kept).into_iter().filter_map(|label| self.axis(label)).collect();
        let value = b.reduce(Reduction::Sum, self.value, &axes)?;
        Labelled { value, labels: self.labels.clone() }.squeezed_to(b, self.among(kept))
    }

    /// Keeps the axes of `labels`. The others must have size 1.
    fn squeezed_to(&self, b: &mut Builder<'_>, labels: Vec<usize>) -> Result<Labelled> {
        let shape: Shape = labels.iter().map(|&label| self.size(b, label)).collect();
        Ok(Labelled { value: b.reshape(self.value, &shape)?, labels })
    }

    /// The value with its axes in the order of `labels`, ready to broadcast along those that it lacks.
    pub(crate) fn arranged(&self, b: &mut Builder<'_>, labels: &[usize]) -> Result<Value> {
        self.grouped(b, labels, &[])
    }

    /// The value as an operand of a matmul.
    pub(super) fn as_matrices(
        &self,
        b: &mut Builder<'_>,
        batch: &[usize],
        rows: &[usize],
        columns: &[usize],
    ) -> Result<Value> {
        self.grouped(b, batch, &[rows, columns])
    }

    /// An axis for each of `leading`, from the first that it has, then one axis for each of `groups`.
    fn grouped(&self, b: &mut Builder<'_>, leading: &[usize], groups: &[&[usize]]) -> Result<Value> {
        let leading = leading.chunks(1).skip_while(|label| !self.has(label[0]));
        let axes: Vec<&[usize]> = leading.chain(groups.iter().copied()).collect();
        let perm: Vec<usize> = axes.concat().into_iter().filter_map(|label| self.axis(label)).collect();
        let shape: Shape =
            axes.iter().map(|axis| axis.iter().map(|&label| self.size(b, label)).product()).collect();
        let transposed = b.transpose(self.value, &perm)?;
        b.reshape(transposed, &shape)
    }
}
