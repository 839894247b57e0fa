//! An isolated installation with a mock webhook server, and the comparison with pinned names.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::{Arc, Mutex};

use chrono::{DateTime, NaiveDateTime, TimeDelta, Utc};
use regex_lite::{Captures, Regex};
use rusqlite::Connection;
use serde_json::Value;

pub const MONITORED_SQL: &str = include_str!("fixtures/monitored.sql");
const STATE_SQL: &str = include_str!("fixtures/state_format_2.sql");
const CONFIG_TEMPLATE: &str = include_str!("fixtures/config.toml");
/// The reference time of the fixtures, which `render_fixture` maps to the start time of each test.
pub const FIXTURE_TIME: &str = "2027-01-06T20:40:00Z";

pub struct TestInstallation {
    directory: tempfile::TempDir,
    time_offset: TimeDelta,
    mock_server: Arc<tiny_http::Server>,
    requests: Arc<Mutex<Vec<(String, Value)>>>,
}

impl TestInstallation {
    /// Creates an installation with the monitored database and its config, but no state file.
    pub fn new() -> Self {
        let mock_server = Arc::new(tiny_http::Server::http("127.0.0.1:0").unwrap());
        let requests = Arc::new(Mutex::new(Vec::new()));
        let (shared_server, shared_requests) = (mock_server.clone(), requests.clone());
        std::thread::spawn(move || {
            for mut request in shared_server.incoming_requests() {
                let body = serde_json::from_reader(request.as_reader()).unwrap();
                shared_requests.lock().unwrap().push((request.url()[1..].to_string(), body));
                request.respond(tiny_http::Response::from_string("ok").with_status_code(202)).unwrap();
            }
        });
        let fixture_time: DateTime<Utc> = FIXTURE_TIME.parse().unwrap();
        let time_offset = TimeDelta::seconds(Utc::now().timestamp() - fixture_time.timestamp());
        let installation = Self { directory: tempfile::tempdir().unwrap(), time_offset, mock_server, requests };
        installation.write_config("sqlite:monitored.db", "");
        installation.execute_sql(MONITORED_SQL);
        // A quarantined state file raises the "State file" problem.
        fs::create_dir_all(installation.get_path("state/damaged")).unwrap();
        installation.write_file("state/damaged/state.db", "");
        installation
    }

    /// Creates an installation that also has a state file written by a released version.
    pub fn with_state_file() -> Self {
        let installation = Self::new();
        installation.open_state_database().execute_batch(&installation.render_fixture(STATE_SQL)).unwrap();
        installation
    }

    pub fn get_path(&self, relative_path: &str) -> PathBuf {
        self.directory.path().canonicalize().unwrap().join(relative_path)
    }

    pub fn write_file(&self, relative_path: &str, content: &str) {
        fs::write(self.get_path(relative_path), content).unwrap();
    }

    pub fn write_config(&self, url: &str, extra_toml: &str) {
        self.write_file("config.toml", &(self.render_fixture(CONFIG_TEMPLATE).replace("{url}", url) + extra_toml));
    }

    /// Fills the placeholders in `fixture_text`, and shifts its dates and Unix times of 2025 to 2027 by
    /// `time_offset`, so that ages are the same on any date. Dates in 2020 and 2999 stay fixed.
    pub fn render_fixture(&self, fixture_text: &str) -> String {
        let timestamp_pattern = r"\b(202[5-7]-\d\d-\d\d)(?:([ T])(\d\d:\d\d:\d\d))?|\b(1[78]\d{8})(\d{3})?\b";
        let shift_time = |captures: &Captures| {
            let get_capture_group = |group_index| captures.get(group_index).map(|group| group.as_str());
            if let Some(epoch_seconds) = get_capture_group(4) {
                let shifted_seconds = epoch_seconds.parse::<i64>().unwrap() + self.time_offset.num_seconds();
                return format!("{shifted_seconds}{}", get_capture_group(5).unwrap_or_default());
            }
            let time_text = format!("{}T{}", &captures[1], get_capture_group(3).unwrap_or(&FIXTURE_TIME[11..19]));
            let time_format = get_capture_group(2).map_or("%F".into(), |separator| format!("%F{separator}%T"));
            (time_text.parse::<NaiveDateTime>().unwrap() + self.time_offset).format(&time_format).to_string()
        };
        Regex::new(timestamp_pattern)
            .unwrap()
            .replace_all(fixture_text, shift_time)
            .replace("{database}", "{directory}/monitored.db")
            .replace("{directory}/", self.get_path("").to_str().unwrap())
            .replace("{mock}", &format!("http://{}", self.mock_server.server_addr()))
    }

    fn open_database(&self, relative_path: &str) -> Connection {
        let connection = Connection::open(self.get_path(relative_path)).unwrap();
        connection.pragma_update(None, "synchronous", "OFF").unwrap();
        connection
    }

    pub fn open_state_database(&self) -> Connection {
        self.open_database("state/state.db")
    }

    /// Executes `sql` in the monitored database, after shifting its times by `time_offset`.
    pub fn execute_sql(&self, sql: &str) {
        self.open_database("monitored.db").execute_batch(&self.render_fixture(sql)).unwrap();
    }

    /// Runs `sql` on the state database, and returns the first column of each row.
    pub fn query_state_database(&self, sql: &str) -> Vec<String> {
        let state_connection = self.open_state_database();
        state_connection.prepare(sql).unwrap().query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    }

    /// Runs etltop with shell-split `arguments`, adding `--config config.toml` unless `arguments` contains `--config`.
    pub fn run_cli(&self, arguments: &str) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_etltop"));
        if !arguments.contains("--config") {
            command.arg("--config").arg(self.get_path("config.toml"));
        }
        command.args(shlex::split(arguments).unwrap()).current_dir(self.get_path(""));
        command.envs(
            ["HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME"].map(|variable_name| (variable_name, self.get_path(""))),
        );
        command.env("NO_PROXY", "127.0.0.1").output().unwrap()
    }

    /// Asserts that etltop exits with `expected_exit_code` for `arguments`, and returns its stdout.
    #[track_caller]
    pub fn assert_exit_code(&self, arguments: &str, expected_exit_code: i32) -> String {
        let output = self.run_cli(arguments);
        assert_eq!(output.status.code(), Some(expected_exit_code), "etltop {arguments}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn run_cli_json(&self, arguments: &str) -> Value {
        let output = self.run_cli(&format!("{arguments} --format json"));
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("etltop {arguments}: {output:?}"))
    }

    /// Runs one watcher cycle, and returns the webhook name and the body of each request that the watcher sent.
    #[track_caller]
    pub fn run_watcher_cycle(&self) -> Vec<(String, Value)> {
        // The fixture has loads that cannot be evaluated, which give exit code 3 until they are acknowledged.
        let exit_code = self.run_cli("watch --once").status.code();
        assert!(matches!(exit_code, Some(0 | 3)), "a message was not delivered: exit code {exit_code:?}");
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

impl Drop for TestInstallation {
    fn drop(&mut self) {
        self.mock_server.unblock();
    }
}

/// Returns a line for each object of `json_array`, with the values of the space-separated `field_names`.
pub fn format_rows(label: &str, json_array: &Value, field_names: &str) -> Vec<String> {
    let format_row = |row: &Value| {
        let values = field_names.split(' ').map(|field_name| match row.get(field_name) {
            Some(Value::String(text)) => text.clone(),
            Some(value) => value.to_string(),
            None => panic!("field `{field_name}` is missing from {row}"),
        });
        format!("{label}: {}", values.collect::<Vec<_>>().join(" | "))
    };
    json_array.as_array().unwrap().iter().map(format_row).collect()
}

/// Returns `key_path: type` for each leaf of `value`.
pub fn list_key_paths(key_path: &str, value: &Value) -> Vec<String> {
    let type_name = match value {
        Value::Object(fields) => {
            return fields
                .iter()
                .flat_map(|(key, field_value)| list_key_paths(&format!("{key_path}.{key}"), field_value))
                .collect();
        }
        Value::Array(elements) if !elements.is_empty() => {
            return elements.iter().flat_map(|element| list_key_paths(&format!("{key_path}[]"), element)).collect();
        }
        Value::Array(_) => "array",
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "float",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
    };
    vec![format!("{key_path}: {type_name}")]
}

/// Asserts that `actual_lines` contains every line of `pinned/<file_stem>.txt`.
#[track_caller]
pub fn assert_pinned_lines(file_stem: &str, actual_lines: impl IntoIterator<Item = String>) {
    let pinned_file_path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/golden/pinned/{file_stem}.txt"));
    let actual_line_set: BTreeSet<_> = actual_lines.into_iter().collect();
    let mut pinned_lines: BTreeSet<_> =
        fs::read_to_string(&pinned_file_path).unwrap_or_default().lines().map(String::from).collect();
    if std::env::var_os("ETLTOP_TEST_PIN").is_some() && !actual_line_set.is_subset(&pinned_lines) {
        pinned_lines.extend(actual_line_set.iter().cloned());
        fs::write(&pinned_file_path, pinned_lines.iter().flat_map(|line| [line, "\n"]).collect::<String>()).unwrap();
    }
    assert!(!pinned_lines.is_empty(), "{} is missing or empty", pinned_file_path.display());
    let [missing_lines, unpinned_lines] = [&pinned_lines - &actual_line_set, &actual_line_set - &pinned_lines];
    assert!(
        missing_lines.is_empty(),
        "pinned/{file_stem}.txt: missing {missing_lines:#?}\nnot pinned {unpinned_lines:#?}"
    );
}
