//! The kinds of problem, and their severities.

use serde::{Deserialize, Serialize};
use strum::{EnumIter, IntoStaticStr};

/// Variants are declared in the display order of the Problems screen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, IntoStaticStr, EnumIter)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ProblemKind {
    Source,
    Failed,
    SuspectedDead,
    /// A run ended without steps that its process always runs.
    Incomplete,
    /// The scheduled time of an enabled Agent job has passed, and no run began.
    MissedRun,
    /// The due time of an `[[sla]]` has passed with no load.
    SlaMissed,
    /// Unless an operator acts, the load ends after the due time of its `[[sla]]`.
    SlaAtRisk,
    NoNewData,
    Overdue,
    WatermarkGap,
    WatermarkFuture,
    WatermarkLag,
    Volume,
    /// The latest load ran while an upstream load was broken.
    StaleInput,
    Rejects,
    Slow,
    ScheduleDrift,
    Late,
    WatermarkOverlap,
    PendingChanges,
    #[serde(rename = "data_fault")]
    #[strum(serialize = "data_fault")]
    InvalidData,
    /// An alert cannot be delivered, or has no recipient.
    #[serde(rename = "undelivered")]
    #[strum(serialize = "undelivered")]
    DeliveryFailure,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Severity {
    Critical,
    Warning,
}

impl ProblemKind {
    /// Returns the severities that a problem of this kind can have. The first is the default.
    pub fn list_severities(self) -> &'static [Severity] {
        match self {
            Self::Source
            | Self::Failed
            | Self::SuspectedDead
            | Self::Incomplete
            | Self::MissedRun
            | Self::SlaMissed
            | Self::SlaAtRisk
            | Self::NoNewData
            | Self::Overdue
            | Self::WatermarkGap
            | Self::WatermarkFuture
            | Self::WatermarkLag => &[Severity::Critical],
            Self::Volume | Self::Rejects | Self::InvalidData => &[Severity::Warning, Severity::Critical],
            Self::StaleInput
            | Self::Slow
            | Self::ScheduleDrift
            | Self::Late
            | Self::WatermarkOverlap
            | Self::PendingChanges
            | Self::DeliveryFailure => &[Severity::Warning],
        }
    }

    pub fn is_sla(self) -> bool {
        matches!(self, Self::SlaMissed | Self::SlaAtRisk)
    }

    /// Returns true if a problem of this kind is derived from the problems of other loaders.
    pub fn is_derived(self) -> bool {
        self.is_sla() || self == Self::StaleInput
    }

    /// Returns the severity of a problem of this kind, unless its detector raises it.
    pub fn get_default_severity(self) -> Severity {
        self.list_severities()[0]
    }
}
