//! Mail and reports as documents, and their HTML, Markdown and plain text forms.

mod alert_document;
mod alert_item;
mod execution_report;
mod handover_report;
mod html;
mod message_document;
mod plain_text;
mod suggested_commands;

pub use alert_document::AlertSection;
pub use alert_item::AlertItem;
pub use message_document::{MessageDocument, StatusColor};
pub use plain_text::DocumentLine;
pub use suggested_commands::format_command;
