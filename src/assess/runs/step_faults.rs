//! Finds the runs that lack a step that their process always runs, or the rows that a step always has.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::NaiveDateTime;
use fnv::FnvHashMap;

use super::absence_detection::{Strictness, find_unexpected_absences};
use super::baseline::{MAX_MEDIAN_SAMPLE_COUNT, MIN_ANOMALY_SAMPLE_COUNT, MIN_ROW_COUNT_DIFFERENCE, compute_median};
use crate::domain::{
    BaselineRange, Id, InternedString, Process, ProcessKind, RowCountKind, Run, SampleDays, SampleScope, Step,
    compute_step_id,
};

/// A package has a fixed set of files if at least this fraction of its runs load the same number of files.
const MIN_FIXED_FILE_SET_FRACTION: f64 = 0.9;
/// A process with more empty runs than this is often idle.
const MAX_ISOLATED_EMPTY_RUN_COUNT: usize = 2;

/// The keys of both maps are run indexes, and their values are never empty.
#[derive(Default)]
pub struct StepFaults {
    pub missing_steps: BTreeMap<usize, Vec<InternedString>>,
    /// Each step with its typical row counts. A run with no rows at all is not listed.
    pub empty_steps: BTreeMap<usize, Vec<(InternedString, BaselineRange)>>,
}

/// The steps of one run that loaded.
struct RunOutline {
    run_index: usize,
    local_start_time: NaiveDateTime,
    /// Indexes into `ProcessOutline::step_histories`, in start order.
    step_indexes: Vec<usize>,
    has_run_level_step: bool,
    has_rows: bool,
}

struct StepHistory {
    name: InternedString,
    /// The index into `ProcessOutline::runs` and the row count of each run that has the step, oldest first.
    appearances: Vec<(usize, Option<f64>)>,
}

struct ProcessOutline<'a> {
    process: &'a Process,
    runs: Vec<RunOutline>,
    step_histories: Vec<StepHistory>,
}

/// Returns the loaded row count of `step`. Returns `None` instead of 0 if it deleted or rejected rows.
fn count_step_rows(step: &Step) -> Option<f64> {
    let row_counts = step.get_row_counts();
    let has_other_rows = row_counts.get_count(RowCountKind::Deleted) > Some(0) || row_counts.get_rejected_count() > 0;
    row_counts.get_loaded_count().filter(|row_count| *row_count > 0 || !has_other_rows).map(|count| count as f64)
}

impl<'a> ProcessOutline<'a> {
    fn from_process(process: &'a Process) -> Self {
        let (mut runs, mut step_histories) = (Vec::new(), Vec::<StepHistory>::new());
        let (mut indexes_by_name, mut indexes_by_id) = (FnvHashMap::default(), FnvHashMap::default());
        for (run_index, run) in process.runs.iter().enumerate().filter(|(_, run)| run.has_loaded()) {
            let (steps, mut step_indexes) = (run.steps.get_transient_slice(), Vec::with_capacity(run.steps.len()));
            for step in steps.iter().filter(|step| !step.is_run_level() && !step.is_retried) {
                let step_index = indexes_by_name.get(&step.name).copied().unwrap_or_else(|| {
                    let new_index = *indexes_by_id.entry(compute_step_id(&step.name)).or_insert_with(|| {
                        step_histories.push(StepHistory { name: step.name.clone(), appearances: Vec::new() });
                        step_histories.len() - 1
                    });
                    indexes_by_name.insert(step.name.clone(), new_index);
                    new_index
                });
                let StepHistory { name, appearances } = &mut step_histories[step_index];
                if *name != step.name {
                    name.clone_from(&step.name);
                }
                match appearances.last_mut() {
                    Some((outline_index, row_count)) if *outline_index == runs.len() => {
                        *row_count = row_count.zip(count_step_rows(step)).map(|(left, right)| left + right)
                    }
                    _ => {
                        appearances.push((runs.len(), count_step_rows(step)));
                        step_indexes.push(step_index);
                    }
                }
            }
            if !step_indexes.is_empty() {
                let (local_start_time, has_run_level_step) = (steps[0].get_raw_timestamp(), steps[0].is_run_level());
                let has_rows = steps.iter().any(|step| step.get_row_counts().get_loaded_count() > Some(0));
                runs.push(RunOutline { run_index, local_start_time, step_indexes, has_run_level_step, has_rows });
            }
        }
        Self { process, runs, step_histories }
    }

    /// Returns the evidence needed to report `step_index` as missing from the run at `outline_index`, whose
    /// predecessor has that step. Returns `None` if the absence must not be reported.
    fn get_strictness(&self, step_index: usize, outline_index: usize) -> Option<Strictness> {
        let (run, previous_indexes) = (&self.runs[outline_index], &self.runs[outline_index - 1].step_indexes);
        let mut later_indexes = previous_indexes.iter().skip_while(|index| **index != step_index);
        let is_skipped = later_indexes.any(|index| run.step_indexes.contains(index));
        let is_new_step = |index: &usize| self.step_histories[*index].appearances[0].0 == outline_index;
        let is_renamed = is_skipped && run.step_indexes.iter().any(is_new_step);
        if self.process.has_file_steps() {
            let is_same_size = |other_run: &&RunOutline| other_run.step_indexes.len() == previous_indexes.len();
            let same_size_count = self.runs[..outline_index].iter().filter(is_same_size).count();
            let has_fixed_file_set = same_size_count as f64 >= outline_index as f64 * MIN_FIXED_FILE_SET_FRACTION;
            let is_subset = run.step_indexes.iter().all(|index| previous_indexes.contains(index));
            (has_fixed_file_set && is_subset).then_some(Strictness::Strict)
        } else if is_skipped || run.has_run_level_step {
            // The run reached a later step or logged its own end, so it did not abort.
            (!is_renamed).then_some(Strictness::Strict)
        } else {
            // A run without only its last step may have aborted, or may have skipped a conditional step.
            let unreached_indexes = previous_indexes.iter().rev().take_while(|index| !run.step_indexes.contains(index));
            Some(if unreached_indexes.count() > 1 { Strictness::Tolerant } else { Strictness::Moderate })
        }
    }

    fn add_missing_steps(&self, step_index: usize, faults: &mut StepFaults) {
        let step_history = &self.step_histories[step_index];
        if step_history.appearances.len() == self.runs.len() {
            return;
        }
        let mut observations: Vec<_> = self.runs.iter().map(|run| (run.local_start_time, false)).collect();
        for (outline_index, _) in &step_history.appearances {
            observations[*outline_index].1 = true;
        }
        for absence in find_unexpected_absences(&observations, |index| self.get_strictness(step_index, index)) {
            if !absence.is_accepted {
                for run in &self.runs[absence.range] {
                    faults.missing_steps.entry(run.run_index).or_default().push(step_history.name.clone());
                }
            }
        }
    }

    fn add_empty_steps(&self, step_index: usize, faults: &mut StepFaults) {
        let StepHistory { name, appearances } = &self.step_histories[step_index];
        if appearances.iter().all(|(_, row_count)| *row_count != Some(0.0)) {
            return;
        }
        // A run with no rows at all is evaluated as a whole, so it is not an absence of this step's rows.
        let nonempty_appearances = appearances.iter().filter(|(index, _)| self.runs[*index].has_rows);
        let samples: Vec<_> = nonempty_appearances.filter_map(|(index, count)| Some((*index, (*count)?))).collect();
        let observations: Vec<_> =
            samples.iter().map(|(index, row_count)| (self.runs[*index].local_start_time, *row_count > 0.0)).collect();
        // If the process repeatedly has no input, one of its steps is more likely to have none too.
        let is_often_idle = self.runs.iter().filter(|run| !run.has_rows).count() > MAX_ISOLATED_EMPTY_RUN_COUNT;
        let strictness = if is_often_idle { Strictness::Strict } else { Strictness::Moderate };
        for absence in find_unexpected_absences(&observations, |_| Some(strictness)) {
            let earlier_counts = samples[..absence.range.start].iter().rev().map(|(_, row_count)| *row_count);
            let row_counts = earlier_counts.filter(|row_count| *row_count > 0.0).take(MAX_MEDIAN_SAMPLE_COUNT);
            // A step with few rows has none by chance.
            if compute_median(row_counts.clone()) < Some(MIN_ROW_COUNT_DIFFERENCE) {
                continue;
            }
            let run_count = row_counts.clone().count();
            let baseline = BaselineRange {
                bounds: [row_counts.clone().fold(f64::MAX, f64::min), row_counts.fold(0.0, f64::max)],
                scope: SampleScope::LatestRuns { run_count, days: SampleDays::All, is_same_hour: false },
            };
            if !absence.is_accepted {
                for run_index in samples[absence.range].iter().map(|(index, _)| self.runs[*index].run_index) {
                    faults.empty_steps.entry(run_index).or_default().push((name.clone(), baseline));
                }
            }
        }
    }
}

impl StepFaults {
    fn from_process(process: &Process) -> Self {
        let mut faults = Self::default();
        // An Agent job that succeeds without a step was started at a later step, or followed its own step flow.
        if process.kind == ProcessKind::AgentJob || process.runs.iter().all(|run| run.steps.len() < 2) {
            return faults;
        }
        let outline = ProcessOutline::from_process(process);
        for (step_index, step_history) in outline.step_histories.iter().enumerate() {
            if step_history.appearances.len() >= MIN_ANOMALY_SAMPLE_COUNT {
                outline.add_missing_steps(step_index, &mut faults);
                outline.add_empty_steps(step_index, &mut faults);
            }
        }
        for run_index in faults.missing_steps.keys().copied().collect::<Vec<_>>() {
            faults.exclude_resumed_steps(&process.runs, run_index);
        }
        faults
    }

    /// If the run at `run_index` resumes runs that did not load, removes the steps that those runs completed from
    /// its missing steps. A run that repeats the first completed step of its predecessor does not resume it.
    fn exclude_resumed_steps(&mut self, runs: &[Arc<Run>], run_index: usize) {
        let list_completed_ids = |run: &Run| -> Vec<Id> {
            let completed_steps = run.steps.iter().filter(|step| step.state.has_loaded() && !step.is_run_level());
            completed_steps.map(|step| compute_step_id(&step.name)).collect()
        };
        let mut completed_ids = list_completed_ids(&runs[run_index]);
        for earlier_index in (0..run_index).rev() {
            if runs[earlier_index].has_loaded() && !self.missing_steps.contains_key(&earlier_index) {
                break;
            }
            let earlier_ids = list_completed_ids(&runs[earlier_index]);
            if earlier_ids.first().is_some_and(|first_id| completed_ids.contains(first_id)) {
                break;
            }
            completed_ids.extend(earlier_ids);
        }
        let step_names = self.missing_steps.entry(run_index).or_default();
        step_names.retain(|step_name| !completed_ids.contains(&compute_step_id(step_name)));
        if step_names.is_empty() {
            self.missing_steps.remove(&run_index);
        }
    }
}

impl Process {
    pub(crate) fn get_step_faults(&self) -> &StepFaults {
        let faults = self.step_fault_cache.get_or_compute(|| StepFaults::from_process(self));
        faults.expect("`step_fault_cache` contains only `StepFaults`")
    }

    /// Returns the steps that this process always runs and that the finished run at `run_index` lacks.
    pub fn get_missing_steps(&self, run_index: usize) -> &[InternedString] {
        self.get_step_faults().missing_steps.get(&run_index).map_or(&[], Vec::as_slice)
    }

    /// Returns true if the run at `run_index` loaded its rows and is not incomplete.
    pub fn has_run_loaded(&self, run_index: usize) -> bool {
        self.runs[run_index].has_loaded() && self.get_missing_steps(run_index).is_empty()
    }

    /// Returns the runs before `end_index` that count as loads, newest first.
    pub fn list_loads_before(&self, end_index: usize) -> impl Iterator<Item = &Arc<Run>> {
        (0..end_index).rev().filter(|run_index| self.has_run_loaded(*run_index)).map(|run_index| &self.runs[run_index])
    }

    /// Returns the last three runs that count as loads. Runs can overlap, so the last to start may not end last.
    pub fn list_latest_loads(&self) -> impl Iterator<Item = &Arc<Run>> {
        self.list_loads_before(self.runs.len()).filter(|run| !run.get_row_counts().is_fully_rejected()).take(3)
    }
}
