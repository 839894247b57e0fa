//! States, baselines and forecasts of runs.

mod absence_detection;
mod anomalies;
mod baseline;
mod error_frequency;
mod process_baselines;
mod recovery_evidence;
mod run_forecast;
mod run_sample;
mod run_view;
mod session_waits;
mod step_comparison;
mod step_faults;

pub use baseline::{Baseline, compute_median};
pub use error_frequency::ErrorFrequency;
pub use run_forecast::PendingStep;
pub use run_sample::RunSample;
pub use run_view::{ProcessView, RunView};
pub use session_waits::{find_head_blocker, find_step_session};
pub use step_comparison::StepComparison;
