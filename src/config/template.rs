//! Config strings with placeholders, and name patterns with wildcards.

use std::convert::Infallible;

use serde::Deserialize;
use wildmatch::WildMatch;

use crate::domain::{Loader, REDACTION_MASK};

pub const PLACEHOLDER_HINT: &str = "use {name}, {id} or {table}, or {{ for a brace";

/// Replaces each `{placeholder}` in `template` in one pass, so that a substituted value is never expanded.
/// `{{` and `}}` are escaped braces.
pub fn substitute_placeholders<E>(
    template: &str,
    mut resolve_placeholder: impl FnMut(&str) -> Result<String, E>,
) -> Result<String, E> {
    let mut output = String::new();
    let mut remainder = template;
    while let Some(brace_index) = remainder.find(['{', '}']) {
        output.push_str(&remainder[..brace_index]);
        let (brace, text_after_brace) = remainder[brace_index..].split_at(1);
        if brace == "{"
            && !text_after_brace.starts_with(brace)
            && let Some((placeholder, text_after_placeholder)) = text_after_brace.split_once('}')
        {
            output.push_str(&resolve_placeholder(placeholder)?);
            remainder = text_after_placeholder;
        } else {
            output.push_str(brace);
            remainder = text_after_brace.strip_prefix(brace).unwrap_or(text_after_brace);
        }
    }
    Ok(output + remainder)
}

/// The values of the `{name}`, `{id}` and `{table}` placeholders.
#[derive(Clone, Copy)]
pub struct TemplateVariables<'a> {
    pub name: &'a str,
    pub id: Option<&'a str>,
    pub table: Option<&'a str>,
}

impl<'a> TemplateVariables<'a> {
    pub fn from_loader(loader: &'a Loader) -> Self {
        Self { name: &loader.name, id: loader.key.id.as_deref(), table: loader.target_table.as_deref() }
    }

    fn get_value(self, placeholder: &str) -> Result<String, String> {
        let value = match placeholder {
            "name" => Some(self.name),
            "id" => self.id,
            "table" => self.table,
            _ => return Err(format!("unknown placeholder {{{placeholder}}}; {PLACEHOLDER_HINT}")),
        };
        value.map(String::from).ok_or_else(|| format!("the rule uses {{{placeholder}}}, and {} has none", self.name))
    }
}

/// A config string with placeholders for a loader's name, ID or table.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Template(String);

impl Template {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn has_placeholder(&self) -> bool {
        substitute_placeholders(&self.0, |_| Err(())).is_err()
    }

    pub fn expand_placeholders(&self, variables: TemplateVariables) -> Result<String, String> {
        substitute_placeholders(&self.0, |placeholder| variables.get_value(placeholder))
    }

    /// Returns the text before, between and after the placeholders. A segment may be empty.
    pub fn list_literal_segments(&self) -> Vec<String> {
        let Ok(text) = substitute_placeholders(&self.0, |_| Ok::<_, Infallible>("\0".into()));
        text.split('\0').map(String::from).collect()
    }

    /// Expands the placeholders and masks all literal text, which may be a secret. A one-letter option and `--`
    /// are too short to contain one.
    pub fn expand_redacted(&self, variables: TemplateVariables) -> Result<String, String> {
        if let [b'-', _] = self.0.as_bytes() {
            return Ok(self.0.clone());
        }
        let mut masks = self
            .list_literal_segments()
            .into_iter()
            .map(|segment| if segment.is_empty() { "" } else { REDACTION_MASK });
        let mut redacted_text = masks.next().unwrap_or_default().to_string();
        substitute_placeholders(&self.0, |placeholder| {
            redacted_text.extend([&variables.get_value(placeholder)?, masks.next().unwrap_or_default()]);
            Ok::<_, String>(String::new())
        })?;
        Ok(redacted_text)
    }
}

impl AsRef<str> for Template {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let template = Self(text);
        template.expand_placeholders(TemplateVariables { name: "", id: Some(""), table: Some("") })?;
        Ok(template)
    }
}

/// A case-insensitive name pattern with `*` and `?` wildcards.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "String")]
pub struct NamePattern {
    text: String,
    matcher: WildMatch,
}

impl NamePattern {
    pub fn get_text(&self) -> String {
        self.text.clone()
    }

    /// Returns the text before the first wildcard.
    pub fn get_literal_prefix(&self) -> &str {
        self.text.split(['*', '?']).next().unwrap_or_default()
    }

    /// Returns the only name that matches, if the pattern has no wildcard.
    pub fn get_literal_name(&self) -> Option<&str> {
        Some(self.get_literal_prefix()).filter(|prefix| prefix.len() == self.text.len())
    }

    pub fn matches_name(&self, name: &str) -> bool {
        self.matcher.matches(name)
    }
}

impl From<String> for NamePattern {
    fn from(text: String) -> Self {
        Self { matcher: WildMatch::new_case_insensitive(text.trim()), text: text.trim().into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn substituted_value_is_not_expanded_again() {
        let template = Template::try_from("{{x}} {name} {id}".to_string()).unwrap();
        let variables = TemplateVariables { name: "{id}", id: Some("7"), table: None };
        assert_eq!(template.expand_placeholders(variables).unwrap(), "{x} {id} 7");
    }

    #[test]
    fn errors_identify_unknown_placeholders_and_missing_values() {
        assert!(Template::try_from("{nmae}".to_string()).unwrap_err().contains("{nmae}"));
        let template = Template::try_from("{table}".to_string()).unwrap();
        let variables = TemplateVariables { name: "A", id: None, table: None };
        assert!(template.expand_placeholders(variables).unwrap_err().contains("A has none"));
    }
}
