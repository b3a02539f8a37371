//! Turns a failed command's output into its errors and a likely fix.

use std::path::Path;

use super::log::Outcome;
use crate::{
    error::{DISK_FULL_FIX, Error},
    files,
};

/// One file's errors can run to thousands of lines. The log has them all.
const MOST_LINES: usize = 200;
const MEMORY_FIX: &str = "run fewer jobs (--jobs, or CARGO_BUILD_JOBS), or give the build more memory";
const SOURCE_FIX: &str =
    "if you changed the source or the flags, look there; otherwise run `cargo nccl doctor`";

/// What it means, what to do, and the signs of it. Looked for in this order.
const KNOWN: &[(&str, &str, &[&str])] = &[
    ("the disk is full", DISK_FULL_FIX, &["No space left on device", "Disk quota exceeded"]),
    (
        "a compiler was killed, most likely for lack of memory",
        MEMORY_FIX,
        &["signal 9", "Killed", "SIGKILL", "code=137", "Error 137"],
    ),
    (
        "a compiler ran out of memory",
        MEMORY_FIX,
        &[
            "out of memory",
            "Out of memory",
            "bad_alloc",
            "Cannot allocate memory",
            "memory exhausted",
            "Memory allocation failure",
        ],
    ),
    (
        "the library is too large to link",
        "build fewer architectures or kernels",
        &["relocation truncated to fit", "relocation overflow"],
    ),
    (
        "clang has no C++ headers",
        "install them (conda: clangxx, Debian: the newest libstdc++-N-dev), or run `cargo nccl toolchain install clang`",
        &["'climits' file not found", "'cmath' file not found"],
    ),
    (
        "the compiler cache failed",
        "correct its set-up, or unset NCCL_SRC_LAUNCHER",
        &["sccache: error", "ccache: error"],
    ),
];

pub(crate) struct Failure {
    pub error: Error,
    /// Something that we added to the source failed, and why. A build that adds less may work.
    pub ours: Option<String>,
}

impl Failure {
    pub(super) fn ours(why: String) -> Self {
        let error =
            Error::new(format!("the guard cannot be added: {why}"), "set NCCL_SRC_BUILD_SYSTEM to auto");
        Self { error, ours: Some(why) }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, ours: None }
    }
}

/// Names the user's files in place of their copies. The compiler ran in `folder`.
pub(super) fn with_users_paths(said: &str, folder: &Path, copy: &Path, fork: &Path) -> String {
    let word = |word: &str| {
        let (path, rest) = word.split_at(word.find([':', '(']).unwrap_or(0));
        let absolute = files::normalise(&folder.join(path));
        match absolute.strip_prefix(copy) {
            Ok(name) if absolute.is_file() => {
                format!("{}{rest}", files::normalise(&fork.join(name)).display())
            }
            _ => word.to_owned(),
        }
    };
    said.split_inclusive([' ', '\n']).map(word).collect()
}

/// Whether the compiler complains of the guard, of two sources that we merged, or of a device variable in a
/// header, which our units hide from nvcc's host pass.
fn blames_us(said: &str) -> bool {
    let has_any = |signs: &[&str]| signs.iter().any(|sign| said.contains(sign));
    has_any(&["ncclSrc", "nccl_src_entry", "nccl_src_guard.", "nccl_src_tables.h", "NCCL_SRC_UNROLL"])
        || said.contains("nccl-src/units/")
            && has_any(&["redefinition", "redeclar", "conflicting", "already been", ".stub.c"])
}

/// The build tools' own lines, which repeat commands and say only that something failed.
fn is_noise(line: &str) -> bool {
    ["FAILED:", "ninja:", "make:", "make[", "collect2:", "["].iter().any(|start| line.starts_with(start))
        || line.contains("launch.py ")
}

fn is_error(line: &str) -> bool {
    let signs = [
        "error:",
        "error #",
        "error  ",
        "fatal  ",
        "CMake Error",
        "undefined reference",
        "multiple definition",
        "Error:",
    ];
    signs.iter().any(|sign| line.contains(sign))
}

/// `compiler` is all that the first failed compiler printed, if it was one that failed.
pub(super) fn failure(doing: &str, compiler: Option<&str>, outcome: &Outcome, log: &Path) -> Failure {
    let status = outcome.status.to_string();
    let mut lines: Vec<&str> = match compiler {
        Some(said) => said.lines().collect(),
        None => outcome
            .lines
            .iter()
            .map(String::as_str)
            .filter(|line| !is_noise(line) || line.contains("Stop."))
            .collect(),
    };
    lines
        .retain(|line| !line.trim().is_empty() && !line.starts_with("In file included from nccl-src/units/"));
    let known = KNOWN.iter().find_map(|(meaning, fix, signs)| {
        let mut all = lines.iter().copied().chain(outcome.lines.iter().map(String::as_str)).chain([&*status]);
        let line = all.find(|line| signs.iter().any(|sign| line.contains(sign)))?;
        Some((format!(" {meaning}\n  {line}"), *fix))
    });
    let first = lines.iter().position(|line| is_error(line)).unwrap_or(lines.len().saturating_sub(3));
    let is_ours = known.is_none() && compiler.is_some_and(blames_us);
    let (detail, fix) = known.unwrap_or_else(|| {
        let shown = lines.iter().skip(first).take(if compiler.is_some() { MOST_LINES } else { 6 });
        let shown: String = shown.map(|line| format!("\n  {line:.400}")).collect();
        (if shown.is_empty() { format!(" {status}") } else { shown }, SOURCE_FIX)
    });
    Failure {
        error: Error::new(format!("{doing} failed:{detail}\nlog: {}", log.display()), fix),
        ours: lines.get(first).filter(|_| is_ours).map(|line| line.trim().to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn diagnosed(compiler: Option<&str>, output: &str) -> Failure {
        let outcome =
            Outcome { status: Default::default(), lines: output.lines().map(str::to_owned).collect() };
        failure("compiling NCCL", compiler, &outcome, Path::new("/b.log"))
    }

    #[test]
    fn all_errors_of_the_failed_file_are_shown_and_nothing_else() {
        let said =
            "In file included from a:\nsrc/init.cc:7:1: error: no x\n 7 | x;\nsrc/init.cc:9:1: error: no y\n";
        let failure = diagnosed(Some(said), "FAILED: nccl_src_guard.o\nlater.cc:1: error: another");
        let expected = "compiling NCCL failed:\n  src/init.cc:7:1: error: no x\n   7 | x;\n  src/init.cc:9:1: error: no y\nlog: /b.log";
        assert_eq!((failure.error.problem(), failure.ours), (expected, None));
        assert_eq!(
            diagnosed(Some("nccl_src_entry.h:1: error: no z"), "").ours.unwrap(),
            "nccl_src_entry.h:1: error: no z"
        );
    }

    #[test]
    fn known_causes_are_named() {
        for (output, expected) in [
            ("nvcc error   : 'cicc' died due to signal 9 (Kill signal)", "lack of memory"),
            ("g++: fatal error: Killed signal terminated program cc1plus", "lack of memory"),
            ("cc1plus: out of memory allocating 65536 bytes", "ran out of memory"),
            ("a.cc:1: fatal error: error writing to a.s: No space left on device", "the disk is full"),
            ("wrapper.h:41:10: fatal error: 'climits' file not found", "no C++ headers"),
        ] {
            assert!(
                diagnosed(None, output).error.problem().lines().next().unwrap().contains(expected),
                "{output}"
            );
        }
    }
}
