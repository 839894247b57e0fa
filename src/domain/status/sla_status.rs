//! The state of a loader with regard to the due time of its `[[sla]]`.

use crate::domain::value::Time;

/// Ordered from most to least severe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum SlaState {
    Missed,
    AtRisk,
    OnTrack,
    Met,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SlaStatus {
    pub state: SlaState,
    /// The due time that was missed, or else the next one.
    pub due_at: Time,
    /// The end of the load, if every broken load that it needs is restarted now.
    pub projected_at: Time,
    /// A load on the path has no typical duration, or has exceeded it.
    pub is_lower_bound: bool,
    /// The latest time at which the named load can start for `due_at` to hold. `None` if no load is left to start.
    pub latest_start: Option<(Time, String)>,
    /// The load of `latest_start` is broken or stale.
    pub needs_restart: bool,
    /// The latest load is recent enough, but ran on stale input.
    pub has_stale_load: bool,
    /// The loads that determine `projected_at`, in the order in which they run.
    pub critical_path: Vec<String>,
}
