//! Lists, cancels and resumes batches of retriggers.

use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};

use super::action::run_action;
use super::journal::{JournalQueryResult, format_entry_time, query_journal};
use crate::actions::{ActionRequest, CancelBatchAction, ResumeBatchAction};
use crate::cli::args::{BatchCommand, JournalArgs, ListFormat, WaitArgs};
use crate::cli::global_args::GlobalArgs;
use crate::cli::output::{write_json, write_stdout, write_table};
use crate::config::Settings;
use crate::domain::{ActionOutcome, BatchStatus};
use crate::present::{build_journal_entry_json, write_csv_objects};

const BATCH_FIELDS: [&str; 9] = ["id", "server", "at", "user", "state", "progress", "what", "detail", "reason"];

/// A batch has no outcome of its own to be unknown: its runner stopped.
fn format_state(batch: &BatchStatus) -> String {
    if batch.entry.outcome == ActionOutcome::Unknown { "interrupted".into() } else { batch.entry.outcome.to_string() }
}

pub fn list_batches(global_args: &GlobalArgs, format: ListFormat) -> Result<u8> {
    let JournalQueryResult { entries, zone, exit_code } = query_journal(global_args, &JournalArgs::default())?;
    let batches = BatchStatus::list_batches(&entries, |_| true);
    let json_batches = batches.iter().map(|batch| {
        let mut json_batch = build_journal_entry_json(batch.entry, zone);
        (json_batch["state"], json_batch["progress"]) = (format_state(batch).into(), batch.format_summary().into());
        json_batch["loads"] = batch.load_entries.iter().map(|entry| build_journal_entry_json(entry, zone)).collect();
        json_batch
    });
    let build_row = |batch: &BatchStatus| {
        let entry = batch.entry;
        [
            entry.id.clone(),
            format_entry_time(entry, zone),
            entry.user.clone(),
            entry.server_name.clone(),
            format_state(batch),
            batch.format_summary(),
            entry.description.clone(),
        ]
    };
    write_stdout(|writer| match format {
        ListFormat::Json => write_json(writer, &json!({ "batches": json_batches.collect::<Value>() })),
        ListFormat::Csv => write_csv_objects(writer, &BATCH_FIELDS, json_batches),
        ListFormat::Table if batches.is_empty() => writeln!(writer, "No batches."),
        ListFormat::Table => write_table(
            writer,
            ["ID", "TIME", "USER", "SERVER", "STATE", "PROGRESS", "LOADS"],
            batches.iter().map(build_row),
        ),
    })?;
    Ok(exit_code)
}

pub fn run_batch_command(settings: &Arc<Settings>, command: BatchCommand) -> Result<u8> {
    let (request, confirm_args): (ActionRequest, _) = match command {
        BatchCommand::Cancel(args) => (CancelBatchAction { batch_id: Some(args.batch_id) }.into(), args.confirm_args),
        BatchCommand::Resume(args) => (ResumeBatchAction { batch_id: args.batch_id }.into(), args.confirm_args),
    };
    run_action(settings, None, None, &confirm_args, request, WaitArgs::default())
}
