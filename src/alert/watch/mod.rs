//! Runs a watch cycle: reads the server, acquires the leader lock, and plans and delivers alerts.

mod alert_watcher;
mod failure_notice;
mod heartbeat_gate;
mod leader_lock;
mod outbox;

pub use alert_watcher::{AlertWatcher, WatchCycle};
pub use heartbeat_gate::HeartbeatGate;
