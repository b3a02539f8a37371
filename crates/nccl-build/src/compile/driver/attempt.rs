//! One try at a build, up to where compilers run: the source with our changes, its steps, and what the passes
//! made of them.

use std::collections::BTreeMap;

use super::fallback::{Approach, Setback};
use crate::{
    compile::{
        describe::{self, Description, Undescribed, make},
        graph::{Graph, Kind, Role, Step},
        passes::{
            device::{self, cubins},
            host,
        },
        plan::{Resolved, flags},
        prepare::{
            fixes::{Amended, Level},
            guard::{self, Held},
            label,
        },
        workspace::Workspace,
    },
    error::{Error, Result},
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
    pub amended: Amended,
    /// `None` if plain make builds it.
    pub description: Option<Description>,
    pub described: Graph,
    pub improved: Graph,
    /// The Makefile's own filter, if that is in use.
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
    let reasons = [
        (Pass::Cubins, caches.nvcc.as_ref().map(|_| "not every compiler cache takes a cubin".to_owned())),
        (Pass::Cubins, nvcc_flag.map(|flag| format!("your flags pass {flag} to nvcc"))),
        (
            Pass::Precompile,
            caches.cxx.as_ref().map(|_| "a compiler cache keeps nothing that was compiled with one".into()),
        ),
        (Pass::Precompile, (!flags::is_gcc(recipe)).then(|| "it is for g++".into())),
        (
            Pass::MergeHosts,
            variable.or(flag).map(|what| format!("the {what} may change what the sources say")),
        ),
    ];
    reasons.into_iter().filter_map(|(pass, why)| Some((pass, why?))).collect()
}

/// Takes the static library out, unless a program is linked with it.
fn drop_static_library(steps: &mut Vec<Step>) {
    let needed: Vec<_> = steps.iter().flat_map(Step::needs).map(str::to_owned).collect();
    steps.retain(|step| {
        (step.role, step.kind) != (Role::Library, Kind::Archive) || needed.contains(&step.output)
    });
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
    pub(super) fn new(
        workspace: &Workspace<'_>,
        resolved: &Resolved,
        approach: &Approach,
    ) -> Result<Self, Setback> {
        let (users, mut recipe) = (resolved.source.tree(workspace.context)?, resolved.recipe.clone());
        let (amended, mut held) = amended_source(users, resolved, &approach.level);
        let only_funcs = make::only_funcs(&held);
        let (filter, known) =
            (if approach.filters { &*only_funcs } else { "" }, resolved.commands_sha256.get());
        let description = match recipe.stock && !recipe.no_library {
            true => Err(Undescribed::Unfit("--stock was given".into())),
            false => describe::describe(workspace, &amended.tree, filter, known.and_then(Option::as_deref)),
        };
        let (description, account) = match description {
            Ok(description) => (Some(description), Account::without_passes(NO_LIBRARY)),
            Err(Undescribed::Unfit(why)) if recipe.no_library => {
                let cause = format!("the headers cannot be made alone, since {why}");
                return Err(Error::new(cause, "build the library too").into());
            }
            Err(Undescribed::Unfit(why)) => {
                let warnings =
                    Vec::from_iter((!recipe.stock).then(|| format!("building with plain make, since {why}")));
                (
                    None,
                    Account {
                        warnings,
                        ..Account::without_passes(&format!("plain make builds this, since {why}"))
                    },
                )
            }
            Err(Undescribed::Broken(error)) if !resolved.source.is_pristine => {
                return Err(Setback::PortFailed(error));
            }
            Err(Undescribed::Broken(error) | Undescribed::Other(error)) => return Err(error.into()),
        };
        let mut described = description.as_ref().unwrap_or(&Description::default()).graph(&amended.tree);
        // The build files write the headers while they are described.
        described.steps.retain(|_| !recipe.no_library);
        if !recipe.static_library {
            drop_static_library(&mut described.steps);
        }
        recipe.version_suffix = label::version_suffix(&described.files.text("build/include/nccl.h"), &recipe);
        recipe.patches.splice(..0, amended.applied.clone());
        let improved = described.clone();
        let mut attempt = Self { amended, description, described, improved, only_funcs, recipe, account };
        if attempt.recipe.no_library {
            attempt.only_funcs.clear();
            return Ok(attempt);
        }

        let (mut asked, mut warnings) = (resolved.kernels.clone(), attempt.amended.missing.clone());
        if let Some(why) = attempt.amended.faulty_symmetric.as_ref().filter(|_| asked.has(Family::Symmetric))
        {
            warnings
                .push(format!("the symmetric kernels are left out, as they could give wrong results: {why}"));
            asked = asked.family(Family::Symmetric, false);
        }
        if attempt.description.is_some() {
            let mut barred =
                barred_by(&workspace.context.settings, &resolved.recipe, &resolved.compiler_caches);
            barred.extend(attempt.amended.barred.clone().into_iter().chain(approach.dropped.clone()));
            let selected = attempt.improve(users, resolved, &asked, barred)?;
            let wants_less = attempt.amended.hooked.is_ok() && !asked.has_every_call();
            if selected.is_none() && wants_less && !approach.filters {
                return Err(Setback::Unselected(attempt.account.passes[0].reason.clone()));
            }
            held = selected.unwrap_or(held);
        }

        let Self { amended, recipe, account, .. } = &mut attempt;
        if !recipe.stock {
            amended.check_trust(account, recipe)?;
        }
        let holds_more = amended.hooked.is_ok() && held != asked && !asked.has_every_call();
        account.warnings.splice(..0, warnings);
        account
            .warnings
            .extend(holds_more.then(|| format!("the library holds more than was asked for: {held}")));
        account.fixes.clone_from(&amended.fixes);
        (recipe.kernels, recipe.unguarded) = (held.to_string(), amended.hooked.is_err());
        if account.has(Pass::SelectSymmetric) {
            let archs =
                held.has(Family::Symmetric).then(|| resolved.archs.fp8_multimem(recipe.cuda_release()).0);
            recipe.fp8_multimem_gencode = archs.unwrap_or_default().gencode();
        }
        Ok(attempt)
    }

    /// Runs the passes. Returns the kernels that are left, unless `select` declined.
    fn improve(
        &mut self,
        users: &Tree,
        resolved: &Resolved,
        asked: &Kernels,
        mut barred: BTreeMap<Pass, String>,
    ) -> Result<Option<Kernels>, Setback> {
        let is_compiled = |name: &String| {
            self.described.steps.iter().any(|step| step.source() == Some(&format!("source/{name}")))
        };
        let unused = self.amended.hooked.iter().flatten().find(|files| !files.iter().any(is_compiled));
        match unused.map(|files| format!("{} is not compiled", files[0])) {
            Some(why) if !asked.has_every_call() => return Err(Setback::GuardUnfit(why)),
            why => barred.extend(why.map(|why| (Pass::Select, why))),
        }
        let request = device::Request {
            kernels: asked,
            archs: &resolved.archs,
            cuda: self.recipe.cuda_release(),
            barred: &barred,
        };
        let device::Improved { mut graph, mut records, selected } =
            device::improve(self.described.clone(), &request);
        records.extend(host::improve(&mut graph, users, &self.recipe.version, &barred));
        (self.improved, self.account.passes) = (graph, records);

        let Some((kernels, selected)) = selected else { return Ok(None) };
        (self.only_funcs, self.account.function_counts) = (String::new(), Some(selected.function_counts));
        if !selected.unknown_calls.is_empty() && !asked.has_every_call() {
            let calls = Vec::from_iter(selected.unknown_calls).join(" ");
            self.account.warnings.push(format!(
                "no selection can name these calls of this source, so they are built: {calls}"
            ));
        }
        Ok(Some(kernels))
    }
}
