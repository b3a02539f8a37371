//! Checks that take seconds, so that no long build fails for a reason known at its start.

use crate::model::{Flags, OptionFlags, TestedRelease};
use crate::{compile::graph::Tool, compile::request::Request, compile::run::objects::unless_passed};
use crate::{compile::workspace::Workspace, error::DISK_FULL_FIX, files, platform, platform::linker};
use crate::{prelude::*, tools::process};

/// <cmath> can clash with CUDA's math header, and <memory> can be too new for nvcc to parse.
const PROBE: &str = "#include <cmath>\n#include <memory>\n#include <cuda_fp16.h>\n\
    #include <cuda/std/version>\n__global__ void probe() {}\n";

/// It needs the C++ library, which a C compiler's driver does not link.
const HOST_PROBE: &str = "#include <string>\nstd::string probe(int n) { return std::string(n, 'x'); }\n";

/// A tiny build with the compilers and flags of the real one.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Trial {
    Kernel,
    Link,
}

impl Trial {
    pub fn run(self, workspace: &Workspace<'_>) -> Result<()> {
        let tried = match self {
            Self::Kernel => compile_kernel(workspace),
            Self::Link => link_host_code(workspace),
        };
        tried.map_err(|error| error.of_kind(ErrorKind::Tool))
    }

    /// Returns its name in the folder of this run.
    pub(super) fn write_source(self, workspace: &Workspace<'_>, more: &str) -> Result<&'static str> {
        let (name, text) = [("probe.cu", PROBE), ("probe.cc", HOST_PROBE)][self as usize];
        files::write(&workspace.tree.run_dir.join(name), [text, more].concat()).map(|()| name)
    }
}

/// Runs a trial, unless it has passed with these tools and flags.
pub(super) fn once(workspace: &Workspace<'_>, trial: Trial) -> Result<()> {
    let Workspace { commands, recipe, .. } = workspace;
    let programs = [Tool::Nvcc, Tool::Cxx, Tool::Mingw].map(|tool| commands.program(&tool).to_owned());
    let given = (trial, programs, recipe.tools(), &recipe.flags, &recipe.options);
    unless_passed(&commands.root, given, || trial.run(workspace))
}

/// What the compiler printed, if it failed.
fn complaints(workspace: &Workspace<'_>, tool: Tool, arguments: &[String]) -> Result<Option<String>> {
    let mut command = process::command(workspace.context, workspace.commands.program(&tool));
    command.current_dir(&workspace.tree.run_dir).env("TMPDIR", &workspace.tree.run_dir);
    let (succeeded, printed) = process::capture(command.args(arguments))?;
    Ok((!succeeded).then_some(printed))
}

fn compile_kernel(workspace @ Workspace { recipe, request, .. }: &Workspace<'_>) -> Result<()> {
    let (source, cxx) = (Trial::Kernel.write_source(workspace, "")?, request.tools.cxx.path.display());
    let arguments = format!("-ccbin {cxx} -c {source} -o probe.out").words();
    let arguments = Vec::from_iter(recipe.flags.user_nvcc().cloned().chain(arguments));
    let Some(printed) = complaints(workspace, Tool::Nvcc, &arguments)? else { return Ok(()) };
    let complaint = process::first_complaint(&printed);
    // The wording depends on which of the two headers comes first.
    let is_clash = printed.contains_any(&["exception specification", "all exceptions"]);
    bail_if!(is_clash && printed.contains_any(&["cospi", "sinpi", "rsqrt"]),
        "glibc 2.41 and later clash with this CUDA's math headers: {complaint}";
        fix: "use a newer CUDA (`cargo nccl toolchain install 13.4`), or a compiler with an older glibc, \
         such as conda-forge's gxx");
    bail_if!(complaint.contains("/include/c++/"),
        "the C++ library of {cxx} is too new for this nvcc: {complaint}";
        fix: "set CXX to a compiler with an older one (conda: libstdcxx-devel_linux-64=13), or use a newer \
         CUDA");
    bail!("nvcc cannot compile a trivial kernel with {cxx}: {complaint}";
        fix: "check that the toolkit is whole (pip: cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]), or run `cargo \
         nccl toolchain install 13.0`")
}

fn link_host_code(workspace @ Workspace { context, recipe, commands, .. }: &Workspace<'_>) -> Result<()> {
    // The Makefile adds an option's flags by itself, and those of every release are much the same.
    let (Flags { cxx, link, user_cxx, user_link, .. }, tested) = (&recipe.flags, TestedRelease::nearest(""));
    let options = recipe.options.keys().filter_map(|name| tested.options.get(name));
    let need = |OptionFlags { header, link, .. }: &_| {
        Some((format!("#include <{}>\n", header.as_ref()?), link.clone()))
    };
    let (headers, libraries): (String, Vec<_>) = options.filter_map(need).unzip();
    let mut flags = [&cxx[..], link, user_cxx, user_link, &libraries].concat();
    // A forced header may count on NCCL's own.
    while let Some(place) = flags.iter().position(|flag| flag == "-include") {
        flags.drain(place..flags.len().min(place + 2));
    }
    let is_sanitized = flags.iter().any(|flag| flag.starts_with("-fsanitize="));
    let source = Trial::Link.write_source(workspace, &headers)?;
    flags.splice(..0, (!is_sanitized).then(|| linker::NO_UNDEFINED.into()));
    flags.splice(..0, format!("-shared -fPIC {source} -o probe.so").words());
    let Some(printed) = complaints(workspace, Tool::Mingw, &flags)? else { return Ok(()) };
    let cxx = commands.program(&Tool::Mingw).display();
    bail_if!(printed.contains("undefined") && printed.contains("std::"),
        "{cxx} does not link the C++ library"; fix: "set CXX to a C++ compiler, such as g++ or clang++");
    let of_linker = printed.lines().find(|line| line.contains("ld: "));
    let complaint = of_linker.unwrap_or(process::first_complaint(&printed));
    let named = [&context.settings.flag_variables[..], &["NCCL_SRC_OPTIONS".into()]].concat().join(" or ");
    bail!("{cxx} cannot compile and link a trivial library with your flags: {complaint}";
        fix: "install what is missing, or correct {named}")
}

/// Checks for room for the source, the precompiled header and host objects, and for the device code
/// as objects, as libraries in the work tree, in the cache and in the prefix.
pub(crate) fn disk_space(folder: &Path, Request { kernels, archs, .. }: &Request) -> Result<()> {
    let needed = 500 + (kernels.function_count() * archs.0.len()) as u64 * 600 / 1024;
    let existing = folder.ancestors().find(|folder| folder.exists()).unwrap_or(folder);
    // The precompiled header is the largest file.
    files::check_size_limit(256 << 20).cannot("compile in", existing)?;
    let free = platform::free_bytes(existing).unwrap_or(u64::MAX) >> 20;
    bail_if!(free < needed,
        "too little disk space in {}: {free} MiB is free, and this build needs about {needed} MiB",
        existing.display();
        fix: "{DISK_FULL_FIX}");
    Ok(())
}
