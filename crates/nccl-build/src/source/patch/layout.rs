//! Applies a hunk to C++ that is laid out another way. What it removes, and its context, must be the same tokens
//! in just one place. Nothing looser is tried, since a merge of neighbouring changes can be wrong in silence.

use crate::{prelude::*, source::tokens, source::tokens::Token};

/// `>>` is missing, since it may close two templates, with a space or without.
const OPERATORS: &str = "++ -- -> ->* :: ## && || << <<= <= >= == != += -= *= /= %= &= |= ^=";
/// The words for the start and for the end of a directive.
const START: &str = "\n#";
const END: &str = "\n";

/// A token as the preprocessor sees it.
struct Word {
    text: String,
    start: usize,
    end: usize,
}

impl PartialEq for Word {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

/// `text` may start or end inside a macro.
fn words(text: &str) -> Vec<Word> {
    let goes_on = |line: Option<&str>| line.is_some_and(|line| line.ends_with('\\'));
    let (mut words, mut in_directive) = (Vec::<Word>::new(), goes_on(text.lines().next()));
    let end_after =
        |words: &[Word]| words.last().map(|last| Word { text: END.into(), start: last.end, end: last.end });
    for token in tokens::of(text.as_bytes()) {
        if token.starts_line && !words.is_empty() && std::mem::take(&mut in_directive) {
            words.extend(end_after(&words));
        }
        let is_start = token.starts_line && token.text == "#";
        in_directive |= is_start;
        // With a space before its bracket, a macro has no parameters.
        let takes_parameters = token.text == "("
            && matches!(&words[..], [.., hash, verb, _] if hash.text == START && verb.text == "define");
        let Token { text, start, end, .. } = token;
        let is_operator = |last: &str| last.len() < 3 && [last, text].concat().is_among(OPERATORS);
        let joins = |last: &&mut Word| last.end == start && (takes_parameters || is_operator(&last.text));
        match words.last_mut().filter(joins) {
            Some(last) => (last.text, last.end) = (last.text.clone() + text, end),
            None => words.push(Word { text: if is_start { START } else { text }.into(), start, end }),
        }
    }
    words.extend(end_after(&words).filter(|_| in_directive && !goes_on(text.lines().last())));
    words
}

fn places(file: &[Word], wanted: &[Word]) -> Vec<usize> {
    let windows = file.windows(wanted.len().max(1)).enumerate();
    windows.filter(|(_, window)| *window == wanted).map(|(at, _)| at).collect()
}

pub(crate) fn is_same_code(one: &str, other: &str) -> bool {
    words(one) == words(other)
}

pub(crate) fn holds(file: &str, code: &str) -> bool {
    !places(&words(file), &words(code)).is_empty()
}

/// Whether a change may reach past its hunk, by a comment or a string that it opens or closes.
fn reaches_outside(old: &str, new: &str) -> bool {
    let open = |text: &str| text.matches("/*").count() as isize - text.matches("*/").count() as isize;
    let goes_on = |line: &str| line.contains("//") && line.ends_with('\\');
    let is_odd = |text: &str| text.contains("R\"") && text.contains(")\"") || text.lines().any(goes_on);
    open(old) != open(new) || is_odd(old) || is_odd(new)
}

#[derive(Debug, PartialEq)]
pub(crate) enum Fit {
    /// With the file's new text.
    Applied(String),
    AlreadyThere,
    Nowhere,
}

/// `old` and `new` are the two sides of a hunk, each with the context.
pub(crate) fn apply(file: &str, old: &str, new: &str) -> Fit {
    let (all, from, to) = (words(file), words(old), words(new));
    let (found, there) = (places(&all, &from), places(&all, &to));
    // A hunk that only adds may still find its context, inside what it has added.
    let added = to.len().saturating_sub(from.len());
    let is_inside = |at: &usize| added > 0 && there.iter().any(|start| (*start..=start + added).contains(at));
    let at = match found[..] {
        _ if reaches_outside(old, new) => return Fit::Nowhere,
        [at] if !is_inside(&at) => at,
        _ if there.len() == 1 && found.iter().all(is_inside) => return Fit::AlreadyThere,
        _ => return Fit::Nowhere,
    };
    let (before, (replaced, after)) = (&all[..at], all[at..].split_at(from.len()));
    let inserted = to.first().zip(to.last()).map_or("", |(first, last)| &new[first.start..last.end]);
    // A directive needs lines of its own.
    let gap = |new: Option<&Word>, old, mark| {
        if new.is_some_and(|word| word.text == mark) && new != old { "\n" } else { "" }
    };
    let (start, end) = (gap(to.first(), from.first(), START), gap(to.last(), from.last(), END));
    let (head, tail) = (&file[..replaced[0].start], &file[replaced[from.len() - 1].end..]);
    let text = [head, start, inserted, end, tail].concat();
    // This fails where, say, the new lines would end a macro that the place lies in.
    let is_as_meant = words(&text).iter().eq(before.iter().chain(&to).chain(after));
    if is_as_meant { Fit::Applied(text) } else { Fit::Nowhere }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hunk_applies_in_any_layout_and_macros_strings_and_comments_keep_their_meaning() {
        for (file, old, new, expected) in [
            ("f(a +\n  b); // x\ng();", "f(a+b);\n", "f(a-b); // y\n", Some("f(a-b); // x\ng();")),
            ("a(); b(); c();", "a();\n", "a();\n#if X\n", Some("a();\n#if X\n b(); c();")),
            ("a(); b(); c();", "a();\nb();\n", "a(); // why\nb();\n", Some("a(); // why\nb(); c();")),
            (
                "#define M a(); b();\nc();",
                "  a(); \\\n  b();\n",
                "  a(); \\\n  x(); \\\n  b();\n",
                Some("#define M a(); \\\n  x(); \\\n  b();\nc();"),
            ),
            ("#define M a(); b(); c();\n", "a();\nb();\n", "a();\nx();\nb();\n", None),
            ("#define F (x) x\n", "#define F(x) x\n", "#define F(x) y\n", None),
            ("a + +b;", "a++b;\n", "c;\n", None),
            ("f(\"a  b\");", "f(\"a b\");\n", "g();\n", None),
            ("a(); a();", "a();\n", "b();\n", None),
            ("// a();\nb();", "a();\n", "c();\n", None),
            ("a(); b(); c();", "a();\nb();\n", "a();\n/*\nb();\n", None),
        ] {
            assert_eq!(
                apply(file, old, new),
                expected.map_or(Fit::Nowhere, |text| Fit::Applied(text.into())),
                "{file}"
            );
        }
        assert_eq!(apply("a(); x();", "a();\n", "a();\nx();\n"), Fit::AlreadyThere);
        assert_eq!(apply("a(); x(); b();", "a();\nb();\n", "a();\nx();\nb();\n"), Fit::AlreadyThere);
    }
}
