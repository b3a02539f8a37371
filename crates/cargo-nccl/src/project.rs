//! The Cargo project around the current folder, so that a build here is the one that its `cargo build` needs.

use std::{env, process::Command};

use clap::Args;
use nccl_build::{Build, Error, internal::Result};

use crate::output::Output;

/// A build that sees what a build script would: the environment, with `[env]` of Cargo's configuration.
pub fn configured() -> Result<Build> {
    let config = cargo_config2::Config::load().map_err(|error| {
        let detail =
            std::error::Error::source(&error).map(|source| format!(": {source}")).unwrap_or_default();
        Error::new(format!("cannot read Cargo's configuration: {error}{detail}"), "correct that file")
    })?;
    let applied = config.env.iter().filter(|(name, entry)| entry.force || env::var_os(name).is_none());
    let build = applied.fold(Build::new(), |build, (name, entry)| build.env(name, &entry.value));
    let build = if config.net.offline == Some(true) { build.env("CARGO_NET_OFFLINE", "true") } else { build };
    Ok(match config.build.target.as_deref() {
        Some([target]) if ["-linux-gnu", "-windows-"].iter().any(|part| target.triple().contains(part)) => {
            build.target(target.triple())
        }
        _ => build,
    })
}

#[derive(Args)]
#[command(next_help_heading = "Cargo project")]
pub struct FeatureArgs {
    /// The features that you give to `cargo build`
    #[arg(long, short = 'F', value_name = "LIST")]
    features: Vec<String>,
    /// As for `cargo build`
    #[arg(long)]
    all_features: bool,
    /// As for `cargo build`
    #[arg(long)]
    no_default_features: bool,
    /// The package that you give to `cargo build`
    #[arg(long, short, value_name = "NAME")]
    package: Vec<String>,
}

impl FeatureArgs {
    /// The features that nccl-src has in the project. None if the project does not use it.
    pub fn of_nccl_src(&self, offline: bool, output: &Output) -> Result<Vec<String>> {
        let mut chosen: Vec<_> = self.features.iter().map(|list| format!("--features={list}")).collect();
        chosen.extend(self.package.iter().map(|name| format!("--package={name}")));
        chosen.extend(self.all_features.then(|| "--all-features".into()));
        chosen.extend(self.no_default_features.then(|| "--no-default-features".into()));
        let is_in_project =
            env::current_dir().unwrap_or_default().ancestors().any(|top| top.join("Cargo.toml").exists());
        if chosen.is_empty() && !is_in_project {
            return Ok(Vec::new());
        }
        let mut tree = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
        tree.args([
            "tree",
            "--quiet",
            "--color=never",
            "--edges=normal,build",
            "--prefix=none",
            "--format={f} {p}",
        ])
        .args(&chosen);

        let listed = match tree.args(offline.then_some("--offline")).output() {
            Ok(listed) if listed.status.success() => Ok(String::from_utf8_lossy(&listed.stdout).into_owned()),
            Ok(listed) => {
                Err(String::from_utf8_lossy(&listed.stderr).lines().next().unwrap_or_default().to_owned())
            }
            // Where there is no Cargo, there is no `cargo build` to agree with.
            Err(_) if chosen.is_empty() => return Ok(Vec::new()),
            Err(error) => Err(error.to_string()),
        };
        let problem = |why| format!("Cargo cannot list this project's features: {why}");
        match listed {
            Ok(listed) => {
                let features =
                    listed.lines().find_map(|line| line.split_once(" nccl-src v")).unwrap_or_default().0;
                Ok(features.split_terminator(',').map(str::to_owned).collect())
            }
            Err(why) if chosen.is_empty() => {
                output.warn(problem(why));
                Ok(Vec::new())
            }
            Err(why) => Err(Error::new(problem(why), "run `cargo tree` with the same flags to see more")),
        }
    }
}
