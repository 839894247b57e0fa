//! Caches the steps and errors of one source, and builds its history from them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use chrono::NaiveDateTime;

use super::cached_process::{CachedProcess, CachedProcessRun};
use super::error_attribution::{evaluate_run, score_step_match};
use super::run_inference::MAX_STEP_GAP;
use super::summary_cache::SummaryCache;
use crate::config::RunDecoder;
use crate::domain::{
    Id, IdMap, InternedString, LoggedError, Process, ProcessKind, Run, RunHistory, RunState, Time, Zone,
};
use crate::source::poll_context::LockMode;
use crate::source::query::{FetchedSteps, MIN_SQL_DATETIME, StepRow, TimeRangeSet};

const UNKNOWN_PACKAGE: &str = "(unknown package)";

type ErrorList = Vec<Arc<LoggedError>>;

#[derive(Default)]
pub struct RowCache {
    pub source_id: Id,
    pub decoder: RunDecoder,
    pub zone: Option<Zone>,
    pub processes: BTreeMap<Id, CachedProcess>,
    /// Oldest first.
    errors: ErrorList,
    /// The time from which the steps of every process are cached.
    pub window_start: NaiveDateTime,
    /// Ids of errors before or just after `window_start` whose execution is confirmed to have no steps.
    pub orphan_error_ids: HashSet<Id>,
    pub has_changed: bool,
}

impl RowCache {
    pub fn new(source_id: Id) -> Self {
        Self { source_id, window_start: MIN_SQL_DATETIME, has_changed: true, ..Self::default() }
    }

    pub fn set_window_start(&mut self, window_start: NaiveDateTime) {
        let is_first_call = std::mem::replace(&mut self.window_start, window_start) == MIN_SQL_DATETIME;
        for process in self.processes.values_mut() {
            process.cached_from = if is_first_call { window_start } else { process.cached_from.min(window_start) };
        }
    }

    pub fn get_process_id(&self, name: &str) -> Id {
        Process::compute_id(self.source_id, name)
    }

    pub fn get_or_insert_process(&mut self, name: &InternedString) -> &mut CachedProcess {
        let id = self.get_process_id(name);
        self.processes.entry(id).or_insert_with(|| CachedProcess::new(id, name.clone(), self.window_start))
    }

    /// Replaces the steps in `range_set` for each process that satisfies `is_in_scope`.
    pub fn replace_steps(
        &mut self,
        range_set: &TimeRangeSet,
        fetched_steps: FetchedSteps,
        lock_mode: LockMode,
        is_in_scope: impl Fn(Id) -> bool,
    ) {
        let mut rows_by_process = IdMap::<Vec<Vec<StepRow>>>::default();
        for (name, rows) in fetched_steps.into_iter().collect::<BTreeMap<_, _>>() {
            rows_by_process.entry(self.get_or_insert_process(&name).id).or_default().push(rows);
        }
        for process in self.processes.values_mut().filter(|process| is_in_scope(process.id)) {
            let rows = rows_by_process.remove(&process.id).into_iter().flatten().flatten();
            // An open row's minute is read for all processes, and may precede this process's `cached_from`.
            let uncached_range = MIN_SQL_DATETIME..process.cached_from;
            let rows = rows.filter(|row| !uncached_range.contains(&row.step.get_raw_timestamp())).collect();
            self.has_changed |= process.replace_steps(range_set, rows, lock_mode, self.decoder, self.zone);
        }
        self.processes.retain(|_, process| !process.runs.is_empty());
    }

    pub fn replace_errors(&mut self, range_set: &TimeRangeSet, fetched_errors: Vec<LoggedError>, lock_mode: LockMode) {
        let mut new_error_ids: HashSet<Id> = fetched_errors.iter().map(|error| error.id).collect();
        let previous_error_count = self.errors.len();
        self.errors.retain(|error| {
            new_error_ids.remove(&error.id)
                || !range_set.contains_time(error.raw_timestamp)
                || lock_mode == LockMode::Skip
        });
        self.has_changed |= self.errors.len() != previous_error_count || !new_error_ids.is_empty();
        self.errors.extend(fetched_errors.into_iter().filter(|error| new_error_ids.contains(&error.id)).map(Arc::new));
        // The sort is stable, so errors with equal timestamps keep the table's order.
        self.errors.sort_by_key(|error| (error.logged_at.is_none(), error.logged_at));
    }

    /// Returns the IDs of the processes whose step baseline has become necessary by `now`, and marks it as read.
    pub fn take_step_baseline_requests(&mut self, now: Time) -> Vec<Id> {
        let take_request = |process: &mut CachedProcess| {
            process.take_step_baseline_request(self.window_start, now).then_some(process.id)
        };
        self.processes.values_mut().filter_map(take_request).collect()
    }

    pub fn list_run_keys_before(&self, end_time: NaiveDateTime) -> Vec<InternedString> {
        let runs = self.processes.values().flat_map(|process| &process.runs);
        let earlier_runs = runs.filter(|cached_run| cached_run.earliest_time < end_time);
        earlier_runs.filter_map(|cached_run| cached_run.run.key.clone()).collect::<HashSet<_>>().into_iter().collect()
    }

    pub fn build_history(&mut self, summary_cache: &SummaryCache, previous_history: Option<&RunHistory>) -> RunHistory {
        let mut history = RunHistory::default();
        let mut orphan_runs = BTreeMap::<Id, (InternedString, Vec<Arc<Run>>)>::new();
        for mut errors in self.assign_errors_to_runs() {
            let error_times = errors.iter().filter_map(|error| error.logged_at);
            let Some((started_at, last_activity_at)) = error_times.clone().min().zip(error_times.max()) else {
                history.unassigned_errors.extend(errors);
                continue;
            };
            let process_name = self.resolve_package_name(&errors);
            let (process_id, run_key) = (self.get_process_id(&process_name), errors[0].run_key.clone());
            // An old error's steps may precede the window or have been purged. Include the error only if it
            // is confirmed to have no steps and its package still has an earlier run.
            let has_earlier_run =
                || self.processes.get(&process_id).is_some_and(|process| process.runs[0].run.started_at < started_at);
            if errors[0].raw_timestamp < self.window_start + MAX_STEP_GAP
                && !(self.orphan_error_ids.contains(&errors[0].id) && has_earlier_run())
            {
                continue;
            }
            errors.sort_by_cached_key(|error| error.is_secondary_error());
            let run = Run {
                id: run_key
                    .as_ref()
                    .map_or(process_id.with_id(errors[0].id), |run_key| process_id.with_bytes(run_key.to_lowercase())),
                errors: errors.into_iter().map(|error| (None, error)).collect(),
                is_inferred: false,
                steps: Vec::new().into(),
                outcome: RunState::Failed,
                is_open: false,
                key: run_key,
                started_at,
                last_activity_at,
            };
            orphan_runs.entry(process_id).or_insert_with(|| (process_name, Vec::new())).1.push(Arc::new(run));
        }

        let process_kind = match self.decoder {
            RunDecoder::Steps => ProcessKind::Tasks,
            RunDecoder::Files | RunDecoder::Executions => ProcessKind::Files,
            RunDecoder::InferRuns => ProcessKind::Sequence,
        };
        let mut add_process = |mut process: Process| {
            process.runs.sort_by_key(|run| (run.started_at, run.last_activity_at, run.id));
            process.summaries = summary_cache.get_summaries(&process.name);
            history.processes.insert(process.id, process.reuse_if_unchanged(previous_history));
        };
        for process in self.processes.values() {
            // Omit a run that may lack its first steps, because its start time and counts would be wrong.
            let is_first_run_truncated =
                process.runs.len() > 1 && process.is_possibly_truncated(process.runs[0].earliest_time);
            let runs = process.runs.iter().skip(is_first_run_truncated.into()).map(|cached_run| cached_run.run.clone());
            add_process(Process {
                runs: runs.chain(orphan_runs.remove(&process.id).into_iter().flat_map(|(_, runs)| runs)).collect(),
                table_ids: process.object_ids.clone(),
                is_history_complete: process.cached_from == MIN_SQL_DATETIME,
                last_success_at: process.last_success_at,
                ..Process::new(process.id, process.name.clone(), process_kind)
            });
        }
        for (id, (process_name, runs)) in orphan_runs {
            add_process(Process { runs, ..Process::new(id, process_name, process_kind) });
        }
        history
    }

    /// Assigns each error to its run. Returns the errors of each execution that has no steps.
    fn assign_errors_to_runs(&mut self) -> Vec<ErrorList> {
        let (mut errors_by_key, mut orphan_errors) = (HashMap::<String, ErrorList>::new(), Vec::new());
        for error in &self.errors {
            match &error.run_key {
                Some(run_key) => errors_by_key.entry(run_key.to_ascii_lowercase()).or_default().push(error.clone()),
                None => orphan_errors.push(vec![error.clone()]),
            }
        }
        let mut runs_by_key = HashMap::<String, Vec<&mut Arc<Run>>>::new();
        for CachedProcessRun { run, .. } in self.processes.values_mut().flat_map(|process| &mut process.runs) {
            let run_key = run.key.as_ref().filter(|_| !errors_by_key.is_empty()).map(|key| key.to_ascii_lowercase());
            match run_key.filter(|run_key| errors_by_key.contains_key(run_key)) {
                Some(run_key) => runs_by_key.entry(run_key).or_default().push(run),
                None if run.errors.is_empty() && !run.steps.has_inherited_failure() => {}
                None => evaluate_run(Arc::make_mut(run), &[], &[], self.decoder),
            }
        }
        for (run_key, errors) in errors_by_key {
            let Some(mut runs) = runs_by_key.remove(&run_key) else {
                orphan_errors.push(errors);
                continue;
            };
            // Child packages share their parent's execution, and each error belongs to exactly one of them.
            runs.sort_by_key(|run| run.started_at);
            let mut errors_per_run = vec![ErrorList::new(); runs.len()];
            for error in &errors {
                let score_run = |run: &Run| run.steps.iter().filter_map(|step| score_step_match(error, step)).max();
                let best_file_match =
                    runs.iter().enumerate().filter_map(|(index, run)| Some((score_run(run)?, index))).max();
                let find_run_by_time = || runs.iter().rposition(|run| Some(run.started_at) <= error.logged_at);
                let run_index = best_file_match.map(|(_, index)| index).or_else(find_run_by_time).unwrap_or(0);
                errors_per_run[run_index].push(error.clone());
            }
            for (run, run_errors) in runs.into_iter().zip(errors_per_run) {
                evaluate_run(Arc::make_mut(run), &run_errors, &errors, self.decoder);
            }
        }
        orphan_errors
    }

    /// Returns the process that `errors` name as their source, or the only process with a task of that name.
    /// Falls back to the first source name, then to `UNKNOWN_PACKAGE`.
    fn resolve_package_name(&self, errors: &ErrorList) -> InternedString {
        let mut source_names = errors.iter().filter_map(|error| error.source.as_ref());
        let named_process =
            source_names.clone().find_map(|source_name| self.processes.get(&self.get_process_id(source_name)));
        let find_process_by_task = || {
            let task_id = Id::from_table_name(source_names.clone().next()?);
            let mut matching_processes =
                self.processes.values().filter(|process| process.object_ids.contains(&task_id));
            matching_processes.next().filter(|_| matching_processes.next().is_none())
        };
        let process_name = named_process.or_else(find_process_by_task).map(|process| process.name.clone());
        process_name.or_else(|| source_names.next().cloned()).unwrap_or_else(|| UNKNOWN_PACKAGE.into())
    }
}
