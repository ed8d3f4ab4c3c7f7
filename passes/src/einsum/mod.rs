//! Einsum as batched matmuls.
//!
//! A matmul reads transposed, sliced and broadcast operands in place, with any number of batch axes, but a
//! reshape that merges axes which lie apart in memory is a copy. So only summed labels are ever forced together.

mod labelled;
mod order;

use eggfuse_dialects::einsum::Equation;
use eggfuse_dialects::prim::{self, Prim};
use eggfuse_ir::{Attrs, Builder, Dim, Elem, Function, Result, Rewritten, Value};

use crate::estimate::Scale;
use crate::sort::sort_few;
pub(crate) use labelled::Labelled;
use order::volume;
pub(crate) use order::{Labels, Operand, Work, members, plan, set_of};

/// Replaces each einsum with matmuls, products and sums, in the cheapest order.
pub fn einsum_to_matmul(function: &mut Function) -> Result<()> {
    function.sweep(|b, op| {
        if !op.is(&prim::EINSUM) {
            return Ok(Rewritten::Keep);
        }
        let operands: Vec<_> = op.operands.iter().map(|&x| (x, false)).collect();
        let result = expand(b, &operands, &op.attrs, &Scale::default());
        Ok(Some(result.map_err(|error| error.or_at(&op.loc))?).into())
    })
}

/// What a `prim.einsum` gives. Each operand comes with whether it is known at load.
pub(crate) fn expand(
    b: &mut Builder<'_>,
    operands: &[(Value, bool)],
    attrs: &Attrs,
    scale: &Scale,
) -> Result<Value> {
    let types: Vec<_> = operands.iter().map(|&(x, _)| b.ty(x)).collect();
    let equation = Equation::parse(attrs.str("equation"), types.iter().map(|ty| ty.rank()))?;
    let sizes = equation.label_sizes(&types.iter().map(|ty| ty.shape()).collect::<Vec<_>>())?;
    let mut factors = Vec::new();
    for (&(value, is_constant), labels) in operands.iter().zip(&equation.inputs) {
        factors
            .push((Labelled { value, labels: labels.clone() }.without_broadcasts(b, &sizes)?, is_constant));
    }
    contract(b, factors, &equation.output, &sizes, scale)
}

/// The product of `factors`, summed over each label that is not in `output`. They have one element type, and each
/// comes with whether it is known at load.
pub(crate) fn contract(
    b: &mut Builder<'_>,
    factors: Vec<(Labelled, bool)>,
    output: &[usize],
    sizes: &[Dim],
    scale: &Scale,
) -> Result<Value> {
    let (mut terms, mut operands) = (Vec::new(), Vec::new());
    let (mut seen, mut shared, kept) = (0, 0, set_of(output));
    for (factor, is_constant) in factors {
        shared |= seen & factor.set();
        seen |= factor.set();
        operands.push(Operand { labels: factor.set(), is_constant });
        terms.push(factor.diagonal(b)?);
    }

    let in_all = terms.iter().fold(seen, |labels, term| labels & term.set());
    let factored: Vec<&Dim> = members(seen & !(in_all | kept)).map(|label| &sizes[label]).collect();

    // An einsum rounds once, so 16-bit floats are widened unless one op does all the arithmetic.
    let is_one_op = terms.len() == 1 || (terms.len() == 2 && seen == shared | kept && seen != shared);
    let elem = b.elem(terms[0].value);
    for term in &mut terms {
        term.value = b.cast(term.value, if is_one_op { elem } else { elem.widened() })?;
        *term = term.summed_to(b, shared | kept)?;
    }

    let einsum = Einsum { output, sizes: sizes.iter().map(|size| scale.size(size).max(1.0)).collect() };
    let steps = plan(&operands, kept, &einsum.sizes).steps;
    let mut is_constant: Vec<bool> = operands.iter().map(|operand| operand.is_constant).collect();
    for (index, step) in steps.iter().enumerate() {
        let (mut left, mut right) = (&terms[step.left], &terms[step.right]);
        // A constant on the right is packed at load, and a matrix there is best read along its rows.
        let is_column =
            right.set() & !left.set() == 0 && left.labels.last().is_some_and(|&last| !right.has(last));
        if !is_constant[step.right] && (is_constant[step.left] || is_column) {
            (left, right) = (right, left);
        }
        if index + 1 == steps.len() && einsum.comes_out_transposed(left, right) {
            (left, right) = (right, left);
        }
        terms.push(einsum.contract(b, left, right, step.kept)?);
        is_constant.push(is_constant[step.left] && is_constant[step.right]);
    }
    let result = terms[terms.len() - 1].arranged(b, output)?;
    let result = zero_if_empty(b, result, &factored)?;
    b.cast(result, elem)
}

/// A sum over nothing is 0, but a NaN that has been factored out of it would still reach the `result`.
pub(crate) fn zero_if_empty(b: &mut Builder<'_>, result: Value, sizes: &[&Dim]) -> Result<Value> {
    // Where a size of the result itself is 0, there is nothing to get wrong.
    let shape = b.shape(result);
    let least =
        sizes.iter().filter(|size| !shape.contains(size)).fold(Dim::ONE, |least, size| least.minimum(size));
    if least == 1 || !b.elem(result).is_float() {
        return Ok(result);
    }
    let (least, zero) = (b.dims(&[], &[least])?, b.scalar(b.elem(result), 0.0)?);
    let has_terms = b.cast(least, Elem::Bool)?;
    b.select(has_terms, result, zero)
}

struct Einsum<'a> {
    output: &'a [usize],
    /// The typical size of each label.
    sizes: Vec<f64>,
}

impl Einsum<'_> {
    /// Whether the output wants its columns from `left` and its rows from `right`.
    fn comes_out_transposed(&self, left: &Labelled, right: &Labelled) -> bool {
        let last_own = |own: &Labelled, other: &Labelled| {
            self.output.iter().rposition(|&label| own.has(label) && !other.has(label))
        };
        last_own(left, right).zip(last_own(right, left)).is_some_and(|(left, right)| left > right)
    }

    /// The product of two terms, summed over every label that is not `kept`.
    fn contract(
        &self,
        b: &mut Builder<'_>,
        left: &Labelled,
        right: &Labelled,
        kept: Labels,
    ) -> Result<Labelled> {
        let (shared, all) = (left.set() & right.set(), left.set() | right.set());
        if all == kept || all == shared {
            let labels =
                if all == shared { left.labels.clone() } else { self.in_output_order(left, right, all) };
            let (x, y) = (left.arranged(b, &labels)?, right.arranged(b, &labels)?);
            return Labelled { value: b.mul(x, y)?, labels }.summed_to(b, kept);
        }
        // If the two list the summed labels in different orders, the smaller one is copied.
        let is_larger = volume(left.set(), &self.sizes) >= volume(right.set(), &self.sizes);
        let summed = if is_larger { left } else { right }.among(all & !kept);
        // Rows need no merging: a matrix on the right is shared by all the batches on the left.
        let rows = self.matrix_labels(left, all & !right.set()).pop();
        let (rows, columns) = (rows.as_slice(), self.matrix_labels(right, all & !left.set()));
        let batch = self.in_output_order(left, right, kept & !set_of(rows) & !set_of(&columns));
        let (x, y) =
            (left.as_matrices(b, &batch, rows, &summed)?, right.as_matrices(b, &batch, &summed, &columns)?);
        let product = b.matmul(x, y)?;
        let labels = [&batch, rows, &columns].concat();
        let size = |&label: &usize| if left.has(label) { left } else { right }.size(b, label);
        let shape: Vec<Dim> = labels.iter().map(size).collect();
        Ok(Labelled { value: b.reshape(product, &shape)?, labels })
    }

    /// Which of the labels that `term` alone has become an axis of its matrices: all of them if they lie
    /// together in it and in the output, or else the longest. The others are batch axes.
    fn matrix_labels(&self, term: &Labelled, own: Labels) -> Vec<usize> {
        let own = term.among(own);
        let lie_together_in =
            |labels: &[usize]| own.is_empty() || labels.windows(own.len()).any(|run| run == own);
        let reach_output = set_of(&own) & set_of(self.output) != 0;
        if lie_together_in(&term.labels) && (!reach_output || lie_together_in(self.output)) {
            return own;
        }
        own.into_iter().max_by(|&x, &y| self.sizes[x].total_cmp(&self.sizes[y])).into_iter().collect()
    }

    /// The labels of `set` as the output orders them, then the others as the terms do.
    fn in_output_order(&self, left: &Labelled, right: &Labelled, set: Labels) -> Vec<usize> {
        let mut labels = [left.among(set), right.among(set & !left.set())].concat();
        sort_few(&mut labels, |label| {
            self.output.iter().position(|other| other == label).unwrap_or(usize::MAX)
        });
        labels
    }
}
