//! The action that suppresses problems until they are resolved.

use crate::actions::action::{Action, ActionPlan, ActionRequest, Selection};
use crate::actions::action_definition::ActionDefinition;
use crate::actions::action_rejection::{ActionRejection, PlanResult, reject_action};
use crate::actions::action_target::ActionTarget;
use crate::actions::comparison_key::ComparisonKey;
use crate::actions::guards::list_unshared_journal_warnings;
use crate::assess::{Assessment, compute_fingerprint_at};
use crate::config::KeyCommand;
use crate::domain::{ActionKind, Id, JournalPayload, ProblemKind, format_count};

/// Acknowledge one problem (by id) or all problems of a loader, suppressing them until resolved
#[derive(Debug, Default, clap::Args)]
pub struct AckAction {
    // If empty, all problems of the target are acknowledged.
    #[arg(skip)]
    problem_ids: Vec<Id>,
}

impl Action for AckAction {
    fn get_definition(&self) -> ActionDefinition {
        ActionDefinition {
            examples: &["ack 'Vendor A' --reason 'ticket 4711'"],
            ..ActionDefinition::new(ActionKind::Ack, &[KeyCommand::Acknowledge], "Acknowledge")
        }
    }

    fn apply_selection(&self, selection: Selection) -> Option<ActionRequest> {
        Some(Self { problem_ids: selection.problem_ids }.into())
    }

    fn complete_plan(&self, plan: ActionPlan, assessment: &Assessment, _: &ActionTarget) -> PlanResult<ActionPlan> {
        let mut problems = assessment.list_problems(plan.subject_ref);
        problems.retain(|problem| self.problem_ids.is_empty() || self.problem_ids.contains(&problem.id));
        if problems.iter().any(|problem| problem.kind == ProblemKind::Source) {
            return reject_action(
                "a source that cannot be read cannot be acknowledged: the state of its loads is unknown",
            );
        }
        problems.retain(|problem| !problem.is_acknowledged);
        if problems.is_empty() {
            return Err(ActionRejection::NothingToDo(format!("{} has no problem to acknowledge", plan.subject_name)));
        }
        let fingerprints: Vec<_> = problems
            .iter()
            .map(|problem| (problem.kind, compute_fingerprint_at(problem, assessment.clock.now)))
            .collect();
        let kinds_text = problems.iter().map(|problem| problem.kind.get_label()).collect::<Vec<_>>().join(", ");
        let detail_fields = problems
            .iter()
            .map(|problem| ("Problem", format!("{}: {}", problem.kind.get_label(), problem.format_detail())));
        Ok(ActionPlan {
            description: format!("acknowledge {} ({kinds_text})", format_count(problems.len(), "problem")),
            warnings: list_unshared_journal_warnings(assessment, "will go on alerting"),
            detail_fields: detail_fields.chain([("Until", "it is resolved, or has another cause".into())]).collect(),
            payload: Some(JournalPayload::Ack(fingerprints.clone())),
            comparison_key: ComparisonKey::new(fingerprints),
            ..plan
        })
    }
}
