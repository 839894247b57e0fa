//! Generates loaders in chains, with decoys, and converts their runs to a snapshot.

use std::fmt::Write;
use std::sync::Arc;

use chrono::TimeDelta;
use etltop::config::{CliOverrides, Config, Settings};
use etltop::domain::{
    Clock, DailySummary, Id, Loader, LoaderRegistry, OperationalState, Process, ProcessKind, RowCounts, Run,
    RunHistory, RunState, Snapshot, SourceSnapshot, SourceState, Step, Time, Zone,
};

use crate::random_sampler::RandomSampler;

pub const CHAIN_DEPTH: usize = 8;
pub const DAY: i64 = 86_400;
pub const HISTORY_NIGHTS: i64 = 30;
/// Earlier runs are daily summaries, as in a real source.
const CACHED_NIGHTS: i64 = 8;

/// All times are in seconds, and times of day are after midnight.
pub struct SimulatedLoader {
    pub upstream_indexes: Vec<usize>,
    /// The earliest start. A loader with an upstream loader starts `lag` after the last of them.
    scheduled_time: i64,
    /// The range of the delay of a start: that of a scheduler, of a poller or of a vendor's file.
    max_delay: i64,
    lag: i64,
    pub typical_duration: i64,
    duration_spread: f64,
}

#[derive(Clone, Copy, PartialEq)]
pub struct SimulatedRun {
    pub start_time: i64,
    pub end_time: i64,
    pub has_failed: bool,
}

impl SimulatedLoader {
    fn sample_loader(
        sampler: &mut RandomSampler,
        upstream_indexes: Vec<usize>,
        scheduled_time: i64,
        max_delay: i64,
    ) -> Self {
        let lag = if upstream_indexes.is_empty() { 0 } else { sampler.0.i64(0..60) };
        let (typical_duration, duration_spread) =
            (sampler.sample_log_uniform(60.0, 1_800.0) as i64, 0.05 + 0.2 * sampler.0.f64());
        Self { upstream_indexes, scheduled_time, max_delay, lag, typical_duration, duration_spread }
    }

    pub fn sample_duration(&self, sampler: &mut RandomSampler) -> i64 {
        let deviation: f64 = (0..12).map(|_| sampler.0.f64()).sum::<f64>() - 6.0;
        (self.typical_duration as f64 * (deviation * self.duration_spread).exp()) as i64
    }

    /// Returns the start in `night`, given the latest `runs` of all loaders.
    pub fn sample_start(&self, sampler: &mut RandomSampler, night: i64, runs: &[Vec<SimulatedRun>]) -> i64 {
        let end_times = self.upstream_indexes.iter().map(|index| runs[*index].last().unwrap().end_time);
        end_times.fold(night * DAY + self.scheduled_time, Ord::max) + self.lag + sampler.0.i64(0..=self.max_delay)
    }
}

/// Appends a chain. A quarter of its loaders have a second input, which has a schedule of its own.
pub fn add_chain(sampler: &mut RandomSampler, loaders: &mut Vec<SimulatedLoader>) {
    let (scheduled_time, max_delay) = (sampler.0.i64(1..16) * 900, [2, 2, 1_800][sampler.0.usize(..3)]);
    let (mut expected_end, trigger_delay) = (scheduled_time + max_delay / 2, [2, 2, 60][sampler.0.usize(..3)]);
    loaders.push(SimulatedLoader::sample_loader(sampler, Vec::new(), scheduled_time, max_delay));
    for _ in 1..CHAIN_DEPTH {
        let mut upstream_indexes = vec![loaders.len() - 1];
        expected_end += loaders[loaders.len() - 1].typical_duration;
        if sampler.sample_bool(0.25) {
            let mut input = SimulatedLoader::sample_loader(sampler, Vec::new(), 0, 1_200);
            input.scheduled_time = (expected_end - input.typical_duration - sampler.0.i64(300..1_500)).max(0);
            upstream_indexes.push(loaders.len());
            loaders.push(input);
        }
        loaders.push(SimulatedLoader::sample_loader(sampler, upstream_indexes, 0, trigger_delay));
    }
}

/// Generates chains for 60% of `loader_count`. The others are decoys: series on fixed schedules that follow each other
/// closely, and loads of files that arrive at varying times.
pub fn sample_loaders(sampler: &mut RandomSampler, loader_count: usize) -> Vec<SimulatedLoader> {
    let mut loaders = Vec::new();
    while loaders.len() < loader_count * 6 / 10 {
        add_chain(sampler, &mut loaders);
    }
    while loaders.len() < loader_count {
        let (mut scheduled_time, max_delay) = (sampler.0.i64(0..20) * 900, [2, 2, 30, 1_800][sampler.0.usize(..4)]);
        for _ in 0..4 {
            let loader = SimulatedLoader::sample_loader(sampler, Vec::new(), scheduled_time, max_delay);
            scheduled_time += (loader.typical_duration * 3 / 2 / 60 + 1) * 60;
            loaders.push(loader);
        }
    }
    loaders
}

/// Returns the runs of each loader in `HISTORY_NIGHTS` nights. One run in 50 is started by hand, up to an hour late.
pub fn simulate_history(sampler: &mut RandomSampler, loaders: &[SimulatedLoader]) -> Vec<Vec<SimulatedRun>> {
    let mut runs = vec![Vec::new(); loaders.len()];
    for night in 0..HISTORY_NIGHTS {
        for (index, loader) in loaders.iter().enumerate() {
            let manual_delay = if sampler.sample_bool(0.02) { sampler.0.i64(0..3_600) } else { 0 };
            let start_time = loader.sample_start(sampler, night, &runs) + manual_delay;
            runs[index].push(SimulatedRun {
                start_time,
                end_time: start_time + loader.sample_duration(sampler),
                has_failed: false,
            });
        }
    }
    runs
}

pub fn to_time(seconds: i64) -> Time {
    "2026-03-01T00:00:00Z".parse::<Time>().unwrap() + TimeDelta::seconds(seconds)
}

pub fn format_name(index: usize) -> String {
    format!("Load {index:05}")
}

pub fn build_dependency_config(loaders: &[SimulatedLoader]) -> String {
    let mut config_text = String::new();
    for (index, loader) in loaders.iter().enumerate().filter(|(_, loader)| !loader.upstream_indexes.is_empty()) {
        // One rule in ten uses a wildcard.
        let upstream_names = Vec::from_iter(
            loader
                .upstream_indexes
                .iter()
                .map(|upstream| format_name(*upstream) + if index % 10 == 0 { "*" } else { "" }),
        );
        writeln!(config_text, "[[dependency]]\nmatch = '{}'\nupstream = {upstream_names:?}", format_name(index))
            .unwrap();
    }
    config_text
}

pub fn format_sla_section(index: usize, due_time: i64) -> String {
    format!("[[sla]]\nmatch = '{}'\ndue = '{} {} * * *'\n", format_name(index), due_time / 60 % 60, due_time / 3_600)
}

pub fn build_settings(config_sections: &str) -> Arc<Settings> {
    let config: Config = toml::from_str(&format!(
        "[[server]]\nname = 'simulated'\nurl = 'sqlite:unused'\ninterval_unit = 'days'\n{config_sections}"
    ))
    .unwrap();
    Arc::new(Settings::resolve_server(&config, &CliOverrides::default()).unwrap())
}

/// Returns the process of the loader at `index`, and its row in the loader table, as they are at `now`.
pub fn build_loader(index: usize, runs: &[SimulatedRun], now: i64) -> (Arc<Process>, Arc<Loader>) {
    let (name, runs) = (format_name(index), &runs[..runs.partition_point(|run| run.start_time <= now)]);
    let (summarized_runs, cached_runs) =
        runs.split_at(runs.partition_point(|run| run.start_time < now - CACHED_NIGHTS * DAY));
    let build_run = |run: &SimulatedRun| {
        let (started_at, ended_at) = (to_time(run.start_time), (run.end_time <= now).then(|| to_time(run.end_time)));
        let state =
            ended_at.map_or(RunState::Running, |_| if run.has_failed { RunState::Failed } else { RunState::Succeeded });
        let step = Step {
            name: "Load".into(),
            object: None,
            utc_offset_seconds: 0,
            started_at,
            logged_end_time: ended_at,
            logged_counts: RowCounts::UNKNOWN,
            logged_state: state,
            state,
            is_retried: false,
        };
        Arc::new(Run {
            id: Id::from_bytes(run.start_time.to_le_bytes()),
            key: None,
            is_inferred: false,
            started_at,
            last_activity_at: ended_at.unwrap_or(started_at),
            steps: vec![step].into(),
            errors: Box::default(),
            outcome: ended_at.map_or(RunState::Unknown, |_| state),
            is_open: ended_at.is_none(),
        })
    };
    let build_summary = |run: &SimulatedRun| DailySummary {
        start_epoch_seconds: to_time(run.start_time).timestamp() as u32,
        success_count: 1,
        failure_count: 0,
        mean_duration_seconds: (run.end_time - run.start_time) as f32,
        mean_row_count: -1.0,
        mean_rejected_count: -1.0,
    };
    let process = Process {
        runs: cached_runs.iter().map(build_run).collect(),
        summaries: Some(summarized_runs.iter().filter(|run| !run.has_failed).map(build_summary).collect()),
        ..Process::new(Id::from_name(&name), name.as_str().into(), ProcessKind::Tasks)
    };
    let last_load_at = runs.iter().rfind(|run| !run.has_failed && run.end_time <= now).map(|run| to_time(run.end_time));
    let (id, source_id) = (Id::from_bytes(index.to_le_bytes()), SourceSnapshot::new("simulated", "log").id);
    (
        Arc::new(process),
        Arc::new(Loader { id, source_id, name, last_load_at, max_interval: Some(2), ..Loader::default() }),
    )
}

pub fn build_snapshot(loaders: &[(Arc<Process>, Arc<Loader>)], now: i64) -> Snapshot {
    let mut source = SourceSnapshot::new("simulated", "log");
    (source.state, source.read_at) = (SourceState::Ok, Some(to_time(now)));
    let processes = loaders.iter().map(|(process, _)| (process.id, process.clone())).collect();
    source.data.history = Some(Arc::new(RunHistory { processes, ..RunHistory::default() }));
    source.data.registry = Some(Arc::new(LoaderRegistry {
        loaders: loaders.iter().map(|(_, loader)| loader.clone()).collect(),
        table: None,
    }));
    Snapshot {
        server_name: "simulated".into(),
        clock: Clock { now: to_time(now), zone: Zone::UTC },
        sources: vec![source],
        operational_state: OperationalState::default(),
    }
}
