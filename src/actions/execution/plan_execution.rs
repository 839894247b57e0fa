//! Journals and executes one confirmed plan.

use anyhow::Result;

use super::action_result::ActionResult;
use super::operation::{EditCache, ExecutionContext};
use crate::actions::action::ActionPlan;
use crate::actions::guards::Confirmation;
use crate::actions::journal::open_journal;
use crate::assess::Assessment;
use crate::config::{Settings, get_operator_identity};
use crate::db::{self, Connector};
use crate::domain::{ActionOutcome, JournalEntry, generate_unique_id};
use crate::store::StateStore;

impl ActionPlan {
    /// Builds the journal entry that is written before the plan is executed.
    pub fn build_journal_entry(&self, confirmation: &Confirmation, assessment: &Assessment) -> JournalEntry {
        let ((old_value, new_value), [user, host]) = (self.value_change.clone().unzip(), get_operator_identity());
        JournalEntry {
            id: generate_unique_id(),
            created_at: assessment.clock.now,
            user,
            host,
            server_name: assessment.settings.name.clone(),
            action: self.request.get_kind(),
            subject: self.subject_name.clone(),
            description: self.description.clone(),
            reason: confirmation.get_reason().map(String::from),
            outcome: ActionOutcome::Requested,
            detail: String::new(),
            output: None,
            payload: self.payload.clone(),
            old_value,
            new_value,
        }
    }
}

/// Revalidates a confirmed `plan` against the latest `assessment` and executes it. Blocks.
pub fn execute_plan(
    plan: &ActionPlan,
    confirmation: &Confirmation,
    assessment: &Assessment,
    connector: &Connector,
) -> ActionResult {
    match confirmation.validate_text(&plan.subject_name, &assessment.settings) {
        Ok(()) => {
            execute_with_connections(&mut BatchConnections::default(), plan, None, confirmation, assessment, connector)
        }
        Err(rejection) => ActionResult::new(ActionOutcome::Refused, rejection.to_string()),
    }
}

/// The connections and cached data that a batch reuses across its plans.
#[derive(Default)]
pub struct BatchConnections {
    pub journal: Option<StateStore>,
    edit_cache: EditCache,
}

/// `queued_entry_id` is the entry that a batch has already written for `plan`.
pub fn execute_with_connections(
    BatchConnections { journal, edit_cache }: &mut BatchConnections,
    plan: &ActionPlan,
    queued_entry_id: Option<&str>,
    confirmation: &Confirmation,
    assessment: &Assessment,
    connector: &Connector,
) -> ActionResult {
    let settings: &Settings = &assessment.settings;
    let validate_reason = |plan: ActionPlan| plan.require_reason(confirmation).map(|()| plan);
    let plan = match plan.revalidate_plan(assessment).and_then(validate_reason) {
        Ok(plan) => plan,
        Err(rejection) => return ActionResult::new(ActionOutcome::Refused, rejection.to_string()),
    };
    let mut entry = plan.build_journal_entry(confirmation, assessment);
    entry.id = queued_entry_id.map_or(entry.id, String::from);
    let is_login_or_database_error = |error: &anyhow::Error| error.downcast_ref().is_some_and(db::Error::is_disconnect);
    let open_result = match journal
        .take()
        .map_or_else(|| open_journal(&settings.state_directory, &settings.address, connector), Ok)
    {
        // A journal-only action needs no server, and its entry is shared later.
        Err(error) if plan.operation.is_none() && is_login_or_database_error(&error) => {
            StateStore::open_store(&settings.state_directory, Some(&settings.address))
        }
        open_result => open_result,
    };
    // A journal-only action in a local journal is written once, with the outcome `Done`.
    let mut begin_entry = |store: &mut StateStore| {
        if plan.operation.is_some() || store.is_shared() {
            return store.begin_entry(&entry).map(Some);
        }
        entry.outcome = ActionOutcome::Done;
        entry.detail = format!("{} for this account only; `etltop schema state` shares it", plan.detail_prefix);
        store.add_entries([entry.clone()].into_iter()).map(|()| None)
    };
    let (_entry_lock, store) = match open_result.and_then(|mut store| Ok((begin_entry(&mut store)?, store))) {
        Ok((entry_lock, store)) => (entry_lock, journal.insert(store)),
        Err(error) => {
            let detail = format!("nothing was done, because it could not be journaled: {error:#}");
            return ActionResult { should_halt_batch: true, ..ActionResult::new(ActionOutcome::Refused, detail) };
        }
    };
    let context = ExecutionContext { settings, connector, journal: store, entry: &entry, edit_cache };
    let mut action_result = match &plan.operation {
        Some(operation) => operation.execute_operation(context),
        None if store.is_shared() => {
            ActionResult::new(ActionOutcome::Done, format!("{} for the whole team", plan.detail_prefix))
        }
        None => return ActionResult { entry_id: Some(entry.id), ..ActionResult::new(entry.outcome, entry.detail) },
    };
    // A detached runner updates its entry itself.
    if action_result.entry_id.is_some() {
        return action_result;
    }
    let record_result =
        action_result.new_value.iter().try_for_each(|new_value| store.set_new_value(&entry.id, new_value));
    if let Err(error) = record_result.and_then(|()| {
        store.record_outcome(&entry.id, action_result.outcome, &action_result.detail, action_result.output.as_deref())
    }) {
        action_result.detail =
            format!("{}; but the journal could not record the outcome: {error:#}", action_result.detail);
    }
    ActionResult { entry_id: Some(entry.id), ..action_result }
}

/// Journals the `plans` that were never started, so that the next shift can see what remains.
pub fn record_cancelled_plans(
    plans: &[ActionPlan],
    confirmation: &Confirmation,
    assessment: &Assessment,
) -> Result<()> {
    let settings = &assessment.settings;
    // Written locally, because a server outage may be the cause. The entries are shared later.
    let mut store = StateStore::open_store(&settings.state_directory, Some(&settings.address))?;
    let build_cancelled_entry = |plan: &ActionPlan| JournalEntry {
        outcome: ActionOutcome::Cancelled,
        detail: "its batch was cancelled before it started".into(),
        ..plan.build_journal_entry(confirmation, assessment)
    };
    store.add_entries(plans.iter().map(build_cancelled_entry))
}
