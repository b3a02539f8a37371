//! Asks MPICH's launcher for the name of the job, which none of its variables gives.

use std::{
    io::{self, BufRead, BufReader, Write},
    mem::ManuallyDrop,
    os::{fd::FromRawFd, unix::net::UnixStream},
    time::Duration,
};

fn ask(mut launcher: &UnixStream) -> io::Result<String> {
    launcher.set_read_timeout(Some(Duration::from_secs(10)))?;
    let (mut answers, mut reader) = (String::new(), BufReader::new(launcher));
    // The launcher ends a job whose process leaves without the last.
    for command in ["init pmi_version=1 pmi_subversion=1", "get_my_kvsname", "finalize"] {
        launcher.write_all(format!("cmd={command}\n").as_bytes())?;
        reader.read_line(&mut answers)?;
    }
    let name = answers.split_whitespace().find_map(|word| word.strip_prefix("kvsname="));
    name.map(str::to_owned).ok_or(io::ErrorKind::InvalidData.into())
}

/// `descriptor` is the value of `PMI_FD`.
pub fn job_name(descriptor: &str) -> io::Result<String> {
    let descriptor: u16 = descriptor.parse().map_err(io::Error::other)?;
    // SAFETY: it is never closed here, and each call fails on a descriptor that is no socket.
    ask(&ManuallyDrop::new(unsafe { UnixStream::from_raw_fd(descriptor.into()) }))
}
