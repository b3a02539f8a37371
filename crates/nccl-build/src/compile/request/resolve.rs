//! The one resolver: the settings, once the source and the machine have had their say.

use super::product::{Product, asked_kernels};
use super::{checks::Checks, flags, flags::Tools, product, route::Route};
use crate::model::version;
use crate::model::{Addition, Archs, BitcodeRecipe, BuildSystem, Kernels, Options, Recipe, Release, archs};
use crate::source::{Patch, Source};
use crate::tools::{HostCompiler, Launchers, Llvm, Toolkit, gpus, search, windows};
use crate::{assets, compile::donor::Donor, context::Context, prelude::*, settings::Settings};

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

fn warn_of_idle_variables(context @ Context { settings, .. }: &Context, source: &Source) {
    for name in source.stray_options(context) {
        let cure = format!("pass it as NCCL_SRC_OPTIONS={name}=VALUE");
        context.warn(format!("the variable {name} has no effect here; {cure}"));
    }
    for name in NVCC_VARIABLES.split(' ').filter(|name| settings.hidden_variables.contains(*name)) {
        let cure = "list it in NCCL_SRC_PASS_ENV to use it";
        context.warn(format!("the variable {name} is hidden from nvcc; {cure}"));
    }
    let real = |named| search::named(context, named).ok()?.canonicalize().ok();
    let both = settings.tools.cxx.as_ref().zip(settings.tools.nvccs_cxx.as_ref());
    if let Some((cxx, other)) = both.filter(|(cxx, other)| real(cxx) != real(other)) {
        let why = "nvcc must use the compiler of the host code";
        context.warn(format!("{} wins over {}, since {why}", cxx.variable, other.variable));
    }
}

/// Refuses what this toolkit cannot build.
fn check_toolkit(Context { settings, .. }: &Context, toolkit: &Toolkit, source: &Source) -> Result<()> {
    let cuda = version::dotted(&toolkit.version);
    let mut images = settings.archs.iter().flat_map(|named| &named.list.images);
    // The later one has sm_100, and the earlier is the closer to such a release.
    let older = if images.any(|image| image.code.number >= 100) { "12.9" } else { "12.4" };
    bail_if!(toolkit.release().0 >= 13 && source.predates_cuda_13(),
        "NCCL {} is too old for CUDA {cuda}, which needs C++17", source.version;
        fix: "run `cargo nccl toolchain install {older}`, and set NCCL_SRC_TOOLCHAIN={older}");
    bail_if!(settings.fast_compile && !toolkit.has_modern_flags(),
        "fast compile needs CUDA 12.9 or later, and this is {cuda}";
        fix: "unset NCCL_SRC_FAST_COMPILE, or use a newer CUDA");
    Ok(())
}

/// Refuses one whose C library cannot build this source.
fn find_compiler(context: &Context, toolkit: &Toolkit, source: Option<&Source>) -> Result<HostCompiler> {
    const NEWEST_NEEDED: &str = "pthread_setattr_default_np";
    let cxx = HostCompiler::find(context, toolkit)?;
    if let Some(source @ Source { version: nccl, .. }) = source.filter(|_| *cxx.glibc() < [2, 18][..]) {
        let (path, glibc) = (cxx.path.display(), version::dotted(&cxx.glibc()));
        bail_if!(!source.tree(context)?.sources_with(NEWEST_NEEDED).is_empty(),
            "NCCL {nccl} needs glibc 2.18 or later for {NEWEST_NEEDED}, and {path} has {glibc}";
            fix: "use a newer sysroot (conda: sysroot_linux-64=2.28), or unset CXX and set \
             NCCL_SRC_PORTABLE=1");
    }
    // The user's flags are for the compiler of host code.
    if context.settings.target.is_windows() { Ok(cxx) } else { cxx.with_users_flags(context) }
}

fn describe_source(Source { version, suffix, user_patches, sha256, .. }: &Source) -> String {
    let origin = Release::with_sha256(sha256).map_or(" by its own word, not the release's archive", |_| "");
    format!("NCCL {version}{suffix}{origin}, with {} of your patches", user_patches.len())
}

/// Of the bitcode and the LTO-IR. NVIDIA's choice is sm_90, the first with all that the device API uses.
fn device_api_arch(options: &Options, archs: &Archs) -> String {
    let number = archs.0.iter().map(|image| image.arch.number).max().unwrap_or(90).min(90);
    options.get("BITCODE_LIB_ARCH").cloned().unwrap_or(format!("sm_{number}"))
}

/// Without the build system, the flags and the donor.
fn recipe_of(
    settings: &Settings,
    source: &Source,
    options: Options,
    tools: &Tools,
    archs: &Archs,
) -> Result<Recipe> {
    let (cuda, arch) = (tools.toolkit.release(), device_api_arch(&options, archs));
    let label: String = settings.label.iter().map(|label| format!("-{label}")).collect();
    // These kernels get a body whatever the architectures are, unless a pass can leave them out.
    let fp8 = (cuda >= (12, 8) && !settings.stock).then(|| archs::makefile_fp8_multimem(cuda >= (12, 9)));
    let llvm_version = tools.llvm.as_ref().map(|llvm| version::dotted(&llvm.version));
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
        fp8_multimem_gencode: fp8.iter().map(|image| image.gencode()).collect(),
        stock: settings.stock,
        patches: source.user_patches.iter().map(Patch::record).collect(),
        fast_compile: settings.fast_compile,
        debug_info: settings.debug_info,
        portable: settings.portable,
        static_library: settings.static_library,
        bitcode: llvm_version.map(|llvm_version| BitcodeRecipe { llvm_version, arch }),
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
        let context @ Context { settings, .. } = checks.context;
        let noted = |error| checks.run("donor", || Err(error), |_| String::new());
        let donor = Donor::requested(context).or_else(noted).unwrap_or_default();
        let source = source.map_err(|error| error.of_kind(ErrorKind::Source));
        let source = checks.run("source", || source, describe_source);
        let choose = || {
            let (source, options) = (source.as_ref()?, source.as_ref()?.options(context)?);
            warn_of_idle_variables(context, source);
            product::check(context, source, &options)?;
            Ok((Route::choose(context, source, &options)?, options))
        };
        let shown = |(route, _): &(Route, _)| format!("{} ({})", route.build_system, route.reason);
        let route = checks.run("build system", choose, shown);
        checks.build_system = route.as_ref().ok().map(|(route, _)| route.build_system);
        let kernels = checks.run("kernels", || asked_kernels(settings, donor.as_ref()), Kernels::to_string);

        let cuda = donor.as_ref().map(Donor::cuda_release).or(settings.carried.cuda);
        let toolkit = checks.tool("nvcc", || Toolkit::fitting(context, cuda));
        let find = || {
            let support = toolkit.iter().next().map(|toolkit| toolkit.support(context)).transpose()?;
            let archs = match &donor {
                Some(donor) => donor.architectures(context, support.as_ref())?,
                None => gpus::architectures(context, support.as_ref())?,
            };
            bail_if!(settings.target.is_windows() && archs.0.iter().all(|image| image.is_ptx),
                "a build for Windows reads its kernels' names from machine code, and only PTX is asked for";
                fix: "add an architecture such as 90 to NCCL_SRC_ARCHS");
            Ok(archs)
        };
        let archs = checks.run("architectures", find, Archs::to_string);
        let find = || find_compiler(context, toolkit.as_ref()?, source.as_ref().ok());
        let (cxx, is_windows) = (checks.tool("C++ compiler", find), settings.target.is_windows());
        let mingw = is_windows.then(|| checks.tool("MinGW", || windows::find_mingw(context)));
        let find = || windows::find_runtime(context, toolkit.as_ref()?);
        let runtime = is_windows.then(|| checks.run("Windows runtime", find, |path| path.to_text()));
        let llvm = settings.bitcode.then(|| checks.tool("clang", || Llvm::find(context)));
        let find = || {
            let mut both = toolkit.iter().zip(&source);
            both.try_for_each(|(toolkit, source)| check_toolkit(context, toolkit, source))?;
            Launchers::find(context).map_err(|error| error.of_kind(ErrorKind::Tool))
        };
        let launchers = checks.run("options", find, |_| "valid".into());
        checks.first_problem()?;

        let (llvm, mingw, runtime) = (llvm.transpose()?, mingw.transpose()?, runtime.transpose()?);
        let tools = Tools { toolkit: toolkit?, cxx: cxx?, mingw, llvm, launchers: launchers? };
        let (source, (route, options), archs, kernels) = (source?, route?, archs?, kernels?);
        let recipe = Recipe {
            windows: tools.mingw.as_ref().zip(runtime.as_deref()).map(windows::record).transpose()?,
            kernels: if settings.no_library { String::new() } else { kernels.to_string() },
            build_system: route.build_system,
            ..recipe_of(settings, &source, options, &tools, &archs)?
        };
        let mut recipe = flags::completed(context, recipe, &tools, &source);
        let version = |donor: &Donor| donor.record.version.clone();
        let fit = |donor: Donor| checks.run("donor", || donor.fitted(context, &source, &recipe), version);
        let donor = donor.map(fit).transpose()?;
        recipe.donor = donor.as_ref().map(|donor| donor.record.clone());
        recipe.donor_source_sha256 = donor.as_ref().map(Donor::source_sha256);
        let ltoir = settings.ltoir.then(|| Addition::Ltoir(device_api_arch(&recipe.options, &archs)));
        let extras = settings.extras.iter().cloned().map(Addition::Extra);
        let additions = ltoir.into_iter().chain(extras).collect();
        let product = Product::new(settings, donor, runtime)?;
        Ok(Self { source, tools, product, route, archs, kernels, additions, recipe })
    }

    /// The same request, for the Makefile.
    pub fn by_make(self, context: &Context, reason: String) -> Self {
        let route = Route { build_system: BuildSystem::Make, reason, may_change: false };
        let recipe = Recipe { build_system: BuildSystem::Make, ..self.recipe };
        Self { recipe: flags::completed(context, recipe, &self.tools, &self.source), route, ..self }
    }

    pub fn key(&self) -> String {
        self.key_after(self.additions.len())
    }

    /// The key of the library with its first additions.
    pub fn key_after(&self, additions: usize) -> String {
        self.additions[..additions].iter().fold(self.recipe.clone(), Recipe::with).key()
    }
}
