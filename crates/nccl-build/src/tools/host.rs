//! Chooses the one C++ compiler that both NCCL's host code and nvcc use.

use super::{cuda::Toolkit, probe::Probe, search};
use crate::settings::{Named, Settings};
use crate::{context::Context, files, hash, model::version, prelude::*};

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
    let usual = "_GNU_SOURCE _FORTIFY_SOURCE __GCC_HAVE_DWARF2_CFI_ASM";
    let (mut added, mut file) = (BTreeMap::<_, String>::new(), "");
    for line in printed.lines() {
        // Most of it is the compiler's own macros.
        if file == "<built-in>" && line.starts_with("#define") {
            continue;
        }
        match line.split([' ', '(']).collect::<Vec<_>>()[..] {
            ["#", ..] => {
                file = line.split('"').nth(1).unwrap_or_default();
                if !file.starts_with('<') && file != "/dev/null" && !file.ends_with("/stdc-predef.h") {
                    *added.entry("-include".into()).or_default() += file;
                }
            }
            [_, name, ..] if name.is_among(usual) || !file.starts_with("<command") => {}
            ["#define", name, ..] => *added.entry(format!("-D{name}")).or_default() += line,
            ["#undef", name, ..] => *added.entry(format!("-U{name}")).or_default() += line,
            _ => {}
        }
    }
    let listed = printed.split_once("search starts here:\n").unwrap_or_default().1.lines();
    let earlier = listed.take_while(|line| line.trim() != last).filter(|line| line.starts_with(' '));
    earlier.for_each(|folder| *added.entry("-I".into()).or_default() += folder);
    added.into_iter().map(|(what, text)| (what, hash::sha256(text))).collect()
}

/// The compiler, or why it will not do. nvcc's own header decides which versions it takes.
fn probe(context: &Context, toolkit: &Toolkit, path: &Path) -> OrWhy<HostCompiler> {
    let (cpu, check) = (&context.settings.target.cpu, toolkit.include.join("crt/host_config.h"));
    let mut flags = "-include cstdlib".words();
    let takes_any =
        context.settings.flags.user_nvcc().any(|flag| flag.ends_with("-allow-unsupported-compiler"));
    if check.is_file() && !takes_any {
        flags.extend("-D__CUDACC__ -D__CUDA_INCLUDE_COMPILER_INTERNAL_HEADERS__ -include".words());
        flags.push(check.to_text());
    }
    let probe = Probe::new(context, path, &flags).map_err(|complaint| {
        let (cuda, why) = (version::dotted(&toolkit.version[..2]), complaint.split(" The nvcc flag").next());
        match why.and_then(|why| why.split_once("-- unsupported")) {
            Some((_, why)) => format!("is too new for CUDA {cuda}, or too old: unsupported{why}"),
            None => format!("cannot compile C++: {complaint}"),
        }
    })?;
    let [glibc, minor] = ["__GLIBC__", "__GLIBC_MINOR__"].map(|name| probe.value(name));
    let library = probe.value("__GLIBCXX__");
    decline_if!(probe.value(&format!("__{cpu}__")).is_empty(), "does not compile for {cpu}");
    decline_if!(glibc.is_empty(), "does not use glibc, which CUDA needs");
    let banner = match probe.value("__clang_version__") {
        // GCC's first word is the name that it was started by.
        "" => format!("g++ {}", probe.ask("--version").up_to('\n').splitn(2, ' ').last().unwrap_or_default()),
        version => format!("clang {version}"),
    };
    let own = |name: &str| {
        let real = Path::new(probe.ask(&format!("-print-file-name={name}")).trim()).canonicalize();
        real.ok().filter(|path| !path.starts_with("/usr")).map(files::name_of)
    };
    Ok(HostCompiler {
        // Any folder that is no system's will do.
        additions: additions(&probe.ask("-E -dD -v -I /dev -x c++ /dev/null"), "/dev"),
        path: path.to_owned(),
        identity: format!("{banner}; libstdc++ {library}; glibc {glibc}.{minor}; {}", probe.linker()),
        macros_sha256: probe.macros_sha256(),
        libstdcxx_release: probe.value("_GLIBCXX_RELEASE").parse().unwrap_or(0),
        // Red Hat's toolsets have a linker script of that name, which leads to the system's library.
        has_own_libstdcxx: own("libstdc++.so").is_some_and(|name| name.contains(".so.6"))
            && own("libstdc++.a").is_some(),
    })
}

/// The first installed compiler that fits, and why it was chosen.
fn first_that_fits(context: &Context, toolkit: &Toolkit) -> Result<(HostCompiler, String)> {
    let (triple, is_cross) = (context.settings.target.gnu_triple(), context.settings.target.is_cross());
    let mut rejected = Vec::new();
    for stem in if is_cross { vec![format!("{triple}-g++")] } else { "g++ c++ clang++".words() } {
        // Listing the search path is left until the plain name has failed.
        let versioned = std::iter::once_with(|| search::versioned(context, &stem)).flatten();
        for path in search::which(context, &stem).into_iter().chain(versioned) {
            let reason = rejected.first().map_or("on PATH".into(), |why| format!("since {why}"));
            match probe(context, toolkit, &path) {
                Ok(compiler) => return Ok((compiler, reason)),
                Err(why) => rejected.push(format!("{} {why}", path.display())),
            }
        }
    }
    let why = if rejected.is_empty() { "none is on PATH".into() } else { rejected.join("\n  ") };
    bail_if!(is_cross, "no usable C++ compiler: {why}";
        fix: "install a cross compiler (Debian: g++-{})", triple.replace('_', "-"));
    bail!("no usable C++ compiler: {why}";
        fix: "install a g++ that this CUDA supports (Debian: g++ or g++-12), or use a newer CUDA")
}

/// conda-forge's g++, which builds against glibc 2.28.
fn portable(context: &Context, toolkit: &Toolkit) -> Result<HostCompiler> {
    let cpu = &context.settings.target.cpu;
    let found = search::managed(context).programs(("portable", &format!("bin/{cpu}-conda-linux-gnu-g++")));
    let fix = "run `cargo nccl toolchain install portable`, or set CXX to a compiler for glibc 2.28";
    let Some(path) = found.iter().find(|path| path.exists()) else {
        bail!("a portable build for {cpu} needs its own compiler"; fix: "{fix}");
    };
    probe(context, toolkit, path).map_err(|why| error!("{} {why}", path.display(); fix: "{fix}"))
}

fn named(context: &Context, toolkit: &Toolkit, named: &Named) -> Result<HostCompiler> {
    let (path, variable) = (search::named(context, named)?, &named.variable);
    probe(context, toolkit, &path).map_err(|why| {
        let fix = match first_that_fits(context, toolkit) {
            Ok((other, _)) => format!("set {variable}={}, or unset it", other.path.display()),
            Err(none) => none.fix().into(),
        };
        error!("{variable} is {}, which {why}", path.display(); fix: "{fix}")
    })
}

impl HostCompiler {
    pub fn glibc(&self) -> Vec<u32> {
        version::after(&self.identity, "; glibc ").unwrap_or_default()
    }

    pub fn find(context: &Context, toolkit: &Toolkit) -> Result<Self> {
        let (compiler, reason) = match &context.settings.tools.cxx {
            Some(cxx) => (named(context, toolkit, cxx)?, format!("from {}", cxx.variable)),
            None if context.settings.portable => (portable(context, toolkit)?, "for a portable build".into()),
            None => first_that_fits(context, toolkit)?,
        };
        let (path, glibc) = (compiler.path.display(), compiler.glibc());
        bail_if!(!files::is_plain(&compiler.path), "nvcc cannot take the C++ compiler's path {path}";
            fix: "set CXX to a link to it whose path has only ASCII letters, digits and / . _ - + @");
        bail_if!(context.settings.portable && *glibc > [2, 28][..],
            "a portable build needs glibc 2.28, and {path} ({reason}) has {}", version::dotted(&glibc);
            fix: "unset CXX, and run `cargo nccl toolchain install portable`");
        context.watch(&compiler.path);
        context.note(format!("C++ compiler: {path} ({reason})"));
        Ok(compiler)
    }

    /// With the hash of the macros that it defines under the user's flags, if it takes those.
    pub fn with_users_flags(self, context: &Context) -> Result<Self> {
        let Settings { flags, flag_variables, .. } = &context.settings;
        if flags.user_cxx.is_empty() {
            return Ok(self);
        }
        let probe = Probe::new(context, &self.path, &flags.user_cxx).map_err(|why| {
            error!("{} does not take your flags: {why}", self.path.display();
                fix: "correct {}, or set CXX to a compiler that takes them", flag_variables.join(" or "))
        })?;
        Ok(Self { macros_sha256: probe.macros_sha256(), ..self })
    }
}

impl fmt::Display for HostCompiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.path.display(), self.identity)
    }
}
