//! Stores the problem lifecycle, and the watchers' incidents, outbox and heartbeats as keyed records.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result};
use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use super::table_replica::{ReplicaRow, ReplicatedTable, TableReplica};
use crate::db::{Connection, Query, Value};
use crate::domain::{
    Id, Incident, LifecycleState, MessageBody, OutboxMessage, ProblemRecord, ServerRecord, SourceDetection,
    SubjectNames, Time, WatcherHeartbeat, WatcherStatus,
};
use crate::store::state_store::{StateStore, run_in_transaction};

const ALERT_COLUMNS: [&str; 4] = ["name", "revision", "kept_until", "content"];
/// The records that the console and commands load. A watcher loads all.
const CONSOLE_KEY_PREFIXES: [&str; 6] = ["server:", "message:", "watcher:", "problem:", "source:", "names:"];
static CONSOLE_FILTER_SQL: LazyLock<String> = LazyLock::new(|| {
    format!(" AND ({})", CONSOLE_KEY_PREFIXES.map(|prefix| format!("name LIKE '{prefix}%'")).join(" OR "))
});
/// SQL Server accepts at most 2,100 parameters per statement.
const MAX_RECORDS_PER_STATEMENT: usize = 200;

/// Persisted as JSON: variants and fields can be added, but serialized names must not change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AlertRecord {
    Problem(Box<ProblemRecord>),
    Names {
        #[serde(rename = "source")]
        source_name: String,
        names: SubjectNames,
    },
    Server(ServerRecord),
    Incident(Incident),
    Message(Arc<OutboxMessage>),
    /// `body` is cleared once the message is no longer pending.
    Body {
        #[serde(rename = "message")]
        message_id: String,
        body: Option<MessageBody>,
    },
    Watcher(WatcherHeartbeat),
    /// Distinguishes a missing source from one that never existed.
    Source {
        name: String,
        #[serde(flatten)]
        detection: SourceDetection,
    },
    /// The `[[report]]` with this `pattern` reports the runs that end after `start_time`.
    #[serde(rename = "reporting")]
    ReportStart {
        pattern: String,
        #[serde(rename = "since")]
        start_time: Time,
    },
    #[serde(rename = "reported")]
    ReportedRun {
        #[serde(rename = "run")]
        run_fingerprint: String,
    },
    /// The record is from a newer etltop, or else corrupt. It is counted and skipped, so that it blocks no other alert.
    #[serde(skip)]
    Unreadable {
        is_corrupt: bool,
    },
}

impl AlertRecord {
    pub fn from_lifecycle(lifecycle: LifecycleState) -> impl Iterator<Item = Self> {
        let problems = lifecycle.problem_records.into_values().map(|record| Self::Problem(record.into()));
        let sources = lifecycle.source_detections.into_iter().map(|(name, detection)| Self::Source { name, detection });
        let names = lifecycle.subject_names.into_iter().map(|(source_name, names)| Self::Names { source_name, names });
        problems.chain(sources).chain(names).chain(lifecycle.server_record.map(Self::Server))
    }

    fn get_storage_key(&self) -> String {
        let hash_text = |text: &str| Id::from_bytes(text).to_string();
        match self {
            Self::Problem(record) => format!("problem:{}", record.key),
            Self::Names { source_name, .. } => format!("names:{}", hash_text(source_name)),
            Self::Server(_) => "server:".into(),
            Self::Incident(incident) => format!("incident:{}", incident.key),
            Self::Message(message) => format!("message:{}", message.id),
            Self::Body { message_id, .. } => format!("body:{message_id}"),
            Self::Watcher(watcher) => format!("watcher:{}", hash_text(&watcher.name)),
            Self::Source { name, .. } => format!("source:{}", hash_text(name)),
            Self::ReportStart { pattern, .. } => format!("reporting:{}", hash_text(pattern)),
            Self::ReportedRun { run_fingerprint } => format!("reported:{run_fingerprint}"),
            Self::Unreadable { .. } => String::new(),
        }
    }

    fn get_retention_period(&self) -> TimeDelta {
        TimeDelta::days(match self {
            Self::Incident(incident) if incident.cleared_at.is_none() || !incident.notifications.is_empty() => 36_500,
            // Only its record tells that an acknowledgement of a problem with no start time has ended.
            Self::Problem(record) if record.closure.is_none() || record.started_at.is_none() => 36_500,
            Self::ReportStart { .. } | Self::Source { .. } | Self::Names { .. } | Self::Server(_) => 36_500,
            Self::Body { body: None, .. } => 0,
            Self::ReportedRun { .. } => 9,
            _ => 35,
        })
    }
}

type AlertRow = ReplicaRow<StoredAlertRecord>;
type AlertReplica = TableReplica<StoredAlertRecord>;

struct StoredAlertRecord {
    expires_at: i64,
    record: AlertRecord,
}

fn build_local_table<'a>(database_key: Option<&'a str>, extra_filter: &'a str) -> ReplicatedTable<'a> {
    ReplicatedTable {
        name: "notes",
        column_names: &ALERT_COLUMNS,
        order_column: "revision",
        database_key,
        extra_filter,
    }
}

fn build_shared_table(extra_filter: &str) -> ReplicatedTable<'_> {
    ReplicatedTable { name: "etltop.notes", ..build_local_table(None, extra_filter) }
}

fn refresh_replica(
    replica: &mut AlertReplica,
    connection: &mut dyn Connection,
    table: &ReplicatedTable,
) -> Result<bool> {
    let decode_row = |row: &[Value]| {
        let [_key, _revision, expires_at, json] = row.first_chunk().context("an alert record has too few columns")?;
        let record = serde_json::from_str(&json.to_text().unwrap_or_default())
            .unwrap_or_else(|error| AlertRecord::Unreadable { is_corrupt: !error.is_data() });
        Ok(StoredAlertRecord { expires_at: expires_at.to_count(), record })
    };
    replica.refresh_rows(connection, table, |_| false, decode_row)
}

fn build_replace_queries(table: &ReplicatedTable, rows: &[&AlertRow]) -> Result<[Query; 2]> {
    let delete_query = Query::build_with_parameters(|query| {
        let keys: Vec<_> =
            rows.iter().map(|row| query.bind_parameter(row.item.record.get_storage_key().as_str())).collect();
        format!("DELETE FROM {} WHERE name IN ({}){}", table.name, keys.join(", "), table.build_database_filter(query))
    });
    let (mut insert_query, mut value_tuples) = (Query::default(), Vec::new());
    for ReplicaRow { revision, item: StoredAlertRecord { expires_at, record }, .. } in rows {
        let (key, json) = (record.get_storage_key(), serde_json::to_string(record)?);
        let values = [key.as_str().into(), (*revision).into(), (*expires_at).into(), json.as_str().into()];
        let values = values
            .into_iter()
            .chain(table.database_key.map(Value::from))
            .map(|value| insert_query.bind_parameter(value));
        value_tuples.push(format!("({})", values.collect::<Vec<_>>().join(", ")));
    }
    let columns = ALERT_COLUMNS.join(", ") + table.database_key.map_or("", |_| ", database_name");
    insert_query.sql = format!("INSERT INTO {} ({columns}) VALUES {}", table.name, value_tuples.join(", "));
    Ok([delete_query, insert_query])
}

fn build_purge_query(table: &ReplicatedTable, cutoff_seconds: i64) -> Query {
    Query::build_with_parameters(|query| {
        let cutoff_seconds = query.bind_parameter(cutoff_seconds);
        let database_filter = table.build_database_filter(query);
        format!("DELETE FROM {} WHERE kept_until < {cutoff_seconds}{database_filter}", table.name)
    })
}

/// Writes `rows` in one transaction, so that an incident is never marked as notified without its message.
fn write_records(connection: &mut dyn Connection, table: &ReplicatedTable, rows: &[&AlertRow]) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    run_in_transaction(connection, |connection| {
        for chunk in rows.chunks(MAX_RECORDS_PER_STATEMENT) {
            build_replace_queries(table, chunk)?.iter().try_for_each(|query| connection.fetch_rows(query).map(drop))?;
        }
        Ok(())
    })
}

fn sync_records(
    connection: &mut dyn Connection,
    table: &ReplicatedTable,
    target_replica: &AlertReplica,
    source_replica: &AlertReplica,
    now: Time,
) -> Result<()> {
    let is_newer = |(key, row): &(&String, &AlertRow)| match target_replica.rows.get(*key) {
        _ if matches!(row.item.record, AlertRecord::Unreadable { .. }) => false,
        Some(target_row) => target_row.revision < row.revision,
        None => row.item.expires_at > now.timestamp(),
    };
    let newer_rows: Vec<_> = source_replica.rows.iter().filter(is_newer).map(|(_, row)| row).collect();
    write_records(connection, table, &newer_rows)?;
    // A deletion makes every console read all records again, so expired records accumulate for a day.
    if target_replica.rows.values().any(|row| row.item.expires_at < (now - TimeDelta::days(1)).timestamp()) {
        connection.fetch_rows(&build_purge_query(table, now.timestamp()))?;
    }
    Ok(())
}

pub fn list_alert_queries() -> Result<Vec<(&'static str, Query)>> {
    let (table, record) =
        (build_shared_table(&CONSOLE_FILTER_SQL), AlertRecord::ReportedRun { run_fingerprint: String::new() });
    let row = ReplicaRow { sequence: 0, revision: 0, item: StoredAlertRecord { expires_at: 0, record } };
    let [delete_query, insert_query] = build_replace_queries(&table, &[&row])?;
    Ok(vec![
        ("Check whether the alert records have changed", table.build_checksum_query()),
        ("Read the changed alert records", table.build_rows_query(0)),
        ("Replace alert records, in one transaction: delete the old rows", delete_query),
        ("Insert the new rows", insert_query),
        ("Delete expired alert records", build_purge_query(&table, 0)),
    ])
}

/// Stores alert records in the state file, and in the shared schema if that schema is installed. Of two copies of a
/// record, the copy with the higher revision is current.
#[derive(Default)]
pub struct AlertStore {
    local_replica: AlertReplica,
    shared_replica: AlertReplica,
    extra_filter: &'static str,
    last_revision: i64,
    /// The rows that could not be written to the local file. `write_error` has the reason.
    unsaved_rows: BTreeMap<String, AlertRow>,
    write_error: Option<String>,
    is_long_running: bool,
}

impl AlertStore {
    /// Returns a store that loads only the watcher status and the lifecycle, and writes only to the state file.
    pub fn build_console_store() -> Self {
        Self { extra_filter: &CONSOLE_FILTER_SQL, ..Self::default() }
    }

    /// Returns a store for a long-running watcher, which retains records in memory while the disk is full.
    pub fn build_service_store() -> Self {
        Self { is_long_running: true, ..Self::default() }
    }

    /// Returns the error that prevented writing some records to the local file, if any.
    pub fn get_write_error(&self) -> Option<&str> {
        self.write_error.as_deref()
    }

    /// Reads the changed records. Returns true if anything changed.
    pub fn refresh_records(&mut self, state_store: &mut StateStore) -> Result<bool> {
        let local_table = build_local_table(state_store.database_key.as_deref(), self.extra_filter);
        let mut has_changed =
            refresh_replica(&mut self.local_replica, state_store.local_connection.as_mut(), &local_table)?;
        if let Some(shared_store) = &mut state_store.shared_store {
            let shared_table = build_shared_table(self.extra_filter);
            has_changed |= refresh_replica(&mut self.shared_replica, shared_store.connection.as_mut(), &shared_table)
                .context("cannot read etltop.notes; `etltop schema state` prints its DDL and permissions")?;
        }
        Ok(has_changed)
    }

    pub fn list_records(&self) -> impl Iterator<Item = &AlertRecord> {
        self.list_keyed_records().map(|(_, record)| record)
    }

    fn list_keyed_records(&self) -> impl Iterator<Item = (&str, &AlertRecord)> {
        let mut latest_rows = BTreeMap::<&str, &AlertRow>::new();
        for (key, row) in self.local_replica.rows.iter().chain(&self.shared_replica.rows).chain(&self.unsaved_rows) {
            let latest_row = latest_rows.entry(key).or_insert(row);
            if row.revision > latest_row.revision {
                *latest_row = row;
            }
        }
        latest_rows.into_iter().map(|(key, row)| (key, &row.item.record))
    }

    pub fn get_lifecycle(&self) -> LifecycleState {
        let mut lifecycle = LifecycleState::default();
        for (key, record) in self.list_keyed_records() {
            match record {
                AlertRecord::Unreadable { is_corrupt }
                    if CONSOLE_KEY_PREFIXES.iter().any(|prefix| key.starts_with(prefix)) =>
                {
                    *if *is_corrupt {
                        &mut lifecycle.corrupt_record_count
                    } else {
                        &mut lifecycle.unknown_record_count
                    } += 1
                }
                AlertRecord::Server(record) => lifecycle.server_record = Some(record.clone()),
                AlertRecord::Problem(record) => {
                    _ = lifecycle.problem_records.insert(record.key.clone(), (**record).clone())
                }
                AlertRecord::Source { name, detection } => {
                    _ = lifecycle.source_detections.insert(name.clone(), detection.clone())
                }
                AlertRecord::Names { source_name, names } => {
                    _ = lifecycle.subject_names.insert(source_name.clone(), names.clone())
                }
                _ => {}
            }
        }
        lifecycle
    }

    pub fn get_watcher_status(&self) -> WatcherStatus {
        let mut watcher_status = WatcherStatus::default();
        for record in self.list_records() {
            match record {
                AlertRecord::Watcher(watcher) => watcher_status.watchers.push(watcher.clone()),
                AlertRecord::Message(message) => watcher_status.messages.push(message.clone()),
                _ => {}
            }
        }
        watcher_status.messages.sort_by_key(|message| std::cmp::Reverse(message.sequence_number));
        watcher_status
    }

    /// Copies newer records between the local and shared tables, and deletes expired ones. Call after a refresh.
    pub fn reconcile_replicas(&mut self, state_store: &mut StateStore, now: Time) -> Result<()> {
        let table = build_local_table(state_store.database_key.as_deref(), "");
        // A failure to write the local file is reported by the next `save_records`.
        _ = sync_records(state_store.local_connection.as_mut(), &table, &self.local_replica, &self.shared_replica, now);
        let Some(shared_store) = &mut state_store.shared_store else { return Ok(()) };
        let connection = shared_store.connection.as_mut();
        sync_records(connection, &build_shared_table(""), &self.shared_replica, &self.local_replica, now)
    }

    /// Saves `records`, to the shared table first so that another watcher does not queue the same alerts. If that
    /// write fails, `state_store` is disconnected from the shared schema, the records are saved locally, and the
    /// error is returned.
    pub fn save_records(
        &mut self,
        state_store: &mut StateStore,
        records: Vec<AlertRecord>,
        now: Time,
    ) -> Result<Option<anyhow::Error>> {
        let stored_rows = self.local_replica.rows.values().chain(self.shared_replica.rows.values());
        let max_revision = stored_rows.map(|row| row.revision).fold(self.last_revision, i64::max);
        let revision = now.timestamp_millis().max(max_revision + 1);
        self.last_revision = revision;
        let build_row = |record: AlertRecord| {
            let item = StoredAlertRecord { expires_at: (now + record.get_retention_period()).timestamp(), record };
            (item.record.get_storage_key(), ReplicaRow { sequence: revision, revision, item })
        };
        let rows: BTreeMap<_, _> = records.into_iter().map(build_row).collect();
        let is_watcher = self.extra_filter.is_empty();
        let shared_write_error = state_store.shared_store.as_mut().filter(|_| is_watcher).and_then(|shared_store| {
            let connection = shared_store.connection.as_mut();
            write_records(connection, &build_shared_table(""), &Vec::from_iter(rows.values())).err()
        });
        if shared_write_error.is_some() {
            state_store.detach_shared_store();
        }
        self.unsaved_rows.retain(|key, row| {
            self.local_replica.rows.get(key).is_none_or(|saved_row| saved_row.revision < row.revision)
        });
        self.unsaved_rows.extend(rows);
        let local_table = build_local_table(state_store.database_key.as_deref(), "");
        let unsaved_rows = Vec::from_iter(self.unsaved_rows.values());
        match write_records(state_store.local_connection.as_mut(), &local_table, &unsaved_rows) {
            Ok(()) => {
                self.local_replica.rows.extend(std::mem::take(&mut self.unsaved_rows));
                self.write_error = None;
            }
            // If the records are neither persisted nor retained in memory, every cycle would resend the messages.
            Err(error) if !is_watcher || !self.is_long_running && !state_store.is_shared() => return Err(error),
            Err(error) => self.write_error = Some(format!("{error:#}")),
        }
        Ok(shared_write_error)
    }
}
