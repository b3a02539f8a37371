//! What is kept on disk: the cache, prefixes, bundles and toolchains. docs/formats.md describes them.

pub(crate) mod archive;
pub(crate) mod cache;
pub(crate) mod contents;
pub(crate) mod inputs;
pub(crate) mod install;
pub(crate) mod package;
pub(crate) mod sbom;
mod stripped;
pub(crate) mod toolchains;

pub(crate) use archive::{BUNDLE_LIMITS, SOURCE_LIMITS};
pub(crate) use cache::{Built, Cache, WORK_KEY_LENGTH, private_temporary_dir};
pub(crate) use contents::{BITCODE_PATH, Contents, INSTALLED, LTOIR_PATH, Outputs, RUNTIME_DIR, SOURCE_DIR};
pub(crate) use inputs::{Hashed, Inputs, UNKNOWN};
pub(crate) use install::Prefix;
pub(crate) use package::{LIBRARY, Package};
pub(crate) use toolchains::Toolchains;
