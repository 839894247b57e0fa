//! Runs the selected subcommand, and converts its result to an exit code.

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{ArgMatches, FromArgMatches};

use super::args::{BatchesArgs, CliCommand, SchemaKind};
use super::command_tree::{build_command_tree, list_action_commands};
use super::commands::{
    EXIT_REFUSED, list_batches, load_console_config, print_completions, print_key_bindings, run_action_command,
    run_batch_command, run_changes, run_console, run_demo, run_dependencies, run_doctor, run_init, run_journal,
    run_rejects, run_report, run_runs_command, run_status, run_watch, write_man_pages,
};
use super::global_args::GlobalArgs;
use super::output::{EXIT_UNKNOWN, print_error, print_line};
use super::servers::{load_all_server_settings, load_server_settings};
use crate::actions::{TargetScope, run_detached_batch, run_detached_load};
use crate::config::PasswordOptions;
use crate::db;
use crate::demo::run_demo_load;
use crate::present::format_nagios_failure;
use crate::setup::build_statement_script;
use crate::store::SHARED_SCHEMA_SQL;

pub fn run_cli() -> ExitCode {
    let is_plugin = is_nagios_invocation();
    let print_plugin_failure = move |cause: &str| {
        if is_plugin {
            _ = print_line(&format_nagios_failure(cause));
        }
    };
    if is_plugin {
        std::panic::set_hook(Box::new(move |panic_info| {
            print_plugin_failure(&panic_info.to_string());
            std::process::exit(EXIT_UNKNOWN.into());
        }));
    }
    let matches = match build_command_tree().try_get_matches() {
        Ok(matches) => matches,
        Err(error) => {
            _ = error.print();
            if error.use_stderr() {
                print_plugin_failure(
                    error.to_string().split("\n\n").next().unwrap_or_default().trim_start_matches("error: "),
                );
            }
            return if error.use_stderr() { get_error_exit_code() } else { 0 }.into();
        }
    };
    let result = dispatch_command(&matches).inspect_err(|error| {
        print_plugin_failure(&format!("{error:#}"));
        print_error(&format!("{error:#}"));
    });
    result.unwrap_or_else(|_| get_error_exit_code()).into()
}

/// Returns true if the arguments ask for Nagios output, even if they cannot be parsed.
fn is_nagios_invocation() -> bool {
    let arguments = Vec::from_iter(std::env::args_os());
    let has_argument = |text: &str| arguments.iter().any(|argument| argument == text);
    has_argument("status")
        && (has_argument("--format=nagios") || arguments.array_windows().any(|pair| *pair == ["--format", "nagios"]))
}

/// Returns the exit code for a usage or startup error. The code depends on the subcommand, because 2 means
/// "critical" for `status` and 3 means "outcome unknown" for an action.
fn get_error_exit_code() -> u8 {
    let command = build_command_tree();
    let matches = command.clone().ignore_errors(true).try_get_matches().ok();
    let subcommand = matches.and_then(|matches| {
        let (name, subcommand_matches) = matches.subcommand()?;
        let subcommand = command.find_subcommand(name)?;
        subcommand_matches.subcommand_name().map_or(Some(subcommand), |name| subcommand.find_subcommand(name))
    });
    let is_dry_run_flag = |argument: &clap::Arg| argument.get_long() == Some("dry-run");
    let is_action = subcommand.is_some_and(|subcommand| subcommand.get_arguments().any(is_dry_run_flag));
    if is_action { EXIT_REFUSED } else { EXIT_UNKNOWN }
}

fn dispatch_command(matches: &ArgMatches) -> Result<u8> {
    let global_args = GlobalArgs::from_arg_matches(matches)?;
    ensure!(
        global_args.password.is_none(),
        "-P would show the password to every user of this machine; set ETLTOP_PASSWORD, or omit -P to be prompted"
    );
    if let Some(path) = &global_args.log_path {
        db::open_query_log(path).with_context(|| format!("cannot open the log file {}", path.display()))?;
    }
    let Some((command_name, command_matches)) = matches.subcommand() else { return run_console(&global_args) };
    let load_settings = || load_server_settings(&global_args, PasswordOptions::default());
    let load_all_settings = || load_all_server_settings(&global_args, PasswordOptions::default());
    if let Some((_, action)) = list_action_commands().find(|(name, _)| *name == command_name) {
        // An action on the whole server must work while that server cannot be read.
        let should_defer_failure = action.request.get_definition().target_scope == TargetScope::Server;
        let settings = load_server_settings(&global_args, PasswordOptions { should_defer_failure, deadline: None })?;
        return run_action_command(&settings, action, command_matches);
    }
    match CliCommand::from_arg_matches(matches)? {
        CliCommand::Demo(demo_args) => run_demo(&global_args, &demo_args),
        CliCommand::Status(status_args) => run_status(global_args, &status_args),
        CliCommand::Runs(runs_args) => run_runs_command(&load_all_settings()?, &runs_args),
        CliCommand::Journal(journal_args) => run_journal(&global_args, &journal_args),
        CliCommand::Changes(journal_args) => run_changes(&global_args, &journal_args),
        CliCommand::Init(init_args) => run_init(&global_args, &init_args),
        CliCommand::Watch(watch_args) => {
            let password_options = PasswordOptions { should_defer_failure: true, deadline: None };
            run_watch(&load_all_server_settings(&global_args, password_options)?, &watch_args)
        }
        CliCommand::Report(report_args) => run_report(&load_settings()?, &report_args),
        CliCommand::Doctor(doctor_args) => run_doctor(&load_all_settings()?, &doctor_args),
        CliCommand::Rejects { run_name, file_name } => run_rejects(&load_settings()?, &run_name, file_name.as_deref()),
        CliCommand::Schema { kind } => print_line(get_schema_text(kind)).map(|()| 0),
        CliCommand::Keys => print_key_bindings(&load_console_config(&global_args)?.1).map(|()| 0),
        CliCommand::Completions { shell } => print_completions(shell).map(|()| 0),
        CliCommand::Man { directory } => write_man_pages(&directory).map(|()| 0),
        CliCommand::Sql => print_line(&build_statement_script()?).map(|()| 0),
        CliCommand::Dependencies(dependencies_args) => run_dependencies(&load_all_settings()?, &dependencies_args),
        CliCommand::Batches(BatchesArgs { command: None, format }) => list_batches(&global_args, format),
        CliCommand::Batches(BatchesArgs { command: Some(command), .. }) => {
            run_batch_command(&load_settings()?, command)
        }
        CliCommand::RunBatch => run_detached_batch().map(|()| 0),
        CliCommand::RunLoad => run_detached_load().map(|()| 0),
        CliCommand::DemoLoad { directory, loader_id } => print_line(&run_demo_load(&directory, loader_id)?).map(|()| 0),
    }
}

fn get_schema_text(schema_kind: SchemaKind) -> &'static str {
    match schema_kind {
        SchemaKind::State => SHARED_SCHEMA_SQL,
        SchemaKind::Audit => include_str!("../../config/audit.sql"),
        SchemaKind::Grants => include_str!("../../config/grants.sql"),
        SchemaKind::Config => include_str!("../../config/etltop.schema.json"),
    }
}
