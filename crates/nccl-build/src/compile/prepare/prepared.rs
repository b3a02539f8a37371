//! Adds our fixes and the guard to the user's source.

use super::{guard, guard::Inventory, label};
use crate::model::Report;
use crate::model::{Archs, FAULTS, Family, FixRecord, Harm, Kernels, Pass, PatchRecord, Recipe, Release};
use crate::prelude::*;
use crate::source::{Fix, Tree, Unapplied};

/// The fixes through which NCCL asks the guard, and the passes that rest on them.
const STEERING: [(&str, Pass); 2] = [("0001-", Pass::SelectAlgorithms), ("0009-", Pass::SelectSymmetric)];

/// How much of ours the source gets. Each level but the first says why. All keep the fixes that right results
/// or this toolchain need.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Level {
    #[default]
    Everything,
    /// Those fixes, and the entry guard.
    Essentials(String),
    /// Those fixes alone.
    Unguarded(String),
}

pub(crate) struct Prepared {
    pub tree: Tree,
    pub fixes: Vec<FixRecord>,
    pub applied: Vec<PatchRecord>,
    /// For each hook that the guard needs, the files that have it. Or why there is no guard.
    pub hooked: OrWhy<Vec<Vec<String>>>,
    /// The passes that this source rules out, and why.
    pub barred: BTreeMap<Pass, String>,
    /// A line for each thing of ours that this build should have, and lacks.
    pub missing: Vec<String>,
    /// Why the symmetric kernels may give wrong results, if they may.
    pub faulty_symmetric: Option<String>,
    /// Why no library of this source can be trusted, if none can.
    pub faulty: Option<String>,
}

/// For a library that could give wrong results.
pub(crate) fn refusal(why: &str, fix: &str) -> Error {
    let fix = format!("{fix}; or build it as it is, with NCCL_SRC_STOCK=1");
    error!(Source: "this NCCL could give wrong results, since {why}"; fix: "{fix}")
}

pub(crate) const MEND_BY_HAND: &str =
    "make that change by hand; nccl-src's folder `patches` has it, with its reason";

fn is_needed(fix: &Fix, recipe: &Recipe) -> bool {
    let is_in_use = |need: &str| match need.strip_prefix("CUDA ") {
        Some(version) => recipe.cuda_version.starts_with(&format!("{version}.")),
        None => recipe.host_compiler.starts_with(need) || recipe.options.contains_key(need),
    };
    fix.mends_wrong_results() || fix.needed_toolchain().is_some_and(is_in_use)
}

/// The pass that rests on a fix.
fn steered_by(fix: &Fix) -> Option<Pass> {
    STEERING.iter().find(|(start, _)| fix.name.starts_with(start)).map(|(_, pass)| *pass)
}

/// A pinned release that is known to lack the fault does, however its code looks.
fn is_known_to_be_mended(fix: &Fix, recipe: &Recipe) -> bool {
    Release::with_sha256(&recipe.source_sha256).is_some()
        && steered_by(fix).is_none()
        && fix.fault().is_some_and(|fault| fault.is_in(&recipe.version) == Some(false))
}

/// These weak stand-ins for CUDA's functions can win over the static runtime, which always matches here.
fn empty_runtime_stubs(tree: &mut Tree) {
    let mut stubs = tree.sources_with("cudaErrorStubLibrary");
    stubs.retain(|name| tree.holds(name, "weak") && !tree.holds(name, "#include"));
    stubs.iter().for_each(|name| tree.set(name, ""));
}

/// The guard switches LL128 off in the communicator's table of bandwidths, and else has to refuse.
fn refusal_of_older_ptx(tree: &Tree, recipe: &Recipe) -> Option<String> {
    let has_table = |name: &String| tree.holds(name, "startMagic") && tree.holds(name, "bandwidths[");
    let older = recipe.ptx_below(90).filter(|_| !tree.0.keys().any(has_table))?;
    Some(format!(
        "a GPU of sm_90 or later that runs the PTX for compute_{older} will refuse every call, since LL128 \
         cannot be switched off in this source; add its architecture to NCCL_SRC_ARCHS"
    ))
}

impl Prepared {
    pub fn new(users: &Tree, recipe: &Recipe, level: &Level) -> Self {
        let (fixes, applied, barred, missing, faulty_symmetric, faulty) = Default::default();
        let (tree, hooked) = (users.clone(), Ok(Vec::new()));
        let mut prepared = Self { tree, fixes, applied, hooked, barred, missing, faulty_symmetric, faulty };
        let hooked = match level {
            Level::Unguarded(why) => Err(why.clone()),
            _ => guard::add_hooks(&mut users.clone(), false).map(drop),
        };
        for fix in &Fix::all() {
            let steered = steered_by(fix);
            let withdrawn = match level {
                _ if steered.is_some() && hooked.is_err() => hooked.as_ref().err(),
                Level::Essentials(why) | Level::Unguarded(why) if !is_needed(fix, recipe) => Some(why),
                _ => None,
            };
            let why_not = prepared.add(fix, withdrawn, recipe);
            match (steered, why_not) {
                (Some(pass), Some(why)) => _ = prepared.barred.insert(pass, why),
                (None, Some(why)) => prepared.do_without(fix, why, recipe),
                (_, None) => {}
            }
        }
        let present = FAULTS.iter().filter(|fault| fault.is_in(&recipe.version) == Some(true));
        for fault in present.filter(|fault| fault.harm == Harm::WrongSymmetricResult && fault.fix.is_none()) {
            prepared.faulty_symmetric.get_or_insert(format!("in NCCL {}, {fault}", recipe.version));
        }
        let steers = !prepared.barred.contains_key(&Pass::SelectAlgorithms);
        prepared.hooked = hooked.and_then(|()| guard::add_hooks(&mut prepared.tree, steers));
        prepared.barred.extend(prepared.hooked.clone().err().map(|why| (Pass::Select, why)));
        guard::add_steering_header(&mut prepared.tree, prepared.hooked.is_ok(), steers);
        empty_runtime_stubs(&mut prepared.tree);
        label::label_sources(&mut prepared.tree, recipe);
        let whole = "every kernel is built, since no selection can be made safe in this source";
        let unguarded = prepared.hooked.as_ref().err().map(|why| format!("{whole}: {why}"));
        prepared.missing.extend(unguarded.or_else(|| refusal_of_older_ptx(users, recipe)));
        prepared
    }

    /// Tells the guard that the library holds these kernels, unless a pass selects.
    pub fn with_inventory(mut self, kernels: &Kernels, archs: &Archs) -> Self {
        let definitions = Inventory::whole(kernels, archs, &self.tree).definitions();
        guard::set_inventory(&mut self.tree, &definitions);
        self
    }

    /// The selection, less the kernels that could give wrong results.
    pub fn trusted(&self, asked: &Kernels) -> Kernels {
        let stays = asked.has(Family::Symmetric) && self.faulty_symmetric.is_none();
        asked.clone().family(Family::Symmetric, stays)
    }

    pub fn warnings(&self, asked: &Kernels) -> Vec<String> {
        let left_out = "the symmetric kernels are left out, as they could give wrong results";
        let why = self.faulty_symmetric.iter().filter(|_| asked.has(Family::Symmetric));
        self.missing.iter().cloned().chain(why.map(|why| format!("{left_out}: {why}"))).collect()
    }

    /// Refuses a library that could choose a kernel that is faulty, or that has no body in the code that a GPU runs.
    pub fn check_trust(&self, report: &Report, recipe: &Recipe) -> Result<()> {
        if let Some(why) = &self.faulty {
            return Err(refusal(why, MEND_BY_HAND));
        }
        let has_sources = |text| !self.tree.sources_with(text).is_empty();
        let unsteered = report.reason_against(Pass::SelectSymmetric).filter(|_| has_sources("ncclSym"));
        if let Some((why, declined)) = self.faulty_symmetric.as_ref().zip(unsteered) {
            let why = format!("{why}, and its symmetric kernels cannot be left out: {declined}");
            return Err(refusal(&why, MEND_BY_HAND));
        }
        let older = recipe.ptx_below(90).or(recipe.ptx_below(100).filter(|_| has_sources("_Tma")));
        let unguarded = self.hooked.as_ref().err().map(String::as_str);
        let Some((arch, why)) = older.zip(unguarded.or(unsteered)) else { return Ok(()) };
        let why = format!("a newer GPU could choose a kernel that the PTX for compute_{arch} lacks: {why}");
        Err(refusal(&why, "name each GPU's own architecture in NCCL_SRC_ARCHS, with no PTX"))
    }

    /// Applies a fix unless it is withdrawn, and records what happened. Returns why the source goes without it.
    fn add(&mut self, fix: &Fix, withdrawn: Option<&String>, recipe: &Recipe) -> Option<String> {
        let (outcome, why_not) = match (fix.applied_to(&self.tree), withdrawn) {
            (Err(Unapplied::NotFound), _) if !is_known_to_be_mended(fix, recipe) => {
                ("not found", Some("found no place in this source".to_owned()))
            }
            (Err(_), _) => ("not needed", None),
            (Ok(_), Some(why)) => ("withdrawn", Some(format!("was withdrawn, since {why}"))),
            (Ok(fixed), None) => {
                self.tree = fixed;
                self.applied.push(fix.record());
                ("applied", None)
            }
        };
        self.fixes.push(FixRecord { name: fix.name.into(), outcome: outcome.into() });
        why_not.map(|why| format!("our fix {} {why}", fix.name))
    }

    fn do_without(&mut self, fix: &Fix, why: String, recipe: &Recipe) {
        match fix.fault().map(|fault| (fault.harm, fault.effect)) {
            Some((Harm::WrongResult, _)) => _ = self.faulty.get_or_insert(why),
            Some((Harm::WrongSymmetricResult, _)) => _ = self.faulty_symmetric.get_or_insert(why),
            Some((Harm::Failure, effect)) => self.missing.push(format!("{why}; without it, {effect}")),
            None => {
                let need = fix.needed_toolchain().filter(|_| is_needed(fix, recipe));
                self.missing.extend(need.map(|need| format!("{why}, and is needed for {need}")));
            }
        }
    }
}
