//! What an export tells its caller.

use std::fmt;

use eggfuse_formats::onnx::export::{Fallback, Report};

/// What became of a module that was written as ONNX. It displays as the summary that `ir-opt` prints.
///
/// ```
/// use eggfuse::{OnnxOptions, ir::Module};
///
/// let mut module = Module::load("examples/gelu.mlir")?;
/// module.run_passes("fuse")?;
/// let (_bytes, report) = module.to_onnx_with_report(&OnnxOptions::new().opset(17))?;
/// assert_eq!(report.notes(), ["expanded: 1 gelu, since Gelu needs opset 20, but the opset is capped at 17"]);
/// # Ok::<(), eggfuse::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct OnnxReport {
    /// The size of what was read, with its unit.
    pub(crate) before: String,
    pub(crate) report: Report,
    /// What the passes warned of.
    pub(crate) warnings: Vec<String>,
}

impl OnnxReport {
    /// The version of ONNX's operator set that the model has.
    pub fn opset(&self) -> i64 {
        self.report.opset
    }

    /// Each kind of fused op that was written as a fused operator, and how many of it.
    pub fn fused(&self) -> impl Iterator<Item = (&str, usize)> {
        self.report.fused.iter().map(|(&kind, &count)| (kind, count))
    }

    /// What a user should know, a line each: fused ops that were expanded, shapes on which a run is slower or
    /// fails, and fusions that may be missing.
    pub fn notes(&self) -> Vec<String> {
        let Report { expanded, assumptions, fallback, .. } = &self.report;
        let expanded =
            expanded.iter().map(|((kind, why), count)| format!("expanded: {count} {kind}, since {why}"));
        let mut notes: Vec<String> = expanded.collect();
        if !assumptions.is_empty() {
            let outcome = match fallback {
                Fallback::Nodes(count) => format!("a run takes a fallback of {count} nodes"),
                Fallback::None | Fallback::Impossible(_) => "a run fails".into(),
            };
            notes.push(format!("{outcome} unless: {}", assumptions.join(", ")));
        }
        if let Fallback::Impossible(why) = fallback {
            notes.push(format!("there is no fallback, since {why}"));
        }
        notes.extend(self.warnings.iter().cloned());
        notes
    }
}

pub(crate) fn counted(count: usize, unit: &str) -> String {
    format!("{count} {unit}{}", if count == 1 { "" } else { "s" })
}

impl fmt::Display for OnnxReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{} before, {} after, opset {}",
            self.before,
            counted(self.report.nodes, "node"),
            self.opset()
        )?;
        let fused: Vec<_> = self.fused().map(|(kind, count)| format!("{count} {kind}")).collect();
        write!(f, "fused: {}", if fused.is_empty() { "nothing".into() } else { fused.join(", ") })?;
        self.notes().iter().try_for_each(|note| write!(f, "\n{note}"))
    }
}
