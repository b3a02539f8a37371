//! What became of each pass and each fix in a build.

use serde::{Deserialize, Serialize};

use crate::prelude::*;

/// A change to the list of steps that saves time. docs/architecture.md describes each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Pass {
    Select,
    SelectAlgorithms,
    SelectSymmetric,
    Regroup,
    Cubins,
    MergeHosts,
    Precompile,
    /// It runs only with a donor, and has the list of modules as its record.
    Take,
}

impl Pass {
    pub const ALL: [Self; 7] = {
        use Pass::*;
        [Select, SelectAlgorithms, SelectSymmetric, Regroup, Cubins, MergeHosts, Precompile]
    };

    fn name(self) -> &'static str {
        let names = "select select-algorithms select-symmetric regroup cubins merge-hosts precompile take";
        names.split(' ').nth(self as usize).expect("each has a name")
    }

    /// `outcome` says what it did, or why it declined.
    pub fn record(self, outcome: OrWhy<String>) -> PassRecord {
        let (applied, Ok(reason) | Err(reason)) = (outcome.is_ok(), outcome);
        PassRecord { name: self.name().into(), applied, reason }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PassRecord {
    pub name: String,
    pub applied: bool,
    /// What it did, or why it declined.
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FixRecord {
    pub name: String,
    /// `applied`, `not needed`, `not found` or `withdrawn`.
    pub outcome: String,
}

/// Device code that the GPU loads as one piece.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModuleRecord {
    pub name: String,
    /// From the donor. Otherwise it is compiled.
    pub taken: bool,
    pub reason: String,
}

/// The passes and fixes of a build. Both lists are empty in a manifest that has neither.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub passes: Vec<PassRecord>,
    pub fixes: Vec<FixRecord>,
    /// Empty without a donor.
    pub modules: Vec<ModuleRecord>,
    /// How many collective device functions are compiled, and how many the source has, if that is known.
    pub function_counts: Option<(usize, usize)>,
    /// An estimate for a build with nothing cached.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_minutes: Option<u32>,
    /// Where the library is not what was asked for. Each use of the cached build repeats them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

impl Report {
    pub(crate) fn without_passes(why: &str) -> Self {
        Self { passes: Pass::ALL.map(|pass| pass.record(Err(why.to_owned()))).into(), ..Self::default() }
    }

    pub(crate) fn has(&self, pass: Pass) -> bool {
        self.passes.iter().any(|record| record.applied && record.name == pass.name())
    }

    pub(crate) fn taken_modules(&self) -> Vec<&str> {
        self.modules.iter().filter(|module| module.taken).map(|module| &*module.name).collect()
    }

    /// Why a pass declined, if it did.
    pub(crate) fn reason_against(&self, pass: Pass) -> Option<&str> {
        let record = self.passes.iter().find(|record| !record.applied && record.name == pass.name());
        record.map(|record| &*record.reason)
    }
}
