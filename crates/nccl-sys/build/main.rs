//! Links nccl-src's library or an installed one, and passes its metadata on as `DEP_NCCL_*`.

#[cfg(feature = "bindgen")]
mod bindings;
mod installed;
mod loader;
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

/// The linker cannot find it, and names it in its error. nccl-build has the same name.
const NOT_BUILT: &str = "nccl_was_not_built__unset_NCCL_SRC_HEADERS_ONLY_to_link";

fn is_headers_only() -> Result<bool> {
    let value = variable("NCCL_SRC_HEADERS_ONLY").unwrap_or_default().to_string_lossy().trim().to_lowercase();
    match value.as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "" | "0" | "false" | "no" | "off" => Ok(variable("DOCS_RS").is_some()),
        _ => {
            Err(format!("NCCL_SRC_HEADERS_ONLY: `{value}` is neither on nor off\nfix: set it to 1 or 0")
                .into())
        }
    }
}

fn run() -> Result<()> {
    println!("cargo:rerun-if-changed=build");
    println!(
        "cargo::rustc-check-cfg=cfg(generated_bindings, no_device_initializers, no_comm_name, no_sim_info, older_library)"
    );
    let headers_only = is_headers_only()?;
    let metadata: Vec<(String, String)> = if feature("NCCL_SRC") {
        let ours = |(name, value): (OsString, OsString)| {
            Some((name.to_str()?.strip_prefix("DEP_NCCL_SRC_")?.to_lowercase(), value.into_string().ok()?))
        };
        env::vars_os().filter_map(ours).collect()
    } else if headers_only {
        println!("cargo:rustc-link-lib={NOT_BUILT}");
        installed::describe_without_linking(feature("STATIC"), NOT_BUILT)
    } else {
        installed::find_and_link(feature("STATIC"))?
    };
    let value = |key: &str| metadata.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str());
    for (key, value) in &metadata {
        println!("cargo:{key}={value}");
    }
    println!("cargo:rustc-env=NCCL_SYS_VERSION_CODE={}", value("version_code").unwrap_or("0"));
    let code = value("version_code").and_then(|code| code.parse().ok()).unwrap_or(0);
    if (1..version::Version::OF_BINDINGS.code()).contains(&code) {
        println!("cargo:rustc-cfg=older_library");
    }
    #[cfg(feature = "bindgen")]
    {
        let generate = || bindings::generate(value("include").unwrap_or_default(), value("cuda_include"));
        // With no CUDA headers, or no libclang (at which bindgen panics), the checked-in bindings will do.
        let is_generated = match headers_only {
            true => std::panic::catch_unwind(|| generate().is_ok()).unwrap_or(false),
            false => generate().map(|()| true)?,
        };
        if is_generated {
            println!("cargo:rustc-cfg=generated_bindings");
        }
    }
    Ok(())
}

fn main() {
    if let Err(error) = run() {
        error.to_string().lines().for_each(|line| println!("cargo::error={line}"));
    }
}
