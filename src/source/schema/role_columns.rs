//! Defines the documented columns of each source role, in decoding order.

use ColumnType::{Count, LongText, Number, Text, Time};

use crate::config::SourceRole;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ColumnType {
    Text,
    LongText,
    Count,
    Number,
    Time,
}

pub struct RoleColumns {
    pub definitions: &'static [(&'static str, ColumnType)],
    pub required_names: &'static [&'static str],
    /// The column that time range filters apply to. Empty if the role is not read by time range.
    pub time_column: &'static str,
}

/// Optional column of steps and errors that lets the server skip runs that ended before the time range.
pub const RUN_ENDED_COLUMN: &str = "run_ended";

/// Lengths are in characters. `MAX_TEXT_LENGTH` is the limit of SQL Server's `nvarchar(n)`.
pub const MAX_TEXT_LENGTH: usize = 4_000;
pub const MAX_MESSAGE_LENGTH: usize = 32_000;

const LOADER_COLUMNS: RoleColumns = RoleColumns {
    definitions: &[
        ("id", Text),
        ("name", Text),
        ("target", Text),
        ("last_load", Time),
        ("maximum", Number),
        ("schedule_updates", Number),
        ("owners", Text),
        ("added", Time),
    ],
    required_names: &["name", "last_load", "maximum"],
    time_column: "",
};

const STEP_COLUMNS: RoleColumns = RoleColumns {
    definitions: &[
        ("run", Text),
        ("process", Text),
        ("name", Text),
        ("object", Text),
        ("started", Time),
        ("ended", Time),
        ("state", Text),
        ("inserted", Count),
        ("updated", Count),
        ("deleted", Count),
        ("rejected", Count),
    ],
    required_names: &["process", "started"],
    time_column: "s.[started]",
};

const JOB_HISTORY_COLUMNS: RoleColumns = RoleColumns {
    definitions: &[
        ("id", Count),
        ("job", Text),
        ("step_id", Text),
        ("step_name", Text),
        ("status", Text),
        ("message", Text),
        ("code", Text),
        ("run_date", Count),
        ("run_time", Count),
        ("run_duration", Count),
        ("job_id", Text),
    ],
    required_names: &["id", "job", "step_id", "status", "run_date", "run_time", "run_duration"],
    time_column: "",
};

pub const fn get_role_columns(source_role: SourceRole) -> &'static RoleColumns {
    match source_role {
        SourceRole::Loaders => &LOADER_COLUMNS,
        SourceRole::Runs | SourceRole::Steps => &STEP_COLUMNS,
        SourceRole::Errors => &RoleColumns {
            definitions: &[
                ("run", Text),
                ("logged", Time),
                ("origin", Text),
                ("step", Text),
                ("message", LongText),
                ("code", Text),
                ("kind", Text),
            ],
            required_names: &["message"],
            time_column: "s.[logged]",
        },
        SourceRole::Watermarks => &RoleColumns {
            definitions: &[
                ("name", Text),
                ("window_start", Time),
                ("window_end", Time),
                ("mark", Time),
                ("logged", Time),
            ],
            required_names: &[],
            time_column: "",
        },
        SourceRole::Intervals => &RoleColumns {
            definitions: &[("name", Text), ("width", Number), ("starts_at", Time)],
            required_names: &["width"],
            time_column: "",
        },
        SourceRole::Changes => &RoleColumns {
            definitions: &[("name", Text), ("changed", Time), ("row_count", Count), ("known_since", Time)],
            required_names: &["name", "changed"],
            time_column: "",
        },
        SourceRole::JobHistory => &JOB_HISTORY_COLUMNS,
        SourceRole::JobOutcomes => {
            &RoleColumns { required_names: &["job", "status", "run_date", "run_time"], ..JOB_HISTORY_COLUMNS }
        }
        SourceRole::RunningJobs => &RoleColumns {
            definitions: &[
                ("job", Text),
                ("started", Time),
                ("first_step", Count),
                ("step_id", Count),
                ("step_name", Text),
                ("on_success", Count),
                ("on_failure", Count),
                ("aborted", Count),
            ],
            required_names: &["job", "started"],
            time_column: "",
        },
        SourceRole::Schedules => &RoleColumns {
            definitions: &[
                ("job", Text),
                ("next_run", Time),
                ("enabled", Count),
                ("job_id", Text),
                ("session_id", Count),
                ("skipped_run", Time),
                ("skipped_session_id", Count),
            ],
            required_names: &["job"],
            time_column: "",
        },
        SourceRole::Dependencies => &RoleColumns {
            definitions: &[("name", Text), ("upstream", Text)],
            required_names: &["name", "upstream"],
            time_column: "",
        },
        SourceRole::JobCommands => &RoleColumns {
            definitions: &[("job", Text), ("command", LongText)],
            required_names: &["job", "command"],
            time_column: "",
        },
        SourceRole::Events => &RoleColumns {
            definitions: &[
                ("id", Count),
                ("execution", Text),
                ("source_id", Text),
                ("source", Text),
                ("event", Text),
                ("message", Text),
                ("code", Text),
                ("logged", Time),
            ],
            required_names: &["id", "execution", "source_id", "source", "event", "logged"],
            time_column: "",
        },
    }
}
