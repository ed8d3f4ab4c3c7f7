//! The flags of `ir-opt` that steer fusion and report on it.

use std::sync::{Arc, Mutex};

use clap::Args;

use eggfuse_ir::{Function, Pass};
use eggfuse_passes::{FusionOptions, FusionReport, PaddingReport, Rule};

use super::output;
use crate::error::usage;
use crate::pipeline::Configured;
use crate::{Options, Result, pipeline};

#[derive(Args)]
#[command(next_help_heading = "Fusion")]
pub(super) struct RuleArgs {
    /// Say on standard error what fused, by which rules, and why near misses did not
    #[arg(long)]
    explain: bool,
    /// Print a Graphviz drawing instead of the IR: before fusion, the e-graph if it is small, and after
    #[arg(long)]
    dot: bool,
    /// Also use rules that change results by more than rounding
    #[arg(long)]
    approximate: bool,
    /// Print each rule with its numerics class, and exit
    #[arg(long)]
    list_rules: bool,
}

/// A report, with the name of its function.
type Named = (Arc<str>, FusionReport);

/// The fusion pass as the flags describe it, and what its runs have reported.
pub(super) struct Fusion {
    options: FusionOptions,
    lists_rules: bool,
    reports: Arc<Mutex<Vec<Named>>>,
    /// What has been said of padding.
    notes: Arc<Mutex<String>>,
}

impl Fusion {
    pub(super) fn new(args: &RuleArgs, choices: &Options) -> Fusion {
        let RuleArgs { approximate, explain, dot: draw, list_rules: lists_rules, .. } = *args;
        let options = FusionOptions { approximate, explain, draw, ..choices.with_every_fusion() };
        Fusion { options, lists_rules, reports: Arc::default(), notes: Arc::default() }
    }

    /// The text for `--list-rules`, if that is what is asked for.
    pub(super) fn rule_list(&self) -> Option<String> {
        let rules = self.lists_rules.then(|| Rule::built_in().iter().chain(&self.options.rules))?;
        let width = rules.clone().map(|rule| rule.name.len()).max().unwrap_or(0);
        Some(
            rules
                .map(|rule| format!("{:width$}  {:11}  {}\n", rule.name, rule.numerics, rule.statement))
                .collect(),
        )
    }

    /// The options, without the fused ops that `switches` turns off.
    pub(super) fn options(&self, switches: &Options) -> Result<FusionOptions> {
        let FusionOptions { disabled, keeps_products, sizes, .. } = switches.fusion_options()?;
        Ok(FusionOptions { disabled, keeps_products, sizes, ..self.options.clone() })
    }

    pub(super) fn passes(&self, switches: &Options) -> Result<Configured> {
        let (reports, notes, explains) = (self.reports.clone(), self.notes.clone(), self.options.explain);
        let on_fusion = Arc::new(move |function: &Function, report| {
            reports.lock().expect("passes run on one thread").push((function.name.clone(), report));
        });
        let on_padding = Arc::new(move |_: &Function, (report, warning): (PaddingReport, Option<String>)| {
            let mut notes = notes.lock().expect("passes run on one thread");
            notes.extend(explains.then(|| report.to_string()));
            notes.extend(warning.map(|warning| format!("warning: {warning}\n")));
        });
        Ok(Configured { fusion: self.options(switches)?, on_fusion, on_padding, ..Configured::of(switches)? })
    }

    /// The pass that says what a run would make of the padding, if that is to be explained and `passes` do not say it.
    pub(super) fn foresight(&self, configured: Configured, passes: &[Pass]) -> Option<Pass> {
        (self.options.explain && !has(passes, pipeline::PADDING)).then(|| configured.padding_pass())
    }

    /// Refuses a flag that would do nothing under `passes`.
    pub(super) fn expect_among(&self, passes: &[Pass], skips_padding: bool) -> Result<()> {
        if skips_padding && !self.options.explain && !has(passes, pipeline::PADDING) {
            return Err(usage("--skip-padding needs --lower or --drop-padding"));
        }
        let flags = [
            ("--explain", self.options.explain),
            ("--dot", self.options.draw),
            ("--rules", !self.options.rules.is_empty()),
        ];
        match flags.iter().find(|(_, is_given)| *is_given) {
            Some((flag, _)) if !has(passes, pipeline::FUSION) => Err(usage(format!("{flag} needs --fuse"))),
            _ => Ok(()),
        }
    }

    pub(super) fn draws(&self) -> bool {
        self.options.draw
    }

    /// What `--dot` prints in place of the IR.
    pub(super) fn drawing(&self) -> Option<String> {
        let reports = self.reports.lock().expect("passes run on one thread");
        self.options.draw.then(|| {
            reports
                .iter()
                .filter_map(|(_, report)| report.drawing.as_ref())
                .map(ToString::to_string)
                .collect()
        })
    }

    /// Writes the explanations and any warning to standard error.
    pub(super) fn report(&self) {
        for (function, report) in self.reports.lock().expect("passes run on one thread").iter() {
            let mut text =
                report.explanation.as_ref().map_or(String::new(), |text| format!("@{function}\n{text}"));
            text.extend(pipeline::warning(function, report));
            if !text.is_empty() {
                output::note(text.trim_end());
            }
        }
        let notes = self.notes.lock().expect("passes run on one thread");
        if !notes.is_empty() {
            output::note(notes.trim_end());
        }
    }
}

fn has(passes: &[Pass], name: &str) -> bool {
    passes.iter().any(|pass| pass.name == name)
}
