//! A CUDA toolkit: an nvcc, and the headers and libraries that go with it.

use std::fs;

use super::ordinary::{IN_PIECES, Parts};
use super::{nvcc, nvcc::INSTALL, process, search};
use crate::model::{Support, version};
use crate::settings::{Named, Settings};
use crate::{context::Context, files, hash, prelude::*};

const RUNTIME: &str = "libcudart_static.a";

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

/// The folder that a variable names, if it has this file.
fn named(named: &Option<Named>, file: &str) -> Result<Option<PathBuf>> {
    let Some(Named { variable, value: folder }) = named else { return Ok(None) };
    bail_if!(!folder.join(file).is_file(), "{variable} is {}, which has no {file}", folder.display();
        fix: "correct it, or unset it");
    Ok(Some(folder.clone()))
}

impl fmt::Display for Toolkit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (CUDA {})", self.nvcc.display(), version::dotted(&self.version))
    }
}

impl Toolkit {
    pub fn find(context: &Context) -> Result<Self> {
        // Compilers fail in ways that name no cause when it is missing.
        if let Some(folder) = context.settings.tools.temporary_dir.as_ref().filter(|dir| !dir.is_dir()) {
            bail!("TMPDIR is {}, which is not a folder", folder.display(); fix: "create it, or unset TMPDIR");
        }
        nvcc::find(context).and_then(|(nvcc, reason)| Self::of(context, nvcc, &reason))
    }

    /// One for a library of this CUDA version. An image's own toolkit gives way to an installed one of the right
    /// major version, and for a library that is replaced, to one of the very same.
    pub fn fitting(context: &Context, cuda: Option<(u32, u32)>) -> Result<Self> {
        let Settings { tools, replaces, .. } = &context.settings;
        let Some((major, minor)) = cuda.filter(|_| tools.nvcc.is_none() && tools.toolchain.is_none()) else {
            return Self::find(context);
        };
        let release = |folder: &Path| version::major_and_minor(files::name_of(folder).after_last('-'));
        let mut installed = search::managed(context).of_kind(&format!("cuda-{major}."));
        installed.sort_by_key(|folder| release(folder).1.abs_diff(minor));
        let reason = format!("installed, and in place of any other, as the library needs CUDA {major}");
        let found = |folder: &PathBuf| Self::of(context, nvcc::program_in(folder, "nvcc")?, &reason).ok();
        let same = installed.first().filter(|folder| release(folder) == (major, minor) && replaces.is_some());
        let usual = same.and_then(found).map_or_else(|| Self::find(context), Ok);
        if usual.as_ref().is_ok_and(|usual| usual.version[0] == major) {
            return usual;
        }
        let install = format!("run `cargo nccl toolchain install {major}.{minor}`");
        installed.iter().find_map(found).map_or(usual.map_err(|error| error.with_fix(install)), Ok)
    }

    fn of(context: &Context, mut nvcc: PathBuf, reason: &str) -> Result<Self> {
        let Settings { target, tools, .. } = &context.settings;
        context.watch(&nvcc);
        // nvcc looks for its parts next to the name that it was started by.
        let real = fs::canonicalize(&nvcc).cannot("resolve", &nvcc)?;
        if real.with_file_name("nvcc.profile").exists() && !nvcc.with_file_name(IN_PIECES).exists() {
            nvcc = real;
        }
        let printed = process::output(process::command(context, &nvcc).arg("--version"), INSTALL)?;
        let version = version::after(&printed, ", V").unwrap_or_default();
        bail_if!(version.len() < 2, "{} ({reason}) is not nvcc", nvcc.display(); fix: "{INSTALL}");
        let described = format!("{}, CUDA {} ({reason})", nvcc.display(), version::dotted(&version));
        bail_if!(version[0] < 12, "{described} is too old: CUDA 12.0 or later is needed"; fix: "{INSTALL}");
        context.note(format!("nvcc: {described}"));

        let (roots, cpus) = (roots(context, &nvcc)?, target.cpu.replace("aarch64", "sbsa aarch64").words());
        let holding = |leaf: &str, others: &str, file: &str| {
            let folders = cpus.iter().map(|cpu| format!("targets/{cpu}-linux/{leaf}")).chain(others.words());
            let mut places = roots.iter().flat_map(|root| folders.clone().map(|folder| root.join(folder)));
            places.find(|folder| folder.join(file).is_file())
        };
        let own_include = holding("include", "include", "cuda_runtime.h");
        let Some(include) = named(&tools.cuda_inc, "cuda_runtime.h")?.or(own_include.clone()) else {
            bail!("the toolkit of {described} has no cuda_runtime.h";
                fix: "set CUDA_INC to its folder, install the runtime (pip: nvidia-cuda-runtime, conda: \
                 cuda-cudart-dev), or {INSTALL}");
        };
        let native = if target.is_cross() { "" } else { "lib64 lib" };
        let own_lib = holding("lib", &format!("lib/{} {native}", target.gnu_triple()), RUNTIME);
        let named_lib = named(&tools.cudart_dir.clone().or(tools.cuda_lib.clone()), RUNTIME)?;
        let Some(lib) = named_lib.or(own_lib.clone()) else {
            bail!("the toolkit of {described} has no {RUNTIME} for {}", target.cpu;
                fix: "set CUDA_LIB or NCCL_SRC_CUDART_DIR to its folder, or run `cargo nccl toolchain \
                 install 13.0 --target {}`", target.triple);
        };
        let toolkit = Self { nvcc, root: roots[0].clone(), version, include, lib };
        let is_own = |named: &Option<Named>, own: &Option<PathBuf>| {
            let own = own.as_ref().and_then(|own| own.canonicalize().ok());
            named.iter().all(|named| named.value.canonicalize().ok() == own)
        };
        if is_own(&tools.cuda_inc, &own_include) && is_own(&tools.cuda_lib, &own_lib) {
            return Ok(toolkit);
        }
        let (mut parts, of_nvcc) = (toolkit.parts(), holding("include", "include", "crt/host_config.h"));
        parts.includes.push(of_nvcc.unwrap_or(roots[0].join("include")));
        parts.libs.extend(tools.cuda_lib.iter().map(|named| named.value.clone()).chain(own_lib));
        toolkit.joined(context, &parts)
    }

    /// One toolkit out of an nvcc and the folders that were named, since nvcc reads neither variable.
    fn joined(self, context: &Context, parts: &Parts) -> Result<Self> {
        let header = files::read(&self.include.join("cuda_runtime_api.h"))?.to_text();
        let code = |line: &str| line.strip_prefix("#define CUDART_VERSION")?.trim().parse::<u32>().ok();
        let major = header.lines().find_map(code).map_or(self.version[0], |code| code / 1000);
        bail_if!(major != self.version[0],
            "CUDA_INC has the headers of CUDA {major}, and nvcc is {}", version::dotted(&self.version);
            fix: "name the headers that go with that nvcc, or unset CUDA_INC");
        let root = parts.lay_out(context)?;
        files::write_if_changed(&root.join("bin").join(IN_PIECES), "")?;
        let [nvcc, include, lib] = ["bin/nvcc", "include", "lib64"].map(|name| root.join(name));
        Ok(Self { nvcc, root, include, lib, ..self })
    }

    pub fn parts(&self) -> Parts {
        Parts { root: self.root.clone(), includes: vec![self.include.clone()], libs: vec![self.lib.clone()] }
    }

    pub fn release(&self) -> (u32, u32) {
        (self.version[0], self.version[1])
    }

    /// 12.9 has `--frandom-seed` and `-Ofc`, and 12.4 has neither.
    pub fn has_modern_flags(&self) -> bool {
        self.release() >= (12, 9)
    }

    pub fn static_runtime(&self) -> PathBuf {
        self.lib.join(RUNTIME)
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
