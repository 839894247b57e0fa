//! Tests that a problem closes only on evidence, and that an acknowledgement covers only what was shown.

use chrono::TimeDelta;
use etltop::domain::ProblemKind;

use crate::support::{
    DAY, ERROR_TABLE, HOUR, LOADER_TABLE, MAIL_CONFIG, MINUTE, PACKAGE_TABLE, PtyProcess, STEP_TABLE, TestBackend,
    TestDatabase, assess_at_time, format_fields,
};

crate::declare_test_cases![
    failure_outlasts_its_rows_until_a_later_success,
    console_shows_and_acknowledges_problem_of_deleted_loader,
    purged_errors_do_not_turn_failed_runs_into_loads,
    dropped_error_table_closes_no_problem,
    partial_or_empty_run_does_not_resolve_purged_failure,
    missing_step_stays_open_until_acknowledged,
    future_last_load_is_no_recovery_when_its_time_comes,
    missing_step_or_rows_outlast_their_baseline,
    acknowledgement_does_not_cover_another_cause,
    acknowledgement_without_start_time_ends_with_its_problem,
    unmute_ends_suppressions_of_linked_process,
    renamed_loader_keeps_its_incident_and_mute,
    ignored_subjects_are_counted_and_raise_no_problem,
    future_dated_success_is_no_recovery_when_its_time_comes,
    problem_from_a_clock_that_was_ahead_can_be_acknowledged,
];

const NO_ITEMS: [&str; 0] = [];

fn create_database(backend: TestBackend) -> TestDatabase {
    let mut database = TestDatabase::new(backend, &[LOADER_TABLE, PACKAGE_TABLE, ERROR_TABLE]);
    database.write_config("", MAIL_CONFIG);
    database.insert_loader(1, "A", HOUR, 7);
    database
}

/// Inserts a run of package `A` that has status 1, and fails only by its row in `ErrorLog`.
fn insert_failed_file(
    database: &mut TestDatabase,
    execution_number: u32,
    file_name: &str,
    message: &str,
    age_seconds: i64,
) {
    database.insert_package_log_row(execution_number, "A", file_name, [5, 0, 1], age_seconds + MINUTE, age_seconds);
    database.insert_error(execution_number, Some("A"), Some(file_name), Some(message), age_seconds);
}

fn failure_outlasts_its_rows_until_a_later_success(backend: TestBackend) {
    for removal_sql in [
        "DELETE FROM dbo.ErrorLog",
        "DELETE FROM dbo.ErrorLog; DELETE FROM dbo.PackageLog",
        "DELETE FROM dbo.ErrorLog; UPDATE dbo.PackageLog SET Package_Description = 'B'",
    ] {
        let mut database = create_database(backend);
        insert_failed_file(&mut database, 1, "a.csv", "Login failed", HOUR);
        assert_eq!(database.send_alerts_at(0), ["owner: A: failed"]);
        for sql in removal_sql.split("; ") {
            database.run_sql(sql);
        }
        assert_eq!(database.send_alerts_at(0), NO_ITEMS, "{removal_sql}");
        database.run_cli(&["status"]).assert_exit(2, "ago): Login failed (a.csv); no success since");

        database.insert_package_log_row(2, "A", "b.csv", [5, 0, 1], 30 * MINUTE, 29 * MINUTE);
        database.insert_package_log_row(3, "A", "a.csv", [5, 0, 1], 20 * MINUTE, -DAY);
        assert_eq!(database.send_alerts_at(0), NO_ITEMS, "another file, or a future end time, is no evidence");
        database.run_sql("DELETE FROM dbo.PackageLog WHERE Start_DateTime < End_DateTime AND File_Name = 'a.csv'");
        database.insert_package_log_row(4, "A", "a.csv", [5, 0, 1], 10 * MINUTE, 9 * MINUTE);
        database.run_cli(&["status"]).assert_exit(0, "OK");
        assert_eq!(database.send_alerts_at(MINUTE), ["owner: A: recovered"], "{removal_sql}");
    }
}

fn console_shows_and_acknowledges_problem_of_deleted_loader(backend: TestBackend) {
    let mut database = create_database(backend);
    database.insert_loader(2, "Retired", 30 * DAY, 7);
    database.insert_loader(3, "Obsolete", 30 * DAY, 7);
    database.run_cli(&["status"]).assert_exit(2, "2 critical");
    database.run_sql("DELETE FROM dbo.tb_Loaders WHERE LoaderID > 1");
    database.run_cli(&["ack", "obsolete", "--yes"]).assert_exit(0, "done");
    assert_eq!(database.list_problems(), ["overdue Retired"]);

    let mut console = PtyProcess::spawn_command(&database.build_command(&[]), 120, 30);
    console.wait_for_text("as of ");
    console.send_keys("A");
    console.wait_for_text("Acknowledge");
    console.confirm_dialog();
    console.wait_for_text("No problems");
    database.run_cli(&["status"]).assert_exit(0, "OK");
}

fn purged_errors_do_not_turn_failed_runs_into_loads(backend: TestBackend) {
    let mut database = TestDatabase::new(backend, &[PACKAGE_TABLE, ERROR_TABLE]);
    database.write_config("", MAIL_CONFIG);
    database.insert_package_log_row(1, "A", "a.csv", [5, 0, 1], 5 * DAY + MINUTE, 5 * DAY);
    insert_failed_file(&mut database, 2, "a.csv", "Login failed", 2 * HOUR);
    insert_failed_file(&mut database, 3, "a.csv", "Login failed", HOUR);
    database.run_cli(&["set-interval", "A", "1d", "--yes", "--reason", "daily"]).assert_exit(0, "done");
    assert_eq!(database.send_alerts_at(0), ["dba: A: failed and overdue"]);
    database.run_sql("DELETE FROM dbo.ErrorLog");
    assert_eq!(database.send_alerts_at(0), NO_ITEMS);
    assert_eq!(database.list_problems(), ["failed A", "overdue A"]);
}

fn dropped_error_table_closes_no_problem(backend: TestBackend) {
    let mut database = create_database(backend);
    insert_failed_file(&mut database, 1, "a.csv", "Login failed", HOUR);
    assert_eq!(database.send_alerts_at(0), ["owner: A: failed"]);
    database.run_sql("DROP TABLE dbo.ErrorLog");
    assert_eq!(database.send_alerts_at(0), ["dba: PackageLog: data fault"]);
    database
        .run_cli(&["status"])
        .assert_exit(2, "Login failed")
        .assert_exit(2, "its table of errors is no longer found");
}

fn missing_step_or_rows_outlast_their_baseline(backend: TestBackend) {
    for (fault_sql, expected_problem) in
        [("DELETE FROM mda.admin_run", "incomplete A"), ("UPDATE mda.admin_run SET Inserted = 0", "volume A")]
    {
        let mut database = TestDatabase::new(backend, &[STEP_TABLE]);
        let insert_run = |database: &mut TestDatabase, run_id: i64, has_fault: bool| {
            let age_seconds = (20 - run_id) * HOUR;
            database.insert_step(run_id, "A", "Extract", age_seconds, age_seconds - MINUTE);
            database.insert_step(run_id, "A", "Publish", age_seconds - MINUTE, age_seconds - 2 * MINUTE);
            database.run_sql(&format!("UPDATE mda.admin_run SET Inserted = 1000 WHERE Runid = {run_id}"));
            if has_fault {
                database.run_sql(&format!("{fault_sql} WHERE Runid = {run_id} AND [Action] = 'Publish'"));
            }
        };
        (1..=16).for_each(|run_id| insert_run(&mut database, run_id, run_id == 16));
        assert_eq!(database.list_problems(), [expected_problem]);
        database.run_sql("DELETE FROM mda.admin_run");
        insert_run(&mut database, 17, true);
        assert_eq!(database.list_problems(), [expected_problem]);
        insert_run(&mut database, 18, false);
        assert_eq!(database.list_problems(), NO_ITEMS);
    }
}

/// Inserts a run of process `A` with the first `step_count` of its steps, each with `row_count` rows.
fn insert_daily_run(database: &mut TestDatabase, days_ago: i64, step_count: usize, row_count: i64) {
    for (step_index, step_name) in (0..).zip(&["Extract", "Merge", "Publish"][..step_count]) {
        let age_seconds = days_ago * DAY + HOUR - step_index * MINUTE;
        database.insert_step(100 - days_ago, "A", step_name, age_seconds, age_seconds - MINUTE);
    }
    database.run_sql(&format!("UPDATE mda.admin_run SET Inserted = {row_count} WHERE Runid = {}", 100 - days_ago));
}

fn partial_or_empty_run_does_not_resolve_purged_failure(backend: TestBackend) {
    for (step_count, row_count, is_resolved) in [(1, 1_000, false), (3, 0, false), (3, 1_000, true)] {
        let mut database = TestDatabase::new(backend, &[STEP_TABLE]);
        (2..8).for_each(|days_ago| insert_daily_run(&mut database, days_ago, 3, 1_000));
        insert_daily_run(&mut database, 1, 1, 1_000);
        database.insert_step(99, "A", "Merge", DAY, None);
        assert!(database.list_problems().contains(&"suspected_dead A".into()));
        database.run_sql("DELETE FROM mda.admin_run");
        insert_daily_run(&mut database, 0, step_count, row_count);
        assert_eq!(database.list_problems().contains(&"suspected_dead A".into()), !is_resolved, "{step_count} steps");
    }
}

fn missing_step_stays_open_until_acknowledged(backend: TestBackend) {
    let mut database = TestDatabase::new(backend, &[STEP_TABLE]);
    database.write_config("", &format!("{MAIL_CONFIG}[watch]\nremind_every = 'never'"));
    (1..13).for_each(|days_ago| insert_daily_run(&mut database, days_ago, 3, 1_000));
    database.run_cli(&["set-interval", "A", "1d", "--yes"]).assert_exit(0, "done");
    for day_index in 0..18 {
        insert_daily_run(&mut database, -day_index, 2, 1_000);
        let summaries = database.send_alerts_at(day_index * DAY);
        assert!(summaries.iter().all(|summary| !summary.contains("recovered")), "day {day_index}: {summaries:?}");
    }
    let assessment = assess_at_time(&database.load_settings(), database.clock.now + TimeDelta::days(17));
    assert!(assessment.problems.iter().any(|problem| problem.kind == ProblemKind::Incomplete));
}

fn future_last_load_is_no_recovery_when_its_time_comes(backend: TestBackend) {
    let mut database = create_database(backend);
    database.set_last_load("A", 30 * DAY);
    assert_eq!(database.send_alerts_at(0), ["owner: A: overdue"]);
    database.set_last_load("A", -5 * HOUR);
    assert_eq!(database.send_alerts_at(MINUTE), ["dba: A: data fault", "owner: A: data fault"]);
    assert!(database.send_alerts_at(6 * HOUR).iter().all(|summary| !summary.contains("recovered")));
    database.set_last_load("A", -7 * HOUR);
    assert_eq!(database.send_alerts_at(8 * HOUR), ["owner: A: recovered"]);
}

fn acknowledgement_does_not_cover_another_cause(backend: TestBackend) {
    for (file_name, message, expected_exit_code, expected_summaries) in [
        ("a.csv", "Login failed, error 18456", 0, &[][..]),
        ("a.csv", "Disk full", 2, &["owner: A: failed"]),
        ("a.csv", "Login failed, error 824", 2, &["owner: A: failed"]),
        ("b.csv", "Login failed, error 18456", 2, &["owner: A: failed"]),
    ] {
        let mut database = create_database(backend);
        insert_failed_file(&mut database, 1, "a.csv", "Login failed, error 18456", HOUR);
        assert_eq!(database.send_alerts_at(0), ["owner: A: failed"]);
        database.run_cli(&["ack", "A", "--yes"]).assert_exit(0, "done");
        insert_failed_file(&mut database, 2, file_name, message, MINUTE);
        database.run_cli(&["status"]).assert_exit(expected_exit_code, message);
        assert_eq!(database.send_alerts_at(MINUTE), expected_summaries, "{file_name}: {message}");
        assert_eq!(database.send_alerts_at(2 * MINUTE), NO_ITEMS);
    }
}

fn acknowledgement_without_start_time_ends_with_its_problem(backend: TestBackend) {
    let mut database = create_database(backend);
    database.run_sql("DELETE FROM dbo.tb_Loaders");
    database.run_cli(&["ack", "tb_Loaders", "--yes"]).assert_exit(0, "done");
    database.run_cli(&["status"]).assert_exit(0, "acked");
    database.insert_loader(1, "A", HOUR, 7);
    assert_eq!(database.list_problems(), NO_ITEMS);
    database.run_sql("DELETE FROM dbo.tb_Loaders");
    database.run_cli(&["status"]).assert_exit(3, "it is empty");
}

fn unmute_ends_suppressions_of_linked_process(backend: TestBackend) {
    let mut database = create_database(backend);
    insert_failed_file(&mut database, 1, "a.csv", "Login failed", HOUR);
    database.run_cli(&["ack", "A", "--yes"]).assert_exit(0, "done");
    database.run_cli(&["unmute", "A", "--yes"]).assert_exit(0, "done");
    database.run_cli(&["status"]).assert_exit(2, "Login failed");

    database.insert_package_log_row(2, "Package B", "b.csv", [0, 0, 0], 2 * HOUR, HOUR);
    database.run_cli(&["mute", "Package B", "4h", "--yes"]).assert_exit(0, "done");
    database.insert_loader(2, "B", HOUR, 7);
    database.write_config("", "[[link]]\nmatch = 'B'\nprocess = 'Package B'");
    let list_muted_states = || format_fields(&database.run_cli_json(&["status"])["problems"], &["subject", "muted"]);
    assert_eq!(list_muted_states(), ["A false", "Package B true"]);
    database.run_cli(&["unmute", "B", "--yes"]).assert_exit(0, "done");
    assert_eq!(list_muted_states(), ["A false", "Package B false"]);
}

fn renamed_loader_keeps_its_incident_and_mute(backend: TestBackend) {
    let mut database = create_database(backend);
    database.set_last_load("A", 30 * DAY);
    assert_eq!(database.send_alerts_at(0), ["owner: A: overdue"]);
    database.run_sql("UPDATE dbo.tb_Loaders SET LoaderName = 'B'");
    assert_eq!(database.send_alerts_at(0), NO_ITEMS);
    database.run_cli(&["mute", "B", "1h", "--yes"]).assert_exit(0, "done");
    database.run_sql("UPDATE dbo.tb_Loaders SET LoaderName = 'C'");
    database.run_cli(&["status"]).assert_exit(0, "muted     overdue  C");

    database.insert_loader(2, "A", 30 * DAY, 7);
    assert_eq!(database.send_alerts_at(MINUTE), ["owner: A: overdue"], "a new loader with the former name");
    database.set_last_load("C", -HOUR);
    assert_eq!(database.send_alerts_at(2 * HOUR), ["owner: C: recovered"]);
}

fn ignored_subjects_are_counted_and_raise_no_problem(backend: TestBackend) {
    let mut database = create_database(backend);
    database.insert_loader(2, "DEV_feed", 30 * DAY, 7);
    database.insert_package_log_row(1, "dev_import", "a.csv", [0, 0, 0], 2 * HOUR, HOUR);
    assert_eq!(database.send_alerts_at(0).len(), 2);
    database.write_config("ignore = ['dev_*']", MAIL_CONFIG);
    database.run_cli(&["status"]).assert_exit(0, "loaders: 1 ok; 2 ignored");
    assert_eq!(database.run_cli_json(&["status"])["ignored"], 2);
    assert_eq!(database.send_alerts_at(2 * DAY), NO_ITEMS);
    PtyProcess::spawn_command(&database.build_command(&[]), 120, 30).wait_for_text("(2 ignored)");
}

fn future_dated_success_is_no_recovery_when_its_time_comes(backend: TestBackend) {
    let mut database = create_database(backend);
    insert_failed_file(&mut database, 1, "a.csv", "Login failed", HOUR);
    database.insert_package_log_row(2, "A", "a.csv", [5, 0, 1], -2 * HOUR, -2 * HOUR - MINUTE);
    assert!(database.send_alerts_at(0).contains(&"owner: A: failed".into()));
    assert_eq!(database.send_alerts_at(3 * HOUR), ["dba: PackageLog: data fault ended"]);
    database.insert_package_log_row(3, "A", "a.csv", [5, 0, 1], -4 * HOUR, -4 * HOUR - MINUTE);
    assert_eq!(database.send_alerts_at(5 * HOUR), ["owner: A: recovered"]);
}

fn problem_from_a_clock_that_was_ahead_can_be_acknowledged(backend: TestBackend) {
    let mut database = create_database(backend);
    insert_failed_file(&mut database, 1, "a.csv", "Login failed", -2 * DAY);
    assert_eq!(database.send_alerts_at(2 * DAY + HOUR), ["owner: A: failed"]);
    database.run_sql("DELETE FROM dbo.ErrorLog");
    database.run_sql("DELETE FROM dbo.PackageLog");
    database.run_cli(&["status"]).assert_exit(2, "Login failed");
    database.run_cli(&["ack", "A", "--yes"]).assert_exit(0, "done");
    database.run_cli(&["status"]).assert_exit(0, "OK");
}
