//! The demo's jobs: 22 with predefined scenarios, followed by generated healthy vendor feeds.

use chrono::TimeDelta;
use fastrand::Rng;

use crate::domain::{Clock, Time, floor_time};

pub const SCENARIO_COUNT: usize = 22;
const VENDORS: [&str; 20] = [
    "Alder", "Birch", "Corvan", "Dunmow", "Elmore", "Fenner", "Garnet", "Harlow", "Ivel", "Jasper", "Kirby", "Lark",
    "Milne", "Norby", "Oakes", "Penn", "Quarry", "Rowan", "Salter", "Thorne",
];
const FEED_NAMES: [&str; 13] = [
    "Prices",
    "FX rates",
    "Holdings",
    "Benchmarks",
    "Ratings",
    "Dividends",
    "Yields",
    "Trades",
    "Positions",
    "Fund flows",
    "Indices",
    "Calendars",
    "Securities",
];
const REGIONS: [&str; 5] = ["EU", "US", "UK", "APAC", "AMER"];
const TEAMS: [&str; 5] = ["market-data", "risk-ops", "fund-admin", "ref-data", "treasury"];

/// Percentage of feeds, period in hours, and max interval in days.
const SCHEDULE_DISTRIBUTION: [(u32, i64, i64); 6] =
    [(2, 1, 1), (42, 24, 2), (26, 168, 9), (20, 730, 35), (7, 2_190, 95), (3, 8_760, 370)];

/// The behavior of a job's latest run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DemoScenario {
    Healthy,
    Failure,
    RejectedRows,
    HungStep,
    ValidationFailure,
    /// The job has no further runs.
    Discontinued,
    NeverStarted,
    /// The run succeeds with zero rows.
    ZeroRows,
    /// One step has zero rows.
    EmptyStep,
    /// The run stops halfway, with no error and no open step.
    Incomplete,
    /// One step takes many times its typical duration.
    SlowStep,
    /// The last two intervals between runs are three months; the earlier intervals are one month.
    ScheduleDrift,
    LoginFailure,
    /// The start varies from day to day, by the same amount for every job with this scenario.
    VaryingStart,
}

#[derive(Clone, Copy)]
pub enum JobKind {
    /// A package that loads this number of files.
    Files(usize),
    /// A warehouse process: its entity names, and the duration in seconds of a step with weight 1.
    Steps(&'static [&'static str], f64),
}

#[derive(Clone)]
pub struct DemoJob {
    pub id: i64,
    pub name: String,
    pub target_table: String,
    pub owners: String,
    pub max_interval: Option<i64>,
    pub interval_change_count: Option<i64>,
    pub added_at: Time,
    pub period: TimeDelta,
    pub kind: JobKind,
    pub scenario: DemoScenario,
    pub has_fixed_run_id: bool,
    latest_start_time: Time,
}

impl DemoJob {
    pub fn new(job_index: usize, clock: Clock) -> Self {
        let mut rng = Rng::with_seed(job_index as u64);
        let random_percent = rng.u32(..100);
        let mut cumulative_percent = 0;
        let schedule = SCHEDULE_DISTRIBUTION.into_iter().find(|(percent, ..)| {
            cumulative_percent += percent;
            random_percent < cumulative_percent
        });
        let (_, period_hours, max_interval) = schedule.unwrap_or(SCHEDULE_DISTRIBUTION[1]);
        let (vendor_index, quotient) = (job_index % VENDORS.len(), job_index / VENDORS.len());
        let (feed_name, quotient) = (FEED_NAMES[quotient % FEED_NAMES.len()], quotient / FEED_NAMES.len());
        let (region, series_number) = (REGIONS[quotient % REGIONS.len()], quotient / REGIONS.len() + 1);
        let series_suffix = if series_number > 1 { format!(" {series_number}") } else { String::new() };
        let name = format!("{} {feed_name} {region}{series_suffix}", VENDORS[vendor_index]);
        let job = Self {
            id: job_index as i64 + 1,
            target_table: build_table_name(&name),
            owners: format!("{}@example.com", TEAMS[vendor_index % TEAMS.len()]),
            max_interval: Some(max_interval),
            interval_change_count: (rng.u32(..6) == 0).then(|| rng.i64(1..4)),
            added_at: clock.now - TimeDelta::days(rng.i64(1_500..3_000)),
            period: TimeDelta::hours(period_hours),
            kind: JobKind::Files(if rng.u32(..8) == 0 && period_hours > 1 { 3 } else { 1 }),
            scenario: DemoScenario::Healthy,
            has_fixed_run_id: false,
            latest_start_time: clock.now - TimeDelta::seconds(rng.i64(1..period_hours * 3_600)),
            name,
        };
        job.with_scenario(job_index, clock)
    }

    /// Applies the scenario definition at `job_index`, if there is one.
    fn with_scenario(self, job_index: usize, clock: Clock) -> Self {
        let Some((name, scenario, kind, period_minutes, elapsed_minutes, max_interval, owners)) =
            build_scenario_definitions(clock).get(job_index).copied()
        else {
            return self;
        };
        let latest_start_time = clock.now - TimeDelta::minutes(elapsed_minutes);
        Self {
            name: name.into(),
            target_table: build_table_name(name),
            owners: owners.into(),
            interval_change_count: name.starts_with("Northgate").then_some(4),
            added_at: if scenario == DemoScenario::NeverStarted { latest_start_time } else { self.added_at },
            period: TimeDelta::minutes(period_minutes),
            has_fixed_run_id: name.ends_with("Orders"),
            max_interval,
            kind,
            scenario,
            latest_start_time,
            ..self
        }
    }

    /// Returns the start time of run `run_number`, or `None` if it never starts. Run 0 is the latest run that
    /// started before the demo.
    pub fn get_start_time(&self, run_number: i32) -> Option<Time> {
        let is_scheduled = self.scenario != DemoScenario::NeverStarted
            && (run_number <= 0 || self.scenario != DemoScenario::Discontinued);
        let period_count = if self.scenario == DemoScenario::ScheduleDrift {
            run_number.max(-2) * 3 + (run_number + 2).min(0)
        } else {
            run_number
        };
        let has_offset = self.scenario == DemoScenario::VaryingStart && run_number != 0;
        let offset_minutes = if has_offset { Rng::with_seed(run_number as u64).i64(-30..30) } else { 0 };
        is_scheduled.then(|| self.latest_start_time + self.period * period_count + TimeDelta::minutes(offset_minutes))
    }

    pub fn get_run_id(&self, run_number: i32) -> i32 {
        if self.has_fixed_run_id { 1 } else { 412 + run_number }
    }
}

fn build_table_name(name: &str) -> String {
    format!("stg.{}", name.replace([' ', '-'], ""))
}

/// Name, scenario, job kind, period in minutes, minutes since the latest start, max interval, and owners.
type ScenarioDefinition = (&'static str, DemoScenario, JobKind, i64, i64, Option<i64>, &'static str);

fn build_scenario_definitions(clock: Clock) -> [ScenarioDefinition; SCENARIO_COUNT] {
    use DemoScenario::{
        Discontinued, EmptyStep, Failure, Healthy, HungStep, Incomplete, LoginFailure, NeverStarted, RejectedRows,
        ScheduleDrift, SlowStep, ValidationFailure, VaryingStart, ZeroRows,
    };
    use JobKind::{Files, Steps};
    const MINUTES_PER_DAY: i64 = 24 * 60;
    const DAILY_PERIOD: i64 = MINUTES_PER_DAY;
    const WEEKLY_PERIOD: i64 = 7 * MINUTES_PER_DAY;
    const MONTHLY_PERIOD: i64 = 30 * MINUTES_PER_DAY;
    const HRM_ENTITIES: &[&str] = &["employee", "org unit", "position", "absence", "salary"];
    const BI_OWNERS: &str = "bi-team@example.com";
    const FUND_OWNERS: &str = "fund-admin@example.com";
    const MARKET_OWNERS: &str = "market-data@example.com";
    const MARKET_AND_DBA_OWNERS: &str = "market-data@example.com; dba@example.com";
    const REFERENCE_OWNERS: &str = "ref-data@example.com";
    const RISK_OWNERS: &str = "risk-ops@example.com";
    const TREASURY_OWNERS: &str = "treasury@example.com";
    let local_time = clock.zone.to_local_time(clock.now);
    // Exceeds the 7-day max interval in elapsed time, but not in the calendar days that the site's query compares.
    let late_elapsed_minutes =
        7 * MINUTES_PER_DAY + (local_time - floor_time(local_time, TimeDelta::days(1))).num_minutes() / 2 + 2;
    [
        ("EDW - HRM", Healthy, Steps(HRM_ENTITIES, 9.0), DAILY_PERIOD, 14, Some(2), BI_OWNERS),
        ("Meridian Prices EU", Failure, Files(3), DAILY_PERIOD, 107, Some(2), MARKET_AND_DBA_OWNERS),
        (
            "Northgate Holdings UK",
            Discontinued,
            Files(1),
            MONTHLY_PERIOD,
            47 * MINUTES_PER_DAY + 200,
            Some(35),
            FUND_OWNERS,
        ),
        ("EDW - Finance", HungStep, Steps(&["account", "ledger"], 14.0), DAILY_PERIOD, 318, Some(2), BI_OWNERS),
        ("Kestrel Trades US", RejectedRows, Files(2), DAILY_PERIOD, 52, Some(2), RISK_OWNERS),
        ("Cobalt Ratings US", NeverStarted, Files(1), DAILY_PERIOD, 30 * MINUTES_PER_DAY, Some(7), REFERENCE_OWNERS),
        (
            "Halden Yields APAC",
            Discontinued,
            Files(1),
            DAILY_PERIOD,
            4 * MINUTES_PER_DAY + 310,
            Some(2),
            TREASURY_OWNERS,
        ),
        ("Juniper Indices EU", Discontinued, Files(1), WEEKLY_PERIOD, late_elapsed_minutes, Some(7), MARKET_OWNERS),
        ("EDW - Orders", Healthy, Steps(&["order"], 4.0), 5, 1, Some(1), BI_OWNERS),
        ("Wrenfield Dividends UK", ValidationFailure, Files(1), DAILY_PERIOD, 191, Some(2), REFERENCE_OWNERS),
        ("Vantry Fund flows EU", NeverStarted, Files(1), DAILY_PERIOD, MINUTES_PER_DAY, Some(7), FUND_OWNERS),
        ("Legacy cost centres", Discontinued, Files(1), MONTHLY_PERIOD, 212 * MINUTES_PER_DAY, None, ""),
        (
            "Ashgrove Ratings UK",
            ScheduleDrift,
            Files(1),
            MONTHLY_PERIOD,
            40 * MINUTES_PER_DAY + 100,
            Some(35),
            REFERENCE_OWNERS,
        ),
        ("Linden Trades EU", ZeroRows, Files(1), DAILY_PERIOD, 170, Some(2), RISK_OWNERS),
        ("EDW - Sales", SlowStep, Steps(&["customer", "invoice"], 8.0), DAILY_PERIOD, 240, Some(2), BI_OWNERS),
        ("EDW - Inventory", Incomplete, Steps(&["stock"], 11.0), DAILY_PERIOD, 133, Some(2), BI_OWNERS),
        ("EDW - Purchasing", EmptyStep, Steps(&["supplier", "contract"], 6.0), DAILY_PERIOD, 205, Some(2), BI_OWNERS),
        ("Stage orders", LoginFailure, Files(1), DAILY_PERIOD, 45, Some(2), MARKET_AND_DBA_OWNERS),
        ("Order facts", Healthy, Steps(&["order line"], 45.0), DAILY_PERIOD, 35, Some(2), BI_OWNERS),
        (
            "Sales mart",
            Healthy,
            Steps(&["sales"], 130.0),
            DAILY_PERIOD,
            MINUTES_PER_DAY - 50,
            Some(2),
            "finance-reports@example.com",
        ),
        ("Stage customers", VaryingStart, Files(1), DAILY_PERIOD, 84, Some(2), REFERENCE_OWNERS),
        ("Customer dimension", VaryingStart, Files(1), DAILY_PERIOD, 81, Some(2), BI_OWNERS),
    ]
}
