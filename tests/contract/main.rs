//! Contract tests for both backends. They always run on SQLite, and also on the TDS server specified by
//! `ETLTOP_TEST_MSSQL`. If that variable is unset, the TDS tests are reported as ignored.
#![allow(clippy::unwrap_used, clippy::panic)]

mod actions;
mod alert;
mod assess;
mod db;
mod monitor;
mod setup;
mod source;
mod store;

use libtest_mimic::{Arguments, Trial};

use crate::actions::has_real_agent;
use crate::support::{TestBackend, get_test_server_config};

#[path = "../support/mod.rs"]
mod support;

type TestCase = (&'static str, fn(TestBackend));

#[macro_export]
macro_rules! declare_test_cases {
    ($($case:ident),* $(,)?) => {
        pub const TEST_CASES: &[$crate::TestCase] = &[$((concat!(module_path!(), "::", stringify!($case)), $case)),*];
    };
}

fn main() -> std::process::ExitCode {
    let build_trial = |backend, (test_name, run_test): TestCase| {
        let test_name =
            test_name.replacen("contract", if backend == TestBackend::Sqlite { "sqlite" } else { "mssql" }, 1);
        let is_ignored = backend == TestBackend::Tds
            && (get_test_server_config().is_none() || test_name.contains("::fake_") && has_real_agent());
        Trial::test(test_name, move || {
            run_test(backend);
            Ok(())
        })
        .with_ignored_flag(is_ignored)
    };
    let common_test_cases = [
        source::loader_registry::TEST_CASES,
        source::step_log::TEST_CASES,
        source::package_log::TEST_CASES,
        monitor::polling::TEST_CASES,
        actions::set_interval::TEST_CASES,
        actions::retrigger::TEST_CASES,
        actions::recovery::TEST_CASES,
        assess::dependencies::TEST_CASES,
        actions::loader_edits::TEST_CASES,
        actions::suppression::TEST_CASES,
        alert::watcher::TEST_CASES,
        assess::incremental_loads::TEST_CASES,
        source::custom_sources::TEST_CASES,
        source::presets::TEST_CASES,
        source::agent_history::TEST_CASES,
        source::agent_jobs::TEST_CASES,
        source::faulty_rows::TEST_CASES,
        assess::anomalies::TEST_CASES,
        assess::problem_lifecycle::TEST_CASES,
        assess::unknown_health::TEST_CASES,
        assess::stored_times::TEST_CASES,
        assess::run_faults::TEST_CASES,
        monitor::schema_changes::TEST_CASES,
    ]
    .concat();
    let sqlite_trials = common_test_cases.iter().map(|test_case| build_trial(TestBackend::Sqlite, *test_case));
    let tds_trials = common_test_cases
        .iter()
        .chain(db::sql_server::TEST_CASES)
        .chain(db::network_faults::TEST_CASES)
        .chain(store::shared_state::TEST_CASES)
        .chain(store::server_aliases::TEST_CASES)
        .chain(alert::server_watchers::TEST_CASES)
        .chain(actions::fake_job_server::TEST_CASES)
        .chain(source::fake_system_databases::TEST_CASES)
        .chain(setup::audit_schema::TEST_CASES)
        .map(|test_case| build_trial(TestBackend::Tds, *test_case));
    libtest_mimic::run(&Arguments::from_args(), sqlite_trials.chain(tds_trials).collect()).exit_code()
}
