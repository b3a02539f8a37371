//! Applies a `.patch` file by its tokens, so that a renumbered or reformatted tree gets it too.

use std::{cmp::Reverse, ops::Range, path::Path};

use super::{
    hints::{self, Hints},
    splice,
};
use crate::{
    files,
    source::{
        tokens::{self, Token},
        tree::Tree,
    },
};

/// How far from a hunk's place, in tokens, a fork's own lines may have pushed a line of its context.
const NEAR: usize = 64;

pub(super) struct Hunk {
    pub before: String,
    pub removed: String,
    pub inserted: String,
    pub after: String,
}

impl Hunk {
    /// `text` starts with the hunk's `@@` line.
    pub fn parse(text: &str) -> Self {
        let lines: Vec<_> = text.split_inclusive('\n').skip(1).collect();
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

    pub fn old_text(&self) -> String {
        [&*self.before, &self.removed, &self.after].concat()
    }

    /// The bytes to replace. A whole line next to them must match, or one on each side if `is_strict`.
    /// Hints to unroll are no part of a place, unless one is what the hunk replaces.
    fn place(&self, file: &[Token<'_>], is_strict: bool) -> Option<Range<usize>> {
        let counts = |token: &Token<'_>| self.removed.trim() == hints::PLAIN || !hints::is_hint(token);
        let file: Vec<_> = file.iter().copied().filter(counts).collect();
        let [before, removed, after] = [&self.before, &self.removed, &self.after].map(|text| {
            Vec::from_iter(Hints::default().folded(&tokens::of(text.as_bytes())).into_iter().filter(counts))
        });
        let line_before = tokens::lines(&before).last().map_or(usize::MAX, <[_]>::len);
        let line_after = tokens::lines(&after).next().map_or(usize::MAX, <[_]>::len);
        let same = |(one, other): &(&Token<'_>, &Token<'_>)| one.text == other.text;
        let is_directive = tokens::lines(&removed).last().is_some_and(|line| line[0].text == "#");
        let mut starts = tokens::places(&file, &removed);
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
}

struct Placer<'a> {
    hunks: &'a [Hunk],
    hints: &'a Hints,
    is_strict: bool,
}

impl Placer<'_> {
    /// The text with each hunk that it lacks, or nothing if one of those has no place.
    fn edited(&self, text: &[u8]) -> Option<Vec<u8>> {
        let code = splice::code_of(text);
        let (folded, mut changes) = (self.hints.folded(&code), Vec::new());
        for hunk in self.hunks {
            if tokens::places(&code, &tokens::of(hunk.inserted.as_bytes())).is_empty() {
                // What goes after an `#include` can go after any.
                let follows_include = hunk.before.starts_with("#include") && hunk.removed.is_empty();
                let place = hunk.place(&folded, self.is_strict);
                let place = place.or_else(|| splice::after_includes(&code).filter(|_| follows_include))?;
                changes.push((place, hunk.inserted.clone()));
            }
        }
        splice::changed(text, changes)
    }

    /// The files with their hunks in them. One that has moved is found by what it holds.
    fn edited_files(&self, tree: &Tree, path: &str) -> Vec<(String, Vec<u8>)> {
        let edit = |name: &String| Some((name.clone(), self.edited(tree.0.get(name)?)?));
        if let Some(file) = edit(&path.to_owned()) {
            return vec![file];
        }
        let last = self.hunks.last().map(Hunk::old_text).unwrap_or_default();
        let words = tokens::of(last.as_bytes());
        let rarest = words.iter().filter(|token| token.is_name()).max_by_key(|token| token.text.len());
        let is_like_it = |name: &&String| {
            Path::new(name).extension() == Path::new(path).extension()
                && rarest.is_some_and(|word| files::contains(&tree.0[*name], word.text))
        };
        tree.0.keys().filter(is_like_it).filter_map(edit).collect()
    }
}

/// The tree with the patch in it, unless a hunk has no place.
pub(super) fn applied(patch: &str, tree: &Tree, is_strict: bool) -> Option<Tree> {
    let hints = if patch.contains(hints::PLAIN) { Hints::of(tree) } else { Hints::default() };
    let mut fixed = tree.clone();
    for part in patch.split("--- a/").skip(1) {
        let mut texts = part.split_inclusive('\n').fold(vec![String::new()], |mut texts, line| {
            texts.extend(line.starts_with("@@").then(String::new));
            texts.last_mut().into_iter().for_each(|text| text.push_str(line));
            texts
        });
        let header = texts.remove(0);
        let hunks: Vec<_> = texts.iter().map(|text| Hunk::parse(text)).collect();
        let files =
            Placer { hunks: &hunks, hints: &hints, is_strict }.edited_files(&fixed, header.lines().next()?);
        if files.is_empty() {
            return None;
        }
        fixed.0.extend(files.into_iter().map(|(name, text)| (name, text.into())));
    }
    Some(fixed)
}
