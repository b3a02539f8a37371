//! The flags that a request adds to NCCL's build files, and the hashes of all else that its compilers see.

use std::fs;

use crate::model::{BuildSystem, Flags, HOST_ONLY, Recipe, TestedRelease};
use crate::source::Source;
use crate::tools::{HostCompiler, Launchers, Llvm, Toolkit};
use crate::{context::Context, files, hash, model::endings::is_header, platform::linker, prelude::*};

pub(crate) struct Tools {
    pub toolkit: Toolkit,
    /// nvcc uses it too.
    pub cxx: HostCompiler,
    /// It takes the place of `cxx` for host code.
    pub mingw: Option<HostCompiler>,
    pub llvm: Option<Llvm>,
    pub launchers: Launchers,
}

fn words(parts: &[(bool, &str)]) -> Vec<String> {
    parts.iter().filter(|(on, _)| *on).flat_map(|(_, flags)| flags.words()).collect()
}

fn flags(context: &Context, recipe: &Recipe, Tools { cxx, mingw, launchers, .. }: &Tools) -> Flags {
    let (given, is_cmake) = (&context.settings.flags, recipe.build_system == BuildSystem::CMake);
    let is_ours = !recipe.stock;
    let keeps_rpath = given.user_link.iter().chain(&given.user_cxx).any(|flag| linker::is_rpath(flag));
    let (mut option_cxx, mut option_link) = (String::new(), String::new());
    // The Makefile adds an option's flags by itself. A port lacks some, and has others wrong.
    for (name, value) in recipe.options.iter().filter(|_| is_cmake) {
        let option = &TestedRelease::nearest(&recipe.version).options[name];
        option_cxx += &format!(" {}", option.cxx.replace("{}", value));
        option_link += &format!(" {}", option.link);
    }
    // The rpath that such a compiler adds ties a library to this machine, so we remove it.
    let loses_its_runtimes = cxx.has_own_libstdcxx && !keeps_rpath && mingw.is_none();
    Flags {
        cxx: words(&[(recipe.debug_info, "-g"), (true, &option_cxx)]),
        nvcc: words(&[
            // g++ would resolve our link to a toolkit with an awkward path, which nvcc then garbles.
            (is_ours && recipe.is_gcc(), "-Xcompiler=-fno-canonical-system-headers"),
            // Temporary files' names reach the object. sccache fixes them its own way, and fails with this.
            (is_ours && !launchers.nvcc_goes_through_sccache(), "--objdir-as-tempdir"),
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
        ..given.clone()
    }
}

/// A hash of the files that flags name, such as a linker script, and of the names in the folders that they
/// add to a search path, where a new header or library could hide the one that was used.
fn named_by<'a>(context: &Context, flags: impl Iterator<Item = &'a String>) -> Option<String> {
    // Our own output may be installed there.
    let is_library = |name: &str| name.starts_with("lib") && name.contains('.');
    let is_searched = |name: &String| (is_header(name) || is_library(name)) && !name.contains("nccl");
    let parts = flags.flat_map(|flag| flag.split([',', '=']));
    let paths = parts.filter_map(|part| Some(Path::new(&part[part.find('/')?..])));
    let describe = |path: &Path| {
        if path.is_file() {
            context.watch(path);
            return hash::sha256(fs::read(path).unwrap_or_default());
        }
        let inside = if path.starts_with("/usr") { Vec::new() } else { files::children(path) };
        inside.iter().map(files::name_of).filter(is_searched).collect()
    };
    Some(String::from_iter(paths.map(describe))).filter(|described| !described.is_empty()).map(hash::sha256)
}

/// Each by what it is the hash of.
type Digests = BTreeMap<String, String>;

fn script_sha256(program: &Path) -> Option<String> {
    const LARGEST_SCRIPT: u64 = 1 << 18;
    let bytes = files::read_at_most(program, LARGEST_SCRIPT).ok()?;
    bytes.starts_with(b"#!").then(|| hash::sha256(&bytes))
}

fn environment(context: &Context, recipe: &Recipe, tools: &Tools, source: &Source) -> Digests {
    let (given, Tools { toolkit, cxx, launchers, mingw, .. }) = (&context.settings.flags, tools);
    let fork = source.folder.as_ref().filter(|_| recipe.has_debug_info());
    // A launcher rules out some passes, and so changes the bytes.
    let launched = [launchers.cxx.is_some(), launchers.nvcc.is_some(), launchers.is_sccache];
    let host = |what: &str| format!("{HOST_ONLY}{what}");
    let digests = [
        ("script of the C++ compiler".into(), script_sha256(&cxx.path)),
        ("script of nvcc".into(), script_sha256(&toolkit.nvcc)),
        ("files of nvcc's flags".into(), named_by(context, given.user_nvcc())),
        (host("files of flags"), named_by(context, given.user_cxx.iter().chain(&given.user_link))),
        (host("macros"), Some(cxx.macros_sha256.clone())),
        (host("MinGW"), mingw.as_ref().map(|mingw| hash::of_debug((&recipe.windows, &mingw.macros_sha256)))),
        (host("launcher"), launched.contains(&true).then(|| format!("{launched:?}"))),
        (host("source folder"), fork.map(|folder| hash::sha256(folder.as_os_str().as_encoded_bytes()))),
    ];
    let mut all = context.settings.tools.environment.keyed.clone();
    all.extend(digests.into_iter().filter_map(|(name, digest)| Some((name, digest?))));
    for (what, digest) in &cxx.additions {
        all.insert(format!("{what} from nvcc's C++ compiler"), digest.clone());
    }
    let neighbours = source.neighbours.iter().map(|path| hash::sha256(path.as_os_str().as_encoded_bytes()));
    all.extend(neighbours.map(|digest| (format!("next to the source {digest:.8}"), String::new())));
    all
}

/// The recipe with all that depends on its build system.
pub(super) fn completed(context: &Context, recipe: Recipe, tools: &Tools, source: &Source) -> Recipe {
    let recipe = Recipe { flags: flags(context, &recipe, tools), ..recipe };
    Recipe { environment: environment(context, &recipe, tools, source), ..recipe }
}
