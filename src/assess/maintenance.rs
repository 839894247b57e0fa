//! Determines the maintenance window of a server, and the problems that it covers.

use chrono::TimeDelta;

use super::assessment::Assessment;
use crate::config::Settings;
use crate::domain::{
    ActionOutcome, Clock, DeclaredMaintenance, JournalEntry, JournalPayload, MaintenanceWindow, Problem, ProblemKind,
    ServerRecord, Snapshot, Time, Zone,
};

/// The time after a window in which the loads that it delayed may catch up.
pub const CATCH_UP_PERIOD: TimeDelta = TimeDelta::hours(1);
/// The same for a load that is running.
const RUNNING_CATCH_UP_PERIOD: TimeDelta = TimeDelta::hours(6);
/// An operator's clock is used while the server is unreachable, and it may be ahead by this duration.
const MAX_CLOCK_SKEW: TimeDelta = TimeDelta::hours(1);

/// Returns the stored record of the server, updated from `snapshot`. If the server is unreachable, sets the time zone
/// of `snapshot` from that record.
pub fn update_server_record(snapshot: &mut Snapshot, settings: &Settings) -> ServerRecord {
    let state = &snapshot.operational_state;
    let mut record = state.lifecycle.as_ref().and_then(|lifecycle| lifecycle.server_record.clone()).unwrap_or_default();
    let is_past = |time: Time| time - snapshot.clock.now <= MAX_CLOCK_SKEW;
    let to_declaration = |entry: &JournalEntry| match entry.payload {
        Some(JournalPayload::Maintenance { window, is_end })
            if entry.outcome == ActionOutcome::Done && is_past(entry.created_at) =>
        {
            Some(DeclaredMaintenance { window, is_end, declared_at: entry.created_at })
        }
        _ => None,
    };
    let stored_declaration = record.maintenance.take().filter(|declaration| is_past(declaration.declared_at));
    let declarations =
        stored_declaration.into_iter().chain(state.journal_entries.iter().find_map(|entry| to_declaration(entry)));
    record.maintenance = declarations.max_by_key(|declaration| declaration.declared_at);
    match snapshot.clock.zone {
        _ if settings.timezone.is_some() => {}
        zone if snapshot.has_read_any_source() => record.zone_name = (zone != Zone::System).then(|| zone.to_string()),
        zone => snapshot.clock.zone = record.zone_name.as_ref().and_then(|name| name.parse().ok()).unwrap_or(zone),
    }
    record
}

/// Returns the window that ends last, among those that have started. Overlapping windows are merged.
pub fn find_latest_window(record: &ServerRecord, settings: &Settings, clock: Clock) -> Option<MaintenanceWindow> {
    let mut windows =
        Vec::from_iter(settings.maintenance_rules.iter().filter_map(|rule| rule.find_latest_window(clock)));
    if let Some(DeclaredMaintenance { window: declared_window, is_end, .. }) = record.maintenance {
        // An end takes effect at once, even if the operator's clock is ahead.
        let ends_at = if is_end { declared_window.ends_at.min(clock.now) } else { declared_window.ends_at };
        for window in windows.iter_mut().filter(|window| is_end && window.started_at <= ends_at) {
            window.ends_at = window.ends_at.min(ends_at);
        }
        windows.push(MaintenanceWindow { ends_at, ..declared_window });
    }
    windows.sort_by_key(|window| window.started_at);
    windows.into_iter().reduce(|earlier_window, window| {
        if window.started_at > earlier_window.ends_at {
            window
        } else {
            MaintenanceWindow { ends_at: window.ends_at.max(earlier_window.ends_at), ..earlier_window }
        }
    })
}

impl Assessment {
    pub fn find_active_maintenance(&self) -> Option<MaintenanceWindow> {
        self.maintenance_window.filter(|window| self.clock.now < window.ends_at)
    }

    /// Returns the latest window that an operator declared, which may have ended.
    pub fn find_declared_maintenance(&self) -> Option<MaintenanceWindow> {
        let find_stored_record = || self.snapshot.operational_state.lifecycle.as_ref()?.server_record.as_ref();
        Some(self.lifecycle_changes.server_record.as_ref().or_else(find_stored_record)?.maintenance.as_ref()?.window)
    }

    /// Returns true if a window is active, or if `problem` is a delay that a recent window may have caused.
    pub(super) fn is_covered_by_maintenance(&self, problem: &Problem) -> bool {
        use ProblemKind::{Late, MissedRun, NoNewData, Overdue, PendingChanges, WatermarkLag};
        let Some(MaintenanceWindow { started_at, ends_at }) = self.maintenance_window else { return false };
        let elapsed_time = self.clock.now - ends_at;
        // A window delays a load by at most its own duration.
        let delay_period = started_at..=ends_at + (ends_at - started_at).min(CATCH_UP_PERIOD);
        let is_delay = matches!(problem.kind, Overdue | Late | MissedRun | NoNewData | WatermarkLag | PendingChanges)
            && problem.started_at.is_some_and(|time| delay_period.contains(&time));
        let is_running = || {
            let process_views = self.list_processes(problem.subject_ref);
            process_views.iter().any(|process_view| process_view.list_active_runs().next().is_some())
        };
        elapsed_time < TimeDelta::zero()
            || is_delay && (elapsed_time < CATCH_UP_PERIOD || elapsed_time < RUNNING_CATCH_UP_PERIOD && is_running())
    }
}
