//! Builds the dependency graph from the config and the sources.

use std::sync::OnceLock;

use super::name_index::NameIndex;
use crate::assess::loaders::LoaderStatus;
use crate::assess::runs::ProcessView;
use crate::config::{NamePattern, Settings};
use crate::domain::{
    Condition, Dag, DependencyOrigin, Edge, Id, IdMap, Problem, ProblemDetail, ProblemKind, Severity, Snapshot,
    SubjectRef,
};

const MAX_CONFIG_EDGE_COUNT: usize = 200_000;
const MAX_REPORTED_CONDITIONS: usize = 10;
const GRAPH_SUBJECT: &str = "Dependencies";

/// The index of a loader's node is the index of that loader in the assessment.
#[derive(Debug, Default)]
pub struct DependencyGraph {
    /// Without the inferred edges.
    pub declared: Dag,
    /// With the inferred edges, which are computed on first use.
    pub(super) complete: OnceLock<Dag>,
    /// The nodes after those of the loaders: names that a source lists and that have no loader, such as a pipeline.
    pub(super) other_names: Vec<String>,
    /// Each loader index with the index of an `[[sla]]` that matches it, sorted.
    pub(super) sla_matches: Vec<(usize, usize)>,
    conditions: Vec<Condition>,
    /// By the ID of the loader's name. Computed on first use.
    pub(super) loader_indexes_by_name: OnceLock<IdMap<usize>>,
}

/// A node of the graph. `loader_status` is `None` for a load that is not monitored.
#[derive(Clone, Copy)]
pub struct GraphNode<'a> {
    pub name: &'a str,
    pub loader_status: Option<&'a LoaderStatus>,
}

impl DependencyGraph {
    pub fn build_graph(
        loaders: &[LoaderStatus],
        processes: &[ProcessView],
        loader_indexes: &IdMap<usize>,
        snapshot: &Snapshot,
        settings: &Settings,
    ) -> Self {
        let source_dependencies =
            || snapshot.sources.iter().flat_map(|source| source.data.dependencies.iter().flat_map(|list| list.iter()));
        let (mut graph, mut upstream_edges) = (Self::default(), vec![Vec::new(); loaders.len()]);
        if !settings.dependency_rules.is_empty()
            || !settings.sla_rules.is_empty()
            || source_dependencies().next().is_some()
        {
            let loader_names = loaders.iter().enumerate().map(|(index, status)| (status.loader.name.as_str(), index));
            let linked_processes = processes.iter().filter_map(|process_view| {
                Some((&process_view.process, *loader_indexes.get(&process_view.loader_id?)?))
            });
            let process_names = linked_processes.clone().map(|(process, index)| (&*process.name, index));
            let mut name_index = NameIndex::new(loader_names.chain(process_names));
            let job_ids = linked_processes
                .filter_map(|(process, index)| Some((Id::from_name(process.stable_key.as_ref()?), index)));
            name_index.indexes_by_name.extend(job_ids);
            for dependency in source_dependencies() {
                let [index, node_index] = [&dependency.name, &dependency.upstream_name].map(|name| {
                    *name_index.indexes_by_name.entry(Id::from_name(name)).or_insert_with(|| {
                        graph.other_names.push(name.clone());
                        upstream_edges.push(Vec::new());
                        upstream_edges.len() - 1
                    })
                });
                // Two processes of one loader may depend on each other.
                if index != node_index || Id::from_name(&dependency.name) == Id::from_name(&dependency.upstream_name) {
                    upstream_edges[index].push(Edge { node_index, origin: dependency.origin });
                }
            }
            graph.apply_rules(&name_index, settings, &mut upstream_edges);
            graph.sla_matches.retain(|(index, _)| *index < loaders.len());
            // Until every source is read, a name may only appear to be unknown.
            graph.conditions.retain(|_| snapshot.is_live());
        }
        graph.declared = Dag::from_edges(upstream_edges);
        for cycle in graph.declared.declared_cycles.iter().take(MAX_REPORTED_CONDITIONS) {
            let names = cycle.iter().map(|index| graph.get_node(*index, loaders).name.into()).collect();
            graph.conditions.insert(0, Condition::DependencyCycle { names });
        }
        graph
    }

    fn apply_rules(&mut self, name_index: &NameIndex, settings: &Settings, upstream_edges: &mut [Vec<Edge>]) {
        let mut find_matches = |section, pattern: &NamePattern| {
            let indexes = name_index.find_matches(pattern);
            if indexes.is_empty() && !settings.is_ignored(&pattern.get_text()) {
                self.conditions.push(Condition::UnmatchedPattern { section, pattern: pattern.get_text() });
            }
            indexes
        };
        for (rule_index, rule) in settings.sla_rules.iter().enumerate() {
            self.sla_matches.extend(find_matches("sla", &rule.pattern).into_iter().map(|index| (index, rule_index)));
        }
        self.sla_matches.sort_unstable();
        let mut edge_count = 0;
        for rule in &settings.dependency_rules {
            let indexes = find_matches("dependency", &rule.pattern);
            let upstream_indexes: Vec<_> =
                rule.upstream_patterns.iter().flat_map(|pattern| find_matches("dependency", pattern)).collect();
            edge_count += indexes.len() * upstream_indexes.len();
            if edge_count > MAX_CONFIG_EDGE_COUNT {
                return self.conditions.insert(0, Condition::TooManyDependencies { max_count: MAX_CONFIG_EDGE_COUNT });
            }
            for index in indexes {
                // A wildcard may match the loader's own name.
                let other_indexes = upstream_indexes.iter().filter(|node_index| **node_index != index);
                upstream_edges[index]
                    .extend(other_indexes.map(|&node_index| Edge { node_index, origin: DependencyOrigin::Config }));
            }
        }
    }

    pub(super) fn get_node<'a>(&'a self, index: usize, loaders: &'a [LoaderStatus]) -> GraphNode<'a> {
        let loader_status = loaders.get(index);
        GraphNode {
            name: loader_status.map_or_else(|| &self.other_names[index - loaders.len()], |status| &status.loader.name),
            loader_status,
        }
    }

    /// Returns the problem that lists the cycles, and the patterns that match nothing.
    pub fn find_graph_problem(&self) -> Option<Problem> {
        // A dependency on a load that has not run yet hides no deadline.
        let is_warning =
            |condition: &Condition| matches!(condition, Condition::UnmatchedPattern { section: "dependency", .. });
        let severity = if self.conditions.iter().all(is_warning) { Severity::Warning } else { Severity::Critical };
        let detail = ProblemDetail::Conditions(self.conditions.iter().take(MAX_REPORTED_CONDITIONS).cloned().collect());
        let subject_ref = SubjectRef::Source(Id::from_bytes(GRAPH_SUBJECT));
        (!self.conditions.is_empty()).then(|| Problem {
            severity,
            ..Problem::new(ProblemKind::InvalidData, subject_ref, GRAPH_SUBJECT, None, detail)
        })
    }
}
