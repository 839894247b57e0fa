//! Tests that a PagerDuty alert follows its incident.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use crate::support::{
    DAY, HOUR, LOADER_TABLE, MAIL_CONFIG, MINUTE, MockHttpServer, TestBackend, TestDatabase, format_fields,
};

pub fn format_pager_section(base_url: &str) -> String {
    format!("[[webhook]]\nname = 'pager'\nkind = 'pagerduty'\nurl = '{base_url}/pager'\nrouting_key = 'K3Y'\n")
}

pub fn create_database_and_pager(loader_count: i64, config_sections: &str) -> (TestDatabase, Arc<MockHttpServer>) {
    let (mut database, (pager, base_url)) =
        (TestDatabase::new(TestBackend::Sqlite, &[LOADER_TABLE]), MockHttpServer::start_server());
    database.write_config("", &format!("{}{MAIL_CONFIG}{config_sections}", format_pager_section(&base_url)));
    database.insert_overdue_loaders(loader_count);
    (database, pager)
}

/// Runs a cycle at `offset_seconds`, and returns the value of `field_name` in each event that `pager` receives.
pub fn run_pager_cycle(
    database: &TestDatabase,
    pager: &MockHttpServer,
    offset_seconds: i64,
    field_names: &[&str],
) -> Vec<String> {
    database.run_cycle_at(offset_seconds);
    format_fields(&pager.take_json_bodies("/pager").into(), field_names)
}

#[test]
fn alert_is_acknowledged_reopened_and_resolved_under_one_key() {
    let (mut database, pager) = create_database_and_pager(1, "");
    let run_cycle = |database: &TestDatabase, minutes| {
        run_pager_cycle(database, &pager, minutes * MINUTE, &["event_action", "dedup_key"])
    };
    let dedup_key = run_cycle(&database, 0)[0].strip_prefix("trigger ").unwrap().to_string();
    let format_event = |event_action| format!("{event_action} {dedup_key}");
    database.run_cli(&["ack", "Feed 000", "--yes"]).assert_exit(0, "done");
    assert_eq!([run_cycle(&database, 1), run_cycle(&database, 2)].concat(), [format_event("acknowledge")]);
    database.run_cli(&["unmute", "Feed 000", "--yes"]).assert_exit(0, "done");
    assert_eq!(run_cycle(&database, 3), ["resolve", "trigger"].map(format_event));
    std::fs::remove_file(database.get_path("etltop/state.db")).unwrap();
    assert_eq!(run_cycle(&database, 4), [format_event("trigger")]);
    database.set_last_load("Feed 000", 0);
    assert_eq!(run_cycle(&database, 5), [format_event("resolve")]);

    let (other_database, other_pager) = create_database_and_pager(1, "");
    assert_ne!(run_pager_cycle(&other_database, &other_pager, 0, &["dedup_key"]), [dedup_key]);
}

#[test]
fn shared_alert_is_acknowledged_with_its_last_incident() {
    let (mut database, pager) = create_database_and_pager(11, "");
    assert_eq!(run_pager_cycle(&database, &pager, 0, &["event_action"]), ["trigger"]);
    database.run_cli(&["mute", "--match", "Feed 00?", "1h", "--yes"]).assert_exit(0, "done");
    assert_eq!(run_pager_cycle(&database, &pager, MINUTE, &["event_action"]), [""; 0]);
    database.set_last_load("Feed 010", 0);
    assert_eq!(run_pager_cycle(&database, &pager, 2 * MINUTE, &["event_action"]), ["acknowledge"]);
}

#[test]
fn invalid_event_is_not_retried_and_new_routing_key_triggers_again() {
    let (database, pager) = create_database_and_pager(1, "[[alert]]\nto = 'pager'\nowners = false");
    pager.error_status_code.store(400, SeqCst);
    assert_eq!(database.send_alerts_at(0), ["dba: Feed 000: overdue"]);
    assert_eq!(database.send_alerts_at(HOUR), ["dba: Alert delivery: undelivered"]);
    database.run_cycle_at(DAY - HOUR);
    assert_eq!(pager.request_count.load(SeqCst), 1);
    database.run_cycle_at(DAY);
    assert_eq!(pager.request_count.load(SeqCst), 2, "it is triggered again with the reminders");
    pager.error_status_code.store(0, SeqCst);
    let config_path = database.get_path("etltop/config.toml");
    std::fs::write(&config_path, std::fs::read_to_string(&config_path).unwrap().replace("K3Y", "N3W")).unwrap();
    assert!(database.run_cycle_at(DAY + MINUTE)[0].contains("resolve the alerts of Feed 000 under the previous key"));
    assert_eq!(
        format_fields(&pager.take_json_bodies("/pager").into(), &["event_action", "routing_key"]),
        ["trigger N3W"]
    );
    assert_eq!(database.run_cycle_at(DAY + 2 * MINUTE), [""; 0]);
}

#[test]
fn steady_stream_of_problems_is_merged() {
    let (mut database, pager) = create_database_and_pager(0, "");
    for loader_id in 0..60 {
        database.insert_loader(loader_id, &format!("Feed {loader_id}"), 30 * DAY, 7);
        database.run_cycle_at(loader_id * 30);
    }
    database.run_cycle_at(35 * MINUTE);
    let events = pager.take_json_bodies("/pager");
    assert_eq!(events.len(), 17);
    assert!(events[16].to_string().contains("Feed 59"));
}

#[test]
fn delivery_does_not_recover_while_pager_rejects_every_event() {
    let (mut database, pager) = create_database_and_pager(1, "");
    pager.error_status_code.store(400, SeqCst);
    (0..2).for_each(|hours| _ = database.run_cycle_at(hours * HOUR));
    database.set_last_load("Feed 000", 0);
    assert_eq!(database.run_cycle_at(2 * HOUR), ["1 message not delivered yet"]);
    database.run_cycle_at(2 * DAY);
    assert!(!database.take_mails().iter().any(|mail| mail.subject.contains("Alert delivery: recovered")));
}
