//! Tells the fallback that a server is not watched, without the state file or the outbox.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use crate::alert::channels::{ChannelSender, build_webhook_body};
use crate::alert::routing::list_server_webhooks;
use crate::assess::Assessment;
use crate::config::Settings;
use crate::domain::{Id, generate_unique_id};
use crate::platform::{self, WriteMode};
use crate::present::MessageDocument;
use crate::store::LOCK_DIRECTORY;

/// The minimum intervals before a notice with other problems, and before the same notice.
const UPDATE_INTERVAL: Duration = Duration::from_mins(15);
const REPEAT_INTERVAL: Duration = Duration::from_hours(24);

/// Remembers the last notice in memory, and for other processes as the name and time of an empty file, which needs no
/// free disk block.
#[derive(Default)]
pub struct FailureNotifier {
    last_notice: Option<(String, SystemTime)>,
}

fn get_marker_prefix(settings: &Settings) -> String {
    format!("notice-{}-", Id::from_bytes(&settings.name).with_bytes(settings.address.get_identity()))
}

fn list_markers(settings: &Settings) -> Vec<PathBuf> {
    let (entries, prefix) = (
        settings.state_directory.join(LOCK_DIRECTORY).read_dir().into_iter().flatten().flatten(),
        get_marker_prefix(settings),
    );
    entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(&prefix)).map(|entry| entry.path()).collect()
}

impl FailureNotifier {
    /// Forgets the last notice, so that the next failure is reported at once.
    pub fn clear_notice(&mut self, settings: &Settings) {
        self.last_notice = None;
        for path in list_markers(settings) {
            _ = std::fs::remove_file(path);
        }
    }

    /// Sends a notice of `cause`, unless one was sent recently or the server is in maintenance:
    /// to the fallback recipients, or else to the first webhook
    /// that accepts it. Returns a line for the log.
    pub fn send_notice(&mut self, assessment: &Assessment, cause: &str, sender: &ChannelSender) -> Option<String> {
        if assessment.find_active_maintenance().is_some() {
            return None;
        }
        let settings = &*assessment.settings;
        let problems =
            assessment.problems.iter().filter(|problem| problem.is_sent_by_default() && !problem.is_suppressed());
        let problems = Vec::from_iter(problems.map(|problem| &**problem));
        let problems_id = problems.iter().fold(Id::default(), |id, problem| id.with_id(problem.id));
        let marker_name = format!("{}{problems_id}", get_marker_prefix(settings));
        let read_marker = |path: PathBuf| {
            Some((path.file_name()?.to_string_lossy().into_owned(), path.metadata().ok()?.modified().ok()?))
        };
        let mut earlier_notices =
            list_markers(settings).into_iter().filter_map(read_marker).chain(self.last_notice.clone());
        if earlier_notices.any(|(name, sent_at)| {
            sent_at.elapsed().is_ok_and(|age| age < if name == marker_name { REPEAT_INTERVAL } else { UPDATE_INTERVAL })
        }) {
            return None;
        }
        let (document, message_id) =
            (MessageDocument::build_watch_failure_notice(assessment, cause, &problems), generate_unique_id());
        let mut attempts = vec![(settings.get_fallback_recipients(), document.to_mail_body())];
        for webhook in list_server_webhooks(settings) {
            let Some(kind) = settings.find_webhook(webhook).map(|webhook| webhook.kind) else { continue };
            let payload_id = if settings.is_pager(webhook) { get_marker_prefix(settings) } else { message_id.clone() };
            attempts.push((
                std::slice::from_ref(webhook),
                build_webhook_body(kind, &payload_id, &document, &[], assessment),
            ));
        }
        attempts.retain(|(recipients, _)| !recipients.is_empty());
        let (recipients, _) =
            attempts.iter().find(|(recipients, body)| sender.send_message(&message_id, recipients, body).is_ok())?;
        self.clear_notice(settings);
        _ = platform::open_private_file(
            settings.state_directory.join(LOCK_DIRECTORY).join(&marker_name),
            WriteMode::CreateNew,
        );
        self.last_notice = Some((marker_name, SystemTime::now()));
        Some(format!("sent to {}: {}", recipients[0], document.title))
    }
}
