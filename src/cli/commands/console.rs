//! Opens the console on the configured servers, the connection form or the demo.

use std::io::{self, IsTerminal};
use std::sync::Arc;

use anyhow::{Result, ensure};
use chrono::Utc;

use crate::cli::args::DemoArgs;
use crate::cli::global_args::GlobalArgs;
use crate::cli::output::print_error;
use crate::config::{CliOverrides, Config, DatabaseAddress, Keymap, NameOrFile, PasswordOptions, Settings, Theme};
use crate::demo::DemoWarehouse;
use crate::domain::{Clock, Zone};
use crate::monitor::resolve_alias;
use crate::platform;
use crate::tui::{ConnectForm, ConnectFormResult, Console, DisplayOptions};

/// Loads and validates the config, keymap and theme. Must be called before entering the alternate screen.
pub fn load_console_config(global_args: &GlobalArgs) -> Result<(Config, Keymap, DisplayOptions)> {
    let config = Config::load_file(global_args.config_path.as_deref())?;
    let selected_keymap = global_args.keymap.clone().map(NameOrFile::from).or(config.keymap.clone());
    let keymap = Keymap::load_keymap(selected_keymap.as_ref())?;
    let is_color_disabled = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    let theme_name = if is_color_disabled { Some("monochrome".into()) } else { global_args.theme.clone() };
    let selected_theme = theme_name.map(NameOrFile::from).or(config.theme.clone());
    let display_options = DisplayOptions {
        theme: selected_theme.as_ref().map_or(Ok(Theme::TERMINAL), Theme::load_theme)?,
        is_ascii_only: global_args.is_ascii_only || config.is_ascii_only,
        is_mouse_enabled: global_args.is_mouse_enabled || config.is_mouse_enabled,
        is_bell_enabled: global_args.is_bell_enabled || config.is_bell_enabled,
    };
    Ok((config, keymap, display_options))
}

fn require_terminal() -> Result<()> {
    ensure!(
        io::stdin().is_terminal() && io::stdout().is_terminal(),
        "the console needs a terminal; use `ssh -t`, or `etltop status` in a script"
    );
    Ok(())
}

pub fn run_console(global_args: &GlobalArgs) -> Result<u8> {
    let (config, keymap, display_options) = load_console_config(global_args)?;
    let overrides = global_args.to_overrides();
    if config.has_servers() || overrides.has_server_selector() {
        let server_settings = Settings::resolve_all_servers(&config, &overrides)?;
        require_terminal()?;
        let mut server_settings = Settings::with_passwords(server_settings, PasswordOptions::default())?;
        // An alias is selected by flags, so it is the only server.
        let (candidates, mut warnings) = (server_settings[0].list_alias_candidates(&config, &overrides)?, Vec::new());
        let result = with_console(display_options, |console| {
            if !candidates.is_empty() {
                let settings = server_settings.remove(0);
                let message = format!("Connecting to {}…", settings.address);
                let Some(resolution) = console.run_with_message(&message, || resolve_alias(settings, candidates))?
                else {
                    return Ok(());
                };
                server_settings.push(resolution.0);
                warnings = resolution.1;
            }
            console.run_event_loop(&server_settings.into_iter().map(Arc::new).collect::<Vec<_>>(), &keymap)
        });
        for warning in warnings {
            print_error(&warning);
        }
        return result;
    }
    require_terminal()?;
    with_console(display_options, |console| run_connect_form(console, &config, global_args, &keymap))
}

fn with_console(display_options: DisplayOptions, run_session: impl FnOnce(&mut Console) -> Result<()>) -> Result<u8> {
    platform::configure_allocator();
    let mut console = Console::open_console(display_options)?;
    let result = run_session(&mut console);
    console.close_console(print_error);
    result.map(|()| 0)
}

fn run_connect_form(console: &mut Console, config: &Config, global_args: &GlobalArgs, keymap: &Keymap) -> Result<()> {
    let mut form = ConnectForm::new(&global_args.to_overrides());
    loop {
        let session_result = match console.run_connect_form(&mut form)? {
            ConnectFormResult::Quit => return Ok(()),
            ConnectFormResult::Demo => return run_demo_session(console, global_args, &DemoArgs::default(), keymap),
            ConnectFormResult::Connect { overrides, password } => Settings::resolve_server(config, &overrides)
                .and_then(|mut settings| {
                    if let DatabaseAddress::SqlServer(server) = &mut settings.address {
                        server.password = Some(password);
                    }
                    console.run_event_loop(&[Arc::new(settings)], keymap)
                }),
        };
        match session_result {
            Ok(()) => return Ok(()),
            Err(error) => form.show_error(format!("{error:#}")),
        }
    }
}

pub fn run_demo(global_args: &GlobalArgs, demo_args: &DemoArgs) -> Result<u8> {
    let (_, keymap, display_options) = load_console_config(global_args)?;
    let overrides = global_args.to_overrides();
    ensure!(!overrides.has_server_selector(), "the demo uses a simulated server; omit -S, --url and --server");
    require_terminal()?;
    with_console(display_options, |console| run_demo_session(console, global_args, demo_args, &keymap))
}

fn run_demo_session(
    console: &mut Console,
    global_args: &GlobalArgs,
    demo_args: &DemoArgs,
    keymap: &Keymap,
) -> Result<()> {
    console.show_message("Generating the demo warehouse…")?;
    let temporary_directory = tempfile::Builder::new().prefix("etltop-demo-").tempdir()?;
    let clock = Clock { now: Utc::now(), zone: Zone::System };
    let directory = demo_args.directory.as_deref().unwrap_or(temporary_directory.path());
    let executable_path = std::env::current_exe()?;
    let warehouse = DemoWarehouse::create_database(directory, demo_args.loader_count.into(), clock, &executable_path)?;
    let overrides = CliOverrides { is_read_only: global_args.is_read_only, ..CliOverrides::default() };
    let settings = Settings::resolve_server(&Config::load_file(Some(&warehouse.config_path))?, &overrides)?;
    warehouse.spawn_simulation();
    console.run_event_loop(&[Arc::new(settings)], keymap)
}
