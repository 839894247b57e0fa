//! Loads the settings of the selected servers, and assesses them.

use std::panic::resume_unwind;
use std::sync::Arc;

use anyhow::Result;

use super::global_args::GlobalArgs;
use super::output::{print_error, with_spinner};
use crate::assess::Assessment;
use crate::config::{CliOverrides, Config, PasswordOptions, Settings};
use crate::db;
use crate::monitor::{ReadScope, assess_server_once, resolve_alias};

/// Reads and assesses one server while displaying a progress spinner.
pub fn read_assessment(settings: &Arc<Settings>, read_scope: ReadScope) -> Assessment {
    with_spinner(std::slice::from_ref(settings), || assess_server(settings, read_scope))
}

pub fn assess_server(settings: &Arc<Settings>, read_scope: ReadScope) -> Assessment {
    assess_server_once(settings, &db::build_connector(&settings.address), read_scope)
}

pub fn read_servers_in_parallel<T: Send>(
    server_settings: &[Arc<Settings>],
    read_server: impl Fn(&Arc<Settings>) -> T + Sync,
) -> Vec<T> {
    with_spinner(server_settings, || map_servers_in_parallel(server_settings, read_server))
}

pub fn load_server_settings(global_args: &GlobalArgs, password_options: PasswordOptions) -> Result<Arc<Settings>> {
    let config = Config::load_file(global_args.config_path.as_deref())?;
    let overrides = global_args.to_overrides();
    apply_alias_settings(
        Settings::resolve_server(&config, &overrides)?.with_password(password_options)?,
        &config,
        &overrides,
    )
}

/// Returns the settings of the server that `global_args` selects, or of all configured servers.
pub fn load_all_server_settings(
    global_args: &GlobalArgs,
    password_options: PasswordOptions,
) -> Result<Vec<Arc<Settings>>> {
    let config = Config::load_file(global_args.config_path.as_deref())?;
    let overrides = global_args.to_overrides();
    let resolved_servers =
        Settings::with_passwords(Settings::resolve_all_servers(&config, &overrides)?, password_options)?;
    resolved_servers.into_iter().map(|settings| apply_alias_settings(settings, &config, &overrides)).collect()
}

fn apply_alias_settings(settings: Settings, config: &Config, overrides: &CliOverrides) -> Result<Arc<Settings>> {
    let candidates = settings.list_alias_candidates(config, overrides)?;
    let (resolved_settings, warnings) = resolve_alias(settings, candidates);
    for warning in warnings {
        print_error(&warning);
    }
    Ok(Arc::new(resolved_settings))
}

/// Runs `operation` on one thread per server, so that an unresponsive server does not block the others.
pub fn map_servers_in_parallel<T: Send>(
    server_settings: &[Arc<Settings>],
    operation: impl Fn(&Arc<Settings>) -> T + Sync,
) -> Vec<T> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = server_settings.iter().map(|settings| scope.spawn(|| operation(settings))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic_payload| resume_unwind(panic_payload)))
            .collect()
    })
}
