//! Converts problems to incidents and incidents to messages, and sends the messages by mail or webhook.

mod alert_items;
mod alert_state;
mod channels;
mod due_reports;
mod effects;
mod incidents;
mod notifications;
mod planning;
mod route_explanation;
mod routing;
mod watch;

pub use alert_state::AlertState;
pub use channels::{ChannelSender, DeliveryErrorKind, SendReceipt, build_test_bodies, list_mail_statements};
pub use planning::{PlanContext, plan_alerts};
pub use route_explanation::RouteExplanation;
pub use routing::resolve_mail_recipients;
pub use watch::{AlertWatcher, HeartbeatGate, WatchCycle};
