//! Compiles a plan in a work tree that later plans reuse.

mod bitcode;
mod cmake;
mod diagnose;
mod jobs;
mod log;
pub(crate) mod paths;
mod progress;
mod settings;
#[cfg(all(test, unix))]
mod tests;
mod work_tree;

use crate::{
    Event,
    cache::Cache,
    config::Config,
    error::Result,
    files,
    plan::Resolved,
    prefix::{Contents, Outputs},
    preflight,
    tools::builders::Builders,
};
use {cmake::CMake, log::Log, paths::ToolkitPaths, work_tree::WorkTree};

pub(crate) fn compile(config: Config<'_>, cache: &Cache, resolved: &Resolved) -> Result<Contents> {
    let (context, recipe) = (config.context, &resolved.recipe);
    let builders = Builders::find(context)?;
    let launcher = config.launcher()?;
    let source = resolved.source.patched_tree(config)?;

    let tree = WorkTree::open(context, cache, resolved, &builders)?;
    preflight::disk_space(&tree.root, &resolved.kernels, recipe.gencode.len())?;
    let toolkit = ToolkitPaths::new(&resolved.toolkit, &tree.root)?;
    let user_flags = [&recipe.flags.user_nvcc_prepend[..], &recipe.flags.user_nvcc_append].concat();
    preflight::trial_compile(context, &toolkit.nvcc, &resolved.cxx.path, &user_flags, &tree.run_dir)?;

    let mut log = Log::create(&tree.root.join("logs").join(format!("{}.log", &recipe.key()[..12])))?;
    log.line(&serde_json::to_string_pretty(recipe).expect("a recipe is plain data"))?;
    log.line(&format!(
        "nvcc: {}\nC++ compiler: {}",
        resolved.toolkit.nvcc.display(),
        resolved.cxx.path.display()
    ))?;
    context.emit(Event::Phase("Configuring", &recipe.summary()));
    context.emit(Event::Log(log.path()));
    tree.take_source(&source)?;
    settings::write(&tree, resolved, &toolkit)?;
    let cmake = CMake { config, tree: &tree, resolved, builders: &builders, toolkit: &toolkit, launcher };
    cmake.configure(&mut log)?;

    // Before the long part, since clang is the tool most likely to be at odds with the toolkit.
    let bitcode = bitcode::build(context, &tree, resolved, &toolkit, &mut log)?;
    cmake.build(&mut log)?;

    let include = tree.build_dir().join("include");
    let mut headers = Vec::new();
    for name in files::list(&include)? {
        if name.extension().is_some_and(|extension| extension != work_tree::SEAL) {
            headers.push((name.to_string_lossy().into_owned(), files::read(&include.join(&name))?));
        }
    }
    if bitcode.is_some() {
        let header = files::read(&tree.source_dir().join("bindings/ir").join(bitcode::HEADER))?;
        headers.push((bitcode::HEADER.to_owned(), header));
    }
    let linked = |name: &str| files::read(&tree.linked_dir().join(name));
    let static_libraries =
        || Ok([linked("libnccl_src_static.a")?, files::read(&resolved.toolkit.static_runtime())?]);
    let outputs = Outputs {
        headers,
        shared: linked("libnccl_src_shared.so")?,
        ras_client: linked("nccl_src_ras")?,
        static_libraries: recipe.static_library.then(static_libraries).transpose()?,
        bitcode,
    };
    files::remove(&tree.linked_dir())?;
    // Debug info names the folder of the build, which is what lets a debugger find the source.
    let reproducible = resolved.toolkit.has_modern_flags() && !recipe.debug_info;
    Ok(Contents::assemble(recipe, reproducible, &source, outputs))
}
