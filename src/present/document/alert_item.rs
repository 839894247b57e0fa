//! One loader, process or source in an alert.

use chrono::TimeDelta;

use super::message_document::{DocumentBlock, DocumentRow, StatusColor};
use super::suggested_commands::list_suggested_commands;
use crate::assess::{Assessment, LoaderStatus};
use crate::config::parse_recipients;
use crate::domain::{
    Clock, Id, Incident, LoaderState, Problem, ProblemKind, SubjectRef, format_list, truncate_to_bytes,
};
use crate::present::fields::DetailField;
use crate::present::format::{format_age, format_optional_value, format_short_time, format_timestamp_with_age};

const MAX_FIELD_BYTES: usize = 600;

#[derive(PartialEq)]
pub(super) enum ItemState {
    /// The kinds of the active problems, most severe first.
    Active(Vec<ProblemKind>),
    /// The incident is cleared, and its loader now has this state.
    Changed(LoaderState),
    WithinMaxInterval,
    Dismissed,
    ValidData,
    Recovered,
    NoProblem,
}

impl ItemState {
    /// With `is_after_count`, returns the form that follows a number, as in `2 with rejects`.
    pub(super) fn format_label(&self, is_after_count: bool) -> String {
        let format_kind = |kind: &ProblemKind| match kind {
            ProblemKind::Source => "cannot be read".into(),
            ProblemKind::Rejects if is_after_count => "with rejects".into(),
            _ => kind.get_label(),
        };
        match self {
            Self::Active(kinds) => kinds.iter().map(format_kind).collect::<Vec<_>>().join(" and "),
            Self::Changed(state) => format!("now {}", state.get_label()),
            Self::WithinMaxInterval => "within its max interval, with no new load".into(),
            Self::Dismissed => "closed, with no new load".into(),
            Self::ValidData => "data fault ended".into(),
            Self::Recovered => "recovered".into(),
            Self::NoProblem => "no open problem".into(),
        }
    }
}

pub struct AlertItem {
    pub(super) color: StatusColor,
    pub(super) name: String,
    pub(super) state: ItemState,
    pub(super) detail: String,
    subject_ref: Option<SubjectRef>,
    /// `Some` while the problem is active.
    pub(super) problem_id: Option<Id>,
    pub(super) extra_fields: Vec<DetailField>,
    /// For a cleared incident: what operators did about it.
    operator_actions: Option<String>,
}

impl AlertItem {
    pub fn from_problem(problem: &Problem) -> Self {
        Self {
            color: problem.severity.into(),
            name: problem.subject.clone(),
            state: ItemState::Active(vec![problem.kind]),
            detail: problem.format_detail(),
            subject_ref: Some(problem.subject_ref),
            problem_id: Some(problem.id),
            extra_fields: Vec::new(),
            operator_actions: None,
        }
    }

    /// Builds the item that raises `incident`, whose problem has closed since.
    pub fn from_past_incident(incident: &Incident) -> Self {
        let (name, state) = (incident.subject.clone(), ItemState::Active(vec![incident.kind]));
        Self::new(incident.get_severity().into(), name, state, incident.detail.clone(), None)
    }

    fn new(
        color: StatusColor,
        name: String,
        state: ItemState,
        detail: String,
        subject_ref: Option<SubjectRef>,
    ) -> Self {
        Self {
            color,
            name,
            state,
            detail,
            subject_ref,
            problem_id: None,
            extra_fields: Vec::new(),
            operator_actions: None,
        }
    }

    /// `subject_ref` is `None` if the subject of `incident` no longer exists.
    pub fn from_cleared_incident(
        incident: &Incident,
        has_recovered: bool,
        subject_ref: Option<SubjectRef>,
        assessment: &Assessment,
    ) -> Self {
        let loader_status = subject_ref.and_then(|subject_ref| assessment.find_loader(subject_ref));
        let state = match loader_status.filter(|_| incident.is_interval_breach()).map(|status| status.state) {
            Some(state) if state != LoaderState::Ok => ItemState::Changed(state),
            _ if has_recovered && incident.kind == ProblemKind::InvalidData => ItemState::ValidData,
            _ if has_recovered => ItemState::Recovered,
            Some(_) => ItemState::WithinMaxInterval,
            None => ItemState::Dismissed,
        };
        let label = if incident.kind == ProblemKind::Source { "unreadable".into() } else { incident.kind.get_label() };
        let age_text = format_age(assessment.clock.now - incident.opened_at);
        let (name, detail) =
            (incident.subject.clone(), format!("first seen {label} {age_text} ago: {}", incident.detail));
        let loader_name = subject_ref.map_or(name.as_str(), |subject_ref| assessment.get_subject_name(subject_ref));
        let started_at = assessment
            .find_problem_record(&incident.key)
            .map_or(incident.opened_at, |record| record.opened_at.min(incident.opened_at));
        let operator_actions = assessment.format_operator_actions(&[&name, loader_name], started_at);
        Self { operator_actions, ..Self::new(StatusColor::Success, name, state, detail, subject_ref) }
    }

    /// Builds the item for the most severe problem of `subject_ref`, with its other problems as fields.
    pub(super) fn from_subject(subject_ref: SubjectRef, assessment: &Assessment) -> Self {
        let problems = assessment.list_problems(subject_ref);
        let (name, subject_ref) = (assessment.get_subject_name(subject_ref).into(), Some(subject_ref));
        let Some((most_severe_problem, other_problems)) = problems.split_first() else {
            return Self::new(
                StatusColor::Neutral,
                name,
                ItemState::NoProblem,
                "etltop detected no problem".into(),
                subject_ref,
            );
        };
        let format_problem = |problem: &Problem| format!("{}: {}", problem.kind.get_label(), problem.format_detail());
        let extra_fields = other_problems.iter().map(|problem| ("Also", format_problem(problem))).collect();
        let mut kinds = Vec::from_iter(problems.iter().map(|problem| problem.kind));
        kinds.dedup();
        Self {
            name,
            subject_ref,
            extra_fields,
            state: ItemState::Active(kinds),
            ..Self::from_problem(most_severe_problem)
        }
    }

    pub fn add_open_since_field(&mut self, incident: &Incident, clock: Clock) {
        self.extra_fields.push(("Open since", format_timestamp_with_age(incident.opened_at, clock)));
    }

    pub fn add_escalation_field(&mut self, unattended_duration: TimeDelta) {
        self.extra_fields
            .push(("Escalated", format!("nobody has acknowledged it for {}", format_age(unattended_duration))));
    }

    /// Names the recipient's own loaders, which depend on the subject of this item.
    pub fn add_waiting_field(&mut self, loader_names: &[&str]) {
        self.extra_fields
            .insert(0, ("Your loads", format!("waiting for {}: {}", self.name, format_list(loader_names, 10))));
    }

    pub fn add_undelivered_field(&mut self, assessment: &Assessment) {
        let messages =
            assessment.snapshot.operational_state.watcher_status.list_undelivered_messages(assessment.clock.now);
        let titles = Vec::from_iter(messages.map(|message| &message.title));
        self.extra_fields.extend((!titles.is_empty()).then(|| ("Unsent", format_list(&titles, 5))));
    }

    pub fn add_flapping_field(&mut self, stable_duration: TimeDelta) {
        let explanation = "the problem keeps recurring, so no recovery is sent until it has been clear for";
        self.extra_fields.push(("Flapping", format!("{explanation} {}", format_age(stable_duration))));
    }

    pub(super) fn is_active(&self) -> bool {
        self.problem_id.is_some()
    }

    pub(super) fn find_active_loader<'a>(&self, assessment: &'a Assessment) -> Option<&'a LoaderStatus> {
        assessment.find_loader(self.subject_ref?).filter(|_| self.is_active())
    }

    pub(super) fn format_headline(&self, assessment: &Assessment) -> String {
        let headline = format!("{}: {}", self.name, self.state.format_label(false));
        match self.find_active_loader(assessment).and_then(LoaderStatus::get_lateness) {
            Some(lateness) => format!("{headline}, {} past its max interval", format_age(lateness)),
            None => headline,
        }
    }

    pub(super) fn build_summary_row(&self, assessment: &Assessment) -> DocumentRow {
        let late_loader_status = self.find_active_loader(assessment).filter(|status| status.get_lateness().is_some());
        let last_load_at = late_loader_status.and_then(|status| status.loader.last_load_at);
        let last_load_suffix =
            format_optional_value("; last load ", last_load_at.map(|time| format_short_time(time, assessment.clock)));
        let actions_suffix = format_optional_value(
            "; ",
            self.operator_actions.as_ref().map(|text| truncate_to_bytes(text, MAX_FIELD_BYTES / 3)),
        );
        let detail = truncate_to_bytes(&self.detail, MAX_FIELD_BYTES / 3) + &last_load_suffix + &actions_suffix;
        DocumentRow::new(self.color, [self.name.clone(), self.state.format_label(false), detail])
    }

    pub(super) fn build_blocks(&self, assessment: &Assessment) -> Vec<DocumentBlock> {
        let (mut fields, mut blocks) = (self.extra_fields.clone(), Vec::new());
        fields.insert(0, ("Detail", self.detail.clone()));
        if self.color == StatusColor::Success {
            fields.push(("Actions", self.operator_actions.clone().unwrap_or_else(|| "none in etltop".into())));
        }
        if let Some(subject_ref) = self.subject_ref {
            fields.extend(
                self.is_active().then(|| assessment.build_dependency_fields(subject_ref)).into_iter().flatten(),
            );
            let loader_status = assessment.find_loader(subject_ref);
            let increment_status = assessment.find_increment(subject_ref);
            let max_run_field_count = if self.is_active() { usize::MAX } else { 1 };
            fields.extend(loader_status.into_iter().flat_map(|status| assessment.build_loader_fields(status)));
            fields.extend(increment_status.into_iter().flat_map(|status| status.build_detail_fields(assessment.clock)));
            fields.extend(assessment.build_run_fields(subject_ref).into_iter().take(max_run_field_count));
            fields.extend(
                loader_status.and_then(|status| status.loader.target_table.clone()).map(|table| ("Table", table)),
            );
            if self.is_active() {
                fields.extend(assessment.build_note_fields(subject_ref));
                fields.extend(loader_status.map(|status| ("Owners", format_owners(&status.loader.owners))));
                blocks.push(DocumentBlock::Text("Suggested commands:".into()));
                blocks.push(DocumentBlock::Commands(list_suggested_commands(assessment, subject_ref)));
            }
        }
        let fields = fields.into_iter().map(|(label, value)| (label, truncate_to_bytes(&value, MAX_FIELD_BYTES)));
        blocks.insert(0, DocumentBlock::Fields(fields.collect()));
        blocks
    }
}

/// Formats `owner_list` and flags its invalid addresses, which explain why the fallback recipient was notified.
fn format_owners(owner_list: &str) -> String {
    let (mailboxes, invalid_addresses) = parse_recipients(owner_list);
    let mut owner_texts: Vec<_> = mailboxes.iter().map(|mailbox| mailbox.email.to_string()).collect();
    owner_texts.extend(invalid_addresses.iter().map(|address| format!("`{address}` (not a mail address)")));
    if owner_texts.is_empty() { "none".into() } else { owner_texts.join(", ") }
}
