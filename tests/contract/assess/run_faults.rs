//! Tests the detection of incomplete runs, steps with no rows, fully rejected files and repeated crashes.

use std::collections::BTreeMap;

use etltop::source::PollDepth;

use crate::monitor::create_poller;
use crate::support::{
    DAY, ERROR_TABLE, HOUR, MAIL_CONFIG, MINUTE, PACKAGE_TABLE, STEP_TABLE, TestBackend, TestDatabase,
    build_test_connector, format_fields,
};

crate::declare_test_cases![
    incomplete_run_is_critical_and_not_a_load,
    incomplete_runs_are_accepted_only_after_a_week,
    conditional_paused_resumed_and_renamed_steps_are_not_missing,
    incomplete_or_empty_run_does_not_resolve_crash,
    step_with_no_rows_is_critical,
    earlier_absence_does_not_mask_recurring_or_persistent_fault,
    empty_run_and_fully_rejected_file_are_critical_and_resolve_nothing,
    missing_file_is_reported_only_for_fixed_file_set,
    repeated_crash_under_reused_run_id_sends_one_mail,
    earlier_empty_runs_do_not_mask_next_empty_run,
    run_with_logged_error_is_never_the_last_load,
    rejects_with_null_count_are_critical_if_counts_are_usual,
    earlier_runs_are_read_only_once_steps_vary,
    step_baseline_survives_long_outage_and_many_steps,
];

const ALL_STEPS: &str = "Extract Clean Merge Facts Publish";

fn create_database(backend: TestBackend, table_definition: &str) -> TestDatabase {
    let database = TestDatabase::new(backend, &[table_definition]);
    database.write_config("", MAIL_CONFIG);
    database
}

/// Inserts one-minute steps with 1,000 rows. A name that ends in `=0` has no rows, and one that ends in `…` is open.
fn insert_run(database: &mut TestDatabase, process_name: &str, run_id: i64, age_seconds: i64, step_tokens: &str) {
    for (step_index, token) in (0..).zip(step_tokens.split(' ')) {
        let (step_name, start_age_seconds) =
            (token.trim_end_matches(['=', '0', '…']), age_seconds - step_index * MINUTE);
        let row = [
            run_id.into(),
            process_name.into(),
            step_name.into(),
            None::<&str>.into(),
            if step_name == token { 1_000 } else { 0 }.into(),
            0.into(),
            0.into(),
            database.get_time_ago(start_age_seconds),
            database.get_time_ago((!token.ends_with('…')).then_some(start_age_seconds - MINUTE + 1)),
        ];
        database.insert_row("mda.admin_run", row);
    }
}

/// Inserts one run a day, oldest first, from pairs of steps and a run count. The last run started two hours ago.
fn insert_daily_runs(database: &mut TestDatabase, process_name: &str, run_groups: &[(&str, usize)]) {
    let runs = run_groups.iter().flat_map(|(step_tokens, run_count)| std::iter::repeat_n(step_tokens, *run_count));
    for (days_ago, step_tokens) in (0..).zip(runs.rev()) {
        insert_run(database, process_name, 100 - days_ago, days_ago * DAY + 2 * HOUR, step_tokens);
    }
}

fn list_problem_severities(database: &TestDatabase) -> Vec<String> {
    format_fields(&database.run_cli_json(&["status"])["problems"], &["severity", "kind", "subject"])
}

fn incomplete_run_is_critical_and_not_a_load(backend: TestBackend) {
    let mut database = create_database(backend, STEP_TABLE);
    insert_daily_runs(&mut database, "Mart", &[(ALL_STEPS, 10), ("Extract Clean", 4)]);
    assert_eq!(
        database.list_problem_details(),
        ["incomplete Mart ended without Merge, Facts, Publish (and 3 more like it)"]
    );
    assert_eq!(database.send_alerts_at(0), ["dba: Mart: incomplete"]);
    assert_eq!(format_fields(&database.run_cli_json(&["runs"])["runs"], &["state"]), ["incomplete"]);
    database.run_cli(&["set-interval", "Mart", "1d", "--yes"]).assert_exit(0, "done");
    assert_eq!(list_problem_severities(&database), ["critical incomplete Mart", "critical overdue Mart"]);
    insert_run(&mut database, "Mart", 101, HOUR, ALL_STEPS);
    database.run_cli(&["status"]).assert_exit(0, "");
}

fn incomplete_runs_are_accepted_only_after_a_week(backend: TestBackend) {
    let mut database = create_database(backend, STEP_TABLE);
    insert_daily_runs(&mut database, "Seven days", &[("Extract Load", 10), ("Extract", 7)]);
    insert_daily_runs(&mut database, "Nine days", &[("Extract Load", 10), ("Extract", 9)]);
    for months_ago in 1..=7 {
        let step_tokens = if months_ago == 1 { "Extract" } else { "Extract Load" };
        insert_run(&mut database, "Monthly", months_ago, months_ago * 30 * DAY, step_tokens);
    }
    assert_eq!(database.list_problems(), ["incomplete Monthly", "incomplete Seven days"]);
}

fn conditional_paused_resumed_and_renamed_steps_are_not_missing(backend: TestBackend) {
    let mut database = create_database(backend, STEP_TABLE);
    insert_daily_runs(
        &mut database,
        "Conditional",
        &[("A B", 2), ("A", 1), ("A B", 1), ("A", 1), ("A B", 9), ("A", 1)],
    );
    insert_daily_runs(&mut database, "Weekly", &[("A", 1), ("A B", 6), ("A", 1), ("A B", 6), ("A", 1)]);
    insert_daily_runs(&mut database, "Renamed", &[("A B C", 10), ("A X C", 1)]);
    insert_daily_runs(&mut database, "Skipped", &[("A B C", 10), ("A C", 1)]);
    insert_daily_runs(&mut database, "Resumed", &[("A B C", 10), ("A B…", 1)]);
    insert_run(&mut database, "Resumed", 101, HOUR, "B C");
    insert_daily_runs(&mut database, "Paused", &[("A B", 10)]);
    insert_run(&mut database, "Paused", 101, 5 * MINUTE, "A");
    assert_eq!(database.list_problem_details(), ["incomplete Skipped ended without B"]);
    assert_eq!(database.send_alerts_at(0), ["dba: Skipped: incomplete"]);
    assert_eq!(database.send_alerts_at(20 * MINUTE), ["dba: Paused: incomplete"]);
}

fn incomplete_or_empty_run_does_not_resolve_crash(backend: TestBackend) {
    let mut database = create_database(backend, STEP_TABLE);
    for (process_name, last_steps) in [("Aborted", "A"), ("Empty", "A=0 B=0"), ("Partial", "A B=0"), ("Fixed", "A B")] {
        insert_daily_runs(&mut database, process_name, &[("A B", 10), ("A B…", 1), (last_steps, 1)]);
    }
    assert_eq!(
        database.list_problems(),
        [
            "suspected_dead Aborted",
            "suspected_dead Empty",
            "suspected_dead Partial",
            "incomplete Aborted",
            "volume Empty",
            "volume Partial"
        ]
    );
}

fn step_with_no_rows_is_critical(backend: TestBackend) {
    let mut database = create_database(backend, STEP_TABLE);
    insert_daily_runs(&mut database, "Mart", &[("A B C D=0", 10), ("A B=0 C D=0", 2)]);
    insert_daily_runs(
        &mut database,
        "Often",
        &[("A B", 1), ("A B=0", 1), ("A B", 2), ("A B=0", 1), ("A B", 6), ("A B=0", 1)],
    );
    assert_eq!(
        database.list_problem_details(),
        ["volume Mart 0 rows in B, 2 times in a row; the last 10 runs had 1,000"]
    );
    database.run_cli(&["status"]).assert_exit(2, "Mart");
    assert_eq!(database.send_alerts_at(0), ["dba: Mart: volume"]);
    insert_run(&mut database, "Mart", 101, HOUR, "A B C D=0");
    database.run_cli(&["status"]).assert_exit(0, "");
}

fn earlier_absence_does_not_mask_recurring_or_persistent_fault(backend: TestBackend) {
    let mut database = create_database(backend, STEP_TABLE);
    for (process_name, run_groups) in [
        ("Occasional", [("A B", 3), ("A B=0", 1), ("A B", 14), ("A B=0", 1)]),
        ("Persistent", [("A B", 3), ("A B=0", 1), ("A B", 14), ("A B=0", 3)]),
        ("Recurring", [("A B", 10), ("A B=0", 1), ("A B", 2), ("A B=0", 1)]),
        ("Earlier empty run", [("A B", 3), ("A=0 B=0", 1), ("A B", 14), ("A B=0", 1)]),
        ("Optional last step", [("A B C", 3), ("A B", 1), ("A B C", 14), ("A B", 1)]),
        ("Aborted", [("A B C", 3), ("A", 1), ("A B C", 14), ("A", 1)]),
        ("Skipped", [("A B C", 3), ("A C", 1), ("A B C", 14), ("A C", 3)]),
    ] {
        insert_daily_runs(&mut database, process_name, &run_groups);
    }
    let mut problems = list_problem_severities(&database);
    problems.sort();
    assert_eq!(
        problems,
        [
            "critical incomplete Aborted",
            "critical incomplete Skipped",
            "critical volume Earlier empty run",
            "critical volume Persistent",
            "critical volume Recurring"
        ]
    );
}

/// Inserts a successful package execution with one row for each file name, row count and rejected count.
fn insert_execution(database: &mut TestDatabase, package_name: &str, days_ago: i64, files: &[(&str, i64, i64)]) {
    let execution_number = u32::from(package_name.as_bytes()[0]) * 1_000 + days_ago as u32;
    for (file_index, &(file_name, row_count, rejected_count)) in (0..).zip(files) {
        let (counts, age_seconds) = ([row_count, rejected_count, 1], days_ago * DAY + HOUR - file_index * MINUTE);
        database.insert_package_log_row(
            execution_number,
            package_name,
            file_name,
            counts,
            age_seconds,
            age_seconds - MINUTE,
        );
    }
}

fn empty_run_and_fully_rejected_file_are_critical_and_resolve_nothing(backend: TestBackend) {
    let mut database = create_database(backend, PACKAGE_TABLE);
    for (package_name, row_count, rejected_count) in
        [("Empty", 0, 0), ("All", 0, 1_000), ("Some", 800, 200), ("Few", 40, 0)]
    {
        for days_ago in 1..10 {
            insert_execution(&mut database, package_name, days_ago, &[("in.csv", 1_000, 0)]);
        }
        insert_execution(&mut database, package_name, 0, &[("in.csv", row_count, rejected_count)]);
    }
    assert_eq!(
        list_problem_severities(&database),
        ["critical volume Empty", "critical rejects All", "warning volume Few", "warning rejects Some"]
    );
    database.run_cycle_at(0);
    assert!(database.take_mails()[0].text_body.contains("Empty"));
    database.run_query(
        "UPDATE dbo.PackageLog SET Package_Status = 0 WHERE Start_DateTime BETWEEN @P1 AND @P2",
        vec![database.get_time_ago(2 * DAY), database.get_time_ago(DAY)],
    );
    let problems = database.list_problems();
    let has_failure = |package_name: &str| problems.contains(&format!("failed {package_name}"));
    assert_eq!(["Empty", "All", "Few"].map(has_failure), [true, true, false]);
}

fn missing_file_is_reported_only_for_fixed_file_set(backend: TestBackend) {
    let mut database = create_database(backend, PACKAGE_TABLE);
    for days_ago in 0..12 {
        let file_names = ["a", "b", "c"].map(|prefix| format!("{prefix}_2026{days_ago:04}.csv"));
        let files = file_names.each_ref().map(|file_name| (file_name.as_str(), 1_000, 0));
        let file_count = if days_ago == 0 { 1 } else { 2 };
        insert_execution(&mut database, "Fixed", days_ago, &files[..file_count]);
        insert_execution(&mut database, "Varying", days_ago, &files[..file_count + days_ago as usize % 2]);
    }
    let problem_details = database.list_problem_details();
    assert_eq!(problem_details, ["incomplete Fixed ended without b_20260001.csv"]);
}

fn repeated_crash_under_reused_run_id_sends_one_mail(backend: TestBackend) {
    for (healthy_run_count, crashed_steps) in [(12, "A…"), (12, "A… B C"), (0, "A…")] {
        let mut database = create_database(backend, STEP_TABLE);
        for hours_ago in 0..12 + healthy_run_count {
            let step_tokens = if hours_ago < 12 { crashed_steps } else { "A B C" };
            insert_run(&mut database, "Hourly", 1, hours_ago * HOUR + 4 * MINUTE, step_tokens);
        }
        assert_eq!(list_problem_severities(&database), ["critical suspected_dead Hourly"]);
        assert_eq!(database.send_alerts_at(0), ["dba: Hourly: suspected dead"]);
        for hour in 1..3 {
            insert_run(&mut database, "Hourly", 1, 4 * MINUTE - hour * HOUR, crashed_steps);
            assert_eq!(database.send_alerts_at(hour * HOUR), [""; 0]);
        }
    }
}

fn earlier_empty_runs_do_not_mask_next_empty_run(backend: TestBackend) {
    let mut database = create_database(backend, STEP_TABLE);
    insert_daily_runs(&mut database, "Mart", &[("Load", 22), ("Load=0", 3), ("Load", 2), ("Load=0", 1)]);
    assert_eq!(list_problem_severities(&database), ["critical volume Mart"]);
}

fn run_with_logged_error_is_never_the_last_load(backend: TestBackend) {
    let mut database = TestDatabase::new(backend, &[PACKAGE_TABLE, ERROR_TABLE]);
    for (execution_number, age_seconds) in [(1, 2 * HOUR), (2, HOUR)] {
        database.insert_package_log_row(execution_number, "Feed", "a.csv", [9, 0, 1], age_seconds, age_seconds - 9);
        database.insert_error(execution_number, Some("Feed"), Some("a.csv"), Some("Disk full"), age_seconds - 9);
    }
    assert_eq!(format_fields(&database.run_cli_json(&["status"])["loaders"], &["name", "last_load"]), ["Feed null"]);
}

fn rejects_with_null_count_are_critical_if_counts_are_usual(backend: TestBackend) {
    let mut database = create_database(backend, PACKAGE_TABLE);
    for (package_name, earlier_count) in [("Counted", 1_000), ("Uncounted", -1)] {
        (1..7).for_each(|days_ago| {
            insert_execution(&mut database, package_name, days_ago, &[("in.csv", earlier_count, 0)])
        });
        insert_execution(&mut database, package_name, 0, &[("in.csv", -1, 1_000)]);
    }
    database.run_sql("UPDATE dbo.PackageLog SET Records_Inserted = NULL WHERE Records_Inserted = -1");
    assert_eq!(list_problem_severities(&database), ["critical rejects Counted", "warning rejects Uncounted"]);
}

fn earlier_runs_are_read_only_once_steps_vary(backend: TestBackend) {
    let mut database = create_database(backend, STEP_TABLE);
    for process_name in ["Constant", "Paused", "Skipping"] {
        insert_daily_runs(&mut database, process_name, &[("A B C", 20)]);
    }
    let now = database.clock.now;
    let mut poller = create_poller(&database, &build_test_connector(&database.load_settings(), move || now, None));
    let mut count_runs = |depth| {
        let history = poller.poll_source(depth).data.history.clone().unwrap();
        let run_counts = history.processes.values().map(|process| (process.name.to_string(), process.runs.len()));
        Vec::from_iter(run_counts.collect::<BTreeMap<_, _>>().into_values())
    };
    assert_eq!(count_runs(PollDepth::Changed), [8, 8, 8]);
    insert_run(&mut database, "Paused", 101, 5 * MINUTE, "A B");
    insert_run(&mut database, "Skipping", 101, HOUR, "A C");
    assert_eq!(count_runs(PollDepth::Changed), [8, 9, 21]);
    assert_eq!(database.list_problem_details(), ["incomplete Skipping ended without B"]);
}

fn step_baseline_survives_long_outage_and_many_steps(backend: TestBackend) {
    let mut database = create_database(backend, STEP_TABLE);
    insert_daily_runs(&mut database, "Outage", &[("A B C", 12), ("A…", 25), ("A C", 1)]);
    assert_eq!(database.list_problems(), ["suspected_dead Outage", "incomplete Outage"]);

    let mut database = create_database(TestBackend::Sqlite, STEP_TABLE);
    let step_names = Vec::from_iter((0..110).map(|number| format!("S{number}x")));
    for weeks_ago in 0..13 {
        let step_tokens = step_names[usize::from(weeks_ago == 0)..].join(" ");
        insert_run(&mut database, "Wide", 100 - weeks_ago, weeks_ago * 7 * DAY + 3 * HOUR, &step_tokens);
    }
    assert_eq!(database.list_problem_details(), ["incomplete Wide ended without S0x"]);
}
