//! The `status` output in the format of a Nagios plugin.

use std::io::{self, Write};

use strum::IntoEnumIterator;

use super::fields::format_server_prefix;
use crate::assess::{Assessment, HealthStatus, list_problems_by_severity};
use crate::domain::{LoaderState, Severity, format_list, truncate_to_bytes};

/// NRPE limits the size of a plugin's output.
const MAX_NAGIOS_PROBLEM_LINES: usize = 30;

const UNKNOWN_COUNTS: &str = "critical=U;;0;0 warning=U;0;;0";

/// Truncates `line`, and replaces `|`, which starts the performance data.
fn sanitize_output(line: &str) -> String {
    truncate_to_bytes(line, 200).replace('|', "¦")
}

/// Formats the status line of a check that `cause` prevented.
pub fn format_nagios_failure(cause: &str) -> String {
    let cause = Vec::from_iter(cause.split_whitespace()).join(" ");
    format!("ETLTOP UNKNOWN - {} | {UNKNOWN_COUNTS}", sanitize_output(&cause))
}

/// Writes one line of status and performance data, then one line per unsuppressed problem.
pub fn write_nagios_status(writer: &mut dyn Write, assessments: &[Assessment]) -> io::Result<()> {
    let health_status = HealthStatus::from_assessments(assessments);
    let mut problems = list_problems_by_severity(assessments);
    problems.retain(|(_, problem)| !problem.is_suppressed());
    let sum_counts = |get_count: &dyn Fn(&Assessment) -> usize| assessments.iter().map(get_count).sum::<usize>();
    let [critical_count, warning_count] = [Severity::Critical, Severity::Warning]
        .map(|severity| sum_counts(&|assessment| assessment.count_problems(severity)));
    let problem_labels: Vec<_> = problems
        .iter()
        .map(|(assessment, problem)| {
            format!("{}{} {}", format_server_prefix(assessments, assessment), problem.subject, problem.kind.get_label())
        })
        .collect();
    let labels_text = (!problems.is_empty()).then(|| format!(": {}", format_list(&problem_labels, 3)));
    let labels_suffix = sanitize_output(&labels_text.unwrap_or_default());
    let maintenance_suffix = assessments
        .iter()
        .find_map(Assessment::format_maintenance)
        .map_or_default(|text| format!("; {}", sanitize_output(&text)));
    // If a source could not be read, the counts are `U` (unknown) instead of 0.
    let is_fully_read = assessments.iter().all(|assessment| assessment.snapshot.is_live());
    let summary = match assessments[0].snapshot.sources.iter().find_map(|source| source.error.as_ref()) {
        Some(error) if !assessments.iter().any(|assessment| assessment.snapshot.has_read_any_source()) => {
            format!("nothing was read: {}", sanitize_output(error))
        }
        _ => format!("{critical_count} critical, {warning_count} warning{labels_suffix}"),
    };
    let counts_text = if is_fully_read {
        &format!("critical={critical_count};;0;0 warning={warning_count};0;;0")
    } else {
        UNKNOWN_COUNTS
    };
    write!(writer, "ETLTOP {health_status} - {summary}{maintenance_suffix} | {counts_text}")?;
    for state in LoaderState::iter() {
        let loader_count = sum_counts(&|assessment| assessment.count_loaders(state));
        let count_text = if is_fully_read { loader_count.to_string() } else { "U".into() };
        write!(writer, " {}={count_text};;;0", <&str>::from(state))?;
    }
    writeln!(writer)?;
    for (assessment, problem) in problems.iter().take(MAX_NAGIOS_PROBLEM_LINES) {
        let server_prefix = format_server_prefix(assessments, assessment);
        let line =
            format!("{server_prefix}{} {}: {}", problem.subject, problem.kind.get_label(), problem.format_detail());
        writeln!(writer, "{}", sanitize_output(&line))?;
    }
    match problems.len().saturating_sub(MAX_NAGIOS_PROBLEM_LINES) {
        0 => Ok(()),
        omitted_count => writeln!(writer, "and {omitted_count} more"),
    }
}
