//! Dispatches a message to its channel, within `send_timeout`.

use std::time::Duration;

use super::async_runtime::AsyncRuntime;
use super::database_mail::{check_mail_sent, queue_mail};
use super::delivery_result::{DeliveryError, DeliveryErrorKind, SendReceipt, annotate_uncertain_delivery};
use super::outgoing_mail::{OutgoingMail, write_mail_file};
use super::smtp::SmtpSession;
use super::webhook::{post_json, send_heartbeat_request};
use crate::config::{MailRoute, Settings};
use crate::db::Connector;
use crate::domain::{Destination, MessageBody};

pub struct ChannelSender<'a> {
    pub settings: &'a Settings,
    pub connector: &'a Connector,
}

impl ChannelSender<'_> {
    /// Sends `body` to `destinations`: one webhook, or any number of mail addresses. `message_id` becomes
    /// the Message-ID, so that the receiver can detect duplicates.
    pub fn send_message(
        &self,
        message_id: &str,
        destinations: &[Destination],
        body: &MessageBody,
    ) -> Result<SendReceipt, DeliveryError> {
        let build_config_error = || {
            DeliveryErrorKind::ChannelFailure.with_cause(format!("this config has no channel for {}", destinations[0]))
        };
        match body {
            MessageBody::Json(json_payload) => {
                let webhook = self.settings.find_webhook(&destinations[0]).ok_or_else(build_config_error)?;
                self.run_with_timeout(&webhook.name, post_json(webhook, message_id, json_payload))
                    .map_err(annotate_uncertain_delivery)
            }
            &MessageBody::Mail { ref subject, ref text, ref html, is_urgent, ref referenced_ids } => {
                let mail_config = self.settings.mail.as_ref().ok_or_else(build_config_error)?;
                let (sender, recipients) = (mail_config.sender.as_ref(), destinations);
                let mail =
                    OutgoingMail { message_id, sender, recipients, subject, text, html, is_urgent, referenced_ids };
                match &mail_config.route {
                    MailRoute::Smtp(relay) => SmtpSession::open_session(relay, self.get_timeout())?.send_mail(&mail),
                    MailRoute::Directory(directory) => Ok(write_mail_file(directory, &mail)?),
                    MailRoute::DatabaseMail { profile } => queue_mail(self.connector, profile.as_deref(), &mail),
                }
            }
        }
    }

    fn get_timeout(&self) -> Duration {
        self.settings.watch.send_timeout.to_std().unwrap_or_default()
    }

    /// Connects and authenticates to the SMTP relay, if one is configured, without sending a message.
    pub fn test_smtp_connection(&self) -> Result<(), DeliveryError> {
        let Some(MailRoute::Smtp(relay)) = self.settings.mail.as_ref().map(|mail_config| &mail_config.route) else {
            return Ok(());
        };
        SmtpSession::open_session(relay, self.get_timeout()).map(SmtpSession::close_session)
    }

    /// Returns whether Database Mail has sent `mail_item_id`, or an error if sending or the query failed.
    pub fn check_mail_sent(&self, mail_item_id: i64) -> Result<bool, DeliveryError> {
        check_mail_sent(self.connector, mail_item_id)
    }

    pub fn send_heartbeat(&self) -> Result<(), DeliveryError> {
        let Some(url) = &self.settings.watch.heartbeat_url else { return Ok(()) };
        self.run_with_timeout(url.get_host(), send_heartbeat_request(url))
    }

    fn run_with_timeout<T>(
        &self,
        peer_name: &str,
        request: impl Future<Output = Result<T, DeliveryError>>,
    ) -> Result<T, DeliveryError> {
        AsyncRuntime::build_runtime()?.run_with_timeout(peer_name, self.get_timeout(), request)?
    }
}
