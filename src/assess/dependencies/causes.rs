//! Attributes problems to the upstream problem that explains them.

use std::sync::Arc;

use crate::assess::assessment::Assessment;
use crate::assess::loaders::LoaderStatus;
use crate::domain::{Id, IdMap, Problem, ProblemKind, Time};

/// A problem that explains others.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct RootCause {
    /// A broken load has precedence over a stale one.
    is_stale_input: bool,
    started_at: Option<Time>,
    /// The last load of the cause's loader. A downstream loader that has loaded since has had no new input.
    last_load_at: Option<Time>,
    problem_id: Id,
}

impl RootCause {
    fn explains_problem(self, problem: &Problem, status: &LoaderStatus) -> bool {
        use ProblemKind::{Late, NoNewData, Overdue, WatermarkLag};
        match problem.kind {
            kind if kind.is_derived() => true,
            Overdue | Late | NoNewData | WatermarkLag => {
                self.started_at <= problem.started_at
                    || status.loader.last_load_at.is_some() && self.last_load_at <= status.loader.last_load_at
            }
            _ => problem.breaks_downstream() && self.started_at <= problem.started_at,
        }
    }
}

impl Assessment {
    /// Sets the `cause_id` of each of `problems`, which are sorted by severity, that a declared upstream load explains.
    pub(in crate::assess) fn assign_causes(&self, problems: &mut [Problem]) {
        let dag = &self.dependency_graph.declared;
        let mut problem_indexes = vec![Vec::new(); dag.upstream_edges.len()];
        for (problem_index, problem) in problems.iter().enumerate() {
            if let Some(node_index) = self.find_node_index(problem.subject_ref) {
                problem_indexes[node_index].push(problem_index);
            }
        }
        // The cause that each node passes downstream.
        let mut causes = vec![None::<RootCause>; dag.upstream_edges.len()];
        for &node_index in &dag.sorted_indexes {
            let upstream_cause = dag.upstream_edges[node_index].iter().filter_map(|edge| causes[edge.node_index]).min();
            let Some(status) = self.loaders.get(node_index) else {
                causes[node_index] = upstream_cause;
                continue;
            };
            let indexes = &problem_indexes[node_index];
            let build_cause = |problem: &Problem| RootCause {
                is_stale_input: problem.kind == ProblemKind::StaleInput,
                started_at: problem.started_at,
                last_load_at: status.loader.last_load_at,
                problem_id: problem.id,
            };
            let is_root = |problem: &&Problem| {
                problem.is_bad_input() && upstream_cause.is_none_or(|cause| !cause.explains_problem(problem, status))
            };
            let own_cause = indexes.iter().map(|index| &problems[*index]).find(is_root).map(build_cause);
            for problem_index in indexes {
                let problem = &mut problems[*problem_index];
                let cause = match own_cause {
                    Some(_) if problem.kind == ProblemKind::StaleInput => upstream_cause,
                    Some(_) => own_cause.filter(|_| problem.kind.is_sla()),
                    None => upstream_cause.filter(|cause| cause.explains_problem(problem, status)),
                };
                problem.cause_id = cause.map(|cause| cause.problem_id);
            }
            causes[node_index] = own_cause.or(upstream_cause);
        }
    }

    fn get_cause_indexes(&self) -> &IdMap<(usize, Vec<usize>)> {
        self.cause_indexes.get_or_init(|| {
            let mut effect_indexes = IdMap::<Vec<_>>::default();
            for (index, problem) in self.problems.iter().enumerate() {
                problem.cause_id.inspect(|cause_id| effect_indexes.entry(*cause_id).or_default().push(index));
            }
            let problems = self.problems.iter().enumerate();
            problems
                .filter_map(|(index, problem)| Some((problem.id, (index, effect_indexes.remove(&problem.id)?))))
                .collect()
        })
    }

    pub fn find_cause(&self, problem: &Problem) -> Option<&Arc<Problem>> {
        Some(&self.problems[self.get_cause_indexes().get(&problem.cause_id?)?.0])
    }

    /// Returns the problems that `cause` explains, most severe first.
    pub fn list_effects(&self, cause: &Problem) -> impl Iterator<Item = &Arc<Problem>> {
        let indexes = self.get_cause_indexes().get(&cause.id).into_iter().flat_map(|(_, indexes)| indexes);
        indexes.map(|index| &self.problems[*index])
    }

    /// Returns the loaders that wait for `problem` to be repaired, nearest first. An effect has none of its own.
    pub fn list_affected_loaders(&self, problem: &Problem) -> Vec<&LoaderStatus> {
        let is_root = problem.cause_id.is_none() && problem.is_bad_input();
        let node_index = self.find_node_index(problem.subject_ref).filter(|_| is_root);
        let downstream_indexes =
            node_index.map_or_default(|index| self.dependency_graph.declared.list_downstream(&[index]));
        downstream_indexes.into_iter().filter_map(|index| self.loaders.get(index)).collect()
    }
}
