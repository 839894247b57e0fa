//! The state and input handling of the action dialog.

use std::time::Instant;

use crossterm::event::{Event, KeyCode};
use tui_input::Input;

use super::action_form::ActionForm;
use super::paste_guard::PasteGuard;
use crate::actions::{ActionBatch, ActionRejection, ActionRequest, Confirmation, TargetScope};
use crate::assess::Assessment;
use crate::config::KeyCommand;
use crate::domain::{ObservedLoad, SubjectRef, format_count};
use crate::tui::overlays::dialog::{edit_input, get_key_code, has_control_modifier};
use crate::tui::widgets::{StyledLine, Viewport};

/// Limits the targets that are planned during editing, because the preview is recomputed on every key.
const MAX_PREVIEW_TARGETS: usize = 100;

/// A batch that the operator has confirmed.
pub struct ConfirmedBatch {
    pub batch: ActionBatch,
    pub confirmation: Confirmation,
}

/// A batch awaiting confirmation. Its plans are immutable, so only the displayed plans can be executed.
pub struct PendingConfirmation {
    pub(super) batch: ActionBatch,
    pub(super) paste_guard: PasteGuard,
}

/// Previews an action on the targets selected when the dialog opened, and reads the confirmation.
pub struct ActionDialog {
    pub(super) targets: Vec<SubjectRef>,
    pub(super) subject_label: String,
    pub(super) form: ActionForm,
    pub(super) pending_confirmation: Option<PendingConfirmation>,
    pub(super) reason_input: Input,
    pub(super) confirmation_input: Input,
    /// The focused input during editing: an index into `form.fields`, or its length for `reason_input`.
    pub(super) focused_field_index: usize,
    /// Applies only while `pending_confirmation` is set.
    pub(super) is_reason_focused: bool,
    /// True while the first field contains the suggested max interval and has not been edited.
    has_suggested_value: bool,
    /// The `y` or `Y` of a deferred confirmation. If an alphabetic key follows, both keys become the reason text.
    confirmation_key: char,
    pub(super) load_history: Option<Result<Vec<ObservedLoad>, String>>,
    pub(super) viewport: Viewport,
    /// The width and rendered lines of a large batch, which does not change during confirmation.
    pub(super) cached_lines: Option<(u16, Vec<StyledLine>)>,
    /// True if the last frame displayed all of a single plan, or the first lines of a batch or mail.
    pub(super) is_preview_visible: bool,
}

impl ActionDialog {
    pub fn open_dialog(
        request: ActionRequest,
        targets: Vec<SubjectRef>,
        assessment: &Assessment,
        now: Instant,
    ) -> Result<Self, ActionRejection> {
        let form = ActionForm::new(request, &targets, assessment);
        let subject_label = match targets[..] {
            _ if form.definition.target_scope == TargetScope::Server => assessment.settings.name.clone(),
            [single_target] => assessment.get_subject_name(single_target).into(),
            _ => format_count(targets.len(), "row"),
        };
        // If the recipients of a mail are prefilled, focus the note input.
        let focused_field_index = if form.definition.sends_mail && !form.is_empty() { form.fields.len() } else { 0 };
        let mut dialog = Self {
            targets,
            subject_label,
            has_suggested_value: form.definition.has_backtest,
            form,
            pending_confirmation: None,
            reason_input: Input::default(),
            confirmation_input: Input::default(),
            focused_field_index,
            is_reason_focused: false,
            confirmation_key: 'y',
            load_history: None,
            cached_lines: None,
            viewport: Viewport::default(),
            is_preview_visible: false,
        };
        if dialog.form.fields.is_empty() {
            dialog.start_confirmation(assessment, now)?;
        } else {
            let resolve_target = |target: &SubjectRef| dialog.form.request.resolve_target(assessment, *target);
            if dialog.targets.iter().all(|target| resolve_target(target).is_err()) {
                resolve_target(&dialog.targets[0])?;
            }
        }
        Ok(dialog)
    }

    /// Returns the loader whose load history is required to backtest a new max interval.
    pub fn get_backtest_target(&self) -> Option<SubjectRef> {
        (self.targets.len() == 1 && self.form.definition.has_backtest).then(|| self.targets[0])
    }

    pub fn handle_load_history(&mut self, subject_ref: SubjectRef, load_history: Result<Vec<ObservedLoad>, String>) {
        if self.get_backtest_target() == Some(subject_ref) {
            self.load_history = Some(load_history);
        }
    }

    pub(super) fn is_large_batch(&self) -> bool {
        let plan_count = self.pending_confirmation.as_ref().map_or(0, |pending| pending.batch.plans.len());
        self.targets.len().max(plan_count) > MAX_PREVIEW_TARGETS
    }

    pub(super) fn plan_preview_batch(&self, assessment: &Assessment) -> Result<ActionBatch, ActionRejection> {
        let (request, concurrency) = self.form.build_request()?;
        let preview_targets = &self.targets[..self.targets.len().min(MAX_PREVIEW_TARGETS)];
        match ActionBatch::from_request(assessment, preview_targets, &request) {
            Err(ActionRejection::NothingToDo(_)) if self.is_large_batch() => {
                ActionBatch::from_request(assessment, &self.targets, &request)
            }
            plan_result => plan_result,
        }
        .map(|batch| batch.with_concurrency(concurrency))
    }

    fn start_confirmation(&mut self, assessment: &Assessment, now: Instant) -> Result<(), ActionRejection> {
        let (request, concurrency) = self.form.build_request()?;
        let batch = ActionBatch::from_request(assessment, &self.targets, &request)?.with_concurrency(concurrency);
        self.is_reason_focused =
            self.reason_input.value().is_empty() && batch.plans.iter().any(|plan| plan.reason_requirement.is_some());
        self.pending_confirmation = Some(PendingConfirmation { batch, paste_guard: PasteGuard::new(now) });
        Ok(())
    }

    pub(super) fn build_confirmation(&self, assessment: &Assessment) -> Confirmation {
        Confirmation {
            reason: Some(self.reason_input.value().into()),
            confirmation_text: assessment.settings.is_production.then(|| self.confirmation_input.value().into()),
        }
    }

    /// Returns the focused input and its history key. Excludes `confirmation_input`, so that a production
    /// confirmation cannot be recalled from the history.
    pub fn get_focused_input(&mut self) -> Option<(&'static str, &mut Input)> {
        let is_editing = self.pending_confirmation.is_none();
        match self.form.fields.get_mut(self.focused_field_index) {
            Some((label, input)) if is_editing => Some((label, input)),
            _ => (is_editing || self.is_reason_focused).then_some(("Reason", &mut self.reason_input)),
        }
    }

    /// Handles `event`. Returns true if the dialog stays open.
    pub fn handle_input(&mut self, event: &Event, received_at: Instant, assessment: &Assessment) -> bool {
        let mut is_confirmation_deferred = false;
        if let Some(PendingConfirmation { paste_guard, .. }) = &mut self.pending_confirmation {
            is_confirmation_deferred = paste_guard.is_confirmation_deferred();
            paste_guard.handle_input(received_at);
        }
        let is_production = assessment.settings.is_production;
        let input_count = self.form.fields.len() + 1;
        match (get_key_code(event), &mut self.pending_confirmation) {
            (Some(KeyCode::Esc), _) => return false,
            (Some(KeyCode::Up), _) => _ = self.viewport.handle_scroll_command(KeyCommand::Up),
            (Some(KeyCode::Down), _) => _ = self.viewport.handle_scroll_command(KeyCommand::Down),
            (Some(KeyCode::PageUp), _) => _ = self.viewport.handle_scroll_command(KeyCommand::PageUp),
            (Some(KeyCode::PageDown), _) => _ = self.viewport.handle_scroll_command(KeyCommand::PageDown),
            (Some(KeyCode::Tab), None) => self.focused_field_index = (self.focused_field_index + 1) % input_count,
            (Some(KeyCode::BackTab), None) => {
                self.focused_field_index = (self.focused_field_index + input_count - 1) % input_count
            }
            // The error is ignored because the preview already displays it.
            (Some(KeyCode::Enter), None) => _ = self.start_confirmation(assessment, received_at),
            (key_code, None) => {
                // Typed or pasted text replaces the suggested value; cursor and deletion keys edit it.
                if self.focused_field_index == 0
                    && std::mem::take(&mut self.has_suggested_value)
                    && !has_control_modifier(event)
                    && matches!(key_code, Some(KeyCode::Char(_)) | None)
                {
                    self.form.fields[0].1.reset();
                }
                let focused_field = self.form.fields.get_mut(self.focused_field_index);
                edit_input(focused_field.map_or(&mut self.reason_input, |(_, input)| input), event)
            }
            (Some(KeyCode::Tab | KeyCode::BackTab), _) => self.is_reason_focused ^= true,
            (Some(KeyCode::Enter), _) if self.is_reason_focused => self.is_reason_focused = false,
            _ if self.is_reason_focused => edit_input(&mut self.reason_input, event),
            (Some(KeyCode::Enter), Some(PendingConfirmation { paste_guard, .. })) if is_production => {
                paste_guard.request_confirmation()
            }
            _ if is_production => edit_input(&mut self.confirmation_input, event),
            _ if has_control_modifier(event) => {}
            (Some(KeyCode::Char(character @ ('y' | 'Y'))), Some(PendingConfirmation { paste_guard, .. }))
                if self.reason_input.value().is_empty() =>
            {
                self.confirmation_key = character;
                paste_guard.request_deferred_confirmation()
            }
            (Some(KeyCode::Char('y' | 'Y')), Some(PendingConfirmation { paste_guard, .. })) => {
                paste_guard.request_confirmation()
            }
            (Some(KeyCode::Char(character)), _) if is_confirmation_deferred && character.is_alphabetic() => {
                self.is_reason_focused = true;
                self.reason_input = Input::new(format!("{}{character}", self.confirmation_key));
            }
            (Some(_), Some(PendingConfirmation { paste_guard, .. })) if is_confirmation_deferred => {
                paste_guard.request_confirmation()
            }
            // Other text goes to `reason_input`, so that a later `y` in that text does not confirm.
            (Some(KeyCode::Char(_)) | None, _) => {
                self.is_reason_focused = true;
                edit_input(&mut self.reason_input, event);
            }
            _ => {}
        }
        true
    }

    pub fn handle_tick(&mut self, now: Instant, assessment: &Assessment) -> Option<ConfirmedBatch> {
        let (confirmation, is_preview_visible) = (self.build_confirmation(assessment), self.is_preview_visible);
        let is_confirmed = |pending_confirmation: &mut PendingConfirmation| {
            pending_confirmation.paste_guard.handle_tick(now)
                && is_preview_visible
                && pending_confirmation.batch.validate_confirmation(&assessment.settings, &confirmation).is_ok()
        };
        self.pending_confirmation
            .take_if(is_confirmed)
            .map(|PendingConfirmation { batch, .. }| ConfirmedBatch { batch, confirmation })
    }

    pub fn handle_frame_drawn(&mut self, now: Instant) {
        if let Some(PendingConfirmation { paste_guard, .. }) = &mut self.pending_confirmation {
            paste_guard.handle_frame_drawn(now);
        }
    }

    pub fn get_next_deadline(&self) -> Option<Instant> {
        self.pending_confirmation.as_ref()?.paste_guard.get_next_deadline()
    }
}
