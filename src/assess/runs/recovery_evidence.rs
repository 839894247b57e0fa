//! Decides whether a run proves that its process works, and therefore resolves earlier problems.

use chrono::TimeDelta;

use super::baseline::MIN_ANOMALY_SAMPLE_COUNT;
use super::run_view::RunView;
use crate::domain::{RunState, Step};

/// The uptime that proves that a continuous job works, if none of its earlier runs loaded.
const MIN_CONTINUOUS_UPTIME: TimeDelta = TimeDelta::days(1);

impl RunView {
    /// Returns true if this run proves that its process works: it loaded, with all the expected steps and rows, or
    /// it is a continuous run with sufficient uptime.
    pub fn is_recovery_evidence(&self) -> bool {
        let run = self.get_run();
        match self.state {
            // A continuous job can end only by being stopped. A process that has loaded before is hung instead.
            RunState::Running | RunState::Cancelled => {
                (run.is_open || self.state == RunState::Cancelled)
                    && self.list_baseline_runs().next().is_none()
                    && self.has_sufficient_uptime()
            }
            RunState::Rejects if run.steps.iter().any(|step| self.has_rejected_all_rows(step)) => false,
            state => state.has_loaded() && self.get_empty_steps().is_empty() && !self.is_unexpectedly_empty(),
        }
    }

    /// Returns true if the latest `MIN_ANOMALY_SAMPLE_COUNT` earlier loads all had rows.
    pub fn has_rows_in_earlier_runs(&self) -> bool {
        let row_counts =
            self.list_baseline_runs().take(MIN_ANOMALY_SAMPLE_COUNT).map(|run| run.get_row_counts().get_loaded_count());
        row_counts.filter(|row_count| *row_count > Some(0)).count() == MIN_ANOMALY_SAMPLE_COUNT
    }

    /// Returns true if `step` rejected rows and loaded none. A NULL count means none if the earlier runs logged counts.
    pub fn has_rejected_all_rows(&self, step: &Step) -> bool {
        let row_counts = step.get_row_counts();
        row_counts.is_fully_rejected()
            || row_counts.get_rejected_count() > 0
                && row_counts.get_loaded_count().is_none()
                && self.list_baseline_runs().any(|run| run.get_row_counts().get_loaded_count().is_some())
    }

    /// Returns true if the time since the start of the run, and since its last error, reaches the minimum uptime.
    fn has_sufficient_uptime(&self) -> bool {
        let run = self.get_run();
        let error_times = run.errors.iter().map(|(_, error)| error.logged_at.unwrap_or(run.last_activity_at));
        let end_time = if run.is_open { self.process_view.as_of } else { run.last_activity_at };
        let uptime = end_time.min(self.process_view.as_of) - error_times.fold(run.started_at, Ord::max);
        uptime >= MIN_CONTINUOUS_UPTIME
    }
}
