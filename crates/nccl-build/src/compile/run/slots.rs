//! How many compilers may run at once.

use std::{
    fs::{self, File},
    io::{Read, Write},
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use crate::{settings::Context, tools::linux};

/// Above the measured peak of any one compile; see docs/performance.md.
const BYTES_PER_JOB: u64 = 1 << 30;

fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}

/// The least that the machine and each control group above this process have left.
fn available_memory(root: &Path) -> Option<u64> {
    let read = |path: PathBuf| fs::read_to_string(path).unwrap_or_default();
    let machine = field(&read(root.join("proc/meminfo")), "MemAvailable:").map(|kib| kib << 10);
    let mut limits = Vec::from_iter(machine);
    for line in read(root.join("proc/self/cgroup")).lines() {
        let (mount, limit, usage, reclaimable, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("", "memory.max", "memory.current", "inactive_file ", group),
            [_, "memory", group] => {
                ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file ", group)
            }
            _ => continue,
        };
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let folder = root.join("sys/fs/cgroup").join(mount).join(group);
            let number = |file: &str, name: &str| field(&read(folder.join(file)), name);
            let used = number(usage, "")
                .unwrap_or(0)
                .saturating_sub(number("memory.stat", reclaimable).unwrap_or(0));
            limits.extend(number(limit, "").map(|limit| limit.saturating_sub(used)));
        }
    }
    limits.into_iter().min()
}

pub(crate) fn within_memory(context: &Context) -> usize {
    let wanted = context.settings.jobs;
    let Some(available) = available_memory(Path::new("/")) else { return wanted };
    let jobs = wanted.min((available / BYTES_PER_JOB).max(1) as usize);
    if jobs < wanted {
        context.report.note(format!(
            "jobs: {jobs} and not {wanted}, as {} MiB of memory is available",
            available >> 20
        ));
    }
    jobs
}

/// Cargo's jobserver: a pipe with a byte for each compiler that may run beside our first.
pub(super) struct Slots {
    pipe: Option<File>,
    first_is_taken: AtomicBool,
}

/// The right to run one compiler.
pub(super) struct Slot<'a>(&'a Slots, Option<u8>);

impl Slots {
    pub fn new(make_flags: Option<&str>) -> Self {
        let open = |flags: &str| {
            let address = flags.split(' ').rev().find_map(|flag| flag.strip_prefix("--jobserver-auth="))?;
            // Opened anew, so that only our end does not block.
            let path = match address.strip_prefix("fifo:") {
                Some(path) => PathBuf::from(path),
                None => format!("/proc/self/fd/{}", address.split(',').next()?).into(),
            };
            linux::open_without_blocking(&path).ok().filter(|_| !path.is_file())
        };
        Self { pipe: make_flags.and_then(open), first_is_taken: AtomicBool::new(false) }
    }

    pub fn take(&self) -> Slot<'_> {
        let mut token = [0];
        while let Some(mut pipe) =
            self.pipe.as_ref().filter(|_| self.first_is_taken.swap(true, Ordering::SeqCst))
        {
            if let Ok(1) = pipe.read(&mut token) {
                return Slot(self, Some(token[0]));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Slot(self, None)
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        match (self.0.pipe.as_ref(), self.1) {
            (Some(mut pipe), Some(token)) => _ = pipe.write_all(&[token]),
            _ => self.0.first_is_taken.store(false, Ordering::SeqCst),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn available(files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in [("proc/meminfo", "MemTotal: 99 kB\nMemAvailable:  8 kB\n")].iter().chain(files) {
            crate::files::write_atomically(&root.path().join(name), text.as_bytes(), false).unwrap();
        }
        available_memory(root.path())
    }

    #[test]
    #[cfg(unix)]
    fn the_jobservers_tokens_are_used_and_no_more_and_come_back() {
        use std::os::fd::AsRawFd;
        let (mut reader, mut writer) = std::io::pipe().unwrap();
        writer.write_all(b"+").unwrap();
        let slots = Slots::new(Some(&format!("-j --jobserver-auth={},9", reader.as_raw_fd())));
        let (first, second) = (slots.take(), slots.take());
        assert_eq!((first.1, second.1), (None, Some(b'+')));
        std::thread::scope(|scope| {
            let third = scope.spawn(|| slots.take().1);
            drop(first);
            assert_eq!(third.join().unwrap(), None);
        });
        drop(second);
        drop((slots, writer));
        let mut tokens = String::new();
        reader.read_to_string(&mut tokens).unwrap();
        assert_eq!(tokens, "+");
    }

    #[test]
    fn a_containers_limit_counts_and_its_file_cache_does_not() {
        assert_eq!(available(&[]), Some(8192));
        let version_2 = [
            ("proc/self/cgroup", "0::/pod/job\n"),
            ("sys/fs/cgroup/pod/job/memory.max", "max\n"),
            ("sys/fs/cgroup/pod/memory.max", "4000\n"),
            ("sys/fs/cgroup/pod/memory.current", "3000\n"),
            ("sys/fs/cgroup/pod/memory.stat", "anon 500\ninactive_file 2500\n"),
        ];
        assert_eq!(available(&version_2), Some(3500));
        let version_1 = [
            ("proc/self/cgroup", "5:cpu:/x\n4:memory:/docker/1\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "2000\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "500\n"),
        ];
        assert_eq!(available(&version_1), Some(1500));
    }
}
