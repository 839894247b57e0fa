//! The input of the detached process that runs a batch.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};

use crate::actions::action_rejection::PlanResult;
use crate::actions::action_target::find_subject_by_name;
use crate::actions::comparison_key::ComparisonKey;
use crate::actions::runner::RunnerDatabase;
use crate::assess::Assessment;
use crate::config::{CliOverrides, Config, Settings};
use crate::domain::{BatchLoad, IntervalUnit, SubjectRef, Time};

pub const BATCH_RUNNER_COMMAND: &str = "run-batch";

/// It is sent through a pipe, so that other users cannot read the password.
#[derive(Serialize, Deserialize)]
pub struct BatchJob {
    pub batch_id: String,
    pub settings: SettingsSource,
    /// In the order of the batch's record.
    pub loads: Vec<PlannedLoad>,
}

#[derive(Serialize, Deserialize)]
pub struct PlannedLoad {
    /// The launch that the operator confirmed.
    pub comparison_key: ComparisonKey,
    pub prerequisite_indexes: Vec<usize>,
    pub awaited_entry_ids: Vec<String>,
    /// The upstream loads that something else was running at the confirmation, each with the start of that run.
    pub awaited_runs: Vec<(String, Time)>,
}

/// The values from which the runner resolves the same settings. The address is passed, so that an edit of the config
/// cannot redirect a confirmed batch to another server.
#[derive(Serialize, Deserialize)]
pub struct SettingsSource {
    config_path: Option<PathBuf>,
    server_name: String,
    timezone: Option<String>,
    interval_unit: Option<IntervalUnit>,
    pub state_directory: PathBuf,
    pub database: RunnerDatabase,
}

impl SettingsSource {
    pub fn from_settings(settings: &Settings) -> Self {
        Self {
            config_path: settings.config_path.clone(),
            server_name: settings.name.clone(),
            timezone: settings.timezone.map(|zone| zone.to_string()),
            interval_unit: settings.interval_unit,
            state_directory: settings.state_directory.clone(),
            database: RunnerDatabase::from_address(&settings.address),
        }
    }

    pub fn resolve_settings(&self) -> Result<Settings> {
        let config =
            self.config_path.as_deref().map_or_else(|| Ok(Config::default()), |path| Config::load_file(Some(path)))?;
        let (address, is_configured) =
            (self.database.to_address(), config.list_server_names().contains(&self.server_name.as_str()));
        let overrides = CliOverrides {
            server_name: is_configured.then(|| self.server_name.clone()),
            url: (!is_configured).then(|| address.to_url()),
            timezone: self.timezone.as_deref().map(str::parse).transpose().map_err(|error| anyhow!("{error}"))?,
            interval_unit: self.interval_unit,
            ..CliOverrides::default()
        };
        let (name, state_directory) = (self.server_name.clone(), self.state_directory.clone());
        Ok(Settings { name, address, state_directory, ..Settings::resolve_server(&config, &overrides)? })
    }
}

pub fn find_load_subject(assessment: &Assessment, load: &BatchLoad) -> PlanResult<SubjectRef> {
    find_subject_by_name(assessment, &load.name).or_else(|rejection| {
        let subject_ref =
            load.row_id.as_ref().and_then(|row_id| find_subject_by_name(assessment, &format!("id:{row_id}")).ok());
        subject_ref.filter(|subject_ref| assessment.get_subject_name(*subject_ref) == load.name).ok_or(rejection)
    })
}
