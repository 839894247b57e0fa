//! Lists one example of each read query that is sent to SQL Server, for `etltop sql`.

use chrono::{NaiveDateTime, TimeDelta};

use super::query_builder::{QueryBuilder, UNDATED_TIMESTAMP};
use crate::config::{Preset, SourceRole};
use crate::db::{Dialect, Query, Result, TimeGranularity, TimeRange};
use crate::domain::RegistryTable;
use crate::source::history::{MAX_CACHED_ERRORS, MAX_CACHED_STEPS};
use crate::source::poll_context::LockMode;
use crate::source::readers::{
    CAN_VIEW_SESSIONS_SQL, MAX_INCREMENT_ROWS, MAX_LOADERS, MAX_LOG_ROWS, SESSIONS_SQL, build_permission_query,
};
use crate::source::schema::{MappedRole, list_default_tables, list_table_names, map_preset};

type LabeledQuery = (String, Query);

fn list_role_queries(role: &MappedRole, steps_role: Option<&MappedRole>) -> Vec<(&'static str, Query)> {
    let (window_start, query_builder) = (NaiveDateTime::default(), QueryBuilder::new(role, LockMode::Wait));
    let hour_range = TimeRange { start: window_start, end: Some(window_start + TimeDelta::hours(1)) };
    let recent_ranges = [hour_range, TimeRange { start: window_start + TimeDelta::days(1), end: None }];
    let window_ranges = [TimeRange { start: UNDATED_TIMESTAMP, end: None }, hour_range];
    let row_limit = if role.source_role == SourceRole::Errors { MAX_CACHED_ERRORS } else { MAX_CACHED_STEPS };
    let mut queries = Vec::new();
    let mut add_query = |label, query| queries.push((label, query));
    if matches!(role.source_role, SourceRole::Runs | SourceRole::Steps | SourceRole::Errors) {
        add_query("recent and open rows", query_builder.build_range_rows_query(&recent_ranges, row_limit, true));
        let query = query_builder.build_period_checksums_query(&recent_ranges, TimeGranularity::Minute);
        add_query("checksum per recent minute", query);
        add_query("for doctor: count of future-dated rows", query_builder.build_count_query(&recent_ranges));
        add_query(
            "checksum per hour",
            query_builder.build_period_checksums_query(&window_ranges, TimeGranularity::Hour),
        );
        add_query("rows of changed hours", query_builder.build_range_rows_query(&window_ranges, row_limit, false));
    }
    match role.source_role {
        SourceRole::Loaders => {
            add_query("checksum per bucket", query_builder.build_bucket_checksums_query(64));
            add_query("rows of changed buckets", query_builder.build_bucket_rows_query(64, &[0].into()));
            add_query("one row, to verify an edit", query_builder.build_loaders_by_name_query(""));
            add_query(
                "all rows at startup, before table discovery",
                query_builder.build_uncast_rows_query(MAX_LOADERS + 1),
            );
            add_query("all rows", query_builder.build_all_rows_query(MAX_LOADERS + 1));
            let query = QueryBuilder::new(role, LockMode::Skip).build_all_rows_query(MAX_LOADERS + 1);
            add_query("all rows after a lock timeout; any other read can use these hints too", query);
            for permission in role.registry_table.iter().flat_map(RegistryTable::list_permissions) {
                add_query("check a permission of the login", build_permission_query(&permission));
            }
        }
        SourceRole::Errors => {
            let query = query_builder.build_run_rows_query(&["".into()], window_start, row_limit);
            add_query("rows of runs from before the window", query);
            if let Some(steps_role) = steps_role {
                let query = query_builder.build_orphan_errors_query(steps_role, window_start, row_limit);
                add_query("older rows of executions that logged no step", query);
            }
        }
        SourceRole::Runs | SourceRole::Steps => {
            add_query("last active days of each process", query_builder.build_active_days_query(window_start));
            let query = query_builder.build_backfill_query(&[("", hour_range.start)], window_start, row_limit);
            add_query("rows of those days, for a process that seldom runs or whose steps vary", query);
            let query = query_builder.build_last_success_query(&[("", window_start)]);
            add_query("last success time of repeatedly failing processes", query);
            let query = query_builder.build_run_fragments_query("", hour_range);
            add_query("end times of a process's successful runs, for a back-test", query);
            add_query("daily summaries, for baselines", query_builder.build_daily_summaries_query(hour_range, true));
            add_query("for doctor: statuses that are not mapped", query_builder.build_unmapped_states_query());
            let query = query_builder.build_duplicate_count_query(&["run", "started"], Some(hour_range));
            add_query("for doctor: duplicate rows", query);
            add_query("start time of a page of earlier runs", query_builder.build_page_bounds_query("", window_start));
            add_query("earlier runs of one process", query_builder.build_process_rows_query("", hour_range, row_limit));
            let query = query_builder.build_open_runs_query(window_start, row_limit);
            add_query("runs from before the window that never ended", query);
        }
        SourceRole::Watermarks => {
            add_query("table checksum", query_builder.build_table_checksum_query());
            add_query("checksum per incremental load", query_builder.build_load_checksums_query());
            add_query(
                "rows of changed incremental loads",
                query_builder.build_watermark_updates_query(&[&String::new()]),
            );
        }
        SourceRole::Intervals | SourceRole::Changes | SourceRole::Schedules | SourceRole::JobOutcomes => {
            add_query("table checksum", query_builder.build_table_checksum_query());
            add_query("all rows", query_builder.build_all_rows_query(MAX_INCREMENT_ROWS));
        }
        SourceRole::RunningJobs | SourceRole::Dependencies | SourceRole::JobCommands => {
            add_query("all rows", query_builder.build_all_rows_query(MAX_LOG_ROWS))
        }
        SourceRole::JobHistory | SourceRole::Events => {
            add_query("new rows", query_builder.build_log_rows_query(Some(0), &[0].into()))
        }
    }
    queries
}

/// Returns the labeled queries for the default table names, and the loader table that writes would target.
pub fn list_source_queries(presets: &[Preset]) -> Result<(Vec<LabeledQuery>, Option<RegistryTable>)> {
    let (tables, mut registry_table) = (list_default_tables(presets), None);
    let mut labeled_queries = vec![
        ("Find the tables".to_string(), Dialect::TSql.build_columns_query(&list_table_names(presets))),
        ("For init: list the tables".into(), Dialect::TSql.build_all_columns_query()),
        ("Check the permission to view waits".into(), Query::new(CAN_VIEW_SESSIONS_SQL)),
        ("Waits and blockers, while a step is open".into(), Query::new(SESSIONS_SQL)),
        ("For doctor: check for an index".into(), Dialect::TSql.build_index_count_query("", "")),
    ];
    for preset in presets {
        let mapping = map_preset(preset, &tables, Dialect::TSql);
        let steps_role = mapping.get_steps_role()?;
        let roles = mapping.roles.values().flatten();
        let other_roles = roles.filter(|role| !matches!(role.source_role, SourceRole::Runs | SourceRole::Steps));
        for role in steps_role.iter().chain(other_roles) {
            for (label, query) in list_role_queries(role, steps_role.as_ref()) {
                labeled_queries.push((format!("{}, {}: {label}", mapping.name, role.source_role), query));
            }
            registry_table = registry_table.or(role.registry_table.clone());
        }
        if let Some(sql) = mapping.visibility_sql {
            labeled_queries.push((format!("{}: check for rows hidden from this login", mapping.name), Query::new(sql)));
        }
    }
    Ok((labeled_queries, registry_table))
}
