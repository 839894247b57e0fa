//! The outbox and the heartbeats of watchers. They are persisted as JSON: fields may be added, but serialized names must
//! not change.

use std::ops::Not;
use std::sync::Arc;

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use super::destination::Destination;
use super::incident::NotificationEvent;
use crate::domain::value::Time;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeliveryState {
    #[default]
    Pending,
    /// Queued in Database Mail under this item ID; delivery is not confirmed yet.
    Queued(i64),
    Sent,
    /// Every problem in the message was suppressed before the message was sent.
    Withdrawn,
    #[serde(rename = "given_up")]
    Failed,
}

/// A message in the outbox. Its body is stored separately, because only a watcher reads it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OutboxMessage {
    pub id: String,
    /// Position in the outbox, independent of clock adjustments.
    #[serde(rename = "sequence")]
    pub sequence_number: u64,
    #[serde(rename = "to")]
    pub destination: Destination,
    pub title: String,
    /// Names of the loaders, processes and sources that the message concerns.
    pub subjects: Vec<String>,
    /// Keys of the incidents that the message raises. Empty if it also has other content.
    #[serde(rename = "raises")]
    pub raised_incident_keys: Vec<String>,
    /// While the message is pending: its incident keys and events, from which it can be written again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<(String, NotificationEvent)>,
    #[serde(rename = "written")]
    pub created_at: Time,
    /// The watcher that created the message.
    #[serde(rename = "watcher")]
    pub watcher_name: String,
    #[serde(rename = "delivery")]
    pub delivery_state: DeliveryState,
    #[serde(rename = "attempts")]
    pub attempt_count: u32,
    #[serde(rename = "tried")]
    pub last_attempt_at: Option<Time>,
    pub error: Option<String>,
    /// The server rejected this address or this message, but accepts others.
    #[serde(rename = "refused")]
    pub is_rejected: bool,
    /// The last attempt failed in a way that affects every message of the channel.
    #[serde(default, skip_serializing_if = "Not::not", rename = "channel_failed")]
    pub has_channel_failure: bool,
    /// An attempt was interrupted, so the recipient may have the message.
    #[serde(default, rename = "may_have_gone")]
    pub is_possibly_delivered: bool,
    /// The delay that the server requested after the last attempt.
    #[serde(default, rename = "retry_after")]
    pub retry_after_seconds: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MessageBody {
    Mail {
        subject: String,
        text: String,
        html: String,
        #[serde(rename = "urgent")]
        is_urgent: bool,
        /// The IDs of the messages that this mail follows up.
        #[serde(default, skip_serializing_if = "Vec::is_empty", rename = "references")]
        referenced_ids: Vec<String>,
    },
    /// Excludes keys and tokens, which are added at send time.
    Json(serde_json::Value),
}

impl OutboxMessage {
    pub const MAX_RETRY_DURATION: TimeDelta = TimeDelta::weeks(1);

    pub fn is_pending(&self) -> bool {
        matches!(self.delivery_state, DeliveryState::Pending | DeliveryState::Queued(_))
    }

    /// Returns true if this message may report the recovery of an incident that `alert_message` raises.
    pub fn can_resolve_alert(&self, alert_message: &Self) -> bool {
        self.raised_incident_keys.is_empty() && self.shares_subject_with(alert_message)
    }

    fn shares_subject_with(&self, other: &Self) -> bool {
        self.destination == other.destination && self.subjects.iter().any(|subject| other.subjects.contains(subject))
    }

    pub fn is_rejected_permanently(&self) -> bool {
        self.delivery_state == DeliveryState::Failed && self.is_rejected
    }

    /// Returns true if the message waits for its channel, and delays the later messages to its destination.
    pub fn is_backlogged(&self) -> bool {
        self.delivery_state == DeliveryState::Pending && !self.is_rejected
    }

    pub fn is_failing(&self) -> bool {
        self.is_pending() && self.error.is_some()
    }
}

/// The heartbeat that a watcher writes in each cycle.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WatcherHeartbeat {
    /// `user@host`.
    pub name: String,
    #[serde(rename = "last_round")]
    pub last_cycle_at: Time,
    /// The watcher is considered dead if it completes no other cycle by this time.
    #[serde(rename = "alive_until")]
    pub expires_at: Time,
    /// Subjects of the alerts that had no recipient in the last cycle.
    #[serde(rename = "unrouted")]
    pub unrouted_subjects: Vec<String>,
}

/// Watcher heartbeats and outbox messages, as displayed by a console.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WatcherStatus {
    pub watchers: Vec<WatcherHeartbeat>,
    /// Sorted newest first.
    pub messages: Vec<Arc<OutboxMessage>>,
}

impl WatcherStatus {
    /// Returns the recent messages that are failing, and those that were rejected permanently and that no later
    /// message replaces. Newest first.
    pub fn list_undelivered_messages(&self, now: Time) -> impl Iterator<Item = &Arc<OutboxMessage>> + Clone {
        let has_successor = |message: &OutboxMessage| {
            let mut later_messages = self
                .messages
                .iter()
                .take_while(|other_message| other_message.sequence_number > message.sequence_number);
            later_messages.any(|later_message| {
                later_message.shares_subject_with(message)
                    || message.raised_incident_keys.is_empty() && later_message.destination == message.destination
            })
        };
        self.messages.iter().filter(move |message| {
            let age = now - message.created_at;
            let is_relevant = !message.raised_incident_keys.is_empty() || age < TimeDelta::days(1);
            let is_lost = message.is_rejected_permanently() && is_relevant && !has_successor(message);
            (message.is_failing() || is_lost) && age < OutboxMessage::MAX_RETRY_DURATION
        })
    }

    /// Returns true if a destination that had failed has accepted a message since `start_time`.
    pub fn has_repaired_delivery(&self, start_time: Time) -> bool {
        let has_rejected_message = |destination: &Destination| {
            self.messages.iter().any(|message| message.is_rejected_permanently() && message.destination == *destination)
        };
        self.messages.iter().any(|message| {
            message.delivery_state == DeliveryState::Sent
                && message.last_attempt_at >= Some(start_time)
                && (message.attempt_count > 1 || has_rejected_message(&message.destination))
        })
    }

    /// Returns the watcher with the latest cycle, preferring the watchers that are alive at `now`.
    pub fn find_latest_watcher(&self, now: Time) -> Option<&WatcherHeartbeat> {
        self.watchers.iter().max_by_key(|watcher| (watcher.is_alive(now), watcher.last_cycle_at))
    }
}

impl WatcherHeartbeat {
    pub fn is_alive(&self, now: Time) -> bool {
        // A `last_cycle_at` in the future was written before the clock was set back.
        now < self.expires_at && self.last_cycle_at - now < TimeDelta::hours(1)
    }
}
