//! Detection and grouping of problems.

mod delivery_problems;
mod faulty_rows;
mod fingerprint;
mod health_status;
mod lifecycle;
mod missed_runs;
mod registry_problems;
mod root_causes;
mod run_problems;
mod source_problems;

pub use delivery_problems::find_delivery_problems;
pub use fingerprint::{compute_fingerprint_at, covers_problem, format_onset_suffix};
pub use health_status::{HealthStatus, list_problems_by_severity};
pub use lifecycle::apply_lifecycle;
pub use missed_runs::find_missed_run_problems;
pub use registry_problems::{detect_unit_mismatch, find_registry_problems};
pub use root_causes::{CauseKind, CommonCause, ProblemGroup, compute_family_sort_key};
pub use run_problems::{PROBLEM_EXPIRY, find_run_problems};
pub use source_problems::{find_source_problems, find_state_file_problem};
