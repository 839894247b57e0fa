//! Tests retriggers that run a command, individually and in batches.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{
    CommandOutput, DAY, LOADER_TABLE, MINUTE, PtyProcess, STEP_TABLE, TestBackend, TestDatabase, format_fields,
    wait_until,
};

crate::declare_test_cases![
    command_receives_name_as_single_argument_without_password,
    failed_command_is_reported_with_output,
    retrigger_is_rejected_without_rule_or_while_running,
    load_continues_after_console_exit_and_runs_once,
    killed_runner_yields_unknown_outcome,
    concurrent_retriggers_start_one_load,
    overriding_suspected_dead_run_requires_reason,
    batch_respects_concurrency_limit_and_cancels_queued_loads,
    cli_batch_waits_and_reports_each_outcome,
    batch_pauses_while_log_is_unreadable_and_outlives_the_console,
];

/// Appends the runner's PID to the file `started`, then blocks until the file `go` exists or `started` is deleted.
const BLOCKING_SCRIPT: &str = "echo $PPID >> started; while [ ! -e go ] && [ -e started ]; do sleep 0.05; done";

fn create_database(backend: TestBackend, script: &str) -> TestDatabase {
    let mut database = TestDatabase::new(backend, &[LOADER_TABLE, STEP_TABLE]);
    database.insert_loader(1, "Feed $(x) 'a'", 30 * DAY, 7);
    database.write_config("", &format!("[[retrigger]]\nmatch = 'feed*'\ncommand = ['sh', '-c', '''{script}''', 'sh', '{{name}}', '{{id}}', '{{table}}']"));
    database
}

pub fn list_journal_outcomes(database: &TestDatabase) -> Vec<String> {
    let entries = format_fields(&database.run_cli_json(&["journal", "--local"])["entries"], &["action", "outcome"]);
    let pairs = entries.iter().filter_map(|entry| entry.split_once(' '));
    pairs.filter(|(action, _)| !action.ends_with("batch")).map(|(_, outcome)| outcome.into()).collect()
}

fn command_receives_name_as_single_argument_without_password(backend: TestBackend) {
    let database = create_database(backend, r#"printf "%s|" "$@" "$ETLTOP_PASSWORD$SQLCMDPASSWORD""#);
    CommandOutput::from_command(
        database.build_command(&["retrigger", "id:1", "--yes", "--wait"]).env("SQLCMDPASSWORD", "secret"),
    )
    .assert_exit(1, "no new data");
    assert_eq!(
        format_fields(&database.run_cli_json(&["journal"])["entries"], &["output"]),
        ["Feed $(x) 'a'|1|stg.T1||"]
    );
}

fn failed_command_is_reported_with_output(backend: TestBackend) {
    let database = create_database(backend, ". ./load.sh");
    std::fs::write(database.get_path("load.sh"), "echo no such share >&2; exit 7").unwrap();
    database.run_cli(&["retrigger", "id:1", "--yes", "--wait"]).assert_exit(1, "(exit status: 7): no such share");
    database.write_config("", "[[retrigger]]\nmatch = '*'\ncommand = ['./missing']");
    database.run_cli(&["retrigger", "id:1", "--yes"]).assert_exit(1, "nothing was started: cannot run");
    assert_eq!(list_journal_outcomes(&database), ["failed", "failed"]);
}

fn retrigger_is_rejected_without_rule_or_while_running(backend: TestBackend) {
    let mut database = create_database(backend, "touch started");
    database.insert_loader(2, "Other", DAY, 7);
    database.run_cli(&["retrigger", "Other", "--yes"]).assert_exit(2, "no [[retrigger]] rule");
    database.run_cli(&["retrigger", "id:1", "--dry-run"]).assert_exit(0, "start the command sh -c ***");
    database.insert_step(1, "FEED $(x) 'a'", "Load", MINUTE, None);
    database.run_cli(&["retrigger", "id:1", "--yes"]).assert_exit(2, "is running");
    assert!(!database.get_path("started").exists());
}

fn load_continues_after_console_exit_and_runs_once(backend: TestBackend) {
    let mut database = create_database(backend, BLOCKING_SCRIPT);
    let mut console = PtyProcess::spawn_command(&database.build_command(&[]), 100, 30);
    console
        .wait_for_text("● live")
        .send_keys("r")
        .confirm_dialog()
        .wait_for_text("the command is running")
        .close_terminal()
        .wait_for_exit();
    database.run_cli(&["retrigger", "id:1", "--yes"]).assert_exit(2, "still running");

    database.run_query("UPDATE dbo.tb_Loaders SET LastLoad = @P1", vec![database.get_time_ago(0)]);
    std::fs::write(database.get_path("go"), "").unwrap();
    wait_until("the journal outcome `loaded`", || list_journal_outcomes(&database) == ["loaded"]);
    assert_eq!(std::fs::read_to_string(database.get_path("started")).unwrap().lines().count(), 1);
}

fn killed_runner_yields_unknown_outcome(backend: TestBackend) {
    let database = create_database(backend, BLOCKING_SCRIPT);
    database.run_cli(&["retrigger", "id:1", "--yes"]).assert_exit(0, "running");
    let read_runner_pid =
        || Pid::from_raw(std::fs::read_to_string(database.get_path("started")).ok()?.trim().parse().ok()?);
    wait_until("the command to start", || read_runner_pid().is_some());
    assert_eq!(list_journal_outcomes(&database), ["running"]);
    kill_process(read_runner_pid().unwrap(), Signal::KILL).unwrap();
    wait_until("the journal outcome `unknown`", || list_journal_outcomes(&database) == ["unknown"]);
    // The command is still running and holds the lock.
    database.run_cli(&["retrigger", "id:1", "--yes"]).assert_exit(2, "give a reason with --reason");
    database
        .run_cli(&["retrigger", "id:1", "--yes", "--reason", "surely dead"])
        .assert_exit(2, "refused: an earlier retrigger");
}

fn count_lines(database: &TestDatabase, file_name: &str) -> usize {
    std::fs::read_to_string(database.get_path(file_name)).unwrap_or_default().lines().count()
}

fn concurrent_retriggers_start_one_load(backend: TestBackend) {
    let database = create_database(backend, BLOCKING_SCRIPT);

    let spawn_retrigger = |_| {
        database
            .build_command(&["retrigger", "id:1", "--yes"])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap()
    };
    let mut exit_codes = [0; 6].map(spawn_retrigger).map(|mut child| child.wait().unwrap().code().unwrap());
    exit_codes.sort_unstable();
    assert_eq!((exit_codes, count_lines(&database, "started")), ([0, 2, 2, 2, 2, 2], 1));
    std::fs::write(database.get_path("go"), "").unwrap();
    wait_until("the load to complete", || !list_journal_outcomes(&database).contains(&"running".into()));
}

fn overriding_suspected_dead_run_requires_reason(backend: TestBackend) {
    let mut database = create_database(backend, "echo >> started");
    database.insert_step(1, "Feed $(x) 'a'", "Load", 2 * DAY, None);
    database.run_cli(&["retrigger", "id:1", "--yes"]).assert_exit(2, "give a reason with --reason");
    let mut console = PtyProcess::spawn_command(&database.build_command(&[]), 100, 30);
    console
        .wait_for_text("● live")
        .send_keys("r")
        .wait_for_text("may still be running")
        .send_keys("\r")
        .wait_for_removal("Enter done");
    assert!(!console.read_screen_text().contains("y confirm"));
    console.send_keys("session killed\r").confirm_dialog().wait_for_text("no new data");
    assert_eq!(format_fields(&database.run_cli_json(&["journal"])["entries"], &["reason"]), ["session killed"]);
    assert_eq!(count_lines(&database, "started"), 1);
}

fn batch_respects_concurrency_limit_and_cancels_queued_loads(backend: TestBackend) {
    let mut database =
        create_database(backend, r#"echo >> started; while [ ! -e "go $2" ] && [ -e started ]; do sleep 0.05; done"#);
    for loader_id in 2..=5 {
        database.insert_loader(loader_id, &format!("Feed {loader_id}"), 30 * DAY, 7);
    }
    database.insert_loader(6, "No rule", 30 * DAY, 7);
    let mut console = PtyProcess::spawn_command(&database.build_command(&[]), 120, 30);
    console
        .wait_for_text("● live")
        .send_keys("2*r\x7f2\r")
        .wait_for_text("5 planned, 1 skipped")
        .confirm_dialog()
        .wait_for_text("0 of 5 done, 2 running, 3 waiting");
    std::fs::write(database.get_path("go 1"), "").unwrap();
    console
        .wait_for_text("1 of 5 done (1 failed), 2 running, 2 waiting")
        .send_keys("X")
        .confirm_dialog()
        .wait_for_text("2 not started");
    wait_until("the third load to start", || count_lines(&database, "started") == 3);
    console.send_keys("q").wait_for_exit();
    for loader_id in 2..=5 {
        std::fs::write(database.get_path(&format!("go {loader_id}")), "").unwrap();
    }
    wait_until("the started loads to complete", || {
        list_journal_outcomes(&database) == [&["cancelled"; 2][..], &["no_new_data"; 3]].concat()
    });
    assert_eq!(count_lines(&database, "started"), 3);
}

fn cli_batch_waits_and_reports_each_outcome(backend: TestBackend) {
    // `mkdir busy` fails if another load is running concurrently.
    let mut database = create_database(backend, "mkdir busy && sleep 0.5 && rmdir busy && echo >> started");
    database.insert_loader(2, "Feed 2", 30 * DAY, 7);
    database.insert_loader(3, "Feed 3", MINUTE, 7);
    database
        .run_cli(&["retrigger", "--match", "*", "--state", "overdue", "--at-once", "1", "--yes"])
        .assert_exit(1, "Feed 2: no new data")
        .assert_exit(1, "2 of 2 done");
    assert_eq!(count_lines(&database, "started"), 2);
}

fn batch_pauses_while_log_is_unreadable_and_outlives_the_console(backend: TestBackend) {
    let mut database =
        create_database(backend, r#"echo >> started; while [ ! -e "go $2" ] && [ -e started ]; do sleep 0.05; done"#);
    for loader_id in 2..=3 {
        database.insert_loader(loader_id, &format!("Feed {loader_id}"), 30 * DAY, 7);
    }
    let mut console = PtyProcess::spawn_command(&database.build_command(&[]), 120, 30);
    console
        .wait_for_text("● live")
        .send_keys("2*r\x7f1\r")
        .confirm_dialog()
        .wait_for_text(", 1 running")
        .wait_for_text("Journal 1▶");
    wait_until("the first load to start", || count_lines(&database, "started") == 1);
    database.run_sql("DROP TABLE mda.admin_run");
    console.wait_for_text("STALE");
    std::fs::write(database.get_path("go 1"), "").unwrap();
    console.wait_for_text("2 waiting; paused until every source can be read");
    database.run_sql(&format!("CREATE TABLE {STEP_TABLE}"));
    console.wait_for_text("1 running, 1 waiting").send_keys("\x03").wait_for_exit();

    std::fs::write(database.get_path("go 2"), "").unwrap();
    std::fs::write(database.get_path("go 3"), "").unwrap();
    wait_until("the loads to complete", || list_journal_outcomes(&database) == ["no_new_data"; 3]);

    std::fs::remove_file(database.get_path("go 2")).unwrap();
    let mut batch_process = PtyProcess::spawn_command(
        &database.build_command(&["retrigger", "--match", "Feed ?", "--at-once", "1", "--yes"]),
        120,
        30,
    );
    batch_process
        .wait_for_text("Feed 2: running")
        .send_keys("\x03")
        .wait_for_text("0 of 2 done, 1 running, 1 not started");
    assert_eq!(batch_process.wait_for_exit().code(), Some(1));
    std::fs::write(database.get_path("go 2"), "").unwrap();
    wait_until("the load to complete", || list_journal_outcomes(&database)[..2] == ["cancelled", "no_new_data"]);
}
