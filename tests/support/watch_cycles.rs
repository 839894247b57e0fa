//! Runs watcher cycles at times that the test specifies.

use std::sync::atomic::AtomicBool;

use chrono::TimeDelta;
use etltop::alert::AlertWatcher;

use super::received_mail::{ReceivedMail, summarize_mails, take_mails};
use super::test_database::{DAY, TestDatabase};
use super::tui_harness::build_test_connector;

pub const MAIL_CONFIG: &str =
    "[mail]\nurl = 'file:../mail'\nfrom = 'etltop@example.com'\nfallback_to = ['dba@example.com']\n";

impl TestDatabase {
    /// Runs one cycle of a new watcher, `offset_seconds` after the database's creation. Returns its warnings.
    pub fn run_cycle_at(&self, offset_seconds: i64) -> Vec<String> {
        let (settings, now, stop_flag) =
            (self.load_settings(), self.clock.now + TimeDelta::seconds(offset_seconds), AtomicBool::new(false));
        AlertWatcher::new(&settings, &build_test_connector(&settings, move || now, None), false, &stop_flag, &|_| {})
            .run_cycle()
            .unwrap()
            .unwrap()
            .warnings
    }

    pub fn take_mails(&self) -> Vec<ReceivedMail> {
        take_mails(&self.get_path("mail"))
    }

    /// Runs one cycle at `offset_seconds`, and returns the recipients and subject of each mail sent.
    pub fn send_alerts_at(&self, offset_seconds: i64) -> Vec<String> {
        self.run_cycle_at(offset_seconds);
        summarize_mails(&self.take_mails())
    }

    pub fn set_last_load(&mut self, loader_name: &str, age_seconds: i64) {
        self.run_query(
            "UPDATE dbo.tb_Loaders SET LastLoad = @P1 WHERE LoaderName = @P2",
            vec![self.get_time_ago(age_seconds), loader_name.into()],
        );
    }

    pub fn set_owners(&mut self, loader_name: &str, owners: &str) {
        self.run_query(
            "UPDATE dbo.tb_Loaders SET LoaderAlert = @P1 WHERE LoaderName = @P2",
            vec![owners.into(), loader_name.into()],
        );
    }

    /// Inserts `loader_count` overdue loaders, assigned round-robin to the owners ana, bo and cy.
    pub fn insert_overdue_loaders(&mut self, loader_count: i64) {
        for loader_id in 0..loader_count {
            self.insert_loader(loader_id, &format!("Feed {loader_id:03}"), 30 * DAY, 7);
        }
        self.run_sql(
            "UPDATE dbo.tb_Loaders SET LoaderAlert = CASE LoaderID % 3 WHEN 0 THEN ' ana@example.com ;' \
             WHEN 1 THEN 'Bo B <BO@example.com>' ELSE 'cy@example.com, ask Bob' END",
        );
    }
}
