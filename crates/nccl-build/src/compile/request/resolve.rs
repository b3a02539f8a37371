//! The one resolver: the settings, once the source and the machine have had their say.

use std::collections::BTreeMap;

use super::flags::{self, Tools};
use super::product::{self, Product};
use super::{checks::Checks, route::Route};
use crate::error::{Error, ErrorKind, Result};
use crate::model::{Addition, Archs, BitcodeRecipe, BuildSystem, Kernels, Recipe, Release, archs, version};
use crate::source::{Patch, Source};
use crate::tools::{HostCompiler, Launchers, Llvm, Toolkit, gpus, search, windows};
use crate::{assets, compile::donor::Donor, settings::Context};

/// nvcc hands these to its stages.
const NVCC_VARIABLES: &str = "PTXAS_FLAGS CUDAFE_FLAGS OCG_FLAGS NVVM_FLAGS NVLINK_FLAGS";

pub(crate) struct Request {
    pub source: Source,
    pub tools: Tools,
    pub product: Product,
    pub route: Route,
    pub archs: Archs,
    pub kernels: Kernels,
    pub additions: Vec<Addition>,
    /// All of the above but the additions, as plain data.
    pub recipe: Recipe,
}

fn warn_of_idle_variables(context: &Context, source: &Source) {
    let (events, tools) = (&context.events, &context.settings.tools);
    for name in source.stray_options(context) {
        events.warn(format!(
            "the variable {name} has no effect here; pass it as NCCL_SRC_OPTIONS={name}=VALUE"
        ));
    }
    for name in NVCC_VARIABLES.split(' ').filter(|name| context.settings.hidden_variables.contains(*name)) {
        events
            .warn(format!("the variable {name} is hidden from nvcc; list it in NCCL_SRC_PASS_ENV to use it"));
    }
    let real = |named| search::named(context, named).ok()?.canonicalize().ok();
    if let (Some(cxx), Some(other)) = (&tools.cxx, &tools.nvccs_cxx)
        && real(cxx) != real(other)
    {
        let why = "nvcc must use the compiler of the host code";
        events.warn(format!("{} wins over {}, since {why}", cxx.variable, other.variable));
    }
}

/// Refuses what this toolkit cannot build.
fn check_toolkit(context: &Context, toolkit: &Toolkit, source: &Source) -> Result<()> {
    let cuda = version::dotted(&toolkit.version);
    if toolkit.release().0 >= 13 && source.predates_cuda_13() {
        let mut images = context.settings.archs.iter().flat_map(|named| &named.list.images);
        // The later one has sm_100, and the earlier is the closer to such a release.
        let older = if images.any(|image| image.code.number >= 100) { "12.9" } else { "12.4" };
        return Err(Error::new(
            format!("NCCL {} is too old for CUDA {cuda}, which needs C++17", source.version),
            format!("run `cargo nccl toolchain install {older}`, and set NCCL_SRC_TOOLCHAIN={older}"),
        ));
    } else if context.settings.fast_compile && !toolkit.has_modern_flags() {
        let cause = format!("fast compile needs CUDA 12.9 or later, and this is {cuda}");
        return Err(Error::new(cause, "unset NCCL_SRC_FAST_COMPILE, or use a newer CUDA"));
    }
    Ok(())
}

/// Refuses what this compiler's C library cannot build.
fn check_compiler(context: &Context, cxx: &HostCompiler, source: &Source) -> Result<()> {
    const NEWEST_NEEDED: &str = "pthread_setattr_default_np";
    if *cxx.glibc() >= [2, 18][..] || source.tree(context)?.sources_with(NEWEST_NEEDED).is_empty() {
        return Ok(());
    }
    let (nccl, path, glibc) = (&source.version, cxx.path.display(), version::dotted(&cxx.glibc()));
    let cause = format!("NCCL {nccl} needs glibc 2.18 or later for {NEWEST_NEEDED}, and {path} has {glibc}");
    let fix = "use a newer sysroot (conda: sysroot_linux-64=2.28), or unset CXX and set NCCL_SRC_PORTABLE=1";
    Err(Error::new(cause, fix).of_kind(ErrorKind::Tool))
}

fn describe_source(Source { version, suffix, user_patches, sha256, .. }: &Source) -> String {
    let origin = Release::with_sha256(sha256).map_or(" by its own word, not the release's archive", |_| "");
    format!("NCCL {version}{suffix}{origin}, with {} of your patches", user_patches.len())
}

/// Of the bitcode and the LTO-IR. NVIDIA's choice is sm_90, the first with all that the device API uses.
fn device_api_arch(options: &BTreeMap<String, String>, archs: &Archs) -> String {
    let number = archs.0.iter().map(|image| image.arch.number).max().unwrap_or(90).min(90);
    options.get("BITCODE_LIB_ARCH").cloned().unwrap_or(format!("sm_{number}"))
}

/// Without the flags and the donor.
fn recipe_of(
    context: &Context,
    source: &Source,
    options: BTreeMap<String, String>,
    tools: &Tools,
    archs: &Archs,
    kernels: &Kernels,
) -> Result<Recipe> {
    let (settings, cuda, arch) =
        (&context.settings, tools.toolkit.release(), device_api_arch(&options, archs));
    let label: String = settings.label.iter().map(|label| format!("-{label}")).collect();
    // These kernels get a body whatever the architectures are, unless a pass can leave them out.
    let fp8_multimem =
        (cuda >= (12, 8) && !settings.stock).then(|| archs::makefile_fp8_multimem(cuda >= (12, 9)));
    Ok(Recipe {
        engine: assets::engine_id(),
        version: source.version.clone(),
        version_suffix: options.get("NCCL_SUFFIX").unwrap_or(&source.suffix).clone() + &label,
        label: settings.label.clone(),
        commit: source.commit.clone(),
        picks: source.picks(),
        no_library: settings.no_library,
        source_sha256: source.sha256.clone(),
        target: settings.target.triple.clone(),
        archs: archs.to_string(),
        gencode: archs.gencode(),
        fp8_multimem_gencode: fp8_multimem.iter().map(|image| image.gencode()).collect(),
        kernels: if settings.no_library { String::new() } else { kernels.to_string() },
        stock: settings.stock,
        patches: source.user_patches.iter().map(Patch::record).collect(),
        fast_compile: settings.fast_compile,
        debug_info: settings.debug_info,
        portable: settings.portable,
        static_library: settings.static_library,
        bitcode: tools
            .llvm
            .as_ref()
            .map(|llvm| BitcodeRecipe { llvm_version: version::dotted(&llvm.version), arch }),
        options,
        cuda_version: version::dotted(&tools.toolkit.version),
        cuda_components_sha256: tools.toolkit.components_sha256()?,
        host_compiler: tools.cxx.identity.clone(),
        ..Recipe::default()
    })
}

impl Request {
    pub fn new(context: &Context) -> Result<Self> {
        context.check(|_| true)?;
        Self::resolve(&mut Checks::new(context), Source::identify(context))
    }

    /// Runs every check that does not rest on a failed one.
    pub fn resolve(checks: &mut Checks<'_>, source: Result<Source>) -> Result<Self> {
        let (context, tool) = (checks.context, |error: Error| error.of_kind(ErrorKind::Tool));
        let settings = &context.settings;
        let donor = Donor::requested(context)
            .or_else(|error| checks.run("donor", || Err(error), |_| String::new()))
            .unwrap_or_default();
        let source = checks.run(
            "source",
            || source.map_err(|error| error.of_kind(ErrorKind::Source)),
            describe_source,
        );
        let choose = || {
            let (source, options) = (source.as_ref()?, source.as_ref()?.options(context)?);
            warn_of_idle_variables(context, source);
            product::check(context, source, &options)?;
            Ok((Route::choose(context, source, &options)?, options))
        };
        let route = checks.run("build system", choose, |(route, _)| route.to_string());
        checks.build_system = route.as_ref().ok().map(|(route, _)| route.build_system);
        let kernels =
            checks.run("kernels", || product::asked_kernels(settings, donor.as_ref()), Kernels::to_string);

        let find = || {
            Toolkit::fitting(context, donor.as_ref().map(Donor::cuda_release).or(settings.carried.cuda))
                .map_err(tool)
        };
        let toolkit = checks.run("nvcc", find, Toolkit::to_string);
        let find = || {
            let support = toolkit.iter().next().map(|toolkit| toolkit.support(context)).transpose()?;
            let named = || gpus::architectures(context, support.as_ref());
            donor.as_ref().map_or_else(named, |donor| donor.architectures(context, support.as_ref()))
        };
        let archs = checks.run("architectures", find, Archs::to_string);
        let find = || {
            let cxx = HostCompiler::find(context, toolkit.as_ref()?).map_err(tool)?;
            source.iter().try_for_each(|source| check_compiler(context, &cxx, source))?;
            // The user's flags are for the compiler of host code.
            if settings.target.is_windows() { Ok(cxx) } else { cxx.with_users_flags(context).map_err(tool) }
        };
        let cxx = checks.run("C++ compiler", find, HostCompiler::to_string);
        let windows = settings.target.is_windows().then(|| {
            let mingw =
                checks.run("MinGW", || windows::find_mingw(context).map_err(tool), HostCompiler::to_string);
            let find = || windows::find_runtime(context, toolkit.as_ref()?).map_err(tool);
            (mingw, checks.run("Windows runtime", find, |path| path.display().to_string()))
        });
        let llvm = settings
            .bitcode
            .then(|| checks.run("clang", || Llvm::find(context).map_err(tool), Llvm::to_string));
        let find = || {
            toolkit
                .iter()
                .zip(&source)
                .try_for_each(|(toolkit, source)| check_toolkit(context, toolkit, source))?;
            Launchers::find(context).map_err(tool)
        };
        let launchers = checks.run("options", find, |_| "valid".into());
        checks.first_problem()?;

        let (mingw, runtime) = windows.unzip();
        let (llvm, mingw, runtime) = (llvm.transpose()?, mingw.transpose()?, runtime.transpose()?);
        let tools = Tools { toolkit: toolkit?, cxx: cxx?, mingw, llvm, launchers: launchers? };
        let (source, (route, options), archs, kernels) = (source?, route?, archs?, kernels?);
        let windows = tools.mingw.as_ref().zip(runtime.as_deref()).map(windows::record).transpose()?;
        let recipe = Recipe { windows, ..recipe_of(context, &source, options, &tools, &archs, &kernels)? };
        let recipe = flags::completed(context, recipe, &route, &tools, &source);
        let fitted = |donor: Donor| {
            checks.run("donor", || donor.fitted(context, &source, &recipe), |it| it.record.version.clone())
        };
        let donor = donor.map(fitted).transpose()?;
        let donor_source_sha256 = donor.as_ref().map(Donor::source_sha256);
        let recipe =
            Recipe { donor: donor.as_ref().map(|it| it.record.clone()), donor_source_sha256, ..recipe };
        let ltoir = settings.ltoir.then(|| Addition::Ltoir(device_api_arch(&recipe.options, &archs)));
        let additions =
            ltoir.into_iter().chain(settings.extras.iter().cloned().map(Addition::Extra)).collect();
        let product = Product::new(settings, donor, runtime, &archs)?;
        Ok(Self { source, tools, product, route, archs, kernels, additions, recipe })
    }

    /// The same request, for the Makefile.
    pub fn by_make(self, context: &Context, reason: String) -> Self {
        let route = Route { build_system: BuildSystem::Make, reason, may_change: false };
        Self {
            recipe: flags::completed(context, self.recipe, &route, &self.tools, &self.source),
            route,
            ..self
        }
    }

    /// The key of the library with its first additions.
    pub fn key_after(&self, additions: usize) -> String {
        self.additions[..additions].iter().fold(self.recipe.clone(), Recipe::with).key()
    }
}
