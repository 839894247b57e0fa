//! Operations that differ between Unix and other platforms.

use std::fs::{File, OpenOptions};
use std::io;
use std::path::{Path, PathBuf};

cfg_select! {
    unix => { pub use unix::*; }
    _ => { pub use non_unix::*; }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// Also sent when the terminal is closed.
    Terminate,
    Suspend,
    Resume,
}

/// Specifies how [`open_private_file`] treats an existing file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WriteMode {
    CreateNew,
    Truncate,
    Append,
}

/// Opens `path` for writing, so that only its owner can read it. A device or a pipe keeps its permissions.
pub fn open_private_file(path: impl AsRef<Path>, write_mode: WriteMode) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options
        .write(true)
        .create(true)
        .create_new(write_mode == WriteMode::CreateNew)
        .append(write_mode == WriteMode::Append);
    let file = restrict_file_permissions(&mut options).open(path)?;
    if file.metadata()?.is_file() {
        // Truncate afterwards, so that a file of another owner is left unchanged.
        restrict_existing_file(&file)
            .map_err(|error| io::Error::new(error.kind(), format!("cannot set its mode to 0600: {error}")))?;
        if write_mode == WriteMode::Truncate {
            file.set_len(0)?;
        }
    }
    Ok(file)
}

/// Replaces the file at `path` with `bytes`, so that a reader sees the old or the new content in full. With
/// `is_public`, every account can read it. A device or a pipe is written directly.
pub fn replace_file(path: &Path, bytes: &[u8], is_public: bool) -> io::Result<()> {
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return std::fs::write(path, bytes);
    }
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    io::Write::write_all(&mut file, bytes)?;
    if is_public {
        make_file_public(file.as_file())?;
    }
    Ok(file.persist(path).map(drop)?)
}

/// Returns the path of the running executable. On Linux it is valid even if the file was replaced or removed.
pub fn get_executable_path() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

/// Limits glibc to one arena. By default glibc retains each thread's peak usage, which doubles the console's RSS.
pub fn configure_allocator() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (parameter, value) in [(libc::M_ARENA_MAX, 1), (libc::M_MMAP_THRESHOLD, 64 << 10)] {
        #[expect(unsafe_code, reason = "mallopt takes two integers, and is called before any thread starts")]
        unsafe {
            libc::mallopt(parameter, value);
        }
    }
}

/// Returns free heap pages to the OS. After a large read, glibc would retain free pages between live allocations.
pub fn release_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[expect(unsafe_code, reason = "malloc_trim takes one integer, and is thread-safe")]
    unsafe {
        libc::malloc_trim(0);
    }
}

#[cfg(unix)]
mod unix {
    use std::fs::{DirBuilder, File, Metadata, OpenOptions, Permissions};
    use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
    use std::os::unix::process::CommandExt;
    use std::{io, thread};

    use rustix::event::{PollFd, PollFlags, poll};
    use signal_hook::consts::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};

    use super::Signal;

    pub fn restrict_file_permissions(options: &mut OpenOptions) -> &mut OpenOptions {
        options.mode(0o600)
    }

    pub fn restrict_directory_permissions(builder: &mut DirBuilder) -> &mut DirBuilder {
        builder.mode(0o700)
    }

    /// Combines the device and inode numbers. The result changes when another file replaces the file at the same path.
    pub fn get_file_identity(metadata: &Metadata) -> u64 {
        metadata.ino() ^ metadata.dev().rotate_left(32)
    }

    /// Starts a new session, so that SIGHUP and Ctrl-C from the terminal no longer reach this process.
    pub fn detach_from_terminal() -> io::Result<()> {
        Ok(rustix::process::setsid().map(drop)?)
    }

    /// Discards terminal input that was typed or pasted before a prompt.
    pub fn discard_pending_input() {
        _ = rustix::termios::tcflush(io::stdin(), rustix::termios::QueueSelector::IFlush);
    }

    /// Stops the process group, including any script that started etltop, until the shell resumes it.
    pub fn suspend_process_group() -> io::Result<()> {
        Ok(rustix::process::kill_current_process_group(rustix::process::Signal::STOP)?)
    }

    pub fn set_process_name(command: &mut impl CommandExt, name: &str) {
        command.arg0(name);
    }

    pub fn make_file_public(file: &File) -> io::Result<()> {
        file.set_permissions(Permissions::from_mode(0o644))
    }

    /// Removes the group's and others' permissions from `file`.
    pub fn restrict_existing_file(file: &File) -> io::Result<()> {
        let mode = file.metadata()?.mode();
        if mode & 0o077 != 0 {
            file.set_permissions(Permissions::from_mode(mode & 0o700))?;
        }
        Ok(())
    }

    /// Returns true if this process ignores SIGHUP, as it does under `nohup`.
    fn is_hangup_ignored() -> bool {
        #[expect(unsafe_code, reason = "with a null action, sigaction only writes to the zeroed struct")]
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(SIGHUP, std::ptr::null(), &raw mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
        }
    }

    /// Calls `handler` on the first termination signal. A second signal has its default effect, and so has a hang-up
    /// unless `should_handle_hangup` is true.
    pub fn register_interrupt_handler(
        should_handle_hangup: bool,
        handler: impl FnOnce() + Send + 'static,
    ) -> io::Result<()> {
        let mut signals = signal_hook::iterator::Signals::new(
            [SIGTERM, SIGINT].into_iter().chain((should_handle_hangup && !is_hangup_ignored()).then_some(SIGHUP)),
        )?;
        thread::spawn(move || {
            signals.forever().next();
            handler();
            signals.forever().next().map(signal_hook::low_level::emulate_default_handler)
        });
        Ok(())
    }

    pub fn register_signal_handler(handler: impl Fn(Signal) + Clone + Send + 'static) -> io::Result<()> {
        let mut signals = signal_hook::iterator::Signals::new([SIGTERM, SIGINT, SIGQUIT, SIGHUP, SIGTSTP, SIGCONT])?;
        let hangup_handler = handler.clone();
        thread::spawn(move || {
            for signal in &mut signals {
                handler(match signal {
                    SIGTSTP => Signal::Suspend,
                    SIGCONT => Signal::Resume,
                    _ => Signal::Terminate,
                });
            }
        });
        // SIGHUP is not always delivered, and crossterm busy-loops on a closed terminal.
        thread::spawn(move || {
            let terminal = io::stdout();
            while poll(&mut [PollFd::new(&terminal, PollFlags::HUP)], None) == Err(rustix::io::Errno::INTR) {}
            hangup_handler(Signal::Terminate);
        });
        Ok(())
    }
}

#[cfg(not(unix))]
#[expect(clippy::unnecessary_wraps, reason = "the signatures match Unix's")]
mod non_unix {
    use std::fs::{DirBuilder, File, Metadata, OpenOptions};
    use std::io;

    use super::Signal;

    pub fn restrict_file_permissions(options: &mut OpenOptions) -> &mut OpenOptions {
        options
    }

    pub fn restrict_directory_permissions(builder: &mut DirBuilder) -> &mut DirBuilder {
        builder
    }

    pub fn get_file_identity(_: &Metadata) -> u64 {
        0
    }

    pub fn detach_from_terminal() -> io::Result<()> {
        Ok(())
    }

    pub fn discard_pending_input() {}

    pub fn set_process_name<T>(_: &mut T, _: &str) {}

    pub fn make_file_public(_: &File) -> io::Result<()> {
        Ok(())
    }

    pub fn restrict_existing_file(_: &File) -> io::Result<()> {
        Ok(())
    }

    pub fn suspend_process_group() -> io::Result<()> {
        Ok(())
    }

    pub fn register_interrupt_handler(_: bool, _: impl FnOnce() + Send + 'static) -> io::Result<()> {
        Ok(())
    }

    pub fn register_signal_handler(_: impl Fn(Signal) + Clone + Send + 'static) -> io::Result<()> {
        Ok(())
    }
}
