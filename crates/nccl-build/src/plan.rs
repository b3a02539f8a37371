//! What a build would do.

use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::compile::request::Request;
use crate::model::{BuildSystem, Kernels, Recipe, Release, Report};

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
    available_extras: Option<Vec<String>>,
    cached: bool,
    prebuilt: bool,
}

impl Plan {
    /// That of a prebuilt library, until it gets tools.
    pub(crate) fn new(key: String, recipe: Recipe, report: Report, cached: bool) -> Self {
        // Where the source could not be asked, only the default release's numbers are known.
        let as_in_2_29 = || {
            (
                recipe.kernels.parse().map_or(0, |kernels: Kernels| kernels.function_count()),
                Kernels::all().function_count(),
            )
        };
        let (device_functions, device_functions_in_all) = report
            .function_counts
            .or((recipe.version == Release::default().nccl_version()).then(as_in_2_29))
            .unwrap_or_default();
        Self {
            format: 1,
            key,
            build_system_reason: None,
            nvcc: None,
            cxx: None,
            cuda_include: None,
            device_functions,
            device_functions_in_all,
            report,
            recipe,
            available_extras: None,
            cached,
            prebuilt: true,
        }
    }

    pub(crate) fn with_tools(
        self,
        Request { route, tools, .. }: &Request,
        available_extras: Option<Vec<String>>,
    ) -> Self {
        let [nvcc, cxx, cuda_include] =
            [&tools.toolkit.nvcc, &tools.cxx.path, &tools.toolkit.include].map(|path| Some(path.clone()));
        Self {
            build_system_reason: Some(route.reason.clone()),
            nvcc,
            cxx,
            cuda_include,
            available_extras,
            prebuilt: false,
            ..self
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
