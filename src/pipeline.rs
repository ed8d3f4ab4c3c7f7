//! The one table of named passes, and the pipelines made of them.

use eggfuse_ir::{Function, Pass, closest};

use crate::{Error, ErrorKind, Result};

type Entry = (&'static str, &'static str, fn(&mut Function) -> eggfuse_ir::Result<()>);

const TENSOR_PASSES: &[Entry] = &[("dce", "Remove ops whose results are unused", |function| {
    function.remove_dead_ops();
    Ok(())
})];

/// A list of passes with a name of its own.
pub(crate) struct Pipeline {
    pub name: &'static str,
    pub doc: &'static str,
    pub passes: fn() -> Vec<Pass>,
}

pub(crate) const PIPELINES: &[Pipeline] = &[];

/// Every pass that can be asked for by name.
pub(crate) fn passes() -> Vec<Pass> {
    TENSOR_PASSES.iter().map(|&(name, doc, run)| Pass::new(name, doc, run)).collect()
}

/// The passes that the name of a pass or of a pipeline stands for.
fn named(name: &str) -> Result<Vec<Pass>> {
    if let Some(pipeline) = PIPELINES.iter().find(|pipeline| pipeline.name == name) {
        return Ok((pipeline.passes)());
    }
    let passes = passes();
    passes.iter().find(|pass| pass.name == name).map(|pass| vec![pass.clone()]).ok_or_else(|| {
        let known = PIPELINES.iter().map(|pipeline| pipeline.name).chain(passes.iter().map(|pass| pass.name));
        Error::new(ErrorKind::Usage, format!("unknown pass `{name}`{}", closest(name, known)))
    })
}

/// Reads names with commas between them. MLIR's `builtin.module(func.func(...))` may surround any of them,
/// and changes nothing: every pass runs on every function.
pub(crate) fn parse(pipeline: &str) -> Result<Vec<Pass>> {
    let mistake =
        |what: &str| Error::new(ErrorKind::Usage, format!("{what} in the pass pipeline `{pipeline}`"));
    let (mut passes, mut depth) = (Vec::new(), 0usize);
    for piece in pipeline.split_inclusive([',', '(', ')']) {
        let name = piece.trim_end_matches([',', '(', ')']).trim();
        if piece.ends_with('(') {
            if !matches!(name, "builtin.module" | "func.func" | "any") {
                return Err(mistake("expected `builtin.module` or `func.func` before `(`"));
            }
            depth += 1;
        } else if !name.is_empty() {
            passes.extend(named(name)?);
        }
        if piece.ends_with(')') {
            depth = depth.checked_sub(1).ok_or_else(|| mistake("unmatched `)`"))?;
        }
    }
    if depth == 0 { Ok(passes) } else { Err(mistake("unmatched `(`")) }
}
