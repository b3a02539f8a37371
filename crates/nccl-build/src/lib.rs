//! Compiles NVIDIA's NCCL from source.
//!
//! A [`Build`] holds options. Those left unset come from the `NCCL_SRC_*`
//! variables. It yields a [`Plan`], which decides everything about the output,
//! and then [`Artifacts`].
//!
//! ```no_run
//! use nccl_build::{Build, Collective, DataType, Kernels, Op};
//!
//! let kernels = Kernels::llm().with(Collective::AllReduce, &[Op::Max], &[DataType::I64]);
//! let artifacts = Build::new().archs("80,90").kernels(kernels).try_build("target/nccl")?;
//! println!("NCCL {} is in {}", artifacts.version(), artifacts.lib_dir().display());
//! # Ok::<(), nccl_build::Error>(())
//! ```

// The floors, lowest first. Each uses only those before it, and a test holds the imports to that.
mod assets;
mod error;
mod event;
mod files;
mod loader;

mod model;

mod settings;

mod source;
mod store;
mod tools;

mod compile;

mod beside;

mod artifacts;
mod build_script;
mod doctor;
mod pipeline;
mod plan;

mod build;

pub use artifacts::Artifacts;
pub use build::Build;
pub use error::{Error, ErrorKind};
pub use event::Event;
pub use model::{
    kernels::{Collective, DataType, Family, Kernels, Op},
    recipe::BuildSystem,
};
pub use plan::Plan;

/// What cargo-nccl needs beyond the public API. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::doctor::Finding;
    pub use crate::error::{IoResultExt, Result};
    pub use crate::files::{list, sha256, write_atomically};
    pub use crate::model::account::Account;
    pub use crate::model::manifest::{FileRecord, MANIFEST_PATH, Manifest};
    pub use crate::model::{
        faults::Fault,
        identity::Identity,
        recipe::{PatchRecord, Recipe},
    };
    pub use crate::settings::{table::SETTINGS, values::parse_size};
    pub use crate::store::{
        bundle::archive_of,
        contents::SOURCE_DIR,
        elf::{build_id, has_debug_info, has_symbols, is_whole, needed_libraries},
        installed::library_in,
        sbom::SBOM_PATH,
    };
    pub use crate::store::{cache::CacheItem, contents::Contents, toolchains::Toolchains};
    pub use crate::tools::cuda::ToolkitForOthers;
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use crate::files;

    /// The modules that a file names after `crate::`, by itself or in a list.
    fn imports(text: &str) -> Vec<&str> {
        let name =
            |text: &'_ str| text.trim_start().find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(0);
        let mut found = Vec::new();
        for rest in text.split("crate::").skip(1) {
            let mut depth = 0;
            for (place, character) in
                rest.char_indices().take(if rest.starts_with('{') { usize::MAX } else { 0 })
            {
                depth += i32::from(character == '{') - i32::from(character == '}');
                if depth == 0 {
                    break;
                } else if depth == 1 && "{,".contains(character) {
                    found.push(&rest[place + 1..].trim_start()[..name(&rest[place + 1..])]);
                }
            }
            found.push(&rest[..name(rest)]);
        }
        found.retain(|name| !name.is_empty());
        found
    }

    #[test]
    fn each_module_uses_only_those_before_it() {
        let order = "error files assets event model settings store source tools compile beside loader build_script artifacts \
                     plan pipeline doctor build";
        let place = |module: &str| order.split_whitespace().position(|name| name == module).expect(module);
        let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
        for path in files::list(&src)
            .unwrap()
            .iter()
            .filter(|path| !path.ends_with("lib.rs") && !path.ends_with("tests.rs"))
        {
            let text = std::fs::read_to_string(src.join(path)).unwrap();
            let code = text
                .split("#[cfg(test)]\nmod tests {")
                .next()
                .unwrap()
                .lines()
                .filter(|line| !line.trim().starts_with("//"));
            let own = path.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
            for used in imports(&code.collect::<String>()) {
                assert!(place(used) <= place(own), "{} uses {used}", path.display());
            }
        }
    }

    #[test]
    fn every_line_of_the_engine_is_in_the_key() {
        let engine = include_bytes!(concat!(env!("OUT_DIR"), "/engine.txt"));
        let parts = [include_str!("compile/bitcode.rs"), include_str!("../assets/guard/nccl_src_entry.h")];
        assert!(parts.iter().all(|part| files::contains(engine, part)));
        assert!(crate::assets::engine_id().ends_with(&files::sha256(engine)[..12]));
    }
}
