//! Plans, confirms and executes an action from the command line.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use anyhow::{Result, bail};
use clap::{ArgMatches, FromArgMatches};
use parking_lot::Mutex;

use crate::actions::{
    ActionBatch, ActionPlan, ActionRejection, ActionRequest, ActionResult, BatchFollower, Confirmation,
    RegisteredAction, Selection, TargetScope, build_interval_recommendation, execute_plan, find_matching_loaders,
    find_registry_source, find_subject_by_name, find_subject_by_name_or_id, list_agent_jobs, read_load_history,
    require_writable_session, run_batch, start_detached_batch, wait_for_load,
};
use crate::assess::Assessment;
use crate::cli::args::{ConfirmArgs, TargetArgs, WaitArgs};
use crate::cli::confirmation::{print_preview, request_confirmation};
use crate::cli::output::{print_error, print_line, print_source_errors};
use crate::cli::servers::read_assessment;
use crate::config::Settings;
use crate::db::{self, Connector};
use crate::domain::{ActionOutcome, SubjectRef};
use crate::monitor::ReadScope;
use crate::platform;
use crate::present::DetailField;

const EXIT_FAILED: u8 = 1;
pub const EXIT_REFUSED: u8 = 2;
const EXIT_OUTCOME_UNKNOWN: u8 = 3;

pub fn run_action_command(settings: &Arc<Settings>, action: &RegisteredAction, matches: &ArgMatches) -> Result<u8> {
    let definition = action.request.get_definition();
    let request = (action.parse_arguments)(matches)?;
    let has_target_args = definition.target_scope == TargetScope::Selection;
    let target_args = has_target_args.then(|| TargetArgs::from_arg_matches(matches)).transpose()?;
    let wait_args = if definition.is_concurrent() { WaitArgs::from_arg_matches(matches)? } else { WaitArgs::default() };
    run_action(settings, None, target_args.as_ref(), &ConfirmArgs::from_arg_matches(matches)?, request, wait_args)
}

/// Plans, confirms and executes `request`, and returns the exit code. An error means that `request` was
/// rejected before any change. If `target_args` is `None`, the subject is derived from the action's
/// `target_scope`. `initial_assessment`, if given, replaces the first read of the server.
pub fn run_action(
    settings: &Arc<Settings>,
    initial_assessment: Option<Arc<Assessment>>,
    target_args: Option<&TargetArgs>,
    confirm_args: &ConfirmArgs,
    mut request: ActionRequest,
    wait_args: WaitArgs,
) -> Result<u8> {
    require_writable_session(settings)?;
    let (connector, definition) = (db::build_connector(&settings.address), request.get_definition());
    let is_bulk = target_args.is_some_and(|target_args| target_args.is_pattern);
    let is_confirmed_by_flag = confirm_args.should_skip_prompt || confirm_args.confirmation_text.is_some();
    let is_unattended = is_confirmed_by_flag && !confirm_args.is_dry_run;
    let is_registry_sufficient = !is_bulk && !definition.needs_run_history(is_unattended);
    // A virtual loader has no row in the loader table: it is derived from its runs.
    let has_registry_row = |assessment: &Assessment| {
        let subject_ref =
            target_args.and_then(|target_args| find_subject_by_name(assessment, &target_args.loader_name).ok());
        let loader_status = subject_ref.and_then(|subject_ref| assessment.find_loader(subject_ref));
        loader_status.is_some_and(|loader_status| loader_status.loader.virtual_interval_unit.is_none())
    };
    let refresh_assessment = || {
        let registry_assessment =
            is_registry_sufficient.then(|| read_assessment(settings, ReadScope::Registry)).filter(has_registry_row);
        Arc::new(registry_assessment.unwrap_or_else(|| read_assessment(settings, ReadScope::HistoryWindow)))
    };
    let mut assessment = initial_assessment.unwrap_or_else(refresh_assessment);
    for quarantined_path in &assessment.snapshot.operational_state.quarantined_paths {
        print_error(&format!(
            "the journal was corrupt and has been recreated; the old file is quarantined as {quarantined_path}"
        ));
    }
    let resolved_targets = resolve_targets(&assessment, target_args, &mut request);
    // If a source could not be read, the target may exist in that source, so this is not a usage error.
    if resolved_targets.is_err() && !assessment.snapshot.is_live() {
        print_source_errors(std::slice::from_ref(&assessment));
        return Ok(EXIT_FAILED);
    }
    request.validate_arguments(&connector)?;
    let batch = match ActionBatch::from_request(&assessment, &resolved_targets?, &request) {
        Err(ActionRejection::NothingToDo(reason)) => return print_line(&reason).map(|()| 0),
        Err(rejection @ ActionRejection::NeedsJob(_)) if definition.has_job_selection => {
            bail!("{rejection}; {}", format_job_selection_hint(&connector))
        }
        batch => batch?.with_concurrency(wait_args.concurrency),
    };
    let recommendations =
        if is_unattended { Vec::new() } else { build_recommendations(&assessment, &batch, &connector) };
    print_preview(&batch, recommendations, settings)?;
    if confirm_args.is_dry_run {
        if let Some(document) = batch.get_single_plan().and_then(ActionPlan::get_mail_document) {
            print_line(&format!("\n{}\n", document.render_text()))?;
        }
        return print_line("Dry run: nothing was done.").map(|()| 0);
    }
    // With `--match`, `--confirm` takes the target count, even if the count is 1.
    let mut confirm_args = confirm_args.clone();
    if is_bulk
        && confirm_args.confirmation_text.as_deref() == Some("1")
        && let Some(plan) = batch.get_single_plan()
    {
        confirm_args.confirmation_text = Some(plan.subject_name.clone());
    }
    let (confirmation, was_prompted) = request_confirmation(&batch, &confirm_args, settings)?;
    if was_prompted {
        assessment = refresh_assessment();
    }
    let Some(plan) = batch.get_single_step_plan().filter(|_| !is_bulk) else {
        if batch.is_detached() {
            return execute_detached_batch(&batch, &confirmation, &assessment, &connector);
        }
        let cached_assessment = Mutex::new((Instant::now(), assessment));
        let get_assessment = || {
            let (read_at, assessment) = &mut *cached_assessment.lock();
            if definition.max_assessment_age.is_some_and(|max_age| read_at.elapsed() > max_age) {
                (*read_at, *assessment) = (Instant::now(), refresh_assessment());
            }
            assessment.clone()
        };
        return execute_batch(&batch, &confirmation, &get_assessment, &connector);
    };
    let mut result = execute_plan(plan, &confirmation, &assessment, &connector);
    if wait_args.should_wait
        && result.outcome == ActionOutcome::Running
        && let Some(entry_id) = &result.entry_id
    {
        _ = print_line(&format!("running: {}; waiting (Ctrl-C stops the wait, not the load)", result.detail));
        result = wait_for_load(settings, entry_id);
    }
    let journal_hint =
        if result.outcome == ActionOutcome::Running { "; `etltop journal` will show the outcome" } else { "" };
    Ok(print_result("", &result, journal_hint, wait_args.should_wait))
}

/// Returns the subjects of `request`. If `target_args` specifies a problem id, adds it to the selection of `request`.
fn resolve_targets(
    assessment: &Assessment,
    target_args: Option<&TargetArgs>,
    request: &mut ActionRequest,
) -> Result<Vec<SubjectRef>> {
    let Some(target_args) = target_args else {
        let is_server_scope = request.get_definition().target_scope == TargetScope::Server;
        return Ok(vec![if is_server_scope { assessment.get_server_ref() } else { find_registry_source(assessment)? }]);
    };
    if target_args.is_pattern {
        return Ok(find_matching_loaders(assessment, &target_args.loader_name, &target_args.states)?);
    }
    let (subject_ref, problem_id) = find_subject_by_name_or_id(assessment, &target_args.loader_name)?;
    let selection = Selection { problem_ids: Vec::from_iter(problem_id), ..Selection::default() };
    *request = request.clone().with_selection(selection);
    Ok(vec![subject_ref])
}

fn format_job_selection_hint(connector: &Connector) -> String {
    match list_agent_jobs(connector) {
        Ok(jobs) => jobs
            .iter()
            .fold("select one with --job NAME:".into(), |hint_text, job| format!("{hint_text}\n  {}", job.name)),
        Err(error) => format!("specify one with --job NAME ({error:#})"),
    }
}

fn build_recommendations(assessment: &Assessment, batch: &ActionBatch, connector: &Connector) -> Vec<DetailField> {
    let Some(plan) = batch.get_single_plan().filter(|plan| plan.request.get_definition().has_backtest) else {
        return Vec::new();
    };
    let observed_loads =
        read_load_history(assessment, plan.subject_ref, connector).map_err(|error| format!("{error:#}"));
    build_interval_recommendation(assessment, plan.subject_ref, Some(plan), observed_loads)
}

/// Prints `result` and returns the exit code for its outcome.
fn print_result(prefix: &str, result: &ActionResult, suffix: &str, has_waited: bool) -> u8 {
    use ActionOutcome::{
        Accepted, Cancelled, Done, Failed, Loaded, NoNewData, Queued, Refused, Requested, Running, Skipped, Unknown,
    };
    let exit_code = match result.outcome {
        Failed => EXIT_FAILED,
        NoNewData if has_waited => EXIT_FAILED,
        Refused | Cancelled | Skipped => EXIT_REFUSED,
        Accepted if has_waited => EXIT_OUTCOME_UNKNOWN,
        Unknown | Queued | Requested => EXIT_OUTCOME_UNKNOWN,
        Accepted | Running | NoNewData | Loaded | Done => 0,
    };
    let line = format!("{prefix}{}: {}{suffix}", result.outcome.get_label(), result.detail);
    if exit_code == 0 {
        _ = print_line(&line)
    } else {
        print_error(&line)
    }
    exit_code
}

/// Executes `batch` and returns the most severe exit code of its targets.
fn execute_batch(
    batch: &ActionBatch,
    confirmation: &Confirmation,
    get_assessment: &(dyn Fn() -> Arc<Assessment> + Sync),
    connector: &Connector,
) -> Result<u8> {
    let exit_codes = Mutex::new(list_rejection_codes(batch));
    let progress = Arc::new(batch.create_progress());
    let interrupt_handler_progress = progress.clone();
    platform::register_interrupt_handler(true, move || interrupt_handler_progress.abandon_batch())?;
    _ = print_line("Ctrl-C cancels the pending actions; running actions continue.");
    run_batch(batch, confirmation, get_assessment, connector, &progress, &|plan, result| {
        let has_waited = plan.request.get_definition().starts_load;
        exit_codes.lock().push(print_result(&format!("{}: ", plan.subject_name), &result, "", has_waited));
    })?;
    _ = print_line(&progress.format_summary());
    Ok(select_exit_code(&exit_codes.into_inner(), progress.has_succeeded()))
}

fn list_rejection_codes(batch: &ActionBatch) -> Vec<u8> {
    let rejections =
        batch.skipped_targets.iter().filter(|(_, rejection)| !matches!(rejection, ActionRejection::NothingToDo(_)));
    rejections.map(|_| EXIT_REFUSED).collect()
}

/// Returns the most severe of `exit_codes`: unknown, then failed, then refused.
fn select_exit_code(exit_codes: &[u8], has_succeeded: bool) -> u8 {
    let severest_code =
        [EXIT_OUTCOME_UNKNOWN, EXIT_FAILED, EXIT_REFUSED].into_iter().find(|code| exit_codes.contains(code));
    severest_code.unwrap_or(if has_succeeded { 0 } else { EXIT_FAILED })
}

/// Starts the runner of `batch`, and prints each outcome until the batch ends or the operator cancels it.
fn execute_detached_batch(
    batch: &ActionBatch,
    confirmation: &Confirmation,
    assessment: &Assessment,
    connector: &Connector,
) -> Result<u8> {
    let is_interrupted = Arc::new(AtomicBool::new(false));
    let interrupt_flag = is_interrupted.clone();
    platform::register_interrupt_handler(false, move || interrupt_flag.store(true, SeqCst))?;
    let result = start_detached_batch(batch, confirmation, assessment, connector);
    let Some(batch_id) = &result.entry_id else { return Ok(print_result("", &result, "", true)) };
    _ = print_line(&format!(
        "Batch {batch_id} continues if this session ends. Ctrl-C cancels the loads that have not started."
    ));
    let (mut exit_codes, mut printed_outcomes, mut is_cancelled) = (list_rejection_codes(batch), HashMap::new(), false);
    let mut follow_batch = || {
        let mut follower = BatchFollower::open_batch(&assessment.settings, batch_id)?;
        loop {
            if is_interrupted.swap(false, SeqCst) {
                follower.cancel_batch()?;
                is_cancelled = true;
            }
            let status = follower.wait_for_change(|| is_interrupted.load(SeqCst))?;
            for entry in status
                .load_entries
                .iter()
                .filter(|entry| !matches!(entry.outcome, ActionOutcome::Queued | ActionOutcome::Requested))
            {
                if printed_outcomes.insert(entry.id.clone(), entry.outcome) != Some(entry.outcome) {
                    let exit_code = print_result(
                        &format!("{}: ", entry.subject),
                        &ActionResult::new(entry.outcome, &entry.detail),
                        "",
                        true,
                    );
                    exit_codes.extend((entry.outcome != ActionOutcome::Cancelled).then_some(exit_code));
                }
            }
            if status.entry.outcome.is_final() || is_cancelled && !status.has_queued_loads() {
                _ = print_line(&status.format_summary());
                if status.count_loads(|outcome| outcome == ActionOutcome::Cancelled) > 0 && !is_cancelled {
                    exit_codes.push(print_result(
                        "batch: ",
                        &ActionResult::new(status.entry.outcome, &status.entry.detail),
                        "",
                        true,
                    ));
                }
                return anyhow::Ok(status.entry.outcome == ActionOutcome::Done);
            }
        }
    };
    Ok(match follow_batch() {
        Ok(has_succeeded) => select_exit_code(&exit_codes, has_succeeded),
        Err(error) => {
            print_result("batch: ", &ActionResult::new(ActionOutcome::Unknown, format!("{error:#}")), "", true)
        }
    })
}
