//! A checkpoint's JSON files, read so that an error names the file and the setting.

use std::fmt::Display;
use std::io::ErrorKind;
use std::path::Path;

use eggfuse_ir::Result;
use serde_json::{Map, Value};

use crate::weight_files::{cannot_read, refuse_lfs_pointer};

/// The text of a file without its byte-order mark, or `None` if there is no such file.
pub fn read_text(path: &Path) -> Result<Option<String>> {
    let text = match std::fs::read_to_string(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        text => text.map_err(|cause| cannot_read(path, cause))?,
    };
    refuse_lfs_pointer(&path.display().to_string(), text.as_bytes())?;
    Ok(Some(text.trim_start_matches('\u{feff}').to_owned()))
}

/// Python writes `Infinity`, `-Infinity` and `NaN`, which JSON lacks. As strings they do no harm in a setting that is not
/// read, and are refused by name in one that is.
fn quote_non_finite(json: &str) -> String {
    let mut quoted = String::with_capacity(json.len());
    let (mut rest, mut is_in_string, mut is_escaped) = (json, false, false);
    while let Some(next) = rest.chars().next() {
        let word =
            ["Infinity", "-Infinity", "NaN"].into_iter().find(|word| !is_in_string && rest.starts_with(word));
        match word {
            Some(word) => quoted.extend(["\"", word, "\""]),
            None => quoted.push(next),
        }
        rest = &rest[word.map_or(next.len_utf8(), str::len)..];
        is_in_string ^= next == '"' && !is_escaped;
        is_escaped = next == '\\' && !is_escaped;
    }
    quoted
}

/// A JSON object. A setting that is `null` counts as absent.
#[derive(Clone, Default)]
pub struct Settings {
    /// What comes before a key in a message: `config.json: rope_scaling.`
    place: String,
    values: Map<String, Value>,
}

impl Settings {
    pub fn new(place: impl Into<String>, values: Map<String, Value>) -> Settings {
        Settings { place: place.into(), values }
    }

    /// With those of `defaults` that it lacks. One that is `null` stays so only if it is `nullable`.
    pub(super) fn with_defaults(mut self, defaults: &Settings, nullable: &[&str]) -> Settings {
        self.values.retain(|key, value| !value.is_null() || nullable.contains(&&**key));
        for (key, value) in &defaults.values {
            self.values.entry(key).or_insert_with(|| value.clone());
        }
        self
    }

    pub(super) fn only(&self, is_kept: impl Fn(&str) -> bool) -> Settings {
        let kept = self.values.iter().filter(|(key, _)| is_kept(key));
        Settings::new(&self.place, kept.map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    /// Whether it is there, if only as `null`.
    pub(super) fn has(&self, key: &str) -> bool {
        self.values.contains_key(key)
    }

    /// `None` if there is no such file.
    pub fn read(path: &Path) -> Result<Option<Settings>> {
        let Some(text) = read_text(path)? else { return Ok(None) };
        let place = format!("{}: ", path.display());
        let values = serde_json::from_str(&quote_non_finite(&text))
            .map_err(|cause| format!("{place}expected a JSON object: {cause}"))?;
        Ok(Some(Settings { place, values }))
    }

    pub fn require(path: &Path) -> Result<Settings> {
        Settings::read(path)?.ok_or_else(|| cannot_read(path, ErrorKind::NotFound.into()))
    }

    /// The class that `architectures` names first.
    pub fn architecture(&self) -> Option<&str> {
        self.get("architectures")?.get(0)?.as_str()
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.values.get(key).filter(|value| !value.is_null())
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.values.keys().map(String::as_str)
    }

    /// The error for a setting that is not what is `expected`.
    pub fn refuse(&self, key: &str, expected: impl Display) -> String {
        let found = self.get(key).map_or("nothing".into(), Value::to_string);
        format!("{}{key}: expected {expected}, found {found:.200}", self.place)
    }

    /// The setting as `convert` reads it. Without a `default` it is required.
    pub fn value<'a, T>(
        &'a self,
        key: &str,
        default: Option<T>,
        expected: impl Display,
        convert: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<T, String> {
        self.get(key).map_or(default, convert).ok_or_else(|| self.refuse(key, expected))
    }

    pub fn flag(&self, key: &str, default: bool) -> Result<bool, String> {
        self.value(key, Some(default), "true or false", Value::as_bool)
    }

    pub fn size(&self, key: &str, default: impl Into<Option<usize>>) -> Result<usize, String> {
        self.value(key, default.into(), "a whole number from 1 to 2^31 - 1", |value| {
            whole_number(value).filter(|&size| size > 0)
        })
    }

    pub fn positive(&self, key: &str, default: impl Into<Option<f64>>) -> Result<f64, String> {
        self.value(key, default.into(), "a positive number", |value| value.as_f64().filter(|&x| x > 0.0))
    }

    pub(super) fn non_negative(&self, key: &str, default: f64) -> Result<f64, String> {
        self.value(key, Some(default), "a number that is not negative", |value| {
            value.as_f64().filter(|&x| x >= 0.0)
        })
    }

    pub(super) fn layers(&self, key: &str, default: usize) -> Result<usize, String> {
        /// Far past any real model, and few enough that a mistake is not met with a huge allocation.
        const MOST: usize = 1 << 12;
        Some(self.size(key, default)?)
            .filter(|&count| count <= MOST)
            .ok_or_else(|| self.refuse(key, format!("at most {MOST}")))
    }

    /// What the setting's word stands for in `choices`.
    pub fn choice<T: Copy>(&self, key: &str, default: Option<T>, choices: &[(&str, T)]) -> Result<T, String> {
        let words: Vec<_> = choices.iter().map(|&(word, _)| word).collect();
        self.value(key, default, format!("one of {}", words.join(", ")), |value| {
            choices.iter().find(|(word, _)| value == word).map(|&(_, meaning)| meaning)
        })
    }

    /// A nested object, which is empty if it is absent.
    pub fn object(&self, key: &str) -> Result<Settings, String> {
        let values = self.value(key, Some(Map::new()), "an object", |value| value.as_object().cloned())?;
        Ok(Settings { place: format!("{}{key}.", self.place), values })
    }
}

/// A number that a dimension can hold. Some tools write 4096 as `4096.0`.
pub(crate) fn whole_number(value: &Value) -> Option<usize> {
    value.as_f64().filter(|x| x.fract() == 0.0 && (0.0..=f64::from(i32::MAX)).contains(x)).map(|x| x as usize)
}
