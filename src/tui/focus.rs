//! Identifies the selected item independently of the page that displays it.

use std::sync::Arc;

use chrono::TimeDelta;

use crate::actions::ResultGrid;
use crate::assess::{Assessment, ProblemGroup, RunView};
use crate::domain::{Id, JournalEntry, LoggedError, OutboxMessage, Problem, SubjectRef, Time};

/// The period that the handover report and the recent activity list cover.
pub const SHIFT_DURATION: TimeDelta = TimeDelta::hours(12);

/// The selected item, identified by id or value instead of by list index.
#[derive(Clone)]
pub enum Focus {
    Problem(Arc<Problem>),
    Loader(Id),
    Increment(Id),
    Run {
        process_id: Id,
        run_id: Id,
    },
    Step {
        process_id: Id,
        run_id: Id,
        step_index: usize,
    },
    Error(Option<SubjectRef>, Arc<LoggedError>),
    JournalEntry(Arc<JournalEntry>),
    OutboxMessage(Arc<OutboxMessage>),
    /// Problems of multiple loaders with a common cause.
    ProblemGroup(Arc<ProblemGroup>),
    /// A result grid and the index of the selected row.
    RejectedRow(Arc<ResultGrid>, usize),
    /// The handover report from this start time.
    Handover(Time),
    /// The recipients of the alerts about a subject.
    Route(SubjectRef),
}

impl Focus {
    pub fn from_run(run_view: &RunView) -> Self {
        Self::Run { process_id: run_view.process_view.process.id, run_id: run_view.get_run().id }
    }

    /// Returns the subject that an action on this item applies to.
    pub fn get_subject_ref(&self) -> Option<SubjectRef> {
        match *self {
            Self::Problem(ref problem) => Some(problem.subject_ref),
            Self::Loader(loader_id) => Some(SubjectRef::Loader(loader_id)),
            Self::Increment(increment_id) => Some(SubjectRef::Increment(increment_id)),
            Self::Run { process_id, run_id } | Self::Step { process_id, run_id, .. } => {
                Some(SubjectRef::Run { process_id, run_id })
            }
            Self::Error(subject_ref, _) => subject_ref,
            Self::Route(subject_ref) => Some(subject_ref),
            _ => None,
        }
    }

    /// Returns the selected run, or the latest run of the selected loader.
    pub fn find_run(&self, assessment: &Assessment) -> Option<RunView> {
        assessment.find_run(self.get_subject_ref()?)
    }
}
