//! Starts a build's programs, and sees to it that none outlives the build.

use std::process::{Child, Command};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{ffi::OsString, fs::File};

use super::log::{Ended, Log};
use super::{slots, slots::Slots};
use crate::{context::Context, files, platform, prelude::*, tools::process};

pub(crate) struct Processes<'a> {
    context: &'a Context,
    pub log: Log,
    pub run_dir: PathBuf,
    /// nvcc can fill a small /tmp. A compiler cache's server, though, outlives our folder.
    pub uses_own_temporary_dir: bool,
    pub cuda_tools: Vec<PathBuf>,
    /// Leads the group that all programs join. It kills them when its input closes, however we end.
    watchdog: Child,
    /// How many compilers may run on this machine at once, and a token for each.
    pub jobs: usize,
    tokens: jobserver::Client,
    slots: Slots,
    started: AtomicUsize,
}

/// Not the command's Debug form, which would put the environment's secrets in the log.
pub(crate) fn words_of(command: &Command) -> Vec<String> {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    words.map(|word| word.to_text()).collect()
}

impl<'a> Processes<'a> {
    /// The watchdog shares `lock`, so that the next build waits until our compilers are gone.
    pub fn new(context: &'a Context, log: Log, run_dir: &Path, lock: &File) -> Result<Self> {
        let watchdog = lock.try_clone().and_then(platform::start_watchdog);
        let jobs = slots::within_memory(context.settings.jobs, context);
        Ok(Self {
            context,
            jobs,
            tokens: jobserver::Client::new(jobs).cannot("count the programs in", run_dir)?,
            run_dir: run_dir.to_owned(),
            uses_own_temporary_dir: true,
            cuda_tools: Vec::new(),
            log,
            watchdog: watchdog.cannot("keep watch in", run_dir)?,
            slots: Slots::new(context.settings.has_jobserver.then(slots::cargos).flatten()),
            started: AtomicUsize::new(0),
        })
    }

    pub fn command(&self, program: &Path) -> Command {
        let mut command = process::command(self.context, program);
        platform::join_group(&mut command, &self.watchdog);
        // NCCL would write the branch and commit of any repository around the cache into the library.
        command.env("GIT_DIR", "/dev/null").env("PYTHONDONTWRITEBYTECODE", "1");
        // Compilers are bound by memory access, and run a little faster with their heap in huge pages.
        command.env("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1");
        command.envs(self.uses_own_temporary_dir.then_some(("TMPDIR", &self.run_dir)));
        command
    }

    /// sccache sends each variable of a compile to the cluster.
    pub(super) fn hide_credentials(&self, command: &mut Command) {
        self.context.settings.tools.environment.credentials().for_each(|name| _ = command.env_remove(name));
    }

    /// A value for `PATH`, with these folders before the user's.
    pub fn search_path(&self, first: &[PathBuf]) -> OsString {
        std::env::join_paths(first.iter().chain(&self.context.settings.tools.search_path)).unwrap_or_default()
    }

    pub fn run(&self, mut command: Command) -> Result<Ended> {
        let program = PathBuf::from(command.get_program());
        // Not a pipe: a compiler cache may start a server that keeps it open.
        let path = self.run_dir.join(format!("printed-{}", self.started.fetch_add(1, Ordering::Relaxed)));
        let file = File::create(&path).cannot("write", &path)?;
        let child = command.stdout(file.try_clone().cannot("write", &path)?).stderr(file).spawn();
        let (status, cpu_seconds, peak_mib) = child.and_then(platform::wait).cannot("run", &program)?;
        let mut printed = files::read(&path)?.to_text();
        if status.code().is_none() || !status.success() && printed.is_empty() {
            printed += &format!("error: {} ended with {status}\n", program.display());
        }
        Ok(Ended { succeeded: status.success(), printed, cpu_seconds, peak_mib })
    }

    /// For a program that is no step, such as make.
    pub fn run_logged(&self, command: Command, name: &str) -> Result<Ended> {
        let (words, ended) = (words_of(&command), self.run(command)?);
        self.log.step(&words, &ended.printed, name, &ended).map(|()| ended)
    }

    pub(super) fn run_in_slot(&self, command: Command) -> Result<Ended> {
        let _slots = (self.tokens.acquire(), self.slots.take());
        self.run(command)
    }
}

impl Drop for Processes<'_> {
    fn drop(&mut self) {
        // This closes its input first.
        _ = self.watchdog.wait();
    }
}
