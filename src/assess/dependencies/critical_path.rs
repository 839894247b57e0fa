//! Finds the series of loads that takes longest.

use chrono::TimeDelta;

use crate::assess::assessment::Assessment;
use crate::domain::Edge;

impl Assessment {
    /// Returns the path through `node_index` with the greatest sum of typical durations, in the order of its loads.
    pub fn find_critical_path(&self, node_index: usize) -> Vec<usize> {
        let dag = self.get_complete_dag();
        let follow_longest_path = |edges: &[Vec<Edge>], sorted_indexes: &mut dyn Iterator<Item = &usize>| {
            // The duration and the length of the longest path from each node, and the next node on it.
            let mut paths = vec![((TimeDelta::zero(), 0), None); edges.len()];
            for &index in sorted_indexes {
                let next_index = edges[index].iter().map(|edge| edge.node_index).max_by_key(|index| paths[*index].0);
                let (duration, node_count) = next_index.map_or_default(|index| paths[index].0);
                let own_duration = self.loaders.get(index).and_then(|status| self.estimate_load_duration(status));
                paths[index] = ((duration + own_duration.unwrap_or_default(), node_count + 1), next_index);
            }
            Vec::from_iter(std::iter::successors(paths[node_index].1, |index| paths[*index].1))
        };
        let upstream_path = follow_longest_path(&dag.upstream_edges, &mut dag.sorted_indexes.iter());
        let downstream_path = follow_longest_path(&dag.downstream_edges, &mut dag.sorted_indexes.iter().rev());
        upstream_path.into_iter().rev().chain([node_index]).chain(downstream_path).collect()
    }
}
