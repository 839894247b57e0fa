//! Tests command-line input validation, output formats and reports.

mod failed_runs;
mod invalid_input;
mod monitoring_output;
mod output_formats;
mod reports;
mod secrets;
