//! Describes causes and effects, the state of an `[[sla]]`, and the neighbourhood of a loader in the graph.

use std::collections::HashMap;

use chrono::TimeDelta;

use super::detail_fields::DetailField;
use crate::assess::{Assessment, GraphNode};
use crate::domain::{Clock, DependencyOrigin, Problem, SlaState, SlaStatus, SubjectRef, format_count, format_list};
use crate::present::format::{format_optional_value, format_short_time};

const MAX_LISTED_NAMES: usize = 10;
const MAX_LISTED_EFFECTS: usize = 8;

impl SlaStatus {
    /// Formats the state with the time that matters first: `restart Stage orders by 05:35 for 07:00`.
    pub fn format_summary(&self, clock: Clock) -> String {
        let [due_text, end_text] = [self.due_at, self.projected_at].map(|time| format_short_time(time, clock));
        let end_text =
            if self.is_lower_bound { format!("{end_text} at the earliest") } else { format!("about {end_text}") };
        let verb = if self.needs_restart { "restart" } else { "start" };
        match (self.state, &self.latest_start) {
            (SlaState::Met, _) => format!("due {due_text}; loaded {}", format_short_time(self.projected_at, clock)),
            (SlaState::OnTrack, _) => format!("due {due_text}; ends {end_text}"),
            (SlaState::AtRisk, Some((start_time, name))) if *start_time == self.due_at && self.is_lower_bound => {
                format!("{verb} {name} now to hold {due_text}; no typical duration is known")
            }
            (SlaState::AtRisk, Some((start_time, name))) if self.projected_at <= self.due_at => {
                format!("{verb} by {} to hold {due_text}, from {name}", format_short_time(*start_time, clock))
            }
            (state, latest_start) => {
                let outcome = match state {
                    SlaState::Missed if self.has_stale_load => format!("only a stale load for {due_text}"),
                    SlaState::Missed => format!("no load by {due_text}"),
                    _ => format!("{due_text} cannot hold"),
                };
                let condition = latest_start
                    .as_ref()
                    .filter(|_| self.needs_restart || state == SlaState::Missed)
                    .map(|(_, name)| format!("{name} {verb}s now"));
                format!("{outcome}; ends {end_text}{}", format_optional_value(" if ", condition))
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Relation {
    Upstream,
    Selected,
    Downstream,
}

/// One node in a listing of the graph.
pub struct DependencyLine {
    pub node_index: usize,
    /// `None` in a listing of the whole graph.
    pub relation: Option<Relation>,
    pub is_critical: bool,
    /// The direct upstream loads, with the inferred ones marked.
    pub upstream_text: String,
    pub state_text: String,
    pub duration: Option<TimeDelta>,
    pub sla_text: Option<String>,
}

fn format_problem_line(problem: &Problem) -> String {
    format!("{}, {}: {}", problem.subject, problem.kind.get_label(), problem.format_detail())
}

impl Assessment {
    /// Returns the cause of the problems of `subject_ref`, what they affect, and the state of its `[[sla]]`.
    pub fn build_dependency_fields(&self, subject_ref: SubjectRef) -> Vec<DetailField> {
        let problems = self.list_problems(subject_ref);
        let cause = problems
            .iter()
            .filter_map(|problem| self.find_cause(problem))
            .find(|cause| !problems.iter().any(|problem| problem.id == cause.id));
        let mut fields = Vec::from_iter(cause.map(|cause| ("Waiting for", format_problem_line(cause))));
        let affected_loaders =
            problems.iter().map(|problem| self.list_affected_loaders(problem)).find(|loaders| !loaders.is_empty());
        fields.extend(affected_loaders.map(|loaders| {
            (
                "Affects",
                format_list(&Vec::from_iter(loaders.iter().map(|status| &status.loader.name)), MAX_LISTED_NAMES),
            )
        }));
        let mut effects = Vec::from_iter(problems.iter().flat_map(|problem| self.list_effects(problem)));
        effects.retain(|effect| problems.iter().all(|problem| problem.id != effect.id));
        effects.sort_by_key(|effect| !effect.kind.is_sla());
        fields.extend(effects.iter().take(MAX_LISTED_EFFECTS).map(|effect| ("Effect", format_problem_line(effect))));
        if let omitted_count @ 1.. = effects.len().saturating_sub(MAX_LISTED_EFFECTS) {
            fields.push(("Effect", format!("and {}", format_count(omitted_count, "more problem"))));
        }
        if let Some(sla_status) =
            self.find_loader(subject_ref).and_then(|status| self.sla_statuses.get(&status.loader.id))
        {
            fields.push(("SLA", sla_status.format_summary(self.clock)));
            fields.extend(
                (sla_status.critical_path.len() > 1).then(|| ("Critical path", sla_status.critical_path.join(" → "))),
            );
        }
        fields
    }

    fn format_node_state(&self, node: GraphNode) -> String {
        let Some(status) = node.loader_status else { return "not monitored".into() };
        let subject_ref = SubjectRef::Loader(status.loader.id);
        match self.list_problems(subject_ref).first() {
            _ if self.find_active_run(subject_ref).is_some() => "running".into(),
            Some(problem) => problem.kind.get_label(),
            None => status.state.get_label().into(),
        }
    }

    /// Lists the nodes upstream and downstream of `selected_index` or, if it is `None`, every node with an edge. Each
    /// follows its upstream nodes.
    pub fn list_dependency_lines(&self, selected_index: Option<usize>) -> Vec<DependencyLine> {
        let dag = self.get_complete_dag();
        let mut relations = HashMap::new();
        if let Some(index) = selected_index {
            relations.extend(dag.list_upstream(index).into_iter().map(|index| (index, Relation::Upstream)));
            relations.extend(dag.list_downstream(&[index]).into_iter().map(|index| (index, Relation::Downstream)));
            relations.insert(index, Relation::Selected);
        }
        let critical_path = selected_index.map_or_default(|index| self.find_critical_path(index));
        let is_listed = |index: &&usize| match selected_index {
            Some(_) => relations.contains_key(index),
            None => !dag.upstream_edges[**index].is_empty() || !dag.downstream_edges[**index].is_empty(),
        };
        let build_line = |&node_index: &usize| {
            let node = self.get_graph_node(node_index);
            let upstream_labels = dag.upstream_edges[node_index].iter().map(|edge| {
                let origin_suffix = if edge.origin == DependencyOrigin::Inferred { " (inferred)" } else { "" };
                format!("{}{origin_suffix}", self.get_graph_node(edge.node_index).name)
            });
            DependencyLine {
                node_index,
                relation: relations.get(&node_index).copied(),
                is_critical: critical_path.contains(&node_index),
                upstream_text: format_list(&upstream_labels.collect::<Vec<_>>(), MAX_LISTED_NAMES),
                state_text: self.format_node_state(node),
                duration: node.loader_status.and_then(|status| self.estimate_load_duration(status)),
                sla_text: node
                    .loader_status
                    .and_then(|status| Some(self.sla_statuses.get(&status.loader.id)?.format_summary(self.clock))),
            }
        };
        let mut lines: Vec<_> = dag.sorted_indexes.iter().filter(is_listed).map(build_line).collect();
        lines.sort_by_key(|line| line.relation.map(|relation| relation as u8));
        lines
    }
}
