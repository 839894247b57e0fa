//! Draws the action dialog.

use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Rect};
use tui_input::Input;

use super::action_dialog::{ActionDialog, PendingConfirmation};
use crate::actions::{ActionBatch, ActionRejection, PreviewField, build_interval_recommendation};
use crate::assess::Assessment;
use crate::domain::format_count;
use crate::present::DetailField;
use crate::tui::overlays::dialog::compute_dialog_area;
use crate::tui::widgets::{
    DetailDocument, StyledLine, build_key_hints, draw_dialog, draw_input, draw_scrollable_lines, draw_text,
    get_line_area, split_bottom, split_top, theme,
};

impl ActionDialog {
    fn build_recommendation_fields(&self, assessment: &Assessment, batch: Option<&ActionBatch>) -> Vec<DetailField> {
        match (self.get_backtest_target(), &self.load_history) {
            (None, _) => Vec::new(),
            (Some(_), None) => vec![("History", "reading…".into())],
            (Some(subject_ref), Some(load_history)) => {
                let plan = batch.map(|batch| &batch.plans[0]);
                build_interval_recommendation(assessment, subject_ref, plan, load_history.clone())
            }
        }
    }

    fn build_batch_document(&self, batch: &ActionBatch, assessment: &Assessment) -> DetailDocument {
        let mut document = DetailDocument::from_message(batch.plans[0].get_mail_document().cloned());
        if batch.get_single_plan().is_none() {
            let total_text = if self.pending_confirmation.is_none() && self.is_large_batch() {
                format!("{}; the preview is truncated until you press Enter", format_count(self.targets.len(), "row"))
            } else {
                format!("{} planned, {} skipped", batch.plans.len(), batch.skipped_targets.len())
            };
            document = document.with_paragraph("Total", total_text, theme::PLAIN);
        }
        let mut preview_fields = batch.build_preview_fields();
        preview_fields
            .extend(self.build_recommendation_fields(assessment, Some(batch)).into_iter().map(PreviewField::Detail));
        for preview_field in preview_fields {
            let style = if matches!(preview_field, PreviewField::Detail(_)) { theme::PLAIN } else { theme::WARNING };
            let (label, text) = preview_field.into_detail_field();
            document = document.with_paragraph(label, text, style);
        }
        document
    }

    /// Returns the preview document, and whether the previewed action can still be executed.
    fn build_preview(&self, assessment: &Assessment) -> (DetailDocument, bool) {
        if let Some(PendingConfirmation { batch, .. }) = &self.pending_confirmation {
            let document = self.build_batch_document(batch, assessment);
            // Only a single plan is revalidated here; each plan of a batch is revalidated before it is executed.
            return match batch.get_single_plan().and_then(|plan| plan.revalidate_plan(assessment).err()) {
                Some(rejection) => (document.with_paragraph("Refused", rejection.to_string(), theme::ERROR), false),
                None => (document, true),
            };
        }
        let rejection = match self.plan_preview_batch(assessment) {
            Ok(batch) => return (self.build_batch_document(&batch, assessment), true),
            Err(rejection) => rejection,
        };
        let loader_status = self.get_backtest_target().and_then(|subject_ref| assessment.find_loader(subject_ref));
        let loader_fields =
            loader_status.into_iter().flat_map(|loader_status| assessment.build_loader_fields(loader_status));
        let mut document = DetailDocument::default();
        document.add_fields(loader_fields.chain(self.build_recommendation_fields(assessment, None)));
        let is_hint = self.form.is_empty() || matches!(rejection, ActionRejection::NothingToDo(_));
        let style = if is_hint { theme::DIM } else { theme::WARNING };
        (document.with_paragraph("", rejection.to_string(), style), false)
    }

    fn list_key_hints(&self, assessment: &Assessment, can_execute: bool) -> Vec<(&'static str, &'static str)> {
        let submit_hint = match &self.pending_confirmation {
            None => Some(("Enter", "review")),
            _ if self.is_reason_focused => Some(("Enter", "done")),
            Some(PendingConfirmation { batch, paste_guard, .. }) => {
                let can_confirm = can_execute
                    && paste_guard.can_confirm()
                    && batch.validate_confirmation(&assessment.settings, &self.build_confirmation(assessment)).is_ok();
                can_confirm.then_some((if assessment.settings.is_production { "Enter" } else { "y" }, "confirm"))
            }
        };
        let reason_label = if self.form.definition.sends_mail { "note" } else { "reason" };
        let tab_label = if self.pending_confirmation.is_some() { reason_label } else { "next" };
        [("Esc", "cancel"), ("Tab", tab_label)].into_iter().chain(submit_hint).collect()
    }

    pub fn draw_dialog(&mut self, buffer: &mut Buffer, area: Rect, assessment: &Assessment) {
        let (settings, dialog_width) =
            (&assessment.settings, area.width.saturating_sub(4).clamp(area.width.min(60), 110));
        let cached_lines = self.cached_lines.take().filter(|(cached_width, _)| *cached_width == dialog_width);
        let (mut document, can_execute) =
            if cached_lines.is_some() { (DetailDocument::default(), true) } else { self.build_preview(assessment) };
        let mut input_fields: Vec<(&str, &Input, bool)> = Vec::new();
        if let Some(PendingConfirmation { batch, .. }) = &self.pending_confirmation {
            input_fields.push((self.form.get_reason_label(), &self.reason_input, self.is_reason_focused));
            if settings.is_production {
                let prompt_text = format!("type `{}` to confirm", batch.get_confirmation_text());
                document = document.with_paragraph("Production", prompt_text, theme::ERROR);
                input_fields.push(("Confirm", &self.confirmation_input, !self.is_reason_focused));
            }
        } else {
            let form_inputs = self.form.fields.iter().map(|(label, input)| (*label, input));
            for (label, input) in form_inputs.chain([(self.form.get_reason_label(), &self.reason_input)]) {
                input_fields.push((label, input, input_fields.len() == self.focused_field_index));
            }
        }
        let lines =
            cached_lines.map_or_else(|| document.build_lines(dialog_width.saturating_sub(4)), |(_, lines)| lines);
        // A minimum height during editing avoids resizing, so that a keystroke repaints only one or two lines.
        let dialog_height =
            lines.len().max(if self.pending_confirmation.is_some() { 0 } else { 7 }) + input_fields.len() + 5;
        let area = compute_dialog_area(area, dialog_width, dialog_height.min(u16::MAX.into()) as u16);

        let (border_style, server_label) = if settings.is_production {
            (theme::ERROR, format!("PRODUCTION {}", settings.format_title()))
        } else {
            (theme::ACCENT, settings.format_title())
        };
        let title = StyledLine::new_plain(format!("{} ", self.form.definition.title_prefix))
            .append_span(self.subject_label.clone(), theme::BOLD);
        let mut body_area = draw_dialog(buffer, area, border_style, title, StyledLine::new(server_label, border_style))
            .inner(Margin::new(1, 0));
        let (hints_area, mut inputs_area) =
            (split_bottom(&mut body_area, 1), split_bottom(&mut body_area, input_fields.len() as u16 + 2));
        split_top(&mut inputs_area, 1);
        for (field_index, (label, input, is_focused)) in input_fields.into_iter().enumerate() {
            let label_line =
                StyledLine::new(format!("{label:13}"), if is_focused { theme::ACCENT_BOLD } else { theme::DIM });
            let remaining_area = draw_text(buffer, get_line_area(inputs_area, field_index), &label_line);
            draw_input(buffer, remaining_area, input, is_focused);
        }
        draw_scrollable_lines(buffer, area, body_area, &mut self.viewport, &lines);
        self.is_preview_visible = usize::from(body_area.height)
            >= if self.targets.len() == 1
                && self.pending_confirmation.as_ref().is_none_or(|pending| pending.batch.get_single_plan().is_some())
                && !self.form.definition.sends_mail
            {
                lines.len()
            } else {
                lines.len().min(3)
            };
        let hint_line = if self.is_preview_visible {
            let key_hints = self.list_key_hints(assessment, can_execute);
            build_key_hints(key_hints.into_iter().map(|(key, label)| (key.into(), label)), hints_area.width)
        } else {
            StyledLine::new("Terminal too small for the preview", theme::WARNING)
        };
        draw_text(buffer, hints_area, &hint_line);
        self.cached_lines =
            (self.pending_confirmation.is_some() && self.is_large_batch()).then_some((dialog_width, lines));
    }
}
