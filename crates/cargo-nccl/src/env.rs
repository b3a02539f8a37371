//! `env`: the variables by which other tools find a prefix and a CUDA toolkit, as POSIX shell commands.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use nccl_build::{
    Build, Error,
    internal::{self, IoResultExt, Manifest, Result},
};
use serde_json::{Map, Value, json};

use crate::{output::Output, project};

/// Variables, with their paths below the prefix.
type Places = &'static [(&'static str, &'static str)];

const HEADER_SETTINGS: Places = &[
    ("NCCL_INCLUDE_PATH", "/include"),
    ("NCCL_INCLUDE_DIR", "/include"),
    ("VLLM_NCCL_INCLUDE_PATH", "/include"),
];
const LIBRARY_SETTINGS: Places = &[
    ("NCCL_HOME", ""),
    ("NCCL_ROOT", ""),
    ("NCCL_LIB_PATH", "/lib"),
    ("NCCL_LIB_DIR", "/lib"),
    ("EP_NCCL_ROOT_DIR", ""),
    ("VLLM_NCCL_SO_PATH", "/lib/libnccl.so.2"),
    ("SGLANG_NCCL_SO_PATH", "/lib/libnccl.so.2"),
];
const SEARCH_PATHS: Places = &[
    ("LD_LIBRARY_PATH", "/lib"),
    ("LIBRARY_PATH", "/lib"),
    ("CPATH", "/include"),
    ("PKG_CONFIG_PATH", "/lib/pkgconfig"),
    ("CMAKE_PREFIX_PATH", ""),
    ("PATH", "/bin"),
];
const TOOLKIT_VARIABLES: [&str; 7] =
    ["NVCC", "CUDACXX", "NCCL_SRC_TOOLCHAIN", "CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDAToolkit_ROOT"];

#[derive(Default)]
struct Changes {
    set: Vec<(&'static str, String)>,
    prepend: Vec<(&'static str, String)>,
    append: Vec<(&'static str, String)>,
}

/// A toolkit as Makefiles, CMake and a bare nvcc need it.
struct Toolkit {
    root: PathBuf,
    /// That, or links to its parts if it lacks the layout of NVIDIA's installer.
    home: PathBuf,
    /// Holds the shared runtime and nothing else, so that it hides no library of a framework.
    runtime: PathBuf,
    major: u32,
}

impl Toolkit {
    fn of(build: &Build) -> Result<Self> {
        let (root, links, major) = build.toolkit()?;
        let needed = ["bin/nvcc", "include/cuda_runtime.h", "lib64/libcudart.so"];
        let home = if needed.iter().all(|name| root.join(name).exists()) { &root } else { &links }.clone();
        Ok(Self { home, root, runtime: links.join("runtime"), major })
    }
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn for_search_path(path: &Path) -> Result<String> {
    let absolute = std::path::absolute(path).cannot("resolve", path)?;
    let text = absolute.to_str().filter(|text| !text.contains([':', ';'])).ok_or_else(|| {
        let cause =
            format!("{} cannot be in a search path: it has `:` or `;`, or is not UTF-8", absolute.display());
        Error::new(cause, "move it; it works from any folder")
    })?;
    Ok(text.trim_end_matches('/').to_owned())
}

/// The one that was named, or else the managed one that built the prefix, or else the one that a build finds.
fn toolkit(manifest: &Manifest) -> Result<Toolkit> {
    let build = project::configured()?;
    let release = manifest.plan.cuda_version.split('.').take(2).collect::<Vec<_>>().join(".");
    let is_named = TOOLKIT_VARIABLES.iter().any(|name| variable(name).is_some());
    let same = (!is_named).then(|| Toolkit::of(&build.clone().env("NCCL_SRC_TOOLCHAIN", release)));
    same.and_then(Result::ok).map_or_else(|| Toolkit::of(&build), Ok)
}

/// nccl4py takes the bitcode from NCCL_HOME, and never checks that it has the functions that it calls.
fn lacks_for_nccl4py(prefix: &Path) -> Option<String> {
    let has = fs::read(prefix.join("lib/libnccl_device.bc")).ok()?;
    let locate =
        "import importlib.util as u; print(*u.find_spec('nccl').submodule_search_locations, sep='\\n')";
    let found = Command::new("python3").args(["-c", locate]).output().ok()?;
    let lacking = |folder: PathBuf| {
        let files = internal::list(&folder).ok()?;
        let code: String =
            files.iter().filter_map(|name| fs::read_to_string(folder.join(name)).ok()).collect();
        let mut called = code.split("extern(name=\"").skip(1).filter_map(|rest| rest.split('"').next());
        called.find(|name| memchr::memmem::find(&has, name.as_bytes()).is_none()).map(str::to_owned)
    };
    String::from_utf8_lossy(&found.stdout)
        .lines()
        .find_map(|top| lacking(Path::new(top).join("core/device/cute")))
}

impl Changes {
    fn add_toolkit(&mut self, toolkit: &Toolkit) -> Result<()> {
        let home = for_search_path(&toolkit.home)?;
        // The user's own value stays, unless it names this toolkit in a layout that other tools cannot use.
        let is_the_same = |given: PathBuf| given.canonicalize().ok() == toolkit.root.canonicalize().ok();
        for name in ["CUDA_HOME", "CUDA_PATH", "CUDA_LIBRARY_PATH"] {
            if variable(name).is_none_or(|given| toolkit.home != toolkit.root && is_the_same(given)) {
                self.set.push((name, home.clone()));
            }
        }
        if let Some((_, path)) = self.prepend.iter_mut().find(|(name, _)| *name == "PATH") {
            *path += &format!(":{home}/bin");
        }
        // These come last, so that a framework's own CUDA still wins.
        self.append.push(("LD_LIBRARY_PATH", for_search_path(&toolkit.runtime)?));
        self.append.push(("LIBRARY_PATH", format!("{home}/lib64")));
        // nccl.h includes CUDA's headers. Naming the compiler's own folder again would break #include_next.
        if toolkit.home.join("include").canonicalize().is_ok_and(|real| real != Path::new("/usr/include")) {
            self.append.extend(
                ["C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"].map(|name| (name, format!("{home}/include"))),
            );
        }
        Ok(())
    }

    /// No `:` is left at either end, as that would mean the current folder.
    fn commands(&self) -> String {
        let quote = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
        let set = self.set.iter().map(|(name, value)| format!("export {name}={}", quote(value)));
        let prepend = self
            .prepend
            .iter()
            .map(|(name, value)| format!("export {name}={}\"${{{name}:+:${name}}}\"", quote(value)));
        let append = self
            .append
            .iter()
            .map(|(name, value)| format!("export {name}=\"${{{name}:+${name}:}}\"{}", quote(value)));
        set.chain(prepend).chain(append).collect::<Vec<_>>().join("\n")
    }

    fn json(&self) -> Value {
        let [set, prepend, append] = [&self.set, &self.prepend, &self.append].map(|pairs| {
            pairs.iter().map(|(name, value)| (name.to_string(), json!(value))).collect::<Map<_, _>>()
        });
        json!({ "format": 1, "set": set, "prepend": prepend, "append": append })
    }
}

pub fn run(prefix: &Path, output: &Output) -> Result<()> {
    let (manifest, root) = (Manifest::read(prefix)?, for_search_path(prefix)?);
    if manifest.plan.windows.is_some() {
        let cause = format!("{} is for Windows, and these variables are for Linux", prefix.display());
        return Err(Error::new(cause, "put its `bin` on PATH there, or in WINEPATH for Wine"));
    }
    let below = |places: Places| places.iter().map(|(name, path)| (*name, format!("{root}{path}")));
    let set = below(LIBRARY_SETTINGS).filter(|_| !manifest.plan.no_library).chain(below(HEADER_SETTINGS));
    let mut changes =
        Changes { set: set.collect(), prepend: below(SEARCH_PATHS).collect(), append: Vec::new() };
    if let Some(function) = lacks_for_nccl4py(prefix).filter(|_| !manifest.plan.no_library) {
        changes.set.retain(|(name, _)| *name != "NCCL_HOME");
        output.warn(format!(
            "NCCL_HOME is left unset: your nccl4py would take this bitcode, which lacks {function}. \
             Give it to a Makefile as `make NCCL_HOME=\"$NCCL_ROOT\"`"
        ));
    }
    match toolkit(&manifest) {
        Ok(toolkit) => {
            let built_with = &manifest.plan.cuda_version;
            if !built_with.starts_with(&format!("{}.", toolkit.major)) {
                output.warn(format!(
                    "the prefix was built with CUDA {built_with}, and the toolkit is CUDA {}",
                    toolkit.major
                ));
            }
            changes.add_toolkit(&toolkit)?;
        }
        // A machine that only runs programs has no toolkit.
        Err(error) => output.status("Skipping", format!("CUDA_HOME, since {}", error.problem())),
    }
    output.result(changes.json(), changes.commands())
}
