//! The manual stays true: its op reference is generated, the IR in it is read, and its commands are run.

use std::fs;

use eggfuse_dialects::DIALECTS;
use eggfuse_dialects::loops::{KernelDef, Role, ViewDef};
use eggfuse_ir::{AttrDef, Dim, Instance, OpDef, Read, Type, show_shape};

use crate::declarations::samples::samples;
use crate::support::{ir_opt, root};

const OPS_INTRODUCTION: &str = "\
# Ops

[ir.md](ir.md) describes the syntax. An operand or an attribute marked `?` is optional, and `...` stands for
any number. An op with `: type` declares its result types; every other op infers them. A composite is defined by
its expansion into simpler ops.

| Trait | What passes assume |
|---|---|
| stored | its value is in its attributes or in a file |
| elementwise | each element is a function of the operands' elements at its position, and cannot fail |
| commutative | swapping the two operands changes no bit |
| reduction | it combines the elements along `axes` |
| contraction | it is the product of its operands, summed over the reduced axes |
| layout | it copies elements to places that shapes and attributes decide |
| view | the result may share its one operand's memory |
| permutation | it is a view that holds each element exactly once |
| binds | from here on, its `symbol` has the value of its operand |

This page is generated from the op tables by `UPDATE_DOCS=1 cargo test --test main docs`.
";

const MAPS_INTRODUCTION: &str = "
## Indexing and work

One example of each op. An operand's indices say which of its elements are read for element `[i, j, ..]` of the
result. Axes marked `Σ` with one letter are reduced together, in any order. `~j` is read anywhere, and becomes axis
`j`; `?` is read anywhere. An axis is parallel if the op treats each of its indices alike and by itself, so that a
slice or a reordering can move through the op. Arithmetic is in units of one addition, and a composite's is that of
its expansion.

| Op | Shapes | Reads | Parallel | Arithmetic |
|---|---|---|---|---|
";

fn map_cells(op: &Instance<'_>) -> String {
    let (map, letter) = (op.indexing(), |axis: usize| char::from(b"ijklrstuvw"[axis]).to_string());
    let index = |read: &Read| match read {
        Read::Follows(axis) => letter(*axis),
        Read::Strided { axis, start, step } => (start + Dim::symbol(letter(*axis)) * *step).to_string(),
        Read::Reduced(number) => format!("Σ{}", letter(*number)),
        Read::Along(axis) => format!("~{}", letter(*axis)),
        Read::Unknown => "?".into(),
    };
    let list = |items: &mut dyn Iterator<Item = String>| items.collect::<Vec<_>>().join(", ");
    let shapes = |types: &[&Type]| list(&mut types.iter().map(|ty| show_shape(ty.shape())));
    let cells = [
        format!("{} -> {}", shapes(&op.operands), shapes(&op.results)).trim().to_owned(),
        list(&mut (0..op.operands.len()).map(|at| format!("[{}]", list(&mut map.of(at).iter().map(index))))),
        list(&mut (0..op.rank()).filter(|&axis| map.is_parallel(axis)).map(letter)),
        op.workload().arithmetic.to_string(),
    ];
    cells.map(|cell| if cell.is_empty() { cell } else { format!("`{cell}`") }).join(" | ")
}

/// Ops whose examples read and cost the same share a row.
fn map_rows() -> String {
    let (function, mut rows) = (samples(), Vec::<(String, String)>::new());
    for kind in DIALECTS.iter().flat_map(|dialect| dialect.ops()) {
        let Some(op) = function.all_ops().find(|op| op.is(kind)) else { continue };
        let (name, cells) = (format!("`{}`", kind.mnemonic()), map_cells(&function.instance(op)));
        match rows.iter_mut().find(|row| row.1 == cells) {
            Some(row) => row.0 += &format!(", {name}"),
            None => rows.push((name, cells)),
        }
    }
    rows.iter().map(|(names, cells)| format!("| {names} | {cells} |\n")).collect()
}

fn view_line(view: &ViewDef) -> String {
    let role = match view.role {
        Role::Read => "read",
        Role::Packed => "read, and packed at load if it is constant",
        Role::Written => "written",
    };
    let range = match view.axes {
        [] => "a whole buffer".to_owned(),
        axes => format!("`[batch.., {}]`", axes.join(", ")),
    };
    let rows = if view.has_dense_rows { " with a last stride of 1" } else { "" };
    format!("<br>`{}`: {range} of {}{rows}, {role}.", view.name, view.elems)
}

fn kernel_lines(def: &KernelDef) -> String {
    let sizes: Vec<_> = def.extent_names().collect();
    let extents = if sizes.is_empty() {
        String::new()
    } else {
        format!("<br>`extents = [batch.., {}]`.", sizes.join(", "))
    };
    extents + &def.views.iter().chain(def.side).map(view_line).collect::<String>()
}

fn op_row(op: &'static OpDef) -> String {
    let kernel = KernelDef::of(op);
    let operands: Vec<_> = match kernel {
        Some(def) => {
            let scratch = def.has_scratch.then(|| " %scratch?".to_owned());
            let side: Vec<_> = def.side.iter().map(|view| format!("%{view}")).collect();
            let sides = match &side[..] {
                [] => None,
                [only] => Some(format!(" {only}...")),
                _ => Some(format!(" ({})...", side.join(", "))),
            };
            def.views.iter().map(|view| format!(" %{view}")).chain(sides).chain(scratch).collect()
        }
        None => op.operands.iter().map(|operand| format!(" %{operand}")).collect(),
    };
    let types = if op.declares_types { " : type" } else { "" };
    let form = format!("{}{}{types}{}", op.name, operands.join(","), " { ... }".repeat(op.regions));
    let attr = |def: &AttrDef| format!("`{}{}`: {}", def.name, if def.required { "" } else { "?" }, def.kind);
    let attrs: Vec<_> = op.attrs.iter().map(attr).collect();
    let composite = if op.is_composite() { " A composite." } else { "" };
    let traits: Vec<_> = op.traits.iter().map(|property| format!("{property:?}").to_lowercase()).collect();
    let cells = [
        format!("`{form}`"),
        attrs.join("<br>"),
        traits.join(", "),
        format!("{}{composite}{}", op.doc, kernel.map(kernel_lines).unwrap_or_default()),
    ];
    format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "))
}

fn op_reference() -> String {
    let mut page = OPS_INTRODUCTION.to_owned();
    for dialect in DIALECTS {
        page += &format!(
            "\n## {}\n\n{}\n\n| Op | Attributes | Traits | Meaning |\n|---|---|---|---|\n",
            dialect.name, dialect.doc
        );
        page.extend(dialect.ops().map(op_row));
    }
    page + MAPS_INTRODUCTION + &map_rows()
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
    let mut blocks = 0;
    for page in pages() {
        for rest in fs::read_to_string(&page).unwrap().split("```mlir").skip(1) {
            let outcome = ir_opt(&[], rest.split_once("```").unwrap().0);
            assert_eq!(outcome.code, 0, "{}\n{}", page.display(), outcome.stderr);
            blocks += 1;
        }
    }
    assert!(blocks > 0);
}

/// Runs a line of the manual in `folder`, with the tools on the path, and gives all that it printed.
#[cfg(unix)]
fn shell(folder: &std::path::Path, command: &str) -> String {
    let tools = std::path::Path::new(crate::support::IR_OPT).parent().unwrap();
    let path = format!("{}:{}", tools.display(), std::env::var("PATH").unwrap());
    let mut shell = std::process::Command::new("sh");
    let output = shell
        .args(["-c", &format!("exec 2>&1; {command}")])
        .current_dir(folder)
        .env("PATH", path)
        .output()
        .unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{command}\n{printed}");
    printed
}

/// An indented command must succeed if it needs only the examples. In a `console` block, each `$` line must print
/// the lines that follow it, in order; `...` stands for any lines, or for the rest of one.
#[test]
#[cfg(unix)]
fn the_commands_in_the_manual_print_what_it_says() {
    let (folder, mut commands) = (tempfile::tempdir().unwrap(), 0);
    std::os::unix::fs::symlink(root().join("examples"), folder.path().join("examples")).unwrap();
    for page in pages().map(|page| fs::read_to_string(page).unwrap()) {
        let is_ours = |line: &&str| line.starts_with("    eggfuse ") || line.starts_with("    ir-opt ");
        for line in page.lines().filter(is_ours).filter(|line| line.contains(" examples/")) {
            shell(folder.path(), line.split(" | ").next().unwrap());
            commands += 1;
        }
        let blocks = page.split("```console").skip(1).map(|rest| rest.split_once("```").unwrap().0);
        let blocks = blocks.filter(|block| block.contains(" examples/") || !block.contains("model.onnx"));
        for (command, shown) in blocks
            .flat_map(|block| block.split("\n$ ").skip(1))
            .map(|part| part.split_once('\n').unwrap_or((part, "")))
        {
            let printed = shell(folder.path(), command);
            let mut lines = printed.lines().map(str::trim);
            for line in shown.lines().map(str::trim).filter(|line| *line != "...") {
                let matches = |found: &str| {
                    line.strip_suffix("...").map_or(found == line, |start| found.starts_with(start))
                };
                assert!(lines.any(matches), "`{command}` no longer prints `{line}`:\n{printed}");
            }
        }
    }
    assert!(commands > 0);
}

fn pages() -> impl Iterator<Item = std::path::PathBuf> {
    let files = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    files
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
        .chain([root().join("README.md")])
}
