//! Reads and validates settings, presets and keymaps.

mod connection;
mod duration;
mod file;
#[cfg(test)]
mod json_schema;
mod name_or_file;
mod operator;
mod preset;
mod rules;
mod server_config;
mod settings;
mod template;
mod toml_text;
mod ui;

pub use connection::{
    CertificateTrust, DatabaseAddress, Encryption, LoginMethod, PasswordOptions, SqlServerConfig, build_child_command,
    fetch_token, register_secret_variables,
};
pub use file::Config;
pub use name_or_file::NameOrFile;
pub use operator::get_operator_identity;
pub use preset::{Preset, RoleSelect, RunDecoder, SourceRole, load_built_in_presets};
pub use rules::{
    AlertRule, Calendar, CalendarSchedule, LaunchArgument, LaunchSpec, MailRoute, MailTls, RejectsThreshold,
    RetriggerRule, SecretUrl, SlaRule, SmtpRelay, Webhook, WebhookKind, extract_addresses, parse_recipients,
    parse_recipients_strictly, to_destination,
};
pub use settings::{CliOverrides, Settings};
pub use template::{NamePattern, Template, TemplateVariables, substitute_placeholders};
pub use ui::{CommandGroup, KeyCommand, Keymap, Theme};
