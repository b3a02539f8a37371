//! Chooses the one C++ compiler that both NCCL's host code and nvcc use.

use std::path::{Path, PathBuf};
use std::{collections::BTreeMap, fmt};

use super::{cuda::Toolkit, process, search};
use crate::error::{Error, Result};
use crate::model::{Target, version};
use crate::settings::{Context, Named, UserFlags};
use crate::{event::Event, files, hash};

const PORTABLE_GLIBC: [u32; 2] = [2, 28];

#[derive(Clone, Debug, Default)]
pub(crate) struct HostCompiler {
    pub path: PathBuf,
    /// What tells it from another, with its C and C++ libraries and its linker. It holds no path.
    pub identity: String,
    /// The hash of its predefined macros under the user's flags, which shows what `-march=native` means here.
    pub macros_sha256: String,
    /// The major version of the GCC that its C++ library came with.
    pub libstdcxx_release: u32,
    /// It links a C++ library of its own, which the loader does not find without an rpath.
    pub has_own_libstdcxx: bool,
    /// What it gives the preprocessor unasked, as a wrapper does, each with a hash. nvcc has it preprocess device code.
    pub additions: BTreeMap<String, String>,
}

/// Reads what `-E -dD -v -I last` printed for an empty file.
fn additions(printed: &str, last: &str) -> BTreeMap<String, String> {
    // Compilers and distributions set these by themselves, for the C library and for assembly.
    const USUAL: [&str; 3] = ["_GNU_SOURCE", "_FORTIFY_SOURCE", "__GCC_HAVE_DWARF2_CFI_ASM"];
    let (mut added, mut file) = (BTreeMap::<_, String>::new(), "");
    for line in printed.lines() {
        match line.split([' ', '(']).collect::<Vec<_>>()[..] {
            ["#", ..] => file = line.split('"').nth(1).unwrap_or_default(),
            [verb @ ("#define" | "#undef"), name, ..]
                if file.starts_with("<command") && !USUAL.contains(&name) =>
            {
                *added.entry(format!("-{}{name}", verb[1..2].to_uppercase())).or_default() += line;
            }
            _ => {}
        }
        if line.starts_with("# ")
            && !file.starts_with('<')
            && file != "/dev/null"
            && !file.ends_with("/stdc-predef.h")
        {
            *added.entry("-include".into()).or_default() += file;
        }
    }
    let listed = printed.split_once("search starts here:\n").unwrap_or_default().1.lines();
    let earlier = listed.take_while(|line| line.trim() != last).filter(|line| line.starts_with(' '));
    earlier.for_each(|folder| *added.entry("-I".into()).or_default() += folder);
    added.into_iter().map(|(what, text)| (what, hash::sha256(text.as_bytes()))).collect()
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
                    version::dotted(&self.toolkit.version[..2]),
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
        let (_, printed) = run(&["--version"])?;
        let (_, linker) = run(&["-Wl,--version"])?;
        let linker = linker.lines().find(|line| line.starts_with("GNU ") || line.contains("LLD "));
        // GCC's first word is the name that it was started by.
        let banner = printed.lines().next().unwrap_or_default();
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
        let library = |name: &str| {
            let (_, found) = run(&[&format!("-print-file-name={name}")]).ok()?;
            Path::new(found.trim()).canonicalize().ok().filter(|path| !path.starts_with("/usr"))
        };
        // Red Hat's toolsets have a linker script of that name, which leads to the system's library.
        let is_own = library("libstdc++.so").is_some_and(|path| files::name_of(&path).contains(".so.6"));
        // Any folder that is no system's will do.
        let (_, printed) = run(&["-E", "-dD", "-v", "-I", "/dev", "-x", "c++", "/dev/null"])?;
        Ok(HostCompiler {
            additions: additions(&printed, "/dev"),
            path: path.to_owned(),
            identity,
            macros_sha256: String::new(),
            libstdcxx_release: value("_GLIBCXX_RELEASE").parse().unwrap_or(0),
            has_own_libstdcxx: is_own && library("libstdc++.a").is_some(),
        })
    }

    /// The first installed compiler that fits, and what was wrong with those before it.
    fn first_that_fits(&self) -> (Option<HostCompiler>, Vec<String>) {
        let cross = format!("{}-g++", self.target.gnu_triple());
        let stems = if self.target.is_cross() { vec![&*cross] } else { vec!["g++", "c++", "clang++"] };
        let mut rejected = Vec::new();
        for stem in stems {
            // Listing the search path is left until the plain name has failed.
            let versioned = std::iter::once_with(|| search::versioned(self.context, stem)).flatten();
            for path in search::which(self.context, stem).into_iter().chain(versioned) {
                match self.probe(&path) {
                    Ok(compiler) => return (Some(compiler), rejected),
                    Err(why) => rejected.push(format!("{} {why}", path.display())),
                }
            }
        }
        (None, rejected)
    }

    /// conda-forge's g++, which builds against glibc 2.28.
    fn portable(&self) -> Result<HostCompiler> {
        let name = format!("bin/{}-conda-linux-gnu-g++", self.target.cpu);
        let found = search::managed(self.context)
            .programs(("portable", &name))
            .into_iter()
            .find(|path| path.exists());
        let fix = "run `cargo nccl toolchain install portable`, or set CXX to a compiler for glibc 2.28";
        let path = found.ok_or_else(|| {
            Error::new(format!("a portable build for {} needs its own compiler", self.target.cpu), fix)
        })?;
        self.probe(&path).map_err(|why| Error::new(format!("{} {why}", path.display()), fix))
    }

    fn install_hint(&self) -> String {
        if self.target.is_cross() {
            format!("install a cross compiler (Debian: g++-{})", self.target.gnu_triple().replace('_', "-"))
        } else {
            "install a g++ that this CUDA supports (Debian: g++ or g++-12), or use a newer CUDA".into()
        }
    }

    fn named(&self, named: &Named) -> Result<HostCompiler> {
        let (path, variable) = (search::named(self.context, named)?, &named.variable);
        self.probe(&path).map_err(|why| {
            let fitting = self.first_that_fits().0;
            let fix = fitting.map(|other| format!("set {variable}={}, or unset it", other.path.display()));
            let cause = format!("{variable} is {}, which {why}", path.display());
            Error::new(cause, fix.unwrap_or(self.install_hint()))
        })
    }
}

impl HostCompiler {
    pub fn glibc(&self) -> Vec<u32> {
        version::after(&self.identity, "; glibc ").unwrap_or_default()
    }

    pub fn find(context: &Context, toolkit: &Toolkit) -> Result<Self> {
        let settings = &context.settings;
        let prober = Prober { context, toolkit, target: &settings.target, flags: &settings.flags };
        let (compiler, reason) = match &settings.tools.cxx {
            Some(named) => (prober.named(named)?, format!("from {}", named.variable)),
            None if settings.portable => (prober.portable()?, "for a portable build".into()),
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
        let glibc = compiler.glibc();
        if settings.portable && *glibc > PORTABLE_GLIBC[..] {
            return Err(Error::new(
                format!(
                    "a portable build needs glibc 2.28, and {} ({reason}) has {}",
                    compiler.path.display(),
                    version::dotted(&glibc)
                ),
                "unset CXX, and run `cargo nccl toolchain install portable`",
            ));
        }
        context.events.emit(Event::PathRead(&compiler.path));
        context.events.note(format!("C++ compiler: {} ({reason})", compiler.path.display()));
        Ok(compiler)
    }

    /// With the hash of the macros that it defines under the user's flags, if it takes those.
    pub fn with_users_flags(self, context: &Context) -> Result<Self> {
        let (flags, mut command) = (&context.settings.flags, process::command(context, &self.path));
        let (succeeded, printed) =
            process::capture(command.args(["-E", "-dM", "-x", "c++", "/dev/null"]).args(&flags.cxx))?;
        if !succeeded {
            return Err(Error::new(
                format!(
                    "{} does not take your flags: {}",
                    self.path.display(),
                    process::first_complaint(&printed)
                ),
                format!("correct {}, or set CXX to a compiler that takes them", flags.variables.join(" or ")),
            ));
        }
        let macros: std::collections::BTreeSet<_> =
            printed.lines().filter(|line| line.starts_with("#define ")).collect();
        Ok(Self { macros_sha256: hash::sha256(String::from_iter(macros).as_bytes()), ..self })
    }
}

impl fmt::Display for HostCompiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.path.display(), self.identity)
    }
}
