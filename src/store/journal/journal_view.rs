//! Merges the local and the shared journal into one list, read incrementally.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;

use super::entries::{JOURNAL_COLUMNS, decode_entry, to_abandoned_entry};
use super::shared_store::SHARED_JOURNAL_TABLE;
use crate::db::{Query, Value};
use crate::domain::JournalEntry;
use crate::store::local::{LOCAL_ENTRY_ID_SQL, ReplicaRow, ReplicatedTable, TableReplica};
use crate::store::server_locks::build_entry_lock_test_query;
use crate::store::state_store::StateStore;

type JournalRow = ReplicaRow<Arc<JournalEntry>>;

const SHARED_JOURNAL: ReplicatedTable = ReplicatedTable {
    name: SHARED_JOURNAL_TABLE,
    column_names: &JOURNAL_COLUMNS,
    order_column: "seq",
    database_key: None,
    extra_filter: "",
};

pub fn list_journal_view_queries() -> [Query; 2] {
    [SHARED_JOURNAL.build_checksum_query(), SHARED_JOURNAL.build_rows_query(0)]
}

#[derive(Default)]
pub struct JournalView {
    local_replica: TableReplica<Arc<JournalEntry>>,
    shared_replica: TableReplica<Arc<JournalEntry>>,
    /// Ids of unfinished entries whose lock no live process holds.
    abandoned_ids: HashSet<String>,
    /// Newest first. If a journal becomes unreadable, the entries last read from it are retained.
    pub entries: Arc<Vec<Arc<JournalEntry>>>,
}

impl JournalView {
    pub fn refresh_entries(&mut self, state_store: &mut StateStore) -> Result<()> {
        let mut has_changed = false;
        let result = self.read_changes(state_store, &mut has_changed);
        if has_changed || result.is_err() {
            let to_entry = |row: &JournalRow| {
                if self.abandoned_ids.contains(&row.item.id) {
                    Arc::new(to_abandoned_entry((*row.item).clone()))
                } else {
                    row.item.clone()
                }
            };
            let mut rows: Vec<_> = self.list_latest_rows().collect();
            rows.sort_by_key(|row| std::cmp::Reverse((row.item.created_at, row.sequence)));
            self.entries = Arc::new(rows.into_iter().map(to_entry).collect());
        }
        result
    }

    /// Returns the ids of the entries whose kind this version does not know.
    pub fn list_skipped_ids(&self) -> HashSet<String> {
        self.local_replica.skipped_rows.keys().chain(self.shared_replica.skipped_rows.keys()).cloned().collect()
    }

    /// Returns one row per entry, preferring the local row: entries are written locally first.
    fn list_latest_rows(&self) -> impl Iterator<Item = &JournalRow> {
        let (local_rows, shared_rows) = (&self.local_replica.rows, &self.shared_replica.rows);
        local_rows.values().chain(shared_rows.values().filter(|row| !local_rows.contains_key(&row.item.id)))
    }

    fn read_tables(&mut self, state_store: &mut StateStore, has_changed: &mut bool) -> Result<()> {
        let is_unfinished =
            |entry: &Arc<JournalEntry>| !entry.outcome.is_final() && !self.abandoned_ids.contains(&entry.id);
        let decode_row = |row: &[Value]| decode_entry(row).map(Arc::new);
        let column_names = &JOURNAL_COLUMNS.map(|column| if column == "id" { LOCAL_ENTRY_ID_SQL } else { column });
        let local_table = ReplicatedTable {
            name: "journal",
            column_names,
            database_key: state_store.database_key.as_deref(),
            ..SHARED_JOURNAL
        };
        let connection = state_store.local_connection.as_mut();
        *has_changed |= self.local_replica.refresh_rows(connection, &local_table, is_unfinished, decode_row)?;
        if let Some(shared_store) = &mut state_store.shared_store {
            let connection = shared_store.connection.as_mut();
            *has_changed |= self.shared_replica.refresh_rows(connection, &SHARED_JOURNAL, is_unfinished, decode_row)?;
        }
        Ok(())
    }

    fn read_changes(&mut self, state_store: &mut StateStore, has_changed: &mut bool) -> Result<()> {
        self.read_tables(state_store, has_changed)?;
        let mut abandoned_ids = HashSet::new();
        let mut lock_states = HashMap::new();
        for entry in self.list_latest_rows().map(|row| &row.item).filter(|entry| !entry.outcome.is_final()) {
            let lock_id = entry.get_lock_id();
            let is_locked = match &mut state_store.shared_store {
                _ if self.abandoned_ids.contains(&entry.id) => false,
                _ if let Some(is_locked) = lock_states.get(lock_id) => *is_locked,
                _ if self.local_replica.rows.contains_key(&entry.id) => state_store.is_entry_locked(lock_id),
                Some(shared_store) => {
                    shared_store.connection.fetch_last_integer(&build_entry_lock_test_query(lock_id))? != Some(1)
                }
                None => true,
            };
            lock_states.insert(lock_id, is_locked);
            if !is_locked {
                abandoned_ids.insert(entry.id.clone());
            }
        }
        if abandoned_ids != self.abandoned_ids {
            // An entry may have been completed between the read and the lock test.
            self.read_tables(state_store, has_changed)?;
            let unfinished_rows = self.list_latest_rows().filter(|row| !row.item.outcome.is_final());
            abandoned_ids = unfinished_rows.filter_map(|row| abandoned_ids.take(&row.item.id)).collect();
            (self.abandoned_ids, *has_changed) = (abandoned_ids, true);
        }
        Ok(())
    }
}
