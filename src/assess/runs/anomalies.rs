//! Detects anomalies in successful runs: long duration, abnormal row count, or no new data.

use chrono::TimeDelta;

use super::baseline::{Baseline, MIN_ROW_COUNT_DIFFERENCE, compute_median};
use super::process_baselines::VolumeStatus;
use super::run_sample::count_loaded_rows;
use super::run_view::{ProcessView, RunView};
use crate::assess::assessment::Assessment;
use crate::assess::loaders::{IncrementStatus, LoaderStatus};
use crate::domain::{
    Id, IncrementMethod, InternedString, Occurrence, Problem, ProblemDetail, ProblemKind, RunState, Severity, Step,
    SubjectRef, Time, compute_step_id,
};

const SLOW_RUN_FACTOR: f64 = 2.0;
const SLOW_RUN_MARGIN: TimeDelta = TimeDelta::minutes(5);
/// The duration for which a slow run is reported after it ends.
const SLOW_RUN_EXPIRY: TimeDelta = TimeDelta::days(1);
const VOLUME_FACTOR: f64 = 3.0;
const REJECTS_FACTOR: f64 = 3.0;

/// Caps the accepted reject percentage, so that a persistent error does not become the baseline.
const MAX_BASELINE_REJECT_PERCENT: f64 = 5.0;
const NEGLIGIBLE_REJECT_PERCENT: f64 = 1.0;
const MIN_STALLED_RUN_COUNT: usize = 3;

impl RunView {
    pub fn is_slow(&self) -> bool {
        let is_eligible = self.process_view.process.summaries.is_some()
            && (self.state == RunState::Running || self.state.has_loaded());
        let Some(duration) = self.get_duration().filter(|duration| is_eligible && *duration > SLOW_RUN_MARGIN) else {
            return false;
        };
        let exceeds_baseline = |baseline: &Baseline| {
            baseline.is_high_outlier(duration.as_seconds_f64(), SLOW_RUN_FACTOR)
                && duration.as_seconds_f64() - baseline.median > SLOW_RUN_MARGIN.as_seconds_f64()
        };
        self.get_duration_baseline().is_some_and(|baseline| exceeds_baseline(&baseline))
    }

    /// Returns true if the reject percentages of `step` and of this run are within their baselines.
    pub(crate) fn has_typical_rejects(&self, step: &Step) -> bool {
        if step.get_row_counts().is_fully_rejected() {
            return false;
        }
        let run_reject_percent = self.get_run().get_row_counts().compute_rejected_percent();
        let file_reject_percent = step.get_row_counts().compute_rejected_percent();
        // One file may consistently have a higher reject percentage than its run.
        let matches_file_baseline = || {
            let name_stem = step.get_name_stem();
            let earlier_steps = self.list_baseline_runs().flat_map(|run| &run.steps);
            let matching_steps = earlier_steps.filter(|earlier_step| earlier_step.get_name_stem() == name_stem);
            compute_median(matching_steps.map(|earlier_step| earlier_step.get_row_counts().compute_rejected_percent()))
                .is_some_and(|median_percent| file_reject_percent <= median_percent * REJECTS_FACTOR)
        };
        let Some(baseline) = self.process_view.get_reject_baseline() else {
            // A new process has too few runs for a baseline. Accept up to `NEGLIGIBLE_REJECT_PERCENT` if the
            // file's reject percentage matches the earlier runs.
            return run_reject_percent <= NEGLIGIBLE_REJECT_PERCENT && matches_file_baseline();
        };
        let is_typical = |percent: f64| {
            percent <= MAX_BASELINE_REJECT_PERCENT
                && !baseline.is_typically_zero()
                && percent * 1e4 <= baseline.median * baseline.compute_tolerance(REJECTS_FACTOR)
        };
        is_typical(run_reject_percent) && (is_typical(file_reject_percent) || matches_file_baseline())
    }

    fn find_slow_run_problem(&self) -> Option<Problem> {
        let (run, is_running) = (self.get_run(), self.state == RunState::Running);
        let is_expired = !is_running && self.process_view.as_of - run.last_activity_at >= SLOW_RUN_EXPIRY;
        if is_expired || !self.is_slow() {
            return None;
        }
        let (baseline, duration) = (self.get_duration_baseline()?, self.get_duration()?);
        let step_index_and_delay = self.find_most_delayed_step().filter(|_| run.steps.len() > 1);
        let delayed_step = step_index_and_delay.map(|(step_index, delay)| (run.steps[step_index].name.clone(), delay));
        let cause_id = delayed_step.as_ref().map_or_default(|(step_name, _)| compute_step_id(step_name));
        let detail = ProblemDetail::SlowRun { duration, is_running, baseline: baseline.range, delayed_step };
        let started_at = run.started_at + TimeDelta::seconds(baseline.median as i64);
        let process_name = &self.process_view.process.name;
        Some(Problem {
            occurrences: vec![Occurrence::from_run(run, cause_id)],
            ..Problem::new(ProblemKind::Slow, self.get_subject_ref(), process_name, Some(started_at), detail)
        })
    }
}

impl ProcessView {
    /// Builds the problem for `run_views`, which is sorted newest first. `build_occurrences` is called for each.
    fn build_volume_problem(
        &self,
        run_views: &[RunView],
        detail: ProblemDetail,
        build_occurrences: impl Fn(&RunView) -> Vec<Occurrence>,
    ) -> Option<Problem> {
        let (subject_ref, started_at) =
            (run_views.first()?.get_subject_ref(), run_views.last()?.get_run().last_activity_at);
        let is_empty = matches!(detail, ProblemDetail::AbnormalVolume { row_count: 0, .. });
        Some(Problem {
            severity: if is_empty { Severity::Critical } else { Severity::Warning },
            occurrences: run_views.iter().flat_map(build_occurrences).collect(),
            ..Problem::new(ProblemKind::Volume, subject_ref, &self.process.name, Some(started_at), detail)
        })
    }

    fn list_loaded_runs(&self) -> impl Iterator<Item = RunView> {
        self.list_runs().filter(|run_view| run_view.state.has_loaded())
    }

    fn find_empty_step_problem(&self) -> Option<Problem> {
        self.process.get_step_faults().empty_steps.first_key_value()?;
        // A run with no rows at all does not show that the step has rows again.
        let loaded_runs = self
            .list_loaded_runs()
            .filter(|run_view| count_loaded_rows(run_view.get_run().get_row_counts()) != Some(0.0));
        let run_views: Vec<_> = loaded_runs.take_while(|run_view| !run_view.get_empty_steps().is_empty()).collect();
        let empty_steps = run_views.first()?.get_empty_steps();
        let (first_name, baseline) = &empty_steps[0];
        let has_same_fault =
            |run_view: &&RunView| run_view.get_empty_steps().iter().any(|(name, _)| name == first_name);
        let detail = ProblemDetail::AbnormalVolume {
            row_count: 0,
            empty_run_count: run_views.iter().take_while(has_same_fault).count(),
            baseline: *baseline,
            step_names: empty_steps.iter().map(|(name, _)| name.clone()).collect(),
        };
        self.build_volume_problem(&run_views, detail, |run_view| {
            let build_occurrence = |(name, _): &(InternedString, _)| {
                Occurrence::from_run(run_view.get_run(), compute_step_id(name))
                    .with_required_steps([compute_step_id(name)])
            };
            run_view.get_empty_steps().iter().map(build_occurrence).collect()
        })
    }

    fn find_run_volume_problem(&self) -> Option<Problem> {
        let &VolumeStatus { run_index, row_count, ref baseline, empty_run_count, is_unexpectedly_empty } =
            self.process.summaries.as_ref().and(self.get_baselines())?.volume_status.as_ref()?;
        // A median below 1 indicates a polling process, for which any row count is expected.
        let row_count = row_count.filter(|_| baseline.median >= 1.0)?;
        let is_significant = row_count > 0.0 && (row_count - baseline.median).abs() >= MIN_ROW_COUNT_DIFFERENCE;
        let cause = if is_unexpectedly_empty {
            "empty"
        } else if is_significant && baseline.is_high_outlier(row_count, VOLUME_FACTOR) {
            "high"
        } else if is_significant && baseline.is_low_outlier(row_count, VOLUME_FACTOR) {
            "low"
        } else {
            return None;
        };
        // A run that is between two steps has a partial row count. If every row was rejected, the `rejects` problem
        // explains the row count.
        let run_view = self.get_run(run_index);
        if !run_view.state.has_loaded() || run_view.get_run().get_row_counts().is_fully_rejected() {
            return None;
        }
        let run_views: Vec<_> = self.list_loaded_runs().take(empty_run_count.max(1)).collect();
        let detail = ProblemDetail::AbnormalVolume {
            row_count: row_count as i64,
            empty_run_count,
            baseline: baseline.range,
            step_names: Vec::new(),
        };
        self.build_volume_problem(&run_views, detail, |run_view| {
            vec![Occurrence::from_run(run_view.get_run(), Id::from_bytes(cause))]
        })
    }

    pub(crate) fn find_anomaly_problems(&self) -> impl Iterator<Item = Problem> {
        let active_run_problem = self.list_active_runs().find_map(|run_view| run_view.find_slow_run_problem());
        let slow_run_problem = active_run_problem.or_else(|| self.get_latest_run().find_slow_run_problem());
        let volume_problems = self.find_run_volume_problem().into_iter().chain(self.find_empty_step_problem());
        slow_run_problem.into_iter().chain(volume_problems.min_by_key(|problem| problem.severity))
    }

    pub(crate) fn get_reject_baseline(&self) -> Option<&Baseline> {
        self.get_baselines()?.reject_rate_baseline.as_ref()
    }
}

impl Assessment {
    /// Returns the process of `loader_status` and its successful runs after `cutoff_time`, newest first. Returns
    /// `None` if fewer than 2 runs started after `cutoff_time`.
    fn list_successful_runs_after(
        &self,
        loader_status: &LoaderStatus,
        cutoff_time: Time,
    ) -> Option<(&ProcessView, Vec<RunView>)> {
        let process_view = self.list_owned_processes(loader_status).next()?;
        let later_run_count = process_view.process.runs.len()
            - process_view.process.runs.partition_point(|run| run.started_at <= cutoff_time);
        (later_run_count >= 2).then(|| {
            (
                process_view,
                process_view.list_runs().take(later_run_count).filter(|run_view| run_view.state.has_loaded()).collect(),
            )
        })
    }

    /// Reports runs that succeed while `last_load_at` does not advance. Empty runs alone are not reported,
    /// because most runs of a loader that polls for a file are empty.
    pub(crate) fn find_stale_timestamp_problem(&self, loader_status: &LoaderStatus) -> Option<Problem> {
        let last_load_at = loader_status
            .loader
            .last_load_at
            .filter(|_| loader_status.loader.virtual_interval_unit.is_none() && loader_status.is_live)?;
        let (process_view, run_views) =
            self.list_successful_runs_after(loader_status, last_load_at + loader_status.loader.time_uncertainty)?;
        let nonempty_run_count = run_views
            .iter()
            .filter(|run_view| count_loaded_rows(run_view.get_run().get_row_counts()) > Some(0.0))
            .count();
        let should_have_rows = || {
            process_view.get_baselines().and_then(|baselines| baselines.volume_status.as_ref()).is_some_and(
                |VolumeStatus { baseline, .. }| {
                    baseline.median >= 1.0 && !baseline.is_often_empty() && !baseline.matches_reference_values(0.0)
                },
            )
        };
        let has_only_empty_runs =
            run_views.iter().all(|run_view| count_loaded_rows(run_view.get_run().get_row_counts()) == Some(0.0));
        let min_run_count = match loader_status.get_lateness() {
            Some(_) if !has_only_empty_runs || should_have_rows() => 2,
            _ if nonempty_run_count >= MIN_STALLED_RUN_COUNT
                || run_views.len() >= MIN_STALLED_RUN_COUNT && should_have_rows() =>
            {
                MIN_STALLED_RUN_COUNT
            }
            _ => return None,
        };
        let started_at = run_views.get(run_views.len().checked_sub(min_run_count)?)?.get_run().last_activity_at;
        let (run_count, has_rows) = (run_views.len(), nonempty_run_count > 0);
        let detail = ProblemDetail::StaleLastLoad { run_count, last_load_at, clock: self.clock, has_rows };
        let subject_ref = SubjectRef::Loader(loader_status.loader.id);
        Some(Problem::new(ProblemKind::NoNewData, subject_ref, &loader_status.loader.name, Some(started_at), detail))
    }

    pub(crate) fn find_stale_watermark_problem(&self, increment_status: &IncrementStatus) -> Option<Problem> {
        let (increment, watermark) = (&increment_status.increment, increment_status.watermark?);
        let (run_count, started_at) = match increment.method {
            IncrementMethod::FixedWindow => {
                let due_at = increment_status.get_window(0)?[1].max(increment.get_last_success_time()?);
                let (_, run_views) = self.list_successful_runs_after(
                    self.get_loader(increment_status.loader_id?)?,
                    due_at + TimeDelta::minutes(5),
                )?;
                (
                    run_views.len(),
                    run_views.get(run_views.len().checked_sub(MIN_STALLED_RUN_COUNT)?)?.get_run().last_activity_at,
                )
            }
            IncrementMethod::HighWaterMark => {
                let update_groups: Vec<_> =
                    increment.watermark_updates.chunk_by(|left, right| left.range_end == right.range_end).collect();
                let (last_group, earlier_groups) = update_groups.split_last()?;
                let stalled_duration = last_group.last()?.logged_at? - last_group[0].logged_at?;
                let observed_duration = last_group[0].logged_at? - increment.watermark_updates[0].logged_at?;
                let max_group_size = earlier_groups.iter().map(|update_group| update_group.len()).max().unwrap_or(1);
                // The source may be idle for a night or a weekend that the cached updates do not cover.
                let is_conclusive = observed_duration >= TimeDelta::weeks(1)
                    || stalled_duration > TimeDelta::days(3)
                    || increment_status.get_lag() > increment_status.max_lag.or(Some(TimeDelta::MAX));
                let stalled_update =
                    last_group.get(MIN_STALLED_RUN_COUNT.max(max_group_size * 2)).filter(|_| is_conclusive)?;
                (last_group.len() - 1, stalled_update.logged_at?)
            }
            IncrementMethod::ChangedTables => return None,
        };
        let detail = ProblemDetail::StaleWatermark { run_count, watermark: increment.zone.to_local_time(watermark) };
        Some(increment_status.build_problem(ProblemKind::NoNewData, Some(started_at), detail))
    }
}
