//! Takes a bundle or prefix in place of compiling, if it is what the settings ask for.
//! A setting that is left unset asks for nothing.

use crate::model::{Archs, Kernels, Location, Pick, Recipe, Release, version};
use crate::platform::{elf, runtimes};
use crate::settings::{Origin, Settings};
use crate::source::{Patch, fetch, git};
use crate::store::{BUNDLE_LIMITS, Contents, SOURCE_LIMITS};
use crate::{compile::donor::Donor, context::Context, hash, prelude::*, source, tools::gpus};

fn read(context: &Context, location: &Location) -> Result<Contents> {
    if let Location::File(path) = location {
        context.watch(path);
    }
    let bytes = match (location, &context.settings.source.sha256) {
        (Location::File(path), _) if path.is_dir() => return Contents::read_as_found(path),
        (Location::File(path), None) => fetch::read_file(path, BUNDLE_LIMITS.bytes)?,
        (_, Some(sha256)) => fetch::fetch(context, location, sha256, BUNDLE_LIMITS.bytes)?,
        (Location::Url(_), None) => {
            bail!("{location} needs a checksum";
                fix: "set NCCL_SRC_SHA256 to the one that `cargo nccl pack` printed")
        }
    };
    Contents::from_bundle(&bytes).map_err(|error| error.within(location))
}

/// The checksum of an archive that was named. `given` is the user's.
fn sha256_of(context: &Context, archive: &Location, given: Option<String>, built: &Recipe) -> Result<String> {
    let bytes = match archive {
        Location::File(path) => fetch::read_file(path, SOURCE_LIMITS.bytes).inspect(|_| context.watch(path)),
        Location::Url(url) => match Release::at(url).map(|release| release.sha256.clone()).or(given) {
            Some(known) => return Ok(known),
            // Fetching with the library's checksum shows whether the address serves that source.
            None => fetch::fetch(context, archive, &built.source_sha256, SOURCE_LIMITS.bytes),
        },
    };
    bytes.map(hash::sha256)
}

/// Each thing that may be asked for, after whether the library lacks it.
type Lacks = Vec<(bool, String)>;

fn in_the_source(context: &Context, built: &Recipe, location: &Location) -> Result<Lacks> {
    let (settings, patches) = (&context.settings.source, source::read_patches(context)?);
    let release = settings.release.as_ref().map_or(&*built.version, Release::nccl_version);
    let mut lacks = vec![(release != built.version, format!("NCCL {release} (it is {})", built.version))];
    let other_source = |variable: &str, sha256: String| {
        let had = &built.source_sha256;
        (sha256 != *had, format!("the source in {variable}, {sha256:.12} (it was built from {had:.12})"))
    };
    // With a bundle, the checksum is the bundle's own.
    let given = settings.sha256.clone().filter(|_| matches!(location, Location::File(path) if path.is_dir()));
    match &settings.origin {
        Origin::Release => {}
        Origin::Git(revision) => {
            let commits = git::resolve(context, revision)?;
            let (wanted, had) = (&commits[0].id, built.commit.as_deref().unwrap_or("none"));
            lacks.push((wanted != had, format!("commit {wanted} (it has {had})")));
            let picks = &commits[commits.len() - 1].picks;
            let [ours, its] = [picks, &built.picks].map(|all| join(all.iter().map(Pick::short_id), ", "));
            let has_others = !picks.is_empty() && *picks != built.picks;
            lacks.push((has_others, format!("just the picks {ours} (it has [{its}])")));
        }
        Origin::Folder(folder) => {
            lacks.push(other_source("NCCL_SRC_DIR", source::read_folder(context, folder, &patches)?.sha256()))
        }
        Origin::Archive(at) => {
            lacks.push(other_source("NCCL_SRC_ARCHIVE", sha256_of(context, at, given.clone(), built)?))
        }
    }
    lacks.extend(given.map(|sha256| other_source("NCCL_SRC_SHA256", sha256)));
    let has = |patch: &Patch| built.users_patches().any(|its| its.sha256 == patch.sha256());
    lacks.extend(patches.iter().map(|patch| (!has(patch), format!("the patch {}", patch.name))));
    let (ours, its) = (patches.len(), built.users_patches().count());
    let has_more = ours > 0 && ours != its && patches.iter().all(has);
    lacks.push((has_more, format!("just these {ours} patches (it has {its})")));
    Ok(lacks)
}

fn in_the_output(context: &Context, built: &Recipe) -> Result<Lacks> {
    let Recipe { target, archs, kernels, build_system, cuda_version, .. } = built;
    let (asked, triple) = (&context.settings, &context.settings.target.triple);
    let mut lacks = vec![(target != triple, format!("target {triple} (it is for {target})"))];
    let images = Archs::parse(archs)?.0;
    for wanted in gpus::requested(context, None)?.unwrap_or_default().0 {
        let is_covered = images.iter().any(|image| image.covers(&wanted));
        lacks.push((!is_covered, format!("architecture {wanted} (it has {archs})")));
    }
    if !built.no_library {
        let its: Kernels = kernels.parse()?;
        let wanted = asked.selection()?.unwrap_or_else(|| its.clone().joined(&asked.needs));
        let terms = its.lacks(&asked.target.runnable(wanted)).join(" ");
        lacks.push((!terms.is_empty(), format!("kernels {terms} (it has {kernels})")));
    }
    if let Some(Donor { record, .. }) = Donor::requested(context)? {
        let donor = format!("the donor in NCCL_SRC_KERNELS_FROM, {:.12}", record.sha256);
        lacks.push((Some(record) != built.donor, donor));
    }
    lacks.extend(asked.extras.iter().map(|name| (!built.extras.contains(name), format!("the extra {name}"))));
    let label = asked.label.as_ref().filter(|_| asked.label != built.label);
    lacks.extend(label.map(|label| (true, format!("the label {label} (it is {})", built.full_version()))));
    let switches = [
        (asked.static_library, built.static_library, "the static library "),
        (asked.bitcode, built.bitcode.is_some(), "the bitcode "),
        (asked.ltoir, built.ltoir.is_some(), "the LTO-IR (NCCL_SRC_LTOIR)"),
        (!asked.no_library, !built.no_library, "the library (it was built with none)"),
        (asked.debug_info, built.debug_info, "debug info (NCCL_SRC_DEBUG_INFO)"),
        (asked.stock, built.stock, "a stock build (NCCL_SRC_STOCK)"),
        (asked.portable, built.portable, "a portable build (NCCL_SRC_PORTABLE)"),
    ];
    lacks.extend(switches.map(|(is_asked, has, what)| (is_asked && !has, what.to_owned())));
    if let Some(system) = asked.build_system.filter(|system| system != build_system) {
        lacks.push((true, format!("the build system {system} (it was built with {build_system})")));
    }
    for (name, value) in &asked.options {
        let option = format!("the option {name}={value} (leave it out if that is its default)");
        lacks.push((built.options.get(name) != Some(value), option));
    }
    if let Some(name) = &asked.tools.toolchain {
        let (major, _) = version::major_and_minor(name.trim_start_matches("cuda-"));
        let cuda = format!("CUDA {name} of NCCL_SRC_TOOLCHAIN (it was built with {cuda_version})");
        lacks.push((major != built.cuda_release().0, cuda));
    }
    Ok(lacks)
}

/// The names of the flags and passed variables that the library was not built with.
fn other_flags<'a>(settings: &'a Settings, built @ Recipe { flags: its, .. }: &Recipe) -> Vec<&'a String> {
    let Settings { flags: asked, flag_variables, tools, .. } = settings;
    let lists = [
        (asked.user_cxx != its.user_cxx, &["CXXFLAGS", "CPPFLAGS", "cxxflag"][..]),
        (asked.user_link != its.user_link, &["LDFLAGS", "ldflag"]),
        (asked.user_nvcc_prepend != its.user_nvcc_prepend, &["PREPEND", "CUDAFLAGS"]),
        (asked.user_nvcc_append != its.user_nvcc_append, &["APPEND", "nvccflag"]),
    ];
    let differs = |name: &&String| lists.iter().any(|(differs, parts)| *differs && name.contains_any(parts));
    let is_other = |name: &&String| built.environment.get(*name) != tools.environment.keyed.get(*name);
    flag_variables.iter().filter(differs).chain(tools.environment.passed.iter().filter(is_other)).collect()
}

/// Differences that do no harm, or that come from variables which may be meant for other software.
fn warn_of_the_rest(context: &Context, built: &Recipe) {
    let (settings, cuda) = (&context.settings, &built.cuda_version);
    for name in other_flags(settings, built) {
        let why = "which was built without that value";
        context.warn(format!("{name} has no effect on the prebuilt NCCL, {why}"));
    }
    if built.fast_compile && !settings.fast_compile {
        context.warn("the prebuilt NCCL was built with fast compile, so its kernels are slower");
    } else if settings.fast_compile && !built.fast_compile {
        context.warn("NCCL_SRC_FAST_COMPILE has no effect on the prebuilt NCCL, which is fully optimised");
    }
    let toolchain = settings.tools.toolchain.as_ref().map(|name| name.trim_start_matches("cuda-"));
    if let Some(name) = toolchain.filter(|name| !cuda.starts_with(&format!("{name}."))) {
        let its = format!("the prebuilt NCCL was built with CUDA {cuda}");
        context.warn(format!("NCCL_SRC_TOOLCHAIN is {name}, and {its}"));
    }
}

pub(crate) fn requested(context: &Context) -> Result<Option<Contents>> {
    let settings @ Settings { prebuilt: Some(location), .. } = &context.settings else { return Ok(None) };
    context.check(|subject| subject != "C++ compiler")?;
    let contents = read(context, location).map_err(|error| error.within("NCCL_SRC_PREBUILT"))?;
    let built = &contents.manifest.plan;
    let mut lacks = [in_the_source(context, built, location)?, in_the_output(context, built)?].concat();
    // What a setter gives is meant for this library, and for no other software.
    let by_setter = other_flags(settings, built).into_iter().filter(|name| name.contains("::"));
    lacks.extend(by_setter.map(|name| (true, format!("the flags of {name}"))));
    let lacks = join(lacks.iter().filter(|(is_lacked, _)| *is_lacked).map(|(_, what)| what), "\n  ");
    bail_if!(!lacks.is_empty(), "the prebuilt NCCL in {location} lacks:\n  {lacks}";
        fix: "build and pack one that has it, ask for less, or unset NCCL_SRC_PREBUILT");
    let needs = elf::system_versions(contents.library()).filter(|_| !settings.target.is_cross());
    let unmet = runtimes::unmet(&settings.tools.loader_path, &needs.unwrap_or_default()).join(" and ");
    bail_if!(!unmet.is_empty(),
        "this machine cannot load the prebuilt NCCL in {location}, which needs {unmet}";
        fix: "pack one that was built with NCCL_SRC_PORTABLE=1, or unset NCCL_SRC_PREBUILT");
    warn_of_the_rest(context, built);
    context.phase("Using", format!("prebuilt {}", built.summary()));
    Ok(Some(contents))
}
