//! Features and environment in, link metadata out. nccl-build does the work.

use std::{env, path::PathBuf};

use nccl_build::{Build, Kernels};

fn run() -> Result<(), Box<dyn std::error::Error>> {
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    let crate_dir = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").ok_or("no manifest folder")?);
    let features = env::var("CARGO_CFG_FEATURE").unwrap_or_default();
    let features: Vec<_> = features.split(',').collect();

    println!("cargo:rerun-if-changed=build.rs");
    let build = Build::for_build_script();
    // Without the feature, the variable decides.
    let build = if features.contains(&"ltoir") { build.ltoir(true) } else { build };
    let artifacts = build
        .vendor_dir(crate_dir.join("vendor"))
        .static_library(features.contains(&"static"))
        .bitcode(features.contains(&"bitcode"))
        .needs(Kernels::from_features(&features))
        .try_build(out_dir.join("nccl"))?;

    artifacts.print_cargo_metadata()?;
    for (key, value) in artifacts.metadata()? {
        println!("cargo:rustc-env=NCCL_BUILT_{}={value}", key.to_uppercase());
    }
    Ok(())
}

fn main() {
    // Cargo shows these alone if the script succeeds, and adds all its output if it fails.
    if let Err(error) = run() {
        error.to_string().split(['\n', '\r']).for_each(|line| println!("cargo::error={line}"));
    }
}
