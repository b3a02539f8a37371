//! Drives the tree's own Makefile, by its documented targets and variables.

mod plain;
mod record;
pub(crate) mod stand_ins;

use std::{collections::BTreeMap, process::Command};

pub(crate) use plain::run_plainly;
pub(crate) use record::record;

use crate::{compile::workspace::Workspace, error::Result, files, model::kernels::Kernels, tools::builders};

/// A pattern for all but the reductions that are left out, so that what we have never heard of is kept.
/// It has no `*`, which the generator rewrites, and nothing that make or a shell acts on in double quotes.
pub(crate) fn only_funcs(kernels: &Kernels) -> String {
    let mut left_out: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (name, _) in kernels.generator_reductions().iter().filter(|(_, is_needed)| !**is_needed) {
        let (call, data_type) = name.rsplit_once(' ').unwrap_or_default();
        left_out.entry(call.to_owned()).or_default().push(data_type.to_owned());
    }
    let alternatives: Vec<_> =
        left_out.iter().map(|(call, types)| format!("{call} ({}) ", types.join("|"))).collect();
    if alternatives.is_empty() { String::new() } else { format!("(?!{}).+", alternatives.join("|")) }
}

/// It has neither a target nor a number of jobs yet.
pub(crate) fn command(workspace: &Workspace<'_>, only_funcs: &str) -> Result<Command> {
    let Workspace { tree, recipe, .. } = workspace;
    let (major, minor) = recipe.cuda_release();
    let gencode: Vec<_> = recipe.gencode.iter().map(|value| format!("-gencode={value}")).collect();
    let stand_in = |name: &str| stand_ins::path(&tree.root, name).display().to_string();
    let mut variables = vec![
        ("BUILDDIR", tree.build_dir().display().to_string()),
        ("CUDA_HOME", tree.cuda_dir().display().to_string()),
        ("NVCC", stand_in("compilers/nvcc")),
        ("CXX", stand_in("compilers/c++")),
        ("NVCC_GENCODE", gencode.join(" ")),
    ];
    if !recipe.stock {
        // The Makefile would run nvcc each time that it reads one of the versions.
        let versions = [("CUDA_MAJOR", major.to_string()), ("CUDA_MINOR", minor.to_string())];
        variables
            .extend([("CUDA_VERSION", format!("{major}.{minor}")), ("ONLY_FUNCS", only_funcs.to_owned())]);
        variables.extend(versions);
    }
    // The generators ask for it by name.
    files::link(&stand_ins::path(&tree.root, "bin/python3"), &workspace.python)?;
    let mut command = workspace.processes.command(&builders::find_make(workspace.context)?);
    command.current_dir(tree.source_dir());
    command.args(variables.iter().map(|(name, value)| format!("{name}={value}")));
    command.args(recipe.options.iter().map(|(name, value)| format!("{name}={value}")));
    command.args(
        (recipe.stock && recipe.label.is_some()).then(|| format!("NCCL_SUFFIX={}", recipe.version_suffix)),
    );
    Ok(command)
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
