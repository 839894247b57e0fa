//! Detects unresolved failures, dead steps, missing steps and rejected rows in the runs of a process.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use chrono::TimeDelta;

use crate::assess::runs::{Baseline, ProcessView, RunView};
use crate::domain::{
    Id, InternedString, LoggedError, Occurrence, Problem, ProblemDetail, ProblemKind, ProcessKind, RowCounts, Run,
    RunIssueCause, RunLocation, RunState, Severity, Step, SubjectRef, Time, compute_step_id,
};

/// The age at which a problem expires once a later run has finished. This clears problems that no run can
/// resolve, such as a failed file with a date in its name.
pub const PROBLEM_EXPIRY: TimeDelta = TimeDelta::weeks(1);

/// Fewer consecutive cancellations are assumed to be deliberate.
const MIN_CANCELLED_RUN_COUNT: usize = 3;

struct RunIssue {
    kind: ProblemKind,
    run_view: RunView,
    step_index: Option<usize>,
    error: Option<Arc<LoggedError>>,
}

/// Returns at most one problem of each kind: the newest of the most severe issues, with the count of the others.
/// Rejects within the baseline are ignored unless `should_report_all_rejects` is true. If `is_history_truncated` is
/// true, errors may be missing from the run history.
pub fn find_run_problems(
    process_view: &ProcessView,
    should_report_all_rejects: bool,
    is_history_truncated: bool,
) -> Vec<Problem> {
    let mut issues = list_unresolved_issues(process_view, PROBLEM_EXPIRY);
    if issues.is_empty() {
        return Vec::new();
    }
    let is_within_baseline = |issue: &RunIssue| {
        issue.kind == ProblemKind::Rejects
            && !should_report_all_rejects
            && issue.get_step().is_some_and(|step| issue.run_view.has_typical_rejects(step))
    };
    // A run whose rejects are within the baseline resolves earlier rejects, as a successful run does.
    let typical_rejects_run_index = issues
        .iter()
        .find(|issue| is_within_baseline(issue) && issue.run_view.is_recovery_evidence())
        .map(|issue| issue.run_view.run_index);
    issues.retain(|issue| {
        issue.kind != ProblemKind::Rejects
            || Some(issue.run_view.run_index) >= typical_rejects_run_index && !is_within_baseline(issue)
    });
    let get_rejected_count = |issue: &RunIssue| {
        let step = issue.get_step()?;
        (issue.kind == ProblemKind::Rejects).then(|| step.get_row_counts().get_rejected_count())
    };
    issues.sort_by_key(|issue| {
        (issue.get_severity(), std::cmp::Reverse((issue.run_view.run_index, get_rejected_count(issue))))
    });
    let build_problem = |kind| {
        let mut matching_issues = issues.iter().filter(|issue| issue.kind == kind);
        let (newest_issue, other_issue_count) = (matching_issues.next()?, matching_issues.clone().count());
        let recurred_at = find_recurrence_time(process_view, newest_issue.run_view.run_index);
        let started_at =
            matching_issues.map(RunIssue::get_occurrence_time).fold(newest_issue.get_occurrence_time(), Time::min);

        let subject_ref =
            SubjectRef::Run { process_id: process_view.process.id, run_id: newest_issue.run_view.get_run().id };
        let detail = newest_issue.build_detail(is_history_truncated, other_issue_count);
        let occurrences = issues.iter().filter(|issue| issue.kind == kind).map(RunIssue::build_occurrence).collect();
        Some(Problem {
            severity: newest_issue.get_severity(),
            recurred_at,
            occurrences,
            ..Problem::new(kind, subject_ref, &process_view.process.name, Some(started_at), detail)
        })
    };
    let kinds = [ProblemKind::Failed, ProblemKind::SuspectedDead, ProblemKind::Incomplete, ProblemKind::Rejects];
    kinds.into_iter().filter_map(build_problem).collect()
}

/// Returns the start time of the run that follows the last successful run before `run_index`.
fn find_recurrence_time(process_view: &ProcessView, run_index: usize) -> Option<Time> {
    let runs = &process_view.process.runs;
    let successful_run_index = (0..run_index)
        .rfind(|index| runs[*index].is_successful() && process_view.get_run(*index).is_recovery_evidence())?;
    Some(runs[successful_run_index + 1].started_at)
}

impl ProcessView {
    /// Returns the row counts of each step with unresolved rejects.
    pub fn list_reject_row_counts(&self) -> impl Iterator<Item = RowCounts> {
        let issues =
            list_unresolved_issues(self, PROBLEM_EXPIRY).into_iter().filter(|issue| issue.kind == ProblemKind::Rejects);
        issues.map(|issue| issue.get_step().map_or(RowCounts::UNKNOWN, Step::get_row_counts))
    }
}

/// Maps each lowercase file name to the start of its latest successful load. Executions overlap, so a file is
/// resolved by that time, not by run order. A load that unexpectedly has no rows is excluded.
fn find_file_load_times(process_view: &ProcessView) -> HashMap<String, Time> {
    let mut load_times = HashMap::<String, Time>::new();
    let runs = if process_view.process.has_file_steps() { &*process_view.process.runs } else { &[] };
    let unsuccessful_steps = runs.iter().filter(|run| !run.is_successful()).flat_map(|run| {
        run.steps.iter().map(|step| &step.name).chain(run.errors.iter().filter_map(|(_, error)| error.file.as_ref()))
    });
    // Only these files can have an issue. Skipping the others avoids computing the baselines of their runs.
    let file_names: HashSet<_> = unsuccessful_steps.map(|name| name.to_lowercase()).collect();
    for (run_index, run) in runs.iter().enumerate().rev() {
        for step in run.steps.iter().filter(|step| step.state.is_successful()) {
            let file_name = step.name.to_lowercase();
            let is_unexpectedly_empty = || {
                let run_view = process_view.get_run(run_index);
                let is_same_file =
                    |(name, _): &(InternedString, _)| compute_step_id(name) == compute_step_id(&step.name);
                run_view.is_unexpectedly_empty() || run_view.get_empty_steps().iter().any(is_same_file)
            };
            if file_names.contains(&file_name)
                && load_times.get(&file_name) < Some(&step.started_at)
                && !(step.get_row_counts().get_loaded_count() == Some(0) && is_unexpectedly_empty())
            {
                load_times.insert(file_name, step.started_at);
            }
        }
    }
    load_times
}

/// Returns true if the step at `step_index` crashed, and no later attempt in `steps` has ended.
fn is_awaiting_retry(steps: &[Step], step_index: usize) -> bool {
    let mut later_attempts = steps[step_index + 1..].iter().filter(|step| step.has_same_target(&steps[step_index]));
    later_attempts.all(|attempt| attempt.is_open() || attempt.is_retried)
}

/// Returns the number of consecutive cancelled runs that end with `run_view`, if the process has loaded before and has
/// never had half as many in a row. A continuous job never loads, and other processes are routinely skipped.
fn count_unusual_cancellations(run_view: &RunView) -> Option<usize> {
    let process = &run_view.process_view.process;
    let is_cancelled = |run: &Run| run.outcome == RunState::Cancelled;
    let streaks = process.runs[..=run_view.run_index].chunk_by(|left, right| is_cancelled(left) == is_cancelled(right));
    let mut run_counts = streaks.rev().filter(|runs| is_cancelled(&runs[0])).map(<[_]>::len);
    let run_count = run_counts.next().filter(|run_count| *run_count >= MIN_CANCELLED_RUN_COUNT)?;
    let has_loaded = process.last_success_at.is_some() || run_view.list_baseline_runs().next().is_some();
    (has_loaded && run_counts.all(|earlier_count| earlier_count * 2 < run_count)).then_some(run_count)
}

/// Returns the unresolved issues of `process_view`, newest first.
fn list_unresolved_issues(process_view: &ProcessView, max_age: TimeDelta) -> Vec<RunIssue> {
    let process = &process_view.process;
    if process_view.get_baselines().is_some_and(|baselines| baselines.has_only_successful_runs) {
        return Vec::new();
    }
    let load_times = find_file_load_times(process_view);
    let is_loaded_after = |file_name: &str, time: Time| {
        load_times.get(&file_name.to_lowercase()).is_some_and(|loaded_at| *loaded_at > time)
    };

    let (mut issues, mut has_later_finished_run) = (Vec::new(), false);
    let (mut has_later_success, mut has_later_evidence) = (false, false);
    for run_view in process_view.list_runs() {
        let run = run_view.get_run();
        if (has_later_finished_run || process.is_disabled) && process_view.as_of - run.last_activity_at > max_age {
            break;
        }
        let mut run_issues = Vec::new();
        let mut add_issue = |kind, step_index, error: Option<&Arc<LoggedError>>| {
            run_issues.push(RunIssue { kind, run_view: run_view.clone(), step_index, error: error.cloned() })
        };
        let mut has_failed_step = false;
        let steps = if run.is_successful() { &[] } else { &*run.steps };
        for (step_index, step) in steps.iter().enumerate().rev() {
            let (state, error) = (run_view.get_step_state(step), run.list_step_errors(Some(step_index)).next());
            let is_resolved =
                if process.has_file_steps() { is_loaded_after(&step.name, step.started_at) } else { has_later_success };
            // An open file step that has logged an error always ends in failure.
            let has_failed =
                (state == RunState::Failed || error.is_some() && state != RunState::Cancelled) && !step.is_retried;
            has_failed_step |= has_failed;
            match state {
                _ if is_resolved => {}
                RunState::SuspectedDead
                    if !step.is_retried
                        || run_view.state == RunState::SuspectedDead
                        || run.is_open && is_awaiting_retry(steps, step_index) =>
                {
                    add_issue(ProblemKind::SuspectedDead, Some(step_index), error)
                }
                _ if has_failed => {
                    let run_step_index = run.steps.iter().position(Step::is_run_level);
                    let find_run_error =
                        || run.list_step_errors(None).chain(run.list_step_errors(run_step_index)).next();
                    add_issue(ProblemKind::Failed, Some(step_index), error.or_else(find_run_error))
                }
                RunState::Rejects => add_issue(ProblemKind::Rejects, Some(step_index), None),
                _ => {}
            }
        }
        // An error without a file name is secondary if a step has failed.
        let is_unresolved = |error: &&Arc<LoggedError>| match &error.file {
            Some(file_name) if process.has_file_steps() => {
                !is_loaded_after(file_name, error.logged_at.unwrap_or(run.last_activity_at))
            }
            _ => !has_failed_step && !has_later_success,
        };
        if let Some(error) = run.list_step_errors(None).find(is_unresolved) {
            add_issue(ProblemKind::Failed, None, Some(error));
        }
        // The run's outcome takes precedence over a step failure that the run handled.
        if !run.is_open && (run.outcome.has_loaded() || run.outcome == RunState::Cancelled) {
            run_issues.retain(|issue| issue.kind == ProblemKind::Rejects);
        }
        let is_repeated_cancellation = run_view.state == RunState::Cancelled
            && !has_later_finished_run
            && count_unusual_cancellations(&run_view).is_some();
        if run_view.state == RunState::Incomplete && !has_later_evidence || is_repeated_cancellation {
            run_issues.push(RunIssue {
                kind: ProblemKind::Incomplete,
                run_view: run_view.clone(),
                step_index: None,
                error: None,
            });
        }
        // A task, its container and its package report the same failure. Keep the step with the first error.
        if !process.has_file_steps() {
            run_issues.sort_by_key(|issue| {
                let error_index =
                    run.errors.iter().position(|(index, _)| index.is_some() && *index == issue.step_index);
                (
                    issue.kind,
                    issue.get_severity(),
                    issue.get_step().is_none_or(Step::is_run_level),
                    error_index.unwrap_or(usize::MAX),
                )
            });
            run_issues.dedup_by_key(|issue| issue.kind);
        }
        issues.extend(run_issues);
        if !has_later_success && run_view.is_recovery_evidence() {
            has_later_evidence = true;
            has_later_success = run_view.state != RunState::Rejects || !process.has_file_steps();
        }
        has_later_finished_run |= run_view.state != RunState::Running;
    }
    issues
}

impl RunIssue {
    fn get_step(&self) -> Option<&Step> {
        self.step_index.map(|index| &self.run_view.get_run().steps[index])
    }

    fn get_severity(&self) -> Severity {
        let is_fully_rejected = self.get_step().is_some_and(|step| self.run_view.has_rejected_all_rows(step));
        if is_fully_rejected { Severity::Critical } else { self.kind.get_default_severity() }
    }

    fn get_occurrence_time(&self) -> Time {
        self.get_step().map_or(self.run_view.get_run().last_activity_at, Step::get_last_activity_time)
    }

    fn build_occurrence(&self) -> Occurrence {
        let (run, step) = (self.run_view.get_run(), self.get_step());
        let signature = self.error.as_ref().map_or_default(|error| error.compute_cause_id());
        let find_error_file = || {
            let error = self.error.as_ref()?;
            Some((error.file.as_ref()?.to_lowercase(), error.logged_at.unwrap_or(run.last_activity_at)))
        };
        let file = step.map(|step| (step.name.to_lowercase(), step.started_at)).or_else(find_error_file);
        let step_names = match step {
            Some(step) => std::slice::from_ref(&step.name),
            None if self.kind == ProblemKind::Incomplete => self.run_view.get_missing_steps(),
            None => self.error.as_ref().map_or_default(|error| error.file.as_slice()),
        };
        // A file has its own evidence, and an Agent job may succeed by another path of its step flow.
        let is_step_required = self.kind == ProblemKind::Incomplete
            || step.is_some_and(|step| !step.is_run_level())
                && matches!(self.run_view.process_view.process.kind, ProcessKind::Sequence | ProcessKind::Tasks);
        let step_ids = step_names.iter().map(|name| compute_step_id(name));
        let cause_id = step_ids.clone().fold(signature.with_bytes([self.get_severity() as u8]), Id::with_id);
        Occurrence {
            file: file.filter(|_| self.run_view.process_view.process.has_file_steps()),
            requires_rows: self.run_view.has_rows_in_earlier_runs(),
            ..Occurrence::from_run(run, cause_id).with_required_steps(step_ids.filter(|_| is_step_required))
        }
    }

    fn build_detail(&self, is_history_truncated: bool, other_issue_count: usize) -> ProblemDetail {
        let (run_view, step, error) = (&self.run_view, self.get_step(), self.error.clone());
        let location = match step {
            Some(step) if step.is_run_level() || step.name == run_view.process_view.process.name => None,
            Some(step) => Some(RunLocation::Step(step.name.clone())),
            None if let Some(file_name) = error.as_ref().and_then(|error| error.file.clone()) => {
                Some(RunLocation::Step(file_name))
            }
            None => run_view.get_run().steps.is_empty().then_some(RunLocation::BeforeFirstStep),
        };
        let cause = match (self.kind, step) {
            (ProblemKind::Rejects, Some(step)) => {
                let reject_baseline = run_view.process_view.get_reject_baseline();
                RunIssueCause::Rejects {
                    counts: step.get_row_counts(),
                    baseline: reject_baseline.map(|baseline| baseline.range),
                    is_typically_zero: reject_baseline.is_some_and(Baseline::is_typically_zero),
                }
            }
            (ProblemKind::Incomplete, _) if run_view.state == RunState::Cancelled => {
                RunIssueCause::Cancellations { run_count: count_unusual_cancellations(run_view).unwrap_or(1) }
            }
            (ProblemKind::Incomplete, _) => RunIssueCause::MissingSteps(run_view.get_missing_steps().into()),
            (ProblemKind::SuspectedDead, Some(step)) if step.is_retried && !step.is_open() => {
                RunIssueCause::ClosedByRetry
            }
            (ProblemKind::SuspectedDead, Some(step)) => RunIssueCause::OpenStep {
                elapsed_time: run_view.process_view.as_of - step.started_at,
                typical_duration: run_view.get_typical_step_duration(step),
                error,
            },
            _ => error.map_or(RunIssueCause::MissingError { is_truncated: is_history_truncated }, RunIssueCause::Error),
        };
        let later_run_view = run_view
            .process_view
            .list_active_runs()
            .next()
            .filter(|active_run| active_run.run_index > run_view.run_index && self.kind == ProblemKind::Failed);
        let restart_uptime = later_run_view.and_then(|active_run| active_run.get_duration());
        ProblemDetail::RunIssue { cause, location, other_issue_count, restart_uptime }
    }
}
