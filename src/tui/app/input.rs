//! Routes key, paste and mouse events to the open overlay or the current page.

use std::time::Instant;

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::Position;
use tui_input::Input;

use super::app_state::App;
use super::effect::Effect;
use crate::actions::RetriggerAction;
use crate::config::KeyCommand;
use crate::tui::overlays::{Overlay, PickerResult, edit_input, get_key_code, has_control_modifier};

impl App {
    /// Handles a key, paste or mouse `event` that arrived at `received_at`.
    pub fn handle_input(&mut self, event: &Event, received_at: Instant) {
        self.is_awaiting_rejected_rows = false;
        match event {
            Event::Mouse(mouse_event) => self.handle_mouse_event(*mouse_event, received_at),
            _ => self.handle_keyboard_input(event, received_at),
        }
        self.sync_server_with_selection();
    }

    fn handle_keyboard_input(&mut self, event: &Event, received_at: Instant) {
        let key_event = event.as_key_event();
        let command = key_event.and_then(|key_event| self.keymap.resolve_key_event(key_event));
        // A slow connection delivers Esc and the next key together, which is decoded as Alt plus that key.
        if let Some(KeyEvent { code, modifiers, .. }) = key_event
            && modifiers.contains(KeyModifiers::ALT)
            && command.is_none()
        {
            self.handle_input(&Event::Key(KeyCode::Esc.into()), received_at);
            return self.handle_input(&Event::Key(KeyEvent::new(code, modifiers - KeyModifiers::ALT)), received_at);
        }
        let is_control_pressed = has_control_modifier(event);
        if is_control_pressed && get_key_code(event) == Some(KeyCode::Char('c')) {
            return self.effects.push(Effect::Quit);
        }
        if is_control_pressed && let Some(command @ (KeyCommand::Suspend | KeyCommand::Refresh)) = command {
            return self.run_command(command, received_at);
        }
        match (get_key_code(event), command) {
            _ if self.overlay.is_none() => {}
            (Some(KeyCode::Char(character @ ('p' | 'n'))), _) if is_control_pressed => {
                return self.recall_history_entry(character == 'p', received_at);
            }
            (_, Some(KeyCommand::Back)) if is_control_pressed => {
                return self.handle_keyboard_input(&Event::Key(KeyCode::Esc.into()), received_at);
            }
            (Some(KeyCode::Enter | KeyCode::Tab), _) if let Some((history_key, input)) = self.get_focused_input() => {
                let input_text = input.value().to_string();
                self.input_history.add_entry(history_key, &input_text);
            }
            _ => {}
        }
        match (self.overlay.take(), get_key_code(event)) {
            (None, _) => command.into_iter().for_each(|command| self.run_command(command, received_at)),
            (Some(Overlay::Action(mut dialog)), _) => {
                self.overlay =
                    dialog.handle_input(event, received_at, &self.assessment).then_some(Overlay::Action(dialog));
            }
            (Some(Overlay::Picker(picker)), Some(KeyCode::Enter)) => match picker.get_selection() {
                Some(PickerResult::Command(command)) => self.run_command(command, received_at),
                Some(PickerResult::Job(subject_ref, job_selection)) => self.open_dialog(
                    RetriggerAction { job_selection, includes_downstream: false }.into(),
                    vec![subject_ref],
                    received_at,
                ),
                Some(PickerResult::Server(server_index)) => {
                    self.select_server(server_index);
                    // The Problems screen lists all servers, so switch to a screen that lists only the selected server.
                    self.switch_screen(self.screen_index.max(1));
                }
                None => self.overlay = Some(Overlay::Picker(picker)),
            },
            (Some(Overlay::Picker(_)), Some(KeyCode::Esc)) | (Some(Overlay::Filter), Some(KeyCode::Enter)) => {}
            (Some(Overlay::Picker(mut picker)), _) => {
                picker.handle_input(event);
                self.overlay = Some(Overlay::Picker(picker));
            }
            (Some(Overlay::Filter), Some(KeyCode::Esc)) => {
                let (page, assessment) = self.get_page_and_assessment();
                page.get_filter_input().into_iter().for_each(Input::reset);
                page.refresh_content(assessment);
            }
            (Some(Overlay::Filter), key_code) => {
                self.overlay = Some(Overlay::Filter);
                let (page, assessment) = self.get_page_and_assessment();
                let movement_command = command.filter(|_| {
                    matches!(key_code, Some(KeyCode::Up | KeyCode::Down | KeyCode::PageUp | KeyCode::PageDown))
                });
                if let (None, Some(filter_input)) = (movement_command, page.get_filter_input()) {
                    edit_input(filter_input, event);
                }
                page.handle_command(movement_command.unwrap_or(KeyCommand::Filter), assessment);
            }
        }
    }

    /// Returns the focused text input and its key in the input history.
    fn get_focused_input(&mut self) -> Option<(&'static str, &mut Input)> {
        match self.overlay.as_mut()? {
            Overlay::Filter => Some((
                "filter",
                self.page_stack.last_mut().unwrap_or(&mut self.screen_pages[self.screen_index]).get_filter_input()?,
            )),
            Overlay::Picker(picker) => Some(("picker", &mut picker.search_input)),
            Overlay::Action(dialog) => dialog.get_focused_input(),
        }
    }

    /// Replaces the focused input's text with a history entry. The text is sent as a paste event, which
    /// never confirms a dialog.
    fn recall_history_entry(&mut self, is_backward: bool, received_at: Instant) {
        let input_history = std::mem::take(&mut self.input_history);
        let recalled_text = self.get_focused_input().and_then(|(history_key, input)| {
            let entry_text = input_history.find_adjacent_entry(history_key, input.value(), is_backward)?.to_string();
            input.reset();
            Some(entry_text)
        });
        self.input_history = input_history;
        if let Some(entry_text) = recalled_text {
            self.handle_keyboard_input(&Event::Paste(entry_text), received_at);
        }
    }

    fn handle_mouse_event(&mut self, mouse_event: MouseEvent, received_at: Instant) {
        let position = Position::new(mouse_event.column, mouse_event.row);
        match (mouse_event.kind, &self.overlay) {
            (MouseEventKind::ScrollUp, None) => self.run_command(KeyCommand::Up, received_at),
            (MouseEventKind::ScrollDown, None) => self.run_command(KeyCommand::Down, received_at),
            (MouseEventKind::ScrollUp, _) => self.handle_keyboard_input(&Event::Key(KeyCode::Up.into()), received_at),
            (MouseEventKind::ScrollDown, _) => {
                self.handle_keyboard_input(&Event::Key(KeyCode::Down.into()), received_at)
            }
            (MouseEventKind::Down(MouseButton::Left), None) => {
                match self.tab_areas.iter().position(|tab_area| tab_area.contains(position)) {
                    Some(screen_index) => self.switch_screen(screen_index),
                    None if self.get_page_and_assessment().0.handle_click(position) => {
                        self.run_command(KeyCommand::Open, received_at)
                    }
                    None => {}
                }
            }
            _ => {}
        }
    }
}
