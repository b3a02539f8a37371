//! Builds with the tree's own Makefile, by its documented targets and variables.
//!
//! Only one release can be tested, so this names no file of any, and takes whatever the Makefile made.

use std::{collections::BTreeMap, fs, path::Path, process::Command};

use super::{bitcode, diagnose::Failure, job::Job, progress::Progress};
use crate::{
    error::{Error, Result},
    files,
    model::{
        kernels::Kernels,
        manifest::{Entries, Entry, resolve_link},
    },
    store::contents::{BITCODE_PATH, entry_on_disk},
};

/// A pattern for all but the reductions that are left out, so that what we have never heard of is kept.
/// It has no `*`, which the generator rewrites, and nothing that make or a shell acts on in double quotes.
fn only_funcs(kernels: &Kernels) -> String {
    let mut left_out: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (name, _) in kernels.generator_reductions().iter().filter(|(_, is_needed)| !**is_needed) {
        let (call, data_type) = name.rsplit_once(' ').unwrap_or_default();
        left_out.entry(call.to_owned()).or_default().push(data_type.to_owned());
    }
    let alternatives: Vec<_> =
        left_out.iter().map(|(call, types)| format!("{call} ({}) ", types.join("|"))).collect();
    if alternatives.is_empty() { String::new() } else { format!("(?!{}).+", alternatives.join("|")) }
}

fn make_command(job: &Job<'_>, make: &Path) -> Result<Command> {
    let (tree, recipe) = (&job.tree, &job.resolved.recipe);
    let (major, minor) = job.resolved.toolkit.release();
    let gencode: Vec<_> = recipe.gencode.iter().map(|value| format!("-gencode={value}")).collect();
    let variables = [
        ("BUILDDIR", tree.build_dir().into()),
        ("CUDA_HOME", tree.cuda_dir().into()),
        // The Makefile would run nvcc each time that it reads one of these.
        ("CUDA_VERSION", format!("{major}.{minor}").into()),
        ("CUDA_MAJOR", major.to_string().into()),
        ("CUDA_MINOR", minor.to_string().into()),
        ("NVCC", job.shim("nvcc", &job.toolkit.nvcc)?),
        ("CXX", job.shim("c++", &job.resolved.cxx.path)?),
        ("NVCC_GENCODE", gencode.join(" ").into()),
        ("ONLY_FUNCS", only_funcs(&job.resolved.kernels).into()),
    ];
    // The generators ask for it by name.
    let python_dir = tree.glue_dir().join("python-path");
    files::link(&python_dir.join("python3"), &job.python)?;
    let search_path = [&python_dir].into_iter().chain(&job.context.settings.tools.search_path);

    let mut command = job.command(make)?;
    command.current_dir(tree.source_dir()).env("PATH", std::env::join_paths(search_path).unwrap_or_default());
    command.arg(format!("-j{}", job.jobs));
    command.args(variables.iter().map(|(name, value)| format!("{name}={}", value.display())));
    command.args(recipe.options.iter().map(|(name, value)| format!("{name}={value}")));
    Ok(command)
}

/// The guard lets the selected reductions through, so each must have a real function in the generated table.
fn check_function_table(job: &Job<'_>) -> Result<(), Failure> {
    let kernels = &job.resolved.kernels;
    if only_funcs(kernels).is_empty() {
        return Ok(());
    }
    let build_dir = job.tree.build_dir();
    let generated =
        files::list(&build_dir)?.into_iter().filter(|name| name.extension().is_some_and(|end| end == "cu"));
    let mut texts = generated.filter_map(|name| fs::read_to_string(build_dir.join(name)).ok());
    let table = texts.find_map(|text| Some(text.split_once("ncclDevFuncTable[")?.1.to_owned()));
    let table = table.ok_or_else(|| Failure::ours("its generator wrote no ncclDevFuncTable".into()))?;
    let has_fp8 = job.source.0.values().any(|bytes| files::contains(bytes, "ncclFloat8e4m3"));
    for (name, _) in kernels.generator_reductions().iter().filter(|(_, is_needed)| **is_needed) {
        // A signed type may run the function of its unsigned twin.
        let is_in_table =
            |name: &str| table.contains(&format!("ncclDevFunc_{}_RING_SIMPLE", name.replace(' ', "_")));
        if !is_in_table(name) && !is_in_table(&name.replace(" i", " u")) && (has_fp8 || !name.contains(" f8"))
        {
            return Err(Failure::ours(format!("its generator made no function for {name}")));
        }
    }
    Ok(())
}

fn build_bitcode(job: &mut Job<'_>, make: &Path) -> Result<(), Failure> {
    let (Some(llvm), Some(recipe)) = (&job.resolved.llvm, &job.resolved.recipe.bitcode) else {
        return Ok(());
    };
    let clang = bitcode::prepare_clang(job, llvm)?;
    let mut command = make_command(job, make)?;
    command.args([
        "--old-file=src.build",
        "ir.build",
        "EMIT_LLVM_IR=1",
        &format!("BITCODE_LIB_ARCH={}", recipe.arch),
    ]);
    command.arg(format!("CLANG={}", job.shim("clang", &clang)?.display()));
    for (name, program) in
        [("OPT", &llvm.opt), ("LLVM_DIS", &llvm.disassembler), ("LLVM_AS", &llvm.assembler)]
    {
        command.arg(format!("{name}={}", job.tree.plain(program, name)?.display()));
    }
    job.run("building the bitcode", command)?;
    let path = job.tree.build_dir().join(BITCODE_PATH);
    let cleaned = bitcode::cleaned(job, llvm, &path)?;
    Ok(files::write_atomically(&path, &cleaned, false)?)
}

fn outputs(job: &Job<'_>) -> Result<Entries> {
    let build_dir = job.tree.build_dir();
    let mut entries = Entries::new();
    for top in ["bin", "include", "lib", "share"] {
        for name in files::list(&build_dir.join(top))? {
            let name = format!("{top}/{}", name.display());
            let stays_inside = |entry: &Entry| !matches!(entry, Entry::Link(target) if resolve_link(&name, target).is_none());
            let copy = || fs::read(build_dir.join(&name)).ok().map(Entry::File);
            let entry = entry_on_disk(&build_dir.join(&name)).filter(stays_inside).or_else(copy);
            entries.extend(entry.map(|entry| (name, entry)));
        }
    }
    let library = format!("lib/libnccl.so.{}", job.resolved.recipe.version);
    if !matches!(entries.get(&library), Some(Entry::File(_))) {
        let missing = |_| {
            Error::new("the Makefile made no lib/libnccl.so", "keep that name for the library in your fork")
        };
        entries.insert(library, Entry::File(fs::read(build_dir.join("lib/libnccl.so")).map_err(missing)?));
    }
    Ok(entries)
}

pub(super) fn build(job: &mut Job<'_>, make: &Path) -> Result<Entries, Failure> {
    job.try_nvcc()?;
    // Host code is quick, and is where a tree that we have never seen is most likely to fail.
    job.launcher.set("host_only", ["1"]);
    job.launcher.save()?;
    job.log.line("Device code waits for the second run of make, so the first reports errors for it.")?;
    let mut command = make_command(job, make)?;
    command.args(["--keep-going", "src.build"]);
    let host_sources = job.source.0.keys().filter(|name| name.starts_with("src/"));
    let host_sources = host_sources.filter(|name| name.ends_with(".cc") || name.ends_with(".cpp"));
    let progress = Progress::evenly(host_sources.map(|name| files::name_of(Path::new(name))));
    let outcome = job.compile("NCCL's host code", command, progress)?;
    let deferred = job.launcher.deferred();
    if deferred.is_empty() || job.launcher.failure().is_some() {
        job.check("compiling NCCL", &outcome)?;
    }
    check_function_table(job)?;
    // Before the long part, since clang is the tool most likely to be at odds with the toolkit.
    build_bitcode(job, make)?;

    if !deferred.is_empty() {
        job.launcher.set("host_only", None::<&str>);
        job.launcher.save()?;
        let mut command = make_command(job, make)?;
        command.arg("src.build");
        let outcome = job.compile("NCCL's device code", command, Progress::evenly(deferred))?;
        job.check("compiling NCCL", &outcome)?;
    }
    Ok(outputs(job)?)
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
