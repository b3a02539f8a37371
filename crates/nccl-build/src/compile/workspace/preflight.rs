//! Checks that take seconds, so that no long build fails for a reason known at its start.

use std::{collections::BTreeMap, path::Path};

use crate::{
    error::{DISK_FULL_FIX, Error, IoResultExt, Result},
    files,
    model::{kernels::Kernels, recipe::Flags, tested::TestedRelease},
    platform::{self, linker},
    settings::Context,
    tools::process,
};

/// <cmath> can clash with CUDA's math header, and <memory> can be too new for nvcc to parse.
const PROBE: &str = "#include <cmath>\n#include <memory>\n#include <cuda_fp16.h>\n\
    #include <cuda/std/version>\n__global__ void probe() {}\n";

/// It needs the C++ library, which a C compiler's driver does not link.
const HOST_PROBE: &str = "#include <string>\nstd::string probe(int n) { return std::string(n, 'x'); }\n";

/// A tiny build with the compilers and flags of the real one.
#[derive(Debug)]
pub(crate) struct Trial<'a> {
    pub nvcc: &'a Path,
    pub cxx: &'a Path,
    /// It compiles the host code for Windows.
    pub mingw: Option<&'a Path>,
    pub flags: &'a Flags,
    /// Those of NCCL's Makefile.
    pub options: &'a BTreeMap<String, String>,
}

impl Trial<'_> {
    /// `scratch` is a folder with a plain path.
    pub fn compile_kernel(&self, context: &Context, scratch: &Path) -> Result<()> {
        files::write_atomically(&scratch.join("probe.cu"), PROBE.as_bytes(), false)?;
        let mut command = process::command(context, self.nvcc);
        command.current_dir(scratch).env("TMPDIR", scratch).arg("-ccbin").arg(self.cxx);
        command.args(&self.flags.user_nvcc_prepend).args(&self.flags.user_nvcc_append);
        match process::capture(command.args(["-c", "probe.cu", "-o", "probe.out"]))? {
            (true, _) => Ok(()),
            (false, said) => Err(nvcc_failure(&said, self.cxx)),
        }
    }

    pub fn link_host_code(&self, context: &Context, scratch: &Path) -> Result<()> {
        // The Makefile adds an option's flags by itself, and those of every release are much the same.
        let (flags, tested) = (self.flags, TestedRelease::nearest(""));
        let options = self.options.keys().filter_map(|name| tested.options.get(name));
        let (mut probe, mut libraries) = (HOST_PROBE.to_owned(), Vec::new());
        for (header, link) in options.filter_map(|option| Some((option.header.as_ref()?, &option.link))) {
            probe += &format!("#include <{header}>\n");
            libraries.push(link.clone());
        }
        let lists = [&flags.cxx, &flags.link, &flags.user_cxx, &flags.user_link, &libraries];
        let flags: Vec<_> = lists.into_iter().flatten().collect();
        files::write_atomically(&scratch.join("probe.cc"), probe.as_bytes(), false)?;
        let cxx = self.mingw.unwrap_or(self.cxx);
        let mut command = process::command(context, cxx);
        command.current_dir(scratch).env("TMPDIR", scratch);
        command.args(["-shared", "-fPIC", "probe.cc", "-o", "probe.so"]);
        command.args(
            (!flags.iter().any(|flag| flag.starts_with("-fsanitize="))).then_some(linker::NO_UNDEFINED),
        );
        // A forced header may count on NCCL's own.
        let is_forced =
            |place: usize| flags[place] == "-include" || place > 0 && flags[place - 1] == "-include";
        let (succeeded, said) = process::capture(
            command.args((0..flags.len()).filter(|&place| !is_forced(place)).map(|place| flags[place])),
        )?;
        let cxx = cxx.display();
        if succeeded {
            Ok(())
        } else if said.contains("undefined") && said.contains("std::") {
            let cause = format!("{cxx} does not link the C++ library");
            Err(Error::new(cause, "set CXX to a C++ compiler, such as g++ or clang++"))
        } else {
            let complaint =
                said.lines().find(|line| line.contains("ld: ")).unwrap_or(process::first_complaint(&said));
            let named = [&context.settings.flags.variables[..], &["NCCL_SRC_OPTIONS".into()]].concat();
            Err(Error::new(
                format!("{cxx} cannot compile and link a trivial library with your flags: {complaint}"),
                format!("install what is missing, or correct {}", named.join(" or ")),
            ))
        }
    }
}

fn nvcc_failure(said: &str, cxx: &Path) -> Error {
    let complaint = process::first_complaint(said);
    let is_math = ["cospi", "sinpi", "rsqrt"].iter().any(|name| said.contains(name));
    // The wording depends on which of the two headers comes first.
    let is_clash = ["exception specification", "all exceptions"].iter().any(|words| said.contains(words));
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
