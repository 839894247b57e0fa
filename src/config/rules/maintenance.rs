//! `[[maintenance]]`: a recurring window in which a server raises no alert.

use chrono::{NaiveDateTime, TimeDelta, Utc};
use serde::Deserialize;

use super::calendar::parse_cron_expression;
use crate::domain::{Clock, MaintenanceWindow, Mute, Zone, floor_time, parse_duration};

/// The number of consecutive windows that are checked for an end.
const VALIDATED_WINDOW_COUNT: usize = 60;

/// A `[[maintenance]]` rule: a recurring window, in the server's time zone.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(with = "RawMaintenanceRule"))]
#[serde(try_from = "RawMaintenanceRule")]
pub struct MaintenanceRule {
    pub server: Option<String>,
    start_expression: croner::Cron,
    duration: TimeDelta,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
struct RawMaintenanceRule {
    /// The `[[server]]` that this section applies to.
    server: Option<String>,
    /// A weekly window, such as `sun 02:00-04:00`.
    window: Option<String>,
    /// The start times, such as `0 2 * * WED#2`.
    cron: Option<String>,
    /// With `cron`: the duration of each window, such as 4h.
    duration: Option<String>,
}

/// Converts a weekly window to the cron expression of its start, and its duration.
fn parse_weekly_window(text: &str) -> Result<(String, TimeDelta), String> {
    let Ok(Mute::Recurring { days, time_range }) =
        Mute::parse_schedule(text, Clock { now: Utc::now(), zone: Zone::UTC })
    else {
        return Err(format!("`{text}` is not a weekly window; use the format `sun 02:00-04:00`"));
    };
    let weekdays = chrono::WeekdaySet::ALL.iter(chrono::Weekday::Mon).filter(|day| days.contains_day(*day));
    let weekday_names = Vec::from_iter(weekdays.map(|day| day.to_string())).join(",");
    let (hour, minute) = (time_range.start.num_hours(), time_range.start.num_minutes() % 60);
    Ok((format!("{minute} {hour} * * {weekday_names}"), time_range.end - time_range.start))
}

impl TryFrom<RawMaintenanceRule> for MaintenanceRule {
    type Error = String;

    fn try_from(RawMaintenanceRule { server, window, cron, duration }: RawMaintenanceRule) -> Result<Self, String> {
        let (cron, duration) = match (window, cron, duration) {
            (Some(window), None, None) => parse_weekly_window(&window)?,
            (None, Some(cron), Some(duration)) => (cron, parse_duration(&duration)?),
            _ => return Err("a [[maintenance]] must have either `window`, or both `cron` and `duration`".into()),
        };
        if duration.is_zero() {
            return Err("the `duration` of a [[maintenance]] must not be 0".into());
        }
        Ok(Self { server, start_expression: parse_cron_expression(&cron)?, duration })
    }
}

/// Returns the end of the period from `start_time` that the windows of `rules` cover without a gap. The search stops
/// after `MaintenanceWindow::MAX_DURATION`.
fn compute_end(rules: &[&MaintenanceRule], start_time: NaiveDateTime) -> NaiveDateTime {
    let mut end_time = start_time;
    while end_time - start_time <= MaintenanceWindow::MAX_DURATION
        && let Some(later_end_time) =
            rules.iter().filter_map(|rule| Some(rule.find_latest_start(end_time)? + rule.duration)).max()
        && later_end_time > end_time
    {
        end_time = later_end_time;
    }
    end_time
}

/// Returns true if the windows of `rules` together last longer than `MaintenanceWindow::MAX_DURATION`.
pub fn has_endless_window(rules: &[&MaintenanceRule]) -> bool {
    let mut search_time = Utc::now().naive_utc();
    (0..VALIDATED_WINDOW_COUNT).any(|_| {
        let Some(start_time) = rules.iter().filter_map(|rule| rule.find_next_start(search_time)).min() else {
            return false;
        };
        search_time = compute_end(rules, start_time);
        search_time - start_time > MaintenanceWindow::MAX_DURATION
    })
}

// Local times are passed to croner as UTC, so that only `Zone` handles daylight saving transitions.
impl MaintenanceRule {
    fn find_next_start(&self, local_time: NaiveDateTime) -> Option<NaiveDateTime> {
        Some(self.start_expression.find_next_occurrence(&local_time.and_utc(), false).ok()?.naive_utc())
    }

    fn find_latest_start(&self, local_time: NaiveDateTime) -> Option<NaiveDateTime> {
        let whole_second = floor_time(local_time, TimeDelta::seconds(1));
        Some(self.start_expression.find_previous_occurrence(&whole_second.and_utc(), true).ok()?.naive_utc())
    }

    /// Returns the latest window that has started at `clock.now`.
    pub fn find_latest_window(&self, Clock { now, zone }: Clock) -> Option<MaintenanceWindow> {
        let start_time = self.find_latest_start(zone.to_local_time(now))?;
        let [_, ends_at] = zone.list_utc_candidates(compute_end(&[self], start_time));
        Some(MaintenanceWindow { started_at: zone.resolve_local_time(start_time).min(now), ends_at })
    }
}
