//! Evaluates each `[[sla]]`: whether its last due time was met, and whether the next one holds.

use std::collections::BTreeMap;
use std::sync::Arc;

use fnv::FnvHashMap;

use super::projection::Projection;
use super::stale_input::StaleInputDetector;
use crate::assess::assessment::Assessment;
use crate::config::{Calendar, SlaRule};
use crate::domain::{Clock, IdMap, Problem, ProblemDetail, ProblemKind, Run, SlaState, SlaStatus, SubjectRef, Time};

/// Returns the three latest due times of `rule` at or before `clock.now`, and the next one. Holidays have none.
fn find_due_times(rule: &SlaRule, calendar: Option<&Calendar>, clock: Clock) -> Option<[Time; 4]> {
    let zone = rule.timezone.unwrap_or(clock.zone);
    let is_business_day = |time: &Time| calendar.is_none_or(|calendar| !calendar.holidays.contains(&time.date_naive()));
    // Local times are passed to croner as UTC, so that only `zone` handles daylight saving transitions.
    let local_now = zone.to_local_time(clock.now).and_utc();
    let find_next_time = |time: &Time| rule.due_times.find_next_occurrence(time, false).ok();
    let find_previous_time = |time: &Time| rule.due_times.find_previous_occurrence(time, false).ok();
    let next_time = std::iter::successors(find_next_time(&local_now), find_next_time).find(is_business_day)?;
    let mut previous_times =
        std::iter::successors(find_previous_time(&next_time), find_previous_time).filter(is_business_day);
    let mut find_earlier_time = || Some(zone.find_occurrence_before(previous_times.next()?.naive_utc(), clock.now));
    let [last_time, earlier_time, earliest_time] = [find_earlier_time()?, find_earlier_time()?, find_earlier_time()?];
    Some([earliest_time, earlier_time, last_time, zone.find_occurrence_after(next_time.naive_utc(), clock.now)])
}

impl Assessment {
    /// Returns the time after which a load of `node_index` counts for the last of three due times. A load that made up
    /// for the missed second one does not count for the third too.
    fn find_period_start(&self, detector: &mut StaleInputDetector, node_index: usize, due_times: [Time; 3]) -> Time {
        let ([earlier_due_at, last_due_at, due_at], status) = (due_times, &self.loaders[node_index]);
        let mut find_late_load_end = || {
            self.find_last_load_run(status)?;
            let process = &self.find_main_process(status)?.process;
            let list_loads = || process.list_loads_before(process.runs.len());
            let mut is_current = |run: &&Arc<Run>| !detector.is_load_stale(node_index, run.started_at);
            let later_loads = list_loads().take_while(|run| run.last_activity_at > last_due_at);
            let end_time = later_loads.filter(&mut is_current).last()?.last_activity_at;
            let due_load = list_loads().find(|run| run.last_activity_at <= last_due_at)?;
            let is_last_load = process.list_latest_loads().next()?.last_activity_at == end_time;
            let end_time =
                status.loader.last_load_at.filter(|_| is_last_load).map_or(end_time, |time| time.max(end_time));
            let is_early = end_time - last_due_at < due_at - end_time;
            (is_early && (due_load.last_activity_at <= earlier_due_at || !is_current(&due_load))).then_some(end_time)
        };
        find_late_load_end().unwrap_or(last_due_at)
    }

    /// Returns the end of the load that counts for `due_at` in place of the stale last load of `node_index`, which
    /// ended at `loaded_at`. Returns `None` if the data was stale at `due_at` and has been since.
    fn find_counted_load(
        &self,
        detector: &mut StaleInputDetector,
        node_index: usize,
        loaded_at: Time,
        due_at: Time,
    ) -> Option<Time> {
        let status = self.loaders.get(node_index).filter(|_| loaded_at > due_at)?;
        let process = self.find_last_load_run(status).and(self.find_main_process(status)).map(|view| &view.process);
        for run in process.into_iter().flat_map(|process| process.list_loads_before(process.runs.len()).skip(1)) {
            if !detector.is_load_stale(node_index, run.started_at) {
                return Some(run.last_activity_at);
            } else if run.last_activity_at <= due_at {
                return None;
            }
        }
        // No run shows the earlier loads.
        (!detector.open_records.contains_key(&(node_index, ProblemKind::SlaMissed))).then_some(loaded_at)
    }

    /// Returns the most severe state of each loader that has an `[[sla]]`, by loader ID.
    pub(in crate::assess) fn evaluate_slas(
        &self,
        detector: &mut StaleInputDetector,
        stale_problems: &[Problem],
    ) -> IdMap<SlaStatus> {
        let mut is_stale =
            Vec::from_iter((0..detector.breaking_problems.len()).map(|index| detector.is_recorded_stale(index)));
        for node_index in stale_problems.iter().filter_map(|problem| self.find_node_index(problem.subject_ref)) {
            is_stale[node_index] = true;
        }
        let mut needs_rerun: Vec<_> = detector
            .breaking_problems
            .iter()
            .zip(&is_stale)
            .map(|(problem, is_stale)| problem.is_some() || *is_stale)
            .collect();
        for node_index in stale_problems.iter().filter_map(|problem| self.find_lacking_node(problem)) {
            needs_rerun[node_index] = true;
        }
        let (mut statuses, mut due_times_by_rule, mut projections) =
            (IdMap::<SlaStatus>::default(), BTreeMap::new(), BTreeMap::new());
        for &(node_index, rule_index) in &self.dependency_graph.sla_matches {
            let (status, rule) = (&self.loaders[node_index], &self.settings.sla_rules[rule_index]);
            let (loader, calendar) = (&status.loader, self.settings.find_calendar(&status.loader.name));
            let clock = Clock { now: status.as_of, ..self.clock };
            // Many rules have the same due times, and each search takes microseconds.
            let due_times = due_times_by_rule
                .entry((
                    rule.due_times.as_str(),
                    rule.timezone.map(|zone| zone.to_string()),
                    calendar.map(std::ptr::from_ref),
                    clock.now,
                ))
                .or_insert_with(|| find_due_times(rule, calendar, clock));
            let Some([earliest_due_at, earlier_due_at, last_due_at, next_due_at]) = *due_times else { continue };

            // A date counts for a due time on the same day, and not for the next one.
            let loaded_at = loader.last_load_at.filter(|_| !status.has_future_timestamp);
            let counted_load_at = match loaded_at.filter(|_| is_stale[node_index]) {
                Some(time) => self.find_counted_load(detector, node_index, time, last_due_at),
                None => loaded_at,
            };
            let last_period_start =
                self.find_period_start(detector, node_index, [earliest_due_at, earlier_due_at, last_due_at]);
            let is_new_loader = loaded_at.is_none() && loader.added_at > Some(last_due_at);
            let is_missed = !is_new_loader && counted_load_at <= Some(last_period_start);
            let (period_start, due_at) =
                if is_missed { (earlier_due_at, last_due_at) } else { (last_due_at, next_due_at) };
            let counted_from = if is_missed {
                last_period_start
            } else {
                self.find_period_start(detector, node_index, [earlier_due_at, last_due_at, next_due_at])
            };
            let is_loaded = loaded_at > Some(counted_from);
            let sla_status = if is_loaded && !is_stale[node_index] {
                SlaStatus {
                    state: SlaState::Met,
                    due_at,
                    projected_at: loaded_at.unwrap_or(due_at),
                    is_lower_bound: false,
                    latest_start: None,
                    needs_restart: false,
                    has_stale_load: false,
                    critical_path: Vec::new(),
                }
            } else {
                let projection = projections.entry((period_start, due_at)).or_insert_with(|| Projection {
                    assessment: self,
                    needs_rerun: &needs_rerun,
                    period_start,
                    due_at,
                    results: FnvHashMap::default(),
                });
                SlaStatus { has_stale_load: is_loaded, ..self.project_sla(projection, node_index, is_missed) }
            };
            if statuses.get(&loader.id).is_none_or(|other| (sla_status.state, due_at) < (other.state, other.due_at)) {
                statuses.insert(loader.id, sla_status);
            }
        }
        statuses
    }

    fn project_sla(&self, projection: &mut Projection, node_index: usize, is_missed: bool) -> SlaStatus {
        let (result, due_at) = (projection.project_node(node_index), projection.due_at);
        let find_predecessor = |index: &usize| projection.results.get(index)?.as_ref()?.predecessor_index;
        let path_indexes =
            [node_index].into_iter().chain(std::iter::successors(result.predecessor_index, find_predecessor));
        let mut critical_path: Vec<String> = path_indexes.map(|index| self.get_graph_node(index).name.into()).collect();
        critical_path.reverse();
        SlaStatus {
            state: match result.unattended_end > due_at {
                _ if is_missed => SlaState::Missed,
                true => SlaState::AtRisk,
                false => SlaState::OnTrack,
            },
            projected_at: result.earliest_end,
            is_lower_bound: result.is_lower_bound,
            latest_start: result
                .pending_chain
                .map(|chain| (due_at - chain.duration, self.get_graph_node(chain.first_index).name.into())),
            needs_restart: result.pending_chain.is_some_and(|chain| chain.needs_restart),
            has_stale_load: false,
            due_at,
            critical_path,
        }
    }

    pub(in crate::assess) fn find_sla_problems(&self) -> impl Iterator<Item = Problem> {
        self.sla_statuses.iter().filter_map(|(loader_id, sla_status)| {
            let (kind, started_at) = match sla_status.state {
                SlaState::Missed => (ProblemKind::SlaMissed, sla_status.due_at),
                SlaState::AtRisk => (ProblemKind::SlaAtRisk, self.clock.now),
                SlaState::OnTrack | SlaState::Met => return None,
            };
            let (name, detail) = (
                &self.get_loader(*loader_id)?.loader.name,
                ProblemDetail::Sla(Box::new(sla_status.clone()), self.clock),
            );
            Some(Problem::new(kind, SubjectRef::Loader(*loader_id), name, Some(started_at), detail))
        })
    }
}
