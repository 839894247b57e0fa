//! Lists journal entries and max interval changes.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use chrono::Utc;
use serde_json::{Value, json};

use crate::actions::{MergedJournal, read_journal};
use crate::cli::args::{JournalArgs, ListFormat};
use crate::cli::global_args::GlobalArgs;
use crate::cli::output::{EXIT_UNKNOWN, print_error, write_json, write_stdout, write_table};
use crate::cli::time_argument::TimeArgument;
use crate::config::{Config, PasswordOptions, Settings, extract_addresses};
use crate::domain::{Clock, Id, JournalEntry, Zone, contains_all_terms};
use crate::present::{JOURNAL_ENTRY_FIELDS, build_journal_entry_json, format_skipped_entries, write_csv_objects};

const CHANGE_FIELDS: [&str; 8] = ["server", "at", "subject", "owners", "before", "after", "user", "reason"];

pub struct JournalQueryResult {
    /// Sorted by time, newest first.
    pub entries: Vec<Arc<JournalEntry>>,
    pub zone: Zone,
    pub exit_code: u8,
}

pub fn query_journal(global_args: &GlobalArgs, journal_args: &JournalArgs) -> Result<JournalQueryResult> {
    let config = Config::load_file(global_args.config_path.as_deref())?;
    let overrides = global_args.to_overrides();
    let has_servers = overrides.has_server_selector() || config.has_servers();
    let server_settings = if has_servers { Settings::resolve_all_servers(&config, &overrides)? } else { Vec::new() };
    let single_server = server_settings.first().filter(|_| server_settings.len() == 1);
    let zone = overrides.timezone.or(single_server.and_then(|server| server.timezone)).unwrap_or(Zone::System);
    let start_time = journal_args.start_time.as_deref().map(TimeArgument::parse_start_time).transpose()?;
    let shared_journal_servers = Settings::with_passwords(
        if journal_args.is_local_only { Vec::new() } else { server_settings.clone() },
        PasswordOptions::default(),
    );
    let MergedJournal { entries, mut read_errors, skipped_count } = read_journal(
        &config.resolve_state_directory()?,
        single_server.map(|server| &server.address),
        shared_journal_servers.as_deref().unwrap_or_default(),
    )?;
    read_errors
        .extend(shared_journal_servers.err().map(|error| format!("showing only this account's entries: {error:#}")));
    for message in read_errors.iter().chain(&format_skipped_entries(skipped_count)) {
        print_error(message);
    }
    let exit_code = if read_errors.is_empty() { 0 } else { EXIT_UNKNOWN };
    let start_time = start_time.map(|time_argument| time_argument.resolve_time(Clock { now: Utc::now(), zone }));
    let search_text = journal_args.search_terms.join(" ");
    let matches_name = |name_filter: &Option<String>, names: Vec<String>| {
        name_filter
            .as_ref()
            .is_none_or(|name_filter| names.iter().any(|name| Id::from_name(name) == Id::from_name(name_filter)))
    };
    let is_match = |entry: &&Arc<JournalEntry>| {
        Some(entry.created_at) >= start_time
            && contains_all_terms(&entry.build_search_text(), &search_text)
            && matches_name(&journal_args.loader_name, entry.list_subjects())
            && matches_name(&journal_args.owner_address, list_owners(entry))
    };
    Ok(JournalQueryResult { entries: entries.iter().filter(is_match).cloned().collect(), zone, exit_code })
}

fn list_subjects(entry: &JournalEntry) -> Vec<String> {
    vec![entry.subject.clone()]
}

fn list_owners(entry: &JournalEntry) -> Vec<String> {
    extract_addresses(entry.get_interval_change_owners().unwrap_or_default())
}

pub fn format_entry_time(entry: &JournalEntry, zone: Zone) -> String {
    zone.to_local_time(entry.created_at).format("%Y-%m-%d %H:%M:%S").to_string()
}

pub fn run_journal(global_args: &GlobalArgs, journal_args: &JournalArgs) -> Result<u8> {
    let JournalQueryResult { entries, zone, exit_code } = query_journal(global_args, journal_args)?;
    let json_entries = entries.iter().map(|entry| build_journal_entry_json(entry, zone));
    let build_row = |entry: &Arc<JournalEntry>| {
        let reason_suffix = entry.reason.as_ref().map_or_default(|reason| format!(" ({reason})"));
        let (time, user) = (format_entry_time(entry, zone), format!("{}@{}", entry.user, entry.host));
        let detail = format!("{}{reason_suffix}: {}", entry.description, entry.detail);
        [time, user, entry.server_name.clone(), entry.subject.clone(), entry.outcome.get_label(), detail]
    };
    let headings = ["TIME", "USER", "SERVER", "SUBJECT", "OUTCOME", "DETAIL"];
    write_stdout(|writer| match journal_args.format {
        ListFormat::Json => write_json(writer, &json!({ "entries": json_entries.collect::<Value>() })),
        ListFormat::Csv => write_csv_objects(writer, &JOURNAL_ENTRY_FIELDS, json_entries),
        ListFormat::Table if entries.is_empty() => writeln!(writer, "No entries."),
        ListFormat::Table => write_table(writer, headings, entries.iter().map(build_row)),
    })?;
    Ok(exit_code)
}

/// Groups `entries` by each name that `list_names` returns, sorted by descending entry count.
fn group_entries(
    entries: &[Arc<JournalEntry>],
    list_names: impl Fn(&JournalEntry) -> Vec<String>,
) -> Vec<(String, Vec<&JournalEntry>)> {
    let mut groups = BTreeMap::<String, Vec<&JournalEntry>>::new();
    for entry in entries {
        for name in list_names(entry) {
            groups.entry(name).or_default().push(entry);
        }
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, grouped_entries)| std::cmp::Reverse(grouped_entries.len()));
    groups
}

/// Prints the max interval changes with their times and reasons, and the change counter per loader and owner.
pub fn run_changes(global_args: &GlobalArgs, journal_args: &JournalArgs) -> Result<u8> {
    let JournalQueryResult { mut entries, zone, exit_code } = query_journal(global_args, journal_args)?;
    entries.retain(|entry| entry.get_interval_change_owners().is_some());
    let groupings =
        [("LOADER", group_entries(&entries, list_subjects)), ("OWNER", group_entries(&entries, list_owners))];
    let json_entries = entries.iter().map(|entry| build_journal_entry_json(entry, zone));
    write_stdout(|writer| match journal_args.format {
        ListFormat::Json => {
            let build_count_json =
                |(name, changes): &(String, Vec<&JournalEntry>)| json!({ "name": name, "changes": changes.len() });
            let [loader_counts, owner_counts] =
                groupings.map(|(_, groups)| groups.iter().map(build_count_json).collect::<Value>());
            let changes: Value = json_entries.collect();
            write_json(writer, &json!({ "changes": changes, "by_loader": loader_counts, "by_owner": owner_counts }))
        }
        ListFormat::Csv => write_csv_objects(writer, &CHANGE_FIELDS, json_entries),
        ListFormat::Table if entries.is_empty() => {
            writeln!(writer, "No max interval was changed through etltop.")
        }
        ListFormat::Table => {
            let build_row = |entry: &Arc<JournalEntry>| {
                let [old_value, new_value, reason] =
                    [&entry.old_value, &entry.new_value, &entry.reason].map(|text| text.clone().unwrap_or_default());
                let time = format_entry_time(entry, zone);
                [time, entry.subject.clone(), old_value, new_value, entry.user.clone(), reason]
            };
            write_table(writer, ["TIME", "LOADER", ">FROM", ">TO", "USER", "REASON"], entries.iter().map(build_row))?;
            for (heading, groups) in groupings {
                writeln!(writer)?;
                let build_row = |(name, changes): (String, Vec<&JournalEntry>)| {
                    let [first_time, last_time] =
                        [changes.len() - 1, 0].map(|index| format_entry_time(changes[index], zone));
                    [name, changes.len().to_string(), first_time, last_time]
                };
                write_table(writer, [heading, ">CHANGES", "FIRST", "LAST"], groups.into_iter().map(build_row))?;
            }
            Ok(())
        }
    })?;
    Ok(exit_code)
}
