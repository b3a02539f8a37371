//! Finds what a build for Windows needs as well as Linux's tools: MinGW's g++, and CUDA's runtime for Windows.

use std::path::{Path, PathBuf};

use super::{cuda::Toolkit, host::HostCompiler, process, search};
use crate::error::{Error, Result};
use crate::model::{WINDOWS, WindowsRecipe};
use crate::{event::Event, files, hash, platform::pe, settings::Context, store::toolchains};

/// Debian's plain name is the one with Windows' own threads.
const COMPILERS: [&str; 2] = ["x86_64-w64-mingw32-g++-posix", "x86_64-w64-mingw32-g++"];
const INSTALL: &str = "install MinGW's g++ with POSIX threads (Debian: g++-mingw-w64-x86-64-posix)";

/// What tells the compiler from another, or why it will not do.
fn probe(context: &Context, path: &Path) -> Result<String, String> {
    let run = |arguments: &[&str]| {
        let printed = process::capture(process::command(context, path).args(arguments));
        printed.map(|(_, printed)| printed).map_err(|error| error.problem().to_owned())
    };
    let macros = run(&["-E", "-dM", "-x", "c++", "/dev/null", "-include", "cstdlib"])?;
    let value = |name: &str| macros.lines().find_map(|line| line.strip_prefix(&format!("#define {name} ")));
    if value("__MINGW64__").is_none() || value("__x86_64__").is_none() || value("__clang__").is_some() {
        return Err("is not MinGW's g++ for x86_64".into());
    } else if !run(&["-v"])?.contains("Thread model: posix") {
        return Err("does not have POSIX threads".into());
    }
    let [gcc, library, major, minor, runtime] = [
        "__VERSION__",
        "__GLIBCXX__",
        "__MINGW64_VERSION_MAJOR",
        "__MINGW64_VERSION_MINOR",
        "__MSVCRT_VERSION__",
    ]
    .map(|name| value(name).unwrap_or_default().trim_matches('"'));
    let linker = run(&["-Wl,--version"])?;
    let linker = linker.lines().find(|line| line.starts_with("GNU ")).unwrap_or("unknown linker");
    Ok(format!("g++ {gcc}; libstdc++ {library}; mingw-w64 {major}.{minor}; C runtime {runtime}; {linker}"))
}

pub(crate) fn find_mingw(context: &Context) -> Result<HostCompiler> {
    let named = &context.settings.tools.mingw;
    let on_path = || COMPILERS.into_iter().find_map(|name| search::which(context, name));
    let missing = || Error::new(format!("no C++ compiler for {WINDOWS} is on PATH"), INSTALL);
    let path = search::if_named(context, named)?.or_else(on_path).ok_or_else(missing)?;
    let identity = probe(context, &path).map_err(|why| match named {
        Some(named) => Error::new(
            format!("{} is {}, which {why}", named.variable, path.display()),
            format!("set CXX_{} to {}, and {INSTALL}", WINDOWS.replace('-', "_"), COMPILERS[0]),
        ),
        None => Error::new(format!("{} {why}", path.display()), INSTALL),
    })?;
    context.events.emit(Event::PathRead(&path));
    context.events.note(format!("C++ compiler for Windows: {}", path.display()));
    HostCompiler { path, identity, ..HostCompiler::default() }.with_users_flags(context)
}

/// The DLL that goes with the headers of `toolkit`.
pub(crate) fn find_runtime(context: &Context, toolkit: &Toolkit) -> Result<PathBuf> {
    let (major, minor) = toolkit.release();
    let name = format!("cudart64_{major}.dll");
    let managed = || {
        let folders = search::managed(context).of_kind(&format!("cuda-{major}.{minor}"));
        folders.into_iter().map(|folder| folder.join(toolchains::WINDOWS_RUNTIME)).collect()
    };
    let folders =
        context.settings.tools.windows_cudart_dir.clone().map_or_else(managed, |folder| vec![folder]);
    let fix = format!(
        "run `cargo nccl toolchain install {major}.{minor} --target {WINDOWS}`, or set NCCL_SRC_CUDART_DIR to the \
         folder that has {name} of CUDA {major}.{minor}"
    );
    let found = folders.iter().map(|folder| folder.join(&name)).find(|path| path.is_file());
    let path =
        found.ok_or_else(|| Error::new(format!("CUDA's runtime for Windows, {name}, is missing"), &fix))?;
    if !pe::exports(&files::read(&path)?).iter().any(|name| name == "cudaLaunchKernel") {
        return Err(Error::new(format!("{} is damaged, or is not CUDA's runtime", path.display()), fix));
    }
    context.events.emit(Event::PathRead(&path));
    Ok(path)
}

pub(crate) fn record((mingw, runtime): (&HostCompiler, &Path)) -> Result<WindowsRecipe> {
    let runtime_sha256 = hash::sha256(&files::read(runtime)?);
    Ok(WindowsRecipe { compiler: mingw.identity.clone(), runtime: files::name_of(runtime), runtime_sha256 })
}
