//! Fixtures and mock servers that the test and benchmark programs share. Each program uses a subset.
#![allow(dead_code, unused_imports)]

mod agent_rows;
mod audit_rows;
mod fault_proxy;
mod mock_http_server;
mod mock_smtp_server;
mod pty;
mod received_mail;
mod test_database;
mod tls;
mod tui_harness;
mod wait;
mod watch_cycles;

pub use agent_rows::AGENT_TABLES;
pub use fault_proxy::{FaultPoint, FaultProxy, NetworkFault};
pub use mock_http_server::MockHttpServer;
pub use mock_smtp_server::MockSmtpServer;
pub use pty::{CONFIRMATION_PAUSE, ENTER, ESCAPE, KEY_PAUSE, PtyProcess};
pub use received_mail::{ReceivedMail, summarize_mails};
pub use test_database::{
    CommandOutput, DAY, ERROR_TABLE, ETLTOP_BINARY, HOUR, LOADER_TABLE, MINUTE, PACKAGE_TABLE, STEP_TABLE, TestBackend,
    TestDatabase, build_isolated_command, format_fields, format_rows, get_test_server_config, run_server_sql,
};
pub use tls::generate_tls_config;
pub use tui_harness::{
    QueryInterceptor, TuiHarness, assess_at_time, build_clock_connector, build_demo_assessment, build_test_connector,
    convert_index_to_rgb, format_buffer,
};
pub use wait::{poll_until, wait_until};
pub use watch_cycles::MAIL_CONFIG;
