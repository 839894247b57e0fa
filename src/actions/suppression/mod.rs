//! Actions that only write a journal entry. A suppressed problem is still listed, but is not counted.

mod ack;
mod maintenance;
mod mute;
mod note;
mod unmute;

pub use ack::AckAction;
pub use maintenance::MaintenanceAction;
pub use mute::MuteAction;
pub use note::NoteAction;
pub use unmute::UnmuteAction;
