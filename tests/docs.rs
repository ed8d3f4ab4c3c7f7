//! The manual stays true: its op reference is generated, and the IR in it is read.

use std::fs;

use eggfuse_dialects::DIALECTS;
use eggfuse_ir::{AttrDef, OpDef, Semantics};

use crate::support::{ir_opt, root};

const OPS_INTRODUCTION: &str = "\
# Ops

[ir.md](ir.md) describes the syntax. An operand or an attribute marked `?` is optional, and `...` stands for
any number. An op with `: type` declares its result types; every other op infers them. A composite is defined by
its expansion into simpler ops.

This page is generated from the op tables by `UPDATE_DOCS=1 cargo test --test main docs`.
";

fn op_row(op: &OpDef) -> String {
    let operands: Vec<_> = op.operands.iter().map(|operand| format!(" %{operand}")).collect();
    let types = if op.declares_types { " : type" } else { "" };
    let form = format!("{}{}{types}{}", op.name, operands.join(","), " { ... }".repeat(op.regions));
    let attr = |def: &AttrDef| format!("`{}{}`: {}", def.name, if def.required { "" } else { "?" }, def.kind);
    let attrs: Vec<_> = op.attrs.iter().map(attr).collect();
    let composite = if matches!(op.semantics, Semantics::Means(_)) { " A composite." } else { "" };
    let cells = [format!("`{form}`"), attrs.join("<br>"), format!("{}{composite}", op.doc)];
    format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "))
}

fn op_reference() -> String {
    let mut page = OPS_INTRODUCTION.to_owned();
    for dialect in DIALECTS {
        page += &format!(
            "\n## {}\n\n{}\n\n| Op | Attributes | Meaning |\n|---|---|---|\n",
            dialect.name, dialect.doc
        );
        page.extend(dialect.ops().map(op_row));
    }
    page
}

#[test]
fn the_op_reference_is_current() {
    let (path, expected) = (root().join("docs/ops.md"), op_reference());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&path, &expected).unwrap();
    }
    let current = fs::read_to_string(path).unwrap().lines().eq(expected.lines());
    assert!(current, "docs/ops.md is stale: run `UPDATE_DOCS=1 cargo test --test main docs`");
}

#[test]
fn the_ir_in_the_manual_is_valid() {
    let pages = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let mut blocks = 0;
    for page in pages.filter(|path| path.extension().is_some_and(|extension| extension == "md")) {
        for rest in fs::read_to_string(&page).unwrap().split("```mlir").skip(1) {
            let outcome = ir_opt(&[], rest.split_once("```").unwrap().0);
            assert_eq!(outcome.code, 0, "{}\n{}", page.display(), outcome.stderr);
            blocks += 1;
        }
    }
    assert!(blocks > 0);
}
