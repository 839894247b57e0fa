//! The progress of a batch of retriggers, as the journal shows it.

use std::collections::HashMap;
use std::sync::Arc;

use super::journal_entry::{ActionOutcome, BatchRecord, JournalEntry, JournalPayload, format_load_entry_id};

pub struct BatchStatus<'a> {
    pub entry: &'a JournalEntry,
    pub record: &'a BatchRecord,
    /// In the order of `record`.
    pub load_entries: Vec<&'a JournalEntry>,
}

impl<'a> BatchStatus<'a> {
    /// Returns the batches in `journal_entries` whose own entry satisfies `is_selected`, in the same order.
    pub fn list_batches(
        journal_entries: &'a [Arc<JournalEntry>],
        is_selected: impl Fn(&JournalEntry) -> bool,
    ) -> Vec<Self> {
        let entries_by_id = std::cell::LazyCell::new(|| {
            journal_entries.iter().map(|entry| (entry.id.as_str(), &**entry)).collect::<HashMap<_, _>>()
        });
        let build_status = |entry: &'a Arc<JournalEntry>| {
            let Some(JournalPayload::Batch(record)) = entry.payload.as_ref() else { return None };
            let find_entry = |index| entries_by_id.get(format_load_entry_id(&entry.id, index).as_str()).copied();
            is_selected(entry).then(|| Self {
                entry,
                record,
                load_entries: (0..record.loads.len()).filter_map(find_entry).collect(),
            })
        };
        journal_entries.iter().filter_map(build_status).collect()
    }

    pub fn count_loads(&self, is_counted: impl Fn(ActionOutcome) -> bool) -> usize {
        self.load_entries.iter().filter(|entry| is_counted(entry.outcome)).count()
    }

    pub fn has_queued_loads(&self) -> bool {
        self.count_loads(|outcome| outcome == ActionOutcome::Queued) > 0
    }
}
