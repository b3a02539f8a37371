//! Finds CMake, Python, Ninja and Make. None of them changes the output.

use super::{process, search};
use crate::{context::Context, model::version, prelude::*, store::toolchains};

/// A program's name, what stands before the number in its `--version`, and the oldest version that will do.
struct Wanted(&'static str, &'static str, [u32; 2]);

/// The first candidate that is new enough.
fn first(context: &Context, wanted: Wanted, found: Vec<PathBuf>, fix: &str) -> Result<PathBuf> {
    let (Wanted(name, marker, oldest), mut why) = (wanted, "none is on PATH".to_owned());
    for path in found {
        match process::version_of(context, &path, marker) {
            Some(version) if *version >= oldest[..] => {
                context.note(format!("{name}: {}, {}", path.display(), version::dotted(&version)));
                return Ok(path);
            }
            Some(version) => why = format!("{} is {}", path.display(), version::dotted(&version)),
            None => why = format!("{} does not run", path.display()),
        }
    }
    bail!(Tool: "{name} {} or later is needed, and {why}", version::dotted(&oldest); fix: "{fix}")
}

fn on_path(context: &Context, names: &str) -> Vec<PathBuf> {
    names.split(' ').filter_map(|name| search::which(context, name)).collect()
}

pub(crate) fn find_cmake(context: &Context) -> Result<PathBuf> {
    let usual = || [on_path(context, "cmake"), search::managed(context).programs(toolchains::CMAKE)].concat();
    let found =
        search::if_named(context, &context.settings.tools.cmake)?.map_or_else(usual, |path| vec![path]);
    let fix = "run `cargo nccl toolchain install cmake`, or install it with your package manager";
    first(context, Wanted("CMake", "version ", [3, 25]), found, fix)
}

pub(crate) fn find_python(context: &Context) -> Result<PathBuf> {
    let fix = "install python3: NCCL generates its kernels with it";
    let found = on_path(context, "python3 python");
    let python = first(context, Wanted("Python", "Python ", [3, 8]), found, fix)?;
    // The generators run in other folders, where a version manager's shim may choose another.
    let mut ask = process::command(context, &python);
    ask.args(["-I", "-S", "-c", "import os, sys; print(os.path.realpath(sys.executable))"]);
    let real = PathBuf::from(process::output(&mut ask, fix)?.trim_end_matches('\n'));
    Ok(if real.is_file() { real } else { python })
}

pub(crate) fn find_make(context: &Context) -> Result<PathBuf> {
    let fix = "install GNU make with your package manager";
    first(context, Wanted("Make", "GNU Make ", [4, 0]), on_path(context, "make gmake"), fix)
}

/// CMake's name for it, and its program.
pub(crate) fn find_generator(context: &Context, suits_ninja: bool) -> Result<(&'static str, PathBuf)> {
    let fix = "run `cargo nccl toolchain install cmake`, which brings Ninja, or install ninja or make";
    let found = || [on_path(context, "ninja"), search::managed(context).programs(toolchains::NINJA)].concat();
    let ninja = || first(context, Wanted("Ninja", "", [1, 10]), found(), fix).map(|path| ("Ninja", path));
    let make = || find_make(context).map(|path| ("Unix Makefiles", path));
    let neither = |_| error!(Tool: "neither Ninja nor Make was found"; fix: "{fix}");
    match context.settings.tools.generator.as_deref() {
        Some("Ninja") => ninja(),
        Some("Unix Makefiles") => make(),
        Some(other) => {
            bail!("CMAKE_GENERATOR is `{other}`, which cannot build NCCL";
                fix: "set it to `Ninja` or `Unix Makefiles`, or unset it")
        }
        None if suits_ninja => ninja().or_else(|_| make()).map_err(neither),
        None => make(),
    }
}
