//! Tests watchers on a TDS server: shared state, server outages and delivery through Database Mail.

use super::watcher::{NO_MAILS, create_database};
use crate::actions::FakeJobServer;
use crate::store::{build_other_operator_command, install_state_schema};
use crate::support::{
    CommandOutput, DAY, FaultProxy, HOUR, LOADER_TABLE, MAIL_CONFIG, NetworkFault, TestBackend, TestDatabase,
    summarize_mails,
};

crate::declare_test_cases![
    two_watchers_share_outbox_without_duplicates,
    server_outage_sends_alert,
    maintenance_by_another_operator_covers_server_outage,
    escalation_is_sent_once_among_watchers,
    fake_database_mail_is_polled_until_sent
];

fn two_watchers_share_outbox_without_duplicates(backend: TestBackend) {
    let mut database = TestDatabase::new(backend, &[LOADER_TABLE]);
    database.write_config("", MAIL_CONFIG);
    database.insert_overdue_loaders(250);
    install_state_schema(&mut database);
    let watcher_commands =
        [database.build_command(&["watch", "--once"]), build_other_operator_command(&database, &["watch", "--once"])];
    for mut watcher_process in
        watcher_commands.map(|mut command| command.stdout(std::process::Stdio::null()).spawn().unwrap())
    {
        assert!(watcher_process.wait().unwrap().success());
    }
    assert_eq!(database.take_mails().len(), 3);

    database.write_config("", &MAIL_CONFIG.replace("../mail", "config.toml/nowhere"));
    database.set_last_load("Feed 000", 0);
    database.run_cli(&["watch", "--once"]).assert_exit(1, "1 message not delivered yet");
    CommandOutput::from_command(&mut build_other_operator_command(&database, &["status"]))
        .assert_exit(2, "1 message for ana@example.com: cannot write");
    database.write_config("", MAIL_CONFIG);
    CommandOutput::from_command(&mut build_other_operator_command(&database, &["watch", "--once"]))
        .assert_exit(0, "sent to ana");
    database.run_cli(&["watch", "--once"]).assert_exit(0, "");
    assert_eq!(summarize_mails(&database.take_mails()), ["ana: Feed 000: recovered"]);

    database.run_sql("DROP TABLE etltop.notes");
    database.set_last_load("Feed 001", 0);
    database.run_cli(&["watch", "--once"]).assert_exit(1, "continuing without the shared state");
    install_state_schema(&mut database);
    database.run_cli(&["watch", "--once"]).assert_exit(0, "");
    CommandOutput::from_command(&mut build_other_operator_command(&database, &["watch", "--once"])).assert_exit(0, "");
    assert_eq!(
        summarize_mails(&database.take_mails()),
        ["bo: Feed 001: recovered", "dba: State file: data fault", "dba: State file: data fault ended"]
    );
}

fn server_outage_sends_alert(backend: TestBackend) {
    let mut database = create_database(backend, "");
    install_state_schema(&mut database);
    let proxy = FaultProxy::attach_to_database(&database, MAIL_CONFIG);
    let run_watch_cycle = |expected_exit_code| {
        database.run_cli(&["watch", "--once"]).assert_exit(expected_exit_code, "");
        summarize_mails(&database.take_mails())
            .iter()
            .map(|mail_summary| mail_summary.replace(database.address.get_database().unwrap(), "db"))
            .collect::<Vec<_>>()
    };
    assert_eq!(run_watch_cycle(0), ["owner: A: overdue"]);
    proxy.inject_fault(NetworkFault::Disconnect);
    assert_eq!(run_watch_cycle(3), ["dba: shop/db: cannot be read"]);
    assert_eq!(run_watch_cycle(3), NO_MAILS);
    proxy.clear_fault();
    assert_eq!(run_watch_cycle(0), ["dba: shop/db: recovered"]);
}

fn maintenance_by_another_operator_covers_server_outage(backend: TestBackend) {
    let mut database = create_database(backend, "");
    install_state_schema(&mut database);
    let proxy = FaultProxy::attach_to_database(&database, MAIL_CONFIG);
    let declare_maintenance = |period| {
        CommandOutput::from_command(&mut build_other_operator_command(&database, &["maintenance", period, "--yes"]))
    };
    declare_maintenance("2h").assert_exit(0, "for the whole team");
    database.run_cli(&["watch", "--once"]).assert_exit(0, "");
    proxy.inject_fault(NetworkFault::Disconnect);
    database.run_cli(&["watch", "--once"]).assert_exit(0, "");
    assert_eq!(summarize_mails(&database.take_mails()), NO_MAILS);
    proxy.clear_fault();
    declare_maintenance("end").assert_exit(0, "done");
    (0..2).for_each(|_| _ = database.run_cli(&["watch", "--once"]).assert_exit(0, ""));
    assert_eq!(summarize_mails(&database.take_mails()), ["owner: A: overdue"]);
}

fn escalation_is_sent_once_among_watchers(backend: TestBackend) {
    let mut database = create_database(backend, "");
    database
        .write_config("", &format!("{MAIL_CONFIG}[[alert]]\nescalate_after = '10m'\nescalate_to = 'lead@example.com'"));
    install_state_schema(&mut database);
    assert_eq!(database.send_alerts_at(-HOUR), ["owner: A: overdue"]);
    CommandOutput::from_command(&mut build_other_operator_command(&database, &["watch", "--once"]))
        .assert_exit(0, "sent to lead");
    database.run_cli(&["watch", "--once"]).assert_exit(0, "");
    assert_eq!(summarize_mails(&database.take_mails()), ["lead: Escalated: A: overdue"]);
}

const DROP_DATABASE_MAIL_SQL: &str =
    "DROP PROCEDURE IF EXISTS dbo.sp_send_dbmail; DROP TABLE IF EXISTS dbo.sysmail_allitems, dbo.sysmail_event_log";
const CREATE_DATABASE_MAIL_SQL: [&str; 3] = [
    DROP_DATABASE_MAIL_SQL,
    "CREATE TABLE dbo.sysmail_allitems (mailitem_id int IDENTITY, profile_name sysname, recipients varchar(max), subject nvarchar(255),
     body nvarchar(max), body_format varchar(20), importance varchar(6), sent_status varchar(8));
     CREATE TABLE dbo.sysmail_event_log (log_id int, mailitem_id int, description nvarchar(max))",
    "CREATE PROCEDURE dbo.sp_send_dbmail @profile_name sysname, @recipients varchar(max), @subject nvarchar(255), @body nvarchar(max),
     @body_format varchar(20), @importance varchar(6), @mailitem_id int OUTPUT AS BEGIN
     INSERT INTO msdb.dbo.sysmail_allitems VALUES (@profile_name, @recipients, @subject, @body, @body_format, @importance, 'unsent');
     SET @mailitem_id = SCOPE_IDENTITY(); END",
];

fn fake_database_mail_is_polled_until_sent(backend: TestBackend) {
    let mut fake_msdb = FakeJobServer::new("msdb", &CREATE_DATABASE_MAIL_SQL);
    let mut database = TestDatabase::new(backend, &[LOADER_TABLE]);
    database.write_config("", "[mail]\nurl = 'dbmail:ETL alerts'");
    database.insert_loader(1, "O'Brien", 30 * DAY, 7);
    database.run_cli(&["watch", "--once"]).assert_exit(0, "queued to owner@example.com");
    database.run_cli(&["watch", "--once"]).assert_exit(0, "");
    assert_eq!(
        fake_msdb.execute_sql(
            "SELECT profile_name, recipients, LEFT(subject, 25), body_format, importance FROM dbo.sysmail_allitems"
        ),
        ["ETL alerts owner@example.com [etltop] O'Brien: overdue HTML High"]
    );
    fake_msdb.execute_sql("UPDATE dbo.sysmail_allitems SET sent_status = 'failed'; INSERT INTO dbo.sysmail_event_log VALUES (1, 1, 'relay is down')");
    database.run_cli(&["watch", "--once"]).assert_exit(1, "relay is down");
    database.run_cli(&["watch", "--once"]).assert_exit(1, "not delivered yet");
    fake_msdb.execute_sql("UPDATE dbo.sysmail_allitems SET sent_status = 'sent' WHERE mailitem_id = 2");
    database.run_cli(&["watch", "--once"]).assert_exit(0, "sent to owner@example.com");
    database.run_cli(&["alert", "O'Brien", "--yes"]).assert_exit(0, "accepted: Database Mail queued it as item 3");
    fake_msdb.execute_sql(DROP_DATABASE_MAIL_SQL);
}
