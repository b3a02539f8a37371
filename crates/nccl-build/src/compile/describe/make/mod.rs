//! Drives the tree's own Makefile, by its documented targets and variables.

mod plain;
mod record;
pub(crate) mod stand_ins;

use std::process::Command;

pub(crate) use plain::{adjusted, run_plainly};
pub(crate) use record::record;

use crate::{compile::workspace::Workspace, files, model::Kernels, prelude::*, tools::builders};

/// A pattern for all but the reductions that are left out, so that what we have never heard of is kept.
/// It has no `*`, which the generator rewrites, and nothing that make or a shell acts on in double quotes.
pub(crate) fn only_funcs(kernels: &Kernels) -> String {
    let mut left_out: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (name, _) in kernels.generator_reductions().iter().filter(|(_, is_needed)| !**is_needed) {
        let (call, data_type) = name.rsplit_once(' ').unwrap_or_default();
        left_out.entry(call.to_owned()).or_default().push(data_type.to_owned());
    }
    let alternative = |(call, types): (&String, &Vec<_>)| format!("{call} ({}) ", types.join("|"));
    let alternatives = join(left_out.iter().map(alternative), "|");
    if alternatives.is_empty() { alternatives } else { format!("(?!{alternatives}).+") }
}

/// It has neither a target nor a number of jobs yet.
pub(crate) fn command(workspace @ Workspace { tree, recipe, .. }: &Workspace<'_>) -> Result<Command> {
    let (root, compilers) = (tree.root.display(), stand_ins::path(&tree.root, "compilers").to_text());
    // The generators ask for it by name.
    files::link(&stand_ins::path(&tree.root, "bin/python3"), &workspace.python)?;
    let mut make = workspace.processes.command(&builders::find_make(workspace.context)?);
    make.args(format!("BUILDDIR={root}/build CUDA_HOME={root}/cuda").words());
    make.args(format!("NVCC={compilers}/nvcc CXX={compilers}/c++").words());
    make.args(recipe.make_variables()).current_dir(&tree.source_dir);
    Ok(make)
}

/// Builds the library with the reductions of `kernels`.
pub(crate) fn filtered(workspace: &Workspace<'_>, kernels: &Kernels) -> Result<Command> {
    let (mut make, (major, minor)) = (command(workspace)?, workspace.recipe.cuda_release());
    // The Makefile would run nvcc each time that it reads one of the versions.
    make.args(format!("CUDA_VERSION={major}.{minor} CUDA_MAJOR={major} CUDA_MINOR={minor}").words());
    make.arg(format!("ONLY_FUNCS={}", only_funcs(kernels))).arg("src.build");
    Ok(make)
}

/// Builds the library of a source that has none of our changes, and so no label of its own.
pub(crate) fn stock(workspace: &Workspace<'_>) -> Result<Command> {
    let (mut make, recipe) = (command(workspace)?, workspace.recipe);
    make.args(recipe.label.iter().map(|_| format!("NCCL_SUFFIX={}", recipe.version_suffix))).arg("src.build");
    Ok(make)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_reductions_are_filtered_and_a_signed_type_keeps_its_twin() {
        assert_eq!(only_funcs(&Kernels::default()), "");
        let pattern = only_funcs(&"all_reduce:max:i64".parse().unwrap());
        assert!(pattern.starts_with("(?!AllReduce MinMax (bf16|f16|f32|f64|f8e4m3|f8e5m2|i32|i8|u32|u8) |"));
        assert!(!pattern.contains(['*', '$', '`', '"', '#', '\\']) && !pattern.contains("AllGather"));
    }
}
