//! Tests that incremental polls match a full read and handle locked or invalid rows.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::{Arc, Mutex};

use chrono::TimeDelta;
use etltop::actions::{RetriggerAction, build_plan, find_subject_by_name};
use etltop::assess::assess_snapshot;
use etltop::db::{self, ConnectionPurpose, Connector, Error, ErrorKind, Query};
use etltop::domain::{LifecycleState, RowCountKind, RunHistory, Snapshot, SourceSnapshot, SourceState};
use etltop::monitor::{PollBudget, SourcePoller, build_unconnected_snapshot};
use etltop::source::{PollDepth, discover_sources};

use crate::support::{
    DAY, ERROR_TABLE, HOUR, LOADER_TABLE, MINUTE, PACKAGE_TABLE, PtyProcess, QueryInterceptor, STEP_TABLE, TestBackend,
    TestDatabase, build_test_connector, format_fields,
};

crate::declare_test_cases![
    incremental_poll_matches_full_read,
    recent_poll_reads_recent_and_open_rows,
    registry_poll_matches_full_read_and_reads_only_changed_rows,
    rows_missing_between_checksum_and_read_are_reread,
    start_time_filter_does_not_convert_column,
    reads_earlier_runs_on_demand,
    partial_read_preserves_loaders_and_problems,
    locked_table_is_reported_as_blocked,
    invalid_row_is_skipped_until_corrected,
    baselines_retain_summaries_while_new_day_is_added,
    console_reflects_table_changes,
];

pub fn create_poller(database: &TestDatabase, connector: &Connector) -> SourcePoller {
    let settings = database.load_settings();
    let mut connection = db::open_connection(&database.address, ConnectionPurpose::Poll).unwrap();
    SourcePoller::new(
        &settings,
        connector,
        discover_sources(connection.as_mut(), &settings.presets).unwrap().remove(0),
        None,
        &PollBudget::default(),
    )
}

pub fn format_runs(source: &SourceSnapshot) -> Vec<String> {
    assert_eq!(source.error, None);
    let history: &RunHistory = source.data.history.as_ref().unwrap();
    let runs = history.processes.values().flat_map(|process| process.runs.iter().map(move |run| (process, run)));
    runs.map(|(process, run)| format!("{} {:?} {:?} {} errors", process.name, run.outcome, run.steps, run.errors.len()))
        .collect()
}

/// Inserts, backdates, updates and deletes random rows while the clock advances by up to a day per cycle.
fn incremental_poll_matches_full_read(backend: TestBackend) {
    for (table_definitions, table_name, start_column, end_column) in [
        (&[STEP_TABLE][..], "mda.admin_run", "LoadStart", "LoadEnd"),
        (&[PACKAGE_TABLE, ERROR_TABLE], "dbo.PackageLog", "Start_DateTime", "End_DateTime"),
    ] {
        let mut database = TestDatabase::new(backend, table_definitions);
        let (connector, clock_offset_seconds) = create_adjustable_clock_connector(&database);
        let (mut incremental_poller, mut random_generator) =
            (create_poller(&database, &connector), fastrand::Rng::with_seed(7));
        for cycle_index in 0..40 {
            let cycle_seconds_ago = -clock_offset_seconds
                .fetch_add([2, 2, 15 * MINUTE, DAY][random_generator.usize(..4)], Ordering::SeqCst);
            for _ in 0..4 {
                let max_age_seconds = [MINUTE, HOUR, 12 * DAY][random_generator.usize(..3)];
                let (start_seconds_ago, process_name, run_id) = (
                    cycle_seconds_ago + random_generator.i64(0..max_age_seconds),
                    ["A", "B", "C"][random_generator.usize(..3)],
                    random_generator.u32(..6),
                );
                let (step_name, end_seconds_ago) = (
                    ["x", "y"][random_generator.usize(..2)],
                    random_generator.bool().then_some(start_seconds_ago - 30),
                );
                let range_parameters = vec![
                    database.get_time_ago(start_seconds_ago + max_age_seconds / 4),
                    database.get_time_ago(start_seconds_ago),
                ];
                match random_generator.u32(..6) {
                    0 => {
                        _ = database.run_query(
                            &format!("DELETE FROM {table_name} WHERE {start_column} BETWEEN @P1 AND @P2"),
                            range_parameters,
                        )
                    }
                    1 => {
                        _ = database.run_query(
                            &format!(
                                "UPDATE {table_name} SET {end_column} = @P2 WHERE {start_column} BETWEEN @P1 AND @P2"
                            ),
                            range_parameters,
                        )
                    }
                    _ if table_definitions.len() == 1 => {
                        database.insert_step(run_id.into(), process_name, step_name, start_seconds_ago, end_seconds_ago)
                    }
                    2 => database.insert_error(
                        cycle_index,
                        Some(process_name),
                        Some(step_name),
                        Some("bad"),
                        start_seconds_ago,
                    ),
                    _ => database.insert_package_log_row(
                        cycle_index,
                        process_name,
                        step_name,
                        [1, 0, 0],
                        start_seconds_ago,
                        end_seconds_ago,
                    ),
                }
            }
            if cycle_index == 30 {
                database.run_sql(&format!("DELETE FROM {table_name}"));
            }
            let full_read_runs = format_runs(create_poller(&database, &connector).poll_source(PollDepth::Recent));
            assert_eq!(
                format_runs(incremental_poller.poll_source(PollDepth::Backfill)),
                full_read_runs,
                "{table_name}, cycle {cycle_index}"
            );
        }
    }
}

fn recent_poll_reads_recent_and_open_rows(backend: TestBackend) {
    let mut database = TestDatabase::new(backend, &[STEP_TABLE]);
    database.insert_step(1, "Old", "Load", 3 * DAY, 3 * DAY - 60);
    database.insert_step(1, "Open", "Load", 20 * DAY, None);
    let connector = db::build_connector(&database.address);
    let mut poller = create_poller(&database, &connector);
    poller.poll_source(PollDepth::Recent);
    database.run_query(
        "UPDATE mda.admin_run SET LoadEnd = @P1 WHERE Process = 'Open'",
        vec![database.get_time_ago(19 * DAY)],
    );
    database.insert_step(1, "New", "Load", MINUTE, None);
    database.run_sql("UPDATE mda.admin_run SET [Inserted] = 99 WHERE Process = 'Old'");
    let mut poll_inserted_counts = |poll_depth| {
        let processes = poller.poll_source(poll_depth).data.history.as_ref().unwrap().processes.values();
        let mut inserted_counts: Vec<_> = processes
            .map(|process| {
                (process.name.to_string(), process.runs[0].get_row_counts().get_count(RowCountKind::Inserted))
            })
            .collect();
        inserted_counts.sort();
        inserted_counts
    };
    assert_eq!(
        poll_inserted_counts(PollDepth::Recent),
        [("New".into(), None), ("Old".into(), Some(10)), ("Open".into(), Some(0))]
    );
    assert_eq!(poll_inserted_counts(PollDepth::Changed)[1], ("Old".into(), Some(99)));
}

fn registry_poll_matches_full_read_and_reads_only_changed_rows(backend: TestBackend) {
    let mut database = TestDatabase::new(backend, &[LOADER_TABLE]);
    database.insert_overdue_loaders(200);
    let connector = db::build_connector(&database.address);
    let (mut incremental_poller, mut random_generator) =
        (create_poller(&database, &connector), fastrand::Rng::with_seed(7));
    let mut poll_registry = |poll_depth| incremental_poller.poll_source(poll_depth).data.registry.clone().unwrap();
    poll_registry(PollDepth::Recent);
    let mut cached_registry = poll_registry(PollDepth::Recent);
    assert!(Arc::ptr_eq(&cached_registry, &poll_registry(PollDepth::Recent)));
    for cycle_index in 0..24 {
        let where_clause = format!("WHERE LoaderID = {}", random_generator.u32(..200));
        database.run_sql(&match cycle_index % 6 {
            0 => {
                format!("UPDATE dbo.tb_Loaders SET LastLoad = {} {where_clause}", database.format_time_ago(cycle_index))
            }
            1 => format!("UPDATE dbo.tb_Loaders SET LoaderTimeMax = NULL, LoaderScheduleUpdates = 1 {where_clause}"),
            2 => format!("UPDATE dbo.tb_Loaders SET LoaderName = 'Renamed {cycle_index}' {where_clause}"),
            3 => format!("UPDATE dbo.tb_Loaders SET LoaderName = NULL, LoaderID = NULL {where_clause}"),
            4 => format!("INSERT INTO dbo.tb_Loaders SELECT * FROM dbo.tb_Loaders {where_clause}"),
            _ => format!("DELETE FROM dbo.tb_Loaders {where_clause}"),
        });
        let previous_registry = std::mem::replace(&mut cached_registry, poll_registry(PollDepth::Recent));
        assert_eq!(
            Some(&cached_registry),
            create_poller(&database, &connector).poll_source(PollDepth::Recent).data.registry.as_ref(),
            "cycle {cycle_index}"
        );
        let reused_loaders = cached_registry.loaders.iter().filter(|loader| {
            previous_registry.loaders.iter().any(|previous_loader| Arc::ptr_eq(previous_loader, loader))
        });
        assert!(reused_loaders.count() > 120, "cycle {cycle_index}");
    }
    // SQL Server checksums are case-insensitive.
    database.run_sql("UPDATE dbo.tb_Loaders SET LoaderTable = 'STG.T7' WHERE LoaderTable = 'stg.T7'");
    assert!(
        poll_registry(PollDepth::Reread).loaders.iter().any(|loader| loader.target_table.as_deref() == Some("STG.T7"))
    );
}

fn rows_missing_between_checksum_and_read_are_reread(backend: TestBackend) {
    for table_definition in [LOADER_TABLE, STEP_TABLE] {
        let mut database = TestDatabase::new(backend, &[table_definition]);
        let should_hide_rows = Arc::new(AtomicBool::new(false));
        let interceptor: QueryInterceptor = Arc::new({
            let should_hide_rows = should_hide_rows.clone();
            move |query: &Query| {
                let should_return_no_rows = should_hide_rows.load(Ordering::SeqCst) && !query.sql.contains("COUNT(");
                Ok(if should_return_no_rows { Query::new("SELECT 1 WHERE 1 = 0") } else { query.clone() })
            }
        });
        let now = database.clock.now;
        let mut poller =
            create_poller(&database, &build_test_connector(&database.load_settings(), move || now, Some(interceptor)));
        let mut poll_row_count = || {
            let source_data = &poller.poll_source(PollDepth::Changed).data;
            source_data.registry.as_ref().map_or_else(
                || source_data.history.as_ref().unwrap().processes.len(),
                |registry| registry.loaders.len(),
            )
        };
        poll_row_count();
        for (row_id, seconds_ago) in [(1, MINUTE), (2, DAY)] {
            if table_definition == LOADER_TABLE {
                database.insert_loader(row_id, "A", seconds_ago, 7)
            } else {
                database.insert_step(row_id, &format!("P{row_id}"), "Load", seconds_ago, seconds_ago - 9)
            }
        }
        should_hide_rows.store(true, Ordering::SeqCst);
        assert_eq!(poll_row_count(), 0);
        should_hide_rows.store(false, Ordering::SeqCst);
        assert_eq!(poll_row_count(), 2, "{table_definition}");
    }
}

/// In a non-UTC time zone, the query must convert the parameter: converting the column prevents index use.
fn start_time_filter_does_not_convert_column(backend: TestBackend) {
    let mut database = TestDatabase::new(backend, &[STEP_TABLE]);
    database.write_config("timezone = 'Asia/Kolkata'", "");
    database.clock.zone = "Asia/Kolkata".parse().unwrap();
    database.run_sql("CREATE INDEX by_start ON mda.admin_run (LoadStart)");
    database.insert_step(1, "Open", "Load", 3 * HOUR, None);
    let recorded_queries = Arc::new(Mutex::new(Vec::new()));
    let interceptor: QueryInterceptor = Arc::new({
        let recorded_queries = recorded_queries.clone();
        move |query: &Query| {
            recorded_queries.lock().unwrap().push(query.clone());
            Ok(query.clone())
        }
    });
    let now = database.clock.now;
    let mut poller =
        create_poller(&database, &build_test_connector(&database.load_settings(), move || now, Some(interceptor)));
    poller.poll_source(PollDepth::Recent);
    recorded_queries.lock().unwrap().clear();
    database.insert_step(1, "New", "Load", MINUTE, None);
    assert_eq!(format_runs(poller.poll_source(PollDepth::Changed)).len(), 2);
    let recorded_queries = recorded_queries.lock().unwrap();
    assert!(recorded_queries.len() >= 3);
    for query in recorded_queries.iter() {
        if backend == TestBackend::Sqlite {
            let query_plan =
                database.run_query(&format!("EXPLAIN QUERY PLAN {}", query.sql), query.parameters.clone()).join("\n");
            assert!(
                query_plan.contains("INDEX by_start (LoadStart>") && !query_plan.contains("SCAN admin_run"),
                "{query_plan}"
            );
        } else {
            let (_, where_clause) = query.sql.split_once(") AS s WHERE ").unwrap();
            let (sargable_use_count, total_use_count) = (
                ["= CAST(@P", "< CAST(@P", "s.[started] IS NULL", "s.[started] < '", "s.[started] >= CAST('"]
                    .map(|pattern| where_clause.matches(pattern).count())
                    .iter()
                    .sum::<usize>(),
                where_clause.matches("s.[started]").count(),
            );
            assert!(
                sargable_use_count == total_use_count && where_clause.contains("(s.[started] >= CAST(@P"),
                "{where_clause}"
            );
        }
    }
}

fn reads_earlier_runs_on_demand(backend: TestBackend) {
    let mut database = TestDatabase::new(backend, &[PACKAGE_TABLE, ERROR_TABLE]);
    for week_index in 0..10 {
        database.insert_package_log_row(
            week_index,
            "Weekly",
            "a.csv",
            [1, 0, 1],
            i64::from(week_index) * 7 * DAY + HOUR,
            i64::from(week_index) * 7 * DAY + MINUTE,
        );
    }
    database.insert_error(9, None, Some("a.csv"), Some("long ago"), 63 * DAY + 2 * MINUTE);
    let mut poller = create_poller(&database, &db::build_connector(&database.address));
    let get_weekly_process =
        |source: &SourceSnapshot| source.data.history.as_ref().unwrap().processes.values().next().unwrap().clone();
    let cached_process = get_weekly_process(poller.poll_source(PollDepth::Recent));
    assert!((5..=6).contains(&cached_process.runs.len()) && !cached_process.is_history_complete);
    poller
        .run_additional_read(|reader, poll_context, mapping| {
            reader.read_earlier_runs(poll_context, mapping, cached_process.id)
        })
        .unwrap();
    for complete_process in
        [get_weekly_process(poller.get_source()), get_weekly_process(poller.poll_source(PollDepth::Reread))]
    {
        assert_eq!(
            (complete_process.runs.len(), complete_process.is_history_complete, complete_process.runs[0].errors.len()),
            (10, true, 1)
        );
    }
}

/// Simulates the lock timeout and the skipped row, because neither test backend locks individual rows.
fn partial_read_preserves_loaders_and_problems(backend: TestBackend) {
    let mut database = TestDatabase::new(backend, &[LOADER_TABLE]);
    database.write_config("", "[[retrigger]]\nmatch = '*'\ncommand = ['true']");
    database.insert_loader(1, "Locked", 30 * DAY, 7);
    database.insert_loader(2, "Reloaded", 30 * DAY, 7);
    let injected_faults = Arc::new(Mutex::new(Vec::new()));
    let interceptor: QueryInterceptor = Arc::new({
        let injected_faults = injected_faults.clone();
        move |query: &Query| match injected_faults.lock().unwrap().pop() {
            Some("lock timeout") => Err(Error::new(ErrorKind::Blocked, "lock timeout")),
            Some(_) => {
                assert!(backend == TestBackend::Sqlite || query.sql.contains("READPAST"));
                Ok(Query::new(query.sql.replace(") AS s", ") AS s WHERE s.[id] <> 1")))
            }
            None => Ok(query.clone()),
        }
    });
    let (settings, now) = (database.load_settings(), database.clock.now);
    let mut poller = create_poller(&database, &build_test_connector(&settings, move || now, Some(interceptor)));
    let mut lifecycle = LifecycleState::default();
    let mut assess_next_poll = || {
        let mut snapshot = Snapshot {
            sources: vec![poller.poll_source(PollDepth::Recent).clone()],
            ..build_unconnected_snapshot(&settings, None)
        };
        snapshot.operational_state.lifecycle = Some(Arc::new(lifecycle.clone()));
        let assessment = assess_snapshot(snapshot, &settings, now);
        lifecycle.apply_changes(assessment.build_lifecycle_changes());
        assessment
    };
    assert_eq!(assess_next_poll().problems.len(), 2);

    database.run_query("UPDATE dbo.tb_Loaders SET LastLoad = @P1 WHERE LoaderID = 2", vec![database.get_time_ago(0)]);
    *injected_faults.lock().unwrap() = vec!["skipped row", "lock timeout"];
    let partial_assessment = assess_next_poll();
    assert_eq!(
        (partial_assessment.snapshot.sources[0].state, partial_assessment.loaders.len()),
        (SourceState::Partial, 2)
    );
    assert_eq!(
        partial_assessment.problems.iter().map(|problem| &problem.subject).collect::<Vec<_>>(),
        ["tb_Loaders", "Locked", "Reloaded"]
    );
    let rejection = build_plan(
        &partial_assessment,
        find_subject_by_name(&partial_assessment, "Locked").unwrap(),
        &RetriggerAction::default().into(),
    )
    .unwrap_err();
    assert!(rejection.to_string().contains("partial"), "{rejection}");
    assert_eq!(assess_next_poll().problems.iter().map(|problem| &problem.subject).collect::<Vec<_>>(), ["Locked"]);
}

fn locked_table_is_reported_as_blocked(backend: TestBackend) {
    let mut database = TestDatabase::new(backend, &[LOADER_TABLE]);
    database.insert_loader(1, "A", HOUR, 7);
    let mut poller = create_poller(&database, &db::build_connector(&database.address));
    poller.poll_source(PollDepth::Recent);
    database.run_sql(if backend == TestBackend::Sqlite {
        "BEGIN EXCLUSIVE"
    } else {
        "BEGIN TRANSACTION; ALTER TABLE dbo.tb_Loaders ADD Extra int"
    });
    assert_eq!(
        format_fields(
            &database.run_cli(&["status", "--format", "json"]).assert_exit(3, "lock").parse_json()["sources"],
            &["state"]
        ),
        ["blocked"]
    );
    let blocked_source = poller.poll_source(PollDepth::Recent);
    assert_eq!(
        (blocked_source.state, blocked_source.data.registry.as_ref().unwrap().loaders.len()),
        (SourceState::Blocked, 1)
    );
    database.run_sql("ROLLBACK");
    assert_eq!(poller.poll_source(PollDepth::Recent).state, SourceState::Ok);
}

fn console_reflects_table_changes(backend: TestBackend) {
    let mut database = TestDatabase::new(backend, &[LOADER_TABLE, STEP_TABLE, PACKAGE_TABLE, ERROR_TABLE]);
    database.insert_loader(1, "O'Brien feed", 30 * DAY, 7);
    let mut console = PtyProcess::spawn_command(&database.build_command(&[]), 100, 30);
    console.wait_for_text("● live").wait_for_text("no load for 30d");

    console.send_keys("i93d\r").wait_for_text("0 → 1").confirm_dialog().wait_for_text("No problems");
    assert_eq!(database.run_sql("SELECT LoaderTimeMax, LoaderScheduleUpdates FROM dbo.tb_Loaders"), ["93 1"]);

    database.insert_step(5, "Warehouse", "Load facts", MINUTE, None);
    console.send_keys("3").wait_for_text("▶  Load facts");
    database.run_query("UPDATE mda.admin_run SET LoadEnd = @P1, [Inserted] = 4321", vec![database.get_time_ago(0)]);
    console.wait_for_text("●  Load facts").wait_for_text("4,321");

    database.insert_package_log_row(1, "Prices", "p.csv", [9, 0, 1], 3 * DAY, 3 * DAY - 60);
    database.insert_error(1, None, Some("p.csv"), Some("committed three days late"), 3 * DAY - 30);
    console.send_keys("4").wait_for_text("committed three days late");
    database.run_sql("DELETE FROM dbo.ErrorLog");
    console.wait_for_text("No errors").send_keys("q");
    assert!(console.wait_for_exit().success());
}

/// Returns a connector and its adjustable clock offset, in seconds after the creation of `database`.
fn create_adjustable_clock_connector(database: &TestDatabase) -> (Connector, Arc<AtomicI64>) {
    let (clock_offset_seconds, created_at) = (Arc::new(AtomicI64::new(0)), database.clock.now);
    let shared_offset_seconds = clock_offset_seconds.clone();
    let get_current_time = move || created_at + TimeDelta::seconds(shared_offset_seconds.load(Ordering::SeqCst));
    (build_test_connector(&database.load_settings(), get_current_time, None), clock_offset_seconds)
}

fn invalid_row_is_skipped_until_corrected(backend: TestBackend) {
    let mut database = TestDatabase::new(backend, &[&STEP_TABLE.replace("[Inserted] int", "[Inserted] varchar(9)")]);
    let select_sql = "SELECT Runid AS run, Process AS process, LoadStart AS started, LoadEnd AS ended, Inserted AS inserted FROM {table}";
    database.write_config(
        "",
        &format!("[[source]]\nname = 'admin_run'\n[source.runs]\ntable = 'mda.admin_run'\nselect = '{select_sql}'"),
    );
    (1..4).for_each(|run_id| database.insert_step(run_id, "A", "Load", run_id * DAY, run_id * DAY - 60));
    database.run_sql("UPDATE mda.admin_run SET Inserted = 'n/a' WHERE Runid = 2");
    let (connector, clock_offset_seconds) = create_adjustable_clock_connector(&database);
    let mut poller = create_poller(&database, &connector);
    let mut count_skipped_rows = |offset_seconds| {
        clock_offset_seconds.store(offset_seconds, Ordering::SeqCst);
        poller
            .poll_source(PollDepth::Changed)
            .data
            .history
            .as_ref()
            .unwrap()
            .decode_failures
            .as_ref()
            .map(|(row_count, _)| *row_count)
    };
    assert_eq!([count_skipped_rows(0), count_skipped_rows(2 * HOUR)], [Some(1); 2]);
    database.run_sql("UPDATE mda.admin_run SET Inserted = '7'");
    assert_eq!(count_skipped_rows(3 * HOUR), None);
}

fn baselines_retain_summaries_while_new_day_is_added(backend: TestBackend) {
    let mut database = TestDatabase::new(backend, &[STEP_TABLE]);
    (1..9).for_each(|run_id| database.insert_step(run_id, "A", "Load", run_id * DAY, run_id * DAY - 60));
    let (connector, clock_offset_seconds) = create_adjustable_clock_connector(&database);
    let mut poller = create_poller(&database, &connector);
    poller.poll_source(PollDepth::Recent);
    while poller.read_next_summaries() {}
    clock_offset_seconds.store(DAY, Ordering::SeqCst);
    poller.poll_source(PollDepth::Recent);
    assert!(poller.read_next_summaries());
    database.insert_step(9, "A", "Load", 60 - DAY, 30 - DAY);
    let history = poller.poll_source(PollDepth::Recent).data.history.clone().unwrap();
    assert!(
        history
            .processes
            .values()
            .all(|process| process.summaries.as_ref().is_some_and(|summaries| summaries.len() > 3))
    );
}
