//! Sorts the retriggers of a batch by their dependencies, and projects when the batch ends.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::sync::Arc;

use chrono::TimeDelta;

use crate::actions::action::ActionPlan;
use crate::actions::action_rejection::{ActionRejection, PlanResult, SkippedTargets, reject_action};
use crate::assess::Assessment;
use crate::config::{Preset, SourceRole};
use crate::domain::{
    ActionOutcome, Clock, Dag, DependencyOrigin, Edge, JournalEntry, SubjectRef, Time, format_count, format_cycle,
    format_list,
};
use crate::present::{DetailField, format_duration, format_short_time};

const MAX_LISTED_NAMES: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TargetRole {
    /// The index of the plan that starts the target's load. Several targets may share a plan.
    Planned(usize),
    /// The target cannot be started, so the loads that depend on it are left out too.
    LeftOut,
}

#[derive(Clone, Debug, Default)]
pub struct OrderedLoad {
    /// The indexes of the earlier plans that must load first.
    pub prerequisite_indexes: Vec<usize>,
    /// The running retriggers of upstream loads outside the batch.
    pub awaited_entries: Vec<Arc<JournalEntry>>,
    /// The upstream loads outside the batch that something else is running, each with the start of that run.
    pub awaited_runs: Vec<(String, Time)>,
    /// The names of all of those, each marked if only an inferred edge leads to it.
    upstream_labels: Vec<String>,
    duration: Option<TimeDelta>,
    due_at: Option<Time>,
}

#[derive(Clone, Debug)]
pub struct RecoveryOrder {
    /// By plan index.
    pub loads: Vec<OrderedLoad>,
    pub warnings: Vec<String>,
    /// The confirmation time of the batch that this one resumes.
    pub resumed_at: Option<Time>,
    /// The plans are those of `--downstream` or of a resumed batch, so even a single one is a batch.
    pub is_expanded: bool,
    has_dependencies: bool,
    clock: Clock,
}

/// What a node passes to the nodes that depend on it.
#[derive(Clone, Default)]
struct NodeInputs {
    /// The nearest planned or running nodes, each with the weakest origin on its strongest path.
    origins_by_node: BTreeMap<usize, DependencyOrigin>,
    left_out_index: Option<usize>,
}

fn find_running_entry(assessment: &Assessment, node_index: usize) -> Option<&Arc<JournalEntry>> {
    let overrides = assessment.get_overrides(assessment.get_graph_node(node_index).name)?;
    overrides.last_retrigger.as_ref().filter(|entry| entry.outcome == ActionOutcome::Running)
}

fn find_run_start(assessment: &Assessment, node_index: usize) -> Option<Time> {
    let subject_ref = SubjectRef::Loader(assessment.loaders.get(node_index)?.loader.id);
    Some(assessment.find_active_run(subject_ref)?.get_run().started_at)
}

fn is_node_running(assessment: &Assessment, node_index: usize) -> bool {
    find_running_entry(assessment, node_index).is_some() || find_run_start(assessment, node_index).is_some()
}

/// Fails if a source of dependencies cannot be read, so that the order of a batch may be wrong.
fn require_readable_graph(assessment: &Assessment) -> PlanResult<()> {
    let has_dependencies = |preset: &Preset| preset.list_roles().any(|(role, _)| role == SourceRole::Dependencies);
    let mut sources = assessment.snapshot.sources.iter().filter(|source| !source.is_live());
    match sources.find(|source| assessment.settings.find_preset(&source.name).is_some_and(has_dependencies)) {
        Some(source) => reject_action(format!(
            "{} cannot be read, so the order of these loads is not known; repair it, or retrigger one load at a time",
            source.name
        )),
        None => Ok(()),
    }
}

/// Returns the inputs of each planned node.
fn collect_inputs(assessment: &Assessment, roles: &BTreeMap<usize, TargetRole>) -> BTreeMap<usize, NodeInputs> {
    let dag = assessment.get_complete_dag();
    let (mut outputs, mut planned_inputs) = (vec![NodeInputs::default(); dag.upstream_edges.len()], BTreeMap::new());
    for &node_index in &dag.sorted_indexes {
        let mut inputs = NodeInputs::default();
        for edge in &dag.upstream_edges[node_index] {
            let upstream = &outputs[edge.node_index];
            inputs.left_out_index = inputs.left_out_index.or(upstream.left_out_index);
            for (index, origin) in &upstream.origins_by_node {
                let path_origin = edge.origin.max(*origin);
                inputs
                    .origins_by_node
                    .entry(*index)
                    .and_modify(|origin| *origin = path_origin.min(*origin))
                    .or_insert(path_origin);
            }
        }
        match roles.get(&node_index) {
            Some(TargetRole::Planned(_)) => {
                planned_inputs.insert(node_index, inputs.clone());
                inputs.origins_by_node = [(node_index, DependencyOrigin::Config)].into();
            }
            _ if !dag.downstream_edges[node_index].is_empty() && is_node_running(assessment, node_index) => {
                _ = inputs.origins_by_node.insert(node_index, DependencyOrigin::Config)
            }
            Some(TargetRole::LeftOut) => _ = inputs.left_out_index.get_or_insert(node_index),
            None => {}
        }
        outputs[node_index] = inputs;
    }
    planned_inputs
}

/// Warns of each declared upstream load that is broken or running, and that the batch neither repairs nor waits for.
fn list_upstream_warnings(assessment: &Assessment, roles: &BTreeMap<usize, TargetRole>, is_batch: bool) -> Vec<String> {
    let dag = &assessment.dependency_graph.declared;
    let edges = roles.keys().flat_map(|index| &dag.upstream_edges[*index]);
    let upstream_indexes: BTreeSet<_> =
        edges.map(|edge| edge.node_index).filter(|index| !roles.contains_key(index)).collect();
    let lacking_indexes =
        BTreeSet::from_iter(assessment.problems.iter().filter_map(|problem| assessment.find_lacking_node(problem)));
    let build_warning = |index: usize| {
        let loader = &assessment.loaders.get(index)?.loader;
        if is_node_running(assessment, index) {
            return (!is_batch)
                .then(|| format!("upstream {} is running, so the load would run on stale input", loader.name));
        }
        if lacking_indexes.contains(&index) {
            return Some(format!("upstream {} has yet to load, so the load would run on stale input", loader.name));
        }
        let problem = assessment
            .list_problems(SubjectRef::Loader(loader.id))
            .into_iter()
            .find(|problem| problem.is_bad_input())?;
        Some(format!(
            "upstream {} has a problem ({}), so the load would run on stale input",
            loader.name,
            problem.kind.get_label()
        ))
    };
    upstream_indexes.into_iter().filter_map(build_warning).collect()
}

impl RecoveryOrder {
    /// Sorts `plans` so that each follows its prerequisites, and moves those that cannot run to `skipped_targets`.
    pub fn sort_plans(
        assessment: &Assessment,
        target_roles: &[(SubjectRef, TargetRole)],
        is_expanded: bool,
        resumed_at: Option<Time>,
        plans: &mut Vec<ActionPlan>,
        skipped_targets: &mut SkippedTargets,
    ) -> PlanResult<Self> {
        let mut roles: BTreeMap<_, _> = target_roles
            .iter()
            .filter_map(|(target, role)| Some((assessment.find_node_index(*target)?, *role)))
            .collect();
        let is_batch = target_roles.len() > 1 || is_expanded;
        if is_batch {
            require_readable_graph(assessment)?;
        }
        let get_name = |node_index: usize| assessment.get_graph_node(node_index).name;
        let mut rejections = vec![None; plans.len()];
        // The order within a declared cycle is not known.
        for cycle in assessment.dependency_graph.declared.declared_cycles.iter().filter(|_| is_batch) {
            let names = Vec::from_iter(cycle.iter().map(|index| get_name(*index)));
            for node_index in cycle {
                if let Some(TargetRole::Planned(plan_index)) =
                    roles.get_mut(node_index).map(|role| std::mem::replace(role, TargetRole::LeftOut))
                {
                    rejections[plan_index] = Some(format!("its dependencies form a cycle: {}", format_cycle(&names)));
                }
            }
        }
        let (mut loads, mut upstream_edges) =
            (vec![OrderedLoad::default(); plans.len()], vec![Vec::new(); plans.len()]);
        for (node_index, inputs) in is_batch.then(|| collect_inputs(assessment, &roles)).into_iter().flatten() {
            let TargetRole::Planned(plan_index) = roles[&node_index] else { continue };
            if let Some(index) = inputs.left_out_index {
                rejections[plan_index] = Some(format!("it depends on {}, which is left out", get_name(index)));
            }
            for (upstream_index, origin) in inputs.origins_by_node {
                match roles.get(&upstream_index) {
                    Some(&TargetRole::Planned(index)) if index == plan_index => continue,
                    Some(&TargetRole::Planned(index)) => {
                        upstream_edges[plan_index].push(Edge { node_index: index, origin })
                    }
                    _ => match find_running_entry(assessment, upstream_index) {
                        Some(entry) => loads[plan_index].awaited_entries.push(entry.clone()),
                        None => loads[plan_index].awaited_runs.extend(
                            find_run_start(assessment, upstream_index)
                                .map(|time| (get_name(upstream_index).into(), time)),
                        ),
                    },
                }
                let origin_suffix = if origin == DependencyOrigin::Inferred { " (inferred)" } else { "" };
                loads[plan_index].upstream_labels.push(format!("{}{origin_suffix}", get_name(upstream_index)));
            }
        }

        let (plan_dag, mut unsorted_plans) =
            (Dag::from_edges(upstream_edges), Vec::from_iter(plans.drain(..).map(Some)));
        let (mut sorted_loads, mut new_indexes) = (Vec::new(), vec![None; loads.len()]);
        for &plan_index in &plan_dag.sorted_indexes {
            let Some(plan) = unsorted_plans[plan_index].take() else { continue };
            let prerequisite_indexes: Option<Vec<_>> =
                plan_dag.upstream_edges[plan_index].iter().map(|edge| new_indexes[edge.node_index]).collect();
            let (None, Some(prerequisite_indexes)) = (&rejections[plan_index], prerequisite_indexes) else {
                let reason =
                    rejections[plan_index].take().unwrap_or_else(|| "it depends on a load that is left out".into());
                skipped_targets.push((plan.subject_name, ActionRejection::NotAllowed(reason)));
                continue;
            };
            let status = assessment.find_loader(plan.subject_ref);
            sorted_loads.push(OrderedLoad {
                prerequisite_indexes,
                duration: status.and_then(|status| assessment.estimate_load_duration(status)),
                due_at: status.and_then(|status| Some(assessment.sla_statuses.get(&status.loader.id)?.due_at)),
                ..std::mem::take(&mut loads[plan_index])
            });
            new_indexes[plan_index] = Some(plans.len());
            plans.push(plan);
        }
        let mut warnings = list_upstream_warnings(assessment, &roles, is_batch);
        let graph_problem = assessment.dependency_graph.find_graph_problem().filter(|_| is_batch);
        warnings.extend(graph_problem.map(|problem| problem.format_detail()));
        if let ([(target, _)], true, None) = (target_roles, is_expanded, resumed_at) {
            warnings.push(format!("no load is known to depend on {}", assessment.get_display_name(*target)));
        }
        Ok(Self {
            has_dependencies: sorted_loads.iter().any(|load| !load.upstream_labels.is_empty()),
            loads: sorted_loads,
            warnings,
            resumed_at,
            is_expanded,
            clock: assessment.clock,
        })
    }

    /// Returns the projected end of each load, if at most `concurrency` run at once.
    fn project_end_times(&self, concurrency: usize) -> Vec<Time> {
        let (mut end_times, mut slot_times) =
            (Vec::new(), BinaryHeap::from(vec![Reverse(self.clock.now); concurrency]));
        for load in &self.loads {
            let slot_time = slot_times.pop().map_or(self.clock.now, |Reverse(time)| time);
            let start_time = load.prerequisite_indexes.iter().map(|index| end_times[*index]).fold(slot_time, Ord::max);
            let end_time = start_time + load.duration.unwrap_or_default();
            end_times.push(end_time);
            slot_times.push(Reverse(end_time));
        }
        end_times
    }

    pub fn build_summary_fields(&self, concurrency: usize) -> Vec<DetailField> {
        let prerequisite_indexes: BTreeSet<_> = self.loads.iter().flat_map(|load| &load.prerequisite_indexes).collect();
        let is_unordered = |(index, load): &(usize, &OrderedLoad)| {
            load.upstream_labels.is_empty() && !prerequisite_indexes.contains(index)
        };
        let order_text = match self.loads.iter().enumerate().filter(is_unordered).count() {
            _ if !self.has_dependencies => "not known: no dependency links these loads, so they start as listed".into(),
            0 => "by dependency; a failure skips its downstream".into(),
            load_count => format!(
                "by dependency; not known for {}, which no dependency links to the others",
                format_count(load_count, "load")
            ),
        };
        let (end_times, format_time) =
            (self.project_end_times(concurrency), |time| format_short_time(time, self.clock));
        let end_time = end_times.iter().copied().fold(self.clock.now, Ord::max);
        let time_text = format!("{} (in {})", format_time(end_time), format_duration(end_time - self.clock.now));
        let finish_text = match self.loads.iter().filter(|load| load.duration.is_none()).count() {
            load_count if load_count == self.loads.len() => "not known: no load has a typical duration".into(),
            0 if self.loads.iter().all(|load| load.awaited_entries.is_empty() && load.awaited_runs.is_empty()) => {
                format!("about {time_text}")
            }
            0 => format!("{time_text} at the earliest, since it waits for a running load"),
            load_count => {
                format!("{time_text} at the earliest: no typical duration for {}", format_count(load_count, "load"))
            }
        };
        let slacks = self
            .loads
            .iter()
            .zip(end_times)
            .filter_map(|(load, end_time)| Some((load.due_at? - end_time, load.due_at?)));
        let sla_suffix = slacks.min().map_or_default(|(slack, due_at)| {
            let relation = if slack < TimeDelta::zero() { "after" } else { "before" };
            format!("; {} {relation} the SLA of {}", format_duration(slack.abs()), format_time(due_at))
        });
        let mut fields = vec![("Finish", finish_text + &sla_suffix)];
        fields.splice(..0, (self.loads.len() > 1).then(|| ("Order", format!("{order_text}; {concurrency} at once"))));
        fields
    }

    /// Formats the position of a plan: `2. Order facts, after Stage orders`.
    pub fn format_load_label(&self, plan_index: usize, name: &str) -> String {
        match &self.loads[plan_index].upstream_labels[..] {
            [] if !self.has_dependencies => name.into(),
            [] => format!("{}. {name}", plan_index + 1),
            labels => format!("{}. {name}, after {}", plan_index + 1, format_list(labels, MAX_LISTED_NAMES)),
        }
    }
}
