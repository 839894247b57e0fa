//! Incremental reading and caching of run history.

mod backfill;
mod backfill_plan;
mod cached_process;
mod error_attribution;
mod history_reader;
mod history_window;
mod recent_checksums;
mod repeated_hour;
mod row_cache;
mod run_boundaries;
mod run_inference;
mod step_baseline;
mod success_times;
mod summary_cache;

pub use history_reader::{HISTORY_WINDOW, HistoryReader};
pub use history_window::{MAX_CACHED_ERRORS, MAX_CACHED_STEPS};
pub use success_times::read_success_times;
