//! Keeps the user's patches by their hash, so that the next build in place of a library can have them again.

use std::fs;

use super::patch::Patch;
use crate::{files, hash, model::PatchRecord, prelude::*, settings::Settings, store::Cache};

fn path_in(folder: &Path, sha256: &str) -> PathBuf {
    folder.join(format!("nccl-patch-{sha256:.64}"))
}

pub(crate) fn keep<'a>(patches: impl IntoIterator<Item = &'a Patch>, folder: &Path) -> Result<()> {
    let write = |patch: &Patch| files::write_if_changed(&path_in(folder, &patch.sha256()), &patch.text);
    patches.into_iter().try_for_each(write)
}

/// Among `given`, in a vendor folder or in the cache.
pub(crate) fn find(settings: &Settings, record: &PatchRecord, given: &[Patch]) -> Option<Patch> {
    let cached = Cache::of(settings).map(|cache| cache.patches());
    let folders = settings.source.vendor_dirs.iter().chain(&cached);
    let kept = folders.filter_map(|folder| fs::read_to_string(path_in(folder, &record.sha256)).ok());
    let mut texts = given.iter().map(|patch| patch.text.clone()).chain(kept);
    let text = texts.find(|text| hash::sha256(text) == record.sha256)?;
    Some(Patch { text, name: record.file_name().into(), is_carried: false, by_tokens: false })
}

/// Those of the library that is replaced, and then the others of `given`.
pub(crate) fn with_carried(settings: &Settings, mut given: Vec<Patch>) -> Result<Vec<Patch>> {
    let mut all = Vec::new();
    for record @ PatchRecord { sha256, .. } in &settings.carried.patches {
        let named = Vec::from_iter(given.extract_if(.., |patch| patch.sha256() == *sha256).take(1));
        let Some(patch) = find(settings, record, &named) else {
            bail!(Source: "the library in NCCL_SRC_FOR has the patch {}, with the sha256 {sha256}, which is \
                 not at hand",
                record.file_name();
                fix: "add that file to NCCL_SRC_PATCHES, or start afresh with NCCL_SRC_KERNELS_FROM in \
                 place of NCCL_SRC_FOR");
        };
        all.push(Patch { is_carried: true, ..patch });
    }
    Ok([all, given].concat())
}
