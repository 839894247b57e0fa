//! Generates a config, and writes or prints it.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};

use crate::cli::args::InitArgs;
use crate::cli::global_args::GlobalArgs;
use crate::cli::output::print_line;
use crate::config::{Config, PasswordOptions, Settings};
use crate::domain::{format_count, sanitize_text};
use crate::platform::{WriteMode, open_private_file};
use crate::setup::{GeneratedConfig, generate_config};

pub fn run_init(global_args: &GlobalArgs, init_args: &InitArgs) -> Result<u8> {
    let config = match global_args.config_path.as_deref() {
        Some(path) if !path.exists() => Config::default(),
        path => Config::load_file(path)?,
    };
    let settings =
        Settings::resolve_server(&config, &global_args.to_overrides())?.with_password(PasswordOptions::default())?;
    let requested_path = init_args.output_path.clone().or(global_args.config_path.clone());
    let default_path = Config::get_default_path();
    let config_path = requested_path.or(default_path.clone());
    let config_path = config_path.context("no home directory; specify the config path with -o FILE")?;
    let path_text = config_path.display();
    let should_print = config_path == Path::new("-") || config_path.exists();
    // If the config is printed, it may be redirected to a file, so progress messages go to standard error.
    let log_message = |message: &str| {
        if should_print {
            _ = writeln!(std::io::stderr(), "{}", sanitize_text(message))
        } else {
            _ = print_line(message)
        }
    };

    let GeneratedConfig { config_toml, builtin_source_count, proposed_source_count } =
        generate_config(&settings, log_message)?;
    if should_print {
        let notice = format!("{path_text} exists and was not modified. Generated config:\n");
        log_message(if config_path.exists() { &notice } else { "" });
        print_line(&config_toml)?;
    } else {
        let write_config = || {
            std::fs::create_dir_all(config_path.parent().unwrap_or(&config_path))?;
            open_private_file(&config_path, WriteMode::CreateNew)?.write_all(config_toml.as_bytes())
        };
        write_config().with_context(|| format!("cannot write {path_text}"))?;
        let is_default_path = default_path.as_ref() == Some(&config_path);
        let config_flag = if is_default_path { String::new() } else { format!(" --config {path_text}") };
        let source_summary = format_count(proposed_source_count, "proposed source");
        log_message(&format!(
            "Wrote {path_text}, with {source_summary}. Next: `etltop doctor{config_flag}`, then `etltop{config_flag}`."
        ));
    }
    Ok(u8::from(builtin_source_count + proposed_source_count == 0))
}
