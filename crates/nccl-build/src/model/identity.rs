//! What a library says of itself, when nothing else of its prefix is at hand.

use serde::{Deserialize, Serialize};

use super::{
    account::Account,
    recipe::{DonorRecord, PatchRecord, Pick, Recipe},
};

/// The owner of our ELF note, padded as the format demands. JSON follows it.
pub(crate) const OWNER: &[u8] = b"nccl-src\0\0\0\0";

/// The part of a plan that tells one library from another.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[allow(missing_docs)]
pub struct Identity {
    pub version: String,
    pub version_suffix: String,
    pub label: Option<String>,
    pub commit: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub picks: Vec<Pick>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub donor: Option<DonorRecord>,
    /// Of the files in `src`, with the user's patches. An archive and its unpacked folder give the same.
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
    pub(crate) fn new(recipe: &Recipe, account: &Account, src_sha256: String) -> Self {
        let unneeded = account.fixes.iter().filter(|fix| fix.outcome == "not needed");
        let (options, recipe) = (recipe.options_text(), recipe.clone());
        Self {
            version: recipe.version,
            version_suffix: recipe.version_suffix,
            label: recipe.label,
            commit: recipe.commit,
            picks: recipe.picks,
            donor: recipe.donor,
            src_sha256,
            patches: recipe.patches,
            unneeded_fixes: unneeded.map(|fix| fix.name.clone()).collect(),
            options,
            archs: recipe.archs,
            kernels: recipe.kernels,
            fast_compile: recipe.fast_compile,
            cuda_version: recipe.cuda_version,
        }
    }
}

/// From the note in a library of ours.
pub fn identity(library: &[u8]) -> Option<Identity> {
    memchr::memmem::find_iter(library, OWNER).find_map(|start| {
        serde_json::from_slice(library[start + OWNER.len()..].split(|&byte| byte == 0).next()?).ok()
    })
}

/// What any NCCL logs, such as `2.29.7-site1+cuda13.0`.
pub fn logged_version(library: &[u8]) -> Option<&str> {
    const START: &str = "NCCL version ";
    memchr::memmem::find_iter(library, START).find_map(|start| {
        let text = str::from_utf8(library[start + START.len()..].split(|&byte| byte == 0).next()?).ok()?;
        text.contains("+cuda").then_some(text)
    })
}
