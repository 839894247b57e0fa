//! The labels and short descriptions of domain values.

use std::fmt;

use super::format::{format_short_time, format_timestamp};
use crate::config::Settings;
use crate::domain::{
    ActionOutcome, Clock, DeliveryState, IncrementMethod, IntervalUnit, JournalEntry, LoaderState, MaxInterval, Mute,
    OutboxMessage, ProblemKind, Run, RunState, TimeOfDayRange, Weekdays, format_count,
};

impl LoaderState {
    pub fn get_label(self) -> &'static str {
        match self {
            Self::Overdue => "overdue",
            Self::Late => "late",
            Self::NeverLoaded => "never loaded",
            Self::Unmonitored => "unmonitored",
            Self::Ok => "ok",
        }
    }
}

impl IntervalUnit {
    /// Formats `unit_count` with the unit name: `93 days`.
    pub fn format_long_interval(self, unit_count: i64) -> String {
        format_count(unit_count, self.to_string().trim_end_matches('s'))
    }

    /// Formats `unit_count` with the unit suffix: `93d`.
    pub fn format_short_interval(self, unit_count: i64) -> String {
        format!("{unit_count}{}", &self.to_string()[..1])
    }
}

impl fmt::Display for MaxInterval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(unit_count) = self.unit_count else { return f.write_str("none") };
        write!(f, "{}{}", self.unit.format_long_interval(unit_count), get_assumed_suffix(self.is_unit_assumed))
    }
}

fn get_assumed_suffix(is_unit_assumed: bool) -> &'static str {
    if is_unit_assumed { " (assumed)" } else { "" }
}

impl Settings {
    /// Formats the unit as `days`, or `days (assumed)` if `interval_unit` is not configured.
    pub fn format_interval_unit(&self) -> String {
        format!("{}{}", self.get_interval_unit(), get_assumed_suffix(self.interval_unit.is_none()))
    }
}

impl IncrementMethod {
    pub fn get_label(self) -> &'static str {
        match self {
            Self::FixedWindow => "fixed window",
            Self::HighWaterMark => "high-water mark",
            Self::ChangedTables => "changed tables",
        }
    }
}

impl RunState {
    pub fn get_label(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::SuspectedDead => "suspected dead",
            Self::Incomplete => "incomplete",
            Self::Running => "running",
            Self::Cancelled => "cancelled",
            Self::Rejects => "rejects",
            Self::Unknown => "unknown",
            Self::Ended => "ended",
            Self::Succeeded => "succeeded",
        }
    }
}

impl Run {
    /// Formats the run's label: `run 412`, `run 1 (inferred)`, `run 3F2504E0`.
    pub fn format_label(&self) -> String {
        let short_key = self.key.as_deref().map(|key| if key.len() == 36 { key.get(..8).unwrap_or(key) } else { key });
        ["run"]
            .into_iter()
            .chain(short_key)
            .chain(self.is_inferred.then_some("(inferred)"))
            .collect::<Vec<_>>()
            .join(" ")
    }
}

impl ProblemKind {
    pub fn get_label(self) -> String {
        <&str>::from(self).replace('_', " ").replace("sla ", "SLA ")
    }
}

impl Mute {
    pub fn format_schedule(&self, clock: Clock) -> String {
        match self {
            Self::Until(expires_at) => format!("until {}", format_timestamp(*expires_at, clock.zone)),
            Self::Recurring { days: Weekdays::ALL, time_range } => format!("daily {time_range}"),
            Self::Recurring { days, time_range: TimeOfDayRange::FULL_DAY } => format!("every {days}"),
            Self::Recurring { days, time_range } => format!("every {days} {time_range}"),
        }
    }
}

impl ActionOutcome {
    pub fn get_label(self) -> String {
        self.to_string().replace('_', " ")
    }
}

impl JournalEntry {
    /// Returns the text that a search matches against.
    pub fn build_search_text(&self) -> String {
        let Self { action, user, host, description, detail, .. } = self;
        let [reason, owners] =
            [self.reason.as_deref(), self.get_interval_change_owners()].map(Option::unwrap_or_default);
        let (outcome, subjects) = (self.outcome.get_label(), self.list_subjects().join(" "));
        format!("{outcome} {action} {subjects} {user}@{host} {description} {detail} {reason} {owners}")
    }

    /// Formats the user, time and reason: `by ana at 03:10: vendor is late`.
    pub fn format_attribution(&self, clock: Clock) -> String {
        let reason_suffix = self.reason.as_ref().map_or_default(|reason| format!(": {reason}"));
        format!("by {} at {}{reason_suffix}", self.user, format_short_time(self.created_at, clock))
    }
}

impl OutboxMessage {
    pub fn get_delivery_state_label(&self) -> &'static str {
        match self.delivery_state {
            _ if self.is_failing() => "failing",
            DeliveryState::Pending => "waiting",
            DeliveryState::Queued(_) => "queued",
            DeliveryState::Sent => "sent",
            DeliveryState::Withdrawn => "withdrawn",
            DeliveryState::Failed => "failed",
        }
    }
}
