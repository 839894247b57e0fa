//! Plans one watch cycle without I/O: the messages to add to the outbox and the records to store.

mod alert_planner;
mod cycle_plan;
mod pager_events;
mod withdrawal;

pub use cycle_plan::{AlertPlan, PlanContext, plan_alerts};
