//! Draws the parts common to all pages: title bar, tabs, source warnings and footer.

use std::sync::Arc;

use chrono::TimeDelta;
use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Rect};
use ratatui::style::{Modifier, Style};
use strum::IntoEnumIterator;

use super::canvas::{StyledLine, build_key_hints, draw_text, draw_text_right, split_top};
use super::detail_document::DetailDocument;
use super::theme;
use crate::assess::{Assessment, ProcessView};
use crate::config::{KeyCommand, Keymap};
use crate::domain::{
    ActionKind, ActionOutcome, LoaderState, Severity, SourceSnapshot, SourceState, format_count, format_number,
};
use crate::present::{format_age, format_short_time, format_skipped_entries};

pub const SCREEN_COMMANDS: [KeyCommand; 6] = [
    KeyCommand::Problems,
    KeyCommand::Loaders,
    KeyCommand::Runs,
    KeyCommand::Errors,
    KeyCommand::Increments,
    KeyCommand::Journal,
];

/// The selected server's assessment, and the assessments of all servers.
type ServerAssessments<'a> = (&'a Assessment, &'a [Arc<Assessment>]);

/// If a source's poll interval exceeds this limit, the title bar displays the interval instead of "live".
const MAX_LIVE_POLL_SECONDS: u64 = 3;
/// Columns reserved after the tabs for the count of unmonitored loaders.
const LOADER_SUMMARY_WIDTH: u16 = 11;

/// The counts displayed in the tabs. Computed once per assessment, not per frame, because counting scans all runs.
pub struct TabCounts {
    active_run_count: usize,
    recent_error_count: usize,
    loader_counts: Vec<(LoaderState, usize)>,
    has_only_live_loaders: bool,
}

impl TabCounts {
    pub fn from_assessment(assessment: &Assessment) -> Self {
        let start_time = assessment.clock.now - TimeDelta::days(1);
        let errors = assessment.processes.iter().flat_map(ProcessView::list_errors);
        Self {
            active_run_count: assessment.list_active_runs().len(),
            recent_error_count: errors.filter(|error| error.logged_at >= Some(start_time)).count(),
            loader_counts: LoaderState::iter()
                .map(|state| (state, assessment.count_loaders(state)))
                .filter(|(_, loader_count)| *loader_count > 0)
                .collect(),
            has_only_live_loaders: assessment.loaders.iter().all(|loader_status| loader_status.is_live),
        }
    }
}

fn format_connection_status(assessment: &Assessment) -> (String, Style) {
    let snapshot = &assessment.snapshot;
    let degraded_sources: Vec<_> = snapshot.sources.iter().filter(|source| source.is_degraded()).collect();
    let max_poll_seconds = snapshot.sources.iter().map(|source| source.poll_interval.as_secs()).max().unwrap_or(0);
    let is_degraded = !degraded_sources.is_empty();
    let is_partial = is_degraded && degraded_sources.iter().all(|source| source.state == SourceState::Partial);
    match degraded_sources.iter().filter_map(|source| source.read_at).min() {
        _ if is_partial => (" ! PARTIAL ".into(), theme::to_badge_style(theme::WARNING)),
        Some(read_at) => {
            (format!(" ✗ STALE {} ", format_age(assessment.clock.now - read_at)), theme::to_badge_style(theme::ERROR))
        }
        None if is_degraded => (" ✗ NOT READ ".into(), theme::to_badge_style(theme::ERROR)),
        None if !snapshot.has_read_any_source() => ("○ connecting".into(), theme::WARNING),
        None if !snapshot.is_fully_read() => ("○ reading".into(), theme::WARNING),
        None if max_poll_seconds > MAX_LIVE_POLL_SECONDS => (format!("● every {max_poll_seconds}s"), theme::SUCCESS),
        None => ("● live".into(), theme::SUCCESS),
    }
}

fn format_watcher_status(assessment: &Assessment) -> StyledLine {
    let (operational_state, status_text) = (&assessment.snapshot.operational_state, assessment.format_watcher_status());
    match (assessment.has_live_watcher(), operational_state.watcher_status.watchers.is_empty()) {
        _ if !operational_state.is_loaded => StyledLine::default(),
        (true, _) => StyledLine::new(format!(" ✓ {status_text} "), theme::SUCCESS),
        (false, true) => StyledLine::new(format!(" {status_text} "), theme::WARNING),
        (false, false) => StyledLine::new(format!(" ✗ {status_text} "), theme::ERROR),
    }
}

/// Returns the name, problem counts and connection status of a server, for the server picker.
pub fn format_server_summary(assessment: &Assessment) -> [String; 3] {
    let [critical_count, warning_count] =
        [Severity::Critical, Severity::Warning].map(|severity| assessment.count_problems(severity));
    let production_label = if assessment.settings.is_production { "production, " } else { "" };
    let maintenance_label = assessment.find_active_maintenance().map_or("", |_| "maintenance, ");
    let counts_text = format!(
        "{production_label}{maintenance_label}{critical_count} critical, {}",
        format_count(warning_count, "warning")
    );
    [assessment.settings.format_title(), counts_text, format_connection_status(assessment).0.trim().into()]
}

/// Returns the count of other servers that are not live, because an unresponsive server raises no problem.
fn format_other_servers_status((selected_assessment, all_assessments): ServerAssessments) -> StyledLine {
    let is_other_server_not_live = |assessment: &&Arc<Assessment>| {
        assessment.settings.name != selected_assessment.settings.name && !assessment.snapshot.is_live()
    };
    match all_assessments.iter().filter(is_other_server_not_live).count() {
        0 => StyledLine::default(),
        non_live_server_count => {
            StyledLine::new(format!(" ({} unread)", format_count(non_live_server_count, "other")), theme::WARNING)
        }
    }
}

fn draw_title_bar(buffer: &mut Buffer, row_area: Rect, server_assessments @ (assessment, _): ServerAssessments) {
    let (settings, clock) = (&assessment.settings, assessment.clock);
    let mut badge_line = StyledLine::default();
    for (is_enabled, label, style) in [
        (settings.is_production, " PRODUCTION ", theme::ERROR),
        (settings.is_read_only, " READ-ONLY ", theme::WARNING),
        (assessment.find_active_maintenance().is_some(), " MAINTENANCE ", theme::WARNING),
    ] {
        if is_enabled {
            badge_line = badge_line.append_span(" ", theme::PLAIN).append_span(label, theme::to_badge_style(style));
        }
    }
    let (connection_text, connection_style) = format_connection_status(assessment);
    let connection_status_line = StyledLine::new_plain("  ")
        .append_span(connection_text, connection_style)
        .append_line(format_other_servers_status(server_assessments))
        .append_span(assessment.format_ignored_count().map_or_default(|text| format!(" ({text})")), theme::DIM)
        .append_span(" ", theme::PLAIN);
    let mut remaining_area = draw_text_right(buffer, row_area, &connection_status_line);
    let (logo_line, watcher_status_line) =
        (StyledLine::new(" etltop ", theme::to_badge_style(theme::ACCENT)), format_watcher_status(assessment));
    // If the width is insufficient, omit the database name before the watcher status.
    let [long_name_line, short_name_line] =
        [settings.format_title(), settings.name.clone()].map(|name| StyledLine::new_bold(format!(" {name}")));
    let fixed_width = logo_line.get_width() + badge_line.get_width();
    let required_width = fixed_width + long_name_line.get_width() + watcher_status_line.get_width();
    let name_line = if required_width <= remaining_area.width { long_name_line } else { short_name_line };
    // Before the first read, `clock` holds the local machine's time, not the server's.
    if assessment.snapshot.has_read_any_source() {
        let format_time = || StyledLine::new_plain(clock.zone.to_local_time(clock.now).format(" %H:%M").to_string());
        let zone_line = StyledLine::new_dim(format!(" {}", clock.zone));
        let available_width = remaining_area.width.saturating_sub(fixed_width + name_line.get_width());
        let candidate_lines = [
            watcher_status_line.clone().append_line(zone_line).append_line(format_time()),
            watcher_status_line.clone().append_line(format_time()),
            watcher_status_line,
            format_time(),
        ];
        if let Some(candidate_line) =
            candidate_lines.iter().find(|candidate_line| candidate_line.get_width() <= available_width)
        {
            remaining_area = draw_text_right(buffer, remaining_area, candidate_line);
        }
    }
    let remaining_area = draw_text(buffer, remaining_area, &logo_line);
    let name_area = Rect { width: remaining_area.width.saturating_sub(badge_line.get_width()), ..remaining_area };
    let area_after_name = draw_text(buffer, name_area, &name_line);
    let width = area_after_name.width + remaining_area.width - name_area.width;
    draw_text(buffer, Rect { x: area_after_name.x, width, ..row_area }, &badge_line);
}

fn format_tab_count(
    screen_command: KeyCommand,
    (assessment, all_assessments): ServerAssessments,
    tab_counts: &TabCounts,
) -> StyledLine {
    let format_count_suffix = |item_count: usize, glyph: &str, style| match item_count {
        0 => StyledLine::default(),
        _ => StyledLine::new(format!(" {}{glyph}", format_number(item_count as i64)), style),
    };
    match screen_command {
        // If a source is not live, a count of 0 is unreliable and is displayed as `?`.
        KeyCommand::Problems => {
            let [critical_count, warning_count] = [Severity::Critical, Severity::Warning].map(|severity| {
                all_assessments
                    .iter()
                    .map(|server_assessment| server_assessment.count_problems(severity))
                    .sum::<usize>()
            });
            let style = if critical_count > 0 { theme::ERROR } else { theme::WARNING };
            let active_problem_count = critical_count + warning_count;
            let active_suffix = match active_problem_count {
                0 if all_assessments.iter().all(|server_assessment| server_assessment.snapshot.is_fully_read()) => {
                    StyledLine::new(" 0", theme::SUCCESS)
                }
                0 => StyledLine::new_dim(" ?"),
                _ => format_count_suffix(active_problem_count, "", style.patch(theme::BOLD)),
            };
            match all_assessments.iter().map(|server_assessment| server_assessment.problems.len()).sum::<usize>()
                - active_problem_count
            {
                0 => active_suffix,
                suppressed_count => active_suffix.append_span(format!("+{suppressed_count}"), theme::DIM),
            }
        }
        KeyCommand::Loaders => format_count_suffix(assessment.loaders.len(), "", theme::DIM),
        KeyCommand::Runs => format_count_suffix(tab_counts.active_run_count, "▶", theme::ACCENT),
        KeyCommand::Errors => format_count_suffix(tab_counts.recent_error_count, "", theme::ERROR),
        KeyCommand::Increments => {
            let critical_increments =
                assessment.increments.iter().filter(|increment_status| increment_status.state.is_critical());
            format_count_suffix(critical_increments.count(), "", theme::ERROR)
        }
        _ => {
            let journal_entries = &assessment.snapshot.operational_state.journal_entries;
            format_count_suffix(
                journal_entries
                    .iter()
                    .filter(|entry| {
                        matches!(entry.outcome, ActionOutcome::Requested | ActionOutcome::Running)
                            && entry.action != ActionKind::Batch
                    })
                    .count(),
                "▶",
                theme::ACCENT,
            )
        }
    }
}

fn draw_tabs(
    buffer: &mut Buffer,
    row_area: Rect,
    screen_index: usize,
    server_assessments: ServerAssessments,
    tab_counts: &TabCounts,
    keymap: &Keymap,
) -> Vec<Rect> {
    let build_tabs = |is_compact: bool, separator: &str| {
        let build_tab = |(tab_index, screen_command): (usize, KeyCommand)| {
            let style = if tab_index == screen_index {
                theme::ACCENT_BOLD.add_modifier(Modifier::UNDERLINED)
            } else {
                theme::PLAIN
            };
            let (prefix, key_label) =
                (if tab_index == 0 { " " } else { separator }, keymap.get_key_label(screen_command));
            let tab_name = if is_compact && screen_command == KeyCommand::Increments {
                "Incr."
            } else {
                screen_command.get_footer_label()
            };
            let tab_line =
                StyledLine::new_dim(format!("{prefix}{} ", key_label.unwrap_or_default())).append_span(tab_name, style);
            match screen_command {
                KeyCommand::Loaders if is_compact => tab_line,
                _ => tab_line.append_line(format_tab_count(screen_command, server_assessments, tab_counts)),
            }
        };
        SCREEN_COMMANDS.into_iter().enumerate().map(build_tab).collect::<Vec<_>>()
    };
    let filter_by_width = |tab_lines: Vec<StyledLine>, reserved_width: u16| {
        (tab_lines.iter().map(StyledLine::get_width).sum::<u16>() + reserved_width <= row_area.width)
            .then_some(tab_lines)
    };
    let tab_lines = filter_by_width(build_tabs(false, "  "), LOADER_SUMMARY_WIDTH)
        .or_else(|| filter_by_width(build_tabs(true, "  "), LOADER_SUMMARY_WIDTH / 2))
        .unwrap_or_else(|| build_tabs(true, " "));
    let (mut remaining_area, mut tab_areas) = (row_area, Vec::new());
    for tab_line in &tab_lines {
        tab_areas.push(Rect { width: tab_line.get_width(), ..remaining_area });
        remaining_area = draw_text(buffer, remaining_area, tab_line);
    }
    draw_loader_summary(buffer, remaining_area, tab_counts);
    tab_areas
}

fn draw_loader_summary(buffer: &mut Buffer, area: Rect, tab_counts: &TabCounts) {
    // Unmonitored loaders raise no problem, so their count is the last one omitted if `area` is too narrow.
    let (mut state_counts, is_live) = (tab_counts.loader_counts.clone(), tab_counts.has_only_live_loaders);
    let format_summary = |state_counts: &[(LoaderState, usize)], label: Option<&str>| {
        // The leading space separates the summary from the last tab's count.
        state_counts.iter().fold(StyledLine::new_plain(" "), |summary_line, (state, loader_count)| {
            let style = if is_live { theme::get_loader_icon(*state).style } else { theme::DIM };
            summary_line
                .append_span(format!(" {}", format_number(*loader_count as i64)), style.patch(theme::BOLD))
                .append_span(label.map_or_else(|| format!(" {} ", state.get_label()), String::from), style)
        })
    };
    let mut candidate_lines = Vec::new();
    while !state_counts.is_empty() {
        candidate_lines.push(format_summary(&state_counts, None));
        let Some(drop_index) = state_counts.iter().rposition(|(state, _)| *state != LoaderState::Unmonitored) else {
            break;
        };
        state_counts.remove(drop_index);
    }
    let short_labels = [" unmon.", theme::get_loader_icon(LoaderState::Unmonitored).glyph];
    candidate_lines.extend(short_labels.map(|label| format_summary(&state_counts, Some(label))));
    if let Some(candidate_line) = candidate_lines.iter().find(|candidate_line| candidate_line.get_width() <= area.width)
    {
        draw_text_right(buffer, area, candidate_line);
    }
}

/// Returns one warning per distinct error, so that a lost connection is reported once.
fn build_source_warnings(assessment: &Assessment) -> DetailDocument {
    let mut sources_by_error = Vec::<(Vec<&SourceSnapshot>, String)>::new();
    for source in assessment.snapshot.sources.iter().filter(|source| source.is_degraded()) {
        let error_text = source.error.clone().unwrap_or_else(|| "waiting for the server to respond".into());
        match sources_by_error.iter_mut().find(|(_, existing_error)| *existing_error == error_text) {
            Some((sources, _)) => sources.push(source),
            None => sources_by_error.push((vec![source], error_text)),
        }
    }
    let mut document = DetailDocument::default();
    if let Some(text) = assessment.format_maintenance() {
        document.add_text(format!("! {text}"), theme::WARNING);
    }
    for (sources, error_text) in sources_by_error {
        let stale_sources = sources.iter().filter(|source| source.state != SourceState::Partial);
        let oldest_read_at = stale_sources.filter_map(|source| source.read_at).min();
        let stale_suffix = oldest_read_at
            .map_or_default(|read_at| format!(" (stale, as of {})", format_short_time(read_at, assessment.clock)));
        let source_names: Vec<_> = sources.iter().map(|source| source.name.as_str()).collect();
        document.add_text(format!("✗ {}{stale_suffix}: {error_text}", source_names.join(", ")), theme::ERROR);
    }
    if let Some(error) = &assessment.snapshot.operational_state.error {
        document.add_text(format!("✗ {error}"), theme::ERROR);
    }
    if let Some(notice) = format_skipped_entries(assessment.snapshot.operational_state.skipped_entry_count) {
        document.add_text(format!("! {notice}"), theme::WARNING);
    }
    document
}

/// Draws the header and removes its lines from the top of `area`. Returns the area of each tab.
pub fn draw_header(
    buffer: &mut Buffer,
    area: &mut Rect,
    screen_index: usize,
    server_assessments @ (assessment, all_assessments): ServerAssessments,
    tab_counts: &TabCounts,
    keymap: &Keymap,
) -> Vec<Rect> {
    draw_title_bar(buffer, split_top(area, 1), server_assessments);
    let tab_areas = draw_tabs(buffer, split_top(area, 1), screen_index, server_assessments, tab_counts, keymap);
    // Omit the warnings on a multi-server Problems screen, where they would shift the list whenever the selection
    // moves to another server's row.
    if all_assessments.len() == 1 || SCREEN_COMMANDS[screen_index] != KeyCommand::Problems {
        build_source_warnings(assessment).draw_at_edge(buffer, area, split_top, area.height / 5);
    }
    tab_areas
}

pub fn draw_footer(buffer: &mut Buffer, row_area: Rect, commands: impl Iterator<Item = KeyCommand>, keymap: &Keymap) {
    let get_key_hint = |command: KeyCommand| Some((keymap.get_key_label(command)?, command.get_footer_label()));
    let row_area = row_area.inner(Margin::new(1, 0));
    let remaining_area =
        draw_text_right(buffer, row_area, &build_key_hints(get_key_hint(KeyCommand::Help), row_area.width));
    let hint_line = build_key_hints(commands.filter_map(get_key_hint), remaining_area.width.saturating_sub(2));
    draw_text(buffer, remaining_area, &hint_line);
}
