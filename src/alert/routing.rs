//! Resolves the recipients of a problem from its owners, the alert rules and the fallback.

use std::collections::{BTreeMap, HashSet};

use chrono::TimeDelta;

use crate::assess::Assessment;
use crate::config::{AlertRule, Settings, parse_recipients, to_destination};
use crate::domain::{Destination, Problem, ProblemKind, RunState, Severity, SubjectRef};

/// Failures within this period count towards `after_failures`, even with successful runs between them.
const FAILURE_WINDOW: TimeDelta = TimeDelta::hours(24);
/// After a webhook has failed for this duration, the fallback recipients replace it.
const WEBHOOK_OUTAGE_TIMEOUT: TimeDelta = TimeDelta::minutes(5);

/// The reason why a destination is notified.
#[derive(Clone, Copy)]
pub enum RouteOrigin<'a> {
    Rule(&'a AlertRule),
    Owner,
    DefaultWebhook,
    Fallback,
}

pub struct AlertRoute<'a> {
    pub destinations: BTreeMap<Destination, RouteOrigin<'a>>,
    /// The rules that match the problem, in the order of the config.
    pub rules: Vec<&'a AlertRule>,
    pub reminder_interval: TimeDelta,
}

/// What the outbox shows not to work.
#[derive(Default)]
pub struct DeliveryFaults<'a> {
    /// The destinations that cannot stand in for the fallback recipients.
    unavailable_destinations: HashSet<&'a Destination>,
    failing_channel_names: HashSet<&'a str>,
}

impl<'a> DeliveryFaults<'a> {
    pub fn from_assessment(assessment: &'a Assessment) -> Self {
        let (mut faults, now) = (Self::default(), assessment.clock.now);
        for message in assessment.snapshot.operational_state.watcher_status.list_undelivered_messages(now) {
            let destination = &message.destination;
            if message.is_rejected || !destination.is_mail() && now - message.created_at >= WEBHOOK_OUTAGE_TIMEOUT {
                faults.unavailable_destinations.insert(destination);
            }
            faults.failing_channel_names.extend(message.has_channel_failure.then(|| destination.get_channel_name()));
        }
        faults
    }

    pub fn is_working(&self, destination: &Destination) -> bool {
        !self.unavailable_destinations.contains(destination)
            && !self.failing_channel_names.contains(destination.get_channel_name())
    }
}

impl<'a> AlertRoute<'a> {
    /// Returns each escalation's delay, destination and rule.
    pub fn list_escalations(&self) -> impl Iterator<Item = (TimeDelta, &'a Destination, &'a AlertRule)> {
        self.rules.iter().flat_map(|&rule| {
            rule.escalation_destinations
                .iter()
                .filter_map(move |destination| Some((rule.escalation_delay?, destination, rule)))
        })
    }

    fn add_destinations(&mut self, destinations: impl IntoIterator<Item = Destination>, origin: RouteOrigin<'a>) {
        for destination in destinations {
            self.destinations.entry(destination).or_insert(origin);
        }
    }
}

/// Returns the webhooks that receive any alert of this server. Pagers are last.
pub fn list_server_webhooks(settings: &Settings) -> Vec<&Destination> {
    let named_destinations = settings.alert_rules.iter().flat_map(AlertRule::list_destinations);
    let mut webhooks = Vec::from_iter(
        settings.default_webhooks.iter().chain(named_destinations.filter(|destination| !destination.is_mail())),
    );
    webhooks.sort_by_key(|webhook| settings.is_pager(webhook));
    webhooks
}

/// Returns `None` if no alert is sent for `problem`.
pub fn resolve_route<'a>(
    assessment: &'a Assessment,
    problem: &Problem,
    faults: &DeliveryFaults,
) -> Option<AlertRoute<'a>> {
    let (settings, subject_name) = (&assessment.settings, assessment.get_subject_name(problem.subject_ref));
    let rules = Vec::from_iter(settings.alert_rules.iter().filter(|rule| rule.matches_problem(problem, subject_name)));
    let is_delivery_failure = problem.kind == ProblemKind::DeliveryFailure;
    if rules.is_empty() && !problem.is_sent_by_default() && !is_delivery_failure {
        return None;
    }
    let reminder_interval =
        rules.iter().find_map(|rule| rule.reminder_interval).unwrap_or(settings.watch.reminder_interval);
    let should_notify_owners = rules.iter().find_map(|rule| rule.should_notify_owners).unwrap_or(true);
    let mut route = AlertRoute { destinations: BTreeMap::new(), rules: rules.clone(), reminder_interval };
    if should_notify_owners {
        let owners = settings.mail.iter().flat_map(|_| parse_owners(assessment, problem.subject_ref).0);
        route.add_destinations(owners, RouteOrigin::Owner);
        let default_webhooks =
            settings.default_webhooks.iter().filter(|webhook| !is_delivery_failure || !settings.is_pager(webhook));
        route.add_destinations(default_webhooks.cloned(), RouteOrigin::DefaultWebhook);
    }
    for rule in rules {
        route.add_destinations(rule.destinations.iter().cloned(), RouteOrigin::Rule(rule));
    }
    let can_replace_fallback = |destination: &Destination| {
        (destination.is_mail() || !should_notify_owners) && !faults.unavailable_destinations.contains(destination)
    };
    if problem.prevents_evaluation() && should_notify_owners || !route.destinations.keys().any(can_replace_fallback) {
        route.add_destinations(settings.get_fallback_recipients().iter().cloned(), RouteOrigin::Fallback);
    }
    // A delivery failure is reported on any channel that works, and pages only if no other does.
    if is_delivery_failure {
        route.destinations.retain(|destination, _| faults.is_working(destination));
        if route.destinations.is_empty() {
            let mut candidates = settings.get_fallback_recipients().iter().chain(list_server_webhooks(settings));
            route.add_destinations(
                candidates.find(|destination| faults.is_working(destination)).cloned(),
                RouteOrigin::Fallback,
            );
        }
    }
    Some(route)
}

/// Returns true if `problem` has not reached the `after_failures` or `rejects_over` threshold of its `rules`.
pub fn is_below_threshold(assessment: &Assessment, problem: &Problem, rules: &[&AlertRule]) -> bool {
    let process_views = assessment.list_processes(problem.subject_ref);

    match problem.kind {
        ProblemKind::Failed if let Some(min_failure_count) = rules.iter().find_map(|rule| rule.min_failure_count) => {
            let unresolved_start_times: HashSet<_> =
                problem.occurrences.iter().map(|occurrence| occurrence.started_at).collect();
            let runs = process_views.iter().flat_map(|process_view| {
                process_view
                    .process
                    .runs
                    .iter()
                    .rev()
                    .take_while(|run| process_view.as_of - run.started_at <= FAILURE_WINDOW)
            });
            let recent_failure_count = runs.filter(|run| run.outcome == RunState::Failed).count();
            unresolved_start_times.len().max(recent_failure_count) < min_failure_count
        }
        ProblemKind::Rejects
            if problem.severity == Severity::Warning
                && let Some(threshold) = rules.iter().find_map(|rule| rule.rejects_threshold) =>
        {
            let mut reject_row_counts =
                process_views.iter().flat_map(|process_view| process_view.list_reject_row_counts());
            !reject_row_counts.any(|row_counts| threshold.is_exceeded_by(row_counts))
        }
        _ => false,
    }
}

/// Returns the valid and the invalid addresses of the owners of `subject_ref`.
pub fn parse_owners(assessment: &Assessment, subject_ref: SubjectRef) -> (Vec<Destination>, Vec<String>) {
    let (valid_addresses, invalid_addresses) =
        parse_recipients(assessment.find_loader(subject_ref).map_or("", |status| &status.loader.owners));
    (valid_addresses.iter().map(to_destination).collect(), invalid_addresses)
}

pub fn list_owner_warnings(assessment: &Assessment, subject_ref: SubjectRef) -> Vec<String> {
    let invalid_addresses = parse_owners(assessment, subject_ref).1;
    invalid_addresses.iter().map(|address| format!("`{address}` is not a mail address, and is ignored")).collect()
}

/// Returns the default recipients of mail about `subject_ref`, and warnings about missing or invalid owners.
pub fn resolve_mail_recipients(assessment: &Assessment, subject_ref: SubjectRef) -> (Vec<Destination>, Vec<String>) {
    let (recipients, mut warnings) =
        (parse_owners(assessment, subject_ref).0, list_owner_warnings(assessment, subject_ref));
    match &assessment.settings.mail {
        Some(mail_config) if recipients.is_empty() => {
            if !matches!(subject_ref, SubjectRef::Source(_)) {
                warnings.push("no owner has a valid address, so the mail goes to `fallback_to`".into());
            }
            (mail_config.fallback_recipients.clone(), warnings)
        }
        _ => (recipients, warnings),
    }
}
