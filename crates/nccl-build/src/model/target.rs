//! The platform that the library is built for.

use super::kernels::{Family, Kernels};
use crate::error::{Error, Result};

/// The one DLL serves programs from MinGW and from MSVC.
pub const WINDOWS: &str = "x86_64-pc-windows-gnu";

#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub triple: String,
    /// `x86_64` or `aarch64`.
    pub cpu: String,
}

fn host_triple() -> String {
    let system = match std::env::consts::OS {
        "linux" => "unknown-linux-gnu",
        "windows" => "pc-windows-gnu",
        "macos" => "apple-darwin",
        other => other,
    };
    format!("{}-{system}", std::env::consts::ARCH)
}

impl Target {
    pub fn host() -> Self {
        Self { triple: host_triple(), cpu: std::env::consts::ARCH.to_owned() }
    }

    pub fn resolve(requested: Option<&str>) -> Result<Self> {
        let host = host_triple();
        let target = Self::parse(requested.unwrap_or(&host))?;
        Self::parse(&host).map_err(|error| error.within("this machine"))?;
        Ok(target)
    }

    fn parse(triple: &str) -> Result<Self> {
        let refuse =
            |why: &str, fix: &str| Err(Error::new(format!("NCCL cannot be built for {triple}: {why}"), fix));
        let cpu = triple.split('-').next().unwrap_or_default();
        if triple.starts_with("x86_64-pc-windows-") {
            Ok(Self { triple: WINDOWS.into(), cpu: cpu.to_owned() })
        } else if triple.contains("windows") {
            refuse("nccl-src builds for Windows on x86_64 alone", &format!("use the target {WINDOWS}"))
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

    pub fn is_windows(&self) -> bool {
        self.triple == WINDOWS
    }

    /// Without the kernels that it could never start. Those need cuMem, which the port to Windows lacks.
    pub fn runnable(&self, kernels: Kernels) -> Kernels {
        if self.is_windows() {
            kernels.family(Family::Symmetric, false).family(Family::Nvls, false)
        } else {
            kernels
        }
    }

    /// Whether it has another CPU than this machine.
    pub fn is_cross(&self) -> bool {
        self.cpu != std::env::consts::ARCH
    }

    /// The name that GNU tools and Debian's folders use for Linux on its CPU.
    pub fn gnu_triple(&self) -> String {
        format!("{}-linux-gnu", self.cpu)
    }
}
