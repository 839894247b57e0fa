//! A mail that a test has received over SMTP or as a file.

use std::path::Path;

use mail_parser::MessageParser;

#[derive(Clone, Debug, Default)]
pub struct ReceivedMail {
    /// The envelope recipients, or the `To` header for a mail read from a file.
    pub recipients: Vec<String>,
    pub message_id: String,
    pub subject: String,
    pub text_body: String,
    pub html_body: String,
    pub raw_message: String,
}

impl ReceivedMail {
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let message = MessageParser::new().parse(bytes).unwrap();
        assert!(message.bcc().is_none() && message.html_body().next().unwrap().is_content_type("text", "html"));
        Self {
            recipients: message
                .to()
                .unwrap()
                .mailboxes()
                .map(|recipient| recipient.address().unwrap().into())
                .collect(),
            message_id: message.message_id().unwrap().into(),
            subject: message.subject().unwrap().into(),
            text_body: message.body_text(0).unwrap().into(),
            html_body: message.body_html(0).unwrap().into(),
            raw_message: String::from_utf8_lossy(bytes).into(),
        }
    }

    /// Returns `ana: A: overdue` for the subject `[etltop] A: overdue` sent to ana@example.com. Omits the server
    /// name and the overdue duration.
    pub fn format_summary(&self) -> String {
        let title = self.subject.trim_start_matches("[etltop] ").trim_end_matches(" (shop)");
        let title = title
            .rsplit_once(", ")
            .filter(|(_, suffix)| suffix.ends_with("its max interval"))
            .map_or(title, |(prefix, _)| prefix);
        format!("{}: {title}", self.recipients.join(" ").to_lowercase().replace("@example.com", ""))
    }
}

pub fn summarize_mails(mails: &[ReceivedMail]) -> Vec<String> {
    let mut mail_summaries: Vec<_> = mails.iter().map(ReceivedMail::format_summary).collect();
    mail_summaries.sort();
    mail_summaries
}

/// Reads and deletes the mails in the `directory` of a `file:` route.
pub fn take_mails(directory: &Path) -> Vec<ReceivedMail> {
    let paths = directory.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    let take_mail_file = |path: std::path::PathBuf| {
        let mail = ReceivedMail::from_bytes(&std::fs::read(&path).unwrap());
        std::fs::remove_file(path).unwrap();
        mail
    };
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "eml")).map(take_mail_file).collect()
}
