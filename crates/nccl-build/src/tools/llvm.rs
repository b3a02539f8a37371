//! Finds clang with the LLVM tools of the same version, for the bitcode.

use super::{process, search};
use crate::{context::Context, model::version, prelude::*, store::toolchains};

/// The LLVM of NVIDIA's own bitcode, and the oldest that is tested.
const OLDEST: u32 = 20;
const INSTALL: &str = "install clang and llvm 20 or later (Debian: clang-22 llvm-22), or run \
    `cargo nccl toolchain install clang`; NCCL_SRC_CLANG chooses among several";

#[derive(Clone, Debug)]
pub(crate) struct Llvm {
    pub version: Vec<u32>,
    pub clang: PathBuf,
    pub opt: PathBuf,
    pub disassembler: PathBuf,
    pub assembler: PathBuf,
}

impl fmt::Display for Llvm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (LLVM {})", self.clang.display(), version::dotted(&self.version))
    }
}

impl Llvm {
    fn around(context: &Context, clang: &Path) -> OrWhy<Self> {
        let (shown, version) = (clang.display(), process::version_of(context, clang, "clang version "));
        let version = version.ok_or(format!("{shown} is not clang"))?;
        let (major, real) = (version[0], clang.canonicalize().unwrap_or(clang.to_owned()));
        let needed = format!("{OLDEST} or later is needed");
        decline_if!(major < OLDEST, "{shown} is clang {major}, which is too old: {needed}");
        let fits = |tool: &PathBuf| {
            process::version_of(context, tool, "LLVM version ").is_some_and(|its| its[0] == major)
        };
        let [opt, disassembler, assembler] = ["opt", "llvm-dis", "llvm-as"].map(|name| {
            let names = [format!("{name}-{major}"), name.to_owned()];
            let nearby = [&real, clang].map(|clang| names.clone().map(|name| clang.with_file_name(name)));
            let on_path = names.iter().filter_map(|name| search::which(context, name));
            let found = nearby.into_iter().flatten().chain(on_path).find(fits);
            found.ok_or(format!("{shown} has no {name} of LLVM {major} to go with it"))
        });
        let (opt, disassembler, assembler) = (opt?, disassembler?, assembler?);
        Ok(Self { version, clang: clang.into(), opt, disassembler, assembler })
    }

    pub fn find(context: &Context) -> Result<Self> {
        let usual = || {
            // Oldest first: a consumer cannot count on reading bitcode from a newer LLVM.
            let versioned = search::versioned(context, "clang").into_iter().rev();
            let managed = search::managed(context).programs(toolchains::CLANG);
            search::which(context, "clang").into_iter().chain(versioned).chain(managed).collect()
        };
        let (named, mut rejected) = (search::if_named(context, &context.settings.tools.clang)?, Vec::new());
        for clang in named.map_or_else(usual, |clang| vec![clang]) {
            if let Ok(llvm) = Self::around(context, &clang).map_err(|why| rejected.push(why)) {
                context.watch(&clang);
                context.note(format!("clang: {llvm}"));
                return Ok(llvm);
            }
        }
        let why = if rejected.is_empty() { "none is on PATH".into() } else { rejected.join("\n  ") };
        bail!("the bitcode needs clang: {why}"; fix: "{INSTALL}")
    }
}
