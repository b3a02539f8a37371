//! Checks that take seconds, so that no long build fails for a reason known at its start.

use std::path::Path;

use crate::{
    Build, Error, Kernels,
    compile::paths::ToolkitPaths,
    config::Config,
    context::Context,
    error::Result,
    files, pipeline, plan,
    prefix::prebuilt::Prebuilt,
    process,
    source::Source,
    tools::{
        builders,
        cuda::Toolkit,
        host::{HostCompiler, UserFlags},
        llvm::Llvm,
    },
};

/// <cmath> can clash with CUDA's math header, and <memory> can be too new for nvcc to parse.
const PROBE: &str = "#include <cmath>\n#include <memory>\n#include <cuda_fp16.h>\n\
    #include <cuda/std/version>\n__global__ void probe() {}\n";

/// Compiles a tiny kernel in `scratch`, a folder with a plain path.
pub(crate) fn trial_compile(
    context: &Context,
    nvcc: &Path,
    cxx: &Path,
    user_flags: &[String],
    scratch: &Path,
) -> Result<()> {
    files::write_if_changed(&scratch.join("probe.cu"), PROBE.as_bytes())?;
    let mut command = process::command(context, nvcc);
    command.current_dir(scratch).env("TMPDIR", scratch).arg("-ccbin").arg(cxx).args(user_flags);
    let (succeeded, said) = process::capture(command.args(["-c", "probe.cu", "-o", "probe.out"]))?;
    if succeeded {
        return Ok(());
    }
    let complaint = process::first_complaint(&said);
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
    Err(Error::new(format!("{cause}: {complaint}"), fix))
}

/// Checks for room for the source and host objects, and for the device code
/// as objects, as libraries in the work tree, in the cache and in the prefix.
pub(crate) fn disk_space(folder: &Path, kernels: &Kernels, images: usize) -> Result<()> {
    let needed = (200 << 20) + (kernels.function_count() * images) as u64 * (600 << 10);
    let existing = folder.ancestors().find(|folder| folder.exists()).unwrap_or(folder);
    match fs4::available_space(existing) {
        Ok(free) if free < needed => Err(Error::new(
            format!(
                "too little disk space in {}: {} MiB is free, and this build needs about {} MiB",
                existing.display(),
                free >> 20,
                needed >> 20
            ),
            crate::error::DISK_FULL_FIX,
        )),
        _ => Ok(()),
    }
}

/// The result of one of `doctor`'s checks.
#[derive(Debug)]
pub struct Finding {
    /// What was checked.
    pub subject: &'static str,
    /// What was found, or the problem.
    pub outcome: Result<String>,
    /// Whether this build can do without it.
    pub optional: bool,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn add<T>(
        &mut self,
        subject: &'static str,
        result: Result<T>,
        describe: impl FnOnce(&T) -> String,
    ) -> Option<T> {
        let outcome = result.as_ref().map(describe).map_err(Error::clone);
        self.0.push(Finding { subject, outcome, optional: false });
        result.ok()
    }
}

/// Runs every check that does not rest on a failed one.
pub fn doctor(build: &Build) -> Vec<Finding> {
    let config = Config::of(build);
    let context = config.context;
    let shown = |path: &Path| path.display().to_string();
    let mut findings = Findings::default();

    let Some(target) = findings.add("target", config.target(), |target| target.triple.clone()) else {
        return findings.0;
    };
    if let Some(prebuilt) = Prebuilt::requested(config).transpose() {
        findings.add("prebuilt", prebuilt, |prebuilt| prebuilt.manifest().key.clone());
        return findings.0;
    }
    let source = Source::identify(config);
    let kernels = match &source {
        Ok(source) => plan::kernels_for(config, source),
        Err(_) => config.kernels().map(Option::unwrap_or_default),
    };
    let patched = source.and_then(|source| source.patched_tree(config).map(|_| source));
    findings.add("source", patched, |source| {
        format!("NCCL {}, {} patches", source.version, source.patches.len())
    });
    let kernels = findings.add("kernels", kernels, Kernels::to_string);

    let toolkit = findings.add("nvcc", Toolkit::find(context, &target), |toolkit| {
        format!("{} (CUDA {})", shown(&toolkit.nvcc), process::dotted(&toolkit.version))
    });
    let support = toolkit.as_ref().and_then(|toolkit| toolkit.support(context).ok());
    let archs = findings.add("architectures", config.archs(support.as_ref(), &target), ToString::to_string);
    if let Some(toolkit) = &toolkit {
        let compilers = UserFlags::read(context, &target)
            .and_then(|flags| Ok((HostCompiler::find(context, toolkit, &target, &flags)?, flags)));
        let compilers = findings
            .add("C++ compiler", compilers, |(cxx, _)| format!("{} ({})", shown(&cxx.path), cxx.identity));
        if let Some((cxx, flags)) = compilers {
            let trial = crate::compile::paths::private_temporary_dir(context).and_then(|temporary| {
                let scratch = temporary.join(format!("doctor-{}", std::process::id()));
                let nvcc = ToolkitPaths::new(toolkit, &scratch)?.nvcc;
                let flags: Vec<_> = flags.nvcc().cloned().collect();
                trial_compile(context, &nvcc, &cxx.path, &flags, &scratch).and(files::remove(&scratch))
            });
            findings.add("trial compile", trial, |()| "nvcc compiled a kernel".into());
        }
        let options =
            plan::fast_compile_with(config, toolkit).and(config.debug_info()).and(config.launcher());
        findings.add("options", options, |_| "valid".into());
    }
    findings.add("CMake", builders::find_cmake(context), |path| shown(path));
    findings.add("Ninja or Make", builders::find_generator(context), |generator| shown(&generator.program));
    findings.add("Python", builders::find_python(context), |path| shown(path));

    let images = archs.map_or(1, |archs| archs.0.len());
    let disk = pipeline::open_cache(build).and_then(|cache| {
        let folder = cache.map_or(".".into(), |cache| cache.root().to_owned());
        disk_space(&folder, &kernels.unwrap_or_default(), images).map(|()| folder)
    });
    findings.add("disk", disk, |folder| format!("enough space in {}", shown(folder)));

    let outcome =
        Llvm::find(context).map(|llvm| format!("{} (LLVM {})", shown(&llvm.clang), llvm.version[0]));
    findings.0.push(Finding { subject: "clang", outcome, optional: !config.bitcode() });
    findings.0
}
