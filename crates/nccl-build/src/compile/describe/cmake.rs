//! Has NCCL's CMake port list its sources and flags, and makes of them the steps that the Makefile has.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::Command,
};

use super::Undescribed;
use crate::{
    assets,
    compile::{
        passes::cubins::KEEP_KERNELS,
        run::diagnose,
        setup::Setup,
        step::{Call, Step, Tool},
    },
    error::Result,
    files,
    model::tested::{SourceFlags, TestedRelease},
    source::tree::Tree,
    tools::builders,
};

const FILE_API: &str = ".cmake/api/v1";

pub(super) fn command(setup: &Setup<'_>) -> Result<Command> {
    let cmake =
        builders::find_cmake(setup.context).map_err(|error| error.or("set NCCL_SRC_BUILD_SYSTEM=make"))?;
    let (tree, target, generator) =
        (&setup.tree, &setup.context.settings.target, builders::find_generator(setup.context)?);
    let shown = |path: &Path| path.display().to_string();
    let mut definitions = vec![
        ("CMAKE_PROJECT_NCCL_INCLUDE", shown(&tree.glue_dir().join("cmake/project.cmake"))),
        // No type that CMake or the port knows: Debug adds -G, and the others NDEBUG.
        ("CMAKE_BUILD_TYPE", "NcclSrc".into()),
        ("CMAKE_MAKE_PROGRAM", shown(&tree.plain(&generator.program, "build-tool")?)),
        ("Python3_EXECUTABLE", shown(&setup.python)),
        ("CMAKE_CXX_COMPILER", shown(&setup.resolved.cxx.path)),
        ("NCCL_SRC_CUDA_VERSION", setup.resolved.recipe.cuda_version.clone()),
        ("NCCL_SRC_CUDA_INCLUDE", shown(&tree.cuda_dir().join("include"))),
        ("NCCL_SRC_CUDA_LIB", shown(&setup.toolkit.lib)),
        ("CMAKE_TRY_COMPILE_TARGET_TYPE", "STATIC_LIBRARY".into()),
        // The build tool must never run CMake again because of a file's age.
        ("CMAKE_SUPPRESS_REGENERATION", "ON".into()),
    ];
    if target.is_cross() {
        definitions.push(("CMAKE_SYSTEM_NAME", "Linux".into()));
        definitions.push(("CMAKE_SYSTEM_PROCESSOR", target.cpu.clone()));
    }
    let mut command = setup.processes.command(&cmake);
    command.current_dir(&tree.root).arg("-S").arg(tree.source_dir()).arg("-B").arg(tree.build_dir());
    command.args(["-G", if generator.is_ninja { "Ninja" } else { "Unix Makefiles" }]);
    command.args(definitions.iter().map(|(name, value)| format!("-D{name}={value}")));
    Ok(command)
}

/// The files that CMake read, other than its own.
fn build_files(build_dir: &Path) -> Vec<PathBuf> {
    let replies = files::children(&build_dir.join(FILE_API).join("reply"));
    let replies = replies.iter().filter_map(|path| serde_json::from_slice(&files::read(path).ok()?).ok());
    let inputs =
        replies.flat_map(|reply: serde_json::Value| reply["inputs"].as_array().cloned().unwrap_or_default());
    let outside = inputs.filter(|input| input["isExternal"] == true && input["isCMake"] != true);
    outside.filter_map(|input| Some(input["path"].as_str()?.into())).collect()
}

/// What assets/cmake/describe.cmake wrote.
struct Port<'a> {
    setup: &'a Setup<'a>,
    tested: TestedRelease,
    lists: BTreeMap<&'a str, Vec<&'a str>>,
    steps: Vec<Step>,
}

impl Port<'_> {
    fn list(&self, name: &str) -> Vec<String> {
        let mut items = Vec::new();
        for item in self.lists.get(name).into_iter().flatten().map(|item| item.to_string()) {
            items.extend((!item.is_empty() && !items.contains(&item)).then_some(item));
        }
        items
    }

    /// Flags as CMake would hand them to a compiler.
    fn words(&self, name: &str) -> Vec<String> {
        shlex::split(&self.list(name).join(" ").replace("SHELL:", "").replace("LINKER:", "-Wl,"))
            .unwrap_or_default()
    }

    /// The port's flags for a target or a source, with the macros and the search for headers that the Makefile
    /// has for this kind of source. What a fork adds in its CMake files stays.
    fn flags_of(&self, target: &str, kind: Option<&SourceFlags>) -> Vec<String> {
        let mut macros = self.list(&format!("{target} definitions"));
        let folders = self.list(&format!("{target} includes"));
        let mut folders: Vec<_> =
            folders.iter().map(|folder| files::normalise(Path::new(folder)).display().to_string()).collect();
        if let Some(kind) = kind {
            macros.retain(|definition| {
                let name = definition.split('=').next().unwrap_or_default();
                !self.tested.port_macros.has(name) && !kind.lacks.has(name)
            });
            let releases = || self.tested.sources.values().flat_map(|kind| kind.includes.iter());
            let is_the_releases = |folder: &String| releases().any(|own| self.path(own) == *folder);
            let first = folders.iter().position(is_the_releases).unwrap_or(0);
            folders.retain(|folder| !is_the_releases(folder));
            folders.splice(first..first, kind.includes.iter().map(|folder| self.path(folder)));
        }
        macros.sort();
        let flags = macros
            .iter()
            .map(|name| format!("-D{name}"))
            .chain(folders.iter().map(|folder| format!("-I{folder}")));
        flags.chain(self.words(&format!("{target} options"))).collect()
    }

    fn path(&self, from_root: &str) -> String {
        format!("{}/{from_root}", self.setup.tree.root.display())
    }

    /// Returns the path of its output.
    fn add(&mut self, tool: Tool, folder: &str, parts: &[&[String]]) -> String {
        let call = Call {
            tool,
            folder: self.path(folder).into(),
            arguments: parts.concat(),
            variables: BTreeMap::new(),
        };
        self.steps.push(call.to_step(&self.setup.tree.root));
        self.path(&self.steps[self.steps.len() - 1].output)
    }

    fn compile(&mut self, tool: Tool, folder: &str, flags: &[String], source: &str) -> String {
        let source = files::normalise(Path::new(source)).display().to_string();
        let name = source.trim_start_matches(&self.path("")).trim_start_matches("source/src/");
        let output = self.path(&format!("build/obj/{}.o", name.trim_start_matches('/')));
        self.add(tool, folder, &[flags, &["-c".into(), source.clone(), "-o".into(), output]])
    }

    fn device_objects(&mut self) -> Vec<String> {
        const FOLDER: &str = "source/src/device";
        let recipe = &self.setup.resolved.recipe;
        let gencode = recipe.gencode.iter().map(|value| format!("-gencode={value}"));
        let start: Vec<_> = ["-ccbin".into(), "c++".into()].into_iter().chain(gencode).collect();
        let mut ports = self.words("CUDA_FLAGS");
        // The limit depends on the kind of kernel.
        if let Some(limit) = ports.iter().skip(1).position(|flag| flag.starts_with("-maxrregcount=")) {
            ports.drain(limit..limit + 2);
        }
        let ours = [
            "-forward-unknown-to-host-compiler".into(),
            format!("-std=c++{}", self.list("CUDA_STANDARD").concat()),
        ];
        let (mut linked, mut whole) = (Vec::new(), Vec::new());
        for source in self.list("nccl_device sources") {
            let (objects, kind, flags) = match source.contains("/symmetric/") {
                true => (&mut whole, "symmetric", &recipe.flags.symmetric_kernels),
                false => (&mut linked, "collectives", &recipe.flags.collective_kernels),
            };
            let target = self.flags_of("nccl_device", self.tested.sources.get(kind));
            if source.ends_with(".cu") {
                objects.push(self.compile(
                    Tool::Nvcc,
                    FOLDER,
                    &[&start[..], &ours, &target, &ports, flags].concat(),
                    &source,
                ));
            }
        }
        let output = ["-o".into(), self.path("build/obj/device_link.o")];
        whole.push(self.add(
            Tool::Nvcc,
            FOLDER,
            &[&start, &["-dlink".into(), KEEP_KERNELS.into()], &linked, &output],
        ));
        [linked, whole].concat()
    }

    fn host_object(&mut self, target: &str, source: &str) -> String {
        let kind = match source {
            _ if source.starts_with(&self.path("build/")) => "tables",
            _ if source.contains("/doca-gpunetio/") => "doca",
            _ => "host",
        };
        let standard = [format!("-std=c++{}", self.list("CXX_STANDARD").concat())];
        let (level, target) = (
            &self.setup.resolved.recipe.flags.host_code,
            self.flags_of(target, self.tested.sources.get(kind)),
        );
        let flags =
            [&level[..], &self.words("CXX_FLAGS"), &standard, &target, &self.flags_of(source, None)].concat();
        self.compile(Tool::Cxx, "source/src", &flags, source)
    }

    /// The CUDA runtime is static here, as in the Makefile.
    fn link(&mut self, target: &str, flags: &[String], objects: &[String], output: &str) {
        let folders =
            self.list(&format!("{target} link folders")).into_iter().map(|folder| format!("-L{folder}"));
        let libraries = self.list(&format!("{target} libraries")).into_iter();
        let libraries =
            libraries.filter(|name| !name.starts_with("CUDA::cudart") && !name.starts_with("Threads::"));
        let libraries =
            libraries.map(|name| if name.starts_with(['-', '/']) { name } else { format!("-l{name}") });
        let (options, output) =
            (self.words(&format!("{target} link options")), ["-o".into(), self.path(output)]);
        let after: Vec<_> = folders.chain(libraries).collect();
        self.add(
            Tool::Cxx,
            "source/src",
            &[&self.words("CXX_FLAGS"), flags, &options, &output, objects, &after],
        );
    }

    /// Where the Makefile has a host source in its link: by its name, or by its folder.
    fn place_in_link(&self, source: &str) -> Option<usize> {
        let name = source.strip_prefix(&self.path("source/src/"))?;
        let folder = name.rfind('/').filter(|_| name.ends_with(".cc")).map(|slash| &name[..=slash]);
        self.tested.link_order.iter().position(|entry| entry == name || Some(entry) == folder)
    }

    fn add_all(&mut self, added_sources: Vec<String>) {
        let tables = self.list("nccl_device sources").into_iter().filter(|source| !source.ends_with(".cu"));
        let mut sources = [self.list("nccl sources"), added_sources, tables.collect()].concat();
        sources.retain(|source| crate::compile::step::is_source(source));
        sources
            .iter_mut()
            .for_each(|source| *source = files::normalise(Path::new(source)).display().to_string());
        let is_generated = |source: &str| source.starts_with(&self.path("build/"));
        sources.sort_by_key(|source| {
            (is_generated(source), self.place_in_link(source).unwrap_or(usize::MAX), source.clone())
        });
        sources.dedup();
        let host: Vec<_> = sources.iter().map(|source| self.host_object("nccl", source)).collect();
        let objects = [host, self.device_objects()].concat();

        let soname = format!("-Wl,-soname,libnccl.so.{}", self.list("PROJECT_VERSION_MAJOR").concat());
        let flags =
            [vec!["-shared".into(), "-Wl,--no-undefined".into(), soname], self.words("SHARED_LINKER_FLAGS")];
        let runtime =
            [self.path("cuda/lib64/libcudart_static.a"), "-lpthread".into(), "-lrt".into(), "-ldl".into()];
        let library = format!("build/lib/libnccl.so.{}", self.setup.resolved.recipe.version);
        self.link("nccl", &flags.concat(), &[&objects[..], &runtime].concat(), &library);
        let archive = ["qcs".into(), self.path("build/lib/libnccl_static.a")];
        self.add(
            Tool::Other(self.list("AR").concat()),
            "source/src",
            &[&archive, &self.words("STATIC_LINKER_FLAGS"), &objects],
        );

        let tool: Vec<_> =
            self.list("ncclras sources").iter().map(|source| self.host_object("ncclras", source)).collect();
        self.link("ncclras", &self.words("EXE_LINKER_FLAGS"), &tool, "build/bin/ncclras");
    }
}

/// The steps, and the build files that gave them.
pub(super) fn steps(
    setup: &Setup<'_>,
    source: &Tree,
    cmake: Command,
) -> Result<(Vec<Step>, Vec<PathBuf>), Undescribed> {
    let build_dir = setup.tree.build_dir();
    files::write_atomically(&build_dir.join(FILE_API).join("query/cmakeFiles-v1"), b"", false)?;
    let mut headers = setup.processes.command(Path::new(cmake.get_program()));
    headers.current_dir(&build_dir).args(["--build", ".", "--target", "nccl_header"]);
    for command in [cmake, headers] {
        let arguments = setup.words_of(&command);
        let ended = setup.processes.run(command)?;
        setup.log.step(&arguments, &ended.said, "CMake", &ended)?;
        if !ended.succeeded {
            let error =
                diagnose::error("configuring NCCL", &ended.said, diagnose::BUILD_TOOL_LINES, &setup.log.path);
            return Err(Undescribed::Broken(error));
        }
    }
    let text = String::from_utf8_lossy(&files::read(&build_dir.join("port.txt"))?).into_owned();
    let lists = text
        .lines()
        .filter_map(|line| line.split_once('='))
        .map(|(name, list)| (name, list.split(';').collect()));
    let tested =
        TestedRelease::of(&setup.resolved.recipe.version).expect("only a tested release takes this route");
    let known = tested.known_files();
    let mut port = Port { setup, tested, lists: lists.collect(), steps: Vec::new() };

    // The Makefile would find these new sources by itself.
    let added = source.0.keys().filter(|name| !known.contains_key(name.as_str()) && !name.contains("/."));
    let added = added.map(|name| port.path(&format!("source/{name}")));
    port.add_all(added.filter(|path| port.place_in_link(path).is_some()).collect());
    let version_header = assets::named("port/nccl_git_version.h");
    files::write_atomically(
        &build_dir.join("obj/include/nccl_git_version.h"),
        version_header.as_bytes(),
        false,
    )?;

    let build_files = build_files(&build_dir);
    // Nothing reads CMake's state after this, and the prefix has package files of its own.
    let state = files::list(&build_dir)?.into_iter().filter(|name| {
        name.iter().any(|part| ["CMakeFiles", ".cmake"].iter().any(|state| part == *state))
            && !name.starts_with("include")
    });
    state.chain(["build.ninja".into()]).try_for_each(|name| files::remove(&build_dir.join(name)))?;
    files::remove(&build_dir.join("lib"))?;
    Ok((port.steps, build_files))
}
