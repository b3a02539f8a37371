//! Builds from NCCL's CMake port. CMake says what there is to compile, and assets/python/build.py
//! regroups and compiles it.

mod configuration;
mod glue;
#[cfg(all(test, unix))]
mod tests;

use std::path::Path;

use super::{bitcode, diagnose::Failure, job::Job, progress::Progress};
use crate::{
    error::Result,
    files,
    model::manifest::{Entries, Entry},
    store::contents::{BITCODE_PATH, STATIC_LIBRARY_PATH},
    tools::builders::Generator,
};

const BITCODE_FOLDER: &str = "source/bindings/ir";
const BITCODE_HEADER: &str = "nccl_device_wrapper.h";

/// The steps of NVIDIA's Makefile, with paths from the build folder.
fn bitcode_commands(job: &mut Job<'_>) -> Result<Vec<Vec<String>>> {
    let (Some(llvm), Some(recipe)) = (&job.resolved.llvm, &job.resolved.recipe.bitcode) else {
        return Ok(Vec::new());
    };
    let (major, minor) = job.resolved.toolkit.release();
    let compile = format!(
        "{} -c -emit-llvm -O1 -std=gnu++17 -x cuda --cuda-device-only --cuda-gpu-arch={} --cuda-path=../cuda \
         -Iinclude -I../source/src/include -I../source/src/include/nccl_device -I../source/src/device \
         -isystem ../cuda/include/cccl -D__clang_llvm_bitcode_lib__ -DCUDA_MAJOR={major} -DCUDA_MINOR={minor} \
         ../{BITCODE_FOLDER}/nccl_device_wrapper__impl.h -o raw.bc",
        bitcode::prepare_clang(job, llvm)?.display(),
        recipe.arch,
    );
    let optimise = format!(
        "{} --passes=internalize,inline,globaldce -internalize-public-api-list=*nccl* raw.bc -o optimised.bc",
        job.tree.plain(&llvm.opt, "OPT")?.display()
    );
    Ok([compile, optimise].map(|line| line.split_whitespace().map(str::to_owned).collect()).into())
}

pub(super) fn build(job: &mut Job<'_>, cmake: &Path, generator: &Generator) -> Result<Entries, Failure> {
    let (recipe, build_dir) = (&job.resolved.recipe, job.tree.build_dir());
    configuration::configure(job, cmake, generator)?;
    let bitcode_commands = bitcode_commands(job)?;
    glue::write(job, &bitcode_commands)?;
    let mut command = job.command(&job.python)?;
    command.args(["-E", "-S", "-B"]).arg(job.tree.glue_dir().join("python/build.py"));
    let outcome = job.compile("NCCL", command, Progress::Reported)?;
    job.check("compiling NCCL", &outcome)?;

    let mut entries = Entries::new();
    if let Some(llvm) = &job.resolved.llvm {
        let module = bitcode::cleaned(job, llvm, Path::new("build/optimised.bc"))?;
        entries.insert(BITCODE_PATH.into(), Entry::File(module));
        let header = files::read(&job.tree.root.join(BITCODE_FOLDER).join(BITCODE_HEADER))?;
        entries.insert(format!("include/{BITCODE_HEADER}"), Entry::File(header));
    }
    let headers = files::list(&build_dir.join("include"))?
        .into_iter()
        .map(|name| format!("include/{}", name.display()));
    let linked = [
        (format!("lib/libnccl.so.{}", recipe.version), "libnccl.so"),
        ("bin/ncclras".into(), "ncclras"),
        (STATIC_LIBRARY_PATH.into(), "libnccl_static.a"),
    ];
    let linked = linked.into_iter().filter(|(name, _)| recipe.static_library || name != STATIC_LIBRARY_PATH);
    let linked = linked.map(|(name, built)| (name, format!("nccl-src/linked/{built}")));
    for (name, built) in headers.map(|name| (name.clone(), name)).chain(linked) {
        entries.insert(name, Entry::File(files::read(&build_dir.join(built))?));
    }
    Ok(entries)
}
