//! How many compilers may run at once.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::settings::Context;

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

pub(super) fn within_memory(context: &Context) -> usize {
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

/// A path by which the launcher can open Cargo's jobserver.
pub(super) fn jobserver_path(context: &Context) -> Option<PathBuf> {
    let flags = context.settings.jobserver_flags.as_ref()?;
    let address = flags.split(' ').rev().find_map(|flag| flag.strip_prefix("--jobserver-auth="))?;
    let path = match address.strip_prefix("fifo:") {
        Some(path) => PathBuf::from(path),
        None => format!("/proc/{}/fd/{}", std::process::id(), address.split(',').next()?).into(),
    };
    let opened = fs::File::options().read(true).write(true).open(&path).and_then(|pipe| pipe.metadata());
    opened.is_ok_and(|metadata| !metadata.is_file()).then_some(path)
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
