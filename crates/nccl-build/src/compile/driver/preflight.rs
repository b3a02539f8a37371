//! Checks that take seconds, so that no long build fails for a reason known at its start.

use std::path::Path;

use crate::error::{DISK_FULL_FIX, Error, ErrorKind, IoResultExt, Result};
use crate::model::{Kernels, TestedRelease};
use crate::platform::{self, linker};
use crate::{compile::workspace::Workspace, files, hash, tools::process};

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
}

/// Runs a trial, unless it has passed with these tools and flags.
pub(super) fn once(workspace: &Workspace<'_>, trial: Trial) -> Result<()> {
    let Workspace { commands, recipe, tree, .. } = workspace;
    let tools = ([&commands.nvcc, &commands.cxx, &commands.host_cxx], recipe.tools());
    let passed =
        tree.root.join("checked").join(hash::of_debug((trial, tools, &recipe.flags, &recipe.options)));
    if passed.exists() {
        Ok(())
    } else {
        trial.run(workspace).and_then(|()| files::write_atomically(&passed, b"", false))
    }
}

fn compile_kernel(Workspace { context, commands, tree, .. }: &Workspace<'_>) -> Result<()> {
    let scratch = &tree.run_dir;
    files::write_atomically(&scratch.join("probe.cu"), PROBE.as_bytes(), false)?;
    let mut command = process::command(context, &commands.nvcc);
    command.current_dir(scratch).env("TMPDIR", scratch).arg("-ccbin").arg(&commands.cxx);
    command.args(&commands.flags.user_nvcc_prepend).args(&commands.flags.user_nvcc_append);
    match process::capture(command.args(["-c", "probe.cu", "-o", "probe.out"]))? {
        (true, _) => Ok(()),
        (false, printed) => Err(nvcc_failure(&printed, &commands.cxx)),
    }
}

fn link_host_code(Workspace { context, recipe, commands, tree, .. }: &Workspace<'_>) -> Result<()> {
    // The Makefile adds an option's flags by itself, and those of every release are much the same.
    let (flags, tested, scratch, cxx) =
        (&recipe.flags, TestedRelease::nearest(""), &tree.run_dir, &commands.host_cxx);
    let options = recipe.options.keys().filter_map(|name| tested.options.get(name));
    let (mut probe, mut libraries) = (HOST_PROBE.to_owned(), Vec::new());
    for (header, link) in options.filter_map(|option| Some((option.header.as_ref()?, &option.link))) {
        probe += &format!("#include <{header}>\n");
        libraries.push(link.clone());
    }
    let lists = [&flags.cxx, &flags.link, &flags.user_cxx, &flags.user_link, &libraries];
    let flags: Vec<_> = lists.into_iter().flatten().collect();
    files::write_atomically(&scratch.join("probe.cc"), probe.as_bytes(), false)?;

    let mut command = process::command(context, cxx);
    command.current_dir(scratch).env("TMPDIR", scratch);
    command.args(["-shared", "-fPIC", "probe.cc", "-o", "probe.so"]);
    command.args((!flags.iter().any(|flag| flag.starts_with("-fsanitize="))).then_some(linker::NO_UNDEFINED));
    // A forced header may count on NCCL's own.
    let is_forced = |place: usize| flags[place] == "-include" || place > 0 && flags[place - 1] == "-include";
    let (succeeded, printed) = process::capture(
        command.args((0..flags.len()).filter(|&place| !is_forced(place)).map(|place| flags[place])),
    )?;
    let cxx = cxx.display();
    if succeeded {
        Ok(())
    } else if printed.contains("undefined") && printed.contains("std::") {
        let cause = format!("{cxx} does not link the C++ library");
        Err(Error::new(cause, "set CXX to a C++ compiler, such as g++ or clang++"))
    } else {
        let complaint =
            printed.lines().find(|line| line.contains("ld: ")).unwrap_or(process::first_complaint(&printed));
        let named = [&context.settings.flags.variables[..], &["NCCL_SRC_OPTIONS".into()]].concat();
        Err(Error::new(
            format!("{cxx} cannot compile and link a trivial library with your flags: {complaint}"),
            format!("install what is missing, or correct {}", named.join(" or ")),
        ))
    }
}

fn nvcc_failure(printed: &str, cxx: &Path) -> Error {
    let complaint = process::first_complaint(printed);
    let is_math = ["cospi", "sinpi", "rsqrt"].iter().any(|name| printed.contains(name));
    // The wording depends on which of the two headers comes first.
    let is_clash = ["exception specification", "all exceptions"].iter().any(|words| printed.contains(words));
    let (cause, fix) = if is_math && is_clash {
        (
            "glibc 2.41 and later clash with this CUDA's math headers".to_owned(),
            "use a newer CUDA (`cargo nccl toolchain install 13.4`), or a compiler with an older glibc, \
             such as conda-forge's gxx",
        )
    } else if complaint.contains("/include/c++/") {
        (
            format!("the C++ library of {} is too new for this nvcc", cxx.display()),
            "set CXX to a compiler with an older one (conda: libstdcxx-devel_linux-64=13), or use a newer CUDA",
        )
    } else {
        (
            format!("nvcc cannot compile a trivial kernel with {}", cxx.display()),
            "check that the toolkit is whole (pip: cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]), \
             or run `cargo nccl toolchain install 13.0`",
        )
    };
    Error::new(format!("{cause}: {complaint}"), fix)
}

/// Checks for room for the source, the precompiled header and host objects, and for the device code
/// as objects, as libraries in the work tree, in the cache and in the prefix.
pub(crate) fn disk_space(folder: &Path, kernels: &Kernels, images: usize) -> Result<()> {
    let needed = (500 << 20) + (kernels.function_count() * images) as u64 * (600 << 10);
    let existing = folder.ancestors().find(|folder| folder.exists()).unwrap_or(folder);
    // The precompiled header is the largest file.
    files::check_size_limit(256 << 20).cannot("compile in", existing)?;
    let Some(free) = platform::free_bytes(existing).filter(|free| *free < needed) else { return Ok(()) };
    let sizes = format!("{} MiB is free, and this build needs about {} MiB", free >> 20, needed >> 20);
    Err(Error::new(format!("too little disk space in {}: {sizes}", existing.display()), DISK_FULL_FIX))
}
