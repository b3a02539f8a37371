//! Finds CMake, Python, and Ninja or Make. None of them changes the output.

use std::path::{Path, PathBuf};

use super::managed;
use crate::{Error, context::Context, error::Result, process};

#[derive(Clone, Debug)]
pub(crate) struct Builders {
    pub cmake: PathBuf,
    pub python: PathBuf,
    pub generator: Generator,
}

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
            let said = process::output(process::command(context, &path).arg("--version"), "");
            match said.ok().and_then(|said| process::version_after(&said, self.marker)) {
                Some(version) if *version >= *self.oldest => {
                    context.note(format!("{}: {}, {}", self.name, path.display(), process::dotted(&version)));
                    return Ok(path);
                }
                Some(version) => why = format!("{} is {}", path.display(), process::dotted(&version)),
                None => why = format!("{} does not run", path.display()),
            }
        }
        let cause = format!("{} {} or later is needed, and {why}", self.name, process::dotted(self.oldest));
        Err(Error::new(cause, self.fix))
    }
}

fn on_path_then_managed(context: &Context, name: &str, in_toolchain: &str) -> Vec<PathBuf> {
    let managed = managed::of_kind(context, "cmake").into_iter().map(|dir| dir.join(in_toolchain));
    context.which(name).into_iter().chain(managed).collect()
}

pub(crate) fn find_cmake(context: &Context) -> Result<PathBuf> {
    let wanted = Wanted {
        name: "CMake",
        marker: "version ",
        oldest: &[3, 25],
        fix: "run `cargo nccl toolchain install cmake`, or install it with your package manager",
    };
    match context.program_from("CMAKE")? {
        Some(cmake) => wanted.among(context, [cmake]),
        None => wanted.among(context, on_path_then_managed(context, "cmake", "cmake/data/bin/cmake")),
    }
}

pub(crate) fn find_python(context: &Context) -> Result<PathBuf> {
    let wanted = Wanted {
        name: "Python",
        marker: "Python ",
        oldest: &[3, 8],
        fix: "install python3: NCCL generates its kernels with it",
    };
    let python =
        wanted.among(context, ["python3", "python"].iter().filter_map(|name| context.which(name)))?;
    // It runs once per object, so go past a version manager's shim and any virtual environment.
    let mut ask = process::command(context, &python);
    ask.args(["-I", "-S", "-c", "import os, sys; print(os.path.realpath(sys.executable))"]);
    let real = PathBuf::from(process::output(&mut ask, wanted.fix)?.trim_end_matches('\n'));
    Ok(if real.is_file() { real } else { python })
}

pub(crate) fn find_generator(context: &Context) -> Result<Generator> {
    let fix = "run `cargo nccl toolchain install cmake`, which brings Ninja, or install ninja or make";
    let ninja = || {
        let wanted = Wanted { name: "Ninja", marker: "", oldest: &[1, 10], fix };
        let program = wanted.among(context, on_path_then_managed(context, "ninja", "bin/ninja"))?;
        Ok(Generator { is_ninja: true, program })
    };
    let make = || {
        let wanted = Wanted { name: "Make", marker: "GNU Make ", oldest: &[4, 0], fix };
        Ok(Generator { is_ninja: false, program: wanted.among(context, context.which("make"))? })
    };
    match context.text("CMAKE_GENERATOR").as_deref() {
        Some("Ninja") => ninja(),
        Some("Unix Makefiles") => make(),
        Some(other) => Err(Error::new(
            format!("CMAKE_GENERATOR is `{other}`, which cannot build NCCL"),
            "set it to `Ninja` or `Unix Makefiles`, or unset it",
        )),
        None => ninja()
            .or_else(|_: Error| make())
            .map_err(|_| Error::new("neither Ninja nor Make was found", fix)),
    }
}

impl Builders {
    pub fn find(context: &Context) -> Result<Self> {
        Ok(Self {
            cmake: find_cmake(context)?,
            python: find_python(context)?,
            generator: find_generator(context)?,
        })
    }

    pub fn paths(&self) -> [&Path; 3] {
        [&self.cmake, &self.python, &self.generator.program]
    }
}
