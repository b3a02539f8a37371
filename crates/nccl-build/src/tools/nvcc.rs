//! Looks for nvcc, in NVIDIA's, Debian's, conda's or pip's layout.

use std::cmp::Reverse;

use super::search;
use crate::{context::Context, files, model::version, platform, prelude::*, settings::Named};

pub(super) const HEADERS_ONLY: &str = "set NCCL_SRC_HEADERS_ONLY=1 to check Rust code without building NCCL";
pub(super) const INSTALL: &str =
    "run `cargo nccl toolchain install 13.0`, or set CUDA_HOME to a CUDA toolkit";

/// In `root`, or in a folder that pip has made there, as an environment or as a `--target`.
pub(super) fn program_in(root: &Path, name: &str) -> Option<PathBuf> {
    let pythons = files::children(&root.join("lib")).into_iter();
    let sites = pythons.filter(|dir| files::name_of(dir).starts_with("python3"));
    let sites = sites.flat_map(|dir| [dir.join("site-packages"), dir.join("dist-packages")]);
    let of_pip = sites.chain([root.to_owned()]).flat_map(|site| files::children(&site.join("nvidia")));
    let mut paths = [root.to_owned()].into_iter().chain(of_pip).map(|folder| folder.join("bin").join(name));
    paths.find(|path| platform::is_program(path))
}

/// Each with where it is, as the user is told.
fn usual_places(context: &Context) -> Vec<(PathBuf, String)> {
    let (tools, python) = (&context.settings.tools, search::which(context, "python3"));
    let mut versioned = files::children(Path::new("/usr/local"));
    versioned.retain(|dir| files::name_of(dir).starts_with("cuda-"));
    versioned.sort_by_key(|dir| Reverse(version::after(&files::name_of(dir), "-")));
    let python = python.iter().filter_map(|python| Some(python.ancestors().nth(2)?.to_owned())).collect();
    let kinds = [
        (Vec::from_iter(tools.conda_prefix.clone()), "in the active conda environment"),
        (Vec::from_iter(tools.virtual_env.clone()), "in the active Python environment"),
        (python, "among the packages of the python3 on PATH"),
        ([vec!["/usr/local/cuda".into(), "/opt/cuda".into()], versioned].concat(), "in a usual place"),
        (search::managed(context).of_kind("cuda"), "a managed toolchain"),
    ];
    kinds.into_iter().flat_map(|(roots, why)| roots.into_iter().map(move |root| (root, why.into()))).collect()
}

/// nvcc, and why it was chosen.
pub(super) fn find(context: &Context) -> Result<(PathBuf, String)> {
    let tools = &context.settings.tools;
    if let Some(nvcc) = &tools.nvcc {
        return Ok((search::named(context, nvcc)?, format!("from {}", nvcc.variable)));
    } else if let Some(name) = &tools.toolchain {
        let mut folders = search::managed(context).installed().into_iter();
        let folder = folders.find(|dir| dir.ends_with(format!("cuda-{}", name.trim_start_matches("cuda-"))));
        let Some(nvcc) = folder.and_then(|folder| program_in(&folder, "nvcc")) else {
            bail!("NCCL_SRC_TOOLCHAIN is `{name}`, which is not installed";
                fix: "run `cargo nccl toolchain install {name}`");
        };
        return Ok((nvcc, "from NCCL_SRC_TOOLCHAIN".into()));
    }
    let missing = "nvcc was not found: not through NVCC, CUDACXX, CUDA_HOME, CUDA_PATH, CUDA_ROOT or PATH, nor \
        in a conda or Python environment, /usr/local/cuda, /opt/cuda or a managed toolchain";
    let (places, cause) = match (&tools.cuda_home, search::which(context, "nvcc")) {
        (Some(Named { variable, value: root }), _) => {
            let cause = format!("{variable} is {}, which has no bin/nvcc", root.display());
            (vec![(root.clone(), format!("from {variable}"))], cause)
        }
        (None, Some(nvcc)) => return Ok((nvcc, "on PATH".into())),
        (None, None) => (usual_places(context), missing.into()),
    };
    let mut found = places.iter().filter_map(|(root, why)| Some((program_in(root, "nvcc")?, why.clone())));
    if let Some(found) = found.next() {
        return Ok(found);
    }
    let ptxas = places.iter().find_map(|(root, _)| program_in(root, "ptxas"));
    let ptxas = ptxas.and_then(|path| Some(path.ancestors().nth(2)?.to_text()));
    let wheel = ptxas.map(|folder| format!("; {folder} has only ptxas, as pip's nvcc wheels for CUDA 12 do"));
    bail!("{cause}{}", wheel.unwrap_or_default(); fix: "{INSTALL}; or {HEADERS_ONLY}")
}
