//! What a library of ours says of itself, when nothing else of its prefix is at hand.

use nccl_build::internal::{DonorRecord, PatchRecord, Pick, notes};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Identity {
    pub version: String,
    pub version_suffix: String,
    pub label: Option<String>,
    pub commit: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub picks: Vec<Pick>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub donor: Option<DonorRecord>,
    pub src_sha256: String,
    pub patches: Vec<PatchRecord>,
    /// The fixes for faults that its source did not have.
    pub unneeded_fixes: Vec<String>,
    pub options: String,
    pub archs: String,
    pub kernels: String,
    pub fast_compile: bool,
    pub cuda_version: String,
}

impl Identity {
    pub fn of(library: &[u8]) -> Option<Self> {
        notes(library).find_map(|text| serde_json::from_str(text).ok())
    }
}
