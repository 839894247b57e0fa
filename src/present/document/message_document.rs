//! The structure of a mail, chat message or report, independent of its output format.

use crate::assess::Assessment;
use crate::domain::{MessageBody, RunState, Severity, format_number, sanitize_line, truncate_to_bytes};
use crate::present::fields::DetailField;
use crate::present::format::format_timestamp;

/// Within the limits of a Database Mail subject and a chat message header.
const MAX_SUBJECT_BYTES: usize = 150;

/// Ordered by severity, most severe first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StatusColor {
    Critical,
    Warning,
    Active,
    Success,
    Neutral,
}

impl From<Severity> for StatusColor {
    fn from(severity: Severity) -> Self {
        if severity == Severity::Critical { Self::Critical } else { Self::Warning }
    }
}

impl From<RunState> for StatusColor {
    fn from(state: RunState) -> Self {
        match state {
            RunState::Failed | RunState::SuspectedDead | RunState::Incomplete => Self::Critical,
            RunState::Cancelled | RunState::Rejects | RunState::Unknown => Self::Warning,
            RunState::Running => Self::Active,
            RunState::Ended | RunState::Succeeded => Self::Success,
        }
    }
}

#[derive(Clone, Debug)]
pub enum DocumentBlock {
    Heading(String),
    /// The title of one item, such as a loader.
    ItemTitle(StatusColor, String),
    Text(String),
    Fields(Vec<DetailField>),
    /// Shell command lines.
    Commands(Vec<String>),
    /// A column whose heading starts with `>` is right-aligned.
    Table(&'static [&'static str], Vec<DocumentRow>),
    Timeline(Vec<TimelineBar>),
}

#[derive(Clone, Debug)]
pub struct DocumentRow {
    pub(super) color: StatusColor,
    pub(super) cells: Vec<String>,
    /// Rendered below the row, spanning all columns.
    pub(super) notes: Vec<String>,
}

impl DocumentRow {
    pub(crate) fn new<const N: usize>(color: StatusColor, cells: [String; N]) -> Self {
        Self { color, cells: cells.into(), notes: Vec::new() }
    }
}

#[derive(Clone, Debug)]
pub struct TimelineBar {
    pub(super) name: String,
    pub(super) color: StatusColor,
    /// The start and end as fractions of the timeline, from 0 to 1.
    pub(super) fraction_range: [f64; 2],
    pub(super) duration_text: String,
}

impl TimelineBar {
    /// Returns the offset and length of the bar on an axis of `width` cells. The length is at least 1.
    pub(super) fn compute_cell_range(&self, width: usize) -> [usize; 2] {
        let to_cell_index = |fraction: f64| (fraction.clamp(0.0, 1.0) * width as f64).round() as usize;
        let [start_index, end_index] = self.fraction_range.map(to_cell_index);
        let offset = start_index.min(width - 1);
        [offset, end_index.saturating_sub(offset).max(1)]
    }
}

#[derive(Clone, Debug)]
pub struct MessageDocument {
    pub title: String,
    pub color: StatusColor,
    pub(crate) server_name: String,
    pub(crate) blocks: Vec<DocumentBlock>,
    pub(crate) footer: String,
    /// The IDs of the mails that this one follows up.
    pub(crate) referenced_ids: Vec<String>,
    /// If etltop detects no problem: the subject names that precede the sender's note in the title.
    pub(crate) note_title_prefix: Option<String>,
}

fn sanitize_title(title: &str) -> String {
    // A mail client would decode `=?` in a subject as the start of an encoded word.
    sanitize_line(title).replace("=?", "= ?")
}

impl MessageDocument {
    pub(crate) fn new(assessment: &Assessment, color: StatusColor, title: &str) -> Self {
        let clock = assessment.clock;
        let (server_title, timestamp) = (assessment.settings.format_title(), format_timestamp(clock.now, clock.zone));
        Self {
            title: sanitize_title(title),
            referenced_ids: Vec::new(),
            note_title_prefix: None,
            server_name: assessment.settings.name.clone(),
            blocks: Vec::new(),
            footer: format!("{server_title}, as of {timestamp}. Times are in {}.", clock.zone),
            color,
        }
    }

    pub fn build_test_message(assessment: &Assessment) -> Self {
        let mut document = Self::new(assessment, StatusColor::Neutral, "Test message");
        let text = "Sent by `etltop doctor --send-test`. Alerts can be delivered to this destination.";
        document.blocks.push(DocumentBlock::Text(text.into()));
        document
    }

    /// Adds a table with at most `max_row_count` of `rows`, followed by a count of the omitted rows.
    pub(crate) fn add_table(
        &mut self,
        headings: &'static [&'static str],
        rows: impl ExactSizeIterator<Item = DocumentRow>,
        max_row_count: usize,
    ) {
        let omitted_count = rows.len().saturating_sub(max_row_count);
        let rows: Vec<_> = rows.take(max_row_count).collect();
        if !rows.is_empty() {
            self.blocks.push(DocumentBlock::Table(headings, rows));
        }
        self.add_omitted_count(omitted_count, "");
    }

    pub(super) fn add_omitted_count(&mut self, omitted_count: usize, noun_suffix: &str) {
        if omitted_count > 0 {
            let count_text = format_number(omitted_count as i64);
            self.blocks.push(DocumentBlock::Text(format!("… and {count_text} more{noun_suffix}.")));
        }
    }

    pub(crate) fn add_source_warnings(&mut self, assessment: &Assessment) {
        for source in assessment.snapshot.sources.iter().filter(|source| !source.is_live()) {
            let (name, state) = (&source.name, source.state);
            let warning = format!("{name} could not be read in full ({state}), so this report may be incomplete.");
            self.blocks.push(DocumentBlock::Text(warning));
        }
    }

    pub fn with_sender(mut self, operator_name: &str, note: Option<&str>) -> Self {
        if let Some((prefix, note)) = self.note_title_prefix.as_ref().zip(note) {
            self.title = sanitize_title(&format!("{prefix}: {note}"));
        }
        self.blocks.splice(..0, note.map(|note| DocumentBlock::Text(format!("Note from {operator_name}: {note}"))));
        self.footer = format!("Sent with etltop by {operator_name}. {}", self.footer);
        self
    }

    pub fn format_subject(&self) -> String {
        let server_name = truncate_to_bytes(&self.server_name, MAX_SUBJECT_BYTES / 4);
        let available_bytes = MAX_SUBJECT_BYTES - "[etltop]  ()".len() - server_name.len();
        format!("[etltop] {} ({server_name})", truncate_to_bytes(&self.title, available_bytes))
    }

    pub fn to_mail_body(&self) -> MessageBody {
        MessageBody::Mail {
            subject: self.format_subject(),
            text: self.render_text(),
            html: self.render_html(),
            is_urgent: self.color == StatusColor::Critical,
            referenced_ids: self.referenced_ids.clone(),
        }
    }
}
