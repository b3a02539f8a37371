//! Has git cherry-pick commits and pull requests.

use super::repository::Repository;
use crate::{
    error::{Error, ErrorKind, Result},
    files,
    model::recipe::Pick,
};

/// With these, the same picks give the same commit, and so the same archive.
const COMMITTER: [(&str, &str); 3] = [
    ("GIT_COMMITTER_NAME", "nccl-src"),
    ("GIT_COMMITTER_EMAIL", ""),
    ("GIT_COMMITTER_DATE", "1000000000 +0000"),
];

fn is_pull_request(name: &str) -> bool {
    let name = name.trim_start_matches("refs/");
    name.ends_with("/head") && ["pull/", "merge-requests/"].iter().any(|start| name.starts_with(start))
}

/// A pull request's own commits, oldest first. They are those that the repository's branches lacked before it.
fn commits_of(repository: &Repository<'_>, name: &str, tip: &str) -> Result<Vec<String>> {
    let mut others =
        repository.git(&["for-each-ref", "--format=^%(objectname)", "--no-contains", tip, "refs/all"])?;
    let default = repository.fetch_one("HEAD", true)?;
    if repository.git(&["merge-base", "--is-ancestor", tip, &default]).is_ok() {
        let later = format!("{tip}..{default}");
        let merges = repository.git(&["rev-list", "--ancestry-path", "--merges", "--topo-order", &later])?;
        others += &format!("\n^{}", merges.lines().last().map_or(default, |merge| format!("{merge}^")));
    }
    let list = ["rev-list", "--reverse", "--topo-order", "--no-merges", tip]
        .into_iter()
        .chain(others.split_whitespace());
    let commits = repository.git(&list.collect::<Vec<_>>())?;
    if commits.is_empty() {
        let cause =
            format!("{name} is part of the repository's history, and git cannot tell where it starts");
        return Err(Error::new(cause, "pick each of its commits by its id").of_kind(ErrorKind::Source));
    }
    Ok(commits.lines().map(str::to_owned).collect())
}

/// Returns the id of the last new commit, and what was picked.
pub(super) fn apply(repository: &Repository<'_>) -> Result<(String, Vec<Pick>)> {
    repository.fetch_all()?;
    let (start, mut picks) = (repository.fetch_one(&repository.revision.name, true)?, Vec::new());
    for name in &repository.revision.picks {
        let tip = repository.fetch_one(name, true)?;
        for id in if is_pull_request(name) { commits_of(repository, name, &tip)? } else { vec![tip] } {
            let subject =
                repository.git(&["log", "--max-count=1", "--no-show-signature", "--format=%s", &id])?;
            picks.push(Pick { id, subject });
        }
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
        repository.run(git.envs(COMMITTER).current_dir(&files).arg("--work-tree=.").args(arguments))
    };
    git(&["checkout", "--quiet", "--force", "--detach", &start])?;
    for Pick { id, subject } in &picks {
        let options = ["--mainline=1", "--keep-redundant-commits", "--allow-empty-message"];
        if let Err(error) = git(&[&["cherry-pick"], &options[..], &[id]].concat()) {
            let conflicts = git(&["diff", "--name-only", "--diff-filter=U"])?;
            let conflicts = String::from_utf8_lossy(&conflicts).trim().replace('\n', "\n  ");
            let cause = format!("the pick {id:.12} ({subject}) has conflicts in:\n  {conflicts}");
            let fix =
                "pick the commits that it needs before it, or resolve it in a clone and give that to --git";
            return Err(if conflicts.is_empty() {
                error
            } else {
                Error::new(cause, fix).of_kind(ErrorKind::Source)
            });
        }
    }
    Ok((repository.id_of("HEAD")?, picks))
}
