//! Creates the demo database and config, and advances the simulation.

use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use chrono::{TimeDelta, Timelike, Utc};
use rusqlite::{Connection, OpenFlags, params};

use super::demo_job::{DemoJob, DemoScenario, SCENARIO_COUNT};
use super::incremental_feeds::IncrementalFeeds;
use super::run_plan::{build_run_plan, compress_run_plan};
use super::run_writer::RunWriter;
use crate::domain::{Clock, Time, Zone};

pub const LOAD_COMMAND: &str = "demo-load";
const DATABASE_FILE_NAME: &str = "warehouse.db";
const HISTORY_DURATION: TimeDelta = TimeDelta::weeks(4);
const TICK_INTERVAL: Duration = Duration::from_millis(250);

pub struct DemoWarehouse {
    connection: Connection,
    zone: Zone,
    /// Each job and its next run number.
    jobs: Vec<(DemoJob, i32)>,
    active_runs: Vec<RunWriter>,
    pub config_path: PathBuf,
}

impl DemoWarehouse {
    /// Creates the database and config in the empty `directory`, with history up to `clock.now`. The rows are
    /// deterministic. `executable_path` is the etltop binary that runs retriggered loads.
    pub fn create_database(
        directory: &Path,
        loader_count: usize,
        clock: Clock,
        executable_path: &Path,
    ) -> Result<Self> {
        std::fs::create_dir_all(directory).with_context(|| format!("cannot create {}", directory.display()))?;
        ensure!(
            directory.read_dir()?.next().is_none(),
            "{} is not empty; the demo requires a new or empty directory",
            directory.display()
        );
        let directory = std::path::absolute(directory)?;
        let connection = Connection::open(directory.join(DATABASE_FILE_NAME))?;
        connection.execute_batch(include_str!("tables.sql"))?;

        connection.execute_batch("BEGIN")?;
        let mut jobs = Vec::new();
        for job in (0..loader_count).map(|index| DemoJob::new(index, clock)) {
            let added_date = clock.zone.to_local_time(job.added_at).date().to_string();
            let row = params![
                job.id,
                job.name,
                job.target_table,
                job.max_interval,
                job.interval_change_count,
                job.owners,
                added_date
            ];
            connection.prepare_cached("INSERT INTO tb_Loaders VALUES (?, ?, ?, NULL, ?, ?, ?, ?)")?.execute(row)?;
            let min_run_count = if job.scenario == DemoScenario::ScheduleDrift { 8 } else { 4 };
            let history_run_count =
                (HISTORY_DURATION.num_seconds() / job.period.num_seconds()).clamp(min_run_count, 300) as i32;
            jobs.push((job, 1 - history_run_count));
        }
        let incremental_feeds = IncrementalFeeds::insert_initial_rows(&connection, &jobs, clock)?;
        let config_path = directory.join("config.toml");
        let mut warehouse = Self { connection, zone: clock.zone, jobs, active_runs: Vec::new(), config_path };
        warehouse.advance_simulation(clock.now)?;
        incremental_feeds.inject_window_anomalies(&warehouse.connection)?;
        warehouse.connection.execute_batch(include_str!("triage_rows.sql"))?;
        warehouse.connection.execute_batch(include_str!("indexes.sql"))?;
        warehouse.connection.execute_batch("COMMIT; PRAGMA journal_mode = WAL;")?;
        let chain_toml = if loader_count >= SCENARIO_COUNT { build_chain_toml(clock) } else { String::new() };
        let config_text = build_config_toml(&directory, clock.zone, executable_path) + &chain_toml;
        std::fs::write(&warehouse.config_path, config_text + &incremental_feeds.build_config_toml())?;
        Ok(warehouse)
    }

    /// Writes all simulated events up to `now`.
    pub fn advance_simulation(&mut self, now: Time) -> Result<()> {
        for (job, next_run_number) in &mut self.jobs {
            while let Some(start_time) = job.get_start_time(*next_run_number).filter(|start_time| *start_time <= now) {
                let scenario = if *next_run_number == 0 { job.scenario } else { DemoScenario::Healthy };
                let run_plan = build_run_plan(job, *next_run_number, start_time, scenario);
                let mut run_writer = RunWriter::new(job, job.get_run_id(*next_run_number), run_plan);
                if !run_writer.write_events_until(&self.connection, self.zone, now)? {
                    self.active_runs.push(run_writer);
                }
                *next_run_number += 1;
            }
        }
        for mut run_writer in std::mem::take(&mut self.active_runs) {
            if !run_writer.write_events_until(&self.connection, self.zone, now)? {
                self.active_runs.push(run_writer);
            }
        }
        Ok(())
    }

    /// Advances the simulation on a background thread until the process exits.
    pub fn spawn_simulation(mut self) {
        // A write error stops the simulation; the console then shows that no further loads occur.
        thread::spawn(move || {
            while self.advance_simulation(Utc::now()).is_ok() {
                thread::sleep(TICK_INTERVAL);
            }
        });
    }
}

fn build_config_toml(directory: &Path, zone: Zone, executable_path: &Path) -> String {
    let format_path = |path: &Path| toml::Value::from(path.to_string_lossy().replace('{', "{{").replace('}', "}}"));
    let timezone_line = if zone == Zone::System { String::new() } else { format!("timezone = \"{zone}\"\n") };
    format!(
        "state_dir = \"state\"\n\n\
         [[server]]\nname = \"demo\"\nurl = \"sqlite:{DATABASE_FILE_NAME}\"\ninterval_unit = \"days\"\n{timezone_line}sessions_query = \"SELECT * FROM Sessions\"\n\n\
         [[rejects]]\nmatch = \"*\"\nquery = \"SELECT Line, Instrument, Quantity, Reason FROM RejectedRows WHERE Execution_ID = {{run}} AND File_Name = {{file}}\"\n\n\
         [[runbook]]\nmatch = \"EDW - *\"\nurl = \"https://wiki.example.com/runbooks/{{name}}\"\n\n\
         [[retrigger]]\nmatch = \"*\"\ncommand = [{}, \"{LOAD_COMMAND}\", {}, \"{{id}}\"]\n\n\
         [[alert]]\nmatch = \"EDW - *\"\nescalate_after = \"30m\"\nescalate_to = [\"lead@example.com\"]\n\n\
         [mail]\nurl = \"file:mail\"\nfrom = \"etltop@example.com\"\nfallback_to = [\"dba@example.com\"]\n",
        format_path(executable_path),
        format_path(directory),
    )
}

/// Declares the chain from Stage orders to Sales mart, which is due three to four hours after `clock.now`.
fn build_chain_toml(clock: Clock) -> String {
    let due_hour = clock.zone.to_local_time(clock.now + TimeDelta::hours(4)).hour();
    format!(
        "\n[[dependency]]\nmatch = \"Order facts\"\nupstream = \"Stage orders\"\n\n\
         [[dependency]]\nmatch = \"Sales mart\"\nupstream = [\"Order facts\", \"Customer dimension\"]\n\n\
         [[sla]]\nmatch = \"Sales mart\"\ndue = \"0 {due_hour} * * *\"\n"
    )
}

/// Runs one successful load of `loader_id` in a few seconds. This is the demo's retrigger command.
pub fn run_demo_load(directory: &Path, loader_id: usize) -> Result<String> {
    let connection =
        Connection::open_with_flags(directory.join(DATABASE_FILE_NAME), OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    let clock = Clock { now: Utc::now(), zone: Zone::System };
    let job = DemoJob::new(loader_id.saturating_sub(1), clock);
    // Run ids above 9,000 do not collide with those of scheduled runs.
    let max_run_id: Option<i32> =
        connection.query_row("SELECT MAX(Runid) FROM admin_run WHERE Process = ?", [&job.name], |row| row.get(0))?;
    let run_id = if job.has_fixed_run_id { job.get_run_id(0) } else { max_run_id.unwrap_or(0).max(9_000) + 1 };
    let run_plan = build_run_plan(&job, fastrand::i32(1_000..), clock.now, DemoScenario::Healthy);
    let run_plan = compress_run_plan(run_plan, clock.now);
    let step_count = run_plan.steps.len();
    let mut run_writer = RunWriter::new(&job, run_id, run_plan);
    while !run_writer.write_events_until(&connection, clock.zone, Utc::now())? {
        thread::sleep(TICK_INTERVAL / 5);
    }
    Ok(format!("{}: loaded in {step_count} steps", job.name))
}
