//! The node that stands for each op.

use eggfuse_dialects::declared::Declared;
use eggfuse_dialects::einsum::Equation;
use eggfuse_dialects::prim::{self, Binary, Reduction, Slice, TopK, Unary};
use eggfuse_ir::{Attr, Attrs, Dim, Elem, Operation, Result, SYMBOL, Tensor, Type, attrs};

use super::Writer;
use super::graph::Name;
use super::kernels::carrier;
use crate::onnx::data_type_of;
use crate::onnx::export::select::NODE;

impl Writer<'_> {
    pub(super) fn operation(&mut self, op: &Operation) -> Result<Vec<Name>> {
        let operands = self.operands(&op.operands)?;
        match op.kind {
            kind if let Some(declared) = Declared::of(kind) => Ok(vec![self.call(declared, op, &operands)?]),
            kind if kind == &prim::IF => self.branch(op, operands),
            kind if kind == &prim::LOOP => self.repeat(op, operands),
            kind if kind == &prim::OPAQUE => self.opaque(op, operands),
            kind if kind == &prim::BIND => {
                self.frame.found.insert(SYMBOL.of(&op.attrs), operands[0].clone());
                Ok(Vec::new())
            }
            kind if kind == &prim::TOP_K => self.top_k(op, &operands[0], TopK::of(&op.attrs)),
            kind if kind == &prim::ARGSORT => {
                let shape = self.frame.function.ty(op.result()).shape();
                let all = TopK { k: shape[shape.len() - 1].clone(), smallest: !op.attrs.flag("descending") };
                Ok(self.top_k(op, &operands[0], all)?.split_off(1))
            }
            _ => Ok(vec![self.single(op, operands)?]),
        }
    }

    /// The values and the indices that `top` takes from `x`, the operand of `op`.
    fn top_k(&mut self, op: &Operation, x: &Name, top: TopK) -> Result<Vec<Name>> {
        self.opsets.require("TopK", 11)?;
        let (count, order) = (self.vector(&[top.k])?, attrs! { largest: !top.smallest });
        let mut indices = Name::new();
        let elem = self.frame.function.ty(op.operands[0]).elem();
        let values = self.carried("TopK", std::slice::from_ref(x), elem, |w, x| {
            let mut results = w.node_with_outputs("TopK", &[&x[0], &count], order, 2)?;
            indices = results.swap_remove(1);
            Ok(results.swap_remove(0))
        })?;
        Ok(vec![values, indices])
    }

    fn single(&mut self, op: &Operation, mut inputs: Vec<Name>) -> Result<Name> {
        let to = self.frame.function.ty(op.result());
        let from = op.operands.first().map_or(to, |&x| self.frame.function.ty(x));
        let elem = from.elem();
        let attrs = &op.attrs;
        if let Some(unary) = Unary::of(op.kind) {
            return self.unary(unary, &inputs, elem);
        } else if let Some(binary) = Binary::of(op.kind) {
            return self.binary(binary, &inputs, elem);
        } else if let Some(reduction) = Reduction::of(op.kind) {
            return self.reduce(reduction, &inputs, elem, &attrs.indices("axes"));
        }
        match op.kind.mnemonic() {
            _ if op.is(&NODE) => {
                if let Some(gap) = attrs.get("gap").and_then(Attr::as_index) {
                    inputs.splice(gap..gap, [Name::new(), Name::new()]);
                }
                let own = attrs.iter().filter(|(name, _)| !matches!(*name, "op_type" | "gap"));
                let own = own.map(|(name, attr)| (name, attr.clone())).collect();
                self.node(attrs.str("op_type"), &inputs, own)
            }
            "dim" => match &prim::dim_values(attrs)[..] {
                [dim] if to.rank() == 0 => self.scalar(dim),
                dims => {
                    let vector = self.vector(dims)?;
                    self.reshape(vector, &to.with_shape([dims.len()]), to)
                }
            },
            "seed" => {
                let attrs = attrs! { shape: &[1usize][..], high: 2f64.powi(63), dtype: i64::from(data_type_of(Elem::F64)) };
                let drawn = self
                    .node("RandomUniform", &inputs, attrs)
                    .and_then(|drawn| self.cast(drawn, Elem::U64))?;
                self.reshape(drawn, &to.with_shape([1]), to)
            }
            "iota" => {
                let bounds =
                    [self.scalar(&Dim::ZERO)?, self.scalar(attrs.dim("size"))?, self.scalar(&Dim::ONE)?];
                self.plain("Range", &bounds)
            }
            "select" => self.carried("Where", &inputs[1..], to.elem(), |w, branches| {
                w.plain("Where", &[&inputs[0], &branches[0], &branches[1]])
            }),
            "cast" => self.cast(inputs.swap_remove(0), to.elem()),
            "cumsum" => {
                let axis = self.scalar(attrs.dim("axis"))?;
                self.carried("CumSum", &inputs, elem, |w, x| w.plain("CumSum", &[&x[0], &axis]))
            }
            "matmul" => self.simple("MatMul", &inputs, elem),
            "einsum" => {
                let equation = attrs! { equation: &*self.explicit_equation(op)? };
                self.carried("Einsum", &inputs, elem, |w, inputs| w.node("Einsum", inputs, equation))
            }
            "reshape" => self.reshape(inputs.swap_remove(0), from, to),
            "transpose" => self.node("Transpose", &inputs, attrs.clone()),
            "broadcast" => {
                // An axis that does not grow needs no size.
                let own = std::iter::repeat_n(Dim::ONE, to.rank() - from.rank()).chain(from.shape().to_vec());
                let sizes =
                    own.zip(to.shape()).map(|(own, size)| if own == *size { Dim::ONE } else { size.clone() });
                let shape = self.vector(&sizes.collect::<Vec<_>>())?;
                self.carried("Expand", &inputs, elem, |w, x| w.plain("Expand", &[&x[0], &shape]))
            }
            "slice" => self.slice(inputs.swap_remove(0), from, &Slice::of(attrs)),
            "concat" => self.node("Concat", &inputs, attrs.clone()),
            "gather" => {
                if !matches!(self.frame.function.ty(op.operands[1]).elem(), Elem::I32 | Elem::I64) {
                    inputs[1] = self.cast(inputs[1].clone(), Elem::I64)?;
                }
                self.node("Gather", &inputs, attrs.clone())
            }
            "nonzero" => self.nonzero(inputs.swap_remove(0), from, to),
            "scatter" => self.scatter(op, inputs),
            _ => Err(format!("{} has no ONNX form", op.kind.name).into()),
        }
    }

    /// A node with no attributes, whose inputs are all of `elem`.
    fn simple(&mut self, op_type: &str, inputs: &[Name], elem: Elem) -> Result<Name> {
        self.carried(op_type, inputs, elem, |w, inputs| w.plain(op_type, inputs))
    }

    fn unary(&mut self, op: Unary, inputs: &[Name], elem: Elem) -> Result<Name> {
        let op_type = match op {
            Unary::Not if elem != Elem::Bool => "BitwiseNot".into(),
            Unary::IsNan => "IsNaN".into(),
            _ => format!("{op:?}"),
        };
        self.simple(&op_type, inputs, elem)
    }

    fn binary(&mut self, op: Binary, inputs: &[Name], elem: Elem) -> Result<Name> {
        let op_type = match op {
            Binary::Rem => {
                return self.carried("Mod", inputs, elem, |w, x| w.node("Mod", x, attrs! { fmod: true }));
            }
            Binary::Max | Binary::Min => return self.extreme(&format!("{op:?}"), inputs, elem),
            Binary::Le if self.opsets.current() < 12 => {
                let cases = [self.simple("Less", inputs, elem)?, self.binary(Binary::Eq, inputs, elem)?];
                return self.plain("Or", &cases);
            }
            Binary::And | Binary::Or | Binary::Xor if elem != Elem::Bool => format!("Bitwise{op:?}"),
            Binary::Eq if elem.is_float() => {
                self.opsets.require("Equal of floats", 11)?;
                "Equal".into()
            }
            Binary::Eq => "Equal".into(),
            Binary::Lt => "Less".into(),
            Binary::Le => "LessOrEqual".into(),
            _ => format!("{op:?}"),
        };
        self.simple(&op_type, inputs, elem)
    }

    /// `Min` or `Max`, which take integers only from opset 12.
    pub(super) fn extreme(&mut self, op_type: &str, inputs: &[Name], elem: Elem) -> Result<Name> {
        if elem.is_float() || self.opsets.current() >= 12 {
            return self.simple(op_type, inputs, elem);
        }
        let is_less = self.simple("Less", inputs, elem)?;
        let if_less = usize::from(op_type == "Max");
        self.carried("Where", inputs, elem, |w, x| {
            w.plain("Where", &[&is_less, &x[if_less], &x[1 - if_less]])
        })
    }

    fn reduce(&mut self, op: Reduction, inputs: &[Name], elem: Elem, axes: &[usize]) -> Result<Name> {
        let op_type = format!("Reduce{op:?}");
        let wide = carrier(&op_type, elem);
        self.carried(&op_type, inputs, elem, |w, x| {
            let reduced = w.with_axes(&op_type, x[0].clone(), axes)?;
            if wide == elem || elem.is_float() || !matches!(op, Reduction::Max | Reduction::Min) {
                return Ok(reduced);
            }
            // Over no elements the result is the wider type's extreme, which would wrap.
            let identity = w.constant(Tensor::from_values(wide, &[], &[op.identity(elem)])?);
            w.extreme(&format!("{op:?}"), &[reduced, identity], wide)
        })
    }

    /// An operator whose `axes` went from an attribute to an input.
    pub(super) fn with_axes(&mut self, op_type: &str, x: Name, axes: &[usize]) -> Result<Name> {
        let since = if matches!(op_type, "ReduceSum" | "Squeeze" | "Unsqueeze") { 13 } else { 18 };
        if self.opsets.current() < since {
            return self.node(op_type, &[x], attrs! { axes: axes });
        }
        let axes = self.integers(&axes.iter().map(|&axis| axis as i64).collect::<Vec<_>>())?;
        self.plain(op_type, &[x, axes])
    }

    pub(super) fn reshape(&mut self, x: Name, from: &Type, to: &Type) -> Result<Name> {
        if from == to {
            return Ok(x);
        }
        if let Some(sizes) = constant_sizes(from, to) {
            let shape = self.integers(&sizes)?;
            return self.plain("Reshape", &[x, shape]);
        }
        for (op_type, long, short) in [("Unsqueeze", to, from), ("Squeeze", from, to)] {
            if let Some(axes) = extra_ones(long.shape(), short.shape()) {
                return self.with_axes(op_type, x, &axes);
            }
        }
        let shape = self.vector(to.shape())?;
        let allows_zero = self.opsets.current() >= 14;
        self.node("Reshape", &[x, shape], Attrs::default().with_flag("allowzero", allows_zero))
    }

    fn slice(&mut self, x: Name, from: &Type, slice: &Slice) -> Result<Name> {
        let length = &from.shape()[slice.axis];
        let step = slice.step;
        let reversal = |size: &Dim| Slice { axis: slice.axis, start: size - 1, size: size.clone(), step: -1 };
        let is_reversal = (&slice.start, &slice.size, step) == (&(length - 1), length, -1);
        // An empty slice that goes backwards may start at -1, which would mean the last element.
        if step < 0 && !is_reversal && !Dim::ZERO.is_at_most(&slice.start) {
            let start = &slice.start + (&slice.size - 1) * step;
            let forwards =
                self.slice(x, from, &Slice { start, step: step.saturating_neg(), ..slice.clone() })?;
            return self.slice(forwards, &from.with_dim(slice.axis, &slice.size), &reversal(&slice.size));
        }
        let end = &slice.start + &slice.size * step;
        // A bound that is a fixed distance from the end of the axis needs no shape.
        let from_end = |index: &Dim| match (index.as_constant(), (index - length).as_constant()) {
            (None, Some(back @ ..0)) => back.into(),
            (None, Some(0..)) if step > 0 => i64::MAX.into(),
            _ => index.clone(),
        };
        // Going backwards, the end may be -1, which would mean the last element.
        let end = match end.as_constant() {
            Some(..0) if step < 0 => i64::MIN.into(),
            _ if step < 0 => end - length,
            _ => from_end(&end),
        };
        let bounds = [from_end(&slice.start), end, slice.axis.into(), step.into()];
        if self.opsets.current() < 10 && step == 1 && bounds.iter().all(|dim| dim.as_constant().is_some()) {
            let attrs = attrs! { starts: &bounds[..1], ends: &bounds[1..2], axes: &bounds[2..3] };
            return self.node("Slice", &[x], attrs);
        }
        self.opsets.require("Slice with a step or computed bounds", 10)?;
        let needed = if step == 1 { &bounds[..3] } else { &bounds[..] };
        let mut inputs = vec![x];
        for bound in needed {
            inputs.push(self.vector(std::slice::from_ref(bound))?);
        }
        self.plain("Slice", &inputs)
    }

    fn nonzero(&mut self, flags: Name, from: &Type, to: &Type) -> Result<Name> {
        let count = from.element_count();
        let list = self.reshape(flags, from, &from.with_shape([&count]))?;
        let found =
            self.plain("NonZero", &[list]).and_then(|found| self.with_axes("Squeeze", found, &[0]))?;
        let filler = [self.scalar(&count)?, self.vector(to.shape())?];
        let parts = [found, self.plain("Expand", &filler)?];
        let padded = self.node("Concat", &parts, attrs! { axis: 0i64 })?;
        self.opsets.require("Slice with a step or computed bounds", 10)?;
        let bounds = [padded, self.integers(&[0])?, filler[1].clone()];
        self.plain("Slice", &bounds)
    }

    fn scatter(&mut self, op: &Operation, inputs: Vec<Name>) -> Result<Name> {
        let indices = self.cast(inputs[1].clone(), Elem::I64)?;
        let indices = self.with_axes("Unsqueeze", indices, &[1])?;
        let combine = op.attrs.get("combine").and_then(Attr::as_str);
        if let Some(combine) = combine {
            let since = if matches!(combine, "add" | "mul") { 16 } else { 18 };
            self.opsets.require("ScatterND with a reduction", since)?;
        }
        let data = [inputs[0].clone(), inputs[2].clone()];
        let elem = self.frame.function.ty(op.result()).elem();
        let attrs = Attrs::default().with_optional("reduction", combine);
        self.carried("ScatterND", &data, elem, |w, data| {
            w.node("ScatterND", &[&data[0], &indices, &data[1]], attrs)
        })
    }

    /// The equation with an explicit output and no ellipsis, on which runtimes do not disagree.
    fn explicit_equation(&self, op: &Operation) -> Result<String> {
        let ranks = op.operands.iter().map(|&x| self.frame.function.ty(x).rank());
        let equation = Equation::parse(op.attrs.str("equation"), ranks)?;
        let letters: Vec<char> = ('a'..='z').chain('A'..='Z').collect();
        if equation.label_count() > letters.len() {
            return Ok(op.attrs.str("equation").into());
        }
        let term = |labels: &Vec<usize>| labels.iter().map(|&label| letters[label]).collect::<String>();
        let inputs: Vec<String> = equation.inputs.iter().map(term).collect();
        Ok(format!("{}->{}", inputs.join(","), term(&equation.output)))
    }
}

/// The shape of `to` as constants, with 0 for a size that stays in its place and -1 for the one that is left.
fn constant_sizes(from: &Type, to: &Type) -> Option<Vec<i64>> {
    let entry = |(axis, size): (usize, &Dim)| match size.as_constant() {
        Some(size @ 1..) => size,
        _ if from.shape().get(axis) == Some(size) => 0,
        _ => -1,
    };
    let sizes: Vec<i64> = to.shape().iter().enumerate().map(entry).collect();
    // Beside a size that may be 0, -1 could be anything.
    let is_inferred =
        sizes.iter().filter(|&&size| size <= 0).count() == 1 && from.element_count() == to.element_count();
    (!sizes.contains(&-1) || is_inferred).then_some(sizes)
}

/// The axes of size 1 that `long` has beyond `short`, if that is all that sets them apart.
fn extra_ones(long: &[Dim], short: &[Dim]) -> Option<Vec<usize>> {
    let mut rest = short.iter().peekable();
    let extra: Vec<usize> = (0..long.len()).filter(|&axis| rest.next_if_eq(&&long[axis]).is_none()).collect();
    (rest.peek().is_none() && extra.iter().all(|&axis| long[axis] == 1)).then_some(extra)
}
