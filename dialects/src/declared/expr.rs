//! The expressions that declarations and rules are written in.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use eggfuse_ir::OpKind;

use super::Declared;
use crate::prim::{self, Binary, Unary};

pub type Name = Arc<str>;

/// What a reshape or a broadcast is given in place of a result type.
pub const SHAPE: &str = "shape";

/// From the loosest to the tightest.
pub(super) const INFIX: [&[(&str, Binary)]; 2] =
    [&[("+", Binary::Add), ("-", Binary::Sub)], &[("*", Binary::Mul), ("/", Binary::Div)]];

#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    Tensor(Name),
    Number(f64),
    /// A value that is known before any run, such as an epsilon or an axis.
    Attribute(Name),
    /// The size of a tensor along an axis, or with none its rank.
    Measure(Name, Option<i64>),
    /// One of the choices of an attribute.
    Word(Name),
    List(Vec<Expr>),
    Call(Call),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub kind: OpKind,
    pub operands: Vec<Expr>,
    pub attrs: Vec<(&'static str, Expr)>,
}

impl Call {
    pub fn attr(&self, name: &str) -> Option<&Expr> {
        self.attrs.iter().find(|(own, _)| *own == name).map(|(_, value)| value)
    }

    /// The axes that it names.
    pub fn axes(&self) -> Option<&Expr> {
        self.attr(self.kind.axes_attr()?)
    }

    /// The operands that are booleans.
    fn conditions(&self) -> Vec<&Expr> {
        let declared = Declared::of(self.kind).map(|op| (op, op.definition.tensors()));
        let is_condition = |at: usize| match &declared {
            Some((op, roles)) => op.operands.get(at).is_some_and(|name| roles.get(name) == Some(&true)),
            None if self.kind == &prim::SELECT => at == 0,
            None => matches!(self.kind.name, "prim.not" | "prim.and" | "prim.or" | "prim.xor"),
        };
        self.operands.iter().enumerate().filter(|&(at, _)| is_condition(at)).map(|(_, x)| x).collect()
    }

    /// Whether it works along axes and names none. All such calls of a rule or a declaration have the same.
    pub fn shares_axes(&self) -> bool {
        self.kind.axes_attr().is_some() && self.axes().is_none()
    }
}

impl Expr {
    pub fn call(kind: OpKind, operands: impl Into<Vec<Expr>>) -> Expr {
        Expr::Call(Call { kind, operands: operands.into(), attrs: Vec::new() })
    }

    pub fn binary(op: Binary, a: Expr, b: Expr) -> Expr {
        Expr::call(op.kind(), [a, b])
    }

    /// Itself and all that is inside it, from left to right.
    pub fn parts(&self) -> impl Iterator<Item = &Expr> {
        let mut pending = vec![self];
        std::iter::from_fn(move || {
            let part = pending.pop()?;
            match part {
                Expr::List(items) => pending.extend(items.iter().rev()),
                Expr::Call(call) => {
                    pending.extend(call.operands.iter().chain(call.attrs.iter().map(|attr| &attr.1)).rev());
                }
                _ => {}
            }
            Some(part)
        })
    }

    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.parts().filter_map(|part| if let Expr::Call(call) = part { Some(call) } else { None })
    }

    /// With each part given to `replace`, the inner ones first.
    pub fn mapped<E>(&self, replace: &mut impl FnMut(Expr) -> Result<Expr, E>) -> Result<Expr, E> {
        let own = match self {
            Expr::List(items) => {
                Expr::List(items.iter().map(|x| x.mapped(replace)).collect::<Result<_, E>>()?)
            }
            Expr::Call(Call { kind, operands, attrs }) => Expr::Call(Call {
                kind,
                operands: operands.iter().map(|x| x.mapped(replace)).collect::<Result<_, E>>()?,
                attrs: attrs
                    .iter()
                    .map(|(key, x)| Ok((*key, x.mapped(replace)?)))
                    .collect::<Result<_, E>>()?,
            }),
            leaf => leaf.clone(),
        };
        replace(own)
    }

    /// With the names that `is_attribute` accepts as attributes, and no longer as tensors.
    pub fn with_attributes(&self, is_attribute: impl Fn(&Name) -> bool) -> Expr {
        let Ok(expr) = self.mapped::<std::convert::Infallible>(&mut |part| match part {
            Expr::Tensor(name) if is_attribute(&name) => Ok(Expr::Attribute(name)),
            other => Ok(other),
        });
        expr
    }

    /// Each tensor whose elements are read, and whether they are booleans.
    pub fn tensors(&self) -> BTreeMap<Name, bool> {
        let name = |part: &Expr| if let Expr::Tensor(name) = part { Some(name.clone()) } else { None };
        let conditions = self.calls().flat_map(Call::conditions);
        let all = self.parts().filter_map(name).map(|name| (name, false));
        all.chain(conditions.filter_map(name).map(|name| (name, true))).collect()
    }

    pub fn attributes(&self) -> impl Iterator<Item = &Name> {
        self.parts().filter_map(|part| if let Expr::Attribute(name) = part { Some(name) } else { None })
    }

    /// The tensors whose size or rank it takes.
    pub fn measured(&self) -> impl Iterator<Item = &Name> {
        self.parts().filter_map(|part| if let Expr::Measure(name, _) = part { Some(name) } else { None })
    }

    pub fn has_axes(&self) -> bool {
        self.calls().any(Call::shares_axes)
    }

    /// Writes it as an operand of an operator at this level of [`INFIX`]. Past those come a sign, and then a power.
    fn write(&self, f: &mut fmt::Formatter<'_>, level: usize) -> fmt::Result {
        const SIGN: usize = INFIX.len();
        let at = |expr, level| fmt::from_fn(move |f| Expr::write(expr, f, level));
        let mut bracketed = |own: usize, text: fmt::Arguments<'_>| match own < level {
            true => write!(f, "({text})"),
            false => f.write_fmt(text),
        };
        let call = match self {
            Expr::Tensor(name) | Expr::Attribute(name) | Expr::Word(name) => return f.write_str(name),
            Expr::Number(number) => {
                let digits = format!("{number:?}");
                let own = if number.is_sign_negative() { SIGN } else { usize::MAX };
                return bracketed(own, format_args!("{}", digits.trim_end_matches(".0")));
            }
            Expr::Measure(name, Some(axis)) => return write!(f, "size({name}, {axis})"),
            Expr::Measure(name, None) => return write!(f, "rank({name})"),
            Expr::List(items) => {
                return write!(f, "[{}]", Vec::from_iter(items.iter().map(Expr::to_string)).join(", "));
            }
            Expr::Call(call) => call,
        };
        let operators = INFIX.iter().enumerate().flat_map(|(own, row)| row.iter().map(move |op| (own, op)));
        match (operators.into_iter().find(|(_, (_, op))| op.kind() == call.kind), &call.operands[..]) {
            (Some((own, (token, _))), [a, b]) => {
                bracketed(own, format_args!("{} {token} {}", at(a, own), at(b, own + 1)))
            }
            (_, [a, b]) if call.kind == Binary::Pow.kind() => {
                bracketed(SIGN, format_args!("{} ^ {}", at(a, SIGN + 1), at(b, SIGN)))
            }
            (_, [x]) if call.kind == Unary::Neg.kind() && !matches!(x, Expr::Number(_)) => {
                bracketed(SIGN, format_args!("-{}", at(x, SIGN)))
            }
            _ => {
                let attrs = call.attrs.iter().map(|(name, value)| format!("{name} = {value}"));
                let arguments: Vec<_> = call.operands.iter().map(Expr::to_string).chain(attrs).collect();
                write!(f, "{}({})", call.kind.short_name(), arguments.join(", "))
            }
        }
    }
}

/// Parsing the text gives the same expression.
impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, 0)
    }
}
