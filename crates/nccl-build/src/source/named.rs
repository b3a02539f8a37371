//! What a tree's files name beyond its plain source: files with a leading dot, and files outside it.

use std::rc::Rc;

use crate::{model::endings::is_build_file, prelude::*};

/// A tree's, by name.
type Files = BTreeMap<String, Rc<[u8]>>;

/// The words that could be paths. A variable of make or CMake reads as `*`.
fn paths_in(text: &str) -> Vec<String> {
    let without_variable = |after_sign: &str| {
        let name = after_sign.strip_prefix(['(', '{']).and_then(|rest| rest.split_once([')', '}']));
        match name.filter(|(name, _)| name.chars().all(|c| c.is_alphanumeric() || c == '_')) {
            Some((_, rest)) => format!("*{rest}"),
            None => format!(" {after_sign}"),
        }
    };
    let text: String = text.split('$').map(without_variable).collect();
    text.split(|c: char| !c.is_alphanumeric() && !"_-+.@/*".contains(c)).map(str::to_owned).collect()
}

/// The names with a leading dot that some texts give, whole or as a pattern.
#[derive(Default)]
pub(super) struct DotNames(BTreeSet<String>);

impl DotNames {
    pub fn read(&mut self, text: &str) {
        // `.*` alone is a regular expression, and would take in every editor's files.
        let is_name = |part: &&str| part.starts_with('.') && part.matches(char::is_alphanumeric).count() > 1;
        for path in paths_in(text) {
            self.0.extend(path.trim_start_matches("-I").split('/').filter(is_name).map(str::to_owned));
        }
    }

    pub fn read_file(&mut self, name: &str, bytes: &[u8]) {
        let is_whole = is_build_file(name) || format!("/{name}").contains("/.");
        let counts = |line: &&str| if is_whole { !line.starts_with("# ") } else { line.contains("include") };
        bytes.to_text().lines().filter(counts).for_each(|line| self.read(line));
    }

    /// Git's own files are never source: a build must not depend on the state of a checkout.
    pub fn has(&self, name: &str) -> bool {
        let matches = |pattern: &String| match pattern.contains('*') {
            true => name.starts_with(pattern.up_to('*')) && name.ends_with(pattern.after_last('*')),
            false => pattern == name,
        };
        !name.starts_with(".git") && self.0.iter().any(matches)
    }
}

fn paths_in_build_files(files: &Files, counts: impl Fn(&str) -> bool) -> Vec<String> {
    let names = files.keys().filter(|name| is_build_file(name) && counts(name));
    names.flat_map(|name| paths_in(&String::from_utf8_lossy(&files[name]))).collect()
}

/// The paths that the build files which `counts` reach by going up from the top of the source.
pub(super) fn outside(files: &Files, counts: impl Fn(&str) -> bool) -> BTreeSet<String> {
    let is_inside = |name: &str| files.keys().any(|path| path.split('/').any(|part| part == name));
    let leaves =
        |rest: &&str| !["", ".", "..", "build"].contains(&rest.up_to('/')) && !is_inside(rest.up_to('/'));
    let paths = paths_in_build_files(files, counts);
    let above = paths.iter().filter_map(|path| Some(path.rsplit_once("../")?.1));
    above.filter(leaves).map(str::to_owned).collect()
}

/// The files that the build files which `counts` name by absolute paths.
pub(super) fn absolute(files: &Files, counts: impl Fn(&str) -> bool) -> BTreeSet<PathBuf> {
    let is_the_users = |path: &Path| "/usr /bin /lib /proc /sys".split(' ').all(|top| !path.starts_with(top));
    let paths = paths_in_build_files(files, counts).into_iter().map(PathBuf::from);
    paths.filter(|path| path.is_absolute() && is_the_users(path) && path.is_file()).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_dot_file_is_named_whole_or_by_a_pattern() {
        let mut names = super::DotNames::default();
        names.read_file("a.mk", b"-include $(TOP)/.site.mk .config.$(HOST) $(wildcard .*.cfg) .gitignore\nX = -I.own | sed s/.*//");
        names.read_file("a.cc", b"#include \".local.h\"\nint y = f().env;");
        for name in [".site.mk", ".config.big", ".a.cfg", ".own", ".local.h"] {
            assert!(names.has(name), "{name}");
        }
        assert!([".env", ".gitignore", ".a.cc.swp", ".site"].iter().all(|name| !names.has(name)));
    }
}
