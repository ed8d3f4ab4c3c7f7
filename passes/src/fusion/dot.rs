//! Graphviz drawings of a function and of an e-graph, as clusters of one `digraph`.

use std::fmt::{self, Write};

use eggfuse_ir::{Attrs, Function, OpKind, Type};

use super::graph::INPUT;
use super::region::Plan;

/// A larger e-graph is not legible.
const MAX_NODES: usize = 200;
const FUSED: &str = ", style=filled, fillcolor=gold";

/// Displays as a Graphviz file.
pub struct Drawing(String);

impl Drawing {
    pub(super) fn new() -> Drawing {
        Drawing(String::new())
    }

    pub(super) fn add_function(&mut self, title: &str, function: &Function) {
        write_function(&mut self.0, title, function).expect("a string takes any text");
    }

    pub(super) fn add_egraph(&mut self, index: usize, plan: &Plan) {
        write_egraph(&mut self.0, index, plan).expect("a string takes any text");
    }
}

impl fmt::Display for Drawing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "digraph fusion {{\n  compound=true\n  node [shape=box, fontname=monospace]\n{}}}\n",
            self.0
        )
    }
}

fn quoted(text: &str) -> String {
    let shown =
        |c: char| if c.is_control() && c != '\n' { c.escape_debug().collect() } else { String::from(c) };
    let text: String = text.chars().map(shown).collect();
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

/// A number is shown as itself.
fn title(kind: OpKind, attrs: &Attrs) -> String {
    attrs
        .get("value")
        .and_then(|value| value.as_float())
        .map_or(kind.name.into(), |number| format!("{number:?}"))
}

fn label(title: &str, ty: Option<&Type>) -> String {
    quoted(&ty.filter(|ty| ty.rank() > 0).map_or(title.into(), |ty| format!("{title}\n{ty}")))
}

fn write_function(out: &mut String, name: &str, function: &Function) -> fmt::Result {
    writeln!(
        out,
        "  subgraph cluster_{name} {{\n    label={}",
        quoted(&format!("@{} {name} fusion", function.name))
    )?;
    // An op is drawn under the name of its first result.
    let id = |value| quoted(&format!("{name}{}", function.producer(value).map_or(value, |op| op.results[0])));
    for ((param, ty), &value) in function.typed_params().zip(&function.body().args) {
        writeln!(out, "    {} [label={}, shape=ellipse]", id(value), label(&param.name, Some(ty)))?;
    }
    for op in function.all_ops() {
        let Some(&result) = op.results.first() else { continue };
        let label = label(&title(op.kind, &op.attrs), Some(function.ty(result)));
        let is_fused = op.kind.is_composite();
        writeln!(out, "    {} [label={label}{}]", id(result), if is_fused { FUSED } else { "" })?;
        let yielded = op.regions.iter().flat_map(|&region| &function[region].yields);
        for &operand in op.operands.iter().chain(yielded) {
            writeln!(out, "    {} -> {}", id(operand), id(result))?;
        }
    }
    for (index, (output, &value)) in function.outputs.iter().zip(&function.body().yields).enumerate() {
        writeln!(out, "    {name}_output{index} [label={}, shape=ellipse]", label(&output.name, None))?;
        writeln!(out, "    {} -> {name}_output{index}", id(value))?;
    }
    writeln!(out, "  }}")
}

/// Each class is a dotted box, and the nodes that extraction chose are bold.
fn write_egraph(out: &mut String, index: usize, plan: &Plan) -> fmt::Result {
    let egraph = &plan.graph.egraph;
    let name = format!("egraph{index}");
    let count = egraph.total_number_of_nodes();
    writeln!(out, "  subgraph cluster_{name} {{\n    label=\"e-graph of region {index}\"")?;
    if count > MAX_NODES {
        return writeln!(
            out,
            "    {name} [label=\"{count} nodes: more than {MAX_NODES} are not drawn\"]\n  }}"
        );
    }
    for class in egraph.classes() {
        writeln!(out, "    subgraph cluster_{name}_{} {{\n      label=\"\"\n      style=dotted", class.id)?;
        for (at, node) in class.iter().enumerate() {
            let title = if node.is(&INPUT) { "input".into() } else { title(node.kind, &node.attrs) };
            let is_chosen = plan.extraction.is_live(class.id) && plan.extraction.node(class.id) == node;
            let fill = if node.is_fused() { FUSED } else { "" };
            let border = if is_chosen { ", penwidth=3" } else { "" };
            writeln!(out, "      {name}_{}_{at} [label={}{fill}{border}]", class.id, label(&title, None))?;
        }
        writeln!(out, "    }}")?;
    }
    for class in egraph.classes() {
        for (at, node) in class.iter().enumerate() {
            for &operand in &node.operands {
                // An edge cannot start at the border of the cluster that it ends in.
                let tail = if operand == class.id {
                    String::new()
                } else {
                    format!(" [ltail=cluster_{name}_{operand}]")
                };
                writeln!(out, "    {name}_{operand}_0 -> {name}_{}_{at}{tail}", class.id)?;
            }
        }
    }
    writeln!(out, "  }}")
}
