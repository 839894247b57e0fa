//! A maintenance window, and what is stored so that it applies while the server is unreachable.
//! Both are persisted as JSON: fields may be added, but serialized names must not change.

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use crate::domain::value::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MaintenanceWindow {
    pub started_at: Time,
    pub ends_at: Time,
}

impl MaintenanceWindow {
    pub const MAX_DURATION: TimeDelta = TimeDelta::weeks(1);
}

/// The window of an operator's latest `maintenance` action.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeclaredMaintenance {
    pub window: MaintenanceWindow,
    pub declared_at: Time,
    pub is_end: bool,
}

/// What only a reachable server can tell.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServerRecord {
    /// The time zone in which recurring windows apply.
    pub zone_name: Option<String>,
    pub maintenance: Option<DeclaredMaintenance>,
}
