//! The config's rule tables: alerts, calendars, retriggers, mail and webhooks.

mod alerting;
mod calendar;
mod dependency;
mod loader;
mod mail;
mod maintenance;
mod retrigger;
mod triage;
mod webhook;

pub use alerting::{AlertRule, RejectsThreshold, ReportRule, WatchSettings};
pub use calendar::{Calendar, CalendarSchedule};
pub use dependency::{DependencyRule, SlaRule, find_declared_cycle};
pub use loader::{IncrementRule, LinkRule};
pub use mail::{
    MailRoute, MailSettings, MailTls, SmtpRelay, extract_addresses, parse_recipients, parse_recipients_strictly,
    to_destination,
};
pub use maintenance::{MaintenanceRule, has_endless_window};
pub use retrigger::{LaunchArgument, LaunchSpec, RetriggerRule};
pub use triage::{RejectsRule, Runbook};
pub use webhook::{SecretUrl, Webhook, WebhookKind};
