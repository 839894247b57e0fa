//! Derives states and problems from a snapshot, the settings and a time, without I/O (`docs/states.md`).

mod assessment;
mod dependencies;
mod evaluation;
mod loaders;
mod lookup;
mod maintenance;
mod problems;
mod runs;
mod source_tracking;

pub use assessment::Assessment;
pub use dependencies::{DependencyGraph, GraphNode, LoadTimes};
pub use evaluation::assess_snapshot;
pub use loaders::{
    BACKTEST_PERIOD, BacktestResult, IncrementState, IncrementStatus, LoaderStatus, OperatorOverrides, evaluate_loader,
};
pub use maintenance::CATCH_UP_PERIOD;
pub use problems::{
    CauseKind, CommonCause, HealthStatus, ProblemGroup, compute_family_sort_key, compute_fingerprint_at,
    list_problems_by_severity,
};
pub use runs::{
    ErrorFrequency, PendingStep, ProcessView, RunSample, RunView, StepComparison, find_head_blocker, find_step_session,
};
