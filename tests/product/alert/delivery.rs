//! Tests the outbox with a failing SMTP server and a killed watcher process.

use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use crate::support::{
    DAY, HOUR, LOADER_TABLE, MAIL_CONFIG, MINUTE, MockSmtpServer, PtyProcess, ReceivedMail, TestBackend, TestDatabase,
    summarize_mails, wait_until,
};

pub fn create_database_and_smtp_server(
    overdue_loader_count: i64,
    config_sections: &str,
) -> (TestDatabase, Arc<MockSmtpServer>) {
    let (mut database, (smtp_server, smtp_address)) =
        (TestDatabase::new(TestBackend::Sqlite, &[LOADER_TABLE]), MockSmtpServer::start_server());
    database
        .write_config("", &(MAIL_CONFIG.replace("file:../mail", &format!("smtp://{smtp_address}")) + config_sections));
    database.insert_overdue_loaders(overdue_loader_count);
    (database, smtp_server)
}

#[test]
fn smtp_outage_neither_loses_nor_duplicates_messages() {
    let (mut database, smtp_server) = create_database_and_smtp_server(2, "[watch]\nremind_every = '10m'");
    smtp_server.error_code.store(421, SeqCst);
    for cycle_index in 0..120 {
        if cycle_index == 60 {
            database.set_last_load("Feed 000", 0);
        }
        assert!(database.run_cycle_at(cycle_index * 30)[0].contains("not delivered yet"));
    }
    assert!(
        (10..25).contains(&smtp_server.connection_count.load(SeqCst)),
        "{:?} attempts",
        smtp_server.connection_count
    );
    database.run_cli(&["status"]).assert_exit(2, "3 messages for ana@example.com, BO@example.com: 127.0.0.1");
    smtp_server.error_code.store(0, SeqCst);
    assert_eq!(database.run_cycle_at(HOUR + 5 * MINUTE), [""; 0]);
    let mail_summaries: Vec<_> = smtp_server.take_mails().iter().map(ReceivedMail::format_summary).collect();
    assert_eq!(mail_summaries, ["ana: Feed 000: overdue", "bo: Feed 001: overdue", "ana: Feed 000: recovered"]);
    assert_eq!(database.list_problems(), ["overdue Feed 001"]);
}

#[test]
fn killed_watcher_resends_only_in_flight_message() {
    let (database, smtp_server) = create_database_and_smtp_server(400, "");
    smtp_server.remaining_reply_count.store(1, SeqCst);
    let mut watcher = database.build_command(&["watch"]).stdout(Stdio::null()).spawn().unwrap();
    wait_until("the SMTP server to receive the second digest", || smtp_server.count_mails() == 2);
    watcher.kill().unwrap();
    watcher.wait().unwrap();
    smtp_server.remaining_reply_count.store(usize::MAX, SeqCst);
    database.run_cli(&["watch", "--once"]).assert_exit(0, "sent to cy");
    let mails = smtp_server.take_mails();
    assert_eq!(mails.iter().map(|mail| &mail.recipients[0][..2]).collect::<Vec<_>>(), ["an", "BO", "BO", "cy"]);
    assert!(mails[1].message_id == mails[2].message_id && mails[0].message_id != mails[1].message_id);
}

#[test]
fn watchers_sharing_state_directory_send_once() {
    let (database, smtp_server) = create_database_and_smtp_server(30, "");
    let watchers: Vec<_> =
        (0..4).map(|_| database.build_command(&["watch", "--once"]).stdout(Stdio::null()).spawn().unwrap()).collect();
    assert!(watchers.into_iter().all(|mut watcher| watcher.wait().unwrap().success()));
    assert_eq!(smtp_server.count_mails(), 3);
}

#[test]
fn unresponsive_smtp_server_times_out_and_is_retried() {
    let (database, smtp_server) = create_database_and_smtp_server(3, "[watch]\nsend_timeout = '1s'");
    smtp_server.is_silent.store(true, SeqCst);
    database
        .run_cli(&["watch", "--once"])
        .assert_exit(1, "did not finish in 1s")
        .assert_exit(1, "3 messages not delivered yet");
    smtp_server.is_silent.store(false, SeqCst);
    wait_until("`watch --once` to deliver all messages", || database.run_cli(&["watch", "--once"]).exit_code == 0);
    let mut mail_summaries = summarize_mails(&smtp_server.take_mails());
    mail_summaries.dedup();
    assert_eq!(mail_summaries.len(), 3);
}

#[test]
fn rejected_address_uses_fallback_without_blocking_other_recipients() {
    let (mut database, smtp_server) = create_database_and_smtp_server(3, "");
    database.set_owners("Feed 000", "gone@example.com");
    database.set_owners("Feed 001", "gone@example.com; zed@example.com");
    database.run_cli(&["watch", "--once"]).assert_exit(1, "failing to gone@example.com");
    database.run_cli(&["watch", "--once"]).assert_exit(1, "1 message not delivered yet");
    assert_eq!(
        summarize_mails(&smtp_server.take_mails()),
        ["cy: Feed 002: overdue", "dba: 1 overdue, 1 undelivered: Feed 000, Alert delivery", "zed: Feed 001: overdue"]
    );
    assert!(database.list_problems().contains(&"undelivered Alert delivery".into()));
}

#[test]
fn mute_defers_unsent_alert_until_expiry() {
    let (database, smtp_server) = create_database_and_smtp_server(1, "");
    smtp_server.error_code.store(421, SeqCst);
    database.run_cycle_at(0);
    database.run_cli(&["mute", "Feed 000", "2h", "--yes"]).assert_exit(0, "done");
    smtp_server.error_code.store(0, SeqCst);
    assert!(database.run_cycle_at(HOUR).is_empty() && smtp_server.count_mails() == 0);
    database.run_cycle_at(3 * HOUR);
    assert_eq!(summarize_mails(&smtp_server.take_mails()), ["ana: Feed 000: overdue"]);
}

#[test]
fn open_incidents_are_sent_after_long_smtp_outage() {
    let (database, smtp_server) = create_database_and_smtp_server(1, "[watch]\nremind_every = 'never'");
    smtp_server.error_code.store(421, SeqCst);
    (0..9).for_each(|day_index| _ = database.run_cycle_at(day_index * DAY));
    smtp_server.error_code.store(0, SeqCst);
    (0..2).for_each(|cycle_index| _ = database.run_cycle_at(9 * DAY + cycle_index * MINUTE));
    assert_eq!(summarize_mails(&smtp_server.take_mails()), ["ana: Feed 000: overdue"]);
}

#[test]
fn reminder_interval_starts_at_delivery() {
    let (database, smtp_server) = create_database_and_smtp_server(1, "");
    smtp_server.error_code.store(421, SeqCst);
    database.run_cycle_at(0);
    smtp_server.error_code.store(0, SeqCst);
    for elapsed_seconds in [2 * DAY, 2 * DAY + MINUTE, 3 * DAY - MINUTE] {
        database.run_cycle_at(elapsed_seconds);
    }
    assert_eq!(summarize_mails(&smtp_server.take_mails()), ["ana: Feed 000: overdue"]);
    database.run_cycle_at(3 * DAY + MINUTE);
    assert_eq!(summarize_mails(&smtp_server.take_mails()), ["ana: Reminder: Feed 000: overdue"]);
}

#[test]
fn version_1_state_file_migration_preserves_journal() {
    let (database, smtp_server) = create_database_and_smtp_server(2, "");
    database.run_cli(&["mute", "Feed 000", "2h", "--yes"]).assert_exit(0, "done");
    let state_connection = rusqlite::Connection::open(database.get_path("etltop/state.db")).unwrap();
    state_connection.execute_batch("DROP TABLE notes; DROP TABLE kept_runs; PRAGMA user_version = 1").unwrap();
    database.run_cli(&["watch", "--once"]).assert_exit(0, "sent");
    assert_eq!(summarize_mails(&smtp_server.take_mails()), ["bo: Feed 001: overdue"]);
}

#[test]
fn mute_removes_loader_from_unsent_digest() {
    let (database, smtp_server) = create_database_and_smtp_server(4, "");
    smtp_server.error_code.store(421, SeqCst);
    database.run_cycle_at(0);
    database.run_cli(&["mute", "Feed 000", "2h", "--yes"]).assert_exit(0, "done");
    smtp_server.error_code.store(0, SeqCst);
    database.run_cycle_at(HOUR);
    let expected_summaries = ["ana: Feed 003: overdue", "bo: Feed 001: overdue", "cy: Feed 002: overdue"];
    assert_eq!(summarize_mails(&smtp_server.take_mails()), expected_summaries);
    database.run_cycle_at(3 * HOUR);
    assert_eq!(summarize_mails(&smtp_server.take_mails()), ["ana: Feed 000: overdue"]);
}

#[test]
fn watcher_without_leader_lock_exits_with_error() {
    let (database, smtp_server) = create_database_and_smtp_server(1, "");
    smtp_server.remaining_reply_count.store(0, SeqCst);
    let mut first_watcher = PtyProcess::spawn_command(&database.build_command(&["watch", "--once"]), 120, 24);
    wait_until("the SMTP server to receive the first watcher's mail", || smtp_server.count_mails() == 1);
    let mut second_watcher = PtyProcess::spawn_command(&database.build_command(&["watch", "--once"]), 120, 24);
    second_watcher.wait_for_text("waiting for another watcher").send_signal(rustix::process::Signal::TERM);
    assert_eq!(second_watcher.wait_for_text("no messages were sent").wait_for_exit().code(), Some(3));
    smtp_server.remaining_reply_count.store(usize::MAX, SeqCst);
    assert!(first_watcher.wait_for_exit().success());
}

#[test]
fn mute_removes_loader_from_unsent_digest_with_recovery() {
    let (mut database, smtp_server) = create_database_and_smtp_server(7, "");
    database.set_last_load("Feed 003", 0);
    database.run_cycle_at(0);
    smtp_server.take_mails();
    smtp_server.error_code.store(421, SeqCst);
    database.set_last_load("Feed 000", 0);
    database.set_last_load("Feed 003", 30 * DAY);
    database.run_cycle_at(MINUTE);
    database.run_cli(&["mute", "Feed 003", "2h", "--yes"]).assert_exit(0, "done");
    smtp_server.error_code.store(0, SeqCst);
    database.run_cycle_at(HOUR);
    assert_eq!(summarize_mails(&smtp_server.take_mails()), ["ana: Feed 000: recovered"]);
    database.run_cycle_at(3 * HOUR);
    assert_eq!(summarize_mails(&smtp_server.take_mails()), ["ana: Feed 003: overdue"]);
}

#[test]
fn end_of_long_outage_brings_no_flood() {
    let (mut database, smtp_server) = create_database_and_smtp_server(0, "");
    smtp_server.error_code.store(421, SeqCst);
    for loader_id in 0..30 {
        database.insert_loader(loader_id, &format!("Feed {loader_id}"), 30 * DAY, 7);
        database.run_cycle_at(loader_id * 10 * MINUTE);
    }
    smtp_server.error_code.store(0, SeqCst);
    database.run_cycle_at(6 * HOUR);
    let mails = smtp_server.take_mails();
    assert!(mails.len() == 4 && mails[3].subject.contains("27 overdue"), "{:?}", summarize_mails(&mails));
}
