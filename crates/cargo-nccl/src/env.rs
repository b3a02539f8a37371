//! `env`: the variables by which other tools find a prefix, as POSIX shell commands.

use std::path::Path;

use nccl_build::{
    Error,
    internal::{IoResultExt, Manifest, Result},
};
use serde_json::{Map, json};

use crate::{output::Output, project};

const SETTINGS: [(&str, &str); 7] = [
    ("NCCL_HOME", ""),
    ("NCCL_ROOT", ""),
    ("NCCL_INCLUDE_PATH", "/include"),
    ("NCCL_LIB_PATH", "/lib"),
    ("NCCL_INCLUDE_DIR", "/include"),
    ("NCCL_LIB_DIR", "/lib"),
    ("VLLM_NCCL_SO_PATH", "/lib/libnccl.so.2"),
];

const SEARCH_PATHS: [(&str, &str); 6] = [
    ("LD_LIBRARY_PATH", "/lib"),
    ("LIBRARY_PATH", "/lib"),
    ("CPATH", "/include"),
    ("PKG_CONFIG_PATH", "/lib/pkgconfig"),
    ("CMAKE_PREFIX_PATH", ""),
    ("PATH", "/bin"),
];

fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

pub fn run(prefix: &Path, output: &Output) -> Result<()> {
    Manifest::read(prefix)?;
    let absolute = std::path::absolute(prefix).cannot("resolve", prefix)?;
    let root = absolute.to_str().filter(|root| !root.contains([':', ';'])).ok_or_else(|| {
        let cause =
            format!("{} cannot be in a search path: it has `:` or `;`, or is not UTF-8", absolute.display());
        Error::new(cause, "move the prefix; it works from any folder")
    })?;
    let root = root.trim_end_matches('/');

    let mut lines = Vec::new();
    let (mut set, mut prepend) = (Map::new(), Map::new());
    let cuda_home =
        std::env::var_os("CUDA_HOME").is_none_or(|value| value.is_empty()).then(project::configured);
    let cuda_home =
        cuda_home.transpose()?.and_then(|build| Some(("CUDA_HOME", build.cuda_home()?.to_str()?.to_owned())));
    for (name, value) in
        SETTINGS.map(|(name, below)| (name, format!("{root}{below}"))).into_iter().chain(cuda_home)
    {
        lines.push(format!("export {name}={}", quote(&value)));
        set.insert(name.into(), value.into());
    }
    for (name, below) in SEARCH_PATHS {
        let value = format!("{root}{below}");
        // No trailing `:` when the variable is empty, as that would mean the current folder.
        lines.push(format!("export {name}={}\"${{{name}:+:${name}}}\"", quote(&value)));
        prepend.insert(name.into(), value.into());
    }
    output.result(json!({ "format": 1, "set": set, "prepend": prepend }), lines.join("\n"))
}
