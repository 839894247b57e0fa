//! Tests two operators with separate state directories on one server.

use rustix::process::{Pid, Signal, kill_process};

use crate::actions::recovery;
use crate::support::{
    CommandOutput, DAY, LOADER_TABLE, PtyProcess, TestBackend, TestDatabase, format_fields, wait_until,
};

crate::declare_test_cases![
    other_operator_sees_and_cancels_a_batch,
    operators_share_journal_and_local_entries_are_migrated,
    other_operator_detects_running_and_abandoned_load,
    entries_of_other_versions_are_redacted_or_skipped,
    newer_or_unwritable_journal_blocks_actions
];

fn create_database(backend: TestBackend) -> TestDatabase {
    let mut database = TestDatabase::new(backend, &[LOADER_TABLE]);
    database.insert_loader(1, "A", 30 * DAY, 7);
    database
}

pub fn install_state_schema(database: &mut TestDatabase) {
    database.run_script(&database.run_cli(&["schema", "state"]).stdout);
}

pub fn build_other_operator_command(database: &TestDatabase, arguments: &[&str]) -> std::process::Command {
    let mut command = database.build_command(arguments);
    command.env("XDG_STATE_HOME", database.get_path("other_operator"));
    command
}

fn read_other_operator_journal(database: &TestDatabase, field_names: &[&str]) -> Vec<String> {
    format_fields(
        &CommandOutput::from_command(&mut build_other_operator_command(database, &["journal", "--format", "json"]))
            .parse_json()["entries"],
        field_names,
    )
}

fn operators_share_journal_and_local_entries_are_migrated(backend: TestBackend) {
    let mut database = create_database(backend);
    database.run_cli(&["mute", "A", "4h", "--yes", "--reason", "名前 isn't back"]).assert_exit(0, "for this account");
    CommandOutput::from_command(&mut build_other_operator_command(&database, &["status"])).assert_exit(2, "overdue");

    install_state_schema(&mut database);
    database.run_cli(&["status", "--read-only"]).assert_exit(0, "muted");
    assert_eq!(database.run_sql("SELECT COUNT(*) FROM etltop.journal"), ["0"]);
    database.run_cli(&["status"]).assert_exit(0, "muted");
    install_state_schema(&mut database);
    assert_eq!(read_other_operator_journal(&database, &["action", "reason"]), ["mute 名前 isn't back"]);

    database.write_config("", "[[server]]\nname = 'other'\nurl = 'sqlite:other.db'");
    assert_eq!(
        read_other_operator_journal(&database, &["action"]),
        ["mute"],
        "the journal must also be shared when multiple servers are configured"
    );
    database.write_config("", "");

    let mut console = PtyProcess::spawn_command(&database.build_command(&[]), 100, 30);
    console.wait_for_text("● live").wait_for_text("(muted)");
    CommandOutput::from_command(&mut build_other_operator_command(&database, &["unmute", "A", "--yes"]))
        .assert_exit(0, "the whole team");
    console.wait_for_removal("(muted)").send_keys("6").wait_for_text("shared with the team").wait_for_text("unmute");
    assert_eq!(
        database.run_sql("SELECT action_name, outcome FROM etltop.journal ORDER BY seq"),
        ["mute done", "unmute done"]
    );
}

fn other_operator_detects_running_and_abandoned_load(backend: TestBackend) {
    let mut database = create_database(backend);
    install_state_schema(&mut database);
    database.write_config("", "[[retrigger]]\nmatch = '*'\ncommand = ['sh', '-c', 'echo $PPID > runner; while [ -e runner ]; do sleep 0.05; done']");
    database.run_cli(&["retrigger", "A", "--yes"]).assert_exit(0, "running");
    CommandOutput::from_command(&mut build_other_operator_command(&database, &["retrigger", "A", "--dry-run"]))
        .assert_exit(2, "still running");
    kill_process(
        Pid::from_raw(std::fs::read_to_string(database.get_path("runner")).unwrap().trim().parse().unwrap()).unwrap(),
        Signal::KILL,
    )
    .unwrap();
    wait_until("the other operator to read the outcome `unknown`", || {
        read_other_operator_journal(&database, &["outcome"]) == ["unknown"]
    });
}

fn newer_or_unwritable_journal_blocks_actions(backend: TestBackend) {
    let mut database = create_database(backend);
    install_state_schema(&mut database);
    database.run_sql("UPDATE etltop.state_format SET format_version = 2");
    database.run_cli(&["set-interval", "A", "9", "--yes"]).assert_exit(2, "format 2, from a newer etltop");
    database.run_cli(&["status"]).assert_exit(2, "mutes may be missing");
    database.run_sql("UPDATE etltop.state_format SET format_version = 1; ALTER TABLE etltop.journal ADD CONSTRAINT never CHECK (revision < 0)");
    database.run_cli(&["set-interval", "A", "9", "--yes"]).assert_exit(2, "cannot write the shared journal");
    assert_eq!(database.run_sql("SELECT LoaderTimeMax FROM dbo.tb_Loaders"), ["7"]);
}

fn entries_of_other_versions_are_redacted_or_skipped(backend: TestBackend) {
    let mut database = create_database(backend);
    database.run_cli(&["note", "A", "text", "--yes"]).assert_exit(0, "for this account");
    let update_sql = "UPDATE journal SET action_name = 'retrigger', what = 'run load -P secret A', record = NULL";
    rusqlite::Connection::open(database.get_path("etltop/state.db")).unwrap().execute(update_sql, []).unwrap();
    install_state_schema(&mut database);
    database.run_cli(&["mute", "A", "4h", "--yes"]).assert_exit(0, "the whole team");
    assert_eq!(database.run_sql("SELECT what FROM etltop.journal ORDER BY seq"), ["run load -P *** A", "mute 4h"]);

    database.run_sql("UPDATE etltop.journal SET action_name = 'review' WHERE action_name = 'retrigger'");
    CommandOutput::from_command(&mut build_other_operator_command(&database, &["journal"]))
        .assert_exit(0, "skipped 1 journal entry of an unknown kind")
        .assert_exit(0, "mute 4h");
}

fn other_operator_sees_and_cancels_a_batch(backend: TestBackend) {
    let mut database = recovery::create_database(backend);
    install_state_schema(&mut database);
    let mut process = recovery::spawn_command(&database, &["retrigger", "Stage", "--downstream", "--yes"]);
    recovery::wait_for_start(&database, "Stage");
    let run_as_other =
        |arguments: &[&str]| CommandOutput::from_command(&mut build_other_operator_command(&database, arguments));
    let read_batch = || run_as_other(&["batches", "--format", "json"]).parse_json()["batches"][0].clone();
    assert_eq!(read_batch()["progress"], "0 of 4 done, 1 running, 3 waiting");
    run_as_other(&["batches", "cancel", read_batch()["id"].as_str().unwrap(), "--yes"])
        .assert_exit(0, "the whole team");
    wait_until("the cancellation", || read_batch()["progress"] == "0 of 4 done, 1 running, 3 not started");
    recovery::finish_load(&mut database, "Stage", 0);
    assert_eq!(process.wait().unwrap().code(), Some(2));
}
