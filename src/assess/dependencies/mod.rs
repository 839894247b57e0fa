//! The dependency graph, and the problems and projections that follow from it (`docs/dependencies.md`).

mod causes;
mod critical_path;
mod graph;
mod inference;
mod load_history;
mod missing_input;
mod name_index;
mod projection;
mod sla;
mod stale_input;

pub use graph::{DependencyGraph, GraphNode};
pub use load_history::LoadTimes;
pub(super) use stale_input::StaleInputDetector;
