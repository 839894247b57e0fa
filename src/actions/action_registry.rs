//! The list of all actions, which the console, the command line and the statement script iterate over.

use std::sync::LazyLock;

use clap::{ArgMatches, Args, Command};

use super::action::{Action, ActionRequest};
use super::action_rejection::PlanResult;
use super::edit::{AddLoaderAction, SetIntervalAction, SetOwnersAction, UndoAction};
use super::launch::{CatchUpAction, RetriggerAction, StopAction};
use super::mail::{AlertAction, HandoverAction, ReportAction};
use super::recovery::CancelBatchAction;
use super::suppression::{AckAction, MaintenanceAction, MuteAction, NoteAction, UnmuteAction};
use crate::assess::Assessment;
use crate::config::KeyCommand;
use crate::domain::{ActionKind, SubjectRef};

pub static ACTION_REGISTRY: LazyLock<Vec<RegisteredAction>> = LazyLock::new(|| {
    vec![
        register_action::<SetIntervalAction>(),
        register_action::<UndoAction>(),
        register_action::<SetOwnersAction>(),
        register_action::<AddLoaderAction>(),
        register_action::<RetriggerAction>(),
        register_action::<CatchUpAction>(),
        register_action::<CancelBatchAction>(),
        register_action::<StopAction>(),
        register_action::<AlertAction>(),
        register_action::<ReportAction>(),
        register_action::<HandoverAction>(),
        register_action::<MuteAction>(),
        register_action::<UnmuteAction>(),
        register_action::<NoteAction>(),
        register_action::<AckAction>(),
        register_action::<MaintenanceAction>(),
    ]
});

pub struct RegisteredAction {
    /// The action with empty arguments.
    pub request: ActionRequest,
    pub add_arguments: fn(Command) -> Command,
    pub parse_arguments: fn(&ArgMatches) -> Result<ActionRequest, clap::Error>,
}

fn register_action<T: Action + Args + Default>() -> RegisteredAction {
    RegisteredAction {
        request: T::default().into(),
        add_arguments: T::augment_args,
        parse_arguments: |matches| T::from_arg_matches(matches).map(Into::into),
    }
}

/// Returns the request for `command` with empty arguments, or `None` if it is not an action.
pub fn build_action_request(command: KeyCommand) -> Option<ActionRequest> {
    if command == KeyCommand::RetriggerDownstream {
        return Some(RetriggerAction { includes_downstream: true, ..RetriggerAction::default() }.into());
    }
    let registered_action =
        ACTION_REGISTRY.iter().find(|action| action.request.get_definition().key_commands.contains(&command));
    registered_action.map(|action| action.request.clone())
}

/// Checks that this session can apply an action of `kind` to `subject_ref`, before any value is entered.
pub fn check_availability(assessment: &Assessment, subject_ref: SubjectRef, kind: ActionKind) -> PlanResult<()> {
    let registered_action = ACTION_REGISTRY.iter().find(|action| action.request.get_kind() == kind);
    registered_action.expect("every kind is registered").request.resolve_target(assessment, subject_ref).map(drop)
}

#[cfg(test)]
mod tests {
    use strum::IntoEnumIterator;

    use super::*;

    #[test]
    fn every_action_kind_is_registered_once() {
        for kind in ActionKind::iter().filter(|kind| *kind != ActionKind::Batch) {
            assert_eq!(ACTION_REGISTRY.iter().filter(|action| action.request.get_kind() == kind).count(), 1, "{kind}");
        }
    }
}
