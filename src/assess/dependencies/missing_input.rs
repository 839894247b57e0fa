//! Detects a load that began before the upstream run that it usually reads had finished, although that is no problem of
//! the upstream load.

use std::ops::RangeInclusive;

use chrono::TimeDelta;

use super::load_history::LoadTimes;
use super::stale_input::StaleInputDetector;
use crate::assess::assessment::Assessment;
use crate::assess::runs::ProcessView;
use crate::domain::{DependencyOrigin, Edge, InputFault, Problem, ProblemDetail, ProblemKind, RunState, Time};

/// A load that runs more often soon reads the run that it lacked.
const MIN_TYPICAL_GAP: TimeDelta = TimeDelta::hours(6);
/// A pattern is habitual if at least this many earlier runs in a row had it.
const HABITUAL_RUN_COUNT: usize = 4;
/// A habitual input must also hold for every run back to the same weekday: an upstream load may skip weekends.
const WEEK_AGO: RangeInclusive<TimeDelta> = TimeDelta::hours(7 * 24 - 12)..=TimeDelta::hours(7 * 24 + 12);

/// Returns the start times of the runs of `process_view` before `time`, newest first.
fn list_start_times(process_view: &ProcessView, time: Time) -> impl Iterator<Item = Time> {
    let runs = &process_view.process.runs;
    runs[..runs.partition_point(|run| run.started_at < time)].iter().rev().map(|run| run.started_at)
}

/// Returns the state of the last run of `process_view` before `time`, if that run had not loaded by then.
fn find_unfinished_run(process_view: &ProcessView, time: Time) -> Option<InputFault> {
    let runs = &process_view.process.runs;
    let run_index = runs.partition_point(|run| run.started_at <= time).checked_sub(1)?;
    let has_ended = LoadTimes::from_run(&runs[run_index]).is_input_at(time, DependencyOrigin::Config);
    match process_view.get_run(run_index).state {
        RunState::Cancelled => Some(InputFault::Cancelled),
        state => (state == RunState::Running || !has_ended).then_some(InputFault::Running),
    }
}

impl StaleInputDetector<'_> {
    /// Returns the state of the upstream run that the load of `node_index` at `start_time` lacks, if it read an old
    /// `input_load` instead.
    pub(super) fn find_missing_run(
        &self,
        node_index: usize,
        edge: Edge,
        start_time: Time,
        input_load: Option<LoadTimes>,
    ) -> Option<InputFault> {
        let assessment = self.assessment;
        // A job that starts another in one of its steps is still running then. Typical gaps are costly, so this
        // first excludes what the least of them does.
        if edge.origin == DependencyOrigin::Discovered
            || input_load.is_some_and(|load| start_time - load.ended_at <= MIN_TYPICAL_GAP / 2)
        {
            return None;
        }
        let find_process = |index| assessment.find_main_process(assessment.loaders.get(index)?);
        let get_typical_gap = |process_view: &ProcessView| process_view.get_baselines()?.typical_gap;
        let (upstream_view, process_view) = (find_process(edge.node_index)?, find_process(node_index));
        let typical_gap = process_view.and_then(get_typical_gap).unwrap_or(TimeDelta::days(1));
        if typical_gap < MIN_TYPICAL_GAP || input_load.is_some_and(|load| start_time - load.ended_at <= typical_gap / 2)
        {
            return None;
        }
        let list_earlier_times = || process_view.into_iter().flat_map(|view| list_start_times(view, start_time));
        let is_habitual = |run_count: usize, predicate: &dyn Fn(Time) -> bool| {
            list_earlier_times().take(run_count).filter(|time| predicate(*time)).count() == run_count
        };
        if let Some(fault) = find_unfinished_run(upstream_view, start_time) {
            let is_overlapping = |time| find_unfinished_run(upstream_view, time) == Some(InputFault::Running);
            return (!is_habitual(HABITUAL_RUN_COUNT, &is_overlapping)).then_some(fault);
        }
        // A calendar or an Agent schedule states when a run is missing.
        let (upstream_name, input_load) = (assessment.get_graph_node(edge.node_index).name, input_load?);
        let is_scheduled =
            assessment.settings.find_calendar(upstream_name).is_some() || upstream_view.process.next_run_at.is_some();
        let upstream_gap = get_typical_gap(upstream_view).filter(|_| !is_scheduled)?;
        let has_recent_run = |time| {
            list_start_times(upstream_view, time).next().is_some_and(|started_at| time - started_at <= upstream_gap)
        };
        let record = self.open_records.get(&(node_index, ProblemKind::StaleInput));
        let is_still_stale = record.is_some_and(|record| record.started_at > Some(input_load.ended_at));
        let has_habitual_input = || {
            let week_run_count = list_earlier_times().take_while(|time| start_time - *time <= *WEEK_AGO.end()).count();
            list_earlier_times().any(|time| start_time - time >= *WEEK_AGO.start())
                && is_habitual(week_run_count.max(HABITUAL_RUN_COUNT), &has_recent_run)
        };
        (start_time - input_load.started_at > upstream_gap
            && !has_recent_run(start_time)
            && (is_still_stale || has_habitual_input()))
        .then_some(InputFault::NotRun)
    }
}

impl Assessment {
    /// Returns the node whose cancelled or missing run caused the stale input `problem`, unless it has loaded since.
    /// That node has no problem of its own, but a recovery must begin with it.
    pub fn find_lacking_node(&self, problem: &Problem) -> Option<usize> {
        let ProblemDetail::StaleInput {
            started_at,
            upstream_name,
            upstream_fault: InputFault::Cancelled | InputFault::NotRun,
            ..
        } = &problem.detail
        else {
            return None;
        };
        self.find_loader_index(upstream_name)
            .filter(|index| self.loaders[*index].loader.last_load_at <= Some(*started_at))
    }
}
