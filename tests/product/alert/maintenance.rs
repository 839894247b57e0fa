//! Tests maintenance windows that an operator declares, and those in the config.

use std::net::TcpListener;
use std::sync::atomic::AtomicBool;

use chrono::TimeDelta;
use etltop::alert::AlertWatcher;
use etltop::domain::{Clock, Time};

use super::pager::{create_database_and_pager, run_pager_cycle};
use crate::support::{
    DAY, HOUR, MAIL_CONFIG, MINUTE, PtyProcess, TestDatabase, build_clock_connector, format_fields, summarize_mails,
};

fn move_database(database: &TestDatabase, old_name: &str, new_name: &str) {
    std::fs::rename(database.get_path(old_name), database.get_path(new_name)).unwrap();
}

#[test]
fn window_covers_unreadable_server_and_what_is_still_broken_is_alerted_once() {
    let (mut database, pager) = create_database_and_pager(1, "");
    let config_path = database.get_path("etltop/config.toml");
    std::fs::write(
        &config_path,
        std::fs::read_to_string(&config_path).unwrap().replace("name = 'shop'", "name = 'shop'\ngrace = '1m'"),
    )
    .unwrap();
    database.insert_loader(5, "Delayed", DAY - HOUR, 1);
    database.insert_loader(6, "Caught up", DAY - HOUR, 1);
    database.run_cli(&["maintenance", "2h", "--yes", "--reason", "CU 17"]).assert_exit(0, "done");
    database.run_cli(&["status"]).assert_exit(0, "no alerts: maintenance until").assert_exit(0, "CU 17");
    assert_eq!(
        format_fields(&database.run_cli_json(&["journal"])["entries"], &["action", "reason"]),
        ["maintenance CU 17"]
    );
    move_database(&database, "shop.db", "moved.db");
    assert_eq!(database.run_cli(&["watch", "--once"]).assert_exit(0, "").stderr, "");
    database.run_cli(&["status"]).assert_exit(3, "cannot open");
    move_database(&database, "moved.db", "shop.db");
    assert_eq!(database.send_alerts_at(2 * HOUR - MINUTE), [""; 0]);
    assert_eq!(pager.take_requests("/pager"), []);
    assert_eq!(database.send_alerts_at(2 * HOUR + MINUTE), ["ana: Feed 000: overdue"]);
    database.set_last_load("Caught up", -2 * HOUR);
    assert_eq!(database.send_alerts_at(3 * HOUR - MINUTE), [""; 0]);
    assert_eq!(database.send_alerts_at(3 * HOUR + MINUTE), ["owner: Delayed: overdue"]);
    assert_eq!(database.send_alerts_at(4 * HOUR), [""; 0]);
}

#[test]
fn window_must_end_and_can_be_ended_early() {
    let (database, _) = create_database_and_pager(1, "");
    for (period, expected_error) in [
        ("8d", "at most 7 days"),
        ("sat,sun", "[[maintenance]]"),
        ("soon", "enter a duration"),
        ("0h", "in the future"),
    ] {
        database.run_cli(&["maintenance", period, "--yes"]).assert_exit(2, expected_error);
    }
    database.run_cli(&["maintenance", "end", "--yes"]).assert_exit(0, "not in maintenance");
    for (rule_toml, expected_error) in [
        ("window = 'mon-sun'", "must end"),
        ("cron = '0 * * * *'\nduration = '1h'", "must end"),
        ("window = 'sat,sun'\n[[maintenance]]\nwindow = 'mon-fri'", "must end"),
        ("window = '2h'", "not a weekly window"),
        ("cron = '0 2 * * *'", "both `cron` and `duration`"),
    ] {
        database.write_config("", &format!("[[maintenance]]\n{rule_toml}"));
        database.run_cli(&["status"]).assert_exit(3, expected_error);
    }
    let [start_text, end_text] = [-1, 1].map(|hours| (database.clock.now + TimeDelta::hours(hours)).format("%H:%M"));
    database.write_config("timezone = 'UTC'", &format!("[[maintenance]]\nwindow = '{start_text}-{end_text}'"));
    database.run_cli(&["status"]).assert_exit(0, "maintenance until");
    database.run_cli(&["maintenance", "end", "--yes"]).assert_exit(0, "done");
    database.run_cli(&["status"]).assert_exit(2, "CRITICAL");
    database.run_cli(&["status", "--at", "24h"]).assert_exit(0, "maintenance until");
}

#[test]
fn recurring_window_follows_the_server_zone_and_keeps_the_heartbeat() {
    let (database, _) = create_database_and_pager(1, "");
    database.write_config("", &format!("{MAIL_CONFIG}[[maintenance]]\ncron = '0 2 * * WED#2'\nduration = '2h'"));
    let (settings, stop_flag) = (database.load_settings(), AtomicBool::new(false));
    let run_cycle = |utc_text: &str| {
        let clock = Clock { now: utc_text.parse::<Time>().unwrap(), zone: "Asia/Tokyo".parse().unwrap() };
        let mut watcher = AlertWatcher::new(
            &settings,
            &build_clock_connector(&settings, move |_| clock, None),
            true,
            &stop_flag,
            &|_| {},
        );
        assert!(watcher.run_cycle().unwrap().unwrap().is_healthy);
        summarize_mails(&database.take_mails()).len()
    };
    assert_eq!(["2099-03-10T17:00:00Z", "2099-03-10T18:59:00Z", "2099-03-10T19:00:00Z"].map(run_cycle), [0, 0, 1]);
    move_database(&database, "shop.db", "moved.db");
    assert!(database.run_cli_json(&["status"])["at"].as_str().unwrap().ends_with("+09:00"));
}

#[test]
fn console_starts_and_ends_window() {
    let (database, _) = create_database_and_pager(1, "");
    let mut console = PtyProcess::spawn_command(&database.build_command(&[]), 80, 24);
    console
        .wait_until_live()
        .send_keys("B2h\r")
        .confirm_dialog()
        .wait_for_text("MAINTENANCE")
        .wait_for_text("no alerts: maintenance until");
    console.send_keys("B\r").confirm_dialog().wait_for_removal("MAINTENANCE");
}

#[test]
fn problem_from_before_declared_window_is_alerted_again_after_it() {
    let (database, pager) = create_database_and_pager(1, "");
    database.send_alerts_at(-MINUTE);
    database.run_cli(&["maintenance", "1h", "--yes"]).assert_exit(0, "done");
    assert_eq!(run_pager_cycle(&database, &pager, 10 * MINUTE, &["event_action"]), ["trigger", "acknowledge"]);
    assert_eq!(database.send_alerts_at(2 * HOUR), ["ana: Reminder: Feed 000: overdue"]);
    assert_eq!(run_pager_cycle(&database, &pager, 3 * HOUR, &["event_action"]), ["resolve", "trigger"]);
    assert!(database.take_mails().is_empty());
}

#[test]
fn recurring_window_neither_restarts_escalation_nor_repeats_alerts() {
    let (database, _) = create_database_and_pager(1, "");
    let rules = "[[alert]]\nescalate_after = '90m'\nescalate_to = 'lead@example.com'\n[[maintenance]]\ncron = '0 * * * *'\nduration = '25m'";
    database.write_config("timezone = 'UTC'", &format!("{MAIL_CONFIG}{rules}"));
    let mails = Vec::from_iter((0..12).flat_map(|index| database.send_alerts_at(index * 20 * MINUTE)));
    assert_eq!(mails, ["ana: Feed 000: overdue", "lead: Escalated: Feed 000: overdue"]);
}

#[test]
fn window_can_be_declared_while_password_command_fails() {
    let (database, _) = create_database_and_pager(0, "");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let server_toml = format!(
        "[[server]]\nname = 'edw'\nurl = 'sqlserver://etl@{}/EDW'\npassword_command = ['false']",
        listener.local_addr().unwrap()
    );
    database.write_config("", &format!("{MAIL_CONFIG}{server_toml}"));
    database.run_cli(&["maintenance", "1h", "--yes", "--server", "edw"]).assert_exit(0, "done");
    database.run_cli(&["watch", "--once", "--server", "edw"]).assert_exit(0, "");
    assert!(database.take_mails().is_empty());
}
