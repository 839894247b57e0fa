//! The result of evaluating a snapshot.

use std::sync::{Arc, OnceLock};

use super::dependencies::DependencyGraph;
use super::loaders::{IncrementStatus, LoaderStatus, OperatorOverrides};
use super::runs::{ErrorFrequency, ProcessView};
use crate::config::Settings;
use crate::domain::{Clock, IdMap, LifecycleState, MaintenanceWindow, Problem, SlaStatus, Snapshot, SourceSnapshot};

/// The evaluated state of one server, shared by the console, `status`, mail and action validation.
#[derive(Debug)]
pub struct Assessment {
    pub snapshot: Snapshot,
    pub settings: Arc<Settings>,
    pub clock: Clock,
    pub loaders: Vec<LoaderStatus>,
    pub processes: Vec<ProcessView>,
    pub increments: Vec<IncrementStatus>,
    /// Sorted by severity, with muted and acknowledged problems last.
    pub problems: Vec<Arc<Problem>>,
    /// The number of loaders, processes and incremental loads that `ignore` excludes.
    pub ignored_count: usize,
    /// The latest maintenance window, which may have ended.
    pub maintenance_window: Option<MaintenanceWindow>,
    /// What the caller must store. Each problem record lacks its `detail`, unless it is closed.
    pub lifecycle_changes: LifecycleState,
    pub dependency_graph: DependencyGraph,
    /// By loader ID.
    pub sla_statuses: IdMap<SlaStatus>,
    /// The index into `problems` of each cause, and those of its effects, by the ID of the cause.
    pub(super) cause_indexes: OnceLock<IdMap<(usize, Vec<usize>)>>,
    pub(super) overrides_by_subject: IdMap<OperatorOverrides>,
    pub(super) error_frequencies: OnceLock<IdMap<ErrorFrequency>>,
    /// Indexes into `problems`, by the ID of a loader, process, incremental load or source.
    pub(super) problem_indexes: OnceLock<IdMap<Vec<usize>>>,
    pub(super) loader_indexes: IdMap<usize>,
    pub(super) process_indexes: IdMap<usize>,
}

pub fn has_read_all_registries(snapshot: &Snapshot) -> bool {
    snapshot.sources.iter().all(|source| !source.has_registry || source.data.registry.is_some())
}

/// Returns true if `source` is the placeholder that represents a server whose tables are not discovered.
pub fn is_server_placeholder(source: &SourceSnapshot, settings: &Settings) -> bool {
    source.read_at.is_none() && source.name == settings.format_title()
}
