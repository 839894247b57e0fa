//! The data read from one server.

use std::sync::Arc;
use std::time::Duration;

use super::journal_entry::JournalEntry;
use super::outbox::WatcherStatus;
use super::problem_record::LifecycleState;
use super::source_state::SourceState;
use crate::domain::load::{
    IncrementSet, LoaderRegistry, NamedDependency, ObservedLoad, Permission, RunHistory, Session,
};
use crate::domain::value::{Clock, Id, IdMap, Time};

#[derive(Clone, Debug, Default)]
pub struct SourceData {
    pub registry: Option<Arc<LoaderRegistry>>,
    pub history: Option<Arc<RunHistory>>,
    pub increments: Option<Arc<IncrementSet>>,
    pub dependencies: Option<Arc<Vec<NamedDependency>>>,
}

/// The data last read from one source, and the result of the latest attempt.
#[derive(Clone, Debug)]
pub struct SourceSnapshot {
    pub id: Id,
    pub name: String,
    pub state: SourceState,
    pub error: Option<String>,
    pub first_failure_at: Option<Time>,
    pub read_at: Option<Time>,
    /// The interval between polls, which increases with their measured cost.
    pub poll_interval: Duration,
    /// A poll has neither completed nor failed within `poll_interval` plus `POLL_GRACE_PERIOD`.
    pub is_stalled: bool,
    pub data: SourceData,
    /// The source defines a loader registry, whether or not it has been read.
    pub has_registry: bool,
    /// The roles whose tables were found, except the auxiliary ones.
    pub role_names: Vec<String>,
    /// Descriptions of the data hidden from this login, with fix hints. They are not errors.
    pub warnings: Vec<String>,
}

impl SourceSnapshot {
    pub fn new(server_name: &str, name: &str) -> Self {
        Self {
            id: Id::from_bytes(server_name).with_bytes(name),
            name: name.into(),
            state: SourceState::Loading,
            error: None,
            first_failure_at: None,
            read_at: None,
            poll_interval: Duration::ZERO,
            is_stalled: false,
            data: SourceData::default(),
            has_registry: false,
            role_names: Vec::new(),
            warnings: Vec::new(),
        }
    }

    /// Returns true if `other` has the same state and data, ignoring read times.
    pub fn is_equivalent_to(&self, other: &Self) -> bool {
        fn get_pointer<T>(shared_value: Option<&Arc<T>>) -> Option<*const T> {
            shared_value.map(Arc::as_ptr)
        }
        let [self_comparison_key, other_comparison_key] =
            [self, other].map(|Self { state, error, is_stalled, warnings, data, .. }| {
                let SourceData { registry, history, increments, dependencies } = data;
                let pointers =
                    (get_pointer(registry.as_ref()), get_pointer(history.as_ref()), get_pointer(increments.as_ref()));
                (state, error, is_stalled, warnings, pointers, get_pointer(dependencies.as_ref()))
            });
        self_comparison_key == other_comparison_key
    }

    /// Returns true if the latest poll read all rows and no poll is stalled.
    pub fn is_live(&self) -> bool {
        self.state == SourceState::Ok && !self.is_stalled
    }

    /// Returns true if the source is neither live nor on its first read.
    pub fn is_degraded(&self) -> bool {
        !self.is_live() && self.state != SourceState::Loading
    }

    /// Returns the time at which `data` is evaluated: `now`, or `read_at` if the source is currently unreadable.
    pub fn get_evaluation_time(&self, now: Time) -> Time {
        let is_readable = matches!(self.state, SourceState::Ok | SourceState::Partial) && !self.is_stalled;
        if is_readable { now } else { self.read_at.unwrap_or(now) }
    }
}

/// The state of one server at one point in time.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub server_name: String,
    pub clock: Clock,
    /// Until tables are discovered, one source named after the server represents the connection.
    pub sources: Vec<SourceSnapshot>,
    pub operational_state: OperationalState,
}

/// State that does not come from the sources, such as operator actions and missing permissions.
#[derive(Clone, Debug, Default)]
pub struct OperationalState {
    /// The journal, newest first.
    pub journal_entries: Arc<Vec<Arc<JournalEntry>>>,
    /// The number of journal entries whose kind this version does not know.
    pub skipped_entry_count: usize,
    pub watcher_status: Arc<WatcherStatus>,
    /// `journal_entries` includes the team's shared journal.
    pub is_journal_shared: bool,
    /// The first read has finished.
    pub is_loaded: bool,
    pub error: Option<String>,
    /// `None` until it is read, and for a snapshot of only some sources.
    pub lifecycle: Option<Arc<LifecycleState>>,
    /// The loader registry is empty, but previously contained loaders.
    pub is_registry_emptied: bool,
    /// Paths of the state files that were found to be corrupt.
    pub quarantined_paths: Vec<String>,
    pub missing_permissions: Arc<Vec<Permission>>,
    /// The latest observed load times of each loader, oldest first. A virtual loader is keyed by name.
    pub observed_loads: Arc<IdMap<Vec<ObservedLoad>>>,
    /// The sessions, or the error from reading them. Read only while a step has been open for more than a minute.
    pub sessions: Option<Result<Arc<[Session]>, String>>,
}

impl OperationalState {
    /// Returns true if `other` is equal. Large collections are compared by pointer.
    pub fn is_equivalent_to(&self, other: &Self) -> bool {
        let get_flags = |state: &Self| {
            (
                state.is_journal_shared,
                state.is_loaded,
                state.is_registry_emptied,
                state.lifecycle.as_ref().map(Arc::as_ptr),
            )
        };
        Arc::ptr_eq(&self.journal_entries, &other.journal_entries)
            && Arc::ptr_eq(&self.watcher_status, &other.watcher_status)
            && Arc::ptr_eq(&self.observed_loads, &other.observed_loads)
            && self.sessions == other.sessions
            && self.quarantined_paths == other.quarantined_paths
            && self.error == other.error
            && self.skipped_entry_count == other.skipped_entry_count
            && self.missing_permissions == other.missing_permissions
            && get_flags(self) == get_flags(other)
    }
}

impl Snapshot {
    /// Returns true if at least one source has been read at least once.
    pub fn has_read_any_source(&self) -> bool {
        self.sources.iter().any(|source| source.read_at.is_some())
    }

    /// Returns true if the sources are live and the stored state has been read.
    pub fn is_fully_read(&self) -> bool {
        self.is_live() && self.operational_state.is_loaded
    }

    pub fn is_live(&self) -> bool {
        self.sources.iter().all(SourceSnapshot::is_live)
    }
}
