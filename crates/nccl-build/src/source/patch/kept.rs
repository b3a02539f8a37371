//! Keeps the user's patches by their hash, so that the next build in place of a library can have them again.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::Patch;
use crate::error::{Error, ErrorKind, Result};
use crate::{files, hash, model::PatchRecord, settings::Settings, store::Cache};

fn path_in(folder: &Path, record: &PatchRecord) -> PathBuf {
    folder.join(format!("nccl-patch-{:.64}", record.sha256))
}

pub(crate) fn keep(patches: &[Patch], folder: &Path) -> Result<()> {
    patches.iter().try_for_each(|patch| {
        files::write_if_changed(&path_in(folder, &patch.record()), patch.text.as_bytes())
    })
}

/// Those of the library that is replaced, and then the others of `given`.
pub(crate) fn with_carried(settings: &Settings, mut given: Vec<Patch>) -> Result<Vec<Patch>> {
    let cached = settings.cache_dir.as_deref().map(|root| Cache::at(root).patches());
    let mut all = Vec::new();
    for record in &settings.carried.patches {
        let is_it = |text: &String| hash::sha256(text.as_bytes()) == record.sha256;
        let named = given.extract_if(.., |patch| is_it(&patch.text)).next().map(|patch| patch.text);
        let folders = settings.source.vendor_dirs.iter().chain(&cached);
        let text = named.or_else(|| {
            folders.filter_map(|folder| fs::read_to_string(path_in(folder, record)).ok()).find(is_it)
        });
        let (name, sha256) = (record.file_name().to_owned(), &record.sha256);
        let lacking = || {
            let cause = format!(
                "the library in NCCL_SRC_FOR has the patch {name}, with the sha256 {sha256}, which is not at hand"
            );
            Error::new(cause, "add that file to NCCL_SRC_PATCHES, or start afresh with NCCL_SRC_KERNELS_FROM in place of NCCL_SRC_FOR").of_kind(ErrorKind::Source)
        };
        all.push(Patch { text: text.ok_or_else(lacking)?, name, is_carried: true, by_tokens: false });
    }
    Ok([all, given].concat())
}
