//! The flag that switches single fusions on and off.

use clap::Args;

use crate::Options;

#[derive(Args)]
pub(super) struct FusionArgs {
    /// Switch a fusion such as attention, rms_norm, products or all, whatever the model's config.json says
    #[arg(long, value_name = "NAME=on|off", value_delimiter = ',', value_parser = switch)]
    fusion: Vec<(String, bool)>,
}

fn switch(text: &str) -> Result<(String, bool), &'static str> {
    match text.split_once('=') {
        Some((name, state @ ("on" | "off"))) => Ok((name.to_owned(), state == "on")),
        _ => Err("expected NAME=on or NAME=off"),
    }
}

impl FusionArgs {
    pub(super) fn options(&self) -> Options {
        self.fusion.iter().fold(Options::new(), |options, (name, is_on)| options.fusion(name, *is_on))
    }
}
