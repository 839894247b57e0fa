//! A run and its logged errors.

use std::sync::Arc;

use chrono::NaiveDateTime;

use super::row_counts::RowCounts;
use super::step::RunState;
use super::steps::Steps;
use crate::domain::value::{
    Id, InternedString, LazyCache, Time, is_generic_message, is_secondary_error, list_error_numbers, mask_message,
};

#[derive(Clone, Debug, PartialEq)]
pub struct LoggedError {
    pub id: Id,
    pub run_key: Option<InternedString>,
    pub raw_timestamp: NaiveDateTime,
    pub logged_at: Option<Time>,
    pub source: Option<InternedString>,
    pub file: Option<InternedString>,
    pub message: Option<InternedString>,
    pub code: Option<InternedString>,
    pub kind: Option<InternedString>,
    pub signature_cache: LazyCache,
}

impl LoggedError {
    pub fn get_masked_message(&self) -> String {
        // Without a message, only `code` distinguishes one error from another.
        self.message.as_deref().map_or_else(|| self.format_summary(), mask_message)
    }

    /// Returns an ID that is equal for all occurrences of the same error.
    pub fn get_signature(&self) -> Id {
        self.signature_cache.get_or_compute(|| Id::from_bytes(self.get_masked_message())).copied().unwrap_or_default()
    }

    /// Returns an ID that, unlike the signature, differs between errors that differ only in their error numbers.
    pub fn compute_cause_id(&self) -> Id {
        let error_numbers = list_error_numbers(self.message.as_deref().unwrap_or_default());
        error_numbers
            .iter()
            .fold(self.get_signature().with_bytes(self.code.as_deref().unwrap_or_default()), Id::with_bytes)
    }

    /// Returns true if the error only reports that another error occurred.
    pub fn is_secondary_error(&self) -> bool {
        is_secondary_error(self.message.as_deref().unwrap_or_default(), self.code.as_deref().unwrap_or_default())
    }

    /// Returns true if unrelated failures could have logged the same error.
    pub fn is_generic_error(&self) -> bool {
        self.is_secondary_error() || is_generic_message(&self.get_masked_message())
    }

    /// Returns `message` or, if there is none, a placeholder that includes `code`.
    pub fn format_summary(&self) -> String {
        match (&self.message, &self.code) {
            (Some(message), _) => message.to_string(),
            (None, Some(code)) => format!("error {code} (no message)"),
            (None, None) => "(no message)".into(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    pub id: Id,
    /// The run ID in the site's log table.
    pub key: Option<InternedString>,
    /// `key` does not identify the run uniquely, so its boundaries were inferred from its steps.
    pub is_inferred: bool,
    pub started_at: Time,
    pub last_activity_at: Time,
    /// Sorted by start time, then end time. Empty if the run failed before it logged a step.
    pub steps: Steps,
    /// Oldest first, with secondary errors last. Each is paired with the index of its step.
    pub errors: Box<[(Option<usize>, Arc<LoggedError>)]>,
    /// The most severe state among the finished steps.
    pub outcome: RunState,
    /// At least one step is open and was not replaced by a later attempt.
    pub is_open: bool,
}

impl Run {
    /// Returns true if the run has finished and loaded its rows. It may still be incomplete, which depends on the
    /// other runs of its process.
    pub fn has_loaded(&self) -> bool {
        !self.is_open && self.outcome.has_loaded()
    }

    /// Returns true if the run has finished with no failure and no rejected rows.
    pub fn is_successful(&self) -> bool {
        !self.is_open && self.outcome.is_successful()
    }

    pub fn get_row_counts(&self) -> RowCounts {
        self.steps.get_row_counts()
    }

    pub fn list_step_errors(&self, step_index: Option<usize>) -> impl Iterator<Item = &Arc<LoggedError>> {
        self.errors.iter().filter(move |(error_step_index, _)| *error_step_index == step_index).map(|(_, error)| error)
    }
}
