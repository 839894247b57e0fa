//! Decides whether there is evidence that a stored problem, which the rows no longer show, has ended.

use super::load_evidence::resolve_increment_problem;
use super::resolution_context::ResolutionContext;
use std::sync::Arc;

use crate::assess::runs::ProcessView;
use crate::domain::{
    Occurrence, ProblemKind, ProblemRecord, Process, Resolution, Run, RunState, Severity, SourceState, StalenessCause,
    SubjectKind, SubjectRef, is_newer_than_snapshot,
};

pub enum RecordEvaluation {
    /// The first read has not finished. The problem is neither displayed nor closed.
    Undetermined,
    /// The problem stays open, with these unresolved occurrences.
    Open(StalenessCause, Vec<Occurrence>),
    Resolved(Resolution),
}

impl ResolutionContext<'_> {
    pub fn evaluate_record(&self, record: &ProblemRecord) -> RecordEvaluation {
        let (assessment, subject) = (self.assessment, &record.subject);
        let (snapshot, subject_ref) = (&assessment.snapshot, self.find_subject(record));
        let process_view = subject_ref.and_then(|subject_ref| assessment.get_process(subject_ref.get_subject_id()));
        let is_loading = snapshot.sources.iter().any(|source| source.state == SourceState::Loading);
        let is_readable = self.can_read_evidence(record, subject_ref);
        let is_outdated = is_newer_than_snapshot(record.observed_at, assessment.get_read_time(subject));
        // Deleting the faulty row, or the loader that had the fault, leaves the state of the load unknown.
        let needs_evidence = record.kind == ProblemKind::InvalidData
            && record.severity == Severity::Critical
            && (!record.occurrences.is_empty() || subject_ref.is_none() && subject.kind != SubjectKind::Source);
        let resolution = match (subject.kind, subject_ref) {
            _ if is_loading => return RecordEvaluation::Undetermined,
            // Agent is known to be running again only when a job has started.
            (SubjectKind::Source, _) if record.kind == ProblemKind::MissedRun && is_readable && !is_outdated => {
                let is_later_run = |process_view: &ProcessView| {
                    Some(SubjectRef::Source(process_view.source_id)) == subject_ref
                        && process_view.process.runs.last().map(|run| run.started_at) >= record.started_at
                };
                assessment.processes.iter().any(is_later_run).then_some(Resolution::Recovered)
            }
            // A fault of a source or of the data has no rows of its own: it ends when the source is read without it.
            _ if (subject.kind == SubjectKind::Source
                || record.kind == ProblemKind::InvalidData && process_view.is_none())
                && !needs_evidence =>
            {
                let is_abandoned_delivery = record.kind == ProblemKind::DeliveryFailure
                    && record.started_at.is_some_and(|start_time| {
                        !snapshot.operational_state.watcher_status.has_repaired_delivery(start_time)
                    });
                let resolution =
                    if (subject_ref.is_some() || subject.kind == SubjectKind::Source) && !is_abandoned_delivery {
                        Resolution::Recovered
                    } else {
                        Resolution::Lapsed
                    };
                return if is_readable && !is_outdated {
                    RecordEvaluation::Resolved(resolution)
                } else {
                    RecordEvaluation::Undetermined
                };
            }
            _ if !is_readable => {
                return RecordEvaluation::Open(StalenessCause::UnreadableSource, record.occurrences.clone());
            }
            _ if is_outdated => None,
            _ if !record.occurrences.is_empty() => {
                let (mut resolution, mut occurrences) = (Resolution::Recovered, record.occurrences.clone());
                occurrences.retain(|occurrence| {
                    let occurrence_resolution = self.resolve_occurrence(record, subject_ref, occurrence);
                    resolution = resolution.min(occurrence_resolution.unwrap_or(resolution));
                    occurrence_resolution.is_none()
                });
                return match process_view {
                    _ if occurrences.is_empty() => RecordEvaluation::Resolved(resolution),
                    // The detectors that need a baseline have not run yet.
                    Some(process_view) if process_view.process.summaries.is_none() => RecordEvaluation::Undetermined,
                    _ => RecordEvaluation::Open(StalenessCause::MissingRows, occurrences),
                };
            }
            (_, Some(SubjectRef::Loader(id))) => {
                assessment.get_loader(id).and_then(|status| self.resolve_loader_problem(record, status))
            }
            (_, Some(subject_ref)) => {
                assessment.find_increment(subject_ref).and_then(|status| resolve_increment_problem(record, status))
            }
            // A virtual loader with no runs exists only while it has a max interval.
            (_, None) => {
                let overrides = assessment.get_overrides(assessment.resolve_record_name(record));
                let max_interval = overrides.and_then(|overrides| overrides.max_interval.as_ref());
                matches!(max_interval, Some((None, _, entry)) if entry.created_at >= record.opened_at)
                    .then_some(Resolution::Dismissed)
            }
        };
        resolution.map_or(
            RecordEvaluation::Open(StalenessCause::MissingRows, record.occurrences.clone()),
            RecordEvaluation::Resolved,
        )
    }

    /// Returns true if everything that the problem of `record` depends on was read in full.
    fn can_read_evidence(&self, record: &ProblemRecord, subject_ref: Option<SubjectRef>) -> bool {
        let (assessment, snapshot) = (self.assessment, &self.assessment.snapshot);
        let is_source_live = match assessment.find_record_source(&record.subject) {
            Some(source) => source.is_live(),
            None => {
                record.subject.source_name.is_empty()
                    && (record.kind != ProblemKind::Source || assessment.is_connected())
            }
        };
        let is_breach = matches!(record.kind, ProblemKind::Overdue | ProblemKind::Late);
        let loader_status = subject_ref.and_then(|subject_ref| assessment.find_loader(subject_ref));
        // The max interval of a virtual loader is in the journal, and most other problems of a loader need its runs.
        is_source_live
            && match loader_status {
                _ if !matches!(record.subject.kind, SubjectKind::Loader | SubjectKind::VirtualLoader) => true,
                Some(status) if is_breach && status.loader.virtual_interval_unit.is_none() => true,
                Some(status) if is_breach => status.is_live && snapshot.operational_state.error.is_none(),
                _ => snapshot.is_live() && snapshot.operational_state.error.is_none(),
            }
    }

    pub fn resolve_occurrence(
        &self,
        record: &ProblemRecord,
        subject_ref: Option<SubjectRef>,
        occurrence: &Occurrence,
    ) -> Option<Resolution> {
        if self.has_run_moved(record, subject_ref, occurrence) {
            return Some(Resolution::Lapsed);
        }
        if let SubjectRef::Run { process_id, .. } = subject_ref? {
            return self.resolve_run_occurrence(record, self.assessment.get_process(process_id)?, occurrence);
        }
        if let SubjectRef::Source(source_id) = subject_ref? {
            let (process_name, _) = occurrence.file.as_ref()?;
            let is_later_run =
                |run: &Arc<Run>| run.started_at > occurrence.started_at && run.outcome != RunState::Unknown;
            let process_view = self.assessment.get_process(Process::compute_id(source_id, process_name));
            let has_later_run =
                process_view.is_some_and(|process_view| process_view.process.runs.last().is_some_and(is_later_run));
            return has_later_run.then_some(Resolution::Recovered).or(self
                .assessment
                .settings
                .is_ignored(process_name)
                .then_some(Resolution::Lapsed));
        }
        // The detector finds no gap, so the range is loaded if the history includes both of its ends.
        let status = self.assessment.find_increment(subject_ref?)?;
        let history_start = status.increment.zone.resolve_local_time(status.increment.history_start?);
        (history_start <= occurrence.started_at && status.watermark? >= occurrence.last_activity_at)
            .then_some(Resolution::Recovered)
    }
}
