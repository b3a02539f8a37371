//! Finds a CUDA toolkit in NVIDIA's, Debian's, conda's or pip's layout.

use std::path::{Path, PathBuf};
use std::{fmt, fs};

use super::ordinary::{IN_PIECES, Parts};
use super::{process, search};
use crate::error::{Error, IoResultExt, Result};
use crate::model::{Support, version};
use crate::settings::{Context, Named};
use crate::{event::Event, files, hash, platform};

pub(super) const HEADERS_ONLY: &str = "set NCCL_SRC_HEADERS_ONLY=1 to check Rust code without building NCCL";
const INSTALL: &str = "run `cargo nccl toolchain install 13.0`, or set CUDA_HOME to a CUDA toolkit";

#[derive(Clone, Debug)]
pub(crate) struct Toolkit {
    pub nvcc: PathBuf,
    /// The folder above nvcc's.
    pub root: PathBuf,
    /// Major, minor and build.
    pub version: Vec<u32>,
    pub include: PathBuf,
    /// Holds the target's libcudart_static.a.
    pub lib: PathBuf,
}

/// A toolkit as Makefiles, CMake and a bare nvcc need it.
pub struct ToolkitForOthers {
    /// The toolkit's own folder.
    pub root: PathBuf,
    /// That, or links to its parts if it lacks the layout of NVIDIA's installer.
    pub home: PathBuf,
    /// Holds the shared runtime and nothing else, so that it hides no library of a framework.
    pub runtime: PathBuf,
    /// The major version.
    pub major: u32,
}

/// The `nvidia` folders that pip may have made in an environment, or in a `--target` folder.
fn pip_folders(root: &Path) -> Vec<PathBuf> {
    let pythons = files::children(&root.join("lib")).into_iter();
    let sites = pythons.filter(|dir| files::name_of(dir).starts_with("python3"));
    let sites = sites.flat_map(|dir| [dir.join("site-packages"), dir.join("dist-packages")]);
    sites.chain([root.to_owned()]).flat_map(|site| files::children(&site.join("nvidia"))).collect()
}

/// Looks in folders one by one, and remembers a wheel that turned out to lack nvcc.
#[derive(Default)]
struct Search {
    only_ptxas: Option<PathBuf>,
}

impl Search {
    fn nvcc_in(&mut self, root: &Path) -> Option<PathBuf> {
        [root.to_owned()].into_iter().chain(pip_folders(root)).find_map(|folder| {
            let nvcc = folder.join("bin/nvcc");
            if !nvcc.exists() && folder.join("bin/ptxas").exists() {
                self.only_ptxas = Some(folder);
            }
            platform::is_program(&nvcc).then_some(nvcc)
        })
    }

    fn failure(&self, cause: String) -> Error {
        let wheel = self.only_ptxas.as_ref().map(|folder| {
            format!("; {} has only ptxas, as pip's nvcc wheels for CUDA 12 do", folder.display())
        });
        Error::new(cause + &wheel.unwrap_or_default(), INSTALL).or(HEADERS_ONLY)
    }
}

/// nvcc, and why it was chosen.
fn find_nvcc(context: &Context) -> Result<(PathBuf, String)> {
    let settings = &context.settings.tools;
    if let Some(nvcc) = &settings.nvcc {
        return Ok((search::named(context, nvcc)?, format!("from {}", nvcc.variable)));
    }
    let managed = search::managed(context).of_kind("cuda");
    let mut search = Search::default();
    if let Some(name) = &settings.toolchain {
        let wanted = format!("cuda-{}", name.trim_start_matches("cuda-"));
        let folder = managed.iter().find(|dir| files::name_of(dir) == wanted);
        let nvcc = folder.and_then(|folder| search.nvcc_in(folder)).ok_or_else(|| {
            let cause = format!("NCCL_SRC_TOOLCHAIN is `{name}`, which is not installed");
            Error::new(cause, format!("run `cargo nccl toolchain install {name}`"))
        })?;
        return Ok((nvcc, "from NCCL_SRC_TOOLCHAIN".into()));
    }
    if let Some(Named { variable, value: root }) = &settings.cuda_home {
        let nvcc = search.nvcc_in(root);
        let nvcc = nvcc.ok_or_else(|| {
            search.failure(format!("{variable} is {}, which has no bin/nvcc", root.display()))
        })?;
        return Ok((nvcc, format!("from {variable}")));
    }
    if let Some(nvcc) = search::which(context, "nvcc") {
        return Ok((nvcc, "on PATH".into()));
    }

    let mut places: Vec<(PathBuf, &str)> = Vec::new();
    places.extend(settings.conda_prefix.clone().map(|root| (root, "in the active conda environment")));
    places.extend(settings.virtual_env.clone().map(|root| (root, "in the active Python environment")));
    let python_root =
        search::which(context, "python3").and_then(|python| Some(python.parent()?.parent()?.to_owned()));
    places.extend(python_root.map(|root| (root, "among the packages of the python3 on PATH")));
    let mut versioned = files::children(Path::new("/usr/local"));
    versioned.retain(|dir| files::name_of(dir).starts_with("cuda-"));
    versioned.sort_by_key(|dir| std::cmp::Reverse(version::after(&files::name_of(dir), "-")));
    let usual = ["/usr/local/cuda".into(), "/opt/cuda".into()].into_iter().chain(versioned);
    places.extend(usual.map(|root| (root, "in a usual place")));
    places.extend(managed.into_iter().map(|root| (root, "a managed toolchain")));
    let found = places.iter().find_map(|(root, why)| Some((search.nvcc_in(root)?, (*why).to_owned())));
    found.ok_or_else(|| {
        search.failure(
            "nvcc was not found: not through NVCC, CUDACXX, CUDA_HOME, CUDA_PATH, CUDA_ROOT or PATH, nor in a \
             conda or Python environment, /usr/local/cuda, /opt/cuda or a managed toolchain"
                .into(),
        )
    })
}

/// The toolkit's own folder, and the one above it where nvcc is reached through a script.
fn roots(context: &Context, nvcc: &Path) -> Result<Vec<PathBuf>> {
    let above = |bin: &Path| bin.parent().unwrap_or(bin).to_owned();
    let mut roots = vec![above(&above(nvcc))];
    if !nvcc.with_file_name("nvcc.profile").exists() {
        let (_, printed) = process::capture(process::command(context, nvcc).args(["-v", "nccl-src-probe"]))?;
        let here = printed.lines().find_map(|line| line.strip_prefix("#$ _HERE_="));
        roots.splice(0..0, here.map(|bin| above(Path::new(bin))));
    }
    Ok(roots)
}

/// Compilers fail in ways that name no cause when it is missing.
fn check_temporary_dir(context: &Context) -> Result<()> {
    match &context.settings.tools.temporary_dir {
        Some(dir) if !dir.is_dir() => Err(Error::new(
            format!("TMPDIR is {}, which is not a folder", dir.display()),
            "create it, or unset TMPDIR",
        )),
        _ => Ok(()),
    }
}

impl fmt::Display for Toolkit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (CUDA {})", self.nvcc.display(), version::dotted(&self.version))
    }
}

impl Toolkit {
    pub fn find(context: &Context) -> Result<Self> {
        check_temporary_dir(context)?;
        let (nvcc, reason) = find_nvcc(context)?;
        Self::of(context, nvcc, &reason)
    }

    /// One for a library of this CUDA version. An image's own toolkit gives way to an installed one of the right
    /// major version, and for a library that is replaced, to one of the very same.
    pub fn fitting(context: &Context, cuda: Option<(u32, u32)>) -> Result<Self> {
        let tools = &context.settings.tools;
        let Some((major, minor)) = cuda.filter(|_| tools.nvcc.is_none() && tools.toolchain.is_none()) else {
            return Self::find(context);
        };
        let with_version = |folder: PathBuf| Some((version::after(&files::name_of(&folder), "-")?, folder));
        let mut installed: Vec<_> =
            search::managed(context).of_kind("cuda").into_iter().filter_map(with_version).collect();
        installed.retain(|(version, _)| version[0] == major);
        installed.sort_by_key(|(version, _)| version.get(1).map(|other| other.abs_diff(minor)));
        let reason = format!("installed, and in place of any other, as the library needs CUDA {major}");
        let found =
            |(_, folder): &(_, PathBuf)| Self::of(context, Search::default().nvcc_in(folder)?, &reason).ok();
        let same = installed
            .first()
            .filter(|(version, _)| *version == [major, minor] && context.settings.replaces.is_some());
        let usual = same.and_then(found).map_or_else(|| Self::find(context), Ok);
        if usual.as_ref().is_ok_and(|usual| usual.version[0] == major) {
            return usual;
        }
        let install = |error: Error| {
            Error::new(error.problem(), format!("run `cargo nccl toolchain install {major}.{minor}`"))
        };
        installed.iter().find_map(found).map_or(usual.map_err(install), Ok)
    }

    fn of(context: &Context, mut nvcc: PathBuf, reason: &str) -> Result<Self> {
        let target = &context.settings.target;
        context.events.emit(Event::PathRead(&nvcc));
        // nvcc looks for its parts next to the name that it was started by.
        let real = fs::canonicalize(&nvcc).cannot("resolve", &nvcc)?;
        if real.with_file_name("nvcc.profile").exists() && !nvcc.with_file_name(IN_PIECES).exists() {
            nvcc = real;
        }
        let printed = process::output(process::command(context, &nvcc).arg("--version"), INSTALL)?;
        let version = version::after(&printed, ", V").filter(|version| version.len() >= 2);
        let version = version
            .ok_or_else(|| Error::new(format!("{} ({reason}) is not nvcc", nvcc.display()), INSTALL))?;
        let described = format!("{}, CUDA {} ({reason})", nvcc.display(), version::dotted(&version));
        if version[0] < 12 {
            return Err(Error::new(format!("{described} is too old: CUDA 12.0 or later is needed"), INSTALL));
        }
        context.events.note(format!("nvcc: {described}"));

        let roots = roots(context, &nvcc)?;
        let platforms: &[&str] = if target.cpu == "aarch64" { &["sbsa", "aarch64"] } else { &["x86_64"] };
        let folders = |leaf: &str| {
            platforms.iter().map(|name| format!("targets/{name}-linux/{leaf}")).collect::<Vec<_>>()
        };
        let holding = |folders: Vec<String>, file: &str| {
            let mut places = roots.iter().flat_map(|root| folders.iter().map(|folder| root.join(folder)));
            places.find(|folder| folder.join(file).is_file())
        };
        let tools = &context.settings.tools;
        let named = |variable: &str, folder: &Option<PathBuf>, file: &str| match folder {
            Some(folder) if !folder.join(file).is_file() => {
                let cause = format!("{variable} is {}, which has no {file}", folder.display());
                Err(Error::new(cause, "correct it, or unset it"))
            }
            _ => Ok(folder.clone()),
        };
        let includes = || [folders("include"), vec!["include".into()]].concat();
        let own_include = holding(includes(), "cuda_runtime.h");
        let include = named("CUDA_INC", &tools.cuda_inc, "cuda_runtime.h")?.or(own_include.clone());
        let include = include.ok_or_else(|| {
            let fix = format!(
                "set CUDA_INC to its folder, install the runtime (pip: nvidia-cuda-runtime, conda: cuda-cudart-dev), or {INSTALL}"
            );
            Error::new(format!("the toolkit of {described} has no cuda_runtime.h"), fix)
        })?;

        let mut lib_folders = folders("lib");
        lib_folders.push(format!("lib/{}", target.gnu_triple()));
        if !target.is_cross() {
            lib_folders.extend(["lib64".into(), "lib".into()]);
        }

        let runtime = match named("NCCL_SRC_CUDART_DIR", &tools.cudart_dir, "libcudart_static.a")? {
            None => named("CUDA_LIB", &tools.cuda_lib, "libcudart_static.a")?,
            folder => folder,
        };
        let own_lib = holding(lib_folders, "libcudart_static.a");
        let lib = runtime.or(own_lib.clone()).ok_or_else(|| {
            Error::new(
                format!("the toolkit of {described} has no libcudart_static.a for {}", target.cpu),
                format!(
                    "set CUDA_LIB or NCCL_SRC_CUDART_DIR to its folder, or run `cargo nccl toolchain install 13.0 --target {}`",
                    target.triple
                ),
            )
        })?;
        let toolkit = Self { nvcc, root: roots[0].clone(), version, include, lib };
        let is_apart = |named: &Option<PathBuf>, own: &Option<PathBuf>| {
            named.as_ref().is_some_and(|named| {
                named.canonicalize().ok() != own.as_ref().and_then(|own| own.canonicalize().ok())
            })
        };
        if !is_apart(&tools.cuda_inc, &own_include) && !is_apart(&tools.cuda_lib, &own_lib) {
            return Ok(toolkit);
        }
        let own_headers = holding(includes(), "crt/host_config.h").unwrap_or(toolkit.root.join("include"));
        toolkit.joined(context, &own_headers, tools.cuda_lib.iter().chain(&own_lib))
    }

    /// One toolkit out of an nvcc and the folders that were named, since nvcc reads neither variable.
    fn joined<'a>(
        &'a self,
        context: &Context,
        own_headers: &'a Path,
        libs: impl Iterator<Item = &'a PathBuf>,
    ) -> Result<Self> {
        let header =
            String::from_utf8_lossy(&files::read(&self.include.join("cuda_runtime_api.h"))?).into_owned();
        let code = header
            .lines()
            .find_map(|line| line.strip_prefix("#define CUDART_VERSION")?.trim().parse::<u32>().ok());
        if let Some(major) = code.map(|code| code / 1000).filter(|major| *major != self.version[0]) {
            let cause = format!(
                "CUDA_INC has the headers of CUDA {major}, and nvcc is {}",
                version::dotted(&self.version)
            );
            return Err(Error::new(cause, "name the headers that go with that nvcc, or unset CUDA_INC"));
        }
        let mut parts = self.parts();
        parts.includes.push(own_headers);
        parts.libs.extend(libs.map(PathBuf::as_path));
        let root = parts.lay_out(context)?;
        files::write_if_changed(&root.join("bin").join(IN_PIECES), b"")?;
        let [nvcc, include, lib] = ["bin/nvcc", "include", "lib64"].map(|name| root.join(name));
        Ok(Self { nvcc, root, version: self.version.clone(), include, lib })
    }

    pub fn parts(&self) -> Parts<'_> {
        Parts { root: &self.root, includes: vec![&self.include], libs: vec![&self.lib] }
    }

    pub fn for_others(&self, context: &Context) -> Result<ToolkitForOthers> {
        let needed = ["bin/nvcc", "include/cuda_runtime.h", "lib64/libcudart.so"];
        let (is_ordinary, links) =
            (needed.iter().all(|name| self.root.join(name).exists()), self.parts().lay_out(context)?);
        let (root, runtime, major) = (self.root.clone(), links.join("runtime"), self.version[0]);
        Ok(ToolkitForOthers { home: if is_ordinary { root.clone() } else { links }, root, runtime, major })
    }

    pub fn release(&self) -> (u32, u32) {
        (self.version[0], self.version[1])
    }

    /// 12.9 has `--frandom-seed` and `-Ofc`, and 12.4 has neither.
    pub fn has_modern_flags(&self) -> bool {
        self.release() >= (12, 9)
    }

    pub fn static_runtime(&self) -> PathBuf {
        self.lib.join("libcudart_static.a")
    }

    /// The folders whose files the cache key stands for, under the names that a list of inputs gives them.
    pub fn places(&self) -> [(&'static str, PathBuf); 2] {
        [("<cuda-include>", self.include.clone()), ("<cuda-lib>", self.lib.clone())]
    }

    /// pip and conda version these apart from nvcc, and each reaches the output.
    pub fn components_sha256(&self) -> Result<String> {
        let mut bytes = files::read(&self.static_runtime())?;
        for header in ["cccl/cuda/std/__cccl/version.h", "cuda/std/__cccl/version.h", "crt/host_config.h"] {
            bytes.extend(fs::read(self.include.join(header)).unwrap_or_default());
        }
        // The compiler proper is too large to hash on every run.
        let cicc_size = fs::metadata(self.root.join("nvvm/bin/cicc")).map_or(0, |file| file.len());
        bytes.extend(cicc_size.to_le_bytes());
        Ok(hash::sha256(&bytes))
    }

    pub fn support(&self, context: &Context) -> Result<Support> {
        let listed = process::output(process::command(context, &self.nvcc).arg("--list-gpu-code"), INSTALL)?;
        let numbers = listed.lines().filter_map(|line| line.trim().strip_prefix("sm_")?.parse().ok());
        Ok(Support { cuda: self.release(), numbers: numbers.collect() })
    }
}
