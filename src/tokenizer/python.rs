//! Where a template in transformers sees Python: how values are printed, `tojson`, methods of strings, and the date.

use std::fmt::Write;

use minijinja::value::{Kwargs, Rest, ValueKind, from_args};
use minijinja::{Environment, Error, ErrorKind, Value, filters};
use minijinja_contrib::pycompat;

/// A value may hold itself, through a namespace.
const MAX_DEPTH: usize = 128;
const MAX_INDENT: usize = 1 << 10;

pub(super) fn imitate(jinja: &mut Environment<'_>) {
    jinja.set_unknown_method_callback(|state, value, name, arguments| {
        let own = value.as_str().map(|text| string_method(text, name, arguments)).transpose()?.flatten();
        own.map_or_else(|| pycompat::unknown_method_callback(state, value, name, arguments), Ok)
    });
    jinja.set_formatter(|out, _, value| Ok(out.write_str(&to_text(value)?)?));
    jinja.add_filter("string", to_text);
    jinja.add_filter("tojson", to_json);
    jinja.add_filter(
        "length",
        |value: &Value| if value.is_undefined() { Ok(0) } else { filters::length(value) },
    );
    jinja.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    jinja.add_test("sequence", |value: &Value| value.is_undefined() || value.len().is_some());
    jinja.add_function("strftime_now", |format: &str| {
        let mut text = String::new();
        let written = write!(text, "{}", chrono::Local::now().naive_local().format(format));
        written.map(|()| text).map_err(|_| invalid(format!("strftime_now: unsupported format {format:?}")))
    });
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidOperation, message)
}

/// The methods that `pycompat` lacks, or in which it counts bytes rather than characters.
fn string_method(text: &str, name: &str, arguments: &[Value]) -> Result<Option<Value>, Error> {
    let Some(part) = arguments.first().and_then(Value::as_str) else { return Ok(None) };
    let found = || if name.starts_with('r') { text.rfind(part) } else { text.find(part) };
    let position = || found().map(|at| text[..at].chars().count() as i64);
    Ok(Some(match (name, &arguments[1..]) {
        ("find" | "rfind", []) => position().unwrap_or(-1).into(),
        ("index" | "rindex", []) => {
            position().ok_or_else(|| invalid(format!("{name}: {part:?} is not in the text")))?.into()
        }
        ("count", []) => text.matches(part).count().into(),
        ("removeprefix", []) => text.strip_prefix(part).unwrap_or(text).into(),
        ("removesuffix", []) => text.strip_suffix(part).unwrap_or(text).into(),
        ("partition", []) => {
            Value::from_iter(text.split_once(part).map_or([text, "", ""], |(a, b)| [a, part, b]))
        }
        ("rpartition", []) => {
            Value::from_iter(text.rsplit_once(part).map_or(["", "", text], |(a, b)| [a, part, b]))
        }
        ("rsplit", limit @ ([] | [_])) => {
            let most =
                limit.first().and_then(Value::as_usize).map_or(usize::MAX, |cuts| cuts.saturating_add(1));
            text.rsplitn(most, part).collect::<Vec<_>>().into_iter().rev().collect()
        }
        _ => return Ok(None),
    }))
}

/// Python's `str`.
fn to_text(value: &Value) -> Result<String, Error> {
    match value.kind() {
        ValueKind::Seq | ValueKind::Iterable | ValueKind::Map | ValueKind::Number => {
            Style::new(Notation::Python).show(value, 0)
        }
        _ => Ok(value.to_string()),
    }
}

/// Python's `json.dumps`, with the parameters that transformers gives it. Unlike Jinja's, it escapes no HTML.
fn to_json(value: &Value, arguments: Rest<Value>) -> Result<String, Error> {
    let (positional, named): (&[Value], Kwargs) = from_args(&arguments)?;
    let argument = |index: usize, name| -> Result<Option<Value>, Error> {
        let value = named.get::<Option<Value>>(name)?.or_else(|| positional.get(index).cloned());
        Ok(value.filter(|value| !value.is_none()))
    };
    let is_ascii = argument(0, "ensure_ascii")?.is_some_and(|flag| flag.is_true());
    let mut style = Style::new(Notation::Json { is_ascii });
    if let Some(indent) = argument(1, "indent")? {
        style.indent = Some(match indent.as_i64().map(|width| width.max(0) as usize) {
            Some(width @ ..=MAX_INDENT) => " ".repeat(width),
            Some(width) => return Err(invalid(format!("tojson: an indent of {width} is over {MAX_INDENT}"))),
            None => indent.to_string(),
        });
        style.separators[0] = ",".into();
    }
    if let Some(separators) = argument(2, "separators")? {
        let pair =
            separators.try_iter()?.map(|separator| separator.to_string()).collect::<Vec<_>>().try_into();
        style.separators =
            pair.map_err(|_| invalid(format!("tojson: expected two separators, found {separators}")))?;
    }
    style.sorts_keys = argument(3, "sort_keys")?.is_some_and(|flag| flag.is_true());
    named.assert_all_used()?;
    style.show(value, 0)
}

#[derive(Clone, Copy, PartialEq)]
enum Notation {
    Python,
    Json { is_ascii: bool },
}

struct Style {
    notation: Notation,
    indent: Option<String>,
    /// Between items, and after a key.
    separators: [String; 2],
    sorts_keys: bool,
}

impl Style {
    fn new(notation: Notation) -> Style {
        Style { notation, indent: None, separators: [", ".into(), ": ".into()], sorts_keys: false }
    }

    fn show(&self, value: &Value, depth: usize) -> Result<String, Error> {
        if depth > MAX_DEPTH {
            return Err(invalid(format!("a value is nested more than {MAX_DEPTH} deep")));
        }
        let is_json = self.notation != Notation::Python;
        Ok(match value.kind() {
            ValueKind::String => self.quoted(&value.to_string()),
            ValueKind::Number if !value.is_integer() => self.float(value.clone().try_into()?),
            ValueKind::Seq | ValueKind::Iterable => {
                self.bracketed(['[', ']'], value.try_iter()?.map(|item| self.show(&item, depth + 1)), depth)?
            }
            ValueKind::Map => {
                let mut keys: Vec<Value> = value.try_iter()?.collect();
                if self.sorts_keys {
                    keys.sort();
                }
                let entry = |key: &Value| {
                    let (name, item) =
                        (self.show(key, depth + 1)?, self.show(&value.get_item(key)?, depth + 1)?);
                    let name = if is_json && key.as_str().is_none() { self.quoted(&name) } else { name };
                    Ok([name, item].join(&self.separators[1]))
                };
                self.bracketed(['{', '}'], keys.iter().map(entry), depth)?
            }
            ValueKind::None if is_json => "null".into(),
            ValueKind::Bool if is_json => value.is_true().to_string(),
            kind if is_json && kind != ValueKind::Number => {
                return Err(invalid(format!("tojson: JSON has no form for a value that is {kind}")));
            }
            _ => value.to_string(),
        })
    }

    fn bracketed(
        &self,
        [open, close]: [char; 2],
        items: impl Iterator<Item = Result<String, Error>>,
        depth: usize,
    ) -> Result<String, Error> {
        let items = items.collect::<Result<Vec<_>, _>>()?;
        let indent = self.indent.as_ref().filter(|_| !items.is_empty());
        let line = |depth| indent.map_or(String::new(), |indent| format!("\n{}", indent.repeat(depth)));
        let (inner, outer) = (line(depth + 1), line(depth));
        Ok(format!("{open}{inner}{}{outer}{close}", items.join(&format!("{}{inner}", self.separators[0]))))
    }

    /// Python and Rust turn to an exponent at the same sizes, but Python gives it a sign and two digits.
    fn float(&self, x: f64) -> String {
        let text = format!("{x:?}");
        match (
            text.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))),
            self.notation,
        ) {
            (Some((digits, power)), _) => format!("{digits}e{power:+03}"),
            (None, Notation::Python) => text.to_lowercase(),
            (None, Notation::Json { .. }) => text.replace("inf", "Infinity"),
        }
    }

    fn quoted(&self, text: &str) -> String {
        let Notation::Json { is_ascii } = self.notation else { return python_string(text) };
        let json = serde_json::Value::from(text).to_string();
        if !is_ascii {
            return json;
        }
        let escaped = |unit: u16| match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => char::from(byte).to_string(),
            _ => format!("\\u{unit:04x}"),
        };
        json.encode_utf16().map(escaped).collect()
    }
}

/// Python's `repr`.
fn python_string(text: &str) -> String {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    let escaped = |c: char| match c {
        '\\' | '\n' | '\r' | '\t' => c.escape_default().to_string(),
        _ if c == quote => format!("\\{c}"),
        _ if c == ' ' || !(c.is_control() || c.is_whitespace()) => c.to_string(),
        ..='\u{ff}' => format!("\\x{:02x}", u32::from(c)),
        _ => format!("\\u{:04x}", u32::from(c)),
    };
    format!("{quote}{}{quote}", text.chars().map(escaped).collect::<String>())
}
