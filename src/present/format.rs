//! Formats durations, numbers and times.

use std::fmt;

use chrono::{Datelike, NaiveDateTime, TimeDelta};

use crate::domain::{Clock, Loader, Time, Zone, format_number};

fn split_duration(duration: TimeDelta) -> (i64, i64, i64) {
    let duration = duration.max(TimeDelta::zero());
    (duration.num_days(), duration.num_hours() % 24, duration.num_minutes() % 60)
}

/// Formats an elapsed time: `4s`, `6m08s`, `2h05m`, `1d 18h30m`.
pub fn format_duration(duration: TimeDelta) -> String {
    let seconds = duration.num_seconds().max(0) % 60;
    match split_duration(duration) {
        (0, 0, 0) => format!("{seconds}s"),
        (0, 0, minutes) => format!("{minutes}m{seconds:02}s"),
        (0, hours, minutes) => format!("{hours}h{minutes:02}m"),
        (days, 0, 0) => format!("{days}d"),
        (days, hours, minutes) => format!("{days}d {hours}h{minutes:02}m"),
    }
}

/// Formats a configured duration as the config would have it: `30m`, `1h 30m`, `2d`.
pub fn format_exact_duration(duration: TimeDelta) -> String {
    let text = humantime::format_duration(duration.to_std().unwrap_or_default()).to_string();
    text.replace("days", "d").replace("day", "d")
}

/// Formats an age. The resolution is lower than in [`format_duration`], so an idle screen rarely changes.
pub fn format_age(duration: TimeDelta) -> String {
    match split_duration(duration) {
        (0, 0, 0) => "<1m".into(),
        (0, 0, minutes) => format!("{minutes}m"),
        (0, hours, _) => format!("{hours}h"),
        (days @ ..10, hours @ 1.., _) => format!("{days}d {hours}h"),
        (days, ..) => format!("{days}d"),
    }
}

/// Formats `percent` with one decimal. A positive value is never displayed as 0.0%.
pub fn format_percent(percent: f64) -> String {
    if percent > 0.0 && percent < 0.05 { "<0.1%".into() } else { format!("{percent:.1}%") }
}

/// Returns the block glyph whose height represents `fraction`. The tallest glyph does not touch the line above.
pub fn get_bar_glyph(fraction: f64) -> char {
    ['▁', '▂', '▃', '▄', '▅', '▆', '▇'][((fraction * 6.0).round() as usize).min(6)]
}

/// Formats `value` in at most `max_width` columns, rounding only if the exact value is too wide.
pub fn format_compact_number(value: i64, max_width: usize) -> String {
    let exact_text = format_number(value);
    if exact_text.len() <= max_width {
        return exact_text;
    }
    let (mut scaled_value, mut suffix) = (value as f64, "");
    for next_suffix in ["k", "M", "G", "T", "P", "E"] {
        if scaled_value.abs() >= 999.5 {
            (scaled_value, suffix) = (scaled_value / 1000.0, next_suffix);
        }
    }
    format!("{scaled_value:.*}{suffix}", usize::from(scaled_value.abs() < 99.95))
}

/// Formats `time` in the shortest form that is unambiguous at `clock`: `08:03`, `31 Dec 08:03`, `2025-12-31`.
pub fn format_short_time(time: Time, clock: Clock) -> String {
    let (local_time, local_now) = (clock.zone.to_local_time(time), clock.zone.to_local_time(clock.now));
    let time_format = if local_time.date() == local_now.date() {
        "%H:%M"
    } else if local_time.year() == local_now.year() && local_time < local_now
        || (local_time - local_now).num_days().abs() < 120
    {
        "%d %b %H:%M"
    } else {
        "%Y-%m-%d"
    };
    local_time.format(time_format).to_string()
}

/// Formats the last load of `loader` as a date if it has no time of day, and otherwise with `format_time`.
pub fn format_last_load(loader: &Loader, clock: Clock, format_time: fn(Time, Clock) -> String) -> Option<String> {
    let last_load_at = loader.last_load_at?;
    Some(if loader.has_date_precision() {
        // Noon has the same date if the zone of the source differs from `clock.zone`.
        clock.zone.to_local_time(last_load_at + loader.time_uncertainty / 2).date().to_string()
    } else {
        format_time(last_load_at, clock)
    })
}

pub fn format_timestamp(time: Time, zone: Zone) -> String {
    zone.to_local_time(time).format("%a %Y-%m-%d %H:%M:%S").to_string()
}

/// Formats `time` as `Sat 2027-01-02 03:04:05 (2h ago)`, or with `(in 2h)` for a future time.
pub fn format_timestamp_with_age(time: Time, clock: Clock) -> String {
    format!("{} ({})", format_timestamp(time, clock.zone), format_relative_time(time, clock.now))
}

pub fn format_relative_time(time: Time, now: Time) -> String {
    if time <= now { format!("{} ago", format_age(now - time)) } else { format!("in {}", format_age(time - now)) }
}

pub fn format_seconds(seconds: f64) -> String {
    format_duration(TimeDelta::seconds(seconds as i64))
}

/// Returns `prefix` followed by `value`, or an empty string if `value` is `None`.
pub fn format_optional_value(prefix: &str, value: Option<impl fmt::Display>) -> String {
    value.map_or_default(|value| format!("{prefix}{value}"))
}

/// Formats `value` with `format_value`, or returns a dash if `value` is `None`.
pub fn format_value_or_dash<T>(value: Option<T>, format_value: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| "-".into(), format_value)
}

/// Formats `local_time` for use in a query. Omits zero milliseconds and seconds.
pub fn format_exact_time(local_time: NaiveDateTime) -> String {
    let text = local_time.format("%Y-%m-%d %H:%M:%S%.3f").to_string();
    let text = text.trim_end_matches(".000");
    text.strip_suffix(":00").unwrap_or(text).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_duration_includes_days() {
        for (seconds, expected_text) in
            [(0, "0s"), (-5, "0s"), (368, "6m08s"), (7_500, "2h05m"), (153_000, "1d 18h30m"), (2_592_060, "30d 0h01m")]
        {
            assert_eq!(format_duration(TimeDelta::seconds(seconds)), expected_text);
        }
    }

    #[test]
    fn compact_number_rounds_only_above_max_width() {
        for (value, expected_text) in [
            (2_456, "2,456"),
            (-1_200, "-1,200"),
            (123_456, "123k"),
            (999_999, "1.0M"),
            (5_000_000_000, "5.0G"),
            (i64::MAX, "9.2E"),
        ] {
            assert_eq!(format_compact_number(value, 6), expected_text);
        }
    }
}
