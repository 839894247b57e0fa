//! The text with which an acknowledgement identifies what the operator saw.

use std::fmt;

use chrono::NaiveDateTime;

use crate::domain::{
    Condition, DecodeError, Id, Problem, ProblemDetail, Time, format_count, format_list, format_number,
};

const CAUSES_PREFIX: &str = "causes:";

/// Returns the causes of `problem` or, if it has no start time, a hash of its conditions.
fn compute_fingerprint(problem: &Problem) -> String {
    if problem.started_at.is_some() || get_conditions(problem).is_empty() {
        return format!("{CAUSES_PREFIX}{}", Vec::from_iter(problem.list_causes()).join(","));
    }
    Id::from_bytes(serde_json::to_vec(get_conditions(problem)).unwrap_or_default()).to_string()
}

/// Returns the fingerprint that an operator stores at `now`. If the clock was ahead when `problem` began, the time of
/// the acknowledgement cannot show that it came later, so the fingerprint names that beginning.
pub fn compute_fingerprint_at(problem: &Problem, now: Time) -> String {
    let fingerprint = compute_fingerprint(problem);
    if problem.get_latest_onset() > Some(now) && fingerprint.starts_with(CAUSES_PREFIX) {
        fingerprint + &format_onset_suffix(problem)
    } else {
        fingerprint
    }
}

pub fn format_onset_suffix(problem: &Problem) -> String {
    format!(",@{}", problem.get_latest_onset().unwrap_or_default().timestamp())
}

/// Returns true if `problem` has no cause or condition that is missing from `stored_fingerprint`.
pub fn covers_problem(stored_fingerprint: &str, problem: &Problem) -> bool {
    let conditions = get_conditions(problem);
    match stored_fingerprint.strip_prefix(CAUSES_PREFIX) {
        _ if problem.started_at.is_none() && !conditions.is_empty() => {
            stored_fingerprint == compute_fingerprint(problem)
                || stored_fingerprint == conditions.iter().map(encode_legacy_condition).collect::<Vec<_>>().join("; ")
        }
        Some(causes) => problem.list_causes().is_subset(&causes.split(',').collect()),
        // etltop 0.1.0 stored no causes.
        None => true,
    }
}

fn get_conditions(problem: &Problem) -> &[Condition] {
    if let ProblemDetail::Conditions(conditions) = &problem.detail { conditions } else { &[] }
}

/// Encodes `condition` as etltop 0.1.0 stored it. The text is a storage format: it is never displayed, and must
/// not change.
fn encode_legacy_condition(condition: &Condition) -> String {
    let encode_future_time = |field_label, time| {
        format!("its {field_label}, {}, is in the future; check the row and `timezone`", encode_legacy_time(time))
    };
    match condition {
        Condition::InvalidLoaderValue(error) => encode_legacy_error(error),
        Condition::FutureLastLoad(time) => encode_future_time("last load", time),
        Condition::FutureDateAdded(time) => encode_future_time("date added", time),
        Condition::MissingStartTime => "never loaded, and with no date added it can never turn overdue".into(),
        Condition::DuplicateId { id, row_count } => format!("{row_count} rows have the id {id}"),
        Condition::DuplicateName { row_count } => format!("{row_count} rows have this name"),
        Condition::UnitMismatch { hourly_count, loader_count } => format!(
            "maximums are read as days, but {hourly_count} of {} with a history run as if they were hours or less; \
             set `interval_unit`",
            format_count(*loader_count, "loader")
        ),
        Condition::SkippedRows((row_count, error)) => {
            format!("{} left out: {}", format_count(*row_count, "row"), encode_legacy_error(error))
        }

        Condition::UnassignedErrors { error_count } => {
            format!("{} with no time and no run (see Errors)", format_count(*error_count, "error"))
        }
        Condition::TruncatedHistory { cached_count, total_count } => format!(
            "showing the newest {} of {} rows, so an older problem may be missed",
            format_number(*cached_count as i64),
            format_number(*total_count as i64)
        ),
        Condition::TruncatedBackfill => {
            "too many rows to find the last run of every process, so an older problem may be missed".into()
        }
        Condition::EmptiedRegistry => "it has been emptied, so no loader can turn overdue".into(),
        Condition::UnreadableState { error } => format!("the maximums that etltop keeps may be missing: {error}"),
        Condition::QuarantinedState { paths } => format!(
            "it was damaged, so a new one was begun: mutes, notes and maximums that only it had no longer hold; \
             when you have seen to those, delete {}",
            paths.join(" and ")
        ),
        // etltop 0.1.0 did not have these.
        Condition::DependencyCycle { .. }
        | Condition::TooManyDependencies { .. }
        | Condition::UnmatchedPattern { .. }
        | Condition::VanishedRoles { .. }
        | Condition::UnknownLatestRun { .. }
        | Condition::CorruptRecords { .. }
        | Condition::UnknownRecords { .. } => String::new(),
        Condition::NoMatchingTables => "no table matches its pattern, or this login sees none; correct `pattern`, \
             or GRANT VIEW DEFINITION on their database"
            .into(),
        Condition::NoTransfer => "uninitialised: no transfer is recorded".into(),
        Condition::NullWatermark => "uninitialised: its mark is NULL, so it loads nothing, for ever".into(),
        Condition::NoWatermarkHistory => {
            "uninitialised: it has no history to start from, so it may load nothing, for ever".into()
        }
        Condition::UnroutedAlerts { subjects } => {
            format!("nobody to tell about {}; set owners, or `fallback_to` under [mail]", format_list(subjects, 5))
        }
    }
}

fn encode_legacy_error(error: &DecodeError) -> String {
    match error {
        DecodeError::InColumn(column, error) => {
            format!("{}: {}", column.replace("max interval", "maximum"), encode_legacy_error(error))
        }
        DecodeError::NotInteger(value) => format!("`{value}` is not a whole number"),
        DecodeError::NotNumber(value) => format!("`{value}` is not a number"),
        DecodeError::NotTime(value) => format!("`{value}` is not a time like 2027-01-02 03:04:05"),
        DecodeError::InvalidPackedTime(date, time) => format!("run_date and run_time: {date} {time} is not a time"),
        DecodeError::MissingStepTimes => "a step has neither a start nor an end".into(),
        DecodeError::MissingEventTime => "an event has no time".into(),
        DecodeError::FutureStart(time) => {
            format!("a step starts in the future ({}); check the row and `timezone`", encode_legacy_time(time))
        }
        DecodeError::InvalidWindow => "a window has no end, or ends before it starts".into(),
        DecodeError::ConflictingWidths(name) => format!("{name} has two widths"),
    }
}

fn encode_legacy_time(time: &NaiveDateTime) -> impl fmt::Display {
    time.format("%a %Y-%m-%d %H:%M:%S")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{ProblemKind, SubjectRef};

    fn build_problem(conditions: &[Condition]) -> Problem {
        let detail = ProblemDetail::Conditions(conditions.into());
        Problem::new(ProblemKind::InvalidData, SubjectRef::Source(Id::default()), "source", None, detail)
    }

    #[test]
    fn fingerprint_is_stable_and_depends_on_values() {
        let build_conditions = |row_count| {
            let error = DecodeError::InColumn("max interval", DecodeError::NotInteger("x".into()).into());
            [Condition::InvalidLoaderValue(error), Condition::DuplicateName { row_count }]
        };
        let [problem, changed_problem] = [2, 3].map(|row_count| build_problem(&build_conditions(row_count)));
        assert_eq!(compute_fingerprint(&problem), "1b51d9d3e7fe");
        for stored_fingerprint in ["1b51d9d3e7fe", "maximum: `x` is not a whole number; 2 rows have this name"] {
            assert!(covers_problem(stored_fingerprint, &problem));
            assert!(!covers_problem(stored_fingerprint, &changed_problem));
        }
    }
}
