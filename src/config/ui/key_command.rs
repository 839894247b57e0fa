//! The console commands that a keymap can bind, with their labels and help groups.

use strum::EnumMessage;

/// A group of commands, displayed under one heading in the help.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumIter)]
pub enum CommandGroup {
    Screens,
    Move,
    Lists,
    Timeline,
    Triage,
    Loads,
    Schedules,
    Team,
    General,
}

/// A command that can be bound to a key. Key dispatch, the footer, the help and the palette derive from this enum.
/// `message` is the footer label, and `detailed_message` is the description in the help.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::EnumIter, strum::EnumMessage, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum KeyCommand {
    #[strum(message = "Problems")]
    Problems,
    #[strum(message = "Loaders")]
    Loaders,
    #[strum(message = "Runs")]
    Runs,
    #[strum(message = "Errors")]
    Errors,
    #[strum(message = "Increments")]
    Increments,
    #[strum(message = "Journal")]
    Journal,
    #[strum(message = "Next screen")]
    NextScreen,
    #[strum(message = "Previous screen")]
    PreviousScreen,
    #[strum(message = "server", detailed_message = "Choose a server")]
    Servers,

    #[strum(message = "Up")]
    Up,
    #[strum(message = "Down")]
    Down,
    #[strum(message = "Page up")]
    PageUp,
    #[strum(message = "Page down")]
    PageDown,
    #[strum(message = "First row")]
    Top,
    #[strum(message = "Last row")]
    Bottom,
    #[strum(message = "open", detailed_message = "Open the details")]
    Open,
    #[strum(message = "back", detailed_message = "Back, or clear the filter")]
    Back,

    #[strum(message = "filter", detailed_message = "Filter as you type")]
    Filter,
    #[strum(message = "sort", detailed_message = "Sort by the next column")]
    Sort,
    #[strum(message = "Reverse the order")]
    Reverse,
    #[strum(message = "group", detailed_message = "Group by the next field")]
    Group,
    #[strum(message = "mark", detailed_message = "Mark it for an action")]
    Mark,
    #[strum(message = "Mark all shown, or none")]
    MarkAll,
    #[strum(message = "preview", detailed_message = "Show or hide the preview")]
    Preview,
    #[strum(message = "errors", detailed_message = "Errors of the selection")]
    ShowErrors,
    #[strum(message = "copy", detailed_message = "Copy it (OSC 52)")]
    Copy,
    #[strum(message = "save", detailed_message = "Save it to a file")]
    Export,

    #[strum(message = "earlier", detailed_message = "Earlier run")]
    EarlierRun,
    #[strum(message = "later", detailed_message = "Later run")]
    LaterRun,
    #[strum(message = "zoom in", detailed_message = "Zoom in on the step")]
    ZoomIn,
    #[strum(message = "out", detailed_message = "Zoom out")]
    ZoomOut,
    #[strum(message = "fit", detailed_message = "Fit the whole run")]
    ZoomToFit,
    #[strum(message = "Scroll back in time")]
    ScrollLeft,
    #[strum(message = "Scroll forward in time")]
    ScrollRight,

    #[strum(message = "compare", detailed_message = "Compare the run")]
    Compare,
    #[strum(message = "rejects", detailed_message = "Show its rejected rows")]
    RejectedRows,
    #[strum(message = "last 12h", detailed_message = "Last 12 hours", serialize = "night")]
    RecentActivity,
    #[strum(message = "next", detailed_message = "Loaders overdue next")]
    Upcoming,
    #[strum(message = "graph", detailed_message = "Upstream and downstream")]
    Dependencies,

    #[strum(message = "retrigger", detailed_message = "Retrigger the load")]
    Retrigger,
    #[strum(message = "Retrigger by job and step")]
    RetriggerWith,
    #[strum(message = "with downstream", detailed_message = "Retrigger with downstream")]
    RetriggerDownstream,
    #[strum(message = "catch up", detailed_message = "Load every due window")]
    CatchUp,
    #[strum(message = "stop", detailed_message = "Stop the job or package")]
    Stop,
    #[strum(message = "cancel", detailed_message = "Cancel the rest of a batch", serialize = "cancel_rest")]
    CancelRemaining,

    #[strum(message = "interval", detailed_message = "Set the max interval")]
    SetInterval,
    #[strum(message = "undo", detailed_message = "Undo its last change")]
    Undo,
    #[strum(message = "owners", detailed_message = "Edit the owners")]
    SetOwners,
    #[strum(message = "Add a loader")]
    AddLoader,
    #[strum(message = "changes", detailed_message = "List max interval changes")]
    Changes,

    #[strum(message = "alert", detailed_message = "Alert the owners by mail")]
    Alert,
    #[strum(message = "mail", detailed_message = "Mail the run or handover")]
    Report,
    #[strum(message = "handover", detailed_message = "Handover for the next shift")]
    Handover,
    #[strum(message = "outbox", detailed_message = "Messages sent by watchers")]
    Outbox,
    #[strum(message = "mute", detailed_message = "Mute")]
    Mute,
    #[strum(message = "ack", detailed_message = "Acknowledge until resolved")]
    Acknowledge,
    #[strum(message = "Unmute and unacknowledge")]
    Unmute,
    #[strum(message = "note", detailed_message = "Add a note")]
    Note,
    #[strum(message = "maintenance", detailed_message = "Start or end maintenance")]
    Maintenance,
    #[strum(message = "route", detailed_message = "Who is alerted, and when")]
    Route,

    #[strum(message = "commands", detailed_message = "Command palette")]
    Palette,
    #[strum(message = "refresh", detailed_message = "Refresh and redraw")]
    Refresh,
    #[strum(message = "help", detailed_message = "Help")]
    Help,
    #[strum(message = "Suspend")]
    Suspend,
    #[strum(message = "quit", detailed_message = "Quit")]
    Quit,
}

impl KeyCommand {
    /// Returns the name of the command in a keymap file.
    pub fn get_name(self) -> &'static str {
        self.into()
    }

    pub fn get_footer_label(self) -> &'static str {
        self.get_message().unwrap_or_default()
    }

    pub fn get_description(self) -> &'static str {
        self.get_detailed_message().unwrap_or_default()
    }

    /// Returns the group of the command. Requires that the variants are declared in group order.
    pub fn get_group(self) -> CommandGroup {
        let group_starts = [
            (Self::Palette, CommandGroup::General),
            (Self::Alert, CommandGroup::Team),
            (Self::SetInterval, CommandGroup::Schedules),
            (Self::Retrigger, CommandGroup::Loads),
            (Self::Compare, CommandGroup::Triage),
            (Self::EarlierRun, CommandGroup::Timeline),
            (Self::Filter, CommandGroup::Lists),
            (Self::Up, CommandGroup::Move),
        ];
        let group_start = group_starts.into_iter().find(|(first_command, _)| self as u8 >= *first_command as u8);
        group_start.map_or(CommandGroup::Screens, |(_, group)| group)
    }
}
