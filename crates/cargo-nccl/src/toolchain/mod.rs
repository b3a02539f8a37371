//! `toolchain`: pinned tools in the user's cache folder, through pip or a conda client.

mod folder;

use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use folder::Folder;
use nccl_build::{
    Error,
    internal::{IoResultExt, Result, Toolchains, WINDOWS, name_of, parse_version},
};
use serde_json::json;

use crate::{args::ToolchainAction, output::Output, project};

#[derive(Clone, Copy, PartialEq)]
enum Installer {
    Pip,
    Conda,
}

#[derive(Clone, Copy)]
struct Toolchain {
    name: &'static str,
    folder: &'static str,
    installer: Installer,
    packages: &'static str,
    licence: &'static str,
}

const CUDA_LICENCE: &str = "NVIDIA's CUDA Toolkit licence, https://docs.nvidia.com/cuda/eula/";
const AARCH64: &str = "aarch64-unknown-linux-gnu";

macro_rules! cuda {
    ($name:literal, pip $version:literal) => {
        cuda!($name, Installer::Pip, concat!("cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]==", $version))
    };
    ($name:literal, conda $nvcc:literal) => {
        cuda!(
            $name,
            Installer::Conda,
            concat!(
                "cuda-nvcc-impl=",
                $nvcc,
                " cuda-cudart-dev cuda-cudart-static cuda-cccl cuda-version=",
                $name
            )
        )
    };
    ($name:literal, $installer:expr, $packages:expr) => {
        Toolchain {
            name: $name,
            folder: concat!("cuda-", $name),
            installer: $installer,
            packages: $packages,
            licence: CUDA_LICENCE,
        }
    };
}

// pip's nvcc wheels for CUDA 12 hold only ptxas.
const TOOLCHAINS: &[Toolchain] = &[
    cuda!("12.0", conda "12.0.76"),
    cuda!("12.4", conda "12.4.131"),
    cuda!("12.9", conda "12.9.86"),
    cuda!("13.0", pip "13.0.2"),
    cuda!("13.2", conda "13.2"),
    cuda!("13.4", pip "13.4.2"),
    Toolchain {
        name: "cmake",
        folder: "cmake-4.5",
        installer: Installer::Pip,
        packages: "cmake==4.5.1 ninja==1.13.2",
        licence: "the BSD-3-Clause (CMake) and Apache-2.0 (Ninja) licences",
    },
    Toolchain {
        name: "clang",
        folder: "clang-20",
        installer: Installer::Conda,
        packages: "clang=20.1.8 clangxx=20.1.8 llvm-tools=20.1.8",
        licence: "the Apache-2.0 licence with LLVM exceptions",
    },
    Toolchain {
        name: "portable",
        folder: "portable-2.28",
        installer: Installer::Conda,
        packages: if cfg!(target_arch = "aarch64") {
            "gxx_impl_linux-aarch64=13 sysroot_linux-aarch64=2.28"
        } else {
            "gxx_impl_linux-64=13 sysroot_linux-64=2.28"
        },
        licence: "the GPL-3.0 with its runtime exception (g++) and the LGPL-2.1 (glibc)",
    },
];

/// Any CUDA version that the list lacks is asked of the registry, in its newest update.
fn named(name: &str) -> Result<Toolchain> {
    let (listed, number) =
        (TOOLCHAINS.iter().find(|it| it.name == name || it.folder == name), name.trim_start_matches("cuda-"));
    let (installer, packages) = match (listed, &parse_version(number)[..]) {
        (Some(toolchain), _) => return Ok(*toolchain),
        (_, [12, minor]) if number == format!("12.{minor}") => (
            Installer::Conda,
            format!(
                "cuda-nvcc-impl={number} cuda-cudart-dev cuda-cudart-static cuda-cccl cuda-version={number}"
            ),
        ),
        (_, [major, minor]) if *major >= 13 && number == format!("{major}.{minor}") => {
            (Installer::Pip, format!("cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]=={number}.*"))
        }
        _ => {
            let names: Vec<_> = TOOLCHAINS.iter().map(|toolchain| toolchain.name).collect();
            let fix = format!("choose from {}, or name another CUDA version from 12.0 on", names.join(", "));
            return Err(Error::new(format!("there is no toolchain `{name}`"), fix));
        }
    };
    let [name, folder, packages] =
        [number.into(), format!("cuda-{number}"), packages].map(|text: String| &*text.leak());
    Ok(Toolchain { name, folder, installer, packages, licence: CUDA_LICENCE })
}

fn works(program: &str, arguments: &[&str]) -> bool {
    Command::new(program).args(arguments).output().is_ok_and(|output| output.status.success())
}

fn pip_into(folder: &Path) -> Result<Command> {
    if !works("python3", &["-m", "pip", "--version"]) {
        return Err(Error::new(
            "this toolchain needs python3 with pip",
            "install them (Debian: python3-pip)",
        ));
    }
    let mut pip = Command::new("python3");
    pip.args(["-m", "pip", "install", "--quiet", "--no-compile", "--only-binary=:all:", "--target"])
        .arg(folder);
    // Nothing goes into the Python installation, so pip's care for it is of no use.
    pip.env("PIP_ROOT_USER_ACTION", "ignore").env("PIP_USER", "0").env("PIP_REQUIRE_VIRTUALENV", "0");
    pip.arg("--no-warn-conflicts");
    Ok(pip)
}

fn conda_into(folder: &Path) -> Result<Command> {
    let client = ["micromamba", "mamba", "conda"].into_iter().find(|client| works(client, &["--version"]));
    let mut conda = Command::new(client.ok_or_else(|| {
        Error::new(
            "this toolchain comes from conda-forge, and micromamba, mamba and conda are all missing",
            "install one of them, or choose 13.0 or 13.4, which come through pip",
        )
    })?);
    conda.args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"]);
    conda.arg(folder);
    Ok(conda)
}

fn run_installer(mut command: Command) -> Result<()> {
    let program = PathBuf::from(command.get_program());
    let status = command.stdin(Stdio::null()).stdout(std::io::stderr()).status().cannot("run", &program)?;
    if status.success() {
        return Ok(());
    }
    let cause = format!("{} could not install it ({status})", program.display());
    Err(Error::new(cause, "see its message above, and check its network and index settings"))
}

impl Toolchain {
    fn is_cuda(&self) -> bool {
        self.folder.starts_with("cuda")
    }

    fn install(&self, managed: &Folder<'_>, output: &Output) -> Result<PathBuf> {
        managed.fill(self.folder, self.packages, |folder| {
            let mut command =
                if self.installer == Installer::Pip { pip_into(folder) } else { conda_into(folder) }?;
            output.status("Installing", format!("{}, under {}", self.packages, self.licence));
            command.args(self.packages.split(' '));
            run_installer(command)
        })
    }

    /// Installs more of pip's CUDA in a folder of its own, inside this toolchain's.
    fn install_part(
        &self,
        managed: &Folder<'_>,
        name: &str,
        part: &str,
        pip_flags: &[&str],
        output: &Output,
    ) -> Result<()> {
        let packages = self.packages.replace("nvcc,cudart,cccl,crt,nvvm", part);
        let filled = managed.fill(&format!("{}/{name}", self.folder), &packages, |folder| {
            output.status("Installing", format!("{packages} for {name}, under {}", self.licence));
            let mut pip = pip_into(folder)?;
            pip.args(pip_flags).arg(&packages);
            run_installer(pip)
        });
        filled.map(drop)
    }
}

fn install(
    names: &[String],
    target: Option<&str>,
    libraries: &[String],
    managed: &Folder<'_>,
    output: &Output,
) -> Result<()> {
    let toolchains = names.iter().map(|name| named(name)).collect::<Result<Vec<_>>>()?;
    let host = format!("{}-unknown-linux-gnu", std::env::consts::ARCH);
    let cross = target.filter(|target| *target != host);
    let has_runtime = |toolchain: &Toolchain| !toolchain.is_cuda() || toolchain.installer == Installer::Pip;
    if let Some(target) =
        cross.filter(|target| ![AARCH64, WINDOWS].contains(target) || !toolchains.iter().all(has_runtime))
    {
        let cause = format!("there is no CUDA runtime for {target} to install with {}", names.join(", "));
        return Err(Error::new(cause, format!("install 13.0 or 13.4 with --target {AARCH64} or {WINDOWS}")));
    }
    let takes_libraries =
        toolchains.iter().all(has_runtime) && toolchains.iter().any(|toolchain| toolchain.is_cuda());
    if !libraries.is_empty() && !takes_libraries {
        let cause = format!("{} cannot be installed with {}", libraries.join(", "), names.join(", "));
        return Err(Error::new(cause, "use --with only with 13.0 or 13.4"));
    }
    let mut folders = Vec::new();
    for toolchain in toolchains {
        let folder = toolchain.install(managed, output)?;
        folders.push(folder.to_string_lossy().into_owned());
        let mut ready = toolchain.folder.to_owned();
        if toolchain.is_cuda() {
            named("cmake")?.install(managed, output)?;
            if cross == Some(WINDOWS) {
                toolchain.install_part(managed, "windows", "cudart", &["--platform=win_amd64"], output)?;
            } else if cross.is_some() {
                let platforms = ["--platform=manylinux2014_aarch64", "--platform=manylinux_2_28_aarch64"];
                toolchain.install_part(managed, "aarch64", "cudart", &platforms, output)?;
                Folder::link_aarch64_runtime(&folder)?;
            }
            for library in libraries {
                toolchain.install_part(managed, library, library, &[], output)?;
            }
            if toolchain.installer == Installer::Pip {
                Folder::make_linkable(&folder, libraries)?;
                managed.add_driver_stub(&folder);
            }
            ready += &format!(
                "; where there is another CUDA, choose it with NCCL_SRC_TOOLCHAIN={}",
                toolchain.name
            );
        }
        output.status("Ready", ready);
    }
    output.result(json!({ "format": 1, "folders": folders }), folders.join("\n"))
}

fn list(managed: &Toolchains, output: &Output) -> Result<()> {
    let installed = managed.installed();
    let (mut lines, mut items) = (Vec::new(), Vec::new());
    let others = installed.iter().map(name_of).filter(|name| TOOLCHAINS.iter().all(|it| it.folder != name));
    for toolchain in TOOLCHAINS.iter().copied().chain(others.filter_map(|name| named(&name).ok())) {
        let folder = installed.iter().find(|folder| folder.ends_with(toolchain.folder));
        let folder = folder.map(|folder| folder.to_string_lossy());
        let through = if toolchain.installer == Installer::Pip { "pip" } else { "conda" };
        lines.push(format!(
            "{:<8} {through:<6} {}",
            toolchain.name,
            folder.as_deref().unwrap_or("not installed")
        ));
        items.push(json!({ "name": toolchain.name, "installer": through, "folder": folder }));
    }
    output.result(json!({ "format": 1, "toolchains": items }), lines.join("\n"))
}

pub fn run(action: &ToolchainAction, output: &Output) -> Result<()> {
    let managed = project::configured()?.on_event(output.observer()).toolchains();
    match action {
        ToolchainAction::Install { names, target, with } => {
            install(names, target.as_deref(), with, &Folder { managed, output }, output)
        }
        ToolchainAction::List => list(&managed, output),
    }
}
