//! The command-line tools, as functions from arguments to an exit code. Not a stable API.

mod dims;
mod eggfuse;
mod expectations;
mod export;
mod fusion;
mod ir_opt;
mod memory_plan;
mod output;
#[cfg(unix)]
mod signals;
mod switches;

use std::ffi::OsString;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgMatches, Command};

pub use eggfuse::eggfuse;
pub use ir_opt::ir_opt;

use crate::host::shielded;
use crate::{Error, ErrorKind, Result};

const SUCCESS: u8 = 0;
const BAD_INPUT: u8 = 1;
const BAD_USAGE: u8 = 2;

/// Leads to the file that standard input comes from, which no output may replace.
const STANDARD_INPUT: &str = "/dev/stdin";

/// Parses `args`, of which the first is the program's name, runs `tool`, and reports a failure of either.
fn run(command: Command, args: Vec<OsString>, tool: fn(&ArgMatches) -> Result<()>) -> u8 {
    let outcome = match command.try_get_matches_from(args) {
        Ok(matches) => {
            #[cfg(unix)]
            signals::clean_up_before_dying();
            shielded(|| tool(&matches))
        }
        Err(mistake) if mistake.use_stderr() => {
            output::note(mistake.to_string().trim_end());
            return BAD_USAGE;
        }
        Err(help) => output::print(help.to_string().as_bytes()),
    };
    outcome.map_or_else(|error| fail(&error), |()| SUCCESS)
}

/// Parses one of `words`, which `--help` then lists.
fn choice<T>(words: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: std::str::FromStr<Err = Error> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(words).try_map(|word| word.parse::<T>())
}

fn fail(error: &Error) -> u8 {
    output::note(error.report());
    if error.kind() == ErrorKind::Usage { BAD_USAGE } else { BAD_INPUT }
}
