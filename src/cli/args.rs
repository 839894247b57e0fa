//! The subcommands that are not actions, and the arguments that all actions share.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand, ValueEnum};

use crate::actions::{ActionBatch, BATCH_RUNNER_COMMAND, RUNNER_COMMAND};
use crate::demo::LOAD_COMMAND;
use crate::domain::{LoaderState, parse_duration};

#[derive(Subcommand)]
pub enum CliCommand {
    /// Open the console on a simulated warehouse; requires no configuration and no network
    Demo(DemoArgs),
    /// List loaders and problems; exits 0 OK, 1 warning, 2 critical, 3 unknown
    Status(StatusArgs),
    /// List runs with their steps and errors
    Runs(RunsArgs),
    /// Discover audit tables, propose source mappings for unrecognized tables, and write a config
    Init(InitArgs),
    /// Send alerts without a terminal until stopped
    Watch(WatchArgs),
    /// Write or mail the handover report, or with --run an execution report
    Report(ReportArgs),
    /// Check the connection, permissions, sources and alert channels; changes nothing
    Doctor(DoctorArgs),
    /// Print a run's rejected rows as CSV, using the query of a [[rejects]] rule
    Rejects {
        /// Run id, or a loader or process name to select its latest run with rejected rows
        #[arg(value_name = "RUN")]
        run_name: String,
        /// File or step name [default: the one with the most rejected rows]
        #[arg(long = "file", value_name = "FILE")]
        file_name: Option<String>,
    },
    /// List the dependencies, or the upstream, downstream and critical path of a loader
    Dependencies(DependenciesArgs),
    /// List the batches of retriggers with their progress, or cancel or resume one
    Batches(BatchesArgs),
    /// List journal entries, newest first
    Journal(JournalArgs),
    /// List max interval changes, with a count per loader and per owner
    Changes(JournalArgs),
    /// Print a T-SQL installation script, or the JSON Schema of the config
    Schema {
        #[arg(value_enum)]
        kind: SchemaKind,
    },
    /// Print the T-SQL that etltop sends
    Sql,
    /// Print the console's key bindings for the active keymap
    Keys,
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages to a directory
    Man { directory: PathBuf },
    #[command(name = RUNNER_COMMAND, hide = true)]
    RunLoad,
    #[command(name = BATCH_RUNNER_COMMAND, hide = true)]
    RunBatch,
    #[command(name = LOAD_COMMAND, hide = true)]
    DemoLoad { directory: PathBuf, loader_id: usize },
}

#[derive(Args)]
pub struct DemoArgs {
    /// Number of loaders to simulate
    #[arg(long = "loaders", value_name = "N", default_value_t = DemoArgs::default().loader_count)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=32_767))]
    pub loader_count: u16,
    /// Store the warehouse database, config and mail in this new directory
    #[arg(long = "dir", value_name = "DIRECTORY")]
    pub directory: Option<PathBuf>,
}

impl Default for DemoArgs {
    fn default() -> Self {
        Self { loader_count: 1_300, directory: None }
    }
}

#[derive(Args)]
pub struct StatusArgs {
    /// Evaluate at this time, assuming no further loads: "2027-01-04 08:00", or an offset such as 8h
    #[arg(long = "at", value_name = "TIME")]
    pub evaluation_time: Option<String>,
    /// List only the problems (table and csv)
    #[arg(long = "problems")]
    pub is_problems_only: bool,
    /// Output format
    #[arg(long, value_enum, default_value_t = StatusFormat::Table)]
    pub format: StatusFormat,
    /// Write the output to this file, replacing it atomically
    #[arg(long = "output", short = 'o', value_name = "FILE")]
    pub output_path: Option<PathBuf>,
    /// Exit 3 if the servers are not read within this time: 10s, or a number of seconds
    #[arg(long, short = 't', value_name = "DURATION", value_parser = parse_timeout)]
    pub timeout: Option<Duration>,
}

fn parse_timeout(text: &str) -> Result<Duration, String> {
    let duration = parse_duration(&if text.trim().parse::<f64>().is_ok() { format!("{text}s") } else { text.into() })?;
    duration.to_std().ok().filter(|timeout| !timeout.is_zero()).ok_or_else(|| "the timeout must not be 0".into())
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum StatusFormat {
    Table,
    Json,
    Csv,
    Nagios,
    Prometheus,
}

#[derive(Args)]
pub struct WatchArgs {
    /// Run one cycle, for cron or Agent: assess, attempt all pending deliveries, and exit
    #[arg(long = "once")]
    pub is_single_cycle: bool,
    /// Print the messages that one cycle would send, without sending or storing them
    #[arg(long = "dry-run")]
    pub is_dry_run: bool,
}

#[derive(Args)]
pub struct ReportArgs {
    /// Start of the reporting period: a timestamp, or a duration before now
    #[arg(long = "since", value_name = "TIME", default_value = "12h")]
    pub start_time: String,
    /// Write the execution report of a run (by id), or of the latest run of a loader or process
    #[arg(long = "run", value_name = "RUN", conflicts_with = "start_time")]
    pub run_name: Option<String>,
    /// Output format [default: html if the output file ends in .html or .htm, otherwise markdown]
    #[arg(long, value_enum)]
    pub format: Option<ReportFormat>,
    /// Write the report to this file
    #[arg(long = "output", short = 'o', value_name = "FILE")]
    pub output_path: Option<PathBuf>,
    /// Mail the report to the run's owners, or to the fallback recipients if it has none
    #[arg(long = "mail", conflicts_with_all = ["format", "output_path"])]
    pub should_mail: bool,
    /// Mail the report to these addresses
    #[arg(long = "to", value_name = "ADDRESS", conflicts_with_all = ["format", "output_path"])]
    pub recipients: Vec<String>,
    #[command(flatten)]
    pub confirm_args: ConfirmArgs,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum ReportFormat {
    Html,
    Markdown,
    Text,
}

#[derive(Args)]
pub struct InitArgs {
    /// Config file to write, or - to print it [default: the default config path; printed if the file exists]
    #[arg(long = "output", short = 'o', value_name = "FILE")]
    pub output_path: Option<PathBuf>,
}

#[derive(Args)]
pub struct DoctorArgs {
    /// Instead of the checks, show who would be alerted about this loader, when, and by which rule
    #[arg(long = "route", value_name = "LOADER", conflicts_with = "should_send_test")]
    pub routed_loader_name: Option<String>,
    /// Also send a test message through each channel; a test pager incident is resolved immediately
    #[arg(long = "send-test")]
    pub should_send_test: bool,
    /// Recipient of the test mail [default: the fallback recipients]
    #[arg(long = "to", value_name = "ADDRESS", requires = "should_send_test")]
    pub recipients: Vec<String>,
}

#[derive(Args)]
pub struct RunsArgs {
    /// Only this process or package, or the processes linked to this loader
    #[arg(value_name = "PROCESS")]
    pub process_name: Option<String>,
    /// Only runs since this timestamp or duration before now; open runs are always listed
    #[arg(long = "since", value_name = "TIME", default_value = "24h")]
    pub start_time: String,
    /// Output format
    #[arg(long, value_enum, default_value_t = ListFormat::Table)]
    pub format: ListFormat,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Default)]
pub enum ListFormat {
    #[default]
    Table,
    Json,
    Csv,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum SchemaKind {
    /// Shared state tables for a team's journal, mutes and saved Agent jobs
    State,
    /// Audit tables and the procedures that populate them, for a site without any
    Audit,
    /// Minimum permissions that etltop requires, as a role script to edit and run
    Grants,
    /// The JSON Schema of the config file, for editors
    Config,
}

#[derive(Args)]
pub struct DependenciesArgs {
    /// Only this loader, and the loads upstream and downstream of it
    #[arg(value_name = "LOADER")]
    pub loader_name: Option<String>,
    /// Output format; toml prints the inferred dependencies as config sections, to accept them
    #[arg(long, value_enum, default_value_t = DependenciesFormat::Table)]
    pub format: DependenciesFormat,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum DependenciesFormat {
    Table,
    Json,
    Csv,
    Toml,
}

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct BatchesArgs {
    #[command(subcommand)]
    pub command: Option<BatchCommand>,
    /// Output format
    #[arg(long, value_enum, default_value_t = ListFormat::Table)]
    pub format: ListFormat,
}

#[derive(Subcommand)]
pub enum BatchCommand {
    /// Cancel the loads of a batch that have not started; running loads continue
    Cancel(BatchTargetArgs),
    /// Start the loads of a batch that never started, in dependency order
    Resume(BatchTargetArgs),
}

#[derive(Args)]
pub struct BatchTargetArgs {
    /// The id that `etltop batches` lists
    #[arg(value_name = "ID")]
    pub batch_id: String,
    #[command(flatten)]
    pub confirm_args: ConfirmArgs,
}

#[derive(Args, Default)]
pub struct JournalArgs {
    /// Only entries that contain all of these search terms
    pub search_terms: Vec<String>,
    /// Only entries for the loader or process with exactly this name
    #[arg(long = "loader", value_name = "NAME")]
    pub loader_name: Option<String>,
    /// Only max interval changes of loaders that this address owned
    #[arg(long = "owner", value_name = "ADDRESS")]
    pub owner_address: Option<String>,
    /// Only entries since this timestamp or duration before now
    #[arg(long = "since", value_name = "TIME")]
    pub start_time: Option<String>,
    /// Only this account's local entries, without connecting
    #[arg(long = "local")]
    pub is_local_only: bool,
    /// Output format
    #[arg(long, value_enum, default_value_t = ListFormat::Table)]
    pub format: ListFormat,
}

#[derive(Args)]
pub struct TargetArgs {
    /// Loader name (case-insensitive), or id:N
    #[arg(value_name = "LOADER")]
    pub loader_name: String,
    /// Treat LOADER as a pattern with * and ?, and act on every matching loader
    #[arg(long = "match")]
    pub is_pattern: bool,
    /// With --match: only the loaders in these states
    #[arg(long = "state", value_name = "STATE", requires = "is_pattern", value_delimiter = ',')]
    pub states: Vec<LoaderState>,
}

impl TargetArgs {
    pub fn from_name(loader_name: String) -> Self {
        Self { loader_name, is_pattern: false, states: Vec::new() }
    }
}

#[derive(Args, Clone)]
pub struct ConfirmArgs {
    /// Reason to record in the journal; an alert also includes it as a note
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
    /// Print the planned action without executing it
    #[arg(long = "dry-run")]
    pub is_dry_run: bool,
    /// Skip the confirmation prompt
    #[arg(long = "yes", short = 'y')]
    pub should_skip_prompt: bool,
    /// Skip the confirmation prompt, also on a production server: the loader name, or with --match the count
    #[arg(long = "confirm", value_name = "NAME")]
    pub confirmation_text: Option<String>,
}

#[derive(Args, Clone, Copy, Default)]
pub struct WaitArgs {
    /// Wait until the load ends; exits 1 if it failed or loaded no new data
    #[arg(long = "wait")]
    pub should_wait: bool,
    /// Maximum number of concurrent loads with --match or --downstream, which always wait
    #[arg(long = "at-once", value_name = "N", default_value_t = ActionBatch::DEFAULT_CONCURRENCY, value_parser = ActionBatch::parse_concurrency)]
    pub concurrency: usize,
}
