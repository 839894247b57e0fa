//! Database addresses and credentials.

mod child_process;
mod connection_string;
mod database_address;
mod password;
mod secret_command;

pub use child_process::{build_child_command, register_secret_variables};
pub use connection_string::decode_url_component;
pub use database_address::{CertificateTrust, DatabaseAddress, Encryption, LoginMethod, SqlServerConfig};
pub use password::PasswordOptions;
pub use secret_command::fetch_token;
