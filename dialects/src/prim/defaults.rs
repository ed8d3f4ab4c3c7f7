//! The default values of parameters. Each is a `prim.constant` or a `prim.weight`, written as one attribute.

use eggfuse_ir::{Attr, Attrs, Builder, Diagnostic, Function, OpKind, Result, attrs};
use rustc_hash::FxHashMap;

use super::{CONSTANT, WEIGHT};

const WEIGHT_KEYS: [&str; 3] = ["file", "offset", "fingerprint"];

/// The default that stands for the constant or the weight with these attributes.
pub fn default_of(attrs: &Attrs) -> Attr {
    let weight = || Attr::list(WEIGHT_KEYS.iter().filter_map(|key| attrs.get(key).cloned()));
    attrs.get("value").cloned().unwrap_or_else(weight)
}

/// The op that `default` stands for; `None` if it starts like a weight and is none.
pub fn default_op(default: &Attr) -> Option<(OpKind, Attrs)> {
    match default.as_list() {
        Some(items @ ([Attr::Str(_), offset] | [Attr::Str(_), offset, Attr::Str(_)])) => {
            offset.as_index().map(|_| (&WEIGHT, WEIGHT_KEYS.into_iter().zip(items.iter().cloned()).collect()))
        }
        Some([Attr::Str(_), ..]) => None,
        _ => Some((&CONSTANT, attrs! { value: default.clone() })),
    }
}

/// Replaces each parameter that has a default by that value, unless a caller is to give it.
pub fn apply_defaults(function: &mut Function, is_given: impl Fn(&str) -> bool) -> Result<()> {
    let loc = function.loc.clone();
    let (mut values, mut kept) = (FxHashMap::default(), Vec::new());
    for (index, (param, argument)) in
        function.params.clone().into_iter().zip(function.body().args.clone()).enumerate()
    {
        let Some(default) = param.default.as_ref().filter(|_| !is_given(&param.name)) else {
            kept.push(index);
            continue;
        };
        let mistake =
            |message: &str| Diagnostic::at(&loc, format!("the default of {:?}: {message}", param.name));
        if param.binds.is_some() || function.outputs.iter().any(|output| output.tied == Some(index)) {
            return Err(mistake("a parameter that binds a symbol or is tied cannot have one"));
        }
        let (kind, attrs) = default_op(default)
            .ok_or_else(|| mistake("expected a literal, or [file, offset, fingerprint]"))?;
        let ty = function.ty(argument).clone();
        let value = Builder::new(function).typed_op(kind, &[], attrs, ty);
        values.insert(argument, value.map_err(|error| mistake(&error.message))?);
    }
    if values.is_empty() {
        return Ok(());
    }
    function[Function::BODY].ops.rotate_right(values.len());
    function.params = kept.iter().map(|&index| function.params[index].clone()).collect();
    function[Function::BODY].args.retain(|argument| !values.contains_key(argument));
    for output in &mut function.outputs {
        output.tied = output.tied.and_then(|index| kept.binary_search(&index).ok());
    }
    function.replace_uses(&values);
    Ok(())
}
