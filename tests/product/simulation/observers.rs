//! Runs the console's monitor, `status` and `watch` on one state file, at a simulated time.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use chrono::TimeDelta;
use etltop::actions::{ActionRejection, ActionRequest, Confirmation, build_plan, execute_plan};
use etltop::alert::AlertWatcher;
use etltop::assess::Assessment;
use etltop::config::Settings;
use etltop::db::{self, Connector, Query};
use etltop::domain::{ActionOutcome, Id, SourceSnapshot, SubjectRef, Time};
use etltop::monitor::{MonitorHandle, MonitorRequest, MonitorUpdate, ReadScope, assess_server_once};

use crate::support::{QueryInterceptor, TestDatabase, build_test_connector};

const RETRY_DELAY: Duration = Duration::from_millis(2);
const CONSOLE_TIMEOUT: Duration = Duration::from_mins(1);

pub struct Observers {
    settings: Arc<Settings>,
    connector: Connector,
    interceptor: QueryInterceptor,
    start_time: Time,
    /// The server's clock, in seconds from `start_time`.
    server_seconds: Arc<AtomicI64>,
    /// Queries on `PackageLog` fail with a lock timeout.
    pub is_log_locked: Arc<AtomicBool>,
    console: Option<Console>,
}

struct Console {
    monitor_handle: MonitorHandle,
    update_receiver: mpsc::Receiver<MonitorUpdate>,
    /// While this is false, a poll waits before it reads the clock, so that it cannot overlap a simulated event.
    can_poll: Arc<AtomicBool>,
    polled_at: Time,
}

impl Observers {
    pub fn new(database: &TestDatabase) -> Self {
        let (settings, start_time) = (database.load_settings(), database.clock.now);
        let (server_seconds, is_log_locked) = (Arc::new(AtomicI64::new(0)), Arc::new(AtomicBool::new(false)));
        let (clock_seconds, lock_flag) = (server_seconds.clone(), is_log_locked.clone());
        let intercept_query = move |query: &Query| {
            if lock_flag.load(SeqCst) && query.sql.contains("[PackageLog]") {
                return Err(db::Error::new(db::ErrorKind::Blocked, "lock request timed out"));
            }
            Ok(query.clone())
        };
        let interceptor: QueryInterceptor = Arc::new(intercept_query);
        let get_time = move || start_time + TimeDelta::seconds(clock_seconds.load(SeqCst));
        let connector = build_test_connector(&settings, get_time, Some(interceptor.clone()));
        Self { settings, connector, interceptor, start_time, server_seconds, is_log_locked, console: None }
    }

    pub fn set_server_clock(&self, seconds: i64) {
        self.server_seconds.store(seconds, SeqCst);
    }

    pub fn run_status(&self) -> Arc<Assessment> {
        assess_server_once(&self.settings, &self.connector, ReadScope::HistoryWindow).into()
    }

    pub fn run_watch_cycle(&self, is_single_cycle: bool) -> Arc<Assessment> {
        let stop_flag = AtomicBool::new(false);
        let mut watcher = AlertWatcher::new(&self.settings, &self.connector, is_single_cycle, &stop_flag, &|_| {});
        watcher.run_cycle().unwrap().unwrap().assessment.into()
    }

    pub fn is_console_open(&self) -> bool {
        self.console.is_some()
    }

    fn open_console(&self, now: Time) -> Console {
        let (start_time, server_seconds, can_poll) =
            (self.start_time, self.server_seconds.clone(), Arc::new(AtomicBool::new(true)));
        let poll_flag = can_poll.clone();
        let get_time = move || {
            while !poll_flag.load(SeqCst) {
                std::thread::sleep(RETRY_DELAY);
            }
            start_time + TimeDelta::seconds(server_seconds.load(SeqCst))
        };
        let connector = build_test_connector(&self.settings, get_time, Some(self.interceptor.clone()));
        let (update_sender, update_receiver) = mpsc::channel();
        let publish_update = move |update| _ = update_sender.send(update);
        let monitor_handle = MonitorHandle::start_monitoring(self.settings.clone(), &connector, false, publish_update);
        Console { monitor_handle, update_receiver, can_poll, polled_at: now }
    }

    /// Stops the console's monitor, and waits until its collector has ended.
    pub fn close_console(&mut self) {
        if let Some(Console { monitor_handle, update_receiver, can_poll, .. }) = self.console.take() {
            drop(monitor_handle);
            update_receiver.iter().for_each(drop);
            can_poll.store(true, SeqCst);
        }
    }

    /// Opens the console if it is closed, refreshes it, and returns its first assessment of the current rows that
    /// satisfies `is_expected` and has nothing left to store. With `has_fault`, a source may be unreadable.
    pub fn refresh_console(&mut self, has_fault: bool, is_expected: impl Fn(&Assessment) -> bool) -> Arc<Assessment> {
        let now = self.start_time + TimeDelta::seconds(self.server_seconds.load(SeqCst));
        let console = self.console.take().unwrap_or_else(|| self.open_console(now));
        let Console { monitor_handle, update_receiver, can_poll, polled_at } = self.console.insert(console);
        can_poll.store(true, SeqCst);
        if std::mem::replace(polled_at, now) != now {
            monitor_handle.send_request(MonitorRequest::ReadAll);
        }
        update_receiver.try_iter().for_each(drop);
        let is_current = |source: &SourceSnapshot| {
            source.read_at == Some(now) && source.is_live() || has_fault && source.error.is_some()
        };
        let (started_at, mut latest_assessment) = (std::time::Instant::now(), None);
        while started_at.elapsed() < CONSOLE_TIMEOUT {
            let Ok(MonitorUpdate::Assessed(assessment)) = update_receiver.recv_timeout(RETRY_DELAY) else {
                // A request for no process reads nothing, and makes the monitor publish an assessment.
                monitor_handle.send_request(MonitorRequest::ReadEarlierRuns(Id::default()));
                continue;
            };
            let has_summaries =
                assessment.processes.iter().all(|process_view| process_view.process.summaries.is_some());
            if assessment.is_connected()
                && assessment.snapshot.sources.iter().all(is_current)
                && assessment.snapshot.operational_state.lifecycle.is_some()
                && assessment.lifecycle_changes.is_empty()
                && (has_summaries || has_fault)
                && is_expected(&assessment)
            {
                can_poll.store(false, SeqCst);
                return assessment;
            }
            latest_assessment = Some(assessment);
        }
        latest_assessment.unwrap()
    }

    /// Executes `request` on `subject_ref`, unless there is nothing to do.
    pub fn execute_action(&self, assessment: &Assessment, subject_ref: SubjectRef, request: &ActionRequest) {
        let plan = match build_plan(assessment, subject_ref, request) {
            Err(ActionRejection::NothingToDo(_)) => return,
            plan_result => plan_result.unwrap(),
        };
        let confirmation = Confirmation { reason: Some("simulation".into()), confirmation_text: None };
        let action_result = execute_plan(&plan, &confirmation, assessment, &self.connector);
        assert_eq!(action_result.outcome, ActionOutcome::Done, "{}", action_result.detail);
    }
}
