//! Tests incident notifications, manual alerts, and delivery by SMTP and webhook.

mod delivery;
mod escalation;
mod fallback;
mod incidents;
mod maintenance;
mod manual_alerts;
mod pager;
mod several_servers;
mod smtp_protocol;
mod webhooks;
