//! Labeled values that describe a loader, run or incremental load in the console, previews and mail.

mod alerting_fields;
mod backtest_fields;
mod dependency_fields;
mod detail_fields;
mod increment_fields;
mod root_cause_fields;
mod sparklines;

pub use dependency_fields::{DependencyLine, Relation};
pub use detail_fields::{DetailField, format_row_counts, format_server_prefix};
