//! The console's state, its command dispatch and its top-level drawing.

use std::sync::Arc;
use std::time::Instant;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use super::bell_policy::BellPolicy;
use super::effect::{Effect, LookupRequest};
use super::input_history::InputHistory;
use super::navigation::build_page;
use crate::actions::{build_action_request, check_availability, require_writable_session};
use crate::assess::{Assessment, IncrementStatus, LoaderStatus};
use crate::config::{KeyCommand, Keymap};
use crate::domain::{BatchStatus, JournalEntry, OutboxMessage};
use crate::monitor::MonitorRequest;
use crate::tui::focus::Focus;
use crate::tui::lists::{
    DependencyRow, ErrorRow, IntervalChangeRow, ProblemRow, RecentActivityRow, RunRow, UpcomingRow,
};
use crate::tui::overlays::{Overlay, Picker};
use crate::tui::pages::{
    CommandResponse, ComparisonPage, DetailPage, HandoverPage, HelpPage, ListPage, Page, TimelinePage,
};
use crate::tui::widgets::{
    DetailDocument, SCREEN_COMMANDS, StatusMessages, StyledLine, TabCounts, draw_footer, draw_header, draw_input,
    draw_text, draw_text_right, format_server_summary, split_bottom, theme,
};

pub struct App {
    pub(super) server_assessments: Vec<Arc<Assessment>>,
    /// The assessment of the selected server, which commands apply to.
    pub(super) assessment: Arc<Assessment>,
    tab_counts: TabCounts,
    pub(super) keymap: Keymap,
    pub(super) screen_pages: [Box<dyn Page>; SCREEN_COMMANDS.len()],
    pub(super) screen_index: usize,
    /// Pages opened from the current screen; the last one is displayed.
    pub(super) page_stack: Vec<Box<dyn Page>>,
    pub(super) overlay: Option<Overlay>,
    pub(super) status_messages: StatusMessages,
    /// Journal entry ids of loads that this console started and that have not finished.
    pub(super) tracked_entry_ids: Vec<String>,
    pub(super) quit_requested_at: Option<Instant>,
    pub(super) is_awaiting_rejected_rows: bool,
    pub(super) input_history: InputHistory,
    /// The area of each tab in the last frame.
    pub(super) tab_areas: Vec<Rect>,
    bell_policy: BellPolicy,
    pub(super) effects: Vec<Effect>,
}

impl App {
    pub fn new(server_assessments: Vec<Arc<Assessment>>, keymap: Keymap) -> Self {
        let screen_pages: [Box<dyn Page>; SCREEN_COMMANDS.len()] = [
            Box::new(ListPage::<ProblemRow>::new(None)),
            Box::new(ListPage::<LoaderStatus>::new(None)),
            Box::new(ListPage::<RunRow>::new(None)),
            Box::new(ListPage::<ErrorRow>::new(None)),
            Box::new(ListPage::<IncrementStatus>::new(None)),
            Box::new(ListPage::<Arc<JournalEntry>>::new(None)),
        ];
        let (assessment, tab_counts) =
            (server_assessments[0].clone(), TabCounts::from_assessment(&server_assessments[0]));
        let mut app = Self {
            server_assessments,
            assessment,
            tab_counts,
            keymap,
            screen_pages,
            screen_index: 0,
            page_stack: Vec::new(),
            overlay: None,
            status_messages: StatusMessages::default(),
            tracked_entry_ids: Vec::new(),
            quit_requested_at: None,
            is_awaiting_rejected_rows: false,
            input_history: InputHistory::default(),
            tab_areas: Vec::new(),
            bell_policy: BellPolicy::default(),
            effects: Vec::new(),
        };
        app.refresh_page();
        app
    }

    pub fn get_assessment(&self) -> &Arc<Assessment> {
        &self.assessment
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    /// Returns the displayed page and the assessment together, so that callers can borrow both.
    pub(super) fn get_page_and_assessment(&mut self) -> (&mut dyn Page, &Assessment) {
        (self.page_stack.last_mut().unwrap_or(&mut self.screen_pages[self.screen_index]).as_mut(), &self.assessment)
    }

    fn refresh_page(&mut self) {
        self.screen_pages[self.screen_index].set_server_assessments(&self.server_assessments);
        let (page, assessment) = self.get_page_and_assessment();
        page.refresh_content(assessment);
        self.sync_server_with_selection();
    }

    pub(super) fn select_server(&mut self, server_index: usize) {
        if !Arc::ptr_eq(&self.assessment, &self.server_assessments[server_index]) {
            self.assessment = self.server_assessments[server_index].clone();
            self.tab_counts = TabCounts::from_assessment(&self.assessment);
        }
    }

    /// Selects the server of the selected row in a multi-server list, unless a dialog or picker is open.
    pub(super) fn sync_server_with_selection(&mut self) {
        if matches!(self.overlay, None | Some(Overlay::Filter))
            && let Some(server_index) = self.get_page_and_assessment().0.get_server_index()
        {
            self.select_server(server_index);
        }
    }

    pub(super) fn push_page(&mut self, page: Box<dyn Page>) {
        self.page_stack.push(page);
        self.refresh_page();
    }

    /// Stores the latest `assessments` of one or more servers and refreshes the page.
    pub fn handle_assessments(&mut self, assessments: impl IntoIterator<Item = Arc<Assessment>>, now: Instant) {
        for assessment in assessments {
            let is_same_server =
                |server_assessment: &Assessment| server_assessment.settings.name == assessment.settings.name;
            let Some(server_index) =
                self.server_assessments.iter().position(|server_assessment| is_same_server(server_assessment))
            else {
                continue;
            };
            let is_selected_server = is_same_server(&self.assessment);
            if self.bell_policy.should_ring_bell(&assessment, now) {
                self.effects.push(Effect::RingBell);
            }
            self.server_assessments[server_index] = assessment;
            if is_selected_server {
                self.select_server(server_index);
            }
        }
        if let Some(Overlay::Picker(picker)) = &mut self.overlay {
            picker.refresh_servers(self.server_assessments.iter().map(|assessment| format_server_summary(assessment)));
        }
        if !self.tracked_entry_ids.is_empty() {
            self.report_finished_loads(now);
        }
        self.refresh_page();
    }

    /// Advances the timers to `now`. Must be called after all queued input is handled, because later input cancels a
    /// pending confirmation.
    pub fn handle_tick(&mut self, now: Instant) {
        self.status_messages.handle_tick(now);
        if let Some(Overlay::Action(dialog)) = &mut self.overlay
            && let Some(confirmed_batch) = dialog.handle_tick(now, &self.assessment)
        {
            self.execute_batch(confirmed_batch, now);
        }
    }

    pub fn handle_frame_drawn(&mut self, now: Instant) {
        if let Some(Overlay::Action(dialog)) = &mut self.overlay {
            dialog.handle_frame_drawn(now);
        }
    }

    /// Returns when [`App::handle_tick`] must next be called, if a dialog has a timer running.
    pub fn get_next_deadline(&self) -> Option<Instant> {
        if let Some(Overlay::Action(dialog)) = &self.overlay { dialog.get_next_deadline() } else { None }
    }

    pub(super) fn run_command(&mut self, command: KeyCommand, now: Instant) {
        if command == KeyCommand::Back && self.status_messages.dismiss_messages() {
            return;
        }
        if command == KeyCommand::Filter {
            self.overlay = self.get_page_and_assessment().0.get_filter_input().map(|_| Overlay::Filter);
            return;
        }
        let (page, assessment) = self.get_page_and_assessment();
        match page.handle_command(command, assessment) {
            CommandResponse::Ignored => self.run_global_command(command, now),
            CommandResponse::Handled => {}
            CommandResponse::OpenItem(focus) => self.push_page(build_page(focus)),
            CommandResponse::OpenDetails(focus) => self.push_page(Box::new(DetailPage::new(focus))),
            CommandResponse::Close => self.run_global_command(KeyCommand::Back, now),
            CommandResponse::ShowMessage(message) => self.status_messages.show_message(message, theme::PLAIN, now),
            CommandResponse::LoadEarlierRuns(process_id) => {
                self.effects.push(Effect::SendMonitorRequest(MonitorRequest::ReadEarlierRuns(process_id)))
            }
        }
    }

    fn run_global_command(&mut self, command: KeyCommand, now: Instant) {
        if command == KeyCommand::CancelRemaining
            && let Some((_, batch_progress)) = &self.status_messages.active_batch
        {
            return batch_progress.cancel_remaining();
        } else if let Some(request) = build_action_request(command) {
            return self.begin_action(command, request, now);
        }
        let (assessment, focus) = (self.assessment.clone(), self.get_page_and_assessment().0.get_focus());
        let selected_subject_ref = focus.as_ref().and_then(|focus| self.resolve_subject_ref(focus));
        match (command, focus) {
            (KeyCommand::Quit, _) => self.request_quit(now),
            (KeyCommand::Export, _) => self.export_page(now),
            (KeyCommand::Suspend, _) => self.effects.push(Effect::Suspend),
            (KeyCommand::Refresh, _) => {
                self.effects.extend([Effect::Repaint, Effect::SendMonitorRequest(MonitorRequest::ReadAll)])
            }
            (KeyCommand::Palette, _) => {
                self.overlay = Some(Overlay::Picker(Box::new(Picker::from_commands(&self.keymap))))
            }
            (KeyCommand::Servers, _) => {
                let server_summaries =
                    self.server_assessments.iter().map(|server_assessment| format_server_summary(server_assessment));
                self.overlay = Some(Overlay::Picker(Box::new(Picker::from_servers(server_summaries))));
            }
            (KeyCommand::Changes, _) => self.push_page(Box::new(ListPage::<IntervalChangeRow>::new(None))),
            (KeyCommand::RecentActivity, _) => self.push_page(Box::new(ListPage::<RecentActivityRow>::new(None))),
            (KeyCommand::Upcoming, _) => self.push_page(Box::new(ListPage::<UpcomingRow>::new(None))),
            (KeyCommand::Compare | KeyCommand::RejectedRows | KeyCommand::ShowErrors, Some(Focus::ProblemGroup(_))) => {
                self.status_messages.show_message("Open this group and select one of its loaders", theme::PLAIN, now)
            }
            (KeyCommand::Compare, Some(focus)) if let Some(run_view) = focus.find_run(&assessment) => {
                self.push_page(Box::new(ComparisonPage::new(&run_view)))
            }
            (KeyCommand::RejectedRows, Some(focus)) => {
                let step_index = if let Focus::Step { step_index, .. } = focus { Some(step_index) } else { None };
                self.is_awaiting_rejected_rows = true;
                if let Some(subject_ref) = selected_subject_ref {
                    self.effects
                        .push(Effect::RunLookup(LookupRequest::RejectedRows(subject_ref, step_index), assessment));
                }
            }
            (KeyCommand::Route, _) if let Some(subject_ref) = selected_subject_ref => {
                self.push_page(Box::new(DetailPage::new(Focus::Route(subject_ref))))
            }
            (KeyCommand::Outbox, _) => self.push_page(Box::new(ListPage::<Arc<OutboxMessage>>::new(None))),
            (KeyCommand::Handover, _) => self.push_page(Box::new(HandoverPage::new(&assessment))),
            (KeyCommand::Dependencies, _) => {
                let loader_ref =
                    selected_subject_ref.filter(|subject_ref| assessment.find_node_index(*subject_ref).is_some());
                self.push_page(Box::new(ListPage::<DependencyRow>::new(loader_ref)))
            }
            (KeyCommand::Help, _) => self.push_page(Box::new(HelpPage::default())),
            (KeyCommand::Back, _) => {
                self.page_stack.pop();
                self.refresh_page();
            }
            (KeyCommand::ShowErrors, _) if selected_subject_ref.is_some() => {
                self.push_page(Box::new(ListPage::<ErrorRow>::new(selected_subject_ref)))
            }
            (KeyCommand::Copy, Some(focus)) => {
                self.effects.push(Effect::CopyToClipboard(DetailDocument::from_focus(&focus, &assessment).to_text()));
                let message = "Sent to the clipboard, if the terminal allows it (OSC 52).";
                self.status_messages.show_message(message, theme::PLAIN, now);
            }
            (KeyCommand::EarlierRun | KeyCommand::LaterRun, Some(focus))
                if let Some(run_view) = focus.find_run(&assessment) =>
            {
                self.push_page(Box::new(TimelinePage::new(run_view.process_view.process.id, run_view.get_run().id)));
                self.run_command(command, now);
            }
            (KeyCommand::NextScreen, _) => self.switch_screen((self.screen_index + 1) % SCREEN_COMMANDS.len()),
            (KeyCommand::PreviousScreen, _) => {
                self.switch_screen((self.screen_index + SCREEN_COMMANDS.len() - 1) % SCREEN_COMMANDS.len())
            }
            _ if let Some(screen_index) =
                SCREEN_COMMANDS.iter().position(|screen_command| *screen_command == command) =>
            {
                self.switch_screen(screen_index)
            }
            _ => {}
        }
    }

    /// Displays the list at `screen_index` and clears `page_stack`, so that typed-ahead keys have the same
    /// effect from any page.
    pub(super) fn switch_screen(&mut self, screen_index: usize) {
        self.screen_index = screen_index;
        self.page_stack.clear();
        self.refresh_page();
    }

    pub fn draw_app(&mut self, buffer: &mut Buffer) {
        self.sync_server_with_selection();
        let (assessment, mut area) = (&*self.assessment, buffer.area);
        let footer_area = split_bottom(&mut area, 1);
        let server_assessments = (assessment, &self.server_assessments[..]);
        self.tab_areas =
            draw_header(buffer, &mut area, self.screen_index, server_assessments, &self.tab_counts, &self.keymap);
        let journal_entries = &assessment.snapshot.operational_state.journal_entries;
        let running_batches = BatchStatus::list_batches(journal_entries, |entry| !entry.outcome.is_final());
        self.status_messages.draw_messages(buffer, &mut area, &self.keymap, &running_batches);
        let has_parent_page = !self.page_stack.is_empty();
        let page = self.page_stack.last_mut().unwrap_or(&mut self.screen_pages[self.screen_index]);
        page.draw_page(buffer, area, assessment, &self.keymap);
        if matches!(self.overlay, Some(Overlay::Picker(_) | Overlay::Action(_))) {
            buffer.set_style(area, theme::INACTIVE);
        }
        match &mut self.overlay {
            None => {
                let subject_ref = page.get_focus().and_then(|focus| focus.get_subject_ref());
                let is_command_allowed = |command: &KeyCommand| {
                    let has_downstream = || {
                        subject_ref.and_then(|subject_ref| assessment.find_node_index(subject_ref)).is_some_and(
                            |index| !assessment.dependency_graph.declared.downstream_edges[index].is_empty(),
                        )
                    };
                    (!matches!(command, KeyCommand::RetriggerDownstream | KeyCommand::Dependencies) || has_downstream())
                        && build_action_request(*command).is_none_or(|request| match subject_ref {
                            Some(subject_ref) => {
                                check_availability(assessment, subject_ref, request.get_kind()).is_ok()
                            }
                            None => require_writable_session(&assessment.settings).is_ok(),
                        })
                };
                let page_commands = page.get_footer_commands();
                let servers_command = (self.server_assessments.len() > 1).then_some(KeyCommand::Servers);
                let back_command =
                    (has_parent_page && !page_commands.contains(&KeyCommand::Back)).then_some(KeyCommand::Back);
                let commands =
                    servers_command.into_iter().chain(page_commands.iter().copied().filter(is_command_allowed));
                draw_footer(buffer, footer_area, commands.chain(back_command), &self.keymap);
            }
            Some(Overlay::Filter) => {
                let mut remaining_area = draw_text(buffer, footer_area, &StyledLine::new(" /", theme::ACCENT_BOLD));
                let Some(filter_input) = page.get_filter_input() else { return };
                if filter_input.value().is_empty() {
                    let syntax_hint = StyledLine::new_dim("text, state:late,overdue owner:ana, !not · Ctrl-p earlier ");
                    remaining_area = draw_text_right(buffer, remaining_area, &syntax_hint);
                }
                draw_input(buffer, remaining_area, filter_input, true);
            }
            Some(Overlay::Picker(picker)) => picker.draw_picker(buffer, area),
            Some(Overlay::Action(dialog)) => dialog.draw_dialog(buffer, area, assessment),
        }
    }
}
