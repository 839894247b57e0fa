//! Executes a confirmed batch of edits or mails, or the steps of a catch-up. `recovery` runs a batch of retriggers.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::action_result::ActionResult;
use super::batch_progress::BatchProgress;
use super::plan_execution::{BatchConnections, execute_with_connections, record_cancelled_plans};
use crate::actions::action::{ActionPlan, StepContext};
use crate::actions::action_batch::ActionBatch;
use crate::actions::action_rejection::PlanResult;
use crate::actions::guards::Confirmation;
use crate::actions::runner::poll_load_entry;
use crate::assess::Assessment;
use crate::db::Connector;
use crate::domain::ActionOutcome;

/// Executes the plans of `batch` in order. Each plan is revalidated against
/// `get_latest_assessment` immediately before it starts. Blocks.
pub fn run_batch(
    batch: &ActionBatch,
    confirmation: &Confirmation,
    get_latest_assessment: &(dyn Fn() -> Arc<Assessment> + Sync),
    connector: &Connector,
    progress: &BatchProgress,
    handle_result: &(dyn Fn(&ActionPlan, ActionResult) + Sync),
) -> PlanResult<()> {
    batch.validate_confirmation(&get_latest_assessment().settings, confirmation)?;
    let execute_plan_and_wait = |connections: &mut BatchConnections, plan: &ActionPlan, assessment: &Assessment| {
        let mut action_result = execute_with_connections(connections, plan, None, confirmation, assessment, connector);
        if let (ActionOutcome::Running, Some(entry_id), Some(store)) =
            (action_result.outcome, action_result.entry_id.clone(), &mut connections.journal)
        {
            handle_result(plan, action_result);
            action_result = poll_load_entry(store, &entry_id, |_| progress.is_abandoned.load(SeqCst));
        }
        // `Accepted` means that the end of the load cannot be detected.
        if action_result.should_halt_batch
            || plan.request.get_definition().starts_load && action_result.outcome == ActionOutcome::Accepted
        {
            progress.cancel_remaining();
        }
        let outcome = action_result.outcome;
        if outcome.is_final() {
            progress.failed_count.fetch_add(outcome.is_unsuccessful().into(), SeqCst);
            progress.ended_count.fetch_add(1, SeqCst);
            handle_result(plan, action_result);
        }
        outcome
    };
    if let [plan] = &batch.plans[..]
        && let Some(run_steps) = plan.request.get_step_runner()
    {
        plan.revalidate_plan(&get_latest_assessment())?;
        let mut connections = BatchConnections::default();
        let execute_step = &mut |step_plan: &ActionPlan, assessment: &Assessment| {
            execute_plan_and_wait(&mut connections, step_plan, assessment)
        };
        if let Err(rejection) = run_steps(plan, StepContext { get_latest_assessment, progress, execute_step }) {
            handle_result(plan, ActionResult::new(ActionOutcome::Refused, rejection.to_string()));
            progress.cancel_remaining();
        }
        return Ok(());
    }
    let mut connections = BatchConnections::default();
    while progress.has_pending_runs()
        && let Some(plan) = batch.plans.get(progress.claim_next_index())
    {
        execute_plan_and_wait(&mut connections, plan, &get_latest_assessment());
    }
    let remaining_plans = batch.plans.get(progress.started_count.load(SeqCst)..).unwrap_or_default();
    if let Some(first_plan) = remaining_plans.first()
        && let Err(error) = record_cancelled_plans(remaining_plans, confirmation, &get_latest_assessment())
    {
        let detail = format!("this and the remaining actions could not be journaled: {error:#}");
        handle_result(first_plan, ActionResult::new(ActionOutcome::Cancelled, detail));
    }
    Ok(())
}
