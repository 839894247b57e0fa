//! Batches of retriggers: their order, the detached process that runs them, and their cancellation and resumption.

mod batch_actions;
mod batch_job;
mod batch_process;
mod batch_start;
mod recovery_order;

pub use batch_actions::{CancelBatchAction, ResumeBatchAction};
pub use batch_job::BATCH_RUNNER_COMMAND;
pub use batch_process::run_detached_batch;
pub use batch_start::{BatchFollower, start_detached_batch};
pub use recovery_order::{RecoveryOrder, TargetRole};
