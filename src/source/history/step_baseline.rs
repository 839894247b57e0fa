//! Decides whether the runs before the window are needed to tell a missing step from a conditional one.

use std::collections::BTreeSet;

use chrono::TimeDelta;

use crate::domain::{Id, Run, Step, Time, compute_step_id};

/// A process with more loads than this in the window has its baseline there.
const MAX_SPARSE_RUNS: usize = 40;
/// So has one with this many loads and more than `MAX_SPARSE_ROWS` rows.
const MIN_SUFFICIENT_RUNS: usize = 14;
const MAX_SPARSE_ROWS: usize = 1_500;
/// Until this long after its last step, a run with no end marker may be between two steps. It is shorter than the
/// pause after which such a run is reported as incomplete.
const STEP_PAUSE: TimeDelta = TimeDelta::minutes(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StepBaselineState {
    Unchecked,
    Unnecessary,
    RequiredAt(Time),
    Requested,
}

/// The ID of each step of a run, and whether the step has no rows.
type StepSet = BTreeSet<(Id, bool)>;

fn is_empty_step(step: &Step) -> bool {
    step.get_row_counts().get_loaded_count() == Some(0)
}

fn build_step_set(steps: &[Step]) -> StepSet {
    steps.iter().map(|step| (compute_step_id(&step.name), is_empty_step(step))).collect()
}

impl StepBaselineState {
    /// `runs` are the complete cached runs of the process `process_name`, oldest first. The last `window_run_count` are in
    /// the window.
    pub fn from_runs(process_name: &str, runs: &[&Run], window_run_count: usize) -> Self {
        let window_loads = runs.iter().rev().take(window_run_count).filter(|run| run.has_loaded());
        let (load_count, row_count) =
            (window_loads.clone().count(), window_loads.map(|run| run.steps.len()).sum::<usize>());
        if load_count > MAX_SPARSE_RUNS
            || load_count >= MIN_SUFFICIENT_RUNS && row_count > MAX_SPARSE_ROWS
            || runs.iter().all(|run| run.steps.len() < 2)
        {
            return Self::Unnecessary;
        }
        let finished_runs: Vec<_> = runs.iter().filter(|run| !run.is_open).collect();
        let Some((first_run, later_runs)) = finished_runs.split_first() else { return Self::Unnecessary };
        let first_steps = first_run.steps.get_transient_slice();
        let first_step_set = build_step_set(&first_steps);
        for (index, run) in later_runs.iter().enumerate() {
            let steps = run.steps.get_transient_slice();
            let is_same_step =
                |(left, right): (&Step, &Step)| left.name == right.name && is_empty_step(left) == is_empty_step(right);
            if steps.len() == first_steps.len() && steps.iter().zip(&*first_steps).all(is_same_step) {
                continue;
            }
            let step_set = build_step_set(&steps);
            if step_set != first_step_set {
                let has_end_marker = steps[0].is_run_level() || *steps[0].name == *process_name;
                let may_continue =
                    index + 1 == later_runs.len() && !has_end_marker && step_set.is_subset(&first_step_set);
                return Self::RequiredAt(if may_continue { run.last_activity_at + STEP_PAUSE } else { Time::MIN_UTC });
            }
        }
        Self::Unnecessary
    }
}
