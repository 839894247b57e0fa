//! The result of sending one message.

use std::sync::{Arc, OnceLock};

use chrono::TimeDelta;

pub type PendingReply = Arc<OnceLock<Result<SendReceipt, DeliveryError>>>;

pub fn annotate_uncertain_delivery(error: DeliveryError) -> DeliveryError {
    if error.kind == DeliveryErrorKind::NoResponse {
        DeliveryError { cause: format!("{}; the message may have been delivered", error.cause), ..error }
    } else {
        error
    }
}

#[derive(Clone, Debug)]
pub enum SendReceipt {
    /// Sent, with a description of the server or file that accepted the message.
    Sent(String),
    /// The server rejected some of the recipients.
    PartiallySent { detail: String, accepted_recipients: Vec<String> },
    /// Queued in Database Mail with this `mailitem_id`.
    Queued(i64),
}

/// The scope of a delivery failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeliveryErrorKind {
    /// Every message on this channel would fail.
    ChannelFailure,
    /// The connection closed or timed out, possibly after the message was accepted.
    NoResponse,
    /// A transient failure for this recipient; retry later.
    Deferred,
    /// The server rejected this recipient or this message.
    Rejected,
    /// The server will never accept this message, so it is not retried.
    InvalidMessage,
}

#[derive(Clone, Debug)]
pub struct DeliveryError {
    pub kind: DeliveryErrorKind,
    pub cause: String,
    /// The retry delay that the server requested.
    pub retry_after: Option<TimeDelta>,
    /// `Some` if the relay has the whole message, and its reply is still awaited in the background.
    pub pending_reply: Option<PendingReply>,
}

impl DeliveryErrorKind {
    pub fn with_cause(self, cause: impl Into<String>) -> DeliveryError {
        DeliveryError { kind: self, cause: cause.into(), retry_after: None, pending_reply: None }
    }
}

impl From<anyhow::Error> for DeliveryError {
    fn from(error: anyhow::Error) -> Self {
        DeliveryErrorKind::ChannelFailure.with_cause(format!("{error:#}"))
    }
}
