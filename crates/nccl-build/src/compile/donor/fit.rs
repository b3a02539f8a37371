//! Whether the donor can serve a build, as far as the settings tell.

use super::base;
use super::library::{Donor, unfit};
use crate::model::{Archs, Image, Recipe, Sm, Support, TestedRelease};
use crate::{context::Context, prelude::*, settings::OTHERS_ARCHS, source::Source, tools::gpus};

impl Donor {
    /// This donor with its source, if it can serve a build of `source`.
    pub fn fitted(self, context: &Context, source: &Source, recipe: &Recipe) -> Result<Self> {
        check(&self, recipe).map_err(unfit)?;
        Ok(Self { source: base::source_of(context, &self, source)?, ..self })
    }

    pub fn source_sha256(&self) -> String {
        base::sha256_as_folder(&self.source)
    }

    /// Its own, or those of them that serve the architectures that were named.
    pub fn architectures(&self, context: &Context, support: Option<&Support>) -> Result<Archs> {
        let (named, own) = (context.settings.archs.as_ref(), &self.archs);
        let serving = |wanted: &Image| {
            // For sm_90a, say, plain code for sm_90 runs there too.
            let plain = Image { code: Sm::plain(wanted.code.number), ..*wanted };
            let found = own.0.get(wanted).or_else(|| own.0.iter().rfind(|its| its.covers(&plain))).copied();
            let origin = named.map_or("", |named| named.origin);
            let lacks = format!("it has machine code for {own}, and {origin} asks for {wanted}");
            found.ok_or_else(|| unfit(Error::new(lacks, "name only some of those in NCCL_SRC_ARCHS")))
        };
        if named.is_some_and(|named| !named.list.all && !named.list.all_major) {
            let Archs(wanted) = gpus::architectures(context, support)?;
            return wanted.iter().map(serving).collect::<Result<_>>().map(Archs);
        }
        named.iter().flat_map(|named| &named.list.images).try_for_each(|image| serving(image).map(drop))?;
        let narrow =
            |why: Error| error!("it has {own}, and {}", why.problem(); fix: "name fewer in NCCL_SRC_ARCHS");
        support.map_or(Ok(()), |support| own.check(support)).map_err(narrow).map_err(unfit)?;
        let hidden = &context.settings.hidden_variables;
        let others = OTHERS_ARCHS.iter().filter_map(|(setting, _)| hidden.get(setting.variable));
        let overruled = join(others.map(|variable| format!(", which wins over {variable}")), "");
        context.note(format!("architectures: {own} (from the donor{overruled})"));
        Ok(own.clone())
    }
}

fn check(donor: &Donor, ours @ Recipe { version, target, cuda_version, .. }: &Recipe) -> Result<()> {
    let (its, release, cpu) = (donor.recipe(), donor.release(), donor.cpu);
    let (major, minor) = donor.cuda_release();
    bail_if!(release != version, "it is NCCL {release}, and the source is {version}";
        fix: "name a library of {version}, or build {release} with NCCL_SRC_VERSION");
    bail_if!(!target.starts_with(cpu), "it is for {cpu}, and this build is for {target}";
        fix: "name one for that, or build for the target {cpu}-unknown-linux-gnu");
    bail_if!(major != ours.cuda_release().0,
        "it was built with CUDA {major}.{minor}, and this toolkit is {cuda_version}";
        fix: "use a toolkit of CUDA {major}: run `cargo nccl toolchain install {major}.{minor}`");
    let options =
        |recipe: &Recipe| if recipe.options.is_empty() { "none".into() } else { recipe.options_text() };
    let differs = |name: &String| name != "NCCL_SUFFIX" && its.options.get(name) != ours.options.get(name);
    bail_if!(its.options.keys().chain(ours.options.keys()).any(differs),
        "its options are {}, and this build's are {}", options(&its), options(ours);
        fix: "give the same in NCCL_SRC_OPTIONS");
    bail_if!(its.fast_compile && !ours.fast_compile,
        "it was built with fast compile, so its kernels are slower"; fix: "set NCCL_SRC_FAST_COMPILE=1");
    bail_if!(its.build_system != ours.build_system && TestedRelease::of(release).is_none(),
        "it was built with {}, which may give other macros than {}", its.build_system, ours.build_system;
        fix: "set NCCL_SRC_BUILD_SYSTEM to {}", its.build_system);
    Ok(())
}
