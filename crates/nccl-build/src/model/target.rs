//! The platform that the library is built for.

use std::env::consts::ARCH;

use super::kernels::{Family, Kernels};
use crate::prelude::*;

/// The one DLL serves programs from MinGW and from MSVC.
pub const WINDOWS: &str = "x86_64-pc-windows-gnu";

#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub triple: String,
    /// `x86_64` or `aarch64`.
    pub cpu: String,
}

impl Target {
    pub fn host() -> Self {
        let system = match std::env::consts::OS {
            "linux" => "unknown-linux-gnu",
            "windows" => "pc-windows-gnu",
            "macos" => "apple-darwin",
            other => other,
        };
        Self { triple: format!("{ARCH}-{system}"), cpu: ARCH.into() }
    }

    pub fn resolve(requested: Option<&str>) -> Result<Self> {
        let host = Self::host().triple;
        let target = Self::parse(requested.unwrap_or(&host))?;
        Self::parse(&host).map_err(|error| error.within("this machine")).and(Ok(target))
    }

    fn parse(triple: &str) -> Result<Self> {
        let (cpu, start) = (triple.up_to('-').to_owned(), format!("NCCL cannot be built for {triple}"));
        if triple.starts_with("x86_64-pc-windows-") {
            return Ok(Self { triple: WINDOWS.into(), cpu });
        }
        bail_if!(triple.contains("windows"), "{start}: nccl-src builds for Windows on x86_64 alone";
            fix: "use the target {WINDOWS}");
        bail_if!(triple.contains("apple"), "{start}: macOS has no CUDA";
            fix: "build on Linux, or keep NCCL behind a Cargo feature");
        bail_if!(triple.contains("musl"),
            "{start}: the CUDA runtime and driver need glibc, and do not work with musl";
            fix: "use the target {cpu}-unknown-linux-gnu");
        bail_if!(!triple.ends_with("linux-gnu") || !cpu.is_among("x86_64 aarch64"),
            "{start}: CUDA exists for Linux with glibc on x86_64 and aarch64";
            fix: "use the target x86_64-unknown-linux-gnu or aarch64-unknown-linux-gnu");
        Ok(Self { triple: format!("{cpu}-unknown-linux-gnu"), cpu })
    }

    pub fn is_windows(&self) -> bool {
        self.triple == WINDOWS
    }

    /// Without the kernels that it could never start. Those need cuMem, which the port to Windows lacks.
    pub fn runnable(&self, kernels: Kernels) -> Kernels {
        let lacked = [Family::Symmetric, Family::Nvls].into_iter().filter(|_| self.is_windows());
        lacked.fold(kernels, |kernels, family| kernels.family(family, false))
    }

    /// Whether it has another CPU than this machine.
    pub fn is_cross(&self) -> bool {
        self.cpu != ARCH
    }

    /// The name that GNU tools and Debian's folders use for Linux on its CPU.
    pub fn gnu_triple(&self) -> String {
        format!("{}-linux-gnu", self.cpu)
    }
}
