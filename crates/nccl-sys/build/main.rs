//! Links nccl-src's library or an installed one, and passes its metadata on as `DEP_NCCL_*`.

#[cfg(feature = "bindgen")]
mod bindings;
mod installed;
mod version;

use std::{env, ffi::OsString, path::PathBuf};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// A blank variable counts as unset.
fn variable(name: &str) -> Option<OsString> {
    println!("cargo:rerun-if-env-changed={name}");
    env::var_os(name).filter(|value| !value.is_empty())
}

fn feature(name: &str) -> bool {
    env::var_os(format!("CARGO_FEATURE_{name}")).is_some()
}

fn out_dir() -> PathBuf {
    env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR").into()
}

fn run() -> Result<()> {
    println!("cargo:rerun-if-changed=build");
    let is_docs_rs = variable("DOCS_RS").is_some();
    let metadata: Vec<(String, String)> = if feature("NCCL_SRC") {
        let ours = |(name, value): (OsString, OsString)| {
            Some((name.to_str()?.strip_prefix("DEP_NCCL_SRC_")?.to_lowercase(), value.into_string().ok()?))
        };
        env::vars_os().filter_map(ours).collect()
    } else if is_docs_rs {
        // The build scripts of dependents still run there, and expect these.
        ["root", "include", "lib"].map(|key| (key.into(), out_dir().display().to_string())).into()
    } else {
        installed::find_and_link(feature("STATIC"))?
    };
    let value = |key: &str| metadata.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str());
    for (key, value) in &metadata {
        println!("cargo:{key}={value}");
    }
    println!("cargo:rustc-env=NCCL_SYS_VERSION_CODE={}", value("version_code").unwrap_or("0"));
    if is_docs_rs {
        std::fs::copy("src/bindings.rs", out_dir().join("bindings.rs"))?;
        return Ok(());
    }
    #[cfg(feature = "bindgen")]
    bindings::generate(value("include").unwrap_or_default(), value("cuda_include"))?;
    Ok(())
}

fn main() {
    if let Err(error) = run() {
        error.to_string().lines().for_each(|line| println!("cargo::error={line}"));
    }
}
