//! NCCL's source files, in memory.

use std::time::{Duration, SystemTime};
use std::{borrow::Cow, fs, fs::File, io::Write, rc::Rc};

use super::{filter, named::DotNames};
use crate::model::endings::{is_code, is_source};
use crate::store::{SOURCE_LIMITS, archive};
use crate::{context::Context, files, hash, model::Entry, model::manifest::resolve_link, platform};
use crate::{prelude::*, text::BOM};

pub(crate) const VERSION_FILE: &str = "makefiles/version.mk";

/// Contents are shared between copies, so a copy is cheap.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Tree(pub BTreeMap<String, Rc<[u8]>>);

/// Whether this is C++ or CUDA text of the library itself.
pub(crate) fn is_library_code(name: &str) -> bool {
    name.starts_with("src/") && is_code(name)
}

/// No build tool may act on the times of the user's copy. What an earlier build by hand left in the tree is
/// older than all else, so make builds it again wherever it has a rule.
fn modified(name: &str, bytes: &[u8]) -> SystemTime {
    let may_be_generated = is_code(name) || name.ends_with_any(&[".d", ".ptx", ".s"]);
    let age = if bytes.contains(&0) { 2 } else { u64::from(may_be_generated) };
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000_000 - age)
}

/// Counts what is read against the limits, and remembers where the bytes are.
#[derive(Default)]
struct Tally {
    count: usize,
    total: u64,
    by_top: BTreeMap<String, u64>,
}

impl Tally {
    fn add(&mut self, name: &str, bytes: u64) -> Result<()> {
        let top = name.split_inclusive('/').next().unwrap_or_default();
        *self.by_top.entry(top.to_owned()).or_default() += bytes;
        (self.count, self.total) = (self.count + 1, self.total + bytes);
        if self.count > SOURCE_LIMITS.entries {
            return Err(archive::too_many_files(SOURCE_LIMITS.entries).within(format!("at {name}")));
        }
        let largest = || self.by_top.iter().max_by_key(|(_, bytes)| **bytes).map_or(top, |(name, _)| name);
        bail_if!(self.total > SOURCE_LIMITS.bytes,
            "the source is larger than the limit of {} MiB, most of it in {}",
            SOURCE_LIMITS.bytes >> 20, largest();
            fix: "move what is not source elsewhere, or put a CACHEDIR.TAG file in its folder");
        Ok(())
    }
}

/// A checkout on Windows has CRLF, which make and `#!` lines cannot take.
fn with_unix_lines(bytes: &[u8]) -> Rc<[u8]> {
    match str::from_utf8(bytes) {
        Ok(text) if files::contains(bytes, "\r\n") => text.replace("\r\n", "\n").as_bytes().into(),
        _ => bytes.into(),
    }
}

impl Tree {
    pub fn from_archive(bytes: &[u8]) -> Result<Self> {
        const MOST_LINKS: u32 = 16;
        let entries = archive::unpack(bytes, VERSION_FILE, SOURCE_LIMITS)?;
        let (mut tree, mut tally) = (Self::default(), Tally::default());
        // A link becomes a copy of its file or folder, so that nothing is ever written through one.
        let mut waiting = Vec::from_iter(entries.keys().map(|name| (name.clone(), name.clone(), 0)));
        while let Some((from, to, links)) = waiting.pop() {
            tally.add(&to, entries.get(&from).and_then(Entry::bytes).map_or(0, <[u8]>::len) as u64)?;
            match entries.get(&from) {
                Some(Entry::File(bytes)) => _ = tree.0.insert(to, with_unix_lines(bytes)),
                Some(Entry::Link(target)) => {
                    bail_if!(links == MOST_LINKS, "the link `{from}` leads in a circle";
                        fix: "remove it from the archive");
                    waiting.push((resolve_link(&from, target).unwrap_or_default(), to, links + 1));
                }
                None => {
                    let folder = if from.is_empty() { from } else { from + "/" };
                    let inside = entries.range(folder.clone()..).map(|(name, _)| name);
                    for rest in inside.map_while(|name| name.strip_prefix(&folder)) {
                        waiting.push((format!("{folder}{rest}"), format!("{to}/{rest}"), links));
                    }
                }
            }
        }
        tree.version().map(|_| tree)
    }

    /// `dot_names` are those that the user's settings name.
    pub(super) fn from_folder(root: &Path, mut dot_names: DotNames, context: &Context) -> Result<Self> {
        let inside = |folder: &Path, prefix: &str| -> Result<Vec<_>> {
            fs::read_dir(folder).cannot("read", folder)?;
            let named = |path: PathBuf| (format!("{prefix}{}", files::name_of(&path)), path);
            let all = files::children(folder).into_iter().map(named);
            Ok(all.filter(|(name, _)| !filter::is_noise(name)).collect())
        };
        let (mut tree, mut tally) = (Self::default(), Tally::default());
        let mut waiting = inside(root, "")?;
        waiting.retain(|_| root.join(VERSION_FILE).is_file());
        loop {
            // A file with a leading dot waits until one that was read names it.
            let is_wanted = |name: &str| !name.starts_with('.') || dot_names.has(name);
            let wanted = Vec::from_iter(waiting.extract_if(.., |(name, _)| is_wanted(name.after_last('/'))));
            if wanted.is_empty() {
                break;
            }
            for (name, path) in wanted {
                // A dangling link is an editor's lock file or of no use.
                let Ok(metadata) = fs::metadata(&path) else { continue };
                if metadata.is_dir() && filter::is_output(&path) {
                    continue;
                } else if !name.contains('/') {
                    context.watch(&path);
                }
                tally.add(&name, metadata.len())?;
                if metadata.is_dir() {
                    waiting.extend(inside(&path, &(name + "/"))?);
                } else if metadata.is_file() {
                    let bytes = with_unix_lines(&files::read(&path)?);
                    dot_names.read_file(&name, &bytes);
                    tree.0.insert(name, bytes);
                }
            }
        }
        tree.version().map(|_| tree).map_err(|error| error.within(root.display()))
    }

    /// Empty if there is no such file.
    pub fn text(&self, name: &str) -> Cow<'_, str> {
        String::from_utf8_lossy(self.0.get(name).map_or(&[], |bytes| bytes))
    }

    pub fn set(&mut self, name: &str, text: &str) {
        self.0.insert(name.to_owned(), text.as_bytes().into());
    }

    pub fn holds(&self, name: &str, text: &str) -> bool {
        self.0.get(name).is_some_and(|bytes| files::contains(bytes, text))
    }

    pub fn only(&self, keeps: impl Fn(&str) -> bool) -> Self {
        let kept = self.0.iter().filter(|(name, _)| keeps(name));
        Self(kept.map(|(name, bytes)| (name.clone(), bytes.clone())).collect())
    }

    /// The files whose names have this start, each with the rest of its name.
    pub fn after<'a>(&'a self, start: &str) -> impl Iterator<Item = (&'a str, &'a Rc<[u8]>)> {
        self.0.iter().filter_map(move |(name, bytes)| Some((name.strip_prefix(start)?, bytes)))
    }

    /// The names of the C++ and CUDA sources that hold `text`.
    pub fn sources_with(&self, text: &str) -> Vec<String> {
        self.0.keys().filter(|name| is_source(name) && self.holds(name, text)).cloned().collect()
    }

    /// The number, such as `2.29.7`, and the suffix.
    pub fn version(&self) -> Result<(String, String)> {
        let text = self.text(VERSION_FILE);
        let value = |name: &str| {
            let mut lines = text.trim_start_matches(BOM).lines();
            Some(lines.find_map(|line| line.trim().strip_prefix(name)?.split_once('='))?.1.up_to('#').trim())
        };
        let numbers = ["NCCL_MAJOR", "NCCL_MINOR", "NCCL_PATCH"].map(|name| value(name)?.parse::<u8>().ok());
        bail_if!(numbers.contains(&None),
            "this is not NCCL's source: it has no {VERSION_FILE} with a version";
            fix: "name NCCL's source archive, or the folder that holds its Makefile");
        Ok((join(numbers.iter().flatten(), "."), value("NCCL_SUFFIX").unwrap_or_default().to_owned()))
    }

    pub fn sha256(&self) -> String {
        let lines = self.0.iter().map(|(name, bytes)| format!("{}  {name}\n", hash::sha256(bytes)));
        hash::sha256(String::from_iter(lines))
    }

    /// The same files, inside a folder.
    pub fn below(&self, folder: &str) -> Self {
        Self(self.0.iter().map(|(name, bytes)| (format!("{folder}/{name}"), bytes.clone())).collect())
    }

    /// Whether the file at `path` is this one, as `write_into` left it.
    pub fn is_untouched(&self, name: &str, path: &Path) -> bool {
        let on_disk = fs::metadata(path).and_then(|file| file.modified());
        self.0.get(name).is_some_and(|bytes| on_disk.is_ok_and(|time| time == modified(name, bytes)))
    }

    /// Scripts can be run, whatever their mode was.
    pub fn write_into(&self, folder: &Path) -> Result<()> {
        for (name, bytes) in &self.0 {
            let (path, time) = (folder.join(name), modified(name, bytes));
            let mode = if bytes.starts_with(b"#!") || bytes.starts_with(b"\x7fELF") { 0o755 } else { 0o644 };
            files::create_dir(path.parent().unwrap_or(folder))?;
            let file = files::check_size_limit(bytes.len() as u64).and_then(|()| File::create(&path));
            let written = file.and_then(|mut file| file.write_all(bytes).and(file.set_modified(time)));
            written.and(platform::set_mode(&path, mode)).cannot("write", &path)?;
        }
        Ok(())
    }
}
