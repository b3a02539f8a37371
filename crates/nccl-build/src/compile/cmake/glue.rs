//! Writes the plan for assets/python/build.py to read. This is the one description of that file.

use serde_json::{Value, json};

use crate::{
    compile::{guard, job::Job},
    error::Result,
    files,
    model::{
        archs::{Archs, Image},
        kernels::Kernels,
        release::{HostGroup, Tuning},
    },
    source::tree::Tree,
};

/// The part of the plan that says which device code is built.
pub(super) fn device_selection(kernels: &Kernels, fp8_multimem_gpus: &[u32]) -> Value {
    json!({
        // Calls as the generator names them, or null for all.
        "calls": (!kernels.has_every_call()).then(|| kernels.generator_calls()),
        "families": kernels.family_names(),
        "fp8_multimem_gpus": fp8_multimem_gpus,
    })
}

fn images(archs: &Archs) -> Value {
    let describe = |image: &Image| json!({ "gencode": image.gencode(), "arch": image.arch.number, "code": image.code_name() });
    archs.0.iter().map(describe).collect()
}

/// Only sources that are as in the release are merged, so one that the user edits is compiled by itself.
fn host_groups(tuning: &Tuning, users: &Tree) -> Value {
    let known = tuning.known_files();
    let is_unchanged = |name: &&str| {
        let path = format!("src/{name}");
        users.0.get(&path).is_some_and(|bytes| known.get(&*path) == Some(&&*Tuning::digest(bytes)))
    };
    let describe = |group: HostGroup| {
        let sources: Vec<_> = group.sources.into_iter().filter(is_unchanged).collect();
        json!({ "sources": sources, "is_setup": group.is_setup })
    };
    tuning.host_groups().into_iter().map(describe).collect()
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

/// `bitcode` has the commands that make it, each of which ends with its output.
pub(super) fn write(job: &Job<'_>, bitcode: &[Vec<String>]) -> Result<()> {
    let (resolved, glue) = (job.resolved, job.tree.glue_dir());
    let (recipe, flags) = (&resolved.recipe, &resolved.recipe.flags);
    let write = |name: &str, text: &str| files::write_atomically(&glue.join(name), text.as_bytes(), false);
    write(&format!("guard/{}", guard::HELD_HEADER), &guard::held_header(&resolved.kernels, &resolved.archs))?;

    let tuning = Tuning::of(&recipe.version).expect("only a tested release takes this route");
    let users = resolved.source.tree(job.context)?;
    let mut plan = device_selection(&resolved.kernels, &resolved.fp8_multimem_gpus);
    plan["images"] = images(&resolved.archs);
    plan["fp8_multimem_images"] = images(&resolved.fp8_multimem_archs);
    plan["cubins"] = json!(flags.cubins);
    // The launcher adds all other flags.
    plan["collective_flags"] = json!(flags.collective_kernels);
    plan["symmetric_flags"] = json!(flags.symmetric_kernels);
    plan["host_flags"] = json!(flags.host_code);
    plan["setup_flags"] = json!(flags.setup_code);
    plan["host_groups"] = host_groups(&tuning, users);
    plan["added_host_sources"] = json!(added_host_sources(&tuning, users));
    plan["cuda_runtime"] = json!(job.toolkit.lib.join("libcudart_static.a"));
    plan["static"] = json!(recipe.static_library);
    plan["bitcode"] = json!(bitcode);
    write("plan.json", &plan.to_string())
}
