//! Collects the statistics and sample rows of a role, for `doctor` and `init`.

use std::time::{Duration, Instant};

use chrono::TimeDelta;

use crate::config::SourceRole;
use crate::db::{self, Connection, Query, Result, TimeGranularity, TimeRange, quote_identifier};
use crate::domain::{Clock, floor_time, split_sql_name, truncate_text};
use crate::source::{ColumnType, HISTORY_WINDOW, LockMode, MAX_CACHED_STEPS, MappedRole, QueryBuilder};

/// The minimum row count for which an index is recommended. A smaller table is scanned in a few milliseconds.
const MIN_ROWS_FOR_INDEX: i64 = 10_000;

#[derive(Default)]
pub struct RowStats {
    pub row_count: i64,
    /// Duration of the query that each poll sends.
    pub poll_duration: Duration,
    pub unmapped_status_counts: Vec<(String, i64)>,
    /// The number of key values that have more than one row, and the key's column names.
    pub duplicate_keys: Option<(i64, String)>,
    pub future_row_count: i64,
    pub recommended_index: Option<String>,
}

fn get_key_columns(source_role: SourceRole) -> &'static [&'static str] {
    match source_role {
        SourceRole::Loaders | SourceRole::Intervals | SourceRole::Changes => &["name"],
        SourceRole::Runs => &["run", "process", "started"],
        SourceRole::Steps => &["run", "process", "name", "object", "started"],
        SourceRole::Watermarks => &["name", "window_start", "window_end", "mark", "logged"],
        SourceRole::JobHistory | SourceRole::Events => &["id"],
        SourceRole::Errors
        | SourceRole::RunningJobs
        | SourceRole::Schedules
        | SourceRole::JobOutcomes
        | SourceRole::Dependencies
        | SourceRole::JobCommands => &[],
    }
}

pub fn collect_row_stats(connection: &mut dyn Connection, role: &MappedRole, clock: Clock) -> Result<RowStats> {
    let query_builder = QueryBuilder::new(role, LockMode::Wait);
    let has_time_column = !role.get_columns().time_column.is_empty();
    let build_range_from_age = |age| TimeRange {
        start: floor_time(clock.zone.to_local_time(clock.now - age), TimeDelta::minutes(1)),
        end: None,
    };
    let mut fetch_count = |query: Query| connection.fetch_last_integer(&query).map(Option::unwrap_or_default);
    let row_count = fetch_count(query_builder.build_total_count_query())?;
    let mut row_stats = RowStats { row_count, ..RowStats::default() };
    if let key_columns @ [_, ..] = get_key_columns(role.source_role) {
        let time_range = has_time_column.then(|| build_range_from_age(HISTORY_WINDOW));
        let duplicate_count = fetch_count(query_builder.build_duplicate_count_query(key_columns, time_range))?;
        row_stats.duplicate_keys = (duplicate_count > 0).then(|| (duplicate_count, key_columns.join(", ")));
    }
    if has_time_column {
        let far_future_time = build_range_from_age(TimeDelta::days(-36_500)).start;
        let future_range = TimeRange { end: Some(far_future_time), ..build_range_from_age(TimeDelta::minutes(-10)) };
        row_stats.future_row_count = fetch_count(query_builder.build_count_query(&[future_range]))?;
    }
    if let (Some(table), Some(column)) = (role.table_names.first(), &role.range_column)
        && split_sql_name(table).len() < 3
        && row_count >= MIN_ROWS_FOR_INDEX
        && fetch_count(role.dialect.build_index_count_query(table, column))? == 0
    {
        let index_name =
            format!("IX_{}_{}", split_sql_name(table).pop().unwrap_or_default(), split_sql_name(column).concat());
        row_stats.recommended_index =
            Some(format!("CREATE INDEX {} ON {table} ({column});", quote_identifier(&index_name)));
    }
    if matches!(role.source_role, SourceRole::Runs | SourceRole::Steps) {
        let rows = connection.fetch_rows(&query_builder.build_unmapped_states_query())?;
        row_stats.unmapped_status_counts =
            rows.iter().map(|row| (row[0].to_text().unwrap_or_default().into(), row[1].to_count())).collect();
    }
    let poll_query = match role.source_role {
        SourceRole::JobHistory | SourceRole::Events => {
            query_builder.build_log_rows_query(Some(i32::MAX.into()), &[].into())
        }
        SourceRole::RunningJobs => query_builder.build_all_rows_query(MAX_CACHED_STEPS),
        _ if has_time_column => query_builder
            .build_period_checksums_query(&[build_range_from_age(TimeDelta::minutes(20))], TimeGranularity::Minute),
        _ => query_builder.build_table_checksum_query(),
    };
    let started_at = Instant::now();
    connection.for_each_row(&poll_query, &mut |_| {})?;
    Ok(RowStats { poll_duration: started_at.elapsed(), ..row_stats })
}

/// Returns the column names of `role` followed by its newest rows. Omits columns that are NULL in all returned rows.
pub fn read_sample_rows(connection: &mut dyn Connection, role: &MappedRole) -> Result<Vec<Vec<String>>> {
    let columns = role.get_columns();
    let rows = connection.fetch_rows(&QueryBuilder::new(role, LockMode::Wait).build_newest_rows_query(3))?;
    let non_null_column_indexes: Vec<_> =
        (0..columns.definitions.len()).filter(|index| rows.iter().any(|row| row[*index].to_text().is_some())).collect();
    let format_cell = |row: &Vec<db::Value>, index: usize| {
        let text = row[index].to_text().unwrap_or("-".into());
        if columns.definitions[index].1 == ColumnType::Time {
            text.chars().take(19).collect()
        } else {
            truncate_text(&text, 28).into_owned()
        }
    };
    let column_names = non_null_column_indexes.iter().map(|index| columns.definitions[*index].0.to_string()).collect();
    let format_row = |row| non_null_column_indexes.iter().map(|index| format_cell(row, *index)).collect();
    Ok([column_names].into_iter().chain(rows.iter().map(format_row)).collect())
}
