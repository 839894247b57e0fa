//! Discovers the tables of each preset, in any schema and letter case, and maps them to source roles.

use std::collections::BTreeMap;
use std::convert::Infallible;

use super::mapped_role::MappedRole;
use super::table_schema::{SchemaMismatch, TableSchema, list_placeholders};
use crate::config::{Preset, RoleSelect, SourceRole, substitute_placeholders};
use crate::db::{Connection, Dialect, Error, ErrorKind, Result, quote_identifier};
use crate::domain::{Id, RegistryTable, RunState, Zone};

/// Reads the server's write statistics for the heap or clustered index of each table.
const USAGE_STATISTICS_SQL: &str = include_str!("changed_tables.sql");

/// A preset mapped to the tables of one database. A role is absent if its table is missing, and is an
/// error if the table does not match the role.
#[derive(Clone, Debug)]
pub struct SourceMapping {
    pub name: String,
    pub is_built_in: bool,
    pub roles: BTreeMap<SourceRole, Result<MappedRole>>,
    /// Describes the features that are unavailable because a table is missing.
    pub warnings: Vec<String>,
    pub visibility_sql: Option<String>,
    /// Part of the key of the persisted summaries and runs. See `compute_fingerprint`.
    pub fingerprint: Id,
    time_zone: Option<Zone>,
}

impl SourceMapping {
    pub fn has_role(&self, source_role: SourceRole) -> bool {
        self.roles.contains_key(&source_role)
    }

    pub fn get_role(&self, source_role: SourceRole) -> Result<Option<&MappedRole>> {
        self.roles.get(&source_role).map(|role_result| role_result.as_ref().map_err(Clone::clone)).transpose()
    }

    /// Returns the role that supplies step rows, combined with the runs role if both exist.
    pub fn get_steps_role(&self) -> Result<Option<MappedRole>> {
        Ok(match (self.get_role(SourceRole::Steps)?, self.get_role(SourceRole::Runs)?) {
            (Some(steps_role), Some(runs_role)) => Some(steps_role.clone().with_runs(runs_role)),
            (steps_role, runs_role) => steps_role.or(runs_role).cloned(),
        })
    }

    pub fn is_discovered(&self) -> bool {
        self.roles.keys().any(|source_role| !source_role.is_auxiliary())
    }

    /// Returns the time zone of the source if it is not the server's. Times with an offset use UTC.
    pub fn get_time_zone(&self) -> Option<Zone> {
        self.time_zone.or_else(|| self.roles.values().flatten().any(|role| role.has_time_offset).then_some(Zone::UTC))
    }

    /// Validates each role and replaces an invalid one with its error. Call this before the first read.
    pub fn validate_roles(&mut self, connection: &mut dyn Connection) -> Result<()> {
        for role_result in self.roles.values_mut() {
            match role_result.as_mut().map_or(Ok(()), |role| role.validate_columns(connection)) {
                Err(error) if error.is_permanent_error() => *role_result = Err(error),
                result => result?,
            }
        }
        Ok(())
    }
}

/// Returns the primary table of `role_select`, then the tables that its SQL references as `{schema.table}`.
pub fn list_referenced_tables(preset: &Preset, role_select: &RoleSelect) -> Vec<TableSchema> {
    let qualified_names = role_select
        .queries
        .iter()
        .flat_map(|sql| list_placeholders(sql))
        .filter(|placeholder| placeholder.contains('.'));
    role_select.table.iter().cloned().chain(qualified_names).map(|name| TableSchema::from_name(&name, preset)).collect()
}

pub fn list_table_names(presets: &[Preset]) -> BTreeMap<Option<String>, Vec<String>> {
    let mut names_by_database = BTreeMap::<_, Vec<_>>::new();
    for preset in presets {
        for table in preset.list_roles().flat_map(|(_, role_select)| list_referenced_tables(preset, role_select)) {
            let table_names = names_by_database.entry(table.database).or_default();
            if !table_names.contains(&table.name.to_lowercase()) {
                table_names.push(table.name.to_lowercase());
            }
        }
    }
    names_by_database
}

/// Maps every preset, including those whose tables are missing.
pub fn map_presets(connection: &mut dyn Connection, presets: &[Preset]) -> Result<Vec<SourceMapping>> {
    let (names_by_database, dialect) = (list_table_names(presets), connection.get_dialect());
    let mut columns_by_table = BTreeMap::<_, Vec<String>>::new();
    if !names_by_database.is_empty() {
        connection.for_each_row(&dialect.build_columns_query(&names_by_database), &mut |row| {
            let get_text = |index: usize| row[index].to_text().map(String::from);
            let table_key = (get_text(0), get_text(1), get_text(2).unwrap_or_default());
            columns_by_table.entry(table_key).or_default().extend(get_text(3));
        })?;
    }
    let tables: Vec<_> = columns_by_table
        .into_iter()
        .map(|((database, schema, name), columns)| TableSchema { database, schema, name, columns })
        .collect();
    Ok(presets.iter().map(|preset| map_preset(preset, &tables, dialect)).collect())
}

/// Returns the custom sources, and the built-in presets whose tables exist in the database.
pub fn discover_sources(connection: &mut dyn Connection, presets: &[Preset]) -> Result<Vec<SourceMapping>> {
    Ok(map_presets(connection, presets)?.into_iter().filter(SourceMapping::is_discovered).collect())
}

/// Maps and validates `preset`, so that it can be read.
pub fn build_validated_mapping(connection: &mut dyn Connection, preset: &Preset) -> Result<SourceMapping> {
    let mut mapping = map_presets(connection, std::slice::from_ref(preset))?.remove(0);
    mapping.validate_roles(connection).map(|()| mapping)
}

pub fn build_no_sources_error() -> Error {
    let message = "cannot see any audit table with a preset, such as tb_Loaders, admin_run or PackageLog; \
                   check the database (-d) and this login's permissions; \
                   `etltop init` detects custom audit tables, and `etltop schema audit` prints the SQL to create them";
    Error::new(ErrorKind::Failed, message)
}

/// Hashes the definitions of the runs and steps roles of `preset`, so that editing either role discards the
/// summaries and runs that were persisted for the preset.
///
/// The hashed bytes are a persisted format: any change to them orphans every user's stored data. They are the
/// `Debug` text of `table`, `select` and `states`. The state names are literals, so a variant can be renamed.
fn compute_fingerprint(preset: &Preset) -> Id {
    let get_persisted_name = |state: &RunState| match state {
        RunState::Failed => "Failed",
        RunState::SuspectedDead => "SuspectedDead",
        RunState::Incomplete => "Incomplete",
        RunState::Running => "Running",
        RunState::Cancelled => "Cancelled",
        RunState::Rejects => "Rejects",
        RunState::Unknown => "Unknown",
        RunState::Ended => "Ended",
        RunState::Succeeded => "Succeeded",
    };
    let history_roles =
        preset.list_roles().filter(|(source_role, _)| matches!(source_role, SourceRole::Runs | SourceRole::Steps));
    history_roles.fold(Id::from_bytes(preset.database.as_deref().unwrap_or_default()), |id, (_, role_select)| {
        let state_entries: Vec<_> = role_select
            .states_by_status
            .iter()
            .map(|(status, state)| format!("{status:?}: {}", get_persisted_name(state)))
            .collect();
        id.with_bytes(format!("{:?}{:?}{{{}}}", role_select.table, role_select.queries, state_entries.join(", ")))
    })
}

pub fn map_preset(preset: &Preset, tables: &[TableSchema], dialect: Dialect) -> SourceMapping {
    let (mut roles, mut warnings, mut first_missing_table) = (BTreeMap::new(), Vec::new(), None);
    for (source_role, role_select) in preset.list_roles() {
        let primary_table =
            list_referenced_tables(preset, role_select).into_iter().next().filter(|_| preset.is_built_in);
        let is_absent =
            primary_table.is_some_and(|expected_table| match expected_table.find_matching_table(tables, dialect) {
                Ok(table) => {
                    source_role == SourceRole::Errors && roles.is_empty() && !table.has_expected_columns(role_select)
                }
                Err(mismatch) => matches!(mismatch, SchemaMismatch::TableNotVisible(_)),
            });
        match (map_role(preset, source_role, role_select, tables, dialect), &role_select.unavailable_note) {
            (Ok(role), _) => _ = roles.insert(source_role, Ok(role)),
            (Err(SchemaMismatch::TableNotVisible(message)), Some(missing_feature)) => {
                if !missing_feature.is_empty() {
                    warnings.push(format!("{missing_feature}: {message}"));
                }
                first_missing_table.get_or_insert((source_role, message));
            }
            (Err(_), missing_feature) if is_absent || missing_feature.as_deref() == Some("") => {}
            (Err(SchemaMismatch::TableNotVisible(message)), _) => {
                _ = roles.insert(source_role, Err(Error::from_missing_object(message)))
            }
            (Err(SchemaMismatch::Incompatible(message)), _) => {
                _ = roles.insert(source_role, Err(Error::new(ErrorKind::Failed, message)))
            }
        }
    }
    // A custom source reports an error if none of its primary tables is visible.
    if let Some((source_role, message)) = first_missing_table
        && !preset.is_built_in
        && roles.keys().all(|mapped_source_role| mapped_source_role.is_auxiliary())
    {
        roles.insert(source_role, Err(Error::from_missing_object(message)));
    }
    let fingerprint = compute_fingerprint(preset);
    let visibility_sql = preset.visibility_query.clone().filter(|_| dialect == Dialect::TSql);
    SourceMapping {
        name: preset.name.clone(),
        is_built_in: preset.is_built_in,
        roles,
        warnings,
        visibility_sql,
        fingerprint,
        time_zone: preset.timezone,
    }
}

fn map_role(
    preset: &Preset,
    source_role: SourceRole,
    role_select: &RoleSelect,
    tables: &[TableSchema],
    dialect: Dialect,
) -> std::result::Result<MappedRole, SchemaMismatch> {
    let table = role_select
        .table
        .as_ref()
        .map(|name| TableSchema::from_name(name, preset).find_matching_table(tables, dialect))
        .transpose()?;
    let expand_template = |template: &String| {
        let mut referenced_table_names: Vec<_> = table.iter().map(|table| table.get_quoted_name()).collect();
        let mut build_sql = |table_hint: &str| {
            substitute_placeholders(template, |placeholder| {
                let (placeholder, alias) = placeholder.split_at(placeholder.find(" AS ").unwrap_or(placeholder.len()));
                let table_suffix = &format!("{alias}{table_hint}");
                if placeholder.contains('.') {
                    let referenced_table_name = TableSchema::from_name(placeholder, preset)
                        .find_matching_table(tables, dialect)?
                        .get_quoted_name();
                    if !referenced_table_names.contains(&referenced_table_name) {
                        referenced_table_names.push(referenced_table_name.clone());
                    }
                    return Ok(referenced_table_name + table_suffix);
                }
                let table = table.ok_or_else(|| {
                    SchemaMismatch::Incompatible(format!(
                        "role `{source_role}` uses {{{placeholder}}} but has no `table`; write {{{{ for a literal brace"
                    ))
                })?;
                match (placeholder.strip_suffix('?'), placeholder.strip_prefix("day of ")) {
                    _ if placeholder == "table" => Ok(table.get_quoted_name() + table_suffix),
                    (Some(column_name), _) => Ok(table.find_column(column_name).unwrap_or_else(|| "NULL".into())),
                    (_, Some(time_column)) => {
                        table.require_column(time_column).map(|column| dialect.build_date_expression(&column))
                    }
                    _ => table.require_column(placeholder),
                }
            })
        };
        Ok::<_, SchemaMismatch>(([build_sql("")?, build_sql(dialect.get_skip_locked_hint())?], referenced_table_names))
    };
    let expansion_result = role_select.queries.iter().map(expand_template).reduce(std::result::Result::or);
    let (sql_variants, referenced_table_names) = match expansion_result {
        Some(expanded_sql) => expanded_sql?,
        None if dialect == Dialect::Sqlite => {
            let message = "role `changes` needs a `select`, because SQLite has no write statistics";
            return Err(SchemaMismatch::Incompatible(message.into()));
        }
        None => {
            let (database_prefix, database_literal) = preset
                .database
                .as_ref()
                .map_or_else(Default::default, |name| (quote_identifier(name) + ".", dialect.quote_literal(name)));
            let Ok(sql) = substitute_placeholders(USAGE_STATISTICS_SQL, |placeholder| {
                Ok::<_, Infallible>(if placeholder == "prefix" { &database_prefix } else { &database_literal }.clone())
            });
            ([sql.clone(), sql], Vec::new())
        }
    };
    let mut role = MappedRole::new(source_role, role_select, dialect, sql_variants, referenced_table_names);
    if preset.is_built_in || role_select.queries.is_empty() {
        role.normalize_from_aliases();
    }
    if let Some(pattern) = &role_select.table_pattern {
        role.apply_name_filter(pattern);
    }
    if let Some((table, writable_columns)) = table.zip(role_select.writable_columns.as_ref()) {
        let find_optional_column = |name: &Option<String>| name.as_ref().and_then(|name| table.find_column(name));
        role.registry_table = Some(RegistryTable {
            name: table.get_quoted_name(),
            id_column: find_optional_column(&writable_columns.id_column),
            name_column: table.require_column(&writable_columns.name_column)?,
            max_interval_column: table.require_column(&writable_columns.max_interval_column)?,
            change_count_column: find_optional_column(&writable_columns.counter_column),
            owners_column: find_optional_column(&writable_columns.owners_column),
            target_column: find_optional_column(&writable_columns.target_column),
            date_added_column: find_optional_column(&writable_columns.date_added_column),
            max_integer: writable_columns.max_integer,
            max_name_length: writable_columns.max_name_length,
            max_owners_length: writable_columns.max_owners_length,
        });
    }
    Ok(role)
}

/// Returns the quoted name of `table`, with the database and schema that `preset` implies.
pub fn get_qualified_name(table: &str, preset: &Preset) -> String {
    TableSchema::from_name(table, preset).get_quoted_name()
}
