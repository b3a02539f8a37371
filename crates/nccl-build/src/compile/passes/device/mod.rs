//! The passes over device code, which all work on what NCCL's generators wrote.

mod costs;
pub(crate) mod cubins;
pub(crate) mod generated;
pub(crate) mod regroup;
mod select;
#[cfg(all(test, unix))]
pub(crate) mod tests;
mod variables;

use generated::Generated;

use crate::model::{Archs, Family, Kernels, ModuleRecord, Pass, Report};
use crate::{compile::graph::Graph, prelude::*};

pub(crate) struct Options<'a> {
    pub kernels: &'a Kernels,
    pub archs: &'a Archs,
    pub cuda: (u32, u32),
    /// The passes that must not run, and why.
    pub barred: &'a BTreeMap<Pass, String>,
}

pub(crate) struct Improved {
    pub graph: Graph,
    pub report: Report,
    /// What the library will hold, unless `select` declined.
    pub selected: Option<Kernels>,
}

/// What a pass did, or why it declined.
type Done = OrWhy<String>;

struct State<'a> {
    options: &'a Options<'a>,
    graph: Graph,
    generated: OrWhy<Generated>,
    outcomes: BTreeMap<Pass, Done>,
    report: Report,
}

impl State<'_> {
    fn allowed(&self, pass: Pass) -> OrWhy {
        self.options.barred.get(&pass).cloned().map_or(Ok(()), Err)
    }

    /// Keeps what a pass does only if it gets to its end.
    fn apply(&mut self, pass: Pass, apply: impl FnOnce(&mut Graph, &mut Generated) -> Done) {
        let outcome = self.allowed(pass).and(self.generated.clone()).and_then(|mut generated| {
            let mut graph = self.graph.clone();
            let done = apply(&mut graph, &mut generated)?;
            (self.graph, self.generated) = (graph, Ok(generated));
            Ok(done)
        });
        self.outcomes.insert(pass, outcome);
    }

    fn select(&mut self) -> Option<Kernels> {
        let (&Options { archs, cuda, kernels: asked, .. }, mut report) = (self.options, Report::default());
        let has_symmetric = self.generated.iter().any(|generated| generated.symmetric_table.is_some());
        let algorithms = self.allowed(Pass::SelectAlgorithms);
        let symmetric = has_symmetric.then_some(()).ok_or("this source has no symmetric kernels".into());
        let symmetric = symmetric.and(self.allowed(Pass::SelectSymmetric));
        let (steers, steers_symmetric) = (algorithms.is_ok(), symmetric.is_ok());
        let stays =
            |family| if family == Family::Symmetric { has_symmetric && !steers_symmetric } else { !steers };
        let kept = Family::ALL.iter().filter(|family| stays(**family));
        let kernels = kept.fold(asked.clone(), |kernels, &family| kernels.family(family, true));
        let wanted = select::Wanted { kernels: &kernels, archs, cuda, steers, steers_symmetric };
        self.apply(Pass::Select, |graph, generated| {
            report = select::apply(graph, generated, &wanted)?;
            let (kept, all) = report.function_counts.unwrap_or_default();
            Ok(format!("{kept} of {all} device functions"))
        });
        self.report = report;

        let definitions = self.generated.iter().flat_map(Generated::definitions);
        let count = definitions.filter(|each| each.form == generated::Form::Symmetric).count();
        let state = |family| format!("{family} {}", if kernels.has(family) { "kept" } else { "left out" });
        let states = [Family::CollNet, Family::Nvls].map(state).join(", ");
        let selected = self.outcomes[&Pass::Select].clone().map_err(|_| "it needs the pass select".into());
        let after_select = |allowed: OrWhy, done| selected.clone().and(allowed).and(Ok(done));
        self.outcomes.insert(Pass::SelectAlgorithms, after_select(algorithms, states));
        self.outcomes.insert(Pass::SelectSymmetric, after_select(symmetric, format!("{count} kernels")));
        selected.ok().map(|_| kernels)
    }

    fn regroup(&mut self, are_collectives_taken: bool) {
        if let Some(header) = variables::header_with_variable(&self.graph) {
            self.generated = Err(format!("{header} defines a device variable"));
        }
        let may_regroup = self.allowed(Pass::Regroup).map_err(|_| "it needs the pass regroup".to_owned());
        let (mut cubins, may_split) = (0, self.allowed(Pass::Cubins).is_ok());
        self.apply(Pass::Cubins, |graph, generated| {
            if are_collectives_taken {
                return Ok("0 cubins, since the collectives are taken".into());
            }
            cubins = may_regroup.and_then(|()| cubins::apply(graph, generated))?;
            Ok(format!("{cubins} cubins"))
        });
        self.apply(Pass::Regroup, |graph, generated| {
            Ok(format!("{} units", cubins + regroup::apply(graph, &generated.files, may_split)))
        });
    }
}

/// `take` takes what it can from a donor, out of what was selected. It may be told why it cannot.
pub(crate) fn improve(
    described: &Graph,
    options: &Options<'_>,
    take: impl FnOnce(&mut Graph, OrWhy<&mut Generated>) -> Vec<ModuleRecord>,
) -> Improved {
    let (generated, graph) = (Generated::read(described), described.clone());
    let mut state = State { options, generated, graph, outcomes: BTreeMap::new(), report: Report::default() };
    let selected = state.select();
    let generated = state.allowed(Pass::Take).and(state.generated.as_mut().map_err(|why| why.clone()));
    let modules = take(&mut state.graph, generated);
    state.regroup(modules.first().is_some_and(|collectives| collectives.taken));
    let passes = state.outcomes.into_iter().map(|(pass, outcome)| pass.record(outcome)).collect();
    Improved { graph: state.graph, report: Report { passes, modules, ..state.report }, selected }
}
