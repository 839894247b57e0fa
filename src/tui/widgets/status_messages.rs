//! The status lines above the footer: batch progress, action outcomes and transient messages.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;

use super::canvas::split_bottom;
use super::detail_document::DetailDocument;
use super::theme;
use crate::actions::BatchProgress;
use crate::config::{KeyCommand, Keymap};
use crate::domain::{ActionOutcome, BatchStatus};

const MESSAGE_TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Default)]
pub struct StatusMessages {
    transient_message: Option<(String, Style, Instant)>,
    /// Messages of unsuccessful actions, oldest first. Only `dismiss_messages` removes them.
    failure_messages: Vec<(String, Style)>,
    pub active_batch: Option<(String, Arc<BatchProgress>)>,
}

impl StatusMessages {
    pub fn show_message(&mut self, message: impl Into<String>, style: Style, now: Instant) {
        self.transient_message = Some((message.into(), style, now + MESSAGE_TIMEOUT));
    }

    pub fn show_outcome(&mut self, subject_name: &str, outcome: ActionOutcome, detail: &str, now: Instant) {
        let icon = theme::get_outcome_icon(outcome);
        let message = format!("{} {subject_name} · {}: {detail}", icon.glyph, outcome.get_label());
        if outcome.is_unsuccessful() {
            self.transient_message = None;
            self.failure_messages.push((message, icon.style));
        } else {
            self.show_message(message, icon.style, now);
        }
    }

    pub fn finish_batch(&mut self, now: Instant) {
        if let Some((batch_label, progress)) = self.active_batch.take() {
            let style = if progress.has_succeeded() { theme::SUCCESS } else { theme::WARNING };
            self.show_message(format!("{batch_label}: {}", progress.format_summary()), style, now);
        }
    }

    pub fn handle_tick(&mut self, now: Instant) {
        self.transient_message.take_if(|(.., expires_at)| *expires_at <= now);
    }

    /// Clears `transient_message`, so that it is not mistaken for the result of the next action.
    pub fn clear_transient_message(&mut self) {
        self.transient_message = None;
    }

    /// Clears the transient and failure messages. Returns true if there was a failure message.
    pub fn dismiss_messages(&mut self) -> bool {
        self.clear_transient_message();
        !std::mem::take(&mut self.failure_messages).is_empty()
    }

    /// Draws the messages and removes their lines from the bottom of `area`.
    pub fn draw_messages(
        &self,
        buffer: &mut Buffer,
        area: &mut Rect,
        keymap: &Keymap,
        running_batches: &[BatchStatus],
    ) {
        let mut document = DetailDocument::default();
        let own_batch = self
            .active_batch
            .iter()
            .map(|(label, progress)| (label.clone(), progress.format_summary(), progress.has_pending_runs()));
        let detached_batches = running_batches.iter().map(|batch| {
            (
                format!("{} by {}", batch.entry.subject, batch.entry.user),
                batch.format_summary(),
                batch.has_queued_loads(),
            )
        });
        for (batch_label, summary, can_cancel) in own_batch.chain(detached_batches) {
            let cancel_key_label = keymap.get_key_label(KeyCommand::CancelRemaining).filter(|_| can_cancel);
            let cancel_hint = cancel_key_label.map_or_default(|key_label| format!(" · {key_label} cancels"));
            document.add_text(format!("▶ {batch_label}: {summary}{cancel_hint}"), theme::ACCENT);
        }
        if let Some((message, style, _)) = &self.transient_message {
            document.add_text(message, *style);
        }
        if let Some((message, style)) = self.failure_messages.last() {
            let count_prefix = match self.failure_messages.len() - 1 {
                0 => String::new(),
                other_failure_count => format!("({other_failure_count} more failed; see the journal) "),
            };
            document.add_text(format!("{count_prefix}{message}"), *style);
        }
        document.draw_at_edge(buffer, area, split_bottom, area.height / 4);
    }
}
