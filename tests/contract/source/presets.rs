//! Tests the presets for the four public logging schemas, on tables modeled on their documentation.

use crate::support::{DAY, HOUR, MINUTE, PtyProcess, TestBackend, TestDatabase, format_fields};

crate::declare_test_cases![
    command_log_handles_dry_runs_and_missing_run_id,
    procfwk_deduplicates_failures_without_end_time,
    procfwk_stages_and_dependencies_are_discovered,
    lineage_reports_incomplete_load_as_suspected_dead,
    sysssislog_builds_runs_from_event_rows
];

fn create_database_with_schema(backend: TestBackend, schema_name: &str) -> TestDatabase {
    let mut database = TestDatabase::new(backend, &[]);
    if backend == TestBackend::Tds {
        database.run_sql(&format!("CREATE SCHEMA {schema_name}"));
    }
    database
}

fn command_log_handles_dry_runs_and_missing_run_id(backend: TestBackend) {
    let mut database = TestDatabase::new(
        backend,
        &[
            "dbo.CommandLog (ID int, DatabaseName nvarchar(128), SchemaName nvarchar(128), ObjectName nvarchar(128), IndexName nvarchar(128), StatisticsName nvarchar(128), \
         CommandType nvarchar(60), StartTime datetime2(7), EndTime datetime2(7), ErrorNumber int, ErrorMessage nvarchar(max))",
        ],
    );
    let [first_timestamp, second_timestamp, third_timestamp, fourth_timestamp] =
        [4 * HOUR, 3 * HOUR, 2 * HOUR, MINUTE].map(|seconds_ago| database.format_time_ago(seconds_ago));
    database.run_sql(&format!(
        "INSERT INTO dbo.CommandLog VALUES (1, 'EDW', 'a', 'T', 'IX', NULL, 'ALTER_INDEX', {first_timestamp}, {first_timestamp}, 1222, 'Lock timeout'), \
         (2, 'EDW', 'a', 'U', 'PK', NULL, 'ALTER_INDEX', {first_timestamp}, {second_timestamp}, 0, NULL), (3, 'EDW', NULL, NULL, NULL, NULL, 'BACKUP_LOG', {second_timestamp}, {second_timestamp}, 3201, 'No device'), \
         (4, 'EDW', NULL, NULL, NULL, NULL, 'BACKUP_LOG', {third_timestamp}, {third_timestamp}, NULL, NULL), (5, 'EDW', NULL, NULL, NULL, NULL, 'DBCC_CHECKDB', {fourth_timestamp}, NULL, NULL, NULL)"
    ));
    assert_eq!(
        database.list_runs(),
        [
            "ALTER_INDEX EDW failed: a.T IX failed, a.U PK succeeded",
            "BACKUP_LOG EDW failed: BACKUP_LOG failed",
            "BACKUP_LOG EDW unknown: BACKUP_LOG unknown",
            "DBCC_CHECKDB EDW running: DBCC_CHECKDB running",
        ]
    );
    assert_eq!(
        database.list_problem_details(),
        ["failed ALTER_INDEX EDW Lock timeout (a.T IX)", "failed BACKUP_LOG EDW No device (BACKUP_LOG)"]
    );
}

fn procfwk_deduplicates_failures_without_end_time(backend: TestBackend) {
    let mut database = create_database_with_schema(backend, "procfwk");
    for table_name in ["CurrentExecution", "ExecutionLog"] {
        database.run_sql(&format!(
            "CREATE TABLE procfwk.{table_name} (LocalExecutionId uniqueidentifier, PipelineName nvarchar(200), StartDateTime datetime, EndDateTime datetime, \
             PipelineStatus nvarchar(200), PipelineRunId uniqueidentifier)"
        ));
    }
    database.run_sql("CREATE TABLE procfwk.ErrorLog (LocalExecutionId uniqueidentifier, PipelineRunId uniqueidentifier, ActivityName varchar(100), ErrorCode varchar(100), ErrorType varchar(100), ErrorMessage nvarchar(max))");
    database.write_config("timezone = 'America/Denver'", "");
    database.clock.zone = "UTC".parse().unwrap();
    let ([earlier_timestamp, later_timestamp], [execution_id, pipeline_run_id]) = (
        [HOUR, MINUTE].map(|seconds_ago| database.format_time_ago(seconds_ago)),
        [1, 2].map(|guid_number| format!("'0000000{guid_number}-0000-4000-8000-00000000000A'")),
    );
    database.run_sql(&format!(
        "INSERT INTO procfwk.CurrentExecution VALUES ({execution_id}, 'Stage', {earlier_timestamp}, {earlier_timestamp}, 'Success', NULL), ({execution_id}, 'Copy', {earlier_timestamp}, NULL, 'Failed', {pipeline_run_id}), \
         ({execution_id}, 'Check', {later_timestamp}, NULL, 'ValidatePipelineError', NULL), ({execution_id}, 'Other', {later_timestamp}, NULL, 'Preparing', NULL), ({execution_id}, 'Later', NULL, NULL, NULL, NULL)"
    ));
    database.run_sql(
        "INSERT INTO procfwk.ExecutionLog SELECT * FROM procfwk.CurrentExecution WHERE PipelineStatus = 'Failed'",
    );
    database.run_sql(&format!("INSERT INTO procfwk.ErrorLog VALUES ({execution_id}, {pipeline_run_id}, 'Copy data', '2200', 'UserError', 'No such blob')"));
    assert_eq!(database.list_runs(), ["procfwk running: Stage succeeded, Copy failed, Check failed, Other running"]);
    assert_eq!(
        format_fields(&database.run_cli_json(&["runs"])["runs"][0]["errors"], &["step", "message"]),
        ["Copy No such blob"]
    );
    database.run_sql("CREATE TABLE procfwk.BatchExecution (ExecutionId uniqueidentifier, BatchName varchar(255))");
    database.run_sql(&format!("INSERT INTO procfwk.BatchExecution VALUES ({execution_id}, 'Daily')"));
    assert_eq!(database.list_problems(), ["failed Daily"]);
    database.run_cli(&["doctor"]).assert_exit(0, "procfwk steps: 4 rows");

    database.run_sql("DELETE FROM procfwk.CurrentExecution");
    database.run_sql(&format!(
        "INSERT INTO procfwk.ExecutionLog VALUES ({execution_id}, 'Copy', {later_timestamp}, {later_timestamp}, 'Success', NULL)"
    ));
    assert_eq!(database.list_runs(), ["Daily succeeded: Copy failed, Copy succeeded"]);
    assert_eq!(database.list_problems(), ["failed Daily"], "the row of `Check` is gone, and it has not succeeded");
    let retry_timestamp = database.format_time_ago(1);
    database.run_sql(&format!("INSERT INTO procfwk.ExecutionLog VALUES ({execution_id}, 'Check', {retry_timestamp}, {retry_timestamp}, 'Success', NULL)"));
    assert_eq!(database.list_problems(), [""; 0]);
}

fn lineage_reports_incomplete_load_as_suspected_dead(backend: TestBackend) {
    let mut database = create_database_with_schema(backend, "Integration");
    database.run_sql("CREATE TABLE Integration.Lineage ([Lineage Key] int, [Data Load Started] datetime2(7), [Table Name] nvarchar(128), [Data Load Completed] datetime2(7), [Was Successful] bit)");
    database.run_sql("CREATE TABLE Integration.[ETL Cutoff] ([Table Name] nvarchar(128), [Cutoff Time] datetime2(7))");
    let [old_timestamp, recent_timestamp] = [3 * DAY, HOUR].map(|seconds_ago| database.format_time_ago(seconds_ago));
    database.run_sql(&format!("INSERT INTO Integration.Lineage VALUES (1, {old_timestamp}, 'Stock Item', NULL, 0), (2, {recent_timestamp}, 'City', {recent_timestamp}, 1)"));
    database.run_sql(&format!(
        "INSERT INTO Integration.[ETL Cutoff] VALUES ('Stock Item', {old_timestamp}), ('City', {recent_timestamp})"
    ));
    assert_eq!(
        database.list_runs(),
        ["Stock Item suspected_dead: Stock Item suspected_dead", "City succeeded: City succeeded"]
    );
    database.run_cli(&["set-interval", "--match", "*", "1d", "--yes"]).assert_exit(0, "2 of 2 done");
    assert_eq!(
        database.list_problems(),
        ["suspected_dead Stock Item", "overdue Stock Item", "watermark_lag Stock Item"]
    );
}

fn sysssislog_builds_runs_from_event_rows(backend: TestBackend) {
    let mut database = TestDatabase::new(
        backend,
        &[
            "dbo.sysssislog (id int, event nvarchar(128), source nvarchar(1024), sourceid varchar(36), executionid varchar(36), starttime datetime, datacode int, message nvarchar(2048))",
        ],
    );
    let insert_event = |database: &mut TestDatabase,
                        event_id: i64,
                        execution_id: &str,
                        event_name: &str,
                        source_name: &str,
                        data_code: i64| {
        database.insert_row(
            "dbo.sysssislog",
            [
                event_id.into(),
                event_name.into(),
                source_name.into(),
                source_name.into(),
                execution_id.into(),
                database.get_time_ago(HOUR - event_id * 10),
                data_code.into(),
                "No file".into(),
            ],
        );
    };
    let events = [
        ("a", "PackageStart", "Sales", 0),
        ("b", "PackageStart", "Stock", 0),
        ("a", "OnPreExecute", "Sales", 0),
        ("a", "OnPreExecute", "Loop", 0),
        ("a", "OnPreExecute", "Copy", 0),
        ("a", "OnInformation", "Copy", 0),
        ("a", "OnPostExecute", "Copy", 0),
        ("a", "OnPreExecute", "Copy", 0),
        ("a", "OnError", "Copy", -1),
        ("a", "OnError", "Loop", -1),
        ("a", "OnError", "Sales", -1),
        ("a", "OnPostExecute", "Copy", 0),
        ("a", "OnPostExecute", "Loop", 0),
        ("a", "PackageEnd", "Sales", 1),
        ("b", "User:OnPreExecute", "Count", 0),
        ("c", "OnError", "Invalid", -1),
    ];
    for (event_id, (execution_id, event_name, source_name, data_code)) in (1..).zip(events) {
        insert_event(&mut database, event_id, execution_id, event_name, source_name, data_code);
    }
    assert_eq!(
        database.list_runs(),
        [
            "Sales failed: (whole run) failed, Loop failed, Copy succeeded, Copy failed",
            "Stock running: (whole run) running, Count running",
            "Invalid failed: (whole run) failed",
        ]
    );
    let sales_run = &database.run_cli_json(&["runs", "Sales"])["runs"][0];
    assert_eq!(
        [
            format_fields(&sales_run["steps"], &["duration_s"]).join(" "),
            format_fields(&sales_run["errors"], &["step"]).concat()
        ],
        ["130 90 20 40", "Copy"]
    );
    assert_eq!(database.list_problem_details(), ["failed Sales No file (Copy)", "failed Invalid No file"]);

    // The row with the higher `id` is committed first.
    let mut console = PtyProcess::spawn_command(&database.build_command(&[]), 100, 30);
    console.wait_for_text("● live").send_keys("3").wait_for_text("Runs 1▶");
    insert_event(&mut database, 19, "d", "PackageStart", "Next", 0);
    console.wait_for_text("Runs 2▶");
    insert_event(&mut database, 18, "b", "PackageEnd", "Stock", 0);
    console.wait_for_text("Runs 1▶").wait_for_text("✓ succeeded");
    let completion_events = [
        ("g", "PackageStart", "Stopped", 0),
        ("g", "PackageEnd", "Stopped", 3),
        ("e", "PackageStart", "Complete", 0),
        ("e", "PackageEnd", "Complete", 2),
        ("f", "OnError", "Purged", -1),
        ("f", "PackageEnd", "Purged", 0),
    ];
    for (event_id, (execution_id, event_name, source_name, data_code)) in (100..).zip(completion_events) {
        insert_event(&mut database, event_id, execution_id, event_name, source_name, data_code);
    }
    let run_lines = database.list_runs();
    assert!(
        ["Stopped cancelled", "Complete succeeded", "Purged succeeded"]
            .iter()
            .all(|expected_prefix| run_lines.iter().any(|run_line| run_line.starts_with(expected_prefix))),
        "{run_lines:?}"
    );
}

fn procfwk_stages_and_dependencies_are_discovered(backend: TestBackend) {
    let mut database = create_database_with_schema(backend, "procfwk");
    for sql in [
        "CREATE TABLE procfwk.Stages (StageId int, Enabled bit)",
        "CREATE TABLE procfwk.Pipelines (PipelineId int, StageId int, PipelineName nvarchar(200), Enabled bit)",
        "CREATE TABLE procfwk.PipelineDependencies (PipelineId int, DependantPipelineId int)",
        "INSERT INTO procfwk.Stages VALUES (1, 1), (2, 0), (3, 1), (4, 1)",
        "INSERT INTO procfwk.Pipelines VALUES (1, 1, 'Copy', 1), (2, 2, 'Unused', 1), (3, 3, 'Merge', 1), (4, 3, 'Off', 0), (5, 4, 'Serve', 1)",
        "INSERT INTO procfwk.PipelineDependencies VALUES (1, 5)",
    ] {
        database.run_sql(sql);
    }
    let list_edges = |database: &TestDatabase| {
        format_fields(&database.run_cli_json(&["dependencies"])["dependencies"], &["loader", "upstream", "origin"])
    };
    assert_eq!(list_edges(&database), ["Merge Copy discovered", "Serve Merge discovered", "Serve Copy discovered"]);
    database.run_sql("CREATE TABLE procfwk.BatchStageLink (BatchId int, StageId int)");
    database.run_sql("INSERT INTO procfwk.BatchStageLink VALUES (1, 1), (1, 3), (2, 4)");
    assert_eq!(list_edges(&database), ["Merge Copy discovered", "Serve Copy discovered"]);
}
