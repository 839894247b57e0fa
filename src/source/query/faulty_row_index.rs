//! Records the step and error rows that cannot be evaluated, until their time range is read again.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{NaiveDateTime, TimeDelta};

use super::decode::{UNNAMED_LABEL, decode_range_timestamp, decode_text, decode_timestamp};
use super::query_builder::UNDATED_TIMESTAMP;
use super::time_range_set::TimeRangeSet;
use crate::config::{RunDecoder, SourceRole};
use crate::db::Value;
use crate::domain::{DecodeError, DecodeFailures, FaultyRow, InternedString, RowFault, RunState, Zone, floor_time};

/// The key of a recent row whose time is invalid.
const INVALID_RECENT_TIME: NaiveDateTime = NaiveDateTime::MAX;

/// The key of a row whose time is in no range.
const MALFORMED_TIME: NaiveDateTime = UNDATED_TIMESTAMP.checked_add_signed(TimeDelta::days(1)).expect("a valid time");

/// The rows are keyed by role, minute and process name.
#[derive(Default)]
pub struct FaultyRowIndex(BTreeMap<(SourceRole, NaiveDateTime, Option<InternedString>), Vec<FaultyRow>>);

impl FaultyRowIndex {
    /// Adds `row`, which a query for `range_set` returned.
    pub fn insert_row(
        &mut self,
        row: &[Value],
        fault: RowFault,
        role: SourceRole,
        range_set: &TimeRangeSet,
        zone: Zone,
    ) {
        let ranges = range_set.get_ranges();
        let minute = match decode_range_timestamp(row, role, zone) {
            Some(timestamp) => floor_time(timestamp, TimeDelta::minutes(1)),
            None if ranges.iter().any(|range| range.end.is_none()) => INVALID_RECENT_TIME,
            None => ranges.first().map_or(UNDATED_TIMESTAMP, |range| range.start),
        };
        self.insert_row_at(row, fault, role, minute, zone);
    }

    /// Replaces the steps whose start is malformed with `rows`.
    pub fn replace_malformed_steps(&mut self, rows: &[Vec<Value>], zone: Zone) {
        self.0.retain(|(_, minute, _), _| *minute != MALFORMED_TIME);
        for row in rows {
            let error = DecodeError::NotTime(decode_text(&row[4]).unwrap_or_default());
            self.insert_row_at(
                row,
                RowFault::Skipped(DecodeError::InColumn("started", error.into())),
                SourceRole::Steps,
                MALFORMED_TIME,
                zone,
            );
        }
    }

    pub fn has_malformed_steps(&self) -> bool {
        self.0.keys().any(|(_, minute, _)| *minute == MALFORMED_TIME)
    }

    fn insert_row_at(&mut self, row: &[Value], fault: RowFault, role: SourceRole, minute: NaiveDateTime, zone: Zone) {
        let is_step = role == SourceRole::Steps;
        let process_name = is_step.then(|| decode_text(&row[1]).as_deref().unwrap_or(UNNAMED_LABEL).into());
        let time_values = if is_step { &row[4..=5] } else { &row[1..=1] };
        self.0.entry((role, minute, process_name.clone())).or_default().push(FaultyRow {
            run_key: decode_text(&row[0]).as_deref().map(InternedString::from),
            timestamp: time_values.iter().find_map(|value| decode_timestamp(value, zone).ok()?),
            process_name,
            fault,
        });
    }

    pub fn remove_rows(&mut self, role: SourceRole, range_set: &TimeRangeSet) {
        self.0.retain(|(row_role, minute, _), _| *row_role != role || !range_set.contains_time(*minute));
    }

    /// Adds the rows of `other`, which replace those with the same key.
    pub fn merge_rows(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Returns true if a row must be read again although the checksums of the recent rows are unchanged.
    pub fn needs_reread(&self) -> bool {
        let is_future_dated = |row: &FaultyRow| matches!(row.get_decode_error(), Some(DecodeError::FutureStart(_)));
        self.0.iter().any(|((_, minute, _), rows)| *minute == INVALID_RECENT_TIME || rows.iter().any(is_future_dated))
    }

    /// Returns the number of skipped rows, and the error of the latest.
    pub fn summarize_decode_failures(&self) -> Option<DecodeFailures> {
        // A row with an invalid time may be returned for several ranges.
        let mut counted_rows = BTreeSet::new();
        let rows = self.0.values().flat_map(|rows| rows.iter().enumerate());
        let errors = rows.filter_map(|(index, row)| {
            let error = row.get_decode_error()?;
            let is_invalid_time = matches!(error, DecodeError::MissingStepTimes | DecodeError::InColumn("started", _));
            let is_repeated =
                is_invalid_time && !counted_rows.insert((&row.process_name, &row.run_key, row.timestamp, index));
            (!is_repeated).then_some(error)
        });
        let errors = Vec::from_iter(errors);
        Some((errors.len(), (*errors.last()?).clone()))
    }

    pub fn list_latest_rows(&self, decoder: RunDecoder) -> Vec<FaultyRow> {
        let mut rows = FaultyRow::select_latest_rows(self.0.values().flatten());
        // A SELECT returns `unknown` for a row that is no load, such as a dry run. The SELECT for executions
        // returns it for a NULL status.
        rows.retain_mut(|row| {
            let is_unknown_state = row.get_unmapped_status() == Some(RunState::Unknown.into());
            if is_unknown_state {
                row.fault = RowFault::UnmappedStatus("NULL".into());
            }
            !is_unknown_state || decoder == RunDecoder::Executions
        });
        rows
    }
}
