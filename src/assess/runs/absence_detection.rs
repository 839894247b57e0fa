//! Distinguishes an unexpected absence of a step, or of its rows, from a conditional or periodic one
//! (`docs/triage.md`).

use std::ops::Range;

use chrono::{NaiveDateTime, TimeDelta};

use super::baseline::{MIN_ANOMALY_SAMPLE_COUNT, is_weekend};

const WEEK: TimeDelta = TimeDelta::weeks(1);
/// An absence is accepted as permanent after this duration and more than `MIN_ANOMALY_SAMPLE_COUNT` runs.
const ACCEPTANCE_DELAY: TimeDelta = WEEK;
const MIN_STRICT_SAMPLE_COUNT: usize = 10;
const MIN_PROLONGED_ABSENCE_LENGTH: usize = 3;
/// At most two absences are faults, or one in this many observations if that is more.
const OBSERVATIONS_PER_TOLERATED_ABSENCE: usize = 50;
/// With `Strictness::Tolerant`, one absence in this many observations is a fault too, up to `MAX_TOLERATED_ABORTS`.
const OBSERVATIONS_PER_TOLERATED_ABORT: usize = 7;
const MAX_TOLERATED_ABORTS: usize = 5;
/// Absences are a fault if chance would cluster them with at most this probability on any one day.
const MAX_CLUSTER_PROBABILITY: f64 = 0.01;
/// The same for the length of one absence of a step that has had many.
const MAX_CONDITIONAL_PROBABILITY: f64 = 1e-4;

/// The local start time of a run, and whether the step or its rows were present in it.
pub type Observation = (NaiveDateTime, bool);

/// The amount of evidence that an absence requires to be unexpected.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Strictness {
    /// Rare other absences are assumed to be faults too.
    Tolerant,
    /// Another absence shows that the step is conditional, unless it is within a week, or the series has
    /// `OBSERVATIONS_PER_TOLERATED_ABSENCE` observations.
    Moderate,
    /// Any other absence shows that the step is conditional. Requires `MIN_STRICT_SAMPLE_COUNT` earlier presences.
    Strict,
}

/// Consecutive observations in which an expected step or its rows were absent.
pub struct Absence {
    pub range: Range<usize>,
    /// True if the absence has lasted long enough to be a permanent change.
    pub is_accepted: bool,
}

struct ObservationSeries<'a> {
    observations: &'a [Observation],
    absent_ranges: Vec<Range<usize>>,
}

/// Returns the unexpected absences in `observations`, which are sorted oldest first. `get_strictness` receives the
/// nonzero index at which an absence starts, and returns `None` to ignore that absence.
pub fn find_unexpected_absences(
    observations: &[Observation],
    get_strictness: impl Fn(usize) -> Option<Strictness>,
) -> Vec<Absence> {
    let (mut absent_ranges, mut start_index) = (Vec::new(), 0);
    for chunk in observations.chunk_by(|left, right| left.1 == right.1) {
        absent_ranges.extend((!chunk[0].1).then_some(start_index..start_index + chunk.len()));
        start_index += chunk.len();
    }
    let series = ObservationSeries { observations, absent_ranges };
    let is_recent_cluster = series.is_recent_cluster();
    let tolerated_count = (observations.len() / OBSERVATIONS_PER_TOLERATED_ABSENCE).max(2);
    let tolerated_abort_count =
        tolerated_count.max((observations.len() / OBSERVATIONS_PER_TOLERATED_ABORT).min(MAX_TOLERATED_ABORTS));
    let is_conditional = |range: &Range<usize>| {
        let is_abort = || range.start > 0 && get_strictness(range.start) == Some(Strictness::Tolerant);
        series.absent_ranges.len() > tolerated_count
            && !is_recent_cluster
            && (series.absent_ranges.len() > tolerated_abort_count || !is_abort())
    };
    let is_unexpected = |range: &&Range<usize>| {
        if is_conditional(range) && !series.is_prolonged(range, MAX_CONDITIONAL_PROBABILITY) {
            return false;
        }
        let present_count = observations[..range.start].iter().filter(|(_, is_present)| *is_present).count();
        let is_improbable = || {
            series.absent_ranges.len() == 1 || is_recent_cluster || series.is_prolonged(range, MAX_CLUSTER_PROBABILITY)
        };
        present_count >= MIN_ANOMALY_SAMPLE_COUNT
            && get_strictness(range.start).is_some_and(|strictness| match strictness {
                Strictness::Tolerant => true,
                Strictness::Moderate => {
                    is_improbable()
                        || series.is_recurring_fault()
                        || observations.len() >= OBSERVATIONS_PER_TOLERATED_ABSENCE
                }
                Strictness::Strict => present_count >= MIN_STRICT_SAMPLE_COUNT && is_improbable(),
            })
            && !series.is_recently_added(range, present_count)
            && !series.is_weekly_pattern(range)
            && !series.is_new_day_type(range)
    };
    let build_absence = |range: &Range<usize>| Absence {
        is_accepted: range.len() > MIN_ANOMALY_SAMPLE_COUNT
            && series.compute_duration(range.start, range.end - 1) > ACCEPTANCE_DELAY,
        range: range.clone(),
    };
    series.absent_ranges.iter().filter(is_unexpected).map(build_absence).collect()
}

impl ObservationSeries<'_> {
    fn compute_duration(&self, start_index: usize, end_index: usize) -> TimeDelta {
        self.observations[end_index].0 - self.observations[start_index].0
    }

    fn compute_total_duration(&self) -> TimeDelta {
        self.compute_duration(0, self.observations.len() - 1)
    }

    /// Returns true if all absences started within `ACCEPTANCE_DELAY`, after improbably many observations with none.
    /// This prevents an intermittent fault from being learned as a condition.
    fn is_recent_cluster(&self) -> bool {
        self.find_cluster_start_index().is_some_and(|start_index| {
            self.is_improbable_draw(
                self.absent_ranges.len(),
                self.observations.len() - start_index,
                MAX_CLUSTER_PROBABILITY,
            )
        })
    }

    /// Returns true if all absences started within `ACCEPTANCE_DELAY`, after `MIN_STRICT_SAMPLE_COUNT` presences.
    fn is_recurring_fault(&self) -> bool {
        self.find_cluster_start_index() >= Some(MIN_STRICT_SAMPLE_COUNT)
    }

    /// Returns the index of the first absence, if there are several and all started within `ACCEPTANCE_DELAY`.
    fn find_cluster_start_index(&self) -> Option<usize> {
        let [first_range, .., last_range] = &self.absent_ranges[..] else { return None };
        (self.compute_duration(first_range.start, last_range.start) < ACCEPTANCE_DELAY).then_some(first_range.start)
    }

    /// Returns true if `range` is improbably long for the frequency of absences, so that an earlier absence cannot
    /// mask a persistent fault.
    fn is_prolonged(&self, range: &Range<usize>, max_probability: f64) -> bool {
        let absent_count = self.absent_ranges.iter().map(Range::len).sum();
        range.len() >= MIN_PROLONGED_ABSENCE_LENGTH
            && self.is_improbable_draw(range.len(), absent_count, max_probability)
    }

    /// Returns true if `draw_count` random observations are unlikely to all be in a subset of
    /// `subset_count`. Each run repeats this test, so the threshold is divided by the number of runs per day.
    fn is_improbable_draw(&self, draw_count: usize, subset_count: usize, max_probability: f64) -> bool {
        let total_count = self.observations.len();
        let probability: f64 =
            (0..draw_count).map(|index| (subset_count - index) as f64 / (total_count - index) as f64).product();
        let runs_per_day = total_count / (self.compute_total_duration().num_days().max(0) as usize + 1);
        probability * runs_per_day.max(1) as f64 <= max_probability
    }

    /// Returns true if the series starts with an absence, and the presence between it and `range` is too short to
    /// be permanent, like that of a month-end step.
    fn is_recently_added(&self, range: &Range<usize>, present_count: usize) -> bool {
        let first_range = &self.absent_ranges[0];
        first_range.start == 0
            && (present_count <= first_range.len() || self.compute_duration(first_range.end, range.start) < WEEK)
    }

    /// Returns true if other absences occurred at the time of week at which `range` starts.
    fn is_weekly_pattern(&self, range: &Range<usize>) -> bool {
        let mean_gap = self.compute_total_duration() / self.observations.len() as i32;
        let tolerance = (mean_gap / 2).clamp(TimeDelta::hours(1), TimeDelta::hours(12));
        let is_same_time_of_week = |index: usize| {
            let offset = self.compute_duration(range.start, index).abs() + tolerance;
            offset >= WEEK && offset.num_seconds() % WEEK.num_seconds() <= 2 * tolerance.num_seconds()
        };
        let other_ranges = self.absent_ranges.iter().filter(|other_range| *other_range != range);
        let matching_count =
            other_ranges.filter(|other_range| (*other_range).clone().any(is_same_time_of_week)).count();
        matching_count >= if self.compute_total_duration() < WEEK * 3 { 1 } else { 2 }
    }

    /// Returns true if a short series has no presence on the type of day, weekday or weekend, that `range` covers.
    fn is_new_day_type(&self, range: &Range<usize>) -> bool {
        let has_presence = [false, true].map(|is_weekend_day| {
            self.observations.iter().any(|(time, is_present)| *is_present && is_weekend(*time) == is_weekend_day)
        });
        self.compute_total_duration() < WEEK * 2
            && self.observations[range.clone()].iter().all(|(time, _)| !has_presence[usize::from(is_weekend(*time))])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Parses `pattern`, in which `x` is a presence and the first observation is on a Monday. Returns `pattern`
    /// with `!` for each unexpected absence and `~` for each accepted one.
    fn mark_absences(pattern: &str, period_hours: i64, strictness: Strictness) -> String {
        let start_time: NaiveDateTime = "2026-01-05T00:00:00".parse().unwrap();
        let build_observation = |(index, symbol)| (start_time + TimeDelta::hours(index * period_hours), symbol == b'x');
        let observations: Vec<_> = (0..).zip(pattern.bytes()).map(build_observation).collect();
        let mut symbols = pattern.replace(['!', '~'], ".").into_bytes();
        for absence in find_unexpected_absences(&observations, |_| Some(strictness)) {
            symbols[absence.range].fill(if absence.is_accepted { b'~' } else { b'!' });
        }
        String::from_utf8(symbols).unwrap()
    }

    #[test]
    fn absence_is_unexpected_unless_conditional_periodic_or_permanent() {
        let hourly_pattern = |parts: &[(&str, usize)]| -> String {
            parts.iter().map(|(symbols, repeat_count)| symbols.repeat(*repeat_count)).collect()
        };
        for (pattern, period_hours) in [
            ("xxxxxxxxxx!!!!", 24),
            ("xxxxxxxxxx!!!!!!!!", 24),
            ("xxxxxxxxxx~~~~~~~~~", 24),
            ("xxxxxxxx!!!!!", 168),
            ("xxxxxxxx~~~~~~", 168),
            ("xxx.", 24),
            ("xxxxxxxxx!xx!", 24),
            ("xxxxxxxxxxxxxxxxxxxxxx!x!x!x!", 24),
            ("xxxxxx.xx.xxx.xxxx.", 24),
            ("xxxxxxxx!xxxxxxxxx!xxxxxxxxx!", 24),
            ("xxxxx..", 24),
            ("xxxxxx.xxxxxx.", 24),
            ("xxxxx..xxxxx..xxxxx..xxxxx.", 24),
            ("x......x......x......x......x.", 24),
            ("..............xxxxxxx.", 24),
            ("..xxxxxxxxxxx!", 24),
            (&hourly_pattern(&[("x", 150), ("!x", 20)]), 1),
            (&hourly_pattern(&[("x", 30), (".xxxx", 32), (".", 1)]), 1),
            (&hourly_pattern(&[(".xxxxxxxxxxxxxxxxxxxxxxx", 8), (".", 1)]), 1),
            (&hourly_pattern(&[(".", 150), ("x", 24), (".", 9)]), 1),
            (&hourly_pattern(&[("x", 9), (".", 1), ("x", 167), (".", 1)]), 1),
        ] {
            assert_eq!(mark_absences(pattern, period_hours, Strictness::Tolerant), pattern);
        }
        for (pattern, period_hours) in [
            ("xxxxxxx!", 24),
            ("xxxxx!", 168),
            ("xxx.xxxx.", 168),
            ("xxxxxxxxxx!x!", 24),
            ("xxxxxx.x.", 24),
            ("xxxxxxxxxx.xxxxxxxxxxxxxxxx.", 24),
            ("xxxxxxxxxx.xxxxxxxxxxxxxxxx!!!", 24),
            ("xxxxxxxx.xxxxxxxxx.xxxxxxxxx!!!!!", 24),
            (&hourly_pattern(&[("x", 2), (".", 1), ("x", 180), ("!", 1)]), 1),
        ] {
            assert_eq!(mark_absences(pattern, period_hours, Strictness::Moderate), pattern);
        }
        for pattern in ["xxxxxxxxxx!", "xxxxxxxxx.", "xxxxxxxxxx.xxxxxxxxx.", "xxxxxxxxxx.xxxxxxxxx!!!"] {
            assert_eq!(mark_absences(pattern, 24, Strictness::Strict), pattern);
        }
    }
}
