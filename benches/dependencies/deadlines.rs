//! Scores the warnings about the deadline at the end of a chain, over nights with random faults.

use std::collections::BTreeMap;
use std::sync::Arc;

use etltop::assess::assess_snapshot;
use etltop::config::Settings;

use crate::random_sampler::RandomSampler;
use crate::warehouse::{
    DAY, HISTORY_NIGHTS, SimulatedLoader, SimulatedRun, add_chain, build_dependency_config, build_loader,
    build_settings, build_snapshot, format_sla_section, simulate_history,
};

const DEADLINES_PER_SEED: usize = 20;
const NIGHT_COUNT: i64 = 100;
const POLL_INTERVAL: i64 = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum FaultKind {
    /// The run fails, and an operator restarts it 10 minutes to 5 hours later.
    Failure,
    /// The run starts 30 minutes to 5 hours late.
    LateStart,
    /// The run takes 20 minutes to 4 hours longer.
    SlowRun,
}

/// Appends one night to `runs`. Returns the time of the fault, and the latest start that the deadline allows after it.
fn simulate_night(
    sampler: &mut RandomSampler,
    loaders: &[SimulatedLoader],
    runs: &mut [Vec<SimulatedRun>],
    (night, due_time): (i64, i64),
    fault: Option<(FaultKind, usize)>,
) -> Option<(i64, i64)> {
    let mut fault_times = None;
    for (index, loader) in loaders.iter().enumerate() {
        let (mut start_time, mut duration) =
            (loader.sample_start(sampler, night, runs), loader.sample_duration(sampler));
        if let Some((kind, _)) = fault.filter(|(_, fault_index)| *fault_index == index) {
            let later_loaders = loaders[index + 1..].iter().filter(|loader| !loader.upstream_indexes.is_empty());
            let next_start_limit = due_time - later_loaders.map(|loader| loader.typical_duration).sum::<i64>();
            fault_times = Some(match kind {
                FaultKind::Failure => {
                    let end_time = start_time + sampler.0.i64(1..=duration);
                    runs[index].push(SimulatedRun { start_time, end_time, has_failed: true });
                    start_time = end_time + sampler.0.i64(600..18_000);
                    (end_time, next_start_limit - loader.typical_duration)
                }
                FaultKind::LateStart => {
                    start_time += sampler.0.i64(1_800..18_000);
                    (0, next_start_limit - loader.typical_duration)
                }
                FaultKind::SlowRun => {
                    duration += sampler.0.i64(1_200..14_400);
                    (start_time + loader.typical_duration, next_start_limit)
                }
            });
        }
        runs[index].push(SimulatedRun { start_time, end_time: start_time + duration, has_failed: false });
    }
    fault_times
}

/// Returns the first poll from `start_time` until `end_time` that shows a problem with the deadline.
fn find_first_warning(
    runs: &[Vec<SimulatedRun>],
    settings: &Arc<Settings>,
    start_time: i64,
    end_time: i64,
) -> Option<i64> {
    let mut rows: Vec<_> = runs.iter().enumerate().map(|(index, runs)| build_loader(index, runs, start_time)).collect();
    (start_time..end_time).step_by(POLL_INTERVAL as usize).find(|now| {
        let is_new = |time: i64| (now - POLL_INTERVAL..=*now).contains(&time);
        for (index, runs) in runs
            .iter()
            .enumerate()
            .filter(|(_, runs)| runs.iter().rev().take(2).any(|run| is_new(run.start_time) || is_new(run.end_time)))
        {
            rows[index] = build_loader(index, runs, *now);
        }
        let snapshot = build_snapshot(&rows, *now);
        let clock = snapshot.clock;
        assess_snapshot(snapshot, settings, clock.now).problems.iter().any(|problem| problem.kind.is_sla())
    })
}

pub fn score_deadlines(seeds: &[u64]) {
    // For each fault kind: the missed deadlines that were announced in time, and all that were missed.
    let (mut missed_counts, mut false_warning_counts) = (BTreeMap::<_, [usize; 2]>::new(), Vec::new());
    for seed in seeds.iter().flat_map(|seed| (0..DEADLINES_PER_SEED as u64).map(move |index| seed * 1_000 + index)) {
        let (mut sampler, mut loaders, mut false_warning_count) =
            (RandomSampler(fastrand::Rng::with_seed(seed)), Vec::new(), 0);
        add_chain(&mut sampler, &mut loaders);
        let (mut runs, last_index) = (simulate_history(&mut sampler, &loaders), loaders.len() - 1);
        let mut end_times: Vec<_> = runs[last_index].iter().map(|run| run.end_time % DAY).collect();
        end_times.sort_unstable();
        // The deadline leaves 45 minutes to 3 hours after the typical end.
        let due_time_of_day = (end_times[end_times.len() / 2] + sampler.0.i64(2_700..10_800)) / 60 * 60;
        let settings =
            build_settings(&(build_dependency_config(&loaders) + &format_sla_section(last_index, due_time_of_day)));
        for night in HISTORY_NIGHTS..HISTORY_NIGHTS + NIGHT_COUNT {
            let kind = [FaultKind::Failure, FaultKind::Failure, FaultKind::LateStart, FaultKind::SlowRun]
                [sampler.0.usize(..4)];
            let (fault, due_time) = (
                sampler.sample_bool(0.15).then(|| (kind, sampler.0.usize(..loaders.len()))),
                night * DAY + due_time_of_day,
            );
            let fault_times = simulate_night(&mut sampler, &loaders, &mut runs, (night, due_time), fault);
            let end_time = runs[last_index].last().unwrap().end_time;
            let warned_at = find_first_warning(&runs, &settings, night * DAY, end_time.min(due_time));
            if end_time > due_time {
                let time_limit = fault_times
                    .map_or(due_time, |(fault_time, latest_start)| latest_start.max(fault_time + POLL_INTERVAL));
                let counts = missed_counts.entry(fault.map(|(kind, _)| kind)).or_default();
                *counts = [counts[0] + usize::from(warned_at.is_some_and(|time| time <= time_limit)), counts[1] + 1];
            } else if warned_at.is_some() && fault.is_none_or(|(kind, _)| kind != FaultKind::Failure) {
                // After a failure, the deadline held only because of the restart that the warning asked for.
                false_warning_count += 1;
            }
        }
        false_warning_counts.push(false_warning_count);
    }
    let [announced_count, missed_count] =
        [0, 1].map(|index| missed_counts.values().map(|counts| counts[index]).sum::<usize>());
    println!(
        "Missed deadlines: {announced_count} of {missed_count} announced in time ({:.1}%); by fault: {missed_counts:?}\n\
         False warnings in {NIGHT_COUNT} nights: {:.2} for the mean deadline, and {} for the worst of {}",
        100.0 * announced_count as f64 / missed_count as f64,
        false_warning_counts.iter().sum::<usize>() as f64 / false_warning_counts.len() as f64,
        false_warning_counts.iter().max().unwrap(),
        false_warning_counts.len()
    );
}
