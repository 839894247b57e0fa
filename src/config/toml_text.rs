//! Parses TOML files, and reports errors with their file name and line number.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_with::{DeserializeAs, OneOrMany, Same};
use toml::Spanned;

use crate::domain::find_closest_match;

const MAX_FILE_BYTES: u64 = 4 << 20;

/// The text of a TOML file, and the name that identifies it in errors.
pub struct TomlText {
    file_name: String,
    text: String,
}

impl TomlText {
    pub fn new(file_name: impl Into<String>, text: impl Into<String>) -> Self {
        Self { file_name: file_name.into(), text: text.into() }
    }

    pub fn read_file(path: &Path) -> Result<Self> {
        let file_name = path.display().to_string();
        let mut text = String::new();
        let file = File::open(path).with_context(|| format!("cannot read {file_name}"))?;
        let read_result = file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text);
        let byte_count = read_result.with_context(|| format!("cannot read {file_name} as UTF-8 text"))?;
        ensure!(byte_count as u64 <= MAX_FILE_BYTES, "{file_name} is larger than the limit of 4 MiB; check the path");
        Ok(Self { file_name, text })
    }

    pub fn parse_toml<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|error| {
            self.build_error_at(error.span().map_or(0, |span| span.start), &add_fix_hint(error.message()))
        })
    }

    /// Builds an error with the file name and the line number of `offset`. The line is not quoted, because it
    /// may contain a password.
    pub fn build_error_at(&self, offset: usize, message: &str) -> anyhow::Error {
        let line_number = 1 + self.text.get(..offset).unwrap_or(&self.text).matches('\n').count();
        anyhow!("{}, line {line_number}: {message}", self.file_name)
    }
}

/// Adds a fix hint to the parser's most common errors: unknown names, invalid escapes and a string in place of an array.
fn add_fix_hint(message: &str) -> String {
    if message == "invalid type: map, expected a sequence" {
        return "this section can repeat, so it needs double brackets, as in [[server]]".into();
    }
    // The string is omitted, because it may be a command line or a URL with a password.
    if message.starts_with("invalid type: string")
        && let Some((_, expected_type)) = message.rsplit_once(", expected ")
    {
        return format!("expected {}, not a string", expected_type.replace("a sequence", "an array"));
    }
    let mut quoted_names = message.split('`').skip(1).step_by(2);
    if (message.starts_with("unknown field") || message.starts_with("unknown variant"))
        && let Some(unknown_name) = quoted_names.next()
    {
        let item_kind = if message.starts_with("unknown field") { "key" } else { "value" };
        let valid_names: Vec<_> = quoted_names.collect();
        return match find_closest_match(unknown_name, valid_names.iter().copied()) {
            Some(suggestion) => format!("unknown {item_kind} `{unknown_name}`; did you mean `{suggestion}`?"),
            None => format!("unknown {item_kind} `{unknown_name}`; use one of {}", valid_names.join(", ")),
        };
    }
    if message.contains("escape") || message.contains("unicode") {
        return format!("{message}; enclose a string with backslashes in single quotes, such as 'etl01\\PROD'");
    }
    message.into()
}

/// A table of a TOML file, and the byte offset at which it starts.
#[derive(Debug, Deserialize)]
#[serde(from = "Spanned<T>")]
pub struct Section<T> {
    pub offset: usize,
    pub value: T,
}

impl<T> From<Spanned<T>> for Section<T> {
    fn from(table: Spanned<T>) -> Self {
        Self { offset: table.span().start, value: table.into_inner() }
    }
}

/// A list of strings that may also be written as a single string.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct StringList(#[serde(deserialize_with = "deserialize_string_list")] pub Vec<String>);

pub fn deserialize_string_list<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    // The `serde_with` error spans three lines and names Rust types, so a shorter message replaces it.
    OneOrMany::<Same>::deserialize_as(deserializer)
        .map_err(|_| D::Error::custom("expected a quoted string or an array of quoted strings"))
}
