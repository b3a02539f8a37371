//! Runs the traced command so that a signal ends it, and not the trace.

use std::{
    io,
    process::{Command, ExitStatus},
};

/// How it ended, and whether processes that it started are still running.
#[cfg(target_os = "linux")]
pub fn run(command: &mut Command) -> io::Result<(ExitStatus, bool)> {
    use std::{thread, time::Duration};

    use rustix::process::{self, Pid, Signal, WaitOptions};
    use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

    /// Not for ever, since one may be a server.
    const WAIT_FOR_ORPHANS: Duration = Duration::from_secs(5);
    const PAUSE: Duration = Duration::from_millis(20);

    // Its orphans then become our children.
    _ = process::set_child_subreaper(Some(process::getpid()));
    let mut signals = signal_hook::iterator::Signals::new([SIGHUP, SIGINT, SIGTERM])?;
    let mut child = command.spawn()?;
    let status = loop {
        // The terminal has sent Ctrl-C to the command already.
        for signal in signals.pending().filter(|signal| *signal != SIGINT).filter_map(Signal::from_named_raw)
        {
            _ = process::kill_process(Pid::from_child(&child), signal);
        }
        match child.try_wait()? {
            Some(status) => break status,
            None => thread::sleep(PAUSE),
        }
    };
    let mut waited = Duration::ZERO;
    while let Ok(ended) = process::wait(WaitOptions::NOHANG) {
        if ended.is_none() && (waited >= WAIT_FOR_ORPHANS || signals.pending().next().is_some()) {
            return Ok((status, true));
        } else if ended.is_none() {
            thread::sleep(PAUSE);
            waited += PAUSE;
        }
    }
    Ok((status, false))
}

#[cfg(not(target_os = "linux"))]
pub fn run(command: &mut Command) -> io::Result<(ExitStatus, bool)> {
    Ok((command.status()?, false))
}
