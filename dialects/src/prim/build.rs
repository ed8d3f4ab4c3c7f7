//! Shorthands for building `prim` ops.

use eggfuse_ir::{Attr, Attrs, Builder, Dim, Elem, Result, Scalar, Shape, Tensor, Type, Value, attrs};

use super::{Binary, Reduction, Slice, Unary};

macro_rules! shorthands {
    ($($unary:ident => $u:ident),*; $($binary:ident => $b:ident),*) => {
        $(fn $unary(&mut self, x: Value) -> Result<Value> {
            self.unary(Unary::$u, x)
        })*
        $(fn $binary(&mut self, a: Value, b: Value) -> Result<Value> {
            self.binary(Binary::$b, a, b)
        })*
    };
}

/// One method for each `prim` op. Those that would change nothing return their operand.
pub trait Prim<'f> {
    fn builder(&mut self) -> &mut Builder<'f>;

    fn constant(&mut self, tensor: &Tensor) -> Result<Value> {
        self.builder().typed_op(&super::CONSTANT, &[], super::constant_attrs(tensor), tensor.ty())
    }

    /// A constant of rank 0.
    fn scalar(&mut self, elem: Elem, value: impl Into<Scalar>) -> Result<Value> {
        self.constant(&Tensor::from_values(elem, &[], &[value.into()])?)
    }

    /// An i64 tensor of the given sizes holding `values`: a constant if they have no symbols.
    fn dims(&mut self, sizes: &[usize], values: &[Dim]) -> Result<Value> {
        if let Some(constants) = values.iter().map(Dim::as_constant).collect::<Option<Vec<_>>>() {
            return self.constant(&Tensor::from_values(Elem::I64, sizes, &constants)?);
        }
        let ty = Type::tensor(Elem::I64, sizes.iter().copied());
        self.builder().typed_op(&super::DIM, &[], attrs! { values: Attr::list(values) }, ty)
    }

    fn iota(&mut self, size: impl Into<Dim>) -> Result<Value> {
        self.builder().op(&super::IOTA, &[], attrs! { size: size.into() })
    }

    fn unary(&mut self, op: Unary, x: Value) -> Result<Value> {
        self.builder().op(op.kind(), &[x], Attrs::default())
    }

    fn binary(&mut self, op: Binary, a: Value, b: Value) -> Result<Value> {
        self.builder().op(op.kind(), &[a, b], Attrs::default())
    }

    /// `x op constant`, with the constant in the type of `x`.
    fn binary_scalar(&mut self, op: Binary, x: Value, constant: impl Into<Scalar>) -> Result<Value> {
        let elem = self.builder().elem(x);
        let constant = self.scalar(elem, constant)?;
        self.binary(op, x, constant)
    }

    shorthands! {
        neg => Neg, sqrt => Sqrt, exp => Exp, not => Not;
        add => Add, sub => Sub, mul => Mul, div => Div
    }

    fn select(&mut self, condition: Value, a: Value, b: Value) -> Result<Value> {
        self.builder().op(&super::SELECT, &[condition, a, b], Attrs::default())
    }

    fn cast(&mut self, x: Value, elem: Elem) -> Result<Value> {
        let from = self.builder().ty(x);
        if from.elem() == elem {
            return Ok(x);
        }
        self.builder().typed_op(&super::CAST, &[x], Attrs::default(), from.with_elem(elem))
    }

    /// `axes` may come in any order, and may be empty.
    fn reduce(&mut self, op: Reduction, x: Value, axes: &[usize]) -> Result<Value> {
        let mut axes = axes.to_vec();
        axes.sort_unstable();
        if axes.is_empty() { Ok(x) } else { self.builder().op(op.kind(), &[x], attrs! { axes: &axes[..] }) }
    }

    fn matmul(&mut self, a: Value, b: Value) -> Result<Value> {
        self.builder().op(&super::MATMUL, &[a, b], Attrs::default())
    }

    fn reshape(&mut self, x: Value, shape: &[Dim]) -> Result<Value> {
        change_shape(self.builder(), &super::RESHAPE, x, shape)
    }

    fn broadcast(&mut self, x: Value, shape: &[Dim]) -> Result<Value> {
        change_shape(self.builder(), &super::BROADCAST, x, shape)
    }

    /// Inserts an axis of size 1 at `axis`, which must be at most the rank.
    fn unsqueeze(&mut self, x: Value, axis: usize) -> Result<Value> {
        let mut shape = self.builder().shape(x);
        shape.insert(axis, Dim::ONE);
        self.reshape(x, &shape)
    }

    fn transpose(&mut self, x: Value, perm: &[usize]) -> Result<Value> {
        if perm.iter().copied().eq(0..self.builder().rank(x)) {
            return Ok(x);
        }
        self.builder().op(&super::TRANSPOSE, &[x], attrs! { perm: perm })
    }

    /// Moves axis `from` to position `to`. Both must be below the rank.
    fn move_axis(&mut self, x: Value, from: usize, to: usize) -> Result<Value> {
        let mut perm: Vec<usize> = (0..self.builder().rank(x)).filter(|&axis| axis != from).collect();
        perm.insert(to, from);
        self.transpose(x, &perm)
    }

    fn slice(&mut self, x: Value, axis: usize, start: impl Into<Dim>, size: impl Into<Dim>) -> Result<Value> {
        self.strided_slice(x, &Slice { axis, start: start.into(), size: size.into(), step: 1 })
    }

    fn strided_slice(&mut self, x: Value, slice: &Slice) -> Result<Value> {
        let is_whole = self.builder().shape(x).get(slice.axis) == Some(&slice.size);
        if is_whole && slice.start == 0 && slice.step == 1 {
            return Ok(x);
        }
        self.builder().op(&super::SLICE, &[x], slice.attrs())
    }

    fn concat(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        match parts {
            [only] => Ok(*only),
            _ => self.builder().op(&super::CONCAT, parts, attrs! { axis: axis }),
        }
    }

    fn gather(&mut self, x: Value, indices: Value, axis: usize) -> Result<Value> {
        self.builder().op(&super::GATHER, &[x, indices], attrs! { axis: axis })
    }

    /// How many of `flags` are true, as one i64.
    fn count(&mut self, flags: Value) -> Result<Value> {
        let count = self.builder().ty(flags).element_count();
        let ones = self.reshape(flags, &[count]).and_then(|list| self.cast(list, Elem::I64))?;
        self.reduce(Reduction::Sum, ones, &[0])
    }

    /// A new symbol, called `name` if that is free, whose value is that of the one integer in `size`.
    fn bind(&mut self, size: Value, name: &str) -> Result<Dim> {
        let (size, b) = (self.cast(size, Elem::I64)?, self.builder());
        let symbol = Dim::symbol(b.function.new_symbol(name));
        b.build(&super::BIND, &[size], attrs! { symbol: &symbol }, &[], &[])?;
        Ok(symbol)
    }

    fn nonzero(&mut self, flags: Value, size: &Dim) -> Result<Value> {
        self.builder().op(&super::NONZERO, &[flags], attrs! { size: size })
    }

    /// The `[rows, columns]` booleans that are true where `column <= row + offset`.
    fn lower_triangle(&mut self, rows: &Dim, columns: &Dim, offset: &Dim) -> Result<Value> {
        let (row, column) = (self.iota(rows)?, self.iota(columns)?);
        let row = self.unsqueeze(row, 1)?;
        // No axis is this long, so the mask is the same, and adding a row's number cannot overflow.
        const FAR: i64 = 1 << 62;
        let offset = offset.as_constant().map_or(offset.clone(), |offset| offset.min(FAR).into());
        let offset = self.dims(&[], &[offset])?;
        let last = self.add(row, offset)?;
        self.binary(Binary::Le, column, last)
    }
}

impl<'f> Prim<'f> for Builder<'f> {
    fn builder(&mut self) -> &mut Builder<'f> {
        self
    }
}

fn change_shape(b: &mut Builder<'_>, kind: eggfuse_ir::OpKind, x: Value, shape: &[Dim]) -> Result<Value> {
    let from = b.ty(x);
    let to = Type::tensor(from.elem(), Shape::from(shape));
    if from == to { Ok(x) } else { b.typed_op(kind, &[x], Attrs::default(), to) }
}
