//! Turns a failed command's output into its first real error and a likely fix.

use std::{fmt::Display, path::Path};

use crate::{Error, error::DISK_FULL_FIX};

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
        "mend its set-up, or unset NCCL_SRC_LAUNCHER",
        &["sccache: error", "ccache: error"],
    ),
];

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

pub(super) fn failure(doing: &str, output: &[String], status: impl Display, log: &Path) -> Error {
    let status = status.to_string();
    let lines: Vec<&str> = output.iter().map(String::as_str).filter(|line| !line.trim().is_empty()).collect();
    let known = KNOWN.iter().find_map(|(meaning, fix, signs)| {
        let mut all = lines.iter().copied().chain([&*status]);
        let line = all.find(|line| signs.iter().any(|sign| line.contains(sign)))?;
        Some((format!("{meaning}\n  {line}"), *fix))
    });
    let (detail, fix) = known.unwrap_or_else(|| {
        let real: Vec<&str> = lines.iter().copied().filter(|line| !is_noise(line)).collect();
        let first = real.iter().position(|line| is_error(line)).unwrap_or(real.len().saturating_sub(3));
        let shown = real.iter().skip(first).take(3).map(|line| line.chars().take(300).collect::<String>());
        let shown: Vec<_> = shown.map(|line| line.replace("../source/", "")).collect();
        (if shown.is_empty() { status } else { format!("\n  {}", shown.join("\n  ")) }, SOURCE_FIX)
    });
    let gap = if detail.starts_with('\n') { "" } else { " " };
    Error::new(format!("{doing} failed:{gap}{detail}\nlog: {}", log.display()), fix)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(output: &str) -> String {
        let lines: Vec<_> = output.lines().map(str::to_owned).collect();
        failure("compiling NCCL", &lines, "exit status: 1", Path::new("/b.log")).to_string()
    }

    #[test]
    fn the_first_real_error_is_shown_and_little_else() {
        let noise = "later.cc:1: error: another\n".repeat(1000);
        let text = message(&format!(
            "[1/9] Building\nFAILED: init.o\npython launch.py g++ -Werror: x\nIn file included from a:\n\
             ../source/src/init.cc:7:1: error: 'x' was not declared\n 7 | x;\n{noise}"
        ));
        assert!(
            text.starts_with("compiling NCCL failed:\n  src/init.cc:7:1: error: 'x' was not declared\n"),
            "{text}"
        );
        assert!(text.contains("log: /b.log\nfix: ") && text.lines().count() == 6);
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
            assert!(message(output).lines().next().unwrap().contains(expected), "{output}");
        }
    }
}
