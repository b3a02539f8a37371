//! One try at a build, up to where compilers run: the source with our changes, its steps, and what the passes
//! made of them.

use std::collections::BTreeMap;

use super::fallback::{Approach, Outcome, Setback};
use crate::{
    compile::{
        describe::{self, Description, Undescribed, make},
        device::offer,
        graph::{Graph, Kind, Role, Step},
        passes::{
            device::{self, cubins, take::Offer},
            host,
        },
        plan::{Resolved, flags},
        prepare::{
            fixes::{Amended, Level},
            guard::{self, Held},
            label,
        },
        windows,
        workspace::Workspace,
    },
    donor::unfit,
    error::Error,
    model::{
        account::{Account, Pass},
        kernels::{Family, Kernels},
        recipe::{BuildSystem, Recipe},
        tested::Words,
    },
    settings::Settings,
    source::tree::Tree,
    tools::caches::CompilerCaches,
};

pub(crate) const NO_LIBRARY: &str = "no library is built";

pub(crate) struct Attempt {
    /// The source with none of our changes.
    pub users: Tree,
    pub amended: Amended,
    /// `None` if plain make builds it.
    pub description: Option<Description>,
    pub described: Graph,
    pub improved: Graph,
    /// What the library holds, and the Makefile's own filter if that sees to it.
    held: Kernels,
    pub only_funcs: String,
    /// With what the library will hold.
    pub recipe: Recipe,
    pub account: Account,
}

/// The passes that the user's flags and tools rule out.
fn barred_by(settings: &Settings, recipe: &Recipe, caches: &CompilerCaches) -> BTreeMap<Pass, String> {
    let cxx_flags = recipe.flags.cxx.iter().chain(&settings.flags.cxx).map(String::as_str);
    let flag = host::flag_that_changes_text(cxx_flags, &Words::default()).map(|flag| format!("flag {flag}"));
    let variable = settings.tools.environment.passed.first().map(|name| format!("variable {name}"));
    let nvcc_flag = settings.flags.nvcc().find(|flag| cubins::changes_images(flag));
    let with_cache = "a compiler cache keeps nothing that was compiled with one";
    let changes_text = variable.or(flag).map(|what| format!("the {what} may change what the sources say"));
    let for_linux = recipe.windows.as_ref().map(|_| "it is known to be right only on Linux".to_owned());
    let reasons = [
        (Pass::Cubins, caches.nvcc.as_ref().map(|_| "not every compiler cache takes a cubin".to_owned())),
        (Pass::Cubins, nvcc_flag.map(|flag| format!("your flags pass {flag} to nvcc"))),
        (Pass::Precompile, caches.cxx.as_ref().map(|_| with_cache.into())),
        (Pass::Precompile, (!flags::is_gcc(recipe)).then(|| "it is for g++".into())),
        (Pass::MergeHosts, changes_text),
        (Pass::MergeHosts, for_linux.clone()),
        (Pass::Precompile, for_linux),
    ];
    reasons.into_iter().filter_map(|(pass, why)| Some((pass, why?))).collect()
}

/// The user's source with all that we add to it, and the kernels that it holds unless a pass selects.
pub(crate) fn amended_source(users: &Tree, resolved: &Resolved, level: &Level) -> (Amended, Kernels) {
    let mut amended = Amended::new(users, &resolved.recipe, level);
    // The Makefile's filter can only leave reductions out.
    let held = if amended.hooked.is_ok() && resolved.recipe.build_system == BuildSystem::Make {
        resolved.kernels.as_make_builds_it(users.text("src/nccl.h.in").contains("ncclAlltoAll"))
    } else {
        Kernels::all()
    };
    guard::set_held(&mut amended.tree, &Held::whole(&held, &resolved.archs, users).definitions());
    (amended, held)
}

impl Attempt {
    pub(super) fn new(workspace: &Workspace<'_>, resolved: &Resolved, approach: &Approach) -> Outcome<Self> {
        let mut attempt = Self::described(workspace, resolved, approach)?;
        if resolved.recipe.no_library {
            return Ok(attempt);
        }
        let (mut asked, warnings) = (resolved.kernels.clone(), &mut attempt.account.warnings);
        warnings.splice(..0, attempt.amended.missing.clone());
        if let Some(why) = &attempt.amended.faulty_symmetric
            && asked.has(Family::Symmetric)
        {
            let left_out = "the symmetric kernels are left out, as they could give wrong results";
            warnings.push(format!("{left_out}: {why}"));
            asked = asked.family(Family::Symmetric, false);
        }
        if let Some(description) = &attempt.description {
            let offer_of = |donor| {
                offer::of(donor, workspace, resolved, &approach.level, (description, &attempt.described))
            };
            let offer = resolved.donor.as_ref().map(offer_of).transpose()?;
            attempt.improve(&workspace.context.settings, resolved, approach, &asked, offer.as_ref())?;
            if attempt.recipe.windows.is_some() {
                windows::port(&mut attempt.improved, &attempt.described, &attempt.recipe)?;
            }
        }

        let Self { amended, recipe, account, held, .. } = &mut attempt;
        if !recipe.stock {
            amended.check_trust(account, recipe)?;
        }
        if amended.hooked.is_ok() && *held != asked && !asked.has_every_call() {
            account.warnings.push(format!("the library holds more than was asked for: {held}"));
        }
        account.fixes.clone_from(&amended.fixes);
        (recipe.kernels, recipe.unguarded) = (held.to_string(), amended.hooked.is_err());
        if account.has(Pass::SelectSymmetric) {
            recipe.fp8_multimem_gencode = resolved.archs.fp8_multimem(recipe.cuda_release()).0.gencode();
            recipe.fp8_multimem_gencode.retain(|_| held.has(Family::Symmetric));
        }
        Ok(attempt)
    }

    fn described(workspace: &Workspace<'_>, resolved: &Resolved, approach: &Approach) -> Outcome<Self> {
        let (users, mut recipe) = (resolved.source.tree(workspace.context)?.clone(), resolved.recipe.clone());
        let (amended, held) = amended_source(&users, resolved, &approach.level);
        let only_funcs = if recipe.no_library { String::new() } else { make::only_funcs(&held) };
        let filter = if approach.filters { &only_funcs } else { "" };
        let known = resolved.commands_sha256.get().and_then(Option::as_deref);
        let description = match recipe.stock && !recipe.no_library {
            true => Err(Undescribed::Unfit("--stock was given".into())),
            false => describe::describe(workspace, &amended.tree, filter, known),
        };
        // Only a Makefile that could not be recorded before either may need real outputs.
        let description = description.map_err(|failure| match failure {
            Undescribed::Failed(error) if resolved.commands_sha256.get().is_none_or(Option::is_none) => {
                let complaint = error.problem().lines().nth(1).unwrap_or_default().trim();
                Undescribed::Unfit(format!("the Makefile failed while it was recorded: {complaint}"))
            }
            failure => failure,
        });
        let mut account = Account::without_passes(NO_LIBRARY);
        let description = match description {
            Ok(description) => Some(description),
            Err(Undescribed::Unfit(why)) if recipe.no_library => {
                let cause = format!("the headers cannot be made alone, since {why}");
                return Err(Error::new(cause, "build the library too").into());
            }
            Err(Undescribed::Unfit(why)) if recipe.windows.is_some() => {
                let cause = format!("plain make must build this source, and cannot for Windows, since {why}");
                return Err(Error::new(cause, "change the Makefile, or build for Linux").into());
            }
            Err(Undescribed::Unfit(why)) if resolved.donor.is_some() => {
                let why =
                    format!("plain make must build this source, and takes nothing from it, since {why}");
                return Err(unfit(why, "change the Makefile").into());
            }
            Err(Undescribed::Unfit(why)) => {
                account = Account::without_passes(&format!("plain make builds this, since {why}"));
                account
                    .warnings
                    .extend((!recipe.stock).then(|| format!("building with plain make, since {why}")));
                None
            }
            Err(Undescribed::Broken(why)) if !resolved.source.is_pristine => Err(Setback::PortFailed(why))?,
            Err(Undescribed::Failed(error) | Undescribed::Broken(error) | Undescribed::Other(error)) => {
                Err(error)?
            }
        };
        let mut described = description.as_ref().unwrap_or(&Description::default()).graph(&amended.tree);
        // The headers are written by now. A program may be linked with the static library.
        let needed: Vec<_> = described.steps.iter().flat_map(Step::needs).map(str::to_owned).collect();
        described.steps.retain(|step| {
            let is_static = (step.role, step.kind) == (Role::Library, Kind::Archive);
            !recipe.no_library && (!is_static || recipe.static_library || needed.contains(&step.output))
        });
        recipe.version_suffix = label::version_suffix(&described.files.text("build/include/nccl.h"), &recipe);
        recipe.patches.splice(..0, amended.applied.clone());
        let improved = described.clone();
        Ok(Self { users, amended, description, described, improved, held, only_funcs, recipe, account })
    }

    fn improve(
        &mut self,
        settings: &Settings,
        plan: &Resolved,
        tried: &Approach,
        asked: &Kernels,
        offer: Option<&Offer<'_>>,
    ) -> Outcome<()> {
        let mut barred = barred_by(settings, &plan.recipe, &plan.compiler_caches);
        barred.extend(self.amended.barred.clone().into_iter().chain(tried.dropped.clone()));
        let compiled: Vec<_> = self.described.steps.iter().filter_map(Step::source).collect();
        let is_compiled = |name: &String| compiled.contains(&&*format!("source/{name}"));
        let unused = self.amended.hooked.iter().flatten().find(|files| !files.iter().any(is_compiled));
        match unused.map(|files| format!("{} is not compiled", files[0])) {
            Some(why) if !asked.has_every_call() => return Err(Setback::GuardUnfit(why)),
            why => barred.extend(why.map(|why| (Pass::Select, why))),
        }
        let (archs, cuda) = (&plan.archs, self.recipe.cuda_release());
        let request = device::Request { kernels: asked, archs, cuda, barred: &barred, offer };
        let mut done = device::improve(&self.described, &request);
        done.records.extend(host::improve(&mut done.graph, &self.users, &self.recipe.version, &barred));
        (self.improved, self.account.passes) = (done.graph, done.records);
        self.account.warnings.extend(done.modules.first().and_then(|collectives| match collectives.taken {
            true => self.recipe.debug_info.then(|| "device code that is taken gets no line numbers".into()),
            false => {
                Some(format!("the collectives are compiled and not taken, since {}", collectives.reason))
            }
        }));
        self.account.modules = done.modules;

        let Some((held, selected)) = done.selected else {
            let may_filter = self.amended.hooked.is_ok() && !asked.has_every_call() && !tried.filters;
            let why = self.account.passes[0].reason.clone();
            return if may_filter { Err(Setback::Unselected(why)) } else { Ok(()) };
        };
        (self.held, self.only_funcs) = (held, String::new());
        self.account.function_counts = Some(selected.function_counts);
        let calls = Vec::from_iter(selected.unknown_calls).join(" ");
        let warning = format!("no selection can name these calls of this source, so they are built: {calls}");
        self.account.warnings.extend((!calls.is_empty() && !asked.has_every_call()).then_some(warning));
        Ok(())
    }
}
