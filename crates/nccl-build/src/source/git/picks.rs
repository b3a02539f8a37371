//! Has git cherry-pick commits, ranges and pull requests.

use std::fs;

use super::{pull_request, repository::Repository};
use crate::error::{Error, ErrorKind, Result};
use crate::{files, model::Pick};

/// With these, the same picks give the same commit, and so the same archive.
const FIXED_NAMES: [(&str, &str); 6] = [
    ("GIT_COMMITTER_NAME", "nccl-src"),
    ("GIT_COMMITTER_EMAIL", ""),
    ("GIT_COMMITTER_DATE", "1000000000 +0000"),
    ("GIT_AUTHOR_NAME", "nccl-src"),
    ("GIT_AUTHOR_EMAIL", ""),
    ("GIT_AUTHOR_DATE", "1000000000 +0000"),
];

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
    let id = repository.fetch_one(name, true)?;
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
    Ok(Pick { id: id.into(), subject })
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
    Ok(vec![Change { commits, start: Some(start.ok_or_else(tangled)?) }])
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

/// Returns the id of the last new commit, and what was picked.
pub(super) fn apply(repository: &Repository<'_>) -> Result<(String, Vec<Pick>)> {
    repository.fetch_all()?;
    let (start, mut changes) = (repository.fetch_one(&repository.revision.name, true)?, Vec::new());
    for name in &repository.revision.picks {
        changes.extend(changes_of(repository, name)?);
    }
    let files = repository.folder.join("files");
    files::create_dir(&files)?;
    // The user's hooks, keys and merge settings have no say here.
    let git = |arguments: &[&str]| {
        let mut git = repository.command();
        git.env("HOME", &repository.folder)
            .env("XDG_CONFIG_HOME", &repository.folder)
            .env("GIT_CONFIG_NOSYSTEM", "1");
        git.env_remove("GIT_CONFIG_GLOBAL")
            .env_remove("GIT_CONFIG_COUNT")
            .env_remove("GIT_CONFIG_PARAMETERS");
        let printed =
            repository.run(git.envs(FIXED_NAMES).current_dir(&files).arg("--work-tree=.").args(arguments))?;
        Ok::<_, Error>(String::from_utf8_lossy(&printed).trim().to_owned())
    };
    git(&["checkout", "--quiet", "--force", "--detach", &start])?;
    for Change { commits, start } in &changes {
        let Pick { id, subject } = commits.last().expect("a change has a commit");
        let whole = |start: &String| git(&["commit-tree", "-p", start, "-m", id, &format!("{id}^{{tree}}")]);
        let commit = start.as_ref().map_or(Ok(id.clone()), whole)?;
        let options = ["--mainline=1", "--keep-redundant-commits", "--allow-empty-message"];
        if let Err(error) = git(&[&["cherry-pick"], &options[..], &[&commit]].concat()) {
            let conflicts = git(&["diff", "--name-only", "--diff-filter=U"])?.replace('\n', "\n  ");
            let cause = format!("the pick {id:.12} ({subject}) has conflicts in:\n  {conflicts}");
            let fix = "pick the commits that it needs before it, or resolve it in a clone and name that in NCCL_SRC_GIT";
            return Err(if conflicts.is_empty() { error } else { refused(cause, fix) });
        }
    }
    Ok((repository.id_of("HEAD")?, changes.into_iter().flat_map(|change| change.commits).collect()))
}
