//! Options and variables merged and checked, before any tool is looked at.

use std::{
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
};

use crate::{
    Build, Error, Kernels,
    archs::{Archs, Dialect, Request, SET_ARCHS, Support},
    context::Context,
    error::Result,
    release::Release,
    source::{Location, Origin},
    target::Target,
};

const ARCH_VARIABLES: [(&str, Dialect); 5] = [
    ("NCCL_SRC_ARCHS", Dialect::Ours),
    ("CUDAARCHS", Dialect::CMake),
    ("CUDA_COMPUTE_CAP", Dialect::Ours),
    ("TORCH_CUDA_ARCH_LIST", Dialect::Torch),
    ("NVCC_GENCODE", Dialect::Ours),
];

/// Each getter reads only its own setting, so that `doctor` can report every bad one.
#[derive(Clone, Copy)]
pub(crate) struct Config<'a> {
    build: &'a Build,
    pub context: &'a Context,
}

impl<'a> Config<'a> {
    pub fn of(build: &'a Build) -> Self {
        Self { build, context: &build.context }
    }

    fn flag(&self, option: Option<bool>, variable: &str) -> Result<bool> {
        option.map_or_else(|| self.context.flag(variable), Ok)
    }

    fn value(&self, option: Option<&OsStr>, variable: &str) -> Option<OsString> {
        option.or_else(|| self.context.os(variable)).map(OsStr::to_owned)
    }

    /// Set by this repository's Cargo configuration, to keep an editor's builds short.
    fn dev_defaults(&self) -> Result<bool> {
        Ok(self.context.in_build_script && self.context.flag("NCCL_SRC_DEV_DEFAULTS")?)
    }

    pub fn target(&self) -> Result<Target> {
        Target::resolve(self.build.options.target.as_deref(), self.context)
    }

    pub fn static_library(&self) -> bool {
        self.build.options.static_library
    }

    pub fn bitcode(&self) -> bool {
        self.build.options.bitcode
    }

    pub fn vendor_dir(&self) -> Option<&Path> {
        self.build.options.vendor_dir.as_deref()
    }

    pub fn fast_compile(&self) -> Result<bool> {
        self.flag(self.build.options.fast_compile, "NCCL_SRC_FAST_COMPILE")
    }

    pub fn debug_info(&self) -> Result<bool> {
        self.flag(self.build.options.debug_info, "NCCL_SRC_DEBUG_INFO")
    }

    pub fn offline(&self) -> Result<bool> {
        let option = self.build.options.offline;
        Ok(self.flag(option, "NCCL_SRC_OFFLINE")? || self.flag(option, "CARGO_NET_OFFLINE")?)
    }

    pub fn jobs(&self) -> usize {
        let from_cargo = || self.context.cargo_variable("NUM_JOBS")?.parse().ok();
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        self.build.options.jobs.or_else(from_cargo).unwrap_or_else(cores).max(1)
    }

    pub fn launcher(&self) -> Result<Option<PathBuf>> {
        let launcher = self.value(self.build.options.launcher.as_deref(), "NCCL_SRC_LAUNCHER");
        launcher.map(|name| self.context.program("NCCL_SRC_LAUNCHER", &name)).transpose()
    }

    /// `None` when the cache is off, or there is no home folder.
    pub fn cache_dir(&self) -> Result<Option<PathBuf>> {
        match self.value(self.build.options.cache.as_deref().map(Path::as_os_str), "NCCL_SRC_CACHE") {
            Some(word) if word.eq_ignore_ascii_case("off") => Ok(None),
            Some(dir) => self.context.absolute(Path::new(&dir)).map(Some),
            None => Ok(self.context.user_cache_dir()),
        }
    }

    /// `None` when the user made no selection.
    pub fn kernels(&self) -> Result<Option<Kernels>> {
        if let Some(kernels) = &self.build.options.kernels {
            if kernels.is_empty() {
                return Err(Error::new("the kernel selection selects nothing", "add a call to it"));
            }
            return Ok(Some(kernels.clone()));
        }
        let text = self.context.text("NCCL_SRC_KERNELS");
        text.map(|text| text.parse().map_err(|e: Error| e.within("NCCL_SRC_KERNELS"))).transpose()
    }

    pub fn default_kernels(&self) -> Result<Kernels> {
        if !self.dev_defaults()? {
            return Ok(Kernels::default());
        }
        self.context
            .warn("building `smoke` kernels, as in nccl-src's own checkout; set NCCL_SRC_KERNELS for more");
        Ok(Kernels::smoke())
    }

    /// The architectures that were named, or else those of the GPUs present, if any.
    pub fn requested_archs(&self, support: Option<&Support>, target: &Target) -> Result<Option<Archs>> {
        let option = self.build.options.archs.clone().filter(|text| !text.trim().is_empty());
        let named = option.map(|text| ("--arch", text, Dialect::Ours)).or_else(|| {
            let set = |&(name, dialect)| Some((name, self.context.text(name)?, dialect));
            ARCH_VARIABLES.iter().find_map(set)
        });
        let (origin, archs) = match named {
            Some((setting, text, dialect)) => {
                let request = Request::parse(&text, dialect);
                (setting, request.and_then(|request| Archs::resolve(&request, support, self.context)))
            }
            None if target.is_cross() => return Ok(None),
            None => {
                let Some(archs) = Archs::of_gpus_present(self.context) else { return Ok(None) };
                let checked = support.map_or(Ok(()), |support| archs.check(support));
                ("the GPUs in this machine", checked.map(|()| archs))
            }
        };
        let archs = archs.map_err(|error| error.within(origin))?;
        self.context.note(format!("architectures: {archs} (from {origin})"));
        Ok(Some(archs))
    }

    pub fn archs(&self, support: Option<&Support>, target: &Target) -> Result<Archs> {
        match self.requested_archs(support, target)? {
            Some(archs) => Ok(archs),
            None if self.dev_defaults()? => {
                Archs::resolve(&Request::parse("90", Dialect::Ours)?, support, self.context)
            }
            None => Err(Error::new("no GPU architecture was given, and no GPU was found to ask", SET_ARCHS)),
        }
    }

    /// `None` when the user named no release.
    pub fn release(&self) -> Result<Option<&'static Release>> {
        let name = self.build.options.release.clone().or_else(|| self.context.text("NCCL_SRC_VERSION"));
        name.map(|name| Release::named(Some(&name))).transpose()
    }

    pub fn sha256(&self) -> Result<Option<String>> {
        let given = self.build.options.sha256.clone().or_else(|| self.context.text("NCCL_SRC_SHA256"));
        let Some(given) = given else { return Ok(None) };
        // `sha256sum` prints the file's name after it.
        let hex = given.split_whitespace().next().unwrap_or_default().to_lowercase();
        let hex = hex.trim_start_matches("sha256:");
        if hex.len() != 64 || !hex.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            let cause = format!("NCCL_SRC_SHA256 is `{given}`, which is not a SHA-256 checksum");
            return Err(Error::new(cause, "give the 64 hex digits that `sha256sum FILE` prints"));
        }
        Ok(Some(hex.to_owned()))
    }

    pub fn prebuilt(&self) -> Result<Option<Location>> {
        let value = self.value(self.build.options.prebuilt.as_deref(), "NCCL_SRC_PREBUILT");
        value.map(|value| Location::parse(&value, self.context)).transpose()
    }

    pub fn origin(&self) -> Result<Origin> {
        let options = &self.build.options;
        let (archive, dir) = match (&options.archive, &options.source_dir) {
            (None, None) => (self.value(None, "NCCL_SRC_ARCHIVE"), self.context.path("NCCL_SRC_DIR")?),
            (archive, dir) => {
                (archive.clone(), dir.as_deref().map(|dir| self.context.absolute(dir)).transpose()?)
            }
        };
        match (archive, dir) {
            (Some(_), Some(_)) => Err(Error::new(
                "both a source archive (NCCL_SRC_ARCHIVE) and a source folder (NCCL_SRC_DIR) are given",
                "unset one of them",
            )),
            (Some(archive), None) => Ok(Origin::Archive(Location::parse(&archive, self.context)?)),
            (None, Some(dir)) => Ok(Origin::Folder(dir)),
            (None, None) => Ok(Origin::Release),
        }
    }

    pub fn patches(&self) -> Result<Vec<PathBuf>> {
        let mut paths = self.build.options.patches.clone();
        if paths.is_empty() {
            paths.extend(self.context.os("NCCL_SRC_PATCHES").into_iter().flat_map(std::env::split_paths));
        }
        let named = paths.iter().filter(|path| !path.as_os_str().is_empty());
        named.map(|path| self.context.absolute(path)).collect()
    }
}
