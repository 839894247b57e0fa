//! Combines the cycles of all servers into one heartbeat.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Healthchecks accepts five pings a minute.
const MIN_PING_INTERVAL: Duration = Duration::from_secs(13);

pub struct HeartbeatGate(Mutex<GateState>);

struct GateState {
    /// For each server: its latest cycle since the last ping was healthy.
    has_passed: Vec<bool>,
    last_ping_at: Option<Instant>,
    last_error: Option<String>,
}

impl HeartbeatGate {
    pub fn new(server_count: usize) -> Self {
        Self(Mutex::new(GateState { has_passed: vec![false; server_count], last_ping_at: None, last_error: None }))
    }

    /// Records a cycle of the server at `server_index` that ended at `now`, and calls `send_ping` if every server has
    /// passed since the last ping. Returns the error of the latest ping.
    pub fn record_cycle(
        &self,
        server_index: usize,
        is_healthy: bool,
        now: Instant,
        send_ping: impl FnOnce() -> Result<(), String>,
    ) -> Option<String> {
        let mut state = self.0.lock();
        state.has_passed[server_index] = is_healthy;
        if !state.has_passed.contains(&false)
            && state.last_ping_at.is_none_or(|sent_at| now - sent_at >= MIN_PING_INTERVAL)
        {
            state.has_passed.fill(false);
            state.last_ping_at = Some(now);
            state.last_error = parking_lot::MutexGuard::unlocked(&mut state, send_ping).err();
        }
        state.last_error.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ping_requires_every_server_and_is_rate_limited() {
        let count_pings = |unhealthy_index: usize| {
            let (gate, start_time, mut ping_count) = (HeartbeatGate::new(3), Instant::now(), 0);
            for (second, server_index) in (0..60).zip((0..3).cycle()) {
                gate.record_cycle(
                    server_index,
                    server_index != unhealthy_index,
                    start_time + Duration::from_secs(second),
                    || {
                        ping_count += 1;
                        Ok(())
                    },
                );
            }
            ping_count
        };
        assert_eq!([count_pings(usize::MAX), count_pings(1)], [5, 0]);
    }
}
