//! Declarative source definitions: one SELECT for each role of a source (`docs/sources.md`).

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::toml_text::{TomlText, deserialize_string_list};
use crate::domain::{RunState, Zone, sanitize_line};

macro_rules! embed_presets {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../config/presets/", $name, ".toml")))),*] };
}

const BUILT_IN_PRESETS: [(&str, &str); 10] = embed_presets![
    "tb_loaders",
    "admin_run",
    "package_log",
    "increments",
    "agent",
    "ssisdb",
    "command_log",
    "procfwk",
    "lineage",
    "sysssislog"
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumIter)]
#[strum(serialize_all = "snake_case")]
pub enum SourceRole {
    Loaders,
    Runs,
    Steps,
    Errors,
    Watermarks,
    Intervals,
    Changes,
    JobHistory,
    RunningJobs,
    Schedules,
    JobOutcomes,
    Events,
    Dependencies,
    JobCommands,
}

impl SourceRole {
    /// Returns true if the role only supplements another role and cannot form a source alone.
    pub fn is_auxiliary(self) -> bool {
        matches!(self, Self::RunningJobs | Self::Schedules | Self::JobOutcomes | Self::JobCommands)
    }
}

/// A source: a set of audit tables, with one SELECT for each role.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, default)]
pub struct Preset {
    /// The name of the source.
    pub name: String,
    /// A built-in preset is enabled only if its tables exist, and its SELECTs need no validation.
    #[serde(skip)]
    pub is_built_in: bool,
    /// The name of the built-in preset that this source extends.
    #[serde(rename = "preset")]
    base_preset_name: Option<String>,
    /// The `[[server]]` that this section applies to.
    pub server: Option<String>,
    /// The database that contains the tables, if it is not the connection's database.
    pub database: Option<String>,
    /// An IANA name such as Europe/London, or an offset such as +01:00.
    #[serde(skip_serializing)]
    pub timezone: Option<Zone>,
    /// A SQL batch whose rows, if any, describe the data that is hidden from this login.
    #[serde(rename = "caveat")]
    pub visibility_query: Option<String>,
    /// The statements that `doctor` prints to grant `{login}` access to all of the data.
    #[serde(rename = "grant")]
    pub grant_statements: Option<String>,
    loaders: Option<RoleSelect>,
    runs: Option<RoleSelect>,
    steps: Option<RoleSelect>,
    errors: Option<RoleSelect>,
    watermarks: Option<RoleSelect>,
    intervals: Option<RoleSelect>,
    changes: Option<RoleSelect>,
    job_history: Option<RoleSelect>,
    running_jobs: Option<RoleSelect>,
    schedules: Option<RoleSelect>,
    job_outcomes: Option<RoleSelect>,
    events: Option<RoleSelect>,
    dependencies: Option<RoleSelect>,
    job_commands: Option<RoleSelect>,
}

/// The query for one role of a source.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, default)]
pub struct RoleSelect {
    /// The table that `{table}` and `{Column}` refer to.
    pub table: Option<String>,
    /// A SELECT with the documented column names. Of several, the first whose tables and columns exist is used.
    #[serde(deserialize_with = "deserialize_string_list")]
    #[cfg_attr(test, schemars(with = "crate::config::toml_text::StringList"))]
    #[serde(rename = "select")]
    pub queries: Vec<String>,
    /// Describes the data that is missing if the tables are inaccessible. If set, that is a note, not an error.
    #[serde(rename = "without")]
    pub unavailable_note: Option<String>,
    /// How step rows are grouped into runs.
    pub decoder: RunDecoder,
    /// Maps each status value of the table to a run state.
    #[serde(rename = "states")]
    pub states_by_status: BTreeMap<String, RunState>,
    #[serde(rename = "write")]
    pub writable_columns: Option<WritableColumns>,
    /// For `changes`: a pattern for the names of the monitored tables.
    #[serde(rename = "pattern")]
    pub table_pattern: Option<String>,
    /// For `changes`: a SELECT of the time of the last transfer.
    #[serde(rename = "last_transfer")]
    pub last_transfer_query: Option<String>,
}

/// Selects how step rows are grouped into runs, for logic that is impractical in SQL.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunDecoder {
    /// Each run ID is one run, which succeeds or fails as a unit.
    #[default]
    Steps,
    /// Each step succeeds or fails independently.
    Files,
    /// Like `Files`, but a file is also logged as failed after an earlier error in its execution.
    Executions,
    /// Run IDs may be reused, and a retry closes the preceding attempts.
    InferRuns,
}

/// The columns through which a loader table is edited, and their limits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct WritableColumns {
    /// The column of the loader name.
    #[serde(rename = "name")]
    pub name_column: String,
    /// The column of the max interval.
    #[serde(rename = "maximum")]
    pub max_interval_column: String,
    /// The column of the loader ID.
    #[serde(rename = "id")]
    pub id_column: Option<String>,
    /// The column that counts max interval changes.
    #[serde(rename = "counter")]
    pub counter_column: Option<String>,
    /// The column of the owners' addresses.
    #[serde(rename = "owners")]
    pub owners_column: Option<String>,
    /// The column of the target table.
    #[serde(rename = "target")]
    pub target_column: Option<String>,
    /// The column of the date on which the loader was added.
    #[serde(rename = "added")]
    pub date_added_column: Option<String>,
    /// The maximum value of the integer columns.
    #[serde(rename = "largest")]
    pub max_integer: i64,
    /// The maximum length of `name`, in characters.
    #[serde(rename = "longest_name")]
    pub max_name_length: usize,
    /// The maximum length of `owners`, in characters.
    #[serde(rename = "longest_owners")]
    pub max_owners_length: usize,
}

/// Expands to an array of each role and its field of `$preset`, which may start with `&` or `&mut`.
macro_rules! list_role_fields {
    ($($preset:tt)+) => {
        [
            (SourceRole::Loaders, $($preset)+.loaders),
            (SourceRole::Runs, $($preset)+.runs),
            (SourceRole::Steps, $($preset)+.steps),
            (SourceRole::Errors, $($preset)+.errors),
            (SourceRole::Watermarks, $($preset)+.watermarks),
            (SourceRole::Intervals, $($preset)+.intervals),
            (SourceRole::Changes, $($preset)+.changes),
            (SourceRole::JobHistory, $($preset)+.job_history),
            (SourceRole::RunningJobs, $($preset)+.running_jobs),
            (SourceRole::Schedules, $($preset)+.schedules),
            (SourceRole::JobOutcomes, $($preset)+.job_outcomes),
            (SourceRole::Events, $($preset)+.events),
            (SourceRole::Dependencies, $($preset)+.dependencies),
            (SourceRole::JobCommands, $($preset)+.job_commands),
        ]
    };
}

impl Preset {
    pub fn list_roles(&self) -> impl Iterator<Item = (SourceRole, &RoleSelect)> {
        list_role_fields!(&self).into_iter().filter_map(|(role, select)| Some((role, select.as_ref()?)))
    }

    /// Fills the unset fields of a user-defined source from its base preset, and validates the result.
    pub(super) fn apply_base_preset(&mut self, built_in_presets: &[Self]) -> Result<(), String> {
        if let Some(name) = self.base_preset_name.take() {
            let base_preset = built_in_presets.iter().find(|preset| preset.name.eq_ignore_ascii_case(&name));
            let Some(base_preset) = base_preset.cloned() else {
                let names: Vec<_> = built_in_presets.iter().map(|preset| preset.name.as_str()).collect();
                return Err(format!("no preset is named `{name}`; use one of {}", names.join(", ")));
            };
            let role_pairs = list_role_fields!(&mut self).into_iter().zip(list_role_fields!(base_preset));
            for ((role, custom_select), (_, base_select)) in role_pairs {
                *custom_select = match (custom_select.take(), base_select) {
                    (Some(custom_select), Some(base_select)) if custom_select.queries.is_empty() => {
                        if (RoleSelect { table: None, ..custom_select.clone() }) != RoleSelect::default() {
                            return Err(format!(
                                "the {role} of preset `{name}` can override `table`; any other key needs a `select` too"
                            ));
                        }
                        Some(RoleSelect { table: custom_select.table.or(base_select.table.clone()), ..base_select })
                    }
                    (custom_select, base_select) => custom_select.or(base_select),
                };
            }
            if self.name.is_empty() {
                self.name = base_preset.name;
            }
            self.database = self.database.take().or(base_preset.database);
            self.timezone = self.timezone.or(base_preset.timezone);
            self.visibility_query = self.visibility_query.take().or(base_preset.visibility_query);
            self.grant_statements = self.grant_statements.take().or(base_preset.grant_statements);
        }
        self.name = sanitize_line(self.name.trim()).into();
        self.find_validation_error().map_or(Ok(()), Err)
    }

    fn find_validation_error(&self) -> Option<String> {
        use SourceRole::{Changes, Errors, Events, JobHistory, Loaders, Runs, Steps};
        let name = &self.name;
        let has_any_role = |roles: &&[SourceRole]| self.list_roles().any(|(role, _)| roles.contains(&role));
        let history_role_groups = [&[Runs, Steps, Errors][..], &[JobHistory], &[Events]];
        if name.is_empty() {
            return Some("a source needs a `name`".into());
        } else if self.list_roles().all(|(role, _)| role.is_auxiliary()) {
            return Some(format!(
                "source `{name}` defines no role; add a section such as [source.runs] or [source.steps]"
            ));
        } else if history_role_groups.into_iter().filter(has_any_role).count() > 1 {
            return Some(format!(
                "source `{name}` has two kinds of run history; define a separate source for each kind"
            ));
        }
        self.list_roles().find_map(|(role, select)| {
            let (is_changes_role, can_have_states) = (role == Changes, matches!(role, Runs | Steps));
            let unsupported_keys = [
                ("states", !select.states_by_status.is_empty() && !can_have_states),
                ("decoder", select.decoder != RunDecoder::default() && !can_have_states),
                ("write", select.writable_columns.is_some() && role != Loaders),
                ("pattern", select.table_pattern.is_some() && !is_changes_role),
                ("last_transfer", select.last_transfer_query.is_some() && !is_changes_role),
            ];
            let missing_keys = [
                ("select", select.queries.is_empty() && !is_changes_role),
                ("table", select.table.is_none() && select.writable_columns.is_some()),
                ("pattern", is_changes_role && select.table_pattern.is_none()),
                ("last_transfer", is_changes_role && select.last_transfer_query.is_none()),
            ];
            let format_violation = |requirement: &str, keys: &[(&str, bool)]| {
                let (key, _) = keys.iter().find(|(_, is_violated)| *is_violated)?;
                Some(format!("the {role} of source `{name}` {requirement} `{key}`"))
            };
            format_violation("does not accept", &unsupported_keys).or_else(|| format_violation("needs", &missing_keys))
        })
    }
}

pub fn load_built_in_presets() -> Result<Vec<Preset>> {
    let parse_preset = |(name, text)| Ok(Preset { is_built_in: true, ..TomlText::new(name, text).parse_toml()? });
    BUILT_IN_PRESETS.into_iter().map(parse_preset).collect()
}
