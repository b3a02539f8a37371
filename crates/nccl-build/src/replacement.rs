//! Takes defaults from the library that a build takes the place of, or from its donor.

use crate::compile::donor::Donor;
use crate::error::{Error, ErrorKind, Result};
use crate::model::{Pick, Recipe, Release, Target, TestedRelease};
use crate::settings::{Carried, Context, Given, Origin, Settings, Variables, table};
use crate::source::{fetch, git};
use crate::{event::Events, tools::search};

/// The variables that name the source which a library of ours was built from, less its picks and patches.
fn source_of(settings: &Settings, its: &Recipe) -> Result<Vec<(&'static table::Setting, String)>> {
    let is_release = Release::with_sha256(&its.source_sha256).is_some()
        || TestedRelease::of(&its.version).is_some_and(|tested| tested.tree_sha256 == its.source_sha256);
    match (&its.commit, fetch::copy_of(settings, &its.source_sha256)) {
        _ if is_release => Ok(vec![(table::VERSION, its.version.clone())]),
        (Some(commit), _) => {
            Ok(vec![(table::GIT, git::repository_of(settings, commit)), (table::REV, commit.clone())])
        }
        (None, Some(path)) => {
            Ok(vec![(table::ARCHIVE, path.display().to_string()), (table::SHA256, its.source_sha256.clone())])
        }
        (None, None) => Err(Error::new(
            format!(
                "the library in NCCL_SRC_FOR was built from a folder or archive with the sha256 {}, which is not at hand",
                its.source_sha256
            ),
            "name that source in NCCL_SRC_DIR or NCCL_SRC_ARCHIVE",
        )),
    }
}

/// Adds to `given` and `variables` what the user has left unset.
fn add_defaults(
    context: &Context,
    library: &Donor,
    given: &mut Given,
    variables: &mut Variables,
) -> Result<()> {
    let (settings, its) = (&context.settings, library.recipe());
    let source = &settings.source;
    let has_source =
        source.release.is_some() || !matches!(source.origin, Origin::Release) && !source.is_upstreams;
    let mut defaults = match (&library.manifest, &settings.replaces) {
        _ if has_source => Vec::new(),
        (Some(_), Some(_)) => source_of(settings, &its)?,
        _ => vec![(table::VERSION, library.release().to_owned())],
    };
    if let Some(path) = &settings.replaces {
        let patches = its.patches.iter().filter(|patch| patch.name == "user").cloned().collect();
        given.carried = Carried {
            picks: Pick::as_names(&its.picks),
            patches,
            options: its.options.clone(),
            cuda: Some(library.cuda_release()),
        };
        let is_ours =
            |name: &String| its.options.get(name) == settings.options.get(name) || name == "NCCL_SUFFIX";
        let is_same_release =
            source.release.as_ref().is_none_or(|release| release.nccl_version() == library.release());
        if is_same_release && !settings.stock && !settings.no_library && settings.options.keys().all(is_ours)
        {
            defaults.push((table::KERNELS_FROM, path.display().to_string()));
        } else if settings.donor.is_none() && !settings.no_library {
            context.events.warn("all device code is compiled, since the library in NCCL_SRC_FOR has none for this release and these options");
            defaults.push((table::ARCHS, library.archs.to_string()));
            defaults.extend(
                library
                    .manifest
                    .iter()
                    .filter(|_| !settings.stock)
                    .map(|_| (table::KERNELS, its.kernels.clone())),
            );
        }
        if library.cpu != Target::host().cpu && settings.out_dir.is_none() {
            given.target.get_or_insert(format!("{}-unknown-linux-gnu", library.cpu));
        }
        let has_portable_tools = !search::managed(context).of_kind("portable").is_empty();
        let is_native = given
            .target
            .iter()
            .chain([&settings.target.triple])
            .all(|triple| *triple == Target::host().triple);
        let is_portable = has_portable_tools && is_native && settings.tools.cxx.is_none() && !settings.stock;
        defaults.extend(is_portable.then(|| (table::PORTABLE, "1".into())));
        defaults.extend(its.label.clone().map(|label| (table::LABEL, label)));
        let carried = &given.carried;
        let (picks, patches, options) = (carried.picks.len(), carried.patches.len(), carried.options.len());
        let ours = library
            .manifest
            .iter()
            .map(|_| format!(", with its {picks} pick(s), {patches} patch(es) and {options} option(s)"));
        let (version, archs) = (&library.record.version, &library.archs);
        context.events.phase(
            "Replacing",
            format!("NCCL {version} for {archs} in {}{}", path.display(), String::from_iter(ours)),
        );
    }
    for (setting, value) in defaults {
        let set = variables.entry(setting.variable.into()).or_default();
        if set.as_encoded_bytes().trim_ascii().is_empty() {
            *set = value.into();
        }
    }
    Ok(())
}

pub(crate) fn settings(
    given: &Given,
    variables: &Variables,
    in_build_script: bool,
    events: &Events,
) -> Settings {
    let first =
        Context { settings: Settings::read(given, variables, in_build_script), events: events.clone() };
    let (mut given, mut variables, Settings { replaces, donor, .. }) =
        (given.clone(), variables.clone(), &first.settings);
    let Some(path) = replaces.as_ref().or(donor.as_ref()) else { return first.settings };
    let added = Donor::read(path, events)
        .and_then(|library| add_defaults(&first, &library, &mut given, &mut variables));
    let mut settings = Settings::read(&given, &variables, in_build_script);
    // The resolver says what is wrong with a donor.
    if let (Err(error), Some(_)) = (added, replaces) {
        settings.refuse(
            "source",
            error.renaming(table::KERNELS_FROM.variable, table::FOR.variable).of_kind(ErrorKind::Setting),
        );
    }
    settings
}
