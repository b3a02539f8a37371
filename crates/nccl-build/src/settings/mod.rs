//! Setters and variables, read once into plain data. Nothing above this layer reads the environment.

mod compilers;
mod environment;
mod reader;
mod source;
pub(crate) mod table;
#[cfg(test)]
mod tests;
pub(crate) mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub(crate) use compilers::UserFlags;
use environment::ToolEnvironment;
pub(crate) use reader::{Named, Variables};
use reader::{Problem, Reader};
pub use source::KEPT_BY_CARGO_VENDOR;
pub(crate) use source::{Origin, SourceSettings};

use crate::error::{Error, ErrorKind, Result};
use crate::event::{Event, Events};
use crate::model::{ArchList, BuildSystem, Dialect, Kernels, Location, PatchRecord, Target};

const DEFAULT_CACHE_SIZE: u64 = 5 << 30;

/// Variables that would set an option under plain make, and that little else uses.
const TELLING_OPTIONS: &str =
    "RDMA_CORE MLX5DV NET_PROFILER MAX_EXT_NET_PLUGINS PROFAPI CUDARTLIB BITCODE_LIB_ARCH ASAN UBSAN";

/// What the setters of `Build` have said.
#[derive(Clone, Debug, Default)]
pub(crate) struct Given {
    /// By the name of the variable that each wins over.
    pub values: BTreeMap<&'static str, OsString>,
    pub kernels: Option<Kernels>,
    pub needs: Option<Kernels>,
    pub static_library: bool,
    pub bitcode: bool,
    pub no_library: bool,
    pub extras: Vec<String>,
    pub target: Option<String>,
    pub options: Vec<String>,
    pub patches: Vec<PathBuf>,
    pub picks: Vec<String>,
    pub flags: UserFlags,
    pub vendor_dir: Option<PathBuf>,
    pub compile_commands: Option<PathBuf>,
    pub jobs: Option<usize>,
    pub carried: Carried,
}

/// What a build keeps of the library that it takes the place of. The user's own is added to it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Carried {
    pub picks: Vec<String>,
    pub patches: Vec<PatchRecord>,
    pub options: BTreeMap<String, String>,
    pub cuda: Option<(u32, u32)>,
}

#[derive(Clone)]
pub(crate) struct NamedArchs {
    pub origin: &'static str,
    pub list: ArchList,
    /// Variables of lower rank that ask for something else.
    pub overruled: Vec<&'static str>,
}

pub(crate) struct ToolSettings {
    pub search_path: Vec<PathBuf>,
    /// `LD_LIBRARY_PATH`.
    pub loader_path: Vec<PathBuf>,
    pub nvcc: Option<Named>,
    pub toolchain: Option<String>,
    pub cuda_home: Option<Named>,
    pub conda_prefix: Option<PathBuf>,
    pub virtual_env: Option<PathBuf>,
    pub cuda_inc: Option<PathBuf>,
    pub cuda_lib: Option<PathBuf>,
    pub cudart_dir: Option<PathBuf>,
    pub windows_cudart_dir: Option<PathBuf>,
    /// For Linux. In a build for Windows, only nvcc uses it.
    pub cxx: Option<Named>,
    pub mingw: Option<Named>,
    /// The compiler that was named for nvcc alone.
    pub nvccs_cxx: Option<Named>,
    /// The `ccache` of `CXX="ccache g++"`.
    pub cxx_wrapper: Option<Named>,
    pub clang: Option<Named>,
    pub cmake: Option<Named>,
    pub generator: Option<String>,
    pub launcher: Option<Named>,
    pub toolchains_dir: Option<PathBuf>,
    pub temporary_dir: Option<PathBuf>,
    pub environment: ToolEnvironment,
}

pub(crate) struct Settings {
    pub target: Target,
    pub archs: Option<NamedArchs>,
    /// `None` when the user made no selection. The needs are not in it yet.
    pub kernels: Option<Kernels>,
    pub needs: Kernels,
    pub donor: Option<PathBuf>,
    /// Where the library is that this build takes the place of.
    pub replaces: Option<PathBuf>,
    pub carried: Carried,
    /// `None` for `auto`.
    pub build_system: Option<BuildSystem>,
    pub options: BTreeMap<String, String>,
    /// Options that are set as bare variables, and so have no effect.
    pub stray_options: Vec<String>,
    /// One for each variable that is named like ours, and is none of them.
    pub warnings: Vec<String>,
    /// The names of the variables that are set, and that tools do not see.
    pub hidden_variables: BTreeSet<String>,
    pub stock: bool,
    pub fast_compile: bool,
    pub debug_info: bool,
    pub portable: bool,
    pub static_library: bool,
    pub bitcode: bool,
    pub ltoir: bool,
    pub no_library: bool,
    pub extras: Vec<String>,
    pub label: Option<String>,
    pub flags: UserFlags,
    pub source: SourceSettings,
    pub tools: ToolSettings,
    pub prebuilt: Option<Location>,
    pub headers_only: bool,
    /// `None` when the cache is off, or there is no home folder.
    pub cache_dir: Option<PathBuf>,
    /// The user's own, whatever `NCCL_SRC_CACHE` says.
    pub user_cache_dir: Option<PathBuf>,
    pub cache_size: u64,
    /// For this machine.
    pub jobs: usize,
    /// The user's own limit, which holds for a cluster too.
    pub most_jobs: Option<usize>,
    pub has_jobserver: bool,
    pub compile_commands: Option<PathBuf>,
    /// Cargo's folder for a build script's output.
    pub out_dir: Option<PathBuf>,
    /// Set by this repository's Cargo configuration, to keep an editor's builds short.
    pub dev_defaults: bool,
    pub watched: BTreeSet<String>,
    pub problems: Vec<Problem>,
}

/// What every step of a build is handed.
pub(crate) struct Context {
    pub settings: Settings,
    pub events: Events,
}

impl Context {
    pub fn new(settings: Settings, events: Events) -> Self {
        settings.watched.iter().for_each(|name| events.emit(Event::VariableRead(name)));
        settings.warnings.iter().for_each(|warning| events.warn(warning));
        Self { settings, events: events.noting_once() }
    }

    /// An error of the donor names the setting that gave it.
    pub fn blame(&self, error: Error) -> Error {
        let is_replaced = self.settings.replaces.is_some() && self.settings.replaces == self.settings.donor;
        if is_replaced { error.renaming(table::KERNELS_FROM.variable, table::FOR.variable) } else { error }
    }

    /// Fails on the first wrong setting whose subject matters to the caller.
    pub fn check(&self, matters: impl Fn(&str) -> bool) -> Result<()> {
        let problem = self.settings.problems.iter().find(|problem| matters(problem.subject));
        problem.map_or(Ok(()), |problem| Err(problem.error.clone().of_kind(ErrorKind::Setting)))
    }
}

/// The variables in which other tools take architectures, by rank.
pub(crate) const OTHERS_ARCHS: [(&table::Setting, Dialect); 4] = [
    (table::CMAKE_ARCHS, Dialect::CMake),
    (table::CANDLE_ARCHS, Dialect::Ours),
    (table::TORCH_ARCHS, Dialect::Torch),
    (table::GENCODE, Dialect::Nvcc),
];

fn read_archs(reader: &mut Reader<'_>) -> Option<NamedArchs> {
    // A donor says more of the GPUs to serve than a variable that was set for other software.
    let others = if reader.os(table::KERNELS_FROM).is_some() { &[][..] } else { &OTHERS_ARCHS };
    let mut set = Vec::new();
    for &(setting, dialect) in [(table::ARCHS, Dialect::Ours)].iter().chain(others) {
        let means_unset = |text: &String| dialect == Dialect::CMake && reader::on_or_off(text) == Some(false);
        let Some(text) = reader.text(setting).filter(|text| !means_unset(text)) else { continue };
        set.push((setting.variable, ArchList::parse(&text, dialect)));
        // Ours is meant to overrule the others.
        if setting.variable == table::ARCHS.variable {
            break;
        }
    }
    let (origin, list) = set.first()?.clone();
    let overruled = set.iter().filter(|(_, other)| *other != list).map(|(name, _)| *name).collect();
    let named = list.map(|list| Some(NamedArchs { origin, list, overruled }));
    reader.checked("architectures", named.map_err(|error| NamedArchs::blame(origin, error)))
}

impl NamedArchs {
    /// Another tool's variable may be right for that tool, so ours is named too.
    pub fn blame(origin: &str, error: Error) -> Error {
        let error = error.within(origin);
        if origin == table::ARCHS.variable {
            error
        } else {
            error.or(format!("set NCCL_SRC_ARCHS, which wins over {origin}"))
        }
    }
}

fn read_tools(reader: &mut Reader<'_>, target: &Target, user_cache_dir: Option<&Path>) -> ToolSettings {
    let (cxx, cxx_wrapper) = compilers::compiler(reader, target);
    let named = (cxx, reader.path(table::CUDART_DIR));
    let ((cxx, cudart_dir), (mingw, windows_cudart_dir)) =
        if target.is_windows() { ((None, None), named) } else { (named, (None, None)) };
    let nvccs_cxx = compilers::nvccs_compiler(reader, target);
    let cxx = cxx.or(nvccs_cxx.clone());
    let cuda_home = [table::CUDA_HOME, table::CUDA_PATH, table::CUDA_ROOT, table::CMAKE_CUDA_ROOT]
        .into_iter()
        .find_map(|setting| Some(Named { value: reader.path(setting)?, variable: setting.variable.into() }));
    let search_path = std::env::split_paths(reader.unwatched("PATH").unwrap_or_default());
    ToolSettings {
        search_path: search_path.filter(|dir| dir.is_absolute()).collect(),
        loader_path: std::env::split_paths(reader.unwatched("LD_LIBRARY_PATH").unwrap_or_default()).collect(),
        nvcc: reader.program(table::NVCC).or_else(|| reader.program(table::CUDACXX)),
        toolchain: reader.text(table::TOOLCHAIN),
        cuda_home,
        conda_prefix: reader.unwatched("CONDA_PREFIX").map(PathBuf::from),
        virtual_env: reader.unwatched("VIRTUAL_ENV").map(PathBuf::from),
        cuda_inc: reader.path(table::CUDA_INC),
        cuda_lib: reader.path(table::CUDA_LIB),
        cudart_dir,
        windows_cudart_dir,
        cxx,
        mingw,
        nvccs_cxx,
        cxx_wrapper,
        clang: reader.program(table::CLANG),
        cmake: reader.program(table::CMAKE),
        generator: reader.text(table::GENERATOR),
        launcher: reader.program(table::LAUNCHER).or_else(|| reader.program(table::CMAKE_CUDA_LAUNCHER)),
        toolchains_dir: reader
            .path(table::TOOLCHAINS_DIR)
            .or(user_cache_dir.map(|dir| dir.join("toolchains"))),
        temporary_dir: reader.unwatched("TMPDIR").map(PathBuf::from),
        environment: environment::read(reader),
    }
}

fn read_flags(reader: &mut Reader<'_>, given: &UserFlags, target: &Target) -> UserFlags {
    let mut flags = compilers::user_flags(reader, target);
    for (list, added, setting) in [
        (&mut flags.cxx, &given.cxx, table::CXXFLAGS),
        (&mut flags.link, &given.link, table::LDFLAGS),
        (&mut flags.nvcc_append, &given.nvcc_append, table::NVCC_APPEND_FLAGS),
    ] {
        list.extend(compilers::with_absolute_paths(added.clone(), |path| reader.absolute(path)));
        flags.variables.extend((!added.is_empty()).then(|| format!("Build::{}", setting.setter)));
    }
    flags
}

/// Those for this machine, and the user's own limit.
fn read_jobs(reader: &mut Reader<'_>, given: Option<usize>) -> (usize, Option<usize>) {
    let limits =
        [table::MAX_JOBS, table::CMAKE_JOBS].map(|limit| reader.parsed("options", limit, values::positive));
    let cores = || std::thread::available_parallelism().map_or(1, usize::from);
    let usual = reader.cargo_variable("NUM_JOBS").and_then(|jobs| jobs.parse().ok()).unwrap_or_else(cores);
    let limit = limits.into_iter().flatten().min().map(|limit| limit as usize);
    (given.unwrap_or(usual.min(limit.unwrap_or(usual))).max(1), given.or(limit))
}

/// Cargo sets these for a build script, and not for the programs that it runs or tests.
pub(crate) fn is_build_script(variables: &Variables) -> bool {
    ["OUT_DIR", "TARGET", "HOST", "NUM_JOBS"]
        .iter()
        .all(|name| variables.contains_key(std::ffi::OsStr::new(name)))
}

impl Settings {
    pub fn read(given: &Given, variables: &Variables, in_build_script: bool) -> Self {
        let (watched, problems) = Default::default();
        let reader = &mut Reader { variables, given: &given.values, in_build_script, watched, problems };

        let source = source::read(
            reader,
            &given.patches,
            [&given.carried.picks, &given.picks],
            given.vendor_dir.clone(),
        );
        let triple = given.target.as_deref().or(reader.cargo_variable("TARGET"));
        let target = reader.checked("target", Target::resolve(triple).map(Some)).unwrap_or_else(Target::host);

        let xdg = reader.watch("XDG_CACHE_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
        let user_cache_dir = xdg.or_else(|| Some(Path::new(reader.unwatched("HOME")?).join(".cache")));
        let user_cache_dir = user_cache_dir.map(|dir| dir.join("nccl-src"));
        let cache_is_off = reader.text(table::CACHE).is_some_and(|word| word.eq_ignore_ascii_case("off"));

        // Setters add to the variable's options, and win for a name that both have.
        let mut options = given.carried.options.clone();
        options.extend(reader.parsed("options", table::OPTIONS, values::options).unwrap_or_default());
        for text in &given.options {
            options.extend(reader.checked("options", values::options(text)));
        }
        let tools = read_tools(reader, &target, user_cache_dir.as_deref());
        let hidden = variables
            .iter()
            .filter(|(name, value)| !value.is_empty() && !tools.environment.visible.contains_key(*name));
        let hidden_variables = hidden.map(|(name, _)| name.to_string_lossy().into_owned()).collect();
        let is_stray = |name: &&str| reader.watch(name).is_some() && !options.contains_key(*name);
        let stray_options = TELLING_OPTIONS.split(' ').filter(is_stray).map(str::to_owned).collect();
        let (jobs, most_jobs) = read_jobs(reader, given.jobs);

        Self {
            archs: read_archs(reader),
            kernels: given.kernels.clone().or_else(|| reader.parsed("kernels", table::KERNELS, str::parse)),
            needs: given.needs.clone().unwrap_or_else(Kernels::none),
            donor: reader.path(table::KERNELS_FROM),
            replaces: reader.path(table::FOR),
            carried: given.carried.clone(),
            build_system: reader.parsed("options", table::BUILD_SYSTEM, values::build_system).flatten(),
            options,
            stray_options,
            warnings: reader.misspelt(&hidden_variables),
            hidden_variables,
            stock: reader.flag("options", table::STOCK),
            fast_compile: reader.flag("options", table::FAST_COMPILE),
            debug_info: reader.flag("options", table::DEBUG_INFO),
            portable: reader.flag("options", table::PORTABLE),
            static_library: given.static_library,
            bitcode: given.bitcode,
            ltoir: reader.flag("options", table::LTOIR),
            no_library: given.no_library,
            extras: values::extras(
                &[Vec::from_iter(reader.text(table::EXTRAS)), given.extras.clone()].concat(),
            ),
            label: reader.parsed("options", table::LABEL, values::label),
            flags: read_flags(reader, &given.flags, &target),
            source,
            tools,
            target,
            prebuilt: reader.location("prebuilt", table::PREBUILT),
            headers_only: reader.flag("options", table::HEADERS_ONLY)
                || in_build_script && reader.os(table::DOCS_RS).is_some(),
            cache_dir: if cache_is_off { None } else { reader.path(table::CACHE).or(user_cache_dir.clone()) },
            user_cache_dir,
            cache_size: reader
                .parsed("options", table::CACHE_SIZE, values::parse_size)
                .unwrap_or(DEFAULT_CACHE_SIZE),
            jobs,
            most_jobs,
            has_jobserver: reader.cargo_variable("CARGO_MAKEFLAGS").is_some(),
            compile_commands: given.compile_commands.as_deref().map(|path| reader.absolute(path)),
            out_dir: reader.cargo_variable("OUT_DIR").map(PathBuf::from),
            dev_defaults: in_build_script && reader.flag("options", table::DEV_DEFAULTS),
            watched: std::mem::take(&mut reader.watched),
            problems: std::mem::take(&mut reader.problems),
        }
    }

    pub fn refuse(&mut self, subject: &'static str, error: Error) {
        self.problems.insert(0, Problem { subject, error });
    }

    /// What was asked for, with the needs of crates joined to it. `None` if nothing was.
    pub fn selection(&self) -> Result<Option<Kernels>> {
        let Some(selected) = &self.kernels else { return Ok(None) };
        let joined = selected.clone().joined(&self.needs);
        match (joined.is_empty(), selected.is_declared()) {
            (false, _) => Ok(Some(joined)),
            (true, false) => Err(Error::new("the kernel selection selects nothing", "add a call to it")),
            (true, true) => Err(Error::new(
                "the kernel selection is `declared`, but no crate declares a need",
                "turn on features of nccl-sys such as `all-reduce-sum` and `f32`, or name the calls in NCCL_SRC_KERNELS",
            )),
        }
    }
}
