//! The loads of a loader, from its runs and its last load time.

use chrono::TimeDelta;

use super::graph::GraphNode;
use crate::assess::assessment::Assessment;
use crate::assess::loaders::LoaderStatus;
use crate::assess::runs::ProcessView;
use crate::domain::{DependencyOrigin, Id, ProblemKind, Run, SubjectRef, Time};

/// A run explains a `LastLoad` that was written at most this long before or after it.
const MAX_LAST_LOAD_OFFSET: TimeDelta = TimeDelta::minutes(10);
/// Agent rounds its times to seconds, and a load may log its end after it has started the next one.
const START_TOLERANCE: TimeDelta = TimeDelta::seconds(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LoadTimes {
    pub started_at: Time,
    pub ended_at: Time,
}

impl LoadTimes {
    pub(super) fn from_run(run: &Run) -> Self {
        Self { started_at: run.started_at, ended_at: run.last_activity_at }
    }

    /// Returns true if a downstream load that starts at `start_time` reads the data of this load. A job that starts
    /// another in one of its steps does so before it ends.
    pub fn is_input_at(self, start_time: Time, origin: DependencyOrigin) -> bool {
        self.started_at <= start_time
            && (origin == DependencyOrigin::Discovered || self.ended_at <= start_time + START_TOLERANCE)
    }
}

impl Assessment {
    pub fn get_graph_node(&self, node_index: usize) -> GraphNode<'_> {
        self.dependency_graph.get_node(node_index, &self.loaders)
    }

    pub fn find_node_index(&self, subject_ref: SubjectRef) -> Option<usize> {
        self.loader_indexes.get(&self.find_loader(subject_ref)?.loader.id).copied()
    }

    /// Returns the index of the node that a source lists as `name` and that has no loader.
    pub fn find_unmonitored_node(&self, name: &str) -> Option<usize> {
        let position = self
            .dependency_graph
            .other_names
            .iter()
            .position(|other_name| Id::from_name(other_name) == Id::from_name(name));
        Some(self.loaders.len() + position?)
    }

    pub(super) fn find_loader_index(&self, name: &str) -> Option<usize> {
        let loader_indexes = self.dependency_graph.loader_indexes_by_name.get_or_init(|| {
            self.loaders.iter().enumerate().map(|(index, status)| (Id::from_name(&status.loader.name), index)).collect()
        });
        loader_indexes.get(&Id::from_name(name)).copied()
    }

    /// Returns true if a loader is named `name`, and has no rule that gives a problem of the derived `kind`.
    pub fn lacks_rule(&self, name: &str, kind: ProblemKind) -> bool {
        let graph = &self.dependency_graph;
        self.find_loader_index(name).is_some_and(|loader_index| {
            if kind.is_sla() {
                graph.sla_matches.binary_search_by_key(&loader_index, |(index, _)| *index).is_err()
            } else {
                graph.declared.upstream_edges[loader_index].is_empty()
            }
        })
    }

    /// Returns the process that logs the loads of `status`: of those that it owns, the one that loaded last.
    pub(super) fn find_main_process<'a>(&'a self, status: &LoaderStatus) -> Option<&'a ProcessView> {
        let process_views = status.process_ids.iter().filter_map(|id| self.get_process(*id));
        process_views.max_by_key(|process_view| {
            (
                process_view.loader_id == Some(status.loader.id),
                process_view.process.runs.last().map(|run| run.started_at),
            )
        })
    }

    /// Returns the run that explains the last load of `status`.
    pub(super) fn find_last_load_run<'a>(&'a self, status: &LoaderStatus) -> Option<&'a Run> {
        let (loader, run) = (&status.loader, self.find_main_process(status)?.process.list_latest_loads().next()?);
        let is_explained = run.started_at - MAX_LAST_LOAD_OFFSET <= loader.get_latest_possible_load_time()?
            && loader.last_load_at? <= run.last_activity_at + MAX_LAST_LOAD_OFFSET;
        is_explained.then_some(run)
    }

    /// Returns the last load of `status`. With no run to explain it, it starts and ends at its last load time.
    pub fn find_last_load(&self, status: &LoaderStatus) -> Option<LoadTimes> {
        let loaded_at = status.loader.last_load_at.filter(|_| !status.has_future_timestamp)?;
        Some(
            self.find_last_load_run(status)
                .map_or(LoadTimes { started_at: loaded_at, ended_at: loaded_at }, LoadTimes::from_run),
        )
    }

    /// Returns the typical duration of a load of `status` or, with too few runs for a baseline, that of the last load.
    pub fn estimate_load_duration(&self, status: &LoaderStatus) -> Option<TimeDelta> {
        let process_view = self.find_main_process(status)?;
        let baseline = process_view.get_baselines().and_then(|baselines| baselines.duration_baseline.as_ref());
        let typical_duration = baseline.map(|baseline| TimeDelta::seconds(baseline.median as i64));
        typical_duration.or_else(|| {
            process_view.process.list_latest_loads().next().map(|run| run.last_activity_at - run.started_at)
        })
    }
}
