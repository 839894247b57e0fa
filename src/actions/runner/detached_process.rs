//! Starts a copy of etltop that reads its job from a pipe and outlives its parent.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, bail};
use secrecy::ExposeSecret;

use crate::config::{
    DatabaseAddress, LoginMethod, Settings, SqlServerConfig, build_child_command, register_secret_variables,
};
use crate::platform;

/// A database address with its password.
#[derive(serde::Serialize, serde::Deserialize)]
pub enum RunnerDatabase {
    Sqlite(PathBuf),
    SqlServer { server: Box<SqlServerConfig>, password: Option<String> },
}

impl RunnerDatabase {
    pub fn from_address(address: &DatabaseAddress) -> Self {
        match address {
            DatabaseAddress::Sqlite(path) => Self::Sqlite(path.clone()),
            DatabaseAddress::SqlServer(server) => Self::SqlServer {
                password: server.resolve_password().ok().flatten().map(|password| password.expose_secret().into()),
                server: server.clone(),
            },
        }
    }

    pub fn to_address(&self) -> DatabaseAddress {
        match self {
            Self::Sqlite(path) => DatabaseAddress::Sqlite(path.clone()),
            Self::SqlServer { server, password } => DatabaseAddress::SqlServer(Box::new(SqlServerConfig {
                password: password.clone().map(Into::into),
                ..(**server).clone()
            })),
        }
    }
}

/// Runs `subcommand` with `job` as its input, and returns the thread that waits for it. An error guarantees that the
/// process has not read `job`.
pub fn spawn_detached_process(
    subcommand: &str,
    job: &impl serde::Serialize,
    settings: &Settings,
    mut passed_variables: Vec<String>,
) -> Result<JoinHandle<io::Result<ExitStatus>>> {
    let job_json = serde_json::to_vec(job)?;
    // The process receives a password in `job_json`, but runs the token command itself.
    if let DatabaseAddress::SqlServer(server) = &settings.address
        && let LoginMethod::Token(token_command) = &server.login_method
    {
        passed_variables.extend(register_secret_variables(token_command));
    }
    let mut command = build_child_command(platform::get_executable_path()?, &passed_variables);
    platform::set_process_name(&mut command, "etltop");
    command.arg(subcommand).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());

    let mut process = command.spawn().context("cannot start etltop's runner")?;
    if let Some(Err(error)) = process.stdin.take().map(|mut stdin_pipe| stdin_pipe.write_all(&job_json)) {
        _ = process.wait();
        bail!("etltop's runner did not read the job: {error}");
    }
    Ok(thread::spawn(move || process.wait()))
}
