//! Reads one source through the readers of its roles.

use std::sync::Arc;
use std::time::Duration;

use chrono::NaiveDateTime;

use super::history::HistoryReader;
use super::poll_context::{LockMode, PollContext, PollDepth};
use super::readers::{IncrementReader, LogReader, RegistryReader, read_dependencies};
use super::schema::SourceMapping;
use crate::config::SourceRole;
use crate::db::Result;
use crate::domain::{Id, LoaderRegistry, NamedDependency, RunCacheEntry, SourceData, Time};

/// Caches the rows of one source and synchronizes them with its tables.
pub struct SourceReader {
    source_id: Id,
    registry_reader: RegistryReader,
    history_reader: HistoryReader,
    increment_reader: IncrementReader,
    /// Replaces `history_reader` for a source with an append-only log, whose runs are persisted locally.
    log_reader: Option<LogReader>,
    dependencies: Option<Arc<Vec<NamedDependency>>>,
}

impl SourceReader {
    pub fn new(source_id: Id, mapping: &SourceMapping) -> Self {
        let log_role =
            [SourceRole::JobHistory, SourceRole::Events].into_iter().find(|source_role| mapping.has_role(*source_role));
        Self {
            source_id,
            dependencies: None,
            registry_reader: RegistryReader::default(),
            history_reader: HistoryReader::new(source_id),
            increment_reader: IncrementReader::default(),
            log_reader: log_role.map(|source_role| LogReader::new(source_id, source_role)),
        }
    }

    pub fn set_initial_registry(&mut self, registry: &Arc<LoaderRegistry>) {
        self.registry_reader = RegistryReader::from_registry(registry);
    }

    /// Extends the history window to include every run since `start_time`.
    pub fn extend_window_to(&mut self, start_time: Time) {
        self.history_reader.extend_window_to(start_time);
    }

    /// Forces the next read to fetch the entire registry and all recent rows, because checksums miss some edits.
    pub fn invalidate_checksums(&mut self) {
        self.registry_reader.invalidate_checksums();
        self.history_reader.invalidate_checksums();
    }

    /// Returns the duration and row count of the backfill in the last read, if it had one.
    pub fn take_backfill_cost(&mut self) -> Option<(Duration, usize)> {
        self.history_reader.backfill_cost.take()
    }

    /// Returns true if the source supports `LockMode::Skip`. Logs and watermarks cannot be read partially.
    pub fn can_skip_locks(&self, mapping: &SourceMapping) -> bool {
        let skippable_roles = [SourceRole::Loaders, SourceRole::Runs, SourceRole::Steps, SourceRole::Errors];
        self.log_reader.is_none() && skippable_roles.into_iter().any(|source_role| mapping.has_role(source_role))
    }

    /// Reads the source at `depth`. Returns the reason if only part of it could be read.
    pub fn read_source(
        &mut self,
        poll_context: &mut PollContext,
        mapping: &SourceMapping,
        depth: PollDepth,
    ) -> Result<Option<String>> {
        if depth == PollDepth::Reread {
            self.invalidate_checksums();
        }
        if let Some(role) = mapping.get_role(SourceRole::Loaders)? {
            self.registry_reader.read_registry(poll_context, role, self.source_id)?;
        }
        if self.dependencies.is_none() || depth > PollDepth::Recent && poll_context.lock_mode == LockMode::Wait {
            read_dependencies(poll_context, mapping, &mut self.dependencies)?;
        }
        let has_any_role =
            |source_roles: [SourceRole; 3]| source_roles.into_iter().any(|source_role| mapping.has_role(source_role));
        if has_any_role([SourceRole::Watermarks, SourceRole::Intervals, SourceRole::Changes]) {
            self.increment_reader.read_increments(poll_context, mapping, self.source_id, depth)?;
        }
        if let Some(log_reader) = &mut self.log_reader {
            log_reader.read_history(poll_context, mapping, depth).map(|()| None)
        } else if has_any_role([SourceRole::Runs, SourceRole::Steps, SourceRole::Errors]) {
            self.history_reader.read_history(poll_context, mapping, depth)
        } else {
            Ok(None)
        }
    }

    /// Reads one more page of the runs of `process_id`. Returns the page's start time, or `None` for the last page.
    pub fn read_earlier_runs(
        &mut self,
        poll_context: &mut PollContext,
        mapping: &SourceMapping,
        process_id: Id,
    ) -> Result<Option<NaiveDateTime>> {
        let is_cached = self.history_reader.cache.processes.contains_key(&process_id);
        let (Ok(Some(role)), true) = (mapping.get_steps_role(), is_cached) else { return Ok(None) };
        let start_time = self.history_reader.read_earlier_steps(poll_context, &role, process_id)?;
        self.history_reader.backfill_errors(poll_context, mapping).map(|()| start_time)
    }

    /// Reads the runs that started before the history window and have no end time.
    pub fn read_old_open_runs(&mut self, poll_context: &mut PollContext, mapping: &SourceMapping) -> Result<()> {
        self.history_reader.read_old_open_runs(poll_context, mapping)
    }

    /// Reads the next date range of daily summaries for baselines. Returns true if more ranges may remain.
    pub fn read_next_summaries(&mut self, poll_context: &mut PollContext, mapping: &SourceMapping) -> Result<bool> {
        self.history_reader.read_next_summaries(poll_context, mapping)
    }

    pub fn finalize_summaries(&mut self) {
        self.history_reader.finalize_summaries();
    }

    pub fn restore_cache_entry(&mut self, key: &str, json: &str) {
        match &mut self.log_reader {
            Some(log_reader) => log_reader.restore_run(json),
            None => self.history_reader.summary_cache.restore_entry(key, json),
        }
    }

    /// Returns the next batch of cache entries to persist or delete. Empty when none remain.
    pub fn take_unsaved_entries(&mut self) -> Vec<RunCacheEntry> {
        self.log_reader
            .as_mut()
            .map_or_else(|| self.history_reader.summary_cache.take_unsaved_entries(), LogReader::take_unsaved_runs)
    }

    pub fn publish_data(&mut self) -> SourceData {
        let history = self
            .log_reader
            .as_ref()
            .map_or_else(|| self.history_reader.publish_history(), |log_reader| log_reader.published_history.clone());
        SourceData {
            registry: self.registry_reader.published_registry.clone(),
            history,
            dependencies: self.dependencies.clone(),
            increments: self.increment_reader.published_increments.clone(),
        }
    }
}
