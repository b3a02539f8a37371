//! Finds where a pull request starts. Its ref names only the last commit, so the rest must be shown, never guessed.

use std::collections::BTreeMap;

use super::repository::Repository;
use crate::error::{Error, ErrorKind, Result};

/// How GitHub and GitLab name their requests.
pub(super) const FOLDERS: [&str; 2] = ["pull", "merge-requests"];

/// The number in a name such as `refs/pull/7/head`.
pub(super) fn number_of(name: &str) -> Option<&str> {
    let (folder, number) = name.trim_start_matches("refs/").strip_suffix("/head")?.split_once('/')?;
    FOLDERS.contains(&folder).then_some(number)
}

struct Request<'a> {
    repository: &'a Repository<'a>,
    name: &'a str,
    number: &'a str,
    tip: &'a str,
}

impl Request<'_> {
    fn lines(&self, arguments: &[&str]) -> Result<Vec<String>> {
        Ok(self.repository.git(arguments)?.lines().map(str::to_owned).collect())
    }

    fn commits_after(&self, base: &str) -> Result<Vec<String>> {
        self.lines(&["rev-list", &format!("{base}..{}", self.tip)])
    }

    /// While a request is open, the server keeps a trial merge of it into its target.
    fn base_of_trial_merge(&self) -> Option<String> {
        let merge = self.repository.fetch_one(&self.name.replace("/head", "/merge"), true).ok()?;
        let parent = |number| self.repository.id_of(&format!("{merge}^{number}")).ok();
        parent(1).filter(|_| parent(2).as_deref() == Some(self.tip))
    }

    /// For each merge that took in the last commit: what it merged into, and whether it names the request.
    fn merges(&self) -> Result<Vec<(String, bool)>> {
        let not_before = format!("^{}", self.tip);
        let log =
            ["log", "--merges", "--no-show-signature", "--format=%P%n%B%x00", "--glob=refs/all", &not_before];
        let log = self.repository.git(&log)?;
        let merge = |entry: &str| {
            let (parents, message) = entry.trim_start().split_once('\n')?;
            let (first, others) = parents.split_once(' ')?;
            let mut numbers = message
                .split(['#', '!'])
                .skip(1)
                .flat_map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next());
            others.contains(self.tip).then(|| (first.to_owned(), numbers.any(|number| number == self.number)))
        };
        Ok(log.split('\0').filter_map(merge).collect())
    }

    /// Whether a branch has the last commit as one of its own. Those before it may then be the branch's too.
    fn is_in_line_of_a_branch(&self) -> Result<bool> {
        Ok(self
            .lines(&["rev-list", "--first-parent", "--glob=refs/all/heads"])?
            .iter()
            .any(|id| id == self.tip))
    }

    /// The default branch, and each branch or tag that holds some of the commits that the default branch lacks.
    fn possible_targets(&self) -> Result<Vec<String>> {
        let default = self.repository.fetch_one("HEAD", true)?;
        let count = self.commits_after(&default)?.len();
        let mut targets = vec![default];
        for other in
            self.lines(&["for-each-ref", "--format=%(objectname)", "--no-contains", self.tip, "refs/all"])?
        {
            targets.extend((self.commits_after(&other)?.len() < count).then_some(other));
        }
        Ok(targets)
    }

    fn base(&self) -> Result<String> {
        let merges = self.merges()?;
        let named = merges.iter().find(|(_, names_it)| *names_it).map(|(base, _)| base.clone());
        if let Some(base) = named.or_else(|| self.base_of_trial_merge()) {
            return Ok(base);
        }
        let bases = match merges.is_empty() {
            true => self.possible_targets()?,
            false => merges.into_iter().map(|(base, _)| base).collect(),
        };
        let mut readings = BTreeMap::new();
        for base in bases {
            let commits = self.commits_after(&base)?;
            readings.extend((!commits.is_empty()).then_some(((commits.len(), commits), base)));
        }
        match Vec::from_iter(&readings)[..] {
            [((count, _), base)] if *count == 1 || !self.is_in_line_of_a_branch()? => Ok(base.clone()),
            _ => Err(self.undecided(readings.into_iter().map(|((count, _), base)| (count, base)))),
        }
    }

    fn undecided(&self, readings: impl Iterator<Item = (usize, String)>) -> Error {
        let Self { name, tip, .. } = self;
        let range = |(count, base): (usize, String)| {
            let start = self.repository.git(&["merge-base", &base, tip]).unwrap_or(base);
            format!("\n  {start:.12}..{tip:.12} has {count} commit(s)")
        };
        let ranges: String = readings.take(4).map(range).collect();
        let fix =
            format!("pick a range, such as `--pick {tip:.12}~2..{tip:.12}` if its page lists 2 commits");
        Error::new(format!("git cannot tell which commits belong to {name}{ranges}"), fix)
            .of_kind(ErrorKind::Source)
    }
}

/// A commit that has all that came before the request, and none of its own.
pub(super) fn base_of(repository: &Repository<'_>, name: &str, number: &str, tip: &str) -> Result<String> {
    Request { repository, name, number, tip }.base()
}
