//! Tracks the progress of a batch.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crate::present::format_progress;

pub const BATCH_POLL_INTERVAL: std::time::Duration = std::time::Duration::from_millis(500);

/// Counters and flags shared between a running batch and its observers.
#[derive(Debug, Default)]
pub struct BatchProgress {
    total_count: AtomicUsize,
    pub(super) started_count: AtomicUsize,
    pub(super) ended_count: AtomicUsize,
    pub(super) failed_count: AtomicUsize,
    pub(super) is_cancelled: AtomicBool,
    pub(super) is_abandoned: AtomicBool,
}

impl BatchProgress {
    pub fn new(total_count: usize) -> Self {
        Self { total_count: total_count.into(), ..Self::default() }
    }

    fn get_total_count(&self) -> usize {
        self.total_count.load(SeqCst)
    }

    /// Increments `started_count` and returns its previous value.
    pub(crate) fn claim_next_index(&self) -> usize {
        self.started_count.fetch_add(1, SeqCst)
    }

    /// Lowers `total_count` to `started_count`. One run may load several windows, so fewer runs may be needed.
    pub(crate) fn truncate_to_started(&self) {
        self.total_count.store(self.started_count.load(SeqCst), SeqCst);
    }

    /// Prevents further plans from starting. Running plans continue.
    pub fn cancel_remaining(&self) {
        self.is_cancelled.store(true, SeqCst);
    }

    /// Cancels the remaining plans, and stops waiting for the running loads.
    pub fn abandon_batch(&self) {
        self.cancel_remaining();
        self.is_abandoned.store(true, SeqCst);
    }

    pub fn has_pending_runs(&self) -> bool {
        !self.is_cancelled.load(SeqCst) && self.started_count.load(SeqCst) < self.get_total_count()
    }

    pub fn has_succeeded(&self) -> bool {
        self.ended_count.load(SeqCst) == self.get_total_count() && self.failed_count.load(SeqCst) == 0
    }

    pub fn format_summary(&self) -> String {
        let (ended_count, total_count) = (self.ended_count.load(SeqCst), self.get_total_count());
        let started_count = self.started_count.load(SeqCst).clamp(ended_count, total_count);
        let pending_label = if self.is_cancelled.load(SeqCst) { "cancelled" } else { "waiting" };
        let other_counts = [(started_count - ended_count, "running"), (total_count - started_count, pending_label)];
        format_progress([ended_count, self.failed_count.load(SeqCst), total_count], &other_counts)
    }
}
