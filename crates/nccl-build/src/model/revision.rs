//! A git repository, and a name of a commit in it.

use std::fmt;

use super::location::Location;
use crate::error::{Error, Result};

#[derive(Clone)]
pub(crate) struct Revision {
    /// As git takes it. It may hold a password.
    pub url: String,
    pub name: String,
    /// What to cherry-pick on top of it.
    pub picks: Vec<String>,
    /// So many of the first come from the library that is replaced. One that the source has by now is dropped.
    pub carried: usize,
}

pub(crate) fn is_commit(name: &str) -> bool {
    name.len() == 40 && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// As git tells a path from `SCHEME://HOST/PATH` and `HOST:PATH`.
pub(crate) fn is_path(url: &str) -> bool {
    url.split('/').next().is_none_or(|first| !first.contains(':'))
}

/// The repository and the name in the address of a commit's, a comparison's or a pull request's page.
pub(crate) fn on_a_page(pick: &str) -> Option<(&str, String)> {
    let page = pick
        .split(['?', '#'])
        .next()
        .filter(|page| page.starts_with("https://") || page.starts_with("http://"))?;
    let kinds = ["/pull/", "/merge_requests/", "/commit/", "/compare/"];
    let (kind, (repository, rest)) = kinds.iter().find_map(|kind| Some((*kind, page.split_once(kind)?)))?;
    let rest = rest.trim_end_matches('/').trim_end_matches(".patch").trim_end_matches(".diff");
    let name = match (kind, rest.split_once('/').unwrap_or((rest, ""))) {
        ("/commit/" | "/compare/", _) => rest.replace("...", ".."),
        (_, (_, tab)) if tab.contains('/') => tab.rsplit('/').next()?.into(),
        (_, (number, _)) => format!("refs{}{number}/head", kind.replace('_', "-")),
    };
    Some((repository.trim_end_matches("/-"), name))
}

fn public(url: &str) -> String {
    if url.contains("://") { Location::Url(url.into()).to_string() } else { url.into() }
}

impl Revision {
    /// Refuses what git would take for an option, a command, or several names.
    pub fn new(url: String, name: String, picks: Vec<String>) -> Result<Self> {
        let is_helper =
            url.split('/').next().is_some_and(|first| first.contains("::") && !first.contains('['));
        if url.starts_with('-') || is_helper || url.contains(char::is_control) {
            let cause = "NCCL_SRC_GIT is not the URL or path of a repository";
            return Err(Error::new(cause, "give one such as https://github.com/NVIDIA/nccl"));
        }
        let is_one = |name: &str| {
            let is_special = |c: char| c.is_whitespace() || c.is_control() || ":*?[\\^~".contains(c);
            let is_several = name.contains(is_special) || name.contains("@{") || name.contains("..");
            !name.is_empty() && !name.starts_with(['-', '+', '.']) && !is_several
        };
        // Each end of a range may step back, as in `main~2..main`.
        let is_end = |end: &str| {
            let (name, steps) = end.split_at(end.find(['~', '^']).unwrap_or(end.len()));
            is_one(name) && steps.chars().all(|c| c.is_ascii_digit() || "~^".contains(c))
        };
        if !is_one(&name) {
            let cause = format!("NCCL_SRC_REV is `{}`, which does not name one commit", name.escape_debug());
            return Err(Error::new(cause, "give a tag, a branch, a commit, or refs/pull/N/head"));
        } else if let Some(pick) = picks
            .iter()
            .find(|pick| !on_a_page(pick).map_or(pick.to_string(), |page| page.1).splitn(2, "..").all(is_end))
        {
            let cause = format!(
                "NCCL_SRC_PICKS is `{}`, which does not name one commit or range",
                public(pick).escape_debug()
            );
            return Err(Error::new(
                cause,
                "give a commit, a range such as A..B, a pull request's number, or the URL of a commit or pull request",
            ));
        }
        Ok(Self { url, name, picks, carried: 0 })
    }

    /// Another commit of the repository, with no picks.
    pub fn at(&self, name: &str) -> Self {
        Self { url: self.url.clone(), name: name.into(), picks: Vec::new(), carried: 0 }
    }

    pub fn is_on_disk(&self) -> bool {
        is_path(&self.url) || self.url.starts_with("file://")
    }

    pub fn public_url(&self) -> String {
        match self.url.contains("://") {
            true => Location::Url(self.url.clone()).to_string(),
            false if is_path(&self.url) => self.url.clone(),
            false => self.url.rsplit('@').next().unwrap_or_default().to_owned(),
        }
    }

    /// git repeats parts of a URL in its messages.
    pub fn without_secrets(&self, printed: &str) -> String {
        let rest = self.url.split_once("://").map_or("", |(_, rest)| rest);
        let login = rest.rsplit_once('@').map_or("", |(login, _)| login);
        let password = login.split_once(':').map_or("", |(_, password)| password);
        let query = rest.split_once('?').map_or("", |(_, query)| query);
        let secrets = [login, password, query].into_iter().filter(|secret| !["", "git"].contains(secret));
        secrets.fold(printed.replace(&self.url, &self.public_url()), |printed, secret| {
            printed.replace(secret, "(hidden)")
        })
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let picks: String = self.picks.iter().map(|pick| format!(" + {}", public(pick))).collect();
        write!(f, "{}{picks} of {}", self.name, self.public_url())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_address_of_a_page_gives_its_repository_and_its_commits() {
        for (page, name) in [
            ("commit/abc123", "abc123"),
            ("commit/abc123.patch", "abc123"),
            ("-/commit/abc123?w=1#diff-9", "abc123"),
            ("pull/7", "refs/pull/7/head"),
            ("pull/7/files/", "refs/pull/7/head"),
            ("pull/7#issuecomment-1", "refs/pull/7/head"),
            ("pull/7/commits/abc123", "abc123"),
            ("-/merge_requests/7/diffs", "refs/merge-requests/7/head"),
            ("compare/v1...fix/x", "v1..fix/x"),
        ] {
            let page = format!("https://example.com/a/b/{page}");
            assert_eq!(super::on_a_page(&page), Some(("https://example.com/a/b", name.into())));
        }
        assert_eq!(super::on_a_page("refs/pull/7/head"), None);
    }
}
