//! MLIR's types, which have a `?` where ours have an expression.

use std::fmt::{self, Display};

use crate::text::ast::At;
use crate::text::{Read, TextError, literal, shape};
use crate::{Dim, Form, Type};

/// How MLIR spells `ty`.
pub(super) fn erased(ty: &Type) -> impl Display {
    fmt::from_fn(move |f| {
        match ty.form() {
            Form::Scalar => return ty.elem().fmt(f),
            Form::Opaque | Form::Scratch => return write!(f, "!eggfuse.{ty}"),
            Form::Unranked => f.write_str("tensor<*x")?,
            Form::Tensor => f.write_str("tensor<")?,
            Form::Buffer => f.write_str("memref<")?,
        }
        for dim in ty.shape() {
            match dim.as_constant() {
                Some(size) => write!(f, "{size}x")?,
                None => f.write_str("?x")?,
            }
        }
        write!(f, "{}>", ty.elem())
    })
}

#[derive(Clone)]
pub(in crate::text) struct Written<'t> {
    pub text: At<&'t str>,
    /// The type without its axes.
    base: Type,
    sizes: Vec<Option<i64>>,
}

impl<'t> Written<'t> {
    pub(super) fn read(text: At<&'t str>) -> Read<Written<'t>> {
        let at = text.at;
        let Some((form, inside)) = text.item.strip_suffix('>').and_then(|rest| rest.split_once('<')) else {
            let item = text.item.strip_prefix("!eggfuse.").unwrap_or(text.item);
            return Ok(Written { text, base: shape::named(At { at, item })?, sizes: Vec::new() });
        };
        let mut pieces: Vec<_> = inside.split('x').map(str::trim).collect();
        let elem = shape::elem(at, pieces.pop().unwrap_or(inside))?;
        let form = match (form, &pieces[..]) {
            ("tensor", ["*"]) => return Ok(Written { text, base: Type::unranked(elem), sizes: Vec::new() }),
            ("tensor", _) => Form::Tensor,
            _ => Form::Buffer,
        };
        let size = |item: &str| match item {
            "?" => Ok(None),
            _ if item.parse::<u128>().is_ok() => literal::integer(At { at, item }, 1).map(Some),
            _ => Err(TextError::new(at, format!("expected a size or `?`, found `{item}`"))),
        };
        let sizes = pieces.into_iter().map(size).collect::<Read<_>>()?;
        Ok(Written { text, base: Type::scalar(elem).with_form(form), sizes })
    }

    pub(super) fn fits(&self, ty: &Type) -> bool {
        let agree = |(size, dim): (&Option<i64>, &Dim)| size.is_none() || *size == dim.as_constant();
        (self.base.form(), self.base.elem(), self.sizes.len()) == (ty.form(), ty.elem(), ty.rank())
            && self.sizes.iter().zip(ty.shape()).all(agree)
    }

    pub(super) fn is_static(&self) -> bool {
        !self.sizes.contains(&None)
    }

    /// The whole type, given the shape that the attribute `key` holds for it, if any.
    pub(super) fn complete(&self, shape: Option<&[Dim]>, key: &str) -> Read<Type> {
        let At { at, item: text } = self.text;
        let ty = match shape {
            Some(shape) => self.base.with_shape(shape.iter().cloned()),
            None if self.is_static() => self.base.with_shape(self.sizes.iter().flatten().copied()),
            None => {
                return Err(TextError::new(at, format!("expected `{key}` to say what `?` is in {text}")));
            }
        };
        if !self.fits(&ty) {
            let message = format!("`{key}` gives the shape {:?}, which does not fit {text}", ty.shape());
            return Err(TextError::new(at, message));
        }
        ty.check_limits().map_err(|error| TextError::new(at, error.into_message()))?;
        Ok(ty)
    }
}
