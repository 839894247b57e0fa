//! The lock that lets one watcher at a time plan and deliver alerts.

use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::Result;
use chrono::TimeDelta;

use crate::domain::{Id, Time, WatcherHeartbeat};
use crate::store::{AlertStore, FileLock, StateStore};

const LEADER_LOCK_NAME: &str = "watch";
const LEADER_LOCK_TIMEOUT: Duration = Duration::from_mins(1);
const LOCK_WAIT_LOG_DELAY: Duration = Duration::from_secs(2);
const HEARTBEAT_TIMEOUT: TimeDelta = TimeDelta::minutes(5);

/// Holds the local lock. The lock on the server is released when the connection closes.
pub struct LeaderLock {
    _local_lock: Option<FileLock>,
}

/// Acquires the lock. After `LEADER_LOCK_TIMEOUT`, a
/// holder without a recent heartbeat is considered hung and is ignored. Returns `None` if a responsive
/// watcher holds the lock, or if `stop_flag` is set.
pub fn acquire_leader_lock(
    state_store: &mut StateStore,
    alert_store: &mut AlertStore,
    now: Time,
    stop_flag: &AtomicBool,
    report_wait: impl Fn(),
) -> Result<Option<LeaderLock>> {
    let (started_at, mut local_lock, mut has_reported_wait) = (Instant::now(), None, false);
    let lock_id = Id::from_bytes(state_store.get_database_key()).with_bytes(LEADER_LOCK_NAME);
    while started_at.elapsed() < LEADER_LOCK_TIMEOUT {
        if local_lock.is_none() {
            local_lock = state_store.try_acquire_lock(lock_id)?;
        }
        if local_lock.is_some() && state_store.try_acquire_server_lock(LEADER_LOCK_NAME, 1_000)? {
            return Ok(Some(LeaderLock { _local_lock: local_lock }));
        } else if stop_flag.load(std::sync::atomic::Ordering::SeqCst) {
            return Ok(None);
        } else if !has_reported_wait && started_at.elapsed() > LOCK_WAIT_LOG_DELAY {
            report_wait();
            has_reported_wait = true;
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    alert_store.refresh_records(state_store)?;
    let is_responsive =
        |heartbeat: &WatcherHeartbeat| heartbeat.is_alive(now) && now - heartbeat.last_cycle_at < HEARTBEAT_TIMEOUT;
    let has_responsive_watcher = alert_store.get_watcher_status().watchers.iter().any(is_responsive);
    Ok((!has_responsive_watcher).then_some(LeaderLock { _local_lock: local_lock }))
}
