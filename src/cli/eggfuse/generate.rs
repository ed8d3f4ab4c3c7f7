//! `eggfuse generate`.

use std::io::{self, IsTerminal, Write};
use std::time::Instant;

use clap::Args;

use super::ModelArgs;
use crate::cli::output;
use crate::{Error, Finish, Generator, Message, Result, Sampling, Text};

const EXAMPLES: &str = "\
Examples:
  eggfuse generate hf:HuggingFaceTB/SmolLM2-135M-Instruct
  eggfuse generate hf:HuggingFaceTB/SmolLM2-135M-Instruct --prompt 'What is a compiler?' --seed 1
  eggfuse generate my-checkpoint --raw --prompt 'Once upon a time' --temperature 0 --max-tokens 32";

/// Generate text from a checkpoint or a GGUF file, or chat with it
#[derive(Args)]
#[command(after_help = EXAMPLES, allow_negative_numbers = true)]
#[command(mut_arg("model", |model| model.help("A checkpoint's folder, a .gguf file, or hf:OWNER/NAME[/FILE.gguf]")))]
pub(super) struct Generate {
    #[command(flatten)]
    model: ModelArgs,
    /// Answer TEXT and exit; without it, each line of standard input is a turn in a chat
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Start the conversation with these instructions
    #[arg(long, value_name = "TEXT", conflicts_with = "raw")]
    system: Option<String>,
    /// Continue the prompt as it is, without the chat template
    #[arg(long)]
    raw: bool,
    /// Stop an answer after N tokens
    #[arg(long, value_name = "N")]
    max_tokens: Option<usize>,
    /// Give the chat template a variable, such as enable_thinking=false; VALUE is JSON, or else text
    #[arg(long, value_name = "NAME=VALUE", conflicts_with = "raw", value_parser = variable)]
    template_var: Vec<(String, String)>,
    /// Take the defaults of the flags below from the model's generation_config.json or metadata
    #[arg(long)]
    recommended_sampling: bool,
    /// Divide the logits by T; 0 always takes the likeliest token [default: 0.7]
    #[arg(long, value_name = "T")]
    temperature: Option<f32>,
    /// Choose among the K likeliest tokens; 0 for all [default: 40]
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,
    /// Choose among the likeliest tokens whose probabilities add up to P [default: 0.95]
    #[arg(long, value_name = "P")]
    top_p: Option<f32>,
    /// Choose among the tokens that are at least P times as likely as the likeliest [default: 0]
    #[arg(long, value_name = "P")]
    min_p: Option<f32>,
    /// Above 1, make each token that the text already has less likely [default: 1]
    #[arg(long, value_name = "X")]
    repetition_penalty: Option<f32>,
    /// End an answer just before TEXT; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    stop: Vec<String>,
    /// Make the choices repeatable
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

/// A name, and a value in JSON.
fn variable(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    // As Python writes them, they would be texts, and both true.
    let json = if ["True", "False"].contains(&value) { value.to_lowercase() } else { value.into() };
    Ok((name.into(), serde_json::from_str(&json).unwrap_or(serde_json::Value::from(value)).to_string()))
}

impl Generate {
    pub(super) fn run(self) -> Result<()> {
        let mut sampling = self.sampling(Sampling::new())?;
        let mut generator = Generator::load_with(&self.model.model, &self.model.options_for_text()?)?;
        if self.recommended_sampling {
            sampling = self.sampling(generator.recommended_sampling()?)?;
        }
        for (name, json) in &self.template_var {
            generator = generator.with_template_variable(name, json)?;
        }
        let is_chat = !self.raw && (self.system.is_some() || generator.has_chat_template()?);
        if !is_chat && !self.raw {
            output::note("note: the checkpoint has no chat template, so prompts are continued as they are");
        }
        let prompts: Box<dyn Iterator<Item = io::Result<String>>> = match self.prompt {
            Some(prompt) => Box::new([Ok(prompt)].into_iter()),
            None => Box::new(typed_lines()),
        };
        let mut messages = Vec::from_iter(self.system.map(Message::system));
        // The answer before, whose cache the next turn of a chat goes on from.
        let mut last: Option<Text> = None;
        for prompt in prompts {
            let prompt = prompt.map_err(|cause| Error::io("read", "standard input", cause))?;
            messages.push(Message::user(&prompt));
            let text = match last.take() {
                _ if !is_chat => generator.complete(&prompt, &sampling)?,
                None => generator.chat(&messages, &sampling)?,
                Some(mut text) => {
                    text.restart(&messages)?;
                    text
                }
            };
            let Some(answer) = stream(last.insert(text))? else { break };
            messages.push(Message::assistant(answer));
        }
        Ok(())
    }

    fn sampling(&self, defaults: Sampling) -> Result<Sampling> {
        let sampling = self.max_tokens.into_iter().fold(defaults, Sampling::max_tokens);
        let sampling = self.temperature.into_iter().fold(sampling, Sampling::temperature);
        let sampling = self.top_k.into_iter().fold(sampling, Sampling::top_k);
        let sampling = self.top_p.into_iter().fold(sampling, Sampling::top_p);
        let sampling = self.min_p.into_iter().fold(sampling, Sampling::min_p);
        let sampling = self.repetition_penalty.into_iter().fold(sampling, Sampling::repetition_penalty);
        let sampling = self.stop.iter().fold(sampling, Sampling::stop);
        let sampling = self.seed.into_iter().fold(sampling, Sampling::seed);
        sampling.check()?;
        Ok(sampling)
    }
}

/// The lines of standard input that are not blank.
fn typed_lines() -> impl Iterator<Item = io::Result<String>> {
    let (is_terminal, mut lines) = (io::stdin().is_terminal(), io::stdin().lines());
    if is_terminal {
        output::note("Type a message and press Enter. Ctrl-D ends the chat.");
    }
    let ask = move || {
        if is_terminal {
            let _ = io::stderr().write_all(b"\n> ");
        }
        lines.next()
    };
    std::iter::from_fn(ask).filter(|line| !line.as_ref().is_ok_and(|line| line.trim().is_empty()))
}

/// Prints the text as it comes, and then its figures. Gives all of it, or `None` if nobody reads it any more.
fn stream(text: &mut Text) -> Result<Option<String>> {
    let start = Instant::now();
    let mut answer = String::new();
    // When the first piece came, and how many tokens it took.
    let mut first_piece = None;
    while let Some(piece) = text.next().transpose()? {
        first_piece.get_or_insert((Instant::now(), text.tokens().generated().len()));
        if !output::offer(piece.as_bytes())? {
            return Ok(None);
        }
        answer.push_str(&piece);
    }
    let end = Instant::now();
    output::print(b"\n")?;
    let tokens = text.tokens();
    let count = tokens.generated().len();
    let (first, untimed) = first_piece.unwrap_or((end, count));
    let rate = match count - untimed {
        0 => String::new(),
        timed => format!(" at {:.1} tokens/s", timed as f64 / (end - first).as_secs_f64()),
    };
    let finish = match tokens.finish() {
        Some(Finish::MaxTokens) => "; stopped by --max-tokens",
        Some(Finish::StopString) => "; stopped at a stop string",
        Some(Finish::ContextFull) => "; stopped because the context is full",
        _ => "",
    };
    let (prompt, waited) = (tokens.prompt_length(), 1e3 * (first - start).as_secs_f64());
    output::note(format_args!(
        "prompt: {prompt} tokens in {waited:.0} ms; generated: {count} tokens{rate}{finish}"
    ));
    Ok(Some(answer))
}
