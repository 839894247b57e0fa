//! Loaders, processes, runs and steps, as read from the audit tables.

mod daily_summary;
mod decode_error;
mod dependency;
mod faulty_row;
mod increment;
mod loader;
mod max_interval;
mod permission;
mod process;
mod row_counts;
mod run;
mod scheduled_run;
mod session;
mod step;
mod steps;

pub use daily_summary::DailySummary;
pub use decode_error::{DecodeError, DecodeFailures};
pub use dependency::{Dag, DependencyOrigin, Edge, NamedDependency, format_cycle};
pub use faulty_row::{FaultyRow, RowFault};
pub use increment::{Increment, IncrementMethod, IncrementSet, TableChange, WatermarkUpdate};
pub use loader::{Loader, LoaderKey, LoaderRegistry, LoaderState, ObservedLoad, RegistryTable};
pub use max_interval::{IntervalUnit, MaxInterval};
pub use permission::Permission;
pub use process::{Process, ProcessKind, RunCacheEntry, RunHistory};
pub use row_counts::{RowCountKind, RowCounts};
pub use run::{LoggedError, Run};
pub use scheduled_run::ScheduledRun;
pub use session::Session;
pub use step::{RunState, Step, compute_step_id};
