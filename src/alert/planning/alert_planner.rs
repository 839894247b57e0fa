//! Writes messages to the outbox, and records in each incident who has been notified.

use std::sync::Arc;

use crate::alert::alert_items::build_alert_document;
use crate::alert::channels::build_webhook_body;
use crate::alert::effects::{format_effect_marker, is_predictable_effect};
use crate::alert::incidents::{IncidentMap, record_open_transition};
use crate::alert::notifications::Notification;
use crate::assess::Assessment;
use crate::config::WebhookKind;
use crate::domain::{
    DeliveryState, Destination, Id, MessageBody, NotificationEvent, OutboxMessage, SentNotification, generate_unique_id,
};
use crate::store::AlertRecord;

const MAX_REFERENCED_MAILS: usize = 10;

/// The title and the body of a message.
pub type MessageContent = (String, MessageBody);

pub struct AlertPlanner<'a> {
    pub assessment: &'a Assessment,
    pub watcher_name: &'a str,
    pub server_id: Id,
    pub incidents: IncidentMap,
    pub sequence_number: u64,
    pub records: Vec<AlertRecord>,
    pub warnings: Vec<String>,
}

/// Returns the IDs of the first mails about `notifications`. A mail that is the first about any of them starts a
/// thread, so that it is not hidden in an old one.
fn list_referenced_ids(destination: &Destination, message_id: &str, notifications: &[Notification]) -> Vec<String> {
    let mut referenced_ids = Vec::new();
    for sent_notification in
        notifications.iter().filter_map(|notification| notification.incident.notifications.get(destination))
    {
        if sent_notification.message_id == message_id {
            return Vec::new();
        } else if referenced_ids.len() < MAX_REFERENCED_MAILS && !referenced_ids.contains(&sent_notification.message_id)
        {
            referenced_ids.push(sent_notification.message_id.clone());
        }
    }
    referenced_ids
}

impl AlertPlanner<'_> {
    /// Sets the notification time of a retried message to its delivery time, and removes the notification
    /// record of a message that has expired. An alert that was rejected permanently is due again with the reminders.
    pub fn apply_delivery_results(&mut self, messages: &[Arc<OutboxMessage>]) {
        let (now, reminder_interval) = (self.assessment.clock.now, self.assessment.settings.watch.reminder_interval);
        let is_retried_or_failed = |message: &&Arc<OutboxMessage>| {
            message.attempt_count > 1 || message.delivery_state == DeliveryState::Failed
        };
        for message in messages.iter().filter(is_retried_or_failed) {
            for incident in self.incidents.values_mut() {
                let Some(sent_notification) = incident.notifications.get_mut(&message.destination) else { continue };
                match (&message.delivery_state, message.last_attempt_at) {
                    (DeliveryState::Failed, _)
                        if sent_notification.message_id == message.id
                            && (!message.is_rejected || now - message.created_at >= reminder_interval) =>
                    {
                        _ = incident.notifications.remove(&message.destination)
                    }
                    (DeliveryState::Sent, Some(sent_at)) if sent_notification.sent_at == message.created_at => {
                        sent_notification.sent_at = sent_at
                    }
                    _ => {}
                }
            }
        }
    }

    /// Builds the message for `notifications`, which must be nonempty, sorted by event, and recorded.
    pub fn build_content(
        &self,
        destination: &Destination,
        message_id: &str,
        notifications: &[Notification],
    ) -> MessageContent {
        let mut document = build_alert_document(self.assessment, notifications, destination);
        let body = if let Some(webhook) = self.assessment.settings.find_webhook(destination) {
            let pager_notification = notifications[0]
                .incident
                .notifications
                .get(destination)
                .filter(|_| webhook.kind == WebhookKind::PagerDuty);
            let payload_id = pager_notification.map_or(message_id, |notification| notification.get_dedup_key());
            build_webhook_body(webhook.kind, payload_id, &document, notifications, self.assessment)
        } else {
            document.referenced_ids = list_referenced_ids(destination, message_id, notifications);
            document.to_mail_body()
        };
        (document.title, body)
    }

    /// Stores `message` with the content for `notifications`.
    pub fn store_message(
        &mut self,
        message: OutboxMessage,
        notifications: &[Notification],
        (title, body): MessageContent,
    ) {
        let has_only_alerts = notifications.iter().all(|notification| notification.event.is_alert());
        let incidents = notifications.iter().map(|notification| &notification.incident);
        self.records.push(AlertRecord::Body { message_id: message.id.clone(), body: Some(body) });
        self.records.push(AlertRecord::Message(Arc::new(OutboxMessage {
            title,
            subjects: incidents.clone().map(|incident| incident.subject.clone()).collect(),
            raised_incident_keys: incidents.filter(|_| has_only_alerts).map(|incident| incident.key.clone()).collect(),
            events: notifications
                .iter()
                .map(|notification| (notification.incident.key.clone(), notification.event))
                .collect(),
            ..message
        })));
    }

    pub fn enqueue_message(
        &mut self,
        message_id: String,
        destination: &Destination,
        notifications: &[Notification],
        content: MessageContent,
    ) {
        self.sequence_number += 1;
        let message = OutboxMessage {
            id: message_id,
            sequence_number: self.sequence_number,
            destination: destination.clone(),
            created_at: self.assessment.clock.now,
            watcher_name: self.watcher_name.into(),
            ..OutboxMessage::default()
        };
        self.store_message(message, notifications, content);
    }

    /// Records that `notifications` are sent to `destination`, and refreshes their `incident`. `first_notification` is
    /// the record for an incident that `destination` does not know yet.
    pub fn record_notifications(
        &mut self,
        destination: &Destination,
        notifications: &mut [Notification],
        first_notification: &SentNotification,
    ) {
        let now = self.assessment.clock.now;
        for notification in notifications {
            let Some(incident) = self.incidents.get_mut(&notification.incident.key) else { continue };
            let Some(problem) = &notification.problem else {
                incident.notifications.remove(destination);
                continue;
            };
            if incident.notifications.values().all(|sent_notification| sent_notification.is_outdated_by(problem)) {
                record_open_transition(incident, now);
            }
            incident.detail = problem.format_detail();
            let sent_notification =
                incident.notifications.entry(destination.clone()).or_insert_with(|| first_notification.clone());
            sent_notification.sent_at = now;
            let effects = self
                .assessment
                .list_effects(problem)
                .filter(|effect| notification.event.is_alert() && !is_predictable_effect(effect));
            let effect_markers = effects.map(|effect| format_effect_marker(effect));
            sent_notification.is_escalated |= notification.event == NotificationEvent::Escalated;
            sent_notification
                .causes
                .get_or_insert_default()
                .extend(problem.list_causes().into_iter().map(String::from).chain(effect_markers));
            notification.incident = incident.clone();
        }
    }

    pub fn enqueue_digest(&mut self, destination: &Destination, mut notifications: Vec<Notification>) {
        let (message_id, settings) = (generate_unique_id(), &self.assessment.settings);
        let has_pager_alert = |notification: &&Notification| {
            notification.incident.notifications.get(destination).is_some_and(|sent| sent.pager_alert.is_some())
        };
        for Notification { incident, .. } in
            notifications.iter().filter(has_pager_alert).filter(|notification| !notification.event.is_alert())
        {
            self.warnings.push(format!(
                "the config no longer has the pager {destination}; resolve the alert of {} in PagerDuty",
                incident.subject
            ));
        }
        let first_notification = SentNotification { message_id: message_id.clone(), ..SentNotification::default() };
        self.record_notifications(destination, &mut notifications, &first_notification);
        let is_json_webhook =
            settings.find_webhook(destination).is_some_and(|webhook| webhook.kind == WebhookKind::Json);
        notifications.retain(|notification| notification.event != NotificationEvent::Expired || is_json_webhook);
        notifications.sort_by_cached_key(|Notification { event, incident, problem, .. }| {
            (*event, incident.kind, problem.as_ref().map(|problem| problem.started_at), incident.subject.clone())
        });
        // Skip a channel that has been removed from the config.
        if !notifications.is_empty() && settings.has_channel(destination) {
            let content = self.build_content(destination, &message_id, &notifications);
            self.enqueue_message(message_id, destination, &notifications, content);
        }
    }
}
