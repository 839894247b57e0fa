//! Removes suppressed problems from the messages that are still in the outbox.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::alert_planner::AlertPlanner;
use crate::alert::incidents::ActiveProblems;
use crate::alert::notifications::Notification;
use crate::domain::{DeliveryState, NotificationEvent, OutboxMessage};
use crate::store::AlertRecord;

/// Returns the incident keys and events of a pending `message`. etltop 0.1.0 stored only the keys of its alerts.
fn list_events(message: &OutboxMessage) -> Vec<(String, NotificationEvent)> {
    let raised_keys = message.raised_incident_keys.iter().filter(|_| message.events.is_empty());
    raised_keys.map(|key| (key.clone(), NotificationEvent::Opened)).chain(message.events.clone()).collect()
}

impl AlertPlanner<'_> {
    /// Writes each pending message again without its suppressed alerts, or withdraws it if nothing else remains.
    pub fn withdraw_suppressed_alerts(&mut self, messages: &[Arc<OutboxMessage>], active_problems: &ActiveProblems) {
        let (assessment, find_subject) = (self.assessment, self.assessment.build_subject_finder());
        let is_suppressed = |(key, event): &(String, NotificationEvent)| {
            event.is_alert() && active_problems.get(key).is_some_and(|problem| problem.is_suppressed())
        };
        for message in messages.iter().filter(|message| message.delivery_state == DeliveryState::Pending) {
            let (suppressed_events, other_events): (Vec<_>, Vec<_>) =
                list_events(message).into_iter().partition(is_suppressed);
            // A trigger that may have arrived is repeated, and then acknowledged.
            if suppressed_events.is_empty()
                || message.is_possibly_delivered && assessment.settings.is_pager(&message.destination)
            {
                continue;
            }
            for (incident_key, event) in suppressed_events {
                self.revert_notification(message, &incident_key, event);
            }
            let build_notification = |(key, event): (String, NotificationEvent)| {
                let problem = active_problems.get(&key).filter(|_| event.is_alert()).cloned();
                let subject_ref = assessment.find_problem_record(&key).and_then(&find_subject);
                Some(Notification { event, incident: self.incidents.get(&key)?.clone(), problem, subject_ref })
            };
            let (notifications, message) =
                (Vec::from_iter(other_events.into_iter().filter_map(build_notification)), (**message).clone());
            if notifications.is_empty() {
                self.records.push(AlertRecord::Body { message_id: message.id.clone(), body: None });
                let withdrawn_message =
                    OutboxMessage { delivery_state: DeliveryState::Withdrawn, events: Vec::new(), ..message };
                self.records.push(AlertRecord::Message(Arc::new(withdrawn_message)));
            } else {
                let content = self.build_content(&message.destination, &message.id, &notifications);
                self.store_message(message, &notifications, content);
            }
        }
    }

    /// Makes the notification that `message` no longer carries due again when the suppression ends.
    fn revert_notification(&mut self, message: &OutboxMessage, incident_key: &str, event: NotificationEvent) {
        let Some(incident) = self.incidents.get_mut(incident_key) else { return };
        let Some(notification) = incident.notifications.get_mut(&message.destination) else { return };
        if notification.message_id == message.id && !message.is_possibly_delivered {
            incident.notifications.remove(&message.destination);
            if incident.notifications.is_empty() {
                incident.opening_times.pop();
            }
        } else if event != NotificationEvent::Reminder {
            notification.causes = Some(BTreeSet::new());
            notification.is_escalated &= event != NotificationEvent::Escalated;
        }
    }
}
