//! Runs the cycles of `etltop watch` for one server.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use chrono::TimeDelta;

use super::failure_notice::FailureNotifier;
use super::leader_lock::acquire_leader_lock;
use super::outbox::{Outbox, RetryPolicy, format_unshared_warning, list_pending_messages};
use crate::alert::alert_state::AlertState;
use crate::alert::channels::{ChannelSender, PendingReply};
use crate::alert::planning::{AlertPlan, PlanContext, plan_alerts};
use crate::assess::{Assessment, assess_snapshot};
use crate::config::{Settings, get_operator_identity};
use crate::db::{self, ConnectionPurpose, Connector, ErrorKind};
use crate::domain::{
    Condition, DeliveryState, Destination, Id, LifecycleState, MessageBody, OutboxMessage, ProblemRecord, Snapshot,
    SourceState, Time, WatcherHeartbeat, format_count,
};
use crate::monitor::SnapshotReader;
use crate::store::{AlertRecord, AlertStore, StateStore};

const REPLY_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A single cycle is repeated at most this many times, to record late replies and send the mails that waited for them.
const MAX_REPLY_WAIT_COUNT: usize = 3;
const READ_RETRY_DELAY: Duration = Duration::from_secs(2);

pub struct AlertWatcher<'a> {
    settings: Arc<Settings>,
    connector: Connector,
    snapshot_reader: SnapshotReader,
    alert_store: AlertStore,
    watcher_name: String,
    pending_replies: HashMap<String, PendingReply>,
    failure_notifier: FailureNotifier,
    /// The number of undecodable records in the previous cycle.
    skipped_record_count: usize,
    /// True when run from cron, where the next cycle may be much later.
    is_single_cycle: bool,
    /// When set, the cycle ends after the message that is being sent.
    stop_flag: &'a AtomicBool,
    log_message: &'a (dyn Fn(&str) + Sync),
}

/// The result of one cycle.
pub struct WatchCycle {
    pub assessment: Assessment,
    /// Conditions that may prevent alerts from being delivered.
    pub warnings: Vec<String>,
    /// Everything was evaluated or is in maintenance, and every alert reached a recipient or the fallback.
    pub is_healthy: bool,
}

/// The messages that a cycle would send: those pending in the outbox, and new ones.
pub struct DryRun {
    pub cycle: WatchCycle,
    pub messages: Vec<(Arc<OutboxMessage>, MessageBody)>,
}

impl<'a> AlertWatcher<'a> {
    pub fn new(
        settings: &Arc<Settings>,
        connector: &Connector,
        is_single_cycle: bool,
        stop_flag: &'a AtomicBool,
        log_message: &'a (dyn Fn(&str) + Sync),
    ) -> Self {
        Self {
            snapshot_reader: SnapshotReader::new(settings, connector),
            settings: settings.clone(),
            connector: connector.clone(),
            alert_store: if is_single_cycle { AlertStore::default() } else { AlertStore::build_service_store() },
            watcher_name: get_operator_identity().join("@"),
            skipped_record_count: 0,
            pending_replies: HashMap::new(),
            failure_notifier: FailureNotifier::default(),
            is_single_cycle,
            stop_flag,
            log_message,
        }
    }

    /// Fails if `settings` is read-only or configures no channel.
    pub fn require_send_capability(settings: &Settings) -> Result<()> {
        ensure!(!settings.is_read_only, "this session is read-only");
        ensure!(
            settings.mail.is_some() || !settings.webhooks.is_empty(),
            "no alert channel is configured; add a [mail] section or a [[webhook]] to the config"
        );
        Ok(())
    }

    fn read_snapshot(&mut self) -> Snapshot {
        let snapshot = self.snapshot_reader.read_snapshot();
        if self.is_single_cycle && snapshot.sources.iter().any(|source| source.state == SourceState::Unreachable) {
            std::thread::sleep(READ_RETRY_DELAY);
            return self.snapshot_reader.read_snapshot();
        }
        snapshot
    }

    /// Opens the store, using only the local state if the shared state is unavailable: a duplicate alert is
    /// preferable to a missed one.
    fn open_store(&mut self, warnings: &mut Vec<String>) -> Result<StateStore> {
        let mut state_store = StateStore::open_store(&self.settings.state_directory, Some(&self.settings.address))?;
        if self.snapshot_reader.is_connected() {
            let attach_result = (self.connector)(ConnectionPurpose::Write)
                .map_err(anyhow::Error::from)
                .and_then(|connection| state_store.attach_shared_store(connection, &self.connector));
            warnings.extend(attach_result.err().map(|error| format_unshared_warning(&error)));
        }
        Ok(state_store)
    }

    /// Calls `run_operation`. If it fails with the shared state, retries it with only the local state.
    fn run_with_local_fallback<T>(
        &mut self,
        state_store: &mut StateStore,
        warnings: &mut Vec<String>,
        run_operation: impl Fn(&mut Self, &mut StateStore) -> Result<T>,
    ) -> Result<T> {
        match run_operation(self, state_store) {
            Err(error) if state_store.is_shared() => {
                warnings.push(format_unshared_warning(&error));
                state_store.detach_shared_store();
                run_operation(self, state_store)
            }
            result => result,
        }
    }

    /// Assesses `snapshot` against the current records, and plans its alerts.
    fn plan_cycle(&self, mut snapshot: Snapshot, state_store: &mut StateStore) -> (Assessment, AlertPlan) {
        let alert_state: AlertState = self.alert_store.list_records().collect();
        let (mut lifecycle, mut changes) = (self.alert_store.get_lifecycle(), LifecycleState::default());
        for incident in alert_state
            .list_unfinished_incidents()
            .filter(|incident| !lifecycle.problem_records.contains_key(&incident.key))
        {
            changes.problem_records.insert(incident.key.clone(), ProblemRecord::from_incident(incident));
        }
        lifecycle.apply_changes(changes.clone());
        snapshot.operational_state.lifecycle = Some(Arc::new(lifecycle));
        snapshot.operational_state.watcher_status = Arc::new(self.alert_store.get_watcher_status());
        let now = snapshot.clock.now;
        let assessment = assess_snapshot(snapshot, &self.settings, now);
        changes.apply_changes(assessment.build_lifecycle_changes());
        let server_id = match state_store.find_identity(&self.settings.address) {
            Ok(Some(identity)) => Id::from_bytes(identity.database_id).with_bytes(identity.instance_id),
            _ => Id::from_bytes(self.settings.address.get_identity()),
        };
        let context =
            PlanContext { watcher_name: &self.watcher_name, server_id, is_single_cycle: self.is_single_cycle };
        let mut alert_plan = plan_alerts(&alert_state, &assessment, context);
        alert_plan.records.extend(AlertRecord::from_lifecycle(changes));
        (assessment, alert_plan)
    }

    /// Computes the messages that a cycle would send, without saving or sending anything.
    pub fn perform_dry_run(&mut self) -> Result<DryRun> {
        let (snapshot, mut warnings) = (self.read_snapshot(), Vec::new());
        let mut state_store = self.open_store(&mut warnings)?;
        let refresh_records =
            |watcher: &mut Self, state_store: &mut StateStore| watcher.alert_store.refresh_records(state_store);
        self.run_with_local_fallback(&mut state_store, &mut warnings, refresh_records)?;
        let (assessment, alert_plan) = self.plan_cycle(snapshot, &mut state_store);
        warnings.extend(format_unrouted_warning(&alert_plan.unrouted_subjects));
        let mut messages = list_pending_messages(self.alert_store.list_records().chain(&alert_plan.records));
        messages.retain(|(message, _)| message.delivery_state == DeliveryState::Pending);
        Ok(DryRun { cycle: WatchCycle { assessment, warnings, is_healthy: false }, messages })
    }

    /// Runs one cycle. Returns `None` if another watcher holds the leader lock. An error means that the alerts could not
    /// be planned or recorded, and the fallback is then notified directly.
    pub fn run_cycle(&mut self) -> Result<Option<WatchCycle>> {
        let mut snapshot = self.read_snapshot();
        let mut cycle_result = self.run_locked_cycle(&snapshot);
        for _ in 0..MAX_REPLY_WAIT_COUNT {
            if self.is_single_cycle && cycle_result.is_ok() && self.wait_for_replies() {
                snapshot = self.read_snapshot();
                cycle_result = self.run_locked_cycle(&snapshot);
            }
        }
        if let Err(error) = &cycle_result {
            let (now, connector) = (snapshot.clock.now, self.get_mail_connector());
            let (assessment, sender) = (
                assess_snapshot(snapshot, &self.settings, now),
                ChannelSender { settings: &self.settings, connector: &connector },
            );
            self.failure_notifier
                .send_notice(&assessment, &format!("{error:#}"), &sender)
                .inspect(|line| (self.log_message)(line));
        } else {
            self.failure_notifier.clear_notice(&self.settings);
        }
        cycle_result
    }

    /// Waits until the relay has replied to every mail. Returns false if none was pending, or if `stop_flag` is set.
    fn wait_for_replies(&self) -> bool {
        while self.pending_replies.values().any(|reply| reply.get().is_none()) && !self.stop_flag.load(SeqCst) {
            std::thread::sleep(REPLY_POLL_INTERVAL);
        }
        !self.pending_replies.is_empty() && !self.stop_flag.load(SeqCst)
    }

    /// Returns the connector for Database Mail. It fails while disconnected, so that a failed login is not retried for
    /// every mail.
    fn get_mail_connector(&self) -> Connector {
        if self.snapshot_reader.is_connected() && !self.settings.is_read_only {
            return self.connector.clone();
        }
        Arc::new(|_| Err(db::Error::new(ErrorKind::Unreachable, "the server is not connected")))
    }

    /// Returns the destination of each undelivered message, and whether that message was rejected.
    fn list_delivery_faults(&self, now: Time) -> BTreeSet<(Destination, bool)> {
        let watcher_status = self.alert_store.get_watcher_status();
        watcher_status
            .list_undelivered_messages(now)
            .map(|message| (message.destination.clone(), message.is_rejected))
            .collect()
    }

    fn run_locked_cycle(&mut self, snapshot: &Snapshot) -> Result<Option<WatchCycle>> {
        ensure!(
            !self.settings.is_read_only,
            "it is `read_only`; remove that setting, or watch the other servers with --server"
        );
        let (now, mut warnings) = (snapshot.clock.now, Vec::new());
        let mut state_store = self.open_store(&mut warnings)?;
        let acquire_lock = |watcher: &mut Self, state_store: &mut StateStore| {
            let report_wait = || {
                if watcher.is_single_cycle {
                    (watcher.log_message)("waiting for another watcher to end its cycle");
                }
            };
            acquire_leader_lock(state_store, &mut watcher.alert_store, now, watcher.stop_flag, report_wait)
        };
        let Some(_leader_lock) = self.run_with_local_fallback(&mut state_store, &mut warnings, acquire_lock)? else {
            return Ok(None);
        };
        self.run_with_local_fallback(&mut state_store, &mut warnings, |watcher, state_store| {
            watcher.alert_store.refresh_records(state_store)?;
            watcher.alert_store.reconcile_replicas(state_store, now)
        })?;
        let skipped_count =
            self.alert_store.list_records().filter(|record| matches!(record, AlertRecord::Unreadable { .. })).count();
        if std::mem::replace(&mut self.skipped_record_count, skipped_count) < skipped_count {
            (self.log_message)(&format!(
                "skipped {} that cannot be decoded",
                format_count(skipped_count, "stored record")
            ));
        }
        warnings.extend(snapshot.operational_state.error.iter().map(|error| format!("mutes may be missing: {error}")));

        let retry_policy = if self.is_single_cycle { RetryPolicy::Immediately } else { RetryPolicy::AfterBackoff };
        let (previous_faults, started_at) = (self.list_delivery_faults(now), Instant::now());
        let mut deliver_alerts = |watcher: &mut Self, retry_policy| {
            watcher.deliver_alerts(snapshot, &mut state_store, (retry_policy, started_at), &mut warnings)
        };
        let (mut assessment, mut unrouted_subjects) = deliver_alerts(self, retry_policy)?;
        // A new fault changes the routes, and a repaired one releases alerts. Neither must wait for the next cycle.
        if self.list_delivery_faults(now) != previous_faults {
            (assessment, unrouted_subjects) = deliver_alerts(self, RetryPolicy::Never)?;
        }

        // One rejected owner address does not suppress the heartbeat, provided that `fallback_to` is notified.
        let (watcher_status, fallback_recipients) =
            (self.alert_store.get_watcher_status(), self.settings.get_fallback_recipients());
        let undelivered_messages = Vec::from_iter(watcher_status.list_undelivered_messages(now));
        self.pending_replies
            .retain(|message_id, _| undelivered_messages.iter().any(|message| message.id == *message_id));
        let has_fallback_recipient = |message: &&Arc<OutboxMessage>| {
            message.is_rejected
                && message.destination.is_mail()
                && !fallback_recipients.is_empty()
                && !fallback_recipients.contains(&message.destination)
        };
        let write_error = self.alert_store.get_write_error();
        let is_healthy = (assessment.is_fully_evaluated() || assessment.find_active_maintenance().is_some())
            && unrouted_subjects.is_empty()
            && write_error.is_none()
            && undelivered_messages.iter().all(has_fallback_recipient);
        if !undelivered_messages.is_empty() {
            warnings.push(format!("{} not delivered yet", format_count(undelivered_messages.len(), "message")));
        }
        warnings.extend(format_unrouted_warning(&unrouted_subjects));
        warnings.extend(
            write_error.map(|error| format!("alerts are sent, but cannot be recorded in the state file: {error}")),
        );
        Ok(Some(WatchCycle { assessment, warnings, is_healthy }))
    }

    /// Plans, stores and sends the due alerts. Returns the assessment, and the subjects that have no recipient.
    fn deliver_alerts(
        &mut self,
        snapshot: &Snapshot,
        state_store: &mut StateStore,
        (retry_policy, started_at): (RetryPolicy, Instant),
        warnings: &mut Vec<String>,
    ) -> Result<(Assessment, Vec<String>)> {
        let (assessment, AlertPlan { mut records, unrouted_subjects, warnings: plan_warnings }) =
            self.plan_cycle(snapshot.clone(), state_store);
        let (now, connector) = (snapshot.clock.now, self.get_mail_connector());
        let heartbeat = self.build_heartbeat(now, unrouted_subjects.clone());
        records.push(AlertRecord::Watcher(heartbeat.clone()));
        warnings.extend(plan_warnings);
        warnings
            .extend(self.alert_store.save_records(state_store, records, now)?.as_ref().map(format_unshared_warning));
        let mut outbox = Outbox {
            alert_store: &mut self.alert_store,
            state_store,
            channel_sender: &ChannelSender { settings: &self.settings, connector: &connector },
            heartbeat,
            started_at,
            pending_replies: &mut self.pending_replies,
            log_message: self.log_message,
        };
        outbox.flush_messages(retry_policy, self.stop_flag).map(|()| (assessment, unrouted_subjects))
    }

    fn find_stored_heartbeat(&self) -> Option<WatcherHeartbeat> {
        self.alert_store.get_watcher_status().watchers.into_iter().find(|heartbeat| heartbeat.name == self.watcher_name)
    }

    /// Builds this watcher's heartbeat. Under cron, the cycle interval is estimated from the time since the last cycle.
    fn build_heartbeat(&self, now: Time, unrouted_subjects: Vec<String>) -> WatcherHeartbeat {
        let cycle_interval = match self.find_stored_heartbeat() {
            _ if !self.is_single_cycle => self.settings.watch.cycle_interval,
            // A cycle can deliver more than once.
            Some(heartbeat) if heartbeat.last_cycle_at >= now && heartbeat.is_alive(now) => {
                return WatcherHeartbeat { unrouted_subjects, ..heartbeat };
            }
            Some(heartbeat) => (now - heartbeat.last_cycle_at).clamp(TimeDelta::minutes(5), TimeDelta::days(1)),
            None => TimeDelta::minutes(30),
        };
        let expires_at = now + cycle_interval * 2 + self.settings.watch.send_timeout + TimeDelta::seconds(30);
        WatcherHeartbeat { name: self.watcher_name.clone(), last_cycle_at: now, expires_at, unrouted_subjects }
    }

    /// Expires this watcher's heartbeat, so that consoles immediately show it as stopped.
    pub fn record_shutdown(&mut self) -> Result<()> {
        let Some(heartbeat) = self.find_stored_heartbeat() else { return Ok(()) };
        let (mut state_store, last_cycle_at) = (self.open_store(&mut Vec::new())?, heartbeat.last_cycle_at);
        let record = AlertRecord::Watcher(WatcherHeartbeat { expires_at: last_cycle_at, ..heartbeat });
        self.alert_store.save_records(&mut state_store, vec![record], last_cycle_at).map(drop)
    }
}

fn format_unrouted_warning(subjects: &[String]) -> Option<String> {
    (!subjects.is_empty()).then(|| Condition::UnroutedAlerts { subjects: subjects.into() }.to_string())
}
