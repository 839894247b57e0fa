//! Tests events that end or move a problem with no success, and must not be mailed as a recovery.

use crate::support::{
    AGENT_TABLES, DAY, ERROR_TABLE, HOUR, MAIL_CONFIG, MINUTE, PACKAGE_TABLE, STEP_TABLE, TestBackend, TestDatabase,
};

fn create_database_with_failed_job() -> TestDatabase {
    let mut database = TestDatabase::new(TestBackend::Sqlite, &AGENT_TABLES);
    database.write_config("", MAIL_CONFIG);
    database.insert_agent_job(1, "Job");
    database.insert_agent_history(1, &[(1, 0, 2 * HOUR, 30), (0, 0, 2 * HOUR, 30)]);
    database
}

#[test]
fn failure_follows_its_job_when_another_job_takes_the_name() {
    let mut database = create_database_with_failed_job();
    database.insert_agent_job(2, "Job_new");
    database.insert_agent_history(2, &[(1, 1, HOUR, 30), (0, 1, HOUR, 30)]);
    assert_eq!(database.send_alerts_at(0), ["dba: Job: failed"]);
    database.run_sql("UPDATE sysjobs SET name = CASE job_id WHEN 1 THEN 'Job_old' ELSE 'Job' END");
    assert_eq!(database.send_alerts_at(MINUTE), [""; 0]);
    assert_eq!(database.list_problems(), ["failed Job_old"]);
}

#[test]
fn uptime_of_a_job_is_no_recovery() {
    let mut database = create_database_with_failed_job();
    assert_eq!(database.send_alerts_at(0), ["dba: Job: failed"]);
    database.run_sql(&format!(
        "INSERT INTO sysjobactivity VALUES (1, 1, NULL, {}, NULL, NULL)",
        database.format_time_ago(-MINUTE)
    ));
    assert_eq!(database.send_alerts_at(DAY + HOUR), [""; 0]);
}

#[test]
fn purged_failed_run_does_not_recover_virtual_loader() {
    let mut database = TestDatabase::new(TestBackend::Sqlite, &[PACKAGE_TABLE, ERROR_TABLE]);
    database.write_config("grace = '1m'", MAIL_CONFIG);
    database.insert_package_log_row(1, "Feed", "a.csv", [5, 0, 1], 9 * HOUR, 9 * HOUR - 1);
    database.run_cli(&["set-interval", "Feed", "4h", "--yes"]).assert_exit(0, "done");
    database.insert_package_log_row(2, "Feed", "a.csv", [5, 0, 1], HOUR, HOUR - 1);
    database.insert_error(2, Some("Feed"), Some("a.csv"), Some("Disk full"), HOUR - 1);
    assert_eq!(database.send_alerts_at(0), ["dba: Feed: failed and overdue"]);
    for table_name in ["ErrorLog", "PackageLog"] {
        database.run_sql(&format!("DELETE FROM {table_name}"));
        assert_eq!(database.send_alerts_at(MINUTE), [""; 0], "{table_name}");
    }
}

#[test]
fn incomplete_run_does_not_recover_empty_run_after_purge() {
    let mut database = TestDatabase::new(TestBackend::Sqlite, &[STEP_TABLE]);
    database.write_config("", MAIL_CONFIG);
    let insert_run = |database: &mut TestDatabase, days_ago: i64, step_count| {
        for step_index in 0..step_count {
            let age_seconds = days_ago * DAY - step_index * MINUTE;
            database.insert_step(
                100 - days_ago,
                "Mart",
                &format!("Step {step_index}"),
                age_seconds,
                age_seconds - MINUTE,
            );
        }
    };
    (3..24).for_each(|days_ago| insert_run(&mut database, days_ago, 4));
    insert_run(&mut database, 2, 2);
    database.run_sql("UPDATE admin_run SET Inserted = CASE Runid WHEN 97 THEN 0 ELSE 1000 END");
    assert_eq!(database.send_alerts_at(0), ["dba: Mart: incomplete and volume"]);
    database.run_sql("DELETE FROM admin_run");
    insert_run(&mut database, 1, 2);
    database.run_sql("UPDATE admin_run SET Inserted = 1000");
    assert_eq!(database.send_alerts_at(MINUTE), [""; 0]);
}
