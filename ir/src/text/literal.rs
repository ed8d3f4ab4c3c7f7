//! Numbers, strings, bytes and locations: how each is read, and beside it how it is written.

use std::fmt::{self, Display, Formatter, Write};

use bytes::Bytes;

use super::ast::At;
use super::lexer::is_word;
use super::{Read, TextError, VERSION};
use crate::{Attr, Elem, Location};

pub(super) fn check_version(digits: At<&str>) -> Read<()> {
    let at = digits.at;
    match integer(digits, 1)? {
        1..=VERSION => Ok(()),
        0 => Err(TextError::new(at, "IR versions start at 1")),
        newer => {
            let message = format!("this is IR version {newer}; this eggfuse reads up to version {VERSION}");
            Err(TextError::new(at, message))
        }
    }
}

/// `meaning`, if `word` is the one `expected`.
pub(super) fn keyword<T>(word: At<&str>, expected: &str, meaning: T) -> Read<T> {
    let mistake = || TextError::new(word.at, format!("expected `{expected}`, found `{}`", word.item));
    (word.item == expected).then_some(meaning).ok_or_else(mistake)
}

pub(super) fn integer<T: TryFrom<i128>>(digits: At<&str>, sign: i128) -> Read<T> {
    let value = digits.item.parse::<i128>().ok().and_then(|value| (sign * value).try_into().ok());
    value.ok_or_else(|| {
        TextError::new(digits.at, format!("this integer does not fit in {} bits", 8 * size_of::<T>()))
    })
}

const QUIET_NAN: u64 = 0x7ff8_0000_0000_0000;

pub(super) fn float(token: At<&str>) -> Read<f64> {
    let value = match token.item {
        "inf" => Some(f64::INFINITY),
        "nan" => Some(f64::from_bits(QUIET_NAN)),
        text => match text.strip_prefix("nan(0x").and_then(|rest| rest.strip_suffix(')')) {
            Some(bits) => u64::from_str_radix(bits, 16).ok().map(f64::from_bits).filter(|x| x.is_nan()),
            None => text.parse().ok().filter(|x: &f64| x.is_finite()),
        },
    };
    value.ok_or_else(|| TextError::new(token.at, "this float does not fit in 64 bits"))
}

/// The shortest spelling that reads back as the same bits.
fn write_float(f: &mut Formatter<'_>, value: f64) -> fmt::Result {
    let sign = if value.is_sign_negative() { "-" } else { "" };
    match value.abs().to_bits() {
        QUIET_NAN => write!(f, "{sign}nan"),
        bits if value.is_nan() => write!(f, "{sign}nan({bits:#x})"),
        _ => write!(f, "{value:?}"),
    }
}

fn hex_byte(digits: &[u8]) -> Option<u8> {
    let digit = |index: usize| char::from(*digits.get(index)?).to_digit(16);
    u8::try_from(digit(0)? * 16 + digit(1)?).ok()
}

pub(super) fn bytes(digits: At<&str>) -> Read<Bytes> {
    let bytes: Option<Bytes> = digits.item.as_bytes().chunks(2).map(hex_byte).collect();
    bytes.ok_or_else(|| TextError::new(digits.at, "expected two hexadecimal digits for each byte"))
}

pub(super) struct Hex<'a>(pub &'a [u8]);

impl Display for Hex<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

/// Reads a string in its quotes. The escapes are MLIR's.
pub(super) fn string(token: At<&str>) -> Read<String> {
    let mistake = |message| TextError::new(token.at, message);
    let mut rest = &token.item.as_bytes()[1..token.item.len() - 1];
    let mut text = Vec::with_capacity(rest.len());
    while !rest.is_empty() {
        let (byte, length) = match rest {
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', byte @ (b'"' | b'\\'), ..] => (*byte, 2),
            [b'\\', digits @ ..] => match hex_byte(digits) {
                Some(byte) => (byte, 3),
                None => {
                    return Err(mistake(
                        r#"expected `n`, `t`, `"`, `\` or two hexadecimal digits after `\`"#,
                    ));
                }
            },
            _ => (rest[0], 1),
        };
        text.push(byte);
        rest = &rest[length..];
    }
    String::from_utf8(text).map_err(|_| mistake("this string's escapes are not UTF-8"))
}

pub(super) fn maybe_quoted(token: At<&str>) -> Read<String> {
    if token.item.starts_with('"') { string(token) } else { Ok(token.item.to_owned()) }
}

pub(super) struct Quoted<'a>(pub &'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        for character in self.0.chars() {
            match character {
                '"' | '\\' => write!(f, "\\{character}")?,
                '\n' => f.write_str("\\n")?,
                '\t' => f.write_str("\\t")?,
                _ if character.is_control() => {
                    let mut bytes = [0; 4];
                    character
                        .encode_utf8(&mut bytes)
                        .bytes()
                        .try_for_each(|byte| write!(f, "\\{byte:02X}"))?;
                }
                _ => f.write_char(character)?,
            }
        }
        f.write_char('"')
    }
}

/// A symbol, quoted as `$"..."` if it could be taken for something else.
pub(crate) struct SymbolName<'a>(pub &'a str);

impl Display for SymbolName<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let reserved = matches!(self.0, "min" | "max" | "floordiv") || Elem::from_name(self.0).is_some();
        if is_word(self.0) && !reserved { f.write_str(self.0) } else { write!(f, "${}", Quoted(self.0)) }
    }
}

/// The items with commas between them.
pub(super) fn commas<T: Display>(items: impl IntoIterator<Item = T> + Clone) -> impl Display {
    fmt::from_fn(move |f| {
        let mut separator = "";
        let mut items = items.clone().into_iter();
        items.try_for_each(|item| write!(f, "{}{item}", std::mem::replace(&mut separator, ", ")))
    })
}

/// One `key = value` of a dictionary.
pub(super) fn entry(key: &str, value: impl Display) -> impl Display {
    fmt::from_fn(move |f| {
        if is_word(key) { write!(f, "{key} = {value}") } else { write!(f, "{} = {value}", Quoted(key)) }
    })
}

impl Display for Attr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Attr::Bool(value) => value.fmt(f),
            Attr::Int(dim) => dim.fmt(f),
            Attr::Float(bits) => write_float(f, f64::from_bits(*bits)),
            Attr::Str(text) => Quoted(text).fmt(f),
            Attr::Bytes(bytes) => write!(f, "hex\"{}\"", Hex(bytes)),
            Attr::List(items) => write!(f, "[{}]", commas(items.iter())),
        }
    }
}

/// ` loc(...)`, or nothing for `None`.
pub(super) fn trailing_location(loc: Option<&Location>) -> impl Display {
    fmt::from_fn(move |f| loc.map_or(Ok(()), |loc| write!(f, " loc({})", Place(loc))))
}

struct Place<'a>(&'a Location);

impl Display for Place<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.0 {
            Location::Unknown => f.write_str("unknown"),
            Location::Source { file, line, column } => write!(f, "{}:{line}:{column}", Quoted(file)),
            Location::Node(name) => Quoted(name).fmt(f),
            Location::Fused(parts) => write!(f, "fused[{}]", commas(parts.iter().map(Place))),
        }
    }
}
