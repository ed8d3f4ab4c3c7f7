//! Spelling out the ops that an expression uses, so that its attributes are seen where they take effect.

use std::convert::Infallible;

use super::{Call, Declared, Expr};
use crate::nn;
use crate::prim::{Binary, Reduction, Unary};

/// An expression may have this many parts once it is spelled out. Ops that use each other grow exponentially.
const MAX_PARTS: usize = 512;

impl Expr {
    /// Without declared ops, and without norms whose epsilon is an attribute. An op that measures an operand stays.
    pub fn inlined(&self) -> Result<Expr, String> {
        self.check_weight()?;
        self.mapped(&mut |part| match &part {
            Expr::Call(call) if let Some(meaning) = call.meaning() => meaning.inlined(),
            _ => part.check_weight().map(|()| part),
        })
    }

    fn check_weight(&self) -> Result<(), String> {
        match self.weight() <= MAX_PARTS {
            true => Ok(()),
            false => Err(format!("has more than {MAX_PARTS} parts once the ops in it are spelled out")),
        }
    }

    /// Its parts, and those of the declared ops in it.
    fn weight(&self) -> usize {
        let callees = self.calls().filter_map(|call| Declared::of(call.kind));
        self.parts().count() + callees.map(|op| op.body().weight()).sum::<usize>()
    }
}

impl Call {
    /// What [`Expr::inlined`] puts in its place. One with a wrong signature stays, for inference to refuse.
    pub fn meaning(&self) -> Option<Expr> {
        let Some(op) = Declared::of(self.kind) else { return norm(self) };
        let is_whole = self.operands.len() == op.operands.len()
            && op.numbers.iter().all(|name| self.attr(name).is_some());
        (is_whole && op.body().measured().next().is_none()).then_some(())?;
        let Ok(substituted) = op.body().mapped::<Infallible>(&mut |part| {
            Ok(match part {
                Expr::Tensor(name) if let Some(at) = op.operands.iter().position(|own| *own == name) => {
                    self.operands[at].clone()
                }
                Expr::Attribute(name) if let Some(value) = self.attr(&name) => value.clone(),
                Expr::Call(inner) => along(inner, self),
                other => other,
            })
        });
        Some(substituted)
    }
}

/// `inner`, along the axes that `outer` names unless it has its own.
fn along(mut inner: Call, outer: &Call) -> Expr {
    let name = inner.kind.axes_attr().filter(|_| inner.shares_axes());
    inner.attrs.extend(name.zip(outer.axes().cloned()));
    Expr::Call(inner)
}

fn norm(call: &Call) -> Option<Expr> {
    let is_norm = call.kind == &nn::RMS_NORM || call.kind == &nn::LAYER_NORM;
    let epsilon = call.attr("epsilon").filter(|epsilon| is_norm && epsilon.attributes().next().is_some())?;
    let (x, affine) =
        call.operands.split_first().filter(|_| call.operands.len() <= call.kind.operands.len())?;
    let mean = |x| along(Call { kind: Reduction::Mean.kind(), operands: vec![x], attrs: Vec::new() }, call);
    let x = match call.kind == &nn::LAYER_NORM {
        true => Expr::binary(Binary::Sub, x.clone(), mean(x.clone())),
        false => x.clone(),
    };
    let padded =
        Expr::binary(Binary::Add, mean(Expr::binary(Binary::Mul, x.clone(), x.clone())), epsilon.clone());
    let normalised = Expr::binary(Binary::Div, x, Expr::call(Unary::Sqrt.kind(), [padded]));
    let steps = [Binary::Mul, Binary::Add].into_iter().zip(affine);
    Some(steps.fold(normalised, |y, (op, operand)| Expr::binary(op, y, operand.clone())))
}
