//! The wording and formatting that the console, commands, mail and reports share.

mod assessment_json;
mod document;
mod fields;
mod format;
mod journal_text;
mod labels;
mod nagios;
mod problem_records;
mod problem_text;
mod prometheus;
mod serialization;
mod text_layout;

pub use assessment_json::{
    LOADER_FIELDS, PROBLEM_FIELDS, STEP_FIELDS, build_increment_json, build_loader_json, build_problem_json,
    build_run_json, build_step_rows,
};
pub use document::{AlertItem, AlertSection, DocumentLine, MessageDocument, StatusColor, format_command};
pub use fields::{DependencyLine, DetailField, Relation, format_row_counts, format_server_prefix};
pub use format::{
    format_age, format_compact_number, format_duration, format_exact_duration, format_last_load, format_relative_time,
    format_short_time, format_timestamp, format_timestamp_with_age, get_bar_glyph,
};
pub use journal_text::{format_progress, format_skipped_entries};
pub use nagios::{format_nagios_failure, write_nagios_status};
pub use prometheus::{PROMETHEUS_FAILURE_TEXT, write_prometheus_metrics};
pub use serialization::{
    JOURNAL_ENTRY_FIELDS, build_journal_entry_json, format_rfc3339, write_csv_objects, write_csv_table,
};
pub use text_layout::{format_table, truncate_middle, wrap_text};
