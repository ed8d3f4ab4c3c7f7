//! Generating text from a checkpoint.

mod cache;
#[cfg(feature = "tokenizer")]
mod pieces;
mod sampling;
#[cfg(feature = "tokenizer")]
mod stops;
#[cfg(feature = "tokenizer")]
mod text;
mod tokens;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use eggfuse_formats::checkpoint::Config;

use crate::compile::{Compiled, Compiler};
use crate::error::{invalid, usage};
use crate::host::shielded;
use crate::{Options, Result, load};

pub(crate) use cache::Cache;
pub use sampling::Sampling;
#[cfg(feature = "tokenizer")]
pub use text::Text;
pub use tokens::{Finish, Tokens};

/// A language model that continues prompts. Any number of threads may use it at once, and a clone is cheap.
///
/// ```no_run
/// use eggfuse::{Generator, Sampling};
///
/// let generator = Generator::load("SmolLM2-135M-Instruct")?;
/// for token in generator.generate(&[504, 3575, 282], &Sampling::greedy().max_tokens(8))? {
///     println!("{}", token?);
/// }
/// # Ok::<(), eggfuse::Error>(())
/// ```
#[derive(Clone)]
pub struct Generator {
    pub(crate) decoder: Arc<Decoder>,
    #[cfg(feature = "tokenizer")]
    variables: Arc<crate::tokenizer::Variables>,
}

/// What all the texts of one generator share.
pub(crate) struct Decoder {
    name: String,
    config: Config,
    #[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only the command line describes it"))]
    pub compiler: Compiler,
    /// For the chunks of a prompt and for single tokens alike.
    step: Compiled,
    #[cfg(feature = "tokenizer")]
    tokenizer: text::LazyTokenizer,
}

impl Generator {
    /// Loads a checkpoint's folder or a GGUF file. With the feature `hub`, `hf:OWNER/NAME` and
    /// `hf:OWNER/NAME/FILE.gguf` download one.
    pub fn load(path: impl AsRef<Path>) -> Result<Generator> {
        Generator::load_with(path, &Options::new())
    }

    /// As [`Generator::load`], with options.
    pub fn load_with(path: impl AsRef<Path>, options: &Options) -> Result<Generator> {
        shielded(|| Generator::compile(path.as_ref(), options))
    }

    fn compile(path: &Path, options: &Options) -> Result<Generator> {
        let folder = load::locate(path)?;
        let checkpoint = load::open_checkpoint(&folder)?;
        #[cfg(feature = "tokenizer")]
        let tokenizer = crate::tokenizer::Tokenizer::read(&folder, &checkpoint);
        let module = checkpoint.cached_step().map_err(invalid)?;
        let compiler = Compiler::new(&options.over(&module)?, checkpoint.weights())?;
        let step = compiler.compile(&module.functions[0]).map_err(invalid)?;
        let name = path.display().to_string();
        let decoder = Arc::new(Decoder {
            name,
            config: checkpoint.architecture.into_decoder().expect("only a decoder has a step"),
            compiler,
            step,
            #[cfg(feature = "tokenizer")]
            tokenizer,
        });
        Ok(Generator {
            decoder,
            #[cfg(feature = "tokenizer")]
            variables: Arc::default(),
        })
    }

    /// The most tokens that a prompt may have. Generation stops when the text is longer.
    pub fn context_length(&self) -> usize {
        self.decoder.config.context
    }

    /// One more than the highest token.
    pub fn vocabulary_size(&self) -> usize {
        self.decoder.config.vocabulary
    }

    /// The tokens that follow `prompt`. Nothing is computed until the first is asked for.
    pub fn generate(&self, prompt: &[u32], sampling: &Sampling) -> Result<Tokens> {
        if !sampling.stops.is_empty() {
            return Err(usage("stop strings end only text, as `chat` and `complete` give it"));
        }
        Tokens::new(self, prompt, sampling)
    }

    /// The sampling that the model's own files ask for, in `generation_config.json` or GGUF's metadata.
    pub fn recommended_sampling(&self) -> Result<Sampling> {
        match Sampling::read(&self.decoder.config.generation) {
            Ok(Some(sampling)) => Ok(sampling),
            Ok(None) => Err(invalid(format!("{} has no sampling settings of its own", self.decoder.name))),
            Err(message) => Err(invalid(message)),
        }
    }
}

impl fmt::Debug for Generator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Generator").field("source", &self.decoder.name).finish_non_exhaustive()
    }
}
