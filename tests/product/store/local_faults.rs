//! Tests faults on the local machine: a full disk, a corrupt state file and a blocked terminal.

use std::process::Command;

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::support::{
    CONFIRMATION_PAUSE, DAY, ETLTOP_BINARY, LOADER_TABLE, MAIL_CONFIG, MINUTE, MockSmtpServer, PtyProcess, STEP_TABLE,
    TestBackend, TestDatabase, format_fields, summarize_mails, wait_until,
};

const INTERVAL_AND_COUNTER_SQL: &str = "SELECT LoaderTimeMax, LoaderScheduleUpdates FROM tb_Loaders";

fn create_database() -> TestDatabase {
    let mut database = TestDatabase::new(TestBackend::Sqlite, &[LOADER_TABLE]);
    database.write_config("", MAIL_CONFIG);
    database.insert_loader(1, "Silent feed", 30 * DAY, 7);
    database
}

#[test]
fn corrupt_state_file_is_quarantined_and_reported() {
    // Corrupt either the entire file, including the header, or only the pages after the schema.
    for intact_byte_count in [0, 4_096] {
        let database = create_database();
        database.run_cli(&["mute", "Silent feed", "4h", "--yes"]).assert_exit(0, "done");
        let mut console = PtyProcess::spawn_command(&database.build_command(&[]), 200, 24);
        // When the header shows "live", the console's startup writes to the state file are complete.
        console.wait_for_text("(muted)").wait_until_live();
        let mut file_bytes = std::fs::read(database.get_path("etltop/state.db")).unwrap();
        file_bytes[intact_byte_count..].fill(0x5a);
        // Change SQLite's file change counter; otherwise a reader continues to use its cached pages.
        file_bytes[24] ^= 1;
        let mut file = std::fs::OpenOptions::new().write(true).open(database.get_path("etltop/state.db")).unwrap();
        std::io::Write::write_all(&mut file, &file_bytes).unwrap();

        console.wait_for_text("it was corrupt").wait_for_removal("(muted)");
        let quarantined_path = database.get_path("etltop/damaged").read_dir().unwrap().next().unwrap().unwrap().path();
        assert!(std::fs::read(&quarantined_path).unwrap() == file_bytes);
        assert_eq!(database.list_problems(), ["overdue Silent feed", "data_fault State file"]);
        assert!(database.send_alerts_at(0).contains(&"owner: Silent feed: overdue".into()));
        database.run_cli(&["mute", "Silent feed", "4h", "--yes"]).assert_exit(0, "has been recreated");
        std::fs::remove_file(quarantined_path).unwrap();
        console.wait_for_text("(muted)").wait_for_removal("it was corrupt");
    }
}

#[test]
fn unreadable_alert_record_does_not_block_alerts() {
    let mut database = create_database();
    assert_eq!(database.send_alerts_at(0).len(), 1);
    database.run_sql(&format!("ATTACH '{}' AS state", database.get_path("etltop/state.db").display()));
    database.run_sql("UPDATE state.notes SET content = '{\"mess' WHERE name LIKE 'message:%'");
    database.insert_loader(2, "Another", 30 * DAY, 7);
    assert_eq!(database.send_alerts_at(20 * MINUTE), ["dba: State file: data fault", "owner: Another: overdue"]);
    database.run_cli(&["status"]).assert_exit(2, "1 stored record corrupt");
    database.run_sql("UPDATE state.notes SET content = '{\"new_kind\": 1}' WHERE content = '{\"mess'");
    database
        .run_cli(&["status"])
        .assert_exit(2, "warning   data fault  State file")
        .assert_exit(2, "from a newer etltop");
}

#[test]
fn unreadable_journal_does_not_resolve_overdue_virtual_loader() {
    let mut database = TestDatabase::new(TestBackend::Sqlite, &[STEP_TABLE]);
    database.write_config("", MAIL_CONFIG);
    database.insert_step(1, "Nightly", "Load", 5 * DAY, 5 * DAY - 60);
    database.run_cli(&["set-interval", "Nightly", "1d", "--yes"]).assert_exit(0, "done");
    assert_eq!(database.send_alerts_at(0), ["dba: Nightly: overdue"]);
    database.run_sql(&format!("ATTACH '{}' AS state", database.get_path("etltop/state.db").display()));
    database.run_sql("UPDATE state.journal SET record = '{'");
    database
        .run_cli(&["status"])
        .assert_exit(3, "that etltop stores may be missing")
        .assert_exit(3, "overdue     Nightly");
    assert!(database.send_alerts_at(20 * MINUTE).iter().all(|mail| !mail.contains("Nightly")));
}

/// Spawns etltop with a file size limit of 0, which makes every write fail as on a full disk.
fn spawn_with_full_disk(database: &TestDatabase, arguments: &[&str]) -> PtyProcess {
    let mut command = Command::new("sh");
    command.args(["-c", "trap '' XFSZ; ulimit -S -f 0; exec \"$0\" \"$@\"", ETLTOP_BINARY]).args(arguments);
    command.env("XDG_CONFIG_HOME", database.directory.path()).env("XDG_STATE_HOME", database.directory.path());
    PtyProcess::spawn_command(&command, 160, 24)
}

fn remove_file_size_limit(process: &PtyProcess) {
    prlimit(Pid::from_raw(process.get_pid() as i32), Resource::Fsize, Rlimit { current: None, maximum: None }).unwrap();
}

#[test]
fn console_polls_but_rejects_actions_when_disk_is_full() {
    let mut database = create_database();
    let mut console = spawn_with_full_disk(&database, &[]);
    console.wait_for_text("is the disk full?").wait_for_text("no load for 30d");
    console.send_keys("i93d\r").confirm_dialog().wait_for_text("it could not be journaled");
    assert_eq!(database.run_sql(INTERVAL_AND_COUNTER_SQL), ["7 NULL"]);
    remove_file_size_limit(&console);
    console
        .send_keys("\x1b")
        .wait_for_removal("is the disk full?")
        .send_keys("i93d\r")
        .confirm_dialog()
        .wait_for_text("No problems");
    assert_eq!(database.run_sql(INTERVAL_AND_COUNTER_SQL), ["93 1"]);
}

#[test]
fn full_disk_leaves_single_cycle_one_notice_and_continuous_watcher_all_alerts() {
    let (mut database, (smtp_server, smtp_address)) = (create_database(), MockSmtpServer::start_server());
    database.write_config(
        "",
        &(MAIL_CONFIG.replace("file:../mail", &format!("smtp://{smtp_address}")) + "[watch]\nevery = '5s'"),
    );
    database.run_cli(&["status"]);
    for _ in 0..2 {
        spawn_with_full_disk(&database, &["watch", "--once"]).wait_for_text("is the disk full?").wait_for_exit();
    }
    let mails = smtp_server.take_mails();
    assert_eq!(summarize_mails(&mails), ["dba: not watched, with 2 open problems"]);
    assert!(mails[0].text_body.contains("is the disk full?") && mails[0].text_body.contains("Silent feed"));

    let mut watcher = spawn_with_full_disk(&database, &["watch"]);
    watcher.wait_for_text("cannot be recorded");
    database.insert_loader(2, "Another", 30 * DAY, 7);
    watcher.wait_for_text("Another: overdue");
    remove_file_size_limit(&watcher);
    watcher
        .wait_for_text("the warnings above no longer apply")
        .send_signal(rustix::process::Signal::TERM)
        .wait_for_exit();
    database.run_cli(&["watch", "--once"]).assert_exit(0, "");
    assert_eq!(summarize_mails(&smtp_server.take_mails()), ["owner: Another: overdue", "owner: Silent feed: overdue"]);
}

#[test]
fn load_outcome_is_journaled_in_recreated_state_file() {
    let database = create_database();
    let blocking_script = "while [ ! -e go ] && [ -e etltop ]; do sleep 0.05; done; exit 7";
    database.write_config("", &format!("[[retrigger]]\nmatch = '*'\ncommand = ['sh', '-c', '{blocking_script}']"));
    database.run_cli(&["retrigger", "Silent feed", "--yes", "--reason", "vendor resent"]).assert_exit(0, "running");
    std::fs::write(database.get_path("etltop/state.db"), [0x5a; 8_192]).unwrap();
    database.run_cli(&["journal"]).assert_exit(0, "No entries");
    std::fs::write(database.get_path("go"), "").unwrap();
    wait_until("the journal outcome `failed`", || {
        format_fields(&database.run_cli_json(&["journal"])["entries"], &["outcome", "reason"])
            == ["failed vendor resent"]
    });
}

#[test]
fn runner_exits_without_recreating_deleted_state_directory() {
    let database = create_database();
    let blocking_script = "echo $PPID > runner; while [ -e etltop ]; do sleep 0.05; done";
    database.write_config("", &format!("[[retrigger]]\nmatch = '*'\ncommand = ['sh', '-c', '{blocking_script}']"));
    database.run_cli(&["retrigger", "Silent feed", "--yes"]).assert_exit(0, "running");
    let read_runner_pid =
        || std::fs::read_to_string(database.get_path("runner")).ok().filter(|pid_text| pid_text.ends_with('\n'));
    wait_until("the command to start", || read_runner_pid().is_some());
    std::fs::remove_file(database.get_path("shop.db")).unwrap();
    std::fs::remove_dir_all(database.get_path("etltop")).unwrap();
    // The `exe` link is also unreadable for a zombie process, which has exited but is not yet reaped.
    let executable_link = format!("/proc/{}/exe", read_runner_pid().unwrap().trim());
    wait_until("the runner to exit", || std::fs::read_link(&executable_link).is_err());
    assert!(!database.get_path("etltop").exists());
}

#[test]
fn blocked_terminal_processes_keys_rejects_confirmation_and_skips_frames() {
    let mut database = create_database();
    let mut console = PtyProcess::spawn_command(&database.build_command(&[]), 100, 30);
    console.wait_until_live().set_output_enabled(false).read_screen();
    let initial_output_length = console.output.len();
    let mut send_keys_with_delay = |key_sequences: &[&str]| {
        for keys in key_sequences {
            console.send_keys(keys).pause_input(CONFIRMATION_PAUSE);
        }
    };
    // Send `y` to a dialog that was never displayed, then `w`, which exports a file to the test directory.
    send_keys_with_delay(&["2", "i93d\r", "y", "\x1b", "1", "2", "1", "2", "H", "w", "6"]);
    let is_exported = || {
        database
            .directory
            .path()
            .read_dir()
            .unwrap()
            .flatten()
            .any(|entry| entry.path().extension() == Some("html".as_ref()))
    };
    wait_until("the exported HTML file", is_exported);
    console.set_output_enabled(true).wait_for_text("The journal is empty");
    assert!(!String::from_utf8_lossy(&console.output[initial_output_length..]).contains("confirm"));
    assert_eq!(database.run_sql(INTERVAL_AND_COUNTER_SQL), ["7 NULL"]);

    console.set_output_enabled(false).send_keys("1").send_signal(rustix::process::Signal::TERM).wait_for_exit();
}

#[test]
fn open_dialog_tolerates_resize_to_one_cell() {
    let mut database = create_database();
    let mut console = PtyProcess::spawn_command(&database.build_command(&[]), 100, 30);
    console.wait_until_live().send_keys("i93d\r").wait_for_text("y confirm");
    for (column_count, row_count) in [(40, 10), (3, 30), (100, 2), (1, 1)] {
        console.resize_terminal(column_count, row_count).read_output(std::time::Duration::from_millis(300));
    }
    console.pause_input(CONFIRMATION_PAUSE).send_keys("y").pause_input(CONFIRMATION_PAUSE);
    assert_eq!(
        database.run_sql(INTERVAL_AND_COUNTER_SQL),
        ["7 NULL"],
        "a dialog that does not fit the terminal must not be confirmable"
    );
    console
        .resize_terminal(100, 30)
        .wait_for_text("0 → 1")
        .send_keys("\x1b")
        .wait_for_removal("0 → 1")
        .send_keys("2")
        .wait_for_text("DEADLINE");
}
