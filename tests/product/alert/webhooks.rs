//! Tests webhook payloads, routing, retries and heartbeats against a mock HTTP server.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use serde_json::Value;

use crate::support::{
    DAY, ERROR_TABLE, HOUR, LOADER_TABLE, MAIL_CONFIG, MockHttpServer, PACKAGE_TABLE, TestBackend, TestDatabase,
    format_fields,
};

const NAME_WITH_MARKUP: &str = "=<!channel> @channel <b>\"x\"</b> **y** [z](http://e)\r\nBcc: spy";
const NO_PAYLOADS: [Value; 0] = [];

pub fn create_database_and_http_server(config_sections: &str) -> (TestDatabase, Arc<MockHttpServer>) {
    let (database, (http_server, base_url)) = (
        TestDatabase::new(TestBackend::Sqlite, &[LOADER_TABLE, PACKAGE_TABLE, ERROR_TABLE]),
        MockHttpServer::start_server(),
    );
    let build_webhook_section = |webhook_kind, extra_toml| {
        format!(
            "[[webhook]]\nname = '{webhook_kind}'\nkind = '{webhook_kind}'\nurl = '{base_url}/{webhook_kind}/hunter2'\n{extra_toml}\n"
        )
    };
    let webhook_sections = [
        build_webhook_section("slack", ""),
        build_webhook_section("teams", ""),
        build_webhook_section("pagerduty", "routing_key = 'R0UTE'"),
        build_webhook_section("json", "token = 'T0KEN'"),
    ];
    database.write_config(
        "",
        &format!("[watch]\nheartbeat_url = '{base_url}/heartbeat'\n{}{config_sections}", webhook_sections.concat()),
    );
    (database, http_server)
}

pub fn take_payloads(http_server: &MockHttpServer, webhook_kind: &str) -> Vec<Value> {
    http_server.take_json_bodies(&format!("/{webhook_kind}/hunter2"))
}

fn take_single_payload(http_server: &MockHttpServer, webhook_kind: &str) -> Value {
    let [payload] = take_payloads(http_server, webhook_kind).try_into().unwrap();
    payload
}

fn assert_slack_limits(slack_payload: &Value) {
    let blocks = slack_payload["blocks"].as_array().unwrap();
    assert!(
        blocks.len() <= 50
            && slack_payload["mrkdwn"] == false
            && !slack_payload["text"].as_str().unwrap().contains("@channel")
    );
    for block in blocks {
        let (text, max_length) =
            (block["text"]["text"].as_str().unwrap(), if block["type"] == "header" { 150 } else { 3_000 });
        assert!(block["text"]["type"] == "plain_text" && (1..=max_length).contains(&text.chars().count()), "{block}");
    }
    assert!(!slack_payload.to_string().contains(['<', '>']));
}

#[test]
fn each_webhook_kind_receives_native_payload_with_escaped_text() {
    let (mut database, http_server) = create_database_and_http_server("");
    database.insert_loader(1, NAME_WITH_MARKUP, 30 * DAY, 7);
    database.run_cli(&["watch", "--once"]).assert_exit(0, "sent to slack");
    assert_slack_limits(&take_single_payload(&http_server, "slack"));

    let teams_payload = take_single_payload(&http_server, "teams");
    let card_attachment = &teams_payload["attachments"][0];
    assert!(
        teams_payload["type"] == "message"
            && card_attachment["contentType"] == "application/vnd.microsoft.card.adaptive"
    );
    let card_elements = card_attachment["content"]["body"].as_array().unwrap();
    assert!(
        card_elements
            .iter()
            .all(|card_element| card_element["type"] == "RichTextBlock"
                && card_element["inlines"][0]["type"] == "TextRun")
    );

    let trigger_event = take_single_payload(&http_server, "pagerduty");
    assert_eq!(
        format_fields(&Value::from([trigger_event.clone()]), &["routing_key", "event_action"]),
        ["R0UTE trigger"]
    );
    assert!(trigger_event["payload"]["severity"] == "critical" && trigger_event["payload"]["source"] == "shop");

    let [(headers, request_body)] = &http_server.take_requests("/json/hunter2")[..] else {
        panic!("expected exactly 1 request")
    };
    let json_payload: Value = serde_json::from_str(request_body).unwrap();
    assert!(headers.contains("Bearer T0KEN") && headers.contains(json_payload["id"].as_str().unwrap()));
    assert_eq!(
        format_fields(&json_payload["events"], &["event", "kind", "subject"]),
        [format!("opened overdue {NAME_WITH_MARKUP}")]
    );

    database.run_cycle_at(2 * DAY);
    assert_eq!(
        (take_payloads(&http_server, "pagerduty").len(), take_payloads(&http_server, "slack").len()),
        (0, 1),
        "PagerDuty must not receive reminders"
    );
    database.run_query("UPDATE tb_Loaders SET LastLoad = @P1", vec![database.get_time_ago(-2 * DAY)]);
    database.run_cycle_at(2 * DAY + HOUR);
    let resolve_event = take_single_payload(&http_server, "pagerduty");
    assert!(resolve_event["event_action"] == "resolve" && resolve_event["dedup_key"] == trigger_event["dedup_key"]);
    let state_file_text =
        String::from_utf8_lossy(&std::fs::read(database.get_path("etltop/state.db")).unwrap()).into_owned();
    assert!(["hunter2", "R0UTE", "T0KEN"].iter().all(|secret| !state_file_text.contains(secret)));
}

#[test]
fn grouped_alert_fits_payload_limits_and_resolves_with_last_problem() {
    let (mut database, http_server) = create_database_and_http_server("");
    database.insert_overdue_loaders(400);
    for execution_number in 0..40 {
        database.insert_package_log_row(
            execution_number,
            &format!("{execution_number}{}", "&漢".repeat(200)),
            "f",
            [0, 0, 0],
            900,
            800,
        );
        database.insert_error(execution_number, None, Some("f"), Some(&"<漢&".repeat(2_000)), 850);
    }
    database.run_cycle_at(0);
    assert_slack_limits(&take_single_payload(&http_server, "slack"));
    let teams_payload = take_single_payload(&http_server, "teams").to_string();
    assert!(teams_payload.len() < 14_000 && teams_payload.contains("more"), "{}", teams_payload.len());
    let trigger_event = take_single_payload(&http_server, "pagerduty");
    assert!(
        trigger_event.to_string().len() < 512_000
            && trigger_event["payload"]["summary"].as_str().unwrap().len() <= 1_024
    );
    assert_eq!(take_single_payload(&http_server, "json")["events"].as_array().unwrap().len(), 440);

    database.run_sql(&format!(
"INSERT INTO PackageLog (Execution_ID, Package_Description, File_Name, Records_Inserted, Package_Status, Start_DateTime, End_DateTime)
         SELECT 'retry' || rowid, Package_Description, File_Name, 1, 1, {0}, {0} FROM PackageLog", database.format_time_ago(60)));
    database.run_query("UPDATE tb_Loaders SET LastLoad = @P1 WHERE LoaderID > 0", vec![database.get_time_ago(0)]);
    database.run_cycle_at(HOUR);
    assert_eq!(take_payloads(&http_server, "pagerduty"), NO_PAYLOADS);
    database.set_last_load("Feed 000", 0);
    database.run_cycle_at(2 * HOUR);
    assert_eq!(take_single_payload(&http_server, "pagerduty")["dedup_key"], trigger_event["dedup_key"]);
}

#[test]
fn webhook_named_in_rule_receives_only_matching_problems() {
    let (mut database, http_server) =
        create_database_and_http_server("[[alert]]\nmatch = 'Feed 001'\nto = 'PagerDuty, json'");
    database.insert_overdue_loaders(2);
    database.run_cycle_at(0);
    assert_eq!(format_fields(&take_single_payload(&http_server, "json")["events"], &["subject"]), ["Feed 001"]);
    assert!(take_single_payload(&http_server, "slack")["text"].as_str().unwrap().contains("2 overdue"));
}

#[test]
fn heartbeat_requires_successful_cycle_and_errors_omit_secrets() {
    let (mut database, http_server) = create_database_and_http_server("");
    database.insert_overdue_loaders(1);
    for status_code in [500, 302, 404] {
        http_server.error_status_code.store(status_code, SeqCst);
        let output = database.run_cli(&["watch", "--once"]);
        output.assert_exit(1, &format!("returned {status_code}"));
        assert!(!(output.stdout + &output.stderr + &database.run_cli(&["status"]).stdout).contains("hunter2"));
    }
    http_server.error_status_code.store(0, SeqCst);
    database.run_cli(&["watch", "--dry-run"]).assert_exit(0, "4 messages would be sent");
    assert_eq!(http_server.take_requests("/heartbeat"), []);
    database.run_cli(&["watch", "--once"]).assert_exit(0, "sent to teams");
    assert_eq!((http_server.take_requests("/heartbeat").len(), take_payloads(&http_server, "slack").len()), (1, 1));
    database.run_sql("ALTER TABLE tb_Loaders DROP COLUMN LastLoad");
    database.run_cli(&["watch", "--once"]).assert_exit(3, "no column LastLoad");
    assert_eq!(http_server.take_requests("/heartbeat"), []);
}

#[test]
fn doctor_sends_test_message_to_each_channel() {
    let (database, http_server) = create_database_and_http_server(MAIL_CONFIG);
    database.run_cli(&["doctor"]);
    assert!(take_payloads(&http_server, "slack").is_empty() && database.take_mails().is_empty());
    database.run_cli(&["doctor", "--send-test"]).assert_exit(0, "webhook teams");
    assert_eq!(database.take_mails()[0].format_summary(), "dba: Test message");
    assert_eq!(["slack", "teams", "json"].map(|webhook_kind| take_payloads(&http_server, webhook_kind).len()), [1; 3]);
    assert_eq!(
        format_fields(&take_payloads(&http_server, "pagerduty").into(), &["event_action"]),
        ["trigger", "resolve"]
    );
    http_server.error_status_code.store(404, SeqCst);
    database.run_cli(&["doctor", "--send-test"]).assert_exit(1, "returned 404");
}

#[test]
fn failure_after_success_alerts_despite_earlier_acknowledgement() {
    let (mut database, http_server) = create_database_and_http_server("");
    database.insert_package_log_row(1, "Feed", "mon.csv", [0, 0, 0], 3 * HOUR, 3 * HOUR - 1);
    database.run_cycle_at(-2 * HOUR);
    let first_trigger_event = take_single_payload(&http_server, "pagerduty");
    database.run_cli(&["ack", "Feed", "--yes"]).assert_exit(0, "done");
    database.insert_package_log_row(2, "Feed", "tue.csv", [1, 0, 1], -60, -61);
    database.insert_package_log_row(3, "Feed", "wed.csv", [0, 0, 0], -120, -121);
    take_payloads(&http_server, "json");
    (3..6).for_each(|elapsed_minutes| _ = database.run_cycle_at(elapsed_minutes * 60));
    let event = &take_single_payload(&http_server, "json")["events"][0];
    assert!(event["event"] == "opened" && event["detail"].as_str().unwrap().contains("wed.csv"), "{event}");
    assert_eq!(take_single_payload(&http_server, "pagerduty")["dedup_key"], first_trigger_event["dedup_key"]);
}

#[test]
fn rejected_trigger_is_delivered_before_resolve() {
    let (mut database, http_server) = create_database_and_http_server("");
    database.insert_loader(1, "A", 30 * DAY, 7);
    http_server.error_status_code.store(404, SeqCst);
    (0..8).for_each(|cycle_index| _ = database.run_cycle_at(cycle_index * 600));
    take_payloads(&http_server, "pagerduty");
    http_server.error_status_code.store(0, SeqCst);
    database.set_last_load("A", 0);
    for elapsed_seconds in [4_210, 3 * HOUR] {
        database.run_cycle_at(elapsed_seconds);
    }
    assert_eq!(
        format_fields(&take_payloads(&http_server, "pagerduty").into(), &["event_action"]),
        ["trigger", "resolve"]
    );
}

#[test]
fn rule_accepts_comma_separated_webhook_and_address() {
    let (mut database, http_server) = create_database_and_http_server(&format!(
        "{MAIL_CONFIG}[[alert]]\nto = 'json, Boss <boss@example.com>'\n[[alert]]\nmatch = 'B'\nto = 'json'"
    ));
    database.insert_loader(1, "A", 30 * DAY, 7);
    assert_eq!(database.send_alerts_at(0), ["boss: A: overdue", "owner: A: overdue"]);
    assert_eq!(take_single_payload(&http_server, "json")["events"][0]["subject"], "A");
}

#[test]
fn retry_after_header_defers_delivery() {
    let (mut database, http_server) = create_database_and_http_server("");
    database.insert_overdue_loaders(1);
    http_server.error_status_code.store(429, SeqCst);
    database.run_cycle_at(0);
    http_server.error_status_code.store(0, SeqCst);
    database.run_cycle_at(590);
    assert_eq!(take_payloads(&http_server, "slack"), NO_PAYLOADS);
    database.run_cycle_at(610);
    take_single_payload(&http_server, "slack");
}

#[test]
fn retry_after_delay_persists_when_message_is_replaced() {
    let (mut database, http_server) = create_database_and_http_server("");
    database.insert_overdue_loaders(2);
    http_server.error_status_code.store(429, SeqCst);
    database.run_cycle_at(0);
    http_server.error_status_code.store(0, SeqCst);
    database.run_cli(&["mute", "Feed 000", "4h", "--yes"]).assert_exit(0, "done");
    database.run_cycle_at(300);
    assert_eq!(take_payloads(&http_server, "json"), NO_PAYLOADS);
    database.run_cycle_at(610);
    assert_eq!(format_fields(&take_single_payload(&http_server, "json")["events"], &["subject"]), ["Feed 001"]);
}

#[test]
fn rejected_recovery_is_not_delivered_after_next_alert() {
    let (mut database, http_server) = create_database_and_http_server("");
    database.insert_loader(1, "A", 30 * DAY, 7);
    database.run_cycle_at(0);
    database.set_last_load("A", 0);
    http_server.error_status_code.store(400, SeqCst);
    (1..9).for_each(|cycle_index| _ = database.run_cycle_at(cycle_index * 600));
    http_server.error_status_code.store(0, SeqCst);
    database.set_last_load("A", 30 * DAY);
    for elapsed_seconds in [4_810, 3 * HOUR] {
        database.run_cycle_at(elapsed_seconds);
    }
    let mut events: Vec<_> = take_payloads(&http_server, "json")
        .iter()
        .flat_map(|payload| format_fields(&payload["events"], &["event", "subject"]))
        .collect();
    events.retain(|event| event.ends_with(" A"));
    assert_eq!(events, ["opened A", "opened A"]);
}

#[test]
fn messages_for_removed_webhook_expire() {
    let (mut database, http_server) = create_database_and_http_server("");
    database.insert_overdue_loaders(1);
    http_server.error_status_code.store(503, SeqCst);
    database.run_cycle_at(0);
    database.write_config("", MAIL_CONFIG);
    assert_ne!(database.run_cycle_at(600), [""; 0]);
    assert_eq!(database.run_cycle_at(2 * HOUR), [""; 0]);
}
