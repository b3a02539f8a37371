//! Keeps the user's patches by their hash, so that the next build in place of a library can have them again.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::patch::Patch;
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

/// From a vendor folder or the cache.
pub(crate) fn find(settings: &Settings, record: &PatchRecord) -> Option<Patch> {
    let cached = settings.cache_dir.as_deref().map(|root| Cache::at(root).patches());
    let folders = settings.source.vendor_dirs.iter().chain(&cached);
    let mut texts = folders.filter_map(|folder| fs::read_to_string(path_in(folder, record)).ok());
    let text = texts.find(|text| hash::sha256(text.as_bytes()) == record.sha256)?;
    Some(Patch { text, name: record.file_name().into(), is_carried: false, by_tokens: false })
}

/// Those of the library that is replaced, and then the others of `given`.
pub(crate) fn with_carried(settings: &Settings, mut given: Vec<Patch>) -> Result<Vec<Patch>> {
    let mut all = Vec::new();
    for record in &settings.carried.patches {
        let named = given.extract_if(.., |patch| patch.record().sha256 == record.sha256).next();
        let patch = named.or_else(|| find(settings, record));
        let (name, sha256) = (record.file_name().to_owned(), &record.sha256);
        let lacking = || {
            let cause = format!(
                "the library in NCCL_SRC_FOR has the patch {name}, with the sha256 {sha256}, which is not at hand"
            );
            Error::new(cause, "add that file to NCCL_SRC_PATCHES, or start afresh with NCCL_SRC_KERNELS_FROM in place of NCCL_SRC_FOR").of_kind(ErrorKind::Source)
        };
        let patch = patch.ok_or_else(lacking)?;
        all.push(Patch { name, is_carried: true, ..patch });
    }
    Ok([all, given].concat())
}
