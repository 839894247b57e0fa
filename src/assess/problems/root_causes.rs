//! Counts error signatures, and groups problems that have a common cause.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::assess::assessment::Assessment;
use crate::assess::runs::ErrorFrequency;
use crate::domain::{Clock, Id, IdMap, LoggedError, Problem, ProblemDetail, ProblemKind, ProblemSortKey, Time};

const MIN_OUTAGE_GROUP_SIZE: usize = 10;
const MIN_ERROR_GROUP_SIZE: usize = 5;
/// More effects of one cause than this share a row, so that they do not push the next cause off the screen.
const MAX_LISTED_EFFECTS: usize = 4;

/// Problems with a common cause, most severe first.
#[derive(Clone, Debug)]
pub struct ProblemGroup {
    pub problems: Vec<Arc<Problem>>,
    /// Set for a group that spans several loaders or sources.
    pub common_cause: Option<CommonCause>,
    /// Set for a group that is listed under its upstream cause: true for the last such group.
    pub is_last_effect: Option<bool>,
}

impl ProblemGroup {
    pub fn from_problems(problems: Vec<Arc<Problem>>) -> Self {
        Self { problems, common_cause: None, is_last_effect: None }
    }
}

#[derive(Clone, Debug)]
pub struct CommonCause {
    pub kind: CauseKind,
    /// The number of loaders or sources.
    pub member_count: usize,
}

#[derive(Clone, Debug)]
pub enum CauseKind {
    /// The problem of a representative unreadable source.
    SourceError(Arc<Problem>),
    /// A representative error. All errors in the group have the same signature.
    SameError(Arc<LoggedError>),
    /// The time of the last load of any member, and the clock of the assessment.
    Outage(Time, Clock),
    /// The upstream problem that all members wait for.
    Upstream(Arc<Problem>),
}

impl CommonCause {
    /// Returns an ID that does not depend on which subjects the cause affects.
    pub fn compute_id(&self) -> Id {
        match &self.kind {
            CauseKind::SourceError(problem) => compute_source_error_id(problem).unwrap_or_default(),
            CauseKind::Upstream(problem) => problem.id.with_bytes("effects"),
            CauseKind::SameError(error) => error.get_signature(),
            CauseKind::Outage(stopped_at, _) => Id::from_bytes(stopped_at.timestamp().to_le_bytes()),
        }
    }
}

/// Returns the sort key of a group that is followed by its effects. Only an unreadable source precedes a cause that
/// threatens an `[[sla]]`.
pub fn compute_family_sort_key<'a>(groups: impl Iterator<Item = &'a ProblemGroup>) -> (u8, Option<ProblemSortKey>) {
    let mut problems = groups.flat_map(|group| &group.problems).peekable();
    let first_problem = problems.peek().copied();
    let rank = match first_problem {
        Some(problem) if problem.kind == ProblemKind::Source => 0,
        _ if problems.any(|problem| problem.kind.is_sla() && !problem.is_suppressed()) => 1,
        _ => 2,
    };
    (rank, first_problem.map(|problem| problem.get_sort_key()))
}

/// The indexes of the groups to merge, and their common cause.
type GroupCluster = (Vec<usize>, CauseKind);

fn compute_source_error_id(problem: &Problem) -> Option<Id> {
    let ProblemDetail::UnreadableSource { state, error } = &problem.detail else { return None };
    Some(Id::from_bytes([*state as u8]).with_bytes(error))
}

/// Groups source problems with the same state and error. A lost connection makes every source fail.
fn group_source_errors(groups: &[ProblemGroup]) -> Vec<GroupCluster> {
    let mut clusters = BTreeMap::<Id, GroupCluster>::new();
    for (group_index, problem) in groups.iter().map(|group| &group.problems[0]).enumerate() {
        if let Some(error_id) = compute_source_error_id(problem) {
            let create_cluster = || (Vec::new(), CauseKind::SourceError(problem.clone()));
            clusters.entry(error_id).or_insert_with(create_cluster).0.push(group_index);
        }
    }
    clusters.into_values().filter(|(member_indexes, _)| member_indexes.len() > 1).collect()
}

impl Assessment {
    pub fn get_error_frequencies(&self) -> &IdMap<ErrorFrequency> {
        self.error_frequencies.get_or_init(|| {
            let mut frequencies = IdMap::<ErrorFrequency>::default();
            let errors = self
                .processes
                .iter()
                .flat_map(|process_view| process_view.list_errors().map(|error| (process_view.process.id, error)));
            for (process_id, error) in errors {
                let frequency = frequencies.entry(error.get_signature()).or_default();
                *frequency = ErrorFrequency {
                    occurrence_count: frequency.occurrence_count + 1,
                    process_count: frequency.process_count + usize::from(frequency.last_process_id != Some(process_id)),
                    last_process_id: Some(process_id),
                    first_logged_at: frequency.first_logged_at.into_iter().chain(error.logged_at).min(),
                    last_logged_at: frequency.last_logged_at.max(error.logged_at),
                };
            }
            frequencies
        })
    }

    /// Returns one group for each row of the Problems screen, in display order. Suppressed and unsuppressed
    /// problems are never in the same group.
    pub fn group_problems(&self) -> Vec<ProblemGroup> {
        let (mut groups, mut group_indexes) = (Vec::<ProblemGroup>::new(), BTreeMap::new());
        for problem in &self.problems {
            let is_standalone =
                matches!(problem.kind, ProblemKind::Source | ProblemKind::InvalidData | ProblemKind::DeliveryFailure);
            let owner_id = match self.find_loader(problem.subject_ref) {
                _ if is_standalone => problem.id,
                Some(loader_status) => loader_status.loader.id,
                None => problem.subject_ref.get_subject_id(),
            };
            let group_index = *group_indexes.entry((owner_id, problem.is_suppressed())).or_insert_with(|| {
                groups.push(ProblemGroup::from_problems(Vec::new()));
                groups.len() - 1
            });
            groups[group_index].problems.push(problem.clone());
        }
        let mut effects_by_cause = self.extract_effects(&mut groups);
        let clusters = [
            self.group_failures_by_error(&groups),
            self.group_simultaneous_outages(&groups),
            group_source_errors(&groups),
        ];
        for (member_indexes, cause_kind) in clusters.into_iter().flatten() {
            let first_index = member_indexes.iter().min().copied().unwrap_or_default();
            let mut problems: Vec<_> =
                member_indexes.iter().flat_map(|index| std::mem::take(&mut groups[*index].problems)).collect();
            problems.sort_by_key(|problem| (problem.kind, problem.started_at));
            let common_cause = Some(CommonCause { kind: cause_kind, member_count: member_indexes.len() });
            groups[first_index] = ProblemGroup { common_cause, ..ProblemGroup::from_problems(problems) };
        }
        let build_family = |group: ProblemGroup| {
            let effects: Vec<_> =
                group.problems.iter().filter_map(|problem| effects_by_cause.remove(&problem.id)).flatten().collect();
            let effect_count = effects.len();
            let effects = (1..)
                .zip(effects)
                .map(|(number, effect)| ProblemGroup { is_last_effect: Some(number == effect_count), ..effect });
            Vec::from_iter([group].into_iter().chain(effects))
        };
        let mut families: Vec<_> =
            groups.into_iter().filter(|group| !group.problems.is_empty()).map(build_family).collect();
        families.sort_by_key(|family| compute_family_sort_key(family.iter()).0);
        families.into_iter().flatten().collect()
    }

    /// Removes the `groups` that are listed under another, and returns them by the ID of their cause.
    fn extract_effects(&self, groups: &mut Vec<ProblemGroup>) -> IdMap<Vec<ProblemGroup>> {
        let find_listed_cause = |group: &ProblemGroup| {
            let cause = self
                .find_cause(&group.problems[0])
                .filter(|cause| cause.is_suppressed() == group.problems[0].is_suppressed());
            // A group with a cause of its own stays at the top level, where its effects can follow it.
            cause.filter(|_| group.problems.iter().all(|problem| self.list_effects(problem).next().is_none()))
        };
        let mut effects_by_cause = IdMap::<Vec<_>>::default();
        for group in groups.extract_if(.., |group| find_listed_cause(group).is_some()) {
            effects_by_cause.entry(group.problems[0].cause_id.unwrap_or_default()).or_default().push(group);
        }
        for effects in effects_by_cause.values_mut() {
            // The loads are listed in the order in which they broke, and the deadlines last.
            let has_sla = |group: &ProblemGroup| group.problems.iter().any(|problem| problem.kind.is_sla());
            effects.sort_by_key(|group| (has_sla(group), group.problems[0].started_at));
            if effects.len() > MAX_LISTED_EFFECTS
                && let Some(cause) = find_listed_cause(&effects[0])
            {
                let listed_count = effects.iter().filter(|group| has_sla(group)).count().min(MAX_LISTED_EFFECTS - 1);
                let member_count = effects.len() - listed_count;
                let mut problems: Vec<_> = effects.drain(..member_count).flat_map(|group| group.problems).collect();
                problems.sort_by_key(|problem| problem.get_sort_key());
                let common_cause = Some(CommonCause { kind: CauseKind::Upstream(cause.clone()), member_count });
                effects.insert(0, ProblemGroup { common_cause, ..ProblemGroup::from_problems(problems) });
            }
        }
        effects_by_cause
    }

    fn group_failures_by_error(&self, groups: &[ProblemGroup]) -> Vec<GroupCluster> {
        let mut clusters = BTreeMap::<(Id, bool), GroupCluster>::new();
        for (group_index, problem) in groups.iter().map(|group| &group.problems[0]).enumerate() {
            if problem.kind == ProblemKind::Failed
                && let Some(run_view) = self.find_run(problem.subject_ref)
                && let Some((_, error)) = run_view.get_run().errors.first()
            {
                let create_cluster = || (Vec::new(), CauseKind::SameError(error.clone()));
                let cluster_key = (error.get_signature(), problem.is_suppressed());
                clusters.entry(cluster_key).or_insert_with(create_cluster).0.push(group_index);
            }
        }
        let is_evidence = |(member_indexes, cause_kind): &GroupCluster| {
            member_indexes.len() >= MIN_ERROR_GROUP_SIZE
                && !matches!(cause_kind, CauseKind::SameError(error) if error.is_generic_error())
        };
        clusters.into_values().filter(is_evidence).collect()
    }

    /// Groups late or overdue loaders whose `due_at` is not before the latest `last_load_at` among them.
    fn group_simultaneous_outages(&self, groups: &[ProblemGroup]) -> Vec<GroupCluster> {
        let build_candidate = |(group_index, group): (usize, &ProblemGroup)| {
            let problem = &group.problems[0];
            if !matches!(problem.kind, ProblemKind::Overdue | ProblemKind::Late) {
                return None;
            }
            let loader_status = self.find_loader(problem.subject_ref)?;
            Some((loader_status.loader.last_load_at?, loader_status.due_at?, problem.is_suppressed(), group_index))
        };
        let mut candidates: Vec<_> = groups.iter().enumerate().filter_map(build_candidate).collect();
        let mut clusters = Vec::new();
        candidates.sort_unstable();
        while candidates.len() >= MIN_OUTAGE_GROUP_SIZE
            && let Some(&(stopped_at, _, is_cluster_suppressed, _)) = candidates.last()
        {
            let is_cluster_member = |(_, due_at, is_suppressed, _): &(Time, Time, bool, usize)| {
                *due_at >= stopped_at && *is_suppressed == is_cluster_suppressed
            };
            if candidates.iter().filter(|candidate| is_cluster_member(candidate)).count() < MIN_OUTAGE_GROUP_SIZE {
                candidates.pop();
                continue;
            }
            let member_indexes = candidates
                .extract_if(.., |candidate| is_cluster_member(candidate))
                .map(|(.., group_index)| group_index)
                .collect();
            clusters.push((member_indexes, CauseKind::Outage(stopped_at, self.clock)));
        }
        clusters
    }
}
