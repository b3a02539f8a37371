//! The files outside the source that a build read, such as system headers and the user's own, and the folders
//! in which a new header could hide one. A cached build counts only while each is as it was.

use std::fs;

use crate::{files, hash, model::endings::is_header, prelude::*};

/// Files, each after its hash.
pub(crate) type Hashed = Vec<(String, PathBuf)>;

/// Stands for the hash of a file that changed while a compiler may have read it.
pub(crate) const UNKNOWN: &str = "unknown";
const COMMANDS: &str = "commands ";
const MISSING: &str = "missing";

/// Lines of a hash, a tab and a path; and for the library and each addition, a line with the hash of its commands.
#[derive(Clone, Default)]
pub(crate) struct Inputs(pub String);

/// Folders that the cache key stands for, each with the name that takes its place. With these, a
/// cache still serves when the same toolkit lies elsewhere.
pub(crate) type Places = [(&'static str, PathBuf)];

fn is_the_systems(path: &Path) -> bool {
    ["/usr", "/lib", "/lib64"].iter().any(|top| path.starts_with(top))
}

/// Whether the user is likely to add headers to a folder that a compiler searches.
pub(crate) fn may_gain_headers(folder: &str) -> bool {
    folder.starts_with('/') && !is_the_systems(Path::new(folder))
}

/// The names of the headers in a folder and just below it.
fn header_names(folder: &Path, depth: u32) -> String {
    let describe = |path: PathBuf| match files::name_of(&path) {
        // Our own output may be installed there.
        name if name.starts_with('.') || name.contains("nccl") || path.join("CACHEDIR.TAG").exists() => None,
        name if is_header(&name) => Some(format!("{depth}{name}/")),
        _ => (depth > 0).then(|| header_names(&path, depth - 1)),
    };
    files::children(folder).into_iter().filter_map(describe).collect()
}

/// Of a file's contents, or of the names of a folder's headers.
pub(crate) fn digest(path: &Path) -> String {
    match fs::read(path) {
        Ok(bytes) => hash::sha256(&bytes),
        Err(_) if path.is_dir() => hash::sha256(header_names(path, 2)),
        Err(_) => MISSING.into(),
    }
}

impl Inputs {
    /// `root` is the work tree, whose links to the toolkit may be gone when the list is checked.
    pub fn new(read: Hashed, root: &Path, places: &Places) -> Self {
        let resolved = |(name, folder): &(_, PathBuf)| Some((Path::new(*name), folder.canonicalize().ok()?));
        let places = Vec::from_iter(places.iter().filter_map(resolved));
        let line = |(digest, path): (String, PathBuf)| {
            let real = path.canonicalize().unwrap_or_default();
            let named = places.iter().find_map(|(name, top)| Some(name.join(real.strip_prefix(top).ok()?)));
            let path = named.unwrap_or(if path.starts_with(root) { real } else { path });
            format!("{digest}\t{}\n", path.display())
        };
        Self(BTreeSet::from_iter(read.into_iter().map(line)).into_iter().collect())
    }

    pub fn add_commands(&mut self, sha256: &str) {
        self.0 += &format!("{COMMANDS}{sha256}\n");
    }

    pub fn commands(&self) -> impl Iterator<Item = &str> {
        self.0.lines().filter_map(|line| line.strip_prefix(COMMANDS))
    }

    fn rows(&self) -> impl Iterator<Item = (&str, &Path)> {
        let rows = self.0.lines().filter_map(|line| line.split_once('\t'));
        rows.map(|(digest, path)| (digest, Path::new(path)))
    }

    /// The first file that has changed or gone.
    pub fn first_change(&self, places: &Places) -> Option<PathBuf> {
        self.rows().find_map(|(recorded, path)| {
            let placed = places.iter().find_map(|(name, top)| Some(top.join(path.strip_prefix(name).ok()?)));
            Some(placed.unwrap_or(path.to_owned())).filter(|path| digest(path) != recorded)
        })
    }

    /// The files that the user is likely to edit: all but the system's and the toolkit's.
    pub fn of_the_user(&self) -> impl Iterator<Item = &Path> {
        let paths = self.rows().map(|(_, path)| path);
        paths.filter(|path| path.is_absolute() && !is_the_systems(path) && !path.is_dir())
    }
}
