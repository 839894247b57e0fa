//! Loads the config file, and validates the references between its sections.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use etcetera::BaseStrategy;
use serde::Deserialize;

use super::connection::DatabaseAddress;
use super::name_or_file::NameOrFile;
use super::preset::{Preset, load_built_in_presets};
use super::rules::{
    AlertRule, Calendar, DependencyRule, IncrementRule, LaunchSpec, LinkRule, MailRoute, MailSettings, MaintenanceRule,
    RejectsRule, ReportRule, RetriggerRule, Runbook, SlaRule, WatchSettings, Webhook, find_declared_cycle,
    has_endless_window,
};
use super::server_config::ServerConfig;
use super::toml_text::{Section, TomlText};
use crate::domain::{format_cycle, format_suggestion};

/// The config file of etltop.
#[derive(Debug, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, default)]
pub struct Config {
    #[serde(rename = "server")]
    pub(super) servers: Vec<Section<ServerConfig>>,
    #[serde(rename = "retrigger")]
    pub(super) retrigger_rules: Vec<Section<RetriggerRule>>,
    #[serde(rename = "link")]
    pub(super) link_rules: Vec<Section<LinkRule>>,
    #[serde(rename = "calendar")]
    pub(super) calendars: Vec<Section<Calendar>>,
    #[serde(rename = "dependency")]
    pub(super) dependency_rules: Vec<Section<DependencyRule>>,
    #[serde(rename = "sla")]
    pub(super) sla_rules: Vec<Section<SlaRule>>,
    #[serde(rename = "source")]
    pub(super) sources: Vec<Section<Preset>>,
    /// The paths of files that each define one source.
    source_files: Vec<PathBuf>,
    #[serde(rename = "increment")]
    pub(super) increment_rules: Vec<Section<IncrementRule>>,
    #[serde(rename = "runbook")]
    pub(super) runbooks: Vec<Section<Runbook>>,
    #[serde(rename = "rejects")]
    pub(super) rejects_rules: Vec<Section<RejectsRule>>,
    pub(super) mail: Option<MailSettings>,
    pub(super) watch: WatchSettings,
    #[serde(rename = "webhook")]
    pub(super) webhooks: Vec<Section<Webhook>>,
    #[serde(rename = "alert")]
    pub(super) alert_rules: Vec<Section<AlertRule>>,
    #[serde(rename = "report")]
    pub(super) report_rules: Vec<Section<ReportRule>>,
    #[serde(rename = "maintenance")]
    pub(super) maintenance_rules: Vec<Section<MaintenanceRule>>,
    /// The directory of the state file and its journal.
    #[serde(rename = "state_dir")]
    state_directory: Option<PathBuf>,
    /// default, vim, emacs, htop, or a file path.
    pub keymap: Option<NameOrFile>,
    /// terminal, dark, light, colour-blind, monochrome, or a file path.
    pub theme: Option<NameOrFile>,
    /// Draw with ASCII characters only.
    #[serde(rename = "ascii")]
    pub is_ascii_only: bool,
    /// Enable the mouse wheel and clicks.
    #[serde(rename = "mouse")]
    pub is_mouse_enabled: bool,
    /// Ring the terminal bell when a new critical problem appears.
    #[serde(rename = "bell")]
    pub is_bell_enabled: bool,
    /// The absolute path of the file, if there is one.
    #[serde(skip)]
    pub(super) path: Option<PathBuf>,
}

fn find_duplicate_index(names: &[&str]) -> Option<usize> {
    (0..names.len()).find(|index| names[..*index].contains(&names[*index]))
}

impl Config {
    /// Parses the config `text` and returns its first `[[source]]`.
    pub fn parse_first_source(text: &str) -> Result<Preset> {
        let toml_text = TomlText::new("the proposed source", text);
        let mut config: Self = toml_text.parse_toml()?;
        config.resolve_sources(&toml_text)?;
        config.sources.into_iter().next().map(|source| source.value).context("the proposed config has no [[source]]")
    }

    pub fn get_default_path() -> Option<PathBuf> {
        Some(etcetera::choose_base_strategy().ok()?.config_dir().join("etltop/config.toml"))
    }

    /// Loads the file at `path` or, if `path` is `None`, the default file if it exists.
    pub fn load_file(path: Option<&Path>) -> Result<Self> {
        let default_path = Self::get_default_path();
        let Some(path) = path.or(default_path.as_deref().filter(|default_path| default_path.exists())) else {
            return Ok(Self::default());
        };
        let toml_text = TomlText::read_file(path)?;
        let mut config: Self = toml_text.parse_toml()?;
        config.resolve_relative_paths(std::path::absolute(path)?.parent().unwrap_or(path));
        config.resolve_sources(&toml_text)?;
        config.validate_server_names(&toml_text)?;
        config.validate_dependencies(&toml_text)?;
        config.validate_destinations(&toml_text)?;
        config.path = Some(std::path::absolute(path)?);
        config.validate_maintenance(&toml_text)?;
        config.register_secret_commands();
        (1..).zip(&mut config.alert_rules).for_each(|(number, rule)| rule.value.number = number);
        Ok(config)
    }

    fn resolve_sources(&mut self, toml_text: &TomlText) -> Result<()> {
        let built_in_presets = load_built_in_presets()?;
        for Section { offset, value: source } in &mut self.sources {
            source.apply_base_preset(&built_in_presets).map_err(|error| toml_text.build_error_at(*offset, &error))?;
        }
        for path in &self.source_files {
            let source_file = TomlText::read_file(path)?;
            let mut source: Preset = source_file.parse_toml()?;
            source.apply_base_preset(&built_in_presets).map_err(|error| source_file.build_error_at(0, &error))?;
            self.sources.push(Section { offset: 0, value: source });
        }
        for (index, source) in self.sources.iter().enumerate() {
            let Preset { name, server, .. } = &source.value;
            let has_name_conflict = |other_source: &Preset| {
                other_source.name.eq_ignore_ascii_case(name)
                    && (other_source.server.is_none() || server.is_none() || other_source.server == *server)
            };
            if self.sources[..index].iter().any(|other_source| has_name_conflict(&other_source.value)) {
                return Err(
                    toml_text.build_error_at(source.offset, &format!("two sources are named `{name}`; rename one"))
                );
            }
        }
        let presets = built_in_presets.iter().chain(self.sources.iter().map(|source| &source.value));
        let source_names: Vec<_> = presets.map(|preset| preset.name.as_str()).collect();
        for server in &self.servers {
            let is_unknown_source =
                |skipped_name: &&String| !source_names.iter().any(|name| name.eq_ignore_ascii_case(skipped_name));
            if let Some(name) = server.value.skipped_sources.iter().find(is_unknown_source) {
                let message = format!("no source is named `{name}`; use one of {}", source_names.join(", "));
                return Err(toml_text.build_error_at(server.offset, &message));
            }
        }
        Ok(())
    }

    pub fn resolve_state_directory(&self) -> Result<PathBuf> {
        if let Some(directory) = &self.state_directory {
            return Ok(directory.clone());
        }
        let base_directories = etcetera::choose_base_strategy()
            .context("no home directory for the journal; set `state_dir` in the config")?;
        Ok(base_directories.state_dir().unwrap_or_else(|| base_directories.data_dir()).join("etltop"))
    }

    pub fn has_servers(&self) -> bool {
        !self.servers.is_empty()
    }

    pub fn list_server_names(&self) -> Vec<&str> {
        self.servers.iter().map(|server| server.value.name.as_str()).collect()
    }

    fn validate_server_names(&self, toml_text: &TomlText) -> Result<()> {
        let server_names = self.list_server_names();
        if let Some(index) = server_names.iter().position(|name| name.trim().is_empty()) {
            return Err(toml_text.build_error_at(self.servers[index].offset, "this server's `name` is empty"));
        }
        if let Some(index) = find_duplicate_index(&server_names) {
            let message = format!("two servers are named `{}`; rename one", server_names[index]);
            return Err(toml_text.build_error_at(self.servers[index].offset, &message));
        }
        let retrigger_rules = self.retrigger_rules.iter().map(|rule| (rule.offset, &rule.value.server));
        let loader_rules = (self.link_rules.iter().map(|rule| (rule.offset, &rule.value.server)))
            .chain(self.dependency_rules.iter().map(|rule| (rule.offset, &rule.value.server)))
            .chain(self.sla_rules.iter().map(|rule| (rule.offset, &rule.value.server)));
        // These rules start no load, so they may omit `server` and apply to all servers.
        let optional_server_rules = (self.calendars.iter().map(|rule| (rule.offset, &rule.value.server)))
            .chain(self.alert_rules.iter().map(|rule| (rule.offset, &rule.value.server)))
            .chain(self.report_rules.iter().map(|rule| (rule.offset, &rule.value.server)))
            .chain(self.maintenance_rules.iter().map(|rule| (rule.offset, &rule.value.server)))
            .chain(self.sources.iter().map(|rule| (rule.offset, &rule.value.server)))
            .chain(self.increment_rules.iter().map(|rule| (rule.offset, &rule.value.server)))
            .chain(self.runbooks.iter().map(|rule| (rule.offset, &rule.value.server)))
            .chain(self.rejects_rules.iter().map(|rule| (rule.offset, &rule.value.server)))
            .filter(|(_, server_name)| server_name.is_some());
        for (offset, server_name) in retrigger_rules.chain(loader_rules).chain(optional_server_rules) {
            let message = match server_name {
                None if server_names.len() > 1 => "there are several servers, so this rule needs a `server` key".into(),
                Some(name) if !server_names.contains(&name.as_str()) => {
                    format!("no [[server]] is named `{name}`{}", format_suggestion(name, server_names.iter().copied()))
                }
                _ => continue,
            };
            return Err(toml_text.build_error_at(offset, &message));
        }
        Ok(())
    }

    fn validate_dependencies(&self, toml_text: &TomlText) -> Result<()> {
        let is_single_server = self.servers.len() < 2;
        let server_names = if is_single_server { vec![""] } else { self.list_server_names() };
        for server_name in server_names {
            let sections = self
                .dependency_rules
                .iter()
                .filter(|rule| is_single_server || rule.value.server.as_deref() == Some(server_name));
            if let Some(names) = find_declared_cycle(&Vec::from_iter(sections.clone().map(|rule| &rule.value))) {
                let mut cycle_sections = sections.filter(|rule| rule.value.pattern.matches_name(&names[0]));
                let message = format!("the dependencies form a cycle: {}; remove one of them", format_cycle(&names));
                return Err(toml_text.build_error_at(cycle_sections.next().map_or(0, |rule| rule.offset), &message));
            }
        }
        Ok(())
    }

    fn validate_maintenance(&self, toml_text: &TomlText) -> Result<()> {
        for Section { offset, value: MaintenanceRule { server, .. } } in &self.maintenance_rules {
            let rules = self.maintenance_rules.iter().map(|section| &section.value);
            if has_endless_window(&Vec::from_iter(rules.filter(|rule| rule.server.is_none() || rule.server == *server)))
            {
                return Err(
                    toml_text.build_error_at(*offset, "maintenance would last longer than 7 days; a window must end")
                );
            }
        }
        Ok(())
    }

    fn validate_destinations(&self, toml_text: &TomlText) -> Result<()> {
        let webhook_names: Vec<_> = self.webhooks.iter().map(|webhook| webhook.value.name.as_str()).collect();
        if let Some(index) = find_duplicate_index(&webhook_names) {
            let message = format!("two webhooks are named `{}`; rename one", webhook_names[index]);
            return Err(toml_text.build_error_at(self.webhooks[index].offset, &message));
        }
        let is_incomplete =
            |rule: &AlertRule| rule.escalation_delay.is_some() == rule.escalation_destinations.is_empty();
        if let Some(rule) = self.alert_rules.iter().find(|rule| is_incomplete(&rule.value)) {
            return Err(
                toml_text.build_error_at(rule.offset, "an escalation needs both `escalate_after` and `escalate_to`")
            );
        }
        let alert_rules = self.alert_rules.iter().flat_map(|Section { offset, value: rule }| {
            [(*offset, &rule.destinations, true), (*offset, &rule.escalation_destinations, true)]
        });
        let report_rules = self.report_rules.iter().map(|rule| (rule.offset, &rule.value.destinations, false));
        for (offset, destinations, can_use_webhooks) in alert_rules.chain(report_rules) {
            for destination in destinations {
                let message = match (destination.is_mail(), webhook_names.contains(&destination.0.as_str())) {
                    (true, _) if self.mail.is_none() => format!("mail to {destination} needs a [mail] section"),
                    (false, _) if !can_use_webhooks => {
                        format!("a report is mailed, and `{destination}` is not a mail address")
                    }
                    (false, false) => format!(
                        "`{destination}` is neither a mail address nor the name of a [[webhook]]{}",
                        format_suggestion(&destination.0, webhook_names.iter().copied())
                    ),
                    _ => continue,
                };
                return Err(toml_text.build_error_at(offset, &message));
            }
        }
        match (self.report_rules.first(), &self.mail) {
            (Some(rule), None) => Err(toml_text.build_error_at(rule.offset, "a [[report]] needs a [mail] section")),
            _ => Ok(()),
        }
    }

    /// Resolves the configured paths against `directory`, so that they do not depend on the working directory.
    fn resolve_relative_paths(&mut self, directory: &Path) {
        let mut paths: Vec<_> = self.state_directory.iter_mut().chain(&mut self.source_files).collect();
        paths.extend(self.keymap.iter_mut().chain(&mut self.theme).filter_map(NameOrFile::get_path_mut));
        match self.mail.as_mut().map(|mail| &mut mail.route) {
            Some(MailRoute::Directory(path)) => paths.push(path),
            Some(MailRoute::Smtp(relay)) => paths.extend(&mut relay.ca_file),
            Some(MailRoute::DatabaseMail { .. }) | None => {}
        }
        paths.extend(self.webhooks.iter_mut().filter_map(|webhook| webhook.value.ca_file.as_mut()));
        for Section { value: server, .. } in &mut self.servers {
            paths.extend(&mut server.ca_file);
            if let DatabaseAddress::Sqlite(path) = &mut server.address {
                paths.push(path);
            }
        }
        for rule in &mut self.retrigger_rules {
            // A program name without a directory is looked up on `PATH`.
            if let LaunchSpec::Command { program, .. } = &mut rule.value.launch_spec
                && program.components().count() > 1
            {
                paths.push(program);
            }
        }
        for path in paths {
            *path = match (path.strip_prefix("~"), etcetera::home_dir()) {
                (Ok(relative_path), Ok(home_directory)) => home_directory.join(relative_path),
                _ => directory.join(&*path),
            };
        }
    }
}
