//! Decides whether two plans have the same effect.

use std::hash::{DefaultHasher, Hash, Hasher};

/// A hash of the values that determine the effect of a plan. It is valid only within one executable.
#[derive(serde::Serialize, serde::Deserialize, Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ComparisonKey(u64);

impl ComparisonKey {
    pub fn new(values: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        values.hash(&mut hasher);
        Self(hasher.finish())
    }
}
