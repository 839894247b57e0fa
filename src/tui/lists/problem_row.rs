//! Lists the problems of one or all servers.

use std::sync::Arc;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use super::list_row::{Grouping, ListField, ListRow, RowCollector, format_owners_cell, get_owner_group_key};
use super::running_panel::draw_running_panel;
use crate::assess::{Assessment, OperatorOverrides, ProblemGroup, compute_family_sort_key};
use crate::domain::{
    Id, LoaderState, Problem, ProblemKind, SourceSnapshot, SubjectRef, compare_names, format_count, format_number,
};
use crate::present::{format_age, truncate_middle};
use crate::tui::focus::Focus;
use crate::tui::widgets::{StyledLine, TableColumn, theme};

pub struct ProblemRow {
    problem: Arc<Problem>,
    /// All problems that the row represents; `problem` is the most severe.
    problem_group: Arc<ProblemGroup>,
    owners: String,
    is_stale: bool,
    /// The index and assessment of the row's server, in a multi-server list.
    indexed_assessment: Option<(usize, Arc<Assessment>)>,
}

impl ProblemRow {
    fn get_assessment<'a>(&'a self, selected_assessment: &'a Assessment) -> &'a Assessment {
        self.indexed_assessment.as_ref().map_or(selected_assessment, |(_, server_assessment)| server_assessment)
    }

    fn get_server_name(&self) -> &str {
        self.indexed_assessment.as_ref().map_or("", |(_, server_assessment)| &server_assessment.settings.name)
    }

    pub fn compute_row_id(problem: &Problem, server_name: &str) -> Id {
        problem.id.with_bytes(server_name)
    }

    fn new(problem_group: ProblemGroup, assessment: &Assessment) -> Self {
        let get_owners = |problem: &Arc<Problem>| {
            assessment.find_loader(problem.subject_ref).map_or("", |status| &status.loader.owners)
        };
        let most_severe_problem = &problem_group.problems[0];
        let owners = get_owners(most_severe_problem);
        let has_common_owners = problem_group.problems.iter().all(|problem| get_owners(problem) == owners);
        let is_stale = most_severe_problem.kind != ProblemKind::Source
            && assessment.find_source(most_severe_problem.subject_ref).is_some_and(SourceSnapshot::is_degraded);
        Self {
            problem: most_severe_problem.clone(),
            is_stale,
            owners: if has_common_owners { owners } else { "several" }.into(),
            problem_group: Arc::new(problem_group),
            indexed_assessment: None,
        }
    }

    fn collect_multi_server_rows(server_assessments: &[Arc<Assessment>]) -> Vec<Self> {
        let collect_server_rows = |(server_index, server_assessment): (usize, &Arc<Assessment>)| {
            let server_assessment = server_assessment.clone();
            Self::collect_rows(&server_assessment, None)
                .into_iter()
                .map(move |row| Self { indexed_assessment: Some((server_index, server_assessment.clone())), ..row })
        };
        let mut families = Vec::<Vec<Self>>::new();
        for row in server_assessments.iter().enumerate().flat_map(collect_server_rows) {
            match families.last_mut().filter(|_| row.problem_group.is_last_effect.is_some()) {
                Some(family) => family.push(row),
                None => families.push(vec![row]),
            }
        }
        families.sort_by_key(|family| compute_family_sort_key(family.iter().map(|row| &*row.problem_group)));
        families.into_iter().flatten().collect()
    }
}

/// Returns the icon and kind label of `problem`, abbreviated if they do not fit in `width`.
fn format_kind_cell(problem: &Problem, width: u16) -> StyledLine {
    let full_label = problem.kind.get_label();
    let label = match problem.kind {
        _ if full_label.len() + 2 <= width.into() => full_label.as_str(),
        ProblemKind::SuspectedDead => "dead?",
        ProblemKind::Incomplete => "partial",
        ProblemKind::MissedRun => "missed",
        ProblemKind::SlaAtRisk => "at risk",
        ProblemKind::SlaMissed => "SLA",
        ProblemKind::StaleInput => "stale",
        ProblemKind::NoNewData => "no data",
        ProblemKind::WatermarkGap => "gap",
        ProblemKind::WatermarkFuture => "future",
        ProblemKind::WatermarkLag => "lag",
        ProblemKind::WatermarkOverlap => "overlap",
        ProblemKind::ScheduleDrift => "drift",
        ProblemKind::PendingChanges => "pending",
        ProblemKind::InvalidData => "data",
        ProblemKind::DeliveryFailure => "unsent",
        _ => &full_label,
    };
    StyledLine::from_status_icon(theme::get_problem_icon(problem), label)
}

fn format_subject_cell(row: &ProblemRow, _: &Assessment, width: u16) -> StyledLine {
    let branch = row
        .problem_group
        .is_last_effect
        .filter(|_| width < u16::MAX)
        .map_or("", |is_last| if is_last { "└ " } else { "├ " });
    match &row.problem_group.common_cause {
        Some(cause) => StyledLine::new_dim(branch).append_span(cause.format_member_count(), theme::BOLD),
        None if branch.is_empty() => StyledLine::from_name(&row.problem.subject, width),
        None => StyledLine::new_dim(branch)
            .append_span(truncate_middle(&row.problem.subject, width.saturating_sub(2).into()), theme::PLAIN),
    }
}

fn format_detail_cell(row: &ProblemRow, assessment: &Assessment, _: u16) -> StyledLine {
    let overrides = row.get_assessment(assessment).get_overrides(&row.problem.subject);
    let is_retriggering = overrides.is_some_and(OperatorOverrides::has_pending_retrigger);
    let kind_chunks = row.problem_group.problems.chunk_by(|a, b| a.kind == b.kind);
    let other_kind_labels: Vec<_> =
        kind_chunks.skip(1).map(|problems| format!("+{}", problems[0].kind.get_label())).collect();
    let common_cause = row.problem_group.common_cause.as_ref();
    StyledLine::default()
        .append_segment(
            overrides.is_some_and(|overrides| overrides.is_queued).then(|| StyledLine::new("○ queued", theme::ACCENT)),
        )
        .append_segment(is_retriggering.then(|| StyledLine::new("▶ retriggered", theme::ACCENT)))
        .append_segment(row.problem.get_suppression_label().map(|label| StyledLine::new_plain(format!("({label})"))))
        .append_segment(
            (!other_kind_labels.is_empty()).then(|| StyledLine::new(other_kind_labels.join(" "), theme::WARNING)),
        )
        .append_segment(StyledLine::new_plain(
            common_cause.map_or_else(|| row.problem.format_detail(), ToString::to_string),
        ))
}

impl ListRow for ProblemRow {
    const TITLE: &str = "Problems";
    const NAME_FIELD_INDEX: usize = 2;
    const MULTI_SERVER_ROW_COLLECTOR: Option<RowCollector<Self>> = Some(Self::collect_multi_server_rows);
    const SERVER_GROUPING_INDEX: Option<usize> = Some(2);
    const PREVIEW_LAYOUT: (u16, u16) = (40, 18);
    const SECONDARY_PANEL: Option<fn(&mut Buffer, Rect, &Assessment)> = Some(draw_running_panel);
    const FIELDS: &[ListField<Self>] = &[
        ListField::new(TableColumn::new_left_aligned("PROBLEM", 9).with_max_width(19), |row, _, width| {
            format_kind_cell(&row.problem, width)
        }),
        ListField::new_sortable(
            TableColumn::new_left_aligned("SERVER", 8).with_max_width(20).mark_as_multi_server_only(),
            |row, assessment, width| {
                let style =
                    if row.get_assessment(assessment).settings.is_production { theme::BOLD } else { theme::PLAIN };
                StyledLine::new(truncate_middle(row.get_server_name(), width.into()), style)
            },
            |a, b| compare_names(a.get_server_name(), b.get_server_name()),
        ),
        ListField::new_sortable(
            TableColumn::new_left_aligned("SUBJECT", 19).with_max_width(36),
            format_subject_cell,
            |a, b| compare_names(&a.problem.subject, &b.problem.subject),
        ),
        ListField::new_sortable(
            TableColumn::new_right_aligned("SINCE", 6),
            |row, assessment, _| {
                let now = row.get_assessment(assessment).clock.now;
                StyledLine::from_optional_text(row.problem.started_at.map(|started_at| format_age(now - started_at)))
            },
            |a, b| b.problem.started_at.cmp(&a.problem.started_at),
        ),
        ListField::new(TableColumn::new_left_aligned("DETAIL", 29).with_max_width(400), format_detail_cell),
        ListField::new_sortable(
            TableColumn::new_left_aligned("OWNERS", 20).with_max_width(26).with_drop_priority(1),
            |row, _, width| format_owners_cell(&row.owners, width),
            |a, b| compare_names(&a.owners, &b.owners),
        ),
    ];
    const GROUPINGS: &[Grouping<Self>] = &[
        ("kind", |row| row.problem.kind.get_label()),
        ("owner", |row| get_owner_group_key(&row.owners)),
        ("server", |row| row.get_server_name().into()),
    ];

    fn collect_rows(assessment: &Assessment, _: Option<SubjectRef>) -> Vec<Self> {
        assessment.group_problems().into_iter().map(|problem_group| Self::new(problem_group, assessment)).collect()
    }

    fn get_id(&self) -> Id {
        // A group's id derives from its common cause, because its first member can change.
        let server_name = self.get_server_name();
        match &self.problem_group.common_cause {
            Some(cause) => cause.compute_id().with_bytes(server_name).with_bytes([self.problem.is_suppressed().into()]),
            None => Self::compute_row_id(&self.problem, server_name),
        }
    }

    fn get_server_index(&self) -> Option<usize> {
        self.indexed_assessment.as_ref().map(|(server_index, _)| *server_index)
    }

    fn get_focus(&self) -> Focus {
        if self.problem_group.common_cause.is_some() {
            Focus::ProblemGroup(self.problem_group.clone())
        } else {
            Focus::Problem(self.problem.clone())
        }
    }

    fn list_members(&self) -> Vec<(Id, Focus)> {
        let build_member = |problem: &Arc<Problem>| {
            let row_problem = if self.problem_group.common_cause.is_some() { problem } else { &self.problem };
            (Self::compute_row_id(row_problem, self.get_server_name()), Focus::Problem(problem.clone()))
        };
        self.problem_group.problems.iter().map(build_member).collect()
    }

    fn expand_groups(rows: Vec<Self>, selected_assessment: &Assessment) -> Vec<Self> {
        let expand_group = |row: Self| {
            let build_member_row = |problem: &Arc<Problem>| {
                let problem_group = ProblemGroup::from_problems(vec![problem.clone()]);
                Self {
                    indexed_assessment: row.indexed_assessment.clone(),
                    ..Self::new(problem_group, row.get_assessment(selected_assessment))
                }
            };
            if row.problem_group.common_cause.is_some() {
                row.problem_group.problems.iter().map(build_member_row).collect()
            } else {
                vec![row]
            }
        };
        rows.into_iter().flat_map(expand_group).collect()
    }

    fn get_search_text(&self) -> String {
        let Problem { kind, severity, subject, .. } = &*self.problem;
        let format_member = |problem: &Arc<Problem>| {
            format!("{} {} {}", problem.kind.get_label(), problem.subject, problem.format_detail())
        };
        let detail_text = self.problem_group.problems.iter().map(format_member).collect::<Vec<_>>().join(" ");
        let (server_name, kind_label) = (self.get_server_name(), kind.get_label());
        let suppression_label = self.problem.get_suppression_label().unwrap_or_default();
        format!("{server_name} {severity} {kind_label} {subject} {detail_text} {} {suppression_label}", self.owners)
    }

    fn get_state_aliases(&self) -> String {
        let format_aliases = |problem: &Arc<Problem>| {
            let suppression_label = problem.get_suppression_label().unwrap_or_default();
            format!("{} {} {suppression_label} ", problem.kind.get_label(), problem.severity)
        };
        self.problem_group.problems.iter().map(format_aliases).collect()
    }

    fn is_inactive(&self) -> bool {
        self.problem.is_suppressed() || self.is_stale
    }

    fn get_empty_message(assessment: &Assessment) -> String {
        let source_names: Vec<_> = assessment.snapshot.sources.iter().map(|source| source.name.as_str()).collect();
        let unmonitored_text = match assessment.count_loaders(LoaderState::Unmonitored) {
            0 => String::new(),
            loader_count => {
                format!("\nMissed loads are not detected for {}.", format_count(loader_count, "unmonitored loader"))
            }
        };
        let warnings_text =
            assessment.list_source_warnings().map(|warning| format!("\n{warning}")).collect::<Vec<_>>().concat();
        format!("✓ No problems in {}.{unmonitored_text}{warnings_text}", source_names.join(", "))
    }

    fn format_row_summary(rows: &[Self]) -> Option<String> {
        let problem_count: usize = rows.iter().map(|row| row.problem_group.problems.len()).sum();
        (problem_count > rows.len())
            .then(|| format!("{} on {}", format_number(problem_count as i64), format_count(rows.len(), "line")))
    }

    fn get_caption(assessment: &Assessment) -> Option<String> {
        assessment.list_source_warnings().next().map(|_| "some rows are hidden: see `etltop doctor`".into())
    }
}
