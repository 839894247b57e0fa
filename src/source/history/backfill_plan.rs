//! Selects the days before the history window that are read for each process.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{NaiveDate, NaiveDateTime, NaiveTime, TimeDelta};

use super::row_cache::RowCache;
use crate::db::{Query, Result, TimeRange};
use crate::domain::{Id, InternedString};
use crate::source::poll_context::PollContext;
use crate::source::query::{
    IS_SUCCESSFUL_SQL, MIN_SQL_DATETIME, QueryBuilder, UNNAMED_LABEL, decode_text, decode_time_pair,
};

/// A process that loaded on fewer days in the window has too few runs for a baseline.
pub const MIN_BASELINE_DAYS: usize = 6;
/// The days with a load that are needed to distinguish a missing step from a conditional one.
pub const STEP_BASELINE_DAYS: usize = 29;
/// The number of active days from before the window that are read regardless of `MAX_ROWS_PER_PROCESS`.
const FULL_BACKFILL_DAYS: usize = 2;
const MAX_ROWS_PER_PROCESS: usize = 1_000;
/// A step baseline needs this many days, however many steps a run has.
const MIN_STEP_BASELINE_DAYS: usize = 14;
const MAX_STEP_BASELINE_ROWS: usize = 20_000;
/// Days with a failure are no baseline, so the days before them are read too, up to this number in all.
const MAX_ACTIVE_DAYS: usize = 120;

impl QueryBuilder<'_> {
    /// Builds the query for the row count of each process on its last active days before `window_start`. It returns
    /// one day more than any plan reads, which shows whether earlier rows exist.
    pub fn build_active_days_query(&self, window_start: NaiveDateTime) -> Query {
        let Self { from_clause, time_column, dialect, .. } = self;
        let process_expression = self.build_process_name_sql();
        let day_expression = dialect.build_date_expression(&self.build_timestamp_sql());
        Query::build_with_parameters(|query| {
            let filter = dialect.build_before_predicate(time_column, &dialect.bind_time_bound(window_start, query));
            let days_sql = format!(
                "SELECT {process_expression} AS [process], {day_expression} AS [day], COUNT(*) AS [row_count], \
                 MIN(CASE WHEN {IS_SUCCESSFUL_SQL} THEN 1 ELSE 0 END) AS [is_successful] \
                 FROM {from_clause} WHERE {filter} GROUP BY {day_expression}, {process_expression}"
            );
            let window_clause = "PARTITION BY a.[process] ORDER BY a.[day] DESC ROWS UNBOUNDED PRECEDING";
            format!(
                "SELECT d.[process], d.[day], d.[row_count], d.[is_successful] FROM (SELECT a.*, COUNT(*) OVER ({window_clause}) AS [day_rank], \
                 SUM(a.[is_successful]) OVER ({window_clause}) AS [success_count] FROM ({days_sql}) AS a) AS d \
                 WHERE d.[day_rank] <= {MAX_ACTIVE_DAYS} + 1 AND d.[success_count] - d.[is_successful] <= {STEP_BASELINE_DAYS}"
            )
        })
    }

    /// Builds the query for the rows of each process in `start_times`, from its start time until `window_start`.
    pub fn build_backfill_query(
        &self,
        start_times: &[(&str, NaiveDateTime)],
        window_start: NaiveDateTime,
        row_limit: usize,
    ) -> Query {
        let Self { time_column, dialect, .. } = self;
        let earliest_time = start_times.iter().map(|(_, time)| *time).fold(window_start, Ord::min);
        Query::build_with_parameters(|query| {
            let mut bind_row = |(name, time): &(&str, NaiveDateTime)| {
                format!("({}, {})", query.bind_parameter(*name), dialect.bind_time_bound(*time, query))
            };
            let rows: Vec<_> = start_times.iter().map(&mut bind_row).collect();
            let filter = format!(
                " WHERE {} AND EXISTS (SELECT 1 FROM [starts] AS k WHERE k.[process] = {} AND k.[start] <= {time_column})",
                self.build_range_filter(&[TimeRange { start: earliest_time, end: Some(window_start) }], query),
                self.build_process_name_sql(),
            );
            let cte_sql = dialect.build_values_cte("[starts]", "[process], [start]", &rows);
            format!("WITH {cte_sql} {}", self.build_rows_sql(row_limit, &filter))
        })
    }
}

struct ActiveDay {
    date: NaiveDate,
    row_count: usize,
    is_successful: bool,
}

/// The last active days of one process before the window.
pub struct ProcessDays {
    pub name: InternedString,
    /// Each spelling of `name` in the table.
    stored_names: Vec<String>,
    /// Newest first.
    days: Vec<ActiveDay>,
    /// The number of `days` that are to be read.
    selected_count: usize,
}

impl ProcessDays {
    /// Returns the time from which the selected days contain every row, or `None` if no day is selected.
    pub fn get_complete_from(&self) -> Option<NaiveDateTime> {
        let get_day_end = |day: &ActiveDay| day.date.and_time(NaiveTime::MIN) + TimeDelta::days(1);
        (self.selected_count > 0).then(|| self.days.get(self.selected_count).map_or(MIN_SQL_DATETIME, get_day_end))
    }

    /// Returns each spelling of the name, with the start of the earliest selected day.
    pub fn list_start_times(&self) -> impl Iterator<Item = (&str, NaiveDateTime)> {
        let start_time = self.days[..self.selected_count].last().map(|day| day.date.and_time(NaiveTime::MIN));
        self.stored_names.iter().filter_map(move |name| Some((name.as_str(), start_time?)))
    }
}

pub struct BackfillPlan {
    pub processes: BTreeMap<Id, ProcessDays>,
    remaining_row_count: usize,
    /// The row limit excludes one of the last `FULL_BACKFILL_DAYS` that a process needs.
    pub is_truncated: bool,
}

impl BackfillPlan {
    /// Reads the active days, and selects none.
    pub fn read_days(
        poll_context: &mut PollContext,
        query_builder: &QueryBuilder,
        cache: &RowCache,
        row_limit: usize,
    ) -> Result<Self> {
        let (mut processes, zone) = (BTreeMap::new(), poll_context.clock.zone);
        poll_context.connection.for_each_row(
            &query_builder.build_active_days_query(cache.window_start),
            &mut |row| {
                let Ok(Some((day_start, _))) = decode_time_pair(&row[1], zone) else { return };
                let (name, stored_name) = (decode_text(&row[0]), row[0].to_text().unwrap_or_default());
                let name = name.as_deref().unwrap_or(UNNAMED_LABEL);
                let process = processes.entry(cache.get_process_id(name)).or_insert_with(|| ProcessDays {
                    name: name.into(),
                    stored_names: Vec::new(),
                    days: Vec::new(),
                    selected_count: 0,
                });
                if !process.stored_names.iter().any(|other_name| *other_name == stored_name) {
                    process.stored_names.push(stored_name.into());
                }
                let (date, row_count, is_successful) =
                    (day_start.date(), row[2].to_count() as usize, row[3].to_count() == 1);
                match process.days.binary_search_by(|day| date.cmp(&day.date)) {
                    Ok(index) => process.days[index].row_count += row_count,
                    Err(index) => process.days.insert(index, ActiveDay { date, row_count, is_successful }),
                }
            },
        )?;
        Ok(Self { processes, remaining_row_count: row_limit, is_truncated: false })
    }

    /// Selects days until each of `process_ids` has `day_count` days with a load, including those in the window of
    /// `cache`. The newest days of all processes have priority. Returns the sorted processes that gained a day.
    pub fn select_days(&mut self, process_ids: Vec<Id>, day_count: usize, cache: &RowCache) -> Vec<Id> {
        let count_window_days = |id: Id| {
            (id, cache.processes.get(&id).map_or(0, |process| process.count_load_days_since(cache.window_start)))
        };
        let mut candidates: Vec<_> = process_ids.into_iter().map(count_window_days).collect();
        let mut extended_ids = BTreeSet::new();
        for day_index in 0..MAX_ACTIVE_DAYS {
            candidates.retain(|(id, window_day_count)| {
                let Some(process) = self.processes.get_mut(id) else { return false };
                let Some((day, newer_days)) = process.days.get(..=day_index).and_then(<[_]>::split_last) else {
                    return false;
                };
                if day_index < process.selected_count {
                    return true;
                }
                let load_day_count = window_day_count + newer_days.iter().filter(|day| day.is_successful).count();
                let is_step_baseline_short = day_count == STEP_BASELINE_DAYS && load_day_count < MIN_STEP_BASELINE_DAYS;
                let row_limit = if is_step_baseline_short { MAX_STEP_BASELINE_ROWS } else { MAX_ROWS_PER_PROCESS };
                let total_row_count = day.row_count + newer_days.iter().map(|day| day.row_count).sum::<usize>();
                if load_day_count >= day_count || day_index >= FULL_BACKFILL_DAYS && total_row_count > row_limit {
                    return false;
                } else if day.row_count > self.remaining_row_count {
                    self.is_truncated |= day_index < FULL_BACKFILL_DAYS && day_count == MIN_BASELINE_DAYS;
                    return false;
                }
                self.remaining_row_count -= day.row_count;
                process.selected_count += 1;
                extended_ids.insert(*id);
                true
            });
        }
        extended_ids.into_iter().collect()
    }
}
