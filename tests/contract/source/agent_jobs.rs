//! Tests the Agent problems that the job history alone does not show: missed, purged and aborted runs, and renames.

use std::collections::HashSet;

use etltop::assess::assess_snapshot;
use etltop::domain::{OperationalState, Snapshot};
use etltop::source::PollDepth;

use super::agent_history::{create_database, write_agent_config};
use crate::monitor::create_poller;
use crate::support::{DAY, HOUR, MAIL_CONFIG, MINUTE, TestBackend, TestDatabase, build_test_connector, format_fields};

crate::declare_test_cases![
    only_idle_enabled_job_misses_its_scheduled_time,
    stopped_agent_is_one_problem_until_each_job_has_run,
    restart_before_scheduled_time_misses_no_run,
    purged_run_is_read_from_last_outcome,
    renamed_job_retains_runs_and_problem,
    renamed_job_retains_incident_mute_and_max_interval,
    missed_first_run_stays_open_until_success,
    dead_run_is_not_recovered_by_agent_restart,
    run_without_history_is_aborted_after_agent_restart,
    faulty_history_row_is_critical_until_later_run,
    step_that_starts_a_job_is_a_dependency,
];

const NO_PROBLEMS: [&str; 0] = [];
const SESSION_TABLE: &str = "dbo.syssessions (session_id int, agent_start_date datetime)";

/// Replaces the activity row of `job_id` in `session_id`. `seconds_ago` holds the start, stop and next run time.
fn set_activity(database: &mut TestDatabase, session_id: i64, job_id: i64, seconds_ago: [Option<i64>; 3]) {
    database.run_sql(&format!("DELETE FROM dbo.sysjobactivity WHERE session_id = {session_id} AND job_id = {job_id}"));
    let times_sql =
        seconds_ago.map(|seconds| seconds.map_or("NULL".into(), |seconds| database.format_time_ago(seconds)));
    database.run_sql(&format!(
        "INSERT INTO dbo.sysjobactivity VALUES ({session_id}, {job_id}, NULL, {})",
        times_sql.join(", ")
    ));
}

fn insert_session(database: &mut TestDatabase, session_id: i64, seconds_ago: i64) {
    database.run_sql(&format!(
        "INSERT INTO dbo.syssessions VALUES ({session_id}, {})",
        database.format_time_ago(seconds_ago)
    ));
}

/// Records a successful run that began `seconds_ago`, and the next scheduled time.
fn insert_success(database: &mut TestDatabase, session_id: i64, job_id: i64, seconds_ago: i64, next_seconds_ago: i64) {
    database.insert_agent_history(job_id, &[(1, 1, seconds_ago, 1), (0, 1, seconds_ago, 1)]);
    set_activity(database, session_id, job_id, [seconds_ago, seconds_ago - 1, next_seconds_ago].map(Some));
}

fn only_idle_enabled_job_misses_its_scheduled_time(backend: TestBackend) {
    let mut database = create_database(backend, &["Hourly"]);
    insert_success(&mut database, 1, 1, 72 * HOUR, 71 * HOUR);
    database.run_cli(&["status"]).assert_exit(2, "but no run began");
    assert_eq!(database.list_problems(), ["missed_run Hourly"]);

    database.run_sql("INSERT INTO dbo.sysjobs VALUES (2, 'New', 1, 1), (3, 'Off', 0, 1), (4, 'Running', 1, 1), (5, 'Due', 1, 1), (6, 'Overran', 1, 1), (7, 'New too', 1, 1)");
    set_activity(&mut database, 1, 2, [None, None, Some(3 * HOUR)]);
    set_activity(&mut database, 1, 7, [None, None, Some(2 * HOUR)]);
    insert_success(&mut database, 1, 3, 72 * HOUR, 71 * HOUR);
    set_activity(&mut database, 1, 4, [Some(2 * HOUR), None, Some(HOUR)]);
    insert_success(&mut database, 1, 5, HOUR, 0);
    database.insert_agent_history(6, &[(1, 1, 3 * HOUR, 20_000), (0, 1, 3 * HOUR, 20_000)]);
    set_activity(&mut database, 1, 6, [3 * HOUR, HOUR, 2 * HOUR].map(Some));
    assert_eq!(database.list_problems(), ["missed_run Hourly", "missed_run New", "missed_run New too"]);

    let problem_ids: HashSet<_> =
        format_fields(&database.run_cli_json(&["status"])["problems"], &["id"]).into_iter().collect();
    assert_eq!(problem_ids.len(), 3);
    insert_success(&mut database, 1, 1, MINUTE, -HOUR);
    assert!(!database.list_problems().contains(&"missed_run Hourly".into()));
}

fn stopped_agent_is_one_problem_until_each_job_has_run(backend: TestBackend) {
    for has_session_table in [false, true] {
        let mut database = create_database(backend, &["Hourly", "Daily", "Weekly"]);
        write_agent_config(&database, MAIL_CONFIG);
        insert_success(&mut database, 1, 3, 3 * DAY, -4 * DAY);
        insert_success(&mut database, 1, 2, 27 * HOUR, 3 * HOUR);
        insert_success(&mut database, 1, 1, 6 * HOUR, 5 * HOUR);
        if has_session_table {
            database.run_sql(&format!("CREATE TABLE {SESSION_TABLE}"));
            insert_session(&mut database, 1, 9 * DAY);
        }
        let assert_outage = |database: &TestDatabase, expected_state: &str, expected_jobs: &str| {
            let details = database.list_problem_details();
            let [detail] = &details[..] else { panic!("expected 1 problem, got {details:?}") };
            assert!(
                detail.starts_with("missed_run") && detail.contains(expected_state) && detail.ends_with(expected_jobs),
                "{detail}"
            );
        };
        let mail_counts = [-4 * HOUR, 0].map(|offset_seconds| database.send_alerts_at(offset_seconds).len());
        assert_eq!(mail_counts, [1, 0]);
        assert_outage(&database, "appears to be stopped", "Daily, Hourly");

        if has_session_table {
            insert_session(&mut database, 2, HOUR);
        }
        insert_success(&mut database, 2, 1, 30 * MINUTE, -30 * MINUTE);
        set_activity(&mut database, 2, 2, [None, None, Some(-21 * HOUR)]);
        set_activity(&mut database, 2, 3, [None, None, Some(-4 * DAY)]);
        assert_outage(&database, "was stopped", "not run since: Daily");
        assert_eq!(database.send_alerts_at(MINUTE).len(), 0);
        insert_success(&mut database, 2, 2, MINUTE, -21 * HOUR);
        assert_eq!(database.list_problems(), NO_PROBLEMS);
    }
}

/// The schedule of `Moved` changes after the restart, so the time that the first session recorded is obsolete.
fn restart_before_scheduled_time_misses_no_run(backend: TestBackend) {
    let mut database = create_database(backend, &["Moved", "Other"]);
    insert_success(&mut database, 1, 1, 27 * HOUR, 3 * HOUR);
    set_activity(&mut database, 2, 1, [None, None, Some(-HOUR)]);
    insert_success(&mut database, 2, 2, 4 * HOUR, -HOUR);
    assert_eq!(database.list_problems(), NO_PROBLEMS);
    insert_success(&mut database, 2, 2, HOUR, -HOUR);
    database.run_sql(&format!("CREATE TABLE {SESSION_TABLE}"));
    insert_session(&mut database, 1, 9 * DAY);
    insert_session(&mut database, 2, 5 * HOUR);
    assert_eq!(database.list_problems(), NO_PROBLEMS);
}

fn purged_run_is_read_from_last_outcome(backend: TestBackend) {
    let mut database = create_database(backend, &["Weekly", "Logged", "Never", "Remote"]);
    database
        .run_cli(&["status"])
        .assert_exit(0, "a failure that was purged from the history is not shown: this login cannot see");
    database.run_sql("CREATE TABLE dbo.sysjobservers (job_id int, server_id int, last_run_outcome tinyint, last_outcome_message nvarchar(4000), last_run_date int, last_run_time int, last_run_duration int)");
    let copy_outcomes = |database: &mut TestDatabase, job_filter: &str| {
        database.run_sql(&format!("DELETE FROM dbo.sysjobservers WHERE {job_filter}"));
        database.run_sql(&format!("INSERT INTO dbo.sysjobservers SELECT job_id, 0, run_status, 'The job failed.', run_date, run_time, run_duration FROM dbo.sysjobhistory WHERE step_id = 0 AND {job_filter}"));
    };
    database.insert_agent_history(1, &[(0, 0, 5 * DAY, 1)]);
    database.insert_agent_history(2, &[(1, 0, 4 * DAY, 1), (0, 0, 4 * DAY, 1)]);
    copy_outcomes(&mut database, "job_id < 3");
    database.run_sql("INSERT INTO dbo.sysjobservers VALUES (3, 0, 0, NULL, 0, 0, 0), (4, 7, 0, NULL, 20200101, 0, 0)");
    database.run_sql("DELETE FROM dbo.sysjobhistory WHERE job_id = 1");
    assert_eq!(database.list_problem_details(), ["failed Weekly The job failed.", "failed Logged Said 1 (S1)"]);

    database.run_sql("DELETE FROM dbo.sysjobhistory");
    database.insert_agent_history(2, &[(0, 1, DAY, 1)]);
    copy_outcomes(&mut database, "job_id = 2");
    database.run_sql("DELETE FROM dbo.sysjobhistory");
    assert_eq!(database.list_problems(), ["failed Weekly"]);
}

fn renamed_job_retains_runs_and_problem(backend: TestBackend) {
    let mut database = create_database(backend, &["Load"]);
    database.insert_agent_history(1, &[(0, 1, 3 * DAY, 1), (1, 0, 2 * DAY, 1), (0, 0, 2 * DAY, 1), (1, 1, HOUR, 1)]);
    set_activity(&mut database, 1, 1, [Some(HOUR), None, None]);
    let (settings, clock) = (database.load_settings(), database.clock);
    let mut poller = create_poller(&database, &build_test_connector(&settings, move || clock.now, None));
    let mut summarize_poll = |depth| {
        let sources = vec![poller.poll_source(depth).clone()];
        let snapshot = Snapshot {
            server_name: settings.name.clone(),
            clock,
            sources,
            operational_state: OperationalState::default(),
        };
        let assessment = assess_snapshot(snapshot, &settings, clock.now);
        let processes = assessment.processes.iter().map(|process_view| &process_view.process);
        let process_lines = processes.map(|process| {
            format!(
                "{} has key {} and {} runs",
                process.name,
                process.stable_key.as_deref().unwrap(),
                process.runs.len()
            )
        });
        let problem_lines = assessment.problems.iter().map(|problem| format!("{:?} {}", problem.kind, problem.subject));
        process_lines.chain(problem_lines).collect::<Vec<_>>()
    };
    assert_eq!(summarize_poll(PollDepth::Changed), ["Load has key 1 and 3 runs", "Failed Load"]);
    database.run_sql("DELETE FROM dbo.sysjobhistory WHERE instance_id < 4");
    for (job_name, depth) in
        [("Import", PollDepth::Recent), ("IMPORT", PollDepth::Reread), ("Sales", PollDepth::Changed)]
    {
        database.run_sql(&format!("UPDATE dbo.sysjobs SET name = '{job_name}'"));
        assert_eq!(summarize_poll(depth), [format!("{job_name} has key 1 and 3 runs"), format!("Failed {job_name}")]);
    }

    // The persisted runs follow the job, and not a new job that has its original name.
    database.run_sql("INSERT INTO dbo.sysjobs VALUES (2, 'Load', 1, 1)");
    assert_eq!(database.list_problem_details(), ["failed Sales Said 1 (S1); a later run has been running for 1h"]);
    assert_eq!(database.list_runs().len(), 3);
}

fn run_without_history_is_aborted_after_agent_restart(backend: TestBackend) {
    let mut database = create_database(backend, &["Nightly", "Capture", "Second step"]);
    database.run_sql("INSERT INTO dbo.sysjobsteps VALUES (1, 1, 'Extract', 3, 0, 2, 0), (1, 2, 'Publish', 1, 0, 2, 0)");
    database.insert_agent_history(3, &[(1, 1, 2 * HOUR, 1)]);
    for (job_id, seconds_ago) in [(1, 3 * HOUR), (2, 9 * DAY), (3, 2 * HOUR)] {
        set_activity(&mut database, 1, job_id, [Some(seconds_ago), None, None]);
        set_activity(&mut database, 2, job_id, [(job_id == 2).then_some(HOUR), None, None]);
    }
    assert_eq!(
        database.list_runs(),
        [
            "Nightly suspected_dead: Extract suspected_dead",
            "Second step suspected_dead: S1 succeeded, (no outcome) suspected_dead",
            "Capture running: step 1 running",
        ]
    );
    database.run_cli(&["status"]).assert_exit(2, "aborted: SQL Server Agent restarted");
    insert_success(&mut database, 2, 1, MINUTE, -DAY);
    assert_eq!(database.list_problems(), ["suspected_dead Second step"]);
}

fn faulty_history_row_is_critical_until_later_run(backend: TestBackend) {
    let mut database = create_database(backend, &["Invalid", "Unmapped", "Future"]);
    let list_severities =
        |database: &TestDatabase| format_fields(&database.run_cli_json(&["status"])["problems"], &["kind", "severity"]);
    database.run_sql("INSERT INTO dbo.sysjobhistory VALUES (1, 1, 0, '', 0, 20201340, 0, 1, 0, '')");
    database.insert_agent_history(2, &[(0, 5, 2 * HOUR, 1)]);
    assert_eq!(list_severities(&database), ["data_fault critical"]);
    let detail = database.list_problem_details().remove(0);
    assert!(detail.contains("latest run of Invalid;") && detail.ends_with("does not map: 5"), "{detail}");
    (1..=2).for_each(|job_id| database.insert_agent_history(job_id, &[(0, 1, HOUR, 1)]));
    assert_eq!(list_severities(&database), ["data_fault warning"]);
    database.insert_agent_history(3, &[(0, 0, HOUR, 1), (0, 1, -2 * HOUR, 1)]);
    assert_eq!(list_severities(&database), ["failed critical", "data_fault critical"]);
}

fn renamed_job_retains_incident_mute_and_max_interval(backend: TestBackend) {
    let mut database = create_database(backend, &["Nightly"]);
    write_agent_config(&database, MAIL_CONFIG);
    database.insert_agent_history(1, &[(0, 1, 5 * DAY, 1), (0, 0, HOUR, 1)]);
    database.run_cli(&["set-interval", "Nightly", "1d", "--yes"]).assert_exit(0, "done");
    assert_eq!(database.send_alerts_at(0), ["dba: Nightly: failed and overdue"]);
    database.run_sql("UPDATE dbo.sysjobs SET name = 'Daily'");
    assert_eq!(database.list_problems(), ["failed Daily", "overdue Daily"]);
    assert_eq!(database.send_alerts_at(MINUTE), NO_PROBLEMS);

    database.run_cli(&["mute", "Daily", "1h", "--yes"]).assert_exit(0, "done");
    database.run_sql("UPDATE dbo.sysjobs SET name = 'Morning'");
    database.run_cli(&["status"]).assert_exit(0, "muted     overdue  Morning");
    database.insert_agent_history(1, &[(0, 1, -HOUR, 1)]);
    assert_eq!(database.send_alerts_at(2 * HOUR), ["dba: 2 recovered: Daily"]);
}

fn missed_first_run_stays_open_until_success(backend: TestBackend) {
    let mut database = create_database(backend, &["New"]);
    write_agent_config(&database, MAIL_CONFIG);
    set_activity(&mut database, 1, 1, [None, None, Some(3 * HOUR)]);
    assert_eq!(database.send_alerts_at(0), ["dba: New: missed run"]);
    database.run_cli(&["ack", "New", "--yes"]).assert_exit(0, "done");
    database.run_cli(&["status"]).assert_exit(0, "acked");
    database.run_cli(&["unmute", "New", "--yes"]).assert_exit(0, "done");
    database.run_sql("DELETE FROM dbo.sysjobactivity");
    assert_eq!(database.send_alerts_at(0), NO_PROBLEMS);
    assert_eq!(database.list_problems(), ["missed_run New"]);
    insert_success(&mut database, 1, 1, MINUTE, -HOUR);
    assert_eq!(database.send_alerts_at(MINUTE), ["dba: New: recovered"]);
}

fn dead_run_is_not_recovered_by_agent_restart(backend: TestBackend) {
    for restart_sql in
        ["INSERT INTO dbo.sysjobactivity (session_id, job_id) VALUES (2, 1)", "DELETE FROM dbo.sysjobactivity"]
    {
        let mut database = create_database(backend, &["Hung"]);
        write_agent_config(&database, MAIL_CONFIG);
        database.run_sql("INSERT INTO dbo.sysjobsteps VALUES (1, 1, 'S1', 1, 0, 2, 0)");
        for days_ago in (1..6).rev() {
            database.insert_agent_history(1, &[(1, 1, days_ago * DAY, 1), (0, 1, days_ago * DAY, 1)]);
        }
        set_activity(&mut database, 1, 1, [Some(5 * HOUR), None, None]);
        assert_eq!(database.send_alerts_at(0), ["dba: Hung: suspected dead"]);
        database.run_sql(restart_sql);
        assert!(database.send_alerts_at(0).iter().all(|summary| !summary.contains("recovered")));
        assert_eq!(database.list_problems(), ["suspected_dead Hung"], "{restart_sql}");
    }
}

fn step_that_starts_a_job_is_a_dependency(backend: TestBackend) {
    let mut database = create_database(backend, &["Stage", "Facts"]);
    database.run_sql("ALTER TABLE dbo.sysjobsteps ADD command nvarchar(4000)");
    database.run_sql(
        "INSERT INTO dbo.sysjobsteps VALUES (1, 1, 'S1', 1, 0, 2, 0, 'EXEC msdb.dbo.SP_START_JOB @job_name = N''facts'' '), \
         (2, 1, 'S1', 1, 0, 2, 0, '-- EXEC sp_start_job ''Stage'' ')",
    );
    for job_id in [1, 2] {
        database.insert_agent_history(job_id, &[(1, 1, HOUR, 100), (0, 1, HOUR, 100)]);
    }
    let dependencies = database.run_cli_json(&["dependencies"])["dependencies"].clone();
    assert_eq!(format_fields(&dependencies, &["loader", "upstream", "origin"]), ["Facts Stage discovered"]);
    assert_eq!(database.list_problems(), NO_PROBLEMS);
}
