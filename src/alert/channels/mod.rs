//! Sends a message through its channel with a timeout, and reports the result.

mod async_runtime;
mod channel_sender;
mod database_mail;
mod delivery_result;
mod outgoing_mail;
mod payloads;
mod smtp;
mod webhook;

pub use channel_sender::ChannelSender;
pub use database_mail::list_mail_statements;
pub use delivery_result::{DeliveryError, DeliveryErrorKind, PendingReply, SendReceipt};
pub use payloads::{build_pager_update_body, build_test_bodies, build_webhook_body};
