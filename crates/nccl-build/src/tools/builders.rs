//! Finds CMake, Python, Ninja and Make. None of them changes the output.

use std::path::PathBuf;

use super::{process, search};
use crate::error::{Error, ErrorKind, Result};
use crate::{model::version, settings::Context, store::toolchains};

#[derive(Clone, Debug)]
pub(crate) struct Generator {
    pub is_ninja: bool,
    pub program: PathBuf,
}

struct Wanted {
    name: &'static str,
    /// What stands before the number in the output of `--version`.
    marker: &'static str,
    oldest: &'static [u32],
    fix: &'static str,
}

impl Wanted {
    /// The first candidate that is new enough.
    fn among(&self, context: &Context, candidates: impl IntoIterator<Item = PathBuf>) -> Result<PathBuf> {
        let mut why = "none is on PATH".to_owned();
        for path in candidates {
            let printed = process::output(process::command(context, &path).arg("--version"), "");
            match printed.ok().and_then(|printed| version::after(&printed, self.marker)) {
                Some(version) if *version >= *self.oldest => {
                    context.events.note(format!(
                        "{}: {}, {}",
                        self.name,
                        path.display(),
                        version::dotted(&version)
                    ));
                    return Ok(path);
                }
                Some(version) => why = format!("{} is {}", path.display(), version::dotted(&version)),
                None => why = format!("{} does not run", path.display()),
            }
        }
        let cause = format!("{} {} or later is needed, and {why}", self.name, version::dotted(self.oldest));
        Err(Error::new(cause, self.fix).of_kind(ErrorKind::Tool))
    }
}

fn on_path_then_managed(context: &Context, name: &str, in_toolchain: (&str, &str)) -> Vec<PathBuf> {
    search::which(context, name).into_iter().chain(search::managed(context).programs(in_toolchain)).collect()
}

pub(crate) fn find_cmake(context: &Context) -> Result<PathBuf> {
    let wanted = Wanted {
        name: "CMake",
        marker: "version ",
        oldest: &[3, 25],
        fix: "run `cargo nccl toolchain install cmake`, or install it with your package manager",
    };
    match search::if_named(context, &context.settings.tools.cmake)? {
        Some(cmake) => wanted.among(context, [cmake]),
        None => wanted.among(context, on_path_then_managed(context, "cmake", toolchains::CMAKE)),
    }
}

pub(crate) fn find_python(context: &Context) -> Result<PathBuf> {
    let wanted = Wanted {
        name: "Python",
        marker: "Python ",
        oldest: &[3, 8],
        fix: "install python3: NCCL generates its kernels with it",
    };
    let python = wanted
        .among(context, ["python3", "python"].iter().filter_map(|name| search::which(context, name)))?;
    // The generators run in other folders, where a version manager's shim may choose another.
    let mut ask = process::command(context, &python);
    ask.args(["-I", "-S", "-c", "import os, sys; print(os.path.realpath(sys.executable))"]);
    let real = PathBuf::from(process::output(&mut ask, wanted.fix)?.trim_end_matches('\n'));
    Ok(if real.is_file() { real } else { python })
}

pub(crate) fn find_make(context: &Context) -> Result<PathBuf> {
    let fix = "install GNU make with your package manager";
    let wanted = Wanted { name: "Make", marker: "GNU Make ", oldest: &[4, 0], fix };
    wanted.among(context, ["make", "gmake"].iter().filter_map(|name| search::which(context, name)))
}

pub(crate) fn find_generator(context: &Context, suits_ninja: bool) -> Result<Generator> {
    let fix = "run `cargo nccl toolchain install cmake`, which brings Ninja, or install ninja or make";
    let ninja = || {
        let wanted = Wanted { name: "Ninja", marker: "", oldest: &[1, 10], fix };
        let program = wanted.among(context, on_path_then_managed(context, "ninja", toolchains::NINJA))?;
        Ok(Generator { is_ninja: true, program })
    };
    let make = || Ok(Generator { is_ninja: false, program: find_make(context)? });
    match context.settings.tools.generator.as_deref() {
        Some("Ninja") => ninja(),
        Some("Unix Makefiles") => make(),
        Some(other) => Err(Error::new(
            format!("CMAKE_GENERATOR is `{other}`, which cannot build NCCL"),
            "set it to `Ninja` or `Unix Makefiles`, or unset it",
        )),
        None if !suits_ninja => make(),
        None => ninja()
            .or_else(|_: Error| make())
            .map_err(|_| Error::new("neither Ninja nor Make was found", fix).of_kind(ErrorKind::Tool)),
    }
}
