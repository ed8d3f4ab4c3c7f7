//! `eggfuse inspect`.

use std::collections::HashMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use clap::Args;
use eggfuse_dialects::loops::Program;
use eggfuse_dialects::prim;
use eggfuse_dialects::quant::{self, BlockFormat};
use eggfuse_formats::onnx;
use eggfuse_ir::{Diagnostic, Function, Module};
use indexmap::IndexSet;
use serde_json::{Value, json};

use crate::cli::output;
use crate::cli::switches::FusionArgs;
use crate::error::invalid;
use crate::fusions::Fusions;
use crate::signature::Signature;
use crate::{Dimension, Options, Result, TensorInfo, load, pipeline, variants};

/// Describe a model: its inputs and outputs, what fuses, and what is not supported
#[derive(Args)]
#[command(after_help = "Example:\n  eggfuse inspect model.onnx")]
pub(super) struct Inspect {
    /// IR text, an .onnx or .gguf file, a checkpoint's folder or hf:OWNER/NAME[/FILE]
    model: PathBuf,
    /// Print one JSON object, whose `runs` says whether the model will run
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    fusions: FusionArgs,
}

/// What was learned, which is still of use after a failure.
#[derive(Default)]
struct Report {
    /// Whether to lower the model, which only the JSON has a use for.
    tries_lowering: bool,
    signature: Option<Signature>,
    parameters: u64,
    unsupported: Vec<onnx::Unsupported>,
    assumptions: Vec<String>,
    fusions: Option<Fusions>,
    padding: Vec<String>,
    warning: Option<String>,
    /// Why it compiles only once it has inputs.
    awaits: Option<String>,
    /// Why it will not run.
    obstacle: Option<String>,
}

impl Inspect {
    pub(super) fn run(self) -> Result<()> {
        let options = self.fusions.options()?;
        let mut report = Report { tries_lowering: self.json, ..Report::default() };
        let outcome = load::locate(&self.model).and_then(|model| report.model(&model, &options));
        if let Err(error) = &outcome {
            report.obstacle = Some(error.to_string());
        }
        let text = if self.json { format!("{:#}\n", report.json()) } else { report.text() };
        output::print(text.as_bytes()).and(outcome)
    }
}

impl Report {
    fn model(&mut self, path: &Path, options: &Options) -> Result<()> {
        if onnx::is_model(path) {
            return self.onnx(&load::open_onnx(path)?, options);
        }
        let loaded = load::model(path)?;
        let function = loaded.entry()?;
        (self.signature, self.parameters) = (Some(Signature::of(function)), parameter_count(function));
        self.function(function, &options.over(&loaded.module)?).map_err(|error| loaded.source.quote(error))
    }

    fn onnx(&mut self, model: &onnx::Model, options: &Options) -> Result<()> {
        let imported = model.import(&Default::default());
        self.signature = Some(Signature::of_onnx(model, imported.as_ref().ok().and_then(Module::entry)));
        (self.parameters, self.unsupported) = (model.parameter_count(), model.unsupported_operators());
        match imported {
            Ok(module) => self.function(&module.functions[0], options),
            Err(onnx::ImportError::Invalid(error)) => Err(invalid(error)),
            Err(need) => {
                self.awaits = Some(Diagnostic::from(need).to_string());
                self.obstacle =
                    self.unsupported.first().map(|op| format!("unsupported operator {}", op.operator));
                Ok(())
            }
        }
    }

    fn function(&mut self, function: &Function, options: &Options) -> Result<()> {
        self.assumptions = function.guards.iter().map(ToString::to_string).collect();
        if !Program::is_lowered(function) {
            let mut module = Module::from(function.clone());
            module.run_passes(&pipeline::fuse(options.fusion_options()?), |_| ()).map_err(invalid)?;
            let fused = &mut module.functions[0];
            self.fusions = Some(Fusions::of(fused));
            let (report, warning) = options.padding().apply(fused).map_err(invalid)?;
            self.padding =
                report.to_string().lines().map(|line| line.trim_start_matches("padding ").into()).collect();
            self.warning = warning;
            if self.tries_lowering {
                let refusal =
                    eggfuse_lower::lower(fused, &Default::default()).err().map(|error| error.to_string());
                *(if variants::is_speculative(function) { &mut self.awaits } else { &mut self.obstacle }) =
                    refusal;
            }
        }
        Ok(())
    }

    fn text(&self) -> String {
        let Some(Signature { inputs, outputs }) = &self.signature else { return String::new() };
        let port = |info: &TensorInfo| format!("{}: {info}", info.name());
        let dimensions = inputs.iter().filter_map(TensorInfo::shape).flatten();
        let symbols: IndexSet<_> = dimensions
            .filter(|dim| matches!(dim, Dimension::Symbolic(_)))
            .map(Dimension::to_string)
            .collect();
        let unsupported = |op: &onnx::Unsupported| {
            format!(
                "{} (opset {}): {} of them, first at node {:?}",
                op.operator, op.opset, op.count, op.first_node
            )
        };
        let unknown = self.awaits.as_ref().map(|need| format!("not known yet: {need}"));
        let sections: [(&str, Vec<String>); 9] = [
            ("inputs", inputs.iter().map(port).collect()),
            ("outputs", outputs.iter().map(port).collect()),
            ("symbols", Vec::from_iter((!symbols.is_empty()).then(|| Vec::from_iter(symbols).join(", ")))),
            ("parameters", vec![grouped(self.parameters)]),
            ("unsupported", self.unsupported.iter().map(unsupported).collect()),
            ("assumes", self.assumptions.clone()),
            ("fuses", Vec::from_iter(self.fusions.as_ref().map(Fusions::to_string).or(unknown))),
            ("padding", self.padding.clone()),
            ("warning", Vec::from_iter(self.warning.clone())),
        ];
        let mut text = String::new();
        for (title, lines) in sections {
            for (index, line) in lines.iter().enumerate() {
                let line = line.replace(char::is_control, "\u{fffd}");
                let _ = writeln!(text, "{:13}{line}", if index == 0 { title } else { "" });
            }
        }
        text
    }

    fn json(&self) -> Value {
        let size = |dimension: &Dimension| match dimension {
            Dimension::Fixed(size) => json!(size),
            Dimension::Symbolic(name) => json!(name),
        };
        let port = |info: &TensorInfo| {
            let shape = info.shape().map(|shape| Vec::from_iter(shape.iter().map(size)));
            json!({ "name": info.name(), "dtype": info.dtype().to_string(), "shape": shape })
        };
        let unsupported = |op: &onnx::Unsupported| json!({ "operator": op.operator, "opset": op.opset, "count": op.count, "first_node": op.first_node });
        let signature = self.signature.iter();
        json!({
            "runs": self.obstacle.is_none(),
            "reason": self.obstacle,
            "awaits_inputs": self.awaits,
            "inputs": Vec::from_iter(signature.clone().flat_map(|own| &own.inputs).map(port)),
            "outputs": Vec::from_iter(signature.flat_map(|own| &own.outputs).map(port)),
            "parameters": self.parameters,
            "unsupported": Vec::from_iter(self.unsupported.iter().map(unsupported)),
            "assumes": self.assumptions,
            "fusions": self.fusions.as_ref().map(|fusions| Value::from_iter(fusions.counts())),
        })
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
