//! Chooses the build files that describe the build.

use crate::model::{BuildSystem, OptionFlags, Options, TestedRelease, version};
use crate::{context::Context, model::endings::is_cmake_file, prelude::*, source::Source};

pub(crate) struct Route {
    pub build_system: BuildSystem,
    /// Why that system was chosen.
    pub reason: String,
    /// The Makefile may take over from a CMake port that cannot be configured.
    pub may_change: bool,
}

/// Why the source's CMake port cannot give what is asked for.
fn against_the_port(context: &Context, source: &Source, options: &Options) -> Option<String> {
    let tested = TestedRelease::nearest(&source.version);
    let is_followed = |name: &String, value: &str| {
        let takes_any_value = |flags: &OptionFlags| flags.cxx.is_empty() || flags.cxx.contains("{}");
        tested.options.get(name).is_some_and(|flags| takes_any_value(flags) || ["0", "1"].contains(&value))
    };
    if context.settings.stock {
        Some("a stock build is the Makefile's".into())
    } else if !source.has_file("CMakeLists.txt").unwrap_or(*version::parse(&source.version) >= [2, 28][..]) {
        Some("CMakeLists.txt is missing".into())
    } else if let Some((name, value)) = options.iter().find(|(name, value)| !is_followed(name, value)) {
        Some(format!("only the Makefile has {name}={value}"))
    } else {
        let suffix = Some(&source.suffix).filter(|suffix| !suffix.has_only(""))?;
        Some(format!("the CMake port cannot read the suffix `{suffix}`"))
    }
}

impl Route {
    pub fn choose(context: &Context, source: &Source, options: &Options) -> Result<Self> {
        use BuildSystem::{CMake, Make};
        let has_makefile =
            ["Makefile", "GNUmakefile"].iter().any(|name| source.has_file(name) != Some(false));
        let (tested, named) = (TestedRelease::of(&source.version), context.settings.build_system);
        let changed = match tested.as_ref().filter(|_| has_makefile && !source.is_pristine) {
            Some(tested) => tested.first_difference(source.tree(context)?, |name| !is_cmake_file(name)),
            None => None,
        };
        let (build_system, reason) = match (named, against_the_port(context, source, options), changed) {
            (Some(Make), ..) => (Make, "as asked".into()),
            (Some(CMake), Some(why), _) => {
                bail!("the build system `cmake` cannot build this: {why}";
                    fix: "set NCCL_SRC_BUILD_SYSTEM to auto or make")
            }
            (Some(CMake), None, changed) => {
                let warning = changed.map(|why| format!("{why}, and the CMake build may not follow that"));
                warning.inspect(|warning| context.warn(warning));
                (CMake, "as asked".into())
            }
            (None, Some(why), _) | (None, None, Some(why)) => (Make, why),
            _ if !has_makefile => (CMake, "the source has no Makefile".into()),
            _ if tested.is_some() => (CMake, "its build files are those of a tested release".into()),
            _ => (Make, format!("the CMake port of NCCL {} has not been tested", source.version)),
        };
        bail_if!(build_system == Make && !has_makefile,
            "the source has no Makefile, which is needed since {reason}";
            fix: "use NCCL's whole source tree");
        bail_if!(context.settings.bitcode && tested.is_none() && !has_makefile,
            "the source has no Makefile, and only that says how its bitcode is made";
            fix: "use NCCL's whole source tree, or build without `bitcode`");
        context.note(format!("build system: {build_system} ({reason})"));
        let may_change = named.is_none() && build_system == CMake && has_makefile;
        Ok(Self { build_system, reason, may_change })
    }
}
