//! Finds what a build for Windows needs as well as Linux's tools: MinGW's g++, and CUDA's runtime for Windows.

use super::{cuda::Toolkit, host::HostCompiler, probe::Probe, search};
use crate::model::{WINDOWS, WindowsRecipe, version};
use crate::{context::Context, files, hash, platform::pe, prelude::*, store::toolchains};

/// Debian's plain name is the one with Windows' own threads.
const COMPILERS: [&str; 2] = ["x86_64-w64-mingw32-g++-posix", "x86_64-w64-mingw32-g++"];
const INSTALL: &str = "install MinGW's g++ with POSIX threads (Debian: g++-mingw-w64-x86-64-posix)";

/// The compiler, or why it will not do.
fn probe(context: &Context, path: &Path) -> OrWhy<HostCompiler> {
    let probe = Probe::new(context, path, &"-include cstdlib".words()).ok().filter(|probe| {
        ["__MINGW64__", "__x86_64__", "__clang__"].map(|name| probe.value(name)) == ["1", "1", ""]
    });
    let probe = probe.ok_or("is not MinGW's g++ for x86_64")?;
    decline_if!(!probe.ask("-v").contains("Thread model: posix"), "does not have POSIX threads");
    let [gcc, library] = ["__VERSION__", "__GLIBCXX__"].map(|name| probe.value(name));
    let runtime = probe.value("__MSVCRT_VERSION__");
    let mingw =
        ["__MINGW64_VERSION_MAJOR", "__MINGW64_VERSION_MINOR"].map(|name| probe.value(name)).join(".");
    let (linker, macros_sha256) = (probe.linker(), probe.macros_sha256());
    let identity =
        format!("g++ {gcc}; libstdc++ {library}; mingw-w64 {mingw}; C runtime {runtime}; {linker}");
    Ok(HostCompiler { path: path.into(), identity, macros_sha256, ..HostCompiler::default() })
}

pub(crate) fn find_mingw(context: &Context) -> Result<HostCompiler> {
    let named = &context.settings.tools.mingw;
    let on_path = || COMPILERS.into_iter().find_map(|name| search::which(context, name));
    let missing = || error!("no C++ compiler for {WINDOWS} is on PATH"; fix: "{INSTALL}");
    let path = search::if_named(context, named)?.or_else(on_path).ok_or_else(missing)?;
    let compiler = probe(context, &path).map_err(|why| match named {
        Some(named) => error!("{} is {}, which {why}", named.variable, path.display();
            fix: "set CXX_{} to {}, and {INSTALL}", WINDOWS.replace('-', "_"), COMPILERS[0]),
        None => error!("{} {why}", path.display(); fix: "{INSTALL}"),
    })?;
    context.watch(&path);
    context.note(format!("C++ compiler for Windows: {}", path.display()));
    compiler.with_users_flags(context)
}

/// The DLL that goes with the headers of `toolkit`.
pub(crate) fn find_runtime(context: &Context, toolkit: &Toolkit) -> Result<PathBuf> {
    let (cuda, major) = (version::dotted(&toolkit.version[..2]), toolkit.version[0]);
    let name = format!("cudart64_{major}.dll");
    let managed = search::managed(context).programs((&format!("cuda-{cuda}"), toolchains::WINDOWS_RUNTIME));
    let named = context.settings.tools.windows_cudart_dir.as_ref();
    let folders = named.map_or(managed, |named| vec![named.value.clone()]);
    let fix = format!(
        "run `cargo nccl toolchain install {cuda} --target {WINDOWS}`, or set NCCL_SRC_CUDART_DIR to the \
         folder that has {name} of CUDA {cuda}"
    );
    let Some(path) = folders.iter().map(|folder| folder.join(&name)).find(|path| path.is_file()) else {
        bail!(Tool: "CUDA's runtime for Windows, {name}, is missing"; fix: "{fix}");
    };
    let is_runtime = pe::exports(&files::read(&path)?).iter().any(|name| name == "cudaLaunchKernel");
    bail_if!(!is_runtime, Tool: "{} is damaged, or is not CUDA's runtime", path.display(); fix: "{fix}");
    context.watch(&path);
    Ok(path)
}

pub(crate) fn record((mingw, runtime): (&HostCompiler, &Path)) -> Result<WindowsRecipe> {
    let runtime_sha256 = hash::sha256(&files::read(runtime)?);
    Ok(WindowsRecipe { compiler: mingw.identity.clone(), runtime: files::name_of(runtime), runtime_sha256 })
}
