//! Obtains passwords and access tokens from the environment, a command or a prompt.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use secrecy::SecretString;

use super::child_process::{PASSWORD_ENVIRONMENT_VARIABLES, register_secret_variables};
use super::database_address::{DatabaseAddress, LoginMethod, SqlServerConfig};
use super::secret_command::{CommandMode, fetch_cached_secret, fetch_token, run_secret_command};
use crate::config::file::Config;
use crate::config::rules::{MailRoute, SmtpRelay};
use crate::config::settings::Settings;

#[derive(Clone, Copy, Default)]
pub struct PasswordOptions {
    /// A failed password command makes its server unreadable, instead of being an error. With several servers, it
    /// always does.
    pub should_defer_failure: bool,
    /// The time at which a password command is killed.
    pub deadline: Option<Instant>,
}

fn read_first_environment_variable(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}

impl Config {
    /// Registers the secret variables of every password and token command, including those that this process never runs.
    pub(in crate::config) fn register_secret_commands(&self) {
        let server_commands =
            self.servers.iter().flat_map(|server| [&server.value.password_command, &server.value.token_command]);
        let mail_commands = match self.mail.as_ref().map(|mail| &mail.route) {
            Some(MailRoute::Smtp(relay)) => vec![&relay.password_command, &relay.token_command],
            _ => Vec::new(),
        };
        for command in server_commands.chain(mail_commands).flatten() {
            register_secret_variables(command);
        }
    }
}

impl SmtpRelay {
    /// Returns the SMTP password or access token. It is resolved only when a mail is sent, so it never prompts.
    pub fn resolve_secret(&self) -> Result<SecretString> {
        if let Some(command) = &self.token_command {
            return fetch_token(command).map(Into::into);
        }
        match (
            &self.password,
            read_first_environment_variable(&PASSWORD_ENVIRONMENT_VARIABLES[2..]),
            &self.password_command,
        ) {
            (Some(password), ..) => Ok(password.clone()),
            (_, Some(password), _) => Ok(password.into()),
            (.., Some(command)) => run_secret_command("password", command, CommandMode::Background).map(Into::into),
            _ => bail!("no password for the mail login; set ETLTOP_SMTP_PASSWORD, or `password_command` under [mail]"),
        }
    }
}

impl SqlServerConfig {
    /// Returns the password. A deferred command runs at each call, until it has succeeded.
    pub fn resolve_password(&self) -> Result<Option<SecretString>> {
        let Some(command) = &self.deferred_password_command else { return Ok(self.password.clone()) };
        Ok(Some(fetch_cached_secret("password", command, Duration::MAX)?.into()))
    }
}

impl Settings {
    /// Sets the SQL Server password from the environment, `password_command` or a prompt.
    pub fn with_password(self, options: PasswordOptions) -> Result<Self> {
        Ok(Self::with_passwords(vec![self], options)?.remove(0))
    }

    /// Sets the password of each server. With several servers, `password_command` takes precedence over the
    /// environment variables, which all servers share.
    pub fn with_passwords(mut server_settings: Vec<Self>, options: PasswordOptions) -> Result<Vec<Self>> {
        let has_multiple_servers = server_settings.len() > 1;
        let mut previous_password = String::new();
        for Self { address, password_command, name, .. } in &mut server_settings {
            let DatabaseAddress::SqlServer(server) = address else { continue };
            match &server.login_method {
                LoginMethod::Token(command) if command.is_empty() => {
                    bail!("{name} uses an Entra login, which requires `token_command` under its [[server]]")
                }
                LoginMethod::Integrated if !cfg!(any(windows, feature = "kerberos")) => {
                    bail!(
                        "a Windows login (-E, `Integrated Security`) requires a build with `--features kerberos`; alternatively, specify a SQL login with -U"
                    )
                }
                LoginMethod::Password => {}
                _ => continue,
            }
            let Some(user) = &server.user else {
                bail!("no login for {}; give one with -U USER", server.format_endpoint())
            };
            let password =
                match (read_first_environment_variable(&PASSWORD_ENVIRONMENT_VARIABLES[..2]), &password_command) {
                    _ if server.password.is_some() => continue,
                    (environment_password, Some(command)) if has_multiple_servers || environment_password.is_none() => {
                        // A command that cannot prompt runs when its server connects, so that it delays no other server.
                        let is_deferred = options.should_defer_failure && !std::io::stdin().is_terminal();
                        match (!is_deferred)
                            .then(|| run_secret_command("password", command, CommandMode::Foreground(options.deadline)))
                        {
                            Some(command_result)
                                if command_result.is_ok() || !has_multiple_servers && !options.should_defer_failure =>
                            {
                                command_result?
                            }
                            _ => {
                                server.deferred_password_command = Some(command.clone());
                                continue;
                            }
                        }
                    }
                    (Some(password), _) => password,
                    _ if std::io::stdin().is_terminal() => {
                        let reuse_hint =
                            if previous_password.is_empty() { "" } else { " (Enter reuses the previous password)" };
                        let prompt_suffix =
                            if has_multiple_servers { format!(" on {name}{reuse_hint}") } else { String::new() };
                        let entered_password =
                            rpassword::prompt_password(format!("Password for {user}{prompt_suffix}: "))?;
                        if !entered_password.is_empty() {
                            previous_password = entered_password;
                        }
                        previous_password.clone()
                    }
                    _ => bail!(
                        "no password for {user}, and stdin is not a terminal; set ETLTOP_PASSWORD or `password_command`"
                    ),
                };
            server.password = Some(password.into());
        }
        Ok(server_settings)
    }
}
