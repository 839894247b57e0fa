//! Writes and reads the entries of the local journal.

use anyhow::{Context, Result, ensure};
use chrono::SecondsFormat;

use super::legacy_redaction::redact_legacy_row;
use crate::db::{Connection, Query, Value};
use crate::domain::{ActionKind, ActionOutcome, JournalEntry, JournalPayload};
use crate::store::local::{FileLock, UnknownKindError};
use crate::store::state_store::{StateStore, run_in_transaction};

/// The columns of both the local and the shared journal table.
pub const JOURNAL_COLUMNS: [&str; 16] = [
    "id",
    "revision",
    "written_at",
    "operator",
    "host",
    "server_name",
    "action_name",
    "subject",
    "what",
    "reason",
    "before_value",
    "after_value",
    "outcome",
    "detail",
    "output_text",
    "record",
];

/// Higher than any revision that the shared copy of an entry can have.
const RESTORED_ENTRY_REVISION: i64 = 100;

impl StateStore {
    /// Writes `entry` before its action runs. If this fails, the action must not run. An unfinished entry is
    /// read as `unknown` once no process holds the returned lock.
    pub fn begin_entry(&mut self, entry: &JournalEntry) -> Result<FileLock> {
        let lock = self.acquire_entry_lock(&entry.id)?;
        // The entry of a load in a batch is written with that batch.
        if entry.get_batch_id().is_some() {
            self.record_outcome_locally(&entry.id, entry.outcome, &entry.detail, None)?;
        } else {
            insert_entry(self.local_connection.as_mut(), self.database_key.as_deref(), entry, 1)?;
        }
        if let Err(error) = self.replicate_entries() {
            self.record_outcome_locally(&entry.id, ActionOutcome::Refused, &format!("{error:#}"), None)?;
            return Err(error);
        }
        Ok(lock)
    }

    /// Writes `batch_entry` and all `load_entries` in one transaction. If this fails, no load must start. The queued
    /// loads are read as `cancelled` once no process holds the returned lock.
    pub fn begin_batch(&mut self, batch_entry: &JournalEntry, load_entries: Vec<JournalEntry>) -> Result<FileLock> {
        let lock = self.acquire_entry_lock(&batch_entry.id)?;
        self.add_entries([batch_entry.clone()].into_iter().chain(load_entries))?;
        self.replicate_entries().map(|()| lock)
    }

    pub fn add_entries(&mut self, mut entries: impl Iterator<Item = JournalEntry>) -> Result<()> {
        let database_key = self.database_key.as_deref();
        run_in_transaction(self.local_connection.as_mut(), |connection| {
            entries.try_for_each(|entry| insert_entry(connection, database_key, &entry, 1))
        })
    }

    pub fn record_outcome(
        &mut self,
        entry_id: &str,
        outcome: ActionOutcome,
        detail: &str,
        output: Option<&str>,
    ) -> Result<()> {
        self.record_outcome_locally(entry_id, outcome, detail, output)?;
        self.replicate_entries()
    }

    /// Records the final outcome of `entry`, inserting it first if it is missing, as after a quarantine.
    pub fn finalize_entry(&mut self, entry: &JournalEntry) -> Result<()> {
        // If the read fails although the entry exists, the UNIQUE constraint on `id` rejects the insert.
        if self.read_entry(&entry.id).is_err() {
            insert_entry(self.local_connection.as_mut(), self.database_key.as_deref(), entry, RESTORED_ENTRY_REVISION)?;
        }
        self.record_outcome(&entry.id, entry.outcome, &entry.detail, entry.output.as_deref())
    }

    /// Stores a `new_value` that was determined during the action. The next [`StateStore::record_outcome`] replicates
    /// the value to the shared journal.
    pub fn set_new_value(&mut self, entry_id: &str, new_value: &str) -> Result<()> {
        self.local_connection.fetch_rows(&Query::build_with_parameters(|query| {
            let (new_value, entry_id) = (query.bind_parameter(new_value), query.bind_parameter(entry_id));
            format!("UPDATE journal SET after_value = {new_value} WHERE id = {entry_id}")
        }))?;
        Ok(())
    }

    fn record_outcome_locally(
        &mut self,
        entry_id: &str,
        outcome: ActionOutcome,
        detail: &str,
        output: Option<&str>,
    ) -> Result<()> {
        let matched_row_count = self.local_connection.update_single_row(&Query::build_with_parameters(|query| {
            let [outcome, detail, output, entry_id] =
                [Some(outcome.to_string().as_str()), Some(detail), output, Some(entry_id)]
                    .map(|value| query.bind_parameter(value));
            format!(
                "UPDATE journal SET revision = revision + 1, outcome = {outcome}, detail = {detail}, \
                 output_text = COALESCE({output}, output_text) WHERE id = {entry_id}"
            )
        }))?;
        ensure!(matched_row_count == 1, "cannot update journal entry {entry_id}: it no longer exists");
        if outcome.is_final() {
            self.remove_entry_lock_file(entry_id);
        }
        Ok(())
    }

    /// Reads the entry `entry_id` from the local journal.
    pub fn read_entry(&mut self, entry_id: &str) -> Result<JournalEntry> {
        // Check the lock first: an entry is completed before its lock is released.
        let is_locked = self.is_entry_locked(entry_id);
        let rows = self.local_connection.fetch_rows(&Query::build_with_parameters(|query| {
            format!("SELECT {} FROM journal WHERE id = {}", JOURNAL_COLUMNS.join(", "), query.bind_parameter(entry_id))
        }))?;
        let entry = decode_entry(rows.first().with_context(|| format!("the journal has no entry {entry_id}"))?)?;
        Ok(if is_locked || entry.outcome.is_final() { entry } else { to_abandoned_entry(entry) })
    }
}

fn insert_entry(
    connection: &mut dyn Connection,
    database_key: Option<&str>,
    entry: &JournalEntry,
    revision: i64,
) -> Result<()> {
    let values = encode_entry(entry, revision)?;
    connection.fetch_rows(&Query::build_with_parameters(|query| {
        let database_key = query.bind_parameter(database_key);
        let values = values.map(|value| query.bind_parameter(value));
        let columns = JOURNAL_COLUMNS.join(", ");
        format!("INSERT INTO journal (database_name, {columns}) VALUES ({database_key}, {})", values.join(", "))
    }))?;
    Ok(())
}

/// Returns the unfinished `entry` as it is read once its process has stopped.
pub fn to_abandoned_entry(entry: JournalEntry) -> JournalEntry {
    let resume_hint = format!("`etltop batches resume {}` starts the rest", entry.get_batch_id().unwrap_or_default());
    let (outcome, detail) = match (entry.action, entry.outcome) {
        (ActionKind::Batch, _) => (ActionOutcome::Unknown, format!("its runner stopped; {resume_hint}")),
        (_, ActionOutcome::Queued) => {
            (ActionOutcome::Cancelled, format!("never started, because the runner of its batch stopped; {resume_hint}"))
        }
        _ => (
            ActionOutcome::Unknown,
            "etltop stopped before it recorded the outcome; verify the result before you retry".into(),
        ),
    };
    JournalEntry { outcome, detail, ..entry }
}

fn encode_entry(entry: &JournalEntry, revision: i64) -> Result<[Value<'static>; JOURNAL_COLUMNS.len()]> {
    let encode_text = |text: &str| Value::from(text);
    Ok([
        encode_text(&entry.id),
        Value::Integer(revision),
        encode_text(&entry.created_at.to_rfc3339_opts(SecondsFormat::Millis, true)),
        encode_text(&entry.user),
        encode_text(&entry.host),
        encode_text(&entry.server_name),
        encode_text(&entry.action.to_string()),
        encode_text(&entry.subject),
        encode_text(&entry.description),
        entry.reason.as_deref().into(),
        entry.old_value.as_deref().into(),
        entry.new_value.as_deref().into(),
        encode_text(&entry.outcome.to_string()),
        encode_text(&entry.detail),
        entry.output.as_deref().into(),
        entry.payload.as_ref().map(serde_json::to_string).transpose()?.as_deref().into(),
    ])
}

fn decode_payload(payload_json: &str) -> Result<JournalPayload> {
    // serde has no error kind for an unknown variant.
    serde_json::from_str(payload_json).map_err(|error| {
        if error.to_string().starts_with("unknown variant") { UnknownKindError.into() } else { error.into() }
    })
}

/// Decodes `row`. Fails with [`UnknownKindError`] if a newer etltop wrote its action, outcome or payload.
pub fn decode_entry(row: &[Value]) -> Result<JournalEntry> {
    let row = redact_legacy_row(row);
    let values: [_; JOURNAL_COLUMNS.len()] =
        std::array::from_fn(|column_index| row[column_index].to_text().map(String::from));
    let [id, _revision, created_at, user, host, server_name, action, subject, description, remaining_values @ ..] =
        values;
    let [reason, old_value, new_value, outcome, detail, output, payload] = remaining_values;
    let [id, user, host, server_name, subject, description, detail] =
        [id, user, host, server_name, subject, description, detail].map(Option::unwrap_or_default);
    let parse_entry = || {
        anyhow::Ok(JournalEntry {
            id: id.clone(),
            created_at: created_at.unwrap_or_default().parse()?,
            action: action.unwrap_or_default().parse().or(Err(UnknownKindError))?,
            outcome: outcome.unwrap_or_default().parse().or(Err(UnknownKindError))?,
            payload: payload.as_deref().map(decode_payload).transpose()?,
            user,
            host,
            server_name,
            subject,
            description,
            reason,
            old_value,
            new_value,
            detail,
            output,
        })
    };
    parse_entry().with_context(|| format!("cannot read journal entry {id}"))
}
