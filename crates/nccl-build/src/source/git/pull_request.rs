//! Finds where a pull request starts. Its ref names only the last commit, so the rest must be shown, never guessed.

use super::repository::Repository;
use crate::prelude::*;

/// How GitHub and GitLab name their requests.
pub(super) const FOLDERS: [&str; 2] = ["pull", "merge-requests"];

/// The number in a name such as `refs/pull/7/head`.
fn number_of(name: &str) -> Option<&str> {
    let (folder, number) = name.trim_start_matches("refs/").strip_suffix("/head")?.split_once('/')?;
    FOLDERS.contains(&folder).then_some(number)
}

/// While a request is open, the server keeps a trial merge of it into its target.
fn base_of_trial_merge(repository: &Repository<'_>, name: &str, tip: &str) -> Option<String> {
    let merge = repository.fetch_one(&name.replace("/head", "/merge"), true).ok()?;
    let parent = |number| repository.id_of(&format!("{merge}^{number}")).ok();
    parent(1).filter(|_| parent(2).as_deref() == Some(tip))
}

/// For each merge that took in the last commit: what it merged into, and whether it names the request.
fn merges(repository: &Repository<'_>, number: &str, tip: &str) -> Result<Vec<(String, bool)>> {
    let log = "log --merges --no-show-signature --format=%P%n%B%x00 --glob=refs/all";
    let merge = |entry: &str| {
        let (parents, message) = entry.trim_start().split_once('\n')?;
        let (first, others) = parents.split_once(' ')?;
        let mut numbers = message.split(['#', '!']).skip(1).map(|rest| rest.leading(|c| c.is_ascii_digit()));
        others.contains(tip).then(|| (first.to_owned(), numbers.any(|named| named == number)))
    };
    Ok(repository.git(log, &[&format!("^{tip}")])?.split('\0').filter_map(merge).collect())
}

fn commits_between(repository: &Repository<'_>, base: &str, tip: &str) -> Result<Vec<String>> {
    Ok(repository.git("rev-list", &[&format!("{base}..{tip}")])?.words())
}

/// The default branch, and each branch or tag that holds some of the commits that the default branch lacks.
fn possible_targets(repository: &Repository<'_>, tip: &str) -> Result<Vec<String>> {
    let mut targets = vec![repository.fetch_one("HEAD", true)?];
    let count = commits_between(repository, &targets[0], tip)?.len();
    let others = repository.git("for-each-ref --format=%(objectname) --no-contains", &[tip, "refs/all"])?;
    for other in others.words() {
        targets.extend((commits_between(repository, &other, tip)?.len() < count).then_some(other));
    }
    Ok(targets)
}

/// A commit that has all that came before the request, and none of its own. Nothing if `name` is no request.
pub(super) fn base_of(repository: &Repository<'_>, name: &str, tip: &str) -> Result<Option<String>> {
    let Some(number) = number_of(name) else { return Ok(None) };
    let merges = merges(repository, number, tip)?;
    let named = merges.iter().find(|(_, names_it)| *names_it).map(|(base, _)| base.clone());
    if let Some(base) = named.or_else(|| base_of_trial_merge(repository, name, tip)) {
        return Ok(Some(base));
    }
    let (merged_into, mut readings) =
        (Vec::from_iter(merges.into_iter().map(|merge| merge.0)), BTreeMap::new());
    for base in if merged_into.is_empty() { possible_targets(repository, tip)? } else { merged_into } {
        let commits = commits_between(repository, &base, tip)?;
        readings.extend((!commits.is_empty()).then_some(((commits.len(), commits), base)));
    }
    // If a branch has the last commit as one of its own, those before it may be the branch's too.
    let branches = || repository.git("rev-list --first-parent --glob=refs/all/heads", &[]);
    match Vec::from_iter(&readings)[..] {
        [((count, _), base)] if *count == 1 || !branches()?.contains(tip) => return Ok(Some(base.clone())),
        _ => {}
    }
    let range = |((count, _), base): ((usize, _), String)| {
        let start = repository.git("merge-base", &[&base, tip]).unwrap_or(base);
        format!("\n  {start:.12}..{tip:.12} has {count} commit(s)")
    };
    bail!(Source: "git cannot tell which commits belong to {name}{}",
        join(readings.into_iter().take(4).map(range), "");
        fix: "pick a range, such as `--pick {tip:.12}~2..{tip:.12}` if its page lists 2 commits")
}
