//! Plans one request for multiple targets.

use std::collections::HashMap;

use super::action::{ActionPlan, ActionRequest, build_plan};
use super::action_rejection::{ActionRejection, PlanResult, SkippedTargets, reject_action};
use super::action_target::deduplicate_targets;
use super::execution::BatchProgress;
use super::guards::Confirmation;
use super::recovery::{RecoveryOrder, TargetRole};
use crate::assess::Assessment;
use crate::config::Settings;
use crate::domain::SubjectRef;
use crate::present::DetailField;

/// Each running load uses a thread, a process and several connections.
const MAX_CONCURRENCY: usize = 64;

pub enum PreviewField {
    Detail(DetailField),
    Warning(String),
    Skipped(String),
}

impl PreviewField {
    pub fn into_detail_field(self) -> DetailField {
        match self {
            Self::Detail(field) => field,
            Self::Warning(warning) => ("Warning", warning),
            Self::Skipped(skip_text) => ("Skipped", skip_text),
        }
    }
}

#[derive(Clone, Debug)]
pub struct ActionBatch {
    /// Never empty.
    pub plans: Vec<ActionPlan>,
    pub skipped_targets: SkippedTargets,
    /// `Some` for retriggers.
    pub(crate) recovery_order: Option<RecoveryOrder>,
    /// The maximum number of loads that run at once.
    pub(crate) concurrency: usize,
}

/// Fails if a running batch is yet to start `target` after its upstream loads.
fn require_unqueued_load(assessment: &Assessment, target: SubjectRef) -> PlanResult<()> {
    let name = assessment.get_subject_name(target);
    let has_upstream = |index: usize| !assessment.get_complete_dag().upstream_edges[index].is_empty();
    if assessment.get_overrides(name).is_some_and(|overrides| overrides.is_queued)
        && assessment.find_node_index(target).is_some_and(has_upstream)
    {
        return reject_action(format!("{name} is queued in a running batch; wait for that, or cancel it first"));
    }
    Ok(())
}

impl ActionBatch {
    pub const DEFAULT_CONCURRENCY: usize = 4;

    /// Plans `request` for each of `targets`. Fails only if no target yields a plan.
    pub fn from_request(assessment: &Assessment, targets: &[SubjectRef], request: &ActionRequest) -> PlanResult<Self> {
        let definition = request.get_definition();
        if targets.len() > 1 && definition.is_single_target {
            return reject_action(format!("{} takes one target at a time", definition.kind));
        }
        let targets = deduplicate_targets(assessment, targets.iter().copied());
        let (mut skipped_targets, mut resumed_record, mut is_expanded) = (Vec::new(), None, false);
        let target_requests: Vec<_> = if let Some(expansion) = request.expand_targets(assessment, &targets)? {
            (resumed_record, is_expanded) = (expansion.resumed_record, true);
            expansion.targets
        } else if let Some(grouped_targets) =
            (targets.len() > 1).then(|| request.group_targets(assessment, &targets)).flatten()
        {
            skipped_targets = grouped_targets.1;
            grouped_targets.0.into_iter().map(|(target, request)| (target, Ok(request))).collect()
        } else {
            targets.iter().map(|target| (*target, Ok(request.clone()))).collect()
        };
        let (mut plans, mut plan_indexes, mut target_roles) = (Vec::<ActionPlan>::new(), HashMap::new(), Vec::new());
        for (target, request) in target_requests {
            let plan_target = |request| {
                if definition.starts_load {
                    require_unqueued_load(assessment, target)?;
                }
                build_plan(assessment, target, &request)
            };
            match request.and_then(plan_target) {
                Ok(plan) if definition.starts_load => {
                    let plan_index = *plan_indexes.entry(plan.comparison_key).or_insert(plans.len());
                    target_roles.push((target, TargetRole::Planned(plan_index)));
                    match plans.get(plan_index) {
                        Some(duplicate_plan) => {
                            let reason = format!("the same load as {}", duplicate_plan.subject_name);
                            skipped_targets.push((plan.subject_name, ActionRejection::NothingToDo(reason)));
                        }
                        None => plans.push(plan),
                    }
                }
                Ok(plan) => plans.push(plan),
                Err(rejection) => {
                    target_roles.extend(
                        (!matches!(rejection, ActionRejection::NothingToDo(_)))
                            .then_some((target, TargetRole::LeftOut)),
                    );
                    skipped_targets.push((assessment.get_display_name(target).into(), rejection));
                }
            }
        }
        let concurrency = resumed_record.as_ref().map_or(Self::DEFAULT_CONCURRENCY, |record| record.concurrency);
        let resumed_at = resumed_record.map(|record| record.confirmed_at);
        let recovery_order = definition.is_concurrent().then(|| {
            RecoveryOrder::sort_plans(
                assessment,
                &target_roles,
                is_expanded,
                resumed_at,
                &mut plans,
                &mut skipped_targets,
            )
        });
        let recovery_order = recovery_order.transpose()?;
        if !plans.is_empty() {
            return Ok(Self { plans, skipped_targets, recovery_order, concurrency });
        }
        // Report all other rejections before `NothingToDo`.
        skipped_targets.sort_by_key(|(_, rejection)| matches!(rejection, ActionRejection::NothingToDo(_)));
        match &skipped_targets[..] {
            [] => reject_action("no target matches"),
            [(_, only_rejection)] => Err(only_rejection.clone()),
            [(_, ActionRejection::NothingToDo(reason)), ..] => Err(ActionRejection::NothingToDo(format!(
                "none of the {} targets needs this action: {reason}",
                skipped_targets.len()
            ))),
            [(_, first_rejection), (_, second_rejection), ..] if first_rejection == second_rejection => {
                Err(first_rejection.clone())
            }
            [(_, first_rejection), ..] => reject_action(format!(
                "none of the {} targets allows this action: {first_rejection}",
                skipped_targets.len()
            )),
        }
    }

    /// Sets the concurrency, unless the batch resumes one that has its own.
    pub fn with_concurrency(self, concurrency: usize) -> Self {
        if self.is_resumed() { self } else { Self { concurrency, ..self } }
    }

    fn is_resumed(&self) -> bool {
        self.recovery_order.as_ref().is_some_and(|order| order.resumed_at.is_some())
    }

    /// Returns true if a detached process executes the plans, unless there is a single one.
    pub fn is_detached(&self) -> bool {
        self.recovery_order.is_some()
    }

    pub fn get_single_plan(&self) -> Option<&ActionPlan> {
        let is_expanded = self.recovery_order.as_ref().is_some_and(|order| order.is_expanded);
        self.plans.first().filter(|_| self.plans.len() == 1 && self.skipped_targets.is_empty() && !is_expanded)
    }

    /// Formats the label that identifies this batch in progress messages.
    pub fn format_label(&self, settings: &Settings, should_include_server: bool) -> String {
        let subject_suffix = self.get_single_plan().map_or_default(|plan| format!(" {}", plan.subject_name));
        let server_suffix = if should_include_server { format!(" on {}", settings.name) } else { String::new() };
        format!("{}{subject_suffix}{server_suffix}", self.plans[0].request.get_kind())
    }

    /// Returns the only plan if it runs in a single step and therefore needs no progress tracking.
    pub fn get_single_step_plan(&self) -> Option<&ActionPlan> {
        self.get_single_plan().filter(|plan| plan.request.get_step_runner().is_none())
    }

    pub fn create_progress(&self) -> BatchProgress {
        BatchProgress::new(self.plans.iter().map(|plan| plan.run_count).sum())
    }

    /// Builds the preview: all fields of a single plan, or one line per target.
    pub fn build_preview_fields(&self) -> Vec<PreviewField> {
        let list_warnings = |plan: &ActionPlan| {
            let mut warnings = plan.warnings.clone();
            if let Err(rejection) = plan.require_reason(&Confirmation::default()) {
                warnings.push(rejection.to_string());
            }
            warnings
        };
        let order_warnings = self.recovery_order.iter().flat_map(|order| order.warnings.clone());
        if let Some(plan) = self.get_single_plan() {
            let detail_fields = plan.detail_fields.iter().cloned().map(PreviewField::Detail);
            return detail_fields
                .chain(list_warnings(plan).into_iter().chain(order_warnings).map(PreviewField::Warning))
                .collect();
        }
        let mut common_warnings = self.plans[0].warnings.clone();
        common_warnings
            .retain(|warning| self.plans.len() > 1 && self.plans.iter().all(|plan| plan.warnings.contains(warning)));
        // Warnings and skipped targets come first, because the action lines can number in the hundreds.
        let order_fields = self.recovery_order.iter().flat_map(|order| order.build_summary_fields(self.concurrency));
        let mut preview_fields: Vec<_> = order_fields.map(PreviewField::Detail).collect();
        preview_fields.extend(order_warnings.chain(common_warnings.iter().cloned()).map(PreviewField::Warning));
        for plan in &self.plans {
            let plan_warnings = list_warnings(plan).into_iter().filter(|warning| !common_warnings.contains(warning));
            preview_fields.extend(
                plan_warnings.map(|warning| PreviewField::Warning(format!("{}: {warning}", plan.subject_name))),
            );
        }
        for (subject_name, rejection) in &self.skipped_targets {
            preview_fields.push(PreviewField::Skipped(format!("{subject_name}: {rejection}")));
        }
        for (plan_index, ActionPlan { subject_name, description, summary_text, .. }) in self.plans.iter().enumerate() {
            let subject_name = self
                .recovery_order
                .as_ref()
                .map_or_else(|| subject_name.clone(), |order| order.format_load_label(plan_index, subject_name));
            let summary_suffix = summary_text.as_ref().map_or_default(|text| format!("; {text}"));
            preview_fields
                .push(PreviewField::Detail(("Will", format!("{subject_name}: {description}{summary_suffix}"))));
        }
        preview_fields
    }

    /// Returns the confirmation that a production server requires: the target name, or the plan count.
    pub fn get_confirmation_text(&self) -> String {
        self.get_single_plan().map_or_else(|| self.plans.len().to_string(), |plan| plan.subject_name.clone())
    }

    pub fn validate_confirmation(&self, settings: &Settings, confirmation: &Confirmation) -> PlanResult<()> {
        confirmation.validate_text(&self.get_confirmation_text(), settings)?;
        self.plans.iter().try_for_each(|plan| plan.require_reason(confirmation))
    }

    pub fn parse_concurrency(input_text: &str) -> Result<usize, String> {
        match input_text.trim().parse() {
            Ok(concurrency @ 1..=MAX_CONCURRENCY) => Ok(concurrency),
            _ => Err(format!("the concurrency must be a number from 1 to {MAX_CONCURRENCY}")),
        }
    }
}
