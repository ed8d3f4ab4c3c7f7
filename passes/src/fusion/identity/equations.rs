//! What the constants of a graph say about the attributes of a pattern, such as `1 / alpha = 0.25`.

use eggfuse_dialects::declared::{Expr, Given, Name};
use eggfuse_dialects::prim::{Binary, Unary};
use eggfuse_ir::Elem;

use crate::fusion::numerics::{equal, shortened};

pub(super) const ONE: Expr = Expr::Number(1.0);
pub(super) const ZERO: Expr = Expr::Number(0.0);

pub(super) fn times(a: Expr, b: Expr) -> Expr {
    match (a, b) {
        (Expr::Number(a), Expr::Number(b)) => Expr::Number(a * b),
        (ZERO, _) | (_, ZERO) => ZERO,
        (ONE, x) | (x, ONE) => x,
        (a, b) => Expr::binary(Binary::Mul, a, b),
    }
}

pub(super) fn plus(a: Expr, b: Expr) -> Expr {
    match (a, b) {
        (Expr::Number(a), Expr::Number(b)) => Expr::Number(a + b),
        (ZERO, x) | (x, ZERO) => x,
        (a, b) => Expr::binary(Binary::Add, a, b),
    }
}

pub(super) fn power(base: Expr, exponent: f64) -> Expr {
    match base {
        Expr::Number(base) => Expr::Number(base.powf(exponent)),
        _ if exponent == 1.0 => base,
        _ => Expr::binary(Binary::Pow, base, Expr::Number(exponent)),
    }
}

pub(super) fn unary(op: Unary, x: Expr) -> Expr {
    match x {
        Expr::Number(x) => Expr::Number(op.apply(Elem::F64, x.into()).to_f64()),
        _ => Expr::call(op.kind(), [x]),
    }
}

/// They hold to the rounding of `elem`.
#[derive(Clone, PartialEq)]
pub(super) struct Equations {
    elem: Elem,
    open: Vec<[Expr; 2]>,
}

impl Equations {
    pub(super) fn new(elem: Elem) -> Equations {
        Equations { elem, open: Vec::new() }
    }

    /// `None` if it is plainly false.
    pub(super) fn add(&mut self, a: Expr, b: Expr) -> Option<()> {
        match (a, b) {
            (Expr::Number(a), Expr::Number(b)) => return equal(self.elem, a, b).then_some(()),
            (a, b) => self.open.push([a, b]),
        }
        Some(())
    }

    /// Gives each attribute a value, one at a time. `None` if some equation then fails.
    pub(super) fn solve(&self, given: &mut Given) -> Option<()> {
        let oriented = || self.open.iter().flat_map(|[a, b]| [(a, b), (b, a)]);
        while let Some((name, number)) =
            oriented().find_map(|(a, b)| invert(given, self.elem, a, given.number(b).ok()?))
        {
            given.attrs.insert(name, shortened(self.elem, number).into());
        }
        let holds = |[a, b]: &[Expr; 2]| Some(equal(self.elem, given.number(a).ok()?, given.number(b).ok()?));
        self.open.iter().all(|equation| holds(equation) == Some(true)).then_some(())
    }
}

/// The value that gives `expr` the value `result`, of the one attribute in it that has none yet.
fn invert(given: &Given, elem: Elem, expr: &Expr, result: f64) -> Option<(Name, f64)> {
    let call = match expr {
        Expr::Attribute(name) if !given.attrs.contains_key(name) && !result.is_nan() => {
            return Some((name.clone(), result));
        }
        Expr::Call(call) => call,
        _ => return None,
    };
    let known: Vec<_> =
        call.operands.iter().map(|x| given.number(x).ok().map(|x| shortened(elem, x))).collect();
    let own = match (Unary::of(call.kind), Binary::of(call.kind), &known[..]) {
        (Some(Unary::Neg), _, [None]) => -result,
        (Some(Unary::Abs), _, [None]) => result,
        (Some(Unary::Sqrt), _, [None]) => result * result,
        (Some(Unary::Exp), _, [None]) => result.ln(),
        (Some(Unary::Log), _, [None]) => result.exp(),
        (_, Some(Binary::Add), [Some(other), None] | [None, Some(other)]) => result - other,
        (_, Some(Binary::Mul), [Some(other), None] | [None, Some(other)]) => result / other,
        (_, Some(Binary::Mul), [None, None]) if call.operands[0] == call.operands[1] => result.sqrt(),
        (_, Some(Binary::Sub), [Some(a), None]) => a - result,
        (_, Some(Binary::Sub), [None, Some(b)]) => result + b,
        (_, Some(Binary::Div), [Some(a), None]) => a / result,
        (_, Some(Binary::Div), [None, Some(b)]) => result * b,
        (_, Some(Binary::Pow), [Some(a), None]) => result.log(*a),
        (_, Some(Binary::Pow), [None, Some(b)]) => result.abs().powf(b.recip()).copysign(result),
        _ => return None,
    };
    invert(given, elem, &call.operands[known.iter().position(Option::is_none)?], own)
}
