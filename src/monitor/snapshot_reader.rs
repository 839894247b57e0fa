//! Reads all sources of a server on demand, for commands and the watcher.

use std::sync::Arc;
use std::thread;
use std::time::Instant;

use chrono::{TimeDelta, Utc};

use super::poll_scheduler::{DISCOVERY_INTERVAL, LOGIN_RETRY_DELAY, PollBudget};
use super::server_identification::build_identifying_connector;
use super::source_poller::SourcePoller;
use super::state_sync::StateSync;
use super::supervisor::discover_sources;
use crate::assess::{Assessment, assess_snapshot};
use crate::config::{Settings, SourceRole};
use crate::db::{self, Connector};
use crate::domain::{Clock, OperationalState, Snapshot, SourceSnapshot, Time, Zone};
use crate::source::{HISTORY_WINDOW, PollDepth, SourceMapping};

/// The data that a one-time read must cover.
#[derive(Clone, Copy)]
pub enum ReadScope<'a> {
    /// Only the loader registry.
    Registry,
    /// The history window that the console caches.
    HistoryWindow,
    /// The history window, all open runs, and all runs since the time that `get_start_time` returns.
    Runs { get_start_time: &'a (dyn Fn(Clock) -> Time + Sync), process_name: Option<&'a str> },
}

/// Builds a snapshot with one placeholder source, for a server whose tables have not been discovered.
pub fn build_unconnected_snapshot(settings: &Settings, error: Option<&db::Error>) -> Snapshot {
    let mut source = SourceSnapshot::new(&settings.name, &settings.format_title());
    if let Some(error) = error {
        (source.state, source.error) = (error.to_source_state(), Some(error.message.clone()));
    }
    let clock = settings.localize_clock(Clock { now: Utc::now(), zone: Zone::System });
    let operational_state = OperationalState::default();
    Snapshot { server_name: settings.name.clone(), clock, sources: vec![source], operational_state }
}

/// Reads all sources in parallel. Errors are returned in the snapshot, as source states.
pub fn read_snapshot_once(settings: &Arc<Settings>, connector: &Connector, read_scope: ReadScope) -> Snapshot {
    SnapshotReader::new(settings, connector).read_scope_once(read_scope)
}

/// Reads and assesses the server, and stores the problems that have opened or closed.
pub fn assess_server_once(settings: &Arc<Settings>, connector: &Connector, read_scope: ReadScope) -> Assessment {
    let mut snapshot_reader = SnapshotReader::new(settings, connector);
    let mut snapshot = snapshot_reader.read_scope_once(read_scope);
    let now = snapshot.clock.now;
    let assessment = assess_snapshot(snapshot.clone(), settings, now);
    let Some(error) = snapshot_reader.state_sync.save_lifecycle(assessment.build_lifecycle_changes(), now) else {
        return assessment;
    };
    snapshot.operational_state.error = Some(error.clone());
    assess_snapshot(snapshot, settings, now)
}

/// Reads all sources of a server on demand. Cached rows make subsequent reads incremental.
pub struct SnapshotReader {
    settings: Arc<Settings>,
    connector: Connector,
    pollers: Vec<SourcePoller>,
    budget: PollBudget,
    state_sync: StateSync,
    discovery_error: Option<db::Error>,
    last_discovery_at: Option<Instant>,
    login_failed_at: Option<Instant>,
}

impl SnapshotReader {
    pub fn new(settings: &Arc<Settings>, connector: &Connector) -> Self {
        Self {
            settings: settings.clone(),
            connector: build_identifying_connector(settings, connector),
            pollers: Vec::new(),
            budget: PollBudget::default(),
            state_sync: StateSync::default(),
            discovery_error: None,
            last_discovery_at: None,
            login_failed_at: None,
        }
    }

    fn read_scope_once(&mut self, read_scope: ReadScope) -> Snapshot {
        let is_registry_only = matches!(read_scope, ReadScope::Registry);
        self.discover_pollers(|mapping| !is_registry_only || mapping.has_role(SourceRole::Loaders));
        let mut snapshot = self.read_all_sources(|poller| read_source_scope(poller, read_scope));
        // The sources that were not read would appear to have vanished.
        snapshot.operational_state.lifecycle.take_if(|_| is_registry_only);
        snapshot
    }

    /// Reads what the polling schedule makes due.
    pub fn read_snapshot(&mut self) -> Snapshot {
        self.poll_sources(None)
    }

    /// Reads the recent rows of every source, whether or not a poll is due.
    pub fn read_live_snapshot(&mut self) -> Snapshot {
        self.poll_sources(Some(PollDepth::Recent))
    }

    fn poll_sources(&mut self, requested_depth: Option<PollDepth>) -> Snapshot {
        let is_login_deferred = self.login_failed_at.is_some_and(|failed_at| failed_at.elapsed() < LOGIN_RETRY_DELAY);
        let is_discovery_due =
            self.last_discovery_at.is_none_or(|last_discovery_at| last_discovery_at.elapsed() >= DISCOVERY_INTERVAL);
        if !is_login_deferred && (is_discovery_due || self.pollers.is_empty()) {
            self.discover_pollers(|_| true);
        }
        self.read_all_sources(|poller| {
            if !is_login_deferred {
                poller.poll_on_schedule(requested_depth);
                while poller.read_next_summaries() {}
            }
        })
    }

    /// Returns whether the server was reachable and accepted the login at the last read.
    pub fn is_connected(&self) -> bool {
        !self.get_outage_error().is_some_and(db::Error::is_disconnect)
    }

    fn discover_pollers(&mut self, should_include_source: impl Fn(&SourceMapping) -> bool) {
        self.last_discovery_at = Some(Instant::now());
        let (settings, connector) = (&self.settings, &self.connector);
        let discovery_result = discover_sources(settings, connector, |_| Ok(()));
        self.discovery_error = discovery_result.as_ref().err().cloned();
        let Ok((connection, mappings)) = discovery_result else { return };
        let mut connection = Some(connection);
        for mapping in mappings.into_iter().filter(should_include_source) {
            if self.pollers.iter().all(|poller| poller.source.name != mapping.name) {
                self.pollers.push(SourcePoller::new(settings, connector, mapping, connection.take(), &self.budget));
            }
        }
    }

    /// Returns the error that prevents all sources from being read, if any.
    fn get_outage_error(&self) -> Option<&db::Error> {
        let is_disconnected = |poller: &SourcePoller| poller.last_error.as_ref().is_some_and(db::Error::is_disconnect);
        match self.pollers.first() {
            Some(first_poller) => first_poller.last_error.as_ref().filter(|_| self.pollers.iter().all(is_disconnected)),
            None => self.discovery_error.as_ref(),
        }
    }

    fn read_all_sources(&mut self, poll_source: impl Fn(&mut SourcePoller) + Sync) -> Snapshot {
        thread::scope(|scope| self.pollers.iter_mut().for_each(|poller| _ = scope.spawn(|| poll_source(poller))));
        let outage_error = self.get_outage_error().cloned();
        let mut snapshot = build_unconnected_snapshot(&self.settings, outage_error.as_ref());
        let has_login_failed = outage_error.as_ref().is_some_and(|error| error.kind == db::ErrorKind::Login);
        let previous_failure_at = self.login_failed_at.filter(|failed_at| failed_at.elapsed() < LOGIN_RETRY_DELAY);
        self.login_failed_at = has_login_failed.then(|| previous_failure_at.unwrap_or_else(Instant::now));
        // During an outage, the server clock is extrapolated from its last reading.
        let clock_readings = self.pollers.iter().filter_map(|poller| Some((poller.clock?, poller.clock_read_at)));
        if let Some((clock, read_at)) = clock_readings.max_by_key(|(_, read_at)| *read_at) {
            snapshot.clock = clock;
            if outage_error.is_some() {
                snapshot.clock.now += TimeDelta::from_std(read_at.elapsed()).unwrap_or_default();
            }
        }
        if outage_error.is_none() {
            snapshot.sources = self.pollers.iter().map(|poller| poller.source.clone()).collect();
        }
        snapshot.operational_state = self.state_sync.refresh_state(&self.settings, &self.connector, &snapshot);
        snapshot
    }
}

fn read_source_scope(poller: &mut SourcePoller, read_scope: ReadScope) {
    let ReadScope::Runs { get_start_time, process_name } = read_scope else {
        poller.poll_source(PollDepth::Recent);
        while poller.read_next_summaries() {}
        return;
    };
    let Some(clock) = poller.run_additional_read(|_, poll_context, _| Ok(poll_context.clock)) else { return };
    let start_time = get_start_time(clock);
    if process_name.is_none() {
        poller.reader.extend_window_to(start_time);
    }
    if !poller.poll_source(PollDepth::Recent).is_live() {
        return;
    }
    while poller.read_next_summaries() {}
    // One process's history is read separately, so that other processes' rows do not exhaust the row limit.
    let mut processes = poller.source.data.history.iter().flat_map(|history| history.processes.values());
    let process_id = process_name.and_then(|name| Some(processes.find(|process| process.has_name(name))?.id));
    let cutoff_time = clock.zone.to_local_time(start_time - TimeDelta::days(1));
    poller.run_additional_read(|reader, poll_context, mapping| {
        if let Some(process_id) = process_id
            && start_time < clock.now - HISTORY_WINDOW + TimeDelta::days(1)
        {
            while reader.read_earlier_runs(poll_context, mapping, process_id)? > Some(cutoff_time) {}
        }
        reader.read_old_open_runs(poll_context, mapping)
    });
}
