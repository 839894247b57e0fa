//! The evidence that ends the problem of a loader or of an incremental load.

use super::resolution_context::{ResolutionContext, compute_match_key};

use chrono::TimeDelta;

use crate::assess::loaders::{IncrementStatus, LoaderStatus};

use crate::domain::{Id, Occurrence, ProblemKind, ProblemRecord, RecordedSubject, Resolution, Severity, Time};

impl ResolutionContext<'_> {
    /// Returns true if the loader of `record` already had `last_load_at` before that time came.
    fn was_seen_in_future(&self, record: &ProblemRecord, last_load_at: Option<Time>) -> bool {
        let RecordedSubject { source_name, row_id, .. } = &record.subject;
        let name = self.assessment.resolve_record_name(record);
        let fault_key = compute_match_key(ProblemKind::InvalidData, name, source_name, row_id.as_deref());
        self.assessment.find_problem_record(&fault_key).is_some_and(|fault| {
            fault.progress_time == last_load_at
                && Some(fault.opened_at) < last_load_at
                && fault.severity == Severity::Critical
                && fault.observed_at > record.observed_at
        })
    }

    pub fn resolve_loader_problem(&self, record: &ProblemRecord, status: &LoaderStatus) -> Option<Resolution> {
        let loader = &status.loader;
        let last_load_at = loader.last_load_at.filter(|_| !status.has_future_timestamp);
        // The last load of a virtual loader is a run, which may look successful only because rows were purged.
        // So may a load that was already in the table when the loader was seen to be overdue.
        let is_apparent_load = |failure: &Occurrence| {
            last_load_at <= Some(record.observed_at)
                || Some(failure.last_activity_at) == last_load_at
                || failure.file.is_none() && Some(failure.started_at) <= last_load_at
        };
        let process_problems =
            status.process_ids.iter().chain([&loader.id]).flat_map(|id| self.list_open_problems(*id));
        let mut failures = process_problems
            .filter(|(_, severity, _)| *severity == Severity::Critical)
            .flat_map(|(.., occurrences)| occurrences);
        let name_ids = self.assessment.list_owned_processes(status).map(|process_view| process_view.process.name_id);
        let mut stored_failures =
            name_ids.chain([Id::from_name(&loader.name)]).flat_map(|name_id| self.list_stored_failures(name_id));
        let has_apparent_load = loader.virtual_interval_unit.is_some()
            && (failures.any(is_apparent_load)
                || stored_failures.any(|failure| Some(failure.last_activity_at) == last_load_at));
        let is_replacement = |kind| {
            kind == record.kind
                || matches!(
                    (record.kind, kind),
                    (ProblemKind::Late, ProblemKind::Overdue)
                        | (ProblemKind::SlaAtRisk, ProblemKind::SlaMissed)
                        | (ProblemKind::SlaMissed, ProblemKind::SlaAtRisk)
                        | (ProblemKind::SlaMissed | ProblemKind::SlaAtRisk, ProblemKind::StaleInput)
                )
        };

        match record.kind {
            _ if self.list_open_problems(loader.id).iter().any(|(kind, ..)| is_replacement(*kind)) => {
                Some(Resolution::Lapsed)
            }
            // With its edges gone, nothing shows that the later load had good input.
            ProblemKind::StaleInput
                if last_load_at > record.progress_time && self.assessment.lacks_rule(&loader.name, record.kind) =>
            {
                Some(Resolution::Lapsed)
            }
            _ if last_load_at > record.progress_time => {
                (!has_apparent_load && !self.was_seen_in_future(record, last_load_at)).then_some(Resolution::Recovered)
            }
            // The projection holds again.
            ProblemKind::SlaAtRisk => Some(Resolution::Lapsed),
            ProblemKind::SlaMissed if last_load_at == record.progress_time => Some(Resolution::Dismissed),
            ProblemKind::SlaMissed | ProblemKind::StaleInput => None,
            _ if status.has_future_timestamp || loader.decode_error.is_some() && status.deadline.is_none() => None,
            _ if has_rule_changed(record, status.max_interval) => Some(Resolution::Dismissed),
            _ if was_clock_ahead(record, status.as_of) => Some(Resolution::Lapsed),
            _ if last_load_at.is_none() || last_load_at < record.progress_time => None,
            // The same load is now on time, so the calendar or the grace period has changed.
            ProblemKind::Overdue | ProblemKind::Late => Some(Resolution::Dismissed),
            ProblemKind::NoNewData => None,
            _ => Some(Resolution::Lapsed),
        }
    }
}

fn has_rule_changed(record: &ProblemRecord, max_interval: Option<TimeDelta>) -> bool {
    record.max_interval_seconds.is_some_and(|seconds| max_interval != Some(TimeDelta::seconds(seconds)))
}

/// Returns true if the problem of `record` was raised for a deadline that has not passed at `now`.
fn was_clock_ahead(record: &ProblemRecord, now: Time) -> bool {
    record.started_at > Some(now) && record.observed_at > now
}

pub fn resolve_increment_problem(record: &ProblemRecord, status: &IncrementStatus) -> Option<Resolution> {
    let watermark = Some(status.watermark?);
    let has_new_update = status.increment.get_last_success_time() >= Some(record.observed_at);
    match record.kind {
        ProblemKind::WatermarkOverlap => Some(Resolution::Lapsed),
        // A watermark in the future is repaired by moving it back, or by loading its window again.
        ProblemKind::WatermarkFuture if has_new_update || watermark != record.progress_time => {
            Some(Resolution::Recovered)
        }
        _ if watermark > record.progress_time => Some(Resolution::Recovered),
        _ if watermark < record.progress_time => None,
        ProblemKind::WatermarkFuture => Some(Resolution::Lapsed),
        _ if has_rule_changed(record, status.max_lag) => Some(Resolution::Dismissed),
        _ => was_clock_ahead(record, status.as_of).then_some(Resolution::Lapsed),
    }
}
