//! Setters and variables, read once into plain data. Nothing above this layer reads the environment.

mod compilers;
mod environment;
mod given;
mod reader;
mod source;
pub(crate) mod table;
#[cfg(test)]
mod tests;
mod tools;
pub(crate) mod values;

use std::ffi::OsStr;

pub(crate) use given::{Carried, Given};
use reader::Reader;
pub(crate) use reader::{Named, Variables};
pub use source::KEPT_BY_CARGO_VENDOR;
pub(crate) use source::{Origin, SourceSettings};

use crate::model::{ArchList, BuildSystem, Dialect, Flags, Kernels, Location, Target};
use crate::prelude::*;

const CACHE_SIZE: u64 = 5 << 30;

/// Variables that would set an option under plain make, and that little else uses.
const TELLING_OPTIONS: &str =
    "RDMA_CORE MLX5DV NET_PROFILER MAX_EXT_NET_PLUGINS PROFAPI CUDARTLIB BITCODE_LIB_ARCH ASAN UBSAN";

#[derive(Clone)]
pub(crate) struct NamedArchs {
    pub origin: &'static str,
    pub list: ArchList,
    /// Variables of lower rank that ask for something else.
    pub overruled: Vec<&'static str>,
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
    /// The user's alone, and the variables that they came from.
    pub flags: Flags,
    pub flag_variables: Vec<String>,
    pub source: SourceSettings,
    pub tools: tools::ToolSettings,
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
    /// Each wrong setting, under the subject that `doctor` reports it by.
    pub problems: Vec<(&'static str, Error)>,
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
        let means_unset = |text: &String| dialect == Dialect::CMake && values::switch(text) == Ok(false);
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
        let (error, ours) = (error.within(origin), table::ARCHS.variable);
        if origin == ours { error } else { error.or(format!("set {ours}, which wins over {origin}")) }
    }
}

/// Cargo sets these for a build script, and not for the programs that it runs or tests.
pub(crate) fn is_build_script(variables: &Variables) -> bool {
    ["OUT_DIR", "TARGET", "HOST", "NUM_JOBS"].iter().all(|name| variables.contains_key(OsStr::new(name)))
}

impl Settings {
    pub fn read(given: &Given, variables: &Variables, in_build_script: bool) -> Self {
        let (watched, problems) = Default::default();
        let reader = &mut Reader { variables, given, in_build_script, watched, problems };
        let source = source::read(reader);
        let triple = given.target.as_deref().or(reader.cargo_variable("TARGET"));
        let target = reader.checked("target", Target::resolve(triple).map(Some)).unwrap_or_else(Target::host);

        let xdg = reader.watch("XDG_CACHE_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
        let user_cache_dir = xdg.or_else(|| Some(Path::new(reader.unwatched("HOME")?).join(".cache")));
        let user_cache_dir = user_cache_dir.map(|dir| dir.join("nccl-src"));
        let cache_is_off = reader.text(table::CACHE).is_some_and(|word| word.eq_ignore_ascii_case("off"));

        // Setters add to the variable's options, and win for a name that both have.
        let mut options = given.carried.options.clone();
        options.extend(reader.parsed("options", table::OPTIONS, values::options).unwrap_or_default());
        let by_setters = given.options.iter().map(|text| values::options(text));
        options.extend(by_setters.flat_map(|parsed| reader.checked("options", parsed)));
        let is_stray = |name: &&str| reader.watch(name).is_some() && !options.contains_key(*name);
        let stray_options = TELLING_OPTIONS.split(' ').filter(is_stray).map(str::to_owned).collect();

        let (flags, flag_variables) = compilers::user_flags(reader, &target);
        let tools = tools::read(reader, &target, user_cache_dir.as_deref());
        let is_hidden =
            |name: &&_| !tools.environment.visible.contains_key(*name) && !variables[*name].is_empty();
        let hidden_variables = variables.keys().filter(is_hidden).map(|name| name.to_text()).collect();

        let limit = |setting| reader.parsed("options", setting, values::positive).map(|limit| limit as usize);
        let limit = [table::MAX_JOBS, table::CMAKE_JOBS].into_iter().filter_map(limit).min();
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        let usual = reader.cargo_variable("NUM_JOBS").unwrap_or("").parse().unwrap_or_else(|_| cores());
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
            extras: values::extras(&join(reader.text(table::EXTRAS).iter().chain(&given.extras), " ")),
            label: reader.parsed("options", table::LABEL, values::label),
            flags,
            flag_variables,
            source,
            tools,
            target,
            prebuilt: reader.location("prebuilt", table::PREBUILT),
            headers_only: reader.flag("options", table::HEADERS_ONLY)
                || in_build_script && reader.os(table::DOCS_RS).is_some(),
            cache_dir: if cache_is_off { None } else { reader.path(table::CACHE).or(user_cache_dir.clone()) },
            user_cache_dir,
            cache_size: reader.parsed("options", table::CACHE_SIZE, values::parse_size).unwrap_or(CACHE_SIZE),
            jobs: given.jobs.unwrap_or(usual.min(limit.unwrap_or(usual))).max(1),
            most_jobs: given.jobs.or(limit),
            has_jobserver: reader.cargo_variable("CARGO_MAKEFLAGS").is_some(),
            compile_commands: given.compile_commands.as_deref().map(|path| reader.absolute(path)),
            out_dir: reader.cargo_variable("OUT_DIR").map(PathBuf::from),
            dev_defaults: in_build_script && reader.flag("options", table::DEV_DEFAULTS),
            watched: std::mem::take(&mut reader.watched),
            problems: std::mem::take(&mut reader.problems),
        }
    }

    /// What was asked for, with the needs of crates joined to it. `None` if nothing was.
    pub fn selection(&self) -> Result<Option<Kernels>> {
        let Some(selected) = &self.kernels else { return Ok(None) };
        let joined = selected.clone().joined(&self.needs);
        bail_if!(joined.is_empty() && selected.declared,
            "the kernel selection is `declared`, but no crate declares a need";
            fix: "turn on features of nccl-sys such as `all-reduce-sum` and `f32`, or name the calls in \
             NCCL_SRC_KERNELS");
        bail_if!(joined.is_empty(), "the kernel selection selects nothing"; fix: "add a call to it");
        Ok(Some(joined))
    }
}
