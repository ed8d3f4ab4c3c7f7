//! A module's references to weights, as IR text needs them: with absolute paths and fingerprints.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use eggfuse_dialects::prim;
use eggfuse_ir::{Attrs, Function, Module, Result, Type, WeightSource};

/// Makes the weights' paths absolute, so that the module still runs wherever it is printed to, and gives them.
/// They start from the folder of `text_file`, or else from the working directory.
pub(crate) fn anchor(module: &mut Module, text_file: Option<&Path>) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    rewrite(module, |attrs, _| {
        let Some(text_file) = text_file.filter(|_| Path::new(attrs.str("file")).is_relative()) else {
            files.push(attrs.str("file").into());
            return Ok(attrs);
        };
        let relative = text_file.parent().unwrap_or(text_file).join(attrs.str("file"));
        let absolute = std::path::absolute(&relative).ok();
        let name = absolute.as_deref().and_then(Path::to_str);
        let attrs = attrs.with("file", name.ok_or_else(|| format!("{relative:?} is not a usable path"))?);
        files.extend(absolute);
        Ok(attrs)
    })?;
    Ok(files)
}

/// Gives each weight the fingerprint of its bytes, so that text can outlive the model's files.
pub(crate) fn add_fingerprints(module: &mut Module, weights: &dyn WeightSource) {
    /// For a weight whose file has changed already. No bytes have it.
    const LOST: &str = "lost";
    let mut known = HashMap::new();
    let added = rewrite(module, |attrs, ty| {
        let fingerprint = known.entry(prim::weight_ref(&attrs, ty)).or_insert_with_key(|weight| {
            eggfuse_formats::fingerprint(weights, weight).unwrap_or_else(|_| LOST.into())
        });
        Ok(attrs.with("fingerprint", fingerprint.as_str()))
    });
    added.expect("nothing above fails");
}

/// Replaces the attributes of each `prim.weight`, and of each that a parameter's default stands for.
fn rewrite(module: &mut Module, mut change: impl FnMut(Attrs, &Type) -> Result<Attrs>) -> Result<()> {
    for function in &mut module.functions {
        for index in 0..function.params.len() {
            let default = function.params[index].default.as_ref().and_then(prim::default_op);
            if let Some((_, attrs)) = default.filter(|(kind, _)| *kind == &prim::WEIGHT) {
                let changed = change(attrs, function.ty(function.body().args[index]));
                let attrs = changed.map_err(|error| error.or_at(&function.loc))?;
                function.params[index].default = Some(prim::default_of(&attrs));
            }
        }
        for region in function.regions_within(Function::BODY) {
            for id in function[region].ops.clone() {
                let op = &function[id];
                if op.is(&prim::WEIGHT) {
                    let changed = change(op.attrs.clone(), function.ty(op.result()));
                    function[id].attrs = changed.map_err(|error| error.or_at(&op.loc))?;
                }
            }
        }
    }
    Ok(())
}
