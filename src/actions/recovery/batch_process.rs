//! The detached process that starts the loads of a batch in dependency order. It has no controlling terminal, so it
//! survives the console's exit and a dropped connection.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::batch_job::{BatchJob, PlannedLoad, find_load_subject};
use crate::actions::action::build_plan;
use crate::actions::action_rejection::{ActionRejection, PlanResult};
use crate::actions::action_target::find_subject_by_name;
use crate::actions::execution::{ActionResult, BatchConnections, execute_with_connections};
use crate::actions::guards::Confirmation;
use crate::actions::journal::open_journal;
use crate::actions::launch::{RetriggerAction, can_hide_running_loads};
use crate::actions::runner::LockRenewer;
use crate::assess::{Assessment, assess_snapshot};
use crate::config::Settings;
use crate::db::{self, Connector};
use crate::domain::{
    ActionOutcome, BatchRecord, JournalEntry, JournalPayload, RunState, SubjectRef, Time, format_load_entry_id,
};
use crate::monitor::SnapshotReader;
use crate::platform;
use crate::store::{StateStore, build_acquire_entry_lock_query};

const LOAD_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// While no load can start, the server and the shared journal are read at this interval.
const IDLE_READ_INTERVAL: Duration = Duration::from_secs(1);
const PAUSE_DETAIL: &str = "paused until every source can be read";

#[derive(Clone, Copy, PartialEq, Eq)]
enum LoadState {
    Queued,
    /// Someone else has started the load, and the batch waits for its end.
    Followed,
    Running,
    Loaded,
    /// It failed, or was not started.
    NotLoaded,
}

enum Decision {
    Wait,
    Follow,
    Start(SubjectRef),
    /// The load is not started, and its entry gets this outcome and detail.
    Finish(ActionOutcome, String),
}

struct BatchRunner {
    entry: JournalEntry,
    record: BatchRecord,
    loads: Vec<PlannedLoad>,
    states: Vec<LoadState>,
    settings: Arc<Settings>,
    connector: Connector,
    store: StateStore,
    connections: BatchConnections,
    /// Why the remaining loads are cancelled.
    cancellation_reason: Option<String>,
    first_failure: Option<String>,
}

pub fn run_detached_batch() -> Result<()> {
    platform::detach_from_terminal()?;
    let job: BatchJob = serde_json::from_reader(std::io::stdin().lock())?;
    let address = job.settings.database.to_address();
    let (connector, state_directory) = (db::build_connector(&address), &job.settings.state_directory);
    let prepare_runner =
        || anyhow::Ok((job.settings.resolve_settings()?, open_journal(state_directory, &address, &connector)?));
    let (settings, mut store) = prepare_runner().or_else(|error| {
        let detail = format!("nothing was started: {error:#}");
        StateStore::open_store(state_directory, Some(&address))?.record_outcome(
            &job.batch_id,
            ActionOutcome::Failed,
            &detail,
            None,
        )?;
        Err(error)
    })?;
    let _batch_lock = store.acquire_entry_lock(&job.batch_id)?;
    let _lock_renewer = store
        .is_shared()
        .then(|| LockRenewer::start_renewal(&address, vec![build_acquire_entry_lock_query(&job.batch_id)]));
    let entry = store.read_entry(&job.batch_id)?;
    let Some(JournalPayload::Batch(record)) = entry.payload.clone() else { bail!("entry {} is not a batch", entry.id) };
    BatchRunner {
        states: vec![LoadState::Queued; job.loads.len()],
        loads: job.loads,
        record: *record,
        settings: Arc::new(settings),
        connections: BatchConnections::default(),
        cancellation_reason: None,
        first_failure: None,
        entry,
        connector,
        store,
    }
    .run_batch()
}

/// Returns true if a load of `subject_ref` that began at `start_time` read the latest load of each direct upstream.
fn has_current_input(assessment: &Assessment, subject_ref: SubjectRef, start_time: Time) -> bool {
    let node_index = assessment.find_node_index(subject_ref);
    node_index.into_iter().flat_map(|index| &assessment.get_complete_dag().upstream_edges[index]).all(|edge| {
        let last_load = assessment.loaders.get(edge.node_index).and_then(|status| assessment.find_last_load(status));
        last_load.is_none_or(|load| load.is_input_at(start_time, edge.origin))
    })
}

/// Returns the start of the run or the retrigger of `subject_ref` that is in progress.
fn find_active_start(assessment: &Assessment, subject_ref: SubjectRef) -> Option<Time> {
    let overrides = assessment.get_overrides(assessment.get_subject_name(subject_ref));
    let retrigger = overrides
        .filter(|overrides| overrides.has_pending_retrigger())
        .and_then(|overrides| overrides.last_retrigger.as_ref());
    let run_view = assessment.find_active_run(subject_ref);
    run_view.map(|run_view| run_view.get_run().started_at).or(retrigger.map(|entry| entry.created_at))
}

impl BatchRunner {
    fn run_batch(mut self) -> Result<()> {
        self.record_progress("");
        let (mut reader, mut read_at) = (SnapshotReader::new(&self.settings, &self.connector), None::<Instant>);
        let (settings, mut needs_live_rows) = (self.settings.clone(), true);
        // A deleted state directory, such as the demo's, ends the batch.
        while settings.state_directory.exists() {
            needs_live_rows |= self.collect_ended_loads();
            let has_pending_loads = self.list_pending_indexes().next().is_some();
            if !has_pending_loads && !self.states.contains(&LoadState::Running) {
                return self.finish_batch();
            } else if !has_pending_loads
                || !needs_live_rows && read_at.is_some_and(|time| time.elapsed() < IDLE_READ_INTERVAL)
            {
                thread::sleep(LOAD_POLL_INTERVAL);
                continue;
            }
            let snapshot = if needs_live_rows { reader.read_live_snapshot() } else { reader.read_snapshot() };
            let now = snapshot.clock.now;
            needs_live_rows = self.advance_loads(&assess_snapshot(snapshot, &settings, now), needs_live_rows);
            read_at = Some(Instant::now());
        }
        Ok(())
    }

    fn list_pending_indexes(&self) -> impl Iterator<Item = usize> {
        (0..self.states.len()).filter(|index| matches!(self.states[*index], LoadState::Queued | LoadState::Followed))
    }

    /// Updates the state of each load whose runner has ended. Returns true if there was one.
    fn collect_ended_loads(&mut self) -> bool {
        let mut has_changed = false;
        for index in 0..self.states.len() {
            if self.states[index] == LoadState::Running {
                // An unreadable journal leaves the load running, so that nothing that depends on it starts.
                if let Ok(entry) = self.store.read_entry(&format_load_entry_id(&self.entry.id, index))
                    && entry.outcome.is_final()
                {
                    self.set_outcome(index, entry.outcome, &entry.detail);
                    has_changed = true;
                }
            }
        }
        has_changed
    }

    fn set_outcome(&mut self, index: usize, outcome: ActionOutcome, detail: &str) {
        let name = &self.record.loads[index].name;
        self.states[index] = match outcome {
            ActionOutcome::Loaded | ActionOutcome::Done => LoadState::Loaded,
            ActionOutcome::Requested | ActionOutcome::Running => LoadState::Running,
            _ => LoadState::NotLoaded,
        };
        if outcome == ActionOutcome::Accepted {
            self.cancellation_reason.get_or_insert_with(|| format!("the end of {name} cannot be detected"));
        } else if outcome.is_unsuccessful() {
            self.first_failure.get_or_insert_with(|| format!("{name}: {}: {detail}", outcome.get_label()));
        }
    }

    /// Journals the end of a load that was not started. The local journal is written even if the shared one fails.
    fn finish_load(&mut self, index: usize, outcome: ActionOutcome, detail: &str) {
        _ = self.store.record_outcome(&format_load_entry_id(&self.entry.id, index), outcome, detail, None);
        self.set_outcome(index, outcome, detail);
    }

    fn record_progress(&mut self, detail: &str) {
        if (self.entry.outcome, self.entry.detail.as_str()) != (ActionOutcome::Running, detail) {
            (self.entry.outcome, self.entry.detail) = (ActionOutcome::Running, detail.into());
            _ = self.store.record_outcome(&self.entry.id, ActionOutcome::Running, detail, None);
        }
    }

    fn finish_batch(mut self) -> Result<()> {
        let loaded_count = self.states.iter().filter(|state| **state == LoadState::Loaded).count();
        let count_text = format!("{loaded_count} of {} loaded", self.states.len());
        let (outcome, detail) = match (self.first_failure, self.cancellation_reason) {
            _ if loaded_count == self.states.len() => (ActionOutcome::Done, count_text),
            (None, Some(reason)) => (ActionOutcome::Cancelled, format!("{count_text}; {reason}")),
            (failure, _) => (ActionOutcome::Failed, count_text + &failure.map_or_default(|text| format!("; {text}"))),
        };
        self.store.record_outcome(&self.entry.id, outcome, &detail, None)
    }

    /// Applies the decision for each pending load. Only rows that were just read, which `is_live_read` states, can
    /// start a load, and only one. Returns true if live rows are needed at once.
    fn advance_loads(&mut self, assessment: &Assessment, is_live_read: bool) -> bool {
        let is_cancellation = |entry: &&Arc<JournalEntry>| {
            matches!(&entry.payload, Some(JournalPayload::CancelBatch(id)) if *id == self.entry.id)
                && !entry.outcome.is_not_started()
        };
        if let Some(entry) = assessment.snapshot.operational_state.journal_entries.iter().find(is_cancellation) {
            self.cancellation_reason.get_or_insert_with(|| format!("cancelled by {}", entry.user));
        }
        // The batch's own loads can lock the log tables. It pauses, so that its other loads are not refused.
        let is_paused =
            assessment.snapshot.sources.iter().any(can_hide_running_loads) && self.cancellation_reason.is_none();
        self.record_progress(if is_paused { PAUSE_DETAIL } else { "" });
        for index in Vec::from_iter(self.list_pending_indexes().filter(|_| !is_paused)) {
            match self.decide_load(index, assessment) {
                Decision::Wait => {}
                _ if !is_live_read => return true,
                Decision::Follow => self.states[index] = LoadState::Followed,
                Decision::Finish(outcome, detail) => self.finish_load(index, outcome, &detail),
                Decision::Start(subject_ref) => {
                    self.start_load(index, subject_ref, assessment);
                    return true;
                }
            }
        }
        false
    }

    /// Returns the decision that the upstream loads of the load at `index` force, if they do not let it start.
    fn check_prerequisites(&self, index: usize, assessment: &Assessment) -> Option<Decision> {
        let skip_load = |name: &str| {
            Some(Decision::Finish(ActionOutcome::Skipped, format!("it depends on {name}, which did not load")))
        };
        let PlannedLoad { prerequisite_indexes, awaited_entry_ids, awaited_runs, .. } = &self.loads[index];
        if let Some(index) = prerequisite_indexes.iter().find(|index| self.states[**index] == LoadState::NotLoaded) {
            return skip_load(&self.record.loads[*index].name);
        } else if prerequisite_indexes.iter().any(|index| self.states[*index] != LoadState::Loaded)
            || !self.has_free_slot()
        {
            return Some(Decision::Wait);
        }
        let journal_entries = &assessment.snapshot.operational_state.journal_entries;
        for entry in awaited_entry_ids.iter().filter_map(|id| journal_entries.iter().find(|entry| entry.id == *id)) {
            match entry.outcome {
                ActionOutcome::Loaded | ActionOutcome::Done => {}
                outcome if outcome.is_final() => return skip_load(&entry.subject),
                _ => return Some(Decision::Wait),
            }
        }
        for (name, started_at) in awaited_runs {
            let subject_ref = find_subject_by_name(assessment, name).ok();
            match subject_ref.and_then(|subject_ref| assessment.find_last_run(subject_ref)) {
                // A load that runs continuously has finished the awaited run.
                Some(run_view) if run_view.state == RunState::Running => {
                    if run_view.get_run().started_at <= self.entry.created_at {
                        return Some(Decision::Wait);
                    }
                }
                // An earlier run is the last one only if the awaited rows were deleted.
                Some(run_view) if run_view.state.has_loaded() && run_view.get_run().started_at >= *started_at => {}
                _ => return skip_load(name),
            }
        }
        // A launch can succeed although the run that it began has failed, or has not ended.
        for load in prerequisite_indexes.iter().map(|index| &self.record.loads[*index]) {
            let run_view =
                find_load_subject(assessment, load).ok().and_then(|subject_ref| assessment.find_last_run(subject_ref));
            match run_view.filter(|run_view| run_view.get_run().last_activity_at >= self.entry.created_at) {
                Some(run_view) if run_view.state <= RunState::Incomplete => return skip_load(&load.name),
                Some(run_view) if run_view.get_run().is_open || !run_view.get_missing_steps().is_empty() => {
                    return Some(Decision::Wait);
                }
                _ => {}
            }
        }
        None
    }

    fn has_free_slot(&self) -> bool {
        self.states.iter().filter(|state| **state == LoadState::Running).count() < self.record.concurrency
    }

    fn decide_load(&self, index: usize, assessment: &Assessment) -> Decision {
        if let Some(reason) = &self.cancellation_reason {
            return Decision::Finish(ActionOutcome::Cancelled, format!("its batch ended before it started: {reason}"));
        } else if let Some(decision) = self.check_prerequisites(index, assessment) {
            return decision;
        }
        let subject_ref = match find_load_subject(assessment, &self.record.loads[index]) {
            Ok(subject_ref) => subject_ref,
            Err(rejection) => return Decision::Finish(ActionOutcome::Refused, rejection.to_string()),
        };
        let is_followed = self.states[index] == LoadState::Followed;
        if let Some(start_time) = find_active_start(assessment, subject_ref) {
            let is_in_chain = || {
                !self.loads[index].prerequisite_indexes.is_empty()
                    || self.loads.iter().any(|load| load.prerequisite_indexes.contains(&index))
            };
            return match is_followed {
                true => Decision::Wait,
                // Its upstream load may start it, as an Agent job starts the next one.
                false if is_in_chain() && has_current_input(assessment, subject_ref, start_time) => Decision::Follow,
                false => Decision::Finish(ActionOutcome::Refused, "it is running; something else started it".into()),
            };
        }
        let last_load = assessment.find_loader(subject_ref).and_then(|status| assessment.find_last_load(status));
        let has_loaded = last_load.is_some_and(|load| {
            load.ended_at > self.record.confirmed_at && has_current_input(assessment, subject_ref, load.started_at)
        });
        if has_loaded && !assessment.list_problems(subject_ref).iter().any(|problem| problem.is_bad_input()) {
            Decision::Finish(ActionOutcome::Done, "not started again: it has loaded since the confirmation".into())
        } else if is_followed {
            Decision::Finish(ActionOutcome::Refused, "something else started it, and that run did not load".into())
        } else {
            Decision::Start(subject_ref)
        }
    }

    fn start_load(&mut self, index: usize, subject_ref: SubjectRef, assessment: &Assessment) {
        let (load, entry_id) = (&self.record.loads[index], format_load_entry_id(&self.entry.id, index));
        let confirmation = Confirmation { reason: self.entry.reason.clone(), confirmation_text: None };
        let mut execute_load = || -> PlanResult<ActionResult> {
            let plan = build_plan(assessment, subject_ref, &RetriggerAction::from_batch_load(load).into())?;
            if plan.comparison_key != self.loads[index].comparison_key {
                return Err(ActionRejection::PlanChanged { subject: plan.subject_name });
            }
            Ok(execute_with_connections(
                &mut self.connections,
                &plan,
                Some(&entry_id),
                &confirmation,
                assessment,
                &self.connector,
            ))
        };
        let result =
            execute_load().unwrap_or_else(|rejection| ActionResult::new(ActionOutcome::Refused, rejection.to_string()));
        if result.should_halt_batch {
            self.cancellation_reason.get_or_insert_with(|| result.detail.clone());
        }
        if result.entry_id.is_some() {
            self.set_outcome(index, result.outcome, &result.detail)
        } else {
            self.finish_load(index, result.outcome, &result.detail)
        }
    }
}
