//! Runs CMake in an empty folder. Its probes of the compilers take seconds, so their outcome is kept, under
//! a hash of all that CMake is given. No other state passes from one build to the next.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{
    compile::{diagnose::Failure, job::Job},
    error::Result,
    files,
    tools::builders::Generator,
};

/// Texts by their paths in the build folder.
type Probed = BTreeMap<PathBuf, String>;

fn command(job: &Job<'_>, cmake: &Path, generator: &Generator) -> Result<Command> {
    let (tree, cxx) = (&job.tree, &job.resolved.cxx.path);
    let (target, flags) = (&job.context.settings.target, &job.resolved.recipe.flags);
    let shown = |path: &Path| path.display().to_string();
    let mut definitions = vec![
        ("CMAKE_PROJECT_NCCL_INCLUDE", shown(&tree.glue_dir().join("cmake/project.cmake"))),
        // No type that CMake or the port knows: Debug adds -G, and the others NDEBUG.
        ("CMAKE_BUILD_TYPE", "NcclSrc".into()),
        ("CMAKE_MAKE_PROGRAM", shown(&tree.plain(&generator.program, "build-tool")?)),
        ("Python3_EXECUTABLE", shown(&job.python)),
        ("CMAKE_CXX_COMPILER", shown(cxx)),
        // The port enables C for example plugins alone, which are not built.
        ("CMAKE_C_COMPILER", shown(cxx)),
        ("CMAKE_C_FLAGS", "-x c".into()),
        ("CMAKE_CUDA_COMPILER", shown(&job.toolkit.nvcc)),
        ("CMAKE_CUDA_HOST_COMPILER", shown(cxx)),
        // CMake links a trial program, and nvcc does not look where pip puts the runtime.
        ("CMAKE_CUDA_FLAGS", format!("-L{}", shown(&job.toolkit.lib))),
        ("CMAKE_CUDA_ARCHITECTURES", "OFF".into()),
        ("CMAKE_TRY_COMPILE_TARGET_TYPE", "STATIC_LIBRARY".into()),
        // CMake 3.25 forgets it in a trial of CUDA alone.
        ("CMAKE_TRY_COMPILE_PLATFORM_VARIABLES", "CMAKE_RANLIB".into()),
        ("CMAKE_COLOR_MAKEFILE", "OFF".into()),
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
    // The launcher adds the user's flags later. This one decides whether the probes run at all.
    let mut users = flags.user_nvcc_prepend.iter().chain(&flags.user_nvcc_append);
    command.envs(
        users
            .find(|flag| flag.ends_with("-allow-unsupported-compiler"))
            .map(|flag| ("NVCC_PREPEND_FLAGS", flag)),
    );
    Ok(command)
}

fn probed_in(build_dir: &Path) -> Probed {
    let versions = files::children(&build_dir.join("CMakeFiles")).into_iter();
    let versions = versions.filter(|path| files::name_of(path).starts_with(|c: char| c.is_ascii_digit()));
    let scripts = versions.flat_map(|folder| files::children(&folder));
    let paths = scripts
        .filter(|path| path.extension().is_some_and(|end| end == "cmake"))
        .chain([build_dir.join("CMakeCache.txt")]);
    paths
        .filter_map(|path| {
            Some((path.strip_prefix(build_dir).ok()?.to_owned(), fs::read_to_string(path).ok()?))
        })
        .collect()
}

/// `None` unless the file is whole.
fn read_kept(path: &Path) -> Option<Probed> {
    let text = fs::read_to_string(path).ok()?;
    let (digest, json) = text.split_once('\n')?;
    serde_json::from_str(json).ok().filter(|_| files::sha256(json.as_bytes()) == digest)
}

pub(super) fn configure(job: &mut Job<'_>, cmake: &Path, generator: &Generator) -> Result<(), Failure> {
    let (recipe, build_dir) = (&job.resolved.recipe, job.tree.build_dir());
    let command = command(job, cmake, generator)?;
    let is_read_by_cmake =
        |name: &str| ["CMakeLists.txt", ".cmake", ".mk"].iter().any(|end| name.ends_with(end));
    let scripts = job.source.0.iter().filter(|(name, _)| is_read_by_cmake(name));
    let scripts: Vec<_> = scripts.map(|(name, bytes)| (name, files::sha256(bytes))).collect();
    let program =
        (cmake, fs::metadata(cmake).map(|file| file.len()).ok(), command.get_args().collect::<Vec<_>>());
    let tools = [&recipe.engine, &recipe.host_compiler, &recipe.cuda_version, &recipe.cuda_components_sha256];
    let kept = job.tree.checked((program, tools, &recipe.environment, scripts));

    let probed = read_kept(&kept);
    for (name, text) in probed.iter().flatten() {
        files::write_atomically(&build_dir.join(name), text.as_bytes(), false)?;
    }
    // A tool that CMake found may since have gone, so what was kept gets no second try.
    files::remove(&kept)?;
    job.run("configuring NCCL", command).map_err(|failure| {
        let why = failure.error.problem().lines().nth(1).unwrap_or_default().trim().to_owned();
        Failure { ours: Some(why), ..failure }
    })?;
    let json =
        serde_json::to_string(&probed.unwrap_or_else(|| probed_in(&build_dir))).expect("the paths are plain");
    Ok(files::write_atomically(
        &kept,
        format!("{}\n{json}", files::sha256(json.as_bytes())).as_bytes(),
        false,
    )?)
}
