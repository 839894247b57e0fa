//! Projects the end of a load from the typical durations and the live progress of the loads that it waits for.

use std::collections::hash_map::Entry;

use chrono::TimeDelta;
use fnv::FnvHashMap;

use crate::assess::assessment::Assessment;
use crate::assess::loaders::OperatorOverrides;
use crate::assess::runs::ProcessView;
use crate::domain::Time;

const DAY: TimeDelta = TimeDelta::days(1);
const SCHEDULE_SAMPLE_COUNT: usize = 5;
/// A load that could have started this long ago is assumed to need an operator.
const MAX_START_DELAY: TimeDelta = TimeDelta::minutes(20);
/// The time that an operator needs to start a load.
const OPERATOR_DELAY: TimeDelta = TimeDelta::minutes(10);

/// A run that has exceeded its typical duration is assumed to take this much longer.
const OVERRUN_MARGIN: TimeDelta = TimeDelta::minutes(5);

/// The longest series of loads that have yet to start, up to and including one node.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PendingChain {
    /// The first load is broken or stale. Such a chain has precedence over any other.
    pub needs_restart: bool,
    pub duration: TimeDelta,
    pub first_index: usize,
}

/// The projection of a node that has yet to load.
#[derive(Clone, Copy)]
pub struct NodeProjection {
    /// The end if every broken load is restarted now.
    pub earliest_end: Time,
    /// The end if no operator acts. It is `Time::MAX_UTC` if a broken load has no next run.
    pub unattended_end: Time,
    pub is_lower_bound: bool,
    pub pending_chain: Option<PendingChain>,
    /// The upstream node that ends last.
    pub predecessor_index: Option<usize>,
}

/// The projections for one period between two due times.
pub struct Projection<'a> {
    pub assessment: &'a Assessment,
    /// By node index: true if the node's data is broken or stale.
    pub needs_rerun: &'a [bool],
    pub period_start: Time,
    pub due_at: Time,
    /// By node index. `None` for a node that need not load in the period.
    pub results: FnvHashMap<usize, Option<NodeProjection>>,
}

/// Returns the first time after `start_time` at which `process_view` is scheduled, or typically starts.
fn estimate_next_start(process_view: &ProcessView, start_time: Time) -> Option<Time> {
    let process = &process_view.process;
    if process.is_disabled || process.next_run_at.is_some() {
        return process.next_run_at.filter(|_| !process.is_disabled);
    }
    let typical_gap = process_view.get_baselines()?.typical_gap?;
    let period = if typical_gap > DAY * 3 / 4 { DAY * (typical_gap + DAY / 2).num_days() as i32 } else { typical_gap };
    let (period_seconds, zone) = (period.num_seconds().max(1), process_view.zone);
    // A schedule follows the wall clock. The median ignores a manual run.
    let local_start_time = zone.to_local_time(start_time);
    let compute_delay = |time| (zone.to_local_time(time) - local_start_time).num_seconds().rem_euclid(period_seconds);
    let mut delays: Vec<_> =
        process.runs.iter().rev().take(SCHEDULE_SAMPLE_COUNT).map(|run| compute_delay(run.started_at)).collect();
    delays.sort_unstable();
    Some(zone.find_occurrence_after(local_start_time + TimeDelta::seconds(delays[delays.len() / 2]), start_time))
}

/// Returns how long before its usual time a run of `process_view` still stands for the run at that time.
fn get_schedule_tolerance(process_view: &ProcessView) -> TimeDelta {
    process_view.get_baselines().and_then(|baselines| baselines.typical_gap).unwrap_or_default().min(DAY) / 4
}

/// Returns when `process_view` runs again by itself.
fn estimate_rerun_start(process_view: &ProcessView, now: Time) -> Option<Time> {
    estimate_next_start(
        process_view,
        now.max(process_view.process.runs.last()?.started_at + get_schedule_tolerance(process_view)),
    )
}

impl Projection<'_> {
    /// Projects `target_index`, which has yet to load, and the pending loads upstream of it.
    pub fn project_node(&mut self, target_index: usize) -> NodeProjection {
        let upstream_edges = &self.assessment.dependency_graph.declared.upstream_edges;
        let mut stack = Vec::from_iter(upstream_edges[target_index].iter().map(|edge| (edge.node_index, false)));
        while let Some((node_index, is_expanded)) = stack.pop() {
            if is_expanded {
                self.results.insert(node_index, Some(self.compute_projection(node_index)));
            } else if let Entry::Vacant(entry) = self.results.entry(node_index) {
                entry.insert(None);
                if self.is_pending(node_index) {
                    stack.push((node_index, true));
                    stack.extend(upstream_edges[node_index].iter().map(|edge| (edge.node_index, false)));
                }
            }
        }
        self.compute_projection(target_index)
    }

    /// Returns true if the upstream node `node_index` is expected to load before `due_at`. A weekly load usually is not.
    fn is_pending(&self, node_index: usize) -> bool {
        let Some(status) = self.assessment.loaders.get(node_index).filter(|_| !self.needs_rerun[node_index]) else {
            return true;
        };
        let Some(process_view) = self.assessment.find_main_process(status) else { return false };
        let last_load_at = status.loader.get_latest_possible_load_time();
        // A load long before its usual time is the late load of the previous period.
        let is_scheduled = |start_time: Time| {
            start_time < self.due_at
                && last_load_at <= Some(self.period_start.max(start_time - get_schedule_tolerance(process_view)))
        };
        last_load_at <= Some(self.period_start) && process_view.list_active_runs().next().is_some()
            || estimate_next_start(process_view, self.period_start).is_some_and(is_scheduled)
    }

    fn compute_projection(&self, node_index: usize) -> NodeProjection {
        let (assessment, now) = (self.assessment, self.assessment.clock.now);
        let mut projection = NodeProjection {
            earliest_end: now,
            unattended_end: now,
            is_lower_bound: false,
            pending_chain: None,
            predecessor_index: None,
        };
        let mut ready_at = None;
        for edge in &assessment.dependency_graph.declared.upstream_edges[node_index] {
            let Some(Some(upstream)) = self.results.get(&edge.node_index) else {
                ready_at =
                    ready_at.max(assessment.loaders.get(edge.node_index).and_then(|status| status.loader.last_load_at));
                continue;
            };
            if upstream.earliest_end >= projection.earliest_end {
                (projection.earliest_end, projection.predecessor_index) =
                    (upstream.earliest_end, Some(edge.node_index));
            }
            projection.unattended_end = projection.unattended_end.max(upstream.unattended_end);
            projection.is_lower_bound |= upstream.is_lower_bound;
            projection.pending_chain = projection.pending_chain.max(upstream.pending_chain);
        }
        let Some(status) = assessment.loaders.get(node_index) else { return projection };
        let (process_view, duration) =
            (assessment.find_main_process(status), assessment.estimate_load_duration(status));
        let has_broken_upstream = projection.pending_chain.is_some_and(|chain| chain.needs_restart);
        projection.is_lower_bound |= duration.is_none();
        let duration = duration.unwrap_or_default();

        // A run on broken input must be repeated.
        if let Some(run_view) =
            process_view.and_then(|view| view.list_active_runs().next()).filter(|_| !has_broken_upstream)
        {
            let (forecast, typical_end) = (run_view.compute_forecast(), run_view.get_run().started_at + duration);
            let end_time = forecast.as_ref().map_or(typical_end, |forecast| forecast.end_time).max(now);
            let is_overrunning = forecast.as_ref().is_some_and(|forecast| forecast.is_overrunning);
            let is_lower_bound = is_overrunning || forecast.is_none();
            let unattended_end = if is_overrunning { end_time + OVERRUN_MARGIN } else { end_time };
            return NodeProjection {
                earliest_end: end_time,
                unattended_end,
                is_lower_bound,
                pending_chain: None,
                predecessor_index: None,
            };
        }
        let is_queued = assessment
            .get_overrides(&status.loader.name)
            .is_some_and(OperatorOverrides::has_queued_or_pending_retrigger);
        let needs_restart = self.needs_rerun[node_index] && !is_queued;
        let estimate_start = |start_time| estimate_next_start(process_view?, start_time);
        let (earliest_start, unattended_start) = if is_queued {
            (now, now)
        } else if needs_restart {
            (
                now,
                process_view.and_then(|process_view| estimate_rerun_start(process_view, now)).unwrap_or(Time::MAX_UTC),
            )
        } else {
            let start_time = estimate_start(self.period_start)
                .filter(|start_time| *start_time < self.due_at || !has_broken_upstream);
            let is_stalled = projection.predecessor_index.is_none()
                && start_time.is_some_and(|start_time| {
                    now - ready_at.map_or(start_time, |time| time.max(start_time)) > MAX_START_DELAY
                });
            // An operator who restarts the upstream load starts this one too.
            let earliest_start = start_time.filter(|start_time| !has_broken_upstream && *start_time < self.due_at);
            (earliest_start.unwrap_or(now), if is_stalled { now + OPERATOR_DELAY } else { start_time.unwrap_or(now) })
        };
        projection.earliest_end = projection.earliest_end.max(earliest_start) + duration;
        projection.unattended_end =
            projection.unattended_end.max(unattended_start).checked_add_signed(duration).unwrap_or(Time::MAX_UTC);
        let own_chain = PendingChain { needs_restart, duration: TimeDelta::zero(), first_index: node_index };
        let chain = projection.pending_chain.filter(|chain| chain.needs_restart || !needs_restart).unwrap_or(own_chain);
        NodeProjection {
            pending_chain: Some(PendingChain { duration: chain.duration + duration, ..chain }),
            ..projection
        }
    }
}
