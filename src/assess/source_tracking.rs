//! Compares the sources and their subjects with what was stored, to detect vanished sources and renames.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use chrono::TimeDelta;

use super::assessment::{Assessment, is_server_placeholder};
use crate::config::{Preset, Settings, SourceRole};
use crate::domain::{
    Id, JournalEntry, LifecycleState, ProblemRecord, Rename, Snapshot, SourceDetection, SourceSnapshot, SourceState,
    SubjectNames, is_newer_than_snapshot,
};

const DETECTION_INTERVAL: TimeDelta = TimeDelta::hours(1);

/// Adds a failed source to `snapshot` for each source that has vanished. Returns the detection times and the
/// names that have changed.
pub fn track_sources(snapshot: &mut Snapshot, settings: &Settings) -> LifecycleState {
    let mut changes = LifecycleState::default();
    let Some(lifecycle) = snapshot.operational_state.lifecycle.clone() else { return changes };
    if snapshot.sources.iter().any(|source| is_server_placeholder(source, settings)) {
        return changes;
    }
    // Errors and window widths only describe the rows of another role. Without that role, the source is gone.
    let is_essential = |role: &SourceRole| !matches!(role, SourceRole::Errors | SourceRole::Intervals);
    snapshot.sources.retain(|source| !list_vanished_roles(source, &lifecycle, settings).iter().any(is_essential));
    let now = snapshot.clock.now;
    for source in snapshot.sources.iter().filter(|source| source.read_at.is_some()) {
        let detection = lifecycle.source_detections.get(&source.name);
        let recent_time =
            detection.map(|detection| detection.detected_at).filter(|time| (now - *time).abs() <= DETECTION_INTERVAL);
        let role_names =
            detection.iter().flat_map(|detection| &detection.role_names).chain(&source.role_names).cloned().collect();
        let new_detection = SourceDetection { detected_at: recent_time.unwrap_or(now), role_names };
        if source.is_live() && detection != Some(&new_detection) {
            changes.source_detections.insert(source.name.clone(), new_detection);
        }
        let (current_names, no_names) = (list_keyed_names(source), SubjectNames::default());
        let stored_names = lifecycle.subject_names.get(&source.name).unwrap_or(&no_names);
        let is_recent = |rename: &Rename| is_newer_than_snapshot(rename.observed_at, source.read_at.unwrap_or(now));
        if source.is_live() && !current_names.is_empty() && !stored_names.renames.last().is_some_and(is_recent) {
            let updated_names = stored_names.compute_update(&current_names, source.data.registry.is_some(), now);
            changes.subject_names.extend(updated_names.map(|names| (source.name.clone(), names)));
        }
    }
    // Discovery does not report a table that was dropped or renamed, or whose permissions were revoked.
    for (name, SourceDetection { detected_at, .. }) in &lifecycle.source_detections {
        if settings.find_preset(name).is_some() && snapshot.sources.iter().all(|source| source.name != *name) {
            snapshot.sources.push(SourceSnapshot {
                state: SourceState::Failed,
                error: Some(format!(
                    "its table is no longer found; restore it or this login's permission, or add \"{name}\" to `skip_sources`"
                )),
                first_failure_at: Some(*detected_at),
                ..SourceSnapshot::new(&snapshot.server_name, name)
            });
        }
    }
    changes
}

/// Returns the roles whose tables `source` once had and has lost. Discovery accepts any subset of a source's tables.
pub fn list_vanished_roles(
    source: &SourceSnapshot,
    lifecycle: &LifecycleState,
    settings: &Settings,
) -> Vec<SourceRole> {
    let detection = lifecycle.source_detections.get(&source.name).filter(|_| !source.role_names.is_empty());
    let has_vanished = |role: &SourceRole| {
        let role_name = role.to_string();
        detection.is_some_and(|detection| detection.role_names.contains(&role_name))
            && !source.role_names.contains(&role_name)
    };
    let roles = settings.find_preset(&source.name).into_iter().flat_map(Preset::list_roles);
    roles.map(|(role, _)| role).filter(has_vanished).collect()
}

/// Returns the names of the loaders and jobs of `source`, by a key that a rename does not change.
fn list_keyed_names(source: &SourceSnapshot) -> BTreeMap<String, &str> {
    let loaders = source.data.registry.iter().flat_map(|registry| &registry.loaders);
    // A new row may reuse the ID of a deleted row, but not its date added.
    let loader_names = loaders.filter_map(|loader| {
        let key = format!("{} {}", loader.key.id.as_ref()?, loader.added_at.map_or(0, |time| time.timestamp()));
        Some((key, loader.name.as_str()))
    });
    let processes = source.data.history.iter().flat_map(|history| history.processes.values());
    let job_names = processes.filter_map(|process| Some((process.stable_key.as_ref()?.to_string(), &*process.name)));
    loader_names.chain(job_names).collect()
}

/// Returns the names of each source, with `changes` applied.
fn list_subject_names<'a>(
    snapshot: &'a Snapshot,
    changes: &'a LifecycleState,
) -> BTreeMap<&'a String, &'a SubjectNames> {
    let stored_names = snapshot.operational_state.lifecycle.iter().flat_map(|lifecycle| &lifecycle.subject_names);
    stored_names.chain(&changes.subject_names).collect()
}

/// Returns the journal with the current name of each renamed subject. If another subject has the former name, such as
/// the loader of a renamed job, the entry applies to both.
pub fn apply_renames(snapshot: &Snapshot, changes: &LifecycleState) -> Arc<Vec<Arc<JournalEntry>>> {
    let mut source_names = list_subject_names(snapshot, changes);
    source_names.retain(|_, names| !names.renames.is_empty());
    if source_names.is_empty() {
        return snapshot.operational_state.journal_entries.clone();
    }
    let mut name_ids = HashSet::new();
    for source_data in snapshot.sources.iter().map(|source| &source.data) {
        let loaders = source_data.registry.iter().flat_map(|registry| &registry.loaders);
        let processes = source_data.history.iter().flat_map(|history| history.processes.values());
        name_ids
            .extend(loaders.map(|loader| Id::from_name(&loader.name)).chain(processes.map(|process| process.name_id)));
    }
    let mut entries = Vec::new();
    for entry in snapshot.operational_state.journal_entries.iter() {
        let mut names: Vec<_> =
            source_names.values().map(|names| names.resolve_name(&entry.subject, entry.created_at)).collect();
        names.retain(|name| *name != entry.subject);
        names.dedup();
        if names.is_empty() || name_ids.contains(&Id::from_name(&entry.subject)) {
            entries.push(entry.clone());
        }
        entries
            .extend(names.into_iter().map(|name| Arc::new(JournalEntry { subject: name.into(), ..(**entry).clone() })));
    }
    Arc::new(entries)
}

impl Assessment {
    /// Returns the current name of the subject of `record`.
    pub(super) fn resolve_record_name<'a>(&'a self, record: &'a ProblemRecord) -> &'a str {
        let subject = &record.subject;
        let find_stored_names =
            || self.snapshot.operational_state.lifecycle.as_ref()?.subject_names.get(&subject.source_name);
        let names = self.lifecycle_changes.subject_names.get(&subject.source_name).or_else(find_stored_names);
        names.map_or(&subject.name, |names| names.resolve_name(&subject.name, record.observed_at))
    }
}
