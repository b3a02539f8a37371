//! Features and environment in, link metadata out. nccl-build does the work.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    process::ExitCode,
};

use nccl_build::Build;

fn feature(name: &str) -> bool {
    env::var_os(format!("CARGO_FEATURE_{name}")).is_some()
}

/// docs.rs has no nvcc, but still runs the build scripts of dependents, which expect every key.
fn print_placeholders(out_dir: &Path) -> io::Result<()> {
    let bitcode = out_dir.join("empty.bc");
    fs::write(&bitcode, [])?;
    println!("cargo:rustc-env=NCCL_BUILT_BITCODE={0}\ncargo:bitcode={0}", bitcode.display());
    for key in ["root", "include", "lib", "cuda_include"] {
        println!("cargo:{key}={}", out_dir.display());
    }
    for key in ["version", "archs", "kernels", "link_kind", "link_libs"] {
        println!("cargo:{key}=");
    }
    println!("cargo:version_code=0");
    Ok(())
}

fn run() -> Result<(), Box<dyn std::error::Error>> {
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    let crate_dir = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").ok_or("no manifest folder")?);

    println!("cargo:rerun-if-changed=build.rs");
    println!("cargo:rerun-if-env-changed=DOCS_RS");
    if env::var_os("DOCS_RS").is_some() {
        return Ok(print_placeholders(&out_dir)?);
    }

    let artifacts = Build::for_build_script()
        .vendor_dir(crate_dir.join("vendor"))
        .static_library(feature("STATIC"))
        .bitcode(feature("BITCODE"))
        .try_build(out_dir.join("nccl"))?;

    artifacts.print_cargo_metadata()?;
    for (key, value) in artifacts.metadata()? {
        println!("cargo:rustc-env=NCCL_BUILT_{}={value}", key.to_uppercase());
    }
    Ok(())
}

fn main() -> ExitCode {
    let Err(error) = run() else {
        return ExitCode::SUCCESS;
    };
    // Cargo shows these alone if the script succeeds, and adds all its output if it fails.
    for line in error.to_string().lines() {
        println!("cargo::error={line}");
    }
    ExitCode::SUCCESS
}
