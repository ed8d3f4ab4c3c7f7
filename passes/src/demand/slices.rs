//! A slice moves up through the ops whose results only it reads. So a classifier's last layer computes one row.

use eggfuse_dialects::nn::{self, Attention};
use eggfuse_dialects::prim::{self, Prim, Slice};
use eggfuse_dialects::shapes::is_like_a_mask;
use eggfuse_ir::{
    Attrs, Builder, Dim, Function, Operation, Result, Rewritten, SYMBOL, Symbol, Trait, Value, Values,
};
use rustc_hash::FxHashMap;

use super::coordinate::{Coordinate, Followers};
use super::origins::Origins;
use crate::estimate::Scale;

/// How many ops of a mask are repeated for one slice of it.
const MAX_REPEATED: usize = 64;

/// The indices `start + step i` of a coordinate, for `i` below `size`.
#[derive(Clone, PartialEq)]
struct Part {
    of: Coordinate,
    start: Dim,
    size: Dim,
    step: i64,
}

/// How an op computes only a part of its result.
struct Narrowing {
    part: Part,
    followers: Followers,
    attrs: Attrs,
}

/// Computes of each value only the slice that is read, where that is at most half of it.
pub fn move_slices(function: &mut Function) -> Result<()> {
    if !function.ops(Function::BODY).any(|op| op.is(&prim::SLICE)) {
        return Ok(());
    }
    let mut narrowings = narrowings(function);
    // Past views alone, a slice saves nothing.
    for op in function.ops(Function::BODY).filter(|op| op.kind.has(Trait::View)) {
        if !narrowings.contains_key(&op.operands[0]) {
            narrowings.remove(&op.result());
        }
    }
    if narrowings.is_empty() {
        return Ok(());
    }
    let mut narrowed = FxHashMap::default();
    function.sweep(|b, op| {
        let Some(narrowing) = op.results.first().and_then(|result| narrowings.get(result)) else {
            return Ok(op.operands.first().and_then(|x| narrowed.get(x)).copied().into());
        };
        let mut budget = MAX_REPEATED;
        let value = narrowing.build(b, op, &mut |b, x, part| match narrowed.get(&x) {
            Some(&value) => Ok(value),
            None => part.of_value(b, x, &mut budget),
        })?;
        narrowed.insert(op.result(), value);
        Ok(Rewritten::Keep)
    })?;
    function.remove_dead_ops();
    crate::canonicalize(function)
}

/// The ops of which every user reads the same part, by their results.
fn narrowings(function: &Function) -> FxHashMap<Value, Narrowing> {
    let origins = Origins::of(function);
    // `None` is all of it.
    let mut needs: FxHashMap<Value, Option<Part>> =
        function.body().yields.iter().map(|&value| (value, None)).collect();
    let mut narrowings = FxHashMap::default();
    let mut bound_later = Vec::new();
    for op in function.ops(Function::BODY).rev() {
        if op.kind.has(Trait::Binds) {
            bound_later.push(SYMBOL.of(&op.attrs));
        }
        // What depends on weights alone is computed once, and then cheaper whole.
        let need = op
            .results
            .first()
            .filter(|&&result| origins.is_varying(result))
            .and_then(|result| needs.get(result));
        let part = need.cloned().flatten().filter(|part| !part.depends_on(&bound_later));
        let narrowing = part.and_then(|part| Narrowing::of(function, op, part));
        for (at, operand) in function.uses_within(op).into_iter().enumerate() {
            let part = match &narrowing {
                Some(narrowing) => narrowing.part_of_operand(at),
                None => Part::taken_by(function, op),
            };
            needs
                .entry(operand)
                .and_modify(|known| *known = known.take().filter(|known| Some(known) == part.as_ref()))
                .or_insert(part);
        }
        narrowings.extend(narrowing.map(|narrowing| (op.result(), narrowing)));
    }
    narrowings
}

type PartOf<'a> = dyn FnMut(&mut Builder<'_>, Value, &Part) -> Result<Value> + 'a;

impl Narrowing {
    fn of(function: &Function, op: &Operation, part: Part) -> Option<Narrowing> {
        let shape = function.ty(op.results[0]).shape();
        let (mut attrs, mut plain) = (op.attrs.clone(), op.clone());
        // A query's place matters only by its distance from the keys.
        if op.is(&nn::ATTENTION) && part.of == Coordinate::whole(shape, shape.len() - 2) && part.step == 1 {
            let own = Attention::of(&op.attrs);
            attrs =
                Attention { causal: own.causal.as_ref().map(|offset| offset + &part.start), ..own.clone() }
                    .attrs();
            plain.attrs = Attention { causal: None, ..own }.attrs();
        }
        // A slice may be out of range, so some operand has to be sliced in its stead.
        let followers = part.of.through(function, &plain).filter(|all| all.iter().any(Option::is_some))?;
        Some(Narrowing { part, followers, attrs })
    }

    fn part_of_operand(&self, at: usize) -> Option<Part> {
        Some(Part { of: self.followers[at].clone()?, ..self.part.clone() })
    }

    fn build(&self, b: &mut Builder<'_>, op: &Operation, part_of: &mut PartOf<'_>) -> Result<Value> {
        let operand =
            |(at, &x): (usize, &Value)| self.part_of_operand(at).map_or(Ok(x), |part| part_of(b, x, &part));
        let operands = op.operands.iter().enumerate().map(operand).collect::<Result<Values>>()?;
        let ty = b.ty(op.result());
        b.typed_op(op.kind, &operands, self.attrs.clone(), ty.with_shape(self.part.shape(ty.shape())))
    }
}

impl Part {
    fn taken_by(function: &Function, op: &Operation) -> Option<Part> {
        let Slice { axis, start, size, step } = op.is(&prim::SLICE).then(|| Slice::of(&op.attrs))?;
        let (of, scale) = (Coordinate::whole(function.ty(op.operands[0]).shape(), axis), Scale::default());
        (of.size != 0 && 2.0 * scale.size(&size) <= scale.size(&of.size) && size != 0).then_some(Part {
            of,
            start,
            size,
            step,
        })
    }

    fn depends_on(&self, symbols: &[Symbol]) -> bool {
        let mut depends = false;
        for dim in [&self.start, &self.size, &self.of.size, &self.of.inner] {
            dim.visit_symbols(&mut |symbol| depends |= symbols.contains(symbol));
        }
        depends
    }

    fn shape(&self, whole: &[Dim]) -> eggfuse_ir::Shape {
        self.of.resized(whole, &self.size).expect("a coordinate divides its axis")
    }

    /// This part of a value that other ops need whole. A mask is computed again, since it may never be stored.
    fn of_value(&self, b: &mut Builder<'_>, x: Value, budget: &mut usize) -> Result<Value> {
        let (shape, producer) = (b.shape(x), b.function.producer(x).cloned());
        let is_repeated = |op: &Operation| prim::is_elementwise(op.kind) || op.kind.has(Trait::View);
        if let Some(op) =
            producer.filter(|op| *budget > 0 && is_square_mask(b.function, x) && is_repeated(op))
            && let Some(narrowing) = Narrowing::of(b.function, &op, self.clone())
        {
            *budget -= 1;
            return narrowing.build(b, &op, &mut |b, x, part| part.of_value(b, x, budget));
        }
        let Part { of, start, size, step } = self.clone();
        if of.is_whole(&shape) {
            return b.strided_slice(x, &Slice { axis: of.axis, start, size, step });
        }
        let split = b.reshape(x, &of.split(&shape).expect("a coordinate divides its axis"))?;
        let taken = b.strided_slice(split, &Slice { axis: of.axis + 1, start, size, step })?;
        b.reshape(taken, &self.shape(&shape))
    }
}

/// Whether its last two axes may both be long, and neither is of a fixed width.
fn is_square_mask(function: &Function, x: Value) -> bool {
    let ty = function.ty(x);
    ty.shape().last_chunk::<2>().is_some_and(|[rows, columns]| {
        is_like_a_mask(&ty.with_shape([rows, columns]))
            && (rows == columns || columns.as_constant().is_none())
    })
}
