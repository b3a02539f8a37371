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
