//! Says why a commit does not apply. An earlier commit is named as the cure only after that was tried.

use super::work_tree::{Conflict, Picked, WorkTree};
use crate::source::fixes::{Fix, Unapplied};
use crate::{model::Pick, prelude::*, source::patch::layout, source::tree::Tree};

/// With more, the fix is better made by hand.
const MOST_EARLIER: usize = 4;
const BY_HAND: &str = "run `cargo nccl checkout DIR` with the same source, and resolve it there";

/// The commit that this source lacks, and that wrote the code which `commit` changes in a file.
fn author_of(work: &WorkTree<'_>, commit: &str, conflict: &Conflict) -> Option<String> {
    // The file may have another name there.
    let (parent, base) = (format!("{commit}^"), conflict.base.as_ref()?);
    let files = work.git("ls-tree -r", &[&parent]).ok()?;
    let path = files.lines().find(|row| row.contains(base))?.split_once('\t')?.1;
    let words = "log --follow --name-only --no-show-signature --format=%H";
    let log = work.git(words, &[&parent, "^HEAD", "--", path]).ok()?;
    let log = Vec::from_iter(log.lines().filter(|line| !line.is_empty()));
    let changes: &[[&str; 2]] = log.as_chunks().0;
    let wrote_it = |place: &usize| {
        let ([id, name], older) = (changes[*place], changes.get(place + 1));
        let before = work.text_of(&format!("{id}^:{}", older.map_or(name, |[_, name]| name)));
        conflict.lacked.first().is_none_or(|code| !layout::holds(&before.unwrap_or_default(), code))
    };
    (0..changes.len()).find(wrote_it).map(|place| changes[place][0].to_owned())
}

/// The advice for a commit that takes away a fault which a fix of ours mends in this source.
fn our_fix_like(work: &WorkTree<'_>, commit: &str, source: &str) -> Option<String> {
    let tree = |id: &str| Tree::from_archive(&work.repository.archive(id).ok()?).ok();
    let (ours, before, after) = (tree(source)?, tree(&format!("{commit}^"))?, tree(commit)?);
    let fix = Fix::all().into_iter().filter(|fix| fix.fault().is_some()).find(|fix| {
        let is_needed = |tree| fix.applied_to(tree) != Err(Unapplied::NotNeeded);
        !is_needed(&after) && is_needed(&before) && fix.applied_to(&ours).is_ok()
    })?;
    let mends = format!("our fix {} mends this in each build: {}", fix.name, fix.fault()?.effect);
    Some(format!("leave it out, since {mends}; for anything more of it, {BY_HAND}"))
}

/// Picks `commit` after those that it needs, which it adds to `needed`. Returns whether that worked. A whole later
/// release is no cure.
fn cure(work: &WorkTree<'_>, commit: &str, needed: &mut Vec<String>, tries: &mut usize) -> Result<bool> {
    while let Picked::Conflicts(conflicts) = work.pick(commit)? {
        *tries += 1;
        let is_new = |id: &String| *tries <= MOST_EARLIER && !needed.contains(id);
        match author_of(work, commit, &conflicts[0]).filter(|id| is_new(id) && !work.changes_version(id)) {
            Some(earlier) if cure(work, &earlier, needed, tries)? => needed.push(earlier),
            _ => return Ok(false),
        }
    }
    Ok(true)
}

/// `commit` has the change of `pick`. The work tree is as it was afterwards.
pub(super) fn of(work: &WorkTree<'_>, commit: &str, pick: &Pick, conflicts: &[Conflict]) -> Result<Error> {
    let (start, mut needed) = (work.git("rev-parse HEAD", &[])?, Vec::new());
    let is_cured = cure(work, commit, &mut needed, &mut 0)?;
    work.git("reset --quiet --hard", &[&start])?;
    let named = |id: &String| work.git("log -1 --no-show-signature --abbrev=12", &["--format=%h (%s)", id]);
    let absent = Vec::from_iter(conflicts.iter().filter(|conflict| conflict.is_absent));
    let author = author_of(work, commit, absent.first().unwrap_or(&&conflicts[0]));
    let is_of_release = author.as_ref().is_some_and(|id| work.changes_version(id));
    let author = author.as_ref().map(named).transpose()?;
    let since = author.as_ref().map(|author| format!("; they came with {author}")).unwrap_or_default();
    let changed = work.git("diff --name-only", &[&format!("{commit}^"), commit])?.lines().count();
    let lacks = |path| format!("are not in this release, which has no {path}{since}");
    let changes = "it changes lines that";
    let why = match (absent.first().map(|conflict| lacks(&conflict.path)), author) {
        (Some(lacks), _) if changed != absent.len() => format!("some of the lines that it changes {lacks}"),
        (Some(lacks), _) => format!("the lines that it mends {lacks}"),
        _ if is_cured => {
            let earlier = needed.iter().map(named).collect::<Result<Vec<_>>>()?;
            format!("it needs an earlier commit: {}", earlier.join(", then "))
        }
        (None, Some(id)) if is_of_release => format!("{changes} came with a later release, in {id}"),
        (None, Some(id)) => {
            format!("{changes} {id} wrote, and this release lacks that commit and cannot take it as it is")
        }
        (None, None) => "this source has other code in the lines that it changes".into(),
    };
    let cure = format!("add `{}` before it", join(needed.iter().map(|id| format!("--pick {id:.12}")), " "));
    // If only a part of it is absent, the rest may mend a fault that this release has.
    let fix = match (!absent.is_empty(), changed == absent.len(), is_cured) {
        (true, true, true) => format!("leave it out, or to have that code too, {cure}"),
        (true, true, false) => {
            format!("leave it out, unless this release has the fault in other code; then {BY_HAND}")
        }
        (true, false, true) => format!("{cure}; or {BY_HAND}"),
        (false, _, true) => cure,
        _ => BY_HAND.into(),
    };
    let paths = join(conflicts.iter().map(|conflict| &conflict.path), "\n  ");
    Ok(error!(Source: "the pick {:.12} ({}) has conflicts in:\n  {paths}\n{why}", pick.id, pick.subject;
        fix: "{}", our_fix_like(work, commit, &start).unwrap_or(fix)))
}
