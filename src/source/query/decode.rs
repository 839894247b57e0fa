//! Decodes result rows, whose values are in the order of `RoleColumns`, into domain types.

use std::borrow::Cow;

use chrono::{Datelike, NaiveDateTime, SubsecRound, TimeDelta};

use super::query_builder::UNDATED_TIMESTAMP;
use crate::config::SourceRole;
use crate::db::Value;
use crate::domain::{
    Clock, DecodeError, Id, IdMap, InternedString, LazyCache, Loader, LoaderKey, LoggedError, RowCounts, RunState,
    Step, StringInterner, Time, Zone, format_count,
};
use crate::source::schema::{MAX_MESSAGE_LENGTH, MAX_TEXT_LENGTH};
use crate::source::time_resolver::TimeResolver;

/// The tolerance for future-dated steps: a package may log timestamps from the clock of its own host.
pub const MAX_CLOCK_SKEW: TimeDelta = TimeDelta::minutes(10);
pub const UNNAMED_LABEL: &str = "(unnamed)";

/// Returns the process `name` as stored in the table: the empty string for `UNNAMED_LABEL`.
pub fn to_stored_name(name: &str) -> &str {
    if name == UNNAMED_LABEL { "" } else { name }
}

/// A decoded step that has not been assigned to a run yet.
#[derive(Clone, Debug)]
pub struct StepRow {
    pub process_name: InternedString,
    pub run_key: Option<InternedString>,
    pub step: Step,
}

/// Gives identical rows distinct ids, based on their order in the result.
#[derive(Default)]
pub struct IdDeduplicator(IdMap<u32>);

impl IdDeduplicator {
    pub fn assign_unique_id(&mut self, id: Id) -> Id {
        let occurrence_count = self.0.entry(id).or_default();
        *occurrence_count += 1;
        if *occurrence_count == 1 { id } else { id.with_bytes(occurrence_count.to_le_bytes()) }
    }
}

/// Returns the trimmed text of `value`, or `None` if it is empty. Text that reaches `max_length` characters gets a
/// truncation notice.
fn decode_limited_text<'a>(value: &'a Value, max_length: usize) -> Option<Cow<'a, str>> {
    let text = value.to_text()?;
    let last_included_character = (text.len() >= max_length).then(|| text.char_indices().nth(max_length - 1)).flatten();
    let limited_text = match (last_included_character, text) {
        (Some((byte_index, last_character)), text) => {
            let limit_text = format_count(max_length, "character");
            format!("{}{last_character}… [cut at the limit of {limit_text}]", text[..byte_index].trim_start()).into()
        }
        (None, Cow::Borrowed(text)) => Cow::Borrowed(text.trim()),
        (None, Cow::Owned(text)) => text.trim().to_string().into(),
    };
    (!limited_text.is_empty()).then_some(limited_text)
}

pub fn decode_text(value: &Value) -> Option<String> {
    decode_limited_text(value, MAX_TEXT_LENGTH).map(Cow::into_owned)
}

fn decode_interned_string(value: &Value, interner: &mut StringInterner) -> Option<InternedString> {
    decode_limited_text(value, MAX_TEXT_LENGTH).map(|text| interner.intern_string(&text))
}

pub fn decode_time_pair(value: &Value, zone: Zone) -> Result<Option<(NaiveDateTime, Time)>, DecodeError> {
    Ok(decode_non_sentinel_time(value)?
        .map(|(local_time, utc_time)| (local_time, utc_time.unwrap_or_else(|| zone.resolve_local_time(local_time)))))
}

pub fn decode_timestamp(value: &Value, zone: Zone) -> Result<Option<Time>, DecodeError> {
    Ok(decode_time_pair(value, zone)?.map(|(_, utc_time)| utc_time))
}

/// Decodes `value` as the time of a past event. Returns the stored time and the time that `time_resolver` selects.
pub fn decode_past_time(
    value: &Value,
    clock: Clock,
    time_resolver: &TimeResolver,
    get_value_id: impl Fn() -> Id,
) -> Result<Option<(NaiveDateTime, Time)>, DecodeError> {
    Ok(decode_non_sentinel_time(value)?.map(|(local_time, utc_time)| {
        let resolve_time = || match value.to_date() {
            Some(date) => time_resolver.resolve_date(date, clock, get_value_id),
            None => time_resolver.resolve_past_time(local_time, clock, get_value_id),
        };
        (local_time, utc_time.unwrap_or_else(resolve_time))
    }))
}

pub fn hash_values(values: &[Value]) -> Id {
    values.iter().fold(Id::default(), |id, value| id.with_bytes(value.to_text().as_deref().unwrap_or_default()))
}

/// Returns true if `time` is one of the minimum and maximum dates that some sites use instead of NULL.
pub fn is_sentinel_time(time: NaiveDateTime) -> bool {
    !(1901..9999).contains(&time.year())
}

fn decode_non_sentinel_time(value: &Value) -> Result<Option<(NaiveDateTime, Option<Time>)>, DecodeError> {
    Ok(value.to_time()?.filter(|(local_time, _)| !is_sentinel_time(*local_time)))
}

/// Adds `column_name` to the error in `result`. Stored problem fingerprints include `column_name`, so callers must
/// not change the names that they pass.
pub fn with_column_name<T>(column_name: &'static str, result: Result<T, DecodeError>) -> Result<T, DecodeError> {
    result.map_err(|error| DecodeError::InColumn(column_name, error.into()))
}

/// Decodes a loader row. An invalid value does not drop the loader: the first error is stored in `decode_error`.
pub fn decode_loader(row: &[Value], clock: Clock, time_resolver: &TimeResolver, source_id: Id) -> Loader {
    fn unwrap_or_record_error<T>(
        result: Result<Option<T>, DecodeError>,
        column_name: &'static str,
        first_error: &mut Option<DecodeError>,
    ) -> Option<T> {
        with_column_name(column_name, result).unwrap_or_else(|error| {
            first_error.get_or_insert(error);
            None
        })
    }
    let key = LoaderKey { id: row[0].to_text().map(String::from), name: row[1].to_text().map(String::from) };
    let [id_text, name_text] = [&key.id, &key.name].map(|text| text.as_deref().unwrap_or_default());
    let (id, mut first_error) = (source_id.with_bytes(id_text).with_bytes(name_text), None);
    // A date in year 9999 must be reported as a data error here, not as never loaded.
    let stored_load_time = unwrap_or_record_error(row[3].to_time(), "last load", &mut first_error);
    let date = row[if stored_load_time.is_some() { 3 } else { 7 }].to_date();
    let day_bounds = date.map(|date| clock.zone.get_day_bounds(date));
    Loader {
        id,
        name: decode_text(&row[1]).unwrap_or_else(|| UNNAMED_LABEL.into()),
        target_table: decode_text(&row[2]),
        last_load_at: stored_load_time.map(|(local_time, utc_time)| {
            let exact_time = utc_time.or(day_bounds.map(|[start_time, _]| start_time));
            exact_time.unwrap_or_else(|| time_resolver.resolve_past_time(local_time, clock, || id))
        }),
        time_uncertainty: day_bounds.map_or_default(|[start_time, end_time]| end_time - start_time),
        max_interval: unwrap_or_record_error(row[4].to_integer(), "max interval", &mut first_error),
        interval_change_count: unwrap_or_record_error(row[5].to_integer(), "change counter", &mut first_error),
        owners: decode_text(&row[6]).unwrap_or_default(),
        raw_owners: row[6].to_text().map(String::from),
        added_at: unwrap_or_record_error(decode_timestamp(&row[7], clock.zone), "date added", &mut first_error),
        source_id,
        key,
        decode_error: first_error,
        virtual_interval_unit: None,
    }
}

/// Returns the timestamp that time range filters use for a step or error row, if that column is valid.
pub fn decode_range_timestamp(row: &[Value], source_role: SourceRole, zone: Zone) -> Option<NaiveDateTime> {
    Some(decode_time_pair(&row[if source_role == SourceRole::Errors { 1 } else { 4 }], zone).ok()??.0)
}

/// Returns the start and end of a step, given each one's stored time and latest possible time, such that the step
/// has the shortest possible duration that is not negative.
fn order_step_times(
    row: &[Value],
    (local_start_time, latest_start_time): (NaiveDateTime, Time),
    (local_end_time, latest_end_time): (NaiveDateTime, Time),
    clock: Clock,
    time_resolver: &TimeResolver,
) -> (Time, Time) {
    let [start_day_bounds, end_day_bounds] = [4, 5].map(|index| Some(clock.zone.get_day_bounds(row[index].to_date()?)));
    let started_at = match start_day_bounds {
        _ if latest_start_time <= latest_end_time => latest_start_time,
        Some([day_start_time, _]) => latest_end_time.trunc_subsecs(0).max(day_start_time),
        None if has_offset(&row[4]) => latest_start_time,
        None => clock.zone.resolve_local_time(local_start_time),
    };
    let [earlier_end_time, later_end_time] = clock.zone.list_utc_candidates(local_end_time);
    let ended_at = match end_day_bounds {
        Some([day_start_time, day_end_time]) => started_at.clamp(day_start_time, day_end_time),
        None if earlier_end_time == later_end_time || has_offset(&row[5]) => latest_end_time,
        None if earlier_end_time < started_at => later_end_time,
        None => time_resolver
            .resolve_ordered_time(local_end_time, TimeDelta::zero(), started_at, clock, || hash_values(&row[..6])),
    };
    (started_at, ended_at)
}

fn has_offset(value: &Value) -> bool {
    matches!(value.to_time(), Ok(Some((_, Some(_)))))
}

/// Decodes a step row. Returns `None` for a placeholder row: one that has a sentinel start and no end, and has not failed.
pub fn decode_step(
    row: &[Value],
    clock: Clock,
    time_resolver: &TimeResolver,
    interner: &mut StringInterner,
) -> Result<Option<StepRow>, DecodeError> {
    let decode_column =
        |index: usize| decode_past_time(&row[index], clock, time_resolver, || hash_values(&row[..=index]));
    let start_time_pair = with_column_name("started", decode_column(4))?;
    let end_time_pair = with_column_name("ended", decode_column(5))?;
    let logged_state = row[6].to_text().and_then(|state| state.parse().ok()).unwrap_or(RunState::Unknown);
    let (started_at, logged_end_time) = match (start_time_pair, end_time_pair) {
        (None, None) if row[4].to_time()?.is_some() && logged_state != RunState::Failed => return Ok(None),
        (None, None) => return Err(DecodeError::MissingStepTimes),
        (None, Some((_, ended_at))) => (ended_at, Some(ended_at)),
        (Some((_, started_at)), None) => (started_at, None),
        (Some(start_time_pair), Some(end_time_pair)) => {
            let (started_at, ended_at) = order_step_times(row, start_time_pair, end_time_pair, clock, time_resolver);
            (started_at, Some(ended_at))
        }
    };
    // A future-dated step would count as the latest run and resolve every failure until that date.
    if started_at > clock.now + MAX_CLOCK_SKEW {
        return Err(DecodeError::FutureStart(clock.zone.to_local_time(started_at)));
    }
    let logged_counts = RowCounts::new([
        with_column_name("inserted", row[7].to_integer())?,
        with_column_name("updated", row[8].to_integer())?,
        with_column_name("deleted", row[9].to_integer())?,
        with_column_name("rejected", row[10].to_integer())?,
    ]);
    let object_name = decode_interned_string(&row[3], interner);
    let [run_key, process_name, step_name] = [0, 1, 2].map(|index| decode_interned_string(&row[index], interner));
    let step = Step {
        name: step_name.or_else(|| object_name.clone()).unwrap_or_else(|| interner.intern_string(UNNAMED_LABEL)),
        utc_offset_seconds: start_time_pair.map_or(Step::MISSING_START_OFFSET, |(local_time, _)| {
            (local_time - started_at.naive_utc()).num_seconds() as i32
        }),
        state: logged_state,
        is_retried: false,
        object: object_name,
        started_at,
        logged_end_time,
        logged_counts,
        logged_state,
    };
    let process_name = process_name.unwrap_or_else(|| interner.intern_string(UNNAMED_LABEL));
    Ok(Some(StepRow { process_name, run_key, step }))
}

pub fn decode_logged_error(
    row: &[Value],
    clock: Clock,
    time_resolver: &TimeResolver,
    interner: &mut StringInterner,
) -> Result<LoggedError, DecodeError> {
    let id = hash_values(row);
    let logged_time_pair = with_column_name("logged", decode_past_time(&row[1], clock, time_resolver, || id))?;
    Ok(LoggedError {
        id,
        run_key: decode_interned_string(&row[0], interner),
        raw_timestamp: logged_time_pair.map_or(UNDATED_TIMESTAMP, |(local_time, _)| local_time),
        logged_at: logged_time_pair.map(|(_, utc_time)| utc_time),
        source: decode_interned_string(&row[2], interner),
        file: decode_interned_string(&row[3], interner),
        message: decode_limited_text(&row[4], MAX_MESSAGE_LENGTH).map(|text| interner.intern_string(&text)),
        code: decode_interned_string(&row[5], interner),
        kind: decode_interned_string(&row[6], interner),
        signature_cache: LazyCache::default(),
    })
}
