//! The stored lifecycle of a problem. It is persisted as JSON: fields may be added, but serialized names must not change.

use std::collections::{BTreeMap, BTreeSet};

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use super::incident::Incident;
use super::maintenance::ServerRecord;
use super::occurrence::Occurrence;
use super::problem_kind::{ProblemKind, Severity};
use super::subject_names::SubjectNames;
use crate::domain::value::{Id, Time};

/// A snapshot that predates another process's change by less than this is outdated. A larger difference is treated
/// as a clock jump.
const MAX_SNAPSHOT_SKEW: TimeDelta = TimeDelta::minutes(10);

/// What earlier assessments of a server have stored, or what one assessment adds to that.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LifecycleState {
    /// By [`ProblemRecord::key`].
    pub problem_records: BTreeMap<String, ProblemRecord>,
    /// By source name.
    pub source_detections: BTreeMap<String, SourceDetection>,
    /// By source name.
    pub subject_names: BTreeMap<String, SubjectNames>,
    pub server_record: Option<ServerRecord>,
    pub corrupt_record_count: usize,
    /// The number of records that have a format from a newer etltop.
    pub unknown_record_count: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceDetection {
    /// A recent time at which the source was read.
    #[serde(rename = "found")]
    pub detected_at: Time,
    /// Each role whose table has ever been found.
    #[serde(default, rename = "roles")]
    pub role_names: BTreeSet<String>,
}

/// The latest period during which a subject had a problem of one kind.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProblemRecord {
    /// Also the key of the incident. It does not change while the problem is open.
    pub key: String,
    pub kind: ProblemKind,
    pub severity: Severity,
    pub subject: RecordedSubject,
    /// The formatted detail at `observed_at`, which is displayed when the rows can no longer be read.
    pub detail: String,
    pub started_at: Option<Time>,
    pub opened_at: Time,
    /// A recent time at which the rows showed the problem.
    pub observed_at: Time,
    /// The newest unresolved occurrences.
    pub occurrences: Vec<Occurrence>,
    /// The start times of the rows of the process that were seen before those times came. Their runs resolve nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub future_row_times: Vec<Time>,
    /// The last load of a loader, or the watermark of an incremental load. A recovery must advance it.
    pub progress_time: Option<Time>,
    pub max_interval_seconds: Option<i64>,
    /// `None` while the problem is open.
    pub closure: Option<Closure>,
    /// When the preceding problem of this subject and kind ended. An earlier acknowledgement does not apply.
    pub previous_closed_at: Option<Time>,
}

/// The subject of a problem, as it was at [`ProblemRecord::observed_at`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecordedSubject {
    pub kind: SubjectKind,
    pub name: String,
    /// Empty for the server, and for a subject that no source contains, such as the state file.
    pub source_name: String,
    /// The ID column of a row of the loader table.
    pub row_id: Option<String>,
    /// The name under which the subject's mutes and acknowledgements are journaled, if it differs from `name`.
    pub loader_name: Option<String>,
    /// The bits of the subject's [`Id`], so that the problem's ID outlasts the subject's rows.
    pub id_bits: u64,
    /// The hash of the problem's kind and of these names. It differs from [`ProblemRecord::key`] after a rename.
    pub match_key: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SubjectKind {
    Process,
    Loader,
    /// Its source changes with the processes that it has, so only its name identifies it.
    VirtualLoader,
    Increment,
    Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Closure {
    pub closed_at: Time,
    pub resolution: Resolution,
}

/// The reason why a problem closed, ordered from the weakest evidence to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Resolution {
    /// It expired, another problem replaced it, or it was acknowledged and its rows are gone.
    Lapsed,
    /// An operator changed the rule that it violated, such as the max interval.
    Dismissed,
    /// A later run or load succeeded.
    Recovered,
}

impl LifecycleState {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Adds `changes`, each of which replaces the entry with the same key.
    pub fn apply_changes(&mut self, changes: Self) {
        self.problem_records.extend(changes.problem_records);
        self.source_detections.extend(changes.source_detections);
        self.subject_names.extend(changes.subject_names);
        self.server_record = changes.server_record.or(self.server_record.take());
    }
}

impl ProblemRecord {
    /// Builds the open record of an `incident` that etltop 0.1.0 stored. That version had no records.
    pub fn from_incident(incident: &Incident) -> Self {
        use ProblemKind::{Late, NoNewData, Overdue, ScheduleDrift};
        let subject_kind = match incident.kind {
            _ if incident.run_started_at.is_some() => SubjectKind::Process,
            // An incident does not tell whether its loader is virtual, and this kind matches both.
            Overdue | Late | ScheduleDrift | NoNewData => SubjectKind::VirtualLoader,
            ProblemKind::Source | ProblemKind::InvalidData | ProblemKind::DeliveryFailure => SubjectKind::Source,
            _ => SubjectKind::Increment,
        };
        let build_occurrence = |started_at| Occurrence::from_time(started_at, Id::default());
        Self {
            key: incident.key.clone(),
            kind: incident.kind,
            severity: incident.get_severity(),
            subject: RecordedSubject {
                kind: subject_kind,
                name: incident.subject.clone(),
                source_name: incident.source_name.clone(),
                row_id: None,
                loader_name: None,
                id_bits: Id::from_name(&incident.subject).to_bits(),
                match_key: incident.key.clone(),
            },
            detail: incident.detail.clone(),
            started_at: incident.run_started_at.or(Some(incident.opened_at)),
            opened_at: incident.opened_at,
            observed_at: incident.opened_at,
            occurrences: Vec::from_iter(incident.run_started_at.map(build_occurrence)),
            progress_time: incident.last_load_at.filter(|_| subject_kind == SubjectKind::VirtualLoader),
            future_row_times: Vec::new(),
            max_interval_seconds: None,
            closure: None,
            previous_closed_at: None,
        }
    }
}

/// Returns true if another process made a change at `changed_at` from rows that are newer than those read at `read_at`.
pub fn is_newer_than_snapshot(changed_at: Time, read_at: Time) -> bool {
    read_at < changed_at && changed_at - read_at < MAX_SNAPSHOT_SKEW
}
