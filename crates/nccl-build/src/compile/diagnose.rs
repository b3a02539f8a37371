//! Turns a failed command's output into its errors and a likely fix.

use crate::{error::DISK_FULL_FIX, files, prelude::*};

/// One file's errors can run to thousands of lines. The log has them all.
const COMPILER_LINES: usize = 200;
const BUILD_TOOL_LINES: usize = 6;
const MEMORY_FIX: &str = "run fewer jobs (--jobs, or CARGO_BUILD_JOBS), or give the build more memory";
const SOURCE_FIX: &str = "if you changed the source or the flags, look there; otherwise run `cargo nccl doctor`, \
    and try --stock to see whether NCCL's own build fails too";

/// The signs of a cause with `|` between, what it is, and what to do. Looked for in this order.
#[rustfmt::skip]
const KNOWN: &[(&str, &str, &str)] = &[
    ("No space left on device|Disk quota exceeded", "the disk is full", DISK_FULL_FIX),
    ("signal 9|signal: 9|Killed|SIGKILL|code=137|Error 137",
        "a compiler was killed, most likely for lack of memory", MEMORY_FIX),
    ("out of memory|Out of memory|bad_alloc|Cannot allocate memory|memory exhausted|Memory allocation failure",
        "a compiler ran out of memory", MEMORY_FIX),
    ("relocation truncated to fit|relocation overflow",
        "the library is too large to link", "build fewer architectures or kernels"),
    ("'climits' file not found|'cmath' file not found", "clang has no C++ headers",
        "install them (conda: clangxx, Debian: the newest libstdc++-N-dev), or run `cargo nccl toolchain install clang`"),
    ("fatal: transport '", "it downloads code with git, which a build never does",
        "put that code into your source, where its Makefile would, or build it by hand"),
    ("ccache: error", "the compiler cache failed", "correct its set-up, or unset NCCL_SRC_LAUNCHER"),
];

/// Names the user's files in place of their copies. The compiler ran in `folder`.
pub(crate) fn with_users_paths(printed: &str, folder: &Path, copy: &Path, fork: &Path) -> String {
    let word = |word: &str| {
        let (path, rest) = word.split_at(word.find([':', '(']).unwrap_or(0));
        let absolute = files::normalise(&folder.join(path));
        let name = absolute.strip_prefix(copy).ok().filter(|_| absolute.is_file());
        name.map_or(word.to_owned(), |name| files::normalise(&fork.join(name)).to_text() + rest)
    };
    printed.split_inclusive([' ', '\n']).map(word).collect()
}

/// The build tools' own lines, which repeat commands and say only that something failed.
fn is_noise(line: &str) -> bool {
    let is_theirs = line.starts_with_any(&["FAILED:", "ninja:", "make:", "make[", "collect2:", "["]);
    line.trim().is_empty() || is_theirs && !line.contains("Stop.") && !line.starts_with("ninja: error")
}

fn is_error(line: &str) -> bool {
    line.contains_any(&["error:", "error #", "error  ", "fatal  ", "CMake Error", "Error:"])
        || line.contains_any(&["undefined reference", "multiple definition"])
}

/// Whether a compiler quotes the source here, or says what is wrong at a place in it. Any words can stand there.
fn is_of_the_source(line: &str, next: &str) -> bool {
    let is_quoted = line.split_once(" |").is_some_and(|(number, _)| number.trim().parse::<u32>().is_ok())
        || next.contains('^') && next.chars().all(|c| " \t^~".contains(c));
    let place = line.split(": ").next().unwrap_or_default().trim_end_matches(')');
    let has_place = place.rsplit_once([':', '(']).is_some_and(|(_, number)| number.parse::<u32>().is_ok());
    let is_fatal = line.to_lowercase().contains_any(&["fatal error: ", "catastrophic error: "]);
    is_quoted || has_place && line.contains(": ") && (!is_fatal || line.contains("#error"))
}

/// A cause that lies in the machine and not in the source, with the line that shows it, and its fix.
pub(crate) fn known_cause(printed: &str) -> Option<(String, &'static str)> {
    let lines: Vec<_> = printed.lines().chain([""]).collect();
    let own = lines.windows(2).filter(|pair| !is_of_the_source(pair[0], pair[1])).map(|pair| pair[0]);
    KNOWN.iter().find_map(|(signs, meaning, fix)| {
        let line = own.clone().find(|line| signs.split('|').any(|sign| line.contains(sign)))?;
        Some((format!(" {meaning}\n  {line}"), *fix))
    })
}

/// The lines from its first error on.
fn complaints(printed: &str) -> Vec<&str> {
    let mut lines: Vec<_> = printed.lines().filter(|line| !is_noise(line)).collect();
    let first = lines.iter().position(|line| is_error(line)).unwrap_or(lines.len().saturating_sub(3));
    lines.split_off(first)
}

pub(crate) fn first_complaint(printed: &str) -> &str {
    complaints(printed).first().copied().unwrap_or_default()
}

pub(crate) fn of_compiler(doing: &str, printed: &str, log: &Path) -> Error {
    error(doing, printed, COMPILER_LINES, log)
}

pub(crate) fn of_build_tool(doing: &str, printed: &str, log: &Path) -> Error {
    error(doing, printed, BUILD_TOOL_LINES, log)
}

fn error(doing: &str, printed: &str, most_lines: usize, log: &Path) -> Error {
    let shown = complaints(printed).into_iter().take(most_lines).map(|line| format!("\n  {line:.400}"));
    let (detail, fix) = known_cause(printed).unwrap_or_else(|| (shown.collect(), SOURCE_FIX));
    error!(Compile: "{doing} failed:{detail}\nlog: {}", log.display(); fix: "{fix}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn diagnosed(printed: &str) -> String {
        error("compiling NCCL", printed, COMPILER_LINES, Path::new("/b.log")).problem().to_owned()
    }

    #[test]
    fn all_errors_of_the_failed_file_are_shown_and_nothing_else() {
        let printed = "In file included from a:\nsrc/init.cc:7:1: error: no x\n 7 | x;\nsrc/init.cc:9:1: error: no y\n\
                    make: *** Error 1";
        let expected = "compiling NCCL failed:\n  src/init.cc:7:1: error: no x\n   7 | x;\n  src/init.cc:9:1: error: no y\nlog: /b.log";
        assert_eq!(diagnosed(printed), expected);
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
            assert!(diagnosed(output).lines().next().unwrap().contains(expected), "{output}");
        }
    }
}
