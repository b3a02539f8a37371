//! The flags that a plan adds to NCCL's build files, and the hashes of all else that its compilers see.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use crate::{
    event::Event,
    files, hash,
    model::{
        recipe::{BuildSystem, Flags, Recipe},
        tested::TestedRelease,
    },
    platform::linker,
    settings::Context,
    tools::{caches::CompilerCaches, cuda::Toolkit, host::HostCompiler},
};

/// Entries of a recipe's environment with this prefix cannot reach device code.
pub(crate) const HOST_ONLY: &str = "host ";

fn words(parts: &[(bool, &str)]) -> Vec<String> {
    let chosen = parts.iter().filter(|(on, _)| *on);
    chosen.flat_map(|(_, flags)| flags.split_whitespace()).map(str::to_owned).collect()
}

pub(crate) fn is_gcc(recipe: &Recipe) -> bool {
    recipe.host_compiler.starts_with("g++")
}

/// `recipe` needs its version, build system, options, compiler and switches.
pub(crate) fn of(context: &Context, recipe: &Recipe, cxx: &HostCompiler, caches: &CompilerCaches) -> Flags {
    let (user, is_cmake) = (&context.settings.flags, recipe.build_system == BuildSystem::CMake);
    let is_ours = !recipe.stock;
    let keeps_rpath = user.link.iter().chain(&user.cxx).any(|flag| linker::is_rpath(flag));
    let (mut option_cxx, mut option_link) = (String::new(), String::new());
    // The Makefile adds an option's flags by itself. A port lacks some, and has others wrong.
    for (name, value) in recipe.options.iter().filter(|_| is_cmake) {
        let option = &TestedRelease::nearest(&recipe.version).options[name];
        option_cxx += &format!(" {}", option.cxx.replace("{}", value));
        option_link += &format!(" {}", option.link);
    }
    // The rpath that such a compiler adds ties a library to this machine, so we remove it.
    let loses_its_runtimes = cxx.has_own_libstdcxx && !keeps_rpath && recipe.windows.is_none();
    Flags {
        cxx: words(&[(recipe.debug_info, "-g"), (true, &option_cxx)]),
        nvcc: words(&[
            // g++ would resolve our link to a toolkit with an awkward path, which nvcc then garbles.
            (is_ours && is_gcc(recipe), "-Xcompiler=-fno-canonical-system-headers"),
            // Temporary files' names reach the object. sccache fixes them its own way, and fails with this.
            (is_ours && !caches.nvcc_goes_through_sccache(), "--objdir-as-tempdir"),
            (is_ours, "-Wno-deprecated-gpu-targets"),
            (recipe.fast_compile, "-Ofc=max"),
            (recipe.debug_info, "-g -lineinfo"),
        ]),
        link: words(&[
            (true, &option_link),
            // An old system's own C++ library lacks what a new compiler's headers call.
            (recipe.portable || loses_its_runtimes, linker::STATIC_RUNTIMES),
            (recipe.portable, linker::HIDE_ARCHIVES),
            (!recipe.portable && loses_its_runtimes, linker::HIDE_RUNTIMES),
        ]),
        // nvcc's profile adds -L flags for the toolkit, which nvlink records in the GPU image.
        // NCCL launches nothing from the device, so it needs no device runtime.
        device_link: words(&[(is_ours, "--dont-use-profile --cudadevrt=none -Wno-deprecated-gpu-targets")]),
        user_cxx: user.cxx.clone(),
        user_link: user.link.clone(),
        user_nvcc_prepend: user.nvcc_prepend.clone(),
        user_nvcc_append: user.nvcc_append.clone(),
    }
}

/// Without the flags of nvcc that only say how it works, or what it prints.
pub(crate) fn that_shape_code(flags: &[String]) -> Vec<&str> {
    const IDLE: &str = "v verbose w disable-warnings Wno-deprecated-gpu-targets allow-unsupported-compiler";
    let (mut flags, mut kept) = (flags.iter().map(String::as_str), Vec::new());
    while let Some(flag) = flags.next() {
        let is_count = |rest: &str| rest.trim_start_matches('=').parse::<u32>().is_ok();
        let is_idle = match flag.strip_prefix("--threads").or(flag.strip_prefix("-t")) {
            Some("") => flags.next().is_some(),
            Some(rest) => is_count(rest),
            None => IDLE.split(' ').any(|idle| flag.starts_with('-') && flag.trim_start_matches('-') == idle),
        };
        kept.extend((!is_idle).then_some(flag));
        // What follows such an option is another tool's.
        kept.extend((flag.starts_with("-X") || flag.ends_with("-options")).then(|| flags.next()).flatten());
    }
    kept
}

pub(crate) fn has_debug_info(recipe: &Recipe) -> bool {
    let flags = &recipe.flags;
    let users = [&flags.user_cxx, &flags.user_nvcc_prepend, &flags.user_nvcc_append].into_iter().flatten();
    let asks_for_it = |flag: &String| {
        let is_level = |rest: &str| {
            ["", "1", "2", "3"].contains(&rest) || rest.starts_with("gdb") || rest.starts_with("dwarf")
        };
        flag.strip_prefix("-g").is_some_and(is_level) || ["-G", "-lineinfo"].contains(&flag.as_str())
    };
    recipe.debug_info
        || recipe.stock
        || recipe.options.contains_key("DEBUG")
        || users.into_iter().any(asks_for_it)
}

/// A hash of the files that flags name, such as a linker script, and of the names in the folders that they
/// add to a search path, where a new header or library could hide the one that was used.
fn named_by(context: &Context, flags: &[&String]) -> Option<String> {
    let is_searched = |name: &String| {
        let is_header = [".h", ".hpp", ".cuh"].iter().any(|end| name.ends_with(end));
        // Our own output may be installed there.
        (is_header || name.starts_with("lib") && name.contains('.')) && !name.contains("nccl")
    };
    let parts = flags.iter().flat_map(|flag| flag.split([',', '=']));
    let paths = parts.filter_map(|part| Some(PathBuf::from(&part[part.find('/')?..])));
    let describe = |path: PathBuf| {
        if path.is_file() {
            context.report.emit(Event::PathRead(&path));
            return hash::sha256(&fs::read(&path).unwrap_or_default());
        }
        let inside = if path.starts_with("/usr") { Vec::new() } else { files::children(&path) };
        inside.iter().map(|path| files::name_of(path)).filter(is_searched).collect()
    };
    let described: String = paths.map(describe).collect();
    (!described.is_empty()).then(|| hash::sha256(described.as_bytes()))
}

fn script_sha256(program: &Path) -> Option<String> {
    const LARGEST_SCRIPT: u64 = 1 << 18;
    let bytes = files::read_at_most(program, LARGEST_SCRIPT).ok()?;
    bytes.starts_with(b"#!").then(|| hash::sha256(&bytes))
}

/// `recipe` has its flags. `fork` is the folder that debug info will name.
pub(super) fn environment(
    context: &Context,
    recipe: &Recipe,
    toolkit: &Toolkit,
    cxx: &HostCompiler,
    fork: Option<&Path>,
) -> BTreeMap<String, String> {
    let user = &context.settings.flags;
    let fork = fork.filter(|_| has_debug_info(recipe));
    let host = |what: &str| format!("{HOST_ONLY}{what}");
    let digests = [
        ("script of the C++ compiler".into(), script_sha256(&cxx.path)),
        ("script of nvcc".into(), script_sha256(&toolkit.nvcc)),
        ("files of nvcc's flags".into(), named_by(context, &user.nvcc().collect::<Vec<_>>())),
        (host("files of flags"), named_by(context, &user.cxx.iter().chain(&user.link).collect::<Vec<_>>())),
        (host("macros"), Some(cxx.macros_sha256.clone())),
        (host("source folder"), fork.map(|folder| hash::sha256(folder.as_os_str().as_encoded_bytes()))),
    ];
    let digests = digests.into_iter().filter_map(|(name, digest)| Some((name, digest?)));
    let added = cxx
        .additions
        .iter()
        .map(|(what, digest)| (format!("{what} from nvcc's C++ compiler"), digest.clone()));
    context.settings.tools.environment.keyed.clone().into_iter().chain(digests).chain(added).collect()
}
