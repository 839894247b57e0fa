//! The evidence that ends the problem of a run.

use super::resolution_context::ResolutionContext;
use crate::assess::loaders::FUTURE_LOAD_TOLERANCE;
use std::collections::HashMap;

use crate::assess::problems::run_problems::PROBLEM_EXPIRY;
use crate::assess::runs::{ProcessView, RunView};
use crate::domain::{
    Id, IdMap, Occurrence, ProblemKind, ProblemRecord, Process, Resolution, RowCounts, Run, RunState, Severity, Step,
    SubjectRef, Time, compute_step_id,
};

impl ResolutionContext<'_> {
    /// Returns true if the unsuccessful run of `occurrence` now belongs to another process, whose problem it then is. An
    /// execution that has logged only errors is attributed to its package when its first step appears.
    pub fn has_run_moved(
        &self,
        record: &ProblemRecord,
        subject_ref: Option<SubjectRef>,
        occurrence: &Occurrence,
    ) -> bool {
        let Some(run_key) = &occurrence.run_key else { return false };
        let unsuccessful_runs = self.unsuccessful_runs.get_or_init(|| {
            let mut runs_by_key = HashMap::<_, Vec<_>>::new();
            for process_view in &self.assessment.processes {
                for run in process_view.process.runs.iter().filter(|run| !run.is_successful()) {
                    if let Some(key) = &run.key {
                        runs_by_key.entry(&**key).or_default().push((process_view, &**run));
                    }
                }
            }
            runs_by_key
        });
        let source_id = self.assessment.find_record_source(&record.subject).map(|source| source.id);
        let mut runs = Vec::from_iter(unsuccessful_runs.get(run_key.as_str()).into_iter().flatten());
        runs.retain(|(process_view, run)| {
            Some(process_view.source_id) == source_id
                && run.started_at <= occurrence.last_activity_at
                && run.last_activity_at >= occurrence.started_at
        });
        matches!(runs[..], [(process_view, _)] if Some(process_view.process.id) != subject_ref.map(SubjectRef::get_subject_id))
    }

    /// Returns the stored failures of the process with `name_id` that have not recovered.
    pub fn list_stored_failures(&self, name_id: Id) -> &[&Occurrence] {
        let stored_failures = self.stored_failures.get_or_init(|| {
            let mut failures = IdMap::<Vec<_>>::default();
            for record in self
                .assessment
                .snapshot
                .operational_state
                .lifecycle
                .iter()
                .flat_map(|lifecycle| lifecycle.problem_records.values())
            {
                if record.kind == ProblemKind::Failed
                    && record.closure.is_none_or(|closure| closure.resolution == Resolution::Lapsed)
                {
                    failures
                        .entry(Id::from_name(self.assessment.resolve_record_name(record)))
                        .or_default()
                        .extend(&record.occurrences);
                }
            }
            failures
        });
        stored_failures.get(&name_id).map_or(&[], Vec::as_slice)
    }

    /// Returns true if `run` lacks a step for which `process` is still reported as incomplete.
    fn lacks_reported_steps(&self, process: &Process, run: &Run) -> bool {
        let mut records = self
            .assessment
            .snapshot
            .operational_state
            .lifecycle
            .iter()
            .flat_map(|lifecycle| lifecycle.problem_records.values());
        records.any(|record| {
            record.kind == ProblemKind::Incomplete
                && record.closure.is_none()
                && process.has_name(self.assessment.resolve_record_name(record))
                && record.occurrences.first().is_some_and(|occurrence| !has_required_rows(run, record, occurrence))
        })
    }

    /// Returns true if `run` was seen to fail and has since lost rows, so that it may only appear to be successful.
    fn has_purged_failure(&self, process: &Process, run: &Run) -> bool {
        self.list_stored_failures(process.name_id).iter().any(|failure| {
            (failure.started_at, failure.last_activity_at) == (run.started_at, run.last_activity_at)
                && run.steps.len() + run.errors.len() < failure.row_count
        })
    }

    pub fn resolve_run_occurrence(
        &self,
        record: &ProblemRecord,
        process_view: &ProcessView,
        occurrence: &Occurrence,
    ) -> Option<Resolution> {
        let (process, now) = (&process_view.process, process_view.as_of);
        // An end time in the future can be neither evidence nor the time that evidence must exceed.
        let observed_activity_at = occurrence.last_activity_at.min(record.observed_at.max(occurrence.started_at));
        let is_new_activity = |time: Time| observed_activity_at < time && time <= now + FUTURE_LOAD_TOLERANCE;
        let is_same_run = |run_view: &RunView| run_view.get_run().started_at == occurrence.started_at;
        let has_advanced = |run_view: &RunView| {
            let last_activity_at = run_view.get_run().last_activity_at;
            is_new_activity(last_activity_at)
                && !(is_same_run(run_view) && last_activity_at == occurrence.last_activity_at)
        };
        let later_runs: Vec<_> = process_view
            .list_runs()
            .take_while(|run_view| run_view.get_run().started_at >= occurrence.started_at)
            .collect();
        let same_run = later_runs.last().filter(|run_view| is_same_run(run_view));
        // While the failed run is in the table, so is the history by which the detectors judge a later run.
        let has_history = same_run.is_some() && !matches!(record.kind, ProblemKind::Incomplete | ProblemKind::Volume);
        let is_trusted = |run: &Run| {
            let was_future_dated = |time: &Time| run.steps.iter().any(|step| step.started_at == *time);
            !self.has_purged_failure(process, run) && !record.future_row_times.iter().any(was_future_dated)
        };
        let is_file_loaded = |(file_name, started_at): &(String, Time)| {
            let is_later_load = |step: &Step| {
                let ended_at = step.get_last_activity_time();
                let is_later =
                    step.started_at > *started_at || step.started_at == *started_at && is_new_activity(ended_at);
                is_later
                    && ended_at <= now + FUTURE_LOAD_TOLERANCE
                    && step.state.has_loaded()
                    && !step.get_row_counts().is_fully_rejected()
                    && (has_history || !occurrence.requires_rows || step.get_row_counts().get_loaded_count() != Some(0))
                    && step.name.to_lowercase() == *file_name
            };
            process.runs.iter().rev().any(|run| run.steps.iter().any(is_later_load) && is_trusted(run))
        };
        // A run that only ran slowly or rejected rows has always loaded, which is no recovery.
        let can_run_recover_itself = matches!(
            record.kind,
            ProblemKind::Failed | ProblemKind::SuspectedDead | ProblemKind::Incomplete | ProblemKind::MissedRun
        );
        let is_recovery = |run_view: &RunView| {
            let is_applicable = if is_same_run(run_view) { can_run_recover_itself } else { occurrence.file.is_none() };
            is_applicable
                && has_advanced(run_view)
                && run_view.is_recovery_evidence()
                && is_trusted(run_view.get_run())
                && (has_history
                    || has_required_rows(run_view.get_run(), record, occurrence)
                        && !self.lacks_reported_steps(process, run_view.get_run()))
        };

        // A status can change with no new time. That is evidence only if the run has all of its rows.
        let has_status_changed = |run_view: &RunView| {
            let run = run_view.get_run();
            matches!(record.kind, ProblemKind::Failed | ProblemKind::SuspectedDead)
                && run_view.state.has_loaded()
                && run.last_activity_at <= now + FUTURE_LOAD_TOLERANCE
                && (1..=run.steps.len() + run.errors.len()).contains(&occurrence.row_count)
        };
        let recovery_runs = Vec::from_iter(later_runs.iter().filter(|run_view| is_recovery(run_view)));
        if recovery_runs.iter().any(|run_view| run_view.state.has_loaded())
            || same_run.is_some_and(has_status_changed)
            || occurrence.file.as_ref().is_some_and(is_file_loaded)
        {
            return Some(Resolution::Recovered);
        }

        let has_later_finished_run =
            later_runs.iter().any(|run_view| !is_same_run(run_view) && run_view.state != RunState::Running);
        // No run can resolve a dated file, or a disabled job. Any other critical problem requires a success or an operator.
        let can_expire = has_later_finished_run && (occurrence.file.is_some() || record.severity == Severity::Warning);
        let has_expired = (can_expire || process.is_disabled) && now - observed_activity_at > PROBLEM_EXPIRY;
        let is_replacement = |other_occurrence: &Occurrence| {
            other_occurrence.is_same_occurrence(occurrence)
                || record.kind == ProblemKind::MissedRun && other_occurrence.started_at >= occurrence.started_at
        };
        let is_replaced = self.list_open_problems(process.id).iter().any(|(kind, severity, occurrences)| {
            *kind != record.kind && *severity == Severity::Critical && occurrences.iter().any(is_replacement)
        });
        // Repeated cancellations are the problem itself, not an operator's response to it.
        let was_cancelled = record.kind == ProblemKind::Incomplete && occurrence.required_step_ids.is_empty();
        let has_lapsed = match record.kind {
            ProblemKind::MissedRun => process.is_disabled,
            // The run has resumed, or an operator has stopped it.
            ProblemKind::SuspectedDead | ProblemKind::Incomplete => same_run.is_some_and(|run_view| {
                run_view.state == RunState::Cancelled && !was_cancelled
                    || run_view.state == RunState::Running && has_advanced(run_view)
            }),
            // The run is still there, and is no longer reported: its baseline or its rule has changed.
            kind if kind == ProblemKind::InvalidData || record.severity == Severity::Warning => {
                same_run.is_some() && process.summaries.is_some()
            }
            _ => false,
        };
        // The uptime of a continuous job ends its failure, but is no success.
        (has_expired || is_replaced || has_lapsed || !recovery_runs.is_empty()).then_some(Resolution::Lapsed)
    }
}

/// Returns true if `run` has the steps, and the rows, whose absence caused `occurrence`.
fn has_required_rows(run: &Run, record: &ProblemRecord, occurrence: &Occurrence) -> bool {
    let was_empty = record.kind == ProblemKind::Volume && record.severity == Severity::Critical;
    let is_sufficient = |row_counts: RowCounts| !was_empty || row_counts.get_loaded_count() != Some(0);
    let has_rows = !(was_empty || occurrence.requires_rows) || run.get_row_counts().get_loaded_count() != Some(0);
    let has_step = |step_id: &String| {
        run.steps
            .iter()
            .any(|step| is_sufficient(step.get_row_counts()) && compute_step_id(&step.name).to_string() == *step_id)
    };
    has_rows && occurrence.required_step_ids.iter().all(has_step)
}
