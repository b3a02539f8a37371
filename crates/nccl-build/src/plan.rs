//! Everything that decides the output, as plain data.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{
    Error, Family, Kernels,
    archs::{self, Archs},
    assets,
    config::Config,
    error::Result,
    files, process,
    source::Source,
    target::Target,
    tools::{
        cuda::Toolkit,
        host::{HostCompiler, UserFlags},
        llvm::Llvm,
    },
};

/// The part of a plan that is hashed into the cache key and stored in the manifest.
/// It holds no path, so it is the same on every machine with the same tools.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[allow(missing_docs)]
pub struct Recipe {
    pub engine: String,
    pub version: String,
    pub source_sha256: String,
    pub patches: Vec<PatchRecord>,
    pub target: String,
    pub archs: String,
    pub gencode: Vec<String>,
    pub fp8_multimem_gencode: Vec<String>,
    pub kernels: String,
    pub fast_compile: bool,
    pub debug_info: bool,
    #[serde(rename = "static")]
    pub static_library: bool,
    pub bitcode: Option<BitcodeRecipe>,
    pub cuda_version: String,
    pub cuda_components_sha256: String,
    pub host_compiler: String,
    pub flags: Flags,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PatchRecord {
    pub name: String,
    pub sha256: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BitcodeRecipe {
    pub llvm_version: String,
    pub arch: String,
}

/// What is added to the flags of NCCL's CMake port.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Flags {
    pub cxx: Vec<String>,
    pub nvcc: Vec<String>,
    pub collective_kernels: Vec<String>,
    pub symmetric_kernels: Vec<String>,
    pub device_link: Vec<String>,
    pub user_cxx: Vec<String>,
    pub user_nvcc_prepend: Vec<String>,
    pub user_nvcc_append: Vec<String>,
}

impl Recipe {
    /// The build in a few words.
    pub fn summary(&self) -> String {
        let extras = [
            (self.static_library, ", static"),
            (self.bitcode.is_some(), ", bitcode"),
            (self.fast_compile, ", fast compile"),
            (self.debug_info, ", debug info"),
        ];
        let extras: String = extras.iter().filter(|(on, _)| *on).map(|(_, words)| *words).collect();
        format!(
            "NCCL {} ({}; {}; CUDA {}{extras})",
            self.version, self.kernels, self.archs, self.cuda_version
        )
    }

    pub(crate) fn key(&self) -> String {
        files::sha256(&serde_json::to_vec(self).expect("a recipe is plain data"))
    }
}

impl Flags {
    fn new(fast_compile: bool, debug_info: bool, through_sccache: bool, user: UserFlags) -> Self {
        let words = |parts: &[(bool, &str)]| {
            let chosen = parts.iter().filter(|(on, _)| *on).flat_map(|(_, flags)| flags.split(' '));
            chosen.map(str::to_owned).collect()
        };
        Self {
            // The map gives NCCL's log lines the file names that they have in NVIDIA's build.
            cxx: words(&[(true, "-O3 -fmacro-prefix-map=../source/src/="), (debug_info, "-g")]),
            nvcc: words(&[
                (true, "-O3 -Xcompiler=-fvisibility=hidden,-fmacro-prefix-map=../source/src/="),
                // Temporary files' names reach the object. sccache fixes them its own way, and fails with this.
                (!through_sccache, "--objdir-as-tempdir"),
                (true, "-Wno-deprecated-gpu-targets"),
                (fast_compile, "-Ofc=max"),
                (debug_info, "-g -lineinfo"),
            ]),
            // As in NVIDIA's Makefile. The limits follow from the threads per block.
            collective_kernels: words(&[(true, "-rdc=true -Xptxas=-maxrregcount=96")]),
            symmetric_kernels: words(&[(true, "-Xptxas=-maxrregcount=128")]),
            device_link: words(&[
                (
                    true,
                    "-Xcompiler=-fPIC,-fvisibility=hidden -Xfatbin=-compress-all -Wno-deprecated-gpu-targets",
                ),
                // NCCL launches nothing from the device, so it needs no device runtime.
                (true, "--cudadevrt=none"),
                // Only host_table.cc names the kernels. nvlink never sees it, and would drop them as unused.
                (true, "-Xnvlink=--ignore-host-info"),
            ]),
            user_cxx: user.cxx,
            user_nvcc_prepend: user.nvcc_prepend,
            user_nvcc_append: user.nvcc_append,
        }
    }
}

/// A plan, with the tools and source that carry it out.
pub(crate) struct Resolved {
    pub recipe: Recipe,
    pub target: Target,
    pub archs: Archs,
    pub kernels: Kernels,
    pub fp8_multimem_gpus: Vec<u32>,
    pub source: Source,
    pub toolkit: Toolkit,
    pub cxx: HostCompiler,
    pub llvm: Option<Llvm>,
    pub through_sccache: bool,
}

/// Without our patches there is no guard, so every kernel must be there.
pub(crate) fn kernels_for(config: Config<'_>, source: &Source) -> Result<Kernels> {
    let selected = config.kernels()?;
    if source.is_guarded() {
        return selected.map_or_else(|| config.default_kernels(), Ok);
    }
    let version = &source.version;
    if let Some(selected) = selected.filter(|selected| *selected != Kernels::all()) {
        return Err(Error::new(
            format!(
                "the kernel selection `{selected}` is refused for NCCL {version}: that release has no guard, \
                 so a call to a missing kernel would give wrong results"
            ),
            "unset NCCL_SRC_KERNELS to build all kernels, or use NCCL 2.29.7",
        ));
    }
    config
        .context
        .warn(format!("NCCL {version} is untested with nccl-src: it is built unpatched, with all kernels"));
    Ok(Kernels::all())
}

pub(crate) fn fast_compile_with(config: Config<'_>, toolkit: &Toolkit) -> Result<bool> {
    match config.fast_compile()? {
        true if !toolkit.has_modern_flags() => Err(Error::new(
            format!(
                "fast compile needs CUDA 12.9 or later, and this is {}",
                process::dotted(&toolkit.version)
            ),
            "unset NCCL_SRC_FAST_COMPILE, or use a newer CUDA",
        )),
        on => Ok(on),
    }
}

impl Resolved {
    pub fn new(config: Config<'_>) -> Result<Self> {
        let context = config.context;
        let target = config.target()?;
        let source = Source::identify(config)?;
        let kernels = kernels_for(config, &source)?;
        let toolkit = Toolkit::find(context, &target)?;
        let archs = config.archs(Some(&toolkit.support(context)?), &target)?;
        let user_flags = UserFlags::read(context, &target)?;
        let cxx = HostCompiler::find(context, &toolkit, &target, &user_flags)?;
        let llvm = config.bitcode().then(|| Llvm::find(context)).transpose()?;
        let (fast_compile, debug_info) = (fast_compile_with(config, &toolkit)?, config.debug_info()?);

        let through_sccache =
            config.launcher()?.is_some_and(|path| files::name_of(&path).contains("sccache"));

        let cuda = toolkit.release();
        let (fp8_multimem_gencode, fp8_multimem_gpus) = match source.is_guarded() {
            true if kernels.has(Family::Symmetric) => archs.fp8_multimem(cuda),
            true => Default::default(),
            // No guard masks these kernels. Built as the Makefile does, they run or fail to launch.
            false if cuda >= (12, 8) => (vec![archs::makefile_fp8_multimem(cuda >= (12, 9))], Vec::new()),
            false => (archs.gencode(), Vec::new()),
        };
        // NVIDIA's choice is sm_90, the first with all the features that the device API uses.
        let bitcode_arch = archs.0.iter().map(|image| image.arch.number).max().unwrap_or(90).min(90);
        let patches = source.patches.iter().map(|patch| PatchRecord {
            name: if patch.is_ours { patch.name.clone() } else { "user".into() },
            sha256: files::sha256(patch.text.as_bytes()),
        });
        let recipe = Recipe {
            engine: assets::engine_id(),
            version: source.version.clone(),
            source_sha256: source.sha256.clone(),
            patches: patches.collect(),
            target: target.triple.clone(),
            archs: archs.to_string(),
            gencode: archs.gencode(),
            fp8_multimem_gencode,
            kernels: kernels.to_string(),
            fast_compile,
            debug_info,
            static_library: config.static_library(),
            bitcode: llvm.as_ref().map(|llvm| BitcodeRecipe {
                llvm_version: process::dotted(&llvm.version),
                arch: format!("sm_{bitcode_arch}"),
            }),
            cuda_version: process::dotted(&toolkit.version),
            cuda_components_sha256: toolkit.components_sha256()?,
            host_compiler: cxx.identity.clone(),
            flags: Flags::new(fast_compile, debug_info, through_sccache, user_flags),
        };
        Ok(Self {
            recipe,
            target,
            archs,
            kernels,
            fp8_multimem_gpus,
            source,
            toolkit,
            cxx,
            llvm,
            through_sccache,
        })
    }
}

/// What a [`Build`](crate::Build) would do. It serialises as `cargo nccl plan --json` prints it.
#[derive(Clone, Debug, Serialize)]
pub struct Plan {
    format: u32,
    key: String,
    #[serde(flatten)]
    recipe: Recipe,
    nvcc: Option<PathBuf>,
    cxx: Option<PathBuf>,
    cuda_include: Option<PathBuf>,
    device_functions: usize,
    device_functions_in_all: usize,
    cached: bool,
    prebuilt: bool,
}

impl Plan {
    /// With no tools, the plan is that of a prebuilt library.
    pub(crate) fn new(key: String, recipe: Recipe, tools: Option<&Resolved>, cached: bool) -> Self {
        Self {
            format: 1,
            key,
            nvcc: tools.map(|tools| tools.toolkit.nvcc.clone()),
            cxx: tools.map(|tools| tools.cxx.path.clone()),
            cuda_include: tools.map(|tools| tools.toolkit.include.clone()),
            device_functions: recipe.kernels.parse().map_or(0, |kernels: Kernels| kernels.function_count()),
            device_functions_in_all: Kernels::all().function_count(),
            recipe,
            cached,
            prebuilt: tools.is_none(),
        }
    }

    /// The cache key: a hash of all that can change the output.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The nvcc that would run. A prebuilt library needs none.
    pub fn nvcc(&self) -> Option<&Path> {
        self.nvcc.as_deref()
    }

    /// The values of nvcc's `-gencode` flags, such as `arch=compute_90,code=sm_90`.
    pub fn gencode(&self) -> &[String] {
        &self.recipe.gencode
    }

    /// How many of NCCL's collective device functions are selected, and how many there are.
    pub fn device_functions(&self) -> (usize, usize) {
        (self.device_functions, self.device_functions_in_all)
    }

    /// Whether the build would compile nothing.
    pub fn is_cached(&self) -> bool {
        self.cached
    }

    #[doc(hidden)]
    pub fn recipe(&self) -> &Recipe {
        &self.recipe
    }
}
