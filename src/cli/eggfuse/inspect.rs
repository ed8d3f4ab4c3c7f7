//! `eggfuse inspect`.

use std::collections::HashMap;
use std::fmt::{Display, Write};
use std::path::PathBuf;

use clap::Args;
use eggfuse_dialects::loops::Program;
use eggfuse_dialects::prim;
use eggfuse_dialects::quant::{self, BlockFormat};
use eggfuse_formats::onnx;
use eggfuse_ir::{Function, Module};
use indexmap::IndexSet;

use crate::cli::output;
use crate::cli::switches::FusionArgs;
use crate::fusions::Fusions;
use crate::signature::Signature;
use crate::{Dimension, Options, Result, TensorInfo, load, pipeline};

/// Describe a model: its inputs and outputs, what fuses, and what is not supported
#[derive(Args)]
#[command(after_help = "Example:\n  eggfuse inspect model.onnx")]
pub(super) struct Inspect {
    /// IR text, an .onnx file, a checkpoint's folder or hf:OWNER/NAME[/FILE.onnx]
    model: PathBuf,
    #[command(flatten)]
    fusions: FusionArgs,
}

#[derive(Default)]
struct Report(String);

impl Inspect {
    pub(super) fn run(self) -> Result<()> {
        let options = self.fusions.options()?;
        let model = load::locate(&self.model)?;
        let mut report = Report::default();
        let outcome = if load::is_onnx(&model) {
            report.onnx(&load::open_onnx(&model)?, &options)
        } else {
            let loaded = load::model(&model)?;
            let function = loaded.entry()?;
            report.signature(&Signature::of(function));
            report.section("parameters", [grouped(parameter_count(function))]);
            report
                .function(function, &options.over(&loaded.module)?)
                .map_err(|error| loaded.source.quote(error))
        };
        // What was learned before a failure is still of use.
        output::print(report.0.as_bytes()).and(outcome)
    }
}

impl Report {
    fn section(&mut self, title: &str, lines: impl IntoIterator<Item = impl Display>) {
        for (index, line) in lines.into_iter().enumerate() {
            let line = line.to_string().replace(char::is_control, "\u{fffd}");
            let _ = writeln!(self.0, "{:13}{line}", if index == 0 { title } else { "" });
        }
    }

    fn signature(&mut self, Signature { inputs, outputs }: &Signature) {
        let line = |info: &TensorInfo| format!("{}: {info}", info.name());
        self.section("inputs", inputs.iter().map(line));
        self.section("outputs", outputs.iter().map(line));
        let dimensions = inputs.iter().filter_map(TensorInfo::shape).flatten();
        let symbols: IndexSet<_> = dimensions
            .filter(|dim| matches!(dim, Dimension::Symbolic(_)))
            .map(Dimension::to_string)
            .collect();
        self.section("symbols", (!symbols.is_empty()).then(|| Vec::from_iter(symbols).join(", ")));
    }

    fn onnx(&mut self, model: &onnx::Model, options: &Options) -> Result<()> {
        let imported = model.import(&Default::default());
        let function = imported.as_ref().ok().and_then(Module::entry);
        self.signature(&Signature::of_onnx(model, function));
        self.section("parameters", [grouped(model.parameter_count())]);
        let unsupported = model.unsupported_operators().into_iter().map(|op| {
            format!(
                "{} (opset {}): {} of them, first at node {:?}",
                op.operator, op.opset, op.count, op.first_node
            )
        });
        self.section("unsupported", unsupported);
        match imported {
            Ok(module) => self.function(&module.functions[0], options),
            Err(onnx::ImportError::Invalid(error)) => Err(load::invalid(error)),
            Err(need) => {
                self.section("fuses", [format!("not known yet: {}", eggfuse_ir::Diagnostic::from(need))]);
                Ok(())
            }
        }
    }

    fn function(&mut self, function: &Function, options: &Options) -> Result<()> {
        self.section("assumes", &function.guards);
        if !Program::is_lowered(function) {
            let mut module = Module::from(function.clone());
            module.run_passes(&pipeline::fuse(options.fusion_options()?), |_| ()).map_err(load::invalid)?;
            self.section("fuses", [Fusions::of(&module.functions[0])]);
            let (report, warning) =
                options.padding().apply(&mut module.functions[0]).map_err(load::invalid)?;
            self.section(
                "padding",
                report.to_string().lines().map(|line| line.trim_start_matches("padding ")),
            );
            self.section("warning", warning);
        }
        Ok(())
    }
}

/// The elements of the weights that `function` refers to.
fn parameter_count(function: &Function) -> u64 {
    let mut counts = HashMap::new();
    for op in function.all_ops().filter(|op| op.is(&prim::WEIGHT) || op.is(&quant::DECODE)) {
        // Blocks are decoded after the ops that pick their rows, and then count as what they stand for.
        let mut sources = std::iter::successors(Some(op), |op| function.producer(*op.operands.first()?));
        let Some(stored) = sources.find(|op| op.is(&prim::WEIGHT)) else { continue };
        let (ty, format) =
            (function.ty(stored.result()), op.is(&quant::DECODE).then(|| BlockFormat::of(&op.attrs)));
        let weight = prim::weight_ref(&stored.attrs, ty);
        let count = format
            .map_or(weight.length / ty.elem().bytes(), |format| weight.length / format.bytes * format.size);
        counts.insert(weight, count as u64);
    }
    counts.values().sum()
}

/// `22,565,376`.
fn grouped(count: u64) -> String {
    let digits = count.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}
