//! Reads the end times of successful runs, including runs older than the cached ones.
//!
//! If run ids can be reused, rows are aggregated per hour or day into fragments. A run can cross a period
//! boundary, so contiguous fragments are evaluated together.

use chrono::{NaiveDateTime, TimeDelta};

use super::run_inference::MAX_STEP_GAP;
use crate::config::{Preset, RunDecoder};
use crate::db::{Connection, Query, Result, TimeGranularity, TimeRange};
use crate::domain::{Time, Zone, floor_time};
use crate::source::poll_context::LockMode;
use crate::source::query::{IS_SUCCESSFUL_SQL, NULL_RUN_GROUP_KEY_SQL, QueryBuilder, decode_timestamp, to_stored_name};
use crate::source::schema::build_validated_mapping;

const MAX_FRAGMENT_GAP: TimeDelta = TimeDelta::minutes(30);

impl QueryBuilder<'_> {
    fn can_reuse_run_ids(&self) -> bool {
        self.role.decoder == RunDecoder::InferRuns
    }

    fn build_fragments_sql(&self, filter: &str, success_condition: &str, period_expression: &str) -> String {
        let process_expression = format!("LTRIM(RTRIM({}))", self.build_process_name_sql());
        let fragment_key = if self.can_reuse_run_ids() { period_expression } else { NULL_RUN_GROUP_KEY_SQL };
        format!(
            "SELECT {process_expression} AS [process], s.[run], MIN(s.[started]) AS [first_start], MAX(s.[ended]) AS [ended], \
             MAX(CASE WHEN {success_condition} THEN 0 ELSE 1 END) AS [has_failure] FROM {} WHERE {filter} GROUP BY {process_expression}, s.[run], {fragment_key}",
            self.from_clause
        )
    }

    pub fn build_run_fragments_query(&self, process_name: &str, range: TimeRange) -> Query {
        let hour_expression = self.dialect.build_truncated_time(TimeGranularity::Hour, &self.build_timestamp_sql());
        Query::build_with_parameters(|query| {
            self.build_fragments_sql(
                &self.build_process_filter(process_name, range, query),
                IS_SUCCESSFUL_SQL,
                &hour_expression,
            )
        })
    }

    /// Builds the query for the end time of the last successful run of each process in `cached_ranges`, which pairs a
    /// name with the start of its cached rows. A run with a cached row is excluded: the query sees no errors or rejected
    /// rows, so only the cache can evaluate it.
    pub fn build_last_success_query(&self, cached_ranges: &[(&str, NaiveDateTime)]) -> Query {
        Query::build_with_parameters(|query| {
            let name_expression = format!("LTRIM(RTRIM({}))", self.build_process_name_sql());
            let (mut name_parameters, mut bound_sql) = (Vec::new(), format!("CASE {name_expression}"));
            for (name, cached_from) in cached_ranges {
                let name_parameter = query.bind_parameter(*name);
                bound_sql.extend([
                    " WHEN ",
                    &name_parameter,
                    " THEN ",
                    &self.dialect.bind_time_bound(*cached_from, query),
                ]);
                name_parameters.push(name_parameter);
            }
            let filter = format!("{name_expression} IN ({})", name_parameters.join(", "));
            let before_filter = self.dialect.build_before_predicate(self.time_column, &format!("{bound_sql} END"));
            let success_condition = format!("{IS_SUCCESSFUL_SQL} AND {before_filter}");
            let fragments_sql = self.build_fragments_sql(
                &filter,
                &success_condition,
                &self.dialect.build_date_expression("s.[started]"),
            );
            if !self.can_reuse_run_ids() {
                return format!(
                    "SELECT g.[process], MAX(g.[ended]) FROM ({fragments_sql}) AS g WHERE g.[has_failure] = 0 GROUP BY g.[process]"
                );
            }
            let build_adjacent_failure_sql = |window_function: &str, column: &str| {
                format!(
                    "{window_function}(CASE WHEN p.[has_failure] = 1 THEN COALESCE(p.[{column}], p.[first_start]) END) OVER (PARTITION BY p.[process], p.[run] ORDER BY p.[first_start])"
                )
            };
            let build_gap_condition = |earlier_column: &str, later_column: &str| {
                let gap_expression = self.dialect.build_duration_expression(earlier_column, later_column);
                let max_gap_seconds = MAX_STEP_GAP.num_seconds();
                format!(
                    "({earlier_column} IS NULL OR {later_column} IS NULL OR {later_column} > {earlier_column} AND COALESCE({gap_expression}, {max_gap_seconds}) >= {max_gap_seconds})"
                )
            };
            format!(
                "SELECT g.[process], MAX(g.[ended]) FROM (SELECT p.*, {} AS [previous_failure], {} AS [next_failure] FROM ({fragments_sql}) AS p) AS g \
                 WHERE g.[has_failure] = 0 AND {} AND {} GROUP BY g.[process]",
                build_adjacent_failure_sql("LAG", "ended"),
                build_adjacent_failure_sql("LEAD", "first_start"),
                build_gap_condition("g.[previous_failure]", "g.[first_start]"),
                build_gap_condition("g.[ended]", "g.[next_failure]"),
            )
        })
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RunFragment {
    run_key: Option<String>,
    started_at: Time,
    ended_at: Time,
    is_unsuccessful: bool,
}

fn compute_success_times(mut fragments: Vec<RunFragment>, can_reuse_run_ids: bool) -> Vec<Time> {
    fragments.sort_unstable();
    let is_contiguous = |fragment: &RunFragment, next_fragment: &RunFragment| {
        can_reuse_run_ids
            && fragment.run_key == next_fragment.run_key
            && next_fragment.started_at - fragment.ended_at < MAX_FRAGMENT_GAP
    };
    let runs = fragments.chunk_by(is_contiguous).flat_map(|fragments| {
        // A contiguous group that lasts `MAX_STEP_GAP` or longer is treated as many short runs.
        let is_single_run = fragments[fragments.len() - 1].ended_at - fragments[0].started_at < MAX_STEP_GAP;
        fragments.chunks(if is_single_run { fragments.len() } else { 1 })
    });
    let successful_runs = runs.filter(|run_fragments| run_fragments.iter().all(|fragment| !fragment.is_unsuccessful));
    successful_runs.filter_map(|run_fragments| run_fragments.iter().map(|fragment| fragment.ended_at).max()).collect()
}

/// Returns the end times of the successful runs of `process_name` since `start_time`.
pub fn read_success_times(
    connection: &mut dyn Connection,
    preset: &Preset,
    process_name: &str,
    start_time: Time,
    zone: Zone,
) -> Result<Vec<Time>> {
    let mapping = build_validated_mapping(connection, preset)?;
    let Some(role) = mapping.get_steps_role()? else { return Ok(Vec::new()) };
    let zone = mapping.get_time_zone().unwrap_or(zone);
    let (query_builder, mut fragments) = (QueryBuilder::new(&role, LockMode::Wait), Vec::new());
    let range = TimeRange { start: floor_time(zone.to_local_time(start_time), TimeDelta::days(1)), end: None };
    let query = query_builder.build_run_fragments_query(to_stored_name(process_name), range);
    connection.for_each_row(&query, &mut |row| {
        let decode_time = |index: usize| decode_timestamp(&row[index], zone).ok().flatten();
        let Some(started_at) = decode_time(2) else { return };
        let (run_key, ended_at) = (row[1].to_text().map(String::from), decode_time(3).unwrap_or(started_at));
        fragments.push(RunFragment { run_key, started_at, ended_at, is_unsuccessful: row[4].to_count() > 0 });
    })?;
    Ok(compute_success_times(fragments, query_builder.can_reuse_run_ids()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compute_success_minutes(fragment_minutes: impl IntoIterator<Item = (i64, i64, bool)>) -> Vec<i64> {
        let to_time = |minute| Time::UNIX_EPOCH + TimeDelta::minutes(minute);
        let build_fragment = |(start_minute, end_minute, is_unsuccessful)| RunFragment {
            run_key: None,
            started_at: to_time(start_minute),
            ended_at: to_time(end_minute),
            is_unsuccessful,
        };
        let success_times = compute_success_times(fragment_minutes.into_iter().map(build_fragment).collect(), true);
        success_times.iter().map(|time| time.timestamp() / 60).collect()
    }

    #[test]
    fn contiguous_fragments_merge_unless_they_exceed_max_duration() {
        assert_eq!(
            compute_success_minutes([(0, 65, false), (65, 130, false), (1_440, 1_505, false), (1_505, 1_510, true)]),
            [130]
        );
        assert_eq!(compute_success_minutes((0..24).map(|hour| (hour * 60, hour * 60 + 50, hour == 9))).len(), 23);
    }
}
