//! Has git cherry-pick commits, ranges and pull requests.

use std::fs;

use super::work_tree::{Picked, WorkTree};
use super::{cause, pull_request, records, repository::Repository};
use crate::error::{Error, ErrorKind, Result};
use crate::model::revision::{is_commit, on_a_page};
use crate::{files, model::Pick};

/// What one `git cherry-pick` applies.
struct Change {
    /// The commits that it is made of, the oldest first.
    commits: Vec<Pick>,
    /// Set if they are applied as one: the change is then all that lies between this and the last of them.
    start: Option<String>,
}

fn refused(cause: String, fix: impl Into<String>) -> Error {
    Error::new(cause, fix).of_kind(ErrorKind::Source)
}

/// A name may end in steps back, as in `main~2`.
fn commit_named(repository: &Repository<'_>, name: &str) -> Result<String> {
    let (name, steps) = name.split_at(name.find(['~', '^']).unwrap_or(name.len()));
    // A commit's id means the same in any repository, so one that an earlier pick came from may give it.
    let others = records::repositories_of(&repository.context.settings, &repository.revision.name)
        .into_iter()
        .filter(|_| is_commit(name));
    let mut elsewhere =
        others.filter_map(|url| repository.at(repository.folder.clone(), url).fetch_one(name, true).ok());
    let id = repository.fetch_one(name, true).or_else(|error| elsewhere.next().ok_or(error))?;
    let is_missing =
        |_| refused(format!("{name}{steps} names no commit"), "correct the pick, or deepen a shallow clone");
    repository.id_of(&format!("{id}{steps}")).map_err(is_missing)
}

/// A number is a pull request's, or else the start of a commit's id.
fn spelled_out(repository: &Repository<'_>, name: &str) -> Result<String> {
    let number = name.trim_start_matches('#');
    if number.len() > 9 || !number.bytes().all(|byte| byte.is_ascii_digit()) {
        return Ok(name.into());
    }
    let mut requests = pull_request::FOLDERS.iter().map(|folder| format!("refs/{folder}/{number}/head"));
    let request = requests.find(|request| repository.fetch_one(request, true).is_ok());
    let commit = (name == number).then(|| repository.fetch_one(name, true).ok()).flatten();
    match (request, commit) {
        (Some(request), Some(commit)) => Err(refused(
            format!("the pick {name} is both a pull request and the commit {commit:.12}"),
            format!("pick {request} or {commit:.12}"),
        )),
        (Some(found), None) | (None, Some(found)) => Ok(found),
        (None, None) => {
            Err(refused(format!("the pick {name} is no pull request and no commit"), "correct it"))
        }
    }
}

fn described(repository: &Repository<'_>, id: &str) -> Result<Pick> {
    // Git would take all of such a commit's files for new.
    if fs::read_to_string(repository.folder.join("shallow")).is_ok_and(|last_ones| last_ones.contains(id)) {
        let cause = format!("the repository is a shallow clone, which lacks the commit before {id:.12}");
        return Err(refused(cause, "run `git fetch --unshallow` in it"));
    }
    let subject = repository.git(&["log", "--max-count=1", "--no-show-signature", "--format=%s", id])?;
    Ok(Pick { id: id.into(), subject, ..Pick::default() })
}

fn changes_between(repository: &Repository<'_>, name: &str, base: &str, tip: &str) -> Result<Vec<Change>> {
    let range = format!("{base}..{tip}");
    let ids = repository.git(&["rev-list", "--reverse", "--topo-order", &range])?;
    let commits = ids.lines().map(|id| described(repository, id)).collect::<Result<Vec<_>>>()?;
    if commits.is_empty() {
        return Err(refused(format!("the pick {name} has no commit"), "put the older end of a range first"));
    } else if repository.git(&["rev-list", "--merges", &range])?.is_empty() {
        return Ok(commits.into_iter().map(|commit| Change { commits: vec![commit], start: None }).collect());
    }
    // A merge can hold changes of its own, and others that it only brings in from the base.
    let start = repository.git(&["merge-base", "--all", base, tip]).ok().filter(|ids| !ids.contains('\n'));
    let tangled = || {
        refused(
            format!("the pick {name} has merges, and no one commit that it starts from"),
            "pick a narrower range",
        )
    };
    let start = start.ok_or_else(tangled)?;
    let commits =
        commits.into_iter().map(|commit| Pick { range: Some(format!("{start}..{tip}")), ..commit }).collect();
    Ok(vec![Change { commits, start: Some(start) }])
}

fn changes_of(repository: &Repository<'_>, name: &str) -> Result<Vec<Change>> {
    if let Some((base, tip)) = name.split_once("..") {
        return changes_between(
            repository,
            name,
            &commit_named(repository, base)?,
            &commit_named(repository, tip)?,
        );
    }
    let name = &spelled_out(repository, name)?;
    let tip = commit_named(repository, name)?;
    match pull_request::number_of(name) {
        Some(number) => {
            changes_between(repository, name, &pull_request::base_of(repository, name, number, &tip)?, &tip)
        }
        None => Ok(vec![Change { commits: vec![described(repository, &tip)?], start: None }]),
    }
}

/// A page's address names its own repository, in which a pull request's number means another than in ours.
fn changes_on_page(repository: &Repository<'_>, url: &str, name: &str) -> Result<Vec<Change>> {
    let is_ours = repository.revision.url.trim_end_matches('/').trim_end_matches(".git") == url;
    if is_ours || is_commit(name) && repository.id_of(name).is_ok() {
        return changes_of(repository, name);
    }
    let other = repository.at(repository.folder.clone(), url.into());
    let changes = other.fetch_all().and_then(|()| changes_of(&other, name))?;
    repository.fetch_all().map(|()| changes)
}

pub(super) struct Applied {
    /// Of the last new commit.
    pub id: String,
    pub picks: Vec<Pick>,
    /// Why it stopped, and the commits from that one on.
    pub conflict: Option<Error>,
    pub left: Vec<String>,
}

pub(super) fn apply(repository: &Repository<'_>) -> Result<Applied> {
    let (revision, events) = (&repository.revision, &repository.context.events);
    repository.fetch_all()?;
    let work = WorkTree { repository, folder: repository.folder.join("files") };
    files::create_dir(&work.folder)?;
    work.git(&["checkout", "--quiet", "--force", "--detach", &repository.fetch_one(&revision.name, true)?])?;
    let mut waiting = Vec::new();
    for (place, name) in revision.picks.iter().enumerate() {
        let changes = on_a_page(name).map_or_else(
            || changes_of(repository, name),
            |(url, name)| changes_on_page(repository, url, &name),
        )?;
        for Change { commits, start } in changes {
            let id = &commits.last().expect("a change has a commit").id;
            let whole =
                |start: String| work.git(&["commit-tree", "-p", &start, "-m", id, &format!("{id}^{{tree}}")]);
            waiting.push((start.map_or(Ok(id.clone()), whole)?, commits, place < revision.carried));
        }
    }
    let (mut picks, mut conflict, mut left) = (Vec::<Pick>::new(), None, Vec::new());
    for (commit, commits, is_carried) in waiting {
        let last @ Pick { id, subject, .. } = commits.last().expect("a change has a commit");
        let there = format!("the pick {id:.12} ({subject}) is already in this source");
        // The user may name again what the replaced library has.
        let is_repeated = revision.carried > 0 && picks.iter().any(|pick| pick.id == *id);
        let by_tokens = match (conflict.is_none() && !is_repeated).then(|| work.pick(&commit)).transpose()? {
            None => {
                left.extend((!is_repeated).then_some(commit));
                continue;
            }
            Some(Picked::AlreadyThere { is_committed }) if is_carried => {
                work.git(&["reset", "--quiet", "--hard", if is_committed { "HEAD^" } else { "HEAD" }])?;
                events.phase("Dropped", format!("the pick {id:.12} ({subject}), which this source has"));
                continue;
            }
            Some(Picked::AlreadyThere { is_committed: false }) => return Err(refused(there, "leave it out")),
            Some(Picked::AlreadyThere { is_committed: true }) => {
                events.warn(there);
                false
            }
            Some(Picked::Conflicts(conflicts)) => {
                conflict = Some(cause::of(&work, &commit, last, &conflicts)?);
                left.push(commit);
                continue;
            }
            Some(picked) => matches!(picked, Picked::ByTokens),
        };
        picks.extend(commits.into_iter().map(|pick| Pick { by_tokens, ..pick }));
    }
    Ok(Applied { id: repository.id_of("HEAD")?, picks, conflict, left })
}
