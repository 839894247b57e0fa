//! Prints the checks of `etltop doctor`.

use std::sync::Arc;

use anyhow::{Result, anyhow};

use crate::actions::find_subject_by_name;
use crate::alert::RouteExplanation;
use crate::cli::args::DoctorArgs;
use crate::cli::output::{print_line, print_source_errors};
use crate::cli::servers::{assess_server, read_servers_in_parallel};
use crate::config::{Settings, parse_recipients_strictly, to_destination};
use crate::db;
use crate::domain::sanitize_line;
use crate::monitor::ReadScope;
use crate::present::format_table;
use crate::setup::{DoctorFinding, FindingLevel, diagnose_server, test_channels};

/// Prints the route of `loader_name` on each server that has it.
fn print_routes(server_settings: &[Arc<Settings>], loader_name: &str) -> Result<u8> {
    let assessments =
        read_servers_in_parallel(server_settings, |settings| assess_server(settings, ReadScope::HistoryWindow));
    print_source_errors(&assessments);
    let (mut lines, mut last_rejection) = (Vec::new(), None);
    for assessment in &assessments {
        let Ok(subject_ref) =
            find_subject_by_name(assessment, loader_name).map_err(|rejection| last_rejection = Some(rejection))
        else {
            continue;
        };
        let explanation = RouteExplanation::from_subject(assessment, subject_ref);
        lines.push(format!(
            "{} on {}",
            sanitize_line(assessment.get_subject_name(subject_ref)),
            assessment.settings.format_title()
        ));
        for (labels, route_lines) in explanation.groups {
            lines.push(format!("\n{}:", sanitize_line(&labels.join(", "))));
            let table_lines = format_table(&["WHO", "WHEN", "WHY"], route_lines.into_iter().map(Vec::from));
            lines.extend(table_lines.iter().map(|line| format!("  {line}")));
        }
        lines.push(String::new());
        lines.extend(explanation.warnings.iter().map(|warning| format!("warn {}", sanitize_line(warning))));
    }
    match last_rejection {
        Some(rejection) if lines.is_empty() => Err(rejection.into()),
        _ => print_line(lines.join("\n").trim_end()).map(|()| 0),
    }
}

pub fn run_doctor(server_settings: &[Arc<Settings>], doctor_args: &DoctorArgs) -> Result<u8> {
    if let Some(loader_name) = &doctor_args.routed_loader_name {
        return print_routes(server_settings, loader_name);
    }
    let recipients =
        parse_recipients_strictly(&doctor_args.recipients.join(";")).map_err(|reason| anyhow!("--to: {reason}"))?;
    let recipients: Vec<_> = recipients.iter().map(to_destination).collect();
    let mut diagnoses = read_servers_in_parallel(server_settings, |settings| {
        diagnose_server(settings, &db::build_connector(&settings.address))
    });
    // All servers share the same channels, so they are tested only with the first server.
    if doctor_args.should_send_test
        && let Some((findings, assessment)) = diagnoses.first_mut()
    {
        let test_results = test_channels(assessment, &db::build_connector(&assessment.settings.address), &recipients)?;
        findings.retain(|finding| test_results.iter().all(|(channel_name, _)| *channel_name != finding.check_name));
        for (check_name, result) in test_results {
            let level = if result.is_ok() { FindingLevel::Passed } else { FindingLevel::Failed };
            let (Ok(message) | Err(message)) = result;
            findings.push(DoctorFinding { level, check_name, message, fix_hint: None });
        }
    }
    let mut has_failure = false;
    for (findings, assessment) in diagnoses {
        let mut lines = Vec::from_iter((server_settings.len() > 1).then(|| format!("\n{}", assessment.settings.name)));
        for DoctorFinding { level, check_name, message, fix_hint } in findings {
            has_failure |= level == FindingLevel::Failed;
            let level_label = ["FAIL", "warn", "note", "ok  "][level as usize];
            lines.push(format!("{level_label} {}", sanitize_line(&format!("{check_name}: {message}"))));
            lines.extend(fix_hint.iter().flat_map(|fix_hint| fix_hint.lines()).map(|line| format!("         {line}")));
        }
        print_line(&lines.join("\n"))?;
    }
    Ok(has_failure.into())
}
