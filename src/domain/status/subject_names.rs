//! Detects renamed jobs and loaders. It is persisted as JSON: serialized names must not change.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::domain::value::{Id, Time};

/// The names of the subjects of one source, and their renames.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SubjectNames {
    /// Each name with a key that a rename does not change: a `job_id`, or the ID and the date added of a loader.
    /// Sorted by key.
    keyed_names: Vec<(String, String)>,
    /// Oldest first.
    pub renames: Vec<Rename>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rename {
    pub former_name: String,
    pub new_name: String,
    pub observed_at: Time,
}

impl SubjectNames {
    /// Compares `current_names`, pairs of a key and a name, with the stored names. Returns `None` if they are equal.
    /// With `can_reuse_keys`, a key may come to denote another subject.
    pub fn compute_update(
        &self,
        current_names: &BTreeMap<String, &str>,
        can_reuse_keys: bool,
        now: Time,
    ) -> Option<Self> {
        let stored_pairs = self.keyed_names.iter().map(|(key, name)| (key, name.as_str()));
        if stored_pairs.eq(current_names.iter().map(|(key, name)| (key, *name))) {
            return None;
        }
        let stored_name_ids: HashSet<_> = self.keyed_names.iter().map(|(_, name)| Id::from_name(name)).collect();
        let current_name_ids: HashSet<_> = current_names.values().map(|name| Id::from_name(name)).collect();
        // A table that is filled again may assign its IDs in another order, which renames nothing.
        let find_rename = |(key, name): (&String, &&str)| {
            let (_, former_name) =
                &self.keyed_names[self.keyed_names.binary_search_by_key(&key, |(key, _)| key).ok()?];
            let [former_id, new_id] = [former_name.as_str(), name].map(Id::from_name);
            let is_reordered =
                can_reuse_keys && (current_name_ids.contains(&former_id) || stored_name_ids.contains(&new_id));
            (former_id != new_id && !is_reordered).then(|| Rename {
                former_name: former_name.clone(),
                new_name: (*name).into(),
                observed_at: now,
            })
        };
        Some(Self {
            renames: self.renames.iter().cloned().chain(current_names.iter().filter_map(find_rename)).collect(),
            keyed_names: current_names.iter().map(|(key, name)| (key.clone(), (*name).into())).collect(),
        })
    }

    /// Returns the current name of the subject that had `name` at `time`.
    pub fn resolve_name<'a>(&'a self, name: &'a str, time: Time) -> &'a str {
        // The renames of one observation are simultaneous, so two subjects can exchange their names.
        let observations = self.renames.chunk_by(|left, right| left.observed_at == right.observed_at);
        observations.filter(|renames| time <= renames[0].observed_at).fold(name, |name, renames| {
            let rename = renames.iter().find(|rename| Id::from_name(name) == Id::from_name(&rename.former_name));
            rename.map_or(name, |rename| &rename.new_name)
        })
    }
}
