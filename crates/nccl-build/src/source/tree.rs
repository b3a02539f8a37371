//! NCCL's source files, in memory.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{borrow::Cow, collections::BTreeMap, io::Write, rc::Rc};

use super::{filter, named::DotNames};
use crate::error::{Error, IoResultExt, Result};
use crate::event::{Event, Events};
use crate::model::endings::{is_code, is_source};
use crate::model::{Entries, Entry};
use crate::store::{SOURCE_LIMITS, archive};
use crate::{files, hash, model::manifest::resolve_link, platform};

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
    let may_be_generated = is_code(name) || [".d", ".ptx", ".s"].iter().any(|end| name.ends_with(end));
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
        self.count += 1;
        self.total += bytes;
        *self.by_top.entry(name.split_inclusive('/').next().unwrap_or_default().to_owned()).or_default() +=
            bytes;
        if self.count > SOURCE_LIMITS.entries {
            return Err(archive::too_many_files(SOURCE_LIMITS.entries).within(format!("at {name}")));
        } else if self.total <= SOURCE_LIMITS.bytes {
            return Ok(());
        }
        let (largest, _) = self.by_top.iter().max_by_key(|(_, bytes)| **bytes).expect("one was just added");
        let limit = SOURCE_LIMITS.bytes >> 20;
        let cause = format!("the source is larger than the limit of {limit} MiB, most of it in {largest}");
        Err(Error::new(cause, "move what is not source elsewhere, or put a CACHEDIR.TAG file in its folder"))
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
        let entries = archive::unpack(bytes, VERSION_FILE, SOURCE_LIMITS)?;
        let (mut tree, mut tally) = (Self::default(), Tally::default());
        entries.keys().try_for_each(|name| tree.copy_in(&entries, name, name, &mut tally, 0))?;
        tree.version().map(|_| tree)
    }

    /// A link becomes a copy of its file or folder, so that nothing is ever written through one.
    fn copy_in(
        &mut self,
        entries: &Entries,
        from: &str,
        to: &str,
        tally: &mut Tally,
        links: u32,
    ) -> Result<()> {
        const MOST_LINKS: u32 = 16;
        match entries.get(from) {
            Some(Entry::File(bytes)) => {
                tally.add(to, bytes.len() as u64)?;
                self.0.insert(to.to_owned(), with_unix_lines(bytes));
                Ok(())
            }
            Some(Entry::Link(_)) if links == MOST_LINKS => {
                Err(Error::new(format!("the link `{from}` leads in a circle"), "remove it from the archive"))
            }
            Some(Entry::Link(target)) => {
                tally.add(to, 0)?;
                self.copy_in(entries, &resolve_link(from, target).unwrap_or_default(), to, tally, links + 1)
            }
            None => {
                let folder = if from.is_empty() { String::new() } else { format!("{from}/") };
                let mut inside = entries
                    .range(folder.clone()..)
                    .map_while(|(name, _)| Some((name, name.strip_prefix(&folder)?)));
                inside.try_for_each(|(name, rest)| {
                    self.copy_in(entries, name, &format!("{to}/{rest}"), tally, links)
                })
            }
        }
    }

    /// `dot_names` are those that the user's settings name.
    pub(super) fn from_folder(root: &Path, mut dot_names: DotNames, events: &Events) -> Result<Self> {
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
            let is_wanted = |(_, path): &mut (String, PathBuf)| {
                let name = files::name_of(path);
                !name.starts_with('.') || dot_names.has(&name)
            };
            let wanted: Vec<_> = waiting.extract_if(.., is_wanted).collect();
            if wanted.is_empty() {
                break;
            }
            for (name, path) in wanted {
                // A dangling link is an editor's lock file or of no use.
                let Ok(metadata) = fs::metadata(&path) else { continue };
                if metadata.is_dir() && filter::is_output(&path) {
                    continue;
                } else if !name.contains('/') {
                    events.emit(Event::PathRead(&path));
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

    /// The names of the C++ and CUDA sources that hold `text`.
    pub fn sources_with(&self, text: &str) -> Vec<String> {
        let found = self.0.iter().filter(|(name, bytes)| is_source(name) && files::contains(bytes, text));
        found.map(|(name, _)| name.clone()).collect()
    }

    /// The number, such as `2.29.7`, and the suffix.
    pub fn version(&self) -> Result<(String, String)> {
        let text = self.text(VERSION_FILE);
        let value = |name: &str| {
            let mut lines = text.trim_start_matches('\u{feff}').lines();
            let value = lines.find_map(|line| line.trim().strip_prefix(name)?.split_once('='))?.1;
            Some(value.split('#').next()?.trim())
        };
        match ["NCCL_MAJOR", "NCCL_MINOR", "NCCL_PATCH"].map(|name| value(name)?.parse::<u8>().ok()) {
            [Some(major), Some(minor), Some(patch)] => {
                Ok((format!("{major}.{minor}.{patch}"), value("NCCL_SUFFIX").unwrap_or_default().to_owned()))
            }
            _ => Err(Error::new(
                format!("this is not NCCL's source: it has no {VERSION_FILE} with a version"),
                "name NCCL's source archive, or the folder that holds its Makefile",
            )),
        }
    }

    pub fn sha256(&self) -> String {
        let line = |(name, bytes): (&String, &Rc<[u8]>)| format!("{}  {name}\n", hash::sha256(bytes));
        hash::sha256(self.0.iter().map(line).collect::<String>().as_bytes())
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
        self.0.iter().try_for_each(|(name, bytes)| {
            let path = folder.join(name);
            files::create_dir(path.parent().unwrap_or(folder))?;
            let write = |mut file: File| {
                file.write_all(bytes).and_then(|()| file.set_modified(modified(name, bytes)))
            };
            let mode = if bytes.starts_with(b"#!") || bytes.starts_with(b"\x7fELF") { 0o755 } else { 0o644 };
            files::check_size_limit(bytes.len() as u64)
                .and_then(|()| File::create(&path))
                .and_then(write)
                .and_then(|()| platform::set_mode(&path, mode))
                .cannot("write", &path)
        })
    }
}
