//! The evidence for a problem, as typed values. The `present` module formats it.

use std::sync::Arc;

use chrono::{NaiveDateTime, TimeDelta};
use serde::Serialize;

use super::problem_kind::ProblemKind;
use super::sla_status::SlaStatus;
use super::source_state::SourceState;
use crate::domain::load::{
    DecodeError, DecodeFailures, IncrementMethod, IntervalUnit, LoggedError, MaxInterval, RowCounts,
};
use crate::domain::value::{Clock, InternedString, Time};

/// `NaiveDateTime` values are in the local time of the server or of the incremental load.
#[derive(Clone, Debug, PartialEq)]
pub enum ProblemDetail {
    /// The detail that was formatted when the rows last showed the problem.
    Stored(String),
    UnreadableSource {
        state: SourceState,
        error: String,
    },
    /// Conditions that can occur without a start time.
    Conditions(Vec<Condition>),
    /// `age` is the time since the last load.
    MissedLoad {
        age: TimeDelta,
        rule: DeadlineRule,
    },
    NeverLoaded {
        added_at: Time,
        as_of: Time,
        rule: DeadlineRule,
    },
    MissedRun {
        scheduled_at: NaiveDateTime,
    },
    /// The jobs that have not run since Agent stopped. `scheduled_at` is the earliest time that was missed.
    AgentOutage {
        scheduled_at: NaiveDateTime,
        job_names: Vec<String>,
        has_restarted: bool,
    },
    /// The newest run issue of its kind, and the number of other unresolved issues.
    RunIssue {
        cause: RunIssueCause,
        location: Option<RunLocation>,
        other_issue_count: usize,
        /// The elapsed time of a later run that is in progress.
        restart_uptime: Option<TimeDelta>,
    },
    /// `baseline` is in seconds. `delayed_step` is the most delayed step and its delay.
    SlowRun {
        duration: TimeDelta,
        is_running: bool,
        baseline: BaselineRange,
        delayed_step: Option<(InternedString, TimeDelta)>,
    },
    /// If `step_names` is not empty, those steps have no rows, and the other fields describe the first of them.
    AbnormalVolume {
        row_count: i64,
        empty_run_count: usize,
        baseline: BaselineRange,
        step_names: Vec<InternedString>,
    },
    /// `run_count` runs succeeded after `last_load_at`. `has_rows` is true if any of them logged rows.
    StaleLastLoad {
        run_count: usize,
        last_load_at: Time,
        clock: Clock,
        has_rows: bool,
    },
    StaleWatermark {
        run_count: usize,
        watermark: NaiveDateTime,
    },
    ScheduleDrift {
        previous_gap: TimeDelta,
        current_gap: TimeDelta,
        gap_count: usize,
        suggested_interval: (i64, IntervalUnit),
    },
    /// The newest gap, overlap or premature load, and the number of other anomalies of the same `kind`.
    WatermarkAnomaly {
        kind: ProblemKind,
        method: IncrementMethod,
        time_range: [NaiveDateTime; 2],
        other_anomaly_count: usize,
    },
    WatermarkLag {
        lag: TimeDelta,
        due_window_count: Option<i64>,
        watermark: NaiveDateTime,
    },
    PendingTransfer {
        lag: TimeDelta,
        backlog: TableBacklog,
    },
    RestartAfterTransfer {
        restarted_at: NaiveDateTime,
        backlog: TableBacklog,
    },
    /// `upstream_fault` is the state of the upstream load at `started_at`.
    StaleInput {
        started_at: Time,
        upstream_name: String,
        upstream_fault: InputFault,
        clock: Clock,
    },
    Sla(Box<SlaStatus>, Clock),
    FailingDelivery {
        message_count: usize,
        destinations: Vec<String>,
        /// The channels that fail and the destinations that are rejected. A transient deferral is neither.
        causes: Vec<String>,
        error: String,
    },
}

/// A problem's evidence when no start time distinguishes its occurrences. An acknowledgement stores a hash of
/// the serialized conditions, so serialized names must not change.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    InvalidLoaderValue(DecodeError),
    FutureLastLoad(NaiveDateTime),
    FutureDateAdded(NaiveDateTime),
    /// The loader has neither a last load nor a date added.
    MissingStartTime,
    DuplicateId {
        id: String,
        row_count: usize,
    },
    DuplicateName {
        row_count: usize,
    },
    /// `hourly_count` of the `loader_count` loaders with history would also meet their max interval in hours.
    UnitMismatch {
        hourly_count: usize,
        loader_count: usize,
    },
    SkippedRows(DecodeFailures),
    /// A faulty row may be the latest run of each process. `unmapped_statuses` is empty for skipped rows.
    UnknownLatestRun {
        process_names: Vec<String>,
        unmapped_statuses: Vec<String>,
    },
    UnassignedErrors {
        error_count: usize,
    },
    TruncatedHistory {
        cached_count: u64,
        total_count: u64,
    },
    TruncatedBackfill,
    EmptiedRegistry,
    UnreadableState {
        error: String,
    },
    QuarantinedState {
        paths: Vec<String>,
    },
    CorruptRecords {
        record_count: usize,
    },
    UnknownRecords {
        record_count: usize,
    },
    VanishedRoles {
        role_names: Vec<String>,
    },
    /// Each load depends on the previous one, and the first on the last.
    DependencyCycle {
        names: Vec<String>,
    },
    TooManyDependencies {
        max_count: usize,
    },
    /// `section` is the name of a config section, such as `sla`.
    UnmatchedPattern {
        section: &'static str,
        pattern: String,
    },
    NoMatchingTables,
    NoTransfer,
    NullWatermark,
    NoWatermarkHistory,
    UnroutedAlerts {
        subjects: Vec<String>,
    },
}

/// The rule that sets a loader's deadline.
#[derive(Clone, Debug, PartialEq)]
pub enum DeadlineRule {
    Cron { calendar: String },
    MaxInterval { interval: MaxInterval, calendar: Option<String> },
}

#[derive(Clone, Debug, PartialEq)]
pub enum RunIssueCause {
    Error(Arc<LoggedError>),
    /// A failure with no error row. If `is_truncated`, the row may be outside the cached history.
    MissingError {
        is_truncated: bool,
    },
    /// `baseline` is in parts per million.
    Rejects {
        counts: RowCounts,
        baseline: Option<BaselineRange>,
        is_typically_zero: bool,
    },
    ClosedByRetry,
    /// The latest `run_count` runs were all cancelled.
    Cancellations {
        run_count: usize,
    },
    /// Empty if the source itself logged the run as incomplete.
    MissingSteps(Vec<InternedString>),
    OpenStep {
        elapsed_time: TimeDelta,
        typical_duration: Option<TimeDelta>,
        error: Option<Arc<LoggedError>>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum RunLocation {
    /// The name of a step or a file.
    Step(InternedString),
    BeforeFirstStep,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TableBacklog {
    pub pending_count: usize,
    pub table_count: usize,
}

/// The minimum and maximum of the samples that a run is compared with, excluding outliers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BaselineRange {
    pub bounds: [f64; 2],
    pub scope: SampleScope,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SampleScope {
    LatestRuns { run_count: usize, days: SampleDays, is_same_hour: bool },
    MonthEnds,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SampleDays {
    All,
    Weekdays,
    Weekends,
    SameWeekday(NaiveDateTime),
}

impl From<Condition> for ProblemDetail {
    fn from(condition: Condition) -> Self {
        Self::Conditions(vec![condition])
    }
}

/// The state of an upstream load that made the input of another load stale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputFault {
    Problem(ProblemKind),
    Running,
    Cancelled,
    /// Its usual run had not begun.
    NotRun,
}
