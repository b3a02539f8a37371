//! Prints what the resolver and the stages find, and tries the tools, so that all problems show at once.

use std::path::PathBuf;

use crate::compile::request::{Checks, Finding, Request, asked_kernels};
use crate::compile::workspace::{Purpose, Workspace};
use crate::compile::{driver, driver::preflight, driver::preflight::Trial};
use crate::error::{Error, Result};
use crate::model::{BuildSystem, Kernels, Recipe, Report};
use crate::tools::{Llvm, Toolkit, builders};
use crate::{pipeline, pipeline::prebuilt::Prebuilt, settings::Context, source::Source};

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
    let (cuda_major, kernels) =
        (Toolkit::find(context).ok().map(|it| it.version[0]), asked_kernels(&context.settings, None));
    Candidate {
        version: source.version.clone(),
        cuda_major,
        kernels: kernels.unwrap_or_default(),
        code: text.map_or(Code::Unread, Code::Sources),
    }
}

/// Goes as far as a build does before its compilers run.
fn rehearse(checks: &mut Checks<'_>, request: Request) -> Result<(Recipe, Report)> {
    pipeline::with_writable_cache(checks.context, |cache| {
        let build = driver::build_context(checks.context, cache, request);
        let (folder, Request { kernels, archs, .. }) =
            (checks.context.settings.cache_dir.clone().unwrap_or(".".into()), &build.request);
        _ = checks.run(
            "disk",
            || preflight::disk_space(&folder, kernels, archs.0.len()),
            |()| format!("enough space in {}", folder.display()),
        );
        let workspace = Workspace::open(&build, Purpose::Trial)?;
        let both = || [Trial::Link, Trial::Kernel].into_iter().try_for_each(|trial| trial.run(&workspace));
        checks.run("trial compile", both, |()| "compiled and linked with your flags".into())?;
        if let Some((sccache, cluster)) = workspace.sccache.iter().find_map(|it| Some((it, it.cluster?))) {
            let works = |_: &()| format!("{cluster}, which ran these compilers");
            _ = checks.run("cluster", || driver::cluster::try_out(&workspace, sccache), works);
        }
        drop(workspace);
        driver::foresee(&build)
    })
}

pub(crate) fn run(context: &Context) -> (Vec<Finding>, Result<Candidate>) {
    let (settings, mut checks) = (&context.settings, Checks::new(context));
    if let Err(error) = checks.run("target", || Ok(()), |()| settings.target.triple.clone()) {
        return (checks.findings, Err(error));
    } else if let Some(found) =
        context.check(|subject| subject == "prebuilt").and(Prebuilt::requested(context)).transpose()
    {
        let found = checks.run("prebuilt", || found, |prebuilt| prebuilt.contents.manifest.key.clone());
        let candidate = found.map(|Prebuilt { contents, .. }| {
            let (plan, code) = (&contents.manifest.plan, Code::Library(contents.library().into()));
            let (cuda_major, kernels) =
                (Some(plan.cuda_release().0), plan.kernels.parse().unwrap_or_default());
            Candidate { version: plan.version.clone(), cuda_major, kernels, code }
        });
        return (checks.findings, candidate);
    }
    let source = Source::identify(context);
    let read = source.as_ref().map_err(Error::clone).and_then(|source| source.tree(context).map(drop));
    let candidate = source.as_ref().map(|source| of_source(context, source)).map_err(Error::clone);
    let request = Request::resolve(&mut checks, read.and(source));
    let candidate = candidate.map(|candidate| match &request {
        Ok(request) => Candidate {
            cuda_major: Some(request.tools.toolkit.version[0]),
            kernels: request.kernels.clone(),
            ..candidate
        },
        Err(_) => candidate,
    });
    let (is_make, shown) =
        (checks.build_system == Some(BuildSystem::Make), |path: PathBuf| path.display().to_string());
    let tools = [
        ("CMake", is_make, builders::find_cmake(context).map(shown)),
        ("Ninja or Make", is_make, builders::find_generator(context, true).map(|found| shown(found.program))),
        ("Make", !is_make, builders::find_make(context).map(shown)),
        ("Python", false, builders::find_python(context).map(shown)),
    ];
    let clang =
        (!settings.bitcode).then(|| ("clang", true, Llvm::find(context).map(|llvm| llvm.to_string())));
    checks.findings.extend(tools.into_iter().chain(clang).map(|(subject, optional, outcome)| Finding {
        subject,
        outcome,
        optional,
    }));
    let has_problem = checks.findings.iter().any(|finding| finding.outcome.is_err() && !finding.optional);
    if !has_problem {
        let foreseen = request.and_then(|request| rehearse(&mut checks, request));
        _ = checks.run(
            "build",
            || foreseen,
            |(recipe, report)| {
                let applied = report.fixes.iter().filter(|fix| fix.outcome == "applied").count();
                format!("{}, with {applied} of our fixes", recipe.summary())
            },
        );
    }
    (checks.findings, candidate)
}
