//! Generates the bindings. `src/bindings.rs` is a copy of the output for the default release.

use std::path::{Path, PathBuf};

use crate::{Result, out_dir, variable};

/// Releases before 2.28 have no device API, and so no host functions for it.
const HEADER: &str =
    "#include <nccl.h>\n#if __has_include(<nccl_device.h>)\n#include <nccl_device.h>\n#endif\n";

pub fn generate(include: &str, cuda_include: Option<&str>) -> Result<()> {
    let named = || ["CUDA_HOME", "CUDA_PATH"].into_iter().find_map(variable);
    let cuda_include = cuda_include.map(PathBuf::from).or_else(|| Some(Path::new(&named()?).join("include")));
    let cuda_include = cuda_include.unwrap_or("/usr/local/cuda/include".into());
    let bindings = bindgen::builder()
        .header_contents("nccl-sys.hpp", HEADER)
        .clang_args([
            // Or bindgen asks clang for the include paths of C, and gets none.
            "-xc++".to_owned(),
            "-std=c++17".to_owned(),
            format!("-I{include}"),
            format!("-I{}", cuda_include.display()),
        ])
        .allowlist_function("nccl.*")
        // Macros and enums that no function's signature brings in.
        .allowlist_var("NCCL_(MAJOR|MINOR|PATCH|VERSION_CODE|API_MAGIC|UNIQUE_ID_BYTES|UNDEF_FLOAT)")
        .allowlist_var("NCCL_(WIN|CTA_POLICY|SHRINK|REVOKE|SUSPEND|SPLIT|CONFIG_UNDEF)_.*")
        // Declared in C++ only, where they are inline.
        .blocklist_function("ncclTeam(RankIsMember|RankToTeam|InnerFactor|OuterFactor|RankInDifference)")
        .prepend_enum_name(false)
        .generate_comments(false)
        .layout_tests(false)
        .derive_default(true)
        .merge_extern_blocks(true)
        .use_core()
        .disable_header_comment()
        .formatter(bindgen::Formatter::Prettyplease)
        .rust_target(bindgen::RustTarget::stable(89, 0).map_err(|error| error.to_string())?)
        .rust_edition(bindgen::RustEdition::Edition2024)
        .generate()
        .map_err(|error| format!("bindgen failed: {error}\nfix: set CUDA_HOME, and install libclang"))?;
    Ok(bindings.write_to_file(out_dir().join("bindings.rs"))?)
}
