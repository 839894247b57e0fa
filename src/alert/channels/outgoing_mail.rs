//! Formats a mail, and writes it to a directory as an `.eml` file.

use std::fs::DirBuilder;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use lettre::Message;
use lettre::message::header::{HeaderName, HeaderValue};
use lettre::message::{Mailbox, MultiPart};

use super::delivery_result::SendReceipt;
use crate::domain::Destination;
use crate::platform;

#[derive(Default)]
pub struct OutgoingMail<'a> {
    pub message_id: &'a str,
    pub sender: Option<&'a Mailbox>,
    pub recipients: &'a [Destination],
    pub subject: &'a str,
    pub text: &'a str,
    pub html: &'a str,
    pub is_urgent: bool,
    pub referenced_ids: &'a [String],
}

impl OutgoingMail<'_> {
    pub fn join_recipients(&self, separator: &str) -> String {
        self.recipients.iter().map(|recipient| recipient.0.as_str()).collect::<Vec<_>>().join(separator)
    }

    pub fn build_message(&self) -> Result<Message> {
        let build_header = |name, value: &str| HeaderValue::new(HeaderName::new_from_ascii_str(name), value.into());
        let sender = self.sender.context("[mail] has no `from`")?;
        let format_id = |message_id: &str| format!("<{message_id}@{}>", sender.email.domain());
        let mut message_builder = Message::builder()
            .from(sender.clone())
            .subject(self.subject)
            .message_id(Some(format_id(self.message_id)))
            .raw_header(build_header("Auto-Submitted", "auto-generated"));
        if let Some(parent_id) = self.referenced_ids.last() {
            let references =
                Vec::from_iter(self.referenced_ids.iter().map(|message_id| format_id(message_id))).join(" ");
            message_builder = message_builder.in_reply_to(format_id(parent_id)).references(references);
        }
        if self.is_urgent {
            message_builder = message_builder
                .raw_header(build_header("Importance", "high"))
                .raw_header(build_header("X-Priority", "1"));
        }
        for recipient in self.recipients {
            message_builder = message_builder.to(Mailbox::new(None, recipient.0.parse()?));
        }
        Ok(message_builder
            .multipart(MultiPart::alternative_plain_html(self.text.to_string(), self.html.to_string()))?)
    }
}

/// Writes `mail` to `directory` atomically. A retry with the same `message_id` overwrites the file.
pub fn write_mail_file(directory: &Path, mail: &OutgoingMail) -> Result<SendReceipt> {
    let path = directory.join(format!("{}.eml", mail.message_id));
    let write_file = || {
        platform::restrict_directory_permissions(DirBuilder::new().recursive(true)).create(directory)?;
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all(&mail.build_message()?.formatted())?;
        anyhow::Ok(file.persist(&path)?)
    };
    write_file().with_context(|| format!("cannot write {}", path.display()))?;
    Ok(SendReceipt::Sent(format!("mail for {} written to {}", mail.join_recipients(", "), path.display())))
}
