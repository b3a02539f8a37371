//! Reads NCCL's version from a header and from a library, without running either.

use std::{
    fmt,
    fs::{self, File},
    io::{BufRead, BufReader},
    path::Path,
};

#[derive(Clone, Copy, PartialEq)]
pub struct Version([u32; 3]);

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor, patch] = self.0;
        write!(f, "{major}.{minor}.{patch}")
    }
}

impl Version {
    /// That of `src/bindings.rs`.
    pub const OF_BINDINGS: Self = Self([2, 29, 7]);

    fn at_start_of(text: &str) -> Option<Self> {
        let mut numbers = text.split(|c: char| !c.is_ascii_digit()).map(str::parse);
        Some(Self([numbers.next()?.ok()?, numbers.next()?.ok()?, numbers.next()?.ok()?]))
    }

    /// What `ncclGetVersion` reports.
    pub fn code(self) -> u32 {
        let [major, minor, patch] = self.0;
        major * if (major, minor) <= (2, 8) { 1000 } else { 10000 } + minor * 100 + patch
    }

    pub fn of_header(header: &Path) -> Option<Self> {
        let text = fs::read_to_string(header).ok()?;
        let number = |name: &str| {
            text.lines()
                .find_map(|line| line.strip_prefix("#define ")?.strip_prefix(name)?.trim().parse().ok())
        };
        Some(Self([number("NCCL_MAJOR")?, number("NCCL_MINOR")?, number("NCCL_PATCH")?]))
    }

    /// From the file's name, or else from the banner in it: pip's wheel has only `libnccl.so.2`.
    pub fn of_library(library: &Path) -> Option<Self> {
        let real = fs::canonicalize(library).ok()?;
        let named = real.file_name()?.to_str()?.strip_prefix("libnccl.so.").and_then(Self::at_start_of);
        named.or_else(|| {
            let mut file = BufReader::new(File::open(&real).ok()?);
            let mut rest = Vec::new();
            // Skipping to each capital N runs in the standard library, which is optimised.
            while file.skip_until(b'N').ok()? > 0 {
                if file.fill_buf().ok()?.first() == Some(&b'C') {
                    rest.clear();
                    file.read_until(0, &mut rest).ok()?;
                    let banner = String::from_utf8_lossy(&rest);
                    if let Some(version) = banner.strip_prefix("CCL version ").and_then(Self::at_start_of) {
                        return Some(version);
                    }
                }
            }
            None
        })
    }
}
