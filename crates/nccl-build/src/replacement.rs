//! Takes defaults from the library that a build takes the place of, or from its donor.

use crate::model::{Pick, Recipe, Release, Target, TestedRelease};
use crate::settings::{Carried, Given, Origin, Settings, Variables, table};
use crate::source::{fetch, git};
use crate::{compile::donor::Donor, context::Context, prelude::*, tools::search};

type Defaults = Vec<(&'static table::Setting, String)>;

type Read<'a> = &'a dyn Fn(&Given, &Variables) -> Context;

/// The variables that name the source which a library of ours was built from, less its picks and patches.
fn source_of(settings: &Settings, its: &Recipe) -> Result<Defaults> {
    let sha256 = &its.source_sha256;
    let is_tested = TestedRelease::of(&its.version).is_some_and(|tested| tested.tree_sha256 == *sha256);
    if is_tested || Release::with_sha256(sha256).is_some() {
        return Ok(vec![(table::VERSION, its.version.clone())]);
    } else if let Some(commit) = &its.commit {
        return Ok(vec![(table::GIT, git::repository_of(settings, commit)), (table::REV, commit.clone())]);
    }
    let Some(path) = fetch::copy_of(settings, sha256) else {
        bail!("the library in NCCL_SRC_FOR was built from a folder or archive with the sha256 {sha256}, \
             which is not at hand";
            fix: "name that source in NCCL_SRC_DIR or NCCL_SRC_ARCHIVE");
    };
    Ok(vec![(table::ARCHIVE, path.to_text()), (table::SHA256, sha256.clone())])
}

/// The library as the donor, if it can be that, or else what it has of device code.
fn device_code_of(context: &Context, library: &Donor, path: &Path) -> Defaults {
    let (settings @ Settings { options, .. }, its) = (&context.settings, library.recipe());
    let is_same = |name: &String| its.options.get(name) == options.get(name) || name == "NCCL_SUFFIX";
    let is_same_release = settings.source.release.iter().all(|tag| tag.nccl_version() == library.release());
    if is_same_release && !settings.stock && !settings.no_library && options.keys().all(is_same) {
        return vec![(table::KERNELS_FROM, path.to_text())];
    } else if settings.donor.is_some() || settings.no_library {
        return Vec::new();
    }
    let why = "the library in NCCL_SRC_FOR has none for this release and these options";
    context.warn(format!("all device code is compiled, since {why}"));
    let kernels = (library.manifest.is_some() && !settings.stock).then_some((table::KERNELS, its.kernels));
    [(table::ARCHS, library.archs.to_string())].into_iter().chain(kernels).collect()
}

/// Adds to `given` what the user has left unset, and returns the rest.
fn defaults_from(context: &Context, library: &Donor, given: &mut Given) -> Result<Defaults> {
    let (settings, source, its) = (&context.settings, &context.settings.source, library.recipe());
    let has_origin = !matches!(source.origin, Origin::Release) && !source.is_upstreams;
    let mut defaults = match (&library.manifest, &settings.replaces) {
        _ if has_origin || source.release.is_some() => Vec::new(),
        (Some(_), Some(_)) => source_of(settings, &its)?,
        _ => vec![(table::VERSION, library.release().to_owned())],
    };
    let Some(path) = &settings.replaces else { return Ok(defaults) };
    defaults.extend(device_code_of(context, library, path));
    let host = Target::host();
    if library.cpu != host.cpu && settings.out_dir.is_none() {
        given.target.get_or_insert(format!("{}-unknown-linux-gnu", library.cpu));
    }
    let is_native = given.target.iter().chain([&settings.target.triple]).all(|name| *name == host.triple);
    let has_portable_tools = !search::managed(context).of_kind("portable").is_empty();
    let is_portable = has_portable_tools && is_native && settings.tools.cxx.is_none() && !settings.stock;
    defaults.extend(is_portable.then(|| (table::PORTABLE, "1".into())));
    defaults.extend(its.label.clone().map(|label| (table::LABEL, label)));

    let (picks, patches) = (Pick::as_names(&its.picks), Vec::from_iter(its.users_patches().cloned()));
    let counts = format!("{} pick(s), {} patch(es)", picks.len(), patches.len());
    let kept = format!(", with its {counts} and {} option(s)", its.options.len());
    let (version, kept) = (&library.record.version, if library.manifest.is_some() { &kept } else { "" });
    context.phase("Replacing", format!("NCCL {version} for {} in {}{kept}", library.archs, path.display()));
    given.carried = Carried { picks, patches, options: its.options, cuda: Some(library.cuda_release()) };
    Ok(defaults)
}

/// Reads the settings, and then again with the defaults of the library that they name.
pub(crate) fn with_defaults(given: &Given, variables: &Variables, read: Read<'_>) -> Context {
    let (first, mut given, mut variables) = (read(given, variables), given.clone(), variables.clone());
    let Some(path) = first.settings.replaces.as_ref().or(first.settings.donor.as_ref()) else { return first };
    let defaults = Donor::read(path, &first).and_then(|library| defaults_from(&first, &library, &mut given));
    for (setting, value) in defaults.iter().flatten() {
        let set = variables.entry(setting.variable.into()).or_default();
        if set.to_text().trim().is_empty() {
            *set = value.into();
        }
    }
    let mut context = read(&given, &variables);
    // The resolver says what is wrong with a donor.
    if let (Err(error), Some(_)) = (defaults, &first.settings.replaces) {
        let error = error.renaming(table::KERNELS_FROM.variable, table::FOR.variable);
        context.settings.problems.insert(0, ("source", error));
    }
    context
}
