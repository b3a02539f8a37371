//! The platform that the library is built for.

use super::version;
use crate::error::{Error, Result};

#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub triple: String,
    /// `x86_64` or `aarch64`.
    pub cpu: String,
}

fn host_triple() -> String {
    let system = match std::env::consts::OS {
        "linux" => "unknown-linux-gnu",
        "macos" => "apple-darwin",
        other => other,
    };
    format!("{}-{system}", std::env::consts::ARCH)
}

impl Target {
    pub fn host() -> Self {
        Self { triple: host_triple(), cpu: std::env::consts::ARCH.to_owned() }
    }

    /// `nccl_version` is that of the release asked for, where it is known by now.
    pub fn resolve(requested: Option<&str>, nccl_version: Option<&str>) -> Result<Self> {
        let host = host_triple();
        let target = Self::parse(requested.unwrap_or(&host), nccl_version)?;
        Self::parse(&host, nccl_version).map_err(|error| error.within("this machine"))?;
        Ok(target)
    }

    fn parse(triple: &str, nccl_version: Option<&str>) -> Result<Self> {
        let refuse =
            |why: &str, fix: &str| Err(Error::new(format!("NCCL cannot be built for {triple}: {why}"), fix));
        let cpu = triple.split('-').next().unwrap_or_default();
        if triple.contains("windows") {
            // Later releases have begun a port, so nothing is claimed of them.
            let why = match nccl_version.filter(|text| *version::parse(text) <= [2, 29, 7][..]) {
                Some(text) => format!("NCCL {text} has no native Windows port, and MSYS2 does not help"),
                None => "nccl-src builds for Linux alone, whatever this release can do on Windows".into(),
            };
            refuse(&why, "build and run inside WSL2, for x86_64-unknown-linux-gnu")
        } else if triple.contains("apple") {
            refuse("macOS has no CUDA", "build on Linux, or keep NCCL behind a Cargo feature")
        } else if triple.contains("musl") {
            refuse(
                "the CUDA runtime and driver need glibc, and do not work with musl",
                &format!("use the target {cpu}-unknown-linux-gnu"),
            )
        } else if !triple.ends_with("linux-gnu") || !matches!(cpu, "x86_64" | "aarch64") {
            refuse(
                "CUDA exists for Linux with glibc on x86_64 and aarch64",
                "use the target x86_64-unknown-linux-gnu or aarch64-unknown-linux-gnu",
            )
        } else {
            Ok(Self { triple: format!("{cpu}-unknown-linux-gnu"), cpu: cpu.to_owned() })
        }
    }

    pub fn is_cross(&self) -> bool {
        self.cpu != std::env::consts::ARCH
    }

    /// The name that GNU tools and Debian's folders use.
    pub fn gnu_triple(&self) -> String {
        format!("{}-linux-gnu", self.cpu)
    }
}
