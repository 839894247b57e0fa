//! The command lines that an alert suggests.

use crate::assess::Assessment;
use crate::domain::{SubjectRef, sanitize_line};

/// Formats an etltop command line with `arguments` quoted, so that it is safe to paste into a shell.
pub fn format_command(assessment: &Assessment, subcommand: &str, arguments: &[&str]) -> String {
    let flags = assessment.settings.server_flags.iter().map(String::as_str);
    let option_terminator = arguments.first().filter(|argument| argument.starts_with('-')).map(|_| "--");
    let tokens =
        ["etltop", subcommand].into_iter().chain(flags).chain(option_terminator).chain(arguments.iter().copied());
    let tokens: Vec<_> = tokens.map(sanitize_line).collect();
    shlex::try_join(tokens.iter().map(|token| &**token)).unwrap_or_default()
}

/// Returns the argument that selects `subject_ref`: its name or, if that cannot be typed, its row ID.
fn format_selector(assessment: &Assessment, subject_ref: SubjectRef) -> String {
    let (name, loader_status) = (assessment.get_subject_name(subject_ref), assessment.find_loader(subject_ref));
    let row_id = loader_status.and_then(|status| status.loader.key.id.as_ref()).filter(|_| sanitize_line(name) != name);
    row_id.map_or_else(|| name.into(), |row_id| format!("id:{row_id}"))
}

pub fn list_suggested_commands(assessment: &Assessment, subject_ref: SubjectRef) -> Vec<String> {
    if matches!(subject_ref, SubjectRef::Source(_)) {
        return vec![format_command(assessment, "doctor", &[])];
    }
    let can_retrigger = |subject_ref: &SubjectRef| {
        assessment.settings.find_retrigger_rule(assessment.get_subject_name(*subject_ref)).is_some()
            || assessment.find_default_job(*subject_ref).is_some()
    };
    let (selector, loader_status) = (format_selector(assessment, subject_ref), assessment.find_loader(subject_ref));
    let problems = assessment.list_problems(subject_ref);
    let mut causes = problems.iter().map(|problem| assessment.find_cause(problem).unwrap_or(problem));
    let cause_ref = causes.find_map(|cause| match assessment.find_lacking_node(cause) {
        Some(index) => Some(SubjectRef::Loader(assessment.loaders[index].loader.id)),
        None => (!assessment.list_affected_loaders(cause).is_empty()).then_some(cause.subject_ref),
    });
    let mut commands = Vec::from_iter(cause_ref.filter(can_retrigger).map(|cause_ref| {
        let command = format_command(assessment, "retrigger", &[&format_selector(assessment, cause_ref)]);
        command.replacen(" retrigger ", " retrigger --downstream ", 1)
    }));
    // A rerun before that of the upstream cause would read stale input.
    let is_effect = cause_ref
        .is_some_and(|cause_ref| assessment.find_node_index(cause_ref) != assessment.find_node_index(subject_ref));
    if can_retrigger(&subject_ref) && !is_effect {
        let should_catch_up =
            assessment.find_increment(subject_ref).is_some_and(|status| status.due_window_count > Some(1));
        commands.push(format_command(assessment, if should_catch_up { "catch-up" } else { "retrigger" }, &[&selector]));
    }
    let suggested_interval = loader_status.and_then(|status| assessment.format_suggested_interval(status));
    if suggested_interval.is_some() || loader_status.is_some_and(|status| status.get_lateness().is_some()) {
        let max_interval_text = suggested_interval.as_deref().unwrap_or("NEW_MAX_INTERVAL");
        commands.push(format_command(assessment, "set-interval", &[&selector, max_interval_text]));
    }
    commands.push(format_command(assessment, "ack", &[&selector]));
    commands
}
