//! What a build would do.

use serde::Serialize;

use crate::model::{BuildSystem, Kernels, Manifest, Recipe, Release, Report};
use crate::{compile::request::Request, prelude::*};

/// What a [`Build`](crate::Build) would do. It serialises as `cargo nccl plan --json` prints it.
///
/// ```
/// let plan = nccl_build::Build::new().archs("90").kernels(nccl_build::Kernels::llm()).plan()?;
/// assert_eq!(plan.gencode(), ["arch=compute_90,code=sm_90"]);
/// # Ok::<(), nccl_build::Error>(())
/// ```
#[derive(Clone, Debug, Serialize)]
pub struct Plan {
    format: u32,
    key: String,
    #[serde(flatten)]
    recipe: Recipe,
    #[serde(flatten)]
    report: Report,
    build_system_reason: Option<String>,
    nvcc: Option<PathBuf>,
    cxx: Option<PathBuf>,
    cuda_include: Option<PathBuf>,
    device_functions: usize,
    device_functions_in_all: usize,
    /// `None` if the source is not at hand.
    pub(crate) available_extras: Option<Vec<String>>,
    pub(crate) cached: bool,
    prebuilt: bool,
}

impl Plan {
    /// There is no request for a prebuilt library.
    pub(crate) fn new(manifest: Manifest, request: Option<&Request>) -> Self {
        let Manifest { key, plan: recipe, report, .. } = manifest;
        // Where the source could not be asked, only the default release's numbers are known.
        let selected = recipe.kernels.parse().map_or(0, |kernels: Kernels| kernels.function_count());
        let known = (recipe.version == Release::default().nccl_version()).then_some(selected);
        let counts = report.function_counts.or(known.zip(Some(Kernels::all().function_count())));
        Self {
            format: 1,
            key,
            build_system_reason: request.map(|request| request.route.reason.clone()),
            nvcc: request.map(|request| request.tools.toolkit.nvcc.clone()),
            cxx: request.map(|request| request.tools.cxx.path.clone()),
            cuda_include: request.map(|request| request.tools.toolkit.include.clone()),
            device_functions: counts.unwrap_or_default().0,
            device_functions_in_all: counts.unwrap_or_default().1,
            report,
            recipe,
            available_extras: None,
            cached: true,
            prebuilt: request.is_none(),
        }
    }

    /// The folders of the source that [`Build::extra`](crate::Build::extra) takes, if the source is at hand.
    pub fn available_extras(&self) -> Option<&[String]> {
        self.available_extras.as_deref()
    }

    /// The cache key: a hash of all that can change the output.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The build files that say what is compiled.
    pub fn build_system(&self) -> BuildSystem {
        self.recipe.build_system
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
    /// Both are 0 if that is not known.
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

    #[doc(hidden)]
    pub fn report(&self) -> &Report {
        &self.report
    }
}
