//! The action that starts the load of a target.

use std::sync::Arc;
use std::time::Duration;

use super::agent::{build_activity_query, build_start_job_query};
use super::launch_spec::{build_procedure_call, describe_launch, expand_launch};
use super::ssis::{
    build_active_executions_query, build_create_execution_query, build_execution_status_query, build_first_error_query,
    build_parameter_query, build_start_execution_query,
};
use crate::actions::action::{Action, ActionPlan, ActionRequest, LabeledStatements, TargetExpansion};
use crate::actions::action_definition::ActionDefinition;
use crate::actions::action_rejection::{ActionRejection, PlanResult, reject_action};
use crate::actions::action_target::ActionTarget;
use crate::actions::comparison_key::ComparisonKey;
use crate::actions::execution::{ActionResult, ExecutionContext, Operation};
use crate::actions::guards::{require_agent_support, require_permission};
use crate::actions::lookup::{LIST_JOBS_SQL, LIST_STEPS_SQL, list_agent_jobs};
use crate::actions::runner::{LoadSpec, ProgressCheck};
use crate::assess::Assessment;
use crate::config::{DatabaseAddress, KeyCommand, LaunchArgument, LaunchSpec, RetriggerRule};
use crate::db::{Connector, Query};
use crate::domain::{
    ActionKind, ActionOutcome, BatchLoad, IncrementMethod, JournalPayload, RegistryTable, RunState, SourceSnapshot,
    SourceState, SubjectRef, format_suggestion,
};
use crate::present::format_short_time;
use crate::source::get_launch_permission;
use crate::store::build_acquire_lock_query;

/// An Agent job or step that the operator selected. It overrides the config.
#[derive(Clone, Debug, Default, PartialEq, Eq, clap::Args)]
pub struct JobSelection {
    /// Start this Agent job; it is saved for the loader if no retrigger rule matches
    #[arg(long, value_name = "NAME", conflicts_with = "is_pattern")]
    pub job: Option<String>,
    /// Start the Agent job at this step
    #[arg(long, value_name = "NAME")]
    pub step: Option<String>,
}

/// Start a loader's load, using the retrigger rules in the config
#[derive(Debug, Default, clap::Args)]
pub struct RetriggerAction {
    #[command(flatten)]
    pub job_selection: JobSelection,
    /// Then start everything that depends on it, in dependency order
    #[arg(long = "downstream")]
    pub includes_downstream: bool,
}

impl RetriggerAction {
    pub(crate) fn from_batch_load(load: &BatchLoad) -> Self {
        Self {
            job_selection: JobSelection { job: load.job.clone(), step: load.step.clone() },
            includes_downstream: false,
        }
    }
}

impl Action for RetriggerAction {
    fn get_definition(&self) -> ActionDefinition {
        let key_commands = &[KeyCommand::Retrigger, KeyCommand::RetriggerWith];
        ActionDefinition {
            examples: &[
                "retrigger 'Vendor A' --wait",
                "retrigger 'Stage orders' --downstream",
                "retrigger --match 'Vendor*' --state overdue --at-once 2",
            ],
            max_assessment_age: Some(Duration::from_secs(5)),
            has_job_selection: true,
            responds_to_problem: true,
            starts_load: true,
            ..ActionDefinition::new(ActionKind::Retrigger, key_commands, "Retrigger")
        }
    }

    fn expand_targets(&self, assessment: &Assessment, targets: &[SubjectRef]) -> PlanResult<Option<TargetExpansion>> {
        if !self.includes_downstream {
            return Ok(None);
        }
        let node_indexes = Vec::from_iter(targets.iter().filter_map(|target| assessment.find_node_index(*target)));
        let downstream_loaders = assessment
            .get_complete_dag()
            .list_downstream(&node_indexes)
            .into_iter()
            .filter_map(|index| assessment.loaders.get(index));
        // The selected job and step apply only to `targets`.
        let request =
            ActionRequest::from(Self { job_selection: self.job_selection.clone(), includes_downstream: false });
        let downstream_targets =
            downstream_loaders.map(|status| (SubjectRef::Loader(status.loader.id), Ok(Self::default().into())));
        let targets = targets.iter().map(|target| (*target, Ok(request.clone()))).chain(downstream_targets).collect();
        Ok(Some(TargetExpansion { targets, resumed_record: None }))
    }

    fn get_job_and_step(&self) -> [Option<String>; 2] {
        [self.job_selection.job.clone(), self.job_selection.step.clone()]
    }

    fn check_target(&self, assessment: &Assessment, target: &ActionTarget) -> PlanResult<()> {
        // A selected job overrides the retrigger rule, so the permission for the rule's launch is not required.
        if self.job_selection.job.is_some() {
            return require_agent_support(&assessment.settings);
        }
        target.require_load_target()?;
        let default_launch_spec = resolve_launch(assessment, target, &JobSelection::default()).ok();
        let launch_permission = default_launch_spec.and_then(|launch_spec| get_launch_permission(&launch_spec));
        launch_permission.map_or(Ok(()), |permission| require_permission(assessment, permission))
    }

    /// Checks that the selected job exists, because a mistyped name would be saved. Skips the check if the jobs
    /// cannot be listed.
    fn validate_arguments(&self, connector: &Connector) -> anyhow::Result<()> {
        if let Some(job_name) = &self.job_selection.job
            && let Ok(jobs) = list_agent_jobs(connector)
            && !jobs.iter().any(|job| job.name.eq_ignore_ascii_case(job_name))
        {
            let suggestion = format_suggestion(job_name, jobs.iter().map(|job| job.name.as_str()));
            anyhow::bail!("this login sees no Agent job named `{job_name}`{suggestion}");
        }
        Ok(())
    }

    fn complete_plan(
        &self,
        mut plan: ActionPlan,
        assessment: &Assessment,
        target: &ActionTarget,
    ) -> PlanResult<ActionPlan> {
        let (target_name, launch_spec) = (target.get_name(), resolve_launch(assessment, target, &self.job_selection)?);
        target.require_unique_row(assessment)?;
        require_idle_load(&mut plan, assessment, target)?;

        let increment_status = assessment.find_increment(target.subject_ref);
        let find_increment_status = |method| increment_status.filter(|status| status.increment.method == method);
        let mut next_window = None;
        let rule = assessment.settings.find_retrigger_rule(target_name);
        plan.description = describe_launch(&launch_spec, rule, target.template_variables)?;
        if let Some(status) = find_increment_status(IncrementMethod::FixedWindow) {
            next_window = status.get_window(0);
            if let Some(window @ [_, end_time]) = next_window {
                let window_text = status.format_time_range(window);
                if end_time > status.as_of {
                    return reject_action(format!(
                        "the next window of {target_name}, {window_text}, ends in the future, and rows that arrive until then would be lost"
                    ));
                }
                plan.description = format!("{}, for the window {window_text}", plan.description);
            }
            if status.watermark.is_some() && status.window_duration.is_none() {
                plan.warnings
                    .push("the window width is unknown, so the next window may end in the future and lose rows".into());
            }
        }

        let mut detail_fields = vec![("Will", plan.description.clone())];
        if let Some(status) = find_increment_status(IncrementMethod::ChangedTables) {
            detail_fields.push(("Tables", status.format_backlog()));
        }
        detail_fields
            .extend(target.loader_status.and_then(|status| assessment.build_loader_fields(status).into_iter().next()));
        detail_fields.extend(assessment.build_run_fields(target.subject_ref).into_iter().next());
        let should_save_job = assessment.settings.find_retrigger_rule(target_name).is_none();
        let payload = self
            .job_selection
            .job
            .clone()
            .map(|job_name| JournalPayload::Job { name: job_name, is_remembered: should_save_job });
        if payload.is_some() && should_save_job {
            detail_fields.push(("Saved", "this job is its retrigger from now on".into()));
        }
        let comparison_key = ComparisonKey::new((launch_spec.clone(), next_window));
        let load_spec = LoadSpec {
            subject: target_name.into(),
            launch: launch_spec,
            secrets: rule.map_or_default(RetriggerRule::list_secrets),
            passed_variables: rule.map_or_default(|rule| rule.passed_variables.clone()),
            progress_check: ProgressCheck::from_target(assessment, target),
        };
        Ok(ActionPlan { detail_fields, payload, comparison_key, operation: Some(Arc::new(load_spec)), ..plan })
    }

    fn list_statements(&self, _: &RegistryTable) -> LabeledStatements {
        let (text_argument, package_path) = (LaunchArgument::Text(String::new()), Default::default());
        let procedure_name = ["your_schema", "your_procedure"].map(String::from);
        let procedure_call = build_procedure_call(&procedure_name, &[("your_parameter".into(), text_argument.clone())]);
        let lock_query = build_acquire_lock_query("", "Exclusive", 0);
        vec![
            ("Allow one retrigger of a load, or one new loader, at a time", lock_query),
            ("List Agent jobs", Query::new(LIST_JOBS_SQL)),
            ("List their steps", Query::new(LIST_STEPS_SQL)),
            ("Start an Agent job", build_start_job_query("", Some(""))),
            ("Poll an Agent job", build_activity_query("")),
            ("Run a procedure", procedure_call),
            ("Find a package's running executions", build_active_executions_query(&package_path, Some(0))),
            ("Create an execution", build_create_execution_query(&package_path, Some(0))),
            ("Set its parameters", build_parameter_query(0, "", &text_argument)),
            ("Start it", build_start_execution_query(0)),
            ("Poll its status", build_execution_status_query(0)),
            ("Read its first error", build_first_error_query(0)),
        ]
    }
}

impl Operation for LoadSpec {
    fn execute_operation(&self, context: ExecutionContext) -> ActionResult {
        self.spawn_runner(context.settings, context.journal, &context.entry.id)
            .unwrap_or_else(|error| ActionResult::new(ActionOutcome::Failed, format!("nothing was started: {error:#}")))
    }
}

/// Returns the launch from `job_selection`, or else the first matching rule, or else the default job of `target`.
pub fn resolve_launch(
    assessment: &Assessment,
    target: &ActionTarget,
    job_selection: &JobSelection,
) -> PlanResult<LaunchSpec> {
    let (settings, target_name) = (&assessment.settings, target.get_name());
    let is_sqlite = matches!(settings.address, DatabaseAddress::Sqlite(_));
    let rule = settings.find_retrigger_rule(target_name);
    let launch_spec = match (job_selection.job.as_deref(), rule, assessment.find_default_job(target.subject_ref)) {
        (None, Some(rule), _) => expand_launch(&rule.launch_spec, target.template_variables)?,
        (Some(job), ..) | (None, None, Some(job)) => LaunchSpec::AgentJob { job: job.into(), step: None },
        (None, None, None) if is_sqlite => {
            return reject_action(format!(
                "no [[retrigger]] rule in the config matches {target_name}; add one that starts it"
            ));
        }
        (None, None, None) => return Err(ActionRejection::NeedsJob(target_name.into())),
    };
    match launch_spec {
        LaunchSpec::AgentJob { job, step } if !is_sqlite => {
            Ok(LaunchSpec::AgentJob { job, step: job_selection.step.clone().or(step) })
        }
        _ if job_selection.step.is_some() => reject_action("only an Agent job can start from a step"),
        LaunchSpec::Command { .. } => Ok(launch_spec),
        _ if is_sqlite => reject_action("SQLite has no Agent jobs, procedures or packages; give the rule a `command`"),
        _ => Ok(launch_spec),
    }
}

/// Returns whether `source` is not live and may therefore miss a running load. A source that this login has
/// never been able to read is excluded, because it would block all retriggers permanently.
pub fn can_hide_running_loads(source: &SourceSnapshot) -> bool {
    let has_never_been_readable =
        source.read_at.is_none() && matches!(source.state, SourceState::Denied | SourceState::Failed);
    !source.is_live() && !has_never_been_readable
}

/// Fails if the load of `target` is running. If that is unknown, adds a warning or a reason requirement to `plan`.
fn require_idle_load(plan: &mut ActionPlan, assessment: &Assessment, target: &ActionTarget) -> PlanResult<()> {
    let target_name = target.get_name();
    for source in assessment.snapshot.sources.iter().filter(|source| !source.is_live()) {
        let state_text =
            if source.state == SourceState::Ok { "not responding".into() } else { source.state.to_string() };
        let warning = format!("{} is {state_text}, so {target_name} may be running already", source.name);
        if can_hide_running_loads(source) {
            return reject_action(warning);
        }
        plan.warnings.push(warning);
    }
    for process_view in assessment.list_processes(target.subject_ref) {
        let process_name = &process_view.process.name;
        if let Some(run_view) = process_view.list_active_runs().next() {
            let run = run_view.get_run();
            let (run_label, start_time_text) =
                (run.format_label(), format_short_time(run.started_at, assessment.clock));
            return reject_action(format!(
                "{process_name} is running ({run_label}, since {start_time_text}); wait for it to end"
            ));
        }
        if process_view.get_latest_run().state == RunState::SuspectedDead {
            plan.reason_requirement =
                Some(format!("the last run of {process_name} never ended and may still be running"));
        }
    }
    for (source_name, row) in assessment.list_unresolved_rows(target.subject_ref) {
        let cause =
            format!("{source_name} has a row that cannot be evaluated, so {target_name} may be running already");
        if row.process_name.is_some() {
            return reject_action(format!("{cause}; correct the data fault of {source_name} first"));
        }
        plan.reason_requirement = Some(cause);
    }
    if let Some(entry) = assessment.get_overrides(target_name).and_then(|overrides| overrides.last_retrigger.as_ref()) {
        let attribution = entry.format_attribution(assessment.clock);
        let has_loaded = target
            .loader_status
            .is_some_and(|loader_status| loader_status.loader.last_load_at >= Some(entry.created_at));
        if entry.outcome == ActionOutcome::Running {
            return reject_action(format!("{target_name} is still running, from the retrigger {attribution}"));
        } else if entry.outcome == ActionOutcome::Unknown && !has_loaded {
            plan.reason_requirement =
                Some(format!("the retrigger {attribution} has no known outcome and may still be running"));
        }
    }
    Ok(())
}
