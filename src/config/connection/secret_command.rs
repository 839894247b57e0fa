//! Runs a password or token command.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::process::Stdio;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;

use super::child_process::{PASSWORD_ENVIRONMENT_VARIABLES, build_child_command, register_secret_variables};

/// Applies to a command that cannot prompt.
const COMMAND_TIMEOUT: Duration = Duration::from_mins(1);
const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(2);
const TOKEN_CACHE_TTL: Duration = Duration::from_mins(2);

#[derive(Clone, Copy)]
pub enum CommandMode {
    /// The command has no standard input, and its standard error is discarded.
    Background,
    /// The command may prompt. It is killed at the deadline, if there is one.
    Foreground(Option<Instant>),
}

/// Returns the first line that `command` prints.
pub fn run_secret_command(secret_kind: &str, command: &[String], mode: CommandMode) -> Result<String> {
    let (program, arguments) = command.split_first().with_context(|| format!("`{secret_kind}_command` is empty"))?;
    let mut passed_variables = register_secret_variables(command);
    // etltop reads these variables itself, so no command needs them.
    passed_variables.retain(|name| !PASSWORD_ENVIRONMENT_VARIABLES.contains(&name.as_str()));
    let default_deadline = Instant::now() + COMMAND_TIMEOUT;
    let (stdin, stderr, deadline) = match mode {
        CommandMode::Background => (Stdio::null(), Stdio::null(), Some(default_deadline)),
        CommandMode::Foreground(deadline) if io::stdin().is_terminal() => {
            (Stdio::inherit(), Stdio::inherit(), deadline)
        }
        // If a child of a killed command inherited standard error, the caller of etltop would wait for that child.
        CommandMode::Foreground(deadline) => (Stdio::inherit(), Stdio::piped(), deadline.or(Some(default_deadline))),
    };
    let spawn_result = build_child_command(program, &passed_variables)
        .args(arguments)
        .stdin(stdin)
        .stdout(Stdio::piped())
        .stderr(stderr)
        .spawn();
    let mut child = spawn_result.with_context(|| format!("cannot run the {secret_kind} command {program}"))?;
    let stdout = child.stdout.take().expect("stdout is piped");
    let stdout_reader = thread::spawn(move || io::read_to_string(stdout).ok());
    let stderr_forwarder =
        child.stderr.take().map(|mut stderr| thread::spawn(move || io::copy(&mut stderr, &mut io::stderr())));
    let exit_status = loop {
        if stdout_reader.is_finished()
            && let Some(exit_status) = child.try_wait()?
        {
            break exit_status;
        } else if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            _ = child.kill().and_then(|()| child.wait());
            bail!("the {secret_kind} command {program} timed out");
        }
        thread::sleep(EXIT_POLL_INTERVAL);
    };
    if !exit_status.success() && stderr_forwarder.is_some_and(|forwarder| !forwarder.is_finished()) {
        thread::sleep(EXIT_POLL_INTERVAL * 50);
    }
    ensure!(exit_status.success(), "the {secret_kind} command {program} failed ({exit_status})");
    let first_line = stdout_reader.join().ok().flatten().and_then(|text| text.lines().next().map(String::from));
    first_line.with_context(|| format!("the {secret_kind} command {program} printed no text"))
}

/// Runs `command` in the background, unless it has succeeded within `max_age`.
pub fn fetch_cached_secret(secret_kind: &str, command: &[String], max_age: Duration) -> Result<String> {
    type CachedSecret = Option<(Instant, String)>;
    static SECRET_CACHE: Mutex<BTreeMap<Vec<String>, Arc<Mutex<CachedSecret>>>> = Mutex::new(BTreeMap::new());
    let cache_entry = SECRET_CACHE.lock().entry(command.into()).or_default().clone();
    let mut cache_entry = cache_entry.lock();
    if let Some((fetched_at, secret)) = &*cache_entry
        && fetched_at.elapsed() < max_age
    {
        return Ok(secret.clone());
    }
    let secret = run_secret_command(secret_kind, command, CommandMode::Background)?;
    Ok(cache_entry.insert((Instant::now(), secret)).1.clone())
}

/// Returns an access token from `command`. Tokens expire, so one is reused for at most `TOKEN_CACHE_TTL`.
pub fn fetch_token(command: &[String]) -> Result<String> {
    let token = fetch_cached_secret("token", command, TOKEN_CACHE_TTL)?.trim().trim_matches('"').to_string();
    ensure!(token.len() > 1 && !token.starts_with('{'), "the token command must print only the token, not JSON");
    Ok(token)
}
