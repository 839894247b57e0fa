//! Replays the journal into the operator overrides in effect for each loader or process.

use std::sync::Arc;

use chrono::TimeDelta;

use crate::assess::problems::{covers_problem, format_onset_suffix};
use crate::domain::{
    ActionKind, ActionOutcome, Clock, Id, IdMap, IntervalUnit, JournalEntry, JournalPayload, Mute, Problem,
    ProblemKind, Time,
};

#[derive(Debug, Default)]
pub struct OperatorOverrides {
    /// The latest timed mute and the latest recurring mute. A timed mute does not replace a recurring one.
    mute_entries: [Option<Arc<JournalEntry>>; 2],
    acknowledgements: Vec<Arc<JournalEntry>>,
    unmuted_at: Option<Time>,
    pub job_name: Option<String>,
    /// The latest retrigger that was not rejected or cancelled.
    pub last_retrigger: Option<Arc<JournalEntry>>,
    /// A running batch has yet to start this load.
    pub is_queued: bool,
    /// For a virtual loader: the max interval, its unit, and the journal entry that set it.
    pub max_interval: Option<(Option<i64>, IntervalUnit, Arc<JournalEntry>)>,
    pub interval_change_count: i64,
    /// Oldest first.
    pub note_entries: Vec<Arc<JournalEntry>>,
    pub owners: Option<String>,
}

/// Builds the overrides from `journal_entries`, keyed by subject name, which is the only identifier that is the
/// same in every operator's config.
pub fn build_overrides(journal_entries: &[Arc<JournalEntry>], now: Time) -> IdMap<OperatorOverrides> {
    let mut overrides_by_subject = IdMap::<OperatorOverrides>::default();
    for entry in
        journal_entries.iter().rev().filter(|entry| !entry.outcome.is_not_started() || !entry.outcome.is_final())
    {
        let overrides = overrides_by_subject.entry(Id::from_name(&entry.subject)).or_default();
        if entry.outcome == ActionOutcome::Queued {
            overrides.is_queued = true;
            continue;
        }
        // An entry of a batch has the time of its confirmation, so it can be running after a later entry has ended.
        if entry.action == ActionKind::Retrigger && !overrides.has_pending_retrigger() {
            overrides.last_retrigger = Some(entry.clone());
        }
        match &entry.payload {
            Some(JournalPayload::Job { name, is_remembered: true }) => overrides.job_name = Some(name.clone()),
            _ if entry.outcome != ActionOutcome::Done => {}
            // Ignore an entry with a future `created_at` (clock skew): it would suppress every problem until then.
            Some(JournalPayload::Mute(Mute::Until(_)) | JournalPayload::Ack(_))
                if entry.created_at - now > TimeDelta::hours(1) => {}
            Some(JournalPayload::Mute(mute)) => {
                overrides.mute_entries[usize::from(matches!(mute, Mute::Recurring { .. }))] = Some(entry.clone())
            }
            Some(JournalPayload::Unmute) => {
                overrides.unmuted_at = Some(entry.created_at);
                overrides.end_suppressions(entry.created_at)
            }
            Some(JournalPayload::Ack(_)) => overrides.acknowledgements.push(entry.clone()),
            Some(JournalPayload::MaxInterval { new_value, virtual_interval_units: Some([_, unit]), .. }) => {
                overrides.max_interval = Some((*new_value, *unit, entry.clone()));
                overrides.interval_change_count += i64::from(entry.get_interval_change_owners().is_some());
            }
            Some(JournalPayload::Note(_)) => overrides.note_entries.push(entry.clone()),
            Some(JournalPayload::Owners(owners)) => overrides.owners = Some(owners.clone()),
            Some(
                JournalPayload::MaxInterval { .. }
                | JournalPayload::Job { .. }
                | JournalPayload::Mail { .. }
                | JournalPayload::Batch(_)
                | JournalPayload::CancelBatch(_)
                | JournalPayload::Maintenance { .. },
            )
            | None => {}
        }
    }
    overrides_by_subject
}

/// Applies the latest `unmute` of `loader_name` to its process, which may have been muted before they were linked.
pub fn propagate_unmute(overrides_by_subject: &mut IdMap<OperatorOverrides>, loader_name: &str, process_name_id: Id) {
    if overrides_by_subject.contains_key(&process_name_id)
        && let loader_name_id = Id::from_name(loader_name)
        && loader_name_id != process_name_id
        && let Some(unmuted_at) = overrides_by_subject.get(&loader_name_id).and_then(|overrides| overrides.unmuted_at)
    {
        overrides_by_subject.entry(process_name_id).and_modify(|overrides| overrides.end_suppressions(unmuted_at));
    }
}

impl OperatorOverrides {
    fn end_suppressions(&mut self, unmuted_at: Time) {
        for mute_entry in &mut self.mute_entries {
            mute_entry.take_if(|entry| entry.created_at <= unmuted_at);
        }
        self.acknowledgements.retain(|entry| entry.created_at > unmuted_at);
    }

    /// Returns the mutes that are active or recurring.
    pub fn list_mutes(&self, clock: Clock) -> impl Iterator<Item = (&Mute, &Arc<JournalEntry>)> {
        self.mute_entries.iter().flatten().filter_map(move |entry| match &entry.payload {
            Some(JournalPayload::Mute(mute)) if mute.is_active_at(clock) || matches!(mute, Mute::Recurring { .. }) => {
                Some((mute, entry))
            }
            _ => None,
        })
    }

    pub fn has_pending_retrigger(&self) -> bool {
        self.last_retrigger.as_ref().is_some_and(|entry| !entry.outcome.is_final())
    }

    pub fn has_queued_or_pending_retrigger(&self) -> bool {
        self.is_queued || self.has_pending_retrigger()
    }

    pub fn is_muted(&self, clock: Clock) -> bool {
        self.list_mutes(clock).any(|(mute, _)| mute.is_active_at(clock))
    }

    /// Returns the journal entry that acknowledges `problem`. An entry does not apply to a problem that started,
    /// reopened or recurred after its `created_at`.
    pub(crate) fn find_acknowledgement(&self, problem: &Problem) -> Option<&Arc<JournalEntry>> {
        self.acknowledgements.iter().rev().find(|entry| {
let is_same_problem = |(kind, fingerprint): &(ProblemKind, String)| *kind == problem.kind && covers_problem(fingerprint, problem)
&& (Some(entry.created_at) >= problem.get_latest_onset() || fingerprint.ends_with(&format_onset_suffix(problem)));
matches!(&entry.payload, Some(JournalPayload::Ack(fingerprints)) if fingerprints.iter().any(is_same_problem))
})
    }
}
