//! A warehouse of hourly loads that writes audit rows and records what really happened.

use std::collections::BTreeSet;

use etltop::domain::Clock;

use crate::support::{
    AGENT_TABLES, ERROR_TABLE, HOUR, LOADER_TABLE, MAIL_CONFIG, MINUTE, PACKAGE_TABLE, STEP_TABLE, TestBackend,
    TestDatabase,
};

pub const INITIAL_MAX_HOURS: i64 = 4;
pub const SERVER_TOML: &str = "timezone = 'UTC'\ninterval_unit = 'hours'\ngrace = '1h'";
const GRACE_PERIOD: i64 = HOUR;
/// The number of successful runs from which a missing step or an empty run can be detected.
const BASELINE_RUN_COUNT: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    Steps,
    Files,
    AgentJob,
}

/// What a load does at each scheduled time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RunMode {
    Success,
    NoRun,
    Crash,
    MissingSteps,
    NoRows,
    FailedStatus,
    LoggedError,
    AllRowsRejected,
}

/// The ground truth of one load. Times are in seconds from the start of the simulation.
#[derive(Debug)]
pub struct Load {
    /// The name of its process. The name of its loader, and every name after a rename, start with it.
    pub name: String,
    pub log_format: LogFormat,
    /// It has, or had, a row in the loader table.
    pub is_registered: bool,
    pub is_row_deleted: bool,
    pub run_mode: RunMode,
    pub max_hours: i64,
    pub last_success_at: i64,
    /// The end of the last run that the audit tables present as a load, if that is later than `last_success_at`.
    pub last_apparent_load_at: i64,
    /// The modes of the failed runs since the last success that were detectable while etltop was running.
    pub observed_faults: BTreeSet<RunMode>,
    /// The failed runs that etltop has not had the opportunity to detect, with the time from which it can.
    unobserved_faults: Vec<(RunMode, i64)>,
    pub acknowledged_faults: BTreeSet<RunMode>,
    pub is_overdue_acknowledged: bool,
    pub muted_until: i64,
    logged_success_count: usize,
    last_run_at: i64,
}

pub struct Warehouse {
    pub database: TestDatabase,
    pub loads: Vec<Load>,
    pub now: i64,
    run_count: i64,
}

impl Load {
    pub fn is_overdue(&self, now: i64) -> bool {
        !self.is_row_deleted
            && now > self.last_success_at.max(self.last_apparent_load_at) + self.max_hours * HOUR + GRACE_PERIOD
    }

    /// Returns true if the load is broken, and no operator has accepted that.
    pub fn needs_attention(&self, now: i64) -> bool {
        now >= self.muted_until
            && (!self.observed_faults.is_subset(&self.acknowledged_faults)
                || self.is_overdue(now) && !self.is_overdue_acknowledged)
    }

    pub fn is_healthy(&self, now: i64) -> bool {
        now - self.last_success_at < HOUR && !self.is_row_deleted
    }

    pub fn list_run_modes(&self) -> &'static [RunMode] {
        use RunMode::{AllRowsRejected, Crash, FailedStatus, LoggedError, MissingSteps, NoRows, NoRun};
        match self.log_format {
            LogFormat::Steps if self.logged_success_count >= BASELINE_RUN_COUNT => {
                &[NoRun, Crash, MissingSteps, NoRows]
            }
            LogFormat::Steps => &[NoRun, Crash],
            LogFormat::Files => &[NoRun, FailedStatus, LoggedError, AllRowsRejected],
            LogFormat::AgentJob => &[NoRun, FailedStatus, LoggedError],
        }
    }

    pub fn acknowledge_faults(&mut self, now: i64) {
        self.acknowledged_faults.extend(&self.observed_faults);
        self.is_overdue_acknowledged |= self.is_overdue(now);
    }
}

impl Warehouse {
    /// Creates six loads with a history of successful runs. The first load is never given a fault.
    pub fn new() -> Self {
        use LogFormat::{AgentJob, Files, Steps};
        let tables = [&[LOADER_TABLE, STEP_TABLE, PACKAGE_TABLE, ERROR_TABLE][..], &AGENT_TABLES].concat();
        let mut database = TestDatabase::new(TestBackend::Sqlite, &tables);
        database.clock = Clock { now: "2027-02-02T00:00:00Z".parse().unwrap(), zone: "UTC".parse().unwrap() };
        database.write_config(SERVER_TOML, MAIL_CONFIG);
        let definitions =
            [(Steps, true), (Steps, true), (Steps, true), (Files, true), (Files, false), (AgentJob, false)];
        let mut warehouse = Self { database, loads: Vec::new(), now: 0, run_count: 0 };
        for (load_id, (log_format, is_registered)) in (0..).zip(definitions) {
            let name = format!("Load{load_id}");
            if is_registered {
                warehouse.database.insert_loader(load_id, &name, 0, INITIAL_MAX_HOURS);
            } else if log_format == AgentJob {
                warehouse.database.insert_agent_job(load_id, &name);
            }
            warehouse.loads.push(Load {
                name,
                log_format,
                is_registered,
                is_row_deleted: false,
                run_mode: RunMode::Success,
                max_hours: INITIAL_MAX_HOURS,
                last_success_at: 0,
                last_apparent_load_at: 0,
                observed_faults: BTreeSet::new(),
                unobserved_faults: Vec::new(),
                acknowledged_faults: BTreeSet::new(),
                is_overdue_acknowledged: false,
                muted_until: 0,
                logged_success_count: 0,
                last_run_at: 0,
            });
        }
        warehouse.run_loads(BASELINE_RUN_COUNT + 2);
        warehouse
    }

    /// Runs each load at the start of each of the next `hour_count` hours, and sets `now` to 30 minutes after the last.
    pub fn run_loads(&mut self, hour_count: usize) {
        self.database.run_sql("BEGIN");
        for _ in 0..hour_count {
            self.now = (self.now / HOUR + 1) * HOUR;
            (0..self.loads.len()).for_each(|load_index| self.run_load(load_index));
        }
        self.database.run_sql("COMMIT");
        self.now += 30 * MINUTE;
    }

    fn run_load(&mut self, load_index: usize) {
        let (database, load, start_age) = (&mut self.database, &mut self.loads[load_index], -self.now);
        let (run_mode, ended_at) = (load.run_mode, self.now + 3 * MINUTE);
        self.run_count += 1;
        match load.log_format {
            _ if run_mode == RunMode::NoRun => return,
            LogFormat::Steps => {
                let step_count = match run_mode {
                    RunMode::Crash => 1,
                    RunMode::MissingSteps => 2,
                    _ => 3,
                };
                for step_index in 0..step_count {
                    let step_age = start_age - step_index * MINUTE;
                    let end_age = (run_mode != RunMode::Crash).then_some(step_age - MINUTE);
                    database.insert_step(self.run_count, &load.name, &format!("Step {step_index}"), step_age, end_age);
                }
                let row_count = if matches!(run_mode, RunMode::NoRows | RunMode::Crash) { 0 } else { 1_000 };
                database
                    .run_sql(&format!("UPDATE admin_run SET Inserted = {row_count} WHERE Runid = {}", self.run_count));
            }
            LogFormat::Files => {
                let column_values = match run_mode {
                    RunMode::FailedStatus => [0, 0, 0],
                    RunMode::AllRowsRejected => [0, 1_000, 1],
                    _ => [1_000, 0, 1],
                };
                let execution_number = self.run_count as u32;
                database.insert_package_log_row(
                    execution_number,
                    &load.name,
                    "feed.csv",
                    column_values,
                    start_age,
                    -ended_at,
                );
                if run_mode == RunMode::LoggedError {
                    database.insert_error(
                        execution_number,
                        Some(&load.name),
                        Some("feed.csv"),
                        Some("Disk full"),
                        -ended_at,
                    );
                }
            }
            LogFormat::AgentJob => {
                let status_code = i64::from(run_mode == RunMode::Success);
                let rows = [1, 0].map(|step_id| (step_id, status_code, start_age, 300));
                database.insert_agent_history(load_index as i64, &rows);
                database
                    .run_sql(&format!("UPDATE sysjobhistory SET message = '{run_mode:?}' WHERE message LIKE 'Said %'"));
            }
        }
        load.last_run_at = ended_at;
        if run_mode != RunMode::Success {
            // An open step is suspected dead after an hour, or after a day if it has no typical duration.
            let dead_timeout = if load.logged_success_count >= 3 { HOUR } else { 24 * HOUR };
            load.unobserved_faults
                .push((run_mode, ended_at + if run_mode == RunMode::Crash { dead_timeout } else { 0 }));
            return;
        }
        let load_time = database.format_time_ago(-ended_at);
        database.run_sql(&format!("UPDATE tb_Loaders SET LastLoad = {load_time} WHERE LoaderID = {load_index}"));
        (load.last_success_at, load.is_overdue_acknowledged) = (ended_at, false);
        load.logged_success_count += 1;
        (load.observed_faults, load.unobserved_faults, load.acknowledged_faults) = Default::default();
    }

    /// Records that etltop has read every table at `now`.
    pub fn record_observation(&mut self) {
        for load in &mut self.loads {
            let detectable_faults =
                load.unobserved_faults.extract_if(.., |(_, detectable_at)| *detectable_at <= self.now);
            load.observed_faults.extend(detectable_faults.map(|(run_mode, _)| run_mode));
        }
    }

    /// Deletes the rows of a log of `log_format` that are older than `retention_seconds`.
    pub fn purge_log(&mut self, log_format: LogFormat, retention_seconds: i64) {
        let cutoff_time = format!("datetime({})", self.database.format_time_ago(retention_seconds - self.now));
        let statements = match log_format {
            LogFormat::Steps => vec![format!("DELETE FROM admin_run WHERE datetime(LoadStart) < {cutoff_time}")],
            LogFormat::Files => vec![
                format!("DELETE FROM PackageLog WHERE datetime(Start_DateTime) < {cutoff_time}"),
                format!("DELETE FROM ErrorLog WHERE datetime(Log_DateTime) < {cutoff_time}"),
            ],
            LogFormat::AgentJob => vec![format!(
                "DELETE FROM sysjobhistory WHERE run_date * 1000000 + run_time < CAST(strftime('%Y%m%d%H%M%S', {cutoff_time}) AS integer)"
            )],
        };
        for sql in statements {
            self.database.run_sql(&sql);
        }
        for load in self.loads.iter_mut().filter(|load| load.log_format == log_format) {
            (load.logged_success_count, load.unobserved_faults) = (0, Vec::new());
            // Without a baseline, a further run of these modes cannot be told from a load.
            if matches!(load.run_mode, RunMode::MissingSteps | RunMode::NoRows) && !load.acknowledged_faults.is_empty()
            {
                load.run_mode = RunMode::NoRun;
            }
        }
    }

    pub fn truncate_error_log(&mut self) {
        self.database.run_sql("DELETE FROM ErrorLog");
        for load in self.loads.iter_mut().filter(|load| {
            load.log_format == LogFormat::Files
                && !load.is_registered
                && load.observed_faults.contains(&RunMode::LoggedError)
        }) {
            load.last_apparent_load_at = load.last_run_at;
        }
    }

    /// Renames the loader or the job of the load at `load_index`.
    pub fn rename_load(&mut self, load_index: usize) {
        let name = format!("{}v{}", self.loads[load_index].name, self.now / MINUTE);
        self.database.run_sql(&format!("UPDATE tb_Loaders SET LoaderName = '{name}' WHERE LoaderID = {load_index}"));
        self.database.run_sql(&format!("UPDATE sysjobs SET name = '{name}' WHERE job_id = {load_index}"));
    }

    pub fn delete_loader_row(&mut self, load_index: usize) {
        self.database.run_sql(&format!("DELETE FROM tb_Loaders WHERE LoaderID = {load_index}"));
        let load = &mut self.loads[load_index];
        if load.is_registered && load.is_overdue(self.now) {
            load.observed_faults.insert(RunMode::NoRun);
            load.acknowledged_faults.extend(load.is_overdue_acknowledged.then_some(RunMode::NoRun));
        }
        load.is_row_deleted = load.is_registered;
    }
}
