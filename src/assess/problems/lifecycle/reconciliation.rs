//! Reconciles the detected problems with the stored ones: opens records, retains problems whose rows are gone, and
//! closes those that have evidence. It only computes the changes; `monitor` and `alert` store them.

use std::collections::{BTreeMap, HashMap};

use chrono::TimeDelta;

use super::record_evaluation::RecordEvaluation;
use super::resolution_context::{ResolutionContext, compute_match_key};
use crate::assess::assessment::Assessment;
use crate::domain::{
    Closure, Id, Occurrence, Problem, ProblemDetail, ProblemKind, ProblemRecord, RecordedSubject, Resolution,
    Staleness, StalenessCause, SubjectKind, SubjectRef, is_newer_than_snapshot,
};

/// An unchanged problem is stored again after this interval, which bounds the age of its stored detail.
const OBSERVATION_INTERVAL: TimeDelta = TimeDelta::minutes(30);
const MAX_STORED_OCCURRENCES: usize = 20;

fn compute_subject_key(kind: ProblemKind, name: &str, subject: &RecordedSubject) -> String {
    let source_name = if subject.kind == SubjectKind::VirtualLoader { "" } else { &subject.source_name };
    compute_match_key(kind, name, source_name, subject.row_id.as_deref())
}

/// Returns `problems` with the stored problems that are still open, and the records that have changed. It handles
/// the derived kinds if `base_problems`, the result for all other kinds, is given.
pub fn apply_lifecycle(
    assessment: &Assessment,
    mut problems: Vec<Problem>,
    base_problems: Option<&[Problem]>,
) -> (Vec<Problem>, BTreeMap<String, ProblemRecord>) {
    let lifecycle = assessment.snapshot.operational_state.lifecycle.as_deref();
    let no_records = BTreeMap::new();
    let stored_records = lifecycle.map_or(&no_records, |lifecycle| &lifecycle.problem_records);
    let open_records = stored_records
        .values()
        .filter(|record| record.closure.is_none() && record.kind.is_derived() == base_problems.is_some());
    let mut unmatched_records: HashMap<_, _> =
        open_records.map(|record| (assessment.compute_current_match_key(record), record)).collect();
    let (mut context, mut changed_records) = (ResolutionContext::new(assessment), BTreeMap::new());
    for problem in &mut problems {
        let mut record = assessment.build_record(problem);
        if let Some(open_record) =
            unmatched_records.remove(&record.subject.match_key).or_else(|| unmatched_records.remove(&record.key))
        {
            context.merge_occurrences(open_record, problem);
            // Each poll detects these anew, which must not end their acknowledgement.
            if matches!(problem.kind, ProblemKind::StaleInput | ProblemKind::SlaAtRisk) {
                problem.started_at = open_record.started_at;
            }
            record.future_row_times.clone_from(&open_record.future_row_times);
            (record.key, record.opened_at) = (open_record.key.clone(), open_record.opened_at);
            (record.started_at, record.previous_closed_at) = (problem.started_at, open_record.previous_closed_at);
        } else if let Some(other_record) = stored_records.get(&record.key) {
            match other_record.closure {
                Some(Closure { resolution: Resolution::Lapsed, .. }) => {
                    record.previous_closed_at = other_record.previous_closed_at
                }
                Some(closure) => record.previous_closed_at = Some(closure.closed_at),
                // The key belongs to a renamed subject that had this name.
                None => {
                    record.key = Id::from_bytes(&record.key).with_bytes(&other_record.subject.match_key).to_string()
                }
            }
        }
        assessment.add_future_row_times(&mut record, problem.subject_ref);
        record.occurrences = problem.occurrences.iter().take(MAX_STORED_OCCURRENCES).cloned().collect();
        (problem.key, problem.previous_closed_at) = (record.key.clone(), record.previous_closed_at);
        if lifecycle.is_some()
            && problem.staleness.is_none()
            && should_store_record(&record, stored_records.get(&record.key))
        {
            changed_records.insert(record.key.clone(), record);
        }
    }
    if unmatched_records.is_empty() {
        return (problems, changed_records);
    }
    context.add_open_problems(base_problems.unwrap_or_default());
    context.add_open_problems(&problems);

    // A loader's recovery depends on the problems that its processes retain.
    let mut unmatched_records = Vec::from_iter(unmatched_records.into_values());
    unmatched_records.sort_by_key(|record| record.subject.kind);
    for record in unmatched_records.into_iter().filter(|record| assessment.is_record_monitored(record)) {
        let resolution = match context.evaluate_record(record) {
            RecordEvaluation::Undetermined => continue,
            RecordEvaluation::Resolved(resolution) => resolution,
            RecordEvaluation::Open(cause, occurrences) => {
                let problem = Problem { occurrences, ..context.build_stored_problem(record, cause) };
                // No row is left that a later run could resolve, so the acknowledgement is the operator's verdict.
                if cause == StalenessCause::UnreadableSource || assessment.find_acknowledgement(&problem).is_none() {
                    context.add_open_problems(std::slice::from_ref(&problem));
                    problems.push(problem);
                    continue;
                }
                Resolution::Lapsed
            }
        };
        let closure = Some(Closure { closed_at: assessment.get_read_time(&record.subject), resolution });
        changed_records.insert(record.key.clone(), ProblemRecord { closure, ..record.clone() });
    }
    (problems, changed_records)
}

/// Returns true if the open `record` differs from `stored_record` in more than its age, or that copy is old.
fn should_store_record(record: &ProblemRecord, stored_record: Option<&ProblemRecord>) -> bool {
    let Some(stored_record) = stored_record else { return true };
    let changed_at = stored_record.closure.map_or(stored_record.observed_at, |closure| closure.closed_at);
    let is_equivalent = || {
        *stored_record
            == ProblemRecord { detail: stored_record.detail.clone(), observed_at: changed_at, ..record.clone() }
    };
    !is_newer_than_snapshot(changed_at, record.observed_at)
        && ((record.observed_at - changed_at).abs() >= OBSERVATION_INTERVAL || !is_equivalent())
}

impl ResolutionContext<'_> {
    /// Adds to `problem` the occurrences of `record` that the rows no longer show and that nothing has resolved.
    fn merge_occurrences(&self, record: &ProblemRecord, problem: &mut Problem) {
        let is_detected = |stored_occurrence: &Occurrence| {
            problem.occurrences.iter().any(|occurrence| occurrence.is_same_occurrence(stored_occurrence))
        };
        let mut missing_occurrences = record.occurrences.clone();
        missing_occurrences.retain(|occurrence| !is_detected(occurrence));
        let missing_count = missing_occurrences.len();
        missing_occurrences
            .retain(|occurrence| self.resolve_occurrence(record, Some(problem.subject_ref), occurrence).is_none());
        // A purge of the first runs must not make the problem look newer than its acknowledgement.
        if !record.occurrences.is_empty() && missing_occurrences.len() == missing_count {
            problem.started_at = problem.started_at.min(record.started_at.or(problem.started_at));
        }
        if !missing_occurrences.is_empty() {
            problem.severity = problem.severity.min(record.severity);
        }
        problem.occurrences.extend(missing_occurrences);
        problem.occurrences.sort_by_key(|occurrence| std::cmp::Reverse(occurrence.started_at));
    }

    fn build_stored_problem(&self, record: &ProblemRecord, cause: StalenessCause) -> Problem {
        let (assessment, subject) = (self.assessment, &record.subject);
        let (name, detail) = (assessment.resolve_record_name(record), ProblemDetail::Stored(record.detail.clone()));
        let own_ref = self.find_subject(record);
        let find_loader =
            || self.find_named_loader(subject.loader_name.as_deref().into_iter().chain([name]).map(Id::from_name));
        let former_ref = SubjectRef::Source(Id::from_bits(subject.id_bits));
        let subject_ref = own_ref.or_else(find_loader).unwrap_or(former_ref);
        Problem {
            subject_ref,
            key: record.key.clone(),
            severity: record.severity,
            loader_name: assessment.find_other_loader_name(subject_ref, name).or(subject.loader_name.clone()),
            previous_closed_at: record.previous_closed_at,
            staleness: Some(Staleness { observed_at: record.observed_at, clock: assessment.clock, cause }),
            ..Problem::new(record.kind, own_ref.unwrap_or(former_ref), name, record.started_at, detail)
        }
    }
}

impl Assessment {
    /// Returns why the problem with `key` closed, or `None` if it is open.
    pub fn find_resolution(&self, key: &str) -> Option<Resolution> {
        match self.find_problem_record(key).filter(|record| self.is_record_monitored(record)) {
            Some(record) => record.closure.map(|closure| closure.resolution),
            None => Some(Resolution::Lapsed),
        }
    }

    /// Returns false if this config skips the source of `record`, ignores its subject or lacks its `[[sla]]`. Such a record is left
    /// unchanged, because a process with another config may share it.
    fn is_record_monitored(&self, record: &ProblemRecord) -> bool {
        let (settings, subject) = (&self.settings, &record.subject);
        let record_name = self.resolve_record_name(record);
        let mut names = subject.loader_name.as_deref().into_iter().chain([record_name]);
        !(record.kind.is_sla() && self.lacks_rule(record_name, record.kind))
            && (subject.source_name.is_empty() || settings.find_preset(&subject.source_name).is_some())
            && (record.kind == ProblemKind::Source || !names.any(|name| settings.is_ignored(name)))
    }

    fn compute_current_match_key(&self, record: &ProblemRecord) -> String {
        let (subject, name) = (&record.subject, self.resolve_record_name(record));
        if name == subject.name {
            return subject.match_key.clone();
        }
        compute_subject_key(record.kind, name, subject)
    }

    /// Adds the future-dated rows of the process of `subject_ref` to `record`. A row from before the previous closure is
    /// in the future only because the clock was set back.
    fn add_future_row_times(&self, record: &mut ProblemRecord, subject_ref: SubjectRef) {
        let Some(process_view) = self.get_process(subject_ref.get_subject_id()) else { return };
        let history = self.get_source(process_view.source_id).and_then(|source| source.data.history.as_ref());
        for row in history.iter().flat_map(|history| &history.faulty_rows) {
            if let Some(time) = row.timestamp
                && time > self.clock.now
                && Some(time) > record.previous_closed_at
                && row.process_name.as_ref().is_some_and(|name| process_view.process.has_name(name))
                && !record.future_row_times.contains(&time)
            {
                record.future_row_times.push(time);
                record.future_row_times.drain(..record.future_row_times.len().saturating_sub(MAX_STORED_OCCURRENCES));
            }
        }
    }

    /// Returns the name under which actions on `subject_ref` are journaled, if it differs from `name`.
    fn find_other_loader_name(&self, subject_ref: SubjectRef, name: &str) -> Option<String> {
        let find_source_name = || Some(&self.get_source(subject_ref.get_subject_id())?.name);
        let journal_name = self.find_loader(subject_ref).map(|status| &status.loader.name).or_else(find_source_name);
        journal_name.filter(|journal_name| *journal_name != name).cloned()
    }

    /// Builds the record that would open `problem`, with no detail or occurrences. Completes the fields of `problem`
    /// that depend on its subject.
    fn build_record(&self, problem: &mut Problem) -> ProblemRecord {
        let (subject_ref, clock) = (problem.subject_ref, self.clock);
        let source = self.find_source(subject_ref).filter(|source| !self.is_server_placeholder(source));
        let (mut row_id, mut progress_time, mut max_interval) = (None, None, None);
        let subject_kind = match subject_ref {
            SubjectRef::Run { .. } => {
                if problem.occurrences.is_empty()
                    && let Some(run_view) = self.find_run(subject_ref)
                {
                    // The activity of a run in progress is not stored, because it changes with each step.
                    problem.occurrences.push(Occurrence::from_time(run_view.get_run().started_at, Id::default()));
                }
                SubjectKind::Process
            }
            SubjectRef::Loader(id) => {
                let loader_status = self.get_loader(id);
                if let Some(status) = loader_status {
                    (row_id, max_interval) = (status.loader.key.id.clone(), status.max_interval);
                    progress_time = status.loader.last_load_at;
                }
                let is_virtual = loader_status.is_some_and(|status| status.loader.virtual_interval_unit.is_some());
                if is_virtual { SubjectKind::VirtualLoader } else { SubjectKind::Loader }
            }
            SubjectRef::Increment(_) => {
                if let Some(status) = self.find_increment(subject_ref) {
                    let gaps = status
                        .anomalies
                        .iter()
                        .filter(|anomaly| anomaly.kind == ProblemKind::WatermarkGap && anomaly.kind == problem.kind);
                    problem.occurrences.extend(gaps.map(|gap| Occurrence::from_time_range(gap.time_range)));
                    (progress_time, max_interval) = (status.watermark, status.max_lag);
                }
                SubjectKind::Increment
            }
            // A job that has never run has no process yet, and its first run is the evidence.
            SubjectRef::Source(_) if source.is_some_and(|source| source.name != problem.subject) => {
                SubjectKind::Process
            }
            SubjectRef::Source(_) => SubjectKind::Source,
        };
        problem.loader_name = self.find_other_loader_name(subject_ref, &problem.subject);
        let mut evaluated_at = source.map_or(clock.now, |source| source.get_evaluation_time(clock.now));
        // These problems of a loader or an incremental load are derived from runs, which another source may provide.
        if matches!(problem.kind, ProblemKind::NoNewData | ProblemKind::ScheduleDrift) {
            evaluated_at = self
                .list_processes(subject_ref)
                .iter()
                .map(|process_view| process_view.as_of)
                .fold(evaluated_at, Ord::min);
        }
        if evaluated_at != clock.now && problem.kind != ProblemKind::Source {
            problem.staleness =
                Some(Staleness { observed_at: evaluated_at, clock, cause: StalenessCause::UnreadableSource });
        }
        let source_name = source.map_or_default(|source| source.name.clone());
        let key = compute_match_key(problem.kind, &problem.subject, &source_name, row_id.as_deref());
        let mut subject = RecordedSubject {
            kind: subject_kind,
            name: problem.subject.clone(),
            source_name,
            row_id,
            loader_name: problem.loader_name.clone(),
            id_bits: subject_ref.get_subject_id().to_bits(),
            match_key: String::new(),
        };
        subject.match_key = compute_subject_key(problem.kind, &problem.subject, &subject);
        ProblemRecord {
            key,
            kind: problem.kind,
            severity: problem.severity,
            detail: String::new(),
            started_at: problem.started_at,
            opened_at: clock.now,
            observed_at: self.get_read_time(&subject),
            occurrences: Vec::new(),
            future_row_times: Vec::new(),
            progress_time,
            max_interval_seconds: max_interval.map(|duration| duration.num_seconds()),
            closure: None,
            previous_closed_at: None,
            subject,
        }
    }
}
