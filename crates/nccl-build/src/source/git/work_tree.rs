//! Cherry-picks one commit, and settles the conflicts that are only of layout or of a file's place.

use std::{fs, process::Command};

use super::repository::Repository;
use crate::source::tree::VERSION_FILE;
use crate::source::{filter, patch};
use crate::{files, model::endings::is_code, prelude::*, source::patch::layout, source::patch::layout::Fit};

pub(super) const PICK: &str = "cherry-pick --mainline=1 --keep-redundant-commits --allow-empty-message";

/// A file whose conflict needs a person.
#[derive(PartialEq)]
pub(super) struct Conflict {
    pub path: String,
    /// The id of the file as the commit found it.
    pub base: Option<String>,
    /// This source has no such file.
    pub is_absent: bool,
    /// The code that the commit changes, and that has no one place here.
    pub lacked: Vec<String>,
}

#[derive(PartialEq)]
pub(super) enum Picked {
    Clean,
    ByTokens,
    /// Git sees by itself that the source has the change, and has made an empty commit.
    Empty,
    AlreadyThere,
    Conflicts(Vec<Conflict>),
}

pub(super) struct WorkTree<'a> {
    pub repository: &'a Repository<'a>,
    pub folder: PathBuf,
}

/// The text with all hunks in it, or the old side of each that has no place.
fn merged(text: &str, hunks: &[[String; 2]]) -> Result<String, Vec<String>> {
    let (mut text, mut lacked) = (text.to_owned(), Vec::new());
    for [old, new] in hunks {
        match layout::apply(&text, old, new) {
            Fit::Applied(changed) => text = changed,
            Fit::AlreadyThere => {}
            Fit::Nowhere => lacked.push(old.clone()),
        }
    }
    if lacked.is_empty() { Ok(text) } else { Err(lacked) }
}

/// The hunks that change code, with enough context to make `changed` of `base` and nothing else.
pub(super) fn hunks_between(base: &str, changed: &str) -> Option<Vec<[String; 2]>> {
    [3, 8].into_iter().find_map(|context| {
        let diff = diffy::DiffOptions::new().set_context_len(context).create_patch(base, changed);
        let mut hunks: Vec<_> = diff.hunks().iter().map(|hunk| patch::sides(hunk.lines())).collect();
        hunks.retain(|[old, new]| !layout::is_same_code(old, new));
        merged(base, &hunks).is_ok_and(|text| layout::is_same_code(&text, changed)).then_some(hunks)
    })
}

impl WorkTree<'_> {
    /// The user's hooks, keys and merge settings have no say here.
    fn command(&self) -> Command {
        let (mut git, home) = (self.repository.command(), &self.repository.folder);
        git.env("HOME", home).env("XDG_CONFIG_HOME", home).env("GIT_CONFIG_NOSYSTEM", "1");
        git.env_remove("GIT_CONFIG_GLOBAL");
        git.env_remove("GIT_CONFIG_COUNT").env_remove("GIT_CONFIG_PARAMETERS");
        // With these, the same picks give the same commit, and so the same archive.
        for (name, value) in [("NAME", "nccl-src"), ("EMAIL", ""), ("DATE", "1000000000 +0000")] {
            git.env(format!("GIT_COMMITTER_{name}"), value).env(format!("GIT_AUTHOR_{name}"), value);
        }
        git.current_dir(&self.folder).args(["--work-tree=.", "--literal-pathspecs"]);
        git
    }

    pub fn git(&self, words: &'static str, values: &[&str]) -> Result<String> {
        Ok(self.repository.run(self.command(), words, values)?.to_text().trim().to_owned())
    }

    pub fn text_of(&self, object: &str) -> Option<String> {
        String::from_utf8(self.repository.run(self.command(), "cat-file blob", &[object]).ok()?).ok()
    }

    /// The one file in which the code of one of the commit's files lies here, with the hunks in it. One that has the
    /// same code in the commit's own tree is only a sibling.
    fn moved(&self, commit: &str, path: &str, hunks: &[[String; 2]]) -> Result<Option<(String, String)>> {
        let ours = self.git("ls-tree -r -z --name-only HEAD", &[])?;
        let is_likely = |name: &&str| Path::new(name).extension() == Path::new(path).extension();
        let with_hunks = |text: Option<String>| merged(&text?, hunks).ok();
        let on_disk = |name: &str| fs::read_to_string(self.folder.join(name)).ok();
        let changed = |name: &str| Some((name.to_owned(), with_hunks(on_disk(name))?));
        let is_sibling = |name: &str| with_hunks(self.text_of(&format!("{commit}^:{name}"))).is_some();
        let mut found =
            ours.split('\0').filter(is_likely).filter_map(changed).filter(|(name, _)| !is_sibling(name));
        Ok(found.next().filter(|_| found.next().is_none()))
    }

    /// `stages` are the ids of the file: before the commit, here, and after the commit.
    fn settle(&self, commit: &str, path: &str, stages: [Option<String>; 3]) -> Result<Option<Conflict>> {
        let [base, ours, theirs] = stages.each_ref().map(|id| self.text_of(id.as_ref()?));
        let sides = base.zip(theirs).filter(|_| is_code(path));
        let hunks = sides.and_then(|(old, new)| hunks_between(&old, &new));
        let (is_absent, [base, ..]) = (stages[1].is_none(), stages);
        let conflict = |lacked| Ok(Some(Conflict { path: path.into(), base, is_absent, lacked }));
        let changed = match (hunks, ours) {
            // None of these goes into the library, and a release keeps its number.
            _ if path == VERSION_FILE || filter::is_left_out(path) && !is_code(path) => None,
            (Some(hunks), _) if hunks.is_empty() => None,
            (Some(hunks), Some(ours)) => match merged(&ours, &hunks) {
                Ok(text) => Some((path.into(), text)),
                Err(lacked) => return conflict(lacked),
            },
            (Some(hunks), None) if is_absent => match self.moved(commit, path, &hunks)? {
                None => return conflict(hunks.into_iter().map(|[old, _]| old).collect()),
                moved => moved,
            },
            _ => return conflict(Vec::new()),
        };
        // If git has followed a folder that moved, it names a place at which no commit has the file.
        self.git("checkout HEAD --", &[path]).or_else(|_| self.git("rm --force --", &[path]))?;
        if let Some((name, text)) = changed {
            files::write_if_changed(&self.folder.join(&name), text)?;
            self.git("add --force --", &[&name])?;
        }
        Ok(None)
    }

    /// After git has stopped at `commit`. Returns the conflicts that are left, or nothing if there never was one.
    pub fn settle_all(&self, commit: &str) -> Result<Option<Vec<Conflict>>> {
        let (rows, mut unmerged) = (self.git("ls-files --unmerged -z", &[])?, BTreeMap::<_, [_; 3]>::new());
        for (fields, path) in rows.split('\0').filter_map(|row| row.split_once('\t')) {
            let stage = usize::from(fields.as_bytes()[fields.len() - 1] - b'1');
            unmerged.entry(path).or_default()[stage] = fields.split(' ').nth(1).map(str::to_owned);
        }
        let left = unmerged.into_iter().filter_map(|(path, ids)| self.settle(commit, path, ids).transpose());
        (!rows.is_empty()).then(|| left.collect()).transpose()
    }

    fn differs(&self, values: &[&str]) -> bool {
        self.git("diff --quiet", values).is_err()
    }

    /// A release's commit does, and so does one that squashes the work towards it.
    pub fn changes_version(&self, commit: &str) -> bool {
        self.differs(&[&format!("{commit}^"), commit, "--", VERSION_FILE])
    }

    fn is_in_history(&self, commit: &str) -> Result<bool> {
        let mark = format!("--grep=(cherry picked from commit {commit})");
        let is_ancestor = self.git("merge-base --is-ancestor", &[commit, "HEAD"]).is_ok();
        Ok(is_ancestor || !self.git("rev-list -1 --fixed-strings", &[&mark, "HEAD"])?.is_empty())
    }

    /// Unless it makes a commit, it leaves the tree as it was.
    pub fn pick(&self, commit: &str) -> Result<Picked> {
        let picked = match self.git(PICK, &[commit]) {
            Ok(_) if self.differs(&["HEAD^", "HEAD"]) => Picked::Clean,
            Ok(_) => return Ok(Picked::Empty),
            Err(error) => match (self.is_in_history(commit)?, self.settle_all(commit)?.ok_or(error)?) {
                (false, conflicts) if !conflicts.is_empty() => Picked::Conflicts(conflicts),
                (false, _) if self.differs(&["--cached", "HEAD"]) => Picked::ByTokens,
                _ => Picked::AlreadyThere,
            },
        };
        if picked == Picked::ByTokens {
            self.git("commit --allow-empty-message --reuse-message", &[commit])?;
        } else if picked != Picked::Clean {
            return self.git("reset --quiet --hard", &[]).map(|_| picked);
        }
        if self.changes_version("HEAD") {
            self.git("checkout HEAD^ --", &[VERSION_FILE])?;
            self.git("commit --amend --no-edit --allow-empty --allow-empty-message", &[])?;
        }
        Ok(picked)
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::{compile::vendored_source, source::tokens};

    /// The tokens of each directive, and of each run of code between two.
    fn meaning(text: &str) -> Vec<String> {
        let all = tokens::of(text.as_bytes());
        let line = |line: &[tokens::Token<'_>]| {
            let words = Vec::from_iter(line.iter().map(|token| token.text)).join(" ");
            if line[0].text == "#" { format!("\n{words}\n") } else { words + " " }
        };
        String::from_iter(tokens::lines(&all).map(line)).lines().map(str::to_owned).collect()
    }

    fn changed(text: &str, rng: &mut fastrand::Rng) -> String {
        let mut lines: Vec<_> = text.lines().map(str::to_owned).collect();
        for _ in 0..rng.usize(1..4) {
            let (at, other) = (rng.usize(..lines.len() - 1), lines[rng.usize(..lines.len())].clone());
            let added =
                ["site(1);", "site(); // why", "#if SITE", "site(\"a  b\"); \\", "/* opens", "", &other];
            match rng.u8(..5) {
                0 => _ = lines.remove(at),
                1 => lines.swap(at, at + 1),
                2 => lines[at] = lines[at].replacen(['0', '1', '+', ','], "7", 1),
                _ => lines.insert(at, rng.choice(added).unwrap().into()),
            }
        }
        lines.join("\n") + "\n"
    }

    #[test]
    fn a_change_across_a_reformat_gives_the_same_tokens_as_on_the_plain_tree_or_a_conflict() {
        let (source, folder, mut rng) =
            (vendored_source(), tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(42));
        let (mut applied, mut conflicts) = (0, 0);
        for name in ["src/channel.cc", "src/include/checks.h", "src/device/sendrecv.h", "src/misc/param.cc"] {
            let (plain, path) = (source.text(name).into_owned(), folder.path().join("a.cc"));
            fs::write(&path, &plain).unwrap();
            let mut format = Command::new(concat!(
                env!("CARGO_MANIFEST_DIR"),
                "/../../target/test-tools/clang-tools/bin/clang-format"
            ));
            format.arg("--style={BasedOnStyle: GNU, SortIncludes: Never, ColumnLimit: 60, BreakStringLiterals: false}");
            let formatted =
                String::from_utf8(format.arg(&path).output().expect("run ci/test").stdout).unwrap();
            assert!(formatted != plain && layout::is_same_code(&formatted, &plain), "{name}");
            for [base, ours] in [[&plain, &formatted], [&formatted, &plain]].into_iter().cycle().take(120) {
                let theirs = changed(base, &mut rng);
                match hunks_between(base, &theirs).and_then(|hunks| merged(ours, &hunks).ok()) {
                    Some(text) => {
                        assert!(meaning(&text) == meaning(&theirs), "{}", diffy::create_patch(base, &theirs));
                        applied += 1;
                    }
                    None => conflicts += 1,
                }
            }
        }
        assert!(applied > 300 && conflicts > 10, "{applied} {conflicts}");
    }
}
