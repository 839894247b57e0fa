//! A step, and the states that steps and runs share.

use chrono::{NaiveDateTime, TimeDelta};
use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr, VariantNames};

use super::row_counts::RowCounts;
use crate::domain::value::{Id, InternedString, Time};

/// A name with this many consecutive digits contains a date or a sequence number.
const MIN_VARIABLE_DIGIT_COUNT: usize = 4;

/// The state of a run or a step, ordered from most to least severe.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, EnumString, IntoStaticStr, VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RunState {
    Failed,
    SuspectedDead,
    /// Finished without steps that its process always runs.
    Incomplete,
    Running,
    Cancelled,
    Rejects,
    Unknown,
    /// Finished, in a table that records no outcome.
    Ended,
    Succeeded,
}

impl RunState {
    /// Returns true if data was loaded, with or without rejected rows.
    pub fn has_loaded(self) -> bool {
        self.is_successful() || self == Self::Rejects
    }

    pub fn is_successful(self) -> bool {
        matches!(self, Self::Ended | Self::Succeeded)
    }
}

/// One audit row: a step of a process, or a file of a package.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub name: InternedString,
    pub object: Option<InternedString>,
    /// Offset of the stored start time from UTC; [`Step::MISSING_START_OFFSET`] if the row has no start time.
    pub utc_offset_seconds: i32,
    pub started_at: Time,
    pub logged_end_time: Option<Time>,
    pub logged_counts: RowCounts,
    pub logged_state: RunState,
    /// The state derived from this row and the other rows of the run. `Running` only means that the row is open.
    pub state: RunState,
    /// A later attempt replaced this step.
    pub is_retried: bool,
}

impl Step {
    pub const MISSING_START_OFFSET: i32 = i32::MIN;
    /// The step name of the row that represents the entire run, in tables that have such a row.
    pub const RUN_LEVEL_NAME: &str = "(whole run)";

    pub fn is_run_level(&self) -> bool {
        &*self.name == Self::RUN_LEVEL_NAME
    }

    /// Returns true if a later attempt closed this row, so its end time and counts belong to that attempt.
    fn is_overwritten(&self) -> bool {
        self.is_retried && self.state == RunState::SuspectedDead
    }

    /// Returns the start time as stored in the table, which is the key for rereading the row.
    pub fn get_raw_timestamp(&self) -> NaiveDateTime {
        if self.utc_offset_seconds == Self::MISSING_START_OFFSET {
            NaiveDateTime::MIN
        } else {
            self.started_at.naive_utc() + TimeDelta::seconds(self.utc_offset_seconds.into())
        }
    }

    pub fn is_open(&self) -> bool {
        self.logged_state == RunState::Running
    }

    pub fn get_end_time(&self) -> Option<Time> {
        self.logged_end_time.filter(|_| !self.is_overwritten())
    }

    /// Returns the last time at which the step is known to have been active.
    pub fn get_last_activity_time(&self) -> Time {
        self.get_end_time().unwrap_or(self.started_at).max(self.started_at)
    }

    pub fn get_duration(&self) -> Option<TimeDelta> {
        self.get_end_time().filter(|end_time| *end_time >= self.started_at).map(|end_time| end_time - self.started_at)
    }

    /// Returns the row counts. They are written when the step ends, so they are unknown for an open row.
    pub fn get_row_counts(&self) -> RowCounts {
        if self.is_open() || self.is_overwritten() { RowCounts::UNKNOWN } else { self.logged_counts }
    }

    /// Returns true if the step was logged as failed only because of another error in its execution.
    pub fn has_inherited_failure(&self) -> bool {
        self.logged_state == RunState::Failed && self.state != RunState::Failed
    }

    /// Returns `name` without digits, which in a file name are usually a date.
    pub fn get_name_stem(&self) -> String {
        self.name.replace(|character: char| character.is_ascii_digit(), "")
    }

    pub fn has_same_target(&self, other: &Self) -> bool {
        self.name == other.name && self.object == other.object
    }
}

/// Returns an ID that is equal for the same step in different runs, even if `step_name` contains a date.
pub fn compute_step_id(step_name: &str) -> Id {
    let mut numbers = step_name.split(|character: char| !character.is_ascii_digit());
    if numbers.any(|number| number.len() >= MIN_VARIABLE_DIGIT_COUNT) {
        Id::from_name(&step_name.replace(|character: char| character.is_ascii_digit(), ""))
    } else {
        Id::from_name(step_name)
    }
}
