//! Builds the complete command line from the action registry and the other subcommands.

use clap::{Args, Command, Subcommand};

use super::args::{CliCommand, ConfirmArgs, TargetArgs, WaitArgs};
use super::global_args::GlobalArgs;
use super::help_examples::{ACTION_EXIT_CODES, OVERVIEW_HELP, add_command_examples, format_examples};
use crate::actions::{ACTION_REGISTRY, RegisteredAction, TargetScope};

/// The first subcommands in the help. The remaining actions follow them, and then the remaining `CliCommand`s.
const HELP_ORDER: &str = "demo status runs set-interval undo set-owners add-loader retrigger batches dependencies catch-up init stop \
    alert watch report doctor mute unmute maintenance note rejects";

pub fn build_command_tree() -> Command {
    let non_action_commands = CliCommand::augment_subcommands(Command::default());
    let mut subcommands: Vec<_> = list_action_commands().map(build_action_subcommand).collect();
    subcommands.extend(non_action_commands.get_subcommands().cloned().map(add_command_examples));
    subcommands.sort_by_key(|command| HELP_ORDER.split(' ').take_while(|name| *name != command.get_name()).count());
    let subcommands = subcommands.into_iter().enumerate().map(|(index, command)| command.display_order(index));
    GlobalArgs::augment_args(Command::new("etltop").subcommands(subcommands))
        .about("top for data loads: a console for the ETL audit tables in a SQL Server database")
        .version(env!("CARGO_PKG_VERSION"))
        .after_help(OVERVIEW_HELP)
}

/// Lists the actions that have a subcommand, each with the name of that subcommand.
pub fn list_action_commands() -> impl Iterator<Item = (&'static str, &'static RegisteredAction)> {
    let actions = ACTION_REGISTRY.iter().filter(|action| !action.request.get_definition().examples.is_empty());
    actions.map(|action| (action.request.get_kind().into(), action))
}

fn build_action_subcommand((name, action): (&'static str, &RegisteredAction)) -> Command {
    let definition = action.request.get_definition();
    let mut command = Command::new(name).after_help(format_examples(definition.examples, ACTION_EXIT_CODES));
    if definition.target_scope != TargetScope::Selection {
        return ConfirmArgs::augment_args((action.add_arguments)(command));
    }
    command = ConfirmArgs::augment_args(TargetArgs::augment_args(command));
    if definition.is_concurrent() {
        command = WaitArgs::augment_args(command);
    }
    (action.add_arguments)(command)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_parsable_help_examples() {
        for command in build_command_tree().get_subcommands().filter(|command| !command.is_hide_set()) {
            let help_text = command.get_after_help().unwrap().to_string();
            assert!(
                command.get_about().is_some() && help_text.contains(&format!("  etltop {}", command.get_name())),
                "{help_text}"
            );
            for example in help_text.lines().filter(|line| line.starts_with("  etltop")) {
                assert!(build_command_tree().try_get_matches_from(shlex::split(example).unwrap()).is_ok(), "{example}");
            }
        }
    }
}
