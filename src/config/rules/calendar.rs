//! `[[calendar]]`: the business hours or the cron schedule of a loader.

use std::collections::BTreeSet;

use chrono::{NaiveDate, TimeDelta};
use serde::Deserialize;

use crate::config::template::NamePattern;
use crate::config::toml_text::StringList;
use crate::domain::{TimeOfDayRange, Weekdays, Zone, parse_duration, parse_iso_time};

/// A `[[calendar]]` rule: when the matching loaders are expected to load.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(with = "RawCalendar"))]
#[serde(try_from = "RawCalendar")]
pub struct Calendar {
    pub name: String,
    pub server: Option<String>,
    pub pattern: NamePattern,
    /// Defaults to the server's time zone.
    pub timezone: Option<Zone>,
    pub holidays: BTreeSet<NaiveDate>,
    pub schedule: CalendarSchedule,
}

#[derive(Clone, Debug)]
pub enum CalendarSchedule {
    /// Only `time_ranges` (sorted) on `weekdays` count toward the max interval.
    BusinessHours { weekdays: Weekdays, time_ranges: Vec<TimeOfDayRange> },
    /// A load is due at each time that `expression` matches, regardless of the max interval.
    Cron { expression: Box<croner::Cron>, grace_period: TimeDelta },
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
struct RawCalendar {
    /// The name of the calendar.
    name: String,
    /// The `[[server]]` that this section applies to.
    server: Option<String>,
    /// A loader or process name, with `*` and `?` as wildcards.
    #[serde(rename = "match")]
    pattern: NamePattern,
    /// An IANA name such as Europe/London, or an offset such as +01:00.
    timezone: Option<Zone>,
    /// The business days, such as mon-fri.
    weekdays: Option<StringList>,
    /// The business hours, such as 09:30-16:00.
    hours: Option<StringList>,
    /// The dates on which no load is due.
    #[serde(default)]
    #[cfg_attr(test, schemars(with = "Vec<serde_json::Value>"))]
    holidays: Vec<toml::Value>,
    /// The times at which a load is due, such as `30 16 * * MON-FRI`.
    cron: Option<String>,
    /// With `cron`: the time after which a due load is overdue.
    #[serde(rename = "grace")]
    grace_period: Option<String>,
}

pub fn parse_cron_expression(cron: &str) -> Result<croner::Cron, String> {
    let expression: croner::Cron =
        cron.parse().map_err(|error| format!("`{cron}` is not a cron expression: {error}"))?;
    expression
        .find_next_occurrence(&chrono::Utc::now(), false)
        .map_err(|_| format!("the cron expression `{cron}` has no next occurrence"))?;
    Ok(expression)
}

fn parse_holiday(raw_value: &toml::Value) -> Result<NaiveDate, String> {
    let text = match raw_value {
        toml::Value::String(text) => text.clone(),
        toml::Value::Datetime(date) => date.to_string(),
        _ => raw_value.to_string(),
    };
    let (time, _) =
        parse_iso_time(&text).ok_or_else(|| format!("the holiday `{text}` is not a date like 2027-12-25"))?;
    Ok(time.date())
}

fn parse_time_ranges(raw_hours: Option<StringList>) -> Result<Vec<TimeOfDayRange>, String> {
    let Some(raw_hours) = raw_hours else { return Ok(vec![TimeOfDayRange::FULL_DAY]) };
    let mut time_ranges =
        raw_hours.0.join(",").split(',').map(str::parse).collect::<Result<Vec<TimeOfDayRange>, _>>()?;
    time_ranges.sort_unstable();
    let next_start_times =
        time_ranges.iter().skip(1).map(|range| range.start).chain([time_ranges[0].start + TimeDelta::days(1)]);
    match time_ranges.iter().zip(next_start_times).find(|(range, next_start_time)| range.end > *next_start_time) {
        Some((range, _)) => Err(format!("the hours {range} overlap the next range")),
        None => Ok(time_ranges),
    }
}

impl TryFrom<RawCalendar> for Calendar {
    type Error = String;

    fn try_from(raw_calendar: RawCalendar) -> Result<Self, String> {
        let RawCalendar { name, server, pattern, timezone, weekdays, hours, holidays, cron, grace_period } =
            raw_calendar;
        let schedule = match (cron, grace_period, weekdays, hours) {
            (Some(cron), Some(grace_period), None, None) => CalendarSchedule::Cron {
                expression: Box::new(parse_cron_expression(&cron)?),
                grace_period: parse_duration(&grace_period)?,
            },
            (None, None, weekdays, hours) => CalendarSchedule::BusinessHours {
                weekdays: weekdays.map_or(Ok(Weekdays::ALL), |days| days.0.join(",").parse())?,
                time_ranges: parse_time_ranges(hours)?,
            },
            _ => {
                return Err("a [[calendar]] must have either `weekdays` and `hours`, or both `cron` and `grace`".into());
            }
        };
        let holidays = holidays.iter().map(parse_holiday).collect::<Result<_, _>>()?;
        Ok(Self { name, server, pattern, timezone, holidays, schedule })
    }
}
