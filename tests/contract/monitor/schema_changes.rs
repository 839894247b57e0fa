//! Tests schema and clock changes while etltop is running, and data that exceeds its size limits.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;

use chrono::TimeDelta;
use etltop::db::{self, Error, ErrorKind, Query};
use etltop::domain::SourceSnapshot;
use etltop::source::PollDepth;

use super::polling::{create_poller, format_runs};
use crate::support::{
    DAY, ERROR_TABLE, HOUR, LOADER_TABLE, MAIL_CONFIG, MINUTE, PACKAGE_TABLE, PtyProcess, STEP_TABLE, TestBackend,
    TestDatabase, assess_at_time, build_test_connector,
};

crate::declare_test_cases![
    console_handles_locked_altered_truncated_and_dropped_table,
    temporary_clock_skew_does_not_corrupt_history,
    watcher_sends_alerts_after_clock_moves_backward,
    error_overflow_retains_newest_rows_and_reports_total,
    long_text_is_truncated_at_limit_with_notice,
    registry_exceeding_row_limit_is_rejected,
    backfill_timeout_preserves_window_and_flags_truncation,
];

fn console_handles_locked_altered_truncated_and_dropped_table(backend: TestBackend) {
    let mut database = TestDatabase::new(backend, &[LOADER_TABLE]);
    database.insert_loader(1, "Fine", HOUR, 7);
    let mut console = PtyProcess::spawn_command(&database.build_command(&[]), 120, 30);
    let is_sqlite = backend == TestBackend::Sqlite;
    let lock_sql =
        if is_sqlite { "BEGIN EXCLUSIVE" } else { "BEGIN TRANSACTION; ALTER TABLE dbo.tb_Loaders ADD Extra int" };
    for (breaking_sql, expected_text, restoring_sql) in [
        (lock_sql, "lock", "ROLLBACK"),
        (
            "ALTER TABLE dbo.tb_Loaders DROP COLUMN LoaderTimeMax",
            "no column LoaderTimeMax",
            "ALTER TABLE dbo.tb_Loaders ADD LoaderTimeMax int",
        ),
        ("DROP TABLE dbo.tb_Loaders", "failed:", &format!("CREATE TABLE {LOADER_TABLE}")),
    ] {
        console.send_keys("1").wait_until_live().wait_for_text("No problems");
        database.run_sql(breaking_sql);
        console
            .wait_for_text("STALE")
            .wait_for_text(expected_text)
            .wait_for_removal("No problems")
            .send_keys("2")
            .wait_for_text("DEADLINE")
            .wait_for_text("Fine");
        database.run_sql(restoring_sql);
    }
    database.insert_loader(2, "Second", 30 * DAY, 7);
    console.wait_until_live().wait_for_text("Second").wait_for_removal("Fine");
    database.run_sql("ALTER TABLE dbo.tb_Loaders DROP COLUMN LoaderAlert");
    console.wait_for_removal("owner@").wait_until_live().wait_for_text("Second");
    database.run_sql(if is_sqlite { "DELETE FROM tb_Loaders" } else { "TRUNCATE TABLE dbo.tb_Loaders" });
    console.wait_for_text("The loader table is empty").send_keys("1").wait_for_text("it is empty");
    database.run_cli(&["status"]).assert_exit(2, "it is empty");
}

fn temporary_clock_skew_does_not_corrupt_history(backend: TestBackend) {
    let mut database = TestDatabase::new(backend, &[STEP_TABLE]);
    for (run_id, seconds_ago) in (1..).zip([40 * DAY, 9 * DAY, 2 * DAY, 3 * HOUR, 5 * MINUTE]) {
        database.insert_step(run_id, "Nightly", "Load", seconds_ago, seconds_ago - 30);
    }
    let (skew_seconds, now) = (Arc::new(AtomicI64::new(0)), database.clock.now);
    let shared_skew_seconds = skew_seconds.clone();
    let connector = build_test_connector(
        &database.load_settings(),
        move || now + TimeDelta::seconds(shared_skew_seconds.load(SeqCst)),
        None,
    );
    let mut poller = create_poller(&database, &connector);
    let mut poll_skewed_source = |offset_seconds| {
        skew_seconds.store(offset_seconds, SeqCst);
        poller.poll_source(PollDepth::Recent);
        while poller.read_next_summaries() {}
        poller.get_source().clone()
    };
    let get_summaries = |source: &SourceSnapshot| {
        source
            .data
            .history
            .iter()
            .flat_map(|history| history.processes.values())
            .map(|process| process.summaries.as_ref().unwrap()[..2].to_vec())
            .collect::<Vec<_>>()
    };
    let expected_source = poll_skewed_source(0);
    for offset_seconds in [2 * HOUR, -2 * HOUR, 3 * DAY, -3 * DAY, 500 * DAY] {
        let skewed_source = poll_skewed_source(offset_seconds);
        assert_eq!(
            skewed_source.data.history.unwrap().decode_failures.is_some(),
            offset_seconds < 0,
            "rows with future timestamps must be reported as invalid"
        );
        let restored_source = poll_skewed_source(0);
        assert_eq!(
            (format_runs(&restored_source), get_summaries(&restored_source)),
            (format_runs(&expected_source), get_summaries(&expected_source)),
            "after {offset_seconds} s"
        );
        assert_eq!(restored_source.data.history.unwrap().decode_failures, None);
    }
}

fn watcher_sends_alerts_after_clock_moves_backward(backend: TestBackend) {
    let mut database = TestDatabase::new(backend, &[LOADER_TABLE]);
    database.write_config("", MAIL_CONFIG);
    database.insert_loader(1, "A", HOUR, 7);
    assert_eq!(database.send_alerts_at(365 * DAY), ["owner: A: overdue"]);
    assert!(
        !assess_at_time(&database.load_settings(), database.clock.now).has_live_watcher(),
        "a heartbeat with a future timestamp must not count as an active watcher"
    );
    database.insert_loader(2, "B", 30 * DAY, 7);
    let mail_summaries = database.send_alerts_at(0);
    assert!(
        mail_summaries.iter().any(|mail_summary| mail_summary.contains('B') && mail_summary.contains("overdue")),
        "{mail_summaries:?}"
    );
    assert_eq!(database.send_alerts_at(MINUTE), [""; 0]);
}

fn error_overflow_retains_newest_rows_and_reports_total(backend: TestBackend) {
    let mut database = TestDatabase::new(backend, &[PACKAGE_TABLE, ERROR_TABLE]);
    database.insert_package_log_row(1, "Prices", "p.csv", [0, 0, 0], 3 * MINUTE, None);
    let mut poller = create_poller(&database, &db::build_connector(&database.address));
    poller.poll_source(PollDepth::Recent);
    database.insert_error(1, None, Some("p.csv"), Some("Bad row"), 2 * MINUTE);
    for _ in 0..15 {
        database.run_sql("INSERT INTO dbo.ErrorLog SELECT * FROM dbo.ErrorLog");
    }
    for (execution_id, package_name) in [(3, "Pushed out"), (4, "Just held")] {
        database.insert_package_log_row(execution_id, package_name, "e.csv", [0, 0, 0], 5 * HOUR, HOUR);
        database.insert_error(execution_id, None, Some("e.csv"), Some("Earlier"), (7 - i64::from(execution_id)) * HOUR);
    }
    database.insert_error(2, Some("Stock"), None, Some("The newest"), MINUTE);
    assert_eq!(
        poller.poll_source(PollDepth::Changed).data.history.as_ref().unwrap().truncated_row_counts,
        Some((20_001, 32_771))
    );
    database
        .run_cli(&["status"])
        .assert_exit(2, "showing the newest 20,001 of 32,771 rows")
        .assert_exit(2, "The newest")
        .assert_exit(2, "the cached rows contain no error for it");
    database.run_sql("DELETE FROM dbo.ErrorLog WHERE Source_Name IS NULL");
    assert_eq!(poller.poll_source(PollDepth::Changed).data.history.as_ref().unwrap().truncated_row_counts, None);
}

fn long_text_is_truncated_at_limit_with_notice(backend: TestBackend) {
    let mut database =
        TestDatabase::new(backend, &[PACKAGE_TABLE, &ERROR_TABLE.replace("varchar(8000)", "nvarchar(max)")]);
    for (execution_id, character_count) in [(1, 31_999), (2, 200_000)] {
        database.insert_error(
            execution_id,
            Some("A"),
            None,
            Some(&"é".repeat(character_count)),
            i64::from(execution_id) * MINUTE,
        );
    }
    let runs_json = database.run_cli_json(&["runs"]);
    let mut messages = [0, 1].map(|run_index| runs_json["runs"][run_index]["errors"][0]["message"].as_str().unwrap());
    messages.sort_unstable();
    assert_eq!(messages[0], "é".repeat(31_999));
    assert_eq!(messages[1], "é".repeat(32_000) + "… [cut at the limit of 32,000 characters]");
}

fn registry_exceeding_row_limit_is_rejected(backend: TestBackend) {
    let mut database = TestDatabase::new(backend, &[LOADER_TABLE]);
    database.insert_loader(1, "A", HOUR, 7);
    let mut poller = create_poller(&database, &db::build_connector(&database.address));
    poller.poll_source(PollDepth::Recent);
    for _ in 0..17 {
        database.run_sql("INSERT INTO dbo.tb_Loaders SELECT * FROM dbo.tb_Loaders");
    }
    assert!(poller.poll_source(PollDepth::Recent).error.as_ref().unwrap().contains("limit of 100,000 loaders"));
    database.run_cli(&["status"]).assert_exit(3, "limit of 100,000 loaders");
}

fn backfill_timeout_preserves_window_and_flags_truncation(backend: TestBackend) {
    let mut database = TestDatabase::new(backend, &[STEP_TABLE]);
    database.insert_step(1, "Today", "Load", HOUR, HOUR - 60);
    database.insert_step(1, "Long ago", "Load", 40 * DAY, None);
    let inject_timeout = |query: &Query| {
        let error = Error { is_timeout: true, ..Error::new(ErrorKind::Unreachable, "no answer") };
        if query.sql.contains("[day_rank]") { Err(error) } else { Ok(query.clone()) }
    };
    let now = database.clock.now;
    let mut poller = create_poller(
        &database,
        &build_test_connector(&database.load_settings(), move || now, Some(Arc::new(inject_timeout))),
    );
    assert!(poller.poll_source(PollDepth::Recent).data.history.is_none());
    let source = poller.poll_source(PollDepth::Backfill);
    assert!(format_runs(source).len() == 1 && source.data.history.as_ref().unwrap().is_backfill_truncated);
}
