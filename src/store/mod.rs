//! What etltop persists: the journal, incidents, the outbox and observed loads.

pub use state_file_connection::LOCK_DIRECTORY;

mod journal;
mod local;
mod query_catalog;
mod server_locks;
mod state_file_connection;
mod state_store;

pub use journal::{JournalView, SHARED_SCHEMA_SQL};
pub use local::{AlertRecord, AlertStore, FileLock};
pub use query_catalog::list_shared_queries;
pub use server_locks::{
    build_acquire_entry_lock_query, build_acquire_lock_query, build_entry_lock_test_query, build_test_lock_query,
};
pub use state_store::StateStore;
