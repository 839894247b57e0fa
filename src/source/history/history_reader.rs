//! Synchronizes the cached steps and errors of a source with their tables, reading as few rows as possible.

use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{NaiveDateTime, TimeDelta};

use super::history_window::{HistoryWindow, MAX_CACHED_ERRORS, MAX_CACHED_STEPS, verify_row_count};
use super::recent_checksums::RecentChecksums;
use super::row_cache::RowCache;
use super::summary_cache::SummaryCache;
use crate::config::SourceRole;
use crate::db::{Query, Result, TimeGranularity, TimeRange};
use crate::domain::{Clock, Id, RunHistory, RunState, Time, floor_time};
use crate::source::poll_context::{LockMode, PollContext, PollDepth};
use crate::source::query::{FetchedSteps, QueryBuilder, RowFetcher, TimeRangeSet, UNDATED_TIMESTAMP, fetch_checksums};
use crate::source::schema::{MappedRole, SourceMapping};

/// The period for which all rows are cached: seven days until a problem expires, plus one day for runs that
/// started earlier.
pub const HISTORY_WINDOW: TimeDelta = TimeDelta::days(8);
const RECENT_PERIOD: TimeDelta = TimeDelta::minutes(10);
/// The maximum number of minutes with open rows that each poll checks. The hourly checksums cover the rest.
const MAX_POLLED_OPEN_MINUTES: usize = 40;
const BACKFILL_RETRY_DELAY: TimeDelta = TimeDelta::hours(6);
const MINUTE: TimeDelta = TimeDelta::minutes(1);
const DAY: TimeDelta = TimeDelta::days(1);

#[derive(Clone, Copy, PartialEq, Eq)]
enum HistoryTable {
    Steps,
    Errors,
}

#[derive(Default)]
pub struct HistoryReader {
    pub(crate) cache: RowCache,
    pub(crate) fetcher: RowFetcher,
    pub(crate) step_window: HistoryWindow,
    pub(crate) error_window: HistoryWindow,
    /// The process whose earlier runs were requested last. Those runs stay cached until another process is browsed.
    pub(crate) browsed_process_id: Option<Id>,
    /// True if the backfill could not include the last run of every infrequently run process.
    pub(crate) is_backfill_truncated: bool,
    pub(crate) summary_cache: SummaryCache,
    pub(crate) backfill_cost: Option<(Duration, usize)>,
    backfill_timed_out_at: Option<Time>,
    extended_start_time: Option<Time>,
    last_read_at: Option<Time>,
    reread_count: i32,
    /// True once every table has been read at full depth.
    is_initialized: bool,
    published_history: Option<Arc<RunHistory>>,
    can_publish: bool,
}

impl HistoryReader {
    pub fn new(source_id: Id) -> Self {
        Self {
            cache: RowCache::new(source_id),
            step_window: HistoryWindow::new(MAX_CACHED_STEPS),
            error_window: HistoryWindow::new(MAX_CACHED_ERRORS),
            ..Self::default()
        }
    }

    pub fn extend_window_to(&mut self, start_time: Time) {
        self.extended_start_time = Some(start_time - DAY);
    }

    pub fn invalidate_checksums(&mut self) {
        self.step_window.recent_checksums = RecentChecksums::default();
        self.error_window.recent_checksums = RecentChecksums::default();
    }

    /// Reads steps and errors at `depth`. Returns a message if the steps were read but the errors were not.
    pub fn read_history(
        &mut self,
        poll_context: &mut PollContext,
        mapping: &SourceMapping,
        depth: PollDepth,
    ) -> Result<Option<String>> {
        // Reset the cache if the time zone changed, which invalidates every cached time, or if
        // its clock moved back, which moves the window too.
        let has_clock_moved_back =
            self.last_read_at.is_some_and(|last_read_at| last_read_at - poll_context.clock.now > RECENT_PERIOD);
        if self.cache.zone.is_some_and(|zone| zone != poll_context.clock.zone) || has_clock_moved_back {
            *self = Self {
                extended_start_time: self.extended_start_time,
                published_history: self.published_history.take(),
                summary_cache: std::mem::take(&mut self.summary_cache),
                ..Self::new(self.cache.source_id)
            };
        }
        self.cache.zone = Some(poll_context.clock.zone);
        let depth = match (self.is_initialized, poll_context.lock_mode) {
            (false, _) => PollDepth::Backfill,
            (true, LockMode::Skip) => PollDepth::Recent,
            // The recent range covers at most one day.
            (true, LockMode::Wait) if self.last_read_at < Some(poll_context.clock.now - DAY) => {
                depth.max(PollDepth::Changed)
            }
            (true, LockMode::Wait) => depth,
        };
        let previous_window_starts = (self.step_window.window_start, self.error_window.window_start);

        // Read errors first: an error cached before its execution's row would be reported as a failed start.
        let steps_role = mapping.get_steps_role()?;
        let mut errors_result = mapping.get_role(SourceRole::Errors).and_then(|role| {
            role.map_or(Ok(()), |role| self.read_table(poll_context, role, HistoryTable::Errors, depth))
        });
        if errors_result.as_ref().is_err_and(|error| steps_role.is_none() || !error.is_permanent_error()) {
            return errors_result.map(|()| None);
        }
        if let Some(role) = steps_role {
            self.cache.decoder = role.decoder;
            self.read_table(poll_context, &role, HistoryTable::Steps, depth)?;
            if depth == PollDepth::Backfill
                || self.fetcher.faulty_rows.has_malformed_steps() && depth > PollDepth::Recent
            {
                self.fetcher.find_malformed_steps(poll_context, &QueryBuilder::new(&role, poll_context.lock_mode))?;
            }
        }
        let is_backfill_deferred = self
            .backfill_timed_out_at
            .is_some_and(|timed_out_at| (poll_context.clock.now - timed_out_at).abs() < BACKFILL_RETRY_DELAY);
        let has_window_moved =
            previous_window_starts != (self.step_window.window_start, self.error_window.window_start);
        let needs_step_baseline = poll_context.lock_mode == LockMode::Wait
            && !self.cache.take_step_baseline_requests(poll_context.clock.now).is_empty();
        if !is_backfill_deferred && (depth == PollDepth::Backfill || has_window_moved || needs_step_baseline) {
            let (started_at, initial_row_count) = (Instant::now(), self.fetcher.received_row_count);
            let steps_result =
                poll_context.with_extended_timeout(|poll_context| self.backfill_steps(poll_context, mapping));
            if steps_result.is_ok() && errors_result.is_ok() {
                errors_result =
                    poll_context.with_extended_timeout(|poll_context| self.backfill_errors(poll_context, mapping));
            }
            // After a backfill timeout the window is still usable; mark the backfill as truncated.
            if steps_result.as_ref().and(errors_result.as_ref()).is_err_and(|error| error.is_timeout) {
                self.backfill_timed_out_at = Some(poll_context.clock.now);
                (self.is_backfill_truncated, self.cache.has_changed) = (true, true);
            }
            steps_result?;
            self.backfill_cost = Some((started_at.elapsed(), self.fetcher.received_row_count - initial_row_count));
        }
        // When errors exceed the capacity, each poll interns as many new messages as it evicts.
        if depth > PollDepth::Recent || self.error_window.recent_omitted_count > 0 {
            self.fetcher.interner.remove_unused_strings();
        }
        self.reread_count += i32::from(depth == PollDepth::Reread);
        self.can_publish = true;
        if poll_context.lock_mode == LockMode::Wait {
            (self.is_initialized, self.last_read_at) = (true, Some(poll_context.clock.now));
        }
        match errors_result {
            Err(error) if error.is_permanent_error() => Ok(Some(format!("role `errors` cannot be read: {error}"))),
            result => result.map(|()| None),
        }
    }

    /// Reads the next date range of daily summaries. Returns true if more ranges may remain.
    pub fn read_next_summaries(&mut self, poll_context: &mut PollContext, mapping: &SourceMapping) -> Result<bool> {
        let next_date_range = self
            .summary_cache
            .get_next_date_range(poll_context.clock.zone.to_local_time(poll_context.clock.now).date());
        if let Some((role, date_range)) = mapping.get_steps_role()?.zip(next_date_range) {
            poll_context.with_extended_timeout(|poll_context| {
                self.summary_cache.read_summaries(poll_context, &role, date_range)
            })?;
            return Ok(true);
        }
        self.finalize_summaries();
        Ok(false)
    }

    pub fn finalize_summaries(&mut self) {
        self.cache.has_changed |= self.summary_cache.publish_summaries();
    }

    fn get_window_mut(&mut self, table: HistoryTable) -> &mut HistoryWindow {
        if table == HistoryTable::Steps { &mut self.step_window } else { &mut self.error_window }
    }

    /// Returns the start of the recent range. It extends back to the last read, so an outage leaves no gap.
    fn compute_recent_start_time(&self, clock: Clock) -> NaiveDateTime {
        let start_time = self.last_read_at.unwrap_or(clock.now).clamp(clock.now - DAY, clock.now) - RECENT_PERIOD;
        // Just after daylight saving time ends, the local time of `now` precedes that of `start_time`.
        let latest_start_time = clock.zone.to_local_time(clock.now) - RECENT_PERIOD;
        floor_time(clock.zone.to_local_time(start_time).min(latest_start_time), RECENT_PERIOD)
    }

    /// Returns the minutes that have a running step. Minutes in each process's latest run have priority.
    fn list_open_minutes(&self) -> Vec<TimeRange> {
        let mut open_minutes = Vec::new();
        for process in self.cache.processes.values() {
            for run in process.runs.iter().map(|cached_run| &cached_run.run).filter(|run| run.is_open) {
                let is_latest_run = process.runs.last().is_some_and(|cached_run| cached_run.run.id == run.id);
                let running_steps = run.steps.iter().filter(|step| step.state == RunState::Running);
                open_minutes
                    .extend(running_steps.map(|step| (is_latest_run, floor_time(step.get_raw_timestamp(), MINUTE))));
            }
        }
        open_minutes.sort_unstable_by(|a, b| b.cmp(a));
        open_minutes.dedup();
        open_minutes.truncate(MAX_POLLED_OPEN_MINUTES);
        open_minutes.into_iter().map(|(_, minute)| TimeRange { start: minute, end: Some(minute + MINUTE) }).collect()
    }

    fn read_recent_rows(
        &mut self,
        poll_context: &mut PollContext,
        query_builder: &QueryBuilder,
        table: HistoryTable,
        start_time: NaiveDateTime,
    ) -> Result<()> {
        let mut ranges = if table == HistoryTable::Steps { self.list_open_minutes() } else { Vec::new() };
        ranges.push(TimeRange { start: start_time, end: None });
        let polled_ranges = TimeRangeSet::new(ranges);
        let mut checksums = fetch_checksums(poll_context, query_builder, &polled_ranges, TimeGranularity::Minute)?;
        let row_count: usize = checksums.values().map(|checksum| checksum.row_count).sum();
        let current_minute = floor_time(poll_context.clock.zone.to_local_time(poll_context.clock.now), MINUTE);
        // A future-dated row becomes valid without a change to its checksum.
        let should_retry = self.fetcher.faulty_rows.needs_reread();
        let window = self.get_window_mut(table);
        let (capacity, is_truncated) = (window.capacity, window.recent_omitted_count > 0);
        let previous_checksums = std::mem::take(&mut window.recent_checksums);
        let changed_ranges = match previous_checksums.find_changed_ranges(&polled_ranges, &checksums, current_minute) {
            None if !should_retry && (row_count > capacity) == is_truncated => None,
            Some(changed_ranges) if !should_retry && row_count <= capacity && !is_truncated => Some(changed_ranges),
            _ => Some(polled_ranges.clone()),
        };
        if let Some(changed_ranges) = changed_ranges {
            let query =
                query_builder.build_range_rows_query(changed_ranges.get_ranges(), capacity, row_count > capacity);
            let returned_count = self.replace_rows(poll_context, &query, &changed_ranges, table)?;
            if row_count <= capacity {
                verify_row_count(&mut checksums, &changed_ranges, returned_count);
            }
        }
        let window = self.get_window_mut(table);
        (window.recent_cached_count, window.recent_omitted_count) =
            (row_count.min(capacity), row_count.saturating_sub(capacity));
        // Checksums from a read that skipped locked rows are not reliable.
        if poll_context.lock_mode == LockMode::Wait {
            window.recent_checksums.commit_checksums(polled_ranges, checksums);
        }
        Ok(())
    }

    fn read_table(
        &mut self,
        poll_context: &mut PollContext,
        role: &MappedRole,
        table: HistoryTable,
        depth: PollDepth,
    ) -> Result<()> {
        let query_builder = QueryBuilder::new(role, poll_context.lock_mode);
        let (recent_start_time, capacity) =
            (self.compute_recent_start_time(poll_context.clock), self.get_window_mut(table).capacity);
        self.read_recent_rows(poll_context, &query_builder, table, recent_start_time)?;
        let is_first_read = self.get_window_mut(table).window_start.is_none();
        if depth == PollDepth::Recent && !is_first_read {
            return Ok(());
        }

        let utc_start_time =
            self.extended_start_time.unwrap_or(Time::MAX_UTC).min(poll_context.clock.now - HISTORY_WINDOW);
        let start_time = floor_time(poll_context.clock.zone.to_local_time(utc_start_time), TimeDelta::hours(1));
        let older_ranges = TimeRangeSet::new(vec![
            TimeRange { start: UNDATED_TIMESTAMP, end: Some(UNDATED_TIMESTAMP + MINUTE) },
            TimeRange { start: start_time, end: Some(recent_start_time) },
        ]);
        let checksums = fetch_checksums(poll_context, &query_builder, &older_ranges, TimeGranularity::Hour)?;
        let reread_end_time = recent_start_time - DAY * (self.reread_count % HISTORY_WINDOW.num_days() as i32);
        let reread_range = (depth == PollDepth::Reread)
            .then_some(TimeRange { start: reread_end_time - DAY, end: Some(reread_end_time) });
        let mut plan = self.get_window_mut(table).plan_reads(checksums, start_time, recent_start_time, reread_range);
        if table == HistoryTable::Steps {
            self.cache.set_window_start(plan.window_start);
        }
        for batch in std::mem::take(&mut plan.batches) {
            let (ranges, row_limit) = (batch.range_set.get_ranges(), batch.newest_row_limit.unwrap_or(capacity * 2));
            let query = query_builder.build_range_rows_query(ranges, row_limit, batch.newest_row_limit.is_some());
            let returned_count = if is_first_read && table == HistoryTable::Steps {
                // Remove the rows left by a failed first read.
                self.cache.replace_steps(&batch.range_set, FetchedSteps::new(), LockMode::Wait, |_| true);
                self.fetcher.stream_steps(poll_context, &query, &batch.range_set, |rows| {
                    self.cache.replace_steps(&TimeRangeSet::default(), rows, LockMode::Wait, |_| true)
                })?
            } else {
                self.replace_rows(poll_context, &query, &batch.range_set, table)?
            };
            if batch.newest_row_limit.is_none() {
                verify_row_count(&mut plan.checksums, &batch.range_set, returned_count);
            }
        }
        self.get_window_mut(table).commit_plan(plan, poll_context.lock_mode);
        Ok(())
    }

    fn replace_rows(
        &mut self,
        poll_context: &mut PollContext,
        query: &Query,
        range_set: &TimeRangeSet,
        table: HistoryTable,
    ) -> Result<usize> {
        if table == HistoryTable::Steps {
            let fetch_result = self.fetcher.fetch_steps(poll_context, query, range_set)?;
            self.cache.replace_steps(range_set, fetch_result.rows, poll_context.lock_mode, |_| true);
            Ok(fetch_result.returned_count)
        } else {
            let fetch_result = self.fetcher.fetch_errors(poll_context, query, range_set)?;
            self.cache.replace_errors(range_set, fetch_result.rows, poll_context.lock_mode);
            Ok(fetch_result.returned_count)
        }
    }

    /// Returns the current history. It is `None` until the entire window has been read, because a partial
    /// history could hide failures.
    pub fn publish_history(&mut self) -> Option<Arc<RunHistory>> {
        let decode_failures = self.fetcher.faulty_rows.summarize_decode_failures();
        let faulty_rows = self.fetcher.faulty_rows.list_latest_rows(self.cache.decoder);
        let truncated_row_counts =
            self.step_window.get_truncated_row_counts().or(self.error_window.get_truncated_row_counts());
        let has_same_omissions = self.published_history.as_ref().is_some_and(|previous_history| {
            previous_history.decode_failures == decode_failures
                && previous_history.faulty_rows == faulty_rows
                && previous_history.truncated_row_counts == truncated_row_counts
        });
        if self.can_publish && (std::mem::take(&mut self.cache.has_changed) || !has_same_omissions) {
            self.published_history = Some(Arc::new(RunHistory {
                decode_failures,
                faulty_rows,
                truncated_row_counts,
                is_backfill_truncated: self.is_backfill_truncated,
                ..self.cache.build_history(&self.summary_cache, self.published_history.as_deref())
            }));
        }
        self.published_history.clone()
    }
}
