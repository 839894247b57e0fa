//! Evaluates the state of a run at a given time: running, between steps, finished, incomplete or suspected dead.

use std::sync::Arc;

use chrono::TimeDelta;

use super::baseline::{MIN_BASELINE_SAMPLE_COUNT, compute_median};
use crate::domain::{
    BaselineRange, Id, InternedString, LoggedError, Process, ProcessKind, Run, RunState, Step, SubjectRef, Time, Zone,
};

const DEFAULT_DEAD_TIMEOUT: TimeDelta = TimeDelta::hours(24);
const DEAD_TIMEOUT_MARGIN: TimeDelta = TimeDelta::hours(1);
const DEAD_TIMEOUT_FACTOR: i32 = 5;
const DEFAULT_PAUSE_TIMEOUT: TimeDelta = TimeDelta::minutes(2);
const MIN_PAUSE_TIMEOUT: TimeDelta = TimeDelta::minutes(15);
const MAX_BASELINE_RUN_COUNT: usize = 20;

/// Returns the median of `durations`, or `None` if there are fewer than `MIN_BASELINE_SAMPLE_COUNT`.
pub fn compute_median_duration(durations: impl IntoIterator<Item = TimeDelta>) -> Option<TimeDelta> {
    let durations: Vec<_> = durations.into_iter().map(|duration| duration.num_milliseconds() as f64).collect();
    if durations.len() < MIN_BASELINE_SAMPLE_COUNT {
        return None;
    }
    Some(TimeDelta::milliseconds(compute_median(durations.into_iter())? as i64))
}

#[derive(Clone, Debug)]
pub struct ProcessView {
    pub process: Arc<Process>,
    pub source_id: Id,
    pub zone: Zone,
    pub as_of: Time,
    /// True if the source data is current.
    pub is_live: bool,
    pub loader_id: Option<Id>,
}

#[derive(Clone, Debug)]
pub struct RunView {
    pub process_view: ProcessView,
    pub run_index: usize,
    pub state: RunState,
}

impl ProcessView {
    pub fn get_run(&self, run_index: usize) -> RunView {
        let mut run_view = RunView { process_view: self.clone(), run_index, state: RunState::Unknown };
        run_view.state = run_view.evaluate_state();
        run_view
    }

    pub fn get_latest_run(&self) -> RunView {
        self.get_run(self.process.runs.len() - 1)
    }

    /// Returns the runs, newest first.
    pub fn list_runs(&self) -> impl Iterator<Item = RunView> {
        (0..self.process.runs.len()).rev().map(|run_index| self.get_run(run_index))
    }

    pub fn list_active_runs(&self) -> impl Iterator<Item = RunView> {
        let runs = &self.process.runs;
        let is_idle = self
            .get_baselines()
            .is_some_and(|baselines| !baselines.has_open_runs && Some(self.as_of) >= baselines.pause_deadline);
        let candidate_count = if is_idle { 0 } else { runs.len() };
        let candidate_indexes =
            (0..candidate_count).rev().filter(|run_index| runs[*run_index].is_open || run_index + 1 == runs.len());
        candidate_indexes
            .map(|run_index| self.get_run(run_index))
            .filter(|run_view| run_view.state == RunState::Running)
    }

    pub fn list_runs_with_errors(&self) -> impl Iterator<Item = &Arc<Run>> {
        let runs =
            if self.get_baselines().is_some_and(|baselines| !baselines.has_errors) { &[] } else { &*self.process.runs };
        runs.iter().filter(|run| !run.errors.is_empty())
    }

    pub fn list_errors(&self) -> impl Iterator<Item = &Arc<LoggedError>> {
        self.list_runs_with_errors().flat_map(|run| &run.errors).map(|(_, error)| error)
    }

    /// Returns the successful runs before `run_index`, newest first. A run is not part of its own baseline.
    fn list_baseline_runs(&self, run_index: usize) -> impl Iterator<Item = &Arc<Run>> {
        self.process.list_loads_before(run_index).take(MAX_BASELINE_RUN_COUNT)
    }

    /// Returns the time until which the latest run is considered running. Without an end-of-run marker, a
    /// short pause after a step does not imply that the run has ended.
    pub(crate) fn compute_pause_deadline(&self) -> Option<Time> {
        let (run, earlier_runs) = self.process.runs.split_last()?;
        let has_missing_steps = !self.process.get_missing_steps(earlier_runs.len()).is_empty();
        if run.outcome != RunState::Ended && !has_missing_steps {
            return None;
        }
        let steps = run.steps.get_transient_slice();
        let list_baseline_steps =
            || self.list_baseline_runs(earlier_runs.len()).map(|run| run.steps.get_transient_slice());
        // A step that represents the entire run records the run's actual end time.
        let is_entire_run = |step: &Step| {
            step.is_run_level() || self.process.kind == ProcessKind::Tasks && step.name == self.process.name
        };
        let count_non_retried_steps = |steps: &[Step]| steps.iter().filter(|step| !step.is_retried).count();
        let has_same_last_step = |earlier_steps: &[Step]| {
            earlier_steps.last().map(|step| &step.name) == steps.last().map(|step| &step.name)
                && count_non_retried_steps(earlier_steps) <= count_non_retried_steps(&steps)
        };
        if steps.first().is_some_and(is_entire_run)
            || !has_missing_steps && list_baseline_steps().any(|earlier_steps| has_same_last_step(&earlier_steps))
        {
            return None;
        }
        let find_longest_pause = |steps: &[Step]| {
            steps
                .array_windows()
                .map(|[earlier_step, later_step]| later_step.started_at - earlier_step.get_last_activity_time())
                .max()
        };
        let max_pause =
            list_baseline_steps().map(|earlier_steps| find_longest_pause(&earlier_steps).unwrap_or_default()).max();
        let timeout = max_pause.map_or(DEFAULT_PAUSE_TIMEOUT, |max_pause| MIN_PAUSE_TIMEOUT.max(max_pause * 2));
        Some(run.last_activity_at + timeout)
    }
}

impl RunView {
    pub fn get_run(&self) -> &Run {
        &self.process_view.process.runs[self.run_index]
    }

    pub fn get_subject_ref(&self) -> SubjectRef {
        SubjectRef::Run { process_id: self.process_view.process.id, run_id: self.get_run().id }
    }

    fn get_later_runs(&self) -> &[Arc<Run>] {
        &self.process_view.process.runs[self.run_index + 1..]
    }

    pub(crate) fn list_baseline_runs(&self) -> impl Iterator<Item = &Arc<Run>> {
        self.process_view.list_baseline_runs(self.run_index)
    }

    fn evaluate_state(&self) -> RunState {
        let run = self.get_run();
        if run.is_open {
            let has_running_step = run.steps.iter().any(|step| self.get_step_state(step) == RunState::Running);
            if has_running_step { RunState::Running } else { RunState::SuspectedDead }
        } else if self.is_between_steps() {
            RunState::Running
        } else if !self.get_missing_steps().is_empty() {
            RunState::Incomplete
        } else {
            run.outcome
        }
    }

    fn is_between_steps(&self) -> bool {
        let (process_view, run) = (&self.process_view, self.get_run());
        if self.get_later_runs().is_empty() {
            return process_view
                .get_baselines()
                .is_some_and(|baselines| Some(process_view.as_of) < baselines.pause_deadline);
        }
        // If runs may overlap, a later run does not imply that this one has ended.
        process_view.process.kind != ProcessKind::Sequence
            && !self.get_missing_steps().is_empty()
            && !run.steps[0].is_run_level()
            && process_view.as_of - run.last_activity_at < MIN_PAUSE_TIMEOUT
    }

    pub fn get_missing_steps(&self) -> &[InternedString] {
        self.process_view.process.get_missing_steps(self.run_index)
    }

    /// Returns the name and the typical row counts of each step that always has rows and has none in this run.
    pub fn get_empty_steps(&self) -> &[(InternedString, BaselineRange)] {
        self.process_view.process.get_step_faults().empty_steps.get(&self.run_index).map_or(&[], Vec::as_slice)
    }

    pub fn get_step_state(&self, step: &Step) -> RunState {
        if step.state != RunState::Running {
            return step.state;
        } else if !self.get_run().is_open {
            // The run ended without logging the outcome of this step.
            return RunState::Unknown;
        }
        let elapsed_time = self.process_view.as_of - step.started_at;
        let mut later_steps = self.get_later_runs().iter().flat_map(|run| &run.steps).peekable();
        let has_later_steps = later_steps.peek().is_some();
        let step_durations = self.list_step_durations(step);
        let max_duration = step_durations.iter().max().copied().unwrap_or_default();
        let timeout = compute_median_duration(step_durations).map(|typical_duration| {
            (typical_duration * DEAD_TIMEOUT_FACTOR).max(typical_duration + DEAD_TIMEOUT_MARGIN).max(max_duration * 2)
        });
        let is_dead = if has_later_steps {
            // Executions of one package can run concurrently on different files.
            let has_timed_out = elapsed_time > timeout.unwrap_or(DEAD_TIMEOUT_MARGIN);
            match self.process_view.process.kind {
                ProcessKind::Sequence | ProcessKind::AgentJob => true,
                ProcessKind::Tasks => has_timed_out,
                ProcessKind::Files => has_timed_out || later_steps.any(|later_step| later_step.name == step.name),
            }
        } else {
            // SQL Server Agent reports which jobs are running, and a job that has never succeeded may run continuously.
            let may_be_continuous = self.process_view.process.kind == ProcessKind::AgentJob
                && !self.get_run().is_inferred
                && self.list_baseline_runs().next().is_none();
            let default_timeout = (!may_be_continuous).then_some(DEFAULT_DEAD_TIMEOUT.max(max_duration * 2));
            timeout.or(default_timeout).is_some_and(|timeout| elapsed_time > timeout)
        };
        if is_dead { RunState::SuspectedDead } else { RunState::Running }
    }

    /// Returns the durations of `step` in the baseline runs. For a file step with fewer than
    /// `MIN_BASELINE_SAMPLE_COUNT` durations, returns the durations of all file steps.
    fn list_step_durations(&self, step: &Step) -> Vec<TimeDelta> {
        // An end time in the future would extend the timeout of every later run.
        let has_ended = |step: &&Step| step.get_last_activity_time() <= self.process_view.as_of;
        let list_steps = || self.list_baseline_runs().flat_map(|run| &run.steps).filter(has_ended);
        let matching_steps = list_steps().filter(|earlier_step| earlier_step.has_same_target(step));
        let matching_durations: Vec<_> = matching_steps.filter_map(Step::get_duration).collect();
        if matching_durations.len() < MIN_BASELINE_SAMPLE_COUNT && self.process_view.process.has_file_steps() {
            list_steps().filter_map(Step::get_duration).collect()
        } else {
            matching_durations
        }
    }

    pub fn get_typical_step_duration(&self, step: &Step) -> Option<TimeDelta> {
        // If this run's duration baseline differs from the median of the cached runs, scale every step by the ratio.
        let cached_median =
            compute_median_duration(self.list_baseline_runs().map(|run| run.last_activity_at - run.started_at));
        let scale_factor =
            self.get_typical_duration().zip(cached_median).map(|(typical_run_duration, median_duration)| {
                typical_run_duration.as_seconds_f64() / median_duration.as_seconds_f64().max(1.0)
            });
        let typical_duration = compute_median_duration(self.list_step_durations(step))?;
        let significant_factor = scale_factor.filter(|factor| !(0.8..1.25).contains(factor));
        Some(significant_factor.map_or(typical_duration, |factor| scale_duration(typical_duration, factor)))
    }

    pub fn get_typical_duration(&self) -> Option<TimeDelta> {
        self.get_duration_baseline().map(|baseline| TimeDelta::milliseconds((baseline.median * 1e3) as i64))
    }

    pub fn get_end_time(&self) -> Option<Time> {
        let run = self.get_run();
        let is_finished = !matches!(self.state, RunState::Running | RunState::SuspectedDead);
        let has_end_time = run.steps.is_empty() || run.steps.has_finished_step();
        (is_finished && has_end_time).then_some(run.last_activity_at)
    }

    /// Returns the wall-clock duration, up to `as_of` if the run is in progress.
    pub fn get_duration(&self) -> Option<TimeDelta> {
        let run = self.get_run();
        let is_in_progress = run.is_open || self.state == RunState::Running;
        let end_time = if is_in_progress { self.process_view.as_of } else { self.get_end_time()? };
        (!run.steps.is_empty()).then(|| (end_time - run.started_at).max(TimeDelta::zero()))
    }

    pub fn get_step_duration(&self, step: &Step) -> Option<TimeDelta> {
        if step.state == RunState::Running && self.get_run().is_open {
            Some((self.process_view.as_of - step.started_at).max(TimeDelta::zero()))
        } else {
            step.get_duration()
        }
    }

    /// Returns the index of the step to display first: the latest step with the most severe state.
    pub fn find_primary_step(&self) -> Option<usize> {
        let steps = self.get_run().steps.iter().enumerate().rev();
        let is_superseded = |step: &Step| step.is_retried && self.state != RunState::SuspectedDead;
        steps
            .filter(|(_, step)| !is_superseded(step))
            .min_by_key(|(_, step)| (self.get_step_state(step), step.is_run_level()))
            .map(|(step_index, _)| step_index)
    }
}

pub fn scale_duration(duration: TimeDelta, factor: f64) -> TimeDelta {
    TimeDelta::milliseconds((duration.as_seconds_f64() * factor * 1e3) as i64)
}
