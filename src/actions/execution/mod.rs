//! Journals and executes confirmed plans.

mod action_result;
mod batch_progress;
mod batch_runner;
mod operation;
mod plan_execution;

pub use action_result::ActionResult;
pub use batch_progress::{BATCH_POLL_INTERVAL, BatchProgress};
pub use batch_runner::run_batch;
pub use operation::{EditCache, ExecutionContext, Operation};
pub use plan_execution::{BatchConnections, execute_plan, execute_with_connections};
