//! Finds clang with the LLVM tools of the same version, for the bitcode.

use std::path::{Path, PathBuf};
use std::{fmt, fs};

use super::{process, search};
use crate::error::{Error, Result};
use crate::{event::Event, model::version, settings::Context, store::toolchains};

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

fn version_of(context: &Context, program: &Path, marker: &str) -> Option<Vec<u32>> {
    let printed = process::output(process::command(context, program).arg("--version"), "").ok()?;
    version::after(&printed, marker)
}

impl fmt::Display for Llvm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (LLVM {})", self.clang.display(), version::dotted(&self.version))
    }
}

impl Llvm {
    fn around(context: &Context, clang: &Path) -> Result<Self, String> {
        let shown = clang.display();
        let version = version_of(context, clang, "clang version ").ok_or(format!("{shown} is not clang"))?;
        let major = version[0];
        if major < OLDEST {
            return Err(format!("{shown} is clang {major}, which is too old: {OLDEST} or later is needed"));
        }
        let real = fs::canonicalize(clang).unwrap_or(clang.to_owned());
        let tool = |name: &str| {
            let names = [format!("{name}-{major}"), name.to_owned()];
            let nearby = [&real, clang].map(|clang| names.clone().map(|name| clang.with_file_name(name)));
            let on_path = names.iter().filter_map(|name| search::which(context, name));
            let matches =
                |tool: &PathBuf| version_of(context, tool, "LLVM version ").is_some_and(|v| v[0] == major);
            let found = nearby.into_iter().flatten().chain(on_path).find(matches);
            found.ok_or(format!("{shown} has no {name} of LLVM {major} to go with it"))
        };
        Ok(Self {
            opt: tool("opt")?,
            disassembler: tool("llvm-dis")?,
            assembler: tool("llvm-as")?,
            clang: clang.to_owned(),
            version,
        })
    }

    pub fn find(context: &Context) -> Result<Self> {
        let candidates: Vec<_> = match search::if_named(context, &context.settings.tools.clang)? {
            Some(clang) => vec![clang],
            None => {
                // Oldest first: a consumer cannot count on reading bitcode from a newer LLVM.
                let versioned = search::versioned(context, "clang").into_iter().rev();
                let managed = search::managed(context).programs(toolchains::CLANG);
                search::which(context, "clang").into_iter().chain(versioned).chain(managed).collect()
            }
        };
        let mut rejected = Vec::new();
        for clang in candidates {
            match Self::around(context, &clang) {
                Ok(llvm) => {
                    context.events.emit(Event::PathRead(&clang));
                    context.events.note(format!("clang: {llvm}"));
                    return Ok(llvm);
                }
                Err(why) => rejected.push(why),
            }
        }
        let why = if rejected.is_empty() { "none is on PATH".into() } else { rejected.join("\n  ") };
        Err(Error::new(format!("the bitcode needs clang: {why}"), INSTALL))
    }
}
