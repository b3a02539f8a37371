//! Keeps each object with the hashes of the files that it was made from. No file's age counts.
//!
//! A command has a folder in `objects`, with pairs of files: a list, named after its text, and an object.
//! The list's rows are a hash, a tab and a path. The first is the object's own.

use std::{fs, fs::File, sync::Mutex, time::SystemTime};

use crate::compile::graph::{Kind, Role, Step};
use crate::store::{UNKNOWN, inputs};
use crate::{files, hash, platform, prelude::*};

/// Enough to go back and forth between a few branches of a fork.
const VARIANTS_KEPT: usize = 4;
const SEARCH_VARIABLES: [&str; 3] = ["CPATH", "CPLUS_INCLUDE_PATH", "C_INCLUDE_PATH"];

/// Runs a check, unless it has passed with all that is `given`.
pub(crate) fn unless_passed<E>(
    root: &Path,
    given: impl fmt::Debug,
    check: impl FnOnce() -> Result<(), E>,
) -> Result<(), E> {
    let mark = root.join("checked").join(hash::of_debug(given));
    if mark.exists() { Ok(()) } else { check().map(|()| _ = files::write(&mark, "")) }
}

pub(crate) struct Objects {
    root: PathBuf,
    /// For host code and for device code: all that shapes an object, as well as its command and the files it read.
    salts: [String; 2],
    /// Outside folders that the user's flags and variables have every compiler search for headers.
    searched: Vec<String>,
    started: SystemTime,
    /// The hash of each file outside the work tree that was looked at, and whether the build rests on it.
    outside: Mutex<BTreeMap<PathBuf, (String, bool)>>,
}

impl Objects {
    pub fn new(root: &Path, salts: [String; 2], searched: Vec<String>, started: SystemTime) -> Self {
        Self { root: root.to_owned(), salts, searched, started, outside: Mutex::default() }
    }

    /// The folders in the variables that add to the search for headers.
    pub fn searched_by<'a>(value_of: impl Fn(&str) -> Option<&'a str>) -> impl Iterator<Item = &'a str> {
        SEARCH_VARIABLES.into_iter().filter_map(value_of).flat_map(|value| value.split(':'))
    }

    fn folder(&self, step: &Step, arguments: &[String]) -> PathBuf {
        let salt = &self.salts[usize::from(step.role == Role::Device)];
        let name = hash::of_debug((salt, &step.folder, arguments, &step.variables));
        self.root.join("objects").join(&name[..32])
    }

    /// The path of `name`, which starts at the step's folder, and whether it may change without our knowing.
    fn locate(&self, step: &Step, name: &str) -> (PathBuf, bool) {
        let path = self.root.join(&step.folder).join(name);
        let in_tree = (!name.starts_with('/')).then(|| files::normalise(&path));
        match in_tree.as_ref().and_then(|path| path.strip_prefix(&self.root).ok()?.iter().next()?.to_str()) {
            Some("source" | "build" | "builtin") => (path, false),
            Some(_) => (in_tree.unwrap_or(path), true),
            None => (path, true),
        }
    }

    fn digest(&self, step: &Step, name: &str, is_used: bool) -> String {
        let (path, is_outside) = self.locate(step, name);
        if !is_outside {
            return inputs::digest(&path);
        }
        // A compiler may have read it before such a change.
        let is_since_start = |time| self.started < time && time <= SystemTime::now();
        let is_used_file = is_used && !name.ends_with('/');
        let is_new = is_used_file && platform::last_change(&path).is_some_and(is_since_start);
        let mut outside = self.outside.lock().expect("no step panics");
        let (digest, was_used) = outside.entry(path).or_insert_with_key(|path| (inputs::digest(path), false));
        *was_used |= is_used;
        if is_new {
            *digest = UNKNOWN.into();
        }
        digest.clone()
    }

    /// The rows for the files that a step has read, and for the folders where a new header could hide one.
    pub fn digests_after_use(&self, step: &Step, read: Vec<String>) -> Vec<(String, String)> {
        let variables = Self::searched_by(|name| step.variables.get(name).map(String::as_str));
        let users = self.searched.iter().map(String::as_str);
        let searched = step.include_folders().into_iter().chain(variables).chain(users);
        let folders = searched.filter(|dir| step.kind <= Kind::Compile && inputs::may_gain_headers(dir));
        let names: BTreeSet<_> = read.into_iter().chain(folders.map(|folder| format!("{folder}/"))).collect();
        names.into_iter().map(|name| (self.digest(step, &name, true), name)).collect()
    }

    fn lists(folder: &Path) -> impl Iterator<Item = PathBuf> {
        files::children(folder).into_iter().filter(|path| path.extension().is_some_and(|end| end == "list"))
    }

    /// Make goes by a file's age, and so needs a copy. It never sees the large precompiled header.
    fn put(step: &Step, from: &Path, to: &Path) -> Result<()> {
        files::remove(to)?;
        files::create_dir(to.parent().unwrap_or(to))?;
        if step.kind == Kind::Precompile && fs::hard_link(from, to).is_ok() {
            return Ok(());
        }
        files::write(to, &files::read(from)?)
    }

    pub fn restore(&self, step: &Step, arguments: &[String]) -> Result<bool> {
        for list in Self::lists(&self.folder(step, arguments)) {
            let text = fs::read_to_string(&list).unwrap_or_default();
            let rows: Vec<_> = text.lines().filter_map(|row| row.split_once('\t')).collect();
            let is_whole = files::name_of(&list) == format!("{}.list", hash::sha256(&text));
            let Some(((made, _), read)) = rows.split_first().filter(|_| is_whole) else { continue };
            let object = list.with_extension("list.o");
            let is_current = read.iter().all(|(digest, name)| self.digest(step, name, false) == *digest);
            if is_current && inputs::digest(&object) == *made {
                for (path, _) in read.iter().map(|(_, name)| self.locate(step, name)) {
                    self.outside.lock().expect("no step panics").entry(path).and_modify(|file| file.1 = true);
                }
                _ = File::open(&list).and_then(|file| file.set_modified(SystemTime::now()));
                return Self::put(step, &object, &self.root.join(&step.output)).map(|()| true);
            }
        }
        Ok(false)
    }

    pub fn store(&self, step: &Step, arguments: &[String], rows: &[(String, String)]) -> Result<()> {
        if rows.iter().any(|(digest, _)| digest == UNKNOWN) {
            return Ok(());
        }
        let (folder, output) = (self.folder(step, arguments), self.root.join(&step.output));
        let mut lists: Vec<_> = Self::lists(&folder).collect();
        lists.sort_by_key(|list| std::cmp::Reverse(fs::metadata(list).and_then(|file| file.modified()).ok()));
        for old in lists.iter().skip(VARIANTS_KEPT - 1) {
            fs::remove_file(old).cannot("remove", old)?;
            files::remove(&old.with_extension("list.o"))?;
        }
        let first = (inputs::digest(&output), step.output.clone());
        let text =
            join([&first].into_iter().chain(rows).map(|(digest, name)| format!("{digest}\t{name}\n")), "");
        let list = folder.join(format!("{}.list", hash::sha256(&text)));
        Self::put(step, &output, &list.with_extension("list.o"))?;
        files::write(&list, &text)
    }

    /// The hash and path of each outside file that the build rests on.
    pub fn outside_inputs(&self) -> inputs::Hashed {
        let outside = self.outside.lock().expect("no step panics");
        let used = outside.iter().filter(|(_, (_, is_used))| *is_used);
        used.map(|(path, (digest, _))| (digest.clone(), path.clone())).collect()
    }
}
