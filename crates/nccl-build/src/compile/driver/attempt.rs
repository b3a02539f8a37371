//! One try at a build, up to where compilers run. Here, and nowhere else, the product decides which stages run.

use super::alias;
use super::fallback::{Approach, Outcome, Setback};
use super::lower::{self, Steps};
use super::outputs::{self, Package};
use crate::compile::prepare::{Prepared, label};
use crate::compile::request::{Product, Request};
use crate::compile::{donor::unfit, windows, workspace::Workspace};
use crate::model::{BuildSystem, Family, Kernels, Pass, PatchRecord, Recipe, Report};
use crate::{error::Error, source::Tree};

pub(super) enum Work {
    Steps(Box<Steps>),
    /// Make decides the order, and its own filter leaves out the reductions that these kernels lack.
    PlainMake(Kernels),
    /// The same, with each command as make gives it, and no object from an earlier build.
    Stock,
}

pub(super) struct Attempt {
    /// The source as it is compiled.
    pub tree: Tree,
    pub work: Work,
    pub package: Package,
    /// Whether the bitcode gets our changes too.
    pub mends_bitcode: bool,
    /// As the manifest will have it.
    pub recipe: Recipe,
    pub report: Report,
}

/// The request's recipe with our fixes, and with the suffix as the build files wrote it.
fn as_built(Request { recipe, .. }: &Request, applied: Vec<PatchRecord>, steps: Option<&Steps>) -> Recipe {
    let header = steps.map(|steps| steps.described.files.text("build/include/nccl.h")).unwrap_or_default();
    let version_suffix =
        label::version_suffix(&header, &recipe.label_suffix()).unwrap_or(recipe.version_suffix.clone());
    Recipe { version_suffix, patches: [applied, recipe.patches.clone()].concat(), ..recipe.clone() }
}

impl Attempt {
    pub fn new(workspace: &Workspace<'_>, approach: &Approach) -> Outcome<Self> {
        let (request, users) = (workspace.request, workspace.source);
        let prepare = || Prepared::new(users, &request.recipe, &approach.level);
        let refuse = |cause: String, fix: &str| Err(Error::new(cause, fix).into());
        match (&request.product, &approach.plain_make) {
            (Product::Stock, _) => Ok(Self {
                tree: users.clone(),
                work: Work::Stock,
                package: outputs::for_linux,
                mends_bitcode: false,
                recipe: Recipe { unguarded: true, ..request.recipe.clone() },
                report: Report::without_passes("plain make builds this, since it is a stock build"),
            }),
            (Product::Headers { stock }, None) => {
                let (tree, applied) =
                    if *stock { (users.clone(), Vec::new()) } else { prepare().into_source() };
                let steps = Steps::described(workspace, &tree, |_| false)?;
                let recipe = as_built(request, applied, Some(&steps));
                let (work, report) =
                    (Work::Steps(steps.into()), Report::without_passes("no library is built"));
                Ok(Self {
                    tree,
                    work,
                    package: outputs::headers_alone,
                    mends_bitcode: !stock,
                    recipe,
                    report,
                })
            }
            (Product::Linux { donor }, None) => {
                let prepared = prepare().with_inventory(&Kernels::all(), &request.archs);
                let (mut steps, report, built) =
                    lower::library(workspace, approach, &prepared, donor.as_ref(), &[])?;
                alias::add(&mut steps.lowered);
                let may_filter = donor.is_none()
                    && request.recipe.build_system == BuildSystem::Make
                    && prepared.hooked.is_ok();
                if let Some(why) = report.reason_against(Pass::Select)
                    && may_filter
                    && !request.kernels.has_every_call()
                {
                    return Err(Setback::NeedsPlainMake(format!("the pass select declined: {why}")));
                }
                Self::of_library(
                    request,
                    prepared,
                    Work::Steps(steps.into()),
                    report,
                    built,
                    outputs::for_linux,
                )
            }
            (Product::Linux { donor: None }, Some(why)) => {
                let prepared = prepare();
                let filtered =
                    request.kernels.as_make_builds_it(users.text("src/nccl.h.in").contains("ncclAlltoAll"));
                let built = if prepared.hooked.is_ok() { filtered } else { Kernels::all() };
                let warnings = vec![format!("building with plain make, since {why}")];
                let report = Report {
                    warnings,
                    ..Report::without_passes(&format!("plain make builds this, since {why}"))
                };
                let (prepared, work) =
                    (prepared.with_inventory(&built, &request.archs), Work::PlainMake(built.clone()));
                Self::of_library(request, prepared, work, report, built, outputs::for_linux)
            }
            (Product::Windows { donor, runtime }, None) => {
                let prepared = prepare().with_inventory(&Kernels::all(), &request.archs);
                let barred = [Pass::MergeHosts, Pass::Precompile]
                    .map(|pass| (pass, "it is known to be right only on Linux"));
                let (steps, report, built) =
                    lower::library(workspace, approach, &prepared, donor.as_ref(), &barred)?;
                let lowered = windows::port(steps.lowered, &steps.described, &request.recipe, runtime)?;
                let work = Work::Steps(Steps { lowered, ..steps }.into());
                Self::of_library(request, prepared, work, report, built, outputs::for_windows)
            }
            (Product::Headers { .. }, Some(why)) => {
                refuse(format!("the headers cannot be made alone, since {why}"), "build the library too")
            }
            (Product::Linux { .. }, Some(why)) => {
                let why =
                    format!("plain make must build this source, and takes nothing from it, since {why}");
                Err(unfit(why, "change the Makefile").into())
            }
            (Product::Windows { .. }, Some(why)) => {
                let cause = format!("plain make must build this source, and cannot for Windows, since {why}");
                refuse(cause, "change the Makefile, or build for Linux")
            }
        }
    }

    /// `built` is what the library will hold.
    fn of_library(
        request: &Request,
        prepared: Prepared,
        work: Work,
        report: Report,
        built: Kernels,
        package: Package,
    ) -> Outcome<Self> {
        prepared.check_trust(&report, &request.recipe)?;
        let asked = prepared.trusted(&request.kernels);
        let holds_more = prepared.hooked.is_ok() && built != asked && !asked.has_every_call();
        let more = holds_more.then(|| format!("the library holds more than was asked for: {built}"));
        let warnings = [prepared.warnings(&request.kernels), report.warnings, Vec::from_iter(more)].concat();
        let report = Report { warnings, fixes: prepared.fixes.clone(), ..report };
        let (unguarded, (tree, applied)) = (prepared.hooked.is_err(), prepared.into_source());
        let steps = if let Work::Steps(steps) = &work { Some(&**steps) } else { None };
        let mut recipe =
            Recipe { kernels: built.to_string(), unguarded, ..as_built(request, applied, steps) };
        if report.has(Pass::SelectSymmetric) {
            recipe.fp8_multimem_gencode = request.archs.fp8_multimem(recipe.cuda_release()).0.gencode();
            recipe.fp8_multimem_gencode.retain(|_| built.has(Family::Symmetric));
        }
        Ok(Self { tree, work, package, mends_bitcode: true, recipe, report })
    }
}
