//! The detached process that starts a load and journals its outcome.

mod detached_process;
mod job_polling;
mod load_runner;
mod load_spec;
mod lock_renewer;
mod spawn;

pub use detached_process::{RunnerDatabase, spawn_detached_process};
pub use job_polling::{JobStatus, wait_for_completion};
pub use load_runner::{RUNNER_COMMAND, run_detached_load};
pub use load_spec::{LoadSpec, ProgressCheck};
pub use lock_renewer::LockRenewer;
pub use spawn::{poll_load_entry, wait_for_load};
