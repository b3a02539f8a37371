//! What a build would do.

use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::{
    compile::plan::Resolved,
    model::{
        account::Account,
        kernels::Kernels,
        recipe::{BuildSystem, Recipe},
        release::Release,
    },
};

/// What a [`Build`](crate::Build) would do. It serialises as `cargo nccl plan --json` prints it.
#[derive(Clone, Debug, Serialize)]
pub struct Plan {
    format: u32,
    key: String,
    #[serde(flatten)]
    recipe: Recipe,
    #[serde(flatten)]
    account: Account,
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
    /// With no tools, the plan is that of a prebuilt library.
    pub(crate) fn new(
        key: String,
        recipe: Recipe,
        account: Account,
        tools: Option<&Resolved>,
        cached: bool,
    ) -> Self {
        // Where the source could not be asked, only the default release's numbers are known.
        let as_in_2_29 = || {
            (
                recipe.kernels.parse().map_or(0, |kernels: Kernels| kernels.function_count()),
                Kernels::all().function_count(),
            )
        };
        let (device_functions, device_functions_in_all) = account
            .function_counts
            .or((recipe.version == Release::default().nccl_version()).then(as_in_2_29))
            .unwrap_or_default();
        Self {
            format: 1,
            key,
            build_system_reason: tools.map(|tools| tools.route.reason.clone()),
            nvcc: tools.map(|tools| tools.toolkit.nvcc.clone()),
            cxx: tools.map(|tools| tools.cxx.path.clone()),
            cuda_include: tools.map(|tools| tools.toolkit.include.clone()),
            device_functions,
            device_functions_in_all,
            account,
            recipe,
            available_extras: None,
            cached,
            prebuilt: tools.is_none(),
        }
    }

    pub(crate) fn offering(self, available_extras: Option<Vec<String>>) -> Self {
        Self { available_extras, ..self }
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
    pub fn account(&self) -> &Account {
        &self.account
    }
}
