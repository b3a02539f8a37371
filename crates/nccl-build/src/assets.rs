//! The files that are added to NCCL's build, and the templates of the prefix.

use crate::hash::sha256;

const ASSETS: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/assets.rs"));

/// The names and texts of the files below a folder of `assets`, such as `guard/`.
pub(crate) fn below(folder: &'static str) -> impl Iterator<Item = (&'static str, &'static str)> {
    ASSETS.iter().filter_map(move |(path, text)| Some((path.strip_prefix(folder)?, *text)))
}

pub(crate) fn named(path: &'static str) -> &'static str {
    below(path).next().expect("the asset exists").1
}

/// Stands for this crate in a plan. It covers every line, so no command can change under the same key.
pub(crate) fn engine_id() -> String {
    let digest = sha256(include_bytes!(concat!(env!("OUT_DIR"), "/engine.txt")));
    format!("{}+{}", env!("CARGO_PKG_VERSION"), &digest[..12])
}
