//! Evaluates a snapshot into an `Assessment`.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use super::assessment::{Assessment, has_read_all_registries};
use super::dependencies::{DependencyGraph, StaleInputDetector};
use super::loaders::{
    IncrementStatus, LoaderStatus, add_virtual_loaders, build_overrides, evaluate_loader, link_loaders,
    propagate_unmute,
};
use super::maintenance::{find_latest_window, update_server_record};
use super::problems::{
    apply_lifecycle, detect_unit_mismatch, find_delivery_problems, find_missed_run_problems, find_registry_problems,
    find_run_problems, find_source_problems, find_state_file_problem,
};
use super::runs::ProcessView;
use super::source_tracking::{apply_renames, track_sources};
use crate::config::Settings;
use crate::domain::{Clock, Id, IdMap, LifecycleState, Problem, ProblemKind, Snapshot, SourceSnapshot, Time};

pub fn assess_snapshot(mut snapshot: Snapshot, settings: &Arc<Settings>, now: Time) -> Assessment {
    let server_record = update_server_record(&mut snapshot, settings);
    let clock = Clock { now, zone: snapshot.clock.zone };
    let maintenance_window = find_latest_window(&server_record, settings, clock);
    let mut lifecycle_changes = track_sources(&mut snapshot, settings);
    if let Some(lifecycle) = &snapshot.operational_state.lifecycle
        && lifecycle.server_record.clone().unwrap_or_default() != server_record
    {
        lifecycle_changes.server_record = Some(server_record);
    }
    let (mut assessment, mut problems) = evaluate_snapshot(snapshot, lifecycle_changes, settings, clock);
    problems.retain(|problem| problem.kind == ProblemKind::Source || !settings.is_ignored(&problem.subject));
    (problems, assessment.lifecycle_changes.problem_records) = apply_lifecycle(&assessment, problems, None);
    add_derived_problems(&mut assessment, &mut problems);
    // Source problems cannot be suppressed: an unreadable source would then be reported as healthy.
    for problem in problems.iter_mut().filter(|problem| problem.kind != ProblemKind::Source) {
        let is_name_muted = |name| assessment.get_overrides(name).is_some_and(|overrides| overrides.is_muted(clock));
        let is_muted = problem.list_subject_names().any(is_name_muted);
        (problem.is_muted, problem.is_acknowledged) = (is_muted, assessment.find_acknowledgement(problem).is_some());
    }
    assessment.maintenance_window = maintenance_window;
    for problem in &mut problems {
        problem.is_in_maintenance = assessment.is_covered_by_maintenance(problem);
    }
    problems.sort_by(|left, right| {
        (left.get_sort_key(), &left.subject, left.id).cmp(&(right.get_sort_key(), &right.subject, right.id))
    });
    assessment.assign_causes(&mut problems);
    Assessment {
        problems: problems.into_iter().map(Arc::new).collect(),
        problem_indexes: OnceLock::new(),
        ..assessment
    }
}

/// Adds the problems that follow from the open `problems` of upstream loaders, and from the `[[sla]]` rules.
fn add_derived_problems(assessment: &mut Assessment, problems: &mut Vec<Problem>) {
    let mut detector = StaleInputDetector::new(assessment, problems);
    let mut derived_problems = detector.find_problems();
    assessment.sla_statuses = assessment.evaluate_slas(&mut detector, &derived_problems);
    derived_problems.extend(assessment.find_sla_problems());
    let (derived_problems, changed_records) = apply_lifecycle(assessment, derived_problems, Some(problems));
    assessment.lifecycle_changes.problem_records.extend(changed_records);
    problems.extend(derived_problems);
}

/// Removes the subjects that match `ignore`, and those that belong to an ignored loader. Returns the number of their
/// distinct names. An ignored process of a monitored loader remains, because a retrigger must see that it is running.
fn remove_ignored_subjects(
    loaders: &mut Vec<LoaderStatus>,
    processes: &mut Vec<ProcessView>,
    increments: &mut Vec<IncrementStatus>,
    settings: &Settings,
) -> usize {
    let ignored_loaders: Vec<_> = loaders.extract_if(.., |status| settings.is_ignored(&status.loader.name)).collect();
    let loader_ids: HashSet<_> = ignored_loaders.iter().map(|status| status.loader.id).collect();
    let mut name_ids: HashSet<_> = ignored_loaders.iter().map(|status| Id::from_name(&status.loader.name)).collect();
    let mut should_retain = |name: &str, loader_id: Option<Id>| {
        let is_name_ignored = settings.is_ignored(name);
        name_ids.extend(is_name_ignored.then(|| Id::from_name(name)));
        loader_id.map_or(!is_name_ignored, |id| !loader_ids.contains(&id))
    };
    processes.retain(|process_view| should_retain(&process_view.process.name, process_view.loader_id));
    increments.retain(|status| should_retain(&status.increment.name, status.loader_id));
    name_ids.len()
}

/// Returns the assessment with no problems, and the problems that the rows show.
fn evaluate_snapshot(
    snapshot: Snapshot,
    lifecycle_changes: LifecycleState,
    settings: &Arc<Settings>,
    clock: Clock,
) -> (Assessment, Vec<Problem>) {
    let (mut loaders, mut processes, mut increments) = (Vec::new(), Vec::new(), Vec::new());
    for source in &snapshot.sources {
        let (as_of, is_live) = (source.get_evaluation_time(clock.now), source.is_live());
        for loader in source.data.registry.iter().flat_map(|registry| &registry.loaders) {
            loaders.push(LoaderStatus { is_live, ..evaluate_loader(loader, settings, Clock { now: as_of, ..clock }) });
        }
        for process in source.data.history.iter().flat_map(|history| history.processes.values()) {
            let (process, source_id) = (process.clone(), source.id);
            processes.push(ProcessView { process, source_id, zone: clock.zone, as_of, is_live, loader_id: None });
        }
        for increment in source.data.increments.iter().flat_map(|increment_set| &increment_set.increments) {
            increments.push(IncrementStatus::new(increment, as_of, is_live));
        }
    }
    let operational_state = &snapshot.operational_state;
    let mut overrides_by_subject = build_overrides(&apply_renames(&snapshot, &lifecycle_changes), clock.now);
    link_loaders(&mut loaders, &mut processes, &mut increments, &overrides_by_subject, settings);

    if has_read_all_registries(&snapshot) {
        let processes_and_increments = (&mut processes[..], &mut increments[..]);
        add_virtual_loaders(&mut loaders, processes_and_increments, &overrides_by_subject, &snapshot, settings, clock);
    }
    let has_loads = !loaders.is_empty() || !processes.is_empty() || !increments.is_empty();
    let ignored_count = remove_ignored_subjects(&mut loaders, &mut processes, &mut increments, settings);
    let registry_loader_count = loaders.partition_point(|status| status.loader.virtual_interval_unit.is_none());
    let loader_indexes: IdMap<_> =
        loaders.iter().enumerate().map(|(index, status)| (status.loader.id, index)).collect();

    let mut problems: Vec<_> = snapshot
        .sources
        .iter()
        .flat_map(|source| find_source_problems(source, &snapshot, settings, has_loads))
        .collect();
    let is_ignored = |name: &str| settings.is_ignored(name);
    problems.extend(snapshot.sources.iter().flat_map(|source| find_missed_run_problems(source, clock, is_ignored)));
    problems.extend(find_registry_problems(&loaders, settings, clock));
    if let Some(registry_source) = snapshot.sources.iter().find(|source| source.data.registry.is_some()) {
        problems.extend(detect_unit_mismatch(registry_source, &loaders[..registry_loader_count], &processes, settings));
    }
    let is_truncated = |source: &&SourceSnapshot| {
        source.data.history.as_ref().is_some_and(|history| history.truncated_row_counts.is_some())
    };
    let truncated_source_ids: Vec<_> = snapshot.sources.iter().filter(is_truncated).map(|source| source.id).collect();
    for process_view in &processes {
        let subject_name =
            process_view.loader_id.map_or(&*process_view.process.name, |id| &loaders[loader_indexes[&id]].loader.name);
        propagate_unmute(&mut overrides_by_subject, subject_name, process_view.process.name_id);
        let has_rejects_threshold = settings.has_rejects_threshold([subject_name, &process_view.process.name]);
        problems.extend(find_run_problems(
            process_view,
            has_rejects_threshold,
            truncated_source_ids.contains(&process_view.source_id),
        ));
        problems.extend(process_view.find_anomaly_problems());
    }
    for status in &mut increments {
        problems.extend(status.evaluate_state(status.loader_id.map(|id| &loaders[loader_indexes[&id]]), settings));
    }
    problems.extend(find_delivery_problems(&operational_state.watcher_status, clock));
    problems.extend(find_state_file_problem(operational_state, loaders.len() > registry_loader_count));
    let dependency_graph = DependencyGraph::build_graph(&loaders, &processes, &loader_indexes, &snapshot, settings);
    problems.extend(dependency_graph.find_graph_problem());
    let assessment = Assessment {
        dependency_graph,
        sla_statuses: IdMap::default(),
        cause_indexes: OnceLock::new(),
        ignored_count,
        lifecycle_changes,
        maintenance_window: None,
        error_frequencies: OnceLock::new(),
        problem_indexes: OnceLock::new(),
        loader_indexes,
        process_indexes: processes
            .iter()
            .enumerate()
            .map(|(index, process_view)| (process_view.process.id, index))
            .collect(),
        problems: Vec::new(),
        settings: settings.clone(),
        overrides_by_subject,
        increments,
        snapshot,
        clock,
        loaders,
        processes,
    };

    for status in &assessment.loaders {
        problems.extend(assessment.find_drift_problem(status));
        problems.extend(assessment.find_stale_timestamp_problem(status));
    }
    problems.extend(assessment.increments.iter().filter_map(|status| assessment.find_stale_watermark_problem(status)));
    (assessment, problems)
}
