//! Whether the donor can serve a build, as far as the settings tell.

use super::library::{Donor, unfit};
use crate::{
    error::{Error, Result},
    model::{
        archs::{Archs, Image, Sm, Support},
        recipe::Recipe,
        tested::TestedRelease,
    },
    settings::{Context, OTHERS_ARCHS},
    tools::gpus,
};

/// The donor's, or those of them that serve the architectures that were named.
pub(crate) fn architectures(context: &Context, donor: &Donor, support: Option<&Support>) -> Result<Archs> {
    let named = context.settings.archs.as_ref();
    let serving = |wanted: &Image| {
        let origin = named.map_or("", |named| named.origin);
        let lacks = || format!("it has machine code for {}, and {origin} asks for {wanted}", donor.archs);
        // For sm_90a, say, plain code for sm_90 runs there too.
        let plain = Image { code: Sm::plain(wanted.code.number), ..*wanted };
        let found =
            donor.archs.0.get(wanted).or_else(|| donor.archs.0.iter().rfind(|held| held.covers(&plain)));
        found.copied().ok_or_else(|| unfit(lacks(), "name only some of those in NCCL_SRC_ARCHS (or --arch)"))
    };
    if named.is_none_or(|named| named.request.all || named.request.all_major) {
        named
            .iter()
            .flat_map(|named| &named.request.images)
            .try_for_each(|image| serving(image).map(drop))?;
        let narrow = |error: Error| {
            unfit(
                format!("it has {}, and {}", donor.archs, error.problem()),
                "name fewer in NCCL_SRC_ARCHS (or --arch)",
            )
        };
        support.map_or(Ok(()), |support| donor.archs.check(support)).map_err(narrow)?;
        let others = OTHERS_ARCHS
            .iter()
            .filter(|(setting, _)| context.settings.hidden_variables.contains(setting.variable));
        let overruled: String =
            others.map(|(setting, _)| format!(", which wins over {}", setting.variable)).collect();
        context.report.note(format!("architectures: {} (from the donor{overruled})", donor.archs));
        return Ok(donor.archs.clone());
    }
    gpus::architectures(context, support)?.0.iter().map(serving).collect::<Result<_>>().map(Archs)
}

pub(crate) fn check(donor: &Donor, ours: &Recipe) -> Result<()> {
    let (its, release, (major, minor)) = (donor.recipe(), donor.release(), donor.cuda_release());
    let options =
        |recipe: &Recipe| if recipe.options.is_empty() { "none".into() } else { recipe.options_text() };
    let shaping = |recipe: &Recipe| {
        Vec::from_iter(recipe.options.clone().into_iter().filter(|(name, _)| name != "NCCL_SUFFIX"))
    };
    let (why, fix) = if ours.stock || ours.no_library {
        let flag = if ours.stock { "--stock" } else { "--no-library" };
        (format!("a build with {flag} takes nothing from it"), format!("leave out {flag}"))
    } else if release != ours.version {
        let fix = format!(
            "name a library of {}, or build {release} with NCCL_SRC_VERSION (or --release, or --rev)",
            ours.version
        );
        (format!("it is NCCL {release}, and the source is {}", ours.version), fix)
    } else if !ours.target.starts_with(donor.cpu) {
        (
            format!("it is for {}, and this build is for {}", donor.cpu, ours.target),
            format!("name one for that, or build with --target {}-unknown-linux-gnu", donor.cpu),
        )
    } else if major != ours.cuda_release().0 {
        let why =
            format!("it was built with CUDA {major}.{minor}, and this toolkit is {}", ours.cuda_version);
        (why, format!("use a toolkit of CUDA {major}, which `cargo nccl toolchain install` brings"))
    } else if shaping(&its) != shaping(ours) {
        let why = format!("its options are {}, and this build's are {}", options(&its), options(ours));
        (why, "give the same in NCCL_SRC_OPTIONS (or --option)".into())
    } else if its.fast_compile && !ours.fast_compile {
        ("it was built with --fast-compile, so its kernels are slower".into(), "add --fast-compile".into())
    } else if its.build_system != ours.build_system && TestedRelease::of(release).is_none() {
        let why = format!(
            "it was built with {}, which may give other macros than {}",
            its.build_system, ours.build_system
        );
        (why, format!("set NCCL_SRC_BUILD_SYSTEM (or --build-system) to {}", its.build_system))
    } else if let Some(first) = its.donor {
        (
            format!("it has a donor of its own, {} with sha256 {:.12}", first.version, first.sha256),
            "name that one".into(),
        )
    } else {
        return Ok(());
    };
    Err(unfit(why, fix))
}
