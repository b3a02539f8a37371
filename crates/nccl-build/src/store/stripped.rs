//! Files of a prefix that have lost their symbols or debug info, and nothing that is loaded.

use super::contents::{Contents, entry_on_disk, manifest_text};
use super::sbom;
use crate::model::{Entry, FileRecord, Manifest};
use crate::{platform::elf, prelude::*};

impl Manifest {
    fn is_stripped(&self, name: &str, found: Option<&Entry>) -> bool {
        match (self.files.get(name), self.loaded_sha256.get(name), found) {
            (Some(FileRecord::File { size, .. }), Some(loaded), Some(Entry::File(bytes))) => {
                (bytes.len() as u64) < *size && elf::loaded_sha256(bytes).as_ref() == Some(loaded)
            }
            _ => false,
        }
    }

    /// One line for each file of `prefix` that is missing or damaged, and the names of those that are stripped.
    pub fn problems(&self, prefix: &Path) -> (Vec<String>, Vec<String>) {
        let (mut problems, mut stripped) = (Vec::new(), self.stripped.clone());
        for (name, record) in &self.files {
            let found = entry_on_disk(&prefix.join(name));
            match record.mismatch(name, found.as_ref()) {
                Some(_) if self.is_stripped(name, found.as_ref()) => _ = stripped.insert(name.clone()),
                problem => problems.extend(problem),
            }
        }
        (problems, stripped.into_iter().collect())
    }
}

impl Contents {
    /// Like `read`, but a stripped file is taken as it is, and recorded so.
    pub fn read_as_found(prefix: &Path) -> Result<Self> {
        let mut manifest = Manifest::parse(&manifest_text(prefix)?)?;
        let found = |name: &String| Some((name.clone(), entry_on_disk(&prefix.join(name))?));
        let mut stripped: Vec<_> = manifest.loaded_sha256.keys().filter_map(found).collect();
        stripped.retain(|(name, entry)| manifest.is_stripped(name, Some(entry)));
        if stripped.is_empty() {
            return Self::read(prefix);
        }
        manifest.files.extend(stripped.iter().map(|(name, entry)| (name.clone(), FileRecord::of(entry))));
        manifest.stripped.extend(stripped.into_iter().map(|(name, _)| name));
        let text = manifest.to_json().into_bytes();
        Ok(Self::checked(text, |name| entry_on_disk(&prefix.join(name)))?.with_stripped(Vec::new(), |_| true))
    }

    /// With these stripped files in place of the whole ones, and only the files that `keeps` names.
    pub fn with_stripped(self, stripped: Vec<(String, Vec<u8>)>, keeps: impl Fn(&str) -> bool) -> Self {
        let Self { mut manifest, mut entries, .. } = self;
        manifest.stripped.extend(stripped.iter().map(|(name, _)| name.clone()));
        entries.extend(stripped.into_iter().map(|(name, bytes)| (name, Entry::File(bytes))));
        entries.retain(|name, _| keeps(name));
        let bill = sbom::of(&manifest, &entries);
        entries.entry(sbom::SBOM_PATH.into()).and_modify(|entry| *entry = Entry::File(bill));
        Self::new(manifest, entries)
    }
}
