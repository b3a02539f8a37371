//! Takes a bundle or prefix in place of compiling, if it is what the settings ask for.
//! A setting that is left unset asks for nothing.

use crate::error::{Error, Result};
use crate::model::{ArchList, Dialect, Kernels, Location, Pick, Recipe, Release, version};
use crate::platform::{elf, runtimes};
use crate::settings::{Context, Origin};
use crate::source::{self, fetch, git};
use crate::store::{BUNDLE_LIMITS, Contents, SOURCE_LIMITS};
use crate::tools::{Toolkit, gpus};
use crate::{compile::donor::Donor, event::Event, hash};

pub(crate) struct Prebuilt {
    pub contents: Contents,
    /// Only dependents that compile C or CUDA need one.
    pub toolkit: Option<Toolkit>,
}

fn is_prefix(location: &Location) -> bool {
    matches!(location, Location::File(path) if path.is_dir())
}

fn read(context: &Context, location: &Location) -> Result<Contents> {
    if let Location::File(path) = location {
        context.events.emit(Event::PathRead(path));
    }
    let bytes = match (location, &context.settings.source.sha256) {
        (Location::File(path), _) if path.is_dir() => return Contents::read_as_found(path),
        (Location::File(path), None) => fetch::read_file(path, BUNDLE_LIMITS.bytes)?,
        (_, Some(sha256)) => fetch::fetch(context, location, sha256, BUNDLE_LIMITS.bytes)?,
        (Location::Url(_), None) => {
            let cause = format!("{location} needs a checksum");
            return Err(Error::new(cause, "set NCCL_SRC_SHA256 to the one that `cargo nccl pack` printed"));
        }
    };
    Contents::from_bundle(&bytes).map_err(|error| error.within(location))
}

fn source_differences(context: &Context, built: &Recipe, location: &Location) -> Result<Vec<String>> {
    let settings = &context.settings.source;
    let mut lacks = Vec::new();
    if let Some(release) = settings.release.as_ref().filter(|release| release.nccl_version() != built.version)
    {
        lacks.push(format!("NCCL {} (it is {})", release.nccl_version(), built.version));
    }
    // With a bundle, the checksum is the bundle's own.
    let given = settings.sha256.clone().filter(|_| is_prefix(location));
    let named = match &settings.origin {
        Origin::Release => None,
        Origin::Git(revision) => {
            let commits = git::resolve(context, revision)?;
            let (wanted, had) = (&commits[0].id, built.commit.as_deref().unwrap_or("none"));
            lacks.extend((wanted != had).then(|| format!("commit {wanted} (it has {had})")));
            let picks = &commits[commits.len() - 1].picks;
            let ids = |picks: &[Pick]| {
                Vec::from_iter(picks.iter().map(|pick| format!("{:.12}", pick.id))).join(", ")
            };
            let differ = !picks.is_empty() && *picks != built.picks;
            lacks.extend(
                differ.then(|| format!("just the picks {} (it has [{}])", ids(picks), ids(&built.picks))),
            );
            None
        }
        Origin::Folder(folder) => Some((
            "NCCL_SRC_DIR",
            source::read_folder(context, folder, &source::read_patches(context)?)?.sha256(),
        )),
        Origin::Archive(Location::File(path)) => {
            context.events.emit(Event::PathRead(path));
            Some(("NCCL_SRC_ARCHIVE", hash::sha256(&fetch::read_file(path, SOURCE_LIMITS.bytes)?)))
        }
        Origin::Archive(archive @ Location::Url(url)) => {
            let release = Release::all().iter().find(|release| release.url == *url);
            let pinned = release.map(|release| release.sha256.clone());
            // Fetching with the library's checksum shows whether the address serves that source.
            let served = || {
                fetch::fetch(context, archive, &built.source_sha256, SOURCE_LIMITS.bytes)
                    .map(|bytes| hash::sha256(&bytes))
            };
            Some(("NCCL_SRC_ARCHIVE", pinned.or(given.clone()).map_or_else(served, Ok)?))
        }
    };
    for (variable, sha256) in named.into_iter().chain(given.map(|sha256| ("NCCL_SRC_SHA256", sha256))) {
        if sha256 != built.source_sha256 {
            let had = &built.source_sha256;
            lacks.push(format!("the source in {variable}, {sha256:.12} (it was built from {had:.12})"));
        }
    }
    let patches = source::read_patches(context)?;
    let its_patches: Vec<_> =
        built.patches.iter().filter(|record| record.name == "user").map(|record| &record.sha256).collect();
    let missing: Vec<_> =
        patches.iter().filter(|patch| !its_patches.contains(&&patch.record().sha256)).collect();
    lacks.extend(missing.iter().map(|patch| format!("the patch {}", patch.name)));
    if missing.is_empty() && !patches.is_empty() && patches.len() != its_patches.len() {
        lacks.push(format!("just these {} patches (it has {})", patches.len(), its_patches.len()));
    }
    Ok(lacks)
}

fn output_differences(context: &Context, built: &Recipe) -> Result<Vec<String>> {
    let settings = &context.settings;
    let mut lacks = Vec::new();
    if built.target != settings.target.triple {
        lacks.push(format!("target {} (it is for {})", settings.target.triple, built.target));
    }
    let images = ArchList::parse(&built.archs, Dialect::Ours)?.images;
    for wanted in gpus::requested(context, None)?.unwrap_or_default().0 {
        if !images.iter().any(|image| image.covers(&wanted)) {
            lacks.push(format!("architecture {wanted} (it has {})", built.archs));
        }
    }
    if !built.no_library {
        let kernels: Kernels = built.kernels.parse()?;
        let asked = settings.selection()?.unwrap_or_else(|| kernels.clone().joined(&settings.needs));
        let terms = kernels.lacks(&settings.target.runnable(asked));
        lacks.extend(
            (!terms.is_empty()).then(|| format!("kernels {} (it has {})", terms.join(" "), built.kernels)),
        );
    }
    if let Some(donor) =
        Donor::requested(context)?.filter(|donor| Some(&donor.record) != built.donor.as_ref())
    {
        lacks.push(format!("the donor in NCCL_SRC_KERNELS_FROM, {:.12}", donor.record.sha256));
    }
    let missing = settings.extras.iter().filter(|folder| !built.extras.contains(folder));
    lacks.extend(missing.map(|folder| format!("the extra {folder}")));
    if let Some(label) = settings.label.as_ref().filter(|_| settings.label != built.label) {
        lacks.push(format!("the label {label} (it is {})", built.full_version()));
    }
    for (asked, has, what) in [
        (settings.static_library, built.static_library, "the static library "),
        (settings.bitcode, built.bitcode.is_some(), "the bitcode "),
        (settings.ltoir, built.ltoir.is_some(), "the LTO-IR (NCCL_SRC_LTOIR)"),
        (!settings.no_library, !built.no_library, "the library (it was built with none)"),
        (settings.debug_info, built.debug_info, "debug info (NCCL_SRC_DEBUG_INFO)"),
        (settings.stock, built.stock, "a stock build (NCCL_SRC_STOCK)"),
        (settings.portable, built.portable, "a portable build (NCCL_SRC_PORTABLE)"),
    ] {
        lacks.extend((asked && !has).then(|| what.to_owned()));
    }
    if let Some(wanted) = settings.build_system.filter(|wanted| *wanted != built.build_system) {
        lacks.push(format!("the build system {wanted} (it was built with {})", built.build_system));
    }
    let other_options =
        settings.options.iter().filter(|(name, value)| built.options.get(*name) != Some(value));
    lacks.extend(
        other_options
            .map(|(name, value)| format!("the option {name}={value} (leave it out if that is its default)")),
    );
    if let Some(name) = &settings.tools.toolchain
        && version::parse(name.trim_start_matches("cuda-")).first()
            != version::parse(&built.cuda_version).first()
    {
        lacks.push(format!("CUDA {name} of NCCL_SRC_TOOLCHAIN (it was built with {})", built.cuda_version));
    }
    Ok(lacks)
}

/// The names of the flags and passed variables that the library was not built with.
fn other_flags(context: &Context, built: &Recipe) -> Vec<String> {
    let (asked, had, environment) =
        (&context.settings.flags, &built.flags, &context.settings.tools.environment);
    let lists = [
        (&asked.cxx, &had.user_cxx, &["CXXFLAGS", "CPPFLAGS", "cxxflag"][..]),
        (&asked.link, &had.user_link, &["LDFLAGS", "ldflag"]),
        (&asked.nvcc_prepend, &had.user_nvcc_prepend, &["PREPEND", "CUDAFLAGS"]),
        (&asked.nvcc_append, &had.user_nvcc_append, &["APPEND", "nvccflag"]),
    ];
    let differs = |name: &&String| {
        lists.iter().any(|(asked, had, names)| asked != had && names.iter().any(|part| name.contains(part)))
    };
    let passed =
        environment.passed.iter().filter(|name| built.environment.get(*name) != environment.keyed.get(*name));
    asked.variables.iter().filter(differs).chain(passed).cloned().collect()
}

/// Differences that do no harm, or that come from variables which may be meant for other software.
fn warn_of_the_rest(context: &Context, built: &Recipe, variables: &[String]) {
    let (settings, events) = (&context.settings, &context.events);
    for name in variables {
        events.warn(format!("{name} has no effect on the prebuilt NCCL, which was built without that value"));
    }
    match (built.fast_compile, settings.fast_compile) {
        (true, false) => {
            events.warn("the prebuilt NCCL was built with fast compile, so its kernels are slower")
        }
        (false, true) => {
            events.warn("NCCL_SRC_FAST_COMPILE has no effect on the prebuilt NCCL, which is fully optimised")
        }
        _ => {}
    }
    let toolchain = settings.tools.toolchain.as_ref().map(|name| name.trim_start_matches("cuda-"));
    if let Some(name) = toolchain.filter(|name| !built.cuda_version.starts_with(&format!("{name}."))) {
        events.warn(format!(
            "NCCL_SRC_TOOLCHAIN is {name}, and the prebuilt NCCL was built with CUDA {}",
            built.cuda_version
        ));
    }
}

impl Prebuilt {
    pub fn requested(context: &Context) -> Result<Option<Self>> {
        let Some(location) = &context.settings.prebuilt else { return Ok(None) };
        context.check(|subject| subject != "C++ compiler")?;
        let contents = read(context, location).map_err(|error| error.within("NCCL_SRC_PREBUILT"))?;
        let built = &contents.manifest.plan;
        let (setters, variables): (Vec<_>, Vec<_>) =
            other_flags(context, built).into_iter().partition(|name| name.contains("::"));
        let setters = setters.iter().map(|setter| format!("the flags of {setter}")).collect();
        let lacks =
            [source_differences(context, built, location)?, output_differences(context, built)?, setters]
                .concat();
        if !lacks.is_empty() {
            return Err(Error::new(
                format!("the prebuilt NCCL in {location} lacks:\n  {}", lacks.join("\n  ")),
                "build and pack one that has it, ask for less, or unset NCCL_SRC_PREBUILT",
            ));
        }
        let needs = elf::system_versions(contents.library()).filter(|_| !context.settings.target.is_cross());
        let unmet = runtimes::unmet(&context.settings.tools.loader_path, &needs.unwrap_or_default());
        if !unmet.is_empty() {
            return Err(Error::new(
                format!(
                    "this machine cannot load the prebuilt NCCL in {location}, which needs {}",
                    unmet.join(" and ")
                ),
                "pack one that was built with NCCL_SRC_PORTABLE=1, or unset NCCL_SRC_PREBUILT",
            ));
        }
        warn_of_the_rest(context, built, &variables);
        context.events.phase("Using", format!("prebuilt {}", built.summary()));
        Ok(Some(Self { toolkit: Toolkit::find(context).ok(), contents }))
    }
}
