//! The action that mails the state of one target, or a digest of several.

use std::collections::BTreeMap;

use super::handover::HandoverAction;
use super::mail_draft::{MailDraft, format_recipients, list_recipient_fields, resolve_recipients};
use crate::actions::action::{Action, ActionPlan, ActionRequest, FormFields, Selection, TargetRequests};
use crate::actions::action_definition::ActionDefinition;
use crate::actions::action_rejection::{PlanResult, SkippedTargets};
use crate::actions::action_target::ActionTarget;
use crate::assess::Assessment;
use crate::config::KeyCommand;
use crate::domain::{ActionKind, Destination, SubjectRef, format_count};
use crate::present::MessageDocument;

/// Mail a loader's state to its owners; with --match, one digest per owner
#[derive(Debug, Default, clap::Args)]
pub struct AlertAction {
    /// Mail these addresses instead of the owners
    #[arg(long = "to", value_name = "ADDRESS")]
    recipients: Vec<String>,
    // If empty, the mail concerns the plan's target.
    #[arg(skip)]
    digest_targets: Vec<SubjectRef>,
}

impl Action for AlertAction {
    fn get_definition(&self) -> ActionDefinition {
        ActionDefinition {
            examples: &["alert 'Vendor A' --reason 'no file since Monday'", "alert --match '*' --state overdue"],
            responds_to_problem: true,
            sends_mail: true,
            ..ActionDefinition::new(ActionKind::Alert, &[KeyCommand::Alert], "Alert about")
        }
    }

    fn check_target(&self, _: &Assessment, target: &ActionTarget) -> PlanResult<()> {
        target.require_load_target()
    }

    fn apply_selection(&self, selection: Selection) -> Option<ActionRequest> {
        Some(
            HandoverAction { start_time: selection.handover_start_time?, recipients: self.recipients.join(";") }.into(),
        )
    }

    fn list_form_fields(&self, assessment: &Assessment, targets: &[SubjectRef]) -> FormFields {
        list_recipient_fields(assessment, targets)
    }

    fn apply_form_values(&self, values: &[&str]) -> Option<ActionRequest> {
        Some(Self { recipients: vec![values[0].into()], ..Self::default() }.into())
    }

    /// Builds one digest for each recipient, and skips the targets that have no recipient.
    fn group_targets(
        &self,
        assessment: &Assessment,
        targets: &[SubjectRef],
    ) -> Option<(TargetRequests, SkippedTargets)> {
        let recipients_text = self.recipients.join(";");
        let (mut targets_by_recipient, mut skipped_targets) = (BTreeMap::<Destination, Vec<_>>::new(), Vec::new());
        for &target in targets.iter().filter(|target| !matches!(target, SubjectRef::Source(_))) {
            let mut add_to_digest = |recipient| targets_by_recipient.entry(recipient).or_default().push(target);
            match resolve_recipients(assessment, target, &recipients_text) {
                Ok((recipients, _)) if !recipients_text.trim().is_empty() => {
                    add_to_digest(Destination(format_recipients(&recipients)))
                }
                Ok((recipients, _)) => recipients.into_iter().for_each(add_to_digest),
                Err(rejection) => skipped_targets.push((assessment.get_display_name(target).into(), rejection)),
            }
        }
        let build_request = |(recipient, digest_targets): (Destination, Vec<SubjectRef>)| {
            (digest_targets[0], Self { recipients: vec![recipient.0], digest_targets }.into())
        };
        Some((targets_by_recipient.into_iter().map(build_request).collect(), skipped_targets))
    }

    fn complete_plan(&self, mut plan: ActionPlan, assessment: &Assessment, _: &ActionTarget) -> PlanResult<ActionPlan> {
        let mail_draft = MailDraft::new(assessment, plan.subject_ref, &self.recipients.join(";"))?;
        let targets = if self.digest_targets.is_empty() { &[plan.subject_ref][..] } else { &self.digest_targets };
        plan.has_problem = targets.iter().any(|target| !assessment.list_problems(*target).is_empty());
        if !plan.has_problem {
            plan.warnings.push("the target has no open problem, so the reason becomes the subject".into());
        }
        if targets.len() > 1 {
            plan.subject_name = format_count(targets.len(), "loader");
        }
        let notified_fields: Vec<_> =
            targets.iter().filter_map(|target| assessment.build_notified_field(*target)).collect();
        let notified_text = match &notified_fields[..] {
            [] => "nobody yet".into(),
            [(_, recipient_names)] if targets.len() == 1 => recipient_names.clone(),
            _ => format!("already, about {} of the loaders", notified_fields.len()),
        };
        plan.summary_text = Some(format!("notified: {notified_text}"));
        plan.detail_fields.push(("Notified", notified_text));
        let subject_names = targets.iter().map(|target| assessment.get_subject_name(*target).into()).collect();
        Ok(mail_draft.into_plan(plan, MessageDocument::from_subjects(assessment, targets), subject_names))
    }
}
