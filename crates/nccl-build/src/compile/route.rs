//! Chooses the build system, and with it the patches of ours that the source gets.

use std::collections::BTreeMap;

use super::guard;
use crate::{
    error::{Error, Result},
    model::{recipe::BuildSystem, release::Tuning},
    settings::Context,
    source::{
        Source,
        makefiles::is_makefile,
        patch::{Patch, Style},
        tree::{Tree, VERSION_FILE},
    },
};

#[derive(Clone)]
pub(crate) struct Route {
    pub build_system: BuildSystem,
    /// Why that system was chosen.
    pub reason: String,
    /// Why the guard cannot be added, if it cannot.
    pub unguarded: Option<String>,
    /// Those of ours that fit this source.
    pub patches: Vec<Patch>,
}

/// Applies each patch that fits, and returns those that do and those that do not.
fn apply_ours(patches: impl Iterator<Item = Patch>, tree: &mut Tree) -> (Vec<Patch>, Vec<Patch>) {
    patches.partition(|patch| {
        patch.apply(tree, if patch.is_optional() { Style::OURS_EXACT } else { Style::OURS }).is_ok()
    })
}

fn only_names_a_version(text: &str) -> bool {
    let is_plain =
        |line: &str| line.is_empty() || ["#", "NCCL_", "PKG_"].iter().any(|start| line.starts_with(start));
    text.lines().map(str::trim).all(is_plain)
}

fn missing_file(tuning: &Tuning, tree: &Tree) -> Option<String> {
    tuning
        .known_files()
        .keys()
        .find(|name| !tree.0.contains_key(**name))
        .map(|name| format!("{name} is missing"))
}

/// A change that the Makefile would follow and the CMake port would not.
fn change_only_make_follows(tuning: &Tuning, tree: &Tree) -> Option<String> {
    let known = tuning.known_files();
    let added = tree.0.keys().find(|name| is_makefile(name) && !known.contains_key(name.as_str()));
    let differs = |(name, digest): (&&str, &&str)| {
        let decides = is_makefile(name) || name.ends_with(".py");
        let is_only_a_version = *name == VERSION_FILE && only_names_a_version(&tree.text(name));
        let is_changed = decides && !is_only_a_version && Tuning::digest(tree.0.get(*name)?) != *digest;
        is_changed.then(|| format!("{name} was changed"))
    };
    known.iter().find_map(differs).or(added.map(|name| format!("{name} is new")))
}

fn option_only_make_follows(tuning: &Tuning, options: &BTreeMap<String, String>) -> Option<String> {
    let is_followed = |name: &String, value: &str| {
        let takes_any_value =
            |flags: &crate::model::release::OptionFlags| flags.cxx.is_empty() || flags.cxx.contains("{}");
        tuning.options.get(name).is_some_and(|flags| takes_any_value(flags) || ["0", "1"].contains(&value))
    };
    let (name, value) = options.iter().find(|(name, value)| !is_followed(name, value))?;
    Some(format!("only the Makefile has {name}={value}"))
}

impl Route {
    /// The CMake build, or why it cannot be had.
    fn cmake(
        context: &Context,
        source: &Source,
        options: &BTreeMap<String, String>,
    ) -> Result<Result<Self, String>> {
        let Some(tuning) = Tuning::of(&source.version) else {
            return Ok(Err(format!("the CMake port of NCCL {} has not been tested", source.version)));
        };
        if let Some(why) = option_only_make_follows(&tuning, options) {
            return Ok(Err(why));
        }
        let is_named = context.settings.build_system.is_some();
        let reason = if is_named { "as asked" } else { "it builds just what the Makefile would" }.to_owned();
        let route =
            |patches| Ok(Ok(Self { build_system: BuildSystem::CMake, reason, unguarded: None, patches }));
        let ours = tuning.patches().map(Patch::ours);
        if source.is_pristine {
            return route(ours.collect());
        }
        let mut tree = source.tree(context)?.clone();
        if !source.suffix.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return Ok(Err(format!("the CMake port cannot read the suffix `{}`", source.suffix)));
        }
        if let Some(why) = missing_file(&tuning, &tree) {
            return Ok(Err(why));
        }
        match change_only_make_follows(&tuning, &tree) {
            Some(why) if !is_named => return Ok(Err(why)),
            Some(why) => context.report.warn(format!("{why}, and the CMake build may not follow that")),
            None => {}
        }
        let (fitting, unfit) = apply_ours(ours, &mut tree);
        let is_needed = |patch: &&Patch| !patch.is_optional() && tuning.cmake_only.contains(&patch.name);
        match (unfit.iter().find(is_needed), guard::add_hooks(&mut tree, BuildSystem::CMake)) {
            (Some(patch), _) => Ok(Err(format!("our patch {} does not fit this source", patch.name))),
            (_, Err(why)) => Ok(Err(why)),
            _ => route(fitting),
        }
    }

    fn make(context: &Context, source: &Source, reason: String) -> Result<Self> {
        let tuning = Tuning::of(&source.version);
        let ours = tuning.iter().flat_map(|tuning| {
            tuning.patches().map(Patch::ours).filter(|patch| !tuning.cmake_only.contains(&patch.name))
        });
        let (patches, unguarded) = if source.is_pristine {
            (ours.collect(), None)
        } else {
            let mut tree = source.tree(context)?.clone();
            if !["Makefile", "GNUmakefile"].iter().any(|name| tree.0.contains_key(*name)) {
                let cause = format!("the source has no Makefile, which is needed since {reason}");
                return Err(Error::new(cause, "use NCCL's whole source tree"));
            }
            (apply_ours(ours, &mut tree).0, guard::add_hooks(&mut tree, BuildSystem::Make).err())
        };
        Ok(Self { build_system: BuildSystem::Make, reason, unguarded, patches })
    }

    pub fn choose(context: &Context, source: &Source, options: &BTreeMap<String, String>) -> Result<Self> {
        let named = context.settings.build_system;
        if named == Some(BuildSystem::Make) {
            return Self::make(context, source, "as asked".into());
        }
        Self::cmake(context, source, options)?.or_else(|why| match named {
            None => Self::make(context, source, why),
            Some(_) => Err(Error::new(
                format!("the build system `cmake` cannot build this: {why}"),
                "set NCCL_SRC_BUILD_SYSTEM (or --build-system) to auto or make",
            )),
        })
    }

    /// A route that adds less to the source, for when something of ours did not compile in it.
    pub fn fallback(&self, context: &Context, source: &Source, why: &str) -> Result<Option<Self>> {
        Ok(match self.build_system {
            BuildSystem::CMake if context.settings.build_system.is_some() || source.is_pristine => None,
            BuildSystem::CMake => {
                Some(Self::make(context, source, format!("the CMake build failed: {why}"))?)
            }
            BuildSystem::Make if self.unguarded.is_some() => None,
            BuildSystem::Make => {
                Some(Self { unguarded: Some(why.to_owned()), patches: Vec::new(), ..self.clone() })
            }
        })
    }

    /// The source with our patches.
    pub(super) fn patched(&self, context: &Context, source: &Source) -> Result<Tree> {
        let mut tree = source.tree(context)?.clone();
        self.patches.iter().try_for_each(|patch| patch.apply(&mut tree, Style::OURS).map(drop))?;
        Ok(tree)
    }
}
