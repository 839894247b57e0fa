//! Runs the alert watcher without a terminal.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::alert::{AlertWatcher, ChannelSender, HeartbeatGate, WatchCycle};
use crate::cli::args::WatchArgs;
use crate::cli::output::{EXIT_UNKNOWN, list_source_errors, print_error, print_line};
use crate::cli::servers::map_servers_in_parallel;
use crate::config::Settings;
use crate::domain::{MessageBody, ProblemKind, format_count};
use crate::present::format_duration;
use crate::{db, platform};

const EXIT_UNDELIVERED: u8 = 1;

/// Watches each server on a separate thread, so that an unresponsive server does not block the others.
pub fn run_watch(server_settings: &[Arc<Settings>], watch_args: &WatchArgs) -> Result<u8> {
    // A server that cannot be watched is reported to the fallback, and must not stop the others.
    if !watch_args.is_dry_run {
        let settings = server_settings.iter().find(|settings| !settings.is_read_only).unwrap_or(&server_settings[0]);
        AlertWatcher::require_send_capability(settings).with_context(|| settings.name.clone())?;
    }
    let stop_flag = Arc::new(AtomicBool::new(false));
    let interrupt_flag = stop_flag.clone();
    platform::register_interrupt_handler(true, move || interrupt_flag.store(true, SeqCst))?;
    // Exit on a panic in any thread, so that the service manager restarts a watcher that has lost a thread.
    let default_panic_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic_info| {
        default_panic_hook(panic_info);
        std::process::exit(101);
    }));
    let heartbeat_gate = HeartbeatGate::new(server_settings.len());
    let exit_codes = map_servers_in_parallel(server_settings, |settings| {
        let server_index = server_settings.element_offset(settings).expect("`settings` is an element");
        watch_server(settings, watch_args, &stop_flag, (&heartbeat_gate, server_index))
    });
    Ok([EXIT_UNDELIVERED, EXIT_UNKNOWN].into_iter().find(|exit_code| exit_codes.contains(exit_code)).unwrap_or(0))
}

/// Returns the source errors and warnings of `cycle`, and the corresponding exit code.
fn summarize_cycle(cycle: &WatchCycle) -> (Vec<String>, u8) {
    // Under cron, output or a nonzero exit code would notify someone.
    let is_in_maintenance = cycle.assessment.find_active_maintenance().is_some();
    let mut source_errors = if is_in_maintenance { Vec::new() } else { list_source_errors(&cycle.assessment) };
    let data_faults = cycle.assessment.problems.iter().filter(|problem| {
        problem.kind != ProblemKind::Source && problem.prevents_evaluation() && !problem.is_suppressed()
    });
    source_errors.extend(data_faults.map(|problem| format!("{}: {}", problem.subject, problem.format_detail())));
    let exit_code = match (&cycle.warnings[..], &source_errors[..]) {
        ([], []) => 0,
        ([], _) => EXIT_UNKNOWN,
        _ => EXIT_UNDELIVERED,
    };
    ([source_errors, cycle.warnings.clone()].concat(), exit_code)
}

fn watch_server(
    settings: &Arc<Settings>,
    watch_args: &WatchArgs,
    stop_flag: &AtomicBool,
    (heartbeat_gate, server_index): (&HeartbeatGate, usize),
) -> u8 {
    let format_log_line = |line: &str| format!("{} {}: {line}", chrono::Local::now().format("%F %T"), settings.name);
    let log_message = |line: &str| _ = print_line(&format_log_line(line));
    let log_warnings = |lines: &[String]| lines.iter().for_each(|line| print_error(&format_log_line(line)));
    let connector = db::build_connector(&settings.address);
    let is_single_cycle = watch_args.is_single_cycle || watch_args.is_dry_run;
    let mut watcher = AlertWatcher::new(settings, &connector, is_single_cycle, stop_flag, &log_message);
    let summarize_error = |error: anyhow::Error| (vec![format!("{error:#}")], EXIT_UNDELIVERED);
    if watch_args.is_dry_run {
        let (warnings, exit_code) = print_dry_run(&mut watcher, &settings.name).unwrap_or_else(summarize_error);
        log_warnings(&warnings);
        return exit_code;
    }
    // Returns `None` while another watcher holds the leader lock.
    let mut run_cycle = || {
        let cycle_result = watcher.run_cycle().transpose()?;
        let is_healthy = cycle_result.as_ref().is_ok_and(|cycle| cycle.is_healthy);
        let (mut warnings, exit_code) = cycle_result.map_or_else(summarize_error, |cycle| summarize_cycle(&cycle));
        let send_ping =
            || ChannelSender { settings, connector: &connector }.send_heartbeat().map_err(|error| error.cause);
        let ping_error = heartbeat_gate.record_cycle(server_index, is_healthy, Instant::now(), send_ping);
        let exit_code = if ping_error.is_some() { EXIT_UNDELIVERED } else { exit_code };
        warnings.extend(ping_error.map(|cause| format!("the heartbeat failed: {cause}")));
        Some((warnings, exit_code))
    };
    if watch_args.is_single_cycle {
        let summarize_lock_conflict =
            || (vec!["another watcher holds the leader lock, so no messages were sent".into()], EXIT_UNKNOWN);
        let (warnings, exit_code) = run_cycle().unwrap_or_else(summarize_lock_conflict);
        log_warnings(&warnings);
        return exit_code;
    }
    let cycle_interval = settings.watch.cycle_interval;
    log_message(&format!("watching {} every {}", settings.format_title(), format_duration(cycle_interval)));
    let mut previous_warnings = Vec::new();
    while !stop_flag.load(SeqCst) {
        let started_at = Instant::now();
        if let Some((warnings, _)) = run_cycle() {
            let new_warnings = warnings.iter().filter(|warning| !previous_warnings.contains(*warning));
            log_warnings(&new_warnings.cloned().collect::<Vec<_>>());
            if warnings.is_empty() && !previous_warnings.is_empty() {
                log_message("the warnings above no longer apply");
            }
            previous_warnings = warnings;
        }
        while !stop_flag.load(SeqCst) && started_at.elapsed() < cycle_interval.to_std().unwrap_or_default() {
            thread::sleep(Duration::from_millis(200));
        }
    }
    log_message("stopped by a signal");
    if let Err(error) = watcher.record_shutdown() {
        log_warnings(&[format!("{error:#}")]);
    }
    0
}

fn print_dry_run(watcher: &mut AlertWatcher, server_name: &str) -> Result<(Vec<String>, u8)> {
    let dry_run = watcher.perform_dry_run()?;
    let message_previews = dry_run.messages.iter().map(|(message, body)| match body {
        MessageBody::Mail { subject, text, .. } => {
            format!("To: {}\nSubject: {subject}\n\n{text}\n", message.destination)
        }
        MessageBody::Json(json) => format!("To: {}\n\n{json:#}\n\n", message.destination),
    });
    let message_count_text = format_count(dry_run.messages.len(), "message");
    let preview_text: String = message_previews.collect();
    print_line(&format!("{preview_text}{server_name}: dry run: {message_count_text} would be sent."))?;
    Ok(summarize_cycle(&dry_run.cycle))
}
