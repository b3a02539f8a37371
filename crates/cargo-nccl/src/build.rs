//! `build`, `plan`, `vendor` and `checkout`.

use std::time::Instant;

use indicatif::HumanBytes;
use nccl_build::{
    Build, Error,
    internal::{KEPT_BY_CARGO_VENDOR, Manifest, Result},
};
use serde_json::json;

use crate::{
    args::{BuildArgs, BuildCommand, CheckoutArgs, DEFAULT_VENDOR_DIR, VendorArgs, set},
    inspect,
    output::{Output, table},
};

pub fn build(args: &BuildCommand, output: &Output) -> Result<()> {
    let started = Instant::now();
    let build = set(args.build.to_build(output)?, Build::compile_commands, args.compile_commands.as_ref());
    let artifacts = build.try_build(&args.build.prefix)?;
    let seconds = started.elapsed().as_secs_f64();
    let manifest = Manifest::read(artifacts.root())?;
    let size = artifacts.root().join(manifest.plan.library()).metadata().map(|file| HumanBytes(file.len()));
    let size = size.map(|size| format!("; the library is {size}")).unwrap_or_default();
    let summary = format!("{} in {seconds:.1}s{size}", manifest.plan.summary());
    output.status("Finished", summary);
    let result = json!({
        "format": 1,
        "prefix": artifacts.root().to_string_lossy(),
        "key": manifest.key,
        "version": artifacts.version(),
        "commit": manifest.plan.commit,
        "build_system": manifest.plan.build_system,
        "archs": artifacts.archs(),
        "kernels": artifacts.kernels(),
        "compiled": artifacts.was_compiled(),
        "seconds": seconds,
    });
    output.result(result, artifacts.root().display())
}

pub fn plan(args: &BuildArgs, output: &Output) -> Result<()> {
    let plan = args.to_build(output)?.plan()?;
    let (selected, all) = plan.device_functions();
    let functions = if all == 0 { "an unknown number of".into() } else { format!("{selected} of {all}") };
    let work = format!("{functions} device functions, for {} GPU code image(s)", plan.gencode().len());
    let mut rows = inspect::rows(plan.key(), plan.recipe(), plan.report());
    rows.extend(plan.nvcc().map(|nvcc| ("nvcc", nvcc.display().to_string())));
    rows.extend((!plan.recipe().no_library).then_some(("size", work)));
    rows.extend(
        plan.report()
            .cpu_minutes
            .map(|minutes| ("cost", format!("about {minutes} CPU minutes, with nothing cached"))),
    );
    let extras = plan.available_extras().unwrap_or_default();
    rows.extend(extras.iter().map(|folder| ("can add", format!("--extra {folder}"))));
    rows.push(("cached", if plan.is_cached() { "yes: nothing would be compiled" } else { "no" }.into()));
    let json = serde_json::to_value(&plan).map_err(|error| {
        Error::new(format!("cannot print the plan: {error}"), "use tools whose paths are UTF-8")
    })?;
    output.result(json, table(rows))
}

pub fn checkout(args: &CheckoutArgs, output: &Output) -> Result<()> {
    let (conflict, folder) = (args.source.to_build(output)?.checkout(&args.dir)?, args.dir.display());
    let stopped_at = conflict.as_ref().map(Error::problem);
    output.result(
        json!({ "format": 1, "path": args.dir.to_string_lossy(), "conflict": stopped_at }),
        &folder,
    )?;
    let next = format!(
        "in {folder}, resolve them, `git add` them and run `git cherry-pick --continue`; then build with `--git {folder}`"
    );
    stopped_at.map_or(Ok(()), |problem| Err(Error::new(problem, next)))
}

pub fn vendor(args: &VendorArgs, output: &Output) -> Result<()> {
    let folder = args.dir.as_deref().unwrap_or(DEFAULT_VENDOR_DIR.as_ref());
    let kept = args.dir.is_none().then(|| folder.join(KEPT_BY_CARGO_VENDOR));
    let folders: Vec<_> = [folder].into_iter().chain(kept.as_deref()).collect();
    let (path, sha256) = args.source.to_build(output)?.vendor_dir(folder).vendor(&folders)?;
    output.status("Vendored", format!("sha256 {sha256}; name the file with NCCL_SRC_ARCHIVE"));
    output.result(json!({ "format": 1, "path": path.to_string_lossy(), "sha256": sha256 }), path.display())
}
