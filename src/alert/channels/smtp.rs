//! Sends mail over SMTP. A reply is classified by the command that it answers (RFC 5321, section 3.3).

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result};
use chrono::TimeDelta;
use lettre::Address;
use lettre::transport::smtp::authentication::{Credentials, DEFAULT_MECHANISMS, Mechanism};
use lettre::transport::smtp::client::{AsyncSmtpConnection, Certificate, TlsParameters};
use lettre::transport::smtp::extension::{ClientId, Extension, MailBodyParameter, MailParameter};
use lettre::transport::smtp::{self, commands};
use secrecy::ExposeSecret;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::async_runtime::AsyncRuntime;
use super::delivery_result::{
    DeliveryError, DeliveryErrorKind, PendingReply, SendReceipt, annotate_uncertain_delivery,
};
use super::outgoing_mail::OutgoingMail;
use crate::config::{MailTls, SmtpRelay};
use crate::domain::redact_secrets;

/// Microsoft 365 accepts three concurrent connections for one mailbox.
static CONNECTION_PERMITS: Semaphore = Semaphore::const_new(3);
/// The time to wait for the reply to a message body (RFC 5321, section 4.5.3.2.6). A retry would duplicate the mail.
const BODY_REPLY_TIMEOUT: Duration = Duration::from_mins(10);
const QUIT_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// From the connection to `MAIL FROM`, which are the same for every mail.
    Session,
    /// `RCPT TO` and `DATA`.
    Envelope,
    Body,
}

/// Runs the commands of one connection.
struct CommandRunner {
    runtime: AsyncRuntime,
    relay_name: String,
    timeout: Duration,
    secrets: Vec<String>,
}

pub struct SmtpSession {
    connection: AsyncSmtpConnection,
    runner: CommandRunner,
    _permit: SemaphorePermit<'static>,
}

fn build_tls_parameters(relay: &SmtpRelay) -> Result<TlsParameters> {
    let mut tls_builder = TlsParameters::builder(relay.host.clone());
    if let Some(path) = &relay.ca_file {
        let pem_bytes = std::fs::read(path).with_context(|| format!("cannot read the CA file {}", path.display()))?;
        tls_builder = tls_builder.add_root_certificate(Certificate::from_pem(&pem_bytes)?);
    }
    Ok(tls_builder.build()?)
}

/// Returns the local address of the route to `relay`. Connecting a UDP socket sends no packet.
async fn find_local_address(relay: &SmtpRelay) -> Option<IpAddr> {
    tokio::net::lookup_host((relay.host.as_str(), relay.port)).await.ok()?.find_map(|relay_address| {
        let any_address =
            if relay_address.is_ipv4() { IpAddr::from(Ipv4Addr::UNSPECIFIED) } else { Ipv6Addr::UNSPECIFIED.into() };
        let socket = UdpSocket::bind((any_address, 0)).ok()?;
        socket.connect(relay_address).and_then(|()| socket.local_addr()).ok().map(|local_address| local_address.ip())
    })
}

/// Returns a fully qualified name or an address literal, one of which EHLO requires (RFC 5321, section 2.3.5).
async fn resolve_hello_name(relay: &SmtpRelay) -> ClientId {
    match relay.hello_name.clone().map_or_default(ClientId::Domain) {
        ClientId::Domain(name) if !name.contains('.') && relay.hello_name.is_none() => {
            match find_local_address(relay).await.unwrap_or(Ipv4Addr::LOCALHOST.into()) {
                IpAddr::V4(address) => ClientId::Ipv4(address),
                IpAddr::V6(address) => ClientId::Ipv6(address),
            }
        }
        hello_name => hello_name,
    }
}

impl CommandRunner {
    fn run_command<T>(
        &self,
        stage: Stage,
        command: impl Future<Output = Result<T, smtp::Error>>,
    ) -> Result<T, DeliveryError> {
        let timeout = if stage == Stage::Body { BODY_REPLY_TIMEOUT.max(self.timeout) } else { self.timeout };
        let (reply_code, cause) = match self.runtime.run_with_timeout(&self.relay_name, timeout, command) {
            Ok(Ok(reply)) => return Ok(reply),
            Ok(Err(error)) => {
                (error.status().map(u16::from), format!("{} did not accept the mail ({error})", self.relay_name))
            }
            Err(timeout_error) => (None, timeout_error.cause),
        };
        let kind = match (stage, reply_code) {
            (Stage::Body, None) => DeliveryErrorKind::NoResponse,
            // 421 closes the connection, and 530 demands a login or TLS.
            (Stage::Session, _) | (_, None | Some(421 | 530)) => DeliveryErrorKind::ChannelFailure,
            (_, Some(..500)) => DeliveryErrorKind::Deferred,
            _ => DeliveryErrorKind::Rejected,
        };
        let fix_hint = if kind == DeliveryErrorKind::ChannelFailure { "; check [mail] in the config" } else { "" };
        Err(kind.with_cause(redact_secrets(&cause, &self.secrets) + fix_hint))
    }
}

impl SmtpSession {
    /// Connects and logs in. `timeout` applies to each command.
    pub fn open_session(relay: &SmtpRelay, timeout: Duration) -> Result<Self, DeliveryError> {
        let secret = relay.user.as_ref().map(|_| relay.resolve_secret()).transpose()?;
        let secrets = Vec::from_iter(secret.map(|secret| secret.expose_secret().to_string()));
        let relay_name = format!("{}:{}", relay.host, relay.port);
        let runner = CommandRunner { runtime: AsyncRuntime::build_runtime()?, relay_name, timeout, secrets };
        let permit = runner.run_command(Stage::Session, async { Ok(CONNECTION_PERMITS.acquire().await) })?;
        let permit = permit.expect("the semaphore is never closed");
        let tls_parameters = (relay.tls != MailTls::None).then(|| build_tls_parameters(relay)).transpose()?;
        let hello_name = runner.run_command(Stage::Session, async { Ok(resolve_hello_name(relay).await) })?;
        let (address, implicit_tls) =
            ((relay.host.as_str(), relay.port), tls_parameters.clone().filter(|_| relay.tls == MailTls::Implicit));
        let mut connection = runner.run_command(
            Stage::Session,
            AsyncSmtpConnection::connect_tokio1(address, None, &hello_name, implicit_tls, None),
        )?;
        if let Some(tls_parameters) = tls_parameters
            && (relay.tls == MailTls::StartTls || connection.can_starttls())
        {
            runner.run_command(Stage::Session, connection.starttls(tls_parameters, &hello_name))?;
        }
        if let Some((user, secret)) = relay.user.as_ref().zip(runner.secrets.first()) {
            let mechanisms = if relay.token_command.is_some() { &[Mechanism::Xoauth2] } else { DEFAULT_MECHANISMS };
            runner.run_command(
                Stage::Session,
                connection.auth(mechanisms, &Credentials::new(user.clone(), secret.clone())),
            )?;
        }
        Ok(Self { connection, runner, _permit: permit })
    }

    pub fn close_session(mut self) {
        _ = self.runner.runtime.run_with_timeout("QUIT", QUIT_TIMEOUT, self.connection.abort());
    }

    /// Sends `MAIL FROM`, each `RCPT TO` and `DATA`. Returns the receipt that applies if the relay accepts the body.
    fn send_envelope(
        &mut self,
        sender: Option<&Address>,
        recipients: &[Address],
        is_ascii_body: bool,
    ) -> Result<SendReceipt, DeliveryError> {
        let Self { connection, runner, .. } = self;
        let is_ascii = |address: &Address| address.to_string().is_ascii();
        let supports_utf8 = connection.server_info().supports_feature(Extension::SmtpUtfEight);
        let needs_utf8 = !recipients.iter().chain(sender).all(is_ascii);
        let mut parameters = Vec::from_iter((supports_utf8 && needs_utf8).then_some(MailParameter::SmtpUtfEight));
        if !is_ascii_body && connection.server_info().supports_feature(Extension::EightBitMime) {
            parameters.push(MailParameter::Body(MailBodyParameter::EightBitMime));
        }
        runner.run_command(Stage::Session, connection.command(commands::Mail::new(sender.cloned(), parameters)))?;
        let (mut accepted_recipients, mut rejections) = (Vec::new(), Vec::new());
        for address in recipients {
            let recipient_result = if supports_utf8 || is_ascii(address) {
                runner
                    .run_command(Stage::Envelope, connection.command(commands::Rcpt::new(address.clone(), Vec::new())))
            } else {
                Err(DeliveryErrorKind::Rejected
                    .with_cause(format!("{} does not support SMTPUTF8, which the address requires", runner.relay_name)))
            };
            match recipient_result {
                Ok(_) => accepted_recipients.push(address.to_string()),
                Err(error) if error.kind == DeliveryErrorKind::ChannelFailure => return Err(error),
                Err(error) => rejections.push((address, error)),
            }
        }
        if accepted_recipients.is_empty()
            && let Some((_, error)) = rejections.pop()
        {
            return Err(error);
        }
        runner.run_command(Stage::Envelope, connection.command(commands::Data))?;
        let detail = format!("{} accepted the mail for {}", runner.relay_name, accepted_recipients.join(", "));
        if rejections.is_empty() {
            return Ok(SendReceipt::Sent(detail));
        }
        let rejection_texts =
            Vec::from_iter(rejections.iter().map(|(address, error)| format!("{address} ({})", error.cause)));
        Ok(SendReceipt::PartiallySent {
            detail: format!("{detail}, but not for {}", rejection_texts.join(", ")),
            accepted_recipients,
        })
    }

    /// Sends `mail`, and closes the session. If the reply to the body takes longer than the timeout of a command, it is
    /// awaited in the background, and the error has a `pending_reply`.
    pub fn send_mail(mut self, mail: &OutgoingMail) -> Result<SendReceipt, DeliveryError> {
        let message =
            mail.build_message().map_err(|error| DeliveryErrorKind::Rejected.with_cause(format!("{error:#}")))?;
        let (envelope, message_bytes) = (message.envelope(), message.formatted());
        let receipt = match self.send_envelope(envelope.from(), envelope.to(), message_bytes.is_ascii()) {
            Ok(receipt) => receipt,
            Err(error) => {
                self.close_session();
                return Err(error);
            }
        };
        let (timeout, relay_name) = (self.runner.timeout, self.runner.relay_name.clone());
        let (pending_reply, (exit_sender, exit_receiver)) = (PendingReply::default(), mpsc::channel());
        let shared_reply = pending_reply.clone();
        std::thread::spawn(move || {
            let body_result = self.runner.run_command(Stage::Body, self.connection.message(&message_bytes));
            _ = shared_reply.set(body_result.map(|_| receipt).map_err(annotate_uncertain_delivery));
            self.close_session();
            _ = exit_sender.send(());
        });
        _ = exit_receiver.recv_timeout(timeout);
        pending_reply.get().cloned().unwrap_or_else(|| {
            Err(DeliveryError {
                kind: DeliveryErrorKind::NoResponse,
                cause: format!(
                    "{relay_name} has the mail, but did not confirm it in {timeout:?}; it may have been delivered"
                ),
                retry_after: TimeDelta::from_std(BODY_REPLY_TIMEOUT).ok(),
                pending_reply: Some(pending_reply),
            })
        })
    }
}
