//! The journal entry of an action, with its kind, outcome and payload.

use serde::{Deserialize, Serialize};
use strum::{EnumIter, EnumString, IntoStaticStr};

use super::maintenance::MaintenanceWindow;
use super::mute::Mute;
use super::problem_kind::ProblemKind;
use crate::domain::load::{IntervalUnit, LoaderKey};
use crate::domain::value::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, EnumIter, EnumString, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum ActionKind {
    SetInterval,
    Undo,
    SetOwners,
    AddLoader,
    Retrigger,
    CatchUp,
    /// The entry that lists the loads of a batch. Each load has a `Retrigger` entry too.
    Batch,
    CancelBatch,
    Stop,
    Alert,
    Report,
    Handover,
    Mute,
    Unmute,
    Ack,
    Note,
    Maintenance,
}

/// The result of an action, ordered from most to least severe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum ActionOutcome {
    Failed,
    Unknown,
    Refused,
    /// The load finished, but LastLoad or the watermark did not advance.
    NoNewData,
    /// The batch was cancelled before this action started.
    Cancelled,
    /// A load that this one depends on did not load.
    Skipped,
    /// A running batch has yet to start this load.
    Queued,
    Requested,
    Running,
    /// The load was started, but this login cannot query its result.
    Accepted,
    Loaded,
    Done,
}

impl ActionOutcome {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Queued | Self::Requested | Self::Running)
    }

    /// Returns true if nothing was started or modified.
    pub fn is_not_started(self) -> bool {
        matches!(self, Self::Refused | Self::Cancelled | Self::Skipped | Self::Queued)
    }

    pub fn is_unsuccessful(self) -> bool {
        self <= Self::NoNewData
    }
}

/// The machine-readable data of a journal entry. Mutes, acknowledgements, remembered jobs and max interval
/// history are all derived from the journal, so it is the only data to store and share.
/// It is stored as JSON: variants and fields may be added, but serialized names must not change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JournalPayload {
    #[serde(rename = "maximum")]
    MaxInterval {
        #[serde(rename = "loader")]
        loader_key: LoaderKey,
        owners: String,
        #[serde(rename = "from")]
        old_value: Option<i64>,
        #[serde(rename = "to")]
        new_value: Option<i64>,
        /// The units of `old_value` and `new_value`, for a virtual loader.
        #[serde(default, skip_serializing_if = "Option::is_none", rename = "kept_in")]
        virtual_interval_units: Option<[IntervalUnit; 2]>,
    },
    /// The owners of a virtual loader.
    Owners(String),
    Note(String),
    /// The Agent job that the operator selected, and whether it becomes the default job of the load.
    Job {
        name: String,
        #[serde(rename = "remembered")]
        is_remembered: bool,
    },
    Batch(Box<BatchRecord>),
    /// The ID of the batch.
    CancelBatch(String),
    Mute(Mute),
    Unmute,
    /// It replaces the previous window.
    Maintenance {
        window: MaintenanceWindow,
        /// It also ends the recurring window that is active.
        is_end: bool,
    },
    /// The kind and fingerprint of each acknowledged problem.
    Ack(Vec<(ProblemKind, String)>),
    /// The recipients of a mail, and the loaders and processes that it concerns.
    Mail {
        #[serde(rename = "to")]
        recipients: String,
        subjects: Vec<String>,
    },
}

/// The plan of a batch of retriggers. The entry of the load at index `n` has the ID `<batch ID>-<n>`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BatchRecord {
    pub concurrency: usize,
    /// For a resumed batch, the time of the original one. A load that ends after it is not repeated.
    pub confirmed_at: Time,
    /// In dependency order.
    pub loads: Vec<BatchLoad>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BatchLoad {
    pub name: String,
    /// The ID column of the loader table, which tells equal names apart.
    pub row_id: Option<String>,
    /// The Agent job and step that the operator selected.
    pub job: Option<String>,
    pub step: Option<String>,
}

pub fn format_load_entry_id(batch_id: &str, load_index: usize) -> String {
    format!("{batch_id}-{load_index}")
}

/// An action in the journal. It is inserted before the action runs and updated afterwards.
#[derive(Clone, Debug, PartialEq)]
pub struct JournalEntry {
    pub id: String,
    /// From the database clock, which all operators share.
    pub created_at: Time,
    pub user: String,
    pub host: String,
    pub server_name: String,
    pub action: ActionKind,
    pub subject: String,
    pub description: String,
    pub reason: Option<String>,
    pub old_value: Option<String>,
    /// For a package, the execution ID; for a partially rejected mail, the addresses that accepted it.
    pub new_value: Option<String>,
    pub outcome: ActionOutcome,
    pub detail: String,
    /// The mail that was sent, or the end of a command's output.
    pub output: Option<String>,
    pub payload: Option<JournalPayload>,
}

impl JournalEntry {
    /// Returns the ID of the batch that this entry is, or is a load of.
    pub fn get_batch_id(&self) -> Option<&str> {
        if self.action == ActionKind::Batch { Some(&self.id) } else { Some(self.id.split_once('-')?.0) }
    }

    /// Returns the ID of the lock that a live process holds while this entry is unfinished.
    pub fn get_lock_id(&self) -> &str {
        self.get_batch_id().filter(|_| self.outcome == ActionOutcome::Queued).unwrap_or(&self.id)
    }

    /// Returns `subject` and, for a digest mail, each loader or process in it.
    pub fn list_subjects(&self) -> Vec<String> {
        let mailed_subjects =
            if let Some(JournalPayload::Mail { subjects, .. }) = &self.payload { &subjects[..] } else { &[] };
        [&self.subject].into_iter().chain(mailed_subjects).cloned().collect()
    }

    /// Returns the loader's owners at the time of the entry, if it is an applied max interval change.
    pub fn get_interval_change_owners(&self) -> Option<&str> {
        match &self.payload {
            Some(JournalPayload::MaxInterval { owners, .. })
                if self.outcome == ActionOutcome::Done && self.action != ActionKind::AddLoader =>
            {
                Some(owners)
            }
            _ => None,
        }
    }
}
