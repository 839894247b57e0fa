//! Plans, guards, journals and executes actions. The only writer to monitored tables.

mod action;
mod action_batch;
mod action_definition;
mod action_registry;
mod action_rejection;
mod action_target;
mod comparison_key;
mod edit;
mod execution;
mod guards;
mod journal;
mod launch;
mod lookup;
mod mail;
mod recovery;
mod rejected_rows;
mod runner;
mod suppression;

pub use action::{ActionPlan, ActionRequest, Selection, build_plan};
pub use action_batch::{ActionBatch, PreviewField};
pub use action_definition::{ActionDefinition, TargetScope};
pub use action_registry::{ACTION_REGISTRY, RegisteredAction, build_action_request, check_availability};
pub use action_rejection::ActionRejection;
pub use action_target::{
    deduplicate_targets, find_matching_loaders, find_registry_source, find_run, find_subject_by_name,
    find_subject_by_name_or_id,
};
pub use edit::SetIntervalAction;
pub use execution::{ActionResult, BatchProgress, execute_plan, run_batch};
pub use guards::{Confirmation, require_agent_support, require_writable_session};
pub use journal::{MergedJournal, read_journal};
pub use launch::{JobSelection, RetriggerAction, expand_launch};
pub use lookup::{AgentJob, build_interval_recommendation, list_agent_jobs, read_load_history};
pub use mail::{HandoverAction, ReportAction};
pub use recovery::{
    BATCH_RUNNER_COMMAND, BatchFollower, CancelBatchAction, ResumeBatchAction, run_detached_batch, start_detached_batch,
};
pub use rejected_rows::{RejectsSelector, ResultGrid, read_rejected_rows};
pub use runner::{RUNNER_COMMAND, run_detached_load, wait_for_load};
pub use suppression::{AckAction, MaintenanceAction, MuteAction};
