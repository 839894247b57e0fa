//! Explains who would be notified of a loader's problems, when, and by which rule.

use chrono::TimeDelta;
use strum::IntoEnumIterator;

use super::effects::list_downstream_owners;
use super::routing::{AlertRoute, DeliveryFaults, RouteOrigin, list_owner_warnings, resolve_route};
use crate::assess::{Assessment, LoaderStatus};
use crate::config::{AlertRule, RejectsThreshold};
use crate::domain::{Problem, ProblemDetail, ProblemKind, Severity, SubjectRef, format_list};
use crate::present::format_exact_duration;

/// The destination, the time and the reason of one notification.
type RouteLine = [String; 3];

pub struct RouteExplanation {
    /// The labels of the problem kinds that share a route, with the lines of that route.
    pub groups: Vec<(Vec<String>, Vec<RouteLine>)>,
    /// What currently prevents or redirects the notifications.
    pub warnings: Vec<String>,
}

fn format_rule(rule: &AlertRule) -> String {
    let pattern_suffix = rule.pattern.as_ref().map_or_default(|pattern| format!(" (match = {:?})", pattern.get_text()));
    format!("[[alert]] {}{pattern_suffix}", rule.number)
}

/// Describes when the first notification of `problem` is sent.
fn format_start(route: &AlertRoute, problem: &Problem) -> String {
    let format_threshold = |rule: &&AlertRule| {
        let threshold_text = match (problem.kind, problem.severity) {
            (ProblemKind::Failed, _) => format!("after {} failures", rule.min_failure_count?),
            (ProblemKind::Rejects, Severity::Warning) => match rule.rejects_threshold? {
                RejectsThreshold::Rows(row_count) => format!("over {row_count} rejected rows"),
                RejectsThreshold::Percent(percent) => format!("over {percent}% rejected"),
            },
            _ => return None,
        };
        Some(format!("{threshold_text} ([[alert]] {})", rule.number))
    };
    route.rules.iter().find_map(format_threshold).unwrap_or_else(|| "at once".into())
}

fn list_route_lines(assessment: &Assessment, problem: &Problem, faults: &DeliveryFaults) -> Vec<RouteLine> {
    let Some(route) = resolve_route(assessment, problem, faults) else {
        return vec![["nobody", "never", "no [[alert]] names this warning"].map(String::from)];
    };
    let (mut lines, start_text) = (Vec::new(), format_start(&route, problem));
    for (destination, origin) in &route.destinations {
        let has_reminders = route.reminder_interval != TimeDelta::MAX && !assessment.settings.is_pager(destination);
        let reminder_suffix =
            has_reminders.then(|| format!(", then every {}", format_exact_duration(route.reminder_interval)));
        let reason = match origin {
            RouteOrigin::Rule(rule) => format_rule(rule),
            RouteOrigin::Owner => "owner".into(),
            RouteOrigin::DefaultWebhook => "a webhook that no rule names".into(),
            RouteOrigin::Fallback => "fallback_to".into(),
        };
        let fault_suffix = if faults.is_working(destination) { "" } else { "; failing now" };
        lines.push([
            destination.0.clone(),
            start_text.clone() + &reminder_suffix.unwrap_or_default(),
            reason + fault_suffix,
        ]);
    }
    if lines.is_empty() {
        lines.push(["nobody", "never", "no owner, rule, webhook or fallback_to applies"].map(String::from));
    }
    let mut escalations = Vec::from_iter(route.list_escalations());
    escalations.sort_by_key(|(delay, ..)| *delay);
    for (destination, loader_names) in list_downstream_owners(assessment, problem) {
        if !route.destinations.contains_key(&destination) {
            lines.push([
                destination.0,
                "once".into(),
                format!("owner of {}, downstream", format_list(&loader_names, 3)),
            ]);
        }
    }
    for (delay, destination, rule) in escalations {
        lines.push([
            destination.0.clone(),
            format!("{} later, unless acknowledged", format_exact_duration(delay)),
            format_rule(rule),
        ]);
    }
    lines
}

impl RouteExplanation {
    pub fn from_subject(assessment: &Assessment, selected_ref: SubjectRef) -> Self {
        use ProblemKind as Kind;
        let subject_ref =
            assessment.find_loader(selected_ref).map_or(selected_ref, |status| SubjectRef::Loader(status.loader.id));
        let (subject_name, faults) =
            (assessment.get_subject_name(subject_ref), DeliveryFaults::from_assessment(assessment));
        let mut process_names = Vec::from_iter(
            assessment.list_processes(subject_ref).into_iter().map(|process_view| &*process_view.process.name),
        );
        process_names.extend(process_names.is_empty().then_some(subject_name));
        let increment_name = assessment.find_increment(subject_ref).map(|status| status.increment.name.as_str());
        let mut groups = Vec::<(Vec<String>, Vec<RouteLine>)>::new();
        for kind in Kind::iter() {
            // A rule can match the name of the process or incremental load that has the problem.
            let names = match kind {
                Kind::DeliveryFailure => Vec::new(),
                Kind::Source => Vec::from_iter(matches!(subject_ref, SubjectRef::Source(_)).then_some(subject_name)),
                Kind::InvalidData => vec![subject_name],
                _ if matches!(subject_ref, SubjectRef::Source(_)) => Vec::new(),
                Kind::Overdue | Kind::Late | Kind::NoNewData | Kind::ScheduleDrift => vec![subject_name],
                Kind::SlaMissed | Kind::SlaAtRisk | Kind::StaleInput => {
                    let has_rule = |status: &&LoaderStatus| !assessment.lacks_rule(&status.loader.name, kind);
                    Vec::from_iter(assessment.find_loader(subject_ref).filter(has_rule).map(|_| subject_name))
                }
                Kind::WatermarkGap
                | Kind::WatermarkFuture
                | Kind::WatermarkLag
                | Kind::WatermarkOverlap
                | Kind::PendingChanges => Vec::from_iter(increment_name),
                Kind::Failed
                | Kind::SuspectedDead
                | Kind::Incomplete
                | Kind::MissedRun
                | Kind::Volume
                | Kind::Rejects
                | Kind::Slow => process_names.clone(),
            };
            for (&severity, name) in
                kind.list_severities().iter().flat_map(|severity| names.iter().map(move |name| (severity, name)))
            {
                let problem = Problem {
                    severity,
                    ..Problem::new(kind, subject_ref, name, None, ProblemDetail::Stored(String::new()))
                };
                let severity_suffix = (kind.list_severities().len() > 1).then(|| format!(" ({severity})"));
                let name_suffix = (names.len() > 1).then(|| format!(" in {name}"));
                let label = kind.get_label() + &severity_suffix.unwrap_or_default() + &name_suffix.unwrap_or_default();
                let lines = list_route_lines(assessment, &problem, &faults);
                match groups.iter_mut().find(|(_, group_lines)| *group_lines == lines) {
                    Some((labels, _)) => labels.push(label),
                    None => groups.push((vec![label], lines)),
                }
            }
        }
        let mut warnings = match assessment.settings.mail {
            Some(_) => list_owner_warnings(assessment, subject_ref),
            None => vec!["the config has no [mail] section, so owners are not notified".into()],
        };
        warnings.extend(
            assessment
                .build_suppression_fields(subject_ref)
                .into_iter()
                .map(|(label, text)| format!("{}: {text}", label.to_lowercase())),
        );
        warnings.extend(assessment.format_maintenance());
        warnings.extend(
            (!assessment.has_live_watcher())
                .then(|| format!("{}: only `etltop watch` sends alerts", assessment.format_watcher_status())),
        );
        Self { groups, warnings }
    }
}
