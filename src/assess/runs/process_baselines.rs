//! Baselines of a process, computed from its earlier runs and cached until the process changes.

use std::borrow::Cow;

use chrono::TimeDelta;

use super::absence_detection::{Strictness, find_unexpected_absences};
use super::baseline::{Baseline, DataPoint, MAX_MEDIAN_SAMPLE_COUNT, compute_median};
use super::run_sample::{RunSample, count_loaded_rows};
use super::run_view::{ProcessView, RunView, compute_median_duration};
use crate::assess::loaders::{ScheduleDrift, detect_drift_in_samples};
use crate::domain::{Run, RunState, Time};

const MAX_HIGH_FREQUENCY_GAP: TimeDelta = TimeDelta::hours(12);

pub struct ProcessBaselines {
    /// The duration baseline for the latest run.
    pub duration_baseline: Option<Baseline>,
    pub volume_status: Option<VolumeStatus>,
    pub reject_rate_baseline: Option<Baseline>,
    pub schedule_drift: Option<ScheduleDrift>,
    /// The median time between the starts of consecutive runs.
    pub typical_gap: Option<TimeDelta>,
    /// Until this time, the latest run may be between two steps and not finished.
    pub pause_deadline: Option<Time>,
    pub has_open_runs: bool,
    pub has_errors: bool,
    /// True if every run has ended without errors, rejects or missing steps.
    pub has_only_successful_runs: bool,
}

/// The row count of the latest run that loaded, and its baseline.
pub struct VolumeStatus {
    pub run_index: usize,
    pub row_count: Option<f64>,
    pub baseline: Baseline,
    /// The number of consecutive empty runs up to and including this run.
    pub empty_run_count: usize,
    pub is_unexpectedly_empty: bool,
}

impl ProcessView {
    /// Returns the daily summaries that precede the cached runs, then the runs before `end_index`, oldest first.
    pub fn list_samples(&self, end_index: usize) -> Vec<RunSample> {
        let process = &self.process;
        let to_optional_value = |value: f32| (value >= 0.0).then_some(f64::from(value));
        let first_date = self.zone.to_local_time(process.runs[0].started_at).date();
        // The server cannot aggregate by run if run IDs are reused.
        let is_summable = !process.runs.iter().any(|run| run.is_inferred && (run.key.is_some() || run.steps.len() > 1));
        let summaries = process.summaries.as_deref().filter(|_| is_summable).unwrap_or_default();
        let summary_count =
            summaries.partition_point(|summary| self.zone.to_local_time(summary.get_start_time()).date() < first_date);
        let daily_samples = summaries[..summary_count].iter().map(|summary| RunSample {
            started_at: summary.get_start_time(),
            success_count: summary.success_count.into(),
            failure_count: summary.failure_count.into(),
            duration_seconds: to_optional_value(summary.mean_duration_seconds),
            row_count: to_optional_value(summary.mean_row_count),
            rejected_count: to_optional_value(summary.mean_rejected_count),
            is_daily_summary: true,
        });
        daily_samples.chain((0..end_index).map(|run_index| RunSample::from_run(process, run_index))).collect()
    }

    fn compute_baseline(
        &self,
        earlier_samples: &[RunSample],
        started_at: Time,
        get_metric: impl Fn(&RunSample) -> Option<f64>,
    ) -> Option<Baseline> {
        let to_point = |sample: &RunSample| Some((self.zone.to_local_time(sample.started_at), get_metric(sample)?));
        let to_points = |samples: &[RunSample]| samples.iter().filter_map(to_point).collect::<Vec<DataPoint>>();
        let local_start_time = self.zone.to_local_time(started_at);
        let (daily_samples, run_samples) =
            earlier_samples.split_at(earlier_samples.partition_point(|sample| sample.is_daily_summary));
        let gaps = run_samples
            .array_windows()
            .map(|[earlier_sample, later_sample]| later_sample.started_at - earlier_sample.started_at);
        let median_gap_seconds = compute_median(gaps.map(TimeDelta::as_seconds_f64));
        if run_samples.len() > 12 && median_gap_seconds < Some(MAX_HIGH_FREQUENCY_GAP.as_seconds_f64()) {
            return Baseline::from_history(&to_points(run_samples), &to_points(daily_samples), local_start_time);
        }
        let all_points = to_points(earlier_samples);
        Baseline::from_history(&all_points, &all_points, local_start_time)
    }

    /// Computes the duration baseline for `run`. Empty runs are fast, so they are excluded unless `run` is
    /// empty too.
    fn compute_duration_baseline(&self, earlier_samples: &[RunSample], run: &Run) -> Option<Baseline> {
        let has_rows = !(run.has_loaded() && count_loaded_rows(run.get_row_counts()) == Some(0.0))
            && earlier_samples.iter().any(|sample| sample.row_count > Some(0.0));
        self.compute_baseline(earlier_samples, run.started_at, |sample| {
            sample.duration_seconds.filter(|_| !has_rows || sample.row_count != Some(0.0))
        })
    }

    /// Returns `samples` without the consecutive empty runs that were a fault, which would otherwise mask the next such fault.
    fn remove_faulty_empty_runs<'a>(&self, samples: &'a [RunSample]) -> Cow<'a, [RunSample]> {
        let mut baseline_samples = Cow::Borrowed(samples);
        if samples.iter().any(|sample| sample.row_count == Some(0.0)) {
            let samples = baseline_samples.to_mut();
            let counted_indexes =
                Vec::from_iter((0..samples.len()).filter(|index| samples[*index].row_count.is_some()));
            let to_observation = |index: &usize| {
                (self.zone.to_local_time(samples[*index].started_at), samples[*index].row_count > Some(0.0))
            };
            let observations = Vec::from_iter(counted_indexes.iter().map(to_observation));
            let absences = find_unexpected_absences(&observations, |_| Some(Strictness::Moderate));
            for absence in absences.into_iter().filter(|absence| !absence.is_accepted && absence.range.len() > 1) {
                // Empty runs occur by chance, unless many runs before them had rows.
                let earlier_counts =
                    samples[..counted_indexes[absence.range.start]].iter().rev().filter_map(|sample| sample.row_count);
                if earlier_counts.take_while(|row_count| *row_count > 0.0).count() < MAX_MEDIAN_SAMPLE_COUNT {
                    continue;
                }
                counted_indexes[absence.range].iter().for_each(|index| samples[*index].row_count = None);
            }
        }
        baseline_samples
    }

    /// Computes the volume status of the run at `run_index`, which is the last of `samples`.
    fn compute_volume_status(&self, run_index: usize, samples: &[RunSample]) -> Option<VolumeStatus> {
        let successful_samples = samples.iter().rev().filter(|sample| sample.success_count > 0);
        let empty_run_count = successful_samples.take_while(|sample| sample.row_count == Some(0.0)).count();
        // Exclude the trailing empty runs, which would otherwise become the baseline.
        let end_index = match empty_run_count {
            0 => samples.len() - 1,
            _ => samples.iter().rposition(|sample| sample.row_count > Some(0.0)).map_or(0, |index| index + 1),
        };
        let baseline_samples = self.remove_faulty_empty_runs(&samples[..end_index]);
        let compute_baseline_at =
            |started_at| self.compute_baseline(&baseline_samples, started_at, |sample| sample.row_count);
        let mut baseline = compute_baseline_at(self.process.runs[run_index].started_at)?;
        let mut is_unexpectedly_empty = empty_run_count > 0 && baseline.is_empty_sequence_anomalous(empty_run_count);
        // An expected empty run, such as one on a weekend, does not end an anomalous sequence.
        if empty_run_count > 1
            && !is_unexpectedly_empty
            && let Some(first_sample) = samples[end_index..].iter().find(|sample| sample.row_count == Some(0.0))
            && let Some(first_baseline) = compute_baseline_at(first_sample.started_at)
            && first_baseline.is_empty_sequence_anomalous(1)
        {
            (baseline, is_unexpectedly_empty) = (first_baseline, true);
        }
        let row_count = samples.last()?.row_count;
        Some(VolumeStatus { run_index, row_count, baseline, empty_run_count, is_unexpectedly_empty })
    }

    pub(crate) fn get_baselines(&self) -> Option<&ProcessBaselines> {
        self.process.cache.get_or_compute(|| {
            let runs = &self.process.runs;
            let samples = self.list_samples(runs.len());
            let get_samples_before = |run_index: usize| &samples[..samples.len() - (runs.len() - run_index)];
            let (earlier_samples, latest_run) = (get_samples_before(runs.len() - 1), &runs[runs.len() - 1]);
            let last_success_index = (0..runs.len()).rfind(|run_index| self.process.has_run_loaded(*run_index));
            let volume_status = last_success_index
                .and_then(|run_index| self.compute_volume_status(run_index, get_samples_before(run_index + 1)));
            let compute_reject_baseline =
                || self.compute_baseline(earlier_samples, latest_run.started_at, RunSample::compute_reject_ppm);
            let has_rejects = runs.iter().any(|run| run.outcome == RunState::Rejects);
            let gaps = runs
                .array_windows()
                .rev()
                .take(20)
                .map(|[earlier_run, later_run]| later_run.started_at - earlier_run.started_at);
            ProcessBaselines {
                duration_baseline: self.compute_duration_baseline(earlier_samples, latest_run),
                reject_rate_baseline: has_rejects.then(compute_reject_baseline).flatten(),
                schedule_drift: detect_drift_in_samples(&samples),
                typical_gap: compute_median_duration(gaps),
                pause_deadline: self.compute_pause_deadline(),
                has_errors: runs.iter().any(|run| !run.errors.is_empty()),
                has_open_runs: runs.iter().any(|run| run.is_open),
                has_only_successful_runs: runs.iter().all(|run| run.is_successful())
                    && self.process.get_step_faults().missing_steps.is_empty(),
                volume_status,
            }
        })
    }
}

impl RunView {
    /// Returns true if the run has no rows although its process usually has some.
    pub(crate) fn is_unexpectedly_empty(&self) -> bool {
        let (process_view, run_index) = (&self.process_view, self.run_index);
        if count_loaded_rows(self.get_run().get_row_counts()) != Some(0.0) {
            return false;
        }
        match process_view.get_baselines().and_then(|baselines| baselines.volume_status.as_ref()) {
            Some(status) if run_index + status.empty_run_count > status.run_index => status.is_unexpectedly_empty,
            _ => process_view
                .compute_volume_status(run_index, &process_view.list_samples(run_index + 1))
                .is_some_and(|status| status.is_unexpectedly_empty),
        }
    }

    /// Returns the duration baseline, computed only from the runs before this one.
    pub fn get_duration_baseline(&self) -> Option<Cow<'_, Baseline>> {
        let process_view = &self.process_view;
        match process_view.get_baselines().filter(|_| self.run_index + 1 == process_view.process.runs.len()) {
            Some(baselines) => baselines.duration_baseline.as_ref().map(Cow::Borrowed),
            None => process_view
                .compute_duration_baseline(&process_view.list_samples(self.run_index), self.get_run())
                .map(Cow::Owned),
        }
    }
}
