//! Backfills rows from before the history window, for infrequently run processes and for the browsed process.

use chrono::{NaiveDateTime, TimeDelta};

use super::backfill_plan::{BackfillPlan, MIN_BASELINE_DAYS, STEP_BASELINE_DAYS};
use super::cached_process::CachedProcess;
use super::history_reader::HistoryReader;
use super::history_window::{MAX_CACHED_ERRORS, MAX_CACHED_STEPS};
use super::run_inference::MAX_STEP_GAP;
use crate::config::SourceRole;
use crate::db::{Result, TimeRange};
use crate::domain::{Id, Run, floor_time};
use crate::source::poll_context::{LockMode, PollContext};
use crate::source::query::{
    FetchedSteps, HISTORY_PAGE_SIZE, MIN_SQL_DATETIME, QueryBuilder, RowFetcher, TimeRangeSet, decode_timestamp,
    to_stored_name,
};
use crate::source::schema::{MappedRole, SourceMapping};

const MAX_BACKFILL_STEPS: usize = MAX_CACHED_STEPS / 2;
/// SQL Server accepts at most 2,100 parameters per query.
const MAX_KEYS_PER_QUERY: usize = 2_000;

const MAX_BACKFILL_ORPHAN_ERRORS: usize = 1_000;

impl HistoryReader {
    pub(crate) fn backfill_steps(&mut self, poll_context: &mut PollContext, mapping: &SourceMapping) -> Result<()> {
        let Some(role) = mapping.get_steps_role()? else { return Ok(()) };
        let query_builder = QueryBuilder::new(&role, poll_context.lock_mode);
        let browsed_process_start =
            self.browsed_process_id.and_then(|id| Some((id, self.cache.processes.get(&id)?.cached_from)));
        let mut plan = BackfillPlan::read_days(poll_context, &query_builder, &self.cache, MAX_BACKFILL_STEPS)?;
        let process_ids = plan.select_days(plan.processes.keys().copied().collect(), MIN_BASELINE_DAYS, &self.cache);
        self.read_planned_days(poll_context, &query_builder, &plan, &process_ids, false)?;
        self.is_backfill_truncated = plan.is_truncated;

        // Most processes run the same steps every time, and need no earlier runs to show that none is missing.
        self.cache.processes.values_mut().for_each(CachedProcess::reset_step_baseline);
        let varying_ids = self.cache.take_step_baseline_requests(poll_context.clock.now);
        let process_ids = plan.select_days(varying_ids, STEP_BASELINE_DAYS, &self.cache);
        self.read_planned_days(poll_context, &query_builder, &plan, &process_ids, true)?;
        if let Some((process_id, start_time)) = browsed_process_start {
            self.read_process_steps(poll_context, &role, process_id, start_time, self.cache.window_start)?;
        }
        self.read_last_success_times(poll_context, &role)
    }

    /// Reads the days that `plan` selects for the sorted `process_ids`. Unless `is_subset`, the steps of all other
    /// processes before the window are evicted. Those of the browsed process remain.
    fn read_planned_days(
        &mut self,
        poll_context: &mut PollContext,
        query_builder: &QueryBuilder,
        plan: &BackfillPlan,
        process_ids: &[Id],
        is_subset: bool,
    ) -> Result<()> {
        let window_start = self.cache.window_start;
        let range_set = TimeRangeSet::from_bounds(MIN_SQL_DATETIME, window_start);
        let mut start_times: Vec<_> = process_ids.iter().flat_map(|id| plan.processes[id].list_start_times()).collect();
        // Each query scans the rows since the earliest of its start times.
        start_times.sort_unstable_by_key(|(_, start_time)| *start_time);
        let should_evict = !is_subset && poll_context.lock_mode == LockMode::Wait;
        let mut rows = FetchedSteps::new();
        for (index, chunk) in start_times.chunks(MAX_KEYS_PER_QUERY / 2).enumerate() {
            let query = query_builder.build_backfill_query(chunk, window_start, MAX_CACHED_STEPS);
            let fetch_steps =
                if should_evict && index == 0 { RowFetcher::fetch_steps } else { RowFetcher::fetch_step_subset };
            // Two spellings of a name that the collation treats as equal return the same rows.
            rows.extend(fetch_steps(&mut self.fetcher, poll_context, &query, &range_set)?.rows);
        }
        if should_evict {
            if start_times.is_empty() {
                self.fetcher.faulty_rows.remove_rows(SourceRole::Steps, &range_set);
            }
            self.cache.processes.values_mut().for_each(|process| process.cached_from = window_start);
        }
        for process_days in process_ids.iter().map(|id| &plan.processes[id]) {
            let process = self.cache.get_or_insert_process(&process_days.name);
            process.cached_from =
                process_days.get_complete_from().map_or(process.cached_from, |time| time.min(process.cached_from));
        }
        self.cache.replace_steps(&range_set, rows, poll_context.lock_mode, |id| {
            (!is_subset || process_ids.binary_search(&id).is_ok()) && self.browsed_process_id != Some(id)
        });
        self.cache.has_changed = true;
        Ok(())
    }

    /// Reads the last success time of each process that has no successful cached run, so that a long
    /// series of failures is not reported as never loaded.
    fn read_last_success_times(&mut self, poll_context: &mut PollContext, role: &MappedRole) -> Result<()> {
        let is_load = |run: &Run| run.has_loaded() && !run.get_row_counts().is_fully_rejected();
        let is_missing_success = |process: &&CachedProcess| {
            process.cached_from > MIN_SQL_DATETIME
                && !process.runs.iter().skip(1).any(|cached_run| is_load(&cached_run.run))
        };
        let processes = self.cache.processes.values().filter(is_missing_success);
        let cached_ranges: Vec<_> =
            processes.map(|process| (to_stored_name(&process.name), process.cached_from)).collect();
        let query_builder = QueryBuilder::new(role, poll_context.lock_mode);
        let queries: Vec<_> = cached_ranges
            .chunks(MAX_KEYS_PER_QUERY / 2)
            .map(|chunk| query_builder.build_last_success_query(chunk))
            .collect();
        for query in queries {
            for row in poll_context.connection.fetch_rows(&query)? {
                let process_id = self.cache.get_process_id(&row[0].to_text().unwrap_or_default());
                let success_time = decode_timestamp(&row[1], poll_context.clock.zone).ok().flatten();
                self.cache.processes.entry(process_id).and_modify(|process| process.last_success_at = success_time);
            }
        }
        Ok(())
    }

    pub(crate) fn backfill_errors(&mut self, poll_context: &mut PollContext, mapping: &SourceMapping) -> Result<()> {
        let Ok(Some(role)) = mapping.get_role(SourceRole::Errors) else { return Ok(()) };
        let Some(window_start) = self.error_window.window_start else { return Ok(()) };
        let range_set = TimeRangeSet::from_bounds(MIN_SQL_DATETIME, window_start);
        let query_builder = QueryBuilder::new(role, poll_context.lock_mode);
        let mut errors = Vec::new();
        for run_keys in self.cache.list_run_keys_before(self.cache.window_start).chunks(MAX_KEYS_PER_QUERY) {
            let row_limit = MAX_CACHED_ERRORS.saturating_sub(errors.len());
            let query = query_builder.build_run_rows_query(run_keys, window_start, row_limit);
            errors.extend(self.fetcher.fetch_errors(poll_context, &query, &range_set)?.rows);
        }
        if let Ok(Some(steps_role)) = &mapping.get_steps_role() {
            let end_time = self.cache.window_start + MAX_STEP_GAP;
            let query = query_builder.build_orphan_errors_query(steps_role, end_time, MAX_BACKFILL_ORPHAN_ERRORS);
            let orphan_ranges = TimeRangeSet::from_bounds(MIN_SQL_DATETIME + TimeDelta::minutes(1), end_time);
            let orphan_errors = self.fetcher.fetch_errors(poll_context, &query, &orphan_ranges)?.rows;
            self.cache.orphan_error_ids = orphan_errors.iter().map(|error| error.id).collect();
            self.cache.has_changed = true;
            errors.retain(|error| !self.cache.orphan_error_ids.contains(&error.id));
            errors.extend(orphan_errors.into_iter().filter(|error| range_set.contains_time(error.raw_timestamp)));
        }
        self.cache.replace_errors(&range_set, errors, poll_context.lock_mode);
        Ok(())
    }

    /// Reads the next older page of steps of the cached process `process_id`. Returns the page's start time, or
    /// `None` if no older page remains.
    pub fn read_earlier_steps(
        &mut self,
        poll_context: &mut PollContext,
        role: &MappedRole,
        process_id: Id,
    ) -> Result<Option<NaiveDateTime>> {
        let process = &self.cache.processes[&process_id];
        let (process_name, end_time) = (to_stored_name(&process.name), process.cached_from);
        let query = QueryBuilder::new(role, poll_context.lock_mode).build_page_bounds_query(process_name, end_time);
        let page_start = match &poll_context.connection.fetch_rows(&query)?.concat()[..] {
            [row_count, earliest_time] if row_count.to_integer() == Ok(Some(HISTORY_PAGE_SIZE as i64)) => {
                earliest_time.to_time().ok().flatten()
            }
            _ => None,
        };
        // Move back at least one minute: on SQLite the page can contain rows that are not before `end_time`.
        let start_time = page_start.map(|(earliest_time, _)| {
            floor_time(earliest_time.min(end_time - TimeDelta::minutes(1)), TimeDelta::minutes(1))
        });
        self.browsed_process_id = Some(process_id);
        self.read_process_steps(poll_context, role, process_id, start_time.unwrap_or(MIN_SQL_DATETIME), end_time)?;
        Ok(start_time)
    }

    fn read_process_steps(
        &mut self,
        poll_context: &mut PollContext,
        role: &MappedRole,
        process_id: Id,
        start_time: NaiveDateTime,
        end_time: NaiveDateTime,
    ) -> Result<()> {
        let Some(cached_process) = self.cache.processes.get_mut(&process_id) else { return Ok(()) };
        let start_time = start_time.min(cached_process.cached_from);
        let range = TimeRange { start: start_time, end: Some(end_time) };
        let process_name = to_stored_name(&cached_process.name);
        let query = QueryBuilder::new(role, poll_context.lock_mode).build_process_rows_query(
            process_name,
            range,
            MAX_BACKFILL_STEPS,
        );
        let range_set = TimeRangeSet::from_bounds(start_time, end_time);
        let fetch_result = self.fetcher.fetch_step_subset(poll_context, &query, &range_set)?;
        cached_process.cached_from = start_time;
        self.cache.replace_steps(&range_set, fetch_result.rows, poll_context.lock_mode, |id| id == process_id);
        self.cache.has_changed = true;
        Ok(())
    }

    pub fn read_old_open_runs(&mut self, poll_context: &mut PollContext, mapping: &SourceMapping) -> Result<()> {
        let Ok(Some(role)) = &mapping.get_steps_role() else { return Ok(()) };
        let range_set = TimeRangeSet::from_bounds(MIN_SQL_DATETIME, self.cache.window_start);
        let query = QueryBuilder::new(role, poll_context.lock_mode)
            .build_open_runs_query(self.cache.window_start + TimeDelta::days(1), MAX_BACKFILL_STEPS);
        let fetch_result = self.fetcher.fetch_step_subset(poll_context, &query, &range_set)?;
        for process_name in fetch_result.rows.keys() {
            self.cache.get_or_insert_process(process_name).cached_from = MIN_SQL_DATETIME;
        }
        // The query returns a subset of the rows in `range_set`, so merge them like a partial read.
        self.cache.replace_steps(&range_set, fetch_result.rows, LockMode::Skip, |_| true);
        self.backfill_errors(poll_context, mapping)
    }
}
