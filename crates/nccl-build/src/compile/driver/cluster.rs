//! Tells the user what sccache's cluster does for a build.

use crate::compile::graph::{Kind, Role, Step, Tool, Word, texts};
use crate::compile::run::{Failure, Runner, Sccache};
use crate::compile::{diagnose, workspace::Workspace};
use crate::error::{Error, Result};
use crate::{files, source::Tree};

const FIND_THE_CAUSE: &str = "check the client's token and the servers' logs; to see why sccache falls back, \
    stop it, and set SCCACHE_ERROR_LOG to a file and SCCACHE_LOG to warn";

pub(super) fn announce(Workspace { context, sccache, .. }: &Workspace<'_>) {
    let Some(sccache) = sccache else { return };
    match sccache.check_cluster() {
        Ok(()) => {
            sccache.cluster.iter().for_each(|cluster| context.events.note(format!("cluster: {cluster}")))
        }
        Err(error) => context.events.warn(format!("all is compiled here, since {}", error.problem())),
    }
}

pub(super) fn sum_up(Workspace { context, sccache, processes, .. }: &Workspace<'_>) {
    let Some(sccache) = sccache else { return };
    if let Some(printed) = sccache.first_failure() {
        context
            .events
            .warn(format!("compiles that failed in the cluster ran again here; the first said: {printed}"));
    }
    match sccache.counts(processes) {
        Ok(counts) => context.events.phase("Counted", counts.to_string()),
        Err(error) => context.events.warn(error.problem()),
    }
}

/// Has the cluster run each compiler that a build would send to it.
pub(crate) fn try_out(workspace: &Workspace<'_>, sccache: &Sccache) -> Result<()> {
    sccache.check_cluster()?;
    let runner = Runner { keeps_objects: false, ..workspace.runner(&Tree::default())? };
    let host = if workspace.request.tools.mingw.is_some() { Tool::Mingw } else { Tool::Cxx };
    let for_nvcc = format!("-ccbin c++ -gencode={} -c -o", workspace.recipe.gencode[0]);
    for (role, tool, flags, source, text) in [
        (Role::Host, host, "-c -o", "run/trial.cc", "int trial() { return 0; }\n"),
        (Role::Device, Tool::Nvcc, &*for_nvcc, "run/trial.cu", "__global__ void trial() {}\n"),
    ] {
        files::write_atomically(&workspace.tree.root.join(source), text.as_bytes(), false)?;
        let words = texts(flags.split(' ')).chain([Word::Output, Word::Input(source.into())]).collect();
        let mut step = Step::new(role, Kind::Compile, tool, "run", words, format!("{source}.o"));
        step.variables.insert("SCCACHE_RECACHE".into(), "1".into());
        if let Err(failure) = runner.run(&step) {
            let (_, printed) = Failure::of_step(failure)?;
            let cause =
                format!("sccache cannot run these compilers: {}", diagnose::first_complaint(&printed));
            return Err(Error::new(cause, "use a newer sccache"));
        }
    }
    match sccache.counts(&workspace.processes)? {
        counts if counts.here == 0 && counts.elsewhere > 0 => Ok(()),
        counts => {
            let why = sccache.first_failure().map(|printed| format!(": {printed}")).unwrap_or_default();
            Err(Error::new(
                format!("the cluster does not run these compilers; in a trial, {counts}{why}"),
                FIND_THE_CAUSE,
            ))
        }
    }
}
