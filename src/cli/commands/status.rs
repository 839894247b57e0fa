//! Lists loaders, incremental loads and problems.

use std::io::{self, Write};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use strum::IntoEnumIterator;

use crate::assess::{Assessment, HealthStatus, assess_snapshot, list_problems_by_severity};
use crate::cli::args::{StatusArgs, StatusFormat};
use crate::cli::global_args::GlobalArgs;
use crate::cli::increment_table::write_increment_table;
use crate::cli::output::{
    build_sources_json, flatten_with_assessments, format_cell, print_error, print_source_errors, write_json,
    write_server_table, write_stdout,
};
use crate::cli::servers::{load_all_server_settings, read_servers_in_parallel};
use crate::cli::time_argument::TimeArgument;
use crate::config::PasswordOptions;
use crate::domain::{LoaderState, Severity, WatcherHeartbeat, format_number, sanitize_line};
use crate::monitor::{ReadScope, assess_server_once, read_snapshot_once};
use crate::present::{
    LOADER_FIELDS, PROBLEM_FIELDS, PROMETHEUS_FAILURE_TEXT, build_increment_json, build_loader_json,
    build_problem_json, format_age, format_last_load, format_nagios_failure, format_rfc3339, format_server_prefix,
    format_short_time, format_timestamp, write_csv_objects, write_nagios_status, write_prometheus_metrics,
};
use crate::{db, platform};

/// A password command is killed this long before the timeout, so that it does not outlive the process.
const PASSWORD_DEADLINE_MARGIN: Duration = Duration::from_millis(50);

fn assess_servers(
    global_args: &GlobalArgs,
    evaluation_time: Option<&str>,
    deadline: Option<Instant>,
) -> Result<Vec<Assessment>> {
    let evaluation_time = evaluation_time.map(TimeArgument::parse_evaluation_time).transpose()?;
    let server_settings =
        load_all_server_settings(global_args, PasswordOptions { deadline, ..PasswordOptions::default() })?;
    Ok(read_servers_in_parallel(&server_settings, |settings| {
        let connector = db::build_connector(&settings.address);
        let Some(time_argument) = evaluation_time else {
            return assess_server_once(settings, &connector, ReadScope::HistoryWindow);
        };
        let snapshot = read_snapshot_once(settings, &connector, ReadScope::HistoryWindow);
        let now = time_argument.resolve_time(snapshot.clock);
        assess_snapshot(snapshot, settings, now)
    }))
}

/// Assesses the servers. After the timeout of `status_args`, returns an error and abandons the reads.
fn assess_within_timeout(global_args: GlobalArgs, status_args: &StatusArgs) -> Result<Vec<Assessment>> {
    let evaluation_time = status_args.evaluation_time.clone();
    let Some(timeout) = status_args.timeout else {
        return assess_servers(&global_args, evaluation_time.as_deref(), None);
    };
    let (deadline, (result_sender, result_receiver)) =
        (Instant::now() + timeout.saturating_sub(PASSWORD_DEADLINE_MARGIN), mpsc::channel());
    std::thread::spawn(move || {
        _ = result_sender.send(assess_servers(&global_args, evaluation_time.as_deref(), Some(deadline)))
    });
    result_receiver.recv_timeout(timeout).ok().with_context(|| format!("timed out after {timeout:?}"))?
}

/// Passes `write_output` the standard output, or a buffer that then replaces the output file.
fn write_status_output(
    status_args: &StatusArgs,
    write_output: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let Some(path) = status_args.output_path.as_ref().filter(|path| *path != "-") else {
        return write_stdout(write_output);
    };
    let mut buffer = Vec::new();
    write_output(&mut buffer)?;
    // The exporter runs under its own account. Metrics contain no error text, unlike the other formats.
    platform::replace_file(path, &buffer, status_args.format == StatusFormat::Prometheus)
        .with_context(|| format!("cannot write {}", path.display()))
}

pub fn run_status(global_args: GlobalArgs, status_args: &StatusArgs) -> Result<u8> {
    let assessments = &assess_within_timeout(global_args, status_args).inspect_err(|error| {
        // The previous content of the file must not pass for the current state.
        if status_args.output_path.as_ref().is_some_and(|path| path != "-") {
            _ = write_status_output(status_args, |writer| match status_args.format {
                StatusFormat::Prometheus => writer.write_all(PROMETHEUS_FAILURE_TEXT.as_bytes()),
                StatusFormat::Nagios => writeln!(writer, "{}", format_nagios_failure(&format!("{error:#}"))),
                StatusFormat::Table | StatusFormat::Json | StatusFormat::Csv => Ok(()),
            });
        }
    })?[..];
    let server_settings = Vec::from_iter(assessments.iter().map(|assessment| &assessment.settings));
    let json_loaders = flatten_with_assessments(assessments, |assessment| &assessment.loaders)
        .map(|(assessment, loader_status)| build_loader_json(assessment, loader_status));
    let json_problems = list_problems_by_severity(assessments)
        .into_iter()
        .map(|(assessment, problem)| build_problem_json(assessment, problem));
    let is_every_source_unread = !assessments.iter().any(|assessment| assessment.snapshot.has_read_any_source());
    write_status_output(status_args, |writer| match status_args.format {
        StatusFormat::Json => {
            let first_interval_unit = server_settings[0].get_interval_unit();
            let interval_unit = server_settings
                .iter()
                .all(|settings| settings.get_interval_unit() == first_interval_unit)
                .then_some(first_interval_unit);
            let report = json!({
                "at": format_rfc3339(assessments[0].clock.now, assessments[0].clock.zone), "sources": build_sources_json(assessments),
                "interval_unit": interval_unit, "interval_unit_assumed": server_settings.iter().any(|settings| settings.interval_unit.is_none()),
                "ignored": assessments.iter().map(|assessment| assessment.ignored_count).sum::<usize>(),
                "maintenance": assessments.iter().filter_map(build_maintenance_json).collect::<Value>(),
                "watchers": assessments.iter().flat_map(build_watchers_json).collect::<Value>(), "loaders": json_loaders.collect::<Value>(),
                "increments": flatten_with_assessments(assessments, |assessment| &assessment.increments).map(|(assessment, increment_status)| build_increment_json(assessment, increment_status)).collect::<Value>(), "problems": json_problems.collect::<Value>(),
            });
            write_json(writer, &report)
        }
        StatusFormat::Csv if status_args.is_problems_only => write_csv_objects(writer, &PROBLEM_FIELDS, json_problems),
        StatusFormat::Csv => write_csv_objects(writer, &LOADER_FIELDS, json_loaders),
        StatusFormat::Nagios => write_nagios_status(writer, assessments),
        StatusFormat::Prometheus => write_prometheus_metrics(writer, assessments),
        StatusFormat::Table if is_every_source_unread => Ok(()),
        StatusFormat::Table => write_status_tables(writer, assessments, !status_args.is_problems_only),
    })?;
    if is_every_source_unread || status_args.format == StatusFormat::Csv {
        print_source_errors(assessments);
    }
    for assessment in assessments {
        if let Some(error) = &assessment.snapshot.operational_state.error {
            print_error(&format!("{}mutes may be missing: {error}", format_server_prefix(assessments, assessment)));
        }
    }
    Ok(HealthStatus::from_assessments(assessments) as u8)
}

fn build_maintenance_json(assessment: &Assessment) -> Option<Value> {
    let (window, zone) = (assessment.find_active_maintenance()?, assessment.clock.zone);
    let [start_text, end_text] = [window.started_at, window.ends_at].map(|time| format_rfc3339(time, zone));
    Some(json!({ "server": assessment.snapshot.server_name, "since": start_text, "until": end_text }))
}

fn build_watchers_json(assessment: &Assessment) -> Vec<Value> {
    let build_watcher_json = |watcher: &WatcherHeartbeat| {
        json!({
            "server": assessment.snapshot.server_name, "name": watcher.name, "alive": watcher.is_alive(assessment.snapshot.clock.now),
            "last_round": format_rfc3339(watcher.last_cycle_at, assessment.clock.zone),
        })
    };
    assessment.snapshot.operational_state.watcher_status.watchers.iter().map(build_watcher_json).collect()
}

/// Writes the problem table last, so that it remains on screen after a long loader table.
fn write_status_tables(writer: &mut dyn Write, assessments: &[Assessment], should_list_loads: bool) -> io::Result<()> {
    let format_time = |time: Option<_>, assessment: &Assessment| {
        format_cell(time.map(|time| format_short_time(time, assessment.clock)))
    };
    if should_list_loads && assessments.iter().any(|assessment| !assessment.loaders.is_empty()) {
        let rows = flatten_with_assessments(assessments, |assessment| &assessment.loaders).map(
            |(assessment, loader_status)| {
                let loader = &loader_status.loader;
                let interval_unit = assessment.settings.get_loader_interval_unit(loader);
                let cells = [
                    loader_status.state.get_label().into(),
                    loader.name.clone(),
                    format_cell(format_last_load(loader, assessment.clock, format_short_time)),
                    format_cell(loader_status.age.map(format_age)),
                    format_cell(
                        loader.max_interval.map(|max_interval| interval_unit.format_short_interval(max_interval)),
                    ),
                    format_time(loader_status.deadline, assessment),
                    format_cell(assessment.get_interval_change_count(loader).map(format_number)),
                    loader.owners.clone(),
                ];
                (assessment, cells)
            },
        );
        let headings = ["STATE", "LOADER", "LAST LOAD", ">AGE", ">MAX INTERVAL", "DEADLINE", ">CHANGES", "OWNERS"];
        write_server_table(writer, assessments, headings, rows)?;
        writeln!(writer)?;
    }
    if should_list_loads && assessments.iter().any(|assessment| !assessment.increments.is_empty()) {
        write_increment_table(writer, assessments)?;
        writeln!(writer)?;
    }
    if assessments.iter().any(|assessment| !assessment.problems.is_empty()) {
        let rows = list_problems_by_severity(assessments).into_iter().map(|(assessment, problem)| {
            let severity = problem.get_suppression_label().map_or_else(|| problem.severity.to_string(), String::from);
            let (id, kind, start_time) =
                (problem.id.to_string(), problem.kind.get_label(), format_time(problem.started_at, assessment));
            let cause_suffix =
                assessment.find_cause(problem).map_or_default(|cause| format!(" (caused by {})", cause.subject));
            (
                assessment,
                [id, severity, kind, problem.subject.clone(), start_time, problem.format_detail() + &cause_suffix],
            )
        });
        write_server_table(writer, assessments, ["ID", "SEVERITY", "PROBLEM", "SUBJECT", "SINCE", "DETAIL"], rows)?;
        writeln!(writer)?;
    }
    for assessment in assessments {
        let server_prefix = format_server_prefix(assessments, assessment);
        for warning in assessment.list_source_warnings().chain(assessment.format_maintenance()) {
            writeln!(writer, "{server_prefix}{}", sanitize_line(&warning))?;
        }
        writeln!(writer, "{server_prefix}{}", format_summary(assessment))?;
    }
    Ok(())
}

fn format_summary(assessment: &Assessment) -> String {
    let problem_summary = [Severity::Critical, Severity::Warning]
        .map(|severity| format!("{} {severity}", assessment.count_problems(severity)))
        .join(", ");
    let state_counts = LoaderState::iter()
        .map(|state| (assessment.count_loaders(state), state))
        .filter(|(loader_count, _)| *loader_count > 0);
    let state_summaries: Vec<_> = state_counts
        .map(|(loader_count, state)| format!("{} {}", format_number(loader_count as i64), state.get_label()))
        .collect();
    let loader_summary =
        if state_summaries.is_empty() { String::new() } else { format!("; loaders: {}", state_summaries.join(", ")) };
    let has_registry = assessment.snapshot.sources.iter().any(|source| source.has_registry);
    let unit_summary = if has_registry {
        format!("; max intervals in {}", assessment.settings.format_interval_unit())
    } else {
        String::new()
    };
    let ignored_summary = assessment.format_ignored_count().map_or_default(|text| format!("; {text}"));
    let health_status = HealthStatus::from_assessments(std::slice::from_ref(assessment));
    let zone = assessment.clock.zone;
    let assessed_at = format_timestamp(assessment.clock.now, zone);
    format!(
        "{health_status}: {problem_summary}{loader_summary}{ignored_summary}{unit_summary}; at {assessed_at} {zone}"
    )
}
