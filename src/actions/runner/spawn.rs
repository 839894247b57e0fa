//! Spawns the detached runner for a load, and polls the journal entry that the runner updates.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::detached_process::spawn_detached_process;
use super::load_runner::{RUNNER_COMMAND, RunnerJob};
use super::load_spec::LoadSpec;
use crate::actions::execution::ActionResult;
use crate::config::Settings;
use crate::domain::{ActionOutcome, JournalEntry};
use crate::store::StateStore;

/// A load that cannot start fails within this period, and must not be reported as started.
const STARTUP_GRACE_PERIOD: Duration = Duration::from_millis(400);

impl LoadSpec {
    /// Spawns a detached runner, and waits until it has started the load or failed.
    /// An error guarantees that the load was not started.
    pub(crate) fn spawn_runner(
        &self,
        settings: &Settings,
        store: &mut StateStore,
        entry_id: &str,
    ) -> Result<ActionResult> {
        let job = RunnerJob::new(settings, self, entry_id);
        let reaper_thread = spawn_detached_process(RUNNER_COMMAND, &job, settings, self.passed_variables.clone())?;
        let mut running_since = None;
        let mut action_result =
            poll_journal_entry(store, entry_id, Duration::from_millis(20), |entry| match entry.outcome {
                ActionOutcome::Running => {
                    running_since.get_or_insert_with(Instant::now).elapsed() >= STARTUP_GRACE_PERIOD
                }
                _ => reaper_thread.is_finished(),
            });
        // The runner may have written its outcome between the last journal read and the exit check.
        if action_result.outcome == ActionOutcome::Requested {
            action_result = poll_journal_entry(store, entry_id, Duration::ZERO, |_| true);
        }
        if action_result.outcome == ActionOutcome::Requested {
            action_result.outcome = ActionOutcome::Unknown;
            action_result.detail = "etltop's runner exited without recording an outcome".into();
        }
        Ok(action_result)
    }
}

/// Blocks until the load of the journal entry `entry_id` has ended.
pub fn wait_for_load(settings: &Settings, entry_id: &str) -> ActionResult {
    let open_result = StateStore::open_store(&settings.state_directory, Some(&settings.address));
    open_result
        .map_or_else(|error| build_poll_failure(&error), |mut store| poll_load_entry(&mut store, entry_id, |_| false))
}

pub fn poll_load_entry(
    store: &mut StateStore,
    entry_id: &str,
    should_stop_polling: impl FnMut(&JournalEntry) -> bool,
) -> ActionResult {
    poll_journal_entry(store, entry_id, Duration::from_millis(200), should_stop_polling)
}

fn build_poll_failure(error: &anyhow::Error) -> ActionResult {
    ActionResult::new(ActionOutcome::Unknown, format!("the load's status cannot be read: {error:#}"))
}

fn poll_journal_entry(
    store: &mut StateStore,
    entry_id: &str,
    poll_interval: Duration,
    mut should_stop_polling: impl FnMut(&JournalEntry) -> bool,
) -> ActionResult {
    let action_result = loop {
        match store.read_entry(entry_id) {
            Ok(entry) if entry.outcome.is_final() || should_stop_polling(&entry) => {
                break ActionResult::new(entry.outcome, entry.detail);
            }
            Ok(_) => thread::sleep(poll_interval),
            Err(error) => break build_poll_failure(&error),
        }
    };
    ActionResult { entry_id: Some(entry_id.into()), ..action_result }
}
