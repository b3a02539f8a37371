//! `inspect`: a prefix's manifest, and whether the files still match it.

use std::path::Path;

use nccl_build::{
    Error,
    internal::{Manifest, Recipe, Result},
};
use serde_json::json;

use crate::output::{Output, table};

pub fn rows(key: &str, plan: &Recipe) -> Vec<(&'static str, String)> {
    let yes_no = |on: bool| if on { "yes" } else { "no" }.to_owned();
    let bitcode =
        plan.bitcode.as_ref().map(|bitcode| format!("{}, LLVM {}", bitcode.arch, bitcode.llvm_version));
    let mut rows = vec![("NCCL", plan.version.clone()), ("source", plan.source_sha256.clone())];
    rows.extend(plan.patches.iter().map(|patch| ("patch", format!("{:.12} {}", patch.sha256, patch.name))));
    rows.extend([
        ("target", plan.target.clone()),
        ("architectures", plan.archs.clone()),
        ("kernels", plan.kernels.clone()),
        ("static", yes_no(plan.static_library)),
        ("bitcode", bitcode.unwrap_or(yes_no(false))),
        ("fast compile", yes_no(plan.fast_compile)),
        ("debug info", yes_no(plan.debug_info)),
        ("CUDA", plan.cuda_version.clone()),
        ("C++ compiler", plan.host_compiler.clone()),
        ("key", key.to_owned()),
    ]);
    rows
}

pub fn require_intact(prefix: &Path, problems: &[String]) -> Result<()> {
    if problems.is_empty() {
        return Ok(());
    }
    let cause = format!("{} is damaged:\n  {}", prefix.display(), problems.join("\n  "));
    Err(Error::new(cause, "run `cargo nccl build` with this prefix again"))
}

pub fn run(prefix: &Path, output: &Output) -> Result<()> {
    let manifest = Manifest::read(prefix)?;
    let problems = manifest.problems(prefix);
    let mut rows = rows(&manifest.key, &manifest.plan);
    let reproducible = if manifest.reproducible { "yes" } else { "no (CUDA before 12.9, or debug info)" };
    rows.push(("reproducible", reproducible.into()));
    let total = manifest.files.len();
    rows.push(("files", format!("{} of {total} verified", total - problems.len())));
    let mut json = json!(manifest);
    json["problems"] = json!(problems);
    output.result(json, table(rows));
    require_intact(prefix, &problems)
}
