//! An SMTP server on the loopback interface that records what it receives, and fails as a test specifies.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicUsize};
use std::sync::{Arc, Mutex};

use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::received_mail::ReceivedMail;
use super::wait::poll_until;

/// Answers 550 to a recipient that starts with `gone`, and 454 to one that starts with `later`.
#[derive(Default)]
pub struct MockSmtpServer {
    mails: Mutex<Vec<ReceivedMail>>,
    commands: Mutex<Vec<String>>,
    /// Number of further mails to acknowledge. At 0, the next mail is recorded, but the reply is delayed until this
    /// count is increased.
    pub remaining_reply_count: AtomicUsize,
    /// The reply code for every `AUTH` and `MAIL FROM`, or 0 to accept.
    pub error_code: AtomicU16,
    /// While this is set, a connection receives no greeting.
    pub is_silent: AtomicBool,
    pub connection_count: AtomicUsize,
}

impl MockSmtpServer {
    pub fn start_server() -> (Arc<Self>, SocketAddr) {
        Self::start_with_tls(None)
    }

    pub fn start_with_tls(tls_config: Option<Arc<ServerConfig>>) -> (Arc<Self>, SocketAddr) {
        let (listener, mock_server) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Self::default()));
        let (address, shared_server) = (listener.local_addr().unwrap(), mock_server.clone());
        mock_server.remaining_reply_count.store(usize::MAX, SeqCst);
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (server, tls_config) = (shared_server.clone(), tls_config.clone());
                std::thread::spawn(move || match tls_config {
                    Some(tls_config) => {
                        server.serve_connection(StreamOwned::new(ServerConnection::new(tls_config).unwrap(), socket))
                    }
                    None => server.serve_connection(socket),
                });
            }
        });
        (mock_server, address)
    }

    fn serve_connection(&self, stream: impl Read + Write) -> io::Result<()> {
        self.connection_count.fetch_add(1, SeqCst);
        poll_until(|| !self.is_silent.load(SeqCst));
        let (mut stream, mut recipients, mut reply) = (BufReader::new(stream), Vec::new(), "220 mock".to_string());
        loop {
            stream.get_mut().write_all(format!("{reply}\r\n").as_bytes())?;
            let Some(command) = stream.by_ref().lines().next().transpose()? else { return Ok(()) };
            self.commands.lock().unwrap().push(command.clone());
            let (address, error_code) =
                (command.split(['<', '>']).nth(1).unwrap_or_default(), self.error_code.load(SeqCst));
            reply = match &command[..4] {
                "EHLO" => "250-mock\r\n250 AUTH PLAIN XOAUTH2".into(),
                "AUTH" | "MAIL" if error_code != 0 => format!("{error_code} not now"),
                "AUTH" => "235 ok".into(),
                "RCPT" if address.starts_with("gone") => "550 no such mailbox".into(),
                "RCPT" if address.starts_with("later") => "454 relay access denied".into(),
                "RCPT" => {
                    recipients.push(address.to_string());
                    "250 ok".into()
                }
                "DATA" => {
                    stream.get_mut().write_all(b"354 go on\r\n")?;
                    let lines = stream.by_ref().lines().map_while(|line| line.ok().filter(|line| line != "."));
                    let text: String =
                        lines.map(|line| line.strip_prefix('.').unwrap_or(&line).to_string() + "\r\n").collect();
                    let recipients = std::mem::take(&mut recipients);
                    self.mails
                        .lock()
                        .unwrap()
                        .push(ReceivedMail { recipients, ..ReceivedMail::from_bytes(text.as_bytes()) });
                    poll_until(|| {
                        self.remaining_reply_count.try_update(SeqCst, SeqCst, |count| count.checked_sub(1)).is_ok()
                    });
                    "250 queued".into()
                }
                _ => "250 ok".into(),
            };
        }
    }

    /// Returns the commands received so far that start with `prefix`.
    pub fn list_commands(&self, prefix: &str) -> Vec<String> {
        self.commands.lock().unwrap().iter().filter(|command| command.starts_with(prefix)).cloned().collect()
    }

    pub fn count_mails(&self) -> usize {
        self.mails.lock().unwrap().len()
    }

    pub fn take_mails(&self) -> Vec<ReceivedMail> {
        std::mem::take(&mut self.mails.lock().unwrap())
    }
}
