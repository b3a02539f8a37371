//! Compiles a plan: `describe` lists the steps, `passes` make the list cheaper, and `run` carries it out.
//! docs/architecture.md shows the order of the modules.

mod describe;
pub(crate) mod device;
pub(crate) mod driver;
mod graph;
mod passes;
pub(crate) mod plan;
pub(crate) mod prepare;
pub(crate) mod run;
mod windows;
pub(crate) mod workspace;

use driver::{attempt, execute::execute};
use plan::Resolved;
use prepare::fixes::Level;
use workspace::{Purpose, Workspace, preflight};

use crate::{
    error::Result,
    model::{account::Account, recipe::Recipe},
    settings::Context,
    store::cache::{Built, Cache},
};

/// `key` is that of the plan that the build began with.
pub(crate) fn compile(context: &Context, cache: &Cache, resolved: &mut Resolved, key: &str) -> Result<Built> {
    if !resolved.recipe.no_library {
        preflight::disk_space(cache.root(), &resolved.kernels, resolved.recipe.gencode.len())?;
    }
    driver::until_done(context, cache, resolved, Purpose::Build, |workspace, resolved, attempt| {
        execute(workspace, resolved, attempt, key)
    })
}

/// What a build would hold, and what would become of each pass and fix. It runs the build files' generators.
pub(crate) fn foresee(
    context: &Context,
    cache: &Cache,
    resolved: &mut Resolved,
) -> Result<(Recipe, Account)> {
    if resolved.recipe.no_library {
        return Ok((resolved.recipe.clone(), Account::without_passes(attempt::NO_LIBRARY)));
    }
    driver::until_done(context, cache, resolved, Purpose::Plan, |workspace, _, attempt| {
        Ok(workspace.tree.clear().map(|()| (attempt.recipe, attempt.account))?)
    })
}

/// The hash of the commands that the build files give now, and of the files that they write. A build file can
/// read anything, so nothing less shows that an earlier build still holds. `None` if they cannot be listed.
pub(crate) fn commands_sha256<'a>(
    context: &Context,
    cache: &Cache,
    resolved: &'a Resolved,
) -> Option<&'a str> {
    let listed = || {
        let mut workspace = Workspace::open(context, cache, resolved, Purpose::Plan).ok()?;
        // No compiler need scan for headers here.
        workspace.commands.is_stock = false;
        let (amended, _) =
            attempt::amended_source(resolved.source.tree(context).ok()?, resolved, &Level::Everything);
        let description = describe::describe(&workspace, &amended.tree, "", None);
        workspace.tree.clear().ok().and(description.ok()?.sha256(&workspace.tree.root))
    };
    resolved.commands_sha256.get_or_init(listed).as_deref()
}
