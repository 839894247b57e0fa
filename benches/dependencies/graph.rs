//! Scores the inferred edges, and measures what the graph adds to an assessment.

use std::sync::Arc;
use std::time::{Duration, Instant};

use etltop::assess::assess_snapshot;
use etltop::config::Settings;
use etltop::domain::Snapshot;

use crate::random_sampler::RandomSampler;
use crate::warehouse::{
    DAY, HISTORY_NIGHTS, SimulatedLoader, build_dependency_config, build_loader, build_settings, build_snapshot,
    format_sla_section, sample_loaders, simulate_history,
};

/// Returns a warehouse `age_seconds` before the end of its last night. `failure_percent` of the runs of that night fail.
fn generate_warehouse(
    seed: u64,
    loader_count: usize,
    age_seconds: i64,
    failure_percent: u32,
) -> (Vec<SimulatedLoader>, Snapshot) {
    let mut sampler = RandomSampler(fastrand::Rng::with_seed(seed));
    let loaders = sample_loaders(&mut sampler, loader_count);
    let (mut runs, now) = (simulate_history(&mut sampler, &loaders), HISTORY_NIGHTS * DAY - age_seconds);
    for last_run in runs.iter_mut().filter_map(|runs| runs.last_mut()) {
        last_run.has_failed = sampler.0.u32(..100) < failure_percent;
    }
    let rows: Vec<_> = runs.iter().enumerate().map(|(index, runs)| build_loader(index, runs, now)).collect();
    (loaders, build_snapshot(&rows, now))
}

pub fn score_inference(seeds: &[u64]) {
    let (mut correct_count, mut inferred_count, mut true_count) = (0, 0, 0);
    for seed in seeds {
        let (loaders, snapshot) = generate_warehouse(*seed, 1_300, 0, 0);
        let now = snapshot.clock.now;
        let assessment = assess_snapshot(snapshot, &build_settings(""), now);
        for (loader, edges) in loaders.iter().zip(&assessment.get_complete_dag().upstream_edges) {
            correct_count += edges.iter().filter(|edge| loader.upstream_indexes.contains(&edge.node_index)).count();
            (inferred_count, true_count) = (inferred_count + edges.len(), true_count + loader.upstream_indexes.len());
        }
    }
    let [precision, recall] = [inferred_count, true_count].map(|count| 100.0 * correct_count as f64 / count as f64);
    println!(
        "Inferred edges: {correct_count} correct of {inferred_count} ({precision:.1}% precision), of {true_count} ({recall:.1}% recall)"
    );
}

/// Returns the median times of an assessment, and of the inference that follows it.
fn time_assessment(snapshot: &Snapshot, settings: &Arc<Settings>) -> [Duration; 2] {
    let measure_once = |_| {
        let started_at = Instant::now();
        let assessment = assess_snapshot(snapshot.clone(), settings, snapshot.clock.now);
        let assessment_duration = started_at.elapsed();
        assessment.get_complete_dag();
        (assessment_duration, started_at.elapsed().saturating_sub(assessment_duration))
    };
    let durations: (Vec<_>, Vec<_>) = (0..21).map(measure_once).unzip();
    <[_; 2]>::from(durations).map(|mut durations| {
        durations.sort_unstable();
        durations[10]
    })
}

/// Measures at 03:00, with 2% of the night's runs failed, every edge declared, and an SLA at the end of each chain.
pub fn measure_graph_cost(seed: u64) {
    for loader_count in [1_300, 6_500, 13_000] {
        let (loaders, snapshot) = generate_warehouse(seed, loader_count, DAY - 3 * 3_600, 2);
        let is_chain_end = |index: &usize| {
            !loaders[*index].upstream_indexes.is_empty()
                && loaders[index + 1..].iter().take(2).all(|loader| !loader.upstream_indexes.contains(index))
        };
        let sla_sections: String = (0..loaders.len())
            .filter(is_chain_end)
            .map(|index| format_sla_section(index, (6 + index as i64 % 3) * 3_600))
            .collect();
        let [base_duration, _] = time_assessment(&snapshot, &build_settings(""));
        let [graph_duration, inference_duration] =
            time_assessment(&snapshot, &build_settings(&(build_dependency_config(&loaders) + &sla_sections)));
        println!(
            "{loader_count} loaders: an assessment takes {base_duration:.1?}, and {graph_duration:.1?} with the graph; inference takes {inference_duration:.1?}"
        );
    }
}
