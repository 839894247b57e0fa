//! Infers dependencies from the run history: a load reliably starts soon after another ends, and moves when it moves.
//!
//! The lag is a property of what starts the load, so it is the same after each of its upstream loads. A load with several
//! inputs starts after the last of them, and never sooner than that lag after any.

use std::ops::RangeInclusive;

use crate::assess::assessment::Assessment;
use crate::assess::loaders::LoaderStatus;
use crate::assess::runs::compute_median;
use crate::domain::{Dag, DependencyOrigin, Edge};

const SECONDS_PER_DAY: i64 = 86_400;
const MAX_SAMPLE_COUNT: usize = 60;
const MIN_SAMPLE_COUNT: usize = 6;
/// The candidates are the loads with `MIN_CANDIDATE_HITS` among the last ends before each of the latest starts. These
/// bounds keep the cost linear in the number of loaders.
const CANDIDATE_START_COUNT: usize = 10;
const MAX_ENDS_PER_START: usize = 32;
const MIN_CANDIDATE_HITS: usize = 3;
const MAX_LAG_SECONDS: i64 = 30 * 60;
/// Agent and the daily summaries round times to seconds.
const ROUNDING_SECONDS: i64 = 2;
/// A load whose start typically moves less than this from one day to the next is on a fixed schedule.
const MIN_MOVEMENT_SECONDS: i64 = 10;
/// The start of a load must move this many times as much as the densest third of its lags varies.
const MIN_MOVEMENT_RATIO: i64 = 4;
const MIN_TRIGGER_COUNT: usize = 2;
/// The share of runs that may contradict an edge, or that no edge may explain. They may be manual runs.
const MAX_EARLY_PERCENT: usize = 10;
const MAX_UNEXPLAINED_PERCENT: usize = 25;
/// An upstream load must explain this share of the runs that the stronger ones leave.
const MIN_EXPLAINED_PERCENT: usize = 40;

/// The latest loads of one loader in epoch seconds, oldest first.
#[derive(Default)]
struct LoadSeries {
    start_times: Vec<i64>,
    end_times: Vec<i64>,
}

impl LoadSeries {
    fn from_loader(assessment: &Assessment, status: &LoaderStatus) -> Self {
        let Some(process_view) = assessment.find_main_process(status) else { return Self::default() };
        let samples = process_view.list_samples(process_view.process.runs.len());
        // A summary of several runs has no end time.
        let single_loads = samples.iter().rev().filter(|sample| sample.success_count == 1 && sample.failure_count == 0);
        let times = single_loads.filter_map(|sample| {
            let start_time = sample.started_at.timestamp();
            Some((start_time, start_time + sample.duration_seconds? as i64))
        });
        let (mut start_times, mut end_times): (Vec<_>, Vec<_>) = times.take(MAX_SAMPLE_COUNT).unzip();
        start_times.reverse();
        end_times.sort_unstable();
        Self { start_times, end_times }
    }

    /// Returns the median distance of a start from the nearest time of day at which an earlier day's run started. It is
    /// zero for any fixed schedule, however irregular.
    fn measure_movement(&self) -> Option<i64> {
        let measure_distance = |(index, start_time): (usize, &i64)| {
            let mut offsets = self.start_times[..index]
                .iter()
                .rev()
                .map(|time| start_time - time)
                .skip_while(|offset| *offset < SECONDS_PER_DAY / 2)
                .peekable();
            let max_offset = offsets.peek()?.max(&(SECONDS_PER_DAY * 3 / 4)) + SECONDS_PER_DAY / 2;
            let day_offsets = offsets.take_while(|offset| *offset <= max_offset).map(|offset| offset % SECONDS_PER_DAY);
            day_offsets.map(|offset| offset.min(SECONDS_PER_DAY - offset)).min()
        };
        let distances = self.start_times.iter().enumerate().filter_map(measure_distance);
        compute_median(distances.map(|seconds| seconds as f64)).map(|seconds| seconds as i64)
    }

    /// Returns the time from the nearest end of this series to `start_time`. It is negative if that end is later.
    fn measure_lag(&self, start_time: i64) -> Option<i64> {
        let index = self.end_times.partition_point(|end_time| *end_time <= start_time);
        let nearest_ends = self.end_times[index.saturating_sub(1)..].iter().take(2);
        let lag = nearest_ends.map(|end_time| start_time - end_time).min_by_key(|lag| lag.abs());
        lag.filter(|_| self.start_times.first().is_some_and(|first_time| *first_time <= start_time))
    }

    /// Returns the sorted lags of `start_times`, unless too many are less than `min_lag`.
    fn list_lags(&self, start_times: &[i64], min_lag: i64) -> Option<Vec<i64>> {
        let (mut lags, mut allowed_count) = (Vec::new(), start_times.len() * MAX_EARLY_PERCENT / 100);
        for lag in start_times.iter().filter_map(|start_time| self.measure_lag(*start_time)) {
            allowed_count = allowed_count.checked_sub((lag < min_lag).into())?;
            lags.push(lag);
        }
        lags.sort_unstable();
        (lags.len() >= MIN_SAMPLE_COUNT).then_some(lags)
    }
}

/// Returns the width and the start of the narrowest range that contains a third of the sorted `lags`, at their low end.
fn find_densest_lags(lags: &[i64]) -> Option<(i64, i64)> {
    let ranges = lags.windows((lags.len() / 3).max(4)).take(lags.len() * MAX_EARLY_PERCENT / 100 + 1);
    ranges
        .map(|range| (range[range.len() - 1] - range[0], range[0]))
        .min()
        .filter(|(_, lag)| (-ROUNDING_SECONDS..=MAX_LAG_SECONDS).contains(lag))
}

/// Returns the nodes with at least `min_hit_count` ends whose lag before one of `start_times` is in `lag_range`. Each is
/// paired with that count. `sorted_ends` has the time and the node of every end.
fn count_ends(
    sorted_ends: &[(i64, usize)],
    start_times: &[i64],
    lag_range: &RangeInclusive<i64>,
    min_hit_count: usize,
) -> Vec<(usize, usize)> {
    let mut indexes = Vec::new();
    for start_time in start_times {
        let earlier_ends =
            &sorted_ends[..sorted_ends.partition_point(|(time, _)| start_time - time >= *lag_range.start())];
        let ends = earlier_ends
            .iter()
            .rev()
            .take(MAX_ENDS_PER_START)
            .take_while(|(time, _)| start_time - time <= *lag_range.end());
        indexes.extend(ends.map(|(_, index)| *index));
    }
    indexes.sort_unstable();
    indexes
        .chunk_by(PartialEq::eq)
        .filter(|hits| hits.len() >= min_hit_count)
        .map(|hits| (hits[0], hits.len()))
        .collect()
}

/// Returns the upstream nodes of `node_index`, or `None` if they do not explain its starts.
fn infer_upstream(node_index: usize, all_series: &[LoadSeries], sorted_ends: &[(i64, usize)]) -> Option<Vec<usize>> {
    let start_times = &all_series[node_index].start_times[..];
    let movement = all_series[node_index].measure_movement().filter(|movement| *movement >= MIN_MOVEMENT_SECONDS)?;
    let latest_times = &start_times[start_times.len().saturating_sub(CANDIDATE_START_COUNT)..];
    let candidates = count_ends(sorted_ends, latest_times, &(-ROUNDING_SECONDS..=MAX_LAG_SECONDS), MIN_CANDIDATE_HITS);
    let score_candidate = |(index, _): (usize, usize)| {
        let lags = all_series[index].list_lags(start_times, -ROUNDING_SECONDS).filter(|_| index != node_index)?;
        Some((find_densest_lags(&lags)?, index))
    };
    let ((width, lag), best_index) = candidates.into_iter().filter_map(score_candidate).min()?;
    if width.max(1) * MIN_MOVEMENT_RATIO > movement {
        return None;
    }
    let lag_range = lag - width - ROUNDING_SECONDS..=lag + width * 5 + ROUNDING_SECONDS;
    let (mut upstream_indexes, mut unexplained_times, mut next_index) =
        (Vec::new(), start_times.to_vec(), Some(best_index));
    while let Some(index) = next_index {
        let previous_count = unexplained_times.len();
        unexplained_times
            .retain(|time| all_series[index].measure_lag(*time).is_none_or(|lag| !lag_range.contains(&lag)));
        if unexplained_times.len() == previous_count {
            break;
        }
        upstream_indexes.push(index);
        let min_hit_count = (unexplained_times.len() * MIN_EXPLAINED_PERCENT).div_ceil(100).max(MIN_TRIGGER_COUNT);
        let mut candidates = count_ends(sorted_ends, &unexplained_times, &lag_range, min_hit_count);
        candidates.retain(|(index, _)| {
            *index != node_index && all_series[*index].list_lags(start_times, *lag_range.start()).is_some()
        });
        next_index = candidates.into_iter().max_by_key(|(_, hit_count)| *hit_count).map(|(index, _)| index);
    }
    (unexplained_times.len() * 100 <= start_times.len() * MAX_UNEXPLAINED_PERCENT).then_some(upstream_indexes)
}

impl Assessment {
    /// Returns the graph with the inferred edges. They are computed on first use, since no problem depends on them.
    pub fn get_complete_dag(&self) -> &Dag {
        self.dependency_graph.complete.get_or_init(|| {
            let all_series: Vec<_> = self.loaders.iter().map(|status| LoadSeries::from_loader(self, status)).collect();
            let mut sorted_ends: Vec<_> = all_series
                .iter()
                .enumerate()
                .flat_map(|(index, series)| series.end_times.iter().map(move |time| (*time, index)))
                .collect();
            sorted_ends.sort_unstable();
            let mut upstream_edges = self.dependency_graph.declared.upstream_edges.clone();
            for (index, edges) in upstream_edges.iter_mut().enumerate().take(all_series.len()) {
                let upstream_indexes = infer_upstream(index, &all_series, &sorted_ends).into_iter().flatten();
                edges
                    .extend(upstream_indexes.map(|node_index| Edge { node_index, origin: DependencyOrigin::Inferred }));
            }
            Dag::from_edges(upstream_edges)
        })
    }
}
