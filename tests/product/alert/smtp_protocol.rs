//! Tests what etltop sends to an SMTP relay, and how it classifies the replies.

use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use etltop::alert::AlertWatcher;

use super::delivery::create_database_and_smtp_server;
use crate::support::{
    DAY, LOADER_TABLE, MAIL_CONFIG, MINUTE, MockSmtpServer, ReceivedMail, TestBackend, TestDatabase,
    generate_tls_config, summarize_mails, wait_until,
};

fn create_database_with_login(mail_toml: &str) -> (TestDatabase, Arc<MockSmtpServer>) {
    let mut database = TestDatabase::new(TestBackend::Sqlite, &[LOADER_TABLE]);
    let (smtp_server, address) =
        MockSmtpServer::start_with_tls(Some(generate_tls_config(database.directory.path(), &[])));
    let mail_config = MAIL_CONFIG.replace("file:../mail", &format!("smtps://etl@localhost:{}", address.port()));
    database.write_config("", &format!("{mail_config}ca_file = '../ca.pem'\n{mail_toml}"));
    database.insert_overdue_loaders(3);
    (database, smtp_server)
}

#[test]
fn deferred_recipient_blocks_no_other_mail_and_falls_back() {
    let (mut database, smtp_server) = create_database_and_smtp_server(2, "");
    database.set_owners("Feed 000", "alan@example.com");
    database.set_owners("Feed 001", "later@example.com; zed@example.com");
    database.run_cycle_at(0);
    assert_eq!(summarize_mails(&smtp_server.take_mails()), ["alan: Feed 000: overdue", "zed: Feed 001: overdue"]);
    database.set_owners("Feed 001", "later@example.com");
    database.run_cycle_at(10 * MINUTE);
    assert_eq!(smtp_server.count_mails(), 0);
    database.run_cycle_at(16 * MINUTE);
    assert_eq!(summarize_mails(&smtp_server.take_mails()), ["dba: 1 overdue, 1 undelivered: Feed 001, Alert delivery"]);
}

#[test]
fn token_command_logs_in_with_xoauth2() {
    let (database, smtp_server) =
        create_database_with_login("token_command = ['echo', 'T0KEN']\nhello_name = 'etl01.example.com'");
    database.run_cli(&["watch", "--once"]).assert_exit(0, "sent to cy");
    // The Base64 encoding of `user=etl\x01auth=Bearer T0KEN\x01\x01`.
    assert_eq!(smtp_server.list_commands("AUTH"), ["AUTH XOAUTH2 dXNlcj1ldGwBYXV0aD1CZWFyZXIgVDBLRU4BAQ=="; 3]);
    assert_eq!(smtp_server.list_commands("EHLO"), ["EHLO etl01.example.com"; 3]);
}

#[test]
fn rejected_login_is_attempted_once_for_all_mails() {
    let (database, smtp_server) = create_database_with_login("password_command = ['echo', 'hunter2']");
    smtp_server.error_code.store(550, SeqCst);
    database.run_cli(&["watch", "--once"]).assert_exit(1, "3 messages not delivered yet");
    assert_eq!(smtp_server.list_commands("AUTH PLAIN").len(), 1);
}

#[test]
fn hello_name_is_qualified_and_recipient_keeps_its_case() {
    let (mut database, smtp_server) = create_database_and_smtp_server(2, "");
    database.set_owners("Feed 000", "Ana.Lee@Example.com");
    database.set_owners("Feed 001", "Ana.Lee@example.com; ana.lee@example.com");
    database.run_cycle_at(0);
    assert_eq!(smtp_server.list_commands("RCPT"), ["RCPT TO:<Ana.Lee@example.com>"]);
    assert!(smtp_server.list_commands("EHLO")[0].contains('.'));
    database.set_owners("Feed 000", "ana.lee@example.com");
    database.run_cycle_at(MINUTE);
    assert_eq!(smtp_server.count_mails(), 1);
}

#[test]
fn late_reply_to_body_causes_no_duplicate_and_blocks_no_other_mail() {
    let (database, smtp_server) = create_database_and_smtp_server(2, "[watch]\nsend_timeout = '3s'");
    smtp_server.remaining_reply_count.store(0, SeqCst);
    let (settings, stop_flag) = (database.load_settings(), AtomicBool::new(false));
    let mut watcher =
        AlertWatcher::new(&settings, &etltop::db::build_connector(&settings.address), false, &stop_flag, &|_| {});
    let mut count_warnings = || watcher.run_cycle().unwrap().unwrap().warnings.len();
    assert_eq!([count_warnings(), count_warnings(), smtp_server.count_mails()], [1, 1, 2]);
    smtp_server.remaining_reply_count.store(usize::MAX, SeqCst);
    wait_until("the watcher to record both replies", || count_warnings() == 0);
    assert_eq!(smtp_server.count_mails(), 2);
}

#[test]
fn single_cycle_waits_for_late_reply_to_body() {
    let (database, smtp_server) = create_database_and_smtp_server(2, "[watch]\nsend_timeout = '3s'");
    smtp_server.remaining_reply_count.store(0, SeqCst);
    let mut watcher = database.build_command(&["watch", "--once"]).stdout(Stdio::null()).spawn().unwrap();
    wait_until("the second mail", || smtp_server.count_mails() == 2);
    smtp_server.remaining_reply_count.store(usize::MAX, SeqCst);
    assert!(watcher.wait().unwrap().success());
    assert_eq!(smtp_server.count_mails(), 2);
}

#[test]
fn reminder_and_recovery_reply_to_first_mail_and_name_the_operator() {
    let (mut database, smtp_server) =
        create_database_and_smtp_server(1, "[[retrigger]]\nmatch = '*'\ncommand = ['true']");
    database.run_cycle_at(-2 * DAY);
    database.run_cycle_at(-MINUTE);
    database.run_cli(&["retrigger", "Feed 000", "--yes", "--wait", "--reason", "share is back"]);
    database.set_last_load("Feed 000", 0);
    database.run_cycle_at(5 * MINUTE);
    let [alert, reminder, recovery]: [ReceivedMail; 3] = smtp_server.take_mails().try_into().unwrap();
    assert!(!alert.raw_message.contains("In-Reply-To"));
    for header_name in ["In-Reply-To", "References"] {
        let header = format!("{header_name}: <{}>", alert.message_id);
        assert!(reminder.raw_message.contains(&header) && recovery.raw_message.contains(&header), "{header}");
    }
    let operator_text = format!("retrigger by {}", etltop::config::get_operator_identity()[0]);
    assert!(
        recovery.text_body.contains(&operator_text) && recovery.text_body.contains("share is back"),
        "{}",
        recovery.text_body
    );
}
