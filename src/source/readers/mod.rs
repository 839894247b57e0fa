//! One reader for each kind of table.

mod dependency_reader;
mod increment_reader;
mod log;
mod permissions;
mod registry_reader;
mod sessions;

pub use dependency_reader::read_dependencies;
pub use increment_reader::{IncrementReader, MAX_INCREMENT_ROWS, read_current_watermark};
pub use log::{LogReader, MAX_LOG_ROWS};
pub use permissions::{build_permission_query, get_launch_permission, list_missing_permissions};
pub use registry_reader::{LoaderLookup, MAX_LOADERS, RegistryReader, build_sorted_registry, fetch_loaders};
pub use sessions::{CAN_VIEW_SESSIONS_SQL, SESSIONS_SQL, read_sessions};
