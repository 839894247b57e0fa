//! Prints the preview of an action, and reads its confirmation.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, ensure};

use super::args::ConfirmArgs;
use super::output::write_stdout;
use crate::actions::{ActionBatch, Confirmation, PreviewField, TargetScope};
use crate::config::Settings;
use crate::domain::{format_count, sanitize_line};
use crate::platform;
use crate::present::DetailField;

const MIN_LABEL_WIDTH: usize = 10;

pub fn print_preview(batch: &ActionBatch, recommendations: Vec<DetailField>, settings: &Settings) -> Result<()> {
    let production_suffix = if settings.is_production { " (PRODUCTION)" } else { "" };
    let definition = batch.plans[0].request.get_definition();
    let subject = match batch.get_single_plan() {
        Some(plan) => plan.subject_name.clone(),
        None => format_count(batch.plans.len(), if definition.sends_mail { "digest" } else { "loader" }),
    };
    let subject_suffix =
        if definition.target_scope == TargetScope::Server { String::new() } else { format!(" {subject}") };
    let title = format!("{}{subject_suffix} on {}{production_suffix}", definition.kind, settings.format_title());
    let preview_fields = batch.build_preview_fields().into_iter().map(PreviewField::into_detail_field);
    let fields: Vec<_> = preview_fields.chain(recommendations).collect();
    let label_width = fields.iter().map(|(label, _)| label.len()).fold(MIN_LABEL_WIDTH, usize::max);
    write_stdout(|writer| {
        writeln!(writer, "{}", sanitize_line(&title))?;
        fields
            .iter()
            .try_for_each(|(label, value)| writeln!(writer, "  {label:<label_width$} {}", sanitize_line(value)))
    })
}

/// Returns the confirmation from `confirm_args`, or prompts for one. The boolean is true if the operator was
/// prompted, in which case the assessment may be stale.
pub fn request_confirmation(
    batch: &ActionBatch,
    confirm_args: &ConfirmArgs,
    settings: &Settings,
) -> Result<(Confirmation, bool)> {
    let ConfirmArgs { reason, confirmation_text, should_skip_prompt, .. } = confirm_args.clone();
    let mut confirmation = Confirmation { reason, confirmation_text };
    if let Some(warning) = batch.plans.iter().find_map(|plan| plan.reason_requirement.as_ref()) {
        ensure!(
            confirmation.get_reason().is_some(),
            "nothing was done: {warning}; to proceed, give a reason with --reason"
        );
    }
    if confirm_args.confirmation_text.is_some() || should_skip_prompt && !settings.is_production {
        return Ok((confirmation, false));
    }
    let required_input = if batch.get_single_plan().is_some() { "name" } else { "count" };
    let flag_hint = if settings.is_production {
        format!("the target is a production server, so add --confirm with the {required_input}")
    } else {
        "add --yes to proceed".into()
    };
    ensure!(io::stdin().is_terminal() && !should_skip_prompt, "nothing was done; {flag_hint}");

    platform::discard_pending_input();
    if settings.is_production {
        write!(io::stderr(), "Type the {required_input} to proceed: ")?;
    } else {
        write!(io::stderr(), "Proceed? [y/N] ")?;
    }
    let mut input_text = String::new();
    io::stdin().read_line(&mut input_text)?;
    ensure!(
        settings.is_production || matches!(input_text.trim().to_lowercase().as_str(), "y" | "yes"),
        "nothing was done"
    );
    confirmation.confirmation_text = settings.is_production.then_some(input_text);
    Ok((confirmation, true))
}
