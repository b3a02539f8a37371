//! Our fixes to NCCL. Each is a patch in `patches/`, and finds its places by tokens, in any release or fork.
//!
//! Above its hunks, a patch may have these lines:
//!
//! - `Sign: TOKENS`. A source that lacks them lacks the fault too.
//! - `Needed for: WORD`. With this toolchain or option, a source that has the fault does not compile.

use std::{cmp::Reverse, ops::Range, path::Path};

use super::{
    patch::Patch,
    tokens::{self, Token},
    tree::Tree,
};
use crate::{files, model::release};

const UNROLL: &str = "#pragma unroll";
/// How far from a hunk's place, in tokens, a fork's own lines may have pushed a line of its context.
const NEAR: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Outcome {
    Applied,
    /// The source has the fix already.
    Present,
    /// The source lacks the fault.
    NoFault,
    NotFound,
}

pub(crate) struct Fix {
    pub name: &'static str,
    text: &'static str,
}

/// The four parts of a hunk.
#[derive(Clone)]
struct Edit {
    before: String,
    removed: String,
    inserted: String,
    after: String,
}

impl Edit {
    fn parse(hunk: &str) -> Self {
        let lines: Vec<_> = hunk.split_inclusive('\n').skip(1).collect();
        let is_change = |line: &&str| line.starts_with(['+', '-']);
        let first = lines.iter().position(is_change).unwrap_or(0);
        let last = lines.iter().rposition(is_change).unwrap_or(0);
        let side = |lines: &[&str], other: char| {
            lines.iter().filter(|line| !line.starts_with(other)).map(|line| &line[1..]).collect()
        };
        Self {
            before: side(&lines[..first], '+'),
            removed: side(&lines[first..=last], '+'),
            inserted: side(&lines[first..=last], '-'),
            after: side(&lines[last + 1..], '+'),
        }
    }

    /// The bytes to replace. A whole line next to them must match, or one on each side if `is_strict`.
    fn place(&self, file: &[Token<'_>], is_strict: bool) -> Option<Range<usize>> {
        let [before, removed, after] =
            [&self.before, &self.removed, &self.after].map(|text| tokens::of(text.as_bytes()));
        let line_before = tokens::lines(&before).last().map_or(usize::MAX, <[_]>::len);
        let line_after = tokens::lines(&after).next().map_or(usize::MAX, <[_]>::len);
        let same = |(one, other): &(&Token<'_>, &Token<'_>)| one.text == other.text;
        let is_directive = tokens::lines(&removed).last().is_some_and(|line| line[0].text == "#");
        let mut starts = tokens::places(file, &removed);
        starts.retain(|at| !is_directive || file.get(at + removed.len()).is_none_or(|next| next.starts_line));

        let mut found = Vec::new();
        for &at in &starts {
            let back = file[..at].iter().rev().zip(before.iter().rev()).take_while(same).count();
            let on = file[at + removed.len()..].iter().zip(&after).take_while(same).count();
            let (fits_before, fits_after) = (back >= line_before, on >= line_after);
            let fits = match is_strict {
                true => (fits_before || before.is_empty()) && (fits_after || after.is_empty()),
                false => fits_before || fits_after || starts.len() == 1,
            };
            let range = match removed.len() {
                0 if fits_before => file[at - 1].end..file[at - 1].end,
                0 if fits_after => file[at].start..file[at].start,
                count if count > 0 => file[at].start..file[at + count - 1].end,
                _ => continue,
            };
            if fits {
                let near = &file[at.saturating_sub(NEAR)..file.len().min(at + removed.len() + NEAR)];
                let lines =
                    [tokens::lines(&before).last(), tokens::lines(&after).next()].into_iter().flatten();
                let lines_near = lines.filter(|line| !tokens::places(near, line).is_empty()).count();
                found.push((Reverse((lines_near, back + on)), range));
            }
        }
        found.sort_by_key(|(score, _)| *score);
        match &found[..] {
            [best, next, ..] if best.0 == next.0 => None,
            found => Some(found.first()?.1.clone()),
        }
    }

    /// What goes after an `#include` can go after any: the last one before the code, outside each `#if`.
    fn place_among_includes(&self, file: &[Token<'_>]) -> Option<Range<usize>> {
        let (mut depth, mut end) = (0, None);
        for line in tokens::lines(file).take_while(|line| line[0].text == "#") {
            match line.get(1).map_or("", |token| token.text) {
                "if" | "ifdef" | "ifndef" => depth += 1,
                "endif" => depth -= 1,
                "include" if depth == 0 => end = line.last().map(|token| token.end),
                _ => {}
            }
        }
        end.filter(|_| self.before.starts_with("#include") && self.removed.is_empty()).map(|end| end..end)
    }
}

/// The number that a compiler gives to the line on which `text` ends.
fn last_line_number(text: &[u8]) -> usize {
    let mut lines = text.rsplit(|&byte| byte == b'\n').enumerate();
    let directive = lines.find_map(|(back, line)| {
        Some(str::from_utf8(line.strip_prefix(b"#line ")?).ok()?.parse::<usize>().ok()? + back - 1)
    });
    directive.unwrap_or_else(|| memchr::memchr_iter(b'\n', text).count() + 1)
}

fn without_line_directives(text: &[u8]) -> Vec<Token<'_>> {
    let is_kept =
        |line: &&[Token<'_>]| !matches!(line, [hash, word, _] if (hash.text, word.text) == ("#", "line"));
    tokens::lines(&tokens::of(text)).filter(is_kept).flatten().copied().collect()
}

/// The text with each edit that it lacks, or nothing if one of those has no place.
fn edited(text: &[u8], edits: &[Edit], is_strict: bool) -> Option<Vec<u8>> {
    let file = without_line_directives(text);
    let mut changes = Vec::new();
    for edit in edits {
        if tokens::places(&file, &tokens::of(edit.inserted.as_bytes())).is_empty() {
            changes.push((edit.place(&file, is_strict).or_else(|| edit.place_among_includes(&file))?, edit));
        }
    }
    changes.sort_by_key(|(range, _)| Reverse(range.start));
    let mut new = text.to_vec();
    for (range, edit) in &changes {
        // With the user's own line numbers, a debugger and a compiler's errors agree with the user's copy.
        let lines = format!("\n{}#line {}\n", edit.inserted, last_line_number(&text[..range.end]));
        new.splice(range.clone(), lines.bytes());
    }
    changes.is_sorted_by(|(later, _), (earlier, _)| earlier.end <= later.start).then_some(new)
}

fn holds(bytes: &[u8], wanted: &str) -> bool {
    let wanted = tokens::of(wanted.as_bytes());
    wanted.iter().all(|token| files::contains(bytes, token.text))
        && !tokens::places(&tokens::of(bytes), &wanted).is_empty()
}

/// The macros by which a source may spell `#pragma unroll`.
fn unroll_macros(tree: &Tree) -> Vec<String> {
    let may_define = |bytes: &&std::rc::Rc<[u8]>| {
        files::contains(bytes, "(unroll)") || files::contains(bytes, "(\"unroll\")")
    };
    let mut names = Vec::new();
    for file in tree.0.values().filter(may_define).map(|bytes| tokens::of(bytes)) {
        for line in tokens::lines(&file) {
            if let ["#", "define", name, _, "(", "unroll" | "\"unroll\"", ")"] =
                line.iter().map(|token| token.text).collect::<Vec<_>>()[..]
            {
                names.extend((!name.starts_with("NCCL_SRC")).then(|| name.to_owned()));
            }
        }
    }
    names
}

impl Fix {
    /// In the order to apply them in.
    pub fn all() -> impl Iterator<Item = Self> {
        release::patches().map(|(name, text)| Self { name, text })
    }

    pub fn patch(&self) -> Patch {
        Patch::ours((self.name, self.text))
    }

    /// It only saves time, and so takes no place that is not just as it was written.
    pub fn is_optional(&self) -> bool {
        self.name.contains("-optional-")
    }

    pub fn is_for_cmake(&self) -> bool {
        self.text.contains("\n+++ b/CMakeLists.txt\n")
    }

    fn field(&self, name: &str) -> Option<&'static str> {
        self.text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    pub fn needed_for(&self) -> Option<&'static str> {
        self.field("Needed for")
    }

    fn has_sign(&self, tree: &Tree) -> bool {
        self.field("Sign").is_none_or(|sign| tree.0.values().any(|file| holds(file, sign)))
    }

    /// The files with their edits in them. One that has moved is found by what it holds.
    fn edited_files(&self, tree: &Tree, path: &str, edits: &[Edit]) -> Vec<(String, Vec<u8>)> {
        let edit =
            |name: &String| Some((name.clone(), edited(tree.0.get(name)?, edits, self.is_optional())?));
        if let Some(file) = edit(&path.to_owned()) {
            return vec![file];
        }
        let last = edits.last().map(|edit| [&*edit.before, &edit.removed, &edit.after].concat());
        let words = tokens::of(last.as_deref().unwrap_or_default().as_bytes());
        let rarest = words.iter().filter(|token| token.is_name()).max_by_key(|token| token.text.len());
        let is_like_it = |name: &&String| {
            Path::new(name).extension() == Path::new(path).extension()
                && rarest.is_some_and(|word| files::contains(&tree.0[*name], word.text))
        };
        tree.0.keys().filter(is_like_it).filter_map(edit).collect()
    }

    /// Unless it is applied, `tree` stays as it was.
    pub fn apply(&self, tree: &mut Tree) -> Outcome {
        let mut fixed = tree.clone();
        for part in self.text.split("--- a/").skip(1) {
            let mut hunks = part.split_inclusive('\n').fold(vec![String::new()], |mut hunks, line| {
                hunks.extend(line.starts_with("@@").then(String::new));
                hunks.last_mut().into_iter().for_each(|hunk| hunk.push_str(line));
                hunks
            });
            let path = hunks.remove(0);
            let edits: Vec<_> = hunks.iter().map(|hunk| Edit::parse(hunk)).collect();
            let path = path.lines().next().unwrap_or_default();
            let mut files = self.edited_files(&fixed, path, &edits);
            if files.is_empty() && edits.iter().any(|edit| edit.removed.contains(UNROLL)) {
                for name in unroll_macros(tree) {
                    let respelled =
                        |edit: &Edit| Edit { removed: edit.removed.replace(UNROLL, &name), ..edit.clone() };
                    files.extend(self.edited_files(
                        &fixed,
                        path,
                        &edits.iter().map(respelled).collect::<Vec<_>>(),
                    ));
                }
            }
            if files.is_empty() {
                return if self.has_sign(tree) { Outcome::NotFound } else { Outcome::NoFault };
            }
            fixed.0.extend(files.into_iter().map(|(name, text)| (name, text.into())));
        }
        if fixed == *tree {
            return Outcome::Present;
        } else if !self.has_sign(tree) {
            return Outcome::NoFault;
        }
        *tree = fixed;
        Outcome::Applied
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOOK: Fix = Fix {
        name: "hook",
        text: "Sign: pick(\n\n--- a/a.cc\n+++ b/a.cc\n@@ -1 +1,2 @@\n #include \"a.h\"\n+#include \"hook.h\"\n\
               @@ -3,2 +4,3 @@\n   id = pick(call, 1);\n+  hook(id);\n   run(id);\n",
    };

    fn applied(name: &str, text: &str) -> (Outcome, String) {
        let mut tree = Tree::default();
        tree.set(name, text);
        (HOOK.apply(&mut tree), tree.text(name).into_owned())
    }

    #[test]
    fn a_moved_and_reformatted_file_gets_the_fix_once_and_keeps_its_line_numbers() {
        let (outcome, text) =
            applied("new/b.cc", "#include \"b.h\"\nid =\n pick (call,/**/1); log(); run(id);\n");
        let expected = "#include \"b.h\"\n#include \"hook.h\"\n#line 1\n\n\
                        id =\n pick (call,/**/1);\n  hook(id);\n#line 3\n log(); run(id);\n";
        assert_eq!((outcome, &*text), (Outcome::Applied, expected));
        assert_eq!(last_line_number(text.trim_end().as_bytes()), 3);
        assert_eq!(applied("a.cc", &text), (Outcome::Present, text));
    }

    #[test]
    fn a_place_that_is_missing_or_not_the_only_one_changes_nothing() {
        let twice = "#include \"a.h\"\nid = pick(call, 1); run(id);\nid = pick(call, 1); run(id);\n";
        for (text, expected) in [
            (twice, Outcome::NotFound),
            ("#include \"a.h\"\nid = pick(call, 2); go(id);", Outcome::NotFound),
            ("#include \"a.h\"\n// id = pick(call, 1);", Outcome::NoFault),
        ] {
            assert_eq!(applied("a.cc", text), (expected, text.to_owned()));
        }
    }
}
