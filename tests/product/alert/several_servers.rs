//! Tests one watcher process with several servers, and its signals.

use std::process::{Command, Stdio};
use std::sync::atomic::Ordering::SeqCst;

use rustix::process::{Pid, Signal, kill_process};

use super::pager::format_pager_section;
use crate::support::{
    DAY, ETLTOP_BINARY, LOADER_TABLE, MAIL_CONFIG, MockHttpServer, MockSmtpServer, PtyProcess, TestBackend,
    TestDatabase, summarize_mails, wait_until,
};

fn create_database() -> TestDatabase {
    let mut database = TestDatabase::new(TestBackend::Sqlite, &[LOADER_TABLE]);
    database.insert_overdue_loaders(1);
    database
}

/// Copies the database, and returns the `[[server]]` section of the copy.
fn add_server_copy(database: &TestDatabase, name: &str) -> String {
    std::fs::copy(database.get_path("shop.db"), database.get_path(&format!("{name}.db"))).unwrap();
    format!("[[server]]\nname = '{name}'\nurl = 'sqlite:../{name}.db'\n")
}

#[test]
fn webhook_named_for_one_server_receives_nothing_from_another() {
    let (database, (pager, base_url)) = (create_database(), MockHttpServer::start_server());
    let sections = [add_server_copy(&database, "dev"), format_pager_section(&base_url), MAIL_CONFIG.into()].concat();
    database.write_config("", &format!("{sections}[[alert]]\nserver = 'shop'\nto = 'pager'"));
    database.run_cli(&["watch", "--once"]).assert_exit(0, "dev: sent to ana");
    let [event] = &pager.take_json_bodies("/pager")[..] else { panic!("expected exactly 1 event") };
    assert_eq!(event["payload"]["source"], "shop");
}

#[test]
fn server_that_cannot_be_watched_alerts_fallback_once_and_stops_only_the_heartbeat() {
    for (server_toml, expected_exit_code, expected_text) in [
        ("", 0, ""),
        ("read_only = true", 1, "it is `read_only`"),
        (
            "[[server]]\nname = 'vault'\nurl = 'sqlserver://etl@127.0.0.1:PORT/EDW'\npassword_command = ['false']",
            3,
            "password command false failed",
        ),
    ] {
        let (database, (http_server, base_url)) = (create_database(), MockHttpServer::start_server());
        let server_toml = server_toml.replace("PORT", base_url.rsplit(':').next().unwrap());
        let sections = format!(
            "{}{server_toml}\n{MAIL_CONFIG}[watch]\nheartbeat_url = '{base_url}/heartbeat'",
            add_server_copy(&database, "dev")
        );
        database.write_config("", &sections);
        (0..2).for_each(|_| _ = database.run_cli(&["watch", "--once"]).assert_exit(expected_exit_code, expected_text));
        let (mails, is_healthy) = (database.take_mails(), expected_exit_code == 0);
        assert!(summarize_mails(&mails).contains(&"ana: Feed 000: overdue".into()));
        let fallback_mails = Vec::from_iter(mails.iter().filter(|mail| mail.recipients == ["dba@example.com"]));
        assert!(
            fallback_mails.len() == usize::from(!is_healthy)
                && fallback_mails.iter().all(|mail| mail.text_body.contains(expected_text)),
            "{mails:?}"
        );
        assert_eq!(http_server.take_requests("/heartbeat").len(), if is_healthy { 2 } else { 0 });
    }
}

#[test]
fn servers_share_three_smtp_connections() {
    let (database, (smtp_server, address)) = (create_database(), MockSmtpServer::start_server());
    let servers_toml = ["b", "c", "d", "e"].map(|name| add_server_copy(&database, name)).concat();
    database.write_config(
        "",
        &(servers_toml
            + &MAIL_CONFIG.replace("file:../mail", &format!("smtp://{address}"))
            + "[watch]\nsend_timeout = '3s'"),
    );
    smtp_server.remaining_reply_count.store(0, SeqCst);
    let mut watcher = PtyProcess::spawn_command(&database.build_command(&["watch"]), 200, 40);
    watcher
        .wait_until("two servers to time out in the queue", |text| text.matches("did not finish in 3s").count() >= 2);
    assert_eq!(smtp_server.connection_count.load(SeqCst), 3);
}

#[test]
fn watcher_under_nohup_survives_hangup() {
    let mut database = create_database();
    database.write_config("", &format!("{MAIL_CONFIG}[watch]\nevery = '1s'"));
    let mut command = Command::new("nohup");
    command
        .args([ETLTOP_BINARY, "watch"])
        .env("XDG_CONFIG_HOME", database.directory.path())
        .env("XDG_STATE_HOME", database.directory.path());
    let watcher = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().unwrap();
    for age_days in [0, 30] {
        wait_until("a mail", || !database.take_mails().is_empty());
        kill_process(Pid::from_child(&watcher), Signal::HUP).unwrap();
        database.set_last_load("Feed 000", age_days * DAY);
    }
    wait_until("a mail after the second hangup", || !database.take_mails().is_empty());
    kill_process(Pid::from_child(&watcher), Signal::TERM).unwrap();
    assert!(String::from_utf8(watcher.wait_with_output().unwrap().stdout).unwrap().contains("stopped by a signal"));
}

#[test]
fn hung_password_command_delays_no_other_server() {
    let (database, (_, base_url)) = (create_database(), MockHttpServer::start_server());
    let server_toml =
        format!("[[server]]\nname = 'vault'\nurl = '{}/EDW'\n", base_url.replace("http://", "sqlserver://etl@"));
    let script = "while [ -e shop.db ]; do sleep 0.1; done";
    database.write_config("", &format!("{MAIL_CONFIG}{server_toml}password_command = ['sh', '-c', '{script}']"));
    let mut watcher = database.build_command(&["watch"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    wait_until("the alert of the other server", || !database.take_mails().is_empty());
    watcher.kill().and_then(|()| watcher.wait()).unwrap();
}
