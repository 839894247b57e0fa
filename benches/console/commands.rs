//! Measures the duration of each command and action, from process start to exit.

use std::process::Stdio;

use crate::measurement::{ResultColumn, format_median, measure_duration, print_table};
use crate::support::MAIL_CONFIG;
use crate::workload::{
    SHORT_RUN_WORKLOAD, SMALL_TDS_WORKLOAD, SMALL_WORKLOAD, TDS_WORKLOAD, Workload, YEAR_WORKLOAD,
    filter_available_workloads,
};

/// Placeholders: `#` is the attempt number, `LOADER` an idle loader, and `PATTERN` a pattern for 100 loaders.
const COMMAND_TEMPLATES: [&str; 19] = [
    "status",
    "runs",
    "report",
    "doctor",
    "doctor --route LOADER",
    "watch --once",
    "journal",
    "set-interval LOADER 9#d --yes",
    "set-interval LOADER 40d --dry-run",
    "undo LOADER --yes",
    "set-owners LOADER ana#@example.com --yes",
    "add-loader New# 7 --yes",
    "retrigger LOADER --yes",
    "alert LOADER --yes",
    "mute LOADER #h --yes",
    "note LOADER seen# --yes",
    "set-interval --match PATTERN 8#d --yes",
    "mute --match * #h --yes",
    "maintenance #h --yes",
];

fn measure_commands(workload: Workload) -> ResultColumn {
    let database = workload.build_warehouse().database;
    database.write_config("", &format!("{MAIL_CONFIG}[[retrigger]]\nmatch = '*'\ncommand = ['true']"));
    // The first invocation also computes the daily summaries of earlier days.
    let first_invocation_duration = measure_duration(|| _ = database.run_cli(&["status"]));
    let command_cells = COMMAND_TEMPLATES.map(|command_template| {
        let measure_attempt = |attempt_number: u8| {
            let expand_argument = |argument: &str| {
                argument
                    .replace('#', &attempt_number.to_string())
                    .replace("LOADER", "Feed 10220")
                    .replace("PATTERN", "Feed 101??")
            };
            let mut command = database.build_command(&[]);
            command.args(command_template.split(' ').map(expand_argument)).stdout(Stdio::null());
            measure_duration(|| {
                let output = command.output().unwrap();
                assert!(output.stderr.is_empty(), "{command_template}: {}", String::from_utf8_lossy(&output.stderr));
            })
        };
        // One attempt suffices if the first invocation took at least 3 seconds, because the variance is then low.
        let attempt_count =
            if first_invocation_duration.as_secs() >= 3 || command_template.starts_with("undo") { 1 } else { 3 };
        (command_template, format_median(&(1..=attempt_count).map(measure_attempt).collect::<Vec<_>>()))
    });
    (
        workload.name.into(),
        [("status, first invocation", format_median(&[first_invocation_duration]))]
            .into_iter()
            .chain(command_cells)
            .collect(),
    )
}

pub fn run_command_benchmark() {
    print_table(
        &filter_available_workloads(&[
            SMALL_WORKLOAD,
            YEAR_WORKLOAD,
            SHORT_RUN_WORKLOAD,
            SMALL_TDS_WORKLOAD,
            TDS_WORKLOAD,
        ])
        .map(measure_commands)
        .collect::<Vec<_>>(),
    );
}
