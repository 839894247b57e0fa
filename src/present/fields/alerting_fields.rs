//! Describes what is ignored, the watcher, and the recipients that have been notified.

use std::sync::Arc;

use super::detail_fields::DetailField;
use crate::assess::Assessment;
use crate::domain::{
    ActionKind, ActionOutcome, DeliveryState, Id, JournalEntry, JournalPayload, SubjectRef, Time, format_count,
    format_list, format_number,
};
use crate::present::format::{format_age, format_short_time};

const MAX_LISTED_NAMES: usize = 5;

impl Assessment {
    /// Lists the recipients that a watcher or an operator has notified about `subject_ref`, each with the
    /// time of the latest notification.
    pub fn build_notified_field(&self, subject_ref: SubjectRef) -> Option<DetailField> {
        let process_views = self.list_processes(subject_ref);
        let subject_names = process_views
            .iter()
            .map(|process_view| &*process_view.process.name)
            .chain([self.get_subject_name(subject_ref)]);
        let subject_names: Vec<_> = subject_names.collect();
        let has_subject =
            |subjects: &[String]| subjects.iter().any(|subject| subject_names.contains(&subject.as_str()));
        let operational_state = &self.snapshot.operational_state;
        let mut notifications = Vec::new();
        for message in &operational_state.watcher_status.messages {
            if has_subject(&message.subjects) {
                let (sent_at, status_suffix) = match message.delivery_state {
                    DeliveryState::Sent => (message.last_attempt_at.unwrap_or(message.created_at), String::new()),
                    _ => (message.created_at, format!(" ({})", message.get_delivery_state_label())),
                };
                notifications.push((sent_at, &message.destination.0, status_suffix));
            }
        }
        for entry in operational_state.journal_entries.iter().filter(|entry| entry.outcome >= ActionOutcome::Accepted) {
            if let Some(JournalPayload::Mail { recipients, subjects }) = &entry.payload
                && has_subject(subjects)
            {
                let recipients = entry.new_value.as_ref().unwrap_or(recipients);
                notifications.push((entry.created_at, recipients, format!(" by {}", entry.user)));
            }
        }
        notifications.sort_by_key(|(sent_at, ..)| std::cmp::Reverse(*sent_at));
        let mut unique_recipients = std::collections::HashSet::new();
        notifications.retain(|(_, recipient, _)| unique_recipients.insert(*recipient));
        let format_notification = |(sent_at, recipient, status_suffix)| {
            format!("{recipient} at {}{status_suffix}", format_short_time(sent_at, self.clock))
        };
        let notification_texts: Vec<_> = notifications.into_iter().map(format_notification).collect();
        (!notification_texts.is_empty()).then(|| ("Notified", format_list(&notification_texts, MAX_LISTED_NAMES)))
    }

    /// Formats the number of subjects that `ignore` excludes, such as `3 ignored`.
    pub fn format_ignored_count(&self) -> Option<String> {
        (self.ignored_count > 0).then(|| format!("{} ignored", format_number(self.ignored_count as i64)))
    }

    /// Describes the active maintenance window, or the loads that are catching up after one.
    pub fn format_maintenance(&self) -> Option<String> {
        let Some(window) = self.find_active_maintenance() else {
            let delayed_count = self.problems.iter().filter(|problem| problem.is_in_maintenance).count();
            let end_text =
                format_short_time(self.maintenance_window.filter(|_| delayed_count > 0)?.ends_at, self.clock);
            return Some(format!(
                "maintenance ended {end_text}; not yet alerted: {}",
                format_count(delayed_count, "delay")
            ));
        };
        let is_declaration = |entry: &&Arc<JournalEntry>| matches!(entry.payload, Some(JournalPayload::Maintenance { window: declared_window, .. }) if declared_window.ends_at == window.ends_at);
        let entry = self.snapshot.operational_state.journal_entries.iter().find(is_declaration);
        let attribution = entry.map_or_default(|entry| format!(", {}", entry.format_attribution(self.clock)));
        Some(format!("no alerts: maintenance until {}{attribution}", format_short_time(window.ends_at, self.clock)))
    }

    /// Lists what operators have done about `names` since `start_time`, newest first. Mutes and mails are omitted.
    pub fn format_operator_actions(&self, names: &[&str], start_time: Time) -> Option<String> {
        use ActionKind::{Ack, CatchUp, Retrigger, SetInterval, Stop, Undo};
        let name_ids = Vec::from_iter(names.iter().map(|name| Id::from_name(name)));
        let entries =
            self.snapshot.operational_state.journal_entries.iter().take_while(|entry| entry.created_at >= start_time);
        let entries = entries.filter(|entry| {
            matches!(entry.action, Retrigger | CatchUp | Stop | SetInterval | Undo | Ack)
                && !entry.outcome.is_not_started()
                && name_ids.contains(&Id::from_name(&entry.subject))
        });
        let texts =
            Vec::from_iter(entries.map(|entry| format!("{} {}", entry.action, entry.format_attribution(self.clock))));
        (!texts.is_empty()).then(|| format_list(&texts, MAX_LISTED_NAMES))
    }

    /// Formats the watcher status, such as `watched 2m ago`.
    pub fn format_watcher_status(&self) -> String {
        let now = self.clock.now;
        match self.snapshot.operational_state.watcher_status.find_latest_watcher(now) {
            None => "no watcher".into(),
            Some(watcher) if watcher.is_alive(now) => {
                format!("watched {} ago", format_age(now - watcher.last_cycle_at))
            }
            Some(watcher) => format!("unwatched for {}", format_age(now - watcher.last_cycle_at)),
        }
    }
}
