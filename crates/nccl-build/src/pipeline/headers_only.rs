//! Gives checkers, editors and docs.rs all that a build would, but for the library. It needs no CUDA.

use crate::model::{Entries, Entry, Manifest, Recipe, TestedRelease, version};
use crate::source::{Source, Tree};
use crate::store::{BITCODE_PATH, LTOIR_PATH};
use crate::{artifacts::Artifacts, compile::request::asked_kernels, context::Context, files, prelude::*};
use crate::{store::contents::write_entries, tools::Toolkit};

/// Apart from a real build's files, which may be in the same prefix.
const FOLDER: &str = ".nccl-src-headers-only";

/// The public headers, as NCCL's build files would install them.
fn headers(source: &Source, tree: &Tree) -> Entries {
    let numbers = source.version.split('.').map(str::to_owned);
    let values = numbers.chain([source.suffix.clone(), version::nccl_code(&source.version).to_string()]);
    let mut main = tree.text("src/nccl.h.in").into_owned();
    for (name, value) in ["Major", "Minor", "Patch", "Suffix", "Version"].into_iter().zip(values) {
        main = main.replace(&format!("${{nccl:{name}}}"), &value);
    }
    let mut entries = Entries::from([("include/nccl.h".into(), Entry::File(main.into_bytes()))]);
    for (from, to) in &TestedRelease::nearest(&source.version).headers {
        let found = tree.after(from).map(|(rest, bytes)| (format!("include/{to}{rest}"), bytes.to_vec()));
        entries.extend(found.map(|(name, bytes)| (name, Entry::File(bytes))));
    }
    entries
}

pub(super) fn install(context: &Context, prefix: &Path) -> Result<Artifacts> {
    let (settings, root) = (&context.settings, prefix.join(FOLDER));
    context.check(|subject| subject.is_among("source kernels options"))?;
    // A prebuilt bundle's checksum says nothing of the source.
    let source = settings.prebuilt.is_none().then(|| Source::identify(context)).transpose()?;
    let mut entries = Entries::new();
    match source.as_ref().filter(|source| source.is_at_hand(context)) {
        Some(source) => entries = headers(source, source.tree(context)?),
        None => context.warn(
            "the include folder has no nccl.h, since NCCL's source is not at hand and NCCL_SRC_HEADERS_ONLY \
             downloads nothing; run `cargo nccl vendor` once, or name the source with NCCL_SRC_ARCHIVE",
        ),
    }
    entries.extend(settings.bitcode.then(|| (BITCODE_PATH.to_owned(), Entry::File(Vec::new()))));
    entries.extend(settings.ltoir.then(|| (LTOIR_PATH.to_owned(), Entry::File(Vec::new()))));
    let mut stale = files::list(&root)?.into_iter().filter(|name| !entries.contains_key(&name.to_text()));
    stale.try_for_each(|name| files::remove(&root.join(name)))?;
    ["include", "lib"].iter().try_for_each(|name| files::create_dir(&root.join(name)))?;
    write_entries(&entries, &root)?;

    let release = settings.source.release.clone().unwrap_or_default();
    let plan = Recipe {
        version: source.map_or(release.nccl_version().to_owned(), |source| source.version),
        archs: join(settings.archs.iter().flat_map(|named| &named.list.images), " "),
        kernels: asked_kernels(settings, None)?.to_string(),
        bitcode: settings.bitcode.then(Default::default),
        ltoir: settings.ltoir.then(String::new),
        windows: settings.target.is_windows().then(Default::default),
        ..Recipe::default()
    };
    Ok(Artifacts::new(settings, &root, Manifest { plan, ..Manifest::default() }, Toolkit::find(context).ok()))
}
