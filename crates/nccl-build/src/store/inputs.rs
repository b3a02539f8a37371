//! The files outside the source that a build read, such as system headers and the user's own.
//! A cached build counts only while each is as it was.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::files;

/// Lines of a sha256, a tab and a path, as the launcher writes them.
#[derive(Clone, Default)]
pub(crate) struct Inputs(pub String);

/// Folders that the cache key stands for, each with the name that takes its place. With these, a
/// cache still serves when the same toolkit lies elsewhere.
pub(crate) type Places = [(&'static str, PathBuf)];

impl Inputs {
    pub fn new(recorded: &str, places: &Places) -> Self {
        let real = |(name, folder): &(&'static str, PathBuf)| Some((*name, folder.canonicalize().ok()?));
        let places: Vec<_> = places.iter().filter_map(real).collect();
        let line = |(digest, path): (&str, &str)| {
            let real = Path::new(path).canonicalize().unwrap_or_default();
            let named = places
                .iter()
                .find_map(|(name, folder)| Some(Path::new(name).join(real.strip_prefix(folder).ok()?)));
            format!("{digest}\t{}\n", named.as_deref().unwrap_or(Path::new(path)).display())
        };
        let lines: std::collections::BTreeSet<_> = Self::rows(recorded).map(line).collect();
        Self(lines.into_iter().collect())
    }

    fn rows(text: &str) -> impl Iterator<Item = (&str, &str)> {
        text.lines().filter_map(|line| line.split_once('\t'))
    }

    /// The first file that has changed or gone.
    pub fn first_change(&self, places: &Places) -> Option<PathBuf> {
        Self::rows(&self.0).find_map(|(digest, path)| {
            let path = Path::new(path);
            let in_place =
                places.iter().find_map(|(name, folder)| Some(folder.join(path.strip_prefix(name).ok()?)));
            let path = in_place.unwrap_or(path.to_owned());
            (!fs::read(&path).is_ok_and(|bytes| files::sha256(&bytes) == digest)).then_some(path)
        })
    }

    /// Those that the user is likely to edit: all but the system's and the toolkit's.
    pub fn of_the_user(&self) -> impl Iterator<Item = &Path> {
        let paths = Self::rows(&self.0).map(|(_, path)| Path::new(path));
        paths.filter(|path| {
            path.is_absolute() && !["/usr", "/lib", "/lib64"].iter().any(|top| path.starts_with(top))
        })
    }
}
