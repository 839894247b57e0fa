//! Applies random events to the warehouse, and checks the invariants after each.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use etltop::actions::{AckAction, ActionRequest, MuteAction, SetIntervalAction, build_action_request};
use etltop::assess::{Assessment, HealthStatus};
use etltop::config::KeyCommand;
use etltop::domain::{ProblemKind, Resolution, Severity, SubjectRef};
use fastrand::Rng;

use super::observers::Observers;
use super::seeds::list_seeds;
use super::warehouse::{INITIAL_MAX_HOURS, Load, LogFormat, RunMode, Warehouse};
use crate::support::{HOUR, MINUTE};

/// Every eighth seed runs the first number of rounds, and the others run the second.
const ROUND_COUNTS: [usize; 2] = [8, 2];

struct Simulation {
    random_generator: Rng,
    warehouse: Warehouse,
    observers: Observers,
    /// The time at which each open problem of a load was first reported, by key.
    opening_times: BTreeMap<String, i64>,
    /// The loads with a verified recovery that no mail has announced yet.
    recovered_load_names: BTreeSet<String>,
    event_log: Vec<String>,
}

#[test]
fn broken_loads_are_never_reported_as_healthy_or_recovered() {
    for seed in list_seeds(9) {
        Simulation::new(seed).run_rounds(ROUND_COUNTS[usize::from(seed % 8 != 0)]);
    }
}

fn compute_exit_code(assessment: &Assessment) -> u8 {
    HealthStatus::from_assessments(std::slice::from_ref(assessment)) as u8
}

fn list_problem_summaries(assessment: &Assessment) -> BTreeSet<(&str, ProblemKind, Severity, bool)> {
    let problems = assessment.problems.iter();
    problems
        .map(|problem| (problem.subject.as_str(), problem.kind, problem.severity, problem.is_suppressed()))
        .collect()
}

impl Drop for Simulation {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.event_log.join("\n"));
        }
        self.observers.close_console();
    }
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let warehouse = Warehouse::new();
        Self {
            random_generator: Rng::with_seed(seed),
            observers: Observers::new(&warehouse.database),
            warehouse,
            opening_times: BTreeMap::new(),
            recovered_load_names: BTreeSet::new(),
            event_log: vec![format!("seed {seed}")],
        }
    }

    fn log_event(&mut self, description: impl std::fmt::Display) {
        self.event_log.push(format!(
            "{}:{:02} {description}",
            self.warehouse.now / HOUR,
            self.warehouse.now % HOUR / MINUTE
        ));
    }

    fn choose_load_index(&mut self) -> usize {
        self.random_generator.usize(1..self.warehouse.loads.len())
    }

    fn run_rounds(&mut self, round_count: usize) {
        let assessment = self.observe_warehouse(0, false);
        assert_eq!(compute_exit_code(&assessment), 0);
        for load_index in [4, 5] {
            self.set_max_interval(&assessment, load_index, INITIAL_MAX_HOURS);
        }
        for _ in 0..round_count {
            self.change_run_modes();
            self.warehouse.run_loads(self.random_generator.usize(1..5));
            let assessment = self.observe_warehouse(0, false);
            self.apply_operator_action(&assessment);
            self.apply_fault();
        }
        self.log_event("every load is repaired");
        self.warehouse.loads.iter_mut().for_each(|load| load.run_mode = RunMode::Success);
        self.warehouse.run_loads(1);
        self.check_agreement(0, false);
    }

    fn change_run_modes(&mut self) {
        for _ in 0..self.random_generator.usize(..4) {
            let load_index = self.choose_load_index();
            let load = &mut self.warehouse.loads[load_index];
            let is_repair = load.run_mode != RunMode::Success && self.random_generator.u8(..3) > 0;
            load.run_mode = if is_repair {
                RunMode::Success
            } else {
                *self.random_generator.choice(load.list_run_modes()).unwrap()
            };
            let description = format!("{} now has the mode {:?}", load.name, load.run_mode);
            self.log_event(description);
        }
    }

    /// Executes `request` on each loader of the load at `load_index`, and on its problems that have no loader.
    fn execute_on_load(&mut self, assessment: &Assessment, load_index: usize, request: &ActionRequest) {
        let name = self.warehouse.loads[load_index].name.clone();
        self.log_event(format_args!("{} {name}", request.get_kind()));
        let loaders = assessment.loaders.iter().filter(|status| status.loader.name.starts_with(&name));
        let problems = assessment.problems.iter().filter(|problem| problem.subject.starts_with(&name));
        let other_refs = problems
            .map(|problem| problem.subject_ref)
            .filter(|subject_ref| assessment.find_loader(*subject_ref).is_none());
        for subject_ref in loaders.map(|status| SubjectRef::Loader(status.loader.id)).chain(other_refs) {
            self.observers.execute_action(assessment, subject_ref, request);
        }
    }

    fn set_max_interval(&mut self, assessment: &Assessment, load_index: usize, max_hours: i64) {
        let load = &mut self.warehouse.loads[load_index];
        // A renamed row of the loader table comes first, before the virtual loader of its process.
        let loader_status = assessment.loaders.iter().find(|status| status.loader.name.starts_with(&load.name));
        let Some(loader_status) = loader_status.filter(|_| !load.is_row_deleted) else { return };
        let request = SetIntervalAction { interval: format!("{max_hours}h") }.into();
        self.observers.execute_action(assessment, SubjectRef::Loader(loader_status.loader.id), &request);
        load.max_hours = max_hours;
        self.log_event(format_args!("set-interval {} {max_hours}h", loader_status.loader.name));
    }

    fn apply_operator_action(&mut self, assessment: &Assessment) {
        let (load_index, now) = (self.choose_load_index(), self.warehouse.now);
        match self.random_generator.u8(..8) {
            0..=2 => {
                self.execute_on_load(assessment, load_index, &AckAction::default().into());
                self.warehouse.loads[load_index].acknowledge_faults(now);
            }
            3 => {
                self.execute_on_load(assessment, load_index, &MuteAction { period: vec!["200m".into()] }.into());
                self.warehouse.loads[load_index].muted_until = now + 201 * MINUTE;
            }
            4 => {
                self.execute_on_load(assessment, load_index, &build_action_request(KeyCommand::Unmute).unwrap());
                self.warehouse.loads[load_index].muted_until = 0;
            }
            5 => {
                let max_hours = self.random_generator.i64(2..12);
                self.set_max_interval(assessment, load_index, max_hours);
            }
            _ => {}
        }
    }

    /// Applies one fault, and checks the observers. A temporary fault is then reverted.
    fn apply_fault(&mut self) {
        let (load_index, fault_index) = (self.choose_load_index(), self.random_generator.u8(..14));
        let log_format =
            *self.random_generator.choice(&[LogFormat::Steps, LogFormat::Files, LogFormat::AgentJob]).unwrap();
        self.warehouse.now += MINUTE;
        self.log_event(format_args!("fault {fault_index}, with Load{load_index} or {log_format:?}"));
        match fault_index {
            0 | 1 => self.warehouse.purge_log(log_format, 0),
            2 => self.warehouse.purge_log(log_format, 2 * HOUR),
            3 | 4 => self.warehouse.truncate_error_log(),
            5 | 6 => self.warehouse.rename_load(load_index),
            7 => self.warehouse.delete_loader_row(load_index),
            8 => {
                let table_name =
                    self.random_generator.choice(["tb_Loaders", "admin_run", "PackageLog", "sysjobhistory"]).unwrap();
                self.observe_sql_fault(
                    &format!("ALTER TABLE {table_name} RENAME TO moved"),
                    &format!("ALTER TABLE moved RENAME TO {table_name}"),
                );
            }
            9 => self.observe_sql_fault(
                "CREATE TABLE moved AS SELECT * FROM tb_Loaders; DELETE FROM tb_Loaders",
                "INSERT INTO tb_Loaders SELECT * FROM moved; DROP TABLE moved",
            ),
            10 => self.observe_sql_fault(
                "UPDATE tb_Loaders SET LastLoad = '2099' || substr(LastLoad, 5)",
                "UPDATE tb_Loaders SET LastLoad = '2027' || substr(LastLoad, 5)",
            ),
            11 => {
                self.observers.is_log_locked.store(true, SeqCst);
                self.observe_temporary_fault(0);
                self.observers.is_log_locked.store(false, SeqCst);
            }
            _ => {
                let clock_offset = self.random_generator.choice([-30 * HOUR, -3 * HOUR, 30 * HOUR]).unwrap();
                self.observe_temporary_fault(clock_offset);
            }
        }
        self.warehouse.now += MINUTE;
        self.check_agreement(0, false);
    }

    fn observe_sql_fault(&mut self, fault_sql: &str, repair_sql: &str) {
        fault_sql.split("; ").for_each(|sql| _ = self.warehouse.database.run_sql(sql));
        let was_console_open = self.observers.is_console_open();
        self.observe_temporary_fault(0);
        // A console discovers a table that was missing at its start only after a minute of wall time.
        if !was_console_open {
            self.observers.close_console();
        }
        repair_sql.split("; ").for_each(|sql| _ = self.warehouse.database.run_sql(sql));
    }

    fn observe_temporary_fault(&mut self, clock_offset: i64) {
        let assessment = self.check_agreement(clock_offset, true);
        assert_ne!(compute_exit_code(&assessment), 0, "a fault that prevents evaluation");
    }

    /// Runs one observer, so that the others know the warehouse only from the state file. Returns the assessment of
    /// `status` or `watch`, or of the console if it is open.
    fn observe_warehouse(&mut self, clock_offset: i64, has_fault: bool) -> Arc<Assessment> {
        self.observers.set_server_clock(self.warehouse.now + clock_offset);
        let observer_index = self.random_generator.u8(..4);
        let assessment = match observer_index {
            _ if self.observers.is_console_open() => self.observers.refresh_console(has_fault, |_| true),
            0 => self.observers.refresh_console(has_fault, |_| true),
            1 => self.observers.run_watch_cycle(true),
            _ => self.observers.run_status(),
        };
        if !has_fault {
            self.warehouse.record_observation();
        }
        self.check_assessment("first observer", &assessment, has_fault);
        assessment
    }

    /// Runs every observer, and checks that they agree. Half of the time, the console is then killed.
    fn check_agreement(&mut self, clock_offset: i64, has_fault: bool) -> Arc<Assessment> {
        self.observers.set_server_clock(self.warehouse.now + clock_offset);
        // The console's clock is not simulated between polls, so it must poll before the others write.
        if self.observers.is_console_open() {
            self.observers.refresh_console(has_fault, |_| true);
        }
        if !has_fault {
            self.warehouse.record_observation();
        }
        let (status_assessment, watch_assessment) = (self.observers.run_status(), self.observers.run_watch_cycle(true));
        // During a fault the console has rows that the others cannot read.
        let is_equivalent = |assessment: &Assessment| {
            compute_exit_code(assessment) == compute_exit_code(&status_assessment)
                && (has_fault || list_problem_summaries(assessment) == list_problem_summaries(&status_assessment))
        };
        let console_assessment = self.observers.refresh_console(has_fault, is_equivalent);
        for (observer_name, assessment) in
            [("status", &status_assessment), ("watch", &watch_assessment), ("console", &console_assessment)]
        {
            self.check_assessment(observer_name, assessment, has_fault);
            assert!(is_equivalent(assessment), "{observer_name} disagrees with status");
        }
        if self.random_generator.bool() {
            self.observers.close_console();
        }
        status_assessment
    }

    fn check_assessment(&mut self, observer_name: &str, assessment: &Assessment, has_fault: bool) {
        let (now, exit_code) = (self.warehouse.now, compute_exit_code(assessment));
        self.log_event(format_args!("  {observer_name}: exit {exit_code}, {:?}", list_problem_summaries(assessment)));
        for load in self.warehouse.loads.iter().filter(|_| !has_fault) {
            let mut problems = assessment.problems.iter().filter(|problem| problem.subject.starts_with(&load.name));
            let critical_problem =
                problems.find(|problem| problem.severity == Severity::Critical && !problem.is_suppressed());
            let is_reported = critical_problem.is_some();
            assert!(is_reported && exit_code == 2 || !load.needs_attention(now), "not reported: {load:?}");
            if let Some(problem) = critical_problem.filter(|_| load.is_healthy(now)) {
                panic!("false alarm: {load:?}, {problem:?}, {:?}", assessment.find_problem_record(&problem.key));
            }
        }
        let find_load =
            |subject: &str| self.warehouse.loads.iter().find(|load: &&Load| subject.starts_with(&load.name));
        let has_closed = |key: &String, _: &mut i64| assessment.find_resolution(key).is_some();
        for (key, opened_at) in self.opening_times.extract_if(.., has_closed) {
            let record = assessment.find_problem_record(&key).unwrap();
            if assessment.find_resolution(&key) == Some(Resolution::Recovered) {
                let load = find_load(&record.subject.name).unwrap();
                assert!(load.last_success_at > opened_at, "recovered with no success: {record:?}, {load:?}");
                self.recovered_load_names.insert(load.name.clone());
            }
        }
        for problem in assessment.problems.iter().filter(|problem| problem.kind != ProblemKind::InvalidData) {
            if find_load(&problem.subject).is_some() {
                // During a fault, a failure that a hidden row has already resolved may be reported again.
                let started_at =
                    problem.started_at.map_or(now, |time| (time - self.warehouse.database.clock.now).num_seconds());
                self.opening_times.entry(problem.key.clone()).or_insert(if has_fault {
                    started_at.min(now)
                } else {
                    now
                });
            }
        }
        for mail in self.warehouse.database.take_mails() {
            // In a digest, each item has a line that names its subject before its state.
            for line in mail.text_body.lines().filter_map(|line| Some(line.split_once("recovered")?.0)) {
                if let Some(load) = line.split_whitespace().find_map(find_load) {
                    assert!(self.recovered_load_names.contains(&load.name), "unexpected recovery:\n{}", mail.text_body);
                }
            }
        }
    }
}
