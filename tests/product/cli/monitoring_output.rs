//! Tests `status` as a Nagios plugin and as the writer of a metrics file.

use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;

use crate::support::{LOADER_TABLE, TestBackend, TestDatabase};

#[test]
fn nagios_line_is_printed_whatever_fails() {
    let (database, silent_listener) =
        (TestDatabase::new(TestBackend::Sqlite, &[LOADER_TABLE]), TcpListener::bind("127.0.0.1:0").unwrap());
    let server_toml =
        format!("[[server]]\nname = 'edw'\nurl = 'sqlserver://etl@{}/EDW'\n", silent_listener.local_addr().unwrap());
    for (config_text, arguments, expected_text) in [
        ("[[server]\n|".into(), "--problems", "config.toml"),
        (String::new(), "--no-such-flag", "--no-such-flag"),
        (String::new(), "--timeout 0", "must not be 0"),
        (String::new(), "--url sqlite:missing.db", "nothing was read: cannot open"),
        (format!("{server_toml}password_command = ['false']"), "--problems", "password command false failed"),
        (format!("{server_toml}password_command = ['sh', '-c', 'sleep 5; echo']"), "--timeout 1", "timed out"),
        (format!("{server_toml}password_command = ['echo', 'x']"), "-t 1s", "timed out"),
    ] {
        std::fs::write(database.get_path("etltop/config.toml"), config_text).unwrap();
        let output = database
            .run_cli(&Vec::from_iter(["status"].into_iter().chain(arguments.split(' ')).chain(["--format", "nagios"])));
        let (summary, performance_data) =
            output.assert_exit(3, "").stdout.lines().next().unwrap().split_once('|').unwrap();
        assert!(summary.starts_with("ETLTOP UNKNOWN - ") && summary.contains(expected_text), "{summary}");
        assert!(performance_data.starts_with(" critical=U;;0;0 warning=U;0;;0"), "{performance_data}");
    }
}

#[test]
fn output_file_is_replaced_whatever_the_status() {
    let mut database = TestDatabase::new(TestBackend::Sqlite, &[LOADER_TABLE]);
    database.insert_overdue_loaders(1);
    let write_file = |format, expected_exit_code| {
        assert_eq!(
            database
                .run_cli(&["status", "--format", format, "-o", "etl.prom"])
                .assert_exit(expected_exit_code, "")
                .stdout,
            ""
        );
        let path = database.get_path("etl.prom");
        (std::fs::read_to_string(&path).unwrap(), path.metadata().unwrap())
    };
    let (json_text, json_metadata) = write_file("json", 2);
    assert!(json_text.contains("Feed 000") && json_metadata.mode() & 0o777 == 0o600);
    let (metrics_text, metrics_metadata) = write_file("prometheus", 2);
    assert!(metrics_text.contains("etltop_evaluated{server=\"shop\"} 1") && metrics_metadata.mode() & 0o777 == 0o644);
    assert_ne!(json_metadata.ino(), metrics_metadata.ino());
    database.run_cli(&["status", "-o", "missing/etl.prom"]).assert_exit(3, "cannot write missing/etl.prom");
    database.write_config("unknown_key = 1", "");
    assert!(write_file("prometheus", 3).0.ends_with("\netltop_evaluated 0\n# EOF\n"));
}
