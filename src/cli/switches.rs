//! The flags that say which fusions to look for.

use std::path::PathBuf;

use clap::Args;

use crate::{Options, Result};

#[derive(Args)]
pub(super) struct FusionArgs {
    /// Switch a fusion such as attention, rms_norm, products, padding or all, whatever the model's config.json says
    #[arg(long, value_name = "NAME=on|off", value_delimiter = ',', value_parser = switch)]
    fusion: Vec<(String, bool)>,
    /// Also use the rules and ops in FILE, once they pass tests on random inputs
    #[arg(long, value_name = "FILE")]
    pub rules: Vec<PathBuf>,
    /// Give zeros for the tokens that the attention mask hides, and so do not compute them
    #[arg(long)]
    pub skip_padding: bool,
}

fn switch(text: &str) -> Result<(String, bool), &'static str> {
    match text.split_once('=') {
        Some((name, state @ ("on" | "off"))) => Ok((name.to_owned(), state == "on")),
        _ => Err("expected NAME=on or NAME=off"),
    }
}

impl FusionArgs {
    pub(super) fn options(&self) -> Result<Options> {
        let options = self
            .rules
            .iter()
            .try_fold(Options::new().skip_padding(self.skip_padding), Options::rules_file)?;
        Ok(self.fusion.iter().fold(options, |options, (name, is_on)| options.fusion(name, *is_on)))
    }
}
