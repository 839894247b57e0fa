//! Delivers the pending messages of the outbox.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use anyhow::Result;
use chrono::TimeDelta;

use crate::alert::channels::{ChannelSender, DeliveryError, DeliveryErrorKind, PendingReply, SendReceipt};
use crate::config::MailRoute;
use crate::domain::{DeliveryState, MessageBody, OutboxMessage, Time, WatcherHeartbeat};
use crate::present::format_age;
use crate::store::{AlertRecord, AlertStore, StateStore};

const INITIAL_RETRY_DELAY: TimeDelta = TimeDelta::seconds(5);
const MAX_RETRY_DELAY: TimeDelta = TimeDelta::minutes(5);
const MAX_REJECTED_RETRY_DELAY: TimeDelta = TimeDelta::hours(1);
/// Longer than a greylisting delay. If a message is deferred for longer, the fallback recipients are also notified.
const DEFERRAL_TIMEOUT: TimeDelta = TimeDelta::minutes(15);
/// Allows time to restore a channel that was removed from the config by mistake.
const MISSING_CHANNEL_TIMEOUT: TimeDelta = TimeDelta::hours(1);
const QUEUE_TIMEOUT: TimeDelta = TimeDelta::minutes(15);

/// Returns the pending messages, oldest first. If two `records` describe one message, the later one applies.
pub fn list_pending_messages<'a>(
    records: impl Iterator<Item = &'a AlertRecord>,
) -> Vec<(Arc<OutboxMessage>, MessageBody)> {
    let (mut messages, mut bodies) = (HashMap::new(), HashMap::new());
    for record in records {
        match record {
            AlertRecord::Message(message) => _ = messages.insert(&message.id, message),
            AlertRecord::Body { message_id, body } => _ = bodies.insert(message_id, body),
            _ => {}
        }
    }
    let messages = messages.into_values().filter(|message| message.is_pending());
    let mut pending_messages: Vec<_> =
        messages.filter_map(|message| Some((message.clone(), (*bodies.get(&message.id)?).clone()?))).collect();
    pending_messages.sort_by_key(|(message, _)| message.sequence_number);
    pending_messages
}

fn is_retry_due(message: &OutboxMessage, now: Time) -> bool {
    let max_delay = if message.is_rejected { MAX_REJECTED_RETRY_DELAY } else { MAX_RETRY_DELAY };
    let retry_delay = (INITIAL_RETRY_DELAY * (1 << (message.attempt_count.clamp(1, 16) - 1))).min(max_delay);
    message.last_attempt_at.is_none_or(|last_attempt_at| (now - last_attempt_at).abs() >= retry_delay)
}

/// Returns true until the retry delay that the server requested at the last attempt of `message` has elapsed.
fn is_retry_deferred(message: &OutboxMessage, now: Time) -> bool {
    let requested_delay = TimeDelta::seconds(message.retry_after_seconds).min(MAX_REJECTED_RETRY_DELAY);
    message.last_attempt_at.is_some_and(|last_attempt_at| (now - last_attempt_at).abs() < requested_delay)
}

/// When a message that has failed is attempted again. A delay that the server requested always applies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RetryPolicy {
    Immediately,
    AfterBackoff,
    Never,
}

/// Records in `message` that its attempt at `now` failed with `error`.
fn record_failure(message: &mut OutboxMessage, error: &DeliveryError, now: Time) {
    use DeliveryErrorKind::{ChannelFailure, Deferred, InvalidMessage, NoResponse, Rejected};
    message.is_rejected = matches!(error.kind, Rejected | InvalidMessage)
        || error.kind == Deferred && now - message.created_at > DEFERRAL_TIMEOUT;
    message.has_channel_failure = matches!(error.kind, ChannelFailure | NoResponse) && error.pending_reply.is_none();
    message.error = Some(error.cause.clone());
    message.retry_after_seconds = error.retry_after.map_or(0, |delay| delay.num_seconds());
    if error.kind == InvalidMessage {
        message.delivery_state = DeliveryState::Failed;
    }
}

/// A message is marked as sent only after its channel accepts it, so a crash duplicates it instead of losing it.
pub struct Outbox<'a> {
    pub alert_store: &'a mut AlertStore,
    pub state_store: &'a mut StateStore,
    pub channel_sender: &'a ChannelSender<'a>,
    /// The watcher's heartbeat at `started_at`.
    pub heartbeat: WatcherHeartbeat,
    pub started_at: Instant,
    /// By message ID: the mails whose relay has not replied to their body yet.
    pub pending_replies: &'a mut HashMap<String, PendingReply>,
    pub log_message: &'a (dyn Fn(&str) + Sync),
}

impl Outbox<'_> {
    fn get_elapsed_time(&self) -> TimeDelta {
        TimeDelta::from_std(self.started_at.elapsed()).unwrap_or_default()
    }

    /// Returns whether `message` should no longer be retried, because it has expired or is superseded.
    fn should_abandon(&self, message: &OutboxMessage, all_messages: &[Arc<OutboxMessage>], now: Time) -> bool {
        let settings = self.channel_sender.settings;
        let retry_timeout = if settings.has_channel(&message.destination) {
            OutboxMessage::MAX_RETRY_DURATION
        } else {
            MISSING_CHANNEL_TIMEOUT
        };
        // A recovery delivered after the next alert would appear to resolve that alert. Pagers match by key.
        let is_superseding = |later_message: &Arc<OutboxMessage>| {
            later_message.sequence_number > message.sequence_number
                && later_message.delivery_state == DeliveryState::Sent
                && message.can_resolve_alert(later_message)
        };
        let is_superseded = || !settings.is_pager(&message.destination) && all_messages.iter().any(is_superseding);
        message.attempt_count > 0
            && (now - message.created_at > retry_timeout || message.is_rejected && is_superseded())
    }

    /// Delivers the messages that are due.
    pub fn flush_messages(&mut self, retry_policy: RetryPolicy, stop_flag: &AtomicBool) -> Result<()> {
        let all_messages = self.alert_store.get_watcher_status().messages;
        let mut channel_errors = HashMap::<String, DeliveryError>::new();
        let is_deferred = |message: &&Arc<OutboxMessage>| is_retry_deferred(message, self.heartbeat.last_cycle_at);
        let mut blocked_destinations: HashSet<_> =
            all_messages.iter().filter(is_deferred).map(|message| message.destination.clone()).collect();
        let (mut failing_messages, mut unattempted_messages) = (Vec::<OutboxMessage>::new(), Vec::new());
        let pending_messages = list_pending_messages(self.alert_store.list_records());
        for (original_message, body) in pending_messages.into_iter().take_while(|_| !stop_flag.load(SeqCst)) {
            let mut message = (*original_message).clone();
            let now = self.heartbeat.last_cycle_at + self.get_elapsed_time();
            let channel_key = message.destination.get_channel_name().to_string();
            let is_due = match retry_policy {
                RetryPolicy::Immediately => true,
                RetryPolicy::AfterBackoff => is_retry_due(&message, now),
                RetryPolicy::Never => message.attempt_count == 0,
            };
            let previous_channel_error = channel_errors.get(&channel_key).cloned();
            let delivery_result = match (&message.delivery_state, previous_channel_error.clone()) {
                _ if self.should_abandon(&message, &all_messages, now) => {
                    (message.delivery_state, message.is_rejected) = (DeliveryState::Failed, false);
                    Ok(None)
                }
                _ if let Some(pending_reply) = self.pending_replies.get(&message.id) => {
                    pending_reply.get().cloned().transpose()
                }
                (DeliveryState::Queued(_), Some(_)) => Ok(None),
                (DeliveryState::Queued(mail_item_id), None) => {
                    self.poll_queued_mail(*mail_item_id, &mut message, now).map(|()| None)
                }
                (_, Some(error)) => Err(error),
                // A recovery must not be delivered before its alert.
                _ if blocked_destinations.contains(&message.destination)
                    || failing_messages.iter().any(|failing_message| message.can_resolve_alert(failing_message))
                    || !is_due =>
                {
                    Ok(None)
                }
                _ => self
                    .channel_sender
                    .send_message(&message.id, std::slice::from_ref(&message.destination), &body)
                    .map(Some),
            };
            if original_message.delivery_state == DeliveryState::Pending && !matches!(delivery_result, Ok(None)) {
                message.attempt_count += 1;
                (message.last_attempt_at, message.retry_after_seconds) = (Some(now), 0);
                self.pending_replies.remove(&message.id);
            }
            match delivery_result {
                Ok(None) => {}
                Ok(Some(SendReceipt::Sent(_) | SendReceipt::PartiallySent { .. })) => {
                    (message.delivery_state, message.error) = (DeliveryState::Sent, None)
                }
                Ok(Some(SendReceipt::Queued(mail_item_id))) => {
                    message.delivery_state = DeliveryState::Queued(mail_item_id)
                }
                Err(error) => {
                    record_failure(&mut message, &error, now);
                    message.is_possibly_delivered |=
                        error.kind == DeliveryErrorKind::NoResponse && previous_channel_error.is_none();
                    self.pending_replies.extend(error.pending_reply.clone().map(|reply| (message.id.clone(), reply)));
                    if message.has_channel_failure {
                        channel_errors.insert(channel_key, error);
                    }
                }
            }
            // The events of a pager's alert share one key, so none may overtake another.
            if message.is_backlogged()
                || message.is_pending() && self.channel_sender.settings.is_pager(&message.destination)
            {
                blocked_destinations.insert(message.destination.clone());
            }
            if message.is_failing() {
                failing_messages.push(message.clone());
            }
            if previous_channel_error.is_some() && message != *original_message {
                unattempted_messages.push(message);
            } else if message != *original_message {
                self.log_delivery(&message);
                self.save_messages(vec![message])?;
            }
        }
        if !unattempted_messages.is_empty() {
            self.save_messages(unattempted_messages)?;
        }
        Ok(())
    }

    fn log_delivery(&self, message: &OutboxMessage) {
        let OutboxMessage { destination, title, error, .. } = message;
        let detail_suffix =
            match (error, self.channel_sender.settings.mail.as_ref().map(|mail_config| &mail_config.route)) {
                (Some(error), _) => format!(": {error}"),
                (None, Some(MailRoute::Directory(directory))) if destination.is_mail() => {
                    format!(" (as a file in {})", directory.display())
                }
                (None, _) => String::new(),
            };
        (self.log_message)(&format!("{} to {destination}: {title}{detail_suffix}", message.get_delivery_state_label()));
    }

    fn poll_queued_mail(&self, mail_item_id: i64, message: &mut OutboxMessage, now: Time) -> Result<(), DeliveryError> {
        let queued_duration = now - message.last_attempt_at.unwrap_or(now);
        match self.channel_sender.check_mail_sent(mail_item_id) {
            Ok(true) => (message.delivery_state, message.error) = (DeliveryState::Sent, None),
            Ok(false) if queued_duration > QUEUE_TIMEOUT => {
                let timeout_text = format_age(QUEUE_TIMEOUT);
                message.has_channel_failure = true;
                message.error = Some(format!(
                    "Database Mail has not sent the mail in {timeout_text}; check that Database Mail is started"
                ));
            }
            Ok(false) => {}
            Err(error) => {
                if error.kind == DeliveryErrorKind::Rejected {
                    message.delivery_state = DeliveryState::Pending;
                }
                return Err(error);
            }
        }
        Ok(())
    }

    /// Saves `messages` and renews the heartbeat, so that a long delivery is not mistaken for a hung watcher.
    fn save_messages(&mut self, messages: Vec<OutboxMessage>) -> Result<()> {
        let (elapsed_time, mut heartbeat) = (self.get_elapsed_time(), self.heartbeat.clone());
        heartbeat.last_cycle_at += elapsed_time;
        heartbeat.expires_at += elapsed_time;
        let (now, mut records) = (heartbeat.last_cycle_at, vec![AlertRecord::Watcher(heartbeat)]);
        for mut message in messages {
            if !message.is_pending() {
                message.events.clear();
                records.push(AlertRecord::Body { message_id: message.id.clone(), body: None });
            }
            records.push(AlertRecord::Message(Arc::new(message)));
        }
        if let Some(error) = self.alert_store.save_records(self.state_store, records, now)? {
            (self.log_message)(&format_unshared_warning(&error));
        }
        Ok(())
    }
}

pub fn format_unshared_warning(error: &anyhow::Error) -> String {
    format!("continuing without the shared state, so another watcher may send duplicates: {error:#}")
}
