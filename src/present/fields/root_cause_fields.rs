//! Describes error frequencies, session waits and common causes.

use std::fmt;

use chrono::TimeDelta;

use super::detail_fields::DetailField;
use crate::assess::{
    Assessment, CauseKind, CommonCause, ErrorFrequency, RunView, find_head_blocker, find_step_session,
};
use crate::domain::{Clock, LoggedError, RunState, Session, Step, SubjectRef, format_count, truncate_text};
use crate::present::format::{format_duration, format_short_time};
use crate::present::problem_text::MAX_ERROR_WIDTH;

impl ErrorFrequency {
    pub fn format_summary(&self, clock: Clock) -> String {
        let [first_time_text, last_time_text] = [self.first_logged_at, self.last_logged_at]
            .map(|time| time.map_or_else(|| "?".into(), |time| format_short_time(time, clock)));
        let new_prefix = if self.is_new_in_last_24_hours(clock) { "new today: " } else { "" };
        if self.occurrence_count == 1 {
            return format!("{new_prefix}once, at {first_time_text}");
        }
        let count_text = match (format_count(self.occurrence_count, "time"), self.process_count) {
            (count_text, process_count @ 2..) => format!("{count_text} in {process_count} processes"),
            (count_text, _) => count_text,
        };
        format!("{new_prefix}{count_text}, first at {first_time_text}, last at {last_time_text}")
    }
}

impl Assessment {
    pub fn build_frequency_field(&self, error: &LoggedError) -> Option<DetailField> {
        Some(("Frequency", self.get_error_frequencies().get(&error.get_signature())?.format_summary(self.clock)))
    }

    /// Returns the wait type of the session that runs `step`, and the head blocker if it is blocked.
    pub fn build_step_wait_fields(&self, run_view: &RunView, step: &Step) -> Vec<DetailField> {
        let is_late = run_view.compute_step_delay(step).is_some()
            || run_view.is_slow()
            || run_view.state == RunState::SuspectedDead;
        let sessions = match &self.snapshot.operational_state.sessions {
            Some(Ok(sessions)) if step.state == RunState::Running => sessions,
            Some(Err(reason)) if step.state == RunState::Running && is_late => {
                return vec![("Wait", format!("unknown: {reason}"))];
            }
            _ => return Vec::new(),
        };
        let Some(step_session) = find_step_session(sessions, run_view, step) else {
            return Vec::from_iter(is_late.then(|| ("Wait", "no request on this server matches this step".into())));
        };
        let wait_duration_text = format_duration(TimeDelta::milliseconds(step_session.wait_duration_ms));
        let wait_text = match &step_session.wait_type {
            Some(wait_type) => format!("{wait_type} for {wait_duration_text}"),
            None => "none: the request is running".into(),
        };
        let mut fields = vec![("Wait", format!("{wait_text} (probably session {})", step_session.id))];
        if let Some(Session { id, login, host, program, started_at, .. }) = find_head_blocker(sessions, step_session) {
            let activity_text = if started_at.is_none() { "idle, holding locks" } else { "running" };
            fields.push(("Blocked by", format!("session {id} ({login} on {host}, {program}), {activity_text}")));
        }
        fields
    }

    pub(crate) fn build_subject_wait_fields(&self, subject_ref: SubjectRef) -> Vec<DetailField> {
        let run_view = self.find_run(subject_ref).filter(|run_view| run_view.get_run().is_open);
        run_view
            .and_then(|run_view| {
                Some(self.build_step_wait_fields(&run_view, &run_view.get_run().steps[run_view.find_primary_step()?]))
            })
            .unwrap_or_default()
    }
}

impl CommonCause {
    /// Formats the number of affected subjects: `12 loaders`.
    pub fn format_member_count(&self) -> String {
        let noun = if matches!(self.kind, CauseKind::SourceError(_)) { "source" } else { "loader" };
        format_count(self.member_count, noun)
    }
}

impl fmt::Display for CommonCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind {
            CauseKind::SourceError(problem) => f.write_str(&problem.format_detail()),
            CauseKind::Upstream(problem) => write!(f, "all wait for {}", problem.subject),
            CauseKind::SameError(error) => {
                write!(f, "all failed with: {}", truncate_text(&error.get_masked_message(), MAX_ERROR_WIDTH))
            }
            CauseKind::Outage(stopped_at, clock) => {
                write!(f, "all stopped together: none has loaded since {}", format_short_time(*stopped_at, *clock))
            }
        }
    }
}
