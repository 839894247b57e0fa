//! Converts notifications to the items of an alert document.

use super::effects::list_downstream_owners;
use super::incidents::get_required_stable_duration;
use super::notifications::Notification;
use crate::assess::Assessment;
use crate::domain::{Destination, NotificationEvent, ProblemKind};
use crate::present::{AlertItem, AlertSection, MessageDocument};

/// Builds an alert from `notifications`, which must be sorted by event.
pub fn build_alert_document(
    assessment: &Assessment,
    notifications: &[Notification],
    destination: &Destination,
) -> MessageDocument {
    let get_section = |notification: &Notification| match notification.event {
        NotificationEvent::Escalated => AlertSection::Escalated,
        NotificationEvent::Opened => AlertSection::New,
        NotificationEvent::Reminder | NotificationEvent::Acknowledged => AlertSection::StillOpen,
        NotificationEvent::Recovered | NotificationEvent::Dismissed | NotificationEvent::Expired => {
            AlertSection::Cleared
        }
    };
    let sections = notifications.chunk_by(|left, right| get_section(left) == get_section(right)).map(|chunk| {
        (
            get_section(&chunk[0]),
            chunk.iter().map(|notification| build_alert_item(notification, destination, assessment)).collect(),
        )
    });
    MessageDocument::from_alert_items(assessment, sections.collect(), destination.is_mail())
}

fn build_alert_item(notification: &Notification, destination: &Destination, assessment: &Assessment) -> AlertItem {
    let Notification { event, incident, problem, subject_ref } = notification;
    let Some(problem) = problem else {
        if event.is_alert() {
            return AlertItem::from_past_incident(incident);
        }
        return AlertItem::from_cleared_incident(
            incident,
            *event == NotificationEvent::Recovered,
            *subject_ref,
            assessment,
        );
    };
    let mut item = AlertItem::from_problem(problem);
    if let Some(loader_names) = list_downstream_owners(assessment, problem).get(destination) {
        item.add_waiting_field(loader_names);
    }
    if *event == NotificationEvent::Reminder {
        item.add_open_since_field(incident, assessment.clock);
    }
    if *event == NotificationEvent::Escalated
        && let Some(unattended_since) = incident.unattended_since
    {
        item.add_escalation_field(assessment.clock.now - unattended_since);
    }
    if problem.kind == ProblemKind::DeliveryFailure {
        item.add_undelivered_field(assessment);
    }
    if let Some(stable_duration) = get_required_stable_duration(incident) {
        item.add_flapping_field(stable_duration);
    }
    item
}
