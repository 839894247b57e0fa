//! An incident, and who has been notified of it. They are persisted as JSON: fields may be added, but serialized names
//! must not change.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Not;

use serde::{Deserialize, Serialize};

use super::destination::Destination;
use super::problem::Problem;
use super::problem_kind::{ProblemKind, Severity};
use crate::domain::value::Time;

/// The lifecycle of a problem, from its first detection to its recovery notification.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Incident {
    /// Identical for all watchers, regardless of the server name in their configs.
    pub key: String,
    pub kind: ProblemKind,
    /// `None` stands for the default severity of `kind`.
    #[serde(default)]
    pub severity: Option<Severity>,
    pub subject: String,
    /// The source that reports the problem. Only a full read of that source can resolve the incident.
    #[serde(rename = "source")]
    pub source_name: String,
    pub detail: String,
    #[serde(rename = "opened")]
    pub opened_at: Time,
    /// Start time of the affected run, if the incident concerns a run.
    #[serde(rename = "run_started")]
    pub run_started_at: Option<Time>,
    /// The loader's last load time when the incident opened.
    #[serde(default, rename = "last_load")]
    pub last_load_at: Option<Time>,
    /// When the problem was first observed to be absent.
    #[serde(rename = "cleared")]
    pub cleared_at: Option<Time>,
    /// The most recent opening times, oldest first. Used to detect flapping.
    #[serde(rename = "openings")]
    pub opening_times: Vec<Time>,
    /// The destinations that were notified and must receive the recovery notification.
    #[serde(rename = "told")]
    pub notifications: BTreeMap<Destination, SentNotification>,
    /// The start of the period in which the problem has been alertable and not suppressed. Escalation counts from it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unattended_since: Option<Time>,
}

impl Incident {
    pub fn get_severity(&self) -> Severity {
        self.severity.unwrap_or(self.kind.get_default_severity())
    }

    /// Returns true if the incident reports a loader that is overdue or late.
    pub fn is_interval_breach(&self) -> bool {
        matches!(self.kind, ProblemKind::Overdue | ProblemKind::Late)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NotificationEvent {
    Escalated,
    Opened,
    Reminder,
    /// Acknowledged or muted. Sent only to pagers.
    Acknowledged,
    Recovered,
    /// Cleared with no load, because an operator changed its rule.
    Dismissed,
    /// Cleared without recovery. Sent only to pagers and JSON webhooks, so that they can close the incident.
    Expired,
}

impl NotificationEvent {
    /// Returns true if the event asks its recipient to act.
    pub fn is_alert(self) -> bool {
        self <= Self::Reminder
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SentNotification {
    #[serde(rename = "at")]
    pub sent_at: Time,
    /// ID of the first message sent to the destination, to which later mails reply.
    #[serde(rename = "message")]
    pub message_id: String,
    /// The causes that the destination knows. `None`, as etltop 0.1.0 stored it, stands for all causes.
    #[serde(default)]
    pub causes: Option<BTreeSet<String>>,
    #[serde(default, skip_serializing_if = "Not::not", rename = "escalated")]
    pub is_escalated: bool,
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "pager")]
    pub pager_alert: Option<PagerAlert>,
}

/// The alert that represents an incident in a pager.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PagerAlert {
    pub dedup_key: String,
    /// A short hash of the routing key with which the alert was triggered. No other key can resolve it.
    pub routing_key_hash: Option<u32>,
    #[serde(rename = "acknowledged")]
    pub is_acknowledged: bool,
}

impl SentNotification {
    /// Returns the key of the pager's alert. etltop 0.1.0 used the message ID.
    pub fn get_dedup_key(&self) -> &String {
        self.pager_alert.as_ref().map_or(&self.message_id, |alert| &alert.dedup_key)
    }

    pub fn is_acknowledged(&self) -> bool {
        self.pager_alert.as_ref().is_some_and(|alert| alert.is_acknowledged)
    }

    pub fn has_other_routing_key(&self, current_hash: Option<u32>) -> bool {
        let stored_hash = self.pager_alert.as_ref().and_then(|alert| alert.routing_key_hash);
        stored_hash.zip(current_hash).is_some_and(|(stored_hash, current_hash)| stored_hash != current_hash)
    }

    /// Returns true if `problem` has recurred or gained a cause since this notification.
    pub fn is_outdated_by(&self, problem: &Problem) -> bool {
        let lacks_cause =
            |causes: &BTreeSet<String>| problem.list_causes().iter().any(|cause| !causes.contains(*cause));
        problem.recurred_at > Some(self.sent_at) || self.causes.as_ref().is_some_and(lacks_cause)
    }
}
