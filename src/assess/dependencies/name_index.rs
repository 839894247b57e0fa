//! Finds the nodes that a name or a pattern refers to.

use std::cell::OnceCell;

use crate::config::NamePattern;
use crate::domain::{Id, IdMap};

/// Each node has the name of its loader and the names of its processes.
pub struct NameIndex<'a> {
    names: Vec<(&'a str, usize)>,
    /// The lowercase `names`, sorted, so that a pattern is tested only against the names with its literal prefix.
    sorted_names: OnceCell<Vec<(String, usize)>>,
    pub indexes_by_name: IdMap<usize>,
}

impl<'a> NameIndex<'a> {
    /// Of equal `names`, the first has precedence.
    pub fn new(names: impl Iterator<Item = (&'a str, usize)>) -> Self {
        let (mut names, mut indexes_by_name) = (Vec::from_iter(names), IdMap::default());
        indexes_by_name.reserve(names.len());
        names.retain(|(name, index)| {
            let previous_count = indexes_by_name.len();
            indexes_by_name.entry(Id::from_name(name)).or_insert(*index);
            indexes_by_name.len() > previous_count
        });
        Self { names, sorted_names: OnceCell::new(), indexes_by_name }
    }

    pub fn find_matches(&self, pattern: &NamePattern) -> Vec<usize> {
        if let Some(name) = pattern.get_literal_name() {
            return Vec::from_iter(self.indexes_by_name.get(&Id::from_name(name)).copied());
        }
        let sorted_names = self.sorted_names.get_or_init(|| {
            let mut names: Vec<_> = self.names.iter().map(|(name, index)| (name.to_lowercase(), *index)).collect();
            names.sort_unstable();
            names
        });
        let prefix = pattern.get_literal_prefix().to_lowercase();
        let candidates = sorted_names[sorted_names.partition_point(|(name, _)| *name < prefix)..].iter();
        let matches =
            candidates.take_while(|(name, _)| name.starts_with(&prefix)).filter(|(name, _)| pattern.matches_name(name));
        let mut indexes: Vec<_> = matches.map(|(_, index)| *index).collect();
        indexes.sort_unstable();
        indexes.dedup();
        indexes
    }
}
