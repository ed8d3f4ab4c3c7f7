//! The one table of named passes, and the pipelines made of them.

use std::sync::Arc;

use eggfuse_dialects::loops::Program;
use eggfuse_ir::{Function, Pass, closest};
use eggfuse_lower::Target;
use eggfuse_passes::{self as passes, FusionOptions, FusionReport, PaddingReport};

use crate::error::usage;
use crate::{Options, Result, options};

type Entry = (&'static str, &'static str, fn(&mut Function) -> eggfuse_ir::Result<()>);

const CANONICALIZE: Entry =
    ("canonicalize", "Simplify ops, without changing any result", passes::canonicalize);
const FOLD: Entry = ("fold-constants", "Compute ops whose operands are constants", passes::fold_constants);
const CSE: Entry = ("cse", "Merge ops that compute the same value", passes::cse);
const DCE: Entry = ("dce", "Remove ops whose results are unused", passes::dce);
const EINSUM: Entry = ("einsum-to-matmul", "Spell each einsum with matmuls", passes::einsum_to_matmul);
const SLICES: Entry = ("move-slices", "Compute only the slice of a value that is read", passes::move_slices);
const WINDOWS: Entry =
    ("pair-windows", "Compute convolutions with fewer products, as Winograd does", passes::pair_windows);

pub(crate) const FUSION: &str = "saturate";
pub(crate) const PADDING: &str = "drop-padding";

/// Is shown each function, and what a pass has to say of it.
type Observer<T> = Arc<dyn Fn(&Function, T) + Send + Sync>;

/// The settings of the passes that have any.
#[derive(Clone)]
pub(crate) struct Configured {
    pub fusion: FusionOptions,
    pub on_fusion: Observer<FusionReport>,
    pub padding: Padding,
    pub on_padding: Observer<(PaddingReport, Option<String>)>,
    /// Whether `lower` includes `pair-windows`.
    pub pairs_windows: bool,
    /// A user's passes.
    pub own: Vec<Pass>,
}

impl Default for Configured {
    fn default() -> Configured {
        Configured {
            fusion: FusionOptions::default(),
            on_fusion: Arc::new(|_, _| ()),
            padding: Padding::default(),
            on_padding: Arc::new(|_, _| ()),
            pairs_windows: true,
            own: Vec::new(),
        }
    }
}

impl Configured {
    pub(crate) fn of(options: &Options) -> Result<Configured> {
        let (fusion, padding) = (options.fusion_options()?, options.padding());
        Ok(Configured { fusion, padding, pairs_windows: options.pairs_windows(), ..Configured::default() })
    }

    fn fusion_pass(&self) -> Pass {
        let (options, observe) = (self.fusion.clone(), self.on_fusion.clone());
        Pass::new(FUSION, "Find fused ops and cheaper products by equality saturation", move |function| {
            passes::fuse(function, &options).map(|report| observe(function, report))
        })
    }

    pub(crate) fn padding_pass(&self) -> Pass {
        let (padding, observe) = (self.padding, self.on_padding.clone());
        Pass::new(PADDING, "Compute only the tokens of a padded batch that are read", move |function| {
            padding.apply(function).map(|outcome| observe(function, outcome))
        })
    }

    /// Takes one `KEY=VALUE` from the braces after the name of a pass or of a pipeline.
    fn set(&mut self, pass: &str, option: &str) -> Result<(), String> {
        let (key, value) = option.split_once('=').unwrap_or((option, "true"));
        let is_on = match value {
            "true" | "on" | "1" => true,
            "false" | "off" | "0" => false,
            _ => return Err(format!("expected `true` or `false` for `{key}`, found `{value}`")),
        };
        match (pass, key) {
            (FUSION | "fuse", "approximate") => self.fusion.approximate = is_on,
            (FUSION | "fuse", _) => options::switch(&mut self.fusion, key, is_on, "approximate")
                .map_err(|error| error.to_string())?,
            (PADDING | "lower", "skip-padding") => self.padding.is_zeroed = is_on,
            (PADDING | "lower", _) => {
                return Err(format!("expected the option `skip-padding`, found `{key}`"));
            }
            _ => return Err(format!("`{pass}` has no options, but is given `{key}`")),
        }
        Ok(())
    }
}

/// What becomes of padding.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Padding {
    /// Whether it is computed even where no output depends on it.
    pub is_kept: bool,
    /// Whether outputs have zeros in its place.
    pub is_zeroed: bool,
}

impl Padding {
    /// Gives a warning too, if there is nothing to zero.
    pub(crate) fn apply(
        self,
        function: &mut Function,
    ) -> eggfuse_ir::Result<(PaddingReport, Option<String>)> {
        let is_graph = !Program::is_lowered(function);
        let is_idle = self.is_zeroed && !(is_graph && passes::zero_padding(function)?);
        let report = if is_graph && !self.is_kept {
            passes::drop_padding(function)?
        } else {
            PaddingReport::default()
        };
        let warning = "skipping padding has no effect: no output has a row for each token that an attention's mask may hide";
        Ok((report, is_idle.then(|| warning.into())))
    }
}

/// A list of passes with a name of its own.
pub(crate) struct Pipeline {
    pub name: &'static str,
    #[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only --help shows it"))]
    pub doc: &'static str,
    pub passes: fn(&Configured) -> Vec<Pass>,
}

pub(crate) const PIPELINES: &[Pipeline] = &[
    Pipeline {
        name: "fuse",
        doc: "Everything up to and including fusion; gives prim and nn ops",
        passes: fusing,
    },
    Pipeline {
        name: "lower",
        doc: "On to the loop dialect, without padding and with memory planned; does not fuse",
        passes: lower,
    },
];

/// Every pass that can be asked for by name.
pub(crate) fn all(configured: &Configured) -> Vec<Pass> {
    [
        list(&[CANONICALIZE, FOLD, CSE, DCE, EINSUM, SLICES, WINDOWS]),
        vec![configured.fusion_pass(), configured.padding_pass()],
        lowering(),
    ]
    .concat()
}

/// What a user should know of how fusion went in `function`.
pub(crate) fn warning(function: &str, report: &FusionReport) -> Option<String> {
    let warning = || format!("warning: the e-graph of @{function} hit its budget, so fusions may be missing");
    (!report.is_saturated).then(warning)
}

pub(crate) fn fuse(fusion: FusionOptions) -> Vec<Pass> {
    fusing(&Configured { fusion, ..Configured::default() })
}

/// Fusion, with the passes that prepare for it and those that tidy up after it.
fn fusing(configured: &Configured) -> Vec<Pass> {
    let (before, after) =
        (list(&[CANONICALIZE, FOLD, CANONICALIZE]), list(&[EINSUM, FOLD, CANONICALIZE, CSE, SLICES]));
    [before, vec![configured.fusion_pass()], after].concat()
}

pub(crate) fn lower(configured: &Configured) -> Vec<Pass> {
    let windows = list(configured.pairs_windows.then_some(WINDOWS).as_slice());
    [list(&[EINSUM]), vec![configured.padding_pass()], windows, lowering()].concat()
}

/// The conversion and the loop passes. They tune for a typical CPU, so that printed IR is the same on every one.
fn lowering() -> Vec<Pass> {
    let convert = Pass::new("convert-to-loops", "Give each op a loop nest or a kernel call", |function| {
        if !Program::is_lowered(function) {
            *function = eggfuse_lower::convert_to_loops(function)?.verify()?.write()?;
        }
        Ok(())
    });
    let on_loops = eggfuse_lower::LOOP_PASSES.iter().map(|pass| {
        Pass::new(pass.name, pass.doc, |function| {
            let mut program = Program::read(function)?.into_program();
            (pass.run)(&mut program, &Target::default());
            *function = program.verify()?.write()?;
            Ok(())
        })
    });
    [convert].into_iter().chain(on_loops).collect()
}

fn list(entries: &[Entry]) -> Vec<Pass> {
    entries.iter().map(|&(name, doc, run)| Pass::new(name, doc, run)).collect()
}

/// The passes that the name of a pass or of a pipeline stands for.
fn named(name: &str, configured: &Configured) -> Result<Vec<Pass>> {
    // A user's pass comes first, or each new one of ours could break a program.
    if let Some(own) = configured.own.iter().find(|pass| pass.name == name) {
        return Ok(vec![own.clone()]);
    }
    if let Some(pipeline) = PIPELINES.iter().find(|pipeline| pipeline.name == name) {
        return Ok((pipeline.passes)(configured));
    }
    let passes = [all(configured), configured.own.clone()].concat();
    passes.iter().find(|pass| pass.name == name).map(|pass| vec![pass.clone()]).ok_or_else(|| {
        let known = PIPELINES.iter().map(|pipeline| pipeline.name).chain(passes.iter().map(|pass| pass.name));
        usage(format!("unknown pass `{name}`{}", closest(name, known)))
    })
}

/// Reads names with commas between them. MLIR's `builtin.module(func.func(...))` may surround any of them,
/// and changes nothing: every pass runs on every function. Options follow a name in braces, with spaces or commas between them.
pub(crate) fn parse(pipeline: &str, configured: &Configured) -> Result<Vec<Pass>> {
    let mistake = |what: &str| usage(format!("{what} in the pass pipeline `{pipeline}`"));
    let (mut passes, mut depth) = (Vec::new(), 0usize);
    let mut is_in_braces = false;
    let ends_piece = |c: char| {
        is_in_braces = c == '{' || is_in_braces && c != '}';
        !is_in_braces && [',', '(', ')'].contains(&c)
    };
    for piece in pipeline.split_inclusive(ends_piece) {
        let name = piece.trim_end_matches([',', '(', ')']).trim();
        if piece.ends_with('(') {
            if !matches!(name, "builtin.module" | "func.func" | "any") {
                return Err(mistake("expected `builtin.module` or `func.func` before `(`"));
            }
            depth += 1;
        } else if let Some((name, rest)) = name.split_once('{') {
            let options = rest.strip_suffix('}').ok_or_else(|| mistake("expected `}` to end the options"))?;
            let (name, mut configured) = (name.trim(), configured.clone());
            named(name, &configured)?;
            for option in options.split([',', ' ', '\t', '\r', '\n']).filter(|option| !option.is_empty()) {
                configured.set(name, option).map_err(|what| mistake(&what))?;
            }
            passes.extend(named(name, &configured)?);
        } else if !name.is_empty() {
            passes.extend(named(name, configured)?);
        }
        if piece.ends_with(')') {
            depth = depth.checked_sub(1).ok_or_else(|| mistake("unmatched `)`"))?;
        }
    }
    if depth == 0 { Ok(passes) } else { Err(mistake("unmatched `(`")) }
}
