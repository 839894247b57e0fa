//! Formats the description of each problem, condition and decode error.

use std::fmt;
use std::sync::Arc;

use chrono::NaiveDateTime;

use super::format::{
    format_age, format_duration, format_exact_time, format_optional_value, format_percent, format_relative_time,
    format_seconds, format_short_time, format_timestamp,
};
use crate::domain::{
    BaselineRange, Condition, DeadlineRule, DecodeError, IncrementMethod, InputFault, InternedString, LoggedError,
    Problem, ProblemDetail, ProblemKind, RunIssueCause, RunLocation, SampleDays, SampleScope, Staleness,
    StalenessCause, TableBacklog, Zone, format_count, format_cycle, format_list, format_number, truncate_text,
};

pub const MAX_ERROR_WIDTH: usize = 240;
const MAX_LISTED_NAMES: usize = 5;

impl Problem {
    pub fn format_detail(&self) -> String {
        let Some(Staleness { observed_at, clock, cause }) = self.staleness else { return format_detail(&self.detail) };
        let evidence_text = if cause == StalenessCause::MissingRows { "; no success since" } else { "" };
        let (time_text, age_text) =
            (format_short_time(observed_at, clock), format_relative_time(observed_at, clock.now));
        format!("as of {time_text} ({age_text}): {}{evidence_text}", format_detail(&self.detail))
    }

    pub fn get_suppression_label(&self) -> Option<&'static str> {
        self.is_muted
            .then_some("muted")
            .or(self.is_acknowledged.then_some("acked"))
            .or(self.is_in_maintenance.then_some("maintenance"))
    }
}

fn format_input_fault(fault: InputFault) -> String {
    match fault {
        InputFault::Running => "was still running".into(),
        InputFault::NotRun => "had missed its usual run".into(),
        InputFault::Cancelled => "had been cancelled".into(),
        InputFault::Problem(ProblemKind::Failed) => "had failed".into(),
        InputFault::Problem(ProblemKind::StaleInput) => "was stale".into(),
        InputFault::Problem(kind @ (ProblemKind::Overdue | ProblemKind::Incomplete | ProblemKind::SuspectedDead)) => {
            format!("was {}", kind.get_label())
        }
        InputFault::Problem(kind) => format!("had a problem ({})", kind.get_label()),
    }
}

fn format_detail(detail: &ProblemDetail) -> String {
    use ProblemDetail as Detail;
    match detail {
        Detail::Stored(text) => text.clone(),
        Detail::UnreadableSource { state, error } => format!("{state}: {error}"),
        Detail::Conditions(conditions) => conditions.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "),
        Detail::MissedLoad { age, rule } => format!("no load for {}; {}", format_age(*age), format_deadline_rule(rule)),
        Detail::NeverLoaded { added_at, as_of, rule } => {
            format!("never loaded, added {}; {}", format_relative_time(*added_at, *as_of), format_deadline_rule(rule))
        }
        Detail::MissedRun { scheduled_at } => {
            format!("scheduled for {}, but no run began", format_exact_time(*scheduled_at))
        }
        Detail::AgentOutage { scheduled_at, job_names, has_restarted } => format!(
            "SQL Server Agent {} {}; {} missed a run and not run since: {}",
            if *has_restarted { "was stopped at" } else { "appears to be stopped since" },
            format_exact_time(*scheduled_at),
            format_count(job_names.len(), "job") + if job_names.len() == 1 { " has" } else { " have" },
            format_list(job_names, MAX_LISTED_NAMES)
        ),

        Detail::RunIssue { cause, location, other_issue_count, restart_uptime } => {
            let location = match location {
                Some(RunLocation::Step(name)) => &format!(" ({name})"),
                Some(RunLocation::BeforeFirstStep) => " (before any file was logged)",
                None => "",
            };
            format_run_issue(cause)
                + location
                + &format_other_count(*other_issue_count, " like it")
                + &format_optional_value("; a later run has been running for ", restart_uptime.map(format_age))
        }
        Detail::SlowRun { duration, is_running, baseline, delayed_step } => {
            let delay_text =
                delayed_step.as_ref().map(|(name, delay)| format!("{name} lost {}", format_duration(*delay)));
            let verb = if *is_running { "running for" } else { "took" };
            let baseline_text = format_baseline(baseline, "took", format_seconds);
            format!("{verb} {}; {baseline_text}{}", format_duration(*duration), format_optional_value("; ", delay_text))
        }
        Detail::AbnormalVolume { row_count, empty_run_count, baseline, step_names } => {
            let repetition_text = (*empty_run_count > 1).then(|| format!("{empty_run_count} times in a row"));
            let baseline_text = format_baseline(baseline, "had", |row_count| format_number(row_count as i64));
            let other_steps_text = step_names.get(1..).filter(|names| !names.is_empty()).map(format_step_names);
            format!(
                "{}{}{}; {baseline_text}{}",
                format_count(*row_count, "row"),
                format_optional_value(" in ", step_names.first()),
                format_optional_value(", ", repetition_text),
                format_optional_value("; also none in ", other_steps_text)
            )
        }
        Detail::StaleLastLoad { run_count, last_load_at, clock, has_rows } => format!(
            "{} have succeeded while its last load stays at {}{}",
            format_count(*run_count, "run"),
            format_short_time(*last_load_at, *clock),
            if *has_rows { "; some logged rows, so the load may not be updating LastLoad" } else { "" }
        ),
        Detail::StaleWatermark { run_count, watermark } => format!(
            "{} have succeeded while its watermark stays at {}",
            format_count(*run_count, "run"),
            format_exact_time(*watermark)
        ),
        Detail::ScheduleDrift { previous_gap, current_gap, gap_count, suggested_interval: (unit_count, unit) } => {
            // Ages round down, so 2% is added: a daily load with jitter reads `1d`, not `23h`.
            let [previous_gap_text, current_gap_text] =
                [previous_gap, current_gap].map(|gap| format_age(*gap * 102 / 100));
            format!(
                "it loaded every {previous_gap_text}, and the last {} were {current_gap_text}; suggested max interval {}",
                format_count(*gap_count, "gap"),
                unit.format_short_interval(*unit_count)
            )
        }
        Detail::WatermarkAnomaly { kind, method, time_range, other_anomaly_count } => {
            format_watermark_anomaly(*kind, *method, *time_range) + &format_other_count(*other_anomaly_count, "")
        }
        Detail::WatermarkLag { lag, due_window_count, watermark } => {
            let window_suffix =
                due_window_count.map_or_default(|window_count| format!(" ({})", format_count(window_count, "window")));
            format!("{} behind{window_suffix}; watermark {}", format_age(*lag), format_exact_time(*watermark))
        }
        Detail::PendingTransfer { lag, backlog } => format!("{backlog}; no transfer for {}", format_age(*lag)),
        Detail::RestartAfterTransfer { restarted_at, backlog } => format!(
            "the server restarted at {}, after the last transfer, so changes may be hidden; {backlog}",
            format_exact_time(*restarted_at)
        ),
        Detail::StaleInput { started_at, upstream_name, upstream_fault, clock } => {
            let state_text = format_input_fault(*upstream_fault);
            format!("ran at {}, when {upstream_name} {state_text}", format_short_time(*started_at, *clock))
        }
        Detail::Sla(sla_status, clock) => sla_status.format_summary(*clock),
        Detail::FailingDelivery { message_count, destinations, error, .. } => format!(
            "{} for {}: {error}",
            format_count(*message_count, "message"),
            format_list(destinations, MAX_LISTED_NAMES)
        ),
    }
}

fn format_step_names(step_names: &[InternedString]) -> String {
    format_list(&step_names.iter().map(|name| &**name).collect::<Vec<_>>(), MAX_LISTED_NAMES)
}

fn format_other_count(other_count: usize, suffix: &str) -> String {
    if other_count == 0 { String::new() } else { format!(" (and {other_count} more{suffix})") }
}

fn format_deadline_rule(rule: &DeadlineRule) -> String {
    match rule {
        DeadlineRule::Cron { calendar } => format!("missed a scheduled time of {calendar}"),
        DeadlineRule::MaxInterval { interval, calendar } => {
            format!("max {interval}{}", format_optional_value(" of ", calendar.as_ref()))
        }
    }
}

fn format_run_issue(cause: &RunIssueCause) -> String {
    let format_error = |error: &Arc<LoggedError>| truncate_text(&error.format_summary(), MAX_ERROR_WIDTH).into_owned();
    match cause {
        RunIssueCause::Error(error) => format_error(error),
        RunIssueCause::MissingError { is_truncated: true } => "the cached rows contain no error for it".into(),
        RunIssueCause::MissingError { is_truncated: false } => "no error was logged".into(),
        RunIssueCause::Rejects { counts, baseline, is_typically_zero } => {
            let baseline_text = baseline.map(|baseline| {
                if *is_typically_zero {
                    "most runs have none".into()
                } else {
                    format_baseline(&baseline, "had", |reject_ppm| format_percent(reject_ppm / 1e4))
                }
            });
            let rows_text = format_count(counts.get_rejected_count(), "row");
            let percent_text = format_percent(counts.compute_rejected_percent());
            format!("{rows_text} rejected, {percent_text}{}", format_optional_value("; ", baseline_text))
        }
        RunIssueCause::Cancellations { run_count } => format!("cancelled {run_count} times in a row"),
        RunIssueCause::ClosedByRetry => "never ended; the next run closed it".into(),
        RunIssueCause::MissingSteps(step_names) if step_names.is_empty() => "its status is incomplete".into(),
        RunIssueCause::MissingSteps(step_names) => format!("ended without {}", format_step_names(step_names)),
        RunIssueCause::OpenStep { elapsed_time, typical_duration, error } => format!(
            "open for {}{}{}",
            format_age(*elapsed_time),
            format_optional_value(", typically ", typical_duration.map(format_duration)),
            format_optional_value("; ", error.as_ref().map(format_error))
        ),
    }
}

/// Formats `baseline`, for example `the last 20 Mondays had 41,000 to 47,000`.
fn format_baseline(baseline: &BaselineRange, verb: &str, format_value: impl Fn(f64) -> String) -> String {
    let scope_text = match baseline.scope {
        SampleScope::MonthEnds => "earlier month ends".into(),
        SampleScope::LatestRuns { run_count, days, is_same_hour } => {
            let noun = match days {
                SampleDays::All => "runs",
                SampleDays::Weekdays => "weekday runs",
                SampleDays::Weekends => "weekend runs",
                SampleDays::SameWeekday(time) => &time.format("%As").to_string(),
            };
            format!("the last {run_count} {noun}{}", if is_same_hour { " at this hour" } else { "" })
        }
    };
    let [min_text, max_text] = baseline.bounds.map(format_value);
    format!(
        "{scope_text} {verb} {min_text}{}",
        format_optional_value(" to ", (min_text != max_text).then_some(&max_text))
    )
}

fn format_watermark_anomaly(kind: ProblemKind, method: IncrementMethod, time_range: [NaiveDateTime; 2]) -> String {
    let [start_text, end_text] = time_range.map(format_exact_time);
    match (kind, method) {
        (ProblemKind::WatermarkGap, _) => format!("{start_text} to {end_text} was never loaded"),
        (ProblemKind::WatermarkOverlap, IncrementMethod::FixedWindow) => {
            format!("{start_text} to {end_text} was loaded twice")
        }
        (ProblemKind::WatermarkOverlap, _) => {
            format!("the watermark went back, so {start_text} to {end_text} is loaded twice")
        }
        (_, IncrementMethod::FixedWindow) => {
            format!("a window was loaded before it ended, so rows of {start_text} to {end_text} are missed")
        }
        _ => format!("the watermark is in the future, so rows until {end_text} will be missed"),
    }
}

impl fmt::Display for TableBacklog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} await transfer", self.pending_count, format_count(self.table_count, "table"))
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InvalidLoaderValue(error) => error.fmt(f),
            Self::FutureLastLoad(time) => f.write_str(&format_future_time("its last load", *time)),
            Self::FutureDateAdded(time) => f.write_str(&format_future_time("its date added", *time)),
            Self::MissingStartTime => f.write_str("never loaded, and with no date added it can never turn overdue"),
            Self::DuplicateId { id, row_count } => write!(f, "{row_count} rows have the id {id}"),
            Self::DuplicateName { row_count } => write!(f, "{row_count} rows have this name"),
            Self::UnitMismatch { hourly_count, loader_count } => write!(
                f,
                "max intervals are read as days, but {hourly_count} of {} with a history run as if they were hours \
                 or less; set `interval_unit`",
                format_count(*loader_count, "loader")
            ),
            Self::SkippedRows((row_count, error)) => write!(f, "{} skipped: {error}", format_count(*row_count, "row")),
            Self::UnknownLatestRun { process_names, unmapped_statuses } => {
                let names_text = format_list(process_names, MAX_LISTED_NAMES);
                if unmapped_statuses.is_empty() {
                    return write!(f, "a skipped row may be the latest run of {names_text}");
                }
                let statuses_text = format_list(unmapped_statuses, MAX_LISTED_NAMES);
                write!(f, "the latest run of {names_text} has a status that `states` does not map: {statuses_text}")
            }
            Self::UnassignedErrors { error_count } => {
                write!(f, "{} with no time and no run (see Errors)", format_count(*error_count, "error"))
            }
            Self::TruncatedHistory { cached_count, total_count } => write!(
                f,
                "showing the newest {} of {} rows, so an older problem may be missed",
                format_number(*cached_count as i64),
                format_number(*total_count as i64)
            ),
            Self::TruncatedBackfill => {
                f.write_str("too many rows to find the last run of every process, so an older problem may be missed")
            }
            Self::EmptiedRegistry => {
                f.write_str("it is empty, so no loader can turn overdue; fill it, or acknowledge this")
            }
            Self::UnreadableState { error } => {
                write!(f, "the max intervals and problems that etltop stores may be missing: {error}")
            }
            Self::QuarantinedState { paths } => write!(
                f,
                "it was corrupt and has been recreated, without the mutes, notes, max intervals and stored problems that only the corrupt file stored; \
                 restore those, then delete {}",
                paths.join(" and ")
            ),
            Self::CorruptRecords { record_count } => write!(
                f,
                "{} corrupt, so an open problem or an alert may be lost",
                format_count(*record_count, "stored record")
            ),
            Self::UnknownRecords { record_count } => write!(
                f,
                "{} from a newer etltop skipped; upgrade this one",
                format_count(*record_count, "stored record")
            ),
            Self::VanishedRoles { role_names } => write!(
                f,
                "its table of {} is no longer found; restore it or this login's permission, or acknowledge this",
                role_names.join(" and ")
            ),
            Self::DependencyCycle { names } => write!(f, "the dependencies form a cycle: {}", format_cycle(names)),
            Self::TooManyDependencies { max_count } => write!(
                f,
                "the [[dependency]] rules exceed the limit of {}; narrow their patterns",
                format_count(*max_count, "edge")
            ),
            Self::UnmatchedPattern { section, pattern } => {
                write!(f, "`{pattern}` in a [[{section}]] matches no loader")
            }
            Self::NoMatchingTables => f.write_str(
                "no table matches its pattern, or this login sees none; correct `pattern`, \
                 or GRANT VIEW DEFINITION on their database",
            ),
            Self::NoTransfer => f.write_str("uninitialised: no transfer is recorded"),
            Self::NullWatermark => f.write_str("uninitialised: its watermark is NULL, so it will never load a row"),
            Self::NoWatermarkHistory => {
                f.write_str("uninitialised: it has no history to start from, so it may never load a row")
            }
            Self::UnroutedAlerts { subjects } => write!(
                f,
                "no recipient for {}; set owners, or `fallback_to` under [mail]",
                format_list(subjects, MAX_LISTED_NAMES)
            ),
        }
    }
}

impl fmt::Display for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InColumn(column, error) => write!(f, "{column}: {error}"),
            Self::NotInteger(value) => write!(f, "`{value}` is not an integer"),
            Self::NotNumber(value) => write!(f, "`{value}` is not a number"),
            Self::NotTime(value) => write!(f, "`{value}` is not a time like 2027-01-02 03:04:05"),
            Self::InvalidPackedTime(date, time) => write!(f, "run_date and run_time: {date} {time} is not a time"),
            Self::MissingStepTimes => f.write_str("a step has neither a start nor an end"),
            Self::MissingEventTime => f.write_str("an event has no time"),
            Self::FutureStart(time) => f.write_str(&format_future_time("a step's start", *time)),
            Self::InvalidWindow => f.write_str("a window has no end, or ends before it starts"),
            Self::ConflictingWidths(name) => write!(f, "{name} has two widths"),
        }
    }
}

impl std::error::Error for DecodeError {}

fn format_future_time(label: &str, time: NaiveDateTime) -> String {
    format!("{label}, {}, is in the future; check the row and `timezone`", format_timestamp(time.and_utc(), Zone::UTC))
}
