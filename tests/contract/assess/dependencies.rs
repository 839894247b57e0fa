//! Tests the dependency graph, stale input, the alerts of causes and effects, and deadlines.

use chrono::{TimeDelta, Timelike};
use etltop::domain::Time;
use serde_json::Value as Json;

use crate::support::{
    DAY, ERROR_TABLE, HOUR, LOADER_TABLE, MAIL_CONFIG, MINUTE, PACKAGE_TABLE, ReceivedMail, TestBackend, TestDatabase,
    format_fields,
};

crate::declare_test_cases![
    edges_come_from_config_and_source,
    cycle_and_unmatched_pattern_are_named,
    only_a_moving_start_infers_an_edge_and_it_raises_nothing,
    stale_input_lasts_until_a_rerun_after_the_upstream,
    load_on_overdue_upstream_is_stale_after_that_recovers,
    cause_is_alerted_once_and_downstream_owners_are_told_once,
    generic_message_is_no_common_cause,
    sla_is_at_risk_after_a_failure_and_missed_at_its_due_time,
    late_load_does_not_meet_the_next_due_time,
    stale_loads_meet_no_due_time,
    stale_input_outlasts_its_edge_and_does_not_recover,
    load_without_its_usual_upstream_run_is_stale,
    recorded_stale_load_meets_no_due_time_without_runs,
    load_during_an_unfinished_upstream_run_is_stale_unless_it_always_is,
];

pub const CHAIN_CONFIG: &str =
    "[[dependency]]\nmatch = 'Facts'\nupstream = 'sta*'\n[[dependency]]\nmatch = 'Mart'\nupstream = ['Facts']\n";
const NO_ITEMS: [&str; 0] = [];

/// Creates Stage, Facts and Mart, whose ids are in the reverse order.
fn create_database(backend: TestBackend, config_sections: &str) -> TestDatabase {
    let mut database = TestDatabase::new(backend, &[LOADER_TABLE, PACKAGE_TABLE, ERROR_TABLE]);
    for (loader_id, name) in (1..).zip(["Mart", "Facts", "Stage"]) {
        database.insert_loader(loader_id, name, DAY, 2);
        database.set_owners(name, &format!("{}@example.com", name.to_lowercase()));
    }
    database.write_config("timezone = 'UTC'", &format!("{MAIL_CONFIG}{config_sections}"));
    database
}

/// Inserts a run of ten minutes. A successful one sets `LastLoad`.
fn insert_run(database: &mut TestDatabase, name: &str, age_seconds: i64, is_successful: bool) {
    let (execution_number, end_age_seconds) =
        (age_seconds as u32 * 128 + u32::from(name.as_bytes()[0]), age_seconds - 10 * MINUTE);
    database.insert_package_log_row(
        execution_number,
        name,
        "in.csv",
        [9, 0, is_successful.into()],
        age_seconds,
        end_age_seconds,
    );
    if is_successful {
        database.set_last_load(name, end_age_seconds);
    }
}

/// Inserts `day_count` nights in which the chain began `age_seconds` before the time of day of now.
fn insert_nights(database: &mut TestDatabase, day_count: i64, age_seconds: i64) {
    for days_ago in (1..=day_count).rev() {
        for (index, name) in (0..).zip(["Stage", "Facts", "Mart"]) {
            insert_run(database, name, days_ago * DAY + age_seconds - index * 11 * MINUTE, true);
        }
    }
}

fn list_edges(database: &TestDatabase) -> Vec<String> {
    format_fields(&database.run_cli_json(&["dependencies"])["dependencies"], &["loader", "upstream", "origin"])
}

fn edges_come_from_config_and_source(backend: TestBackend) {
    let source_toml = "[[source]]\nname = 'Edges'\n[source.dependencies]\ntable = 'dbo.Edges'\nselect = 'SELECT child AS name, parent AS upstream FROM {table}'\n";
    let mut database =
        create_database(backend, &format!("[[dependency]]\nmatch = 'Facts'\nupstream = 'sta*'\n{source_toml}"));
    database.run_sql("CREATE TABLE dbo.Edges (child varchar(20), parent varchar(20))");
    database.run_sql(
        "INSERT INTO dbo.Edges VALUES (' mart', 'View'), ('View', 'Facts'), ('Facts', 'Stage'), ('Stage', NULL)",
    );
    assert_eq!(list_edges(&database), ["Facts Stage config", "View Facts source", "Mart View source"]);
    database.run_cli(&["dependencies", "facts"]).assert_exit(0, "Critical path: Stage → Facts → View → Mart");
    database.run_cli(&["dependencies", "Fcts"]).assert_exit(3, "did you mean `Facts`");
    database.run_sql("INSERT INTO dbo.Edges VALUES ('Stage', 'Mart')");
    database.run_cli(&["status"]).assert_exit(3, "form a cycle: ");
    database.run_cli(&["dependencies"]).assert_exit(3, "View → Mart");
}

fn cycle_and_unmatched_pattern_are_named(backend: TestBackend) {
    let database = create_database(
        backend,
        "[[dependency]]\nmatch = 'A'\nupstream = 'B'\n[[dependency]]\nmatch = 'b'\nupstream = 'A'\n",
    );
    database.run_cli(&["status"]).assert_exit(3, "the dependencies form a cycle: B → A → B");
    database.write_config("", &format!("{CHAIN_CONFIG}[[dependency]]\nmatch = 'Stage'\nupstream = 'M*'\n"));
    database.run_cli(&["status"]).assert_exit(3, "Stage → Facts → Mart");
    database.write_config("", "[[dependency]]\nmatch = 'Facts'\nupstream = ['Stge', '*']\n");
    database.run_cli(&["status"]).assert_exit(1, "`Stge` in a [[dependency]] matches no loader");
    database.write_config("", "[[sla]]\nmatch = 'Mrt'\ndue = '0 7 * * *'\n");
    database.run_cli(&["status"]).assert_exit(3, "`Mrt` in a [[sla]] matches no loader");
    database.write_config("", "[[sla]]\nmatch = 'Mart'\ndue = '07:00'\n");
    database.run_cli(&["status"]).assert_exit(3, "write \"0 7 * * 1-5\"");
}

fn only_a_moving_start_infers_an_edge_and_it_raises_nothing(backend: TestBackend) {
    let mut database = create_database(backend, "");
    for days_ago in (1..=10).rev() {
        let age_seconds = days_ago * DAY + days_ago * days_ago % 7 * 9 * MINUTE;
        insert_run(&mut database, "Stage", age_seconds, true);
        insert_run(&mut database, "Facts", age_seconds - 11 * MINUTE, true);
        insert_run(&mut database, "X fixed", days_ago * DAY - 3 * HOUR, true);
        insert_run(&mut database, "Mart", days_ago * DAY - 3 * HOUR - 11 * MINUTE, true);
    }
    assert_eq!(list_edges(&database), ["Facts Stage inferred"]);
    database.run_cli(&["dependencies", "--format", "toml"]).assert_exit(0, "match = \"Facts\"\nupstream = [\"Stage\"]");
    insert_run(&mut database, "Stage", HOUR, false);
    insert_run(&mut database, "Facts", 30 * MINUTE, true);
    assert_eq!(database.list_problems(), ["failed Stage"]);
}

fn stale_input_lasts_until_a_rerun_after_the_upstream(backend: TestBackend) {
    let mut database = create_database(backend, CHAIN_CONFIG);
    insert_nights(&mut database, 1, 5 * HOUR);
    insert_run(&mut database, "Stage", 5 * HOUR, false);
    assert_eq!(database.list_problems(), ["failed Stage"]);
    insert_run(&mut database, "Facts", 280 * MINUTE, true);
    insert_run(&mut database, "Mart", 260 * MINUTE, true);
    let problems = database.run_cli_json(&["status"])["problems"].clone();
    assert_eq!(
        format_fields(&problems, &["kind", "subject"]),
        ["failed Stage", "stale_input Facts", "stale_input Mart"]
    );
    assert_eq!((&problems[0]["caused_by"], &problems[0]["affects"]), (&Json::Null, &Json::from(["Facts", "Mart"])));
    assert!(problems[1]["caused_by"] == problems[0]["id"] && problems[2]["caused_by"] == problems[0]["id"]);

    // The reverse order repairs only Stage, with or without the stored problems.
    for (name, age_minutes) in [("Mart", 200), ("Facts", 180), ("Stage", 160)] {
        insert_run(&mut database, name, age_minutes * MINUTE, true);
    }
    assert_eq!(database.list_problems(), ["stale_input Facts", "stale_input Mart"]);
    insert_run(&mut database, "Facts", 140 * MINUTE, true);
    std::fs::remove_file(database.load_settings().state_directory.join("state.db")).unwrap();
    assert_eq!(database.list_problems(), ["stale_input Mart"]);
    database.run_sql("DELETE FROM dbo.PackageLog WHERE Package_Status = 0");
    assert_eq!(database.list_problems(), ["stale_input Mart"]);
    insert_run(&mut database, "Mart", 120 * MINUTE, true);
    database.run_cli(&["status"]).assert_exit(0, "");
}

fn load_on_overdue_upstream_is_stale_after_that_recovers(backend: TestBackend) {
    let mut database = create_database(backend, CHAIN_CONFIG);
    database.set_last_load("Mart", 40 * HOUR);
    for (name, age_seconds) in [("Stage", 6 * DAY), ("Facts", 2 * HOUR), ("Stage", HOUR)] {
        insert_run(&mut database, name, age_seconds, true);
    }
    let details = database.list_problem_details();
    assert!(details.len() == 1 && details[0].ends_with("when Stage was overdue"), "{details:?}");
}

fn cause_is_alerted_once_and_downstream_owners_are_told_once(backend: TestBackend) {
    let mut database = create_database(backend, &format!("{CHAIN_CONFIG}[[alert]]\nto = ['dba@example.com']\n"));
    insert_nights(&mut database, 1, 3 * HOUR);
    insert_run(&mut database, "Stage", 3 * HOUR, false);
    database.run_cycle_at(0);
    let mails = database.take_mails();
    let mut summaries = Vec::from_iter(mails.iter().map(ReceivedMail::format_summary));
    summaries.sort();
    assert_eq!(summaries, ["dba", "facts", "mart", "stage"].map(|owner| format!("{owner}: Stage: failed")));
    let mart_mail = mails.iter().find(|mail| mail.recipients[0].starts_with("mart")).unwrap();
    assert!(mart_mail.text_body.contains("waiting for Stage: Mart"), "{}", mart_mail.text_body);

    insert_run(&mut database, "Facts", 2 * HOUR, true);
    assert_eq!(database.send_alerts_at(MINUTE), NO_ITEMS);
    let reminders = database.send_alerts_at(3 * DAY);
    assert!(
        reminders.len() == 2 && reminders.iter().all(|summary| summary.contains("Stage") && !summary.contains("Mart")),
        "{reminders:?}"
    );
    // A failure of its own is news, even downstream of a known one.
    insert_run(&mut database, "Mart", HOUR, false);
    assert_eq!(database.send_alerts_at(3 * DAY + MINUTE).len(), 2);
}

fn generic_message_is_no_common_cause(backend: TestBackend) {
    for (message, is_grouped) in [("The step failed.", false), ("Login failed for user 'etl'.", true)] {
        let mut database = create_database(backend, "");
        for number in 1..=5 {
            database.insert_package_log_row(number, &format!("Feed {number}"), "in.csv", [0; 3], HOUR, HOUR - 9);
            database.insert_error(number, None, Some("in.csv"), Some(message), HOUR - 9);
        }
        database.run_cycle_at(0);
        assert_eq!(database.take_mails()[0].text_body.contains("all failed with"), is_grouped);
    }
}

/// Returns a daily `[[sla]]` for Mart at `due_at`.
fn build_sla_config(due_at: Time) -> String {
    format!("{MAIL_CONFIG}{CHAIN_CONFIG}[[sla]]\nmatch = 'Mart'\ndue = '{} {} * * *'\n", due_at.minute(), due_at.hour())
}

fn sla_is_at_risk_after_a_failure_and_missed_at_its_due_time(backend: TestBackend) {
    let mut database = create_database(backend, "");
    let now = database.clock.now;
    let due_at = (now + TimeDelta::hours(2)).with_second(0).unwrap().with_nanosecond(0).unwrap();
    database.write_config("timezone = 'UTC'", &build_sla_config(due_at));
    insert_nights(&mut database, 4, 15 * MINUTE);
    let read_sla = |database: &TestDatabase| {
        database.run_cli_json(&["status"])["loaders"]
            .as_array()
            .unwrap()
            .iter()
            .find(|loader| loader["name"] == "Mart")
            .unwrap()["sla"]
            .clone()
    };
    let parse_time = |value: &Json| value.as_str().unwrap().parse::<Time>().unwrap();
    assert_eq!((database.list_problems().len(), &read_sla(&database)["state"]), (0, &Json::from("on_track")));

    insert_run(&mut database, "Stage", 15 * MINUTE, false);
    assert_eq!(database.list_problems(), ["failed Stage", "sla_at_risk Mart"]);
    let sla = read_sla(&database);
    assert_eq!([&sla["due"], &sla["latest_start"]].map(parse_time), [due_at, due_at - TimeDelta::minutes(30)]);
    assert!((30..35).contains(&(parse_time(&sla["projected"]) - now).num_minutes()), "{sla}");
    assert_eq!(sla["critical_path"], Json::from(["Stage", "Facts", "Mart"]));
    database.run_cycle_at(0);
    let mails = database.take_mails();
    assert!(mails.len() == 3 && mails.iter().all(|mail| mail.text_body.contains("SLA at risk: restart by")));
    assert_eq!(database.send_alerts_at(110 * MINUTE), NO_ITEMS);
    assert_eq!(database.send_alerts_at(2 * HOUR), ["mart: Mart: SLA missed"]);
}

fn late_load_does_not_meet_the_next_due_time(backend: TestBackend) {
    let mut database = create_database(backend, "");
    database.write_config("timezone = 'UTC'", &build_sla_config(database.clock.now - TimeDelta::hours(2)));
    insert_nights(&mut database, 4, 4 * HOUR);
    assert_eq!(database.list_problems(), ["sla_missed Mart"]);
    insert_run(&mut database, "Mart", HOUR, true);
    database.run_cli(&["status"]).assert_exit(0, "");
    database.run_cli(&["status", "--at", "23h"]).assert_exit(2, "SLA missed");
}

fn stale_loads_meet_no_due_time(backend: TestBackend) {
    let mut database = create_database(backend, "");
    database.write_config("timezone = 'UTC'", &build_sla_config(database.clock.now - TimeDelta::hours(3)));
    insert_nights(&mut database, 4, 5 * HOUR);
    insert_run(&mut database, "Stage", 5 * HOUR, false);
    for (name, age_minutes) in [("Facts", 289), ("Mart", 278), ("Stage", 170), ("Mart", 150)] {
        insert_run(&mut database, name, age_minutes * MINUTE, true);
    }
    assert_eq!(database.list_problems(), ["sla_missed Mart", "stale_input Facts", "stale_input Mart"]);
    insert_run(&mut database, "Facts", 2 * HOUR, true);
    insert_run(&mut database, "Mart", HOUR, true);
    database.run_cli(&["status"]).assert_exit(0, "");
    database.run_cli(&["status", "--at", "22h"]).assert_exit(2, "SLA missed");
}

fn recorded_stale_load_meets_no_due_time_without_runs(backend: TestBackend) {
    let mut database = create_database(backend, "");
    database.write_config("timezone = 'UTC'", &build_sla_config(database.clock.now - TimeDelta::hours(2)));
    for (name, age_seconds) in [("Stage", 6 * DAY), ("Facts", 5 * HOUR), ("Mart", 4 * HOUR)] {
        database.set_last_load(name, age_seconds);
    }
    let expected_problems = ["sla_missed Mart", "stale_input Facts", "stale_input Mart"];
    assert_eq!(database.list_problems()[..2], ["sla_missed Mart", "overdue Stage"]);
    for name in ["Stage", "Mart"] {
        database.set_last_load(name, HOUR);
        assert_eq!(database.list_problems(), expected_problems);
    }
    database.set_last_load("Facts", 30 * MINUTE);
    database.set_last_load("Mart", 20 * MINUTE);
    database.run_cli(&["status"]).assert_exit(0, "");
}

fn load_during_an_unfinished_upstream_run_is_stale_unless_it_always_is(backend: TestBackend) {
    for (usual_lag_minutes, expected_count) in [(11, 1), (5, 0)] {
        let mut database = create_database(backend, CHAIN_CONFIG);
        for days_ago in (0..=5).rev() {
            let (age_seconds, lag_minutes) = (days_ago * DAY + HOUR, if days_ago == 0 { 5 } else { usual_lag_minutes });
            insert_run(&mut database, "Stage", age_seconds, true);
            insert_run(&mut database, "Facts", age_seconds - lag_minutes * MINUTE, true);
        }
        let details = database.list_problem_details();
        assert_eq!(details.len(), expected_count, "{details:?}");
        assert!(details.iter().all(|detail| detail.ends_with("when Stage was still running")), "{details:?}");
    }
}

fn load_without_its_usual_upstream_run_is_stale(backend: TestBackend) {
    // With 7, the upstream load skips the same weekday every week.
    for (skipped_days_ago, expected_problems) in [(0, &["sla_at_risk Mart", "stale_input Facts"][..]), (7, &[])] {
        let mut database = create_database(backend, "");
        let sla_config = build_sla_config(database.clock.now + TimeDelta::hours(2));
        database
            .write_config("timezone = 'UTC'", &format!("{sla_config}[[retrigger]]\nmatch = '*'\ncommand = ['true']"));
        // No load runs on a weekend.
        for days_ago in (0..=9).rev().filter(|days_ago| ![3, 4].contains(days_ago)) {
            let has_run =
                [("Stage", ![0, skipped_days_ago].contains(&days_ago)), ("Facts", true), ("Mart", days_ago > 0)];
            for (index, (name, _)) in (0..).zip(has_run).filter(|(_, (_, has_run))| *has_run) {
                insert_run(&mut database, name, days_ago * DAY + 35 * MINUTE - index * 20 * MINUTE, true);
            }
        }
        assert_eq!(database.list_problems(), expected_problems);
        assert!(database.list_problem_details().first().is_none_or(|detail| detail.ends_with("from Stage")));
        database.run_cycle_at(0);
        let mails = database.take_mails();
        assert_eq!(mails.len(), expected_problems.len());
        assert!(mails.iter().all(|mail| mail.text_body.contains("retrigger --downstream Stage")));
    }
}

fn stale_input_outlasts_its_edge_and_does_not_recover(backend: TestBackend) {
    let mut database = create_database(backend, CHAIN_CONFIG);
    insert_nights(&mut database, 1, 5 * HOUR);
    for (name, age_hours, is_successful) in [("Stage", 5, false), ("Facts", 4, true), ("Stage", 3, true)] {
        insert_run(&mut database, name, age_hours * HOUR, is_successful);
    }
    assert_eq!(database.send_alerts_at(0), ["facts: Facts: stale input"]);
    database.write_config("timezone = 'UTC'", MAIL_CONFIG);
    assert_eq!(database.list_problems(), ["stale_input Facts"]);
    insert_run(&mut database, "Facts", HOUR, true);
    assert_eq!(database.send_alerts_at(MINUTE), NO_ITEMS);
    assert_eq!(database.list_problems(), NO_ITEMS);
}
