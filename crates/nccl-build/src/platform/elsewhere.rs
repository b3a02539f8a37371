//! A build on another system is refused before it needs any of these. They keep the crate compiling.

use std::process::{Child, Command, ExitStatus};
use std::{fs::File, io, io::ErrorKind::Unsupported, time::SystemTime};

use crate::prelude::*;

macro_rules! answer {
    ($($name:ident($($parameter:ty),*) -> $output:ty = $value:expr;)*) => {
        $(pub(crate) fn $name($(_: $parameter),*) -> $output { $value })*
    };
}

answer! {
    symlink(&Path, &Path) -> io::Result<()> = Err(Unsupported.into());
    set_mode(&Path, u32) -> io::Result<()> = Ok(());
    not_text() -> &'static str = "";
    owner(&Path) -> Option<u32> = None;
    user_id() -> u32 = 0;
    available_memory() -> Option<u64> = None;
    size_limit() -> Option<u64> = None;
    last_change(&Path) -> Option<SystemTime> = None;
    parents_stderr() -> Option<File> = None;
    start_watchdog(File) -> io::Result<Child> = Err(Unsupported.into());
    wait(Child) -> io::Result<(ExitStatus, f64, u64)> = Err(Unsupported.into());
    free_bytes(&Path) -> Option<u64> = None;
    make_pipe(&Path) -> io::Result<()> = Err(Unsupported.into());
}

/// Whether it is a file that may be run.
pub fn is_program(path: &Path) -> bool {
    path.is_file()
}

pub(crate) fn join_group(_: &mut Command, _: &Child) {}

pub(crate) struct Watcher;

impl Watcher {
    answer! {
        new(BTreeSet<PathBuf>) -> io::Result<Self> = Err(Unsupported.into());
    }

    pub fn opened(self) -> Option<BTreeSet<PathBuf>> {
        None
    }
}
