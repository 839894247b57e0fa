//! Executes a role's queries and decodes the result rows.

use std::collections::HashMap;

use chrono::NaiveDateTime;

use super::checksum::ChecksumsByTime;
use super::decode::{IdDeduplicator, StepRow, decode_logged_error, decode_step, is_sentinel_time};
use super::faulty_row_index::FaultyRowIndex;
use super::query_builder::{QueryBuilder, UNDATED_TIMESTAMP};
use super::time_range_set::TimeRangeSet;
use crate::config::SourceRole;
use crate::db::{Error, ErrorKind, Query, Result, TimeGranularity, Value};
use crate::domain::{
    DecodeError, InternedString, LoggedError, RowFault, RunState, StringInterner, format_count, parse_iso_time,
};
use crate::source::poll_context::{LockMode, PollContext};
use crate::source::schema::MappedRole;

const MAX_MALFORMED_ROWS: usize = 10_000;
const STREAM_BATCH_SIZE: usize = 4_000;

#[derive(Default)]
pub struct RowFetcher {
    pub interner: StringInterner,
    /// Total number of rows received.
    pub received_row_count: usize,
    pub faulty_rows: FaultyRowIndex,
    /// The current query returns only some rows of its time ranges.
    is_subset_query: bool,
}

pub struct FetchResult<T> {
    pub rows: T,
    /// Includes rows that could not be decoded or were outside the requested ranges.
    pub returned_count: usize,
}

impl RowFetcher {
    pub fn fetch_steps(
        &mut self,
        poll_context: &mut PollContext,
        query: &Query,
        range_set: &TimeRangeSet,
    ) -> Result<FetchResult<FetchedSteps>> {
        let mut rows = FetchedSteps::new();
        let returned_count = self.for_each_step(poll_context, query, range_set, |step_row| {
            rows.entry(step_row.process_name.clone()).or_default().push(step_row)
        })?;
        Ok(FetchResult { rows, returned_count })
    }

    /// Like `fetch_steps`, for a `query` that returns only some of the steps in `range_set`.
    pub fn fetch_step_subset(
        &mut self,
        poll_context: &mut PollContext,
        query: &Query,
        range_set: &TimeRangeSet,
    ) -> Result<FetchResult<FetchedSteps>> {
        self.is_subset_query = true;
        let fetch_result = self.fetch_steps(poll_context, query, range_set);
        self.is_subset_query = false;
        fetch_result
    }

    /// Passes the steps to `consume_batch` in batches, so that they are never all in memory unpacked.
    pub fn stream_steps(
        &mut self,
        poll_context: &mut PollContext,
        query: &Query,
        range_set: &TimeRangeSet,
        mut consume_batch: impl FnMut(FetchedSteps),
    ) -> Result<usize> {
        let (mut rows, mut step_count) = (FetchedSteps::new(), 0);
        let buffer_step = |step_row: StepRow| {
            rows.entry(step_row.process_name.clone()).or_default().push(step_row);
            step_count += 1;
            if step_count % STREAM_BATCH_SIZE == 0 {
                consume_batch(std::mem::take(&mut rows));
            }
        };
        let returned_count = self.for_each_step(poll_context, query, range_set, buffer_step)?;
        consume_batch(rows);
        Ok(returned_count)
    }

    fn for_each_step(
        &mut self,
        poll_context: &mut PollContext,
        query: &Query,
        range_set: &TimeRangeSet,
        mut consume_step: impl FnMut(StepRow),
    ) -> Result<usize> {
        let (clock, time_resolver) = (poll_context.clock, poll_context.time_resolver.clone());
        self.decode_rows(poll_context, query, range_set, SourceRole::Steps, |row, interner| {
            let Some(step_row) = decode_step(row, clock, &time_resolver, interner)? else { return Ok(None) };

            let unmapped_status = (step_row.step.logged_state == RunState::Unknown)
                .then(|| interner.intern_string(row[6].to_text().as_deref().unwrap_or("NULL")));
            if range_set.contains_time(step_row.step.get_raw_timestamp()) {
                consume_step(step_row);
            }
            Ok(unmapped_status)
        })
    }

    /// Records the steps whose start is malformed text as faulty rows. It scans the table.
    pub fn find_malformed_steps(&mut self, poll_context: &mut PollContext, query_builder: &QueryBuilder) -> Result<()> {
        let Some(predicate) = query_builder.dialect.build_malformed_time_predicate(query_builder.time_column) else {
            return Ok(());
        };
        let query = query_builder.build_rows_query(MAX_MALFORMED_ROWS, |_| format!(" WHERE {predicate}"));
        let rows = poll_context.connection.fetch_rows(&query)?;
        self.faulty_rows.replace_malformed_steps(&rows, poll_context.clock.zone);
        Ok(())
    }

    pub fn fetch_errors(
        &mut self,
        poll_context: &mut PollContext,
        query: &Query,
        range_set: &TimeRangeSet,
    ) -> Result<FetchResult<Vec<LoggedError>>> {
        let (mut rows, mut id_deduplicator) = (Vec::new(), IdDeduplicator::default());
        let (clock, time_resolver) = (poll_context.clock, poll_context.time_resolver.clone());
        let returned_count =
            self.decode_rows(poll_context, query, range_set, SourceRole::Errors, |row, interner| {
                let error = decode_logged_error(row, clock, &time_resolver, interner)?;
                if range_set.contains_time(error.raw_timestamp) {
                    rows.push(LoggedError { id: id_deduplicator.assign_unique_id(error.id), ..error });
                }
                Ok(None)
            })?;
        Ok(FetchResult { rows, returned_count })
    }

    /// Calls `decode_row` for each row, which returns the status of the row if it is not mapped.
    fn decode_rows(
        &mut self,
        poll_context: &mut PollContext,
        query: &Query,
        range_set: &TimeRangeSet,
        source_role: SourceRole,
        mut decode_row: impl FnMut(
            &[Value],
            &mut StringInterner,
        ) -> std::result::Result<Option<InternedString>, DecodeError>,
    ) -> Result<usize> {
        let (mut returned_count, mut faulty_rows, zone) = (0, FaultyRowIndex::default(), poll_context.clock.zone);
        poll_context.connection.for_each_row(query, &mut |row| {
            returned_count += 1;
            let fault = match decode_row(row, &mut self.interner) {
                Ok(None) => return,
                Ok(Some(status)) => RowFault::UnmappedStatus(status),
                Err(error) => RowFault::Skipped(error),
            };
            faulty_rows.insert_row(row, fault, source_role, range_set, zone);
        })?;
        self.received_row_count += returned_count;
        if poll_context.lock_mode == LockMode::Wait && !self.is_subset_query {
            self.faulty_rows.remove_rows(source_role, range_set);
        }
        self.faulty_rows.merge_rows(faulty_rows);
        Ok(returned_count)
    }
}

/// Returns the checksum of each hour or minute in `range_set`. Rows with an invalid or sentinel time are counted with
/// the undated rows, or else with the future-dated rows.
pub fn fetch_checksums(
    poll_context: &mut PollContext,
    query_builder: &QueryBuilder,
    range_set: &TimeRangeSet,
    granularity: TimeGranularity,
) -> Result<ChecksumsByTime> {
    let fallback_time = if range_set.contains_time(UNDATED_TIMESTAMP) { UNDATED_TIMESTAMP } else { NaiveDateTime::MAX };
    let mut checksums = ChecksumsByTime::new();
    let query = query_builder.build_period_checksums_query(range_set.get_ranges(), granularity);
    poll_context.connection.for_each_row(&query, &mut |row| {
        let parsed_time =
            row[0].to_text().and_then(|text| parse_iso_time(&format!("{text}:00")).or_else(|| parse_iso_time(&text)));
        let period_start = parsed_time
            .map(|(local_time, _)| local_time)
            .filter(|time| !is_sentinel_time(*time))
            .unwrap_or(fallback_time);
        if range_set.contains_time(period_start) {
            let checksum = checksums.entry(period_start).or_default();
            checksum.row_count += row[1].to_count() as usize;
            checksum.value = checksum.value.wrapping_add(row[2].to_count());
        }
    })?;
    Ok(checksums)
}

pub fn check_row_limit(row_count: usize, row_limit: usize, source_role: SourceRole) -> Result<()> {
    if row_count <= row_limit {
        return Ok(());
    }
    let limit_text = format_count(row_limit, "row");
    let message = format!("role `{source_role}` exceeds the limit of {limit_text}; add a filter to its `select`");
    Err(Error::new(ErrorKind::Failed, message))
}

/// A small table that is read in full whenever its checksum changes.
#[derive(Default)]
pub struct CachedTable {
    checksum: Option<Vec<Vec<Value<'static>>>>,
    pub rows: Vec<Vec<Value<'static>>>,
}

impl CachedTable {
    pub fn is_loaded(&self) -> bool {
        self.checksum.is_some()
    }

    pub fn refresh_rows(&mut self, poll_context: &mut PollContext, role: &MappedRole, row_limit: usize) -> Result<()> {
        let query_builder = QueryBuilder::new(role, poll_context.lock_mode);
        let checksum = poll_context.connection.fetch_rows(&query_builder.build_table_checksum_query())?;
        let row_count = checksum.concat().first().map(Value::to_count);
        check_row_limit(row_count.unwrap_or(0) as usize, row_limit, role.source_role)?;
        if self.checksum.as_ref() != Some(&checksum) {
            self.rows = poll_context.connection.fetch_rows(&query_builder.build_all_rows_query(row_limit))?;
            self.checksum = Some(if row_count == Some(self.rows.len() as i64) { checksum } else { Vec::new() });
        }
        Ok(())
    }
}

/// Fetched step rows, keyed by process name exactly as logged.
pub type FetchedSteps = HashMap<InternedString, Vec<StepRow>>;
