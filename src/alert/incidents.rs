//! Opens and clears incidents according to the problems in an assessment.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::TimeDelta;

use crate::assess::Assessment;
use crate::domain::{Incident, Problem, SubjectRef, Time, is_newer_than_snapshot};

/// An incident is flapping if it opens this many times within `FLAP_WINDOW`.
const FLAP_TRANSITION_COUNT: usize = 3;
const FLAP_WINDOW: TimeDelta = TimeDelta::hours(12);
const MIN_STABLE_DURATION: TimeDelta = TimeDelta::minutes(30);

pub type IncidentMap = BTreeMap<String, Incident>;
/// The active problems, by incident key.
pub type ActiveProblems = BTreeMap<String, Arc<Problem>>;

pub fn update_incidents(incidents: &mut IncidentMap, assessment: &Assessment) -> ActiveProblems {
    let now = assessment.clock.now;
    let is_newer = |changed_at| is_newer_than_snapshot(changed_at, now);
    let problems = assessment.problems.iter();
    let mut active_problems: ActiveProblems = problems.map(|problem| (problem.key.clone(), problem.clone())).collect();
    active_problems.retain(|incident_key, _| {
        !incidents.get(incident_key).and_then(|incident| incident.cleared_at).is_some_and(is_newer)
    });
    for (incident_key, problem) in &active_problems {
        let problem_run_view = match problem.subject_ref {
            SubjectRef::Run { process_id, run_id } => assessment.get_run(process_id, run_id),
            _ => None,
        };
        let new_incident = Incident {
            key: incident_key.clone(),
            kind: problem.kind,
            severity: Some(problem.severity).filter(|severity| *severity != problem.kind.get_default_severity()),
            subject: problem.subject.clone(),
            source_name: assessment
                .find_problem_record(incident_key)
                .map_or_default(|record| record.subject.source_name.clone()),
            detail: problem.format_detail(),
            opened_at: now,
            run_started_at: problem_run_view.map(|run_view| run_view.get_run().started_at),
            last_load_at: assessment.find_loader(problem.subject_ref).and_then(|status| status.loader.last_load_at),
            cleared_at: None,
            opening_times: Vec::new(),
            notifications: BTreeMap::new(),
            unattended_since: None,
        };
        let incident = incidents.entry(incident_key.clone()).or_insert_with(|| new_incident.clone());
        (incident.run_started_at, incident.severity) = (new_incident.run_started_at, new_incident.severity);
        incident.subject.clone_from(&problem.subject);
        match incident.cleared_at.take() {
            Some(_) if incident.notifications.is_empty() => {
                *incident = Incident { opening_times: std::mem::take(&mut incident.opening_times), ..new_incident }
            }
            // No recovery notification was sent, so for its recipients the incident has remained open.
            Some(_) => record_open_transition(incident, now),
            None => {}
        }
    }
    for incident in incidents.values_mut().filter(|incident| incident.cleared_at.is_none()) {
        if !active_problems.contains_key(&incident.key)
            && !is_newer(incident.opened_at)
            && assessment.find_resolution(&incident.key).is_some()
        {
            incident.cleared_at = Some(now);
        }
    }
    active_problems
}

pub fn record_open_transition(incident: &mut Incident, now: Time) {
    incident.opening_times.push(now);
    incident.opening_times.drain(..incident.opening_times.len().saturating_sub(FLAP_TRANSITION_COUNT));
}

/// Returns how long a flapping `incident` must stay cleared to count as recovered; `None` if not flapping.
pub fn get_required_stable_duration(incident: &Incident) -> Option<TimeDelta> {
    let transition_period = *incident.opening_times.get(FLAP_TRANSITION_COUNT - 1)? - incident.opening_times[0];
    (transition_period <= FLAP_WINDOW).then(|| transition_period.max(MIN_STABLE_DURATION))
}

pub fn is_flapping(incident: &Incident, now: Time) -> bool {
    get_required_stable_duration(incident).is_some()
        && incident.opening_times.last().is_some_and(|last_opened_at| now - *last_opened_at < FLAP_WINDOW)
}
