//! The trait that each action implements, and the plan that binds an action to a target.

use std::fmt::Debug;
use std::ops::Deref;
use std::sync::Arc;

use super::action_definition::{ActionDefinition, TargetScope};
use super::action_rejection::{ActionRejection, PlanResult, SkippedTargets, reject_action};
use super::action_target::ActionTarget;
use super::comparison_key::ComparisonKey;
use super::execution::{BatchProgress, Operation};
use super::guards::{Confirmation, require_writable_session};
use crate::assess::Assessment;
use crate::db::{Connector, Query};
use crate::domain::{ActionKind, ActionOutcome, BatchRecord, Id, JournalPayload, RegistryTable, SubjectRef, Time};
use crate::present::{DetailField, MessageDocument};

/// The label and initial text of each input in an action's dialog.
pub type FormFields = Vec<(&'static str, String)>;
/// The description and an example of each statement that an action sends.
pub type LabeledStatements = Vec<(&'static str, Query)>;
pub type TargetRequests = Vec<(SubjectRef, ActionRequest)>;
pub type StepRunner = fn(&ActionPlan, StepContext) -> PlanResult<()>;

/// An action with the operator's unparsed input. Each implementation also derives `clap::Args`: its doc comment is
/// the help of its subcommand, and its fields are the arguments.
pub trait Action: Debug + Send + Sync + 'static {
    fn get_definition(&self) -> ActionDefinition;

    /// Completes `plan`, which has only its target set. Performs no I/O, so the console can call it on every keystroke.
    fn complete_plan(&self, plan: ActionPlan, assessment: &Assessment, target: &ActionTarget)
    -> PlanResult<ActionPlan>;

    /// Checks that the action applies to `target`, before any value is entered.
    fn check_target(&self, _assessment: &Assessment, _target: &ActionTarget) -> PlanResult<()> {
        Ok(())
    }

    /// Checks command-line arguments against the server. Blocks.
    fn validate_arguments(&self, _connector: &Connector) -> anyhow::Result<()> {
        Ok(())
    }

    /// Returns the request for `selection`, or `None` if the action does not depend on `selection`.
    fn apply_selection(&self, _selection: Selection) -> Option<ActionRequest> {
        None
    }

    fn list_form_fields(&self, _assessment: &Assessment, _targets: &[SubjectRef]) -> FormFields {
        Vec::new()
    }

    /// Returns the request built from `_values`, which has one value for each of `list_form_fields`, or `None` if
    /// the action has no fields.
    fn apply_form_values(&self, _values: &[&str]) -> Option<ActionRequest> {
        None
    }

    /// Returns the requests for several `targets`, or `None` to repeat this request for each target.
    fn group_targets(
        &self,
        _assessment: &Assessment,
        _targets: &[SubjectRef],
    ) -> Option<(TargetRequests, SkippedTargets)> {
        None
    }

    /// Returns the loads that the action starts for `_targets`, or `None` if those are `_targets` themselves.
    fn expand_targets(&self, _assessment: &Assessment, _targets: &[SubjectRef]) -> PlanResult<Option<TargetExpansion>> {
        Ok(None)
    }

    /// Returns the Agent job and step that the operator selected, for the record of a batch.
    fn get_job_and_step(&self) -> [Option<String>; 2] {
        [None, None]
    }

    /// Returns the function that executes a confirmed plan as a sequence of other plans, if the action has one.
    fn get_step_runner(&self) -> Option<StepRunner> {
        None
    }

    /// Lists the statements for `etltop sql`, with `table` as the loader table.
    fn list_statements(&self, _table: &RegistryTable) -> LabeledStatements {
        Vec::new()
    }
}

pub struct TargetExpansion {
    /// Each load with its request, or with the reason why it is left out.
    pub targets: Vec<(SubjectRef, PlanResult<ActionRequest>)>,
    pub resumed_record: Option<BatchRecord>,
}

/// The selected items that are more specific than their subject.
#[derive(Default)]
pub struct Selection {
    pub problem_ids: Vec<Id>,
    pub journal_entry_id: Option<String>,
    /// The batch that the selected journal entry belongs to.
    pub batch_id: Option<String>,
    pub handover_start_time: Option<Time>,
}

pub struct StepContext<'a> {
    pub get_latest_assessment: &'a dyn Fn() -> Arc<Assessment>,
    pub progress: &'a BatchProgress,
    /// Blocks until the plan has a final outcome.
    pub execute_step: &'a mut dyn FnMut(&ActionPlan, &Assessment) -> ActionOutcome,
}

/// An action of any type that the operator requests.
#[derive(Clone, Debug)]
pub struct ActionRequest(Arc<dyn Action>);

impl<T: Action> From<T> for ActionRequest {
    fn from(action: T) -> Self {
        Self(Arc::new(action))
    }
}

impl Deref for ActionRequest {
    type Target = dyn Action;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl ActionRequest {
    pub fn get_kind(&self) -> ActionKind {
        self.get_definition().kind
    }

    pub fn with_selection(self, selection: Selection) -> Self {
        self.apply_selection(selection).unwrap_or(self)
    }

    /// Returns the target for `subject_ref`. Fails if this session cannot apply the action to it.
    pub fn resolve_target<'a>(
        &self,
        assessment: &'a Assessment,
        subject_ref: SubjectRef,
    ) -> PlanResult<ActionTarget<'a>> {
        require_writable_session(&assessment.settings)?;
        let target = ActionTarget::from_subject(assessment, subject_ref)?;
        self.check_target(assessment, &target).map(|()| target)
    }
}

/// An action bound to one target, with the exact operation that it will perform.
#[derive(Clone, Debug)]
pub struct ActionPlan {
    pub subject_ref: SubjectRef,
    pub subject_name: String,
    pub request: ActionRequest,
    pub description: String,
    pub detail_fields: Vec<DetailField>,
    /// A one-line summary of `detail_fields`, for the preview of a batch.
    pub(crate) summary_text: Option<String>,
    pub warnings: Vec<String>,
    /// If set, explains why the operator must enter a reason.
    pub reason_requirement: Option<String>,
    pub payload: Option<JournalPayload>,
    /// The number of times that `operation` is executed.
    pub run_count: usize,
    pub(crate) value_change: Option<(String, String)>,
    /// A hash of the values that must not change between the preview and the execution. `request` is immutable, so
    /// it is not included.
    pub(crate) comparison_key: ComparisonKey,
    /// `None` if writing the journal entry is the entire operation.
    pub(crate) operation: Option<Arc<dyn Operation>>,
    /// The prefix of `ActionResult::detail` if `operation` is `None`.
    pub(crate) detail_prefix: String,
    /// The target had an open problem when the plan was built.
    pub(crate) has_problem: bool,
}

/// Builds the plan that applies `request` to `subject_ref`. Performs no I/O.
pub fn build_plan(assessment: &Assessment, subject_ref: SubjectRef, request: &ActionRequest) -> PlanResult<ActionPlan> {
    let target = request.resolve_target(assessment, subject_ref)?;
    let base_plan = ActionPlan {
        subject_ref: target.subject_ref,
        subject_name: target.get_name().into(),
        request: request.clone(),
        description: String::new(),
        detail_fields: Vec::new(),
        summary_text: None,
        warnings: Vec::new(),
        reason_requirement: None,
        payload: None,
        run_count: 1,
        value_change: None,
        comparison_key: ComparisonKey::new(()),
        operation: None,
        detail_prefix: "it applies".into(),
        has_problem: !assessment.list_problems(target.subject_ref).is_empty(),
    };
    let mut plan = request.complete_plan(base_plan, assessment, &target)?;
    let definition = request.get_definition();
    if definition.target_scope == TargetScope::Selection
        && !definition.sends_mail
        && let selected_name = assessment.get_display_name(subject_ref)
        && !selected_name.eq_ignore_ascii_case(&plan.subject_name)
    {
        plan.detail_fields.push(("Linked to", format!("{selected_name}, which is the selected item")));
    }
    Ok(plan)
}

impl ActionPlan {
    pub fn get_mail_document(&self) -> Option<&MessageDocument> {
        self.operation.as_ref()?.get_mail_document()
    }

    /// Rebuilds the plan from a newer `assessment`. Fails if it is no longer allowed or differs from the preview.
    pub fn revalidate_plan(&self, assessment: &Assessment) -> PlanResult<Self> {
        let is_problem_required = self.has_problem && self.request.get_definition().responds_to_problem;
        match build_plan(assessment, self.subject_ref, &self.request) {
            Ok(rebuilt_plan) if is_problem_required && !rebuilt_plan.has_problem => {
                reject_action(format!("the problem of {} cleared after the preview", self.subject_name))
            }
            Ok(rebuilt_plan)
                if rebuilt_plan.comparison_key == self.comparison_key
                    && rebuilt_plan.subject_name == self.subject_name =>
            {
                Ok(rebuilt_plan)
            }
            Ok(_) | Err(ActionRejection::NothingToDo(_)) => {
                Err(ActionRejection::PlanChanged { subject: self.subject_name.clone() })
            }
            Err(rejection) => Err(rejection),
        }
    }

    pub(crate) fn require_reason(&self, confirmation: &Confirmation) -> PlanResult<()> {
        match (&self.reason_requirement, confirmation.get_reason()) {
            (Some(cause), None) => Err(ActionRejection::ReasonRequired { cause: cause.clone() }),
            _ => Ok(()),
        }
    }
}
