//! The calls to Linux that the standard library lacks, or has only for Unix.

use std::ffi::{CString, OsStr};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, SystemTime};
use std::{fs, fs::File, io, io::Read, mem::MaybeUninit, os::unix::ffi::OsStrExt};

pub(crate) use std::os::unix::fs::symlink;

use crate::prelude::*;

pub(crate) fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, fs::Permissions::from_mode(mode))
}

/// Whether it is a file that may be run.
pub fn is_program(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|metadata| metadata.is_file() && metadata.mode() & 0o111 != 0)
}

/// Bytes that are not UTF-8.
pub(crate) fn not_text() -> &'static OsStr {
    OsStr::from_bytes(b"\xff")
}

pub(crate) fn owner(path: &Path) -> Option<u32> {
    Some(fs::symlink_metadata(path).ok()?.uid())
}

pub(crate) fn user_id() -> u32 {
    // SAFETY: It takes nothing and cannot fail.
    unsafe { libc::geteuid() }
}

/// The number after `label` in a file of the kernel's.
fn number_in(path: &str, label: &str) -> Option<u64> {
    fs::read_to_string(path).ok()?.split_once(label)?.1.split_whitespace().next()?.parse().ok()
}

pub(crate) fn size_limit() -> Option<u64> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: The pointer is valid for writes.
    (unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) } == 0).then_some(limit.rlim_cur)
}

/// In bytes, within the limit of a container, under either version of cgroups.
pub(crate) fn available_memory() -> Option<u64> {
    let left = |folder, limit, used| {
        let number = |file, label| number_in(&format!("/sys/fs/cgroup/{folder}/memory.{file}"), label);
        Some(number(limit, "")?.saturating_sub(number("stat", used)?))
    };
    let whole = number_in("/proc/meminfo", "MemAvailable:").map(|kib| kib << 10);
    let limits = [whole, left(".", "max", "anon "), left("memory", "limit_in_bytes", "total_rss ")];
    limits.into_iter().flatten().min()
}

/// By the system's own record, which no program can set.
pub(crate) fn last_change(path: &Path) -> Option<SystemTime> {
    let file = fs::metadata(path).ok()?;
    Some(SystemTime::UNIX_EPOCH + Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec() as u32))
}

/// That of the program that started this one, unless it is a file, where that would write over our lines.
pub(crate) fn parents_stderr() -> Option<File> {
    let path = PathBuf::from(format!("/proc/{}/fd/2", std::os::unix::process::parent_id()));
    (!path.is_file()).then(|| File::options().append(true).open(path).ok())?
}

/// Starts a program that leads a new group, holds `lock`, and kills the group when its input closes.
pub(crate) fn start_watchdog(lock: File) -> io::Result<Child> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", "read _; kill -KILL 0"]).env_clear().process_group(0);
    shell.stdin(Stdio::piped()).stdout(lock).stderr(Stdio::null()).spawn()
}

pub(crate) fn join_group(command: &mut Command, watchdog: &Child) {
    command.process_group(watchdog.id() as i32);
}

/// How it ended, and the CPU seconds and peak MiB of it and all that it waited for.
pub(crate) fn wait(child: Child) -> io::Result<(ExitStatus, f64, u64)> {
    let (mut status, mut usage) = (0, MaybeUninit::<libc::rusage>::zeroed());
    // SAFETY: Both pointers are valid for writes.
    while unsafe { libc::wait4(child.id() as i32, &mut status, 0, usage.as_mut_ptr()) } < 0 {
        if io::Error::last_os_error().kind() != io::ErrorKind::Interrupted {
            return Err(io::Error::last_os_error());
        }
    }
    // SAFETY: It holds only integers.
    let usage = unsafe { usage.assume_init() };
    let seconds = [usage.ru_utime, usage.ru_stime].map(|time| time.tv_sec as f64 + time.tv_usec as f64 / 1e6);
    Ok((ExitStatus::from_raw(status), seconds.iter().sum(), usage.ru_maxrss as u64 >> 10))
}

/// Hands a path to a call that returns a negative number if it fails.
fn with_path(path: &Path, call: impl FnOnce(*const libc::c_char) -> i32) -> io::Result<i32> {
    let returned = call(CString::new(path.as_os_str().as_bytes())?.as_ptr());
    if returned < 0 { Err(io::Error::last_os_error()) } else { Ok(returned) }
}

pub(crate) fn free_bytes(folder: &Path) -> Option<u64> {
    // SAFETY: It holds only integers, and the call gets a C string and a place for it.
    let mut disk: libc::statvfs = unsafe { std::mem::zeroed() };
    with_path(folder, |path| unsafe { libc::statvfs(path, &mut disk) }).ok()?;
    Some(disk.f_bavail * disk.f_frsize)
}

pub(crate) fn make_pipe(path: &Path) -> io::Result<()> {
    // SAFETY: It gets a C string.
    with_path(path, |path| unsafe { libc::mkfifo(path, 0o600) }).map(drop)
}

/// Notes which files in some folders any program opens.
pub(crate) struct Watcher(File, BTreeMap<i32, PathBuf>);

impl Watcher {
    pub fn new(folders: BTreeSet<PathBuf>) -> io::Result<Self> {
        // SAFETY: The new descriptor has no other owner, and each later call gets it and a C string.
        let events = match unsafe { libc::inotify_init1(libc::IN_NONBLOCK | libc::IN_CLOEXEC) } {
            ..0 => return Err(io::Error::last_os_error()),
            descriptor => unsafe { File::from_raw_fd(descriptor) },
        };
        let watch = |path| unsafe { libc::inotify_add_watch(events.as_raw_fd(), path, libc::IN_OPEN) };
        let watches: io::Result<_> =
            folders.into_iter().map(|dir| Ok((with_path(&dir, watch)?, dir))).collect();
        Ok(Self(events, watches?))
    }

    /// Nothing if there were too many to note.
    pub fn opened(mut self) -> Option<BTreeSet<PathBuf>> {
        let (mut opened, mut buffer) = (BTreeSet::new(), [0; 1 << 14]);
        while let Ok(length @ 1..) = self.0.read(&mut buffer) {
            let mut events = &buffer[..length];
            while let Some(header) = events.split_off(..size_of::<libc::inotify_event>()) {
                let field = |place: usize| u32::from_ne_bytes(header.as_chunks().0[place]);
                let [watch, mask, length] = [0, 1, 3].map(field);
                let name = events.split_off(..length as usize)?.split(|byte| *byte == 0).next()?;
                let folder = self.1.get(&(watch as i32))?;
                opened.extend((mask & libc::IN_ISDIR == 0).then(|| folder.join(OsStr::from_bytes(name))));
            }
        }
        Some(opened)
    }
}
