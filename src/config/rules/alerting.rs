//! `[watch]`, `[[alert]]` and `[[report]]`: when a watcher sends notifications, and to which destinations.

use chrono::TimeDelta;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::mail::{build_address_error, parse_recipients, to_destination};
use super::webhook::SecretUrl;
use crate::config::duration::{deserialize_duration, deserialize_optional_duration};
use crate::config::template::NamePattern;
use crate::config::toml_text::deserialize_string_list;
use crate::domain::{Destination, Problem, ProblemKind, RowCounts, Severity, parse_duration};

/// The settings of `etltop watch`.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, default)]
pub struct WatchSettings {
    /// The interval between cycles.
    #[serde(deserialize_with = "deserialize_interval", rename = "every")]
    #[cfg_attr(test, schemars(with = "String"))]
    pub cycle_interval: TimeDelta,
    /// The interval between reminders, such as 1d, or `never`.
    #[serde(deserialize_with = "deserialize_reminder_interval")]
    #[cfg_attr(test, schemars(with = "String"))]
    #[serde(rename = "remind_every")]
    pub reminder_interval: TimeDelta,
    /// The time for which a source must be unreadable before that is an incident.
    #[serde(deserialize_with = "deserialize_duration")]
    #[cfg_attr(test, schemars(with = "String"))]
    #[serde(rename = "unreadable_for")]
    pub unreadable_source_timeout: TimeDelta,
    /// The timeout of one SMTP command or one HTTP request.
    #[serde(deserialize_with = "deserialize_interval")]
    #[cfg_attr(test, schemars(with = "String"))]
    pub send_timeout: TimeDelta,
    /// A URL that is requested after each successful cycle.
    pub heartbeat_url: Option<SecretUrl>,
}

impl Default for WatchSettings {
    fn default() -> Self {
        Self {
            cycle_interval: TimeDelta::seconds(30),
            reminder_interval: TimeDelta::days(1),
            unreadable_source_timeout: TimeDelta::minutes(2),
            send_timeout: TimeDelta::seconds(30),
            heartbeat_url: None,
        }
    }
}

fn deserialize_interval<'de, D: Deserializer<'de>>(deserializer: D) -> Result<TimeDelta, D::Error> {
    let duration = deserialize_duration(deserializer)?;
    if duration < TimeDelta::seconds(1) { Err(D::Error::custom("the minimum duration is 1s")) } else { Ok(duration) }
}

fn deserialize_reminder_interval<'de, D: Deserializer<'de>>(deserializer: D) -> Result<TimeDelta, D::Error> {
    let text = String::deserialize(deserializer)?;
    if text.trim().eq_ignore_ascii_case("never") {
        return Ok(TimeDelta::MAX);
    }
    let duration = parse_duration(&text).map_err(D::Error::custom)?;
    if duration.is_zero() {
        Err(D::Error::custom("the interval must not be 0; to disable reminders, specify \"never\""))
    } else {
        Ok(duration)
    }
}

fn deserialize_optional_reminder_interval<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<TimeDelta>, D::Error> {
    deserialize_reminder_interval(deserializer).map(Some)
}

/// Deserializes mail addresses and webhook names from a list, or a string separated by semicolons or commas.
fn deserialize_destinations<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Destination>, D::Error> {
    let text = deserialize_string_list(deserializer)?.join(";");
    // Without the replacement, `pager` in `pager, Ana <ana@x>` would be parsed as a surname.
    let (addresses, non_address_fragments) =
        parse_recipients(&if text.contains('"') { text } else { text.replace(',', ";") });
    if let Some(invalid_address) = non_address_fragments.iter().find(|fragment| fragment.contains('@')) {
        return Err(build_address_error(invalid_address));
    }
    let webhook_names =
        non_address_fragments.iter().flat_map(|fragment| fragment.split(',')).map(|name| name.trim().to_lowercase());
    Ok(addresses.iter().map(to_destination).chain(webhook_names.map(Destination)).collect())
}

fn deserialize_problem_kinds<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<ProblemKind>, D::Error> {
    let joined_names = deserialize_string_list(deserializer)?.join(",");
    let parse_kind =
        |name: &str| ProblemKind::deserialize(serde::de::value::StringDeserializer::new(name.trim().replace(' ', "_")));
    joined_names.split(',').filter(|name| !name.trim().is_empty()).map(parse_kind).collect()
}

/// An `[[alert]]` rule. Every matching rule adds its destinations; each setting comes from the first match.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct AlertRule {
    /// The position among the `[[alert]]` sections of the file, from 1.
    #[serde(skip)]
    pub number: usize,
    /// The `[[server]]` that this section applies to.
    pub server: Option<String>,
    /// A loader or process name, with `*` and `?` as wildcards.
    #[serde(rename = "match")]
    pub pattern: Option<NamePattern>,
    /// Match only these problem kinds.
    #[serde(default, deserialize_with = "deserialize_problem_kinds")]
    #[cfg_attr(test, schemars(with = "Vec<ProblemKind>", extend("type" = ["string", "array"])))]
    pub kinds: Vec<ProblemKind>,
    /// Match only problems of this severity.
    pub severity: Option<Severity>,
    /// Mail addresses and webhook names.
    #[serde(default, deserialize_with = "deserialize_destinations")]
    #[cfg_attr(test, schemars(with = "crate::config::toml_text::StringList"))]
    #[serde(rename = "to")]
    pub destinations: Vec<Destination>,
    /// Notify the loader's owners too.
    #[serde(rename = "owners")]
    pub should_notify_owners: Option<bool>,
    /// Notify only after this number of failures, consecutive or within 24 hours.
    #[serde(rename = "after_failures")]
    pub min_failure_count: Option<usize>,
    /// The threshold for rejected rows: a row count, or a percentage such as 2%.
    #[serde(rename = "rejects_over")]
    pub rejects_threshold: Option<RejectsThreshold>,
    /// The interval between reminders, such as 1d, or `never`.
    #[serde(default, deserialize_with = "deserialize_optional_reminder_interval")]
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    #[serde(rename = "remind_every")]
    pub reminder_interval: Option<TimeDelta>,
    /// The time after which a problem that is not acknowledged or muted is also sent to `escalate_to`, such as 30m.
    #[serde(default, deserialize_with = "deserialize_optional_duration", rename = "escalate_after")]
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    pub escalation_delay: Option<TimeDelta>,
    /// The mail addresses and webhook names to escalate to.
    #[serde(default, deserialize_with = "deserialize_destinations", rename = "escalate_to")]
    #[cfg_attr(test, schemars(with = "crate::config::toml_text::StringList"))]
    pub escalation_destinations: Vec<Destination>,
}

impl AlertRule {
    pub fn list_destinations(&self) -> impl Iterator<Item = &Destination> {
        self.destinations.iter().chain(&self.escalation_destinations)
    }

    /// Returns true if the rule applies to `problem`. Without `kinds` and `severity`, the default kinds match.
    pub fn matches_problem(&self, problem: &Problem, loader_name: &str) -> bool {
        let is_kind_selected = if self.kinds.is_empty() && self.severity.is_none() {
            problem.is_sent_by_default()
        } else {
            (self.kinds.is_empty() || self.kinds.contains(&problem.kind))
                && self.severity.is_none_or(|severity| severity == problem.severity)
        };
        is_kind_selected && self.matches_any_name([&problem.subject, loader_name])
    }

    /// Returns true if `pattern` is unset or matches one of `names`: a process name and its loader name.
    pub fn matches_any_name(&self, names: [&str; 2]) -> bool {
        self.pattern.as_ref().is_none_or(|pattern| names.iter().any(|name| pattern.matches_name(name)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(with = "String", inline))]
#[cfg_attr(test, schemars(extend("type" = ["string", "integer"])))]
#[serde(try_from = "toml::Value")]
pub enum RejectsThreshold {
    Rows(i64),
    Percent(f64),
}

impl RejectsThreshold {
    pub fn is_exceeded_by(self, row_counts: RowCounts) -> bool {
        match self {
            Self::Rows(row_count) => row_counts.get_rejected_count() > row_count,
            Self::Percent(percent) => row_counts.compute_rejected_percent() > percent,
        }
    }
}

impl TryFrom<toml::Value> for RejectsThreshold {
    type Error = &'static str;

    fn try_from(raw_value: toml::Value) -> Result<Self, Self::Error> {
        let text = raw_value.as_str().map_or_else(|| raw_value.to_string(), |raw_text| raw_text.trim().into());
        let threshold = match text.strip_suffix('%') {
            Some(percent) => {
                percent.trim().parse().ok().filter(|percent| (0.0..100.0).contains(percent)).map(Self::Percent)
            }
            None => text.parse().ok().filter(|row_count| *row_count >= 0).map(Self::Rows),
        };
        threshold.ok_or("`rejects_over` must be a row count such as 100, or a percentage such as \"2.5%\"")
    }
}

/// A `[[report]]` rule: sends an execution report after each run of the matching processes.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct ReportRule {
    /// The `[[server]]` that this section applies to.
    pub server: Option<String>,
    /// A loader or process name, with `*` and `?` as wildcards.
    #[serde(rename = "match")]
    pub pattern: NamePattern,
    /// The recipients. The default is the loader's owners.
    #[serde(default, deserialize_with = "deserialize_destinations")]
    #[cfg_attr(test, schemars(with = "crate::config::toml_text::StringList"))]
    #[serde(rename = "to")]
    pub destinations: Vec<Destination>,
    /// Omit the runs that succeeded.
    #[serde(default, rename = "only_trouble")]
    pub should_omit_successful: bool,
}
