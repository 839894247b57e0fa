//! Plans the alerts and reports of one cycle.

use std::sync::Arc;

use chrono::TimeDelta;

use super::alert_planner::AlertPlanner;
use crate::alert::alert_state::AlertState;
use crate::alert::due_reports::compute_due_reports;
use crate::alert::incidents::update_incidents;
use crate::alert::notifications::compute_due_notifications;
use crate::assess::Assessment;
use crate::domain::{Id, Incident, OutboxMessage, Time, generate_unique_id};
use crate::present::MessageDocument;
use crate::store::AlertRecord;

/// After this many alerts in an hour, a destination receives at most one per `RATE_LIMIT_INTERVAL`.
const MAX_ALERTS_PER_HOUR: usize = 12;
const RATE_LIMIT_INTERVAL: TimeDelta = TimeDelta::minutes(5);
/// A destination with this many undelivered messages gets no more, so that the end of an outage brings no flood.
const MAX_BACKLOG_LENGTH: usize = 3;
/// If more pager alerts or execution reports than this are due in one cycle, they are merged into one.
const MAX_INDIVIDUAL_MESSAGES: usize = 10;

#[derive(Clone, Copy)]
pub struct PlanContext<'a> {
    pub watcher_name: &'a str,
    /// Identifies the monitored database, regardless of its name in a config.
    pub server_id: Id,
    /// The next cycle may be much later, so nothing waits for it.
    pub is_single_cycle: bool,
}

pub struct AlertPlan {
    /// Must be saved in one transaction.
    pub records: Vec<AlertRecord>,
    pub unrouted_subjects: Vec<String>,
    pub warnings: Vec<String>,
}

pub fn plan_alerts(alert_state: &AlertState, assessment: &Assessment, context: PlanContext) -> AlertPlan {
    let (messages, incidents, now) = (&alert_state.messages, alert_state.incidents.clone(), assessment.clock.now);
    let mut planner = AlertPlanner {
        assessment,
        watcher_name: context.watcher_name,
        server_id: context.server_id,
        incidents,
        sequence_number: messages.last().map_or(0, |message| message.sequence_number),
        records: Vec::new(),
        warnings: Vec::new(),
    };
    let active_problems = update_incidents(&mut planner.incidents, assessment);
    planner.withdraw_suppressed_alerts(messages, &active_problems);
    planner.apply_delivery_results(messages);

    let mut due_notifications =
        compute_due_notifications(&planner.incidents, &active_problems, messages, assessment, context.is_single_cycle);
    for incident in planner.incidents.values_mut().filter(|incident| active_problems.contains_key(&incident.key)) {
        // A start in the future was stored before the clock was set back.
        let start_time = incident.unattended_since.map_or(now, |start_time| start_time.min(now));
        incident.unattended_since = due_notifications.unattended_keys.contains(&incident.key).then_some(start_time);
    }
    for (destination, notifications) in due_notifications.notifications_by_destination {
        let is_pager = assessment.settings.is_pager(&destination);
        let is_alert = |message: &&Arc<OutboxMessage>| {
            message.destination == destination
                && !if is_pager { &message.raised_incident_keys } else { &message.subjects }.is_empty()
        };
        let alert_ages = list_recent_ages(messages.iter().filter(is_alert), now);
        let is_over_limit = alert_ages.len() >= MAX_ALERTS_PER_HOUR;
        let backlog_length = messages.iter().filter(is_alert).filter(|message| message.is_backlogged()).count();
        let must_wait = backlog_length >= MAX_BACKLOG_LENGTH
            || is_over_limit && !context.is_single_cycle && alert_ages.iter().any(|age| *age < RATE_LIMIT_INTERVAL);
        if is_pager {
            let (mut alerts, updates): (Vec<_>, Vec<_>) =
                notifications.into_iter().partition(|notification| notification.event.is_alert());
            alerts.retain(|_| !must_wait);
            let should_merge = is_over_limit || alerts.len() > MAX_INDIVIDUAL_MESSAGES;
            planner.enqueue_pager_events(&destination, alerts, &updates, should_merge);
        } else if !must_wait {
            planner.enqueue_digest(&destination, notifications);
        }
    }
    let due_reports = compute_due_reports(alert_state, assessment);
    for (destination, mut run_views) in due_reports.runs_by_destination {
        run_views.sort_by_key(|run_view| run_view.get_run().started_at);
        for chunk in run_views.chunks(if run_views.len() > MAX_INDIVIDUAL_MESSAGES { run_views.len() } else { 1 }) {
            let document = MessageDocument::from_runs(assessment, chunk);
            planner.enqueue_message(
                generate_unique_id(),
                &destination,
                &[],
                (document.title.clone(), document.to_mail_body()),
            );
        }
    }
    due_notifications.unrouted_subjects.extend(due_reports.unrouted_subjects);

    let is_changed = |incident: &Incident| alert_state.incidents.get(&incident.key) != Some(incident);
    let mut records = planner.records;
    records.extend(planner.incidents.into_values().filter(is_changed).map(AlertRecord::Incident));
    records.extend(due_reports.records);
    AlertPlan { records, unrouted_subjects: due_notifications.unrouted_subjects, warnings: planner.warnings }
}

/// Returns the age of each of `messages` that was created within the last hour.
fn list_recent_ages<'a>(messages: impl Iterator<Item = &'a Arc<OutboxMessage>>, now: Time) -> Vec<TimeDelta> {
    messages.map(|message| (now - message.created_at).abs()).filter(|age| *age < TimeDelta::hours(1)).collect()
}
