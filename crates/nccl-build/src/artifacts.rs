//! What was built, and how to link it.

use crate::model::{Manifest, version};
use crate::store::{BITCODE_PATH, LTOIR_PATH, RUNTIME_DIR};
use crate::{build_script, build_script::fits_on_a_line, loader, platform::names, prelude::*};
use crate::{settings::Settings, tools::Toolkit};

/// The linker cannot find it, and names it in its error.
const NOT_BUILT: &str = "nccl_was_not_built__unset_NCCL_SRC_HEADERS_ONLY_to_link";

/// A prefix that holds NCCL.
///
/// ```
/// # let prefix = tempfile::tempdir().unwrap();
/// let artifacts = nccl_build::Build::new().headers_only(true).try_build(&prefix)?;
/// assert!(artifacts.version() == "2.29.7" && artifacts.include_dir().is_dir());
/// # Ok::<(), nccl_build::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Artifacts {
    root: PathBuf,
    manifest: Manifest,
    toolkit: Option<Toolkit>,
    was_compiled: bool,
    links_statically: bool,
    is_headers_only: bool,
    out_dir: Option<PathBuf>,
    loader_path: Vec<PathBuf>,
}

impl Artifacts {
    pub(crate) fn new(settings: &Settings, root: &Path, manifest: Manifest, cuda: Option<Toolkit>) -> Self {
        Self {
            root: root.to_owned(),
            manifest,
            toolkit: cuda,
            was_compiled: false,
            links_statically: settings.static_library,
            is_headers_only: settings.headers_only,
            out_dir: settings.out_dir.clone(),
            loader_path: settings.tools.loader_path.clone(),
        }
    }

    pub(crate) fn compiled(self, was_compiled: bool) -> Self {
        Self { was_compiled, ..self }
    }

    /// The prefix.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The folder of `nccl.h`.
    pub fn include_dir(&self) -> PathBuf {
        self.root.join("include")
    }

    /// The folder of the libraries.
    pub fn lib_dir(&self) -> PathBuf {
        self.root.join("lib")
    }

    /// For Windows, the folder of `nccl.dll` and of the CUDA runtime that it needs.
    pub fn dll_dir(&self) -> Option<PathBuf> {
        self.manifest.plan.windows.is_some().then(|| self.root.join("bin"))
    }

    /// The CUDA headers that `nccl.h` includes. A prebuilt library may be used without any.
    pub fn cuda_include_dir(&self) -> Option<&Path> {
        self.toolkit.as_ref().map(|toolkit| &*toolkit.include)
    }

    /// The folder of the CUDA runtime that goes with those headers. There is none for Windows.
    pub fn cuda_lib_dir(&self) -> Option<&Path> {
        self.toolkit.as_ref().filter(|_| self.manifest.plan.windows.is_none()).map(|toolkit| &*toolkit.lib)
    }

    /// The CUDA compiler that goes with those headers.
    pub fn nvcc(&self) -> Option<&Path> {
        self.toolkit.as_ref().map(|toolkit| &*toolkit.nvcc)
    }

    /// `libnccl_device.bc`, if it was built.
    pub fn bitcode(&self) -> Option<PathBuf> {
        self.manifest.plan.bitcode.is_some().then(|| self.root.join(BITCODE_PATH))
    }

    /// `libnccl_device.ltoir`, if it was built.
    pub fn ltoir(&self) -> Option<PathBuf> {
        self.manifest.plan.ltoir.is_some().then(|| self.root.join(LTOIR_PATH))
    }

    /// NCCL's version, such as `2.29.7`.
    pub fn version(&self) -> &str {
        &self.manifest.plan.version
    }

    /// The GPU architectures, such as `sm_80 sm_90`.
    pub fn archs(&self) -> &str {
        &self.manifest.plan.archs
    }

    /// The kernel selection.
    pub fn kernels(&self) -> &str {
        &self.manifest.plan.kernels
    }

    /// Whether compilers ran, as they do not for a cached or prebuilt library.
    pub fn was_compiled(&self) -> bool {
        self.was_compiled
    }

    /// The libraries to link, in order, by the names that follow `-l`.
    pub fn libs(&self) -> Vec<&str> {
        if self.is_headers_only {
            return vec![NOT_BUILT];
        } else if self.manifest.plan.no_library {
            return Vec::new();
        }
        let mut libraries = self.manifest.libraries(self.links_statically);
        let sanitizers = libraries.iter().take_while(|name| name.ends_with("san")).count();
        libraries.insert(sanitizers, if self.links_statically { "nccl_static" } else { "nccl" });
        libraries
    }

    /// The folders in which the linker finds [`libs`](Self::libs).
    pub fn lib_dirs(&self) -> Vec<PathBuf> {
        let mut folders = vec![self.lib_dir()];
        // Cargo puts these on PATH when it runs a program, and Windows finds a DLL there.
        folders.extend(self.dll_dir());
        if self.links_statically {
            folders.push(self.root.join(RUNTIME_DIR));
            folders.extend(self.manifest.library_dirs().into_iter().map(PathBuf::from));
            folders.extend(self.cuda_lib_dir().filter(|_| self.libs().contains(&"cudart")).map(Into::into));
        }
        folders
    }

    /// Values for `cargo:rustc-link-lib`.
    fn link_libs(&self) -> Vec<String> {
        let value = |name: &str| match name {
            // Unbundled, or each rlib on the way would hold a copy.
            "nccl_static" | "cudart_static" => format!("static:-bundle={name}"),
            "nccl" => "dylib=nccl".to_owned(),
            _ => name.strip_prefix(':').map_or(name.to_owned(), |file| format!("dylib:+verbatim={file}")),
        };
        self.libs().into_iter().map(value).collect()
    }

    /// The keys and values that dependents read as `DEP_NCCL_SRC_<KEY>`.
    pub fn metadata(&self) -> Result<Vec<(&'static str, String)>> {
        // The build scripts of dependents still run when nothing is built, and expect every key.
        let stand_in = self.is_headers_only.then_some(&*self.root);
        let values: [(_, Option<PathBuf>); _] = [
            ("root", Some(self.root.clone())),
            ("include", Some(self.include_dir())),
            ("lib", Some(self.lib_dir())),
            ("version", Some(self.version().into())),
            ("version_code", Some(version::nccl_code(self.version()).to_string().into())),
            ("archs", Some(self.archs().into())),
            ("kernels", Some(self.kernels().into())),
            ("link_kind", Some(if self.links_statically { "static" } else { "dylib" }.into())),
            ("link_libs", Some(self.link_libs().join(" ").into())),
            ("cuda_include", self.cuda_include_dir().or(stand_in).map(Into::into)),
            ("cuda_lib", self.cuda_lib_dir().or(stand_in).map(Into::into)),
            ("nvcc", self.nvcc().or(stand_in).map(Into::into)),
            ("headers_only", stand_in.map(|_| "1".into())),
            ("dll_dir", self.dll_dir()),
            ("bitcode", self.bitcode()),
            ("ltoir", self.ltoir()),
        ];
        let checked = |(key, value): (_, PathBuf)| {
            bail_if!(!value.to_str().is_some_and(fits_on_a_line),
                "Cargo cannot be told NCCL's `{key}`, which has a line break or is not UTF-8";
                fix: "build in another folder");
            Ok((key, value.to_text()))
        };
        values.into_iter().filter_map(|(key, value)| Some((key, value?))).map(checked).collect()
    }

    /// Prints the `cargo:` lines that link NCCL, and the [`metadata`](Self::metadata).
    pub fn print_cargo_metadata(&self) -> Result<()> {
        self.metadata()?.iter().for_each(|(key, value)| println!("cargo:{key}={value}"));
        let folders = self.lib_dirs().into_iter().map(|folder| folder.to_text());
        for folder in folders.filter(|folder| fits_on_a_line(folder)) {
            println!("cargo:rustc-link-search=native={folder}");
        }
        self.link_libs().iter().for_each(|library| println!("cargo:rustc-link-lib={library}"));
        let is_loaded = self.libs().contains(&"nccl") && self.dll_dir().is_none();
        let Some(out_dir) = self.out_dir.as_ref().filter(|_| is_loaded) else { return Ok(()) };
        let library = self.root.join(names::loaded(self.version()));
        let marker = loader::show(&library, out_dir, &self.manifest.plan.target, &self.loader_path);
        marker.cannot("link to", &library)?.inspect(|marker| build_script::watch(marker));
        Ok(())
    }
}
