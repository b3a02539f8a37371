//! Compiles a plan, with CMake or with make, in a work tree that later plans reuse.

mod bitcode;
mod cmake;
pub(crate) mod database;
mod diagnose;
pub(crate) mod flags;
mod guard;
mod job;
mod jobs;
mod launcher;
mod log;
mod make;
pub(crate) mod preflight;
mod progress;
pub(crate) mod resolved;
pub(crate) mod route;
mod work_tree;

pub(crate) use diagnose::Failure;
use {job::Job, resolved::Resolved};

use crate::{
    files,
    model::{
        manifest::{Entries, Entry},
        recipe::BuildSystem,
    },
    settings::Context,
    store::{
        cache::{Built, Cache},
        contents::{Contents, Outputs, RUNTIME_DIR, STATIC_LIBRARY_PATH},
        elf,
        inputs::Inputs,
    },
    tools::builders,
};

/// Takes out of the outputs what ties them to this machine and this moment.
fn without_traces(entries: &mut Entries, keeps_rpath: bool) {
    for entry in entries.values_mut() {
        if let Entry::File(bytes) = entry
            && elf::normalise_archive(bytes).is_none()
            && !keeps_rpath
        {
            elf::remove_rpath(bytes);
        }
    }
}

/// `key` is that of the plan that the build began with.
pub(crate) fn compile(
    context: &Context,
    cache: &Cache,
    resolved: &Resolved,
    key: &str,
) -> Result<Built, Failure> {
    let recipe = &resolved.recipe;
    // The build tools are looked for first, as the start of a job takes seconds.
    let (mut entries, mut job) = match recipe.build_system {
        BuildSystem::Make => {
            let (program, mut job) = (builders::find_make(context)?, Job::start(context, cache, resolved)?);
            (make::build(&mut job, &program)?, job)
        }
        BuildSystem::CMake => {
            let program =
                builders::find_cmake(context).map_err(|error| error.or("set NCCL_SRC_BUILD_SYSTEM=make"))?;
            let (generator, mut job) =
                (builders::find_generator(context)?, Job::start(context, cache, resolved)?);
            // A broken nvcc fails there as soon as it would in a trial, which then says more about why.
            let built = cmake::build(&mut job, &program, &generator);
            (built.map_err(|failure| job.try_nvcc().map_or_else(Failure::from, |()| failure))?, job)
        }
    };
    job.log_usage()?;

    let records = job.launcher.records();
    without_traces(&mut entries, launcher::sets_rpath(&records));
    if recipe.static_library {
        let runtime = files::read(&resolved.toolkit.static_runtime())?;
        entries.insert(format!("{RUNTIME_DIR}/libcudart_static.a"), Entry::File(runtime));
    } else {
        entries.remove(STATIC_LIBRARY_PATH);
    }
    for name in ["LICENSE.txt", "ThirdPartyNotices.txt"] {
        let text = job.source.0.get(name).map(|bytes| Entry::File(bytes.to_vec()));
        entries.extend(text.map(|text| (format!("share/doc/nccl/{name}"), text)));
    }
    let root = job.tree.root.to_string_lossy();
    let names_the_tree = |entry: &Entry| matches!(entry, Entry::File(bytes) if files::contains(bytes, &root));
    // Debug info names the folder of the build, and may be compressed.
    let reproducible = !flags::has_debug_info(recipe) && !entries.values().any(names_the_tree);
    let outputs = Outputs { entries, links: launcher::added_libraries(&records), reproducible };
    let built = Built {
        contents: Contents::assemble(key, recipe, outputs),
        inputs: Inputs::new(&job.launcher.outside_inputs(), &resolved.toolkit.places()),
        commands: database::with_placeholders(&records, &job.tree.root, &resolved.cxx.path),
    };
    files::remove(&job.tree.build_dir())?;
    Ok(built)
}
