//! Alert delivery and routing problems.

use std::collections::BTreeSet;

use crate::domain::{Clock, Condition, Id, Problem, ProblemDetail, ProblemKind, SubjectRef, WatcherStatus};

pub fn find_delivery_problems(watcher_status: &WatcherStatus, clock: Clock) -> Vec<Problem> {
    let build_problem = |subject_name, started_at, detail| {
        Problem::new(
            ProblemKind::DeliveryFailure,
            SubjectRef::Source(Id::from_bytes(subject_name)),
            subject_name,
            started_at,
            detail,
        )
    };
    let failing_messages = Vec::from_iter(watcher_status.list_undelivered_messages(clock.now));
    let mut problems = Vec::new();
    if let Some(oldest_message) = failing_messages.last() {
        let destinations: BTreeSet<_> = failing_messages.iter().map(|message| &message.destination).collect();
        let destinations = destinations.into_iter().map(ToString::to_string).collect();
        let error = oldest_message.error.clone().unwrap_or_default();
        let causes = failing_messages.iter().filter_map(|message| match &message.destination {
            destination if message.is_rejected => Some(destination.0.to_lowercase()),
            destination => message.has_channel_failure.then(|| destination.get_channel_name().into()),
        });
        let (message_count, causes) = (failing_messages.len(), causes.collect());
        let detail = ProblemDetail::FailingDelivery { message_count, destinations, causes, error };
        problems.push(build_problem("Alert delivery", Some(oldest_message.created_at), detail));
    }
    if let Some(heartbeat) = watcher_status.find_latest_watcher(clock.now)
        && heartbeat.is_alive(clock.now)
        && !heartbeat.unrouted_subjects.is_empty()
    {
        let condition = Condition::UnroutedAlerts { subjects: heartbeat.unrouted_subjects.clone() };
        problems.push(build_problem("Alert routing", None, condition.into()));
    }
    problems
}
