//! One file for each subcommand.

mod action;
mod batches;
mod console;
mod dependencies;
mod doctor;
mod init;
mod journal;
mod reference;
mod rejects;
mod report;
mod runs;
mod status;
mod watch;

pub use action::{EXIT_REFUSED, run_action_command};
pub use batches::{list_batches, run_batch_command};
pub use console::{load_console_config, run_console, run_demo};
pub use dependencies::run_dependencies;
pub use doctor::run_doctor;
pub use init::run_init;
pub use journal::{run_changes, run_journal};
pub use reference::{print_completions, print_key_bindings, write_man_pages};
pub use rejects::run_rejects;
pub use report::run_report;
pub use runs::run_runs_command;
pub use status::run_status;
pub use watch::run_watch;
