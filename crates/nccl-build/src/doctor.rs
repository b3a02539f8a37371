//! Every check of a build's settings and tools, so that all problems show at once.

use std::path::Path;

use crate::{
    compile::{
        plan::{self, flags},
        prepare::fixes::{self, Amended, Level},
        workspace::preflight::{self, Trial},
    },
    donor::{self, Donor},
    error::{Error, Result},
    files,
    model::{
        kernels::Kernels,
        recipe::{BuildSystem, Recipe},
        release::Release,
        version,
    },
    pipeline::prebuilt::Prebuilt,
    settings::Context,
    source::Source,
    tools::{
        builders,
        caches::CompilerCaches,
        cuda::Toolkit,
        host::HostCompiler,
        llvm::Llvm,
        paths,
        windows::{self, Mingw},
    },
};

/// The result of one check.
#[derive(Debug)]
#[allow(missing_docs)]
pub struct Finding {
    pub subject: &'static str,
    pub outcome: Result<String>,
    /// Whether this build can do without it.
    pub optional: bool,
}

/// What a build would give.
#[allow(missing_docs)]
pub struct Offer {
    pub version: String,
    pub cuda_major: Option<u32>,
    pub kernels: Kernels,
    pub holds: Holds,
}

/// What shows the functions that it would export.
#[allow(missing_docs)]
pub enum Holds {
    Library(Vec<u8>),
    Sources(String),
    /// A pinned release that has not been downloaded.
    Unread,
}

struct Findings<'a> {
    context: &'a Context,
    list: Vec<Finding>,
}

impl Findings<'_> {
    /// A wrong setting of the subject is reported in place of the check.
    fn add<T>(
        &mut self,
        subject: &'static str,
        check: impl FnOnce() -> Result<T>,
        describe: impl FnOnce(&T) -> String,
    ) -> Option<T> {
        let result = self.context.check(|other| other == subject).and_then(|()| check());
        self.list.push(Finding {
            subject,
            outcome: result.as_ref().map(describe).map_err(Error::clone),
            optional: false,
        });
        result.ok()
    }

    fn add_tool(&mut self, subject: &'static str, is_needed: bool, outcome: Result<String>) {
        self.list.push(Finding { subject, outcome, optional: !is_needed });
    }
}

fn shown(path: impl AsRef<Path>) -> String {
    path.as_ref().display().to_string()
}

/// `recipe` has what is known of the source and its options.
fn trial(
    context: &Context,
    toolkit: &Toolkit,
    cxx: &HostCompiler,
    mingw: Option<&Path>,
    recipe: &Recipe,
) -> Result<()> {
    let flags = flags::of(context, recipe, cxx, &CompilerCaches::default());
    let scratch = paths::private_temporary_dir(context)?.join(format!("doctor-{}", std::process::id()));
    let (_, nvcc) = paths::plain_toolkit(toolkit, &scratch)?;
    let trial = Trial { nvcc: &nvcc, cxx: &cxx.path, mingw, flags: &flags, options: &recipe.options };
    let outcome =
        trial.link_host_code(context, &scratch).and_then(|()| trial.compile_kernel(context, &scratch));
    outcome.and(files::remove(&scratch))
}

pub(crate) fn run(context: &Context, wants_offer: bool) -> (Vec<Finding>, Option<Result<Offer>>) {
    let settings = &context.settings;
    let mut findings = Findings { context, list: Vec::new() };
    if findings.add("target", || Ok(()), |()| settings.target.triple.clone()).is_none() {
        return (findings.list, None);
    }
    if settings.prebuilt.is_some() || context.check(|subject| subject == "prebuilt").is_err() {
        let key = |prebuilt: &Option<Prebuilt>| {
            prebuilt.iter().map(|prebuilt| &*prebuilt.contents.manifest.key).collect()
        };
        let prebuilt = findings.add("prebuilt", || Prebuilt::requested(context), key).flatten();
        let offer = |Prebuilt { contents, .. }| {
            let Recipe { version, cuda_version, kernels, .. } = contents.manifest.plan.clone();
            let (cuda_major, kernels) = (version::parse(&cuda_version).first().copied(), kernels.parse());
            Ok(Offer {
                version,
                cuda_major,
                kernels: kernels.unwrap_or_default(),
                holds: Holds::Library(contents.library().into()),
            })
        };
        return (findings.list, prebuilt.map(offer));
    }

    let whole =
        || plan::source_and_route(context).and_then(|found| found.0.tree(context).map(drop).map(|()| found));
    let found = findings.add("source", whole, |(source, ..)| {
        let Source { version, suffix, user_patches, sha256, .. } = source;
        let origin = if Release::with_sha256(sha256).is_some() {
            ""
        } else {
            " by its own word, not the release's archive"
        };
        format!("NCCL {version}{suffix}{origin}, with {} of your patches", user_patches.len())
    });
    let mut recipe = Recipe { portable: settings.portable, stock: settings.stock, ..Recipe::default() };
    if let Some((source, options, route)) = &found {
        (recipe.version, recipe.options) = (source.version.clone(), options.clone());
        recipe.build_system = route.build_system;
    }
    let (source, route): (Option<Source>, _) = found.map(|(source, _, route)| (source, route)).unzip();
    if let Some(route) = &route {
        findings.add("build system", || Ok(()), |()| format!("{} ({})", route.build_system, route.reason));
    }
    let donor = Donor::requested(context);
    let whole_donor = donor.as_ref().ok().and_then(Option::as_ref);
    let kernels = findings
        .add("kernels", || plan::asked_kernels(context, whole_donor), Kernels::to_string)
        .unwrap_or_default();

    let describe =
        |found: &Toolkit| format!("{} (CUDA {})", shown(&found.nvcc), version::dotted(&found.version));
    let toolkit = findings.add("nvcc", || plan::toolkit(context, whole_donor), describe);
    let support = toolkit.as_ref().and_then(|toolkit| toolkit.support(context).ok());
    let archs = findings.add(
        "architectures",
        || plan::architectures(context, whole_donor, support.as_ref()),
        ToString::to_string,
    );
    if let Some(toolkit) = &toolkit {
        let describe = |cxx: &HostCompiler| format!("{} ({})", shown(&cxx.path), cxx.identity);
        let fitting = || {
            let cxx = HostCompiler::find(context, toolkit)?;
            source.iter().try_for_each(|source| plan::check_compiler(context, &cxx, source)).map(|()| cxx)
        };
        let (is_windows, mut mingw) = (settings.target.is_windows(), None);
        if is_windows {
            let describe = |cxx: &Mingw| format!("{} ({})", shown(&cxx.path), cxx.identity);
            mingw = findings.add("MinGW", || Mingw::find(context), describe).map(|found| found.path);
            findings.add("Windows runtime", || windows::find_runtime(context, toolkit), |path| shown(path));
        }
        if let Some(cxx) =
            findings.add("C++ compiler", fitting, describe).filter(|_| is_windows == mingw.is_some())
        {
            (recipe.cuda_version, recipe.host_compiler) =
                (version::dotted(&toolkit.version), cxx.identity.clone());
            let tried = || trial(context, toolkit, &cxx, mingw.as_deref(), &recipe);
            findings.add("trial compile", tried, |()| "compiled and linked with your flags".into());
        }
    }
    if let Some(tree) =
        source.as_ref().and_then(|source| source.tree(context).ok()).filter(|_| !settings.stock)
    {
        let amended = Amended::new(tree, &recipe, &Level::Everything);
        amended.missing.iter().chain(&amended.faulty_symmetric).for_each(|line| context.report.warn(line));
        let count = |outcome| {
            format!("{} {outcome}", amended.fixes.iter().filter(|fix| fix.outcome == outcome).count())
        };
        let trusted =
            || amended.faulty.iter().try_for_each(|why| Err(fixes::refusal(why, fixes::MEND_BY_HAND)));
        findings.add("fixes", trusted, |()| ["applied", "not needed", "not found"].map(count).join(", "));
    }
    if settings.donor.is_some() {
        (recipe.fast_compile, recipe.no_library) = (settings.fast_compile, settings.no_library);
        recipe.target.clone_from(&settings.target.triple);
        let compared = whole_donor.zip(source.as_ref()).filter(|_| !recipe.cuda_version.is_empty());
        let fits = |(donor, source)| {
            donor::check(donor, &recipe).and_then(|()| donor::source_of(context, donor, source).map(drop))
        };
        let fitting = || donor.as_ref().map_err(Error::clone).and_then(|_| compared.map_or(Ok(()), fits));
        findings.add("donor", fitting, |()| whole_donor.iter().map(|donor| &*donor.record.version).collect());
    }
    let fits =
        || toolkit.iter().try_for_each(|toolkit| plan::check_toolkit(context, toolkit, source.as_ref()));
    findings.add("options", || fits().and(CompilerCaches::find(context)), |_| "valid".into());

    let is_make = route.is_some_and(|route| route.build_system == BuildSystem::Make);
    findings.add_tool("CMake", !is_make, builders::find_cmake(context).map(shown));
    let generator = builders::find_generator(context, true).map(|generator| shown(generator.program));
    findings.add_tool("Ninja or Make", !is_make, generator);
    findings.add_tool("Make", is_make, builders::find_make(context).map(shown));
    findings.add_tool("Python", true, builders::find_python(context).map(shown));

    let folder = settings.cache_dir.clone().unwrap_or(".".into());
    let disk = || preflight::disk_space(&folder, &kernels, archs.map_or(1, |archs| archs.0.len()));
    findings.add("disk", disk, |()| format!("enough space in {}", shown(&folder)));
    let llvm = Llvm::find(context).map(|llvm| format!("{} (LLVM {})", shown(&llvm.clang), llvm.version[0]));
    findings.add_tool("clang", settings.bitcode, llvm);

    let offer = |source: Source| {
        let tree = source.is_at_hand(context).then(|| source.tree(context).ok()).flatten();
        let text = tree.map(|tree| tree.sources_with("nccl").iter().map(|name| tree.text(name)).collect());
        let (holds, cuda_major) =
            (text.map_or(Holds::Unread, Holds::Sources), toolkit.map(|found| found.version[0]));
        Offer { version: source.version, cuda_major, kernels, holds }
    };
    (findings.list, wants_offer.then(|| source.map_or_else(|| Source::identify(context), Ok).map(offer)))
}
