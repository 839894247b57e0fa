//! Builds the detail document of the selected item, for the preview, the detail page and the clipboard.

use std::fmt::Display;

use super::focus::Focus;
use super::widgets::{DetailDocument, StatusIcon};
use crate::alert::RouteExplanation;
use crate::assess::{Assessment, IncrementStatus, LoaderStatus, ProblemGroup, RunView};
use crate::domain::{
    BatchStatus, Clock, JournalEntry, LoggedError, OutboxMessage, Problem, Step, SubjectRef, TableChange, format_count,
    format_list,
};
use crate::present::{
    MessageDocument, format_duration, format_row_counts, format_short_time, format_timestamp, format_timestamp_with_age,
};
use crate::tui::widgets::theme;

const MAX_LISTED_ITEMS: usize = 200;
const MAX_DISPLAYED_ERRORS: usize = 20;

pub fn format_run_title(run_view: &RunView) -> String {
    format!("{} · {}", run_view.process_view.process.name, run_view.get_run().format_label())
}

impl DetailDocument {
    pub fn from_focus(focus: &Focus, assessment: &Assessment) -> Self {
        let (mut document, clock) = (Self::default(), assessment.clock);
        match (focus, focus.find_run(assessment)) {
            (Focus::Problem(problem), _) => document.add_problem_details(problem, assessment),
            (Focus::Loader(loader_id), _) if let Some(loader_status) = assessment.get_loader(*loader_id) => {
                document.add_loader_details(loader_status, assessment)
            }
            (Focus::Increment(increment_id), _)
                if let Some(increment_status) = assessment.find_increment(SubjectRef::Increment(*increment_id)) =>
            {
                document.add_increment_details(increment_status, assessment)
            }
            (Focus::Error(_, error), run_view) => {
                document.title = run_view.as_ref().map_or_else(|| "Error".into(), format_run_title);
                document.add_error_details(error, clock);
                document.add_fields(assessment.build_frequency_field(error));
            }
            (Focus::ProblemGroup(problem_group), _) => document.add_group_details(problem_group),
            (Focus::RejectedRow(grid, row_index), _) => {
                document.title.clone_from(&grid.title);
                for (column_name, cell) in grid.column_names.iter().zip(grid.rows.get(*row_index).into_iter().flatten())
                {
                    document.add_text(format!("{column_name}: {}", cell.as_deref().unwrap_or("NULL")), theme::PLAIN);
                }
            }
            (Focus::JournalEntry(selected_entry), _) => {
                let entries = &assessment.snapshot.operational_state.journal_entries;
                let latest_entry = entries.iter().find(|entry| entry.id == selected_entry.id);
                document.add_journal_entry_details(latest_entry.unwrap_or(selected_entry), clock);
                for batch in BatchStatus::list_batches(entries, |entry| entry.id == selected_entry.id) {
                    document.add_batch_details(&batch);
                }
            }
            (Focus::Route(subject_ref), _) => document.add_route_details(*subject_ref, assessment),
            (Focus::OutboxMessage(message), _) => document.add_message_details(message, clock),
            (Focus::Handover(start_time), _) => {
                let report = MessageDocument::build_handover_report(assessment, *start_time);
                document.add_text(report.render_text(), theme::PLAIN);
            }
            (Focus::Step { step_index, .. }, Some(run_view)) if *step_index < run_view.get_run().steps.len() => {
                document.add_step_details(&run_view, *step_index, assessment)
            }
            (Focus::Run { .. }, Some(run_view)) => document.add_run_details(&run_view, clock),
            (Focus::Loader(_) | Focus::Increment(_) | Focus::Step { .. } | Focus::Run { .. }, _) => {
                document.title = "Not found".into();
                document.add_text("The selected item is no longer in the table.", theme::WARNING);
            }
        }
        document
    }

    fn add_field(&mut self, label: &'static str, value: impl Display) {
        self.add_paragraph(label, value.to_string(), theme::PLAIN);
    }

    fn add_optional_field(&mut self, label: &'static str, value: Option<impl ToString>) {
        self.add_fields(value.map(|value| (label, value.to_string())));
    }

    fn add_headline(&mut self, icon: StatusIcon, text: &str) {
        self.add_text(format!("{} {text}", icon.glyph), icon.style);
    }

    fn add_problem_headline(&mut self, problem: &Problem) {
        let headline = format!("{}: {}", problem.kind.get_label(), problem.format_detail());
        self.add_headline(theme::get_problem_icon(problem), &headline);
    }

    fn add_route_details(&mut self, subject_ref: SubjectRef, assessment: &Assessment) {
        self.title = format!("Who is alerted about {}", assessment.get_subject_name(subject_ref));
        let explanation = RouteExplanation::from_subject(assessment, subject_ref);
        for warning in explanation.warnings {
            self.add_text(format!("! {warning}"), theme::WARNING);
        }
        for (labels, route_lines) in explanation.groups {
            self.add_text(labels.join(", "), theme::BOLD);
            for [destination, time_text, reason] in route_lines {
                self.add_field("  To", format!("{destination}: {time_text}; {reason}"));
            }
        }
    }

    fn add_problem_details(&mut self, problem: &Problem, assessment: &Assessment) {
        self.title.clone_from(&problem.subject);
        match (problem.subject_ref, assessment.find_loader(problem.subject_ref)) {
            (SubjectRef::Source(source_id), _) => {
                self.add_problem_headline(problem);
                let format_time = |time| format_timestamp_with_age(time, assessment.clock);
                if let Some(source) = assessment.get_source(source_id) {
                    self.add_field("Last read", source.read_at.map_or_else(|| "never".into(), format_time));
                }
            }
            (subject_ref @ SubjectRef::Increment(_), _) => {
                if let Some(increment_status) = assessment.find_increment(subject_ref) {
                    self.add_increment_details(increment_status, assessment);
                }
            }
            (_, Some(loader_status)) => self.add_loader_details(loader_status, assessment),
            (subject_ref, None) => {
                assessment.list_problems(subject_ref).iter().for_each(|problem| self.add_problem_headline(problem));
                self.add_fields(assessment.build_operator_fields(subject_ref));
                self.add_fields(assessment.build_run_fields(subject_ref));
                self.add_fields(assessment.build_notified_field(subject_ref));
            }
        }
    }

    fn add_loader_details(&mut self, loader_status: &LoaderStatus, assessment: &Assessment) {
        let (loader, subject_ref) = (&loader_status.loader, SubjectRef::Loader(loader_status.loader.id));
        self.title.clone_from(&loader.name);
        let problems = assessment.list_problems(subject_ref);
        if problems.is_empty() {
            let icon = theme::get_loader_icon(loader_status.state);
            let (stale_suffix, style) =
                if loader_status.is_live { ("", icon.style) } else { (" when last read", theme::DIM) };
            self.add_text(format!("{} {}{stale_suffix}", icon.glyph, loader_status.state.get_label()), style);
        }
        for problem in problems {
            self.add_problem_headline(problem);
        }
        self.add_fields(assessment.build_dependency_fields(subject_ref));
        self.add_fields(assessment.build_operator_fields(subject_ref));
        self.add_fields(assessment.build_note_fields(subject_ref));
        self.add_field("Owners", if loader.owners.is_empty() { "none" } else { &loader.owners });
        self.add_fields(assessment.build_loader_fields(loader_status));
        if let Some(increment_status) = assessment.find_increment(subject_ref) {
            self.add_fields(increment_status.build_detail_fields(assessment.clock));
        }
        self.add_fields(assessment.build_run_fields(subject_ref));
        self.add_fields(assessment.build_notified_field(subject_ref));
        self.add_sparklines(assessment.build_history_fields(loader_status));
        self.add_fields(assessment.build_change_fields(loader_status));
        self.add_optional_field("Changes", assessment.get_interval_change_count(loader));
        self.add_optional_field("Table", loader.target_table.as_ref());
        self.add_optional_field("Id", loader.key.id.as_ref());
        if loader.virtual_interval_unit.is_some()
            && let Some(source) = assessment.find_source(subject_ref)
        {
            self.add_field("Source", format!("{}; etltop stores its max interval and owners", source.name));
        }
    }

    fn add_increment_details(&mut self, increment_status: &IncrementStatus, assessment: &Assessment) {
        let (subject_ref, clock) = (SubjectRef::Increment(increment_status.increment.id), assessment.clock);
        self.title.clone_from(&increment_status.increment.name);
        assessment.list_problems(subject_ref).iter().for_each(|problem| self.add_problem_headline(problem));
        self.add_fields(assessment.build_operator_fields(subject_ref));
        self.add_fields(increment_status.build_detail_fields(clock));
        self.add_fields(assessment.build_run_fields(subject_ref));
        self.add_fields(assessment.build_notified_field(subject_ref));
        let build_table_field = |table_change: &TableChange| {
            let row_count_suffix =
                table_change.row_count.map_or_default(|row_count| format!(", {}", format_count(row_count, "row")));
            match table_change.changed_at.map(|changed_at| format_short_time(changed_at, clock)) {
                Some(time_text) => ("Pending", format!("{}, written {time_text}{row_count_suffix}", table_change.name)),
                None => ("Unknown", format!("{}{row_count_suffix}", table_change.name)),
            }
        };
        let has_restarted = increment_status.find_restart_after_transfer().is_some();
        let unknown_tables = increment_status
            .increment
            .table_changes
            .iter()
            .filter(|table_change| has_restarted && table_change.changed_at.is_none());
        let table_fields = increment_status.list_pending_tables().chain(unknown_tables).map(build_table_field);
        let mut detail_fields = increment_status.build_anomaly_fields().chain(table_fields);
        self.add_fields(detail_fields.by_ref().take(MAX_LISTED_ITEMS));
        if let omitted_count @ 1.. = detail_fields.count() {
            self.add_field("", format!("and {omitted_count} more, which `etltop status --format json` lists"));
        }
    }

    fn add_group_details(&mut self, problem_group: &ProblemGroup) {
        let common_cause = problem_group.common_cause.as_ref();
        let (title, cause_text) = common_cause.map_or_default(|cause| (cause.format_member_count(), cause.to_string()));
        self.add_text(cause_text, theme::get_problem_icon(&problem_group.problems[0]).style);
        for same_kind_problems in problem_group.problems.chunk_by(|a, b| a.kind == b.kind) {
            let subject_names: Vec<_> = same_kind_problems.iter().map(|problem| &problem.subject).collect();
            let kind_label = same_kind_problems[0].kind.get_label();
            self.add_text(format!("{kind_label}: {}", format_list(&subject_names, MAX_LISTED_ITEMS)), theme::PLAIN);
        }
        self.title = title;
    }

    fn add_run_details(&mut self, run_view: &RunView, clock: Clock) {
        let run = run_view.get_run();
        self.title = format_run_title(run_view);
        self.add_paragraph("State", run_view.state.get_label(), theme::get_run_icon(run_view.state).style);
        self.add_optional_field("Run id", run.key.as_ref());
        self.add_field("Started", format_timestamp_with_age(run.started_at, clock));
        self.add_optional_field("Duration", run_view.get_duration().map(format_duration));
        self.add_field("Rows", format_row_counts(run.get_row_counts()));
        self.add_errors(run.errors.iter().map(|(_, error)| &**error), clock);
    }

    fn add_step_details(&mut self, run_view: &RunView, step_index: usize, assessment: &Assessment) {
        let clock = assessment.clock;
        let (run, step) = (run_view.get_run(), &run_view.get_run().steps[step_index]);
        let state = run_view.get_step_state(step);
        self.title = format_run_title(run_view);
        self.add_paragraph("Step", &*step.name, theme::BOLD);
        self.add_paragraph("State", state.get_label(), theme::get_run_icon(state).style);
        match (step.is_retried, step.get_end_time()) {
            (true, Some(_)) => self.add_field("Note", "the step was retried"),
            (true, None) => {
                self.add_field("Note", "a retry overwrote this attempt, so its end time and row counts are unknown")
            }
            (false, _) => {}
        }
        if step.has_inherited_failure() {
            self.add_field("Note", "logged as failed only because of an error elsewhere in this execution");
        }
        self.add_optional_field("Object", step.object.as_ref());
        self.add_field("Started", format_timestamp_with_age(step.started_at, clock));
        self.add_optional_field("Ended", step.get_end_time().map(|ended_at| format_timestamp(ended_at, clock.zone)));
        self.add_optional_field("Duration", run_view.get_step_duration(step).map(format_duration));
        self.add_optional_field("Typical", run_view.get_typical_step_duration(step).map(format_duration));
        self.add_fields(assessment.build_step_wait_fields(run_view, step));
        self.add_field("Rows", format_row_counts(step.get_row_counts()));
        self.add_sparklines(run_view.build_reject_trend_field(step));
        let errors = run.list_step_errors(Some(step_index)).chain(run.list_step_errors(None));
        self.add_errors(errors.map(|error| &**error), clock);
    }

    pub fn add_errors<'a>(&mut self, mut errors: impl Iterator<Item = &'a LoggedError>, clock: Clock) {
        for error in errors.by_ref().take(MAX_DISPLAYED_ERRORS) {
            self.add_text("", theme::PLAIN);
            self.add_error_details(error, clock);
        }
        if let omitted_count @ 1.. = errors.count() {
            let count_text = format_count(omitted_count, "more error");
            self.add_text(format!("\nand {count_text} on the Errors screen"), theme::WARNING);
        }
    }

    fn add_error_details(&mut self, error: &LoggedError, clock: Clock) {
        self.add_text(error.format_summary(), theme::ERROR);
        self.add_optional_field("Logged", error.logged_at.map(|logged_at| format_timestamp_with_age(logged_at, clock)));
        self.add_optional_field("File", error.file.as_deref().filter(|file_name| *file_name != Step::RUN_LEVEL_NAME));
        self.add_optional_field("Source", error.source.as_ref());
        self.add_optional_field("Code", error.code.as_ref());
        self.add_optional_field("Type", error.kind.as_ref());
    }

    fn add_journal_entry_details(&mut self, entry: &JournalEntry, clock: Clock) {
        let icon = theme::get_outcome_icon(entry.outcome);
        self.title = format!("{} {}", entry.action, entry.subject);
        self.add_headline(icon, &format!("{}: {}", entry.outcome.get_label(), entry.detail));
        self.add_field("Operation", &entry.description);
        self.add_optional_field("Reason", entry.reason.as_ref());
        self.add_field("User", format!("{}@{}", entry.user, entry.host));
        self.add_field("Time", format_timestamp_with_age(entry.created_at, clock));
        self.add_optional_field("", entry.output.as_ref().map(|output| format!("\n{output}")));
    }

    fn add_batch_details(&mut self, batch: &BatchStatus) {
        self.add_field("Progress", batch.format_summary());
        for entry in batch.load_entries.iter().take(MAX_LISTED_ITEMS) {
            self.add_headline(
                theme::get_outcome_icon(entry.outcome),
                &format!("{}: {}", entry.subject, entry.outcome.get_label()),
            );
        }
    }

    fn add_message_details(&mut self, message: &OutboxMessage, clock: Clock) {
        let error_suffix = message.error.as_ref().map_or_default(|error| format!(": {error}"));
        self.title.clone_from(&message.title);
        self.add_headline(
            theme::get_outbox_message_icon(message),
            &format!("{}{error_suffix}", message.get_delivery_state_label()),
        );
        self.add_field("To", &message.destination);
        let creation_time_text = format_timestamp_with_age(message.created_at, clock);
        self.add_field("Created", format!("{creation_time_text} by {}", message.watcher_name));
        if let Some(time_text) =
            message.last_attempt_at.map(|last_attempt_at| format_short_time(last_attempt_at, clock))
        {
            match message.attempt_count {
                1 => self.add_field("Attempted", format!("once, at {time_text}")),
                attempt_count => self.add_field("Attempted", format!("{attempt_count} times, last at {time_text}")),
            }
        }
        let subject_names_text = format_list(&message.subjects, MAX_LISTED_ITEMS);
        self.add_optional_field("Subjects", (!subject_names_text.is_empty()).then_some(subject_names_text));
        self.add_field("Id", &message.id);
    }
}
