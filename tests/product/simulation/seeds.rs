//! Selects the seeds of a simulation.

use std::ops::Range;

/// `ETLTOP_TEST_SEEDS` replaces `default_count`, and `ETLTOP_TEST_FIRST_SEED` sets the first seed.
pub fn list_seeds(default_count: u64) -> Range<u64> {
    let read_variable =
        |name, default_value| std::env::var(name).map_or(default_value, |text| text.parse::<u64>().unwrap());
    let first_seed = read_variable("ETLTOP_TEST_FIRST_SEED", 0);
    first_seed..first_seed + read_variable("ETLTOP_TEST_SEEDS", default_count)
}
