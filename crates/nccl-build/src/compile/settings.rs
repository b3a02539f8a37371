//! Writes the plan for our CMake and Python files to read.

use std::path::Path;

use super::{paths::ToolkitPaths, work_tree::WorkTree};
use crate::{Kernels, archs::Archs, assets, error::Result, files, plan::Resolved};

/// The input of device_units.py.
pub(super) fn selection_json(
    kernels: &Kernels,
    archs: &Archs,
    fp8_multimem_gpus: &[u32],
    patched: bool,
) -> String {
    serde_json::json!({
        "patched": patched,
        "text": kernels.to_string(),
        // With no list, a fork's own collectives are built too.
        "calls": (!kernels.has_every_call()).then(|| kernels.generator_calls()),
        "families": kernels.family_names(),
        "images": archs.guard_rows(),
        "fp8_multimem_gpus": fp8_multimem_gpus,
    })
    .to_string()
}

/// A file of arguments for GCC, clang or nvcc. The user's flags go in one, where no shell and no CMake sees them.
fn arguments_file(flags: &[String]) -> String {
    let escape = |c: char| {
        let special = c.is_whitespace() || "\\\"'".contains(c);
        special.then_some('\\').into_iter().chain([c])
    };
    flags.iter().map(|flag| flag.chars().flat_map(escape).collect::<String>() + "\n").collect()
}

pub(super) const USER_CXX_FLAGS: &str = "user-cxx-flags.txt";

pub(super) fn write(tree: &WorkTree, resolved: &Resolved, toolkit: &ToolkitPaths) -> Result<()> {
    let (glue, recipe) = (tree.glue_dir(), &resolved.recipe);
    let (flags, patched) = (&recipe.flags, resolved.source.is_guarded());
    let write = |name: &str, text: &str| files::write_if_changed(&glue.join(name), text.as_bytes());
    assets::GLUE.iter().try_for_each(|(name, text)| write(name, text))?;
    write(USER_CXX_FLAGS, &arguments_file(&flags.user_cxx))?;
    write(
        "selection.json",
        &selection_json(&resolved.kernels, &resolved.archs, &resolved.fp8_multimem_gpus, patched),
    )?;

    let with_gencode = |flags: &[String], gencode: &[String]| {
        let gencode = gencode.iter().map(|value| format!("-gencode={value}"));
        flags.iter().cloned().chain(gencode).collect::<Vec<_>>().join(";")
    };
    let variant = files::sha256(format!("{:?}", (&flags.nvcc, &recipe.gencode)).as_bytes());
    let path = |path: &Path| path.display().to_string();
    let switch = |on: bool| if on { "ON" } else { "OFF" }.to_owned();
    // Every value is ours or a plain path, so none needs escaping.
    let settings = [
        ("GLUE", path(&glue)),
        ("PATCHED", switch(patched)),
        ("STATIC", switch(recipe.static_library)),
        ("HAS_RANDOM_SEED", switch(resolved.toolkit.has_modern_flags())),
        ("CUDA_VERSION", recipe.cuda_version.clone()),
        ("CUDA_ROOT", path(&toolkit.root)),
        ("CUDA_INCLUDE", path(&toolkit.include)),
        ("CUDA_LIB", path(&toolkit.lib)),
        ("DEVICE_VARIANT", variant[..8].to_owned()),
        ("CXX_FLAGS", flags.cxx.join(";")),
        ("NVCC_FLAGS", flags.nvcc.join(";")),
        ("COLLECTIVE_FLAGS", with_gencode(&flags.collective_kernels, &recipe.gencode)),
        ("SYMMETRIC_FLAGS", with_gencode(&flags.symmetric_kernels, &recipe.gencode)),
        ("MULTIMEM_FLAGS", with_gencode(&flags.symmetric_kernels, &recipe.fp8_multimem_gencode)),
        ("DEVICE_LINK_FLAGS", with_gencode(&flags.device_link, &recipe.gencode)),
    ];
    let lines = settings.iter().map(|(name, value)| format!("set(NCCL_SRC_{name} \"{value}\")\n"));
    write("settings.cmake", &lines.collect::<String>())
}

#[cfg(test)]
mod tests {
    #[test]
    fn flags_in_an_arguments_file_stay_one_argument_each() {
        let flags = ["-DA=\"b c\"".to_owned(), "-I$x;y".to_owned()];
        assert_eq!(super::arguments_file(&flags), "-DA=\\\"b\\ c\\\"\n-I$x;y\n");
    }
}
