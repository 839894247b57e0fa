//! Snapshots, problems, journal entries and alerting state.

mod batch_status;
mod destination;
mod incident;
mod journal_entry;
mod maintenance;
mod mute;
mod occurrence;
mod outbox;
mod problem;
mod problem_detail;
mod problem_kind;
mod problem_record;
mod sla_status;
mod snapshot;
mod source_state;
mod subject_names;

pub use batch_status::BatchStatus;
pub use destination::Destination;
pub use incident::{Incident, NotificationEvent, PagerAlert, SentNotification};
pub use journal_entry::{
    ActionKind, ActionOutcome, BatchLoad, BatchRecord, JournalEntry, JournalPayload, format_load_entry_id,
};
pub use maintenance::{DeclaredMaintenance, MaintenanceWindow, ServerRecord};
pub use mute::Mute;
pub use occurrence::Occurrence;
pub use outbox::{DeliveryState, MessageBody, OutboxMessage, WatcherHeartbeat, WatcherStatus};
pub use problem::{Problem, ProblemSortKey, Staleness, StalenessCause, SubjectRef};
pub use problem_detail::{
    BaselineRange, Condition, DeadlineRule, InputFault, ProblemDetail, RunIssueCause, RunLocation, SampleDays,
    SampleScope, TableBacklog,
};
pub use problem_kind::{ProblemKind, Severity};
pub use problem_record::{
    Closure, LifecycleState, ProblemRecord, RecordedSubject, Resolution, SourceDetection, SubjectKind,
    is_newer_than_snapshot,
};
pub use sla_status::{SlaState, SlaStatus};
pub use snapshot::{OperationalState, Snapshot, SourceData, SourceSnapshot};
pub use source_state::SourceState;
pub use subject_names::{Rename, SubjectNames};
