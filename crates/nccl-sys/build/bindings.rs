//! Generates the bindings. `src/bindings.rs` is a copy of the output for the default release.

use std::{fs, path::PathBuf};

use crate::{Result, out_dir};

/// Releases before 2.28 have no device API, and so no host functions for it.
const HEADER: &str =
    "#include <nccl.h>\n#if __has_include(<nccl_device.h>)\n#include <nccl_device.h>\n#endif\n";

const REQUIREMENTS: &str = "ncclDevCommRequirements";

fn builder(header: &str, includes: &[PathBuf]) -> bindgen::Builder {
    // Without `-xc++`, bindgen asks clang for the include paths of C, and gets none.
    let builder =
        bindgen::builder().header_contents("nccl-sys.hpp", header).clang_args(["-xc++", "-std=c++17"]);
    builder
        .clang_args(includes.iter().map(|folder| format!("-I{}", folder.display())))
        .formatter(bindgen::Formatter::Prettyplease)
}

/// The value of `NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER` as a Rust expression, if this release has one.
/// Later releases add fields whose defaults are not zero, so clang is asked for each.
fn requirements_initializer(bindings: &str, includes: &[PathBuf]) -> Option<String> {
    let body = bindings.split_once(&format!("pub struct {REQUIREMENTS} {{"))?.1.split_once('}')?.0;
    let fields = body.lines().filter_map(|line| line.trim().strip_prefix("pub ")?.split_once(": "));
    let fields: Vec<_> = fields.filter(|(_, kind)| !kind.starts_with('*')).collect();
    let mut header =
        format!("{HEADER}constexpr {REQUIREMENTS} given = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;\n");
    header.extend(
        fields.iter().map(|(name, _)| format!("constexpr long long default_{name} = given.{name};\n")),
    );
    let constants = builder(&header, includes).allowlist_var("default_.*").generate().ok()?.to_string();
    let field = |(name, kind): &(&str, &str)| {
        let value =
            constants.split_once(&format!("default_{name}:"))?.1.split_once('=')?.1.split_once(';')?.0.trim();
        Some(format!(
            "{name}: {}, ",
            if *kind == "bool," { (value != "0").to_string() } else { value.to_owned() }
        ))
    };
    Some(format!(
        "crate::{REQUIREMENTS} {{ {}..Default::default() }}",
        fields.iter().map(field).collect::<Option<String>>()?
    ))
}

pub fn generate(include: &str, cuda_include: Option<&str>) -> Result<()> {
    let includes = [include.into(), PathBuf::from(cuda_include.unwrap_or("/usr/local/cuda/include"))];
    let bindings = builder(HEADER, &includes)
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
        .rust_target(bindgen::RustTarget::stable(89, 0).map_err(|error| error.to_string())?)
        .rust_edition(bindgen::RustEdition::Edition2024)
        .generate()
        .map_err(|error| format!("bindgen failed: {error}\nfix: set CUDA_HOME, and install libclang"))?;
    let bindings = bindings.to_string();
    for (word, lack) in [("pub commName:", "no_comm_name"), ("ncclSimInfo_t", "no_sim_info")] {
        if !bindings.contains(word) {
            println!("cargo:rustc-cfg={lack}");
        }
    }
    let declares = |name: &str| bindings.contains(&format!("pub struct {name} {{\n    pub size:"));
    if declares(REQUIREMENTS) && declares("ncclCommProperties") {
        let unreadable =
            "NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER cannot be evaluated\nfix: turn off the `bindgen` feature";
        fs::write(
            out_dir().join("requirements.rs"),
            requirements_initializer(&bindings, &includes).ok_or(unreadable)?,
        )?;
    } else {
        println!("cargo:rustc-cfg=no_device_initializers");
    }
    Ok(fs::write(out_dir().join("bindings.rs"), bindings)?)
}
