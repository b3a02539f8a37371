//! Whether the donor can serve a build, as far as the settings tell.

use super::base;
use super::library::{Donor, unfit};
use crate::error::{Error, Result};
use crate::model::{Archs, Image, Recipe, Sm, Support, TestedRelease};
use crate::settings::{Context, OTHERS_ARCHS};
use crate::{source::Source, tools::gpus};

impl Donor {
    /// This donor with its source, if it can serve a build of `source`.
    pub fn fitted(self, context: &Context, source: &Source, recipe: &Recipe) -> Result<Self> {
        check(&self, recipe)?;
        Ok(Self { source: base::source_of(context, &self, source)?, ..self })
    }

    pub fn source_sha256(&self) -> String {
        base::sha256_as_folder(&self.source)
    }

    /// Its own, or those of them that serve the architectures that were named.
    pub fn architectures(&self, context: &Context, support: Option<&Support>) -> Result<Archs> {
        let named = context.settings.archs.as_ref();
        let serving = |wanted: &Image| {
            let origin = named.map_or("", |named| named.origin);
            let lacks = || format!("it has machine code for {}, and {origin} asks for {wanted}", self.archs);
            // For sm_90a, say, plain code for sm_90 runs there too.
            let plain = Image { code: Sm::plain(wanted.code.number), ..*wanted };
            let found =
                self.archs.0.get(wanted).or_else(|| self.archs.0.iter().rfind(|its| its.covers(&plain)));
            found.copied().ok_or_else(|| unfit(lacks(), "name only some of those in NCCL_SRC_ARCHS"))
        };
        if named.is_none_or(|named| named.list.all || named.list.all_major) {
            named
                .iter()
                .flat_map(|named| &named.list.images)
                .try_for_each(|image| serving(image).map(drop))?;
            let narrow = |error: Error| {
                unfit(
                    format!("it has {}, and {}", self.archs, error.problem()),
                    "name fewer in NCCL_SRC_ARCHS",
                )
            };
            support.map_or(Ok(()), |support| self.archs.check(support)).map_err(narrow)?;
            let others = OTHERS_ARCHS
                .iter()
                .filter(|(setting, _)| context.settings.hidden_variables.contains(setting.variable));
            let overruled: String =
                others.map(|(setting, _)| format!(", which wins over {}", setting.variable)).collect();
            context.events.note(format!("architectures: {} (from the donor{overruled})", self.archs));
            return Ok(self.archs.clone());
        }
        gpus::architectures(context, support)?.0.iter().map(serving).collect::<Result<_>>().map(Archs)
    }
}

fn check(donor: &Donor, ours: &Recipe) -> Result<()> {
    let (its, release, (major, minor)) = (donor.recipe(), donor.release(), donor.cuda_release());
    let options =
        |recipe: &Recipe| if recipe.options.is_empty() { "none".into() } else { recipe.options_text() };
    let shaping = |recipe: &Recipe| {
        Vec::from_iter(recipe.options.clone().into_iter().filter(|(name, _)| name != "NCCL_SUFFIX"))
    };
    let (why, fix) = if release != ours.version {
        let fix = format!("name a library of {}, or build {release} with NCCL_SRC_VERSION", ours.version);
        (format!("it is NCCL {release}, and the source is {}", ours.version), fix)
    } else if !ours.target.starts_with(donor.cpu) {
        (
            format!("it is for {}, and this build is for {}", donor.cpu, ours.target),
            format!("name one for that, or build for the target {}-unknown-linux-gnu", donor.cpu),
        )
    } else if major != ours.cuda_release().0 {
        let why =
            format!("it was built with CUDA {major}.{minor}, and this toolkit is {}", ours.cuda_version);
        (why, format!("use a toolkit of CUDA {major}: run `cargo nccl toolchain install {major}.{minor}`"))
    } else if shaping(&its) != shaping(ours) {
        let why = format!("its options are {}, and this build's are {}", options(&its), options(ours));
        (why, "give the same in NCCL_SRC_OPTIONS".into())
    } else if its.fast_compile && !ours.fast_compile {
        (
            "it was built with fast compile, so its kernels are slower".into(),
            "set NCCL_SRC_FAST_COMPILE=1".into(),
        )
    } else if its.build_system != ours.build_system && TestedRelease::of(release).is_none() {
        let why = format!(
            "it was built with {}, which may give other macros than {}",
            its.build_system, ours.build_system
        );
        (why, format!("set NCCL_SRC_BUILD_SYSTEM to {}", its.build_system))
    } else {
        return Ok(());
    };
    Err(unfit(why, fix))
}
