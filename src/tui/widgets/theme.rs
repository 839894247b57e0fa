//! The styles and status icons that pages draw with; `DisplayOptions` maps their colors to the configured theme.

use ratatui::style::{Color, Modifier, Style};

use crate::assess::IncrementState;
use crate::config::Theme;
use crate::domain::{
    ActionOutcome, DeliveryState, LoaderState, OutboxMessage, Problem, ProblemKind, RunState, Severity,
};
use crate::present::StatusColor;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().add_modifier(Modifier::BOLD);
pub const DIM: Style = Style::new().add_modifier(Modifier::DIM);
/// Applied to stale rows and to the page behind a dialog.
pub const INACTIVE: Style = DIM.fg(Color::Reset).remove_modifier(Modifier::BOLD);
pub const SELECTED: Style = Style::new().add_modifier(Modifier::REVERSED);
pub const ACCENT: Style = Style::new().fg(Theme::TERMINAL.accent);
pub const ACCENT_BOLD: Style = ACCENT.add_modifier(Modifier::BOLD);
pub const PAGE_BORDER: Style = ACCENT.add_modifier(Modifier::DIM);
pub const SUCCESS: Style = Style::new().fg(Theme::TERMINAL.success);
pub const WARNING: Style = Style::new().fg(Theme::TERMINAL.warning);
pub const ERROR: Style = Style::new().fg(Theme::TERMINAL.error);
pub const NEUTRAL: Style = Style::new().fg(Theme::TERMINAL.neutral);
pub const UNKNOWN: Style = Style::new().fg(Theme::TERMINAL.uncertain);

/// Returns `style` in bold reverse video, which remains visible on a monochrome terminal.
pub const fn to_badge_style(style: Style) -> Style {
    style.add_modifier(Modifier::REVERSED).add_modifier(Modifier::BOLD)
}

#[derive(Clone, Copy)]
pub struct StatusIcon {
    pub glyph: &'static str,
    pub style: Style,
}

const fn build_icon(glyph: &'static str, style: Style) -> StatusIcon {
    StatusIcon { glyph, style }
}

pub fn get_loader_icon(state: LoaderState) -> StatusIcon {
    match state {
        LoaderState::Overdue => build_icon("✗", ERROR),
        LoaderState::Late => build_icon("!", WARNING),
        LoaderState::NeverLoaded => build_icon("○", WARNING),
        LoaderState::Unmonitored => build_icon("?", UNKNOWN),
        LoaderState::Ok => build_icon("✓", SUCCESS),
    }
}

pub fn get_run_icon(state: RunState) -> StatusIcon {
    match state {
        RunState::Failed => build_icon("✗", ERROR),
        RunState::SuspectedDead => build_icon("†", ERROR),
        RunState::Incomplete => build_icon("◐", ERROR),
        RunState::Running => build_icon("▶", ACCENT),
        RunState::Cancelled => build_icon("-", WARNING),
        RunState::Rejects => build_icon("!", WARNING),
        RunState::Unknown => build_icon("?", UNKNOWN),
        RunState::Ended => build_icon("●", NEUTRAL),
        RunState::Succeeded => build_icon("✓", SUCCESS),
    }
}

pub fn get_increment_icon(state: IncrementState) -> StatusIcon {
    match state {
        IncrementState::Gap | IncrementState::Future | IncrementState::Lagging => build_icon("✗", ERROR),
        IncrementState::Uninitialized => build_icon("○", WARNING),
        IncrementState::Overlap | IncrementState::Pending => build_icon("!", WARNING),
        IncrementState::Unknown | IncrementState::Unmonitored => build_icon("?", UNKNOWN),
        IncrementState::Current => build_icon("✓", SUCCESS),
    }
}

pub fn get_problem_icon(problem: &Problem) -> StatusIcon {
    match (problem.kind, problem.severity) {
        (ProblemKind::SuspectedDead, _) => get_run_icon(RunState::SuspectedDead),
        (_, Severity::Critical) => build_icon("✗", ERROR),
        (_, Severity::Warning) => build_icon("!", WARNING),
    }
}

pub fn get_outcome_icon(outcome: ActionOutcome) -> StatusIcon {
    match outcome {
        ActionOutcome::Failed => build_icon("✗", ERROR),
        ActionOutcome::Unknown => build_icon("?", UNKNOWN),
        ActionOutcome::Queued => build_icon("○", ACCENT),
        ActionOutcome::Cancelled | ActionOutcome::Skipped => get_run_icon(RunState::Cancelled),
        ActionOutcome::Accepted => build_icon("?", ACCENT),
        ActionOutcome::Refused | ActionOutcome::NoNewData => build_icon("!", WARNING),
        ActionOutcome::Requested | ActionOutcome::Running => build_icon("▶", ACCENT),
        ActionOutcome::Loaded | ActionOutcome::Done => build_icon("✓", SUCCESS),
    }
}

pub fn get_status_color_icon(status_color: StatusColor) -> StatusIcon {
    match status_color {
        StatusColor::Critical => build_icon("✗", ERROR),
        StatusColor::Warning => build_icon("!", WARNING),
        StatusColor::Active => build_icon("▶", ACCENT),
        StatusColor::Success => build_icon("✓", SUCCESS),
        StatusColor::Neutral => build_icon(" ", PLAIN),
    }
}

/// Returns the style of `glyph` in a daily status bar or sparkline.
pub fn get_glyph_style(glyph: char) -> Style {
    match glyph {
        '■' => SUCCESS,
        '✗' => ERROR,
        '!' | '_' => WARNING,
        '·' => DIM,
        '▁'..='█' => NEUTRAL,
        _ => PLAIN,
    }
}

pub fn get_outbox_message_icon(message: &OutboxMessage) -> StatusIcon {
    get_outcome_icon(match message.delivery_state {
        DeliveryState::Failed => ActionOutcome::Failed,
        _ if message.is_failing() => ActionOutcome::Failed,
        DeliveryState::Pending | DeliveryState::Queued(_) => ActionOutcome::Running,
        DeliveryState::Sent => ActionOutcome::Done,
        DeliveryState::Withdrawn => ActionOutcome::Cancelled,
    })
}
