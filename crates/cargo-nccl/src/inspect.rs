//! `inspect`: the manifest of a prefix, bundle or wheel, and whether the files still match it.

use std::{fs, path::Path};

use nccl_build::{
    Error,
    internal::{Account, Contents, IoResultExt, Manifest, Recipe, Result},
};
use serde_json::json;

use crate::{
    output::{Output, table},
    wheel,
};

pub fn rows(key: &str, plan: &Recipe, account: &Account) -> Vec<(&'static str, String)> {
    let yes_no = |on: bool| if on { "yes" } else { "no" }.to_owned();
    let bitcode =
        plan.bitcode.as_ref().map(|bitcode| format!("{}, LLVM {}", bitcode.arch, bitcode.llvm_version));
    let mut rows = vec![("NCCL", plan.full_version()), ("source", plan.source_sha256.clone())];
    rows.extend(plan.patches.iter().map(|patch| ("patch", format!("{:.12} {}", patch.sha256, patch.name))));
    let unapplied = account.fixes.iter().filter(|fix| fix.outcome != "applied");
    rows.extend(unapplied.map(|fix| ("fix", format!("{}: {}", fix.outcome, fix.name))));
    rows.extend((!plan.options.is_empty()).then(|| ("options", plan.options_text())));
    rows.extend([
        ("build system", plan.build_system.to_string()),
        ("stock", yes_no(plan.stock)),
        ("target", plan.target.clone()),
        ("architectures", plan.archs.clone()),
        ("kernels", plan.kernels.clone()),
        ("static", yes_no(plan.static_library)),
        ("bitcode", bitcode.unwrap_or(yes_no(false))),
        ("fast compile", yes_no(plan.fast_compile)),
        ("debug info", yes_no(plan.debug_info)),
        ("portable", yes_no(plan.portable)),
        ("CUDA", plan.cuda_version.clone()),
        ("C++ compiler", plan.host_compiler.clone()),
        ("key", key.to_owned()),
    ]);
    let verb = |applied| if applied { "applied" } else { "declined" };
    rows.extend(
        account
            .passes
            .iter()
            .map(|pass| ("pass", format!("{} {}: {}", pass.name, verb(pass.applied), pass.reason))),
    );
    rows
}

pub fn require_intact(prefix: &Path, problems: &[String]) -> Result<()> {
    if problems.is_empty() {
        return Ok(());
    }
    let cause = format!("{} is damaged:\n  {}", prefix.display(), problems.join("\n  "));
    Err(Error::new(cause, "run `cargo nccl build` with this prefix again"))
}

/// The manifest, what differs from it, and how many files were checked.
fn read(path: &Path) -> Result<(Manifest, Vec<String>, usize)> {
    if path.extension().is_some_and(|end| end == "whl") {
        return wheel::verify(path);
    }
    let (manifest, problems) = if path.is_file() {
        (Contents::from_bundle(&fs::read(path).cannot("read", path)?)?.manifest, Vec::new())
    } else {
        let manifest = Manifest::read(path)?;
        let problems = manifest.problems(path);
        (manifest, problems)
    };
    let total = manifest.files.len();
    Ok((manifest, problems, total))
}

pub fn run(prefix: &Path, output: &Output) -> Result<()> {
    let (manifest, problems, total) = read(prefix)?;
    let mut rows = rows(&manifest.key, &manifest.plan, &manifest.account);
    rows.extend((!manifest.links.is_empty()).then(|| ("also links", manifest.links.join(" "))));
    for (name, versions) in &manifest.requires {
        let versions: Vec<_> =
            versions.iter().map(|(library, version)| format!("{library} {version}")).collect();
        rows.push(("needs", format!("{name}: {}", versions.join(", "))));
    }
    rows.push(("reproducible", if manifest.reproducible { "yes" } else { "no" }.into()));
    rows.push(("files", format!("{} of {total} verified", total - problems.len())));
    let mut json = json!(manifest);
    json["problems"] = json!(problems);
    output.result(json, table(rows))?;
    require_intact(prefix, &problems)
}
