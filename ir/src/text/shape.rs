//! The grammar's actions for types and dimensions.

use super::ast::At;
use super::literal;
use super::{Read, TextError};
use crate::{Dim, Elem, Type};

/// A type that is one word.
pub(super) fn named(word: At<&str>) -> Read<Type> {
    match word.item {
        "opaque" => Ok(Type::opaque()),
        "scratch" => Ok(Type::scratch()),
        name => Elem::from_name(name)
            .map(Type::scalar)
            .ok_or_else(|| TextError::new(word.at, format!("expected a type, found `{name}`"))),
    }
}

pub(super) fn unranked(form: At<&str>, word: At<&str>) -> Read<Type> {
    let elem = elem(word.at, word.item.strip_prefix('x').unwrap_or(word.item))?;
    literal::keyword(form, "tensor", Type::unranked(elem))
}

/// `form<dims x touching last>`, where `last` is the element type or, without spaces, the rest of the shape.
pub(super) fn ranked(
    form: At<&str>,
    mut dims: Vec<Dim>,
    touching: Option<Dim>,
    last: At<&str>,
) -> Read<Type> {
    let mut rest = last.item;
    if let Some(dim) = touching {
        dims.push(dim);
        let mistake = || TextError::new(last.at, format!("expected `x`, found `{}`", last.item));
        rest = rest.strip_prefix('x').ok_or_else(mistake)?;
    }
    let mut pieces: Vec<_> = rest.split('x').collect();
    let elem = elem(last.at, pieces.pop().unwrap_or(rest))?;
    let is_size = |piece: &str| piece.starts_with(|c: char| c.is_ascii_digit());
    // Between two names an `x` may as well be a letter, as in `max_length`.
    if pieces.contains(&"") || pieces.windows(2).any(|pair| !is_size(pair[0]) && !is_size(pair[1])) {
        let message = format!("`{}` is ambiguous: put spaces around each `x` between dimensions", last.item);
        return Err(TextError::new(last.at, message));
    }
    for item in pieces {
        dims.push(match is_size(item) {
            true => Dim::constant(literal::integer(At { at: last.at, item }, 1)?),
            false => Dim::symbol(item),
        });
    }
    let ty = match form.item {
        "tensor" => Type::tensor(elem, dims),
        "buffer" => Type::buffer(elem, dims),
        other => {
            return Err(TextError::new(form.at, format!("expected `tensor` or `buffer`, found `{other}`")));
        }
    };
    ty.check_limits().map_err(|error| TextError::new(form.at, error.into_message()))?;
    Ok(ty)
}

pub(super) fn elem(at: usize, name: &str) -> Read<Elem> {
    Elem::from_name(name).ok_or_else(|| {
        let names = Elem::ALL.map(Elem::name).join(", ");
        TextError::new(at, format!("expected an element type ({names}), found `{name}`"))
    })
}

pub(super) fn call(function: At<&str>, a: Dim, b: Dim) -> Read<Dim> {
    let dim = match function.item {
        "min" => a.minimum(&b),
        "max" => a.maximum(&b),
        "floordiv" => a.floor_div(&b),
        other => {
            let message = format!("expected `min`, `max` or `floordiv`, found `{other}`");
            return Err(TextError::new(function.at, message));
        }
    };
    bounded(function.at, dim)
}

/// Checked after each step of an expression, so that no step can take long.
pub(super) fn bounded(at: usize, dim: Dim) -> Read<Dim> {
    dim.check_limits().map_err(|error| TextError::new(at, error.into_message()))?;
    Ok(dim)
}
