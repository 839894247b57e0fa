//! Tests the demo's problems, actions and directory handling.

use crate::support::{CommandOutput, ENTER, ESCAPE, PtyProcess, build_demo_assessment, build_isolated_command};

#[test]
fn demo_contains_exactly_expected_problems() {
    let assessment = build_demo_assessment(1_300);
    let problem_summaries: Vec<_> =
        assessment.problems.iter().map(|problem| format!("{} {}", problem.kind.get_label(), problem.subject)).collect();
    assert_eq!(
        problem_summaries,
        [
            "failed Wrenfield Dividends UK",
            "failed Meridian Prices EU",
            "failed Stage orders",
            "suspected dead EDW - Finance",
            "incomplete EDW - Inventory",
            "SLA at risk Sales mart",
            "overdue Cobalt Ratings US",
            "overdue Northgate Holdings UK",
            "overdue Ashgrove Ratings UK",
            "overdue Halden Yields APAC",
            "watermark gap Kirby FX rates EU",
            "watermark lag Garnet FX rates EU",
            "volume EDW - Purchasing",
            "volume Linden Trades EU",
            "stale input Order facts",
            "rejects Kestrel Trades US",
            "slow EDW - Sales",
            "schedule drift Ashgrove Ratings UK",
            "late Juniper Indices EU",
            "watermark overlap Kirby FX rates EU",
        ]
    );
    let hrm_process =
        assessment.processes.iter().find(|process_view| process_view.process.has_name("EDW - HRM")).unwrap();
    assert_eq!(
        (
            assessment.loaders.len(),
            hrm_process.list_active_runs().count(),
            hrm_process.get_run(0).get_run().steps.len()
        ),
        (1_300, 1, 30)
    );
}

#[test]
fn two_keys_start_the_ordered_recovery_of_the_chain() {
    let home_directory = tempfile::tempdir().unwrap();
    let mut console = PtyProcess::spawn_command(
        build_isolated_command(home_directory.path()).args(["demo", "--loaders", "22"]),
        120,
        30,
    );
    console
        .wait_for_text("● live")
        .wait_for_text("└ Sales mart")
        .send_keys("\x12")
        .wait_for_text("3. Sales mart, after Order facts");
    console.confirm_dialog().wait_for_text("1 of 3 done").wait_for_text("2 of 3 done").wait_for_text("3 of 3 loaded");
    console.wait_for_removal("Sales mart").wait_for_removal("Order facts").send_keys("q").wait_for_exit();
}

#[test]
fn retrigger_resolves_problem_and_journal_shows_mail() {
    let home_directory = tempfile::tempdir().unwrap();
    let mut console = PtyProcess::spawn_command(
        build_isolated_command(home_directory.path()).args(["demo", "--loaders", "20", "--dir", "demo"]),
        100,
        30,
    );
    console.wait_for_text("● live").send_keys("/halden\r").wait_for_text("/halden");

    console
        .send_keys("a")
        .wait_for_text("treasury@example.com")
        .send_keys(ENTER)
        .confirm_dialog()
        .wait_for_text("done: mail for");
    console
        .send_keys("r")
        .confirm_dialog()
        .wait_for_text("loaded: the command finished")
        .wait_for_text("matches the filter");
    console
        .send_keys("6")
        .wait_for_text("loaded")
        .send_keys("j")
        .send_keys(ENTER)
        .wait_for_text("Subject: [etltop] Halden Yields APAC: overdue")
        .wait_for_text("Late by");
    console.send_keys(&format!("{ESCAPE}2")).wait_for_text("DEADLINE").send_keys("q");
    assert!(console.wait_for_exit().success());

    assert_eq!(home_directory.path().join("demo/mail").read_dir().unwrap().count(), 1);
    assert!(!home_directory.path().join("etltop").exists(), "the demo must not write to the default state directory");
    let status_output = CommandOutput::from_command(build_isolated_command(home_directory.path()).args([
        "status",
        "--problems",
        "--config",
        "demo/config.toml",
    ]));
    assert!(!status_output.assert_exit(2, "Northgate").stdout.contains("Halden"));
}

#[test]
fn demo_rejects_nonempty_directory() {
    let home_directory = tempfile::tempdir().unwrap();
    std::fs::write(home_directory.path().join("config.toml"), "mine").unwrap();
    let mut console =
        PtyProcess::spawn_command(build_isolated_command(home_directory.path()).args(["demo", "--dir", "."]), 100, 24);
    assert_eq!(console.wait_for_exit().code(), Some(3));
    assert!(console.is_terminal_restored() && console.read_screen_text().contains("not empty"));
    assert_eq!(std::fs::read_to_string(home_directory.path().join("config.toml")).unwrap(), "mine");
}
