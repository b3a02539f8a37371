//! Gives checkers, editors and docs.rs all that a build would, but for the library. It needs no CUDA.

use std::path::Path;

use crate::artifacts::{Artifacts, Provenance};
use crate::model::{Archs, BitcodeRecipe, Entries, Entry, Manifest, Recipe, Release, TestedRelease, version};
use crate::source::{Source, Tree};
use crate::store::{BITCODE_PATH, LTOIR_PATH, contents::write_entries};
use crate::{compile::request::asked_kernels, error::Result, files, settings::Context, tools::Toolkit};

/// Apart from a real build's files, which may be in the same prefix.
const FOLDER: &str = ".nccl-src-headers-only";

/// The public headers, as NCCL's build files would install them.
fn headers(source: &Source, tree: &Tree) -> Entries {
    let numbers = source.version.split('.').map(str::to_owned);
    let values = numbers.chain([source.suffix.clone(), version::nccl_code(&source.version).to_string()]);
    let fill =
        |text: String, (name, value): (&str, String)| text.replace(&format!("${{nccl:{name}}}"), &value);
    let template = tree.text("src/nccl.h.in").into_owned();
    let main = ["Major", "Minor", "Patch", "Suffix", "Version"].into_iter().zip(values).fold(template, fill);
    let mut entries = Entries::from([("include/nccl.h".into(), Entry::File(main.into_bytes()))]);

    for (from, to) in &TestedRelease::nearest(&source.version).headers {
        let found = tree.0.iter().filter_map(|(name, bytes)| Some((name.strip_prefix(from)?, bytes)));
        entries
            .extend(found.map(|(rest, bytes)| (format!("include/{to}{rest}"), Entry::File(bytes.to_vec()))));
    }
    entries
}

pub(super) fn install(context: &Context, prefix: &Path) -> Result<Artifacts> {
    let settings = &context.settings;
    context.check(|subject| ["source", "kernels", "options"].contains(&subject))?;
    // A prebuilt bundle's checksum says nothing of the source.
    let source = settings.prebuilt.is_none().then(|| Source::identify(context)).transpose()?;
    let mut entries = match source.as_ref().filter(|source| source.is_at_hand(context)) {
        Some(source) => headers(source, source.tree(context)?),
        None => {
            context.events.warn(
                "the include folder has no nccl.h, since NCCL's source is not at hand and NCCL_SRC_HEADERS_ONLY \
                 downloads nothing; run `cargo nccl vendor` once, or name the source with NCCL_SRC_ARCHIVE",
            );
            Entries::new()
        }
    };
    entries.extend(settings.bitcode.then(|| (BITCODE_PATH.to_owned(), Entry::File(Vec::new()))));
    entries.extend(settings.ltoir.then(|| (LTOIR_PATH.to_owned(), Entry::File(Vec::new()))));
    let root = prefix.join(FOLDER);
    let stale =
        files::list(&root)?.into_iter().filter(|name| !entries.contains_key(&*name.to_string_lossy()));
    stale.into_iter().try_for_each(|name| files::remove(&root.join(name)))?;
    ["include", "lib"].iter().try_for_each(|name| files::create_dir(&root.join(name)))?;
    write_entries(&entries, &root)?;

    let release = settings.source.release.clone().unwrap_or_else(Release::default);
    let recipe = Recipe {
        version: source.map_or(release.nccl_version().to_owned(), |source| source.version),
        archs: settings
            .archs
            .as_ref()
            .map(|named| Archs(named.list.images.clone()).to_string())
            .unwrap_or_default(),
        kernels: asked_kernels(settings, None)?.to_string(),
        bitcode: settings.bitcode.then(|| BitcodeRecipe { llvm_version: String::new(), arch: String::new() }),
        ltoir: settings.ltoir.then(String::new),
        windows: settings.target.is_windows().then(Default::default),
        ..Recipe::default()
    };
    let manifest = Manifest::new(&recipe, &entries);
    Ok(Artifacts::new(settings, &root, manifest, Toolkit::find(context).ok(), Provenance::HeadersOnly))
}
