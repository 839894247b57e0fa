//! Lists the loads upstream and downstream of a loader, or every load with a dependency, in the order in which they run.

use super::list_row::{Grouping, ListField, ListRow};
use crate::assess::Assessment;
use crate::domain::{Dag, Id, SubjectRef, compare_names};
use crate::present::{DependencyLine, Relation, format_duration};
use crate::tui::focus::Focus;
use crate::tui::widgets::{StyledLine, TableColumn, theme};

pub struct DependencyRow {
    line: DependencyLine,
    name: String,
    /// For a load that is not monitored, an ID that no loader has.
    loader_id: Id,
}

fn format_name_cell(row: &DependencyRow, _: &Assessment, width: u16) -> StyledLine {
    let (marker, style) = match row.line.relation {
        None => return StyledLine::from_name(&row.name, width),
        Some(Relation::Upstream) => ("↑", theme::PLAIN),
        Some(Relation::Selected) => ("●", theme::BOLD),
        Some(Relation::Downstream) => ("↓", theme::PLAIN),
    };
    let path_marker = if row.line.is_critical { "*" } else { " " };
    StyledLine::new(format!("{marker}{path_marker} "), theme::ACCENT).append_span(row.name.clone(), style)
}

fn format_state_cell(row: &DependencyRow, assessment: &Assessment, _: u16) -> StyledLine {
    let problems = assessment.list_problems(SubjectRef::Loader(row.loader_id));
    let icon = match (problems.first(), assessment.get_loader(row.loader_id)) {
        (Some(problem), _) => theme::get_problem_icon(problem),
        (None, Some(status)) => theme::get_loader_icon(status.state),
        (None, None) => return StyledLine::new_dim(row.line.state_text.clone()),
    };
    StyledLine::from_status_icon(icon, &row.line.state_text)
}

impl ListRow for DependencyRow {
    const TITLE: &str = "Dependencies";
    const STATE_FIELD_INDEX: Option<usize> = Some(1);
    const NAME_FIELD_INDEX: usize = 0;
    const PREVIEW_LAYOUT: (u16, u16) = (45, 18);
    const FIELDS: &[ListField<Self>] = &[
        ListField::new_sortable(
            TableColumn::new_left_aligned("LOADER", 21).with_max_width(40),
            format_name_cell,
            |a, b| compare_names(&a.name, &b.name),
        ),
        ListField::new(TableColumn::new_left_aligned("STATE", 13).with_max_width(16), format_state_cell),
        ListField::new(TableColumn::new_right_aligned("TAKES", 6), |row, _, _| {
            StyledLine::from_optional_text(row.line.duration.map(format_duration))
        }),
        ListField::new(TableColumn::new_left_aligned("AFTER", 24).with_max_width(60), |row, _, _| {
            StyledLine::new_plain(row.line.upstream_text.clone())
        }),
        ListField::new(
            TableColumn::new_left_aligned("SLA", 30).with_max_width(80).with_drop_priority(1),
            |row, _, _| StyledLine::from_optional_text(row.line.sla_text.clone()),
        ),
    ];
    const GROUPINGS: &[Grouping<Self>] = &[("state", |row| row.line.state_text.clone())];

    fn collect_rows(assessment: &Assessment, subject_filter: Option<SubjectRef>) -> Vec<Self> {
        let build_row = |line: DependencyLine| {
            let node = assessment.get_graph_node(line.node_index);
            let loader_id = node.loader_status.map_or_else(|| Id::from_name(node.name), |status| status.loader.id);
            Self { line, name: node.name.into(), loader_id }
        };
        let selected_index = subject_filter.and_then(|subject_ref| assessment.find_node_index(subject_ref));
        assessment.list_dependency_lines(selected_index).into_iter().map(build_row).collect()
    }

    fn get_id(&self) -> Id {
        self.loader_id
    }

    fn get_focus(&self) -> Focus {
        Focus::Loader(self.loader_id)
    }

    fn get_search_text(&self) -> String {
        format!("{} {} {}", self.name, self.line.state_text, self.line.upstream_text)
    }

    fn get_empty_message(_: &Assessment) -> String {
        "No dependency is known. Declare one with [[dependency]] in the config.".into()
    }

    fn format_row_summary(rows: &[Self]) -> Option<String> {
        rows.iter().any(|row| row.line.is_critical).then(|| "* critical path".into())
    }

    fn get_caption(assessment: &Assessment) -> Option<String> {
        let count_edges = |dag: &Dag| dag.upstream_edges.iter().map(Vec::len).sum::<usize>();
        let has_inferred_edges =
            count_edges(assessment.get_complete_dag()) > count_edges(&assessment.dependency_graph.declared);
        has_inferred_edges.then(|| "accept inferred: `etltop dependencies --format toml`".into())
    }
}
