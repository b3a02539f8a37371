//! Has git cherry-pick commits, ranges and pull requests.

use std::fs;

use super::work_tree::{Picked, WorkTree};
use super::{cause, pull_request, records, repository::Repository};
use crate::model::revision::{is_commit, on_a_page};
use crate::model::{Pick, revision};
use crate::{files, prelude::*};

/// What one `git cherry-pick` applies: a commit, and those that it is made of, the oldest first.
type Change = (String, Vec<Pick>);
/// The commit before a range, and its last.
type Ends = [String; 2];

impl Repository<'_> {
    fn commit_named(&self, name: &str) -> Result<String> {
        let (name, steps) = revision::split_steps(name);
        // A commit's id means the same in any repository, so one that an earlier pick came from may give it.
        let others = records::repositories_of(&self.context.settings, &self.revision.name);
        let others = others.iter().filter(|_| is_commit(name)).map(|url| self.at(&self.folder, url));
        let mut elsewhere = others.filter_map(|other| other.fetch_one(name, true).ok());
        let id = self.fetch_one(name, true).or_else(|error| elsewhere.next().ok_or(error))?;
        let Ok(id) = self.id_of(&format!("{id}{steps}")) else {
            bail!(Source: "{name}{steps} names no commit";
                fix: "correct the pick, or deepen a shallow clone");
        };
        Ok(id)
    }

    /// A number is a pull request's, or else the start of a commit's id.
    fn spelled_out(&self, name: &str) -> Result<String> {
        let number = name.trim_start_matches('#');
        if number.len() > 9 || !number.bytes().all(|byte| byte.is_ascii_digit()) {
            return Ok(name.into());
        }
        let mut requests = pull_request::FOLDERS.iter().map(|folder| format!("refs/{folder}/{number}/head"));
        let request = requests.find(|request| self.fetch_one(request, true).is_ok());
        match (request, (name == number).then(|| self.fetch_one(name, true).ok()).flatten()) {
            (Some(request), Some(commit)) => {
                bail!(Source: "the pick {name} is both a pull request and the commit {commit:.12}";
                    fix: "pick {request} or {commit:.12}")
            }
            (Some(found), None) | (None, Some(found)) => Ok(found),
            (None, None) => {
                bail!(Source: "the pick {name} is no pull request and no commit"; fix: "correct it")
            }
        }
    }

    fn described(&self, id: &str) -> Result<Pick> {
        // Git would take all of such a commit's files for new.
        bail_if!(fs::read_to_string(self.folder.join("shallow")).is_ok_and(|ids| ids.contains(id)),
            Source: "the repository is a shallow clone, which lacks the commit before {id:.12}";
            fix: "run `git fetch --unshallow` in it");
        let subject = self.git("log -1 --no-show-signature --format=%s", &[id])?;
        Ok(Pick { id: id.into(), subject, ..Pick::default() })
    }
}

fn changes_in(work: &WorkTree<'_>, from: &Repository<'_>, name: &str, ends: Ends) -> Result<Vec<Change>> {
    let [base, tip] = &ends;
    let range = format!("{base}..{tip}");
    let ids = from.git("rev-list --reverse --topo-order", &[&range])?;
    let mut commits = ids.lines().map(|id| from.described(id)).collect::<Result<Vec<_>>>()?;
    bail_if!(ids.is_empty(), Source: "the pick {name} has no commit";
        fix: "put the older end of a range first");
    if from.git("rev-list --merges", &[&range])?.is_empty() {
        return Ok(commits.into_iter().map(|commit| (commit.id.clone(), vec![commit])).collect());
    }
    // A merge can hold changes of its own, and others that it only brings in from the base. So all are one change.
    let start = from.git("merge-base --all", &[base, tip]).unwrap_or_default();
    bail_if!(start.lines().count() != 1,
        Source: "the pick {name} has merges, and no one commit that it starts from";
        fix: "pick a narrower range");
    commits.iter_mut().for_each(|commit| commit.range = Some(format!("{start}..{tip}")));
    Ok(vec![(work.git("commit-tree -p", &[&start, "-m", tip, &format!("{tip}^{{tree}}")])?, commits)])
}

fn changes_of(work: &WorkTree<'_>, from: &Repository<'_>, name: &str) -> Result<Vec<Change>> {
    if let Some((url, name)) = on_a_page(name) {
        let is_ours = from.revision.url.trim_end_matches('/').trim_end_matches(".git") == url;
        if is_ours || is_commit(&name) && from.id_of(&name).is_ok() {
            return changes_of(work, from, &name);
        }
        // A page's address names its own repository, in which a pull request's number means another than in ours.
        let other = from.at(&from.folder, url);
        let changes = other.fetch_all().and_then(|()| changes_of(work, &other, &name))?;
        return from.fetch_all().map(|()| changes);
    } else if let Some((base, tip)) = name.split_once("..") {
        return changes_in(work, from, name, [from.commit_named(base)?, from.commit_named(tip)?]);
    }
    let name = &from.spelled_out(name)?;
    let tip = from.commit_named(name)?;
    match pull_request::base_of(from, name, &tip)? {
        Some(base) => changes_in(work, from, name, [base, tip]),
        None => Ok(vec![(tip.clone(), vec![from.described(&tip)?])]),
    }
}

#[derive(Default)]
pub(super) struct Applied {
    /// Of the last new commit.
    pub id: String,
    pub picks: Vec<Pick>,
    /// Why it stopped, and the commits from that one on.
    pub conflict: Option<Error>,
    pub left: Vec<String>,
}

pub(super) fn apply(repository @ Repository { context, revision, .. }: &Repository<'_>) -> Result<Applied> {
    repository.fetch_all()?;
    let work = &WorkTree { repository, folder: repository.folder.join("files") };
    files::create_dir(&work.folder)?;
    work.git("checkout --quiet --force --detach", &[&repository.fetch_one(&revision.name, true)?])?;
    let (mut waiting, mut done) = (Vec::new(), Applied::default());
    for (place, name) in revision.picks.iter().enumerate() {
        let changes = changes_of(work, repository, name)?;
        waiting.extend(changes.into_iter().map(|change| (change, place < revision.carried)));
    }
    for ((commit, commits), is_carried) in waiting {
        let last @ Pick { id, subject, .. } = commits.last().expect("a change has a commit");
        let named = format!("the pick {id:.12} ({subject})");
        // The user may name again what the replaced library has.
        if revision.carried > 0 && done.picks.iter().any(|pick| pick.id == *id) {
            continue;
        }
        match done.conflict.is_none().then(|| work.pick(&commit)).transpose()? {
            None => done.left.push(commit),
            Some(Picked::Conflicts(conflicts)) => {
                done.conflict = Some(cause::of(work, &commit, last, &conflicts)?);
                done.left.push(commit);
            }
            Some(picked @ (Picked::Empty | Picked::AlreadyThere)) if is_carried => {
                work.git("reset --quiet --hard", &[if picked == Picked::Empty { "HEAD^" } else { "HEAD" }])?;
                context.phase("Dropped", format!("{named}, which this source has"));
            }
            Some(Picked::AlreadyThere) => {
                bail!(Source: "{named} is already in this source"; fix: "leave it out")
            }
            Some(picked) => {
                (picked == Picked::Empty).then(|| context.warn(format!("{named} is already in this source")));
                let by_tokens = picked == Picked::ByTokens;
                done.picks.extend(commits.into_iter().map(|commit| Pick { by_tokens, ..commit }));
            }
        }
    }
    Ok(Applied { id: repository.id_of("HEAD")?, ..done })
}
