//! Chooses the build files that describe the build.

use std::collections::BTreeMap;

use crate::{
    error::{Error, Result},
    model::{recipe::BuildSystem, tested::TestedRelease},
    settings::Context,
    source::{
        Source,
        fixes::{Fix, Outcome},
        known::is_cmake_file,
        tree::Tree,
    },
};

#[derive(Clone)]
pub(crate) struct Route {
    pub build_system: BuildSystem,
    /// Why that system was chosen.
    pub reason: String,
}

fn option_only_make_follows(tested: &TestedRelease, options: &BTreeMap<String, String>) -> Option<String> {
    let is_followed = |name: &String, value: &str| {
        let takes_any_value =
            |flags: &crate::model::tested::OptionFlags| flags.cxx.is_empty() || flags.cxx.contains("{}");
        tested.options.get(name).is_some_and(|flags| takes_any_value(flags) || ["0", "1"].contains(&value))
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
        if context.settings.stock {
            return Ok(Err("--stock builds by the Makefile".into()));
        }
        let Some(tested) = TestedRelease::of(&source.version) else {
            return Ok(Err(format!("the CMake port of NCCL {} has not been tested", source.version)));
        };
        if let Some(why) = option_only_make_follows(&tested, options) {
            return Ok(Err(why));
        }
        let is_named = context.settings.build_system.is_some();
        let reason = if is_named { "as asked" } else { "its build files are those of a tested release" };
        let route = Ok(Ok(Self { build_system: BuildSystem::CMake, reason: reason.into() }));
        if source.is_pristine {
            return route;
        }
        let mut tree = source.tree(context)?.clone();
        if !source.suffix.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return Ok(Err(format!("the CMake port cannot read the suffix `{}`", source.suffix)));
        }
        if let Some(why) = tested.missing_file(&tree) {
            return Ok(Err(why));
        }
        match tested.changed_build_file(&tree, |name| !is_cmake_file(name)) {
            Some(why) if !is_named => return Ok(Err(why)),
            Some(why) => context.report.warn(format!("{why}, and the CMake build may not follow that")),
            None => {}
        }
        match Fix::all()
            .into_iter()
            .filter(Fix::is_for_cmake)
            .find(|fix| fix.apply(&mut tree) == Outcome::NotFound)
        {
            Some(fix) => Ok(Err(format!("our fix {} finds no place in this source", fix.name))),
            None => route,
        }
    }

    pub fn make(context: &Context, source: &Source, reason: String) -> Result<Self> {
        let has_makefile =
            |tree: &Tree| ["Makefile", "GNUmakefile"].iter().any(|name| tree.0.contains_key(*name));
        if !source.is_pristine && !has_makefile(source.tree(context)?) {
            let cause = format!("the source has no Makefile, which is needed since {reason}");
            return Err(Error::new(cause, "use NCCL's whole source tree"));
        }
        Ok(Self { build_system: BuildSystem::Make, reason })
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
}
