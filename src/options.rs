//! How a model is compiled and run.

use std::path::Path;

use eggfuse_dialects::{nn, quant};
use eggfuse_formats::checkpoint::UNFUSED;
use eggfuse_ir::{Attr, Bindings, Module, OpKind};
use eggfuse_passes::{FusionOptions, Rule};

use crate::error::{invalid, usage};
use crate::host::shielded;
use crate::load::NamedText;
use crate::pipeline::Padding;
use crate::{Error, Result};

/// Each thread has scratch of its own in the arena, whether or not there is a core for it.
pub(crate) const MAX_THREADS: u16 = 4096;

/// The name that switches every fusion.
const ALL: &str = "all";
/// The name that switches the reordering of products.
const PRODUCTS: &str = "products";
/// The name that switches the dropping of padding.
const PADDING: &str = "padding";

/// Choices for loading a model. The defaults fuse everything and run in f32 on every physical core.
///
/// ```
/// use eggfuse::{Options, Precision};
///
/// let options = Options::new().threads(2).precision(Precision::Bf16);
/// ```
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub(crate) backend: Backend,
    pub(crate) precision: Option<Precision>,
    pub(crate) threads: usize,
    pub(crate) shares_threads: bool,
    /// Of two switches for one fusion, the later holds.
    fusions: Vec<(String, bool)>,
    /// The sizes that symbols typically have.
    sizes: Bindings,
    pub(crate) rules: Vec<Rule>,
    skips_padding: bool,
}

impl Options {
    /// The defaults.
    pub fn new() -> Options {
        Options::default()
    }

    /// What runs the model.
    pub fn backend(self, backend: Backend) -> Options {
        Options { backend, ..self }
    }

    /// How the native back end multiplies matrices. Unless this is set, it is in f32, but the activations that meet the
    /// quantised weights of a GGUF file are rounded to 8 bits.
    pub fn precision(self, precision: Precision) -> Options {
        Options { precision: Some(precision), ..self }
    }

    /// The threads that work on one run, its caller included. 0, the default, is one for each physical core
    /// that the process may use. More than 4096 count as 4096. The results do not depend on it.
    pub fn threads(self, threads: usize) -> Options {
        Options { threads: threads.min(MAX_THREADS.into()), ..self }
    }

    /// For the Python package, and no part of the API. Small models that run in turns share their threads, or those of
    /// one would spin while the next needs the cores.
    #[doc(hidden)]
    pub fn shares_threads(self, shares_threads: bool) -> Options {
        Options { shares_threads, ..self }
    }

    /// Switches one fusion on or off, whatever a checkpoint's `config.json` says. `name` is that of an `nn` op,
    /// such as `"attention"` or `"rms_norm"`, of a quantised product, or of an op that the rules declare, such as
    /// `"my.mish"`. Or it is `"products"` for the reordering of matrix products, `"padding"` for the dropping of
    /// padding, or `"all"`. With any other, loading fails.
    pub fn fusion(mut self, name: &str, is_on: bool) -> Options {
        self.fusions.push((name.to_owned(), is_on));
        self
    }

    /// Whether outputs get zeros at the tokens that the attention mask hides, so that those need not be computed.
    /// Padding that no output depends on is dropped in any case.
    pub fn skip_padding(self, skips_padding: bool) -> Options {
        Options { skips_padding, ..self }
    }

    fn is_on(&self, switch: &str) -> bool {
        self.fusions.iter().rfind(|(name, _)| name == ALL || name == switch).is_none_or(|&(_, is_on)| is_on)
    }

    /// The sums that paired windows multiply would lose more to rounded operands than they save.
    pub(crate) fn pairs_windows(&self) -> bool {
        self.is_on(PRODUCTS) && matches!(self.precision, None | Some(Precision::F32))
    }

    pub(crate) fn padding(&self) -> Padding {
        Padding { is_kept: !self.is_on(PADDING), is_zeroed: self.skips_padding }
    }

    #[cfg(feature = "cli")]
    pub(crate) fn typical_sizes(self, sizes: Bindings) -> Options {
        Options { sizes, ..self }
    }

    /// Adds the rules and ops in a rule file, once they pass their tests. They may use the ops of earlier files.
    pub fn rules_file(self, path: impl AsRef<Path>) -> Result<Options> {
        let source = NamedText::read_as(path.as_ref(), "rules")?;
        self.rules_text(&source.name, &source.text)
    }

    /// As [`Options::rules_file`], given the file's contents. Errors refer to it as `name`.
    ///
    /// ```
    /// use eggfuse::{Options, ir::Module};
    ///
    /// let options = Options::new().rules_text("my.rules", "eggfuse-rules 2\nop my.lisht(x) = x * tanh(x)")?;
    /// let mut module = Module::parse(
    ///     "func.func @main(%x: tensor<n x f32>) {
    ///        %gate = prim.tanh %x
    ///        %y = prim.mul %gate, %x
    ///        return %y
    ///      }",
    /// )?;
    /// module.run_passes_with("fuse", &options)?;
    /// assert!(module.to_string().contains("%0 = my.lisht %x"));
    /// # Ok::<(), eggfuse::Error>(())
    /// ```
    pub fn rules_text(self, name: &str, text: &str) -> Result<Options> {
        let mut fusion = self.with_every_fusion();
        let quoted = |error| NamedText::new(name.into(), text.into()).error(error);
        shielded(|| fusion.add_rules(text, name)).map_err(quoted)?;
        Ok(Options { rules: fusion.rules, ..self })
    }

    /// The rules, without the switches.
    pub(crate) fn with_every_fusion(&self) -> FusionOptions {
        FusionOptions { rules: self.rules.clone(), ..FusionOptions::default() }
    }

    /// These options, and the module's own switches where they say nothing.
    pub(crate) fn over(&self, module: &Module) -> Result<Options> {
        let Some(unfused) = module.attrs.get(UNFUSED) else { return Ok(self.clone()) };
        let switch = |name: &Attr| {
            name.as_str()
                .filter(|name| nn::DIALECT.ops().any(|op| op.mnemonic() == *name))
                .map(|name| (name.into(), false))
        };
        let own: Option<Vec<_>> = unfused.as_list().and_then(|names| names.iter().map(switch).collect());
        let own = own.ok_or_else(|| {
            invalid(format!("expected the module's `{UNFUSED}` to list names such as \"attention\""))
        })?;
        Ok(Options { fusions: [own, self.fusions.clone()].concat(), ..self.clone() })
    }

    pub(crate) fn fusion_options(&self) -> Result<FusionOptions> {
        let mut options = FusionOptions { sizes: self.sizes.clone(), ..self.with_every_fusion() };
        for (name, is_on) in self.fusions.iter().filter(|(name, _)| name != PADDING) {
            switch(&mut options, name, *is_on, PADDING)?;
        }
        Ok(options)
    }
}

/// Turns a fusion on or off. `other` is one more name that the caller knows, for the message.
pub(crate) fn switch(options: &mut FusionOptions, name: &str, is_on: bool, other: &str) -> Result<()> {
    // No rule introduces these.
    let fused =
        nn::DIALECT.ops().filter(|op| ![&nn::PACKED_ATTENTION, &nn::CONV, &nn::MAX_POOL].contains(op));
    let known: Vec<OpKind> = fused.chain(quant::PRODUCTS).chain(options.declared_ops()).collect();
    let names = || Vec::from_iter(known.iter().map(|op| op.short_name()).chain([PRODUCTS, other, ALL]));
    let ops = match name {
        ALL => known.clone(),
        PRODUCTS => Vec::new(),
        name if name == nn::ATTENTION.short_name() => nn::ATTENTIONS.into(),
        name => {
            vec![*known.iter().find(|op| op.short_name() == name).ok_or_else(|| unknown(name, &names()))?]
        }
    };
    if matches!(name, ALL | PRODUCTS) {
        options.keeps_products = !is_on;
    }
    options.disabled.retain(|op| !ops.contains(op));
    options.disabled.extend(ops.into_iter().filter(|_| !is_on));
    Ok(())
}

/// An enum whose variants read and display as the command line's words for them.
macro_rules! choices {
    ($(#[$doc:meta])* $name:ident { $($(#[$meta:meta])* $variant:ident $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$meta])* $variant,)*
        }

        impl $name {
            pub(crate) const WORDS: &[&str] = &[$($word),*];
        }

        impl std::str::FromStr for $name {
            type Err = Error;

            fn from_str(word: &str) -> Result<$name> {
                match word {
                    $($word => Ok($name::$variant),)*
                    _ => Err($crate::options::unknown(word, $name::WORDS)),
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self { $($name::$variant => $word,)* })
            }
        }
    };
}
pub(crate) use choices;

pub(crate) fn unknown(word: &str, known: &[&str]) -> Error {
    usage(format!("expected one of {}, found {word:?}", known.join(", ")))
}

choices! {
    /// What runs a model. All but the first are slow, and exist to check it against.
    Backend {
        /// The fused loops, on SIMD kernels and generated code.
        #[default]
        Native "native",
        /// The fused loops, one scalar at a time.
        Interp "interp",
        /// The graph as it was read, one op at a time.
        Reference "reference",
    }
}

choices! {
    /// The precision of matrix products.
    Precision {
        /// Operands are used as they are, and sums are f32.
        #[default]
        F32 "f32",
        /// Products with weights may round their operands to bf16. Sums are still f32.
        Bf16 "bf16",
        /// Products with weights may round their operands to 8-bit integers: float weights once, with a scale for
        /// each column, and activations with a scale for each few values of a row.
        Int8 "int8",
    }
}
