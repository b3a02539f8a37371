//! Says why a commit does not apply. An earlier commit is named as the cure only after that was tried.

use super::work_tree::{Conflict, Picked, WorkTree};
use crate::error::{Error, ErrorKind, Result};
use crate::model::Pick;
use crate::source::fixes::{Fix, Outcome};
use crate::source::{patch::layout, tree::Tree};

/// With more, the fix is better made by hand.
const MOST_EARLIER: usize = 4;
const BY_HAND: &str = "run `cargo nccl checkout DIR` with the same source, and resolve it there";

/// The commit that this source lacks, and that wrote the code which `commit` changes in a file.
fn author_of(work: &WorkTree<'_>, commit: &str, conflict: &Conflict) -> Option<String> {
    // The file may have another name there.
    let (parent, base) = (format!("{commit}^"), conflict.base.as_ref()?);
    let files = work.git(&["ls-tree", "-r", &parent]).ok()?;
    let path = files.lines().find(|row| row.contains(base))?.split_once('\t')?.1;
    let log = [
        "log",
        "--follow",
        "--name-only",
        "--no-show-signature",
        "--format=%H",
        &parent,
        "^HEAD",
        "--",
        path,
    ];
    let log = work.git(&log).ok()?;
    let log = Vec::from_iter(log.lines().filter(|line| !line.is_empty()));
    let changes: &[[&str; 2]] = log.as_chunks().0;
    let wrote_it = |place: &usize| {
        let ([id, name], older) = (changes[*place], changes.get(place + 1));
        let before = work.text_of(&format!("{id}^:{}", older.map_or(name, |[_, name]| name)));
        conflict.lacked.first().is_none_or(|code| !layout::holds(&before.unwrap_or_default(), code))
    };
    (0..changes.len()).find(wrote_it).map(|place| changes[place][0].to_owned())
}

/// A fix of ours that this source gets, and whose fault `commit` takes away.
fn our_fix_like(work: &WorkTree<'_>, commit: &str, source: &str) -> Option<Fix> {
    let tree = |id: &str| Tree::from_archive(&work.repository.archive(id).ok()?).ok();
    let (ours, before, after) = (tree(source)?, tree(&format!("{commit}^"))?, tree(commit)?);
    Fix::all().into_iter().filter(|fix| fix.fault().is_some()).find(|fix| {
        let on = |tree: &Tree| fix.apply(&mut tree.clone());
        on(&after) == Outcome::NotNeeded && on(&before) != Outcome::NotNeeded && on(&ours) == Outcome::Applied
    })
}

/// Picks `commit` after those that it needs, which it adds to `needed`. Returns whether that worked. A whole later
/// release is no cure.
fn pick_with_earlier(
    work: &WorkTree<'_>,
    commit: &str,
    needed: &mut Vec<String>,
    tries: &mut usize,
) -> Result<bool> {
    while let Picked::Conflicts(conflicts) = work.pick(commit)? {
        *tries += 1;
        match author_of(work, commit, &conflicts[0])
            .filter(|id| *tries <= MOST_EARLIER && !needed.contains(id) && !work.changes_version(id))
        {
            Some(earlier) if pick_with_earlier(work, &earlier, needed, tries)? => needed.push(earlier),
            _ => return Ok(false),
        }
    }
    Ok(true)
}

/// `commit` has the change of `pick`. The work tree is as it was afterwards.
pub(super) fn of(work: &WorkTree<'_>, commit: &str, pick: &Pick, conflicts: &[Conflict]) -> Result<Error> {
    let (start, mut needed) = (work.git(&["rev-parse", "HEAD"])?, Vec::new());
    let is_cured = pick_with_earlier(work, commit, &mut needed, &mut 0)?;
    work.git(&["reset", "--quiet", "--hard", &start])?;
    let named = |id: &String| {
        work.git(&["log", "--max-count=1", "--no-show-signature", "--abbrev=12", "--format=%h (%s)", id])
    };
    let absent = conflicts.iter().find(|conflict| conflict.is_absent);
    let author = author_of(work, commit, absent.unwrap_or(&conflicts[0]));
    let is_of_release = author.as_ref().is_some_and(|id| work.changes_version(id));
    let author = author.as_ref().map(named).transpose()?;
    let picks: String = needed.iter().map(|id| format!("--pick {id:.12} ")).collect();
    let cure = format!("add `{}` before it", picks.trim_end());
    let changed = work.git(&["diff", "--name-only", &format!("{commit}^"), commit])?;
    let is_all_absent =
        changed.lines().count() == conflicts.iter().filter(|conflict| conflict.is_absent).count();
    let since = author.as_ref().map(|author| format!("; they came with {author}")).unwrap_or_default();
    let (why, fix) = match (absent, author) {
        // The rest of it may mend a fault that this release has.
        (Some(Conflict { path, .. }), _) if !is_all_absent => (
            format!("some of the lines that it changes are not in this release, which has no {path}{since}"),
            if is_cured { format!("{cure}; or {BY_HAND}") } else { BY_HAND.into() },
        ),
        (Some(Conflict { path, .. }), _) => {
            let fix =
                format!("leave it out, unless this release has the fault in other code; then {BY_HAND}");
            let fix = if is_cured { format!("leave it out, or to have that code too, {cure}") } else { fix };
            (format!("the lines that it mends are not in this release, which has no {path}{since}"), fix)
        }
        _ if is_cured => {
            let earlier = needed.iter().map(named).collect::<Result<Vec<_>>>()?;
            (format!("it needs an earlier commit: {}", earlier.join(", then ")), cure)
        }
        (None, Some(author)) if is_of_release => {
            (format!("it changes lines that came with a later release, in {author}"), BY_HAND.into())
        }
        (None, Some(author)) => (
            format!(
                "it changes lines that {author} wrote, and this release lacks that commit and cannot take it as it is"
            ),
            BY_HAND.into(),
        ),
        (None, None) => ("this source has other code in the lines that it changes".into(), BY_HAND.into()),
    };
    let fix = match our_fix_like(work, commit, &start)
        .and_then(|ours| Some((ours.name, ours.fault()?.effect)))
    {
        Some((name, effect)) => format!(
            "leave it out, since our fix {name} mends this in each build: {effect}; for anything more of it, {BY_HAND}"
        ),
        None => fix,
    };
    let paths: String = conflicts.iter().map(|conflict| format!("\n  {}", conflict.path)).collect();
    let cause = format!("the pick {:.12} ({}) has conflicts in:{paths}\n{why}", pick.id, pick.subject);
    Ok(Error::new(cause, fix).of_kind(ErrorKind::Source))
}
