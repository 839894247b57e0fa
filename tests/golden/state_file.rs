//! Tests that a released state file is read completely, and that the current build writes the same JSON.
//!
//! An unreadable alert record is skipped without an error, so these tests assert the effect of each kind of row.

use std::hash::Hasher;

use regex_lite::Regex;
use serde_json::Value;

use crate::harness::{FIXTURE_TIME, TestInstallation, assert_pinned_lines, format_rows, list_key_paths};
use crate::webhooks::list_events;

const JOURNAL_ENTRY_COUNT: usize = 65;
const ALERT_RECORD_COUNT: usize = 97;
/// Patterns for the stored command arguments, and the text that replaces them when an entry is read.
const REDACTED_TEXTS: [(&str, &str); 2] = [(r#""echo [^"]*""#, "***"), (r#"monitored.db "UPDATE [^"]*""#, "*** ***")];

/// Asserts that the `journal` command returns every entry of `expected_entries`, with the same field values.
pub fn assert_journal_is_complete(installation: &TestInstallation, expected_entries: &[String]) {
    let journal_json = installation.run_cli_json("journal");
    assert_eq!(journal_json["entries"].as_array().unwrap().len(), JOURNAL_ENTRY_COUNT);
    assert_eq!(expected_entries.len(), JOURNAL_ENTRY_COUNT);
    for entry_json in expected_entries {
        let mut expected_entry: Value = serde_json::from_str(entry_json).unwrap();
        if matches!(expected_entry["outcome"].as_str(), Some("requested" | "running")) {
            // No process holds the entry's lock, so the outcome is reported as unknown.
            expected_entry["outcome"] = "unknown".into();
            expected_entry.as_object_mut().unwrap().remove("detail");
        }
        for (pattern, redacted_text) in REDACTED_TEXTS {
            for field_name in ["what", "output"] {
                if let Value::String(text) = &mut expected_entry[field_name] {
                    *text = Regex::new(pattern).unwrap().replace_all(text, redacted_text).into();
                }
            }
        }
        let actual_entry =
            journal_json["entries"].as_array().unwrap().iter().find(|entry| entry["id"] == expected_entry["id"]);
        for (field_name, expected_value) in expected_entry.as_object().unwrap() {
            assert_eq!(&actual_entry.unwrap()[field_name], expected_value, "field `{field_name}` of {expected_entry}");
        }
    }
    let changes_json = installation.run_cli_json("changes");
    assert_eq!(changes_json["changes"].as_array().unwrap().len(), 8);
    let lines = [
        format_rows("change", &changes_json["changes"], "subject action before after user owners"),
        format_rows("by_loader", &changes_json["by_loader"], "name changes"),
    ];
    assert_pinned_lines("stored_changes", lines.concat());
}

/// Returns the journal rows in the JSON format of `journal`. Must be called before etltop opens the state file.
pub fn query_journal_entries(installation: &TestInstallation) -> Vec<String> {
    installation.query_state_database(
        "SELECT json_object('id', id, 'at', strftime('%FT%T+00:00', substr(written_at, 1, 19)), 'user', operator,
            'host', host, 'server', server_name, 'action', action_name, 'subject', subject, 'what', what,
            'reason', reason, 'before', before_value, 'after', after_value, 'outcome', outcome,
            'detail', detail, 'output', output_text) FROM journal",
    )
}

/// Asserts that the rows of the state file affect `status`. "Drift" requires the observed loads, "Summarized" the
/// daily summaries, "Purged package" a cached run, and "Purged job" the stored last load time of a virtual loader,
/// because the monitored database no longer contains those rows.
pub fn assert_stored_rows_apply(installation: &TestInstallation) {
    let status_json = installation.run_cli_json("status");
    assert_eq!(status_json["problems"].as_array().unwrap().len(), 37, "{:#}", status_json["problems"]);
    let mut lines = format_rows("problem", &status_json["problems"], "subject kind muted acknowledged");
    lines.extend(format_rows("watcher", &status_json["watchers"], "name"));
    let loader_lines =
        format_rows("loader", &status_json["loaders"], "name state max_interval_s schedule_updates owners");
    let is_virtual_loader_line =
        |line: &String| ["Virtual", "Purged job", "Slow"].iter().any(|loader_name| line.contains(loader_name));
    lines.extend(loader_lines.into_iter().filter(is_virtual_loader_line));
    // The times are a Saturday at 21:00 and a Monday at 12:00.
    for time_argument in ["2900-01-02T21:00", "2900-01-04T12:00"] {
        let problems_json = &installation.run_cli_json(&format!("status --at {time_argument}"))["problems"];
        let problem_lines = format_rows(time_argument, problems_json, "subject kind muted");
        lines.extend(problem_lines.into_iter().filter(|problem_line| problem_line.contains("Muted ")));
    }
    assert_pinned_lines("stored_effects", lines);
}

/// Returns the id of a reported run: a hash of its process, execution id, `date_text`, step count and error count.
fn compute_reported_run_id(date_text: &str) -> String {
    let hash = ["reported", "e1", date_text, "1", "0"].iter().fold(0_u64, |previous_hash, hash_input| {
        let mut hasher = fnv::FnvHasher::default();
        hasher.write(&previous_hash.to_le_bytes());
        hasher.write(hash_input.as_bytes());
        hasher.finish()
    });
    format!("{:012x}", (hash ^ (hash >> 48)) & 0xffff_ffff_ffff)
}

/// Returns the reported run's id in the fixtures, and its id after the time shift.
pub fn get_reported_run_ids(installation: &TestInstallation) -> [String; 2] {
    let shifted_start_time = installation.render_fixture("2027-01-06 18:40:00");
    [&FIXTURE_TIME[..10], &shifted_start_time[..10]].map(compute_reported_run_id)
}

fn count_mails(installation: &TestInstallation) -> usize {
    installation.get_path("mail").read_dir().map_or(0, Iterator::count)
}

/// Asserts that a watcher sends only the pending outbox messages: one mail and the webhook bodies in
/// `pending_bodies`. Returns the `dedup_key` of the `pager` request.
pub fn assert_only_outbox_is_sent(installation: &TestInstallation, pending_bodies: &[String]) -> Value {
    // This fault was acknowledged as a warning, and is now critical.
    installation.assert_exit_code("ack 875e7608c758 --yes", 0);
    let mut requests = installation.run_watcher_cycle();
    requests.sort_by(|left_request, right_request| left_request.0.cmp(&right_request.0));
    let webhook_names: Vec<_> = requests.iter().map(|(webhook_name, _)| webhook_name).collect();
    assert_eq!(webhook_names, ["json", "pager", "slack", "teams"]);
    for (webhook_name, body) in &mut requests {
        body.as_object_mut().unwrap().shift_remove("routing_key");
        let is_stored =
            pending_bodies.iter().any(|stored_body| serde_json::from_str::<Value>(stored_body).unwrap() == *body);
        assert!(is_stored, "{webhook_name} received a body that is not in the outbox: {body}");
    }
    assert_eq!(count_mails(installation), 1);
    requests[1].1["dedup_key"].take()
}

pub fn query_pending_bodies(installation: &TestInstallation) -> Vec<String> {
    installation.query_state_database("SELECT content -> '$.body.body.json' AS body FROM notes WHERE body NOTNULL")
}

pub fn assert_watcher_resumes(installation: &TestInstallation, expected_record_count: usize) {
    let [fixture_run_id, shifted_run_id] = get_reported_run_ids(installation);
    let rename_sql = "UPDATE notes SET name = 'reported:' || ?2, content = replace(content, ?1, ?2) \
        WHERE name = 'reported:' || ?1";
    assert_eq!(installation.open_state_database().execute(rename_sql, [fixture_run_id, shifted_run_id]).unwrap(), 1);
    let released_records_sql = "SELECT name FROM notes WHERE name NOT GLOB 'problem:*' AND name NOT GLOB 'names:*'";
    assert_eq!(installation.query_state_database(released_records_sql).len(), expected_record_count);
    installation.open_state_database().execute("CREATE TABLE released_notes AS SELECT * FROM notes", []).unwrap();

    let pending_dedup_key = assert_only_outbox_is_sent(installation, &query_pending_bodies(installation));
    // The watcher would have rewritten any incident, source or report record that it could not read.
    let mut rewritten_subjects = installation.query_state_database(
        "SELECT coalesce(content ->> '$.incident.subject', name) FROM notes
         WHERE (name, coalesce(content ->> '$.source.found', revision))
            NOT IN (SELECT name, coalesce(content ->> '$.source.found', revision) FROM released_notes)
            AND (name GLOB 'incident:*' OR name GLOB 'source:*' OR name GLOB 'report*')",
    );
    // These problems were stored as warnings, and are critical.
    rewritten_subjects.retain(|subject| {
        !subject.starts_with("Alert ")
            && !["Batches", "Future load", "No tables", "State file", "Summarized"].contains(&subject.as_str())
    });
    // The delivery of its message updates the notification times of this incident.
    assert_eq!(rewritten_subjects, ["Pending alert"]);
    let delivery_counts = installation.query_state_database(
        "SELECT (content ->> '$.message.delivery') || ' ' || count(*) FROM notes WHERE name GLOB 'message:*'
         GROUP BY content ->> '$.message.delivery' ORDER BY 1",
    );
    // The message that Database Mail had queued is more than 7 days old.
    assert_eq!(delivery_counts, ["given_up 2", "sent 19", "withdrawn 2"]);

    let sent_dedup_keys = installation.query_state_database(
        "SELECT content ->> '$.incident.told.pager.message' FROM released_notes
         WHERE content ->> '$.incident.subject' = 'Sent alert'",
    );
    installation.execute_sql(
        "UPDATE tb_Loaders SET LastLoad = '2027-01-06 20:00:00'
         WHERE LoaderName IN ('Sent alert', 'Pending alert', 'Flapping')",
    );
    for loader_name in ["'Recovery muted'", "Withdrawn"] {
        installation.assert_exit_code(&format!("unmute {loader_name} --yes"), 0);
    }
    let requests = installation.run_watcher_cycle();
    // The recovery of "Flapping" is delayed.
    assert_eq!(list_events(&requests).len(), 4);
    assert_pinned_lines("stored_incidents", list_events(&requests));
    let pager_bodies =
        requests.iter().filter(|(webhook_name, _)| webhook_name == "pager").map(|(_, body)| body.clone());
    let pager_events = format_rows("page", &pager_bodies.collect(), "event_action dedup_key");
    assert_eq!(pager_events.len(), 2);
    for dedup_key in [pending_dedup_key.as_str().unwrap(), &sent_dedup_keys[0]] {
        assert!(
            pager_events.contains(&format!("page: resolve | {dedup_key}")),
            "{dedup_key} is not resolved by {pager_events:?}"
        );
    }
}

#[test]
fn journal_lists_every_entry() {
    let installation = TestInstallation::with_state_file();
    assert_journal_is_complete(&installation, &query_journal_entries(&installation));
}

#[test]
fn mutes_acknowledgements_and_cached_history_apply() {
    assert_stored_rows_apply(&TestInstallation::with_state_file());
}

#[test]
fn watcher_resumes_stored_incidents_and_outbox() {
    assert_watcher_resumes(&TestInstallation::with_state_file(), ALERT_RECORD_COUNT);
}

/// A finished message affects only the next sequence number, which is the highest number read plus 1.
#[test]
fn finished_messages_are_read() {
    for delivery_state in ["sent", "withdrawn", "given_up"] {
        let installation = TestInstallation::with_state_file();
        let renumber_sql = "UPDATE notes SET content = json_set(content, '$.message.sequence', 1000) \
            WHERE content ->> '$.message.delivery' = ?1";
        installation.open_state_database().execute(renumber_sql, [delivery_state]).unwrap();
        installation.execute_sql("UPDATE tb_Loaders SET LastLoad = '2020-01-01' WHERE LoaderName = 'Vendor'");
        installation.run_watcher_cycle();
        let next_message_names =
            installation.query_state_database("SELECT name FROM notes WHERE content ->> '$.message.sequence' = 1001");
        assert_eq!(next_message_names.len(), 1, "delivery {delivery_state}");
    }
}

/// Consoles and watchers of different etltop versions share the journal and the alert records.
#[test]
fn journal_and_alert_record_key_paths_are_stable() {
    let installation = TestInstallation::new();
    installation.execute_sql(
        "INSERT INTO sysssislog VALUES (1, 'e', 'u', 'Package', 'PackageStart', '2027-01-06 10:00:00', NULL, 0),
            (2, 'e', 'u', 'Package', 'PackageEnd', '2027-01-06 10:01:00', NULL, 0)",
    );
    for arguments in [
        "set-interval Vendor 9d",
        "undo Vendor",
        "add-loader New 9d",
        "set-interval Virtual 36h",
        "set-owners Virtual ana@example.com",
        "note Vendor text",
        "mute Vendor 4h",
        "mute Vendor mon-fri 20:00-04:00",
        "unmute Vendor",
        "ack Overdue",
        "retrigger Virtual --wait",
        "alert Vendor",
        "report --run Failed --mail",
        "report --mail",
    ] {
        installation.assert_exit_code(&format!("{arguments} --yes"), 0);
    }
    std::fs::remove_dir_all(installation.get_path("mail")).unwrap();
    installation.write_file("mail", "a file in place of the directory keeps mail in the outbox");
    installation.assert_exit_code("watch --once", 1);

    let mut lines = installation.query_state_database(
        "SELECT 'journal: ' || action_name || ' ' || outcome FROM journal
         UNION SELECT 'record = ' || record FROM journal WHERE record = '\"unmute\"' OR record GLOB '*recurring*'
         UNION SELECT 'units = ' || (record ->> '$.maximum.kept_in') FROM journal WHERE record GLOB '*kept_in*'
         UNION SELECT 'delivery = ' || (content ->> '$.message.delivery') FROM notes WHERE name GLOB 'message:*'
         UNION SELECT 'note name: ' || iif(name GLOB 'source:*' OR name GLOB 'reporting:*', name,
            substr(name, 1, instr(name, ':'))) FROM notes
         UNION SELECT 'kept_runs: ' || source || ' | ' || name FROM kept_runs WHERE name NOT GLOB '* * [0-9]*'
         UNION SELECT 'loads: ' || loader FROM loads WHERE loader GLOB 'kept *'
         UNION SELECT 'column: ' || t.name || '.' || c.name FROM sqlite_schema t, pragma_table_info(t.name) c",
    );
    for (label, sql) in [
        ("record", "SELECT record FROM journal WHERE record NOTNULL"),
        ("note", "SELECT content FROM notes"),
        ("kept_runs", "SELECT content FROM kept_runs"),
    ] {
        let json_documents = installation.query_state_database(sql);
        lines.extend(
            json_documents
                .iter()
                .flat_map(|json_text| list_key_paths(label, &serde_json::from_str(json_text).unwrap())),
        );
    }
    assert_pinned_lines("written_state", lines);
}
