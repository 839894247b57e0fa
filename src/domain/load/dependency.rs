//! Dependencies between loads, and their topological order.

use serde::Serialize;

/// The evidence for a dependency, from the strongest to the weakest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum DependencyOrigin {
    Config,
    /// The `dependencies` role of a source in the config.
    Source,
    /// The server's own metadata, such as a job step that starts another job.
    Discovered,
    /// The run history. It orders a recovery, and raises and suppresses no problem.
    Inferred,
}

/// A dependency that a source returned.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NamedDependency {
    /// A name, or the `job_id` of an Agent job.
    pub name: String,
    pub upstream_name: String,
    pub origin: DependencyOrigin,
}

/// A dependency, as seen from one of its two nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Edge {
    /// The index of the other node.
    pub node_index: usize,
    pub origin: DependencyOrigin,
}

/// A directed acyclic graph of node indexes.
#[derive(Clone, Debug, Default)]
pub struct Dag {
    /// By node index.
    pub upstream_edges: Vec<Vec<Edge>>,
    pub downstream_edges: Vec<Vec<Edge>>,
    /// Every node, after its upstream nodes.
    pub sorted_indexes: Vec<usize>,
    /// The cycles whose edges are all declared, each in the order in which its loads would run.
    pub declared_cycles: Vec<Vec<usize>>,
}

impl Dag {
    /// Builds the graph from the `upstream_edges` of each node. Of duplicate edges the strongest remains, and of a
    /// cycle the weakest is removed.
    pub fn from_edges(mut upstream_edges: Vec<Vec<Edge>>) -> Self {
        let node_count = upstream_edges.len();
        let mut downstream_edges = vec![Vec::new(); node_count];
        for (node_index, edges) in upstream_edges.iter_mut().enumerate() {
            edges.sort_unstable();
            edges.dedup_by_key(|edge| edge.node_index);
            for edge in edges {
                downstream_edges[edge.node_index].push(Edge { node_index, origin: edge.origin });
            }
        }
        let mut waiting_counts: Vec<_> = upstream_edges.iter().map(Vec::len).collect();
        let sorted_indexes = (0..node_count).filter(|index| waiting_counts[*index] == 0).collect();
        let mut dag = Self { upstream_edges, downstream_edges, sorted_indexes, declared_cycles: Vec::new() };
        let (mut visited_count, mut unsorted_index) = (0, 0);
        while visited_count < node_count {
            let released_indexes = if let Some(index) = dag.sorted_indexes.get(visited_count) {
                visited_count += 1;
                dag.downstream_edges[*index].iter().map(|edge| edge.node_index).collect()
            } else {
                unsorted_index += waiting_counts[unsorted_index..].iter().take_while(|count| **count == 0).count();
                vec![dag.break_cycle(unsorted_index, &waiting_counts)]
            };
            for index in released_indexes {
                waiting_counts[index] -= 1;
                dag.sorted_indexes.extend((waiting_counts[index] == 0).then_some(index));
            }
        }
        dag
    }

    /// Removes the weakest edge of a cycle that is upstream of `start_index`. Returns the downstream node of that edge.
    fn break_cycle(&mut self, start_index: usize, waiting_counts: &[usize]) -> usize {
        let (mut path, mut path_positions, mut index) = (Vec::new(), fnv::FnvHashMap::default(), start_index);
        while !path_positions.contains_key(&index) {
            path_positions.insert(index, path.len());
            let unsorted_edge = self.upstream_edges[index].iter().find(|edge| waiting_counts[edge.node_index] > 0);
            let edge = *unsorted_edge.expect("an unsorted node has an unsorted upstream node");
            path.push((index, edge));
            index = edge.node_index;
        }
        let cycle = &path[path_positions[&index]..];
        let &(node_index, edge) = cycle.iter().max_by_key(|(_, edge)| edge.origin).expect("a cycle has an edge");
        if edge.origin <= DependencyOrigin::Source {
            self.declared_cycles.push(cycle.iter().rev().map(|(index, _)| *index).collect());
        }
        self.upstream_edges[node_index].retain(|other_edge| other_edge.node_index != edge.node_index);
        self.downstream_edges[edge.node_index].retain(|other_edge| other_edge.node_index != node_index);
        node_index
    }

    /// Returns the nodes that `start_index` depends on, directly or not, nearest first.
    pub fn list_upstream(&self, start_index: usize) -> Vec<usize> {
        list_reachable_nodes(&self.upstream_edges, &[start_index])
    }

    /// Returns the other nodes that depend on any of `start_indexes`, directly or not, nearest first.
    pub fn list_downstream(&self, start_indexes: &[usize]) -> Vec<usize> {
        list_reachable_nodes(&self.downstream_edges, start_indexes)
    }
}

fn list_reachable_nodes(edges: &[Vec<Edge>], start_indexes: &[usize]) -> Vec<usize> {
    let (mut indexes, mut position) = (start_indexes.to_vec(), 0);
    let mut seen_indexes: fnv::FnvHashSet<_> = start_indexes.iter().copied().collect();
    while let Some(&index) = indexes.get(position) {
        indexes.extend(edges[index].iter().map(|edge| edge.node_index).filter(|index| seen_indexes.insert(*index)));
        position += 1;
    }
    indexes.split_off(start_indexes.len())
}

/// Formats the `names` of a cycle: `A → B → A`.
pub fn format_cycle(names: &[impl AsRef<str>]) -> String {
    names.iter().chain(names.first()).map(AsRef::as_ref).collect::<Vec<_>>().join(" → ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_graph_is_sorted_and_only_declared_cycles_are_reported() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            // Declared edges lead only to lower indexes, so every cycle contains an inferred edge.
            let mut build_edge = |index| {
                let node_index = rng.usize(..12);
                let origin = if node_index < index { DependencyOrigin::Config } else { DependencyOrigin::Inferred };
                Edge { node_index, origin }
            };
            let edges: Vec<_> = (0..12).map(|index| vec![build_edge(index), build_edge(index)]).collect();
            let dag = Dag::from_edges(edges.clone());
            let get_position = |index| dag.sorted_indexes.iter().position(|other| *other == index).unwrap();
            assert!(dag.sorted_indexes.len() == 12 && dag.declared_cycles.is_empty());
            for (index, node_edges) in edges.iter().enumerate() {
                let is_kept =
                    |edge: &Edge| edge.origin == DependencyOrigin::Inferred || dag.upstream_edges[index].contains(edge);
                assert!(node_edges.iter().all(is_kept));
                assert!(dag.list_upstream(index).into_iter().all(|other| get_position(other) < get_position(index)));
            }
        }
        let build_edges = |node_index| vec![Edge { node_index, origin: DependencyOrigin::Config }];
        assert_eq!(Dag::from_edges([1, 3, 1, 2].map(build_edges).into()).declared_cycles, [[2, 3, 1]]);
    }
}
