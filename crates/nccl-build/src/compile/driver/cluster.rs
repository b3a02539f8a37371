//! Tells the user what sccache's cluster does for a build.

use super::preflight::Trial;
use crate::compile::graph::{Kind, Step, Tool};
use crate::compile::run::{Runner, Sccache};
use crate::{compile::diagnose, compile::workspace::Workspace, context::Context, prelude::*, source::Tree};

pub(super) fn announce(context: &Context, sccache: &Sccache) {
    match sccache.check_cluster() {
        Ok(()) => sccache.cluster.iter().for_each(|cluster| context.note(format!("cluster: {cluster}"))),
        Err(error) => context.warn(format!("all is compiled here, since {}", error.problem())),
    }
}

pub(super) fn sum_up(Workspace { context, processes, .. }: &Workspace<'_>, sccache: &Sccache) {
    if let Some(said) = sccache.first_failure() {
        context.warn(format!("compiles that failed in the cluster ran again here; the first said: {said}"));
    }
    match sccache.counts(processes) {
        Ok(counts) => context.phase("Counted", counts.to_string()),
        Err(error) => context.warn(error.problem()),
    }
}

/// Has the cluster run each compiler that a build would send to it.
pub(crate) fn try_out(workspace: &Workspace<'_>, sccache: &Sccache) -> Result<()> {
    sccache.check_cluster()?;
    let runner = Runner { keeps_objects: false, ..workspace.runner(&Tree::default())? };
    let host = if workspace.request.tools.mingw.is_some() { Tool::Mingw } else { Tool::Cxx };
    let for_nvcc = format!("-ccbin c++ -gencode={} -c", workspace.recipe.gencode[0]);
    for (tool, flags, trial) in [(host, "-c", Trial::Link), (Tool::Nvcc, &for_nvcc, Trial::Kernel)] {
        let source = format!("run/{}", trial.write_source(workspace, "")?);
        let mut step = Step::simple(Kind::Compile, tool, flags, &source, &format!("{source}.o"));
        (step.folder, step.variables) = ("run".into(), [("SCCACHE_RECACHE".into(), "1".into())].into());
        if let Err(failure) = runner.run(&step) {
            bail!("sccache cannot run these compilers: {}", diagnose::first_complaint(&failure.of_step()?.1);
                fix: "use a newer sccache");
        }
    }
    let counts = sccache.counts(&workspace.processes)?;
    let why = sccache.first_failure().map(|printed| format!(": {printed}")).unwrap_or_default();
    bail_if!(counts.here > 0 || counts.elsewhere == 0,
        "the cluster does not run these compilers; in a trial, {counts}{why}";
        fix: "check the client's token and the servers' logs; to see why sccache falls back, stop it, and \
         set SCCACHE_ERROR_LOG to a file and SCCACHE_LOG to warn");
    Ok(())
}
