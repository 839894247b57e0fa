//! Examples and exit codes appended to each command's `--help` output.

use clap::Command;

pub const OVERVIEW_HELP: &str = "\
Examples:
  etltop demo                          run on a simulated warehouse
  etltop -S etl01 -d EDW -U oncall     open the console
  etltop -S etl01 -d EDW -U ana init   find your audit tables, and write a config
  etltop status --problems             list current problems and exit
  etltop mute --help                   a command's flags and examples

The password comes from ETLTOP_PASSWORD, SQLCMDPASSWORD, the config's password_command, or a prompt.";

pub const ACTION_EXIT_CODES: &str = "Exits 0 done, 1 failed, 2 refused, 3 outcome unknown.";
const WATCH_EXIT_CODES: &str = "With --once, exits 0 all delivered, 1 delivery incomplete, 2 invalid usage or config, 3 a source is unreadable or another watcher holds the lock.";
const DOCTOR_EXIT_CODES: &str = "Exits 0 if no check failed, 1 if any check failed, 3 for invalid usage or config.";

/// Example invocations and exit code description for each command that is not an action.
const COMMAND_EXAMPLES: [(&[&str], &str); 17] = [
    (&["demo", "demo --loaders 50 --dir try"], ""),
    (
        &[
            "status --problems",
            "status --at '2027-01-04 08:00'",
            "status --format json",
            "status --format nagios --timeout 10s",
        ],
        "",
    ),
    (&["runs 'Vendor A' --since 7d", "runs --format csv"], ""),
    (&["init -S etl01 -d EDW -U oncall", "init --url sqlite:audit.db --output -"], ""),
    (&["watch --dry-run", "watch --once", "watch --config /etc/etltop/config.toml"], WATCH_EXIT_CODES),
    (&["report --output handover.html", "report --run 'Vendor A' --mail"], ACTION_EXIT_CODES),
    (&["doctor", "doctor --send-test --to ana@example.com", "doctor --route 'Vendor A'"], DOCTOR_EXIT_CODES),
    (&["rejects 'Vendor A' --file prices.csv"], ""),
    (&["dependencies 'Sales mart'", "dependencies --format toml"], ""),
    (&["batches", "batches cancel 3f2a9c1d", "batches resume 3f2a9c1d --yes"], ACTION_EXIT_CODES),
    (&["journal --since 12h", "journal failed --loader 'Vendor A' --format csv"], ""),
    (&["changes --since 90d --owner ana@example.com"], ""),
    (&["schema state", "schema grants"], ""),
    (&["sql"], ""),
    (&["keys --keymap vim"], ""),
    (&["completions bash"], ""),
    (&["man ~/.local/share/man/man1"], ""),
];

pub fn format_examples(examples: &[&str], exit_code_help: &str) -> String {
    format!("Examples:\n  etltop {}\n\n{exit_code_help}", examples.join("\n  etltop ")).trim_end().into()
}

pub fn add_command_examples(command: Command) -> Command {
    match COMMAND_EXAMPLES.iter().find(|(examples, _)| examples[0].split(' ').next() == Some(command.get_name())) {
        Some((examples, exit_code_help)) => command.after_help(format_examples(examples, exit_code_help)),
        None => command,
    }
}
