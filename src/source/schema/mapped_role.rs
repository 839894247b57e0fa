//! Wraps a role's SELECT so that it returns every documented column and maps statuses to `RunState` names.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

use strum::VariantNames;

use super::role_columns::{ColumnType, RUN_ENDED_COLUMN, RoleColumns, get_role_columns};
use crate::config::{RoleSelect, RunDecoder, SourceRole};
use crate::db::{Connection, Dialect, Error, ErrorKind, Query, Result, Value};
use crate::domain::{RegistryTable, RunState, Step, find_closest_match, truncate_text};
use crate::source::poll_context::LockMode;

static UNTYPED_NULL_PATTERN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i)\bNULL\s+AS\s+(\w+)").expect("a valid pattern"));
const SAMPLE_ROW_COUNT: usize = 20;

#[derive(Clone, Debug)]
pub struct MappedRole {
    pub source_role: SourceRole,
    pub dialect: Dialect,
    pub decoder: RunDecoder,
    pub registry_table: Option<RegistryTable>,
    /// The quoted names of the referenced tables, with the primary table first.
    pub table_names: Vec<String>,
    /// The quoted column of the primary table that range filters use, if the SELECT aliases it directly.
    pub range_column: Option<String>,
    pub last_transfer_sql: Option<String>,
    /// True if the time column has a UTC offset.
    pub has_time_offset: bool,
    /// True if a count column is text, for which one invalid value would make a cast fail the entire query.
    pub has_text_counts: bool,
    pub has_run_end: bool,
    /// The status mapping that is not yet applied to the SQL. `None` once the SELECT is normalized.
    pending_state_mapping: Option<BTreeMap<String, RunState>>,
    blocking_sql: String,
    skip_locked_sql: String,
}

impl MappedRole {
    pub(crate) fn new(
        source_role: SourceRole,
        role_select: &RoleSelect,
        dialect: Dialect,
        [blocking_sql, skip_locked_sql]: [String; 2],
        table_names: Vec<String>,
    ) -> Self {
        let RoleColumns { definitions, time_column, .. } = get_role_columns(source_role);
        // SQL Server rejects an untyped NULL in CHECKSUM, and in comparisons with some time types.
        let add_type =
            |captures: &Captures| match definitions.iter().find(|(name, _)| name.eq_ignore_ascii_case(&captures[1])) {
                Some((name, column_type)) => format!("{} AS {name}", build_typed_null(*column_type, dialect)),
                None => captures[0].into(),
            };
        let normalize_sql = |sql: String| {
            let sql = UNTYPED_NULL_PATTERN.replace_all(&sql, add_type);
            format!("{}\n", sql.trim().trim_end_matches(';'))
        };
        let alias = format!("] AS {}", time_column.trim_start_matches("s.[").trim_end_matches(']'));
        let alias_split = blocking_sql.split_once(&alias).filter(|_| !time_column.is_empty());
        Self {
            source_role,
            dialect,
            decoder: role_select.decoder,
            registry_table: None,
            table_names,
            range_column: alias_split
                .and_then(|(sql_prefix, _)| sql_prefix.rsplit_once('['))
                .map(|(_, column)| format!("[{column}]")),
            last_transfer_sql: role_select.last_transfer_query.clone(),
            has_time_offset: false,
            has_text_counts: false,
            has_run_end: false,
            pending_state_mapping: Some(role_select.states_by_status.clone()),
            blocking_sql: normalize_sql(blocking_sql),
            skip_locked_sql: normalize_sql(skip_locked_sql),
        }
    }

    pub(crate) fn get_columns(&self) -> &'static RoleColumns {
        get_role_columns(self.source_role)
    }

    /// Returns the role's SELECT as a derived table with the alias `s`.
    pub fn build_from_clause(&self, lock_mode: LockMode) -> String {
        format!("({}) AS s", if lock_mode == LockMode::Wait { &self.blocking_sql } else { &self.skip_locked_sql })
    }

    fn wrap_sql(&mut self, build_wrapped_sql: impl Fn(&str) -> String) {
        (self.blocking_sql, self.skip_locked_sql) =
            (build_wrapped_sql(&self.blocking_sql), build_wrapped_sql(&self.skip_locked_sql));
    }

    /// Normalizes a built-in SELECT without querying the server, because such a SELECT aliases every column with AS.
    pub(crate) fn normalize_from_aliases(&mut self) {
        let tokens: Vec<_> = self.blocking_sql.split([' ', '\n', ',']).collect();
        let column_names: Vec<_> =
            tokens.array_windows().filter(|[token, _]| *token == "AS").map(|[_, alias]| alias.to_string()).collect();
        let has_column = |expected_name: &str| column_names.iter().any(|name| name == expected_name);
        let has_missing_columns = self.get_columns().definitions.iter().any(|(name, _)| !has_column(name));
        self.has_run_end = has_column(RUN_ENDED_COLUMN);
        if self
            .pending_state_mapping
            .as_ref()
            .is_some_and(|state_mapping| has_missing_columns || !state_mapping.is_empty())
        {
            self.normalize_columns(&column_names);
        }
        self.pending_state_mapping = None;
    }

    /// Validates and normalizes the columns of a custom SELECT from sample rows, unless already normalized.
    pub(crate) fn validate_columns(&mut self, connection: &mut dyn Connection) -> Result<()> {
        if self.pending_state_mapping.is_none() {
            return Ok(());
        }
        let (source_role, role_columns) = (self.source_role, self.get_columns());
        let build_error = |message: String| Error::new(ErrorKind::Failed, format!("role `{source_role}` {message}"));
        let select_sql = format!("s.* FROM {}", self.build_from_clause(LockMode::Skip));
        let sample_query = Query::new(self.dialect.build_limited_select(SAMPLE_ROW_COUNT, &select_sql));
        let (column_names, sample_rows) = connection.fetch_rows_with_column_names(&sample_query).map_err(|error| match error.kind {
            ErrorKind::Failed => build_error(format!("cannot be read: {error}; correct its `select`, which must be valid as a derived table (no WITH or ORDER BY)")),
            _ => error,
        })?;
        let column_names: Vec<_> = column_names.iter().map(|name| name.to_lowercase()).collect();
        let documented_names: Vec<_> = role_columns.definitions.iter().map(|(name, _)| *name).collect();
        let is_documented = |name: &str| {
            documented_names.contains(&name) || name == RUN_ENDED_COLUMN && !role_columns.time_column.is_empty()
        };
        if let Some(unknown_column) = column_names.iter().find(|name| !is_documented(name)) {
            let fix_hint = match find_closest_match(unknown_column, documented_names.iter().copied()) {
                Some(suggestion) => format!("did you mean `{suggestion}`?"),
                None => format!("remove it, or alias it with AS to one of {}", documented_names.join(", ")),
            };
            return Err(build_error(format!("returns an unknown column `{unknown_column}`; {fix_hint}")));
        }
        let has_column = |expected_name: &str| column_names.iter().any(|name| name == expected_name);
        let build_missing_column_error = |column_list_text: &str| {
            Err(build_error(format!("returns no column {column_list_text}; add that alias with AS to its `select`")))
        };
        if let Some(missing_column) = role_columns.required_names.iter().find(|name| !has_column(name)) {
            return build_missing_column_error(&format!("`{missing_column}`"));
        }
        if source_role == SourceRole::Watermarks && !has_column("window_end") && !has_column("mark") {
            return build_missing_column_error("`mark` or `window_end`");
        }
        for (index, name) in column_names.iter().enumerate() {
            let values: Vec<_> =
                sample_rows.iter().map(|row| &row[index]).filter(|value| **value != Value::Null).collect();
            let has_text_values = values.iter().any(|value| matches!(value, Value::Text(_)));
            let is_range_column = role_columns.time_column == format!("s.[{name}]");
            let build_type_error = |expected_type: &str, fix_hint: &str| {
                let example_value = truncate_text(&values[0].to_text().unwrap_or_default(), 40).into_owned();
                Err(build_error(format!(
                    "returns `{name}` as `{example_value}`, which is not {expected_type}; {fix_hint}"
                )))
            };
            let definition = role_columns.definitions.iter().find(|(documented_name, _)| documented_name == name);
            match definition.map(|(_, column_type)| *column_type) {
                _ if values.is_empty() => {}
                Some(ColumnType::Time)
                    if values.iter().all(|value| value.to_time().is_err())
                        || is_range_column && has_text_values && self.dialect == Dialect::TSql =>
                {
                    return build_type_error("a datetime", "convert it in `select` with TRY_CONVERT(datetime2, …)");
                }
                Some(ColumnType::Count | ColumnType::Number)
                    if values.len() > 1 && values.iter().all(|value| value.to_real().is_err()) =>
                {
                    return build_type_error("a number", "convert it in `select`, or remove it");
                }
                Some(ColumnType::Count) => self.has_text_counts |= has_text_values,
                _ => self.has_time_offset |= is_range_column && matches!(values[0], Value::ZonedTime(_)),
            }
        }
        self.has_run_end = has_column(RUN_ENDED_COLUMN);
        self.normalize_columns(&column_names);
        Ok(())
    }

    fn normalize_columns(&mut self, column_names: &[String]) {
        let (dialect, state_mapping) = (self.dialect, self.pending_state_mapping.take().unwrap_or_default());
        let has_column = |expected_name: &str| column_names.iter().any(|name| name == expected_name);
        let is_history_role = matches!(self.source_role, SourceRole::Runs | SourceRole::Steps);
        let build_column_sql = |(name, column_type): &(&str, ColumnType)| {
            let expression = match (*name, column_type) {
                ("state", _) if has_column("state") => build_state_mapping_sql(dialect, &state_mapping),
                // Some sites store year 1900 or 9999 for a step that has not ended.
                ("state", _) if has_column("ended") => {
                    format!(
                        "CASE WHEN {} THEN 'running' ELSE 'ended' END",
                        dialect.build_undated_predicate("u.[ended]")
                    )
                }
                ("state", _) => "'ended'".into(),
                _ if has_column(name) => format!("u.[{name}]"),
                ("name", _) if is_history_role && !has_column("object") => "u.[process]".into(),
                _ => build_typed_null(*column_type, dialect),
            };
            format!("{expression} AS [{name}]")
        };
        let run_end_column = self.has_run_end.then(|| format!("u.[{RUN_ENDED_COLUMN}]"));
        let column_expressions: Vec<_> =
            self.get_columns().definitions.iter().map(build_column_sql).chain(run_end_column).collect();
        self.wrap_sql(|sql| format!("SELECT {} FROM ({sql}) AS u", column_expressions.join(", ")));
    }

    /// Returns this steps role combined with one run-level row for each run in `runs_role`.
    pub(crate) fn with_runs(mut self, runs_role: &Self) -> Self {
        self.has_text_counts |= runs_role.has_text_counts;
        let build_select = |role: &Self, lock_mode| {
            let is_runs_role = role.source_role == SourceRole::Runs;
            let mut column_expressions = Vec::new();
            for (name, column_type) in role.get_columns().definitions {
                let mut expression = if *name == "name" && is_runs_role {
                    format!("'{}'", Step::RUN_LEVEL_NAME)
                } else {
                    format!("s.[{name}]")
                };
                if *column_type == ColumnType::Text || *column_type == ColumnType::Count && self.has_text_counts {
                    expression = self.dialect.build_cast(&expression, "nvarchar(400)");
                }
                column_expressions.push(format!("{expression} AS [{name}]"));
            }
            if self.has_run_end {
                let end_column = if is_runs_role { "ended" } else { RUN_ENDED_COLUMN };
                column_expressions.push(format!("s.[{end_column}] AS [{RUN_ENDED_COLUMN}]"));
            }
            format!("SELECT {} FROM {}", column_expressions.join(", "), role.build_from_clause(lock_mode))
        };
        let [blocking_sql, skip_locked_sql] = [LockMode::Wait, LockMode::Skip].map(|lock_mode| {
            format!("{} UNION ALL {}", build_select(&self, lock_mode), build_select(runs_role, lock_mode))
        });
        Self { blocking_sql, skip_locked_sql, ..self }
    }

    /// Restricts the role to rows whose name matches `pattern`, with or without a schema prefix.
    pub(crate) fn apply_name_filter(&mut self, pattern: &str) {
        let conditions = [pattern.into(), format!("*.{pattern}")]
            .map(|like_pattern: String| self.dialect.build_like_predicate("m.[name]", &like_pattern));
        self.wrap_sql(|sql| format!("SELECT m.* FROM ({sql}) AS m WHERE {}", conditions.join(" OR ")));
    }
}

/// Returns the expression that maps statuses to states. Unmapped statuses pass through, so that they can be reported.
fn build_state_mapping_sql(dialect: Dialect, state_mapping: &BTreeMap<String, RunState>) -> String {
    let status_expression =
        format!("COALESCE(LTRIM(RTRIM({})), 'NULL')", dialect.build_cast("u.[state]", "nvarchar(200)"));
    let mut mapping_entries: Vec<_> = state_mapping.iter().collect();
    mapping_entries.sort_by_key(|(status, _)| (status.contains(['*', '%', '?']), std::cmp::Reverse(status.len())));
    let when_clauses = mapping_entries.iter().map(|(status, state)| {
        let predicate = dialect.build_like_predicate(&status_expression, status.trim());
        format!("WHEN {predicate} THEN '{}'", <&str>::from(*state))
    });
    // A status that is the name of a state needs no mapping. `Unknown` is not the name of a known outcome.
    let state_names: Vec<_> = RunState::VARIANTS.iter().copied().filter(|name| *name != "unknown").collect();
    let lowercase_status = format!("LOWER({status_expression})");
    let state_name_clause =
        format!("WHEN {lowercase_status} IN ('{}') THEN {lowercase_status}", state_names.join("', '"));
    let when_clauses = when_clauses.chain([state_name_clause]).collect::<Vec<_>>().join(" ");
    format!("CASE {when_clauses} ELSE {status_expression} END")
}

fn build_typed_null(column_type: ColumnType, dialect: Dialect) -> String {
    let sql_type = match column_type {
        ColumnType::Time => "datetime",
        ColumnType::Count | ColumnType::Number => "bigint",
        ColumnType::Text | ColumnType::LongText => "nvarchar(1)",
    };
    dialect.build_cast("NULL", sql_type)
}
