//! Processes, signals and locks, and everything that differs from one operating system to another.

use std::fs::File;
use std::io;
use std::process::Stdio;
use std::sync::{LazyLock, Mutex, PoisonError};

use reqwest::ClientBuilder;
use tokio::process::{Child, Command};

const INTERRUPTED: u8 = 130;

/// Returns a function that waits for the next SIGINT or SIGTERM, and returns the exit status for that signal.
#[cfg(unix)]
pub fn signal_listener() -> io::Result<impl AsyncFnMut() -> u8> {
    use tokio::signal::unix::{SignalKind, signal};
    const TERMINATED: u8 = 143;
    const SIGXFSZ: i32 = 25;
    // With a handler for this signal, reaching `ulimit -f` is an ordinary write error and does not kill the process.
    let _ = signal(SignalKind::from_raw(SIGXFSZ))?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move || {
        tokio::select! {
            _ = interrupt.recv() => INTERRUPTED,
            _ = terminate.recv() => TERMINATED,
        }
    })
}

#[cfg(not(unix))]
pub fn signal_listener() -> io::Result<impl AsyncFnMut() -> u8> {
    Ok(async || {
        let _ = tokio::signal::ctrl_c().await;
        INTERRUPTED
    })
}

/// Whether this machine has run out of file descriptors, ports or memory.
pub fn is_shortage(error: &io::Error) -> bool {
    // These two have no `ErrorKind`.
    const ENFILE: i32 = 23;
    const EMFILE: i32 = 24;
    cfg!(unix) && matches!(error.raw_os_error(), Some(ENFILE | EMFILE))
        || matches!(error.kind(), io::ErrorKind::OutOfMemory | io::ErrorKind::AddrInUse)
}

/// On Linux the client sets `TCP_USER_TIMEOUT` to 30 s, which would cut a longer `--connect-timeout` short.
pub fn without_user_timeout(builder: ClientBuilder) -> ClientBuilder {
    #[cfg(target_os = "linux")]
    let builder = builder.tcp_user_timeout(None);
    builder
}

#[cfg(unix)]
pub fn stdout_is_a_pipe() -> bool {
    use std::os::unix::fs::FileTypeExt;
    let metadata = same_file::Handle::stdout().and_then(|stdout| stdout.as_file().metadata());
    metadata.is_ok_and(|metadata| metadata.file_type().is_fifo())
}

#[cfg(not(unix))]
pub fn stdout_is_a_pipe() -> bool {
    !io::IsTerminal::is_terminal(&io::stdout())
}

/// Reads `file` from `offset` on. Several threads can do that at once.
pub fn read_from(file: &File, offset: u64) -> impl io::Read {
    struct Reader<'a>(&'a File, u64);

    impl io::Read for Reader<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            #[cfg(unix)]
            let len = std::os::unix::fs::FileExt::read_at(self.0, buffer, self.1)?;
            #[cfg(windows)]
            let len = std::os::windows::fs::FileExt::seek_read(self.0, buffer, self.1)?;
            self.1 += len as u64;
            Ok(len)
        }
    }
    Reader(file, offset)
}

/// Changes whenever the machine restarts. Only Linux has it.
pub fn boot_id() -> Option<&'static str> {
    static ID: LazyLock<io::Result<String>> =
        LazyLock::new(|| std::fs::read_to_string("/proc/sys/kernel/random/boot_id"));
    ID.as_deref().ok().map(str::trim)
}

/// Runs a command of the user's in the shell. Its output is dropped: it may hold a secret, stdout may be carrying
/// records, and stderr may outlive the run in a pipe.
pub fn shell(command: &str) -> Command {
    let [program, flag] = if cfg!(windows) { ["cmd", "/C"] } else { ["sh", "-c"] };
    let mut shell = Command::new(program);
    shell.args([flag, command]).stdout(Stdio::null()).stderr(Stdio::null());
    shell
}

/// Starts a program in a process group of its own, which Ctrl-C in the terminal does not reach.
pub fn spawn_in_own_group(command: &mut std::process::Command) -> io::Result<std::process::Child> {
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(command, 0);
    command.spawn()
}

/// Limits the memory of a process, and of each that it starts. Only Linux can.
pub fn limit_memory(_process: &std::process::Child, _bytes: u64) {
    // This fails if a lower limit holds already.
    #[cfg(target_os = "linux")]
    let _ = rlimit::prlimit(_process.id() as i32, rlimit::Resource::DATA, Some((_bytes, _bytes)), None);
}

pub fn is_owned_by_root(_path: &std::path::Path) -> bool {
    #[cfg(unix)]
    return _path.metadata().is_ok_and(|metadata| std::os::unix::fs::MetadataExt::uid(&metadata) == 0);
    #[cfg(not(unix))]
    false
}

/// Programs that are killed, with all their children, when this is dropped or this process ends in any way. That needs
/// Unix.
#[derive(Default)]
pub struct ProcessGroup {
    /// A shell that leads the group, and kills it when its input is closed.
    leader: Mutex<Option<Child>>,
}

impl ProcessGroup {
    pub fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        #[cfg(unix)]
        {
            let mut leader = lock(&self.leader);
            if leader.is_none() {
                let mut shell = Command::new("sh");
                shell.args(["-c", "trap '' HUP INT TERM TTIN TTOU; read line; kill -s KILL 0"]).process_group(0);
                *leader = Some(shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
            }
            command.process_group(leader.as_ref().and_then(Child::id).unwrap_or(0) as i32);
        }
        command.spawn()
    }

    pub fn kill(&self) {
        lock(&self.leader).take();
    }
}

/// A thread that panics fails only its own job, so the others go on using what it had locked.
pub fn lock<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
