//! Tests the rendered screens, including against snapshots.

use std::sync::{Arc, LazyLock};

use etltop::assess::{Assessment, assess_snapshot};
use etltop::config::{KeyCommand, Keymap, Theme};
use etltop::domain::{SourceState, measure_width};
use etltop::tui::DisplayOptions;
use ratatui::style::Color;
use strum::IntoEnumIterator;

use crate::support::{
    DAY, ERROR_TABLE, HOUR, LOADER_TABLE, MINUTE, PACKAGE_TABLE, STEP_TABLE, TestBackend, TestDatabase, TuiHarness,
    assess_at_time, build_demo_assessment, format_buffer,
};

static DEMO_ASSESSMENT: LazyLock<Arc<Assessment>> = LazyLock::new(|| build_demo_assessment(60));

#[test]
fn screens_match_snapshots_at_80_by_24() {
    for (snapshot_name, keys) in [
        ("problems", ""),
        ("dependencies", "jU"),
        ("recovery", "⟳"),
        ("loaders", "2"),
        ("loaders_filtered_and_grouped", "2/ratings⏎gg"),
        ("loader", "2⏎"),
        ("runs", "3"),
        ("timeline", "3⏎"),
        ("timeline_earlier_and_zoomed", "3[++h"),
        ("timeline_failed", "/meridian⏎⏎"),
        ("timeline_hung", "/finance⏎⏎"),
        ("step", "/meridian⏎⏎⏎"),
        ("errors", "4"),
        ("increments", "5j"),
        ("changed_tables", "5/tables⏎⏎"),
        ("journal", "6"),
        ("help", "?"),
        ("palette", ":zoom"),
        ("interval", "/northgate⏎i93d"),
        ("interval_refused", "/northgate⏎i36h"),
        ("alert", "/northgate⏎a"),
        ("alert_marked", "*a⏎"),
        ("handover", "H"),
        ("recent_activity", "T"),
        ("upcoming", "F"),
        ("comparison", "/EDW - sales⏎⏎D"),
        ("timeline_slow", "/EDW - sales⏎⏎"),
        ("errors_grouped", "4g"),
        ("marked", "2j  "),
        ("bulk_mute", "*m4h⏎"),
        ("add_loader", "NNew feed\t2w"),
    ] {
        insta::assert_snapshot!(
            snapshot_name,
            TuiHarness::new(&DEMO_ASSESSMENT, 80, 24).press_keys(keys).render_text()
        );
    }
}

#[test]
fn main_screens_match_snapshots_at_200_by_50() {
    for (snapshot_name, keys) in [("wide_problems", "j"), ("wide_loaders", "2"), ("wide_runs", "3")] {
        insta::assert_snapshot!(
            snapshot_name,
            TuiHarness::new(&DEMO_ASSESSMENT, 200, 50).press_keys(keys).render_text()
        );
    }
}

#[test]
fn help_lists_every_command_with_key_binding() {
    let (help_screen, keymap) =
        (TuiHarness::new(&DEMO_ASSESSMENT, 200, 60).press_keys("?").render_text(), Keymap::load_keymap(None).unwrap());
    for command in KeyCommand::iter() {
        assert!(
            help_screen.contains(command.get_description()) && keymap.get_key_label(command).is_some(),
            "{command:?}"
        );
    }
}

#[test]
fn ascii_monochrome_mode_emits_no_unicode_or_color() {
    for keys in ["", "2", "3", "3⏎++", "?", "2i9"] {
        let mut buffer = TuiHarness::new(&DEMO_ASSESSMENT, 120, 40).press_keys(keys).render_frame();
        let question_mark_count = format_buffer(&buffer).matches('?').count();
        DisplayOptions {
            theme: Theme::load_theme(&"monochrome".to_string().into()).unwrap(),
            is_ascii_only: true,
            ..DisplayOptions::default()
        }
        .apply_to_buffer(&mut buffer);
        assert!(buffer.content.iter().all(|cell| cell.symbol().is_ascii() && cell.fg == Color::Reset));
        assert_eq!(
            format_buffer(&buffer).matches('?').count(),
            question_mark_count,
            "a glyph has no ASCII form after `{keys}`"
        );
    }
}

#[test]
fn running_step_bar_grows_and_long_durations_include_days() {
    let mut database = TestDatabase::new(TestBackend::Sqlite, &[STEP_TABLE]);
    database.insert_step(1, "Growing", "Load", 10, None);
    database.insert_step(1, "Short", "Load", 23 * HOUR, None);
    database.insert_step(1, "Long", "Load", 42 * HOUR + 30 * MINUTE, None);
    let render_screen = |elapsed_seconds, keys| {
        TuiHarness::new(
            &assess_at_time(
                &database.load_settings(),
                database.clock.now + chrono::TimeDelta::seconds(elapsed_seconds),
            ),
            100,
            24,
        )
        .press_keys(keys)
        .render_text()
    };
    let measure_bar_width = |elapsed_seconds| render_screen(elapsed_seconds, "3/growing⏎⏎").matches('█').count();
    assert!(0 < measure_bar_width(0) && measure_bar_width(0) < measure_bar_width(20));
    let sorted_screen = render_screen(0, "3sss");
    assert!(
        sorted_screen.contains("sorted by duration")
            && sorted_screen.find("1d 18h30m").unwrap() < sorted_screen.find("23h00m").unwrap()
    );
}

#[test]
fn untrusted_text_is_sanitized_aligned_and_fully_displayed() {
    const TEXT_WITH_CONTROL_CHARACTERS: &str = "名前\u{1b}[2J\u{9b}31m👩‍👩‍👧❤️\r\n\tこんにちは\u{202e}";
    let mut database = TestDatabase::new(TestBackend::Sqlite, &[LOADER_TABLE, PACKAGE_TABLE, ERROR_TABLE]);
    database.insert_loader(1, TEXT_WITH_CONTROL_CHARACTERS, 30 * DAY, 7);
    database.insert_package_log_row(1, TEXT_WITH_CONTROL_CHARACTERS, TEXT_WITH_CONTROL_CHARACTERS, [0, 0, 0], 900, 800);
    database.insert_error(
        1,
        Some(TEXT_WITH_CONTROL_CHARACTERS),
        Some(TEXT_WITH_CONTROL_CHARACTERS),
        Some(&format!("{} END", [TEXT_WITH_CONTROL_CHARACTERS; 40].join(" 漢"))),
        850,
    );
    let assessment = assess_at_time(&database.load_settings(), database.clock.now);
    for width in (20..=200).step_by(9) {
        for keys in ["", "2", "2⏎", "3", "3⏎", "4", "2i"] {
            let screen_text = TuiHarness::new(&assessment, width, 24).press_keys(keys).render_text();
            assert!(!screen_text.contains(['\u{1b}', '\u{9b}', '\t', '\r', '\u{202e}']), "{screen_text}");
            for line in screen_text.lines().filter(|line| line.starts_with(['│', '╭', '╰'])) {
                assert!(
                    measure_width(line) == usize::from(width) && line.ends_with(['│', '┃', '╮', '╯']),
                    "at width {width}:\n{screen_text}"
                );
            }
        }
        let detail_screen = TuiHarness::new(&assessment, width, 400).press_keys("4⏎").render_text();
        assert!(
            detail_screen.matches('漢').count() == 39 && detail_screen.contains("END"),
            "at width {width}:\n{detail_screen}"
        );
    }
}

#[test]
fn outage_shows_single_row_above_dimmed_problems() {
    let assessment = build_demo_assessment(60);
    let mut snapshot = assessment.snapshot.clone();
    for source in &mut snapshot.sources {
        (source.state, source.error) = (SourceState::Unreachable, Some("it was reset".into()));
    }
    let buffer =
        TuiHarness::new(&assess_snapshot(snapshot, &assessment.settings, assessment.clock.now).into(), 100, 30)
            .render_frame();
    let screen_text = format_buffer(&buffer);
    let is_dimmed = |search_text| {
        let line_index = screen_text.lines().position(|line| line.contains(search_text)).unwrap();
        buffer[(2, line_index as u16)].modifier.contains(ratatui::style::Modifier::DIM)
    };
    assert_eq!(
        screen_text.matches("│▸✗ source").count() + screen_text.matches("│ ✗ source").count(),
        1,
        "{screen_text}"
    );
    assert!(!is_dimmed("5 sources") && is_dimmed("✗ failed"));
}
