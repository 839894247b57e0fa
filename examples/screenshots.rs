//! Renders the demo at a fixed time as SVG files and one HTML mail, in the directory given as the first
//! argument. The script `screenshots/make` runs this example.
#![allow(clippy::unwrap_used)]

use std::sync::Arc;

use chrono::TimeDelta;
use etltop::actions::{
    AckAction, ActionRequest, Confirmation, MuteAction, SetIntervalAction, build_plan, find_subject_by_name,
};
use etltop::alert::{AlertState, PlanContext, plan_alerts};
use etltop::assess::{Assessment, assess_snapshot};
use etltop::config::{CliOverrides, Theme};
use etltop::domain::{
    ActionOutcome, DeliveryState, Id, JournalEntry, ObservedLoad, OutboxMessage, ProblemKind, SourceState,
    WatcherHeartbeat, WatcherStatus,
};
use etltop::monitor::build_unconnected_snapshot;
use etltop::present::MessageDocument;
use etltop::store::AlertRecord;
use etltop::tui::{ConnectForm, DisplayOptions, Effect, LookupRequest, WorkerEvent};
use maud::{Markup, html};
use ratatui::buffer::{Buffer, Cell};
use ratatui::layout::Rect;
use ratatui::style::{Color, Modifier};
use tui_harness::TuiHarness;

#[allow(dead_code)]
#[path = "../tests/support/tui_harness.rs"]
mod tui_harness;

const CELL_SIZE: (f64, f64) = (9.0, 19.0);
const MARGIN: f64 = 12.0;

/// A terminal's background and foreground colors.
type ColorScheme = [&'static str; 2];

const DARK_SCHEME: ColorScheme = ["#15171c", "#d5d9e0"];
const LIGHT_SCHEME: ColorScheme = ["#ffffff", "#24292f"];

fn format_css_color(color: Color, default_color: &str) -> String {
    let hex_color = match color {
        Color::LightRed => "#ff6b73",
        Color::Green => "#8fcb6b",
        Color::Yellow => "#e8c170",
        Color::LightBlue => "#5ea7f5",
        Color::LightMagenta => "#d68cf5",
        Color::Cyan => "#4fc3d0",
        Color::Indexed(color_index) => {
            return format!("rgb{:?}", <(u8, u8, u8)>::from(tui_harness::convert_index_to_rgb(color_index)));
        }
        _ => default_color,
    };
    hex_color.into()
}

/// Renders block and border characters as SVG shapes, as terminals do, so that adjacent cells have no gaps.
fn render_shape(symbol: &str, foreground_color: &str) -> Option<Markup> {
    let (width, height) = CELL_SIZE;
    let (center_x, center_y) = (width / 2.0, height / 2.0);
    let render_block = |start_fraction: f64, width_fraction: f64| html! { rect x=(start_fraction * width) y="2" width=(width_fraction * width) height=(height - 4.0) fill=(foreground_color) shape-rendering="crispEdges" {} };
    let render_line = |path: String| html! { path d=(path) stroke=(foreground_color) fill="none" {} };
    let render_corner = |start_x: f64, end_y: f64| {
        render_line(format!("M{start_x} {center_y}Q{center_x} {center_y} {center_x} {end_y}"))
    };
    Some(match symbol.chars().next()? {
        left_block @ '█'..='▏' => render_block(0.0, f64::from('▐' as u32 - left_block as u32) / 8.0),
        '▐' => render_block(0.5, 0.5),
        '▕' => render_block(0.875, 0.125),
        '─' => render_line(format!("M0 {center_y}H{width}")),
        '│' => render_line(format!("M{center_x} 0V{height}")),
        '┃' => {
            html! { rect x=(center_x - 1.5) width="3" height=(height) fill=(foreground_color) shape-rendering="crispEdges" {} }
        }
        lower_block @ '▁'..='▇' => {
            let block_height = height * f64::from(lower_block as u32 - '▀' as u32) / 8.0;
            html! { rect y=(height - block_height) width=(width) height=(block_height) fill=(foreground_color) shape-rendering="crispEdges" {} }
        }
        '╭' => render_corner(width, height),
        '╮' => render_corner(0.0, height),
        '╰' => render_corner(width, 0.0),
        '╯' => render_corner(0.0, 0.0),
        _ => return None,
    })
}

fn render_cell(cell: &Cell, [background_color, default_color]: ColorScheme) -> Markup {
    let has_modifier = |modifier| cell.modifier.contains(modifier);
    let color = format_css_color(cell.fg, default_color);
    let foreground_color = if has_modifier(Modifier::REVERSED) { background_color } else { &color };
    html! {
        @if has_modifier(Modifier::REVERSED) { rect width=(CELL_SIZE.0) height=(CELL_SIZE.1) fill=(color) shape-rendering="crispEdges" {} }
        @if has_modifier(Modifier::UNDERLINED) { rect y=(CELL_SIZE.1 - 2.0) width=(CELL_SIZE.0) height="1" fill=(foreground_color) {} }
        (render_shape(cell.symbol(), foreground_color).unwrap_or_else(|| html! {
            text y="14" fill=(foreground_color) font-weight=[has_modifier(Modifier::BOLD).then_some("bold")] { (cell.symbol()) }
        }))
    }
}

fn render_svg(buffer: &Buffer, color_scheme: ColorScheme) -> Markup {
    let compute_pixel_position = |column_index: u16, row_index: u16| {
        (f64::from(column_index) * CELL_SIZE.0 + MARGIN, f64::from(row_index) * CELL_SIZE.1 + MARGIN)
    };
    let (right_x, bottom_y) = compute_pixel_position(buffer.area.width, buffer.area.height);
    html! {
        svg xmlns="http://www.w3.org/2000/svg" width=(right_x + MARGIN) height=(bottom_y + MARGIN) font-family="DejaVu Sans Mono, monospace" font-size="15" {
            rect width="100%" height="100%" rx="8" fill=(color_scheme[0]) {}
            @for position in buffer.area.positions() {
                @let ((offset_x, offset_y), cell) = (compute_pixel_position(position.x, position.y), &buffer[position]);
                g transform=(format!("translate({offset_x} {offset_y})")) opacity=[cell.modifier.contains(Modifier::DIM).then_some("0.55")] { (render_cell(cell, color_scheme)) }
            }
        }
    }
}

/// File name, width, height, and the keys that open the screen.
const SCREENSHOTS: [(&str, u16, u16, &str); 26] = [
    ("problems", 80, 24, ""),
    ("dependencies", 120, 24, "jU"),
    ("recovery", 80, 24, "⟳"),
    ("problems-wide", 200, 50, ""),
    ("loaders", 80, 24, "2"),
    ("loader", 120, 32, "2⏎"),
    ("filter", 120, 14, "2/state:overdue,late !owner:treasury⏎"),
    ("runs", 132, 38, "3"),
    ("timeline", 80, 24, "3⏎"),
    ("slow", 120, 28, "/EDW - sales⏎⏎"),
    ("comparison", 120, 28, "/EDW - sales⏎D"),
    ("errors", 120, 28, "4"),
    ("increments", 120, 28, "5"),
    ("empty", 80, 24, "6"),
    ("recent-activity", 120, 28, "T"),
    ("upcoming", 120, 28, "F"),
    ("handover", 120, 32, "H"),
    ("help", 120, 34, "?"),
    ("palette", 80, 24, ":mu"),
    ("route", 80, 24, "/EDW -⏎P"),
    ("maintenance", 80, 24, "B2h"),
    ("interval", 80, 24, "/northgate⏎i93d"),
    ("retrigger", 80, 24, "jjjr"),
    ("alert", 100, 32, "a⏎"),
    ("mute", 80, 24, "2  m4h"),
    ("owners", 80, 24, "2o"),
];
/// The keys pressed before each animation frame. The clock advances 1 second per frame.
const ANIMATION_KEYS: [&str; 18] =
    ["", "", "jjjj", "⏎", "", "⎋", "3", "", "", "", "2", "/", "meridian", "⏎i", "93d", "", "", "⎋⎋1"];

fn capture_frame(harness: &mut TuiHarness, keys: &str) -> Buffer {
    // No worker thread reads a dialog's load history here, so the cached runs are supplied instead.
    for effect in harness.press_keys(keys).app.take_effects() {
        if let Effect::RunLookup(LookupRequest::LoadHistory(subject_ref), assessment) = effect {
            let runs =
                assessment.list_processes(subject_ref).into_iter().flat_map(|process_view| &process_view.process.runs);
            let observed_loads =
                runs.map(|run| ObservedLoad { loaded_at: run.last_activity_at, previous_observed_at: None }).collect();
            harness.app.handle_worker_event(WorkerEvent::LoadHistory(subject_ref, Ok(observed_loads)), harness.now);
        }
    }
    harness.render_frame()
}

/// Returns the demo assessment after four operator actions and one watcher cycle.
fn simulate_operator_activity(assessment: &Assessment) -> Arc<Assessment> {
    let actions = [
        ("Halden Yields APAC", MuteAction { period: vec!["until 09:00".into()] }.into(), "vendor outage, ticket 4821"),
        ("Northgate Holdings UK", SetIntervalAction { interval: "62d".into() }.into(), "now every other month"),
        ("Kestrel Trades US", AckAction::default().into(), "known bad ISINs"),
        ("Ashgrove Ratings UK", SetIntervalAction { interval: "99d".into() }.into(), "now quarterly"),
    ];
    let build_entry = |((subject_name, request, reason), action_number): ((&str, ActionRequest, &str), i64)| {
        let plan = build_plan(assessment, find_subject_by_name(assessment, subject_name).unwrap(), &request).unwrap();
        let planned_entry = plan
            .build_journal_entry(&Confirmation { reason: Some(reason.into()), confirmation_text: None }, assessment);
        let (user, host, created_at) =
            ("oncall".into(), "jump01".into(), assessment.clock.now - TimeDelta::minutes(action_number * 7));
        Arc::new(JournalEntry {
            user,
            host,
            created_at,
            outcome: ActionOutcome::Done,
            detail: plan.description,
            ..planned_entry
        })
    };
    let mut snapshot = assessment.snapshot.clone();
    snapshot.operational_state.journal_entries = Arc::new(actions.into_iter().zip(1..).map(build_entry).collect());
    let build_sent_message = |record| match record {
        AlertRecord::Message(message) => Some(Arc::new(OutboxMessage {
            delivery_state: DeliveryState::Sent,
            attempt_count: 1,
            last_attempt_at: Some(message.created_at),
            id: Id::from_bytes(&message.destination.0).to_string(),
            ..(*message).clone()
        })),
        _ => None,
    };
    let (watcher_name, now) = ("etltop@jump01".to_string(), assessment.clock.now);
    let context = PlanContext { watcher_name: &watcher_name, server_id: Id::default(), is_single_cycle: false };
    let messages = plan_alerts(&AlertState::default(), assessment, context)
        .records
        .into_iter()
        .filter_map(build_sent_message)
        .collect();
    let watcher_heartbeat = WatcherHeartbeat {
        name: watcher_name,
        last_cycle_at: now,
        expires_at: now + TimeDelta::minutes(1),
        unrouted_subjects: Vec::new(),
    };
    snapshot.operational_state.watcher_status = Arc::new(WatcherStatus { watchers: vec![watcher_heartbeat], messages });
    assess_snapshot(snapshot, &assessment.settings, now).into()
}

fn simulate_outage(assessment: &Assessment) -> Arc<Assessment> {
    let mut snapshot = assessment.snapshot.clone();
    for source in &mut snapshot.sources {
        (source.state, source.first_failure_at) = (SourceState::Unreachable, Some(assessment.clock.now));
        source.error = Some("the connection was reset".into());
    }
    assess_snapshot(snapshot, &assessment.settings, assessment.clock.now + TimeDelta::minutes(4)).into()
}

fn main() {
    let output_directory =
        std::path::PathBuf::from(std::env::args_os().nth(1).expect("missing argument: output directory"));
    let save_svg = |screenshot_name: &str, buffer: &Buffer, color_scheme| {
        std::fs::write(
            output_directory.join(format!("{screenshot_name}.svg")),
            render_svg(buffer, color_scheme).into_string(),
        )
        .unwrap()
    };
    let assessment = tui_harness::build_demo_assessment(1_300);
    let overdue_problem = assessment.problems.iter().find(|problem| problem.kind == ProblemKind::Overdue).unwrap();
    std::fs::write(
        output_directory.join("mail.html"),
        MessageDocument::from_subjects(&assessment, &[overdue_problem.subject_ref]).render_html(),
    )
    .unwrap();
    for (screenshot_name, width, height, keys) in SCREENSHOTS {
        save_svg(screenshot_name, &capture_frame(&mut TuiHarness::new(&assessment, width, height), keys), DARK_SCHEME);
    }
    let activity_assessment = simulate_operator_activity(&assessment);
    for (screenshot_name, keys) in [("journal", "6"), ("changes", "c"), ("outbox", "O")] {
        save_svg(
            screenshot_name,
            &capture_frame(&mut TuiHarness::new(&activity_assessment, 110, 24), keys),
            DARK_SCHEME,
        );
    }
    save_svg("stale", &TuiHarness::new(&simulate_outage(&assessment), 80, 24).render_frame(), DARK_SCHEME);
    let loading_assessment = assess_snapshot(
        build_unconnected_snapshot(&assessment.settings, None),
        &assessment.settings,
        assessment.clock.now,
    );
    save_svg("loading", &TuiHarness::new(&loading_assessment.into(), 80, 24).render_frame(), DARK_SCHEME);
    for (theme_name, color_scheme) in
        [("dark", DARK_SCHEME), ("light", LIGHT_SCHEME), ("colour-blind", DARK_SCHEME), ("monochrome", DARK_SCHEME)]
    {
        let mut buffer = capture_frame(&mut TuiHarness::new(&assessment, 100, 26), "3");
        DisplayOptions {
            theme: Theme::load_theme(&theme_name.to_string().into()).unwrap(),
            ..DisplayOptions::default()
        }
        .apply_to_buffer(&mut buffer);
        save_svg(&format!("theme-{theme_name}"), &buffer, color_scheme);
    }
    let mut form_buffer = Buffer::empty(Rect::new(0, 0, 80, 24));
    ConnectForm::new(&CliOverrides::default()).draw_form(&mut form_buffer);
    save_svg("connect", &form_buffer, DARK_SCHEME);

    let mut harness = TuiHarness::new(&assessment, 110, 30);
    for (elapsed_seconds, keys) in (0..).zip(ANIMATION_KEYS) {
        let frame_assessment = assess_snapshot(
            assessment.snapshot.clone(),
            &assessment.settings,
            assessment.clock.now + TimeDelta::seconds(elapsed_seconds),
        );
        harness.app.handle_assessments([frame_assessment.into()], harness.now);
        save_svg(&format!("tour-{elapsed_seconds:02}"), &capture_frame(&mut harness, keys), DARK_SCHEME);
    }
}
