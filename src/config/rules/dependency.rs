//! `[[dependency]]` and `[[sla]]`: what a load needs, and when it must be ready.

use serde::{Deserialize, Deserializer};

use super::calendar::parse_cron_expression;
use crate::config::template::NamePattern;
use crate::config::toml_text::deserialize_string_list;
use crate::domain::{Dag, DependencyOrigin, Edge, Id, IdMap, Zone};

/// Declares that the matching loaders read what the `upstream` loaders write.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct DependencyRule {
    /// The `[[server]]` that this section applies to.
    pub server: Option<String>,
    /// A loader or process name, with `*` and `?` as wildcards.
    #[serde(rename = "match")]
    pub pattern: NamePattern,
    /// The loaders that must load first, with `*` and `?` as wildcards.
    #[serde(rename = "upstream", deserialize_with = "deserialize_patterns")]
    #[cfg_attr(test, schemars(with = "crate::config::toml_text::StringList"))]
    pub upstream_patterns: Vec<NamePattern>,
}

/// The times by which the matching loaders must have loaded.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct SlaRule {
    /// The `[[server]]` that this section applies to.
    pub server: Option<String>,
    /// A loader or process name, with `*` and `?` as wildcards.
    #[serde(rename = "match")]
    pub pattern: NamePattern,
    /// A cron expression such as `0 7 * * 1-5`. Each time requires a load since the previous one.
    #[serde(rename = "due", deserialize_with = "deserialize_cron")]
    #[cfg_attr(test, schemars(with = "String"))]
    pub due_times: croner::Cron,
    /// The time zone of `due`, if it is not the server's.
    pub timezone: Option<Zone>,
}

fn deserialize_patterns<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<NamePattern>, D::Error> {
    let names = deserialize_string_list(deserializer)?;
    if names.is_empty() || names.iter().any(|name| name.trim().is_empty()) {
        return Err(serde::de::Error::custom("`upstream` needs at least one name, and no empty one"));
    }
    Ok(names.into_iter().map(NamePattern::from).collect())
}

fn deserialize_cron<'de, D: Deserializer<'de>>(deserializer: D) -> Result<croner::Cron, D::Error> {
    let add_example =
        |error: String| format!("{}; for 07:00 on weekdays, write \"0 7 * * 1-5\"", error.trim_end_matches('.'));
    parse_cron_expression(&String::deserialize(deserializer)?).map_err(add_example).map_err(serde::de::Error::custom)
}

/// Returns the names of a cycle among the names that `rules` spell out. A cycle through a wildcard depends on the
/// server's loaders, so an assessment reports it.
pub fn find_declared_cycle(rules: &[&DependencyRule]) -> Option<Vec<String>> {
    let (mut names, mut indexes, mut upstream_edges) = (Vec::new(), IdMap::default(), Vec::new());
    let mut get_index = |pattern: &NamePattern| {
        let name = pattern.get_literal_name()?;
        Some(*indexes.entry(Id::from_name(name)).or_insert_with(|| {
            names.push(name.to_string());
            names.len() - 1
        }))
    };
    let pairs = rules.iter().flat_map(|rule| rule.upstream_patterns.iter().map(|upstream| (&rule.pattern, upstream)));
    let index_pairs: Vec<_> =
        pairs.filter_map(|(pattern, upstream)| get_index(pattern).zip(get_index(upstream))).collect();
    upstream_edges.resize(names.len(), Vec::new());
    for (index, node_index) in index_pairs {
        upstream_edges[index].push(Edge { node_index, origin: DependencyOrigin::Config });
    }
    Some(Dag::from_edges(upstream_edges).declared_cycles.first()?.iter().map(|index| names[*index].clone()).collect())
}
