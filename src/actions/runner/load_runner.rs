//! The detached child process that holds a load's locks, runs the load, and journals its outcome. It has no
//! controlling terminal, so it survives the console's exit and a dropped connection.

use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result};
use backon::{BlockingRetryable, ExponentialBuilder};
use chrono::{NaiveDateTime, TimeDelta};

use super::detached_process::RunnerDatabase;
use super::job_polling::wait_for_completion;
use super::load_spec::{LoadSpec, ProgressCheck};
use super::lock_renewer::LockRenewer;
use crate::actions::execution::ActionResult;
use crate::actions::journal::open_journal;
use crate::actions::launch::{
    build_procedure_call, get_launch_identity, poll_execution_status, run_job, start_execution,
};
use crate::config::{DatabaseAddress, LaunchSpec, Settings, build_child_command};
use crate::db::{self, Connection, ConnectionPurpose, Dialect, ErrorKind, Query};
use crate::domain::{ActionOutcome, Clock, Id, JournalEntry, Time, truncate_text};
use crate::platform;
use crate::source::{LoaderLookup, read_current_watermark};
use crate::store::{StateStore, build_acquire_entry_lock_query, build_acquire_lock_query};

pub const RUNNER_COMMAND: &str = "run-load";
/// With exponential backoff, the precheck, verification and journal retries last about 3 seconds, 8 minutes and
/// 1 hour, respectively.
const MAX_PRECHECK_ATTEMPTS: usize = 3;
const MAX_VERIFY_ATTEMPTS: usize = 10;
const MAX_JOURNAL_ATTEMPTS: usize = 13;
const MAX_OUTPUT_BYTES: u64 = 16 << 10;

/// The runner's input. It is sent through a pipe, so that other users cannot read the password.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct RunnerJob {
    #[serde(rename = "entry")]
    entry_id: String,
    #[serde(rename = "state_dir")]
    state_directory: PathBuf,
    database: RunnerDatabase,
    load: LoadSpec,
}

impl RunnerJob {
    pub fn new(settings: &Settings, load_spec: &LoadSpec, entry_id: &str) -> Self {
        let database = RunnerDatabase::from_address(&settings.address);
        let state_directory = settings.state_directory.clone();
        Self { entry_id: entry_id.into(), state_directory, load: load_spec.clone(), database }
    }
}

pub fn run_detached_load() -> Result<()> {
    platform::detach_from_terminal()?;
    let runner_job: RunnerJob = serde_json::from_reader(std::io::stdin().lock())?;
    let address = runner_job.database.to_address();
    let mut store =
        open_journal(&runner_job.state_directory, &address, &db::build_connector(&address)).or_else(|error| {
            let mut store = StateStore::open_store(&runner_job.state_directory, Some(&address))?;
            store.record_outcome(
                &runner_job.entry_id,
                ActionOutcome::Failed,
                &format!("nothing was started: {error:#}"),
                None,
            )?;
            Err(error)
        })?;
    let _entry_lock = store.acquire_entry_lock(&runner_job.entry_id)?;
    let entry = store.read_entry(&runner_job.entry_id)?;
    let mut runner = LoadRunner { entry_id: runner_job.entry_id, load_spec: runner_job.load, address, store };
    let ActionResult { outcome, detail, output, .. } = runner
        .run_load()
        .unwrap_or_else(|error| ActionResult::new(ActionOutcome::Failed, format!("nothing was started: {error:#}")));
    // The locks are already released, so the load can be restarted as soon as the outcome is visible.
    let entry = JournalEntry { outcome, detail, output, ..entry };
    runner.store.finalize_entry(&entry).or_else(|error| {
        // Do not recreate a state directory that was deleted, such as the demo's.
        if !runner_job.state_directory.exists() {
            return Err(error);
        }
        // The server may be unreachable, the disk full, or the state file replaced.
        retry_with_backoff(
            MAX_JOURNAL_ATTEMPTS,
            |kind| !matches!(kind, ErrorKind::Login | ErrorKind::InvalidTarget),
            || {
                let mut store = StateStore::open_store(&runner_job.state_directory, Some(&runner.address))?;
                store.finalize_entry(&entry)?;
                let connector = db::build_connector(&runner.address);
                store.attach_shared_store(connector(ConnectionPurpose::Write)?, &connector)?;
                store.replicate_entries()
            },
        )
    })
}

fn is_transient_error(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::Blocked | ErrorKind::Unreachable)
}

/// Calls `run_attempt` up to `max_attempts` times while `is_retryable` returns true for the error kind. The delay
/// doubles from 1 second.
fn retry_with_backoff<T>(
    max_attempts: usize,
    is_retryable: fn(ErrorKind) -> bool,
    run_attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    run_attempt
        .retry(ExponentialBuilder::new().without_max_delay().with_max_times(max_attempts - 1))
        .when(|error| error.downcast_ref::<db::Error>().is_some_and(|database_error| is_retryable(database_error.kind)))
        .call()
}

struct LoadRunner {
    store: StateStore,
    entry_id: String,
    address: DatabaseAddress,
    load_spec: LoadSpec,
}

impl LoadRunner {
    /// Acquires the locks, runs the load and verifies its progress. An error means that it was not started.
    fn run_load(&mut self) -> Result<ActionResult> {
        let refuse_load = |reason: &str| Ok(ActionResult::new(ActionOutcome::Refused, reason));
        let mut connection = db::open_connection(&self.address, ConnectionPurpose::Load)?;
        let launch_identity = get_launch_identity(&self.load_spec.launch);
        // Lock both the subject and the launch: two loaders can share a job, and two operators' configs can launch
        // one loader differently.
        let (mut local_locks, mut lock_queries) = (Vec::new(), vec![build_acquire_entry_lock_query(&self.entry_id)]);
        for resource_id in [Id::from_name(&self.load_spec.subject), Id::from_name(&launch_identity)] {
            let local_lock =
                self.store.try_acquire_lock(Id::from_bytes(self.store.get_database_key()).with_id(resource_id))?;
            let lock_query = build_acquire_lock_query(&resource_id.to_string(), "Exclusive", 0);
            let is_server_lock_granted =
                connection.get_dialect() == Dialect::Sqlite || connection.fetch_last_integer(&lock_query)? >= Some(0);
            if local_lock.is_none() || !is_server_lock_granted {
                return refuse_load("an earlier retrigger of this load is still running");
            }
            local_locks.extend(local_lock);
            lock_queries.push(lock_query);
        }
        let _lock_renewer = (connection.get_dialect() == Dialect::TSql)
            .then(|| LockRenewer::start_renewal(&self.address, lock_queries));
        let previous_progress_value =
            retry_with_backoff(MAX_PRECHECK_ATTEMPTS, is_transient_error, || self.read_progress_value(true))?;
        match (&self.load_spec.progress_check, previous_progress_value) {
            (Some(ProgressCheck::LastLoad(..)), None) => {
                let subject = &self.load_spec.subject;
                return refuse_load(&format!("the loader table no longer has exactly one row for {subject}"));
            }
            // After the watermark has moved, the next window may end in the future.
            (Some(ProgressCheck::Watermark { window_start: Some(window_start), .. }), watermark)
                if watermark != Some(Some(*window_start)) =>
            {
                return refuse_load("the load's watermark has moved since the preview");
            }
            _ => {}
        }

        let (store, entry_id) = (&mut self.store, &self.entry_id);
        // The entry already exists, so a started load continues even if this update fails.
        let mut notify_started =
            |detail: &str| _ = store.record_outcome(entry_id, ActionOutcome::Running, detail, None);
        let action_result = match &self.load_spec.launch {
            LaunchSpec::AgentJob { job, step } => {
                run_job(connection.as_mut(), &self.address, job, step.as_deref(), notify_started)
            }
            LaunchSpec::Package { path, reference, parameters } => {
                match start_execution(connection.as_mut(), path, *reference, parameters) {
                    Ok(execution_id) => {
                        // The stop action needs the id to distinguish this execution from others of the same package.
                        _ = self.store.set_new_value(&self.entry_id, &execution_id.to_string());
                        let detail = format!("the catalog started execution {execution_id}");
                        _ = self.store.record_outcome(&self.entry_id, ActionOutcome::Running, &detail, None);
                        wait_for_completion(&self.address, |connection| poll_execution_status(connection, execution_id))
                    }
                    Err(action_result) => action_result,
                }
            }
            LaunchSpec::Command { program, arguments } => {
                run_command(&self.load_spec, program, arguments, local_locks[0].to_stdin()?, notify_started)?
            }
            LaunchSpec::Procedure { name, parameters } => {
                notify_started("the procedure is running");
                run_procedure(connection.as_mut(), &build_procedure_call(name, parameters))
            }
        };
        Ok(match previous_progress_value {
            Some(previous_progress_value) if action_result.outcome == ActionOutcome::Done => {
                self.verify_progress(action_result, previous_progress_value)
            }
            // A server error may quote a parameter value. The output of a command is already redacted.
            _ if !matches!(self.load_spec.launch, LaunchSpec::Command { .. })
                && action_result.outcome == ActionOutcome::Failed =>
            {
                ActionResult { detail: self.load_spec.redact_output(&action_result.detail), ..action_result }
            }
            _ => action_result,
        })
    }

    /// Reads the watermark, or LastLoad if the loader table has exactly one row for the loader.
    #[expect(clippy::option_option, reason = "distinguishes a missing row from a NULL value")]
    fn read_progress_value(&self, is_baseline: bool) -> Result<Option<Option<NaiveDateTime>>> {
        let open_connection = || db::open_connection(&self.address, ConnectionPurpose::Write);
        Ok(match &self.load_spec.progress_check {
            None => None,
            Some(ProgressCheck::Watermark { preset, name, .. }) => {
                Some(read_current_watermark(open_connection()?.as_mut(), preset, name)?)
            }
            Some(ProgressCheck::LastLoad(preset, loader_key)) => {
                let mut connection = open_connection()?;
                let lookup = LoaderLookup::from_preset(connection.as_mut(), preset)?;
                match &lookup.find_loaders_by_key(connection.as_mut(), loader_key)?[..] {
                    // A date that is already today cannot advance, so it is not a baseline. The lookup decodes in UTC.
                    [row]
                        if is_baseline
                            && row.has_date_precision()
                            && is_today(row.last_load_at, connection.read_clock()?) =>
                    {
                        None
                    }
                    [row] => Some(row.last_load_at.map(|time| time.naive_utc())),
                    _ => None,
                }
            }
        })
    }

    fn verify_progress(
        &self,
        launch_result: ActionResult,
        previous_progress_value: Option<NaiveDateTime>,
    ) -> ActionResult {
        let is_watermark = matches!(self.load_spec.progress_check, Some(ProgressCheck::Watermark { .. }));
        let value_label = if is_watermark { "watermark" } else { "LastLoad" };
        let read_result =
            retry_with_backoff(MAX_VERIFY_ATTEMPTS, is_transient_error, || self.read_progress_value(false));
        // LastLoad is a wall-clock time, so it decreases if the load ran across the end of daylight saving time.
        let has_advanced = |value: Option<NaiveDateTime>| {
            let is_in_repeated_hour = value.zip(previous_progress_value).is_some_and(|(time, previous_time)| {
                !is_watermark && time != previous_time && previous_time - time < TimeDelta::hours(1)
            });
            value > previous_progress_value || is_in_repeated_hour
        };
        let (outcome, progress_text) = match read_result {
            Ok(Some(current_progress_value)) if has_advanced(current_progress_value) => {
                (ActionOutcome::Loaded, format!("and its {value_label} advanced"))
            }
            Ok(Some(_)) => (ActionOutcome::NoNewData, format!("but its {value_label} did not advance")),
            Ok(None) => (ActionOutcome::Unknown, "but the loader's row is no longer in the loader table".into()),
            Err(error) => (ActionOutcome::Unknown, format!("but its {value_label} could not be read back: {error}")),
        };
        ActionResult { outcome, detail: format!("{}, {progress_text}", launch_result.detail), ..launch_result }
    }
}

fn is_today(stored_time: Option<Time>, clock: Clock) -> bool {
    stored_time.is_some_and(|time| time.date_naive() == clock.zone.to_local_time(clock.now).date())
}

fn run_procedure(connection: &mut dyn Connection, call_query: &Query) -> ActionResult {
    match connection.fetch_last_integer(call_query) {
        Ok(Some(0)) => ActionResult::new(ActionOutcome::Done, "the procedure finished"),
        Ok(Some(return_code)) => {
            ActionResult::new(ActionOutcome::Failed, format!("the procedure returned {return_code}"))
        }
        Ok(None) => ActionResult::new(ActionOutcome::Unknown, "the procedure produced no return code"),
        Err(error) => ActionResult::from_execution_error(&error),
    }
}

fn run_command(
    load_spec: &LoadSpec,
    program: &Path,
    arguments: &[String],
    stdin: Stdio,
    mut notify_started: impl FnMut(&str),
) -> Result<ActionResult> {
    // Write to a file instead of a pipe, so that the load does not block or receive SIGPIPE when there is no reader.
    let mut output_file = tempfile::tempfile()?;
    let mut child_process = build_child_command(program, &load_spec.passed_variables)
        .args(arguments)
        .stdin(stdin)
        .stdout(output_file.try_clone()?)
        .stderr(output_file.try_clone()?)
        .spawn()
        .with_context(|| format!("cannot run {}", program.display()))?;
    notify_started(&format!("the command is running as process {}", child_process.id()));
    let wait_result = child_process.wait();

    let mut output_bytes = Vec::new();
    let skipped_byte_count =
        output_file.metadata().map_or(0, |metadata| metadata.len().saturating_sub(MAX_OUTPUT_BYTES));
    _ = output_file
        .seek(SeekFrom::Start(skipped_byte_count))
        .and_then(|_| output_file.take(MAX_OUTPUT_BYTES).read_to_end(&mut output_bytes));
    let output_text = load_spec.redact_output(&String::from_utf8_lossy(&output_bytes));
    let last_line = output_text.lines().map(str::trim).rfind(|line| !line.is_empty());
    let last_line_suffix = last_line.map_or_default(|line| format!(": {}", truncate_text(line, 200)));
    let action_result = match wait_result {
        Ok(exit_status) if exit_status.success() => ActionResult::new(ActionOutcome::Done, "the command finished"),
        Ok(exit_status) => {
            ActionResult::new(ActionOutcome::Failed, format!("the command failed ({exit_status}){last_line_suffix}"))
        }
        Err(error) => {
            ActionResult::new(ActionOutcome::Unknown, format!("the command's exit status could not be read: {error}"))
        }
    };
    let output = if skipped_byte_count > 0 {
        format!("(the first {skipped_byte_count} bytes are omitted)\n{output_text}")
    } else {
        output_text
    };
    Ok(ActionResult { output: (!output.is_empty()).then_some(output), ..action_result })
}
