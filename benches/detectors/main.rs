//! Scores the detectors on simulated loaders (`docs/triage.md`): `cargo bench --bench detectors [-- SEED...]`.
//! Tune with seeds below 300, so that the default seeds remain a holdout set.
#![allow(clippy::print_stdout)]

mod detectors;
mod random_sampler;
mod simulation;
mod step_simulation;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use etltop::config::{CliOverrides, Config, Settings};
use etltop::domain::{ProblemKind, Time};

use crate::detectors::{Detections, detect_with_etltop, detect_with_z_score};
use crate::simulation::{FaultKind, SimulatedFeed, WARM_UP_DURATION, simulate_feed};

const FILE_LOADER_COUNT: u64 = 1_300;
const STEP_PROCESS_COUNT: u64 = 400;
const HOLDOUT_SEEDS: [u64; 3] = [341, 342, 343];

#[derive(Default)]
struct DetectorScore {
    /// Detected count and injected count for each fault kind.
    fault_counts: BTreeMap<FaultKind, [usize; 2]>,
    false_positive_counts: BTreeMap<ProblemKind, usize>,
    healthy_run_count: usize,
}

impl DetectorScore {
    /// Scores `detections`. A fault counts as detected if its problem kind is reported for any affected run.
    fn record_detections(&mut self, feed: &SimulatedFeed, detections: &Detections) {
        let (mut injected_faults, mut detected_faults) = (BTreeSet::new(), BTreeSet::new());
        for (load, problem_kinds) in feed.loads.iter().zip(detections) {
            if let Some(fault) = load.fault {
                injected_faults.insert(fault);
                detected_faults.extend(problem_kinds.contains(&fault.0.to_problem_kind()).then_some(fault));
            } else if load.started_at - feed.loads[0].started_at > WARM_UP_DURATION {
                self.healthy_run_count += 1;
                for problem_kind in problem_kinds {
                    *self.false_positive_counts.entry(*problem_kind).or_default() += 1;
                }
            }
        }
        for fault in injected_faults {
            let count_pair = self.fault_counts.entry(fault.0).or_default();
            *count_pair = [count_pair[0] + usize::from(detected_faults.contains(&fault)), count_pair[1] + 1];
        }
    }

    fn print_summary(&self, detector_name: &str) {
        let [detected_count, injected_count] = [0, 1]
            .map(|count_index| self.fault_counts.values().map(|count_pair| count_pair[count_index]).sum::<usize>());
        let false_positive_count = self.false_positive_counts.values().sum::<usize>();
        let compute_percentage =
            |subset_count: usize, total_count: usize| 100.0 * subset_count as f64 / total_count as f64;
        println!(
            "{detector_name}: detected {detected_count} of {injected_count} ({:.1}%); {false_positive_count} false positives in {} healthy runs ({:.2} in 1,000); misses plus false positives {}",
            compute_percentage(detected_count, injected_count),
            self.healthy_run_count,
            10.0 * compute_percentage(false_positive_count, self.healthy_run_count),
            injected_count - detected_count + false_positive_count
        );
        let detection_rates =
            self.fault_counts.iter().map(|(fault_kind, [kind_detected_count, kind_injected_count])| {
                format!("{fault_kind:?} {:.1}%", compute_percentage(*kind_detected_count, *kind_injected_count))
            });
        println!(
            "  detected: {}\n  false positives: {:?}",
            detection_rates.collect::<Vec<_>>().join(", "),
            self.false_positive_counts
        );
    }
}

fn main() -> anyhow::Result<()> {
    let requested_seeds: Vec<u64> = std::env::args().filter_map(|argument| argument.parse().ok()).collect();
    let config: Config =
        toml::from_str("[[server]]\nname = 'simulated'\nurl = 'sqlite:unused'\ninterval_unit = 'days'")?;
    let settings = Arc::new(Settings::resolve_server(&config, &CliOverrides::default())?);
    let mut scores: [DetectorScore; 6] = Default::default();
    for seed in if requested_seeds.is_empty() { &HOLDOUT_SEEDS[..] } else { &requested_seeds } {
        let start_time = "2026-01-01T00:00:00Z".parse::<Time>()? + chrono::TimeDelta::days((seed * 37 % 365) as i64);
        for feed_index in 0..FILE_LOADER_COUNT + STEP_PROCESS_COUNT {
            let has_steps = feed_index >= FILE_LOADER_COUNT;
            let feed = simulate_feed(*seed, feed_index, start_time, has_steps);
            for (detector_index, detections) in
                [detect_with_etltop(&feed, &settings), detect_with_z_score(&feed)].iter().enumerate()
            {
                scores[detector_index].record_detections(&feed, detections);
                // A 14-day window has too few samples for a weekly loader, so loaders that run at least
                // daily are also scored separately.
                if feed.period.num_days() <= 1 {
                    scores[2 + detector_index].record_detections(&feed, detections);
                }
                if has_steps {
                    scores[4 + detector_index].record_detections(&feed, detections);
                }
            }
        }
    }
    for (score_pair, subset_name) in scores.chunks(2).zip(["", ", daily or more often", ", processes with steps"]) {
        for (score, detector_name) in score_pair.iter().zip(["etltop", "z-score"]) {
            score.print_summary(&format!("{detector_name}{subset_name}"));
        }
    }
    Ok(())
}
