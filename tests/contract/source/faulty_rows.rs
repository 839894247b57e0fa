//! Tests rows that are skipped or have an unmapped status, which can hide the latest run of a process.

use etltop::source::{PollDepth, SourceReader};

use super::custom_sources::{DEFAULT_SELECT_LIST, LOAD_LOG_TABLE, build_source_config, insert_run};
use crate::monitor::create_poller;
use crate::support::{
    DAY, ERROR_TABLE, HOUR, LOADER_TABLE, MAIL_CONFIG, MINUTE, PACKAGE_TABLE, TestBackend, TestDatabase,
    build_test_connector, format_fields,
};

crate::declare_test_cases![
    faulty_latest_run_is_critical_and_blocks_retrigger,
    null_package_status_is_unmapped,
    failure_with_sentinel_start_is_reported,
    repeated_cancellations_are_incomplete_until_a_load,
    faulty_row_persists_across_partial_queries,
];

fn create_database(backend: TestBackend) -> TestDatabase {
    let database = TestDatabase::new(backend, &[LOADER_TABLE, LOAD_LOG_TABLE]);
    let rule_toml = "[[retrigger]]\nmatch = '*'\ncommand = ['true']\n";
    database.write_config("", &format!("{MAIL_CONFIG}{rule_toml}{}", build_source_config(DEFAULT_SELECT_LIST)));
    database
}

fn list_severities(database: &TestDatabase) -> Vec<String> {
    format_fields(&database.run_cli_json(&["status"])["problems"], &["kind", "severity"])
}

fn faulty_latest_run_is_critical_and_blocks_retrigger(backend: TestBackend) {
    let warning = &["data_fault warning"][..];
    for (seconds_ago, status, row_count_text, expected_text, expected_final_problems) in [
        (2 * HOUR, "Aborted", "1", "the latest run of Feed has a status that `states` does not map: Aborted", &[][..]),
        (20 * DAY, "Unknown", "1", "does not map: Unknown", &[]),
        (2 * HOUR, "S", "n/a", "is not an integer; a skipped row may be the latest run of Feed", warning),
        (-2 * HOUR, "F", "1", "is in the future", &["data_fault critical"]),
    ] {
        let mut database = create_database(backend);
        database.insert_loader(1, "Feed", HOUR, 7);
        insert_run(&mut database, 1, "Other", HOUR, "S", "1");
        insert_run(&mut database, 2, "Feed", seconds_ago, status, row_count_text);
        assert_eq!(list_severities(&database), ["data_fault critical"], "{expected_text}");
        let output = database.run_cli(&["status"]);
        assert!(output.exit_code >= 2 && output.stdout.contains(expected_text), "{}", output.stdout);
        assert_eq!(database.send_alerts_at(0).len(), 1);
        database.run_cli(&["retrigger", "Feed", "--yes"]).assert_exit(2, "Feed may be running already");
        database.run_cli(&["retrigger", "Other", "--dry-run"]).assert_exit(0, "true");

        insert_run(&mut database, 3, "Feed", 30 * MINUTE, "cancelled", "1");
        assert_eq!(list_severities(&database), ["data_fault critical"]);
        insert_run(&mut database, 4, "Feed", 20 * MINUTE, "S", "1");
        assert_eq!(list_severities(&database), expected_final_problems);
        assert_eq!(database.run_cli(&["retrigger", "Feed", "--dry-run"]).exit_code == 0, seconds_ago > 0);
    }
}

fn null_package_status_is_unmapped(backend: TestBackend) {
    let mut database = TestDatabase::new(backend, &[PACKAGE_TABLE, ERROR_TABLE]);
    database.insert_package_log_row(1, "Prices", "a.csv", [1, 0, 1], 2 * HOUR, HOUR);
    database.run_sql("UPDATE dbo.PackageLog SET Package_Status = NULL");
    assert_eq!(list_severities(&database), ["data_fault critical"]);
    assert!(database.list_problem_details()[0].ends_with("does not map: NULL"));
}

fn faulty_row_persists_across_partial_queries(backend: TestBackend) {
    let mut database = TestDatabase::new(backend, &[LOAD_LOG_TABLE]);
    database.write_config("", &build_source_config(DEFAULT_SELECT_LIST));
    insert_run(&mut database, 1, "Monthly", 20 * DAY, "Aborted", "1");
    insert_run(&mut database, 2, "Recent", MINUTE, "S", "n/a");
    insert_run(&mut database, 3, "Recent", 2 * MINUTE, "S", "1");
    let now = database.clock.now;
    let mut poller = create_poller(&database, &build_test_connector(&database.load_settings(), move || now, None));
    poller.poll_source(PollDepth::Changed);
    poller.run_additional_read(SourceReader::read_old_open_runs).unwrap();
    let mut count_faulty_rows =
        || poller.poll_source(PollDepth::Recent).data.history.as_ref().unwrap().faulty_rows.len();
    assert_eq!(count_faulty_rows(), 2);
    database.run_sql("UPDATE dbo.[Load Log] SET RowsLoaded = '1'");
    assert_eq!(count_faulty_rows(), 1);
}

fn failure_with_sentinel_start_is_reported(backend: TestBackend) {
    for start_text in ["0001-01-01", "1900-01-01", "9999-12-31"] {
        let mut database = create_database(backend);
        for (load_id, feed_name) in [(1, "Ended"), (3, "Open"), (5, "Planned")] {
            insert_run(&mut database, load_id, feed_name, 2 * HOUR, "S", "1");
            insert_run(&mut database, load_id + 1, feed_name, HOUR, if load_id == 5 { "S" } else { "F" }, "1");
        }
        database.run_sql(&format!("UPDATE dbo.[Load Log] SET StartTime = '{start_text}' WHERE LoadID IN (2, 4, 6)"));
        database.run_sql("UPDATE dbo.[Load Log] SET EndTime = NULL WHERE LoadID IN (4, 6)");
        let details = database.list_problem_details();
        assert!(details.len() == 2 && details[0].starts_with("failed Ended"), "{start_text}: {details:?}");
        assert!(details[1].ends_with("may be the latest run of Open"), "{start_text}: {details:?}");
    }
    let mut database = create_database(TestBackend::Sqlite);
    insert_run(&mut database, 99, "Other", HOUR, "S", "1");
    for (load_id, start_text) in (1..).zip([
        "2/1/2027 03:00",
        "20.01.2027",
        "09/01/2027",
        "31/12/2026",
        "2026-31-12 01:00",
        "2026/12/31",
        "yesterday",
    ]) {
        insert_run(&mut database, load_id, &format!("Feed {load_id}"), HOUR, "F", "1");
        database.run_sql(&format!("UPDATE dbo.[Load Log] SET StartTime = '{start_text}' WHERE LoadID = {load_id}"));
        assert_eq!(list_severities(&database), ["data_fault critical"], "{start_text}");
        database.run_cli(&["retrigger", &format!("Feed {load_id}"), "--yes"]).assert_exit(2, "");
        let detail = database.list_problem_details().remove(0);
        assert!(detail.contains(&format!("Feed {load_id}")), "{start_text}: {detail}");
        assert!(detail.contains("1 row skipped"), "{start_text}: {detail}");
        database
            .run_sql(&format!("UPDATE dbo.[Load Log] SET StartTime = EndTime, Status = 'S' WHERE LoadID = {load_id}"));
    }
}

fn repeated_cancellations_are_incomplete_until_a_load(backend: TestBackend) {
    let mut database = create_database(backend);
    let mut load_ids = 1..;
    for (feed_name, statuses) in
        [("Thrice", "SSccc"), ("Twice", "SSScc"), ("Routine", "SccSccc"), ("Continuous", "cccc")]
    {
        for (days_ago, status) in (0..).zip(statuses.chars().rev()) {
            let status = if status == 'S' { "S" } else { "cancelled" };
            insert_run(&mut database, load_ids.next().unwrap(), feed_name, days_ago * DAY + 2 * HOUR, status, "1");
        }
    }
    assert_eq!(database.list_problem_details(), ["incomplete Thrice cancelled 3 times in a row"]);
    database.run_sql("DELETE FROM dbo.[Load Log] WHERE LoadID BETWEEN 2 AND 5");
    assert_eq!(database.list_problems(), ["incomplete Thrice"]);
    insert_run(&mut database, 100, "Thrice", HOUR, "S", "1");
    database.run_cli(&["status"]).assert_exit(0, "");
}
