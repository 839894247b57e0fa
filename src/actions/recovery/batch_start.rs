//! Journals a confirmed batch, starts its detached runner, and follows it through the journal.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use chrono::SubsecRound;

use super::batch_job::{BATCH_RUNNER_COMMAND, BatchJob, PlannedLoad, SettingsSource};
use super::recovery_order::OrderedLoad;
use crate::actions::action::ActionPlan;
use crate::actions::action_batch::ActionBatch;
use crate::actions::execution::ActionResult;
use crate::actions::guards::{Confirmation, require_writable_session};
use crate::actions::journal::open_journal;
use crate::actions::runner::{poll_load_entry, spawn_detached_process};
use crate::assess::Assessment;
use crate::config::Settings;
use crate::db::Connector;
use crate::domain::{
    ActionKind, ActionOutcome, BatchLoad, BatchRecord, BatchStatus, JournalEntry, JournalPayload, format_count,
    format_list, format_load_entry_id, generate_unique_id,
};
use crate::store::{JournalView, StateStore};

/// Short enough to type. An ID that the journal already has makes the insert fail.
const BATCH_ID_LENGTH: usize = 8;
const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);

fn build_batch_entry(batch: &ActionBatch, confirmation: &Confirmation, assessment: &Assessment) -> JournalEntry {
    let build_load = |plan: &ActionPlan| {
        let ([job, step], status) = (plan.request.get_job_and_step(), assessment.find_loader(plan.subject_ref));
        BatchLoad {
            name: plan.subject_name.clone(),
            row_id: status.and_then(|status| status.loader.key.id.clone()),
            job,
            step,
        }
    };
    // The journal stores times in milliseconds.
    let created_at = assessment.clock.now.trunc_subsecs(3);
    let record = BatchRecord {
        concurrency: batch.concurrency,
        confirmed_at: batch.recovery_order.as_ref().and_then(|order| order.resumed_at).unwrap_or(created_at),
        loads: batch.plans.iter().map(build_load).collect(),
    };
    let names = Vec::from_iter(record.loads.iter().map(|load| &load.name));
    let id = generate_unique_id()[..BATCH_ID_LENGTH].to_string();
    JournalEntry {
        action: ActionKind::Batch,
        subject: format!("batch {id}"),
        description: format!("retrigger {}: {}", format_count(names.len(), "load"), format_list(&names, 5)),
        payload: Some(JournalPayload::Batch(Box::new(record))),
        id,
        ..batch.plans[0].build_journal_entry(confirmation, assessment)
    }
}

/// Journals all of `batch` and starts its runner. The result's `entry_id` is the ID of the batch.
pub fn start_detached_batch(
    batch: &ActionBatch,
    confirmation: &Confirmation,
    assessment: &Assessment,
    connector: &Connector,
) -> ActionResult {
    let settings = &*assessment.settings;
    let start_batch = || {
        require_writable_session(settings)?;
        batch.validate_confirmation(settings, confirmation)?;
        let batch_entry = build_batch_entry(batch, confirmation, assessment);
        let build_entry = |(index, plan): (usize, &ActionPlan)| JournalEntry {
            id: format_load_entry_id(&batch_entry.id, index),
            outcome: ActionOutcome::Queued,
            detail: format!("it waits for its turn in batch {}", batch_entry.id),
            ..plan.build_journal_entry(confirmation, assessment)
        };
        let mut store = open_journal(&settings.state_directory, &settings.address, connector)?;
        let _batch_lock = store
            .begin_batch(&batch_entry, batch.plans.iter().enumerate().map(build_entry).collect())
            .context("it could not be journaled")?;
        let build_load = |(plan, load): (&ActionPlan, &OrderedLoad)| PlannedLoad {
            comparison_key: plan.comparison_key,
            prerequisite_indexes: load.prerequisite_indexes.clone(),
            awaited_runs: load.awaited_runs.clone(),
            awaited_entry_ids: load.awaited_entries.iter().map(|entry| entry.id.clone()).collect(),
        };
        let loads = batch
            .plans
            .iter()
            .zip(batch.recovery_order.iter().flat_map(|order| &order.loads))
            .map(build_load)
            .collect();
        let job = BatchJob { batch_id: batch_entry.id, settings: SettingsSource::from_settings(settings), loads };
        let passed_variables = settings.retrigger_rules.iter().flat_map(|rule| rule.passed_variables.clone()).collect();
        let runner_thread = spawn_detached_process(BATCH_RUNNER_COMMAND, &job, settings, passed_variables)?;
        anyhow::Ok(poll_load_entry(&mut store, &job.batch_id, |entry| {
            entry.outcome == ActionOutcome::Running || runner_thread.is_finished()
        }))
    };
    start_batch()
        .unwrap_or_else(|error| ActionResult::new(ActionOutcome::Refused, format!("nothing was started: {error:#}")))
}

/// Reads the progress of a batch that this account started.
pub struct BatchFollower {
    batch_id: String,
    store: StateStore,
    journal_view: JournalView,
}

impl BatchFollower {
    pub fn open_batch(settings: &Settings, batch_id: &str) -> Result<Self> {
        let store = StateStore::open_store(&settings.state_directory, Some(&settings.address))?;
        Ok(Self { batch_id: batch_id.into(), store, journal_view: JournalView::default() })
    }

    /// Blocks until the journal has changed or `should_stop_waiting` returns true.
    pub fn wait_for_change(&mut self, should_stop_waiting: impl Fn() -> bool) -> Result<BatchStatus<'_>> {
        let previous_entries = self.journal_view.entries.clone();
        self.journal_view.refresh_entries(&mut self.store)?;
        while Arc::ptr_eq(&previous_entries, &self.journal_view.entries) && !should_stop_waiting() {
            thread::sleep(FOLLOW_INTERVAL);
            self.journal_view.refresh_entries(&mut self.store)?;
        }
        let mut batches = BatchStatus::list_batches(&self.journal_view.entries, |entry| entry.id == self.batch_id);
        batches.pop().with_context(|| format!("the journal no longer has batch {}", self.batch_id))
    }

    /// Journals the cancellation of the loads that have not started.
    pub fn cancel_batch(&mut self) -> Result<()> {
        let batch_entry = self.store.read_entry(&self.batch_id)?;
        let entry = JournalEntry {
            id: generate_unique_id(),
            action: ActionKind::CancelBatch,
            description: "cancel the loads that have not started".into(),
            outcome: ActionOutcome::Done,
            detail: "the command that started the batch was interrupted".into(),
            payload: Some(JournalPayload::CancelBatch(self.batch_id.clone())),
            reason: None,
            ..batch_entry
        };
        self.store.add_entries([entry].into_iter())
    }
}
