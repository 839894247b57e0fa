//! A problem and its subject.

use std::collections::BTreeSet;

use super::occurrence::Occurrence;
use super::problem_detail::ProblemDetail;
use super::problem_kind::{ProblemKind, Severity};
use crate::domain::value::{Clock, Id, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SubjectRef {
    Loader(Id),
    Run { process_id: Id, run_id: Id },
    Increment(Id),
    Source(Id),
}

impl SubjectRef {
    /// Returns the ID of the loader, increment or source; for a run, the ID of its process.
    pub fn get_subject_id(self) -> Id {
        let (Self::Loader(id) | Self::Run { process_id: id, .. } | Self::Increment(id) | Self::Source(id)) = self;
        id
    }
}

pub type ProblemSortKey = (bool, Severity, ProblemKind, Option<Time>);

#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub id: Id,
    pub kind: ProblemKind,
    pub severity: Severity,
    pub subject: String,
    pub started_at: Option<Time>,
    /// Start time of a run that failed again after a successful run. It counts as a new occurrence, even if an
    /// earlier occurrence is unresolved.
    pub recurred_at: Option<Time>,
    pub detail: ProblemDetail,
    /// The runs or scheduled times that are affected. The problem stays open until each has a later success.
    pub occurrences: Vec<Occurrence>,
    /// `Some` if the current rows do not show the problem.
    pub staleness: Option<Staleness>,
    /// The key of the problem's record and incident. Identical in all processes, regardless of their configs.
    pub key: String,
    /// The name of the loader that the subject belongs to, if it differs from `subject`.
    pub loader_name: Option<String>,
    /// When the preceding problem of this subject and kind ended.
    pub previous_closed_at: Option<Time>,
    pub subject_ref: SubjectRef,
    /// The ID of the upstream problem that explains this one. That problem has no cause itself.
    pub cause_id: Option<Id>,
    pub is_muted: bool,
    pub is_acknowledged: bool,
    /// The server is in a maintenance window, or the load is catching up after one.
    pub is_in_maintenance: bool,
}

/// The age of the evidence for a problem that is not confirmed by the current rows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Staleness {
    pub observed_at: Time,
    pub clock: Clock,
    pub cause: StalenessCause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StalenessCause {
    UnreadableSource,
    /// The source is readable, and shows neither the problem nor a later success.
    MissingRows,
}

impl Problem {
    /// Creates a problem. A subject has at most one problem of each `kind`, so `id` is stable while it persists.
    pub fn new(
        kind: ProblemKind,
        subject_ref: SubjectRef,
        subject: &str,
        started_at: Option<Time>,
        detail: ProblemDetail,
    ) -> Self {
        Self {
            id: subject_ref.get_subject_id().with_bytes(<&str>::from(kind)),
            kind,
            severity: kind.get_default_severity(),
            occurrences: Vec::new(),
            subject: subject.into(),
            started_at,
            recurred_at: None,
            staleness: None,
            key: String::new(),
            loader_name: None,
            previous_closed_at: None,
            detail,
            subject_ref,
            cause_id: None,
            is_muted: false,
            is_acknowledged: false,
            is_in_maintenance: false,
        }
    }

    /// Returns a key that sorts the most severe problems first and suppressed problems last.
    pub fn get_sort_key(&self) -> ProblemSortKey {
        (self.is_suppressed(), self.severity, self.kind, self.started_at)
    }

    /// Returns true if the problem makes the state of loads unknown, instead of showing that one is broken.
    pub fn prevents_evaluation(&self) -> bool {
        self.severity == Severity::Critical && matches!(self.kind, ProblemKind::Source | ProblemKind::InvalidData)
    }

    pub fn has_staleness_cause(&self, cause: StalenessCause) -> bool {
        self.staleness.is_some_and(|staleness| staleness.cause == cause)
    }

    /// Returns the distinct causes of the occurrences, and a marker if the problem is critical. An acknowledgement or
    /// an alert covers the problem until this set gains an element.
    pub fn list_causes(&self) -> BTreeSet<&str> {
        let causes = self.occurrences.iter().map(|occurrence| occurrence.cause.as_str());
        let failing_routes =
            if let ProblemDetail::FailingDelivery { causes, .. } = &self.detail { &causes[..] } else { &[] };
        causes
            .chain(failing_routes.iter().map(String::as_str))
            .chain((self.severity == Severity::Critical).then_some("critical"))
            .collect()
    }

    /// Returns the names under which a mute or an acknowledgement of the problem may be journaled.
    pub fn list_subject_names(&self) -> impl Iterator<Item = &str> {
        self.loader_name.as_deref().into_iter().chain([self.subject.as_str()])
    }

    /// Returns the latest time at which the problem started, recurred or reopened.
    pub fn get_latest_onset(&self) -> Option<Time> {
        self.started_at.max(self.recurred_at).max(self.previous_closed_at)
    }

    pub fn is_sent_by_default(&self) -> bool {
        self.severity == Severity::Critical || matches!(self.kind, ProblemKind::Rejects | ProblemKind::StaleInput)
    }

    /// Returns true if a load that reads the subject's data now would be stale.
    pub fn is_bad_input(&self) -> bool {
        self.breaks_downstream() || self.kind == ProblemKind::StaleInput
    }

    /// Returns true if the subject's data is missing or wrong, so that it is no valid input for another load.
    pub fn breaks_downstream(&self) -> bool {
        self.severity == Severity::Critical && !self.prevents_evaluation() && !self.kind.is_sla()
    }

    /// Returns true if the problem is muted, acknowledged or in maintenance: it is still listed, but not counted.
    pub fn is_suppressed(&self) -> bool {
        self.is_muted || self.is_acknowledged || self.is_in_maintenance
    }
}
