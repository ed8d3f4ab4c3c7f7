//! What an attention does to each of its scaled products, as an expression.

use std::collections::BTreeMap;
use std::fmt;

use eggfuse_ir::{Attr, AttrKind, AttrValue, Builder, Result, Trait, Value};

use crate::declared::{Expr, Given, Line, Version};
use crate::prim::{Binary, Unary};

/// An elementwise expression of the scaled product `s` and of operands `x0`, `x1` and so on, such as `tanh(s) * x0`.
#[derive(Clone, Debug, PartialEq)]
pub struct Score {
    expr: Expr,
    operands: usize,
}

impl Score {
    pub fn product() -> Expr {
        Expr::Tensor("s".into())
    }

    pub fn operand(index: usize) -> Expr {
        Expr::Tensor(format!("x{index}").into())
    }

    /// An error says why `expr` is no score, or could not be read back from its text.
    pub fn new(expr: &Expr) -> Result<Score, String> {
        Score::parse(&expr.to_string())
    }

    pub fn parse(text: &str) -> Result<Score, String> {
        let mut line = Line::new(&"".into(), 1, text, Version::Two, &[]);
        let expr = line.expression().and_then(|expr| line.end("the score").map(|()| expr));
        let expr = expr.map_err(|error| format!("in `score`: {}", error.message))?;
        let names = expr.tensors();
        let operands = names.keys().filter(|&name| Expr::Tensor(name.clone()) != Score::product()).count();
        let is_allowed = |part: &Expr| match part {
            Expr::Tensor(_) => {
                *part == Score::product() || (0..operands).any(|at| *part == Score::operand(at))
            }
            Expr::Call(call) => call.kind.has(Trait::Elementwise),
            _ => matches!(part, Expr::Number(_) | Expr::Word(_)),
        };
        if let Some(part) = expr.parts().find(|part| !is_allowed(part)) {
            return Err(format!("expected `score` to be elementwise in s, x0, x1 and so on, found `{part}`"));
        }
        Ok(Score { expr, operands })
    }

    /// `tanh(s) * cap`.
    pub fn capped(cap: f64) -> Result<Score, String> {
        let bounded = Expr::call(Unary::Tanh.kind(), [Score::product()]);
        Score::new(&Expr::binary(Binary::Mul, bounded, Expr::Number(cap)))
    }

    /// The `cap`, if it is [`Score::capped`] with the factors in either order.
    pub fn cap(&self) -> Option<f64> {
        let (bounded, Expr::Call(call)) = (Expr::call(Unary::Tanh.kind(), [Score::product()]), &self.expr)
        else {
            return None;
        };
        match &call.operands[..] {
            [x, Expr::Number(cap)] | [Expr::Number(cap), x]
                if call.kind == Binary::Mul.kind() && *x == bounded =>
            {
                Some(*cap)
            }
            _ => (self.expr == bounded).then_some(1.0),
        }
    }

    /// How many operands it reads.
    pub fn operands(&self) -> usize {
        self.operands
    }

    /// The scores, in the type of the `products`.
    pub(super) fn build(&self, b: &mut Builder<'_>, products: Value, operands: &[Value]) -> Result<Value> {
        let names = operands.iter().enumerate().map(|(index, &x)| (Score::operand(index), x));
        let named = names.chain([(Score::product(), products)]).map(|(name, x)| (name.to_string().into(), x));
        let elem = b.elem(products);
        let scores = Given::default().build(b, &self.expr, &BTreeMap::from_iter(named), elem);
        match scores.map_err(|message| b.error(format!("in `score`: {message}")))? {
            scores if b.elem(scores) == elem => Ok(scores),
            other => Err(b.error(format!("expected `score` to give {elem}, found {}", b.elem(other)))),
        }
    }
}

impl AttrValue for Score {
    const KIND: AttrKind = AttrKind::Str;

    fn read(attr: Option<&Attr>) -> Option<Score> {
        Score::parse(attr?.as_str()?).ok()
    }

    fn write(&self) -> Option<Attr> {
        Some(self.to_string().as_str().into())
    }
}

impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.expr.fmt(f)
    }
}
