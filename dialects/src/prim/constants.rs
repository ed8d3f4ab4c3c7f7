//! Ops without operands: literals, weights, and values made from dimensions.

use std::cmp::Ordering;

use eggfuse_ir::{
    Attr, AttrDef, AttrKind, Attrs, Dim, Elem, Form, Infer, Key, OpDef, Result, Scalar, Semantics, Shape,
    Sizes, Tensor, TensorMut, Trait, Type, Types, WeightRef, attrs,
};
use smallvec::smallvec;

pub const SIZE: Key<Dim> = Key::new("size");

pub static CONSTANT: OpDef = OpDef {
    name: "prim.constant",
    doc: "A literal. `value` is one number for every element, a flat list, or little-endian bytes.",
    attrs: &[AttrDef::required("value", AttrKind::Any)],
    declares_types: true,
    traits: &[Trait::Stored],
    infer: infer_constant,
    semantics: Semantics::Eval(|op, out| Ok(write_constant(op.attrs, &mut out[0])?)),
    ..OpDef::DEFAULT
};

pub static WEIGHT: OpDef = OpDef {
    name: "prim.weight",
    doc: "The tensor stored at byte `offset` of `file`, row-major and little-endian. `name` is its name in the model. Bytes that do not have the `fingerprint` are refused. `alternates` is a hint that elements this far apart are opposites, as in a RoPE table that holds the signs.",
    attrs: &[
        AttrDef::required("file", AttrKind::Str),
        AttrDef::required("offset", AttrKind::Index),
        AttrDef::optional("name", AttrKind::Str),
        AttrDef::optional("fingerprint", AttrKind::Str),
        AttrDef::optional("alternates", AttrKind::Index),
    ],
    declares_types: true,
    traits: &[Trait::Stored],
    infer: |op| {
        let ty = op.declared(&[Form::Tensor, Form::Buffer])?;
        static_count(ty)?;
        Ok(smallvec![ty.clone()])
    },
    ..OpDef::DEFAULT
};

pub static DIM: OpDef = OpDef {
    name: "prim.dim",
    doc: "The values that dimensions have in this call, one for each element of the i64 result.",
    attrs: &[AttrDef::required("values", AttrKind::Dims)],
    declares_types: true,
    infer: |op| {
        let ty = op.declared(&[Form::Tensor])?;
        let count = dim_values(op.attrs).len();
        if ty.elem() != Elem::I64 || static_count(ty)? != count {
            return Err(format!("expected a result of {count} i64 elements, found {ty}"));
        }
        Ok(smallvec![ty.clone()])
    },
    semantics: Semantics::Eval(|op, out| {
        for (index, dim) in dim_values(op.attrs).iter().enumerate() {
            out[0].set(index, op.bindings.value(dim)?.into());
        }
        Ok(())
    }),
    ..OpDef::DEFAULT
};

pub static IOTA: OpDef = OpDef {
    name: "prim.iota",
    doc: "The i64 vector `0, 1, .., size - 1`.",
    attrs: &[SIZE.def()],
    infer: |op| Ok(smallvec![Type::tensor(Elem::I64, [SIZE.of(op.attrs)])]),
    semantics: Semantics::Eval(|_, out| {
        (0..out[0].len()).for_each(|index| out[0].set(index, (index as i64).into()));
        Ok(())
    }),
    ..OpDef::DEFAULT
};

/// The attributes of the `prim.constant` that holds `tensor`. Equal tensors get equal attributes.
pub fn constant_attrs(tensor: &Tensor) -> Attrs {
    const LONGEST_LIST: usize = 64;
    let literal = |value| literal(tensor.elem(), value);
    let value = match tensor.len() {
        _ if tensor.is_splat() => literal(tensor.get(0)),
        0..=LONGEST_LIST => tensor.iter().map(literal).collect::<Option<_>>().map(Attr::List),
        _ => None,
    };
    attrs! { value: value.unwrap_or_else(|| Attr::Bytes(tensor.data().clone())) }
}

/// The tensor that a `prim.constant` of type `ty` holds.
pub fn constant_value(attrs: &Attrs, ty: &Type) -> Result<Tensor> {
    let sizes = static_sizes(ty)?;
    match attrs.get("value") {
        Some(Attr::Bytes(bytes)) => Ok(Tensor::new(ty.elem(), &sizes, bytes.clone())?),
        _ => Tensor::build(ty.elem(), &sizes, |out| write_constant(attrs, out)),
    }
}

/// The number in every element of a `prim.constant` of type `ty`, if it is written as one number.
pub fn splat(attrs: &Attrs, ty: &Type) -> Option<Scalar> {
    match attrs.get("value")? {
        Attr::List(_) | Attr::Bytes(_) if ty.element_count() != 1 => None,
        _ => Some(constant_value(attrs, &Type::scalar(ty.elem())).ok()?.get(0)),
    }
}

/// The elements of a `prim.dim`.
pub fn dim_values(attrs: &Attrs) -> Shape {
    attrs.dims("values")
}

/// The bytes that a `prim.weight` of type `ty` refers to.
pub fn weight_ref(attrs: &Attrs, ty: &Type) -> WeightRef {
    let length = (ty.element_count() * ty.elem().bytes()).as_usize().unwrap_or(0);
    let fingerprint = attrs.get("fingerprint").and_then(Attr::as_str).map(Into::into);
    WeightRef { fingerprint, ..WeightRef::new(attrs.str("file"), attrs.index("offset"), length) }
}

/// `None` for a ui64 that an integer attribute cannot hold.
fn literal(elem: Elem, value: Scalar) -> Option<Attr> {
    Some(match value {
        _ if elem == Elem::Bool => value.is_true().into(),
        Scalar::Int(n) => i64::try_from(n).ok()?.into(),
        Scalar::Float(x) if x.is_nan() => f64::NAN.into(),
        Scalar::Float(x) => {
            // 0.1 reads better than 0.10000000149011612, and means the same f32.
            let short = (x as f32).to_string().parse::<f64>().ok();
            short.filter(|&short| elem.convert(short.into()) == value).unwrap_or(x).into()
        }
    })
}

fn number(elem: Elem, attr: &Attr) -> Result<Scalar, String> {
    let (low, high) = elem.extremes();
    let is_at_most = |a: Scalar, b: Scalar| a.compare(b).is_some_and(Ordering::is_le);
    let fits = |n: Scalar| is_at_most(low, n) && is_at_most(n, high);
    match (attr, attr.as_int().map(Scalar::from)) {
        (Attr::Bool(flag), _) if elem == Elem::Bool => Ok((*flag).into()),
        (Attr::Float(bits), _) if elem.is_float() => Ok(f64::from_bits(*bits).into()),
        (_, Some(n)) if fits(n) => Ok(n),
        (_, Some(n)) => Err(format!("expected a value of {elem}, found {n}")),
        _ => Err(format!("expected each value to be a literal of {elem}")),
    }
}

fn static_count(ty: &Type) -> Result<usize, String> {
    Ok(static_sizes(ty)?.into_iter().fold(1, usize::saturating_mul))
}

fn static_sizes(ty: &Type) -> Result<Sizes, String> {
    ty.static_sizes().ok_or_else(|| format!("expected a static shape, found {ty}"))
}

fn infer_constant(op: &Infer<'_>) -> Result<Types, String> {
    let ty = op.declared(&[Form::Tensor, Form::Buffer, Form::Scalar])?;
    let count = static_count(ty)?;
    match op.attrs.get("value") {
        Some(Attr::Bytes(bytes)) if Some(bytes.len()) != count.checked_mul(ty.elem().bytes()) => {
            return Err(format!("expected the bytes of {ty}, found {} bytes", bytes.len()));
        }
        Some(Attr::List(items)) if items.len() != count => {
            return Err(format!("expected {count} values for {ty}, found {}", items.len()));
        }
        Some(Attr::List(items)) => items.iter().try_for_each(|item| number(ty.elem(), item).map(drop))?,
        Some(Attr::Bytes(_)) | None => {}
        Some(splat) => drop(number(ty.elem(), splat)?),
    }
    Ok(smallvec![ty.clone()])
}

fn write_constant(attrs: &Attrs, out: &mut TensorMut<'_>) -> Result<(), String> {
    match attrs.get("value") {
        Some(Attr::Bytes(bytes)) => out.data.copy_from_slice(bytes),
        Some(Attr::List(items)) => {
            for (index, item) in items.iter().enumerate() {
                out.set(index, number(out.elem, item)?);
            }
        }
        Some(splat) => {
            let value = number(out.elem, splat)?;
            (0..out.len()).for_each(|index| out.set(index, value));
        }
        None => return Err("expected a value".into()),
    }
    Ok(())
}
