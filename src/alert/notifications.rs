//! Computes the notifications that are due for each destination.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use chrono::TimeDelta;

use super::effects::{
    is_being_repaired, is_effect_known, is_predictable_effect, knows_subject, list_downstream_owners,
};
use super::incidents::{ActiveProblems, IncidentMap, get_required_stable_duration, is_flapping};
use super::routing::{AlertRoute, DeliveryFaults, is_below_threshold, resolve_route};
use crate::assess::Assessment;
use crate::config::Settings;
use crate::domain::{
    Condition, Destination, Incident, NotificationEvent, OutboxMessage, Problem, ProblemDetail, ProblemKind,
    Resolution, SentNotification, SourceState, StalenessCause, SubjectRef,
};

#[derive(Clone)]
pub struct Notification {
    pub event: NotificationEvent,
    pub incident: Incident,
    /// `Some` while the problem is active.
    pub problem: Option<Arc<Problem>>,
    pub subject_ref: Option<SubjectRef>,
}

#[derive(Default)]
pub struct DueNotifications {
    pub notifications_by_destination: BTreeMap<Destination, Vec<Notification>>,
    /// The subjects of alerts that have no recipient.
    pub unrouted_subjects: Vec<String>,
    /// The keys of the incidents that need attention and can escalate.
    pub unattended_keys: HashSet<String>,
}

/// Returns true if `incident` concerns an unreadable source or state, or a failing channel, and has been open for less
/// than `unreadable_source_timeout`.
/// With `is_single_cycle` an outage is observed only once, so the grace period applies only to blocking.
fn is_in_grace_period(incident: &Incident, problem: &Problem, assessment: &Assessment, is_single_cycle: bool) -> bool {
    let source = assessment.find_source(problem.subject_ref);
    let is_blocked = source.is_some_and(|source| matches!(source.state, SourceState::Blocked | SourceState::Partial));
    let is_state_unreadable = matches!(&problem.detail, ProblemDetail::Conditions(conditions) if matches!(conditions[..], [Condition::UnreadableState { .. }]));
    // The outbox reports a deferral as a rejection once it has lasted too long.
    if matches!(&problem.detail, ProblemDetail::FailingDelivery { causes, .. } if causes.is_empty()) {
        return true;
    }
    (matches!(incident.kind, ProblemKind::Source | ProblemKind::DeliveryFailure) || is_state_unreadable)
        && (!is_single_cycle || is_blocked)
        && (assessment.clock.now - incident.opened_at).abs() < assessment.settings.watch.unreadable_source_timeout
}

fn is_first_alert_deferred(
    incident: &Incident,
    problem: &Problem,
    route: &AlertRoute,
    assessment: &Assessment,
    is_single_cycle: bool,
) -> bool {
    // An unreadable source is an incident of its own.
    matches!(problem.detail, ProblemDetail::Stored(_)) && problem.has_staleness_cause(StalenessCause::UnreadableSource)
        || is_being_repaired(problem, assessment)
        || is_below_threshold(assessment, problem, &route.rules)
        || is_in_grace_period(incident, problem, assessment, is_single_cycle)
}

/// Returns the destinations of `route`. The owners of a stored problem may be unknown, so its recipients stay the same
/// while one of them can be reached.
fn select_destinations<'a>(
    incident: &'a Incident,
    problem: &Problem,
    route: &'a AlertRoute,
    faults: &DeliveryFaults,
) -> BTreeSet<&'a Destination> {
    let is_stored = matches!(problem.detail, ProblemDetail::Stored(_));
    if is_stored && incident.notifications.keys().any(|destination| faults.is_working(destination)) {
        incident.notifications.keys().collect()
    } else {
        route.destinations.keys().collect()
    }
}

/// Derives the due notifications from the sent notifications of each incident, so a notification that is deferred
/// in one cycle is due again in the next cycle.
pub fn compute_due_notifications(
    incidents: &IncidentMap,
    active_problems: &ActiveProblems,
    messages: &[Arc<OutboxMessage>],
    assessment: &Assessment,
    is_single_cycle: bool,
) -> DueNotifications {
    let (now, settings, faults) =
        (assessment.clock.now, &assessment.settings, DeliveryFaults::from_assessment(assessment));
    let backlogged_destinations: HashSet<_> =
        messages.iter().filter(|message| message.is_backlogged()).map(|message| &message.destination).collect();
    let (mut due_notifications, mut reminder_destinations) = (DueNotifications::default(), HashSet::new());
    // An operator who declares a window attends to the open problems, and must hear of those that outlast it.
    let declared_end = assessment.find_declared_maintenance().map(|window| window.ends_at);
    for (incident_key, problem) in active_problems {
        let incident = &incidents[incident_key];
        let build_notification = |event| Notification {
            event,
            incident: incident.clone(),
            problem: Some(problem.clone()),
            subject_ref: Some(problem.subject_ref),
        };
        let is_attended = problem.is_acknowledged || problem.is_muted;
        if is_attended || problem.is_in_maintenance && Some(now) < declared_end {
            for destination in list_unacknowledged_pagers(incident, settings) {
                due_notifications.add_notification(destination, build_notification(NotificationEvent::Acknowledged));
            }
        }
        if problem.is_suppressed() {
            // Otherwise a frequent window would postpone an escalation forever.
            let is_still_unattended = !is_attended && incident.unattended_since.is_some();
            due_notifications.unattended_keys.extend(is_still_unattended.then(|| incident_key.clone()));
            continue;
        }
        let Some(route) = resolve_route(assessment, problem, &faults) else { continue };
        if incident.notifications.is_empty()
            && is_first_alert_deferred(incident, problem, &route, assessment, is_single_cycle)
        {
            continue;
        }
        let destinations = select_destinations(incident, problem, &route, &faults);
        if destinations.is_empty() && problem.kind != ProblemKind::DeliveryFailure {
            due_notifications.unrouted_subjects.push(problem.subject.clone());
        }
        let downstream_owners =
            list_downstream_owners(assessment, problem).into_keys().filter(|owner| !destinations.contains(owner));
        for owner in downstream_owners.filter(|owner| !knows_subject(incidents, owner, problem, assessment)) {
            due_notifications.add_notification(&owner, build_notification(NotificationEvent::Opened));
        }
        // A delivery failure pages only while no other channel works.
        let is_needless_page = |destination: &&Destination| {
            problem.kind == ProblemKind::DeliveryFailure
                && settings.is_pager(destination)
                && !destinations.contains(destination)
                && route.rules.is_empty()
        };
        for destination in incident.notifications.keys().filter(is_needless_page) {
            due_notifications.add_notification(destination, build_notification(NotificationEvent::Expired));
        }
        due_notifications.unattended_keys.extend(route.list_escalations().next().map(|_| incident_key.clone()));
        let unattended_duration = incident.unattended_since.map_or_default(|start_time| now - start_time);
        let due_escalations = route.list_escalations().filter(|(delay, ..)| *delay <= unattended_duration);
        let escalation_destinations: BTreeSet<_> = due_escalations.map(|(_, destination, _)| destination).collect();
        for &destination in destinations.union(&escalation_destinations) {
            let is_pager = settings.is_pager(destination);
            let sent_notification = incident
                .notifications
                .get(destination)
                .filter(|notification| !needs_new_pager_alert(notification, destination, settings));
            let event = match sent_notification {
                _ if escalation_destinations.contains(destination)
                    && sent_notification.is_none_or(|notification| !notification.is_escalated) =>
                {
                    NotificationEvent::Escalated
                }
                None => NotificationEvent::Opened,
                Some(notification) if notification.is_outdated_by(problem) && !is_flapping(incident, now) => {
                    NotificationEvent::Opened
                }
                Some(notification)
                    if !is_pager
                        && declared_end.is_some_and(|end_time| notification.sent_at < end_time && end_time <= now) =>
                {
                    reminder_destinations.insert(destination.clone());
                    NotificationEvent::Reminder
                }
                // Send no reminder to a pager, which has its own escalation, or to a destination with a backlog.
                Some(_)
                    if is_pager
                        || backlogged_destinations.contains(destination)
                        || route.reminder_interval == TimeDelta::MAX =>
                {
                    continue;
                }
                Some(notification) => {
                    if (now - notification.sent_at).abs() >= route.reminder_interval {
                        reminder_destinations.insert(destination.clone());
                    }
                    NotificationEvent::Reminder
                }
            };
            due_notifications.add_notification(destination, build_notification(event));
        }
    }
    due_notifications.remove_covered_effects(incidents, assessment);
    due_notifications.add_closures(incidents, assessment);
    due_notifications.retain_due_reminders(&reminder_destinations);
    due_notifications.unrouted_subjects.sort_unstable();
    due_notifications.unrouted_subjects.dedup();
    due_notifications
}

fn list_unacknowledged_pagers<'a>(
    incident: &'a Incident,
    settings: &Settings,
) -> impl Iterator<Item = &'a Destination> {
    let notifications = incident
        .notifications
        .iter()
        .filter(|(destination, sent)| settings.is_pager(destination) && !sent.is_acknowledged());
    notifications.map(|(destination, _)| destination)
}

/// Removes the `notifications` of the effects that the alert of their cause covers for `destination`.
fn retain_uncovered_notifications(
    notifications: &mut Vec<Notification>,
    destination: &Destination,
    incidents: &IncidentMap,
    assessment: &Assessment,
) {
    let is_first_alert = |notification: &&Notification| {
        matches!(notification.event, NotificationEvent::Opened | NotificationEvent::Escalated)
    };
    let alerted_ids: HashSet<_> = notifications
        .iter()
        .filter(is_first_alert)
        .filter_map(|notification| Some(notification.problem.as_ref()?.id))
        .collect();
    notifications.retain(|Notification { event, problem, .. }| {
        let Some((effect, cause)) = problem.as_ref().and_then(|effect| Some((effect, assessment.find_cause(effect)?)))
        else {
            return true;
        };
        match event {
            NotificationEvent::Reminder => !is_predictable_effect(effect),
            NotificationEvent::Opened => {
                !alerted_ids.contains(&cause.id)
                    && !is_effect_known(incidents, destination, [cause, effect], assessment)
            }
            NotificationEvent::Escalated => !alerted_ids.contains(&cause.id),
            _ => true,
        }
    });
}

/// Returns true if the alert of `notification` would page nobody: it was acknowledged, or has another routing key.
pub fn needs_new_pager_alert(notification: &SentNotification, destination: &Destination, settings: &Settings) -> bool {
    notification.is_acknowledged() || notification.has_other_routing_key(settings.hash_routing_key(destination))
}

impl DueNotifications {
    fn add_notification(&mut self, destination: &Destination, notification: Notification) {
        self.notifications_by_destination.entry(destination.clone()).or_default().push(notification);
    }

    fn remove_covered_effects(&mut self, incidents: &IncidentMap, assessment: &Assessment) {
        for (destination, notifications) in &mut self.notifications_by_destination {
            retain_uncovered_notifications(notifications, destination, incidents, assessment);
        }
    }

    /// Removes the reminders of all but `reminder_destinations`. If one reminder is due for a destination, it receives all
    /// of them, which aligns their schedules.
    fn retain_due_reminders(&mut self, reminder_destinations: &HashSet<Destination>) {
        self.notifications_by_destination.retain(|destination, notifications| {
            if !reminder_destinations.contains(destination) {
                notifications.retain(|notification| notification.event != NotificationEvent::Reminder);
            }
            !notifications.is_empty()
        });
    }

    /// Adds a notification for each recipient of each incident that has cleared.
    fn add_closures(&mut self, incidents: &IncidentMap, assessment: &Assessment) {
        let now = assessment.clock.now;
        let find_subject = assessment.build_subject_finder();
        for incident in incidents.values().filter(|incident| !incident.notifications.is_empty()) {
            let (Some(cleared_at), Some(resolution)) = (incident.cleared_at, assessment.find_resolution(&incident.key))
            else {
                continue;
            };
            if get_required_stable_duration(incident)
                .is_some_and(|stable_duration| (now - cleared_at).abs() < stable_duration)
            {
                continue;
            }
            let subject_ref = assessment.find_problem_record(&incident.key).and_then(&find_subject);
            let event = match resolution {
                Resolution::Recovered => NotificationEvent::Recovered,
                Resolution::Dismissed => NotificationEvent::Dismissed,
                Resolution::Lapsed => NotificationEvent::Expired,
            };
            let is_name_muted = |name: &str| {
                assessment.get_overrides(name).is_some_and(|overrides| overrides.is_muted(assessment.clock))
            };
            let current_name = subject_ref.map(|subject_ref| assessment.get_subject_name(subject_ref));
            let is_muted = incident.kind != ProblemKind::Source
                && (is_name_muted(&incident.subject) || current_name.is_some_and(is_name_muted));
            for destination in incident.notifications.keys() {
                if !is_muted || event == NotificationEvent::Expired || assessment.settings.is_pager(destination) {
                    let notification = Notification { event, incident: incident.clone(), problem: None, subject_ref };
                    self.add_notification(destination, notification);
                }
            }
        }
    }
}
