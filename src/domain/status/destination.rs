//! The recipient of a message.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};

/// A mail address, or the name of a webhook. Comparisons ignore case, but a relay receives the original spelling.
#[derive(Clone, Debug, Default, Eq, Serialize, Deserialize)]
pub struct Destination(pub String);

impl Destination {
    pub fn is_mail(&self) -> bool {
        self.0.contains('@')
    }

    /// Returns the name of the webhook, or `@` for every mail address. A channel fails as a whole.
    pub fn get_channel_name(&self) -> &str {
        if self.is_mail() { "@" } else { &self.0 }
    }

    fn list_lowercase_characters(&self) -> impl Iterator<Item = char> {
        self.0.chars().flat_map(char::to_lowercase)
    }
}

impl Ord for Destination {
    fn cmp(&self, other: &Self) -> Ordering {
        self.list_lowercase_characters().cmp(other.list_lowercase_characters())
    }
}

impl PartialOrd for Destination {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Destination {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Hash for Destination {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.list_lowercase_characters().for_each(|character| character.hash(hasher));
    }
}

impl std::fmt::Display for Destination {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}
