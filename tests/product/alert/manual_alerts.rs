//! Tests alerts that an operator sends manually.

use std::sync::Arc;

use crate::support::{
    DAY, ERROR_TABLE, HOUR, LOADER_TABLE, MAIL_CONFIG, MockSmtpServer, PACKAGE_TABLE, PtyProcess, TestBackend,
    TestDatabase, format_fields, summarize_mails,
};

fn create_database_and_smtp_server(
    loader_name: &str,
    owners: &str,
    url_options: &str,
) -> (TestDatabase, Arc<MockSmtpServer>) {
    let (mut database, (smtp_server, smtp_address)) = (
        TestDatabase::new(TestBackend::Sqlite, &[LOADER_TABLE, PACKAGE_TABLE, ERROR_TABLE]),
        MockSmtpServer::start_server(),
    );
    database.write_config("", &format!("[mail]\nurl = 'smtp://{smtp_address}{url_options}'\nfrom = 'etltop@example.com'\nfallback_to = ['dba@example.com']"));
    database.insert_loader(1, loader_name, 30 * DAY + HOUR, 7);
    database.set_owners(loader_name, owners);
    (database, smtp_server)
}

#[test]
fn alert_includes_lateness_max_interval_and_last_error_in_text_and_html() {
    let (mut database, smtp_server) =
        create_database_and_smtp_server("Prices", "ana@example.com; Bo <bo@example.com>", "");
    database.insert_package_log_row(1, "Prices", "p.csv", [0, 0, 0], 30 * DAY, 30 * DAY - 60);
    database.insert_error(1, None, Some("p.csv"), Some("the share is gone"), 30 * DAY - 30);
    database.run_cli(&["alert", "prices", "--dry-run"]).assert_exit(0, "ana@example.com, bo@example.com");
    database
        .run_cli(&["alert", "prices", "--yes", "--reason", "please call the vendor"])
        .assert_exit(0, "accepted the mail");

    let [mail] = &smtp_server.take_mails()[..] else { panic!("expected exactly 1 mail") };
    assert_eq!(mail.recipients, ["ana@example.com", "bo@example.com"]);
    assert_eq!(mail.subject, "[etltop] Prices: failed and overdue, 23d past its max interval (shop)");
    for body in [&mail.text_body, &mail.html_body] {
        for expected_text in ["23d 1h00m", "7 days", "the share is gone", "please call the vendor"] {
            assert!(body.contains(expected_text), "`{expected_text}` not found in {body}");
        }
    }
}

#[test]
fn loader_name_is_escaped_in_headers_and_html() {
    let (database, smtp_server) =
        create_database_and_smtp_server("<img src=x> Größe\r\nBcc: spy@example.com", "ana@example.com", "");
    database.run_cli(&["alert", "id:1", "--yes"]).assert_exit(0, "done");
    let mail = smtp_server.take_mails().remove(0);
    assert_eq!(mail.recipients, ["ana@example.com"]);
    assert!(mail.subject.contains("<img src=x> Größe Bcc: spy@example.com"));
    assert!(!mail.html_body.contains("<img") && mail.text_body.contains("etltop ack id:1"));
}

#[test]
fn invalid_address_is_skipped_and_empty_owners_use_fallback() {
    for (owners, expected_text, expected_recipient) in [
        ("gone@example.com; ana@example.com", "but not for gone@example.com", "ana@example.com"),
        ("ask Bob; ana@example.com", "`ask Bob` is not a mail address", "ana@example.com"),
        ("", "goes to `fallback_to`", "dba@example.com"),
    ] {
        let (database, smtp_server) = create_database_and_smtp_server("A", owners, "");
        database.run_cli(&["alert", "A", "--yes"]).assert_exit(0, expected_text);
        assert_eq!(
            smtp_server.take_mails().into_iter().flat_map(|mail| mail.recipients).collect::<Vec<_>>(),
            [expected_recipient]
        );
    }
}

#[test]
fn rejected_mail_is_journaled_as_failure() {
    for (owners, url_options) in [("gone@example.com", ""), ("ana@example.com", "?tls=required")] {
        let (database, smtp_server) = create_database_and_smtp_server("A", owners, url_options);
        database.run_cli(&["alert", "A", "--yes"]).assert_exit(1, "did not accept the mail");
        assert_eq!(
            format_fields(&database.run_cli_json(&["journal"])["entries"], &["action", "outcome"]),
            ["alert failed"]
        );
        assert_eq!(smtp_server.count_mails(), 0);
    }
}

#[test]
fn command_in_mail_is_shell_quoted() {
    for loader_name in ["-rf $(touch x); `y` O'Brien", "Prices EU"] {
        let (database, smtp_server) = create_database_and_smtp_server(loader_name, "", "");
        database.run_cli(&["alert", "id:1", "--yes"]).assert_exit(0, "done");
        let mail_text = smtp_server.take_mails().remove(0).text_body;
        let tokens = shlex::split(mail_text.lines().find(|line| line.contains("etltop ack")).unwrap()).unwrap();
        let arguments: Vec<_> = tokens.iter().map(String::as_str).collect();
        database
            .run_cli(&[&["ack", "--yes"], &arguments[2..]].concat())
            .assert_exit(0, &format!("ack {loader_name} on"));
    }
}

#[test]
fn marked_rows_are_sent_as_digest_to_owners_or_explicit_recipient() {
    let (mut database, smtp_server) = create_database_and_smtp_server("Z", "", "");
    database.insert_overdue_loaders(5);
    let mut console = PtyProcess::spawn_command(&database.build_command(&[]), 100, 30);
    console
        .wait_for_text("● live")
        .send_keys("/feed\r*a\tvendor outage\r")
        .wait_for_text("3 planned")
        .confirm_dialog()
        .wait_for_text("3 of 3 done");
    let mails = smtp_server.take_mails();
    assert_eq!(
        summarize_mails(&mails),
        [
            "ana: 2 overdue: Feed 000, Feed 003",
            "bo: 1 overdue, 1 overdue and data fault: Feed 001, Feed 004",
            "cy: Feed 002: overdue"
        ]
    );
    assert!(mails.iter().all(|mail| mail.html_body.contains("vendor outage")));
    console.send_keys("a").wait_for_text("Notified     ana@example.com at");

    database
        .run_cli(&["alert", "--match", "*", "--to", "boss", "--yes"])
        .assert_exit(2, "`boss` is not a mail address");
    database.run_cli(&["alert", "--match", "*", "--to", "boss@example.com", "--yes"]).assert_exit(0, "1 of 1 done");
    assert_eq!(
        summarize_mails(&smtp_server.take_mails()),
        ["boss: 4 overdue, 2 overdue and data fault: Feed 000, Feed 001 and 4 more"]
    );
    assert_eq!(
        format_fields(&database.run_cli_json(&["journal", "--loader", "Feed 003"])["entries"], &["subject"]),
        ["6 loaders", "2 loaders"]
    );
}

#[test]
fn mail_includes_retrigger_command_only_if_rule_matches() {
    let mut database = TestDatabase::new(TestBackend::Sqlite, &[LOADER_TABLE]);
    database.write_config("", &format!("{MAIL_CONFIG}[[retrigger]]\nmatch = 'A'\ncommand = ['true']"));
    for (loader_id, loader_name, should_offer_retrigger) in [(1, "A", true), (2, "B", false)] {
        database.insert_loader(loader_id, loader_name, 30 * DAY, 7);
        database.run_cli(&["alert", loader_name, "--yes"]).assert_exit(0, "done");
        assert_eq!(database.take_mails()[0].text_body.contains("etltop retrigger"), should_offer_retrigger);
    }
}

#[test]
fn rejected_address_is_not_recorded_as_notified() {
    let (database, _smtp_server) = create_database_and_smtp_server("A", "gone@example.com; ana@example.com", "");
    database.run_cli(&["alert", "A", "--yes"]).assert_exit(0, "but not for gone@example.com");
    let output = database.run_cli(&["alert", "A", "--dry-run"]);
    let notified_line = output.stdout.lines().find(|line| line.contains("Notified")).unwrap();
    assert!(notified_line.contains("ana@example.com at") && !notified_line.contains("gone"), "{notified_line}");
}

#[test]
fn subject_is_the_reason_if_no_problem_is_detected() {
    let (mut database, smtp_server) = create_database_and_smtp_server("Prices", "ana@example.com", "");
    database.set_last_load("Prices", 0);
    database.run_cli(&["alert", "Prices", "--yes", "--reason", "wrong currency\nsince Monday"]).assert_exit(0, "done");
    assert_eq!(summarize_mails(&smtp_server.take_mails()), ["ana: Prices: wrong currency since Monday"]);
}
