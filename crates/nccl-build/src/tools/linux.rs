//! The calls to Linux that the standard library lacks. Builds stop before they get here on other hosts.

#[cfg(not(target_os = "linux"))]
pub(crate) use elsewhere::*;
#[cfg(target_os = "linux")]
pub(crate) use real::*;

#[cfg(target_os = "linux")]
mod real {
    use std::{
        collections::{BTreeMap, BTreeSet},
        ffi::OsStr,
        fs::File,
        io,
        mem::MaybeUninit,
        os::{
            fd::OwnedFd,
            unix::{
                ffi::OsStrExt,
                fs::OpenOptionsExt,
                process::{CommandExt, ExitStatusExt},
            },
        },
        path::{Path, PathBuf},
        process::{Child, Command, ExitStatus},
    };

    use rustix::fs::{CWD, FileType, Mode, inotify};

    /// With 0, the program leads a new group.
    pub(crate) fn join_group(command: &mut Command, leader: u32) {
        command.process_group(leader as i32);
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
        let seconds =
            [usage.ru_utime, usage.ru_stime].map(|time| time.tv_sec as f64 + time.tv_usec as f64 / 1e6);
        Ok((ExitStatus::from_raw(status), seconds.iter().sum(), usage.ru_maxrss as u64 >> 10))
    }

    pub(crate) fn open_without_blocking(path: &Path) -> io::Result<File> {
        File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(path)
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
            let watch =
                |folder| Ok((inotify::add_watch(&events, &folder, inotify::WatchFlags::OPEN)?, folder));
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
}

#[cfg(not(target_os = "linux"))]
mod elsewhere {
    use std::{
        collections::BTreeSet,
        fs::File,
        io,
        path::{Path, PathBuf},
        process::{Child, Command, ExitStatus},
    };

    pub(crate) fn join_group(_: &mut Command, _: u32) {}

    pub(crate) fn wait(mut child: Child) -> io::Result<(ExitStatus, f64, u64)> {
        Ok((child.wait()?, 0.0, 0))
    }

    pub(crate) fn open_without_blocking(_: &Path) -> io::Result<File> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(crate) fn free_bytes(_: &Path) -> Option<u64> {
        None
    }

    pub(crate) fn make_pipe(_: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(crate) struct Watcher;

    impl Watcher {
        pub fn new(_: BTreeSet<PathBuf>) -> io::Result<Self> {
            Err(io::ErrorKind::Unsupported.into())
        }

        pub fn opened(self) -> Option<BTreeSet<PathBuf>> {
            None
        }
    }
}
