//! Breaks loads and alert channels at random. Every critical problem must reach a recipient or the fallback, no recipient
//! may get a flood, and the pager's alerts must end with their problems.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use etltop::actions::{AckAction, ActionRequest, MaintenanceAction, MuteAction};
use etltop::assess::Assessment;
use etltop::domain::{Severity, SubjectRef};
use fastrand::Rng;

use super::observers::Observers;
use super::seeds::list_seeds;
use super::warehouse::{RunMode, SERVER_TOML, Warehouse};
use crate::support::{HOUR, MAIL_CONFIG, MINUTE, MockHttpServer, MockSmtpServer};

const ROUND_COUNT: usize = 6;
/// The minutes between the cycles of a round. The last cycles follow every deferral and retry delay.
const CYCLE_GAPS: [i64; 5] = [1, 1, 6, 11, 6];
/// A round has one change to the loads, and may deliver a backlog. More messages to one recipient are a flood.
const MAX_MESSAGES_PER_ROUND: usize = 7;
const OWNERS: [&str; 5] = ["ana@example.com", "gone@example.com", "later@example.com", "ask Bob", ""];
const RULES: &str = "[[alert]]\nmatch = 'Load1'\nto = 'pager'\nowners = false\n\
    [[alert]]\nmatch = 'Load5'\nto = 'chat'\nowners = false\n\
    [[alert]]\nescalate_after = '15m'\nescalate_to = ['pager', 'lead@example.com']\n";

struct ChannelSimulation {
    random_generator: Rng,
    warehouse: Warehouse,
    observers: Observers,
    smtp_server: Arc<MockSmtpServer>,
    pager: Arc<MockHttpServer>,
    chat: Arc<MockHttpServer>,
    /// The loads that a message has named since they last had no critical problem.
    alerted_names: BTreeSet<String>,
    flapping_names: BTreeSet<String>,
    open_pager_keys: BTreeSet<String>,
    message_counts: BTreeMap<String, usize>,
    event_log: Vec<String>,
}

#[test]
fn critical_problems_reach_someone_without_a_flood() {
    for seed in list_seeds(3) {
        ChannelSimulation::new(seed).run_rounds();
    }
}

impl Drop for ChannelSimulation {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.event_log.join("\n"));
        }
    }
}

fn list_critical_names(assessment: &Assessment) -> BTreeSet<String> {
    let problems = assessment.problems.iter().filter(|problem| problem.severity == Severity::Critical);
    problems.filter(|problem| !problem.is_suppressed()).map(|problem| problem.subject.clone()).collect()
}

impl ChannelSimulation {
    fn new(seed: u64) -> Self {
        let (mut warehouse, mut random_generator) = (Warehouse::new(), Rng::with_seed(seed));
        let (smtp_server, smtp_address) = MockSmtpServer::start_server();
        let [(pager, pager_url), (chat, chat_url)] = [(); 2].map(|()| MockHttpServer::start_server());
        let sections = format!(
            "{}{RULES}[[webhook]]\nname = 'pager'\nkind = 'pagerduty'\nurl = '{pager_url}/pager'\nrouting_key = 'K3Y'\n\
             [[webhook]]\nname = 'chat'\nkind = 'slack'\nurl = '{chat_url}/chat'\n",
            MAIL_CONFIG.replace("file:../mail", &format!("smtp://{smtp_address}"))
        );
        warehouse.database.write_config(SERVER_TOML, &sections);
        let mut event_log = vec![format!("seed {seed}")];
        for load in &warehouse.loads {
            let owners = random_generator.choice(OWNERS).unwrap();
            warehouse.database.set_owners(&load.name, owners);
            event_log.push(format!("{} is owned by `{owners}`", load.name));
        }
        let (observers, alerted_names, open_pager_keys) =
            (Observers::new(&warehouse.database), BTreeSet::new(), BTreeSet::new());
        Self {
            random_generator,
            warehouse,
            observers,
            smtp_server,
            pager,
            chat,
            alerted_names,
            flapping_names: BTreeSet::new(),
            open_pager_keys,
            message_counts: BTreeMap::new(),
            event_log,
        }
    }

    fn run_rounds(&mut self) {
        for _ in 0..ROUND_COUNT {
            for _ in 0..self.random_generator.usize(1..4) {
                let load = &mut self.warehouse.loads[self.random_generator.usize(1..6)];
                let run_modes = load.list_run_modes().iter().chain(&[RunMode::Success; 2]);
                load.run_mode = self.random_generator.choice(Vec::from_iter(run_modes.copied())).unwrap();
                self.event_log.push(format!("{} now has the mode {:?}", load.name, load.run_mode));
            }
            let smtp_code = self.random_generator.choice([0, 0, 0, 421, 550]).unwrap();
            let [pager_code, chat_code] =
                [(); 2].map(|()| self.random_generator.choice([0, 0, 0, 200, 400, 404, 429, 500]).unwrap());
            let hour_count = self.random_generator.usize(1..4);
            self.run_round(hour_count, [smtp_code, pager_code, chat_code], true);
        }
        self.event_log.push("every channel is repaired".into());
        self.run_round(2, [0; 3], false);
        self.warehouse.loads.iter_mut().for_each(|load| load.run_mode = RunMode::Success);
        // The recovery of a flapping problem waits for up to 12 hours.
        for hour_count in [1, 13] {
            self.run_round(hour_count, [0; 3], false);
        }
        assert_eq!(self.open_pager_keys, BTreeSet::new(), "pager alerts that were never resolved");
    }

    /// Runs the loads for `hour_count` hours, and then cycles in which the relay, the pager and the chat fail with
    /// `error_codes`.
    fn run_round(
        &mut self,
        hour_count: usize,
        error_codes @ [smtp_code, pager_code, chat_code]: [u16; 3],
        has_operator: bool,
    ) {
        self.event_log.push(format!("error codes {error_codes:?}"));
        self.smtp_server.error_code.store(smtp_code, SeqCst);
        self.pager.error_status_code.store(pager_code, SeqCst);
        self.chat.error_status_code.store(chat_code, SeqCst);
        self.warehouse.run_loads(hour_count);
        self.message_counts.clear();
        let first_assessment = self.run_cycle(0);
        if has_operator {
            self.apply_operator_action(&first_assessment);
        }
        let mut critical_names = list_critical_names(&first_assessment);
        for gap_minutes in CYCLE_GAPS {
            critical_names = &critical_names & &list_critical_names(&self.run_cycle(gap_minutes));
        }
        // An event that the pager rejects as invalid is not retried, and is reported as undelivered instead.
        self.open_pager_keys.retain(|_| pager_code != 400);
        if smtp_code == 0 {
            assert!(critical_names.is_subset(&self.alerted_names), "nobody was told of one of {critical_names:?}");
        }
        assert!(
            self.message_counts.values().all(|count| *count <= MAX_MESSAGES_PER_ROUND),
            "a flood: {:?}",
            self.message_counts
        );
    }

    fn apply_operator_action(&mut self, assessment: &Assessment) {
        let loader = &self.random_generator.choice(&assessment.loaders).unwrap().loader;
        let (subject_ref, request): (_, ActionRequest) = match self.random_generator.u8(..6) {
            0 => (SubjectRef::Loader(loader.id), AckAction::default().into()),
            1 => (SubjectRef::Loader(loader.id), MuteAction { period: vec!["100m".into()] }.into()),
            2 => (assessment.get_server_ref(), MaintenanceAction { period: vec!["100m".into()] }.into()),
            _ => return,
        };
        self.event_log.push(format!("{} {}", request.get_kind(), assessment.get_subject_name(subject_ref)));
        self.observers.execute_action(assessment, subject_ref, &request);
    }

    fn run_cycle(&mut self, gap_minutes: i64) -> Arc<Assessment> {
        self.warehouse.now += gap_minutes * MINUTE;
        self.observers.set_server_clock(self.warehouse.now);
        let assessment = self.observers.run_watch_cycle(false);
        let mut messages = Vec::from_iter(
            self.smtp_server
                .take_mails()
                .into_iter()
                .map(|mail| (mail.recipients.concat(), mail.subject, mail.text_body)),
        );
        for payload in self.chat.take_json_bodies("/chat") {
            messages.push(("chat".into(), payload["text"].to_string(), payload.to_string()));
        }
        for event in self.pager.take_json_bodies("/pager") {
            let dedup_key = event["dedup_key"].to_string();
            self.event_log
                .push(format!("  pager: {} {dedup_key} {}", event["event_action"], event["payload"]["summary"]));
            if event["event_action"] == "trigger" {
                // A pager has an alert for each problem, so only repetitions of one alert are a flood.
                messages.push((dedup_key.clone(), event["payload"]["summary"].to_string(), event.to_string()));
                self.open_pager_keys.insert(dedup_key);
            } else if event["event_action"] == "resolve" {
                self.open_pager_keys.remove(&dedup_key);
            }
        }
        for (recipient, title, text) in messages {
            self.event_log.push(format!(
                "  {}:{:02} to {recipient}: {title}",
                self.warehouse.now / HOUR,
                self.warehouse.now % HOUR / MINUTE
            ));
            *self.message_counts.entry(recipient).or_default() += 1;
            let load_names = self.warehouse.loads.iter().map(|load| load.name.clone());
            let named_loads = Vec::from_iter(load_names.filter(|name| title.contains(name) || text.contains(name)));
            self.flapping_names.extend(named_loads.iter().filter(|_| text.contains("keeps recurring")).cloned());
            self.alerted_names.extend(named_loads);
        }
        let has_problem = |name: &String| assessment.problems.iter().any(|problem| problem.subject == *name);
        // The recipients of a flapping problem are told neither of its recovery nor of its next opening.
        let is_flapping = |name: &String| self.flapping_names.contains(name);
        self.alerted_names.retain(|name| has_problem(name) || is_flapping(name));
        assessment
    }
}
