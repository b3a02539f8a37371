//! Writes the plan for our CMake and Python files to read. This is the one description of both files.

use std::path::Path;

use serde_json::{Value, json};

use crate::{
    compile::{guard, job::Job},
    error::Result,
    files,
    model::{archs::Archs, kernels::Kernels, release::Tuning},
    source::tree::Tree,
};

/// The part of selection.json that device_units.py reads.
pub(super) fn device_selection(kernels: &Kernels, archs: &Archs, fp8_multimem_gpus: &[u32]) -> Value {
    json!({
        // Calls as the generator names them, or null for all.
        "calls": (!kernels.has_every_call()).then(|| kernels.generator_calls()),
        "families": kernels.family_names(),
        "archs": archs.0.iter().map(|image| image.arch.number).collect::<Vec<_>>(),
        "fp8_multimem_gpus": fp8_multimem_gpus,
    })
}

/// Only sources that are as in the release are merged, so one that the user edits is compiled by itself.
fn host_groups(tuning: &Tuning, users: &Tree) -> Vec<Vec<&'static str>> {
    let known = tuning.known_files();
    let is_unchanged = |name: &&str| {
        let path = format!("src/{name}");
        users.0.get(&path).is_some_and(|bytes| known.get(&*path) == Some(&&*Tuning::digest(bytes)))
    };
    tuning.host_groups().into_iter().map(|group| group.into_iter().filter(is_unchanged).collect()).collect()
}

/// New sources that the Makefile would find by itself, by their paths below `src/`.
fn added_host_sources<'a>(tuning: &Tuning, users: &'a Tree) -> Vec<&'a str> {
    let known = tuning.known_files();
    let is_globbed = |name: &str| {
        name.rsplit_once('/')
            .is_some_and(|(folder, _)| tuning.globbed.iter().any(|globbed| globbed == folder))
    };
    let added = users
        .0
        .keys()
        .filter(|name| name.ends_with(".cc") && is_globbed(name) && !known.contains_key(name.as_str()));
    added.filter_map(|name| name.strip_prefix("src/")).collect()
}

pub(super) fn write(job: &Job<'_>) -> Result<()> {
    let (resolved, glue) = (job.resolved, job.tree.glue_dir());
    let (recipe, flags) = (&resolved.recipe, &resolved.recipe.flags);
    let write = |name: &str, text: &str| files::write_atomically(&glue.join(name), text.as_bytes(), false);
    write(&format!("guard/{}", guard::HELD_HEADER), &guard::held_header(&resolved.kernels, &resolved.archs))?;

    let tuning = Tuning::of(&recipe.version).expect("only a tested release takes this route");
    let users = resolved.source.tree(job.context)?;
    let mut selection = device_selection(&resolved.kernels, &resolved.archs, &resolved.fp8_multimem_gpus);
    selection["host_groups"] = json!(host_groups(&tuning, users));
    selection["added_host_sources"] = json!(added_host_sources(&tuning, users));
    write("selection.json", &selection.to_string())?;

    let with_gencode = |flags: &[String], gencode: &[String]| {
        let gencode = gencode.iter().map(|value| format!("-gencode={value}"));
        flags.iter().cloned().chain(gencode).collect::<Vec<_>>().join(";")
    };
    let path = |path: &Path| path.display().to_string();
    // Every value is ours or a plain path, so none needs escaping. The launcher adds all other flags.
    let settings = [
        ("GLUE", path(&glue)),
        ("STATIC", recipe.static_library.to_string()),
        ("CUDA_VERSION", recipe.cuda_version.clone()),
        ("CUDA_INCLUDE", path(&job.toolkit.include)),
        ("CUDA_LIB", path(&job.toolkit.lib)),
        ("COLLECTIVE_FLAGS", with_gencode(&flags.collective_kernels, &recipe.gencode)),
        ("SYMMETRIC_FLAGS", with_gencode(&flags.symmetric_kernels, &recipe.gencode)),
        ("MULTIMEM_FLAGS", with_gencode(&flags.symmetric_kernels, &recipe.fp8_multimem_gencode)),
        ("DEVICE_LINK_FLAGS", with_gencode(&[], &recipe.gencode)),
    ];
    let lines = settings.iter().map(|(name, value)| format!("set(NCCL_SRC_{name} \"{value}\")\n"));
    write("settings.cmake", &lines.collect::<String>())
}
