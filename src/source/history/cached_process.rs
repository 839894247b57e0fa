//! Caches the steps of one process, grouped into runs.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use chrono::NaiveDateTime;

use super::error_attribution::evaluate_run;
use super::repeated_hour::align_repeated_hour_steps;
use super::run_inference::{InferenceContext, MAX_STEP_GAP, infer_runs};
use super::step_baseline::StepBaselineState;
use crate::config::RunDecoder;
use crate::domain::{Id, InternedString, Run, RunState, Step, Time, Zone};
use crate::source::poll_context::LockMode;
use crate::source::query::{MIN_SQL_DATETIME, StepRow, TimeRangeSet};

pub struct CachedProcessRun {
    pub run: Arc<Run>,
    pub earliest_time: NaiveDateTime,
    latest_time: NaiveDateTime,
}

pub struct CachedProcess {
    pub id: Id,
    pub name: InternedString,
    /// Oldest first.
    pub runs: Vec<CachedProcessRun>,
    pub object_ids: Vec<Id>,
    /// Every step at or after this time is cached.
    pub cached_from: NaiveDateTime,
    pub last_success_at: Option<Time>,
    has_varying_run_ids: bool,
    step_baseline: StepBaselineState,
}

type StepsByRunKey = HashMap<Option<InternedString>, Vec<Step>>;

impl CachedProcessRun {
    /// Returns the steps whose timestamp satisfies `is_included`, with their logged state.
    fn list_logged_steps(&self, is_included: impl Fn(NaiveDateTime) -> bool) -> impl Iterator<Item = Step> {
        let steps = self.run.steps.get_transient_slice().into_owned().into_iter();
        steps.filter(move |step| is_included(step.get_raw_timestamp())).map(|step| Step {
            state: step.logged_state,
            is_retried: false,
            ..step
        })
    }
}

/// Sorts the run-level row first, then by start and end time. The other keys make the order deterministic.
fn sort_steps(steps: &mut [Step]) {
    steps.sort_by(|a, b| {
        let get_time_key =
            |step: &Step| (!step.is_run_level(), step.started_at, step.logged_end_time.is_none(), step.logged_end_time);
        get_time_key(a)
            .cmp(&get_time_key(b))
            .then_with(|| (&a.name, &a.object, a.logged_counts).cmp(&(&b.name, &b.object, b.logged_counts)))
    });
}

impl CachedProcess {
    pub fn new(id: Id, name: InternedString, cached_from: NaiveDateTime) -> Self {
        Self {
            id,
            name,
            runs: Vec::new(),
            object_ids: Vec::new(),
            cached_from,
            last_success_at: None,
            has_varying_run_ids: false,
            step_baseline: StepBaselineState::Unchecked,
        }
    }

    /// Returns true if a run that starts at `timestamp` may have earlier steps that are not cached.
    pub fn is_possibly_truncated(&self, timestamp: NaiveDateTime) -> bool {
        timestamp >= self.cached_from && timestamp < self.cached_from + MAX_STEP_GAP
    }

    /// Replaces the steps in `range_set` with `fetched_rows`. Returns true if anything changed.
    pub fn replace_steps(
        &mut self,
        range_set: &TimeRangeSet,
        fetched_rows: Vec<StepRow>,
        lock_mode: LockMode,
        decoder: RunDecoder,
        zone: Option<Zone>,
    ) -> bool {
        let overlaps_ranges = |cached_run: &&CachedProcessRun| {
            range_set.overlaps_interval(cached_run.earliest_time, cached_run.latest_time)
        };
        let (mut old_steps, mut new_steps) = (StepsByRunKey::new(), StepsByRunKey::new());
        for cached_run in self.runs.iter().filter(overlaps_ranges) {
            let steps = cached_run.list_logged_steps(|timestamp| range_set.contains_time(timestamp));
            old_steps.entry(cached_run.run.key.clone()).or_default().extend(steps);
        }
        for row in fetched_rows {
            new_steps.entry(row.run_key).or_default().push(row.step);
        }
        for (run_key, cached_steps) in &mut old_steps {
            let fetched_steps = new_steps.entry(run_key.clone()).or_default();
            if lock_mode == LockMode::Skip {
                let get_step_key = |step: &Step| (step.get_raw_timestamp(), step.name.clone(), step.object.clone());
                let fetched_keys: HashSet<_> = fetched_steps.iter().map(get_step_key).collect();
                fetched_steps
                    .extend(cached_steps.iter().filter(|step| !fetched_keys.contains(&get_step_key(step))).cloned());
            }
            sort_steps(cached_steps);
            sort_steps(fetched_steps);
        }
        new_steps.retain(|run_key, steps| old_steps.get(run_key) != Some(steps));
        drop(old_steps);
        if new_steps.is_empty() {
            return false;
        }
        // Rebuild only the runs whose rows changed.
        self.runs.retain(|cached_run| {
            let Some(steps) = new_steps.get_mut(&cached_run.run.key) else { return true };
            steps.extend(cached_run.list_logged_steps(|timestamp| !range_set.contains_time(timestamp)));
            false
        });
        new_steps.retain(|_, steps| !steps.is_empty());
        let mut run_keys = new_steps.keys().chain(self.runs.iter().map(|cached_run| &cached_run.run.key)).flatten();
        let has_varying_run_ids =
            run_keys.next().is_some_and(|first_key| run_keys.any(|other_key| other_key != first_key));
        if std::mem::replace(&mut self.has_varying_run_ids, has_varying_run_ids) != has_varying_run_ids
            && decoder == RunDecoder::InferRuns
        {
            for cached_run in self.runs.drain(..) {
                new_steps.entry(cached_run.run.key.clone()).or_default().extend(cached_run.list_logged_steps(|_| true));
            }
        }
        for (run_key, mut steps) in new_steps {
            if let Some(zone) = zone.filter(|_| run_key.is_some() || decoder == RunDecoder::InferRuns) {
                align_repeated_hour_steps(&mut steps, zone);
            }
            self.add_runs(run_key.as_ref(), steps, decoder);
        }
        self.runs.sort_by_key(|CachedProcessRun { run, .. }| (run.started_at, run.last_activity_at, run.id));
        let recent_steps = self.runs.iter().rev().take(3).flat_map(|cached_run| cached_run.list_logged_steps(|_| true));
        let object_names: HashSet<_> = recent_steps.filter_map(|step| step.object).collect();
        self.object_ids = object_names.into_iter().map(|name| Id::from_table_name(&name)).collect();
        self.object_ids.sort_unstable();
        self.object_ids.dedup();
        self.pack_steps();
        if self.step_baseline != StepBaselineState::Requested {
            self.reset_step_baseline();
        }
        true
    }

    /// Returns the number of days on which a step of a run that loaded started at or after `start_time`.
    pub fn count_load_days_since(&self, start_time: NaiveDateTime) -> usize {
        let mut days = HashSet::new();
        for cached_run in
            self.runs.iter().filter(|cached_run| cached_run.latest_time >= start_time && cached_run.run.has_loaded())
        {
            days.insert(cached_run.latest_time.date());
            if cached_run.earliest_time.date() != cached_run.latest_time.date() {
                let steps = cached_run.list_logged_steps(|timestamp| timestamp >= start_time);
                days.extend(steps.map(|step| step.get_raw_timestamp().date()));
            }
        }
        days.len()
    }

    pub fn reset_step_baseline(&mut self) {
        self.step_baseline = StepBaselineState::Unchecked;
    }

    /// Returns true, once, when the steps of the cached runs vary, so that only earlier runs can show whether a step
    /// is missing or conditional.
    pub fn take_step_baseline_request(&mut self, window_start: NaiveDateTime, now: Time) -> bool {
        if self.step_baseline == StepBaselineState::Unchecked && self.cached_from > MIN_SQL_DATETIME {
            let is_first_run_truncated =
                self.runs.first().is_some_and(|run| self.is_possibly_truncated(run.earliest_time));
            let runs =
                Vec::from_iter(self.runs.iter().skip(is_first_run_truncated.into()).map(|cached_run| &*cached_run.run));
            let window_run_count = self.runs.len() - self.runs.partition_point(|run| run.earliest_time < window_start);
            self.step_baseline = StepBaselineState::from_runs(&self.name, &runs, window_run_count);
        }
        let is_due = matches!(self.step_baseline, StepBaselineState::RequiredAt(time) if time <= now);
        if is_due {
            self.step_baseline = StepBaselineState::Requested;
        }
        is_due
    }

    /// Packs the steps of each run that has no errors, including steps that were unpacked for reading.
    fn pack_steps(&mut self) {
        for index in 0..self.runs.len() {
            let previous_steps = index.checked_sub(1).map(|previous_index| &self.runs[previous_index].run.steps);
            let run = &self.runs[index].run;
            if run.errors.is_empty()
                && let Some(steps) = run.steps.to_compact(previous_steps)
            {
                self.runs[index].run = Arc::new(Run { steps, key: run.key.clone(), errors: Box::default(), ..**run });
            }
        }
        self.runs.shrink_to_fit();
    }

    fn add_runs(&mut self, run_key: Option<&InternedString>, mut steps: Vec<Step>, decoder: RunDecoder) {
        sort_steps(&mut steps);
        // A run with a run-level row needs no inference.
        let decoder =
            if decoder == RunDecoder::InferRuns && steps[0].is_run_level() { RunDecoder::Steps } else { decoder };
        let step_groups = match (decoder, run_key) {
            (RunDecoder::InferRuns, _) => {
                let inference_context = InferenceContext {
                    is_possibly_truncated: self.is_possibly_truncated(steps[0].get_raw_timestamp()),
                    has_varying_run_ids: self.has_varying_run_ids && run_key.is_some(),
                };
                infer_runs(steps, inference_context)
            }
            (_, Some(_)) => vec![steps],
            (_, None) => steps.into_iter().map(|step| vec![step]).collect(),
        };
        let is_inferred = run_key.is_none() && decoder != RunDecoder::Steps || step_groups.len() > 1;
        for steps in step_groups {
            let first_step = &steps[0];
            let mut id = self.id.with_bytes(run_key.map_or("", |run_key| run_key).to_lowercase());
            if decoder == RunDecoder::InferRuns || run_key.is_none() {
                let start_millis = first_step.get_raw_timestamp().and_utc().timestamp_millis();
                id = id.with_bytes(start_millis.to_le_bytes()).with_bytes(&*first_step.name);
            }
            let timestamps = steps.iter().map(Step::get_raw_timestamp);
            let earliest_time = timestamps.clone().fold(NaiveDateTime::MAX, Ord::min);
            let latest_time = timestamps.fold(NaiveDateTime::MIN, Ord::max);
            // A closed run-level row finishes the run even if a step has no end time.
            let is_finished = first_step.is_run_level() && !first_step.is_open();
            let mut run = Run {
                id,
                key: run_key.cloned(),
                is_inferred,
                started_at: steps.iter().map(|step| step.started_at).fold(first_step.started_at, Ord::min),
                last_activity_at: steps.iter().map(Step::get_last_activity_time).fold(first_step.started_at, Ord::max),
                is_open: !is_finished && steps.iter().any(|step| step.state == RunState::Running),
                steps: steps.into(),
                errors: Box::default(),
                outcome: RunState::Unknown,
            };
            evaluate_run(&mut run, &[], &[], decoder);
            self.runs.push(CachedProcessRun { run: Arc::new(run), earliest_time, latest_time });
        }
    }
}
