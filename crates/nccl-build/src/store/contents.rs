//! The files of a prefix: laid out, recorded in a manifest, read back and checked.

use std::fs;

use super::{archive, archive::BUNDLE_LIMITS, sbom};
use crate::model::{Addition, Entries, Entry, FileRecord, MANIFEST_PATH, Manifest};
use crate::{assets, files, model::manifest::resolve_link, platform::elf, prelude::*, text::values_of};

pub(crate) const BITCODE_PATH: &str = "lib/libnccl_device.bc";
pub(crate) const LTOIR_PATH: &str = "lib/libnccl_device.ltoir";
/// In a build with debug info, the source that it names.
pub const SOURCE_DIR: &str = "share/nccl-src/source/";
/// The folders of a build that go into the prefix.
pub(crate) const INSTALLED: [&str; 4] = ["bin", "include", "lib", "share"];
/// Apart from `lib`, where it could be taken for the toolkit's own.
pub(crate) const RUNTIME_DIR: &str = "lib/nccl-src";

/// What a build made, by its path in the prefix.
#[derive(Default)]
pub(crate) struct Outputs {
    pub entries: Entries,
    pub empty_folders: Vec<String>,
    /// The libraries that options and flags added to the link.
    pub links: Vec<String>,
    pub reproducible: bool,
}

/// A whole prefix in memory. Its files always match its manifest.
pub struct Contents {
    pub manifest: Manifest,
    /// The manifest as it was stored, so that a copy keeps fields that this version does not know.
    pub(crate) manifest_text: Vec<u8>,
    pub(crate) entries: Entries,
}

pub(crate) fn entry_on_disk(path: &Path) -> Option<Entry> {
    match fs::read_link(path) {
        Ok(target) => Some(Entry::Link(target.to_text())),
        Err(_) => fs::read(path).ok().map(Entry::File),
    }
}

pub(super) fn manifest_text(prefix: &Path) -> Result<Vec<u8>> {
    fs::read(prefix.join(MANIFEST_PATH)).map_err(|error| {
        error!("{} is not a prefix built by nccl-src: {MANIFEST_PATH}: {error}", prefix.display();
            fix: "name the folder that `cargo nccl build --prefix` filled; if this is it, remove it and \
             build again")
    })
}

impl Manifest {
    /// Reads the manifest of `prefix`, and does not check the files.
    pub fn read(prefix: &Path) -> Result<Self> {
        let path = prefix.join(MANIFEST_PATH);
        Self::parse(&manifest_text(prefix)?).map_err(|error| error.within(path.display()))
    }

    /// The libraries to link after NCCL. A sanitizer's runtime comes first, as it must be loaded first.
    pub(crate) fn libraries(&self, statically: bool) -> Vec<&str> {
        let links = self.links.iter().map(String::as_str);
        let (mut libraries, others): (Vec<_>, Vec<_>) = links.partition(|name| name.ends_with("san"));
        if statically {
            libraries.extend((!others.contains(&"cudart")).then_some("cudart_static"));
            libraries.extend(others.into_iter().chain(["stdc++", "m", "pthread", "rt", "dl"]));
        }
        libraries
    }

    /// The folders in which the user's flags looked for those libraries.
    pub(crate) fn library_dirs(&self) -> Vec<&str> {
        let flags = self.plan.flags.user_cxx.iter().chain(&self.plan.flags.user_link).map(String::as_str);
        if self.links.is_empty() { Vec::new() } else { values_of(flags, &["-L"]) }
    }
}

/// The files by which pkg-config and CMake find the library.
fn package_files(manifest @ Manifest { plan, .. }: &Manifest) -> impl Iterator<Item = (String, Entry)> {
    // Neither format can quote every path, and one that is left out is found through LIBRARY_PATH.
    let folders = manifest.library_dirs().into_iter().filter(|folder| files::is_plain(Path::new(folder)));
    let flags = |statically| manifest.libraries(statically).into_iter().map(|name| format!("-l{name}"));
    let static_flags = Vec::from_iter(folders.map(|folder| format!("-L{folder}")).chain(flags(true)));
    let runtime = format!("${{_nccl_root}}/{RUNTIME_DIR}/libcudart_static.a");
    let values = [
        ("@VERSION@", plan.version.clone()),
        ("@LIBRARY@", plan.library()),
        ("@MAJOR@", plan.version.up_to('.').to_owned()),
        ("@SHARED_FLAGS@", flags(false).map(|flag| format!(" {flag}")).collect()),
        ("@STATIC_FLAGS@", static_flags.join(" ")),
        ("@SHARED_LIST@", join(flags(false), ";")),
        ("@STATIC_LIST@", static_flags.join(";").replace("-lcudart_static", &runtime)),
    ];
    assets::below("prefix/").map(move |(name, template)| {
        let text = values.iter().fold(template.to_owned(), |text, (word, value)| text.replace(word, value));
        (name.to_owned(), Entry::File(text.into_bytes()))
    })
}

impl Contents {
    /// Completes a manifest that has the key, the recipe and the report.
    pub(crate) fn assemble(manifest: Manifest, outputs: Outputs) -> Self {
        let Outputs { mut entries, empty_folders: folders, links, reproducible } = outputs;
        let files = || entries.iter().filter_map(|(name, entry)| Some((name.clone(), entry.bytes()?)));
        let requires = files().filter_map(|(name, file)| Some((name, elf::system_versions(file)?))).collect();
        let loaded_sha256 =
            files().filter_map(|(name, file)| Some((name, elf::loaded_sha256(file)?))).collect();
        let manifest = Manifest { reproducible, links, requires, loaded_sha256, folders, ..manifest };
        entries.insert(sbom::SBOM_PATH.into(), Entry::File(sbom::of(&manifest, &entries)));
        entries.extend(package_files(&manifest).filter(|_| !manifest.plan.no_library));
        Self::new(manifest, entries)
    }

    /// These contents, with what an addition made.
    pub(crate) fn with(&self, key: &str, addition: &Addition, made: Outputs) -> Self {
        let mut manifest = self.manifest.clone();
        if let Addition::Extra(folder) = addition {
            manifest.extra_files.insert(folder.clone(), made.entries.keys().cloned().collect());
        }
        let entries = self.entries.clone().into_iter().chain(made.entries).collect();
        let (empty_folders, links) = (manifest.folders.clone(), manifest.links.clone());
        let reproducible = manifest.reproducible && made.reproducible;
        let outputs = Outputs { entries, empty_folders, links, reproducible };
        Self::assemble(Manifest { key: key.into(), plan: manifest.plan.with(addition), ..manifest }, outputs)
    }

    /// It lists the entries in the manifest.
    pub(crate) fn new(mut manifest: Manifest, entries: Entries) -> Self {
        manifest.files = entries.iter().map(|(name, entry)| (name.clone(), FileRecord::of(entry))).collect();
        Self { manifest_text: manifest.to_json().into_bytes(), manifest, entries }
    }

    /// Takes the files that the manifest lists from `entry_at`, and fails unless all match.
    pub(super) fn checked(text: Vec<u8>, mut entry_at: impl FnMut(&str) -> Option<Entry>) -> Result<Self> {
        let (manifest, mut entries) = (Manifest::parse(&text)?, Entries::new());
        for (name, record) in &manifest.files {
            entries.extend(entry_at(name).map(|entry| (name.clone(), entry)));
            if let Some(problem) = record.mismatch(name, entries.get(name)) {
                bail!(Damaged: "{problem}"; fix: "build or copy it again");
            }
        }
        Ok(Self { manifest, manifest_text: text, entries })
    }

    /// Fails unless every file of `prefix` matches its manifest.
    pub fn read(prefix: &Path) -> Result<Self> {
        Self::checked(manifest_text(prefix)?, |name| entry_on_disk(&prefix.join(name)))
    }

    /// Fails unless every file matches the bundle's manifest.
    pub fn from_bundle(bytes: &[u8]) -> Result<Self> {
        let mut entries = archive::unpack(bytes, MANIFEST_PATH, BUNDLE_LIMITS)?;
        let Some(Entry::File(manifest)) = entries.remove(MANIFEST_PATH) else {
            bail!("it is not a bundle: it has no {MANIFEST_PATH}"; fix: "make one with `cargo nccl pack`");
        };
        Self::checked(manifest, |name| entries.remove(name))
    }

    /// The file that `name` is, or that it leads to.
    pub fn file(&self, name: &str) -> Option<&[u8]> {
        let target = |name: &String| match self.entries.get(name)? {
            Entry::Link(target) => resolve_link(name, target),
            Entry::File(_) => None,
        };
        let last = std::iter::successors(Some(name.into()), target).take(self.entries.len() + 1).last()?;
        if name == MANIFEST_PATH { Some(&self.manifest_text) } else { self.entries.get(&last)?.bytes() }
    }

    /// The shared library.
    pub(crate) fn library(&self) -> &[u8] {
        self.file(&self.manifest.plan.library()).unwrap_or_default()
    }

    /// Files that are already right keep their age. The manifest comes last, so it vouches for the rest.
    pub(crate) fn write(&self, prefix: &Path) -> Result<()> {
        write_entries(&self.entries, prefix)?;
        self.manifest.folders.iter().try_for_each(|name| files::create_dir(&prefix.join(name)))?;
        files::write_if_changed(&prefix.join(MANIFEST_PATH), &self.manifest_text)
    }
}

pub(crate) fn write_entries(entries: &Entries, prefix: &Path) -> Result<()> {
    let mut placed = entries.iter().map(|(name, entry)| (name, prefix.join(name), entry));
    placed.try_for_each(|(name, path, entry)| match entry {
        _ if entry_on_disk(&path).as_ref() == Some(entry) => Ok(()),
        Entry::File(bytes) if FileRecord::is_executable(name) => files::write_program(&path, bytes),
        Entry::File(bytes) => files::write(&path, bytes),
        Entry::Link(target) => files::link(&path, Path::new(target)),
    })
}
