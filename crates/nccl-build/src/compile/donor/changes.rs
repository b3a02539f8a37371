//! Tells whether anything that goes into a compile differs between two trees.
//!
//! It follows every `#include` under any condition, to every file that it could name. So it may see a change
//! that the preprocessor would skip, and misses none.

use crate::compile::graph::{Graph, Step, from_root};
use crate::source::{includes, tokens};
use crate::{files, model::endings::is_source, prelude::*};

const SUFFIX: &str = "NCCL_SUFFIX";
/// A space next to one of these parts no tokens.
const APART: &str = "(){}[],;";

/// A file's tokens, each with what parts it from the one before, as far as that can change its meaning.
fn code(bytes: &[u8]) -> Vec<(String, &[u8])> {
    // A comment that ends in a backslash takes the next line with it.
    let goes_on = |line: &str| line.contains("//") && line.trim_end().ends_with_any(&["\\", "??/"]);
    let (all, mut code, mut in_directive) = (tokens::of(bytes), Vec::new(), false);
    for (place, token) in all.iter().enumerate() {
        let before = place.checked_sub(1).map(|place| all[place]);
        let gap = String::from_utf8_lossy(&bytes[before.map_or(0, |token| token.end)..token.start]);
        let ends_directive = token.starts_line && in_directive;
        in_directive = if token.starts_line { token.text == "#" } else { in_directive };
        let touches = |last: &str| in_directive || !APART.contains(last) && !APART.contains(token.text);
        let parting = match before.is_some_and(|last| touches(last.text)) {
            _ if gap.lines().any(goes_on) => &gap,
            _ if ends_directive || token.starts_line && in_directive => "\n",
            true if !gap.replace("\\\n", "").is_empty() => " ",
            _ => "",
        };
        code.push((parting.to_owned(), &bytes[token.start..token.end]));
    }
    code
}

/// A fork may give its version any suffix. That is no change to code which never uses it.
fn without_suffix(bytes: &[u8]) -> Vec<u8> {
    let is_definition = |line: &[u8]| line.starts_with(b"#define NCCL_SUFFIX \"") && line.ends_with(b"\"\n");
    Vec::from_iter(bytes.split_inclusive(|byte| *byte == b'\n').filter(|line| !is_definition(line))).concat()
}

pub(super) struct Changes<'a> {
    ours: &'a Graph,
    base: &'a Graph,
    /// For each file that was looked at: what it includes in either tree, and how it has changed.
    seen: BTreeMap<String, (Vec<Option<String>>, Option<String>)>,
}

pub(super) fn shown(path: &str) -> String {
    match path.strip_prefix("source/") {
        Some(name) => name.into(),
        // The build files copy some headers, and generate others.
        None => format!("the build's {}", path.after_last('/')),
    }
}

impl<'a> Changes<'a> {
    pub fn new(ours: &'a Graph, base: &'a Graph) -> Self {
        Self { ours, base, seen: BTreeMap::new() }
    }

    /// Returns whether either tree has it.
    fn look_at(&mut self, path: &str) -> OrWhy<bool> {
        if self.seen.contains_key(path) {
            return Ok(true);
        }
        let is_same = |ours, base| ours == base || code(&without_suffix(ours)) == code(&without_suffix(base));
        let both = [self.ours, self.base].map(|graph| graph.files.0.get(path).map(|bytes| &**bytes));
        let change = match both {
            [None, None] => return Ok(false),
            [Some(ours), Some(base)] => (!is_same(ours, base)).then_some("has changed"),
            [Some(_), None] => Some("is new"),
            [None, Some(_)] => Some("is gone"),
        };
        let texts = || both.iter().flatten().take(1 + usize::from(change.is_some()));
        let uses_suffix =
            |text: &[u8]| tokens::of(&without_suffix(text)).iter().any(|token| token.text == SUFFIX);
        let may_differ = texts().any(|text| files::contains(text, SUFFIX) && uses_suffix(text));
        decline_if!(may_differ, "{} uses {SUFFIX}, which may differ", shown(path));
        let names = texts().flat_map(|text| includes::named_in(text)).collect();
        self.seen.insert(path.into(), (names, change.map(|change| format!("{} {change}", shown(path)))));
        Ok(true)
    }

    /// The first change to one of these files, whatever they include.
    pub fn first_change(&mut self, paths: &BTreeSet<String>) -> OrWhy<Option<String>> {
        paths.iter().try_for_each(|path| self.look_at(path).map(drop))?;
        Ok(paths.iter().find_map(|path| self.seen.get(path)?.1.clone()))
    }

    pub fn same_flags(ours: &Step, base: &Step) -> OrWhy {
        let only_in = |one: &Step, other: &Step, what| {
            let found = one.flags().find(|flag| other.flags().all(|others| others != *flag));
            found.map(|flag| format!("the flag {flag} is {what}"))
        };
        let is_same = ours.flags().eq(base.flags())
            && (&ours.tool, &ours.folder, &ours.variables) == (&base.tool, &base.folder, &base.variables);
        let why = || only_in(ours, base, "new").or(only_in(base, ours, "gone"));
        if is_same { Ok(()) } else { Err(why().unwrap_or("its command has changed".into())) }
    }

    /// The files that the compiles of `sources` may read, or a difference that no compiler can rule out.
    pub fn read_by(&mut self, sources: &[&str]) -> OrWhy<BTreeSet<String>> {
        let (mut waiting, mut folders, mut read) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
        for source in sources {
            let steps = self.ours.compiling(source).zip(self.base.compiling(source));
            let (step, base) = steps.ok_or(format!("only one of the two compiles {}", shown(source)))?;
            Self::same_flags(step, base)?;
            // Such as the file of an `-include`.
            let parts = step.flags().flat_map(|flag| flag.split([',', '=', ' ']));
            let named = parts.map(|part| part.trim_start_matches("-include"));
            let searched = step.include_folders().into_iter().chain(["."]);
            folders.extend(searched.filter_map(|folder| from_root(folder, &step.folder)));
            let places = named.flat_map(|name| folders.iter().filter_map(|folder| from_root(name, folder)));
            waiting.extend(places.chain([source.to_string()]));
        }
        let any_header =
            self.ours.files.0.keys().chain(self.base.files.0.keys()).filter(|name| !is_source(name));
        while let Some(path) = waiting.pop() {
            if read.contains(&path) || !self.look_at(&path)? {
                continue;
            }
            let own_folder = path.rsplit_once('/').unwrap_or_default().0;
            let places = folders.iter().map(String::as_str).chain([own_folder]);
            for name in &self.seen[&path].0 {
                match name {
                    Some(name) if name.starts_with('/') => Err(format!("{name} is outside the source"))?,
                    Some(name) => waiting.extend(places.clone().filter_map(|folder| from_root(name, folder))),
                    None => waiting.extend(any_header.clone().cloned()),
                }
            }
            read.insert(path.clone());
        }
        Ok(read)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_and_layout_change_nothing_and_all_else_does() {
        let same = |one: &str, other: &str| code(one.as_bytes()) == code(other.as_bytes());
        assert!(same(
            "#define A 1\nf(a + b);\n",
            "// x\n#define A 1 // y\n\n/* z */ f(a /* \n */ +\n b/* w */) ;"
        ));
        for (one, other) in [
            ("#define F(x) x\n", "#define F (x) x\n"),
            ("#define A 1\nint a;", "#define A 1 int a;"),
            ("a + +b", "a ++b"),
            ("unsigned\n int a;", "unsigned\\\nint a;"),
            ("// x\nint a;", "// x \\\nint a;"),
            ("f(\"a // b\")", "f(\"a // c\")"),
        ] {
            assert!(!same(one, other), "{other}");
        }
        let names = includes::named_in(
            b"#if 0\n# include <a/b.h>\n#endif\n#include NAME\n#if __has_include(\"c\")\n",
        );
        assert_eq!(names, [Some("a/b.h".into()), None, Some("c".into())]);
    }
}
