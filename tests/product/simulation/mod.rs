//! A seeded simulation of a warehouse with random faults and operator actions, checked against its ground truth.

mod channel_faults;
mod observers;
mod scenario;
mod seeds;
mod warehouse;
