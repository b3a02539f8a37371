//! A git repository, and a name of a commit in it.

use super::location::Location;
use crate::prelude::*;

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
    name.len() == 40 && name.is_hex()
}

/// As git tells a path from `SCHEME://HOST/PATH` and `HOST:PATH`.
pub(crate) fn is_path(url: &str) -> bool {
    !url.up_to('/').contains(':')
}

/// A name may end in steps back, as in `main~2`.
pub(crate) fn split_steps(name: &str) -> (&str, &str) {
    name.split_at(name.up_to('~').up_to('^').len())
}

/// The repository and the name in the address of a commit's, a comparison's or a pull request's page.
pub(crate) fn on_a_page(pick: &str) -> Option<(&str, String)> {
    let page = pick.starts_with_any(&["https://", "http://"]).then(|| pick.up_to('?').up_to('#'))?;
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

/// Without what may be a secret.
pub(crate) fn public(url: &str) -> String {
    match url.contains("://") {
        true => Location::Url(url.into()).to_string(),
        false if is_path(url) => url.into(),
        false => url.after_last('@').into(),
    }
}

impl Revision {
    /// Refuses what git would take for an option, a command, or several names.
    pub fn new(url: String, name: String, picks: Vec<String>) -> Result<Self> {
        let is_helper = url.up_to('/').contains("::") && !url.up_to('/').contains('[');
        bail_if!(url.starts_with('-') || is_helper || url.contains(char::is_control),
            "NCCL_SRC_GIT is not the URL or path of a repository";
            fix: "give one such as https://github.com/NVIDIA/nccl");
        let is_one = |name: &str| {
            let is_special = |c: char| c.is_whitespace() || c.is_control() || ":*?[\\^~".contains(c);
            let is_several = name.contains(is_special) || name.contains_any(&["@{", ".."]);
            !name.is_empty() && !name.starts_with(['-', '+', '.']) && !is_several
        };
        bail_if!(!is_one(&name), "NCCL_SRC_REV is `{}`, which does not name one commit", name.escape_debug();
            fix: "give a tag, a branch, a commit, or refs/pull/N/head");
        let is_end =
            |(name, steps): (&str, &str)| is_one(name) && steps.chars().all(|c| "~^0123456789".contains(c));
        for pick in &picks {
            let name = on_a_page(pick).map_or(pick.clone(), |(_, name)| name);
            bail_if!(!name.splitn(2, "..").map(split_steps).all(is_end),
                "NCCL_SRC_PICKS is `{}`, which does not name one commit or range",
                public(pick).escape_debug();
                fix: "give a commit, a range such as A..B, a pull request's number, or the URL of a commit \
                 or pull request");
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

    /// git repeats parts of a URL in its messages.
    pub fn without_secrets(&self, printed: &str) -> String {
        let rest = self.url.split_once("://").map_or("", |(_, rest)| rest);
        let login = rest.rsplit_once('@').map_or("", |(login, _)| login);
        let password = login.split_once(':').map_or("", |(_, password)| password);
        let query = rest.split_once('?').map_or("", |(_, query)| query);
        let secrets = [login, password, query].into_iter().filter(|secret| !["", "git"].contains(secret));
        secrets.fold(printed.replace(&self.url, &public(&self.url)), |text, secret| {
            text.replace(secret, "(hidden)")
        })
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let picks: String = self.picks.iter().map(|pick| format!(" + {}", public(pick))).collect();
        write!(f, "{}{picks} of {}", self.name, public(&self.url))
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
