//! Builds with NCCL's CMake port, whose source lists assets/cmake regroups.

mod configuration;
mod glue;
#[cfg(all(test, unix))]
mod tests;

use std::{fs, path::Path};

use super::{bitcode, diagnose::Failure, job::Job, progress::Progress};
use crate::{
    files,
    model::manifest::{Entries, Entry},
    store::contents::{BITCODE_PATH, STATIC_LIBRARY_PATH},
    tools::builders::Generator,
};

const BITCODE_FOLDER: &str = "source/bindings/ir";
const BITCODE_HEADER: &str = "nccl_device_wrapper.h";

/// By the steps of NVIDIA's Makefile.
fn build_bitcode(job: &mut Job<'_>, entries: &mut Entries) -> Result<(), Failure> {
    let (Some(llvm), Some(recipe)) = (&job.resolved.llvm, &job.resolved.recipe.bitcode) else {
        return Ok(());
    };
    let (major, minor) = job.resolved.toolkit.release();
    let arguments = format!(
        "-c -emit-llvm -O1 -std=gnu++17 -x cuda --cuda-device-only --cuda-gpu-arch={} --cuda-path=cuda {} \
         -Ibuild/include -Isource/src/include -Isource/src/include/nccl_device -Isource/src/device \
         -isystem cuda/include/cccl -D__clang_llvm_bitcode_lib__ -DCUDA_MAJOR={major} -DCUDA_MINOR={minor} \
         {BITCODE_FOLDER}/nccl_device_wrapper__impl.h -o build/raw.bc",
        recipe.arch,
        bitcode::begin(job)?.join(" ")
    );
    bitcode::run(job, &llvm.clang, &arguments)?;
    let passes = "--passes=internalize,inline,globaldce -internalize-public-api-list=*nccl*";
    bitcode::run(job, &llvm.opt, &format!("{passes} build/raw.bc -o build/optimised.bc"))?;
    entries.insert(
        BITCODE_PATH.into(),
        Entry::File(bitcode::cleaned(job, llvm, Path::new("build/optimised.bc"))?),
    );
    let header = files::read(&job.tree.root.join(BITCODE_FOLDER).join(BITCODE_HEADER))?;
    entries.insert(format!("include/{BITCODE_HEADER}"), Entry::File(header));
    Ok(())
}

pub(super) fn build(job: &mut Job<'_>, cmake: &Path, generator: &Generator) -> Result<Entries, Failure> {
    let (recipe, build_dir) = (&job.resolved.recipe, job.tree.build_dir());
    glue::write(job)?;
    configuration::configure(job, cmake, generator)?;
    let mut command = job.command(&generator.program)?;
    command.arg("nccl_header");
    job.run("making NCCL's headers", command)?;

    // Before the long part, since clang is the tool most likely to be at odds with the toolkit.
    let mut entries = Entries::new();
    build_bitcode(job, &mut entries)?;
    let costs = fs::read_to_string(build_dir.join("nccl-src/units/costs.tsv")).unwrap_or_default();
    let mut command = job.command(&generator.program)?;
    command.arg(format!("-j{}", job.jobs)).arg("nccl_src");
    let outcome = job.compile("NCCL", command, Progress::by_cost(&costs, recipe.gencode.len()))?;
    job.check("compiling NCCL", &outcome)?;

    let headers = files::list(&build_dir.join("include"))?
        .into_iter()
        .map(|name| format!("include/{}", name.display()));
    let linked = [
        (format!("lib/libnccl.so.{}", recipe.version), "libnccl_src_shared.so"),
        ("bin/ncclras".into(), "nccl_src_ras"),
        (STATIC_LIBRARY_PATH.into(), "libnccl_src_static.a"),
    ];
    let linked = linked.into_iter().filter(|(name, _)| recipe.static_library || name != STATIC_LIBRARY_PATH);
    let linked = linked.map(|(name, built)| (name, format!("nccl-src/linked/{built}")));
    for (name, built) in headers.map(|name| (name.clone(), name)).chain(linked) {
        entries.insert(name, Entry::File(files::read(&build_dir.join(built))?));
    }
    Ok(entries)
}
