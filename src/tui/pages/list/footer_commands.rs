//! Selects the footer commands of a list page.

use crate::config::KeyCommand;
use crate::domain::{ActionKind, ProblemKind, SubjectRef};
use crate::tui::focus::Focus;

/// Returns the footer commands for the selected item `focus`, in priority order.
pub fn select_footer_commands(focus: Option<Focus>, has_marked_rows: bool) -> &'static [KeyCommand] {
    #[allow(clippy::enum_glob_use, reason = "the lists below name most of the commands")]
    use KeyCommand::*;
    const SOURCE_PROBLEM_COMMANDS: &[KeyCommand] = &[Open, Refresh, Filter, Copy];
    match focus {
        _ if has_marked_rows => &[Retrigger, SetInterval, Mute, Acknowledge, SetOwners, Mark],
        Some(Focus::JournalEntry(entry)) if entry.action == ActionKind::Batch => {
            if entry.outcome.is_final() {
                &[Open, Retrigger, Filter, Copy]
            } else {
                &[Open, CancelRemaining, Filter, Copy]
            }
        }
        Some(Focus::JournalEntry(_)) => &[Open, Filter, Group, Undo, Changes, Export, Sort, Copy, Preview],
        Some(Focus::Error(..) | Focus::OutboxMessage(_)) => &[Open, Filter, Sort, Group, Copy, Preview],
        Some(Focus::Run { .. }) => {
            &[Open, Retrigger, Stop, Alert, Filter, Sort, Report, ShowErrors, SetInterval, Group, Preview, Copy]
        }
        Some(focus) if matches!(focus.get_subject_ref(), Some(SubjectRef::Increment(_))) => {
            &[Open, CatchUp, Retrigger, Alert, Mute, Acknowledge, Filter, SetInterval, Sort, Group, Preview, Copy]
        }
        Some(Focus::Problem(problem)) if problem.kind == ProblemKind::Source => SOURCE_PROBLEM_COMMANDS,
        Some(Focus::ProblemGroup(problem_group)) if problem_group.problems[0].kind == ProblemKind::Source => {
            SOURCE_PROBLEM_COMMANDS
        }
        Some(Focus::Problem(problem)) if problem.kind == ProblemKind::Rejects => {
            &[Open, RejectedRows, Retrigger, Alert, Mute, Acknowledge, Filter, Mark]
        }
        Some(Focus::Problem(_) | Focus::ProblemGroup(_)) => &[
            Open,
            Retrigger,
            RetriggerDownstream,
            Dependencies,
            SetInterval,
            Alert,
            Mute,
            Acknowledge,
            Filter,
            Mark,
            Sort,
            Group,
            ShowErrors,
            Preview,
            Copy,
        ],
        Some(_) => &[
            Open,
            Retrigger,
            RetriggerDownstream,
            SetInterval,
            Alert,
            Filter,
            Sort,
            Group,
            Mute,
            Mark,
            SetOwners,
            Changes,
            ShowErrors,
            Preview,
            Copy,
        ],
        None => &[Filter, Palette, Quit],
    }
}
