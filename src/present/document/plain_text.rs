//! Renders a `MessageDocument` as plain text or Markdown.

use super::message_document::{DocumentBlock, DocumentRow, MessageDocument, StatusColor, TimelineBar};
use crate::domain::sanitize_line;
use crate::present::fields::DetailField;
use crate::present::text_layout::{format_table, truncate_middle};

const BAR_WIDTH: usize = 32;
const NAME_WIDTH: usize = 28;

fn render_bars(bars: &[TimelineBar]) -> Vec<String> {
    let build_row = |bar: &TimelineBar| {
        let [offset, bar_width] = bar.compute_cell_range(BAR_WIDTH);
        let bar_text = "·".repeat(offset) + &"█".repeat(bar_width) + &"·".repeat(BAR_WIDTH - offset - bar_width);
        vec![truncate_middle(&bar.name, NAME_WIDTH), bar_text, bar.duration_text.clone()]
    };
    format_table(&["", "", ">"], bars.iter().map(build_row)).split_off(1)
}

/// A line of plain text, tagged with its role so that the console can style it.
pub enum DocumentLine {
    Heading(String),
    ItemTitle(StatusColor, String),
    Text(String),
    Field(DetailField),
    /// A command or a timeline bar, which must not be wrapped.
    Verbatim(String),
    TableHeader(String),
    Row(StatusColor, String),
    /// A note below a table row.
    Note(String),
}

impl DocumentLine {
    fn into_text(self) -> String {
        match self {
            Self::Heading(text) => text.to_uppercase(),
            Self::ItemTitle(_, text) => format!("* {text}"),
            Self::Field((label, value)) => format!("  {label:<12} {value}"),
            Self::Note(text) => format!("    {text}"),
            Self::Text(text) | Self::Verbatim(text) | Self::TableHeader(text) | Self::Row(_, text) => text,
        }
    }
}

fn render_table(headings: &[&str], rows: &[DocumentRow]) -> Vec<DocumentLine> {
    let mut lines = format_table(headings, rows.iter().map(|row| row.cells.clone())).into_iter();
    let mut table_lines = Vec::from_iter(lines.next().map(DocumentLine::TableHeader));
    for (line, row) in lines.zip(rows) {
        table_lines.push(DocumentLine::Row(row.color, line));
        table_lines.extend(row.notes.iter().map(|note| DocumentLine::Note(sanitize_line(note).into())));
    }
    table_lines
}

/// Escapes `text` so that no part of it is parsed as markup, a link, a mention or HTML.
fn escape_markdown(text: &str) -> String {
    let mut escaped_text = String::new();
    for character in sanitize_line(text).chars() {
        match character {
            '<' => escaped_text.push_str("&lt;"),
            '&' => escaped_text.push_str("&amp;"),
            '\\' | '`' | '*' | '_' | '[' | ']' | '>' | '#' | '|' | '~' | '@' | '$' => {
                escaped_text.extend(['\\', character])
            }
            _ => escaped_text.push(character),
        }
    }
    escaped_text
}

fn render_markdown_table(headings: &[&str], rows: &[DocumentRow]) -> Vec<String> {
    let header_cells = headings.iter().map(|heading| heading.trim_start_matches('>').into());
    let alignment_cells = headings.iter().map(|heading| if heading.starts_with('>') { "--:" } else { "---" }.into());
    let mut cell_rows: Vec<Vec<String>> = vec![header_cells.collect(), alignment_cells.collect()];
    for row in rows {
        cell_rows.push(row.cells.iter().map(|cell| escape_markdown(cell)).collect());
        cell_rows.extend(row.notes.iter().map(|note| vec![escape_markdown(note)]));
    }
    cell_rows.iter().map(|cells| format!("| {} |", cells.join(" | "))).collect()
}

/// Formats `lines` as an indented code block, because their content could close a fenced block.
fn indent_lines(lines: &[String]) -> Vec<String> {
    lines.iter().map(|line| format!("    {}", sanitize_line(line))).collect()
}

impl MessageDocument {
    /// Returns the lines of the blocks and the footer, grouped into paragraphs. Excludes the title.
    pub fn render_lines(&self) -> Vec<Vec<DocumentLine>> {
        let to_field_line = |(label, value): &DetailField| DocumentLine::Field((label, sanitize_line(value).into()));
        let mut paragraphs = Vec::<Vec<DocumentLine>>::new();
        for block in &self.blocks {
            let lines = match block {
                DocumentBlock::Heading(text) => vec![DocumentLine::Heading(sanitize_line(text).into())],
                DocumentBlock::ItemTitle(color, text) => {
                    vec![DocumentLine::ItemTitle(*color, sanitize_line(text).into())]
                }
                DocumentBlock::Text(text) => vec![DocumentLine::Text(sanitize_line(text).into())],
                DocumentBlock::Fields(fields) => fields.iter().map(to_field_line).collect(),
                DocumentBlock::Commands(lines) => indent_lines(lines).into_iter().map(DocumentLine::Verbatim).collect(),
                DocumentBlock::Table(headings, rows) => render_table(headings, rows),
                DocumentBlock::Timeline(bars) => render_bars(bars).into_iter().map(DocumentLine::Verbatim).collect(),
            };
            let is_continuation =
                matches!(block, DocumentBlock::Fields(_) | DocumentBlock::Commands(_) | DocumentBlock::Timeline(_));
            match paragraphs.last_mut() {
                Some(paragraph) if is_continuation => paragraph.extend(lines),
                _ => paragraphs.push(lines),
            }
        }
        paragraphs.push(vec![DocumentLine::Text(sanitize_line(&self.footer).into())]);
        paragraphs
    }

    pub(crate) fn render_paragraphs(&self) -> Vec<Vec<String>> {
        self.render_lines().into_iter().map(|lines| lines.into_iter().map(DocumentLine::into_text).collect()).collect()
    }

    pub fn render_text(&self) -> String {
        let paragraphs = self.render_paragraphs().into_iter().map(|lines| format!("\n{}\n", lines.join("\n")));
        format!("{}\n{}", self.title, paragraphs.collect::<String>())
    }

    pub fn render_markdown(&self) -> String {
        let render_block = |block: &DocumentBlock| match block {
            DocumentBlock::Heading(text) => vec![format!("## {}", escape_markdown(text))],
            DocumentBlock::ItemTitle(_, text) => vec![format!("### {}", escape_markdown(text))],
            DocumentBlock::Text(text) => vec![escape_markdown(text)],
            // A Markdown list would absorb the indented code block that follows it.
            DocumentBlock::Fields(fields) => {
                fields.iter().map(|(label, value)| format!("**{label}:** {}  ", escape_markdown(value))).collect()
            }
            DocumentBlock::Commands(lines) => indent_lines(lines),
            DocumentBlock::Timeline(bars) => indent_lines(&render_bars(bars)),
            DocumentBlock::Table(headings, rows) => render_markdown_table(headings, rows),
        };
        let blocks: Vec<_> = self.blocks.iter().map(|block| render_block(block).join("\n")).collect();
        format!("# {}\n\n{}\n\n{}\n", escape_markdown(&self.title), blocks.join("\n\n"), escape_markdown(&self.footer))
    }
}
