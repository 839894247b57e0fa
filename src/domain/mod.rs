//! Data types. No I/O.

mod load;
mod status;
mod value;

pub use load::{
    Dag, DailySummary, DecodeError, DecodeFailures, DependencyOrigin, Edge, FaultyRow, Increment, IncrementMethod,
    IncrementSet, IntervalUnit, Loader, LoaderKey, LoaderRegistry, LoaderState, LoggedError, MaxInterval,
    NamedDependency, ObservedLoad, Permission, Process, ProcessKind, RegistryTable, RowCountKind, RowCounts, RowFault,
    Run, RunCacheEntry, RunHistory, RunState, ScheduledRun, Session, Step, TableChange, WatermarkUpdate,
    compute_step_id, format_cycle,
};
pub use status::{
    ActionKind, ActionOutcome, BaselineRange, BatchLoad, BatchRecord, BatchStatus, Closure, Condition, DeadlineRule,
    DeclaredMaintenance, DeliveryState, Destination, Incident, InputFault, JournalEntry, JournalPayload,
    LifecycleState, MaintenanceWindow, MessageBody, Mute, NotificationEvent, Occurrence, OperationalState,
    OutboxMessage, PagerAlert, Problem, ProblemDetail, ProblemKind, ProblemRecord, ProblemSortKey, RecordedSubject,
    Rename, Resolution, RunIssueCause, RunLocation, SampleDays, SampleScope, SentNotification, ServerRecord, Severity,
    SlaState, SlaStatus, Snapshot, SourceData, SourceDetection, SourceSnapshot, SourceState, Staleness, StalenessCause,
    SubjectKind, SubjectNames, SubjectRef, TableBacklog, WatcherHeartbeat, WatcherStatus, format_load_entry_id,
    is_newer_than_snapshot,
};
pub use value::{
    Clock, Id, IdMap, InternedString, LazyCache, OffsetHistory, REDACTION_MASK, StringInterner, Time, TimeOfDayRange,
    Weekdays, Zone, compare_names, contains_all_terms, find_closest_match, floor_time, format_count, format_list,
    format_number, format_suggestion, generate_unique_id, mask_message, measure_width, parse_duration, parse_iso_time,
    redact_secrets, sanitize_line, sanitize_text, split_sql_name, truncate_text, truncate_to_bytes,
};
