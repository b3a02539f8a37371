//! Chooses the one C++ compiler that both NCCL's host code and nvcc use.

use std::path::{Path, PathBuf};

use super::{cuda::Toolkit, versioned_programs};
use crate::{Error, Event, context::Context, error::Result, files, process, target::Target};

/// The user's own flags.
#[derive(Clone, Debug, Default)]
pub(crate) struct UserFlags {
    pub cxx: Vec<String>,
    pub nvcc_prepend: Vec<String>,
    pub nvcc_append: Vec<String>,
}

fn split(variable: &str, value: &str) -> Result<Vec<String>> {
    shlex::split(value)
        .ok_or_else(|| Error::new(format!("{variable} has a quote that is not closed"), "close it"))
}

impl UserFlags {
    pub fn read(context: &Context, target: &Target) -> Result<Self> {
        let cxx = target.variable(context, "CXXFLAGS").map(|(name, value)| split(&name, &value));
        let nvcc = |name: &str| -> Result<Vec<String>> {
            let mut flags = split(name, &context.text(name).unwrap_or_default())?.into_iter();
            let mut kept = Vec::new();
            // conda puts its host compiler here, but nvcc must use the one that we chose.
            while let Some(flag) = flags.next() {
                match flag.split_once('=').map_or((&*flag, false), |(option, _)| (option, true)) {
                    ("-ccbin" | "--compiler-bindir", has_value) => drop((!has_value).then(|| flags.next())),
                    _ => kept.push(flag),
                }
            }
            Ok(kept)
        };
        Ok(Self {
            cxx: cxx.transpose()?.unwrap_or_default(),
            nvcc_prepend: nvcc("NVCC_PREPEND_FLAGS")?,
            nvcc_append: nvcc("NVCC_APPEND_FLAGS")?,
        })
    }

    pub fn nvcc(&self) -> impl Iterator<Item = &String> {
        self.nvcc_prepend.iter().chain(&self.nvcc_append)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct HostCompiler {
    pub path: PathBuf,
    /// What tells it from another, with its C and C++ libraries and its linker. It holds no path.
    pub identity: String,
}

struct Prober<'a> {
    context: &'a Context,
    toolkit: &'a Toolkit,
    target: &'a Target,
    flags: &'a UserFlags,
}

impl Prober<'_> {
    /// The compiler, or why it will not do. nvcc's own header decides which versions it takes.
    fn probe(&self, path: &Path) -> Result<HostCompiler, String> {
        let run = |arguments: &[&str]| {
            process::capture(process::command(self.context, path).args(arguments))
                .map_err(|error| error.problem().to_owned())
        };
        let check = self.toolkit.include.join("crt/host_config.h").to_string_lossy().into_owned();
        let mut arguments = vec!["-E", "-dM", "-x", "c++", "/dev/null", "-include", "cstdlib"];
        let unchecked = self.flags.nvcc().any(|flag| flag.ends_with("-allow-unsupported-compiler"));
        if !unchecked && Path::new(&check).is_file() {
            arguments.extend([
                "-D__CUDACC__",
                "-D__CUDA_INCLUDE_COMPILER_INTERNAL_HEADERS__",
                "-include",
                &check,
            ]);
        }
        let (succeeded, macros) = run(&arguments)?;
        if !succeeded {
            let complaint = process::first_complaint(&macros);
            return Err(match complaint.split_once("-- unsupported") {
                Some((_, why)) => format!(
                    "is too new for CUDA {}, or too old: unsupported{}",
                    process::dotted(&self.toolkit.version[..2]),
                    why.split(" The nvcc flag").next().unwrap_or_default()
                ),
                None => format!("cannot compile C++: {complaint}"),
            });
        }
        let value = |name: &str| {
            let definition = format!("#define {name} ");
            macros.lines().find_map(|line| line.strip_prefix(&definition)).unwrap_or_default()
        };
        if value(&format!("__{}__", self.target.cpu)).is_empty() {
            return Err(format!("does not compile for {}", self.target.cpu));
        }
        if value("__GLIBC__").is_empty() {
            return Err("does not use glibc, which CUDA needs".into());
        }
        let (_, said) = run(&["--version"])?;
        let (_, linker) = run(&["-Wl,--version"])?;
        let linker = linker.lines().find(|line| line.starts_with("GNU ") || line.contains("LLD "));
        // GCC's first word is the name that it was started by.
        let banner = said.lines().next().unwrap_or_default();
        let banner = if value("__clang__").is_empty() {
            format!("g++ {}", banner.split_once(' ').map_or(banner, |(_, rest)| rest))
        } else {
            format!("clang {}", value("__clang_version__").trim_matches(['"', ' ']))
        };
        let identity = format!(
            "{banner}; libstdc++ {}; glibc {}.{}; {}",
            value("__GLIBCXX__"),
            value("__GLIBC__"),
            value("__GLIBC_MINOR__"),
            linker.unwrap_or("unknown linker")
        );
        Ok(HostCompiler { path: path.to_owned(), identity })
    }

    /// The first installed compiler that fits, and what was wrong with those before it.
    fn first_that_fits(&self) -> (Option<HostCompiler>, Vec<String>) {
        let cross = format!("{}-g++", self.target.gnu_triple());
        let stems = if self.target.is_cross() { vec![&*cross] } else { vec!["g++", "c++", "clang++"] };
        let mut rejected = Vec::new();
        for stem in stems {
            // Listing the search path is left until the plain name has failed.
            let versioned = std::iter::once_with(|| versioned_programs(self.context, stem)).flatten();
            for path in self.context.which(stem).into_iter().chain(versioned) {
                match self.probe(&path) {
                    Ok(compiler) => return (Some(compiler), rejected),
                    Err(why) => rejected.push(format!("{} {why}", path.display())),
                }
            }
        }
        (None, rejected)
    }

    fn install_hint(&self) -> String {
        if self.target.is_cross() {
            format!("install a cross compiler (Debian: g++-{})", self.target.gnu_triple().replace('_', "-"))
        } else {
            "install a g++ that this CUDA supports (Debian: g++ or g++-12), or use a newer CUDA".into()
        }
    }

    fn named(&self, variable: &str, value: &str) -> Result<HostCompiler> {
        // As the `cc` crate allows, a compiler cache may stand before the compiler.
        let words = if Path::new(value).is_file() { vec![value.to_owned()] } else { split(variable, value)? };
        let is_cache =
            |word: &str| ["ccache", "sccache", "distcc"].contains(&&*files::name_of(Path::new(word)));
        let program = match &words[..] {
            [program] => program,
            [cache, program] if is_cache(cache) => program,
            _ => {
                let cause = format!("{variable} is `{value}`, but nvcc takes a compiler without arguments");
                return Err(Error::new(cause, "move flags to CXXFLAGS, and a wrapper to NCCL_SRC_LAUNCHER"));
            }
        };
        let path = self.context.program(variable, program.as_ref())?;
        self.probe(&path).map_err(|why| {
            let fitting = self.first_that_fits().0;
            let fix = fitting.map(|other| format!("set {variable}={}, or unset it", other.path.display()));
            Error::new(
                format!("{variable} is {}, which {why}", path.display()),
                fix.unwrap_or(self.install_hint()),
            )
        })
    }
}

impl HostCompiler {
    pub fn find(context: &Context, toolkit: &Toolkit, target: &Target, flags: &UserFlags) -> Result<Self> {
        let prober = Prober { context, toolkit, target, flags };
        let (compiler, reason) = match target.variable(context, "CXX") {
            Some((variable, value)) => (prober.named(&variable, &value)?, format!("from {variable}")),
            None => match prober.first_that_fits() {
                (Some(compiler), rejected) => {
                    (compiler, rejected.first().map_or("on PATH".into(), |why| format!("since {why}")))
                }
                (None, rejected) => {
                    let why =
                        if rejected.is_empty() { "none is on PATH".into() } else { rejected.join("\n  ") };
                    return Err(Error::new(format!("no usable C++ compiler: {why}"), prober.install_hint()));
                }
            },
        };
        if !files::is_plain(&compiler.path) {
            return Err(Error::new(
                format!("nvcc cannot take the C++ compiler's path {}", compiler.path.display()),
                "set CXX to a link to it whose path has only ASCII letters, digits and / . _ - + @",
            ));
        }
        context.emit(Event::PathRead(&compiler.path));
        context.note(format!("C++ compiler: {} ({reason})", compiler.path.display()));
        Ok(compiler)
    }
}
