//! The rows and columns of each list. `ListPage` implements selection, filtering, sorting and grouping.

mod dependency_row;
mod error_row;
mod increment_row;
mod interval_change_row;
mod journal_row;
mod list_row;
mod loader_row;
mod outbox_row;
mod problem_row;
mod recent_activity_row;
mod run_row;
mod running_panel;
mod upcoming_row;

pub use dependency_row::DependencyRow;
pub use error_row::ErrorRow;
pub use interval_change_row::IntervalChangeRow;
pub use list_row::ListRow;
pub use problem_row::ProblemRow;
pub use recent_activity_row::RecentActivityRow;
pub use run_row::{RunRow, format_count_cell};
pub use upcoming_row::UpcomingRow;
