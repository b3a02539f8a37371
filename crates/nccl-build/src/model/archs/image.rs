//! One kind of GPU code.

use crate::prelude::*;

/// These GPUs run no machine code but their own, and theirs runs on no other.
const TEGRA: [u32; 5] = [62, 72, 87, 101, 110];

/// A compute capability such as 90, 90a or 100f.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Sm {
    pub number: u32,
    /// `a` for one GPU's features, `f` for its family's.
    pub suffix: Option<char>,
}

impl Sm {
    pub fn plain(number: u32) -> Self {
        Self { number, suffix: None }
    }
}

impl fmt::Display for Sm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.number)?;
        self.suffix.map_or(Ok(()), |suffix| write!(f, "{suffix}"))
    }
}

/// One `-gencode` flag. Machine code sorts before PTX.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Image {
    pub is_ptx: bool,
    pub code: Sm,
    /// The features that the source sees.
    pub arch: Sm,
}

impl Image {
    pub fn machine_code(sm: Sm) -> Self {
        Self { is_ptx: false, code: sm, arch: sm }
    }

    pub fn ptx(sm: Sm) -> Self {
        Self { is_ptx: true, code: sm, arch: sm }
    }

    pub fn code_name(&self) -> String {
        format!("{}_{}", if self.is_ptx { "compute" } else { "sm" }, self.code)
    }

    pub fn gencode(&self) -> String {
        format!("arch=compute_{},code={}", self.arch, self.code_name())
    }

    /// The newest GPU that can run it.
    pub fn last_gpu(&self) -> u32 {
        match (self.code.suffix, self.is_ptx) {
            (Some('a'), _) => self.code.number,
            (None, true) => 9999,
            _ => self.code.number / 10 * 10 + 9,
        }
    }

    /// Machine code for sm_80 also serves sm_86, but is not what someone who asks for sm_90a means.
    pub fn covers(&self, wanted: &Self) -> bool {
        let is_plain_code = !self.is_ptx && !wanted.is_ptx && wanted.code.suffix.is_none();
        let (ours, its) = (self.code.number, wanted.code.number);
        let is_apart = ours != its && (TEGRA.contains(&ours) || TEGRA.contains(&its));
        self == wanted || is_plain_code && !is_apart && self.runs_on(wanted.code.number)
    }

    pub fn runs_on(&self, gpu: u32) -> bool {
        (self.code.number..=self.last_gpu()).contains(&gpu)
    }
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&if self.arch == self.code { self.code_name() } else { self.gencode() })
    }
}
