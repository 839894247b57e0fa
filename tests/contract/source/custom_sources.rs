//! Tests user-defined sources, the virtual loaders derived from them, and the `init` and `doctor` commands.

use chrono::TimeDelta;

use crate::support::{
    DAY, HOUR, LOADER_TABLE, MINUTE, PtyProcess, STEP_TABLE, TestBackend, TestDatabase, format_fields,
};

crate::declare_test_cases![
    example_source_yields_runs_steps_and_errors,
    invalid_column_or_type_fails_only_its_source_with_fix_hint,
    undecodable_row_does_not_hide_other_rows,
    canceled_run_with_rejects_does_not_resolve_failure,
    preset_role_rejects_states_key_without_select,
    process_becomes_virtual_loader_with_stored_max_interval,
    virtual_loader_stays_overdue_after_run_purge,
    custom_loader_registry_is_editable,
    init_generates_valid_source_config,
    doctor_reports_errors_and_recommendations,
];

pub const LOAD_LOG_TABLE: &str = "dbo.[Load Log] (LoadID int, FeedName varchar(50), StartTime datetime2, EndTime datetime2, Status varchar(9), RowsLoaded varchar(9), ErrorText varchar(99))";
pub const DEFAULT_SELECT_LIST: &str = "LoadID AS run, FeedName AS process, {StartTime} AS started, EndTime AS ended, Status AS state, RowsLoaded AS inserted";

pub fn build_source_config(select_list: &str) -> String {
    format!(
        "[[source]]\nname = 'Own'\n[source.runs]\ntable = 'dbo.[Load Log]'\nselect = \"SELECT {select_list} FROM {{table}}\"\nstates = {{ S = 'succeeded', F = 'failed' }}\n"
    )
}

pub fn insert_run(
    database: &mut TestDatabase,
    load_id: i64,
    feed_name: &str,
    seconds_ago: i64,
    run_status: &str,
    row_count_text: &str,
) {
    let error_text = (run_status == "Failed").then_some("it broke");
    database.insert_row(
        "dbo.[Load Log]",
        [
            load_id.into(),
            feed_name.into(),
            database.get_time_ago(seconds_ago),
            database.get_time_ago(seconds_ago - 60),
            run_status.into(),
            row_count_text.into(),
            error_text.into(),
        ],
    );
}

fn example_source_yields_runs_steps_and_errors(backend: TestBackend) {
    let mut database = TestDatabase::new(
        backend,
        &[
            "dbo.Batch (BatchID int, JobName varchar(50), StartedUtc datetime2, FinishedUtc datetime2, Status char(1))",
            "dbo.BatchTask (BatchID int, TaskName varchar(50), StartedUtc datetime2, FinishedUtc datetime2, Status char(1), RowsWritten int, ErrorText nvarchar(400))",
        ],
    );
    std::fs::write(database.get_path("etltop/own.toml"), include_str!("../../../config/examples/source.toml")).unwrap();
    database.write_config("timezone = 'Asia/Tokyo'", "");
    let config_path = database.get_path("etltop/config.toml");
    std::fs::write(
        &config_path,
        format!("source_files = ['own.toml']\n{}", std::fs::read_to_string(&config_path).unwrap()),
    )
    .unwrap();
    database.clock.zone = "UTC".parse().unwrap();
    let [first_timestamp, second_timestamp, recent_timestamp] =
        [3 * HOUR, 2 * HOUR, 5 * MINUTE].map(|seconds_ago| database.format_time_ago(seconds_ago));
    database.run_sql(&format!(
        "INSERT INTO dbo.Batch VALUES (1, 'Handled', {first_timestamp}, {second_timestamp}, 'S'), (2, 'Broken', {second_timestamp}, NULL, 'F'), (3, 'Live', {recent_timestamp}, '9999-12-31', 'E'), \
         (4, 'Planned', '0001-01-01', NULL, 'E'), (5, 'Planned', '9999-12-31', NULL, 'E')"
    ));
    database.run_sql(&format!(
        "INSERT INTO dbo.BatchTask VALUES (1, 'Try', {first_timestamp}, {first_timestamp}, 'F', 0, 'handled'), (1, 'Load', {first_timestamp}, {second_timestamp}, 's', 7, NULL), \
         (2, 'Load', {second_timestamp}, NULL, 'F', 0, 'disk full'), (3, 'Read', {recent_timestamp}, {recent_timestamp}, '?', 1, NULL)"
    ));
    assert_eq!(
        database.list_runs(),
        [
            "Handled succeeded: (whole run) succeeded, Try failed, Load succeeded",
            "Broken failed: (whole run) failed, Load failed",
            "Live running: (whole run) running, Read unknown",
        ]
    );
    assert_eq!(database.list_problem_details(), ["failed Broken disk full (Load)"]);
    let runs_json = &database.run_cli_json(&["runs"])["runs"];
    let started_at = chrono::DateTime::parse_from_rfc3339(runs_json[0]["started"].as_str().unwrap()).unwrap();
    assert_eq!((started_at.to_utc(), &runs_json[0]["inserted"]), (database.clock.now - TimeDelta::hours(3), &7.into()));

    let mut console = PtyProcess::spawn_command(&database.build_command(&[]), 100, 30);
    console.wait_for_text("● live").wait_for_text("Problems 1");
    database.run_sql("UPDATE dbo.Batch SET Status = 'F' WHERE BatchID = 3");
    console.wait_for_text("Problems 2");
}

fn invalid_column_or_type_fails_only_its_source_with_fix_hint(backend: TestBackend) {
    let mut database = TestDatabase::new(backend, &[LOADER_TABLE, LOAD_LOG_TABLE]);
    database.insert_loader(1, "A", 30 * DAY, 7);
    (1..3).for_each(|load_id| insert_run(&mut database, load_id, "Feed", HOUR, "S", "1"));
    for (source_config, expected_text) in [
        (
            build_source_config("FeedName AS process, StartTime AS strated"),
            "an unknown column `strated`; did you mean `started`?",
        ),
        (build_source_config("FeedName AS process"), "no column `started`; add that alias with AS"),
        (
            build_source_config("FeedName AS process, {StartTme} AS started"),
            "has no column StartTme that this login can see; did you mean `StartTime`?",
        ),
        (build_source_config("FeedName AS process, nope AS started"), "nope"),
        (build_source_config("FeedName AS process, LoadID AS started"), "which is not a datetime; convert it"),
        (
            build_source_config("FeedName AS process, StartTime AS started, Status AS inserted"),
            "returns `inserted` as `S`, which is not a number",
        ),
        (
            build_source_config(DEFAULT_SELECT_LIST).replace("Load Log", "Lod Log"),
            "[Lod Log]; check that it exists, and GRANT SELECT",
        ),
    ] {
        database.write_config("", &source_config);
        let problem_details = database.list_problem_details();
        assert!(
            problem_details[0].starts_with("source Own failed")
                && problem_details[0].contains(expected_text)
                && problem_details[1].starts_with("overdue A"),
            "{problem_details:?}"
        );
    }
}

fn undecodable_row_does_not_hide_other_rows(backend: TestBackend) {
    let mut database = TestDatabase::new(backend, &[LOAD_LOG_TABLE]);
    database.write_config("", &build_source_config(DEFAULT_SELECT_LIST));
    insert_run(&mut database, 1, "Good", HOUR, "S", "12");
    insert_run(&mut database, 2, "Odd", HOUR, "S", "n/a");
    insert_run(&mut database, 3, "Bad", HOUR, "F", "0");
    assert_eq!(
        database.list_problem_details(),
        [
            "failed Bad no error was logged",
            "data_fault Own 1 row skipped: inserted: `n/a` is not an integer; a skipped row may be the latest run of Odd"
        ]
    );
}

fn canceled_run_with_rejects_does_not_resolve_failure(backend: TestBackend) {
    let mut database = TestDatabase::new(backend, &[LOAD_LOG_TABLE]);
    database.write_config("", &build_source_config(&DEFAULT_SELECT_LIST.replace("AS inserted", "AS rejected")));
    insert_run(&mut database, 1, "Feed", 2 * HOUR, "F", "0");
    insert_run(&mut database, 2, "Feed", HOUR, "cancelled", "3");
    assert_eq!(database.list_runs(), ["Feed failed: Feed failed", "Feed cancelled: Feed cancelled"]);
    insert_run(&mut database, 3, "Odd", HOUR, "PARTIAL", "5000");
    assert_eq!(database.list_problems(), ["failed Feed", "data_fault Own", "rejects Odd"]);
}

fn preset_role_rejects_states_key_without_select(backend: TestBackend) {
    let database = TestDatabase::new(backend, &[STEP_TABLE]);
    database.write_config("", "[[source]]\npreset = 'admin_run'\n[source.steps]\nstates = { ended = 'failed' }");
    database.run_cli(&["status"]).assert_exit(3, "needs a `select` too");
}

fn process_becomes_virtual_loader_with_stored_max_interval(backend: TestBackend) {
    let mut database = TestDatabase::new(backend, &[LOAD_LOG_TABLE]);
    database.write_config("", &build_source_config(DEFAULT_SELECT_LIST));
    insert_run(&mut database, 1, "Hourly", 5 * HOUR, "S", "1");
    // The last successful run of `Failing` is older than the cached runs.
    (1..=20).for_each(|days_ago| {
        insert_run(
            &mut database,
            100 + days_ago,
            "Failing",
            days_ago * DAY + HOUR,
            if days_ago == 20 { "S" } else { "F" },
            "1",
        )
    });
    let list_loaders = |database: &TestDatabase| {
        format_fields(
            &database.run_cli_json(&["status"])["loaders"],
            &["name", "state", "max_interval_s", "schedule_updates", "owners"],
        )
    };
    assert_eq!(list_loaders(&database), ["Failing unmonitored null 0 ", "Hourly unmonitored null 0 "]);
    for arguments in [
        ["set-interval", "hourly", "2d"],
        ["set-interval", "Hourly", "2h"],
        ["set-owners", "Hourly", "ana@example.com"],
        ["set-interval", "Failing", "7"],
        ["add-loader", "To come", "3d"],
    ] {
        database.run_cli(&[&arguments[..], &["--yes"]].concat()).assert_exit(0, "done");
    }
    database.run_cli(&["set-interval", "Hourly", "2 hours", "--yes"]).assert_exit(0, "nothing to change");
    assert_eq!(
        list_loaders(&database),
        ["Failing overdue 604800 1 ", "Hourly overdue 7200 2 ana@example.com", "To come never_loaded 259200 0 "]
    );
    database.run_cli(&["status"]).assert_exit(2, "no load for 20d; max 7 days");
    database.run_cli(&["undo", "Hourly", "--yes"]).assert_exit(0, "2 hours → 2 days");
    database.run_cli(&["set-interval", "To come", "none", "--yes"]).assert_exit(0, "done");
    database.run_sql("DELETE FROM dbo.[Load Log] WHERE FeedName = 'Failing'");
    assert_eq!(list_loaders(&database), ["Failing overdue 604800 1 ", "Hourly ok 172800 3 ana@example.com"]);
}

fn custom_loader_registry_is_editable(backend: TestBackend) {
    let mut database =
        TestDatabase::new(backend, &[LOADER_TABLE, "dbo.Feeds (Title varchar(20), Loaded datetime, Days int)"]);
    database.insert_loader(1, "A", HOUR, 7);
    database.insert_row("dbo.Feeds", ["B".into(), database.get_time_ago(9 * DAY), 7.into()]);
    database.write_config("", "[[source]]\nname = 'Feeds'\n[source.loaders]\ntable = 'dbo.Feeds'\nselect = 'SELECT Title AS name, Loaded AS last_load, Days AS maximum FROM {table};'\n\
        write = { name = 'Title', maximum = 'Days', largest = 999, longest_name = 20, longest_owners = 0 }\n[[retrigger]]\nmatch = '*'\ncommand = ['true']");
    assert_eq!(database.list_problems(), ["overdue B"]);
    database.run_cli(&["retrigger", "B", "--yes", "--wait"]).assert_exit(1, "its LastLoad did not advance");
    database.run_cli(&["set-interval", "B", "30d", "--yes"]).assert_exit(0, "now 30 days");
    assert_eq!(
        [database.run_sql("SELECT Days FROM dbo.Feeds"), database.run_sql("SELECT LoaderTimeMax FROM dbo.tb_Loaders")],
        [["30"], ["7"]]
    );
}

fn init_generates_valid_source_config(backend: TestBackend) {
    let mut database = TestDatabase::new(
        backend,
        &[
            LOADER_TABLE,
            LOAD_LOG_TABLE,
            "dbo.JobHistory (JobName varchar(9), StartDate datetime, EndDate datetime)",
            "dbo.RunLog (RunID int, PkgName varchar(9), WindowStart datetime, RunStartUtc datetime, RunEndUtc datetime, ErrorFlag char(1), ErrorMessage varchar(9), ExtractRowCnt int, InsertRowCnt int)",
            "dbo.Employee (JobName varchar(9), StartTime datetime, EndTime datetime)",
            "dbo.ErrorLog (ErrorLogID int, ErrorTime datetime, ErrorMessage varchar(99))",
            "dbo.etl_step_audit (etl_run_id int, package_name varchar(9), task_name varchar(9), start_dt datetime, end_dt datetime, is_success bit, rows_inserted int)",
        ],
    );
    insert_run(&mut database, 1, "Prices", 2 * HOUR, "Failed", "1");
    insert_run(&mut database, 2, "Rates", HOUR, "E", "1");
    database.insert_row(
        "dbo.etl_step_audit",
        [
            7.into(),
            "Sales".into(),
            "Copy".into(),
            database.get_time_ago(99),
            database.get_time_ago(90),
            0.into(),
            0.into(),
        ],
    );
    let output = database.run_cli(&["init", "-o", "new.toml"]);
    output
        .assert_exit(0, "Found tb_Loaders")
        .assert_exit(0, "[Load Log] looks like an audit log")
        .assert_exit(0, "Rates")
        .assert_exit(0, "3 proposed sources");
    let generated_config = std::fs::read_to_string(database.get_path("new.toml")).unwrap();
    assert!(
        generated_config.contains("#\"E\" = \"…\"  # 1 row, 1 with an end")
            && !generated_config.contains("Employee")
            && !generated_config.contains("JobHistory")
            && [
                "{RunStartUtc} AS started",
                "{InsertRowCnt} AS inserted",
                "{ErrorMessage} AS message",
                "\ntimezone = \"UTC\""
            ]
            .iter()
            .all(|inferred_setting| generated_config.contains(inferred_setting))
            && !generated_config.contains("Password="),
        "{generated_config}"
    );
    let status_json = database.run_cli_json(&["status", "--config", "new.toml"]);
    let source_name = if backend == TestBackend::Tds { "dbo.Load Log" } else { "Load Log" };
    assert_eq!(
        format_fields(&status_json["problems"], &["kind", "subject", "detail"]),
        [
            "failed Prices it broke",
            "failed Sales no error was logged (Copy)",
            &format!("data_fault {source_name} the latest run of Rates has a status that `states` does not map: E")
        ]
    );

    std::fs::write(database.get_path("new.toml"), "mine").unwrap();
    database.run_cli(&["init", "-o", "new.toml"]).assert_exit(0, "was not modified").assert_exit(0, "[[server]]");
    assert_eq!(std::fs::read_to_string(database.get_path("new.toml")).unwrap(), "mine");
}

fn doctor_reports_errors_and_recommendations(backend: TestBackend) {
    let mut database = TestDatabase::new(backend, &[LOADER_TABLE, STEP_TABLE, LOAD_LOG_TABLE]);
    database.insert_loader(1, "A", HOUR, 7);
    database
        .run_cli(&["doctor"])
        .assert_exit(0, "tb_Loaders loaders: 1 row")
        .assert_exit(0, "ok   permissions")
        .assert_exit(0, "ok   clock");
    database.set_owners("A", "ana at example.com");
    database.insert_step(1, "P", "S", 99 * DAY, 99 * DAY);
    (0..14).for_each(|_| _ = database.run_sql("INSERT INTO mda.admin_run SELECT * FROM mda.admin_run"));
    for (load_id, seconds_ago, run_status) in [(1, HOUR, "Q"), (1, HOUR, "Q"), (2, -DAY, "S")] {
        insert_run(&mut database, load_id, "Feed", seconds_ago, run_status, "1");
    }
    database.write_config("", &(build_source_config(DEFAULT_SELECT_LIST) + "[[retrigger]]\nmatch = 'A'\ncommand = ['no-such-program']\n[[retrigger]]\nmatch = 'Z*'\ncommand = ['true']"));
    let output = database.run_cli(&["doctor"]);
    for expected_text in [
        "`Q` (2 rows)",
        "1 key (run, process, started)",
        "1 row dated in the future",
        "FAIL retrigger A: there is no program",
        "Z*: this rule applies to no loader",
        "`ana at example.com` (A)",
    ] {
        output.assert_exit(1, expected_text);
    }
    database.run_sql(output.stdout.lines().find(|line| line.contains("CREATE INDEX")).unwrap());
    assert!(!database.run_cli(&["doctor"]).stdout.contains("CREATE INDEX"));
}

fn virtual_loader_stays_overdue_after_run_purge(backend: TestBackend) {
    let mut database = TestDatabase::new(backend, &[LOAD_LOG_TABLE]);
    database.write_config("", &build_source_config(DEFAULT_SELECT_LIST));
    insert_run(&mut database, 1, "Prices", 9 * DAY, "S", "1");
    database.run_cli(&["set-interval", "Prices", "2d", "--yes"]).assert_exit(0, "done");
    let details_before_purge = database.list_problem_details();
    database.run_sql("DELETE FROM dbo.[Load Log]");
    assert_eq!(
        (database.list_problem_details(), database.list_problems()),
        (details_before_purge, vec!["overdue Prices".to_string()])
    );
    database.run_sql("DROP TABLE dbo.[Load Log]");
    database
        .run_cli(&["doctor"])
        .assert_exit(1, if backend == TestBackend::Tds { "GRANT SELECT ON [dbo].[Load Log] TO" } else { "cannot see" });
}
