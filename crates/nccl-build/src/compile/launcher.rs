//! The engine's side of assets/python/compilers, the launcher, which runs every compiler. They talk through a run's folder:
//!
//! | File | Written by | Holds |
//! |---|---|---|
//! | `settings` | the engine | `name=value` entries, each ended by NUL. A name that repeats is a list |
//! | `owner` | the engine | Nothing. It is locked while the build lives, and its age is the build's start |
//! | `inputs` | the launcher | A sha256, a tab and a path on each line, for files outside the tree |
//! | `commands` | the launcher | Kind, folder, sources and arguments, each ended by NUL, and then byte 1 |
//! | `deferred` | the launcher | The device units that `host_only` kept it from compiling |
//! | `failed` | the launcher | The folder of the first command that failed, and below it all that it printed |
//! | `jobs.tsv` | the launcher | CPU seconds, peak MiB and output of each command that ran |
//!
//! It also prints `[nccl-src] compiled NAME` or `[nccl-src] reused NAME` for each object. Under CMake, it
//! prints `[nccl-src] done SHARE` after each step.

use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
};

use crate::{error::Result, files};

/// Those that every build links.
const USUAL_LIBRARIES: [&str; 6] = ["cudart_static", "pthread", "rt", "dl", "m", "stdc++"];

pub(super) struct Launcher {
    run_dir: PathBuf,
    settings: Vec<(&'static str, Vec<u8>)>,
}

/// A command that made an object or linked something.
pub(super) struct Record {
    /// `cxx`, `nvcc` or `link`.
    pub kind: String,
    pub folder: PathBuf,
    pub sources: Vec<PathBuf>,
    pub arguments: Vec<String>,
}

impl Launcher {
    pub fn new(run_dir: &Path) -> Result<Self> {
        files::write_atomically(&run_dir.join("inputs"), b"", false)?;
        Ok(Self { run_dir: run_dir.to_owned(), settings: Vec::new() })
    }

    /// With no values, the setting is off.
    pub fn set(&mut self, name: &'static str, values: impl IntoIterator<Item = impl AsRef<OsStr>>) {
        self.settings.retain(|(other, _)| *other != name);
        self.settings
            .extend(values.into_iter().map(|value| (name, value.as_ref().as_encoded_bytes().to_vec())));
    }

    pub fn save(&self) -> Result<()> {
        let entries =
            self.settings.iter().flat_map(|(name, value)| [name.as_bytes(), b"=", value, b"\0"].concat());
        files::write_atomically(&self.run_dir.join("settings"), &entries.collect::<Vec<_>>(), false)
    }

    fn text(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.run_dir.join(name)).unwrap_or_default()).into_owned()
    }

    pub fn outside_inputs(&self) -> String {
        self.text("inputs")
    }

    pub fn usage(&self) -> String {
        self.text("jobs.tsv")
    }

    pub fn deferred(&self) -> Vec<String> {
        self.text("deferred").lines().map(str::to_owned).collect()
    }

    /// The folder of the first command that failed, and what it printed.
    pub fn failure(&self) -> Option<(PathBuf, String)> {
        self.text("failed").split_once('\n').map(|(folder, said)| (folder.into(), said.to_owned()))
    }

    pub fn records(&self) -> Vec<Record> {
        let record = |text: &str| {
            let mut fields = text.split('\0');
            let (kind, folder) = (fields.next()?.to_owned(), PathBuf::from(fields.next()?));
            let sources =
                fields.next()?.lines().map(|source| files::normalise(&folder.join(source))).collect();
            Some(Record { kind, folder, sources, arguments: fields.map(str::to_owned).collect() })
        };
        self.text("commands").split_terminator("\0\u{1}").filter_map(record).collect()
    }
}

fn link_arguments(records: &[Record]) -> impl Iterator<Item = &[String]> {
    records.iter().filter(|record| record.kind == "link").map(|record| &record.arguments[..])
}

pub(super) fn sets_rpath(records: &[Record]) -> bool {
    link_arguments(records).flatten().any(|argument| {
        argument.contains("-rpath") && !argument.contains("-rpath-link") || argument.starts_with("-Wl,-R")
    })
}

/// What options and flags added to the link of libnccl, such as `ibverbs`, with sanitizers' runtimes.
pub(super) fn added_libraries(records: &[Record]) -> Vec<String> {
    let is_nccl =
        |arguments: &&[String]| arguments.iter().any(|argument| argument.contains("-soname,libnccl.so"));
    let mut libraries = Vec::new();
    for argument in link_arguments(records).find(is_nccl).unwrap_or_default() {
        let sanitizers = argument.strip_prefix("-fsanitize=").unwrap_or_default().split(',');
        let runtimes = sanitizers.filter_map(|sanitizer| match sanitizer {
            "address" => Some("asan"),
            "undefined" => Some("ubsan"),
            "thread" => Some("tsan"),
            _ => None,
        });
        for name in runtimes.chain(argument.strip_prefix("-l").filter(|name| !name.is_empty())) {
            if !USUAL_LIBRARIES.contains(&name) && !libraries.iter().any(|known| known == name) {
                libraries.push(name.to_owned());
            }
        }
    }
    libraries
}

#[cfg(all(test, unix))]
mod tests {
    use std::{
        io::{Read, Write},
        os::fd::AsRawFd,
        process::Command,
    };

    use super::*;

    /// Each fake linker waits for a second one to start, and notes how many are running with it.
    #[test]
    fn launchers_use_the_jobservers_tokens_and_no_more_and_return_them() {
        let folder = tempfile::tempdir().unwrap();
        let _owner = files::lock(&folder.path().join("owner"), || {}).unwrap();
        let (mut reader, mut writer) = std::io::pipe().unwrap();
        writer.write_all(b"+").unwrap();
        let mut launcher = Launcher::new(folder.path()).unwrap();
        launcher.set("tree", [folder.path()]);
        launcher.set("cxx", ["./linker"]);
        launcher.set("jobserver", [format!("/proc/{}/fd/{}", std::process::id(), reader.as_raw_fd())]);
        launcher.save().unwrap();
        let linker = "#!/bin/sh\ntouch running.$2 began.$2\n\
            for _ in $(seq 100); do [ $(ls began.* | wc -l) -ge 2 ] && break; sleep 0.1; done\n\
            sleep 0.2; ls running.* | wc -l > $2; sleep 0.1; rm running.$2\n";
        files::write_atomically(&folder.path().join("linker"), linker.as_bytes(), true).unwrap();
        let launch = |name: &str| {
            let mut python = Command::new("python3");
            python.arg("-B").arg(concat!(env!("CARGO_MANIFEST_DIR"), "/assets/python/launch.py"));
            python.args(["./linker", "-o", name]).current_dir(folder.path());
            python.env("NCCL_SRC_JOB", folder.path()).spawn().unwrap()
        };
        let names = ["a", "b", "c", "d", "e"];
        assert!(names.map(launch).iter_mut().all(|child| child.wait().unwrap().success()));
        let together = names.map(|name| launcher.text(name).trim().parse::<u32>().unwrap());
        assert_eq!(together.iter().max(), Some(&2), "{together:?}");
        drop(writer);
        let mut tokens = String::new();
        reader.read_to_string(&mut tokens).unwrap();
        assert_eq!(tokens, "+");
    }
}
