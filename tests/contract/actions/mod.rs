//! Tests operator actions: loader edits, retriggers, job control, mutes and acknowledgements.

pub mod fake_job_server;
pub mod loader_edits;
pub mod recovery;
pub mod retrigger;
pub mod set_interval;
pub mod suppression;

pub use fake_job_server::{FakeJobServer, has_real_agent};
pub use retrigger::list_journal_outcomes;
