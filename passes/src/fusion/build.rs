//! Building the right-hand sides of rules. Each method gives `None` if the op refuses its operands.

use egg::Id;
use eggfuse_dialects::prim::{self, Binary, PERM, Slice, Unary};
use eggfuse_dialects::shapes::last_two_swapped;
use eggfuse_ir::{Attrs, Dim, Elem, OpKind, Shape, Sizes, Tensor, Type, attrs};

use super::graph::{Graph, Node, Operands};
use super::known::matrix;
use super::numerics::equal;

impl Graph {
    /// The op, with its float operands converted to the widest of their types.
    pub(super) fn op(&mut self, kind: OpKind, operands: &[Id], attrs: Attrs) -> Option<Id> {
        let floats = operands.iter().map(|&x| self.elem(x)).filter(|elem| elem.is_float());
        let widest = floats.reduce(wider);
        let promote = |&x: &Id| match widest {
            Some(elem) if self.elem(x).is_float() => self.cast(x, elem),
            _ => Some(x),
        };
        let operands = operands.iter().map(promote).collect::<Option<Operands>>()?;
        let node = self.node(kind, &operands, attrs, &[])?;
        Some(self.insert(node))
    }

    fn typed(&mut self, kind: OpKind, x: Id, ty: Type) -> Option<Id> {
        if *self.ty(x) == ty {
            return Some(x);
        }
        let node = self.node(kind, &[x], Attrs::default(), &[ty])?;
        Some(self.insert(node))
    }

    pub(super) fn constant(&mut self, tensor: &Tensor) -> Option<Id> {
        let node = self.node(&prim::CONSTANT, &[], prim::constant_attrs(tensor), &[tensor.ty()])?;
        Some(self.insert(node))
    }

    /// `None` if `elem` is too narrow to hold the number.
    pub(super) fn scalar(&mut self, elem: Elem, number: f64) -> Option<Id> {
        let tensor = Tensor::from_values(elem, &[], &[number]).ok()?;
        let held = tensor.get(0).to_f64();
        if equal(elem, held, number) { self.constant(&tensor) } else { None }
    }

    pub(super) fn unary(&mut self, op: Unary, x: Id) -> Option<Id> {
        self.op(op.kind(), &[x], Attrs::default())
    }

    pub(super) fn binary(&mut self, op: Binary, a: Id, b: Id) -> Option<Id> {
        self.op(op.kind(), &[a, b], Attrs::default())
    }

    pub(super) fn binary_scalar(&mut self, op: Binary, x: Id, number: f64) -> Option<Id> {
        let number = self.scalar(self.elem(x), number)?;
        self.binary(op, x, number)
    }

    pub(super) fn select(&mut self, condition: Id, a: Id, b: Id) -> Option<Id> {
        self.op(&prim::SELECT, &[condition, a, b], Attrs::default())
    }

    /// `factor x`, merged with any constant factor that `x` has.
    pub(super) fn scale(&mut self, x: Id, factor: f64) -> Option<Id> {
        let elem = self.elem(x);
        if equal(elem, factor, 1.0) {
            return Some(x);
        }
        let (inner, base) = self.scaled(x);
        match factor * inner {
            total if equal(elem, total, 1.0) => Some(base),
            total if equal(elem, total, -1.0) => self.unary(Unary::Neg, base),
            total => self.binary_scalar(Binary::Mul, base, total),
        }
    }

    pub(super) fn cast(&mut self, x: Id, elem: Elem) -> Option<Id> {
        match self.widened_from(x) {
            Some(narrow) if self.elem(narrow) == elem => Some(narrow),
            _ => self.typed(&prim::CAST, x, self.ty(x).with_elem(elem)),
        }
    }

    /// `x` in a type that holds the values of `elem` too.
    pub(super) fn promote(&mut self, x: Id, elem: Elem) -> Option<Id> {
        self.cast(x, wider(self.elem(x), elem))
    }

    /// The 16-bit float that `x` is the f32 form of.
    pub(super) fn widened_from(&self, x: Id) -> Option<Id> {
        self.source(x, &prim::CAST).filter(|&narrow| self.elem(narrow).is_half() && self.elem(x) == Elem::F32)
    }

    pub(super) fn broadcast(&mut self, x: Id, shape: &[Dim]) -> Option<Id> {
        let from = self.source(x, &prim::BROADCAST).filter(|_| self.shape(x) != shape).unwrap_or(x);
        self.typed(&prim::BROADCAST, from, self.ty(x).with_shape(shape))
    }

    /// `x` with the type of a value that it equals up to rounding and broadcasting.
    pub(super) fn conform(&mut self, x: Id, ty: &Type) -> Option<Id> {
        let x = self.cast(x, ty.elem())?;
        self.broadcast(x, ty.shape())
    }

    /// What `x` is a reshape of, unless the reshape has sizes to check in each call.
    pub(super) fn reshaped_from(&self, x: Id) -> Option<Id> {
        self.source(x, &prim::RESHAPE)
            .filter(|&from| self.ty(from).element_count() == self.ty(x).element_count())
    }

    pub(super) fn reshape(&mut self, x: Id, shape: &[Dim]) -> Option<Id> {
        if self.shape(x) == shape {
            return Some(x);
        }
        let from = self.reshaped_from(x).unwrap_or(x);
        self.typed(&prim::RESHAPE, from, self.ty(x).with_shape(shape))
    }

    /// `x` with leading axes of size 1, up to `rank`.
    pub(super) fn with_rank(&mut self, x: Id, rank: usize) -> Option<Id> {
        let ones = Shape::from_elem(Dim::ONE, rank.checked_sub(self.rank(x))?);
        self.reshape(x, &[&ones, self.shape(x)].concat())
    }

    pub(super) fn transpose(&mut self, x: Id, perm: &[usize]) -> Option<Id> {
        let (mut x, mut perm) = (x, Sizes::from(perm));
        if let Some(inner) = self.as_op(x, &prim::TRANSPOSE) {
            let first = PERM.of(&inner.attrs);
            (x, perm) = (inner.operands[0], perm.iter().map(|&axis| first[axis]).collect());
        }
        let shape: Shape = perm.iter().map(|&axis| self.shape(x)[axis].clone()).collect();
        if perm.iter().filter(|&&axis| self.shape(x)[axis] != 1).is_sorted() {
            return self.reshape(x, &shape);
        }
        // Transposing matrices commutes with reshaping their batch, and may then undo a transpose.
        if perm == last_two_swapped(perm.len())
            && let Some(from) = self.reshaped_from(x)
            && matrix(self.ty(from)) == matrix(self.ty(x))
            && let Some(inner) = self.as_op(from, &prim::TRANSPOSE)
            && PERM.of(&inner.attrs) == last_two_swapped(self.rank(from))
        {
            return self.reshape(inner.operands[0], &shape);
        }
        self.op(&prim::TRANSPOSE, &[x], attrs! { perm: &perm[..] })
    }

    /// Each matrix of `x`, transposed.
    pub(super) fn transpose_matrices(&mut self, x: Id) -> Option<Id> {
        self.transpose(x, &last_two_swapped(self.rank(x)))
    }

    /// Applies the reshape, transpose, broadcast or cast `node` to `x` in place of its own operand.
    pub(super) fn reapply(&mut self, node: &Node, x: Id) -> Option<Id> {
        match node.kind {
            kind if kind == &prim::TRANSPOSE => self.transpose(x, &PERM.of(&node.attrs)),
            kind if kind == &prim::RESHAPE => self.reshape(x, node.ty.shape()),
            kind if kind == &prim::CAST => self.cast(x, node.ty.elem()),
            _ => self.broadcast(x, node.ty.shape()),
        }
    }

    pub(super) fn slice(&mut self, x: Id, axis: usize, start: Dim, size: Dim) -> Option<Id> {
        if start == 0 && size == self.shape(x)[axis] {
            return Some(x);
        }
        self.op(&prim::SLICE, &[x], Slice { axis, start, size, step: 1 }.attrs())
    }

    pub(super) fn concat(&mut self, parts: &[Id], axis: usize) -> Option<Id> {
        match parts {
            [only] => Some(*only),
            _ => self.op(&prim::CONCAT, parts, attrs! { axis: axis }),
        }
    }
}

/// A float type that holds the values of both.
pub(super) fn wider(a: Elem, b: Elem) -> Elem {
    match a == b {
        true => a,
        false => std::cmp::max_by_key(a.widened(), b.widened(), |elem| elem.bytes()),
    }
}
