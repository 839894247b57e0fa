//! Tests batches of retriggers: their order, their detached runner, and their cancellation and resumption.

use std::process::{Child, Stdio};

use chrono::Utc;
use rustix::process::{Pid, Signal, kill_process};

use crate::assess::dependencies::CHAIN_CONFIG;
use crate::support::{
    DAY, LOADER_TABLE, MINUTE, PtyProcess, STEP_TABLE, TestBackend, TestDatabase, format_fields, wait_until,
};

crate::declare_test_cases![
    preview_shows_order_and_what_is_left_out,
    batch_runs_in_order_and_survives_a_hangup,
    failure_skips_only_its_dependents,
    load_that_someone_else_began_is_not_started,
    killed_runner_is_resumed_without_repeating_a_load,
    upstream_load_that_someone_else_began_is_waited_for,
    batch_is_refused_while_its_dependencies_cannot_be_read,
];

/// Appends the loader's name to `started`, and waits for the exit code in the file with that name.
const LOAD_SCRIPT: &str =
    "echo $1 >> started; while [ ! -s $1 ] && [ -e started ]; do sleep 0.05; done; exit $(cat $1)";

/// Creates the overdue chain Stage, Facts and Mart, with ids in the reverse order, and Side, which depends on Stage.
pub fn create_database(backend: TestBackend) -> TestDatabase {
    let mut database = TestDatabase::new(backend, &[LOADER_TABLE, STEP_TABLE]);
    for (loader_id, name) in (1..).zip(["Mart", "Facts", "Side", "Stage"]) {
        database.insert_loader(loader_id, name, 30 * DAY, 7);
    }
    write_config(&database, "*");
    database
}

fn write_config(database: &TestDatabase, retrigger_pattern: &str) {
    let rule_toml = format!(
        "[[retrigger]]\nmatch = '{retrigger_pattern}'\ncommand = ['sh', '-c', \"{LOAD_SCRIPT}\", 'sh', '{{name}}']"
    );
    database
        .write_config("", &format!("{CHAIN_CONFIG}[[dependency]]\nmatch = 'Side'\nupstream = 'Stage'\n{rule_toml}"));
}

fn list_started_loads(database: &TestDatabase) -> Vec<String> {
    std::fs::read_to_string(database.get_path("started")).unwrap_or_default().lines().map(String::from).collect()
}

pub fn wait_for_start(database: &TestDatabase, name: &str) {
    wait_until(&format!("{name} to start"), || {
        list_started_loads(database).iter().any(|started_name| started_name == name)
    });
}

/// Ends the load of `name` with `exit_code` once it has started. A successful one advances `LastLoad`.
pub fn finish_load(database: &mut TestDatabase, name: &str, exit_code: u8) {
    wait_for_start(database, name);
    if exit_code == 0 {
        database.set_last_load(name, (database.clock.now - Utc::now()).num_seconds());
    }
    std::fs::write(database.get_path(name), exit_code.to_string()).unwrap();
}

pub fn spawn_command(database: &TestDatabase, arguments: &[&str]) -> Child {
    database.build_command(arguments).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

fn list_outcomes(database: &TestDatabase) -> Vec<String> {
    format_fields(&database.run_cli_json(&["batches"])["batches"][0]["loads"], &["subject", "outcome"])
}

fn preview_shows_order_and_what_is_left_out(backend: TestBackend) {
    let mut database = create_database(backend);
    database
        .run_cli(&["retrigger", "--match", "*", "--dry-run"])
        .assert_exit(0, "1. Stage: ")
        .assert_exit(0, "4. Mart, after Facts");
    database
        .run_cli(&["retrigger", "Facts", "--downstream", "--dry-run"])
        .assert_exit(0, "2 loaders")
        .assert_exit(0, "upstream Stage has a problem");
    database
        .run_cli(&["retrigger", "Mart", "--downstream", "--dry-run"])
        .assert_exit(0, "no load is known to depend on Mart");
    write_config(&database, "*e");
    database
        .run_cli(&["retrigger", "Stage", "--downstream", "--dry-run"])
        .assert_exit(0, "Facts: no [[retrigger]] rule");
    write_config(&database, "*t");
    database.run_cli(&["retrigger", "Stage", "--downstream", "--dry-run"]).assert_exit(2, "none of the 4 targets");
    write_config(&database, "*");
    (5..7).for_each(|loader_id| database.insert_loader(loader_id, &format!("Feed {loader_id}"), DAY, 7));
    database.run_cli(&["retrigger", "--match", "Feed*", "--dry-run"]).assert_exit(0, "not known: no dependency links");
}

fn batch_runs_in_order_and_survives_a_hangup(backend: TestBackend) {
    let mut database = create_database(backend);
    let mut process =
        PtyProcess::spawn_command(&database.build_command(&["retrigger", "--match", "*", "--yes"]), 120, 30);
    process.wait_for_text("Stage: running").close_terminal().wait_for_exit();
    assert_eq!(list_outcomes(&database), ["Stage running", "Facts queued", "Side queued", "Mart queued"]);
    database.run_cli(&["retrigger", "Mart", "--yes"]).assert_exit(2, "Mart is queued in a running batch");
    finish_load(&mut database, "Stage", 0);
    wait_for_start(&database, "Side");
    assert_eq!(list_started_loads(&database), ["Stage", "Facts", "Side"]);
    for name in ["Facts", "Mart", "Side"] {
        finish_load(&mut database, name, 0);
    }
    wait_until("the batch to end", || database.run_cli_json(&["batches"])["batches"][0]["state"] == "done");
    database.run_cli(&["status"]).assert_exit(0, "");
}

fn failure_skips_only_its_dependents(backend: TestBackend) {
    let mut database = create_database(backend);
    let mut process = spawn_command(&database, &["retrigger", "Stage", "--downstream", "--yes"]);
    for (name, exit_code) in [("Stage", 0), ("Facts", 1), ("Side", 0)] {
        finish_load(&mut database, name, exit_code);
    }
    assert_eq!(process.wait().unwrap().code(), Some(1));
    assert_eq!(list_outcomes(&database), ["Stage loaded", "Facts failed", "Side loaded", "Mart skipped"]);
    let batch_id = database.run_cli_json(&["batches"])["batches"][0]["id"].as_str().unwrap().to_string();
    database.run_cli(&["batches", "resume", &batch_id, "--yes"]).assert_exit(2, "retrigger it yourself, then resume");
}

fn load_that_someone_else_began_is_not_started(backend: TestBackend) {
    let mut database = create_database(backend);
    let mut process = spawn_command(&database, &["retrigger", "Stage", "--downstream", "--yes"]);
    wait_for_start(&database, "Stage");
    database.insert_step(1, "Facts", "Load", MINUTE, None);
    finish_load(&mut database, "Stage", 0);
    finish_load(&mut database, "Side", 0);
    assert_eq!(process.wait().unwrap().code(), Some(2));
    assert_eq!(list_outcomes(&database), ["Stage loaded", "Facts refused", "Side loaded", "Mart skipped"]);
    assert_eq!(list_started_loads(&database), ["Stage", "Side"]);
}

fn killed_runner_is_resumed_without_repeating_a_load(backend: TestBackend) {
    let mut database = create_database(backend);
    let mut process = spawn_command(&database, &["retrigger", "Stage", "--downstream", "--yes"]);
    wait_for_start(&database, "Stage");
    let batch_id = database.run_cli_json(&["batches"])["batches"][0]["id"].as_str().unwrap().to_string();
    database.run_cli(&["batches", "resume", &batch_id, "--yes"]).assert_exit(2, "is still running");
    kill_process(find_child_process(process.id()), Signal::KILL).unwrap();
    assert_eq!(process.wait().unwrap().code(), Some(3));
    assert_eq!(list_outcomes(&database), ["Stage running", "Facts cancelled", "Side cancelled", "Mart cancelled"]);
    database.run_cli(&["journal", "--loader", "Mart"]).assert_exit(0, "never started");

    let mut process = spawn_command(&database, &["batches", "resume", &batch_id, "--yes"]);
    wait_until("the second batch", || list_outcomes(&database) == ["Facts queued", "Side queued", "Mart queued"]);
    for name in ["Stage", "Facts", "Side", "Mart"] {
        finish_load(&mut database, name, 0);
    }
    assert_eq!(process.wait().unwrap().code(), Some(0));
    assert_eq!(list_started_loads(&database), ["Stage", "Facts", "Side", "Mart"]);
    database.run_cli(&["batches", "resume", &batch_id, "--yes"]).assert_exit(0, "none of the 4 targets needs");
}

fn upstream_load_that_someone_else_began_is_waited_for(backend: TestBackend) {
    let mut database = create_database(backend);
    database.insert_step(0, "Stage", "Load", DAY, DAY - MINUTE);
    database.insert_step(1, "Stage", "Load", MINUTE, None);
    database.run_cli(&["retrigger", "Facts", "--dry-run"]).assert_exit(0, "upstream Stage is running");
    let mut process = spawn_command(&database, &["retrigger", "Facts", "--downstream", "--yes"]);
    wait_until("the batch", || database.run_cli_json(&["batches"])["batches"][0]["state"] == "running");
    assert_eq!(list_outcomes(&database), ["Facts queued", "Mart queued"]);
    database.run_sql("DELETE FROM mda.admin_run WHERE Runid = 1");
    assert_eq!(process.wait().unwrap().code(), Some(2));
    assert_eq!(list_outcomes(&database), ["Facts skipped", "Mart skipped"]);
}

fn batch_is_refused_while_its_dependencies_cannot_be_read(backend: TestBackend) {
    let database = create_database(backend);
    let source_toml = "[[source]]\nname = 'Edges'\n[source.dependencies]\ntable = 'dbo.Edges'\nselect = 'SELECT name, upstream FROM {table}'\n";
    database.write_config("", &format!("{source_toml}[[retrigger]]\nmatch = '*'\ncommand = ['true']"));
    for arguments in [["retrigger", "--match", "*", "--yes"], ["retrigger", "--downstream", "Stage", "--yes"]] {
        database.run_cli(&arguments).assert_exit(2, "Edges cannot be read, so the order of these loads is not known");
    }
}

/// Returns the only child of the process `parent_id`.
fn find_child_process(parent_id: u32) -> Pid {
    let find_id = |entry: std::fs::DirEntry| {
        let status_text = std::fs::read_to_string(entry.path().join("status")).ok()?;
        status_text
            .contains(&format!("PPid:\t{parent_id}\n"))
            .then(|| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))?
    };
    std::fs::read_dir("/proc").unwrap().flatten().find_map(find_id).unwrap()
}
