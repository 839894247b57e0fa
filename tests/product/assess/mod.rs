//! Tests deadlines and lateness across interval units, time zones and calendars.

mod false_recoveries;
mod lateness;
mod recovery_evidence;
