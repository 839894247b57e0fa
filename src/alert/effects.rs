//! The rules by which the alert of a cause stands for its downstream effects.

use std::collections::BTreeMap;

use super::incidents::IncidentMap;
use super::routing::parse_owners;
use crate::assess::{Assessment, OperatorOverrides};
use crate::domain::{Destination, Problem, ProblemKind, SubjectRef};

/// Returns the text that a sent notification of a cause stores for each `effect` that it listed.
pub fn format_effect_marker(effect: &Problem) -> String {
    format!("effect {} {}", effect.key, effect.started_at.unwrap_or_default().timestamp())
}

/// Returns true if `effect` is no news to someone who knows its cause, unlike a failure or a deadline.
pub fn is_predictable_effect(effect: &Problem) -> bool {
    use ProblemKind::{Late, NoNewData, Overdue, StaleInput, WatermarkLag};
    matches!(effect.kind, StaleInput | Overdue | Late | NoNewData | WatermarkLag)
}

/// Returns true if `destination` was alerted to an open problem that breaks the loader of `problem`.
pub fn knows_subject(
    incidents: &IncidentMap,
    destination: &Destination,
    problem: &Problem,
    assessment: &Assessment,
) -> bool {
    let subject_ref = assessment
        .find_loader(problem.subject_ref)
        .map_or(problem.subject_ref, |status| SubjectRef::Loader(status.loader.id));
    let problems = assessment.list_problems(subject_ref).into_iter().filter(|problem| problem.is_bad_input());
    problems
        .filter_map(|problem| incidents.get(&problem.key))
        .any(|incident| incident.notifications.contains_key(destination))
}

/// Returns true if an earlier alert of `cause` has told `destination` what it must know of `effect`.
pub fn is_effect_known(
    incidents: &IncidentMap,
    destination: &Destination,
    [cause, effect]: [&Problem; 2],
    assessment: &Assessment,
) -> bool {
    if is_predictable_effect(effect) {
        return knows_subject(incidents, destination, cause, assessment);
    }
    let sent_notification = incidents.get(&cause.key).and_then(|incident| incident.notifications.get(destination));
    sent_notification
        .and_then(|notification| notification.causes.as_ref())
        .is_some_and(|causes| causes.contains(&format_effect_marker(effect)))
}

/// Returns true if the stale load of `problem` is being repeated, or is queued in a batch.
pub fn is_being_repaired(problem: &Problem, assessment: &Assessment) -> bool {
    problem.kind == ProblemKind::StaleInput
        && (assessment.get_overrides(&problem.subject).is_some_and(OperatorOverrides::has_queued_or_pending_retrigger)
            || assessment.find_active_run(problem.subject_ref).is_some())
}

/// Returns the owners of the loaders that wait for `problem`, each with the names of those loaders. A loader that is
/// muted, or whose rule has `owners = false`, is left out.
pub fn list_downstream_owners<'a>(
    assessment: &'a Assessment,
    problem: &Problem,
) -> BTreeMap<Destination, Vec<&'a str>> {
    let (settings, mut names_by_owner) = (&assessment.settings, BTreeMap::<_, Vec<_>>::new());
    if settings.mail.is_none() || !problem.breaks_downstream() {
        return names_by_owner;
    }
    for loader in assessment.list_affected_loaders(problem).into_iter().map(|status| &status.loader) {
        let mut rules = settings.alert_rules.iter().filter(|rule| rule.matches_any_name([&loader.name, &loader.name]));
        let is_muted =
            assessment.get_overrides(&loader.name).is_some_and(|overrides| overrides.is_muted(assessment.clock));
        if !is_muted && rules.find_map(|rule| rule.should_notify_owners).unwrap_or(true) {
            for owner in parse_owners(assessment, SubjectRef::Loader(loader.id)).0 {
                names_by_owner.entry(owner).or_default().push(loader.name.as_str());
            }
        }
    }
    names_by_owner
}
