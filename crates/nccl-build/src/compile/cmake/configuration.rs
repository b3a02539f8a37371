//! Runs CMake in an empty folder. What it last made is kept, so that an edit to a source needs no new run.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{
    compile::{diagnose::Failure, job::Job},
    error::{IoResultExt, Result},
    files,
    tools::builders::Generator,
};

/// Contents by their paths in the build folder.
type Made = BTreeMap<PathBuf, Vec<u8>>;

/// A hash of what CMake was given and of what it made.
const STAMP: &str = "nccl-src-stamp";

fn command(job: &Job<'_>, cmake: &Path, generator: &Generator) -> Result<Command> {
    let (tree, cxx) = (&job.tree, &job.resolved.cxx.path);
    let target = &job.context.settings.target;
    let shown = |path: &Path| path.display().to_string();
    let mut definitions = vec![
        ("CMAKE_PROJECT_NCCL_INCLUDE", shown(&tree.glue_dir().join("cmake/project.cmake"))),
        // No type that CMake or the port knows: Debug adds -G, and the others NDEBUG.
        ("CMAKE_BUILD_TYPE", "NcclSrc".into()),
        ("CMAKE_MAKE_PROGRAM", shown(&tree.plain(&generator.program, "build-tool")?)),
        ("Python3_EXECUTABLE", shown(&job.python)),
        ("CMAKE_CXX_COMPILER", shown(cxx)),
        ("NCCL_SRC_CUDA_VERSION", job.resolved.recipe.cuda_version.clone()),
        ("NCCL_SRC_CUDA_INCLUDE", shown(&job.toolkit.include)),
        ("NCCL_SRC_CUDA_LIB", shown(&job.toolkit.lib)),
        ("CMAKE_TRY_COMPILE_TARGET_TYPE", "STATIC_LIBRARY".into()),
        // The build tool must never run CMake again because of a file's age.
        ("CMAKE_SUPPRESS_REGENERATION", "ON".into()),
    ];
    if target.is_cross() {
        definitions.push(("CMAKE_SYSTEM_NAME", "Linux".into()));
        definitions.push(("CMAKE_SYSTEM_PROCESSOR", target.cpu.clone()));
    }
    let mut command = job.command(cmake)?;
    command.arg("-S").arg(tree.source_dir()).arg("-B").arg(tree.build_dir());
    command.args(["-G", if generator.is_ninja { "Ninja" } else { "Unix Makefiles" }]);
    command.args(definitions.iter().map(|(name, value)| format!("-D{name}={value}")));
    Ok(command)
}

/// Without our own files, and without CMake's state, which nothing reads after it.
fn made_in(folder: &Path) -> Result<Made> {
    let is_needed = |name: &PathBuf| {
        let is_state = name.iter().any(|part| part == "CMakeFiles") || name.ends_with("build.ninja");
        !is_state && !name.starts_with("glue") && name != Path::new(STAMP)
    };
    let names = files::list(folder)?.into_iter().filter(is_needed);
    names.map(|name| Ok((name.clone(), files::read(&folder.join(name))?))).collect()
}

fn write_to(folder: &Path, made: &Made) -> Result<()> {
    made.iter().try_for_each(|(name, bytes)| {
        let path = folder.join(name);
        files::create_dir(path.parent().unwrap_or(folder))?;
        fs::write(&path, bytes).cannot("write", &path)
    })
}

fn given_to(job: &Job<'_>, command: &Command) -> String {
    let recipe = &job.resolved.recipe;
    let is_only_compiled = |name: &str| [".cc", ".cpp", ".cu"].iter().any(|end| name.ends_with(end));
    let source = job.source.0.iter();
    let source = source.map(|(name, bytes)| (name, (!is_only_compiled(name)).then(|| files::sha256(bytes))));
    let arguments: Vec<_> = command.get_args().collect();
    let tools = [&recipe.engine, &recipe.host_compiler, &recipe.cuda_components_sha256];
    format!(
        "{:?}",
        (command.get_program(), arguments, tools, &recipe.environment, source.collect::<Vec<_>>())
    )
}

fn stamp(given: &str, made: &Made) -> String {
    let hashes: Vec<_> = made.iter().map(|(name, bytes)| (name, files::sha256(bytes))).collect();
    files::sha256(format!("{given}{hashes:?}").as_bytes())
}

pub(super) fn configure(job: &mut Job<'_>, cmake: &Path, generator: &Generator) -> Result<(), Failure> {
    let (build_dir, kept_dir) = (job.tree.build_dir(), job.tree.root.join("configured"));
    let command = command(job, cmake, generator)?;
    let given = given_to(job, &command);
    let kept = made_in(&kept_dir).unwrap_or_default();
    if fs::read_to_string(kept_dir.join(STAMP)).is_ok_and(|text| text == stamp(&given, &kept)) {
        return Ok(write_to(&build_dir, &kept)?);
    }

    job.run("configuring NCCL", command).map_err(|failure| {
        let why = failure.error.problem().lines().nth(1).unwrap_or_default().trim().to_owned();
        Failure { ours: Some(why), ..failure }
    })?;
    let mut command = job.command(&generator.program)?;
    command.arg("nccl_header");
    job.run("making NCCL's headers", command)?;

    let mut made = made_in(&build_dir)?;
    made.insert(STAMP.into(), stamp(&given, &made).into());
    files::remove(&kept_dir)?;
    Ok(write_to(&kept_dir, &made)?)
}
