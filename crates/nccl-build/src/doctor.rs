//! Prints what the resolver and the stages find, and tries the tools, so that all problems show at once.

use crate::compile::request::{Checks, Finding, Request, asked_kernels};
use crate::compile::workspace::{Purpose, Workspace};
use crate::model::{BuildSystem, Kernels, Recipe, Report};
use crate::tools::{Llvm, Toolkit, builders};
use crate::{compile::driver, compile::driver::preflight, compile::driver::preflight::Trial};
use crate::{context::Context, pipeline, prelude::*, source::Source, store::Contents};

/// What a build would give to a program.
#[allow(missing_docs)]
pub struct Candidate {
    pub version: String,
    pub cuda_major: Option<u32>,
    pub kernels: Kernels,
    pub code: Code,
}

/// What shows the functions that it would export.
#[allow(missing_docs)]
pub enum Code {
    Library(Vec<u8>),
    Sources(String),
    /// A pinned release that has not been downloaded.
    Unread,
}

fn of_source(context: &Context, source: &Source) -> Candidate {
    let tree = source.tree_at_hand(context);
    let text = tree.map(|tree| tree.sources_with("nccl").iter().map(|name| tree.text(name)).collect());
    Candidate {
        version: source.version.clone(),
        cuda_major: Toolkit::find(context).ok().map(|toolkit| toolkit.version[0]),
        kernels: asked_kernels(&context.settings, None).unwrap_or_default(),
        code: text.map_or(Code::Unread, Code::Sources),
    }
}

fn of_prebuilt(contents: Contents) -> Candidate {
    let (plan, code) = (&contents.manifest.plan, Code::Library(contents.library().into()));
    let kernels = plan.kernels.parse().unwrap_or_default();
    Candidate { version: plan.version.clone(), cuda_major: Some(plan.cuda_release().0), kernels, code }
}

fn find_build_tools(checks: &mut Checks<'_>) {
    let (context, is_make) = (checks.context, checks.build_system == Some(BuildSystem::Make));
    let mut add = |subject, optional, outcome| checks.findings.push(Finding { subject, outcome, optional });
    let shown = |found: Result<PathBuf>| found.map(|path| path.to_text());
    add("CMake", is_make, shown(builders::find_cmake(context)));
    add("Ninja or Make", is_make, shown(builders::find_generator(context, true).map(|(_, path)| path)));
    add("Make", !is_make, shown(builders::find_make(context)));
    add("Python", false, shown(builders::find_python(context)));
    if !context.settings.bitcode {
        add("clang", true, Llvm::find(context).map(|llvm| llvm.to_string()));
    }
}

/// Goes as far as a build does before its compilers run.
fn rehearse(checks: &mut Checks<'_>, request: Request) -> Result<(Recipe, Report)> {
    let context = checks.context;
    pipeline::with_writable_cache(context, |cache| {
        let build = driver::start(context, cache, request);
        let folder = context.settings.cache_dir.clone().unwrap_or(".".into());
        let has_room = |_: &()| format!("enough space in {}", folder.display());
        _ = checks.run("disk", || preflight::disk_space(&folder, &build.request), has_room);
        let workspace = Workspace::open(&build, Purpose::Trial)?;
        let both = || [Trial::Link, Trial::Kernel].into_iter().try_for_each(|trial| trial.run(&workspace));
        checks.run("trial compile", both, |()| "compiled and linked with your flags".into())?;
        if let Some((sccache, cluster)) = workspace.sccache.iter().find_map(|one| Some((one, one.cluster?))) {
            let works = |_: &()| format!("{cluster}, which ran these compilers");
            _ = checks.run("cluster", || driver::cluster::try_out(&workspace, sccache), works);
        }
        drop(workspace);
        driver::foresee(&build)
    })
}

pub(crate) fn run(checks: &mut Checks<'_>) -> Result<Candidate> {
    let context = checks.context;
    checks.run("target", || Ok(()), |()| context.settings.target.triple.clone())?;
    let prebuilt = context.check(|subject| subject == "prebuilt").and(pipeline::prebuilt::requested(context));
    if let Some(found) = prebuilt.transpose() {
        return checks.run("prebuilt", || found, |found| found.manifest.key.clone()).map(of_prebuilt);
    }
    let source = context.check(|subject| subject == "source").and_then(|()| Source::identify(context));
    let mut candidate = source.as_ref().map(|source| of_source(context, source)).map_err(Error::clone);
    let request = Request::resolve(checks, source.and_then(|own| own.tree(context).map(drop).and(Ok(own))));
    if let (Ok(candidate), Ok(Request { tools, kernels, .. })) = (&mut candidate, &request) {
        (candidate.cuda_major, candidate.kernels) = (Some(tools.toolkit.version[0]), kernels.clone());
    }
    find_build_tools(checks);
    if checks.findings.iter().all(|finding| finding.outcome.is_ok() || finding.optional) {
        let foreseen = request.and_then(|request| rehearse(checks, request));
        let describe = |(recipe, report): &(Recipe, Report)| {
            let applied = report.fixes.iter().filter(|fix| fix.outcome == "applied").count();
            format!("{}, with {applied} of our fixes", recipe.summary())
        };
        _ = checks.run("build", || foreseen, describe);
    }
    candidate
}
