//! `--verify-diagnostics`: comparing an error with the `// expected-error {{...}}` comments in the text.

use eggfuse_ir::{Diagnostic, Fault, Location};

use crate::load::NamedText;
use crate::{Error, Result};

const MARKER: &str = "expected-error";

struct Expectation<'t> {
    comment: Location,
    /// The line that the error must point to, and a part of its message.
    line: usize,
    message: &'t str,
}

/// Succeeds if `found` is exactly what the comments in `source` expect.
pub(super) fn check(source: &NamedText, found: Option<Error>) -> Result<()> {
    let mut expectations = read(source)?;
    if let Some(error) = found {
        let Fault { loc, message, .. } = &**error.diagnostic();
        let is_on = |expected| {
            loc.parts()
                .iter()
                .any(|part| matches!(part, Location::Source { line, .. } if *line as usize == expected))
        };
        let is_met = |expected: &Expectation<'_>| is_on(expected.line) && message.contains(expected.message);
        let Some(index) = expectations.iter().position(is_met) else {
            return Err(mistake(source, loc, format!("unexpected error: {message}")));
        };
        expectations.remove(index);
    }
    match expectations.first() {
        Some(Expectation { comment, message, .. }) => {
            Err(mistake(source, comment, format!("the expected error `{message}` was not produced")))
        }
        None => Ok(()),
    }
}

fn mistake(source: &NamedText, loc: &Location, message: String) -> Error {
    source.error(Diagnostic::at(loc, message))
}

/// The text before a line's marker and the text after it.
fn split_at_marker(line: &str) -> Option<(&str, &str)> {
    line.split_once(MARKER).filter(|(before, _)| before.trim_end().ends_with("//"))
}

fn read(source: &NamedText) -> Result<Vec<Expectation<'_>>> {
    let lines: Vec<_> = source.text.lines().collect();
    let mut expectations = Vec::new();
    for (index, line) in lines.iter().enumerate() {
        let Some((before, after)) = split_at_marker(line) else { continue };
        let (line, column) = (index as u32 + 1, before.chars().count() as u32 + 1);
        let comment = Location::Source { file: source.name.as_str().into(), line, column };
        let parsed = after.split_once("{{").and_then(|(place, rest)| {
            Some((target(&lines, index, place.trim())? + 1, rest.rsplit_once("}}")?.0))
        });
        let usage =
            "expected `{{message}}`, after `@+N`, `@-N`, `@above` or `@below` if it is for another line";
        let (line, message) = parsed.ok_or_else(|| mistake(source, &comment, usage.into()))?;
        expectations.push(Expectation { comment, line, message });
    }
    Ok(expectations)
}

/// The index of the line that `place` means in a comment on line `index`.
fn target(lines: &[&str], index: usize, place: &str) -> Option<usize> {
    let is_no_expectation = |&index: &usize| split_at_marker(lines[index]).is_none();
    match place {
        "" => Some(index),
        "@above" => (0..index).rfind(is_no_expectation),
        "@below" => (index + 1..lines.len()).find(is_no_expectation),
        _ => index.checked_add_signed(place.strip_prefix('@')?.parse().ok()?),
    }
}
