//! Queries on an `Assessment`, used by the console, the CLI and action validation.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::assessment::{Assessment, has_read_all_registries, is_server_placeholder};
use super::loaders::{IncrementStatus, LoaderStatus, OperatorOverrides};
use super::runs::{ProcessView, RunView};
use crate::config::Preset;
use crate::domain::{
    Id, IdMap, JournalEntry, Loader, LoaderState, LoggedError, Problem, ProcessKind, Severity, SourceSnapshot,
    SubjectRef,
};

impl Assessment {
    pub fn get_loader(&self, id: Id) -> Option<&LoaderStatus> {
        self.loader_indexes.get(&id).map(|index| &self.loaders[*index])
    }

    pub fn get_process(&self, id: Id) -> Option<&ProcessView> {
        self.process_indexes.get(&id).map(|index| &self.processes[*index])
    }

    pub fn has_live_watcher(&self) -> bool {
        self.snapshot
            .operational_state
            .watcher_status
            .watchers
            .iter()
            .any(|heartbeat| heartbeat.is_alive(self.clock.now))
    }

    pub fn is_server_placeholder(&self, source: &SourceSnapshot) -> bool {
        is_server_placeholder(source, &self.settings)
    }

    /// Returns true if the server has responded and its sources are discovered.
    pub fn is_connected(&self) -> bool {
        !self.snapshot.sources.iter().any(|source| self.is_server_placeholder(source))
    }

    /// Returns true if every source is live and no unsuppressed problem makes the state of a load unknown.
    pub fn is_fully_evaluated(&self) -> bool {
        self.snapshot.is_live()
            && !self.problems.iter().any(|problem| problem.prevents_evaluation() && !problem.is_suppressed())
    }

    /// Returns the journal entry that acknowledges `problem`.
    pub fn find_acknowledgement(&self, problem: &Problem) -> Option<&Arc<JournalEntry>> {
        problem.list_subject_names().find_map(|name| self.get_overrides(name)?.find_acknowledgement(problem))
    }

    pub fn has_complete_loader_list(&self) -> bool {
        has_read_all_registries(&self.snapshot)
    }

    /// Returns the incremental load that `subject_ref` refers to or is linked to. If several are linked, prefers
    /// `IncrementMethod::FixedWindow`.
    pub fn find_increment(&self, subject_ref: SubjectRef) -> Option<&IncrementStatus> {
        if let SubjectRef::Increment(id) = subject_ref {
            return self.increments.iter().find(|status| status.increment.id == id);
        }
        let loader_id = self.find_loader(subject_ref)?.loader.id;
        let linked_increments = self.increments.iter().filter(|status| status.loader_id == Some(loader_id));
        linked_increments.min_by_key(|status| status.increment.method)
    }

    /// Returns the preset that defines the source of `subject_ref`.
    pub fn find_preset(&self, subject_ref: SubjectRef) -> Option<&Preset> {
        self.settings.find_preset(&self.find_source(subject_ref)?.name)
    }

    pub fn get_source(&self, id: Id) -> Option<&SourceSnapshot> {
        self.snapshot.sources.iter().find(|source| source.id == id)
    }

    /// Returns the subject for a server-wide action, such as a handover report.
    pub fn get_server_ref(&self) -> SubjectRef {
        SubjectRef::Source(self.snapshot.sources[0].id)
    }

    /// Returns the source from which `subject_ref` was read.
    pub fn find_source(&self, subject_ref: SubjectRef) -> Option<&SourceSnapshot> {
        match subject_ref {
            SubjectRef::Loader(id) => self.get_source(self.get_loader(id)?.loader.source_id),
            SubjectRef::Source(id) => self.get_source(id),
            SubjectRef::Run { process_id, .. } => self.get_source(self.get_process(process_id)?.source_id),
            SubjectRef::Increment(_) => self.get_source(self.find_increment(subject_ref)?.increment.source_id),
        }
    }

    pub fn get_run(&self, process_id: Id, run_id: Id) -> Option<RunView> {
        let process_view = self.get_process(process_id)?;
        process_view.process.runs.iter().rposition(|run| run.id == run_id).map(|index| process_view.get_run(index))
    }

    pub fn get_overrides(&self, subject_name: &str) -> Option<&OperatorOverrides> {
        self.overrides_by_subject.get(&Id::from_name(subject_name))
    }

    pub fn list_overrides(&self) -> impl Iterator<Item = &OperatorOverrides> {
        self.overrides_by_subject.values()
    }

    /// Returns the Agent job to start if no retrigger rule matches: the previously selected job, or else the
    /// job with the same name as the subject.
    pub fn find_default_job(&self, subject_ref: SubjectRef) -> Option<&str> {
        let name = self.get_subject_name(subject_ref);
        let is_same_name_job = |process_view: &&ProcessView| {
            process_view.process.kind == ProcessKind::AgentJob && process_view.process.has_name(name)
        };
        let find_same_name_job = || {
            self.list_processes(subject_ref)
                .into_iter()
                .find(is_same_name_job)
                .map(|process_view| &*process_view.process.name)
        };
        self.get_overrides(name).and_then(|overrides| overrides.job_name.as_deref()).or_else(find_same_name_job)
    }

    /// Returns the runs in progress, earliest start first.
    pub fn list_active_runs(&self) -> Vec<RunView> {
        let mut active_run_views: Vec<_> = self.processes.iter().flat_map(ProcessView::list_active_runs).collect();
        active_run_views.sort_by_key(|run_view| run_view.get_run().started_at);
        active_run_views
    }

    /// Returns the loaders that are not yet overdue, earliest deadline first.
    pub fn list_upcoming_deadlines(&self) -> Vec<&LoaderStatus> {
        let mut upcoming_loaders: Vec<_> =
            self.loaders.iter().filter(|status| status.deadline.is_some() && !status.is_overdue()).collect();
        let get_elapsed_fraction = |status: &LoaderStatus| status.elapsed_fraction.unwrap_or(0.0);
        upcoming_loaders.sort_by(|left, right| {
            left.deadline.cmp(&right.deadline).then(get_elapsed_fraction(right).total_cmp(&get_elapsed_fraction(left)))
        });
        upcoming_loaders
    }

    pub fn get_display_name(&self, subject_ref: SubjectRef) -> &str {
        let name = match subject_ref {
            SubjectRef::Loader(id) => self.get_loader(id).map(|status| status.loader.name.as_str()),
            SubjectRef::Run { process_id, .. } => {
                self.get_process(process_id).map(|process_view| &*process_view.process.name)
            }
            SubjectRef::Increment(_) => self.find_increment(subject_ref).map(|status| status.increment.name.as_str()),
            SubjectRef::Source(id) if let Some(source) = self.get_source(id) => Some(source.name.as_str()),
            SubjectRef::Source(_) => {
                let source_problem = self.problems.iter().find(|problem| problem.subject_ref == subject_ref);
                source_problem.map(|problem| problem.subject.as_str())
            }
        };
        name.unwrap_or("(removed)")
    }

    /// Returns the name under which actions on `subject_ref` are journaled: its loader's name, if it has one.
    pub fn get_subject_name(&self, subject_ref: SubjectRef) -> &str {
        self.find_loader(subject_ref).map_or_else(|| self.get_display_name(subject_ref), |status| &status.loader.name)
    }

    /// Returns the loader that `subject_ref` refers to or is linked to.
    pub fn find_loader(&self, subject_ref: SubjectRef) -> Option<&LoaderStatus> {
        match subject_ref {
            SubjectRef::Loader(id) => self.get_loader(id),
            SubjectRef::Run { process_id, .. } => self.get_loader(self.get_process(process_id)?.loader_id?),
            SubjectRef::Increment(_) => self.get_loader(self.find_increment(subject_ref)?.loader_id?),
            SubjectRef::Source(_) => None,
        }
    }

    /// Returns the processes that log the runs of the loader of `subject_ref`. If `subject_ref` is a run, returns its
    /// process.
    pub fn list_processes(&self, subject_ref: SubjectRef) -> Vec<&ProcessView> {
        let process_ids = match &subject_ref {
            SubjectRef::Loader(_) | SubjectRef::Increment(_) => {
                self.find_loader(subject_ref).map_or(&[][..], |status| &status.process_ids)
            }
            SubjectRef::Run { process_id, .. } => std::slice::from_ref(process_id),
            SubjectRef::Source(_) => &[],
        };
        process_ids.iter().filter_map(|id| self.get_process(*id)).collect()
    }

    /// Returns a run of `subject_ref` that is in progress.
    pub fn find_active_run(&self, subject_ref: SubjectRef) -> Option<RunView> {
        self.list_processes(subject_ref).into_iter().find_map(|process_view| process_view.list_active_runs().next())
    }

    /// Returns the processes that the loader of `loader_status` owns, excluding those that are only displayed with it.
    pub fn list_owned_processes<'a>(&'a self, loader_status: &LoaderStatus) -> impl Iterator<Item = &'a ProcessView> {
        let process_views = loader_status.process_ids.iter().filter_map(|id| self.get_process(*id));
        process_views.filter(|process_view| process_view.loader_id == Some(loader_status.loader.id))
    }

    /// Returns the problems of `subject_ref` and of its processes.
    pub fn list_problems(&self, subject_ref: SubjectRef) -> Vec<&Arc<Problem>> {
        let indexes_by_owner = self.problem_indexes.get_or_init(|| {
            let mut indexes_by_owner = IdMap::<Vec<usize>>::default();
            for (problem_index, problem) in self.problems.iter().enumerate() {
                let subject_ref = problem.subject_ref;
                indexes_by_owner.entry(subject_ref.get_subject_id()).or_default().push(problem_index);
                if let SubjectRef::Increment(_) = subject_ref
                    && let Some(loader_status) = self.find_loader(subject_ref)
                {
                    indexes_by_owner.entry(loader_status.loader.id).or_default().push(problem_index);
                }
            }
            indexes_by_owner
        });
        let process_ids = self.list_processes(subject_ref).into_iter().map(|process_view| process_view.process.id);
        let owner_ids = process_ids.chain([subject_ref.get_subject_id()]);
        let problem_indexes: BTreeSet<_> =
            owner_ids.filter_map(|owner_id| indexes_by_owner.get(&owner_id)).flatten().collect();
        problem_indexes.into_iter().map(|problem_index| &self.problems[*problem_index]).collect()
    }

    /// Returns the run that `subject_ref` refers to, or else the latest run of its loader.
    pub fn find_run(&self, subject_ref: SubjectRef) -> Option<RunView> {
        if let SubjectRef::Run { process_id, run_id } = subject_ref {
            self.get_run(process_id, run_id)
        } else {
            self.find_last_run(subject_ref)
        }
    }

    pub fn find_last_run(&self, subject_ref: SubjectRef) -> Option<RunView> {
        let latest_run_views = self.list_processes(subject_ref).into_iter().map(ProcessView::get_latest_run);
        latest_run_views.max_by_key(|run_view| run_view.get_run().started_at)
    }

    /// Returns the first error of the latest run of `subject_ref` with errors. Subsequent errors are usually secondary.
    pub fn find_last_error(&self, subject_ref: SubjectRef) -> Option<&Arc<LoggedError>> {
        let runs = self.list_processes(subject_ref).into_iter().flat_map(|process_view| &process_view.process.runs);
        let latest_run = runs.filter(|run| !run.errors.is_empty()).max_by_key(|run| run.started_at)?;
        Some(&latest_run.errors[0].1)
    }

    /// Returns the number of changes to the max interval of `loader`. NULL counts as 0, and the result is
    /// `None` if there is no counter column.
    pub fn get_interval_change_count(&self, loader: &Loader) -> Option<i64> {
        let get_counter_column =
            || self.get_source(loader.source_id)?.data.registry.as_ref()?.table.as_ref()?.change_count_column.as_ref();
        loader.interval_change_count.or_else(|| get_counter_column().map(|_| 0))
    }

    /// Counts the loaders in `state`. A loader that has never loaded counts as overdue after its deadline.
    pub fn count_loaders(&self, state: LoaderState) -> usize {
        self.loaders.iter().filter(|status| status.get_effective_state() == state).count()
    }

    /// Counts the problems of `severity`, excluding muted and acknowledged ones.
    pub fn count_problems(&self, severity: Severity) -> usize {
        let unsuppressed_problems = self.problems.iter().filter(|problem| !problem.is_suppressed());
        unsuppressed_problems.filter(|problem| problem.severity == severity).count()
    }
}
