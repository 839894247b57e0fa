//! Resolves the settings of one server from the config file and the command line.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use chrono::TimeDelta;
use secrecy::ExposeSecret;

use super::connection::{CertificateTrust, DatabaseAddress, LoginMethod, SqlServerConfig};
use super::file::Config;
use super::preset::{Preset, load_built_in_presets};
use super::rules::{
    AlertRule, Calendar, DependencyRule, IncrementRule, LinkRule, MailSettings, MaintenanceRule, RejectsRule,
    ReportRule, RetriggerRule, Runbook, SlaRule, WatchSettings, Webhook, WebhookKind,
};
use super::server_config::ServerConfig;
use super::template::NamePattern;
use super::toml_text::Section;
use crate::domain::{Clock, Destination, Id, IntervalUnit, Loader, MaxInterval, Zone, format_suggestion};

/// Command-line values, which take precedence over the config file.
#[derive(Clone, Debug, Default)]
pub struct CliOverrides {
    pub server_name: Option<String>,
    pub url: Option<String>,
    pub endpoint: Option<String>,
    pub database: Option<String>,
    pub user: Option<String>,
    pub is_integrated_login: bool,
    pub should_trust_any_certificate: bool,
    pub ca_file: Option<PathBuf>,
    pub timezone: Option<Zone>,
    pub interval_unit: Option<IntervalUnit>,
    pub is_read_only: bool,
}

impl CliOverrides {
    pub fn has_server_selector(&self) -> bool {
        self.server_name.is_some() || self.url.is_some() || self.endpoint.is_some()
    }
}

/// The resolved settings of one monitored server.
#[derive(Clone, Debug)]
pub struct Settings {
    pub name: String,
    /// The command-line flags that select this server, for commands quoted in a mail.
    pub server_flags: Vec<String>,
    pub address: DatabaseAddress,
    pub password_command: Option<Vec<String>>,
    pub timezone: Option<Zone>,
    pub is_production: bool,
    pub is_read_only: bool,
    pub interval_unit: Option<IntervalUnit>,
    pub grace_period: Option<TimeDelta>,
    pub presets: Vec<Preset>,
    pub ignore_patterns: Vec<NamePattern>,
    pub increment_rules: Vec<IncrementRule>,
    pub runbooks: Vec<Runbook>,
    pub rejects_rules: Vec<RejectsRule>,
    pub sessions_query: Option<String>,
    pub retrigger_rules: Vec<RetriggerRule>,
    pub link_rules: Vec<LinkRule>,
    pub calendars: Vec<Calendar>,
    pub dependency_rules: Vec<DependencyRule>,
    pub sla_rules: Vec<SlaRule>,
    pub mail: Option<MailSettings>,
    pub webhooks: Vec<Webhook>,
    /// The webhooks that no `[[alert]]` of any server names. They receive every alert.
    pub default_webhooks: Vec<Destination>,
    pub maintenance_rules: Vec<MaintenanceRule>,
    pub watch: WatchSettings,
    pub alert_rules: Vec<AlertRule>,
    pub report_rules: Vec<ReportRule>,
    pub state_directory: PathBuf,
    /// The config file, which a detached batch reads again.
    pub config_path: Option<PathBuf>,
}

impl Settings {
    pub fn resolve_server(config: &Config, overrides: &CliOverrides) -> Result<Self> {
        let mut address = match parse_address_override(overrides)? {
            Some(address) => address,
            None => find_configured_server(config, overrides)?.address.clone(),
        };
        apply_login_overrides(&mut address, overrides)?;
        let has_same_database = |server: &&ServerConfig| server.address.is_same_database(&address);
        // Flags that match a configured host and database inherit the safeguards of that `[[server]]`. The rules of
        // a `[[server]]` never apply to another database.
        let server = match &overrides.server_name {
            Some(_) => Some(find_configured_server(config, overrides)?),
            None => config.servers.iter().map(|section| &section.value).find(has_same_database),
        };
        if let Some(server) = server
            && !has_same_database(&server)
        {
            let ServerConfig { name, address: configured_address, .. } = server;
            bail!(
                "server `{name}` is {configured_address}, not {address}; omit --server to connect to another database"
            );
        }
        // SQLite names its journal after the path, so a file must not be opened through two hard links.
        if let (Some(server), DatabaseAddress::Sqlite(_)) = (server, &address) {
            address = server.address.clone();
        }
        if let DatabaseAddress::SqlServer(sql_server) = &mut address {
            if let Some(path) = overrides.ca_file.as_ref().or(server.and_then(|server| server.ca_file.as_ref())) {
                sql_server.certificate_trust = CertificateTrust::CaFile(std::path::absolute(path)?);
            }
            if overrides.should_trust_any_certificate {
                sql_server.certificate_trust = CertificateTrust::AnyCertificate;
            }
            match server.and_then(|server| server.token_command.clone()) {
                _ if overrides.is_integrated_login => sql_server.login_method = LoginMethod::Integrated,
                Some(command) if overrides.user.is_none() => sql_server.login_method = LoginMethod::Token(command),
                _ if overrides.user.is_some() => sql_server.login_method = LoginMethod::Password,
                _ => {}
            }
        }
        // Flags select no single `[[server]]`, so they inherit the safeguards of every entry for their database.
        let has_safeguard = |is_set: fn(&ServerConfig) -> bool| match &overrides.server_name {
            Some(_) => server.is_some_and(is_set),
            None => config
                .servers
                .iter()
                .any(|section| is_set(&section.value) && section.value.address.is_same_database(&address)),
        };
        let matches_server = |server_name: &Option<String>| match server {
            Some(server) => server_name.as_ref().is_none_or(|name| *name == server.name),
            None => !config.has_servers(),
        };
        let is_applicable = |server_name: &Option<String>| server_name.is_none() || matches_server(server_name);
        let custom_sources = filter_sections(&config.sources, |source| is_applicable(&source.server));
        let same_login_server = server.filter(|server| !is_different_login(&server.address, address.get_user()));
        let password_command = same_login_server.and_then(|server| server.password_command.clone());
        Ok(Self {
            name: server.map_or_else(|| address.to_string(), |server| server.name.clone()),
            server_flags: match (server, &address) {
                (Some(_), _) if config.servers.len() == 1 => Vec::new(),
                (Some(server), _) => vec!["--server".into(), server.name.clone()],
                (None, DatabaseAddress::Sqlite(_)) => vec!["--url".into(), address.to_url()],
                (None, DatabaseAddress::SqlServer(sql_server)) => {
                    let database_flags = sql_server.database.iter().flat_map(|name| ["-d".into(), name.clone()]);
                    ["-S".into(), sql_server.format_endpoint()].into_iter().chain(database_flags).collect()
                }
            },
            password_command,
            timezone: overrides.timezone.or(server.and_then(|server| server.timezone)),
            is_production: has_safeguard(|server| server.is_production),
            is_read_only: overrides.is_read_only || has_safeguard(|server| server.is_read_only),
            interval_unit: overrides.interval_unit.or(server.and_then(|server| server.interval_unit)),
            grace_period: server.and_then(|server| server.grace_period),
            presets: merge_sources(custom_sources, server)?,
            ignore_patterns: server.map_or_default(|server| server.ignore_patterns.clone()),
            increment_rules: filter_sections(&config.increment_rules, |rule| is_applicable(&rule.server)),
            runbooks: filter_sections(&config.runbooks, |rule| is_applicable(&rule.server)),
            rejects_rules: filter_sections(&config.rejects_rules, |rule| is_applicable(&rule.server)),
            sessions_query: server.and_then(|server| server.sessions_query.clone()),
            retrigger_rules: filter_sections(&config.retrigger_rules, |rule| matches_server(&rule.server)),
            link_rules: filter_sections(&config.link_rules, |link_rule| matches_server(&link_rule.server)),
            calendars: filter_sections(&config.calendars, |calendar| is_applicable(&calendar.server)),
            dependency_rules: filter_sections(&config.dependency_rules, |rule| matches_server(&rule.server)),
            sla_rules: filter_sections(&config.sla_rules, |rule| matches_server(&rule.server)),
            config_path: config.path.clone(),
            alert_rules: filter_sections(&config.alert_rules, |rule| is_applicable(&rule.server)),
            report_rules: filter_sections(&config.report_rules, |rule| is_applicable(&rule.server)),
            webhooks: filter_sections(&config.webhooks, |_| true),
            default_webhooks: list_default_webhooks(config),
            maintenance_rules: filter_sections(&config.maintenance_rules, |rule| is_applicable(&rule.server)),
            watch: config.watch.clone(),
            mail: config.mail.clone(),
            state_directory: config.resolve_state_directory()?,
            address,
        })
    }

    /// Resolves every configured server, or only the one that `overrides` selects.
    pub fn resolve_all_servers(config: &Config, overrides: &CliOverrides) -> Result<Vec<Self>> {
        let names = config.list_server_names();
        if overrides.has_server_selector() || names.len() < 2 {
            return Ok(vec![Self::resolve_server(config, overrides)?]);
        }
        let build_overrides = |name: &str| CliOverrides { server_name: Some(name.into()), ..overrides.clone() };
        names.into_iter().map(|name| Self::resolve_server(config, &build_overrides(name))).collect()
    }

    /// Returns the settings of each `[[server]]` of which `self.address` may be an alias. Only a connection can decide
    /// that. An address that a `[[server]]` spells identically has no candidates.
    pub fn list_alias_candidates(&self, config: &Config, overrides: &CliOverrides) -> Result<Vec<Self>> {
        let is_sql_server = |address: &DatabaseAddress| matches!(address, DatabaseAddress::SqlServer(_));
        let servers = || config.servers.iter().map(|section| &section.value);
        if !is_sql_server(&self.address) || servers().any(|server| server.address.is_same_database(&self.address)) {
            return Ok(Vec::new());
        }
        let is_candidate = |server: &&ServerConfig| {
            let database_names = server.address.get_database().zip(self.address.get_database());
            is_sql_server(&server.address)
                && database_names
                    .is_none_or(|(first_name, second_name)| first_name.to_lowercase() == second_name.to_lowercase())
        };
        let resolve_candidate = |server: &ServerConfig| {
            let CliOverrides { timezone, interval_unit, .. } = *overrides;
            let server_name = Some(server.name.clone());
            Self::resolve_server(
                config,
                &CliOverrides { server_name, timezone, interval_unit, ..CliOverrides::default() },
            )
        };
        servers().filter(is_candidate).map(resolve_candidate).collect()
    }

    pub fn has_safeguards(&self) -> bool {
        self.is_read_only || self.is_production
    }

    pub fn find_webhook(&self, destination: &Destination) -> Option<&Webhook> {
        self.webhooks.iter().find(|webhook| webhook.name == destination.0)
    }

    pub fn is_pager(&self, destination: &Destination) -> bool {
        self.find_webhook(destination).is_some_and(|webhook| webhook.kind == WebhookKind::PagerDuty)
    }

    pub fn get_fallback_recipients(&self) -> &[Destination] {
        self.mail.as_ref().map_or(&[], |mail_settings| &mail_settings.fallback_recipients)
    }

    /// Returns a hash of the routing key of the pager `destination`. It has too few bits to reveal the key.
    pub fn hash_routing_key(&self, destination: &Destination) -> Option<u32> {
        let secret = self.find_webhook(destination)?.secret.as_ref()?;
        Some(Id::from_bytes(secret.expose_secret()).to_bits() as u32 >> 8)
    }

    pub fn has_channel(&self, destination: &Destination) -> bool {
        self.find_webhook(destination).is_some() || destination.is_mail() && self.mail.is_some()
    }

    /// Returns `clock` in the configured `timezone`, if one is set.
    pub fn localize_clock(&self, clock: Clock) -> Clock {
        Clock { zone: self.timezone.unwrap_or(clock.zone), ..clock }
    }

    pub fn find_preset(&self, name: &str) -> Option<&Preset> {
        self.presets.iter().find(|preset| preset.name == name)
    }

    /// Returns true if an alert rule for `names` sets `rejects_over`, which replaces the baseline comparison.
    pub fn has_rejects_threshold(&self, names: [&str; 2]) -> bool {
        self.alert_rules.iter().any(|rule| rule.rejects_threshold.is_some() && rule.matches_any_name(names))
    }

    pub fn is_ignored(&self, name: &str) -> bool {
        self.ignore_patterns.iter().any(|pattern| pattern.matches_name(name))
    }

    pub fn find_retrigger_rule(&self, name: &str) -> Option<&RetriggerRule> {
        self.retrigger_rules.iter().find(|rule| rule.pattern.matches_name(name))
    }

    pub fn find_calendar(&self, loader_name: &str) -> Option<&Calendar> {
        self.calendars.iter().find(|calendar| calendar.pattern.matches_name(loader_name))
    }

    pub fn get_interval_unit(&self) -> IntervalUnit {
        self.interval_unit.unwrap_or_default()
    }

    /// Returns the `virtual_interval_unit` of `loader` if it is set, or else the server's interval unit.
    pub fn get_loader_interval_unit(&self, loader: &Loader) -> IntervalUnit {
        loader.virtual_interval_unit.unwrap_or_else(|| self.get_interval_unit())
    }

    /// Builds a `MaxInterval` from `unit_count` and the unit of the loader table.
    pub fn build_max_interval(&self, unit_count: Option<i64>) -> MaxInterval {
        MaxInterval { unit_count, unit: self.get_interval_unit(), is_unit_assumed: self.interval_unit.is_none() }
    }

    pub fn get_max_interval(&self, loader: &Loader) -> MaxInterval {
        let is_unit_assumed = loader.virtual_interval_unit.is_none() && self.interval_unit.is_none();
        MaxInterval { unit_count: loader.max_interval, unit: self.get_loader_interval_unit(loader), is_unit_assumed }
    }

    /// Formats the server and database in the shortest unambiguous form.
    pub fn format_title(&self) -> String {
        let is_named_by_address = self.name == self.address.to_string();
        match (&self.address, self.address.get_database()) {
            (DatabaseAddress::Sqlite(path), _) if is_named_by_address => {
                path.file_name().unwrap_or_default().to_string_lossy().into()
            }
            (_, Some(database)) if !is_named_by_address => format!("{}/{database}", self.name),
            _ => self.name.clone(),
        }
    }
}

/// Merges the built-in presets with `custom_sources`, each of which replaces the preset of the same name.
fn merge_sources(custom_sources: Vec<Preset>, server: Option<&ServerConfig>) -> Result<Vec<Preset>> {
    let mut presets = load_built_in_presets()?;
    presets.retain(|preset| !custom_sources.iter().any(|source| source.name.eq_ignore_ascii_case(&preset.name)));
    presets.extend(custom_sources);
    let skipped_names = server.map_or(&[][..], |server| &server.skipped_sources);
    presets.retain(|preset| !skipped_names.iter().any(|name| name.eq_ignore_ascii_case(&preset.name)));
    Ok(presets)
}

fn list_default_webhooks(config: &Config) -> Vec<Destination> {
    let named_destinations = Vec::from_iter(config.alert_rules.iter().flat_map(|rule| rule.value.list_destinations()));
    let webhooks = config.webhooks.iter().map(|webhook| Destination(webhook.value.name.clone()));
    webhooks.filter(|webhook| !named_destinations.contains(&webhook)).collect()
}

fn filter_sections<T: Clone>(sections: &[Section<T>], is_selected: impl Fn(&T) -> bool) -> Vec<T> {
    sections.iter().map(|section| &section.value).filter(|value| is_selected(value)).cloned().collect()
}

fn parse_address_override(overrides: &CliOverrides) -> Result<Option<DatabaseAddress>> {
    if let Some(url) = &overrides.url {
        return Ok(Some(match url.parse().map_err(|error| anyhow!("--url: {error}"))? {
            DatabaseAddress::Sqlite(path) => DatabaseAddress::Sqlite(std::path::absolute(path)?),
            address @ DatabaseAddress::SqlServer(_) => address,
        }));
    }
    let Some(endpoint) = &overrides.endpoint else { return Ok(None) };
    let mut server = SqlServerConfig::default();
    server.set_endpoint(endpoint).map_err(|error| anyhow!("-S: {error}"))?;
    Ok(Some(DatabaseAddress::SqlServer(Box::new(server))))
}

fn find_configured_server<'a>(config: &'a Config, overrides: &CliOverrides) -> Result<&'a ServerConfig> {
    let names = config.list_server_names();
    let index = match (&overrides.server_name, names.len()) {
        (Some(requested_name), _) => names.iter().position(|name| name == requested_name).with_context(|| {
            let suggestion = format_suggestion(requested_name, names.iter().copied());
            format!("the config has no [[server]] named `{requested_name}` (specify a host with -S){suggestion}")
        })?,
        (None, 0) => bail!("no server to read; give -S HOST -d DATABASE -U USER or --url URL, or try `etltop demo`"),
        (None, 1) => 0,
        (None, _) => bail!("the config has several servers; choose one with --server: {}", names.join(", ")),
    };
    Ok(&config.servers[index].value)
}

/// Returns true if `user` differs from the user in `address`. The configured password would then be rejected
/// and count as a failed login of `user`.
fn is_different_login(address: &DatabaseAddress, user: Option<&str>) -> bool {
    address.get_user().zip(user).is_some_and(|(configured_user, user)| !configured_user.eq_ignore_ascii_case(user))
}

fn apply_login_overrides(address: &mut DatabaseAddress, overrides: &CliOverrides) -> Result<()> {
    let has_different_login = is_different_login(address, overrides.user.as_deref());
    match address {
        DatabaseAddress::SqlServer(server) => {
            server.password.take_if(|_| has_different_login);
            server.database = overrides.database.clone().or(server.database.take());
            server.user = overrides.user.clone().or(server.user.take());
        }
        DatabaseAddress::Sqlite(_) if overrides.database.is_some() || overrides.user.is_some() => {
            bail!("-d and -U apply only to SQL Server, but the address is a SQLite file")
        }
        DatabaseAddress::Sqlite(_) => {}
    }
    Ok(())
}
