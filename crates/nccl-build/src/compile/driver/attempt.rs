//! One try at a build, up to where compilers run. Here, and nowhere else, the product decides which stages run.

use super::lower::{Library, Steps};
use super::{alias, fallback::Approach, lower, outputs, outputs::Package};
use crate::compile::prepare::{Prepared, label};
use crate::compile::request::{Product, Request};
use crate::compile::setback::{Outcome, Setback};
use crate::model::{BuildSystem, Family, Kernels, Pass, PatchRecord, Recipe, Report};
use crate::source::Tree;
use crate::{compile::donor::unfit, compile::windows, compile::workspace::Workspace, prelude::*};

pub(super) enum Work {
    Steps(Box<Steps>),
    /// Make decides the order, and its own filter leaves out the reductions that these kernels lack.
    PlainMake(Kernels),
    /// The same, with each command as make gives it, and no object from an earlier build.
    Stock,
}

impl Work {
    /// The files as the build files left them, before any pass.
    pub fn described(&self) -> Option<&Tree> {
        if let Self::Steps(steps) = self { Some(&steps.described.files) } else { None }
    }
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
fn as_built(Request { recipe, .. }: &Request, applied: Vec<PatchRecord>, work: &Work) -> Recipe {
    let header = work.described().map(|files| files.text("build/include/nccl.h"));
    let version_suffix = label::version_suffix(&header.unwrap_or_default(), &recipe.label_suffix());
    let version_suffix = version_suffix.unwrap_or(recipe.version_suffix.clone());
    Recipe { version_suffix, patches: [applied, recipe.patches.clone()].concat(), ..recipe.clone() }
}

impl Attempt {
    pub fn new(workspace: &Workspace<'_>, approach: &Approach) -> Outcome<Self> {
        let (request @ Request { recipe, kernels, .. }, users) = (workspace.request, workspace.source);
        let prepare = || Prepared::new(users, recipe, &approach.level);
        match (&request.product, &approach.plain_make) {
            (Product::Stock, _) => Ok(Self {
                tree: users.clone(),
                work: Work::Stock,
                package: outputs::for_linux,
                mends_bitcode: false,
                recipe: Recipe { unguarded: true, ..recipe.clone() },
                report: Report::without_passes("plain make builds this, since it is a stock build"),
            }),
            (&Product::Headers { stock }, None) => {
                let ours = (!stock).then(prepare).map(|prepared| (prepared.tree, prepared.applied));
                let (tree, applied) = ours.unwrap_or((users.clone(), Vec::new()));
                let work = Work::Steps(Steps::described(workspace, &tree, |_| false)?.into());
                let (recipe, package) = (as_built(request, applied, &work), outputs::headers_alone);
                let report = Report::without_passes("no library is built");
                Ok(Self { tree, work, package, mends_bitcode: !stock, recipe, report })
            }
            (Product::Linux { donor }, None) => {
                let (mut steps, library) = lower::library(workspace, approach, donor.as_ref(), &[])?;
                alias::add(&mut steps.lowered);
                let may_filter = donor.is_none() && recipe.build_system == BuildSystem::Make;
                let wants_less = library.prepared.hooked.is_ok() && !kernels.has_every_call();
                match library.report.reason_against(Pass::Select).filter(|_| may_filter && wants_less) {
                    Some(why) => Err(Setback::NeedsPlainMake(format!("the pass select declined: {why}"))),
                    None => Self::of_library(request, library, Work::Steps(steps.into()), outputs::for_linux),
                }
            }
            (Product::Linux { donor: None }, Some(why)) => {
                let (prepared, has_all_to_all) = (prepare(), users.holds("src/nccl.h.in", "ncclAlltoAll"));
                let filtered = kernels.as_make_builds_it(has_all_to_all);
                let built = if prepared.hooked.is_ok() { filtered } else { Kernels::all() };
                let mut report = Report::without_passes(&format!("plain make builds this, since {why}"));
                report.warnings.push(format!("building with plain make, since {why}"));
                let prepared = prepared.with_inventory(&built, &request.archs);
                let work = Work::PlainMake(built.clone());
                Self::of_library(request, Library { prepared, report, built }, work, outputs::for_linux)
            }
            (Product::Windows { donor, runtime }, None) => {
                let why = "it is known to be right only on Linux";
                let barred = [(Pass::MergeHosts, why), (Pass::Precompile, why)];
                let (mut steps, library) = lower::library(workspace, approach, donor.as_ref(), &barred)?;
                steps.lowered = windows::port(steps.lowered, &steps.described, recipe, runtime)?;
                Self::of_library(request, library, Work::Steps(steps.into()), outputs::for_windows)
            }
            (Product::Headers { .. }, Some(why)) => {
                bail!("the headers cannot be made alone, since {why}"; fix: "build the library too")
            }
            (Product::Linux { .. }, Some(why)) => {
                let cause = "plain make must build this source, and takes nothing from it";
                Err(unfit(error!("{cause}, since {why}"; fix: "change the Makefile")).into())
            }
            (Product::Windows { .. }, Some(why)) => {
                bail!("plain make must build this source, and cannot for Windows, since {why}";
                    fix: "change the Makefile, or build for Linux")
            }
        }
    }

    fn of_library(request: &Request, library: Library, work: Work, package: Package) -> Outcome<Self> {
        let Library { prepared, report, built } = library;
        prepared.check_trust(&report, &request.recipe)?;
        let (asked, unguarded) = (prepared.trusted(&request.kernels), prepared.hooked.is_err());
        let holds_more = !unguarded && built != asked && !asked.has_every_call();
        let more = holds_more.then(|| format!("the library holds more than was asked for: {built}"));
        let warnings = [prepared.warnings(&request.kernels), report.warnings, Vec::from_iter(more)].concat();
        let report = Report { warnings, fixes: prepared.fixes, ..report };
        let mut recipe = as_built(request, prepared.applied, &work);
        (recipe.kernels, recipe.unguarded) = (built.to_string(), unguarded);
        if report.has(Pass::SelectSymmetric) {
            recipe.fp8_multimem_gencode = request.archs.fp8_multimem(recipe.cuda_release()).0.gencode();
            recipe.fp8_multimem_gencode.retain(|_| built.has(Family::Symmetric));
        }
        Ok(Self { tree: prepared.tree, work, package, mends_bitcode: true, recipe, report })
    }
}
