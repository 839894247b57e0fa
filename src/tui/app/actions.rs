//! Opens the dialog of an action command, dispatches the confirmed batch and displays its results.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::app_state::App;
use super::effect::{Effect, LookupRequest, WorkerEvent};
use crate::actions::{
    ActionRejection, ActionRequest, ResumeBatchAction, Selection, TargetScope, deduplicate_targets,
    find_registry_source, find_subject_by_name, require_agent_support,
};
use crate::config::KeyCommand;
use crate::domain::{ActionKind, ActionOutcome, SubjectRef};
use crate::monitor::MonitorRequest;
use crate::tui::focus::Focus;
use crate::tui::overlays::{ActionDialog, ConfirmedBatch, Overlay, Picker};
use crate::tui::pages::GridPage;
use crate::tui::widgets::theme;

const QUIT_CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(8);

fn build_selection(selected_items: &[Focus]) -> Selection {
    let mut selection = Selection::default();
    for focus in selected_items {
        match (focus, selected_items.len()) {
            (Focus::Problem(problem), _) => selection.problem_ids.push(problem.id),
            (Focus::JournalEntry(entry), 1) => {
                selection.journal_entry_id = Some(entry.id.clone());
                selection.batch_id = entry.get_batch_id().map(String::from);
            }
            (Focus::Handover(start_time), 1) => selection.handover_start_time = Some(*start_time),
            _ => {}
        }
    }
    selection
}

impl App {
    pub(super) fn resolve_subject_ref(&self, focus: &Focus) -> Option<SubjectRef> {
        match focus {
            Focus::JournalEntry(entry) => find_subject_by_name(&self.assessment, &entry.subject).ok(),
            Focus::Handover(_) => Some(self.assessment.get_server_ref()),
            other_focus => other_focus.get_subject_ref(),
        }
    }

    pub(super) fn begin_action(&mut self, command: KeyCommand, request: ActionRequest, now: Instant) {
        match self.get_page_and_assessment().0.list_marked_server_indexes()[..] {
            [] => {}
            [server_index] => self.select_server(server_index),
            _ => {
                return self.show_rejection("the marked rows belong to multiple servers; mark rows of one server", now);
            }
        }
        let selected_items = self.get_page_and_assessment().0.list_action_targets();
        let request = match &selected_items[..] {
            [Focus::JournalEntry(entry)] if entry.action == ActionKind::Batch && command == KeyCommand::Retrigger => {
                ResumeBatchAction { batch_id: entry.id.clone() }.into()
            }
            _ => request.with_selection(build_selection(&selected_items)),
        };
        let action_definition = request.get_definition();
        let targets = if action_definition.target_scope == TargetScope::LoaderTable {
            match find_registry_source(&self.assessment) {
                Ok(source_ref) => vec![source_ref],
                Err(rejection) => return self.show_rejection(rejection, now),
            }
        } else if action_definition.target_scope == TargetScope::Server {
            vec![self.assessment.get_server_ref()]
        } else {
            let subject_refs = selected_items.iter().filter_map(|focus| self.resolve_subject_ref(focus));
            deduplicate_targets(&self.assessment, subject_refs)
        };
        let is_batch = targets.len() > 1 && !action_definition.is_concurrent() || request.get_step_runner().is_some();
        match (command, &targets[..]) {
            (_, []) => self.show_rejection(action_definition.empty_selection_message, now),
            (KeyCommand::RetriggerWith, [subject_ref]) => match require_agent_support(&self.assessment.settings) {
                Ok(()) => self.open_job_picker(*subject_ref),
                Err(rejection) => self.show_rejection(rejection, now),
            },
            (KeyCommand::RetriggerWith, _) => {
                self.show_rejection("a job can be selected for only one loader at a time", now)
            }
            _ if is_batch && self.status_messages.active_batch.is_some() => {
                self.show_rejection("another batch is in progress", now)
            }
            _ => self.open_dialog(request, targets, now),
        }
    }

    fn show_rejection(&mut self, reason: impl std::fmt::Display, now: Instant) {
        self.status_messages.show_message(format!("! Refused: {reason}"), theme::WARNING, now);
    }

    /// Quits. If that would cancel pending batch plans, requires a second key press within
    /// `QUIT_CONFIRMATION_TIMEOUT`.
    pub(super) fn request_quit(&mut self, now: Instant) {
        let has_pending_plans = self
            .status_messages
            .active_batch
            .as_ref()
            .is_some_and(|(_, batch_progress)| batch_progress.has_pending_runs());
        let has_expired = |requested_at: Instant| now - requested_at > QUIT_CONFIRMATION_TIMEOUT;
        if has_pending_plans && self.quit_requested_at.replace(now).is_none_or(has_expired) {
            let message = "Quitting cancels the rest of the batch; press it again to quit.";
            return self.status_messages.show_message(message, theme::WARNING, now);
        }
        self.effects.push(Effect::Quit);
    }

    fn open_job_picker(&mut self, subject_ref: SubjectRef) {
        let picker = Picker::new_job_picker(subject_ref, self.assessment.get_display_name(subject_ref));
        self.overlay = Some(Overlay::Picker(Box::new(picker)));
        self.effects.push(Effect::RunLookup(LookupRequest::AgentJobs, self.assessment.clone()));
    }

    pub(super) fn open_dialog(&mut self, request: ActionRequest, targets: Vec<SubjectRef>, now: Instant) {
        let (first_target, has_job_selection) = (targets[0], request.get_definition().has_job_selection);
        match ActionDialog::open_dialog(request, targets, &self.assessment, now) {
            Ok(dialog) => {
                self.status_messages.clear_transient_message();
                self.effects.extend(dialog.get_backtest_target().map(|subject_ref| {
                    Effect::RunLookup(LookupRequest::LoadHistory(subject_ref), self.assessment.clone())
                }));
                self.overlay = Some(Overlay::Action(Box::new(dialog)));
            }
            Err(ActionRejection::NeedsJob(_)) if has_job_selection => self.open_job_picker(first_target),
            Err(ActionRejection::NothingToDo(reason)) => self.status_messages.show_message(reason, theme::PLAIN, now),
            Err(rejection) => self.show_rejection(rejection, now),
        }
    }

    pub(super) fn execute_batch(&mut self, confirmed_batch: ConfirmedBatch, now: Instant) {
        self.overlay = None;
        self.get_page_and_assessment().0.clear_marked_rows();
        let batch_progress = if let Some(plan) = confirmed_batch.batch.get_single_step_plan() {
            self.status_messages.show_outcome(&plan.subject_name, ActionOutcome::Requested, &plan.description, now);
            None
        } else if confirmed_batch.batch.is_detached() {
            self.status_messages.show_message("Journaling the batch…", theme::ACCENT, now);
            None
        } else {
            let batch_progress = Arc::new(confirmed_batch.batch.create_progress());
            let batch_label =
                confirmed_batch.batch.format_label(&self.assessment.settings, self.server_assessments.len() > 1);
            self.status_messages.active_batch = Some((batch_label, batch_progress.clone()));
            Some(batch_progress)
        };
        self.effects.push(Effect::ExecuteBatch(Box::new(confirmed_batch), batch_progress, self.assessment.clone()));
    }

    pub fn handle_worker_event(&mut self, event: WorkerEvent, now: Instant) {
        match (event, &mut self.overlay) {
            (WorkerEvent::ActionResult { subject_name, result, is_batch }, _) => {
                // The progress of a detached batch has a line of its own.
                if result.detail.is_empty() && !result.outcome.is_final() {
                    self.status_messages.clear_transient_message();
                } else if !is_batch || result.outcome.is_unsuccessful() {
                    self.status_messages.show_outcome(&subject_name, result.outcome, &result.detail, now);
                }
                if !is_batch {
                    self.tracked_entry_ids.extend(result.entry_id.filter(|_| !result.outcome.is_final()));
                    self.effects.push(Effect::SendMonitorRequest(MonitorRequest::Refresh));
                }
            }
            (WorkerEvent::StatusText(message), _) => self.status_messages.show_message(message, theme::PLAIN, now),
            (WorkerEvent::BatchFinished, _) => {
                self.status_messages.finish_batch(now);
                self.effects.push(Effect::SendMonitorRequest(MonitorRequest::Refresh));
            }
            (WorkerEvent::LoadHistory(subject_ref, load_history_result), Some(Overlay::Action(dialog))) => {
                dialog.handle_load_history(subject_ref, load_history_result)
            }
            (WorkerEvent::AgentJobs(jobs_result), Some(Overlay::Picker(picker))) => {
                picker.handle_agent_jobs(jobs_result)
            }
            (WorkerEvent::RejectedRows(Err(reason)), _) => {
                self.status_messages.show_message(format!("! {reason}"), theme::WARNING, now)
            }
            // Open the page only if no input arrived since the lookup began, because queued keys target the old page.
            (WorkerEvent::RejectedRows(Ok(grid)), None) if std::mem::take(&mut self.is_awaiting_rejected_rows) => {
                self.push_page(Box::new(GridPage::new(grid)))
            }
            (WorkerEvent::LoadHistory(..) | WorkerEvent::AgentJobs(_) | WorkerEvent::RejectedRows(_), _) => {}
        }
    }

    /// Displays the final outcomes of tracked loads, which their runner processes write to the journal.
    pub(super) fn report_finished_loads(&mut self, now: Instant) {
        let entries = self
            .server_assessments
            .iter()
            .flat_map(|assessment| assessment.snapshot.operational_state.journal_entries.iter());
        for entry in entries.filter(|entry| entry.outcome.is_final()) {
            if self.tracked_entry_ids.extract_if(.., |entry_id| *entry_id == entry.id).count() > 0 {
                self.status_messages.show_outcome(&entry.subject, entry.outcome, &entry.detail, now);
                self.effects.push(Effect::SendMonitorRequest(MonitorRequest::Refresh));
            }
        }
    }
}
