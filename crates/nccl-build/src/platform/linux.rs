//! The calls to Linux that the standard library lacks, or has only for Unix.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    fs::{self, File},
    io,
    mem::MaybeUninit,
    os::{
        fd::OwnedFd,
        unix::{
            ffi::OsStrExt,
            fs::{MetadataExt, PermissionsExt},
            process::{CommandExt, ExitStatusExt},
        },
    },
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    time::{Duration, SystemTime},
};

use rustix::fs::{CWD, FileType, Mode, inotify};

pub(crate) use std::os::unix::fs::symlink;

pub(crate) fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, fs::Permissions::from_mode(mode))
}

/// Whether it is a file that may be run.
pub fn is_program(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|metadata| metadata.is_file() && metadata.mode() & 0o111 != 0)
}

pub(crate) fn owner(path: &Path) -> Option<u32> {
    Some(fs::symlink_metadata(path).ok()?.uid())
}

pub(crate) fn user_id() -> u32 {
    rustix::process::geteuid().as_raw()
}

pub(crate) fn size_limit() -> Option<u64> {
    rustix::process::getrlimit(rustix::process::Resource::Fsize).current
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

pub(crate) fn free_bytes(folder: &Path) -> Option<u64> {
    rustix::fs::statvfs(folder).ok().map(|disk| disk.f_bavail * disk.f_frsize)
}

pub(crate) fn make_pipe(path: &Path) -> io::Result<()> {
    Ok(rustix::fs::mknodat(CWD, path, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0)?)
}

/// Notes which files in some folders any program opens.
pub(crate) struct Watcher(OwnedFd, BTreeMap<i32, PathBuf>);

impl Watcher {
    pub fn new(folders: BTreeSet<PathBuf>) -> io::Result<Self> {
        let events = inotify::init(inotify::CreateFlags::NONBLOCK | inotify::CreateFlags::CLOEXEC)?;
        let watch = |folder| Ok((inotify::add_watch(&events, &folder, inotify::WatchFlags::OPEN)?, folder));
        let watches = folders.into_iter().map(watch).collect::<io::Result<_>>()?;
        Ok(Self(events, watches))
    }

    /// Nothing if there were too many to note.
    pub fn opened(self) -> Option<BTreeSet<PathBuf>> {
        let (mut opened, mut buffer) = (BTreeSet::new(), [MaybeUninit::uninit(); 4096]);
        let mut reader = inotify::Reader::new(&self.0, &mut buffer);
        while let Ok(event) = reader.next() {
            let folder = self.1.get(&event.wd())?;
            let name = event.file_name().filter(|_| !event.events().contains(inotify::ReadFlags::ISDIR));
            opened.extend(name.map(|name| folder.join(OsStr::from_bytes(name.to_bytes()))));
        }
        Some(opened)
    }
}
