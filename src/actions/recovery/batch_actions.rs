//! The actions that cancel and resume a batch.

use super::batch_job::find_load_subject;
use crate::actions::action::{Action, ActionPlan, ActionRequest, Selection, TargetExpansion};
use crate::actions::action_definition::{ActionDefinition, TargetScope};
use crate::actions::action_rejection::{ActionRejection, PlanResult, reject_action};
use crate::actions::action_target::ActionTarget;
use crate::actions::comparison_key::ComparisonKey;
use crate::actions::launch::RetriggerAction;
use crate::assess::Assessment;
use crate::config::KeyCommand;
use crate::domain::{ActionKind, ActionOutcome, BatchLoad, BatchStatus, JournalPayload, SubjectRef, Time};

fn find_batch<'a>(assessment: &'a Assessment, batch_id: &str) -> PlanResult<BatchStatus<'a>> {
    let entries = &assessment.snapshot.operational_state.journal_entries;
    let mut batches = BatchStatus::list_batches(entries, |entry| entry.id.eq_ignore_ascii_case(batch_id.trim()));
    Ok(batches.pop().ok_or_else(|| format!("no batch has the id `{batch_id}`; `etltop batches` lists them"))?)
}

#[derive(Debug, Default, clap::Args)]
pub struct CancelBatchAction {
    /// `None` selects the only batch with queued loads.
    #[arg(skip)]
    pub batch_id: Option<String>,
}

impl Action for CancelBatchAction {
    fn get_definition(&self) -> ActionDefinition {
        ActionDefinition {
            target_scope: TargetScope::Server,
            ..ActionDefinition::new(ActionKind::CancelBatch, &[KeyCommand::CancelRemaining], "Cancel a batch on")
        }
    }

    fn apply_selection(&self, selection: Selection) -> Option<ActionRequest> {
        Some(Self { batch_id: Some(selection.batch_id?) }.into())
    }

    fn complete_plan(&self, plan: ActionPlan, assessment: &Assessment, _: &ActionTarget) -> PlanResult<ActionPlan> {
        let mut batches = match &self.batch_id {
            Some(batch_id) => vec![find_batch(assessment, batch_id)?],
            None => BatchStatus::list_batches(&assessment.snapshot.operational_state.journal_entries, |entry| {
                !entry.outcome.is_final()
            }),
        };
        batches.retain(BatchStatus::has_queued_loads);
        let batch = match &batches[..] {
            [] => return Err(ActionRejection::NothingToDo("no load is waiting in a running batch".into())),
            [batch] => batch,
            _ => return reject_action("several batches are running; select one in the journal"),
        };
        let description = "cancel the loads that have not started";
        Ok(ActionPlan {
            subject_name: batch.entry.subject.clone(),
            description: description.into(),
            detail_fields: vec![
                ("Will", format!("{description}; running loads continue")),
                ("Batch", format!("{}, {}", batch.entry.description, batch.entry.format_attribution(assessment.clock))),
                ("Progress", batch.format_summary()),
            ],
            payload: Some(JournalPayload::CancelBatch(batch.entry.id.clone())),
            comparison_key: ComparisonKey::new(&batch.entry.id),
            detail_prefix: "its runner starts no further load; the cancellation is journaled".into(),
            ..plan
        })
    }
}

/// Plans the loads of a batch that no retrigger has started since its confirmation.
#[derive(Debug)]
pub struct ResumeBatchAction {
    pub batch_id: String,
}

/// Returns the request for `load`, or the reason why it is not started again.
fn plan_remaining_load(
    assessment: &Assessment,
    subject_ref: SubjectRef,
    load: &BatchLoad,
    confirmed_at: Time,
) -> PlanResult<ActionRequest> {
    let overrides = assessment.get_overrides(&load.name);
    if overrides.is_some_and(|overrides| overrides.is_queued) {
        return reject_action("it is queued in a running batch");
    }
    let Some(entry) = overrides
        .and_then(|overrides| overrides.last_retrigger.as_ref())
        .filter(|entry| entry.created_at >= confirmed_at)
    else {
        return Ok(RetriggerAction::from_batch_load(load).into());
    };
    let last_load_at = assessment.find_loader(subject_ref).and_then(|status| status.loader.last_load_at);
    let is_repaired = last_load_at > Some(entry.created_at)
        && !assessment.list_problems(subject_ref).iter().any(|problem| problem.breaks_downstream());
    let reason = format!("{} was started already ({})", load.name, entry.outcome.get_label());
    if is_repaired || matches!(entry.outcome, ActionOutcome::Running | ActionOutcome::Loaded | ActionOutcome::Done) {
        Err(ActionRejection::NothingToDo(reason))
    } else {
        reject_action(format!("{reason}; retrigger it yourself, then resume"))
    }
}

impl Action for ResumeBatchAction {
    fn get_definition(&self) -> ActionDefinition {
        ActionDefinition {
            target_scope: TargetScope::Server,
            starts_load: true,
            ..ActionDefinition::new(ActionKind::Retrigger, &[], "Resume a batch on")
        }
    }

    fn expand_targets(&self, assessment: &Assessment, _: &[SubjectRef]) -> PlanResult<Option<TargetExpansion>> {
        let BatchStatus { entry, record, .. } = find_batch(assessment, &self.batch_id)?;
        if !entry.outcome.is_final() {
            return reject_action(format!("{} is still running", entry.subject));
        }
        let plan_load = |load: &BatchLoad| match find_load_subject(assessment, load) {
            Ok(subject_ref) => (subject_ref, plan_remaining_load(assessment, subject_ref, load, record.confirmed_at)),
            Err(rejection) => (assessment.get_server_ref(), Err(rejection)),
        };
        Ok(Some(TargetExpansion {
            targets: record.loads.iter().map(plan_load).collect(),
            resumed_record: Some(record.clone()),
        }))
    }

    fn complete_plan(&self, _: ActionPlan, _: &Assessment, _: &ActionTarget) -> PlanResult<ActionPlan> {
        reject_action("a batch is resumed through the plans of its loads")
    }
}
