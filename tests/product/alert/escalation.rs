//! Tests `escalate_after` and `escalate_to`, and the explanation of a route.

use super::pager::{create_database_and_pager, run_pager_cycle};
use crate::support::{HOUR, MAIL_CONFIG, MINUTE, TuiHarness, assess_at_time};

const ESCALATION_RULES: &str = "[[alert]]\nescalate_after = '30m'\nescalate_to = ['pager', 'lead@example.com']\n\
    [[alert]]\nmatch = 'Feed 000'\nto = 'cio@example.com'\nescalate_after = '2h'\nescalate_to = 'cio@example.com'\n";

#[test]
fn each_tier_is_sent_once_and_receives_the_recovery() {
    let (mut database, pager) = create_database_and_pager(1, ESCALATION_RULES);
    assert_eq!(database.send_alerts_at(0), ["ana: Feed 000: overdue", "cio: Feed 000: overdue"]);
    assert_eq!(run_pager_cycle(&database, &pager, 29 * MINUTE, &["event_action"]), [""; 0]);
    assert_eq!(database.send_alerts_at(30 * MINUTE), ["lead: Escalated: Feed 000: overdue"]);
    assert_eq!(database.send_alerts_at(HOUR), [""; 0]);
    assert_eq!(database.send_alerts_at(2 * HOUR), ["cio: Escalated: Feed 000: overdue"]);
    database.set_last_load("Feed 000", 0);
    assert_eq!(run_pager_cycle(&database, &pager, 3 * HOUR, &["event_action"]), ["trigger", "resolve"]);
    assert_eq!(database.take_mails().len(), 3);
}

#[test]
fn acknowledgement_mute_and_recovery_stop_escalation() {
    let (mut database, pager) = create_database_and_pager(3, ESCALATION_RULES);
    database.send_alerts_at(0);
    database.run_cli(&["ack", "Feed 000", "--yes"]).assert_exit(0, "done");
    database.run_cli(&["mute", "Feed 001", "1h", "--yes"]).assert_exit(0, "done");
    database.set_last_load("Feed 002", 0);
    assert_eq!(database.send_alerts_at(40 * MINUTE), ["cy: Feed 002: recovered"]);
    assert_eq!(database.send_alerts_at(2 * HOUR), [""; 0]);
    assert_eq!(pager.take_requests("/pager"), []);
    assert_eq!(database.send_alerts_at(2 * HOUR + 30 * MINUTE), ["lead: Escalated: Feed 001: overdue"]);
}

#[test]
fn incomplete_escalation_is_a_config_error() {
    let (database, _) = create_database_and_pager(0, "");
    for (rule_toml, expected_error) in [
        ("escalate_after = '30m'", "needs both"),
        ("escalate_to = 'a@example.com'", "needs both"),
        ("escalate_after = '30m'\nescalate_to = 'pagr'", "`pagr` is neither"),
    ] {
        database.write_config("", &format!("{MAIL_CONFIG}[[alert]]\n{rule_toml}"));
        database.run_cli(&["watch", "--once"]).assert_exit(2, expected_error);
    }
}

#[test]
fn route_names_each_recipient_time_and_rule() {
    let (database, pager) = create_database_and_pager(2, ESCALATION_RULES);
    let output = database.run_cli(&["doctor", "--route", "feed 000"]);
    let words = Vec::from_iter(output.assert_exit(0, "no watcher").stdout.split_whitespace()).join(" ");
    for expected_text in [
        "ana@example.com at once, then every 1d owner",
        "cio@example.com at once, then every 1d [[alert]] 2 (match = \"Feed 000\")",
        "pager 30m later, unless acknowledged [[alert]] 1",
        "nobody never no [[alert]] names this warning",
    ] {
        assert!(words.contains(expected_text), "{expected_text} in {}", output.stdout);
    }
    assert!(!database.run_cli(&["doctor", "--route", "Feed 001"]).stdout.contains("cio"));
    database.run_cli(&["doctor", "--route", "Fed 001"]).assert_exit(3, "no loader is named");
    assert!(database.take_mails().is_empty() && pager.take_requests("/pager").is_empty());
    let mut harness = TuiHarness::new(&assess_at_time(&database.load_settings(), database.clock.now), 80, 24);
    assert!(harness.press_keys("2P").render_text().contains("lead@example.com: 30m later"));
}
