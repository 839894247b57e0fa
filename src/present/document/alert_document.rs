//! Builds alert documents, for a watcher's digest and for mail that an operator sends.

use std::collections::HashSet;

use super::alert_item::{AlertItem, ItemState};
use super::message_document::{DocumentBlock, MessageDocument, StatusColor};
use super::suggested_commands::format_command;
use crate::assess::Assessment;
use crate::domain::{Id, IdMap, Problem, SubjectRef, format_count, format_list, format_number};

/// The maximum number of detailed items, and of additional one-line items.
const MAIL_ITEM_LIMITS: (usize, usize) = (5, 100);
const CHAT_ITEM_LIMITS: (usize, usize) = (2, 25);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AlertSection {
    Escalated,
    New,
    StillOpen,
    Cleared,
}

/// Merges the active `items` of each loader into its first, most severe item.
fn merge_items_by_loader(items: Vec<AlertItem>, assessment: &Assessment) -> Vec<AlertItem> {
    let (mut merged_items, mut item_indexes) = (Vec::<AlertItem>::new(), IdMap::default());
    for item in items {
        if let Some(status) = item.find_active_loader(assessment)
            && let item_index = *item_indexes.entry(status.loader.id).or_insert(merged_items.len())
            && let Some(first_item) = merged_items.get_mut(item_index)
            && let (ItemState::Active(merged_kinds), ItemState::Active(kinds)) = (&mut first_item.state, &item.state)
        {
            merged_kinds.extend(kinds);
            first_item.extra_fields.insert(0, ("Also", format!("{}: {}", item.state.format_label(false), item.detail)));
        } else {
            merged_items.push(item);
        }
    }
    merged_items
}

/// Formats the number of `items` in each state, for example `2 failed, 133 overdue`.
fn format_state_counts<'a>(items: impl IntoIterator<Item = &'a AlertItem>) -> String {
    let mut items = Vec::from_iter(items);
    items.sort_by_cached_key(|item| (item.color, item.state.format_label(false)));
    let groups = items.chunk_by(|item, next_item| item.color == next_item.color && item.state == next_item.state);
    let count_texts = groups.map(|group| format_number(group.len() as i64) + " " + &group[0].state.format_label(true));
    count_texts.collect::<Vec<_>>().join(", ")
}

impl MessageDocument {
    /// Builds a watcher's alert. Each of `sections` must have at least one item.
    pub(crate) fn from_alert_items(
        assessment: &Assessment,
        mut sections: Vec<(AlertSection, Vec<AlertItem>)>,
        is_mail: bool,
    ) -> Self {
        let alerted_ids: Vec<_> =
            sections.iter().flat_map(|(_, items)| items).filter_map(|item| item.problem_id).collect();
        let (mut grouped_ids, mut cause_blocks) = (HashSet::<Id>::new(), Vec::new());
        for group in assessment.group_problems() {
            let Some(cause) = &group.common_cause else { continue };
            let member_ids: HashSet<_> = group.problems.iter().map(|problem| problem.id).collect();
            let alerted_count = alerted_ids.iter().filter(|id| member_ids.contains(id)).count();
            let count_suffix = match alerted_count {
                0 => continue,
                _ if alerted_count < group.problems.len() => {
                    format!(" ({} in this alert)", format_number(alerted_count as i64))
                }
                _ => String::new(),
            };
            let title = format!("{}{count_suffix} {cause}", cause.format_member_count());
            cause_blocks.push(DocumentBlock::ItemTitle(StatusColor::Critical, title));
            grouped_ids.extend(member_ids);
        }
        for (_, items) in &mut sections {
            // List ungrouped problems first, so that a large group with a common cause does not hide them.
            items.sort_by_key(|item| item.problem_id.is_some_and(|id| grouped_ids.contains(&id)));
            *items = merge_items_by_loader(std::mem::take(items), assessment);
        }
        let item_limits = if is_mail { MAIL_ITEM_LIMITS } else { CHAT_ITEM_LIMITS };
        let mut document = Self::from_sections(assessment, &sections, item_limits);
        document.blocks.splice(..0, cause_blocks);
        if sections.iter().all(|(section, _)| *section == AlertSection::StillOpen) {
            document.title.insert_str(0, "Reminder: ");
        } else if sections.iter().any(|(section, _)| *section == AlertSection::Escalated) {
            document.title.insert_str(0, "Escalated: ");
        }
        document
    }

    /// Builds the notice that a watcher sends if `cause` prevents its alerts. It lists the alertable `problems`.
    pub fn build_watch_failure_notice(assessment: &Assessment, cause: &str, problems: &[&Problem]) -> Self {
        let title = format!("not watched, with {}", format_count(problems.len(), "open problem"));
        let mut document = Self::new(assessment, StatusColor::Critical, &title);
        document
            .blocks
            .push(DocumentBlock::Text(format!("`etltop watch` cannot send the alerts of this server: {cause}")));
        let rows = problems.iter().map(|problem| AlertItem::from_problem(problem).build_summary_row(assessment));
        document.add_table(&["Name", "State", "Detail"], rows, MAIL_ITEM_LIMITS.1);
        document
    }

    /// Builds a status document for `subject_refs`, including those without a problem.
    pub fn from_subjects(assessment: &Assessment, subject_refs: &[SubjectRef]) -> Self {
        let build_item = |subject_ref: &SubjectRef| AlertItem::from_subject(*subject_ref, assessment);
        let mut items: Vec<_> = subject_refs.iter().map(build_item).collect();
        items.sort_by_key(|item| item.color);
        let has_no_problem = items.iter().all(|item| item.state == ItemState::NoProblem);
        let names_text = format_list(&Vec::from_iter(items.iter().map(|item| &item.name)), 2);
        let mut document = Self::from_sections(assessment, &[(AlertSection::New, items)], MAIL_ITEM_LIMITS);
        document.note_title_prefix = has_no_problem.then_some(names_text);
        document.add_source_warnings(assessment);
        document
    }

    fn from_sections(
        assessment: &Assessment,
        sections: &[(AlertSection, Vec<AlertItem>)],
        (mut max_detailed_count, max_row_count): (usize, usize),
    ) -> Self {
        let all_items: Vec<_> = sections.iter().flat_map(|(_, items)| items).collect();
        let color = all_items.iter().map(|item| item.color).min().unwrap_or(StatusColor::Neutral);
        if let [item] = all_items[..] {
            let blocks = item.build_blocks(assessment);
            return Self { blocks, ..Self::new(assessment, color, &item.format_headline(assessment)) };
        }
        let mut seen_names = HashSet::new();
        let names: Vec<_> = all_items.iter().map(|item| &item.name).filter(|name| seen_names.insert(*name)).collect();
        let title = format!("{}: {}", format_state_counts(all_items.iter().copied()), format_list(&names, 2));
        let mut document = Self::new(assessment, color, &title);
        // In a long digest, limit the detailed items so that the summary table is visible on a phone.
        if all_items.len() > max_detailed_count {
            max_detailed_count = max_detailed_count.min(2);
        }
        for (section, items) in sections {
            if sections.len() > 1 {
                let heading = match section {
                    AlertSection::Escalated => "Escalated",
                    AlertSection::New => "New",
                    AlertSection::StillOpen => "Still open",
                    AlertSection::Cleared => "Cleared",
                };
                document.blocks.push(DocumentBlock::Heading(format!("{heading}: {}", format_state_counts(items))));
            }
            let is_cleared = *section == AlertSection::Cleared;
            let detailed_count = if is_cleared { 0 } else { max_detailed_count.min(items.len()) };
            let (detailed_items, summary_items) = items.split_at(detailed_count);
            max_detailed_count -= detailed_count;
            for item in detailed_items {
                document.blocks.push(DocumentBlock::ItemTitle(item.color, item.format_headline(assessment)));
                document.blocks.extend(item.build_blocks(assessment));
            }
            if !detailed_items.is_empty() && !summary_items.is_empty() {
                let summary_title = format!("Also: {}", format_state_counts(summary_items));
                document.blocks.push(DocumentBlock::ItemTitle(StatusColor::Neutral, summary_title));
            }
            let rows = summary_items.iter().map(|item| item.build_summary_row(assessment));
            document.add_table(&["Name", "State", "Detail"], rows, max_row_count / sections.len());
        }
        if all_items.iter().filter(|item| item.is_active()).count() > CHAT_ITEM_LIMITS.0 {
            let command = format_command(assessment, "status", &[]) + " --problems";
            document.blocks.push(DocumentBlock::Text("To list all current problems:".into()));
            document.blocks.push(DocumentBlock::Commands(vec![command]));
        }
        document
    }
}
