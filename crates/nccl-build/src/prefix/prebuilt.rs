//! Takes a bundle or prefix in place of compiling, if it covers what was asked for.

use std::path::PathBuf;

use super::{
    Contents,
    manifest::{MANIFEST_PATH, Manifest},
};
use crate::{
    Error, Event, Kernels,
    archs::{Dialect, Image, Request},
    config::Config,
    error::Result,
    files,
    plan::Recipe,
    source::{
        Location, Origin, Source,
        archive::{self, BUNDLE_LIMITS, Entry},
        fetch,
    },
    tools::cuda::Toolkit,
};

pub(crate) struct Prebuilt {
    pub contents: Contents,
    pub cuda_include: Option<PathBuf>,
}

fn read(config: Config<'_>, location: &Location) -> Result<Contents> {
    let limit = BUNDLE_LIMITS.bytes;
    if let Location::File(path) = location {
        config.context.emit(Event::PathRead(path));
    }
    let bytes = match (location, config.sha256()?) {
        (Location::File(path), _) if path.is_dir() => return Contents::read(path),
        (Location::File(path), None) => fetch::read_file(path, limit)?,
        (_, Some(sha256)) => fetch::fetch(config, location, &sha256, limit)?,
        (Location::Url(_), None) => {
            let cause = format!("{location} needs a checksum");
            return Err(Error::new(cause, "set NCCL_SRC_SHA256 to the one that `cargo nccl pack` printed"));
        }
    };
    let mut entries = archive::unpack(&bytes, MANIFEST_PATH, BUNDLE_LIMITS)?;
    let Some(Entry::File(manifest)) = entries.remove(MANIFEST_PATH) else {
        let cause = format!("{location} is not a bundle: it has no {MANIFEST_PATH}");
        return Err(Error::new(cause, "make one with `cargo nccl pack`"));
    };
    Contents::checked(Manifest::parse(&manifest)?, |name| entries.remove(name))
}

/// Machine code for sm_80 also serves sm_86, but is not what someone who asks for sm_90a means.
fn covers(held: &Image, wanted: &Image) -> bool {
    let is_plain_code = !held.is_ptx && !wanted.is_ptx && wanted.code.suffix.is_none();
    held == wanted || is_plain_code && held.runs_on(wanted.code.number)
}

/// What was asked for and is not in `held`. Settings that were left unset ask for nothing.
fn differences(config: Config<'_>, held: &Recipe) -> Result<Vec<String>> {
    let mut lacks = Vec::new();
    let target = config.target()?;
    if held.target != target.triple {
        lacks.push(format!("target {} (it is for {})", target.triple, held.target));
    }
    if let Some(release) = config.release()?.filter(|release| release.nccl_version() != held.version) {
        lacks.push(format!("NCCL {} (it is {})", release.nccl_version(), held.version));
    }
    let images = Request::parse(&held.archs, Dialect::Ours)?.images;
    for wanted in config.requested_archs(None, &target)?.unwrap_or_default().0 {
        if !images.iter().any(|image| covers(image, &wanted)) {
            lacks.push(format!("architecture {wanted} (it has {})", held.archs));
        }
    }
    if let Some(wanted) = config.kernels()? {
        let terms = held.kernels.parse::<Kernels>()?.lacks(&wanted);
        if !terms.is_empty() {
            lacks.push(format!("kernels {} (it has {})", terms.join(" "), held.kernels));
        }
    }
    for (asked, has, what) in [
        (config.static_library(), held.static_library, "the static library (--static)"),
        (config.bitcode(), held.bitcode.is_some(), "the bitcode (--bitcode)"),
        (config.debug_info()?, held.debug_info, "debug info (--debug-info)"),
    ] {
        lacks.extend((asked && !has).then(|| what.to_owned()));
    }
    for path in config.patches()? {
        for patch in crate::source::Patch::read_users(&path, config.context)? {
            let sha256 = files::sha256(patch.text.as_bytes());
            if !held.patches.iter().any(|record| record.sha256 == sha256) {
                lacks.push(format!("the patch {}", patch.name));
            }
        }
    }
    if matches!(config.origin()?, Origin::Folder(_)) && Source::identify(config)?.sha256 != held.source_sha256
    {
        lacks.push("the source in NCCL_SRC_DIR".into());
    }
    Ok(lacks)
}

impl Prebuilt {
    pub fn requested(config: Config<'_>) -> Result<Option<Self>> {
        let Some(location) = config.prebuilt()? else { return Ok(None) };
        let target = config.target()?;
        let contents = read(config, &location).map_err(|error| error.within("NCCL_SRC_PREBUILT"))?;
        let held = &contents.manifest.plan;
        let lacks = differences(config, held)?;
        if !lacks.is_empty() {
            return Err(Error::new(
                format!("the prebuilt NCCL in {location} lacks:\n  {}", lacks.join("\n  ")),
                "build and pack one that has it, ask for less, or unset NCCL_SRC_PREBUILT",
            ));
        }
        if held.fast_compile && !config.fast_compile()? {
            config.context.warn("the prebuilt NCCL was built with --fast-compile, so its kernels are slower");
        }
        config.context.emit(Event::Phase("Using", &format!("prebuilt {}", held.summary())));
        // Only dependents that compile C against nccl.h need this.
        let cuda_include = Toolkit::find(config.context, &target).ok().map(|toolkit| toolkit.include);
        Ok(Some(Self { contents, cuda_include }))
    }

    pub fn manifest(&self) -> &Manifest {
        &self.contents.manifest
    }
}
