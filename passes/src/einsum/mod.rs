//! Einsum as batched matmuls.
//!
//! A matmul reads transposed, sliced and broadcast operands in place, with any number of batch axes, but a
//! reshape that merges axes which lie apart in memory is a copy. So only summed labels are ever forced together.

mod order;
mod term;

use eggfuse_dialects::einsum::Equation;
use eggfuse_dialects::prim::{self, Prim};
use eggfuse_ir::{Builder, Dim, Elem, Function, Operation, Result, Rewritten, Value};

use order::{Labels, set_of, volume};
use term::Term;

/// What a symbol is taken to be when costs are compared.
const NOMINAL_SIZE: i64 = 128;

/// Replaces each einsum with matmuls, products and sums, in the cheapest order.
pub fn einsum_to_matmul(function: &mut Function) -> Result<()> {
    function.sweep(|b, op| {
        if !op.is(&prim::EINSUM) {
            return Ok(Rewritten::Keep);
        }
        Ok(Some(expand(b, op).map_err(|error| error.or_at(&op.loc))?).into())
    })
}

fn expand(b: &mut Builder<'_>, op: &Operation) -> Result<Value> {
    let types = b.function.types(&op.operands);
    let equation = Equation::parse(op.attrs.str("equation"), types.iter().map(|ty| ty.rank()))?;
    let sizes = equation.label_sizes(&types.iter().map(|ty| ty.shape()).collect::<Vec<_>>())?;
    let output = set_of(&equation.output);

    let mut terms = Vec::new();
    let (mut seen, mut shared) = (0, 0);
    for (&value, labels) in op.operands.iter().zip(&equation.inputs) {
        let term = Term { value, labels: labels.clone() }.without_broadcasts(b, &sizes)?.diagonal(b)?;
        shared |= seen & term.set();
        seen |= term.set();
        terms.push(term);
    }

    let in_all = terms.iter().fold(seen, |labels, term| labels & term.set());
    let factored = (0..sizes.len()).filter(|&label| set_of(&[label]) & !(in_all | output) != 0);
    let factored: Vec<&Dim> = factored.map(|label| &sizes[label]).collect();

    // An einsum rounds once, so 16-bit floats are widened unless one op does all the arithmetic.
    let is_one_op = terms.len() == 1 || (terms.len() == 2 && seen == shared | output && seen != shared);
    let elem = types[0].elem();
    for term in &mut terms {
        term.value = b.cast(term.value, if is_one_op { elem } else { elem.widened() })?;
        *term = term.summed_to(b, shared | output)?;
    }

    let nominal =
        |size: &Dim| size.substitute(&|_| Some(NOMINAL_SIZE.into())).as_constant().unwrap_or(0).max(1) as f64;
    let einsum = Einsum { output: &equation.output, sizes: sizes.iter().map(nominal).collect() };
    let steps = order::plan(&terms.iter().map(Term::set).collect::<Vec<_>>(), output, &einsum.sizes);
    for (index, step) in steps.iter().enumerate() {
        let (mut left, mut right) = (&terms[step.left], &terms[step.right]);
        if index + 1 == steps.len() && einsum.comes_out_transposed(left, right) {
            (left, right) = (right, left);
        }
        terms.push(einsum.contract(b, left, right, step.kept)?);
    }
    let result = terms[terms.len() - 1].arranged(b, &equation.output)?;
    let result = zero_if_empty(b, result, &factored)?;
    b.cast(result, elem)
}

/// A sum over nothing is 0, but a NaN that has been factored out of it would still reach the `result`.
fn zero_if_empty(b: &mut Builder<'_>, result: Value, sizes: &[&Dim]) -> Result<Value> {
    let least = sizes.iter().fold(Dim::ONE, |least, size| least.minimum(size));
    if least == 1 || !b.elem(result).is_float() {
        return Ok(result);
    }
    let (least, zero) = (b.dims(&[], &[least])?, b.scalar(b.elem(result), 0.0)?);
    let has_terms = b.cast(least, Elem::Bool)?;
    b.select(has_terms, result, zero)
}

struct Einsum<'a> {
    output: &'a [usize],
    /// The nominal size of each label.
    sizes: Vec<f64>,
}

impl Einsum<'_> {
    /// Whether the output wants its columns from `left` and its rows from `right`.
    fn comes_out_transposed(&self, left: &Term, right: &Term) -> bool {
        let last_own = |own: &Term, other: &Term| {
            self.output.iter().rposition(|&label| own.has(label) && !other.has(label))
        };
        last_own(left, right).zip(last_own(right, left)).is_some_and(|(left, right)| left > right)
    }

    /// The product of two terms, summed over every label that is not `kept`.
    fn contract(&self, b: &mut Builder<'_>, left: &Term, right: &Term, kept: Labels) -> Result<Term> {
        let (shared, all) = (left.set() & right.set(), left.set() | right.set());
        if all == kept || all == shared {
            let labels =
                if all == shared { left.labels.clone() } else { self.in_output_order(left, right, all) };
            let (x, y) = (left.arranged(b, &labels)?, right.arranged(b, &labels)?);
            return Term { value: b.mul(x, y)?, labels }.summed_to(b, kept);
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
        Ok(Term { value: b.reshape(product, &shape)?, labels })
    }

    /// Which of the labels that `term` alone has become an axis of its matrices: all of them if they lie
    /// together in it and in the output, or else the longest. The others are batch axes.
    fn matrix_labels(&self, term: &Term, own: Labels) -> Vec<usize> {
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
    fn in_output_order(&self, left: &Term, right: &Term, set: Labels) -> Vec<usize> {
        let mut labels = [left.among(set), right.among(set & !left.set())].concat();
        labels.sort_by_key(|label| self.output.iter().position(|other| other == label).unwrap_or(usize::MAX));
        labels
    }
}
