//! Tests which runs of an Agent job resolve a failure, and the causes that identify a repeated fault.

use std::sync::Arc;

use chrono::TimeDelta;
use etltop::assess::{Assessment, assess_snapshot};
use etltop::config::{CliOverrides, Config, Settings};
use etltop::domain::{
    Clock, Id, OperationalState, Process, ProcessKind, RowCounts, Run, RunHistory, RunState, Snapshot, SourceSnapshot,
    SourceState, Step, Time, Zone,
};

const NOW: Time = Time::from_timestamp_secs(1_800_000_000).unwrap();

/// Builds a run whose steps all have `state`, start `age_hours` ago and last `duration_hours`.
fn build_run(state: RunState, step_names: &[&str], age_hours: i64, duration_hours: i64) -> Arc<Run> {
    let (started_at, is_open) = (NOW - TimeDelta::hours(age_hours), state == RunState::Running);
    let last_activity_at = started_at + TimeDelta::hours(duration_hours);
    let build_step = |name: &&str| Step {
        name: (*name).into(),
        object: None,
        utc_offset_seconds: 0,
        started_at,
        logged_end_time: (!is_open).then_some(last_activity_at),
        logged_counts: RowCounts::UNKNOWN,
        logged_state: state,
        state,
        is_retried: false,
    };
    Arc::new(Run {
        id: Id::from_bytes(age_hours.to_le_bytes()),
        key: None,
        is_inferred: false,
        steps: step_names.iter().map(build_step).collect::<Vec<_>>().into(),
        errors: Box::default(),
        outcome: if is_open { RunState::Unknown } else { state },
        started_at,
        last_activity_at,
        is_open,
    })
}

fn assess_runs(kind: ProcessKind, runs: Vec<Arc<Run>>) -> Assessment {
    let config: Config = toml::from_str("[[server]]\nname = 'test'\nurl = 'sqlite:unused'").unwrap();
    let settings = Arc::new(Settings::resolve_server(&config, &CliOverrides::default()).unwrap());
    let process = Process { runs, ..Process::new(Id::from_bytes("Job"), "Job".into(), kind) };
    let mut source = SourceSnapshot::new("test", "log");
    (source.state, source.read_at) = (SourceState::Ok, Some(NOW));
    source.data.history =
        Some(Arc::new(RunHistory { processes: [(process.id, Arc::new(process))].into(), ..RunHistory::default() }));
    let snapshot = Snapshot {
        server_name: "test".into(),
        clock: Clock { now: NOW, zone: Zone::UTC },
        sources: vec![source],
        operational_state: OperationalState::default(),
    };
    assess_snapshot(snapshot, &settings, NOW)
}

#[test]
fn continuous_job_resolves_failure_after_minimum_uptime() {
    for (has_earlier_load, state, uptime_hours, expected_detail) in [
        (false, RunState::Running, 29 * 24, None),
        (false, RunState::Running, 24, None),
        (false, RunState::Cancelled, 25, None),
        (false, RunState::Running, 23, Some("no error was logged (Capture); a later run has been running for 23h")),
        (false, RunState::Cancelled, 23, Some("no error was logged (Capture)")),
    ] {
        let mut runs = Vec::from_iter(has_earlier_load.then(|| build_run(RunState::Succeeded, &["Capture"], 900, 1)));
        runs.push(build_run(RunState::Failed, &["Capture"], uptime_hours + 2, 1));
        runs.push(build_run(
            state,
            &["Capture"],
            uptime_hours,
            if state == RunState::Running { 0 } else { uptime_hours },
        ));
        let assessment = assess_runs(ProcessKind::AgentJob, runs);
        let details: Vec<_> = assessment.problems.iter().map(|problem| problem.format_detail()).collect();
        assert_eq!(details, Vec::from_iter(expected_detail), "{state:?} for {uptime_hours} hours");
        assert_eq!(assessment.processes[0].get_latest_run().is_recovery_evidence(), expected_detail.is_none());
    }
}

#[test]
fn job_with_one_earlier_success_is_not_continuous() {
    let runs = vec![build_run(RunState::Succeeded, &["Load"], 900, 1), build_run(RunState::Running, &["Load"], 25, 0)];
    assert_eq!(assess_runs(ProcessKind::AgentJob, runs).processes[0].get_latest_run().state, RunState::SuspectedDead);
}

#[test]
fn stopped_run_of_job_that_normally_finishes_is_not_evidence() {
    let runs =
        vec![build_run(RunState::Succeeded, &["Load"], 900, 1), build_run(RunState::Cancelled, &["Load"], 200, 199)];
    assert!(!assess_runs(ProcessKind::AgentJob, runs).processes[0].get_latest_run().is_recovery_evidence());
}

/// Builds 20 complete daily runs, followed by one run for each element of `last_step_names`.
fn build_daily_runs(last_step_names: &[&[&str]]) -> Vec<Arc<Run>> {
    let step_names =
        std::iter::repeat_n(&["Step 1", "Step 2", "Step 3"][..], 20).chain(last_step_names.iter().copied());
    let ages = (0..20 + last_step_names.len() as i64).rev().map(|days_ago| days_ago * 24 + 2);
    step_names.zip(ages).map(|(names, age_hours)| build_run(RunState::Succeeded, names, age_hours, 1)).collect()
}

#[test]
fn agent_job_that_succeeds_without_steps_is_not_incomplete() {
    for step_names in [["Step 1"], ["Step 3"]] {
        let count_problems = |kind| assess_runs(kind, build_daily_runs(&[&step_names])).problems.len();
        assert_eq!([ProcessKind::AgentJob, ProcessKind::Sequence].map(count_problems), [0, 1]);
    }
}

#[test]
fn occurrences_share_cause_only_if_same_steps_are_missing() {
    let runs = build_daily_runs(&[&["Step 1", "Step 2"], &["Step 1"], &["Step 1"]]);
    let assessment = assess_runs(ProcessKind::Sequence, runs);
    let [newest, previous, oldest] = &assessment.problems[0].occurrences[..] else { panic!("expected 3 occurrences") };
    assert_eq!(newest.cause, previous.cause);
    assert_ne!(newest.cause, oldest.cause);
}
