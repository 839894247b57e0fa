//! Tests the assessment of anomalies and incremental loads, and the lifecycle of problems.

pub mod anomalies;
pub mod dependencies;
pub mod incremental_loads;
pub mod problem_lifecycle;
pub mod run_faults;
pub mod stored_times;
pub mod unknown_health;
