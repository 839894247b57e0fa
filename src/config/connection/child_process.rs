//! Builds every child process, with an environment that contains only the secrets that it needs.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::process::Command;
use std::sync::LazyLock;

use parking_lot::Mutex;
use regex_lite::Regex;

/// The two environment variables for the database password, then the variable for the SMTP password.
pub const PASSWORD_ENVIRONMENT_VARIABLES: [&str; 3] = ["ETLTOP_PASSWORD", "SQLCMDPASSWORD", "ETLTOP_SMTP_PASSWORD"];

/// The variables that a password or token command prints. Like the environment, the set belongs to the process.
static REGISTERED_VARIABLES: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

#[expect(clippy::unwrap_used, reason = "the patterns are constants")]
static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
    let printed_variable = r"\b(?:printenv\s+|(?:echo|printf)\b[^|;&$]*\$\{?)(\w+)";
    let connection_password =
        r"(?i)^\s*(?:sqlserver|mssql)(?:\+\w+)?://[^/@:]*:[^@]+@|(?:^|[;?&])\s*(?:password|pwd)\s*=\s*[^;&]";
    [printed_variable, connection_password].map(|pattern| Regex::new(pattern).unwrap())
});

/// Marks the variables that the password or token `command` prints with `printenv`, `echo` or `printf` as secret.
/// Returns their names, which only that command needs.
pub fn register_secret_variables(command: &[String]) -> Vec<String> {
    let ([printed_variable, _], command_line) = (&*PATTERNS, command.join(" "));
    let names: Vec<_> = printed_variable.captures_iter(&command_line).map(|captures| captures[1].to_string()).collect();
    REGISTERED_VARIABLES.lock().extend(names.clone());
    names
}

/// Builds a command for `program` that inherits no secret variable except `passed_variables`. A variable is secret if
/// etltop reads a password from it, if it is registered, or if it holds a connection string with a password.
pub fn build_child_command(program: impl AsRef<OsStr>, passed_variables: &[String]) -> Command {
    let ([_, connection_password], mut command) = (&*PATTERNS, Command::new(program));
    for (name, value) in std::env::vars_os() {
        let name_text = name.to_string_lossy().into_owned();
        let is_secret = PASSWORD_ENVIRONMENT_VARIABLES.iter().any(|variable| name.eq_ignore_ascii_case(variable))
            || REGISTERED_VARIABLES.lock().contains(&name_text)
            || connection_password.is_match(&value.to_string_lossy());
        if is_secret && !passed_variables.contains(&name_text) {
            command.env_remove(name);
        }
    }
    command
}
