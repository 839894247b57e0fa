//! Words the state of the journal.

use super::format::format_optional_value;
use crate::domain::{ActionOutcome, BatchStatus, format_number};

/// Returns the notice for `skipped_count` entries of an unknown kind, or `None` if `skipped_count` is 0.
pub fn format_skipped_entries(skipped_count: usize) -> Option<String> {
    let (count_text, noun) =
        (format_number(skipped_count as i64), if skipped_count == 1 { "entry" } else { "entries" });
    (skipped_count > 0).then(|| format!("skipped {count_text} journal {noun} of an unknown kind; upgrade etltop"))
}

/// Formats the progress of a batch, as in `5 of 40 done (1 failed), 4 running, 31 waiting`.
pub fn format_progress([ended_count, failed_count, total_count]: [usize; 3], other_counts: &[(usize, &str)]) -> String {
    let failure_suffix =
        if failed_count > 0 { format!(" ({} failed)", format_number(failed_count as i64)) } else { String::new() };
    let other_texts = other_counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, label)| format!(", {} {label}", format_number(*count as i64)));
    format!("{ended_count} of {total_count} done{failure_suffix}{}", other_texts.collect::<String>())
}

impl BatchStatus<'_> {
    pub fn format_summary(&self) -> String {
        use ActionOutcome::{Cancelled, Queued, Requested, Running, Skipped};
        let other_counts = [
            (&[Requested, Running][..], "running"),
            (&[Queued], "waiting"),
            (&[Skipped], "skipped"),
            (&[Cancelled], "not started"),
        ]
        .map(|(outcomes, label)| (self.count_loads(|outcome| outcomes.contains(&outcome)), label));
        let (total_count, failed_count) = (self.load_entries.len(), self.count_loads(ActionOutcome::is_unsuccessful));
        let ended_count = total_count - other_counts.iter().map(|(count, _)| count).sum::<usize>();
        let pause_text = Some(&self.entry.detail).filter(|detail| !detail.is_empty() && !self.entry.outcome.is_final());
        format_progress([ended_count, failed_count, total_count], &other_counts)
            + &format_optional_value("; ", pause_text)
    }
}
