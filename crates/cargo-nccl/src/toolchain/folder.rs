//! Puts a toolchain in its place, and adds what pip leaves out.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use nccl_build::{
    Error,
    internal::{self, MARKER, Result, Toolchains},
};

use crate::output::Output;

/// The toolkit inside a CUDA toolchain from pip.
const PIP_TOOLKIT: &str = "nvidia/cu13";

pub struct Folder<'a> {
    pub managed: Toolchains,
    pub output: &'a Output,
}

fn sibling(folder: &Path, ending: &str) -> PathBuf {
    let mut path = folder.as_os_str().to_owned();
    path.push(ending);
    path.into()
}

impl Folder<'_> {
    /// Has `install` fill the folder called `name`, unless that was done. `packages` goes in the marker.
    pub fn fill(
        &self,
        name: &str,
        packages: &str,
        install: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let no_home =
            || Error::new("there is no home folder for toolchains", "set HOME or NCCL_SRC_TOOLCHAINS_DIR");
        let folder = self.managed.root.as_ref().ok_or_else(no_home)?.join(name);
        let waiting = || self.output.status("Waiting", "for another install");
        let _lock = internal::lock(&sibling(&folder, ".lock"), waiting)?;
        if folder.join(MARKER).is_file() {
            return Ok(folder);
        }
        // This shows that an unfinished folder is ours. conda wants no file of ours inside it.
        let claim = sibling(&folder, ".installing");
        let is_free = folder.symlink_metadata().is_err() || fs::remove_dir(&folder).is_ok();
        if !is_free && (!claim.is_file() || folder.is_symlink()) {
            return Err(Error::new(
                format!("{} exists, and is not a toolchain that nccl-src installed", folder.display()),
                "move it away, or set NCCL_SRC_TOOLCHAINS_DIR to another folder",
            ));
        }
        internal::remove(&folder)?;
        internal::write(&claim, "")?;
        let marked = || internal::write(&folder.join(MARKER), format!("{packages}\n"));
        let installed = install(&folder).and_then(|()| marked());
        if installed.is_err() {
            internal::remove(&folder)?;
        }
        internal::remove(&claim).and(installed).map(|()| folder)
    }

    /// Links the aarch64 runtime, which is in `aarch64/` of a CUDA toolchain from pip, in as Debian does. The
    /// headers are the same for every CPU, and a `targets` folder would make nvcc look for all of them there.
    pub fn link_aarch64_runtime(toolchain: &Path) -> Result<()> {
        internal::link(
            &toolchain.join(PIP_TOOLKIT).join("lib/aarch64-linux-gnu"),
            &Path::new("../../../aarch64").join(PIP_TOOLKIT).join("lib"),
        )
    }

    /// Links each of `parts`, which pip put in folders of those names, into a CUDA toolchain from pip. Then
    /// adds the names that a linker looks for, which pip leaves out.
    pub fn make_linkable(toolchain: &Path, parts: &[String]) -> Result<()> {
        let toolkit = toolchain.join(PIP_TOOLKIT);
        let add = |link: PathBuf, target: &Path| {
            if link.symlink_metadata().is_ok() { Ok(()) } else { internal::link(&link, target) }
        };
        for (part, kind) in parts.iter().flat_map(|part| [(part, "include"), (part, "lib")]) {
            let folder = Path::new(part).join(PIP_TOOLKIT).join(kind);
            for name in internal::children(&toolchain.join(&folder)).iter().map(internal::name_of) {
                add(toolkit.join(kind).join(&name), &Path::new("../../..").join(&folder).join(&name))?;
            }
        }
        for name in internal::children(&toolkit.join("lib")).iter().map(internal::name_of) {
            let stem = name.split_once(".so.").map(|(stem, _)| stem);
            stem.map_or(Ok(()), |stem| add(toolkit.join(format!("lib/{stem}.so")), Path::new(&name)))?;
        }
        Ok(())
    }

    /// Makes the `lib/stubs/libcuda.so` that NVIDIA's installer has and pip lacks, for linking with no driver.
    /// NCCL does not need it, so a failure is only a warning.
    pub fn add_driver_stub(&self, toolchain: &Path) {
        const CUDA_ERROR_STUB_LIBRARY: u8 = 34;
        let toolkit = toolchain.join(PIP_TOOLKIT);
        let compile = |folder: &Path| {
            let header =
                String::from_utf8_lossy(&internal::read(&toolkit.join("include/cuda.h"))?).into_owned();
            let words = header.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
            let is_function = |word: &&str| {
                word.strip_prefix("cu").is_some_and(|rest| rest.starts_with(char::is_uppercase))
            };
            let names: std::collections::BTreeSet<_> = words.filter(is_function).collect();
            let source: String = names
                .iter()
                .map(|name| format!("int {name}(void) {{ return {CUDA_ERROR_STUB_LIBRARY}; }}\n"))
                .collect();
            internal::write(&folder.join("libcuda.c"), &source)?;
            let mut cc = Command::new("cc");
            cc.current_dir(folder).args([
                "-shared",
                "-fPIC",
                "libcuda.c",
                "-Wl,-soname,libcuda.so.1",
                "-o",
                "libcuda.so",
            ]);
            let failed = || Error::new("cc failed", "install a C compiler");
            cc.status().is_ok_and(|status| status.success()).then_some(()).ok_or_else(failed)
        };
        let filled = self.fill(&format!("{}/stubs", internal::name_of(toolchain)), "libcuda.so", compile);
        if let Err(error) =
            filled.and_then(|_| internal::link(&toolkit.join("lib/stubs"), Path::new("../../../stubs")))
        {
            self.output.warn(format!("the toolchain has no stub of libcuda: {}", error.problem()));
        }
    }
}
