//! The two detectors under comparison. Each returns the problems that it reports immediately after each run,
//! without access to later runs.

use std::sync::Arc;

use chrono::TimeDelta;
use etltop::assess::assess_snapshot;
use etltop::config::Settings;
use etltop::domain::{
    Clock, DailySummary, Id, Loader, LoaderRegistry, OperationalState, ProblemKind, Process, ProcessKind, RowCounts,
    Run, RunHistory, RunState, Snapshot, SourceSnapshot, SourceState, Step, Time, Zone,
};

use crate::simulation::{SimulatedFeed, SimulatedLoad};
use crate::step_simulation::SimulatedStep;

pub type Detections = Vec<Vec<ProblemKind>>;

const FEED_NAME: &str = "Feed";
/// The cache limits of a real source: 8 days of runs and at least 3 runs. Earlier days have daily summaries.
const CACHE_RETENTION: TimeDelta = TimeDelta::days(8);
const MIN_CACHED_RUN_COUNT: usize = 3;
/// A process whose steps vary has 29 active days cached, if the 8 days contain at most 40 runs and 1,500 rows.
/// At most 1,000 rows precede the 8 days.
const STEP_CACHE_DAY_COUNT: usize = 29;
/// The active days that are cached otherwise.
const MIN_CACHED_DAY_COUNT: usize = 6;

const MAX_SPARSE_RUN_COUNT: usize = 40;
const MAX_SPARSE_ROW_COUNT: usize = 1_500;
const MAX_BACKFILL_ROW_COUNT: usize = 1_000;
/// Exceeds the time for which a run without an end marker may be between two steps.
const STEP_ASSESSMENT_DELAY: TimeDelta = TimeDelta::minutes(16);

fn get_end_time(load: &SimulatedLoad) -> Time {
    load.started_at + TimeDelta::seconds(load.duration_seconds as i64)
}

/// Divides the duration and the rows of `load`, which `total_step` represents, among its steps.
fn build_steps(load: &SimulatedLoad, total_step: &Step) -> Vec<Step> {
    let ([duration_weight, row_weight], mut elapsed_weight) = (load.compute_total_weights(), 0.0);
    let to_time = |weight: f64| {
        load.started_at + TimeDelta::seconds((load.duration_seconds * weight / duration_weight).round() as i64)
    };
    let build_step = |step: &SimulatedStep| {
        let row_count = if step.has_rows { (load.row_count * step.weight / row_weight).ceil() as i64 } else { 0 };
        elapsed_weight += step.weight;
        Step {
            name: format!("Step {}", step.number).as_str().into(),
            started_at: to_time(elapsed_weight - step.weight),
            logged_end_time: Some(to_time(elapsed_weight)),
            logged_counts: RowCounts::new([Some(row_count), None, None, None]),
            ..total_step.clone()
        }
    };
    load.steps.iter().map(build_step).collect()
}

/// Returns the index of the first of `runs` that a real source has cached at `now`.
fn find_first_cached_index(runs: &[Arc<Run>], now: Time, has_steps: bool) -> usize {
    let window_index = runs.partition_point(|run| run.started_at < now - CACHE_RETENTION);
    let count_rows = |runs: &[Arc<Run>]| runs.iter().map(|run| run.steps.len()).sum::<usize>();
    let mut first_index = window_index;
    let list_steps = |run: &Run| {
        Vec::from_iter(
            run.steps.iter().map(|step| (step.name.clone(), step.get_row_counts().get_loaded_count() == Some(0))),
        )
    };
    let list_days = || runs.chunk_by(|run, next_run| run.started_at.date_naive() == next_run.started_at.date_naive());
    let find_day_start =
        |day_count| (runs.len() - list_days().rev().take(day_count).map(<[_]>::len).sum::<usize>()).min(window_index);
    if has_steps {
        first_index = find_day_start(MIN_CACHED_DAY_COUNT);
    }
    if has_steps
        && runs.len() - window_index <= MAX_SPARSE_RUN_COUNT
        && count_rows(&runs[window_index..]) <= MAX_SPARSE_ROW_COUNT
        && runs[first_index..].array_windows().any(|[run, next_run]| list_steps(run) != list_steps(next_run))
    {
        first_index = find_day_start(STEP_CACHE_DAY_COUNT);
        while count_rows(&runs[first_index..window_index]) > MAX_BACKFILL_ROW_COUNT {
            first_index += 1;
        }
    }
    first_index.min(runs.len().saturating_sub(MIN_CACHED_RUN_COUNT))
}

fn build_run(load: &SimulatedLoad) -> Arc<Run> {
    let run_state = if !load.steps.is_empty() {
        RunState::Ended
    } else if load.rejected_count > 0.0 {
        RunState::Rejects
    } else {
        RunState::Succeeded
    };
    let step = Step {
        name: "feed.csv".into(),
        object: None,
        utc_offset_seconds: 0,
        started_at: load.started_at,
        logged_end_time: Some(get_end_time(load)),
        logged_counts: RowCounts::new([Some(load.row_count as i64), None, None, Some(load.rejected_count as i64)]),
        logged_state: run_state,
        state: run_state,
        is_retried: false,
    };
    Arc::new(Run {
        id: Id::from_bytes(load.started_at.timestamp().to_le_bytes()),
        key: None,
        is_inferred: false,
        started_at: load.started_at,
        last_activity_at: get_end_time(load),
        steps: if load.steps.is_empty() { vec![step] } else { build_steps(load, &step) }.into(),
        errors: Box::default(),
        outcome: run_state,
        is_open: false,
    })
}

fn build_daily_summary(loads: &[SimulatedLoad]) -> DailySummary {
    let compute_mean =
        |get_value: fn(&SimulatedLoad) -> f64| (loads.iter().map(get_value).sum::<f64>() / loads.len() as f64) as f32;
    DailySummary {
        start_epoch_seconds: loads[0].started_at.timestamp() as u32,
        success_count: loads.len() as u16,
        failure_count: 0,
        mean_duration_seconds: compute_mean(|load| load.duration_seconds),
        mean_row_count: compute_mean(|load| load.row_count),
        mean_rejected_count: compute_mean(|load| load.rejected_count),
    }
}

pub fn detect_with_etltop(feed: &SimulatedFeed, settings: &Arc<Settings>) -> Detections {
    let runs: Vec<_> = feed.loads.iter().map(build_run).collect();
    let daily_summaries: Arc<[DailySummary]> = feed
        .loads
        .chunk_by(|load, next_load| load.started_at.date_naive() == next_load.started_at.date_naive())
        .map(build_daily_summary)
        .collect();
    let detect_problems = |(run_index, load): (usize, &SimulatedLoad)| {
        let has_steps = !load.steps.is_empty();
        let now = get_end_time(load) + if has_steps { STEP_ASSESSMENT_DELAY } else { TimeDelta::minutes(1) };
        let mut source = SourceSnapshot::new("simulated", "log");
        let first_cached_index = find_first_cached_index(&runs[..=run_index], now, has_steps);
        let process_kind = if has_steps { ProcessKind::Sequence } else { ProcessKind::Files };
        let earlier_summaries = daily_summaries[..daily_summaries
            .partition_point(|summary| summary.get_start_time() < runs[first_cached_index].started_at)]
            .into();
        let process = Process {
            runs: runs[first_cached_index..=run_index].to_vec(),
            summaries: Some(earlier_summaries),
            ..Process::new(Id::from_bytes(FEED_NAME), FEED_NAME.into(), process_kind)
        };
        // `max_interval` exceeds a weekend, but is shorter than the period after a schedule drift.
        let max_interval = Some(feed.period.num_days() * 5 / 4 + if feed.period.num_days() > 0 { 2 } else { 3 });
        let loader = Loader {
            id: Id::from_bytes("loader"),
            source_id: source.id,
            name: FEED_NAME.into(),
            last_load_at: load.last_load_at,
            max_interval,
            added_at: Some(runs[0].started_at),
            ..Loader::default()
        };
        (source.state, source.read_at) = (SourceState::Ok, Some(now));
        source.data.registry = Some(Arc::new(LoaderRegistry { loaders: vec![Arc::new(loader)], table: None }));
        source.data.history =
            Some(Arc::new(RunHistory { processes: [(process.id, Arc::new(process))].into(), ..RunHistory::default() }));
        let snapshot = Snapshot {
            server_name: "simulated".into(),
            clock: Clock { now, zone: Zone::UTC },
            sources: vec![source],
            operational_state: OperationalState::default(),
        };
        // `Overdue` and `Late` are deadline comparisons, not anomaly detections, so they are excluded.
        let problem_kinds = assess_snapshot(snapshot, settings, now).problems.into_iter().map(|problem| problem.kind);
        problem_kinds.filter(|problem_kind| !matches!(problem_kind, ProblemKind::Overdue | ProblemKind::Late)).collect()
    };
    feed.loads.iter().enumerate().map(detect_problems).collect()
}

/// The problem kind to report, whether low values are also anomalies, and the value for a run index.
type MetricDefinition<'a> = (ProblemKind, bool, &'a dyn Fn(usize) -> f64);

/// Reports values more than 3 standard deviations from the mean of the previous 14 days. Requires 3 samples.
pub fn detect_with_z_score(feed: &SimulatedFeed) -> Detections {
    let loads = &feed.loads;
    let get_interval_seconds = |run_index: usize| {
        (loads[run_index].started_at - loads[run_index.saturating_sub(1)].started_at).as_seconds_f64()
    };
    let get_staleness_seconds = |run_index: usize| {
        (get_end_time(&loads[run_index]) - loads[run_index].last_load_at.unwrap_or(loads[0].started_at))
            .as_seconds_f64()
    };
    let metric_definitions: [MetricDefinition; 6] = [
        (ProblemKind::Incomplete, true, &|run_index| loads[run_index].steps.len() as f64),
        (ProblemKind::Slow, false, &|run_index| loads[run_index].duration_seconds),
        (ProblemKind::Volume, true, &|run_index| loads[run_index].row_count),
        (ProblemKind::Rejects, false, &|run_index| {
            loads[run_index].rejected_count / loads[run_index].row_count.max(1.0)
        }),
        (ProblemKind::NoNewData, false, &get_staleness_seconds),
        (ProblemKind::ScheduleDrift, true, &get_interval_seconds),
    ];
    let detect_problems = |run_index: usize| {
        let window_range = loads
            .partition_point(|load| load.started_at < loads[run_index].started_at - TimeDelta::days(14))
            .max(1)..run_index;
        let is_anomaly = |(_, is_two_sided, get_value): &&MetricDefinition| {
            let sample_count = window_range.len() as f64;
            let mean = window_range.clone().map(get_value).sum::<f64>() / sample_count;
            let variance =
                window_range.clone().map(|sample_index| (get_value(sample_index) - mean).powi(2)).sum::<f64>()
                    / (sample_count - 1.0);
            let deviation = get_value(run_index) - mean;
            window_range.len() >= 3 && (if *is_two_sided { deviation.abs() } else { deviation }) > 3.0 * variance.sqrt()
        };
        metric_definitions.iter().filter(is_anomaly).map(|(problem_kind, ..)| *problem_kind).collect()
    };
    (0..loads.len()).map(detect_problems).collect()
}
