//! The files of a prefix: laid out, recorded in a manifest, read back and checked.

use std::{fs, path::Path};

use super::archive::{self, BUNDLE_LIMITS};
use super::sbom;
use crate::error::{Error, ErrorKind, Result};
use crate::model::{Addition, Entries, Entry, FileRecord, MANIFEST_PATH, Manifest, Recipe, Report};
use crate::{assets, files, model::manifest::resolve_link, platform::elf};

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
    /// The record of the build.
    pub manifest: Manifest,
    /// The manifest as it was stored, so that a copy keeps fields that this version does not know.
    pub(crate) manifest_text: Vec<u8>,
    pub(crate) entries: Entries,
}

pub(crate) fn entry_on_disk(path: &Path) -> Option<Entry> {
    match fs::read_link(path) {
        Ok(target) => Some(Entry::Link(target.to_string_lossy().into_owned())),
        Err(_) => fs::read(path).ok().map(Entry::File),
    }
}

pub(super) fn manifest_text(prefix: &Path) -> Result<Vec<u8>> {
    fs::read(prefix.join(MANIFEST_PATH)).map_err(|error| {
        let cause =
            format!("{} is not a prefix built by nccl-src: {MANIFEST_PATH}: {error}", prefix.display());
        Error::new(cause, "name the folder that `cargo nccl build --prefix` filled; if this is it, remove it and build again")
    })
}

impl Manifest {
    /// Reads the manifest of `prefix`, and does not check the files.
    pub fn read(prefix: &Path) -> Result<Self> {
        Self::parse(&manifest_text(prefix)?)
            .map_err(|error| error.within(prefix.join(MANIFEST_PATH).display()))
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
        let flags: Vec<_> = self.plan.flags.user_cxx.iter().chain(&self.plan.flags.user_link).collect();
        let folder = |(place, flag): (usize, &&'_ String)| match flag.strip_prefix("-L")? {
            "" => Some((place + 1, 0)),
            _ => Some((place, 2)),
        };
        let found = flags.iter().enumerate().filter_map(folder).filter(|_| !self.links.is_empty());
        found.filter_map(|(place, start)| Some(&flags.get(place)?[start..])).collect()
    }
}

/// The files by which pkg-config and CMake find the library.
fn package_files(manifest: &Manifest) -> impl Iterator<Item = (String, Entry)> {
    let version = &manifest.plan.version;
    // Neither format can quote every path, and one that is left out is found through LIBRARY_PATH.
    let folders = manifest.library_dirs().into_iter().filter(|folder| files::is_plain(Path::new(folder)));
    let folders: Vec<_> = folders.map(|folder| format!("-L{folder}")).collect();
    let flags = |statically| {
        let libraries = manifest.libraries(statically).into_iter().map(|name| format!("-l{name}"));
        folders.iter().filter(|_| statically).cloned().chain(libraries).collect::<Vec<_>>()
    };
    let for_cmake = |flags: Vec<String>| {
        flags
            .join(";")
            .replace("-lcudart_static", &format!("${{_nccl_root}}/{RUNTIME_DIR}/libcudart_static.a"))
    };
    let values = [
        ("@VERSION@", version.clone()),
        ("@LIBRARY@", manifest.library()),
        ("@MAJOR@", version.split('.').next().unwrap_or_default().to_owned()),
        ("@SHARED_FLAGS@", flags(false).iter().map(|flag| format!(" {flag}")).collect()),
        ("@STATIC_FLAGS@", flags(true).join(" ")),
        ("@SHARED_LIST@", for_cmake(flags(false))),
        ("@STATIC_LIST@", for_cmake(flags(true))),
    ];
    assets::below("prefix/").map(move |(name, template)| {
        let text = values.iter().fold(template.to_owned(), |text, (word, value)| text.replace(word, value));
        (name.to_owned(), Entry::File(text.into_bytes()))
    })
}

impl Contents {
    /// `key` is that of the request.
    pub(crate) fn assemble(key: &str, recipe: &Recipe, report: Report, outputs: Outputs) -> Self {
        let Outputs { mut entries, empty_folders, links, reproducible } = outputs;
        entries.insert(sbom::SBOM_PATH.into(), Entry::File(sbom::of(recipe, &report, &entries)));

        let files = || entries.iter().filter_map(|(name, entry)| Some((name, entry.bytes()?)));
        let requires =
            files().filter_map(|(name, bytes)| Some((name.clone(), elf::system_versions(bytes)?))).collect();
        let loaded_sha256 =
            files().filter_map(|(name, bytes)| Some((name.clone(), elf::loaded_sha256(bytes)?))).collect();
        let mut manifest = Manifest {
            key: key.to_owned(),
            report,
            reproducible,
            links,
            requires,
            loaded_sha256,
            folders: empty_folders,
            ..Manifest::new(recipe, &entries)
        };
        let package: Entries = package_files(&manifest).filter(|_| !recipe.no_library).collect();
        manifest.files.extend(package.iter().map(|(name, entry)| (name.clone(), FileRecord::of(entry))));
        entries.extend(package);
        Self::new(manifest, entries)
    }

    /// These contents, with what an addition made.
    pub(crate) fn with(&self, key: &str, addition: &Addition, made: Outputs) -> Self {
        let Manifest { plan, report, reproducible, links, folders, mut extra_files, .. } =
            self.manifest.clone();
        if let Addition::Extra(folder) = addition {
            extra_files.insert(folder.clone(), made.entries.keys().cloned().collect());
        }
        let entries = self.entries.clone().into_iter().chain(made.entries).collect();
        let outputs = Outputs {
            entries,
            empty_folders: folders,
            links,
            reproducible: reproducible && made.reproducible,
        };
        let Self { manifest, entries, .. } = Self::assemble(key, &plan.with(addition), report, outputs);
        Self::new(Manifest { extra_files, ..manifest }, entries)
    }

    pub(crate) fn new(manifest: Manifest, entries: Entries) -> Self {
        Self { manifest_text: manifest.to_json().into_bytes(), manifest, entries }
    }

    /// Takes the files that the manifest lists from `entry_at`, and fails unless all match.
    pub(super) fn checked(
        manifest_text: Vec<u8>,
        mut entry_at: impl FnMut(&str) -> Option<Entry>,
    ) -> Result<Self> {
        let manifest = Manifest::parse(&manifest_text)?;
        let mut entries = Entries::new();
        for (name, record) in &manifest.files {
            let entry = entry_at(name);
            if let Some(problem) = record.mismatch(name, entry.as_ref()) {
                return Err(Error::new(problem, "build or copy it again").of_kind(ErrorKind::Damaged));
            }
            entries.extend(entry.map(|entry| (name.clone(), entry)));
        }
        Ok(Self { manifest, manifest_text, entries })
    }

    /// Fails unless every file of `prefix` matches its manifest.
    pub fn read(prefix: &Path) -> Result<Self> {
        Self::checked(manifest_text(prefix)?, |name| entry_on_disk(&prefix.join(name)))
    }

    /// Fails unless every file matches the bundle's manifest.
    pub fn from_bundle(bytes: &[u8]) -> Result<Self> {
        let mut entries = archive::unpack(bytes, MANIFEST_PATH, BUNDLE_LIMITS)?;
        let Some(Entry::File(manifest)) = entries.remove(MANIFEST_PATH) else {
            let cause = format!("it is not a bundle: it has no {MANIFEST_PATH}");
            return Err(Error::new(cause, "make one with `cargo nccl pack`"));
        };
        Self::checked(manifest, |name| entries.remove(name))
    }

    /// The file that `name` is, or that it leads to.
    pub fn file(&self, name: &str) -> Option<&[u8]> {
        let target = |name: &String| match self.entries.get(name)? {
            Entry::Link(target) => resolve_link(name, target),
            Entry::File(_) => None,
        };
        let last =
            std::iter::successors(Some(name.to_owned()), target).take(self.entries.len() + 1).last()?;
        if name == MANIFEST_PATH { Some(&self.manifest_text) } else { self.entries.get(&last)?.bytes() }
    }

    /// The shared library.
    pub(crate) fn library(&self) -> &[u8] {
        self.file(&self.manifest.library()).unwrap_or_default()
    }

    /// Files that are already right keep their age. The manifest comes last, so it vouches for the rest.
    pub(crate) fn write(&self, prefix: &Path) -> Result<()> {
        write_entries(&self.entries, prefix)?;
        self.manifest.folders.iter().try_for_each(|name| files::create_dir(&prefix.join(name)))?;
        files::write_if_changed(&prefix.join(MANIFEST_PATH), &self.manifest_text)
    }
}

pub(crate) fn write_entries(entries: &Entries, prefix: &Path) -> Result<()> {
    for (name, entry) in entries {
        let path = prefix.join(name);
        if entry_on_disk(&path).as_ref() == Some(entry) {
            continue;
        }
        match entry {
            Entry::File(bytes) => files::write_atomically(&path, bytes, FileRecord::is_executable(name))?,
            Entry::Link(target) => files::link(&path, Path::new(target))?,
        }
    }
    Ok(())
}
