//! Makes a pager's alerts follow the incidents: trigger, acknowledge and resolve.

use std::collections::BTreeMap;

use super::alert_planner::AlertPlanner;
use crate::alert::channels::build_pager_update_body;
use crate::alert::notifications::{Notification, needs_new_pager_alert};
use crate::domain::{
    Destination, Id, NotificationEvent, PagerAlert, SentNotification, format_list, generate_unique_id,
};

impl AlertPlanner<'_> {
    /// Enqueues the acknowledgements and resolutions of `updates`, and then a trigger for each of `alerts`. With
    /// `should_merge`, the new alerts share one trigger.
    pub fn enqueue_pager_events(
        &mut self,
        destination: &Destination,
        mut alerts: Vec<Notification>,
        updates: &[Notification],
        should_merge: bool,
    ) {
        let settings = &self.assessment.settings;
        let has_current_alert = |notification: &Notification| {
            let sent_notification = notification.incident.notifications.get(destination);
            sent_notification
                .is_some_and(|sent_notification| !needs_new_pager_alert(sent_notification, destination, settings))
        };
        alerts.sort_by_key(|notification| notification.event);
        let (mut recurrences, mut new_alerts): (Vec<_>, Vec<_>) = alerts.into_iter().partition(has_current_alert);
        // A trigger does not reopen an acknowledged alert, so that alert is resolved first.
        self.update_pager_alerts(destination, updates.iter().chain(&new_alerts));

        let get_dedup_key =
            |notification: &Notification| notification.incident.notifications[destination].get_dedup_key().clone();
        recurrences.sort_by_key(get_dedup_key);
        let recurrence_groups = recurrences.chunk_by_mut(|left, right| get_dedup_key(left) == get_dedup_key(right));
        let chunk_size = if should_merge { new_alerts.len().max(1) } else { 1 };
        for notifications in new_alerts.chunks_mut(chunk_size).chain(recurrence_groups) {
            let incident_keys = notifications.iter().map(|notification| &notification.incident.key);
            let alert_id = incident_keys.fold(self.server_id, Id::with_bytes);
            let pager_alert = PagerAlert {
                dedup_key: format!("etltop-{alert_id}"),
                routing_key_hash: settings.hash_routing_key(destination),
                is_acknowledged: false,
            };
            let message_id = generate_unique_id();
            let first_notification = SentNotification {
                message_id: message_id.clone(),
                pager_alert: Some(pager_alert),
                ..SentNotification::default()
            };
            self.record_notifications(destination, notifications, &first_notification);
            let content = self.build_content(destination, &message_id, notifications);
            self.enqueue_message(message_id, destination, notifications, content);
        }
    }

    /// Returns, for the `dedup_key` of each alert at `destination`, whether all of its incidents are acknowledged.
    fn list_pager_alerts(&self, destination: &Destination) -> BTreeMap<String, bool> {
        let mut alerts = BTreeMap::new();
        for notification in self.incidents.values().filter_map(|incident| incident.notifications.get(destination)) {
            *alerts.entry(notification.get_dedup_key().clone()).or_insert(true) &= notification.is_acknowledged();
        }
        alerts
    }

    /// Marks the incident of each acknowledgement in `notifications`, and detaches the others from their alerts. An
    /// alert is acknowledged when all of its incidents are, and resolved when it has none.
    fn update_pager_alerts<'a>(
        &mut self,
        destination: &Destination,
        notifications: impl Iterator<Item = &'a Notification>,
    ) {
        let (previous_alerts, routing_key_hash) =
            (self.list_pager_alerts(destination), self.assessment.settings.hash_routing_key(destination));
        let (mut updates_by_key, mut orphaned_subjects) = (BTreeMap::<String, Notification>::new(), Vec::new());
        for notification in notifications {
            let Some(incident) = self.incidents.get_mut(&notification.incident.key) else { continue };
            let Some(mut sent_notification) = incident.notifications.remove(destination) else { continue };
            let dedup_key = sent_notification.get_dedup_key().clone();
            if sent_notification.has_other_routing_key(routing_key_hash) {
                orphaned_subjects.push(incident.subject.clone());
                continue;
            }
            if notification.event == NotificationEvent::Acknowledged {
                sent_notification.pager_alert =
                    Some(PagerAlert { dedup_key: dedup_key.clone(), routing_key_hash, is_acknowledged: true });
                incident.notifications.insert(destination.clone(), sent_notification);
            }
            updates_by_key.entry(dedup_key).or_insert_with(|| notification.clone());
        }
        if !orphaned_subjects.is_empty() {
            let subjects_text = format_list(&orphaned_subjects, 3);
            self.warnings.push(format!("the routing key of {destination} has changed; resolve the alerts of {subjects_text} under the previous key in PagerDuty"));
        }
        let current_alerts = self.list_pager_alerts(destination);
        for (dedup_key, notification) in updates_by_key {
            let (event_action, event) = match current_alerts.get(&dedup_key) {
                None => ("resolve", NotificationEvent::Expired),
                Some(true) if previous_alerts.get(&dedup_key) == Some(&false) => {
                    ("acknowledge", NotificationEvent::Acknowledged)
                }
                Some(_) => continue,
            };
            let content = (
                format!("{}: {event_action}d", notification.incident.subject),
                build_pager_update_body(event_action, &dedup_key),
            );
            self.enqueue_message(generate_unique_id(), destination, &[Notification { event, ..notification }], content);
        }
    }
}
