//! Detects the loads that ran while an upstream load was broken or unfinished.

use std::sync::Arc;

use fnv::FnvHashMap;

use super::load_history::LoadTimes;
use crate::assess::assessment::Assessment;
use crate::assess::loaders::{LoaderStatus, evaluate_loader};
use crate::domain::{
    Clock, Edge, InputFault, Loader, Problem, ProblemDetail, ProblemKind, ProblemRecord, RunState, SubjectRef, Time,
};

/// Bounds the recursion through earlier loads. Latest loads are visited in topological order, so they need none.
const MAX_RECURSION_DEPTH: usize = 32;

/// The node index and the state of the upstream load that made an input stale.
type StaleCause = (usize, InputFault);

pub struct StaleInputDetector<'a> {
    pub(super) assessment: &'a Assessment,
    /// By node index: the earliest problem that breaks the node's downstream loads.
    pub(super) breaking_problems: Vec<Option<&'a Problem>>,
    /// The stored open problems of derived kinds, by node index and kind.
    pub(super) open_records: FnvHashMap<(usize, ProblemKind), &'a ProblemRecord>,
    /// By node index and the start time of a load.
    results: FnvHashMap<(usize, Time), Option<StaleCause>>,
}

impl<'a> StaleInputDetector<'a> {
    /// `problems` are the open problems of all kinds that are not derived.
    pub fn new(assessment: &'a Assessment, problems: &'a [Problem]) -> Self {
        let mut breaking_problems = vec![None::<&Problem>; assessment.dependency_graph.declared.upstream_edges.len()];
        for problem in problems.iter().filter(|problem| problem.breaks_downstream()) {
            if let Some(node_index) = assessment.find_node_index(problem.subject_ref)
                && breaking_problems[node_index]
                    .is_none_or(|other| (problem.started_at, problem.kind) < (other.started_at, other.kind))
            {
                breaking_problems[node_index] = Some(problem);
            }
        }
        let lifecycle = assessment.snapshot.operational_state.lifecycle.iter();
        let open_records = lifecycle
            .flat_map(|lifecycle| lifecycle.problem_records.values())
            .filter(|record| record.closure.is_none() && record.kind.is_derived())
            .filter_map(|record| {
                Some(((assessment.find_loader_index(assessment.resolve_record_name(record))?, record.kind), record))
            })
            .collect();
        Self { assessment, breaking_problems, open_records, results: FnvHashMap::default() }
    }

    pub fn find_problems(&mut self) -> Vec<Problem> {
        let assessment = self.assessment;
        let dag = &assessment.dependency_graph.declared;
        let build_problem = |&node_index: &usize| {
            let status = assessment.loaders.get(node_index).filter(|_| !dag.upstream_edges[node_index].is_empty())?;
            let started_at = assessment.find_last_load(status)?.started_at;
            let (upstream_index, upstream_fault) = self.find_stale_cause(node_index, started_at, 0)?;
            let (upstream_name, clock) = (assessment.get_graph_node(upstream_index).name.into(), assessment.clock);
            let detail = ProblemDetail::StaleInput { started_at, upstream_name, upstream_fault, clock };
            let subject_ref = SubjectRef::Loader(status.loader.id);
            Some(Problem::new(ProblemKind::StaleInput, subject_ref, &status.loader.name, Some(started_at), detail))
        };
        dag.sorted_indexes.iter().filter_map(build_problem).collect()
    }

    /// Returns true if the last load of `node_index` was seen to be stale. The rows may no longer show that.
    pub(super) fn is_recorded_stale(&self, node_index: usize) -> bool {
        self.open_records
            .get(&(node_index, ProblemKind::StaleInput))
            .is_some_and(|record| self.assessment.loaders[node_index].loader.last_load_at <= record.progress_time)
    }

    pub(super) fn is_load_stale(&mut self, node_index: usize, start_time: Time) -> bool {
        self.find_stale_cause(node_index, start_time, 0).is_some()
    }

    /// Returns why the input of the load of `node_index` that began at `start_time` was stale.
    fn find_stale_cause(&mut self, node_index: usize, start_time: Time, depth: usize) -> Option<StaleCause> {
        let edges = &self.assessment.dependency_graph.declared.upstream_edges[node_index];
        if edges.is_empty() || depth > MAX_RECURSION_DEPTH {
            return None;
        } else if let Some(result) = self.results.get(&(node_index, start_time)) {
            return *result;
        }
        let result = edges.iter().find_map(|edge| self.evaluate_upstream(node_index, *edge, start_time, depth));
        self.results.insert((node_index, start_time), result);
        result
    }

    fn evaluate_upstream(
        &mut self,
        node_index: usize,
        edge: Edge,
        start_time: Time,
        depth: usize,
    ) -> Option<StaleCause> {
        let Some(status) = self.assessment.loaders.get(edge.node_index) else {
            return self.find_stale_cause(edge.node_index, start_time, depth + 1);
        };
        let input_load = match self.find_input_load(status, edge, start_time) {
            Err(kind) => return Some((edge.node_index, InputFault::Problem(kind))),
            Ok(input_load) => input_load,
        };
        let open_problem =
            self.breaking_problems[edge.node_index].filter(|problem| problem.started_at <= Some(start_time));
        let kind = open_problem.map(|problem| problem.kind).or_else(|| {
            let is_stale =
                self.is_recorded_stale(edge.node_index) && input_load == self.assessment.find_last_load(status);
            let input_start_time = input_load?.started_at;
            (is_stale || self.find_stale_cause(edge.node_index, input_start_time, depth + 1).is_some())
                .then_some(ProblemKind::StaleInput)
        });
        let fault =
            kind.map(InputFault::Problem).or_else(|| self.find_missing_run(node_index, edge, start_time, input_load));
        Some((edge.node_index, fault?))
    }

    /// Returns the load of `status` that a downstream load read at `start_time`, if it is known. Fails with the state
    /// of `status` at that time if it was broken, even if it has recovered since.
    fn find_input_load(
        &self,
        status: &LoaderStatus,
        edge: Edge,
        start_time: Time,
    ) -> Result<Option<LoadTimes>, ProblemKind> {
        let assessment = self.assessment;
        let last_load = assessment.find_last_load(status);
        let is_input = |load: &LoadTimes| load.is_input_at(start_time, edge.origin);
        let mut input_load = last_load.filter(is_input);
        let Some(process_view) = assessment.find_main_process(status) else { return Ok(input_load) };
        let runs = &process_view.process.runs;
        for run_index in (0..runs.partition_point(|run| run.started_at <= start_time)).rev() {
            let load = LoadTimes::from_run(&runs[run_index]);
            if input_load.is_some_and(|input_load| input_load.started_at >= load.started_at) {
                return Ok(input_load);
            }
            match process_view.get_run(run_index).state {
                RunState::Failed => return Err(ProblemKind::Failed),
                RunState::SuspectedDead => return Err(ProblemKind::SuspectedDead),
                RunState::Incomplete => return Err(ProblemKind::Incomplete),
                state if input_load.is_none() && state.has_loaded() && is_input(&load) => {
                    input_load = Some(load);
                    break;
                }
                _ => {}
            }
        }
        // An earlier run shows the last load at that time only if the runs record the loads of this loader.
        let is_superseded =
            |load: &LoadTimes| Some(*load) != last_load && assessment.find_last_load_run(status).is_some();
        if input_load.filter(is_superseded).is_some_and(|load| self.was_overdue(status, load.ended_at, start_time)) {
            return Err(ProblemKind::Overdue);
        }
        Ok(input_load)
    }

    fn was_overdue(&self, status: &LoaderStatus, loaded_at: Time, time: Time) -> bool {
        let Assessment { settings, clock, .. } = self.assessment;
        let has_elapsed = status.max_interval.is_some_and(|max_interval| time - loaded_at > max_interval);
        (has_elapsed || settings.find_calendar(&status.loader.name).is_some()) && {
            let loader = Arc::new(Loader { last_load_at: Some(loaded_at), ..(*status.loader).clone() });
            evaluate_loader(&loader, settings, Clock { now: time, ..*clock }).is_overdue()
        }
    }
}
