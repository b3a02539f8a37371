//! Applies patches as git and diff write them.

mod hunks;
pub(crate) mod layout;
mod series;
#[cfg(test)]
mod tests;

use diffy::patch_set::{FileMode, FileOperation, FilePatch, ParseOptions, PatchKind, PatchSet};
use diffy::{Hunk, binary::BinaryPatch};
use hunks::Misfit;
pub(crate) use hunks::sides;

use super::{filter, tree::Tree};
use crate::{context::Context, files, hash, model::PatchRecord, model::endings::is_code};
use crate::{model::manifest::stays_inside, prelude::*, text::BOM};

const REMAKE: &str = "make it again with `git diff` or `diff -u`, against this NCCL version";

#[derive(Clone)]
pub(crate) struct Patch {
    /// Its path.
    pub name: String,
    /// With Unix line ends.
    pub text: String,
    /// It comes from the library that is replaced.
    pub is_carried: bool,
    pub by_tokens: bool,
}

/// How a patch was applied.
#[derive(Debug, Default)]
pub(crate) struct Applied {
    /// A line for each hunk that needed fuzz.
    pub fuzzed: Vec<String>,
    pub by_tokens: bool,
}

pub(crate) fn read_users(path: &std::path::Path, context: &Context) -> Result<Vec<Patch>> {
    series::read(path, context)?.into_iter().map(|(name, text)| Patch::users(name, text)).collect()
}

impl Patch {
    pub fn record(&self) -> PatchRecord {
        let file = Some(files::name_of(&self.name));
        PatchRecord { name: "user".into(), sha256: self.sha256(), file, by_tokens: self.by_tokens }
    }

    pub fn sha256(&self) -> String {
        hash::sha256(&self.text)
    }

    fn users(name: String, text: String) -> Result<Self> {
        let mut text = if text.trim_end().contains('\n') { text } else { text.replace('\r', "\n") };
        text += if text.ends_with('\n') { "" } else { "\n" };
        let patch = Self { name, text, is_carried: false, by_tokens: false };
        patch.parse().map(drop).and(Ok(patch))
    }

    /// An indented one counts too, unless a commit's message quotes it.
    fn hunks_written(&self, is_git: bool) -> usize {
        let mut is_message = is_git;
        let starts_hunk = |line: &&str| {
            is_message |= is_git && (line.starts_with("From ") || line.starts_with("commit "));
            is_message &= !line.starts_with("diff --git ");
            if is_message { line } else { line.trim_start() }.starts_with("@@ -")
        };
        self.text.lines().filter(starts_hunk).count()
    }

    fn parse(&self) -> Result<Vec<FilePatch<'_, str>>> {
        let is_git = self.text.lines().any(|line| line.starts_with("diff --git "));
        let options = if is_git { ParseOptions::gitdiff() } else { ParseOptions::unidiff() };
        let unreadable = |why: String| error!("patch {} cannot be read: {why}", self.name; fix: "{REMAKE}");
        let parsed = PatchSet::parse(&self.text, options).collect::<Result<Vec<_>, _>>();
        let changes = parsed.map_err(|error| unreadable(error.to_string()))?;
        // The parser skips what it takes for prose. A hunk skipped that way would be lost unseen.
        let (read, written) = (changes.iter().flat_map(hunks_of).count(), self.hunks_written(is_git));
        // Only git has changes with no hunk, such as a rename, and it writes no `+++` for those.
        let headers = self.text.lines().filter(|line| line.starts_with("+++ ")).count();
        let with_hunks = changes.iter().filter(|change| !hunks_of(change).is_empty()).count();
        if changes.is_empty() {
            Err(unreadable("it changes no file".into()))
        } else if read < written {
            Err(unreadable(format!("only {read} of its {written} hunks are whole")))
        } else if with_hunks < changes.len() && (!is_git || with_hunks < headers) {
            Err(unreadable("it names a file and has no hunk for it".into()))
        } else {
            Ok(changes)
        }
    }

    /// The tree with all that applies, and the rest.
    fn tried_on(&self, tree: &Tree, adds_once: bool) -> Result<(Tree, Applied, Vec<Misfit>)> {
        let (mut patched, mut applied, changes) = (tree.clone(), Applied::default(), self.parse()?);
        let tried = changes.iter().map(|change| apply_change(change, &mut patched, &mut applied, adds_once));
        let misfits = tried.flat_map(|misfits| misfits.unwrap_or_else(|misfit| vec![misfit])).collect();
        Ok((patched, applied, misfits))
    }

    /// Whether the tree has all that it changes.
    pub fn is_in(&self, tree: &Tree) -> bool {
        let Ok((patched, _, misfits)) = self.tried_on(tree, true) else { return false };
        patched == *tree && misfits.iter().all(|misfit| misfit.is_applied)
    }

    /// After an error, `tree` is as it was.
    pub fn apply(&self, tree: &mut Tree) -> Result<Applied> {
        let ((patched, applied, misfits), name) = (self.tried_on(tree, false)?, &self.name);
        let reasons = join(misfits.iter().map(|misfit| &misfit.why), "\n  ");
        let are_applied = !misfits.is_empty() && misfits.iter().all(|misfit| misfit.is_applied);
        bail_if!(are_applied && patched == *tree,
            "patch {name} is already applied: the source has all that it changes";
            fix: "take it out of NCCL_SRC_PATCHES");
        let fix = if are_applied { "take the parts that are already applied out of it" } else { REMAKE };
        bail_if!(!misfits.is_empty(), "patch {name} does not apply: {reasons}"; fix: "{fix}");
        *tree = patched;
        Ok(applied)
    }
}

fn hunks_of<'a>(change: &'a FilePatch<'_, str>) -> &'a [Hunk<'a, str>] {
    change.patch().as_text().map_or(&[], |text| text.hunks())
}

/// A path less its first folder, as git writes it; then whole; then less more folders.
fn readings(path: &str) -> Vec<&str> {
    let path = path.trim_end();
    let mut readings: Vec<_> = path.match_indices('/').map(|(slash, _)| &path[slash + 1..]).collect();
    readings.insert(readings.len().min(1), path);
    readings.retain(|reading| stays_inside(reading));
    readings
}

fn existing(paths: &[&str], tree: &Tree) -> OrWhy<String> {
    // The longest match, or `src/CMakeLists.txt` could be taken for `CMakeLists.txt`.
    let found = paths.iter().flat_map(|path| readings(path)).filter(|name| tree.0.contains_key(*name));
    let are_deep = paths.iter().all(|path| path.matches('/').count() > 1 && !path.starts_with('/'));
    let best = found.filter(|name| name.contains('/') || !are_deep).max_by_key(|name| name.len());
    best.map(str::to_owned).ok_or_else(|| format!("the source has no file {}", paths[0]))
}

fn fresh(path: &str, tree: &Tree) -> OrWhy<String> {
    let path = path.trim_end();
    // Whether git or diff has put the first folder there, such as `b/`.
    let is_prefix =
        |(top, _): &(&str, _)| top.is_among("a b") || tree.after(&format!("{top}/")).next().is_none();
    let name = path.split_once('/').filter(is_prefix).map_or(path, |(_, rest)| rest);
    let is_inside = stays_inside(name) && !path.starts_with('/');
    is_inside.then(|| name.to_owned()).ok_or(format!("{path} leaves the source folder"))
}

/// A source folder is read without its documentation and the like, which a patch from git may also change.
fn touches_only_unread_docs(change: &FilePatch<'_, str>, tree: &Tree) -> bool {
    let is_doc = |path: &str| readings(path).into_iter().take(2).any(filter::is_left_out);
    let paths: [&str; 2] = match change.operation() {
        FileOperation::Create(_) if change.patch().as_binary() != Some(&BinaryPatch::Marker) => return false,
        FileOperation::Create(path) | FileOperation::Delete(path) => [path, path],
        FileOperation::Modify { original, modified } => [original, modified],
        FileOperation::Rename { from, to } | FileOperation::Copy { from, to } => [from, to],
    };
    paths.iter().all(|path| is_doc(path)) && existing(&paths, tree).is_err()
}

/// Returns the hunks that do not apply.
fn apply_change(
    change: &FilePatch<'_, str>,
    tree: &mut Tree,
    applied: &mut Applied,
    adds_once: bool,
) -> Result<Vec<Misfit>, Misfit> {
    if touches_only_unread_docs(change, tree) {
        return Ok(Vec::new());
    }
    let (from, to) = match change.operation() {
        FileOperation::Create(path) => (None, Some(fresh(path, tree)?)),
        FileOperation::Delete(path) => (Some(existing(&[path], tree)?), None),
        FileOperation::Modify { original, modified } => match existing(&[modified, original], tree) {
            Ok(name) => (Some(name.clone()), Some(name)),
            // `diff -N` writes a new file as a change to an empty one.
            Err(_) if matches!(hunks_of(change), [hunk] if hunk.old_range().end() == 0) => {
                (None, Some(fresh(modified, tree)?))
            }
            Err(why) => {
                let name = moved(change, modified, tree).ok_or(why)?;
                applied.by_tokens = true;
                (Some(name.clone()), Some(name))
            }
        },
        FileOperation::Rename { from, to } | FileOperation::Copy { from, to } => {
            (Some(existing(&[&format!("a/{from}")], tree)?), Some(fresh(&format!("b/{to}"), tree)?))
        }
    };
    let name = to.as_ref().or(from.as_ref()).cloned().unwrap_or_default();
    if to.is_some() && matches!(change.new_mode(), Some(FileMode::Symlink | FileMode::Gitlink)) {
        return Err(format!("{name} is a link or a submodule, and a patch can add only files").into());
    }
    let old = from.as_ref().map_or(&[][..], |from| &tree.0[from]);
    let (new, misfits) = match change.patch() {
        PatchKind::Binary(BinaryPatch::Marker) if to.is_some() => {
            Err(format!("it lacks the contents of {name}, which `git diff --binary` would write"))?
        }
        PatchKind::Binary(_) if to.is_none() => Default::default(),
        PatchKind::Binary(data) => (data.apply(old).map_err(|why| format!("{name}: {why}"))?, Vec::new()),
        PatchKind::Text(text) if text.hunks().is_empty() => (old.to_vec(), Vec::new()),
        PatchKind::Text(text) => {
            let old = str::from_utf8(old).map_err(|_| format!("{name} is not UTF-8 text"))?;
            let patched = hunks::apply(old.trim_start_matches(BOM), text.hunks(), is_code(&name), adds_once);
            let fuzzed =
                patched.fuzzed.iter().map(|(hunk, line)| format!("{name}: hunk #{hunk} went to line {line}"));
            applied.fuzzed.extend(fuzzed);
            applied.by_tokens |= patched.by_tokens;
            let in_file = |misfit: Misfit| Misfit { why: format!("{name}: {}", misfit.why), ..misfit };
            (patched.text.into_bytes(), patched.misfits.into_iter().map(in_file).collect())
        }
    };
    if let Some(there) = tree.0.get(&name).filter(|_| to.is_some() && to != from) {
        return Err(Misfit { why: format!("it creates {name}, which exists"), is_applied: **there == *new });
    }
    if let Some(from) = from.filter(|_| !change.operation().is_copy()) {
        tree.0.remove(&from);
    }
    tree.0.extend(to.map(|to| (to, new.into())));
    Ok(misfits)
}

/// The one file of the same name in which each hunk has a place, with no fuzz.
fn moved(change: &FilePatch<'_, str>, path: &str, tree: &Tree) -> Option<String> {
    let (hunks, file_name) = (change.patch().as_text()?.hunks(), path.trim_end().after_last('/'));
    let fits = |name: &&String| {
        let patched = hunks::apply(&tree.text(name), hunks, true, false);
        patched.fuzzed.is_empty() && patched.misfits.iter().all(|misfit| misfit.is_applied)
    };
    let mut found =
        tree.0.keys().filter(|name| is_code(name) && name.after_last('/') == file_name).filter(fits);
    found.next().filter(|_| found.next().is_none()).cloned()
}
