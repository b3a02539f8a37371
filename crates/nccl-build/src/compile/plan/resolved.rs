//! A plan, with the source and the tools that carry it out.

use std::{cell::OnceCell, collections::BTreeMap};

use super::{flags, route::Route, windows};
use crate::{
    assets,
    donor::{self, Donor},
    error::{Error, ErrorKind, Result},
    hash,
    model::{
        archs::{self, Archs, Support},
        kernels::Kernels,
        recipe::{Addition, BitcodeRecipe, Recipe},
        version,
    },
    settings::Context,
    source::{Source, makefiles, patch::Patch, tree::Tree},
    tools::{
        caches::CompilerCaches, cuda::Toolkit, gpus, host::HostCompiler, llvm::Llvm, search,
        windows::WindowsTools,
    },
};

/// nvcc hands these to its stages.
const NVCC_VARIABLES: &str = "PTXAS_FLAGS CUDAFE_FLAGS OCG_FLAGS NVVM_FLAGS NVLINK_FLAGS";

pub(crate) struct Resolved {
    /// Of the library, with none of the additions.
    pub recipe: Recipe,
    pub additions: Vec<Addition>,
    pub route: Route,
    pub archs: Archs,
    /// What was asked for.
    pub kernels: Kernels,
    pub source: Source,
    pub donor: Option<Donor>,
    /// What the donor was built from. Empty without one.
    pub donor_source: Tree,
    pub toolkit: Toolkit,
    pub cxx: HostCompiler,
    pub windows: Option<WindowsTools>,
    pub llvm: Option<Llvm>,
    pub compiler_caches: CompilerCaches,
    /// What `compile::commands_sha256` has found.
    pub commands_sha256: OnceCell<Option<String>>,
}

/// The selection with the needs of crates in it, or else the donor's, or the default.
pub(crate) fn asked_kernels(context: &Context, donor: Option<&Donor>) -> Result<Kernels> {
    let settings = &context.settings;
    let smaller = donor.map(Donor::kernels).transpose()?.or(settings.dev_defaults.then(Kernels::smoke));
    let default = || smaller.map_or_else(Kernels::default, |kernels| kernels.joined(&settings.needs));
    match settings.selection()? {
        Some(selected) if settings.stock && selected != Kernels::all() => Err(Error::new(
            format!("a stock build holds every kernel, and the selection is `{selected}`"),
            "unset NCCL_SRC_KERNELS (or --kernels), or set it to `all`; or build without NCCL_SRC_STOCK (or --stock)",
        )),
        _ if settings.stock => Ok(Kernels::all()),
        selected => Ok(settings.target.runnable(selected.unwrap_or_else(default))),
    }
}

pub(crate) fn architectures(
    context: &Context,
    donor: Option<&Donor>,
    support: Option<&Support>,
) -> Result<Archs> {
    donor.map_or_else(
        || gpus::architectures(context, support),
        |donor| donor::architectures(context, donor, support),
    )
}

pub(crate) fn toolkit(context: &Context, donor: Option<&Donor>) -> Result<Toolkit> {
    donor.map_or_else(|| Toolkit::find(context), |donor| Toolkit::fitting(context, donor.cuda_release()))
}

/// The source, the Makefile's options that change something, and the route that builds them.
pub(crate) fn source_and_route(context: &Context) -> Result<(Source, BTreeMap<String, String>, Route)> {
    let source = Source::identify(context).map_err(|error| error.of_kind(ErrorKind::Source))?;
    for name in source.stray_options(context) {
        context.report.warn(format!(
            "the variable {name} has no effect here; pass it as NCCL_SRC_OPTIONS={name}=VALUE (or --option)"
        ));
    }
    for name in NVCC_VARIABLES.split(' ').filter(|name| context.settings.hidden_variables.contains(*name)) {
        context
            .report
            .warn(format!("the variable {name} is hidden from nvcc; list it in NCCL_SRC_PASS_ENV to use it"));
    }
    let tools = &context.settings.tools;
    let real = |named| search::named(context, named).ok()?.canonicalize().ok();
    if let Some((cxx, other)) =
        tools.cxx.as_ref().zip(tools.nvccs_cxx.as_ref()).filter(|(cxx, other)| real(cxx) != real(other))
    {
        let why = "nvcc must use the compiler of the host code";
        context.report.warn(format!("{} wins over {}, since {why}", cxx.variable, other.variable));
    }
    let options = source.options(context)?;
    windows::check(context, &source, &options)?;
    let route = Route::choose(context, &source, &options)?;
    context.report.note(format!("build system: {} ({})", route.build_system, route.reason));
    let settings = &context.settings;
    for (is_asked, what, name) in
        [(settings.bitcode, "device bitcode", "bitcode"), (settings.ltoir, "LTO-IR", "ltoir")]
    {
        if is_asked && *version::parse(&source.version) < [2, 29, 2][..] {
            let cause = format!("NCCL {} has no {what}", source.version);
            return Err(Error::new(cause, format!("use NCCL 2.29.2 or later, or build without `{name}`")));
        }
    }
    settings.extras.iter().try_for_each(|folder| makefiles::check_extra(source.tree(context)?, folder))?;
    if settings.no_library && settings.static_library {
        return Err(Error::new("--no-library and the static library are both asked for", "leave one out"));
    } else if settings.no_library && settings.kernels.is_some() {
        context.report.warn("the kernel selection has no effect, since no library is built");
    }
    Ok((source, options, route))
}

/// Refuses what this toolkit cannot build.
pub(crate) fn check_toolkit(context: &Context, toolkit: &Toolkit, source: Option<&Source>) -> Result<()> {
    let cuda = version::dotted(&toolkit.version);
    if let Some(source) = source.filter(|source| toolkit.release().0 >= 13 && source.predates_cuda_13()) {
        let images = context.settings.archs.iter().flat_map(|named| &named.request.images);
        // The later one has sm_100, and the earlier is the closer to such a release.
        let older = if { images }.any(|image| image.code.number >= 100) { "12.9" } else { "12.4" };
        return Err(Error::new(
            format!("NCCL {} is too old for CUDA {cuda}, which needs C++17", source.version),
            format!("run `cargo nccl toolchain install {older}`, and set NCCL_SRC_TOOLCHAIN={older}"),
        ));
    }
    if context.settings.fast_compile && !toolkit.has_modern_flags() {
        let cause = format!("fast compile needs CUDA 12.9 or later, and this is {cuda}");
        return Err(Error::new(cause, "unset NCCL_SRC_FAST_COMPILE, or use a newer CUDA"));
    }
    Ok(())
}

/// Refuses what this compiler's C library cannot build.
pub(crate) fn check_compiler(context: &Context, cxx: &HostCompiler, source: &Source) -> Result<()> {
    const NEWEST_NEEDED: &str = "pthread_setattr_default_np";
    if *cxx.glibc() >= [2, 18][..] || source.tree(context)?.sources_with(NEWEST_NEEDED).is_empty() {
        return Ok(());
    }
    let (path, glibc) = (cxx.path.display(), version::dotted(&cxx.glibc()));
    let nccl = &source.version;
    let cause = format!("NCCL {nccl} needs glibc 2.18 or later for {NEWEST_NEEDED}, and {path} has {glibc}");
    let fix = "use a newer sysroot (conda: sysroot_linux-64=2.28), or unset CXX and build with --portable";
    Err(Error::new(cause, fix))
}

impl Resolved {
    pub fn new(context: &Context) -> Result<Self> {
        Self::find_all(context).map_err(|error| error.of_kind(ErrorKind::Setting))
    }

    fn find_all(context: &Context) -> Result<Self> {
        let (settings, of_a_tool) = (&context.settings, |error: Error| error.of_kind(ErrorKind::Tool));
        let donor = Donor::requested(context)?;
        let kernels = asked_kernels(context, donor.as_ref())?;
        let (source, options, route) = source_and_route(context)?;
        let toolkit = toolkit(context, donor.as_ref()).map_err(of_a_tool)?;
        check_toolkit(context, &toolkit, Some(&source))?;
        let archs = architectures(context, donor.as_ref(), Some(&toolkit.support(context)?))?;
        let cxx = HostCompiler::find(context, &toolkit).map_err(of_a_tool)?;
        check_compiler(context, &cxx, &source).map_err(of_a_tool)?;
        let windows = WindowsTools::find(context, &toolkit).map_err(of_a_tool)?;
        if windows.is_some() && archs.gencode().iter().all(|value| value.contains("code=compute_")) {
            let cause =
                "a build for Windows reads its kernels' names from machine code, and only PTX is asked for";
            return Err(Error::new(cause, "add an architecture such as 90 to NCCL_SRC_ARCHS (or --arch)"));
        }
        let llvm = settings.bitcode.then(|| Llvm::find(context)).transpose().map_err(of_a_tool)?;
        // NVIDIA's choice is sm_90, the first with all the features that the device API uses.
        let bitcode_arch = archs.0.iter().map(|image| image.arch.number).max().unwrap_or(90).min(90);
        let bitcode_arch = options.get("BITCODE_LIB_ARCH").cloned().unwrap_or(format!("sm_{bitcode_arch}"));
        let ltoir = settings.ltoir.then(|| Addition::Ltoir(bitcode_arch.clone()));
        let additions =
            ltoir.into_iter().chain(settings.extras.iter().cloned().map(Addition::Extra)).collect();
        let mut recipe = Recipe {
            engine: assets::engine_id(),
            version: source.version.clone(),
            version_suffix: options.get("NCCL_SUFFIX").unwrap_or(&source.suffix).clone(),
            label: settings.label.clone(),
            commit: source.commit.clone(),
            picks: source.picks(),
            donor: donor.as_ref().map(|donor| donor.record.clone()),
            no_library: settings.no_library,
            source_sha256: source.sha256.clone(),
            target: settings.target.triple.clone(),
            archs: archs.to_string(),
            gencode: archs.gencode(),
            // They get a body whatever the architectures are, unless a pass can leave them out.
            fp8_multimem_gencode: Vec::from_iter(
                (toolkit.release() >= (12, 8) && !settings.stock)
                    .then(|| archs::makefile_fp8_multimem(toolkit.release() >= (12, 9)).gencode()),
            ),
            kernels: if settings.no_library { String::new() } else { kernels.to_string() },
            stock: settings.stock,
            patches: source.user_patches.iter().map(Patch::record).collect(),
            fast_compile: settings.fast_compile,
            debug_info: settings.debug_info,
            portable: settings.portable,
            static_library: settings.static_library,
            bitcode: llvm.as_ref().map(|llvm| BitcodeRecipe {
                llvm_version: version::dotted(&llvm.version),
                arch: bitcode_arch,
            }),
            options,
            cuda_version: version::dotted(&toolkit.version),
            cuda_components_sha256: toolkit.components_sha256()?,
            host_compiler: cxx.identity.clone(),
            windows: windows.as_ref().map(WindowsTools::record).transpose()?,
            ..Recipe::default()
        };
        recipe.version_suffix += &recipe.label_suffix();
        let mut resolved = Self {
            recipe,
            additions,
            route: route.clone(),
            archs,
            kernels,
            commands_sha256: if source.has_known_build_files() {
                Some(String::new()).into()
            } else {
                OnceCell::new()
            },
            source,
            donor,
            donor_source: Tree::default(),
            toolkit,
            cxx,
            windows,
            llvm,
            compiler_caches: CompilerCaches::find(context).map_err(of_a_tool)?,
        };
        resolved.take_route(context, route);
        if let Some(donor) = &resolved.donor {
            donor::check(donor, &resolved.recipe)?;
            resolved.donor_source = donor::source_of(context, donor, &resolved.source)?;
            resolved.recipe.donor_source_sha256 = Some(donor::sha256_as_folder(&resolved.donor_source));
        }
        Ok(resolved)
    }

    /// The key of the library with its first additions.
    pub fn key_after(&self, additions: usize) -> String {
        self.additions[..additions].iter().fold(self.recipe.clone(), Recipe::with).key()
    }

    /// Fills in all that depends on the route.
    pub fn take_route(&mut self, context: &Context, route: Route) {
        let recipe = &mut self.recipe;
        recipe.build_system = route.build_system;
        recipe.flags = flags::of(context, recipe, &self.cxx, &self.compiler_caches);
        recipe.environment =
            flags::environment(context, recipe, &self.toolkit, &self.cxx, self.source.folder.as_deref());
        let mingw =
            self.windows.iter().map(|tools| hash::of_debug((&recipe.windows, &tools.cxx.macros_sha256)));
        recipe.environment.extend(mingw.map(|digest| (format!("{}MinGW", flags::HOST_ONLY), digest)));
        let neighbours = self.source.neighbours.iter().map(|path| path.as_os_str().as_encoded_bytes());
        recipe.environment.extend(
            neighbours.map(|path| (format!("beside the source {:.8}", hash::sha256(path)), String::new())),
        );
        // A launcher rules out some passes, and so changes the bytes.
        let launched = [&self.compiler_caches.cxx, &self.compiler_caches.nvcc].map(Option::is_some);
        let launched = launched.contains(&true).then(|| format!("{launched:?}"));
        recipe.environment.extend(launched.map(|which| (format!("{}launcher", flags::HOST_ONLY), which)));
        self.route = route;
    }
}
