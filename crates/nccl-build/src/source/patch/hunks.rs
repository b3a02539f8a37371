//! Finds each hunk's place in a file, and applies it there.

use std::cmp::Reverse;

use diffy::{Hunk, Line};

use super::{layout, layout::Fit};
use crate::prelude::*;

/// As in GNU patch.
const MOST_FUZZ: usize = 2;

type Lines<'a> = [Line<'a, str>];

fn before<'a>(lines: &Lines<'a>) -> Vec<&'a str> {
    let old = |line: &_| if let Line::Context(text) | Line::Delete(text) = *line { Some(text) } else { None };
    lines.iter().filter_map(old).collect()
}

fn after<'a>(lines: &Lines<'a>) -> Vec<&'a str> {
    before(&lines.iter().map(Line::reverse).collect::<Vec<_>>())
}

/// The text of a hunk before and after, each with the context.
pub(crate) fn sides(lines: &Lines<'_>) -> [String; 2] {
    [before(lines).concat(), after(lines).concat()]
}

fn places(file: &[String], wanted: &[&str]) -> Vec<usize> {
    let last = file.len().checked_sub(wanted.len());
    let starts = last.into_iter().flat_map(|last| 0..=last);
    starts.filter(|&start| file[start..][..wanted.len()] == *wanted).collect()
}

/// The hunk with less and less of its outer context.
fn trimmed<'h, 'a>(lines: &'h Lines<'a>) -> Vec<&'h Lines<'a>> {
    let is_context = |line: &&Line<'_, str>| matches!(line, Line::Context(_));
    let leading = lines.iter().take_while(is_context).count().min(MOST_FUZZ);
    let trailing = lines[leading..].iter().rev().take_while(is_context).count().min(MOST_FUZZ);
    let mut cuts =
        Vec::from_iter((0..=leading).flat_map(|start| (0..=trailing).map(move |end| (start, end))));
    cuts.sort_by_key(|(start, end)| start + end);
    let parts = cuts.into_iter().skip(1).map(|(start, end)| &lines[start..lines.len() - end]);
    parts.filter(|part| before(part).iter().any(|line| !line.trim().is_empty())).collect()
}

/// Why a part of a patch does not apply.
pub(super) struct Misfit {
    pub why: String,
    /// The source has this change.
    pub is_applied: bool,
}

impl From<String> for Misfit {
    fn from(why: String) -> Self {
        Self { why, is_applied: false }
    }
}

/// The lines that are most like `wanted`, and how they differ from it.
fn nearest(file: &[String], wanted: &[&str], expected: usize) -> String {
    const MOST_SHOWN: usize = 4;
    let pairs = |start: usize| file[start..].iter().zip(wanted);
    let likeness = |start: usize| -> usize {
        let same = pairs(start).filter(|(has, wants)| has.trim() == wants.trim());
        same.map(|(has, _)| has.trim().len()).sum()
    };
    let best = (0..file.len()).max_by_key(|&start| (likeness(start), Reverse(start.abs_diff(expected))));
    let Some(start) = best.filter(|&start| likeness(start) > 0) else { return String::new() };
    let differing = pairs(start).zip(start + 1..).filter(|((has, wants), _)| has != *wants).take(MOST_SHOWN);
    let shown = differing.map(|((has, wants), line)| {
        format!("\n    line {line} is `{}`\n      and the patch has `{}`", has.up_to('\n'), wants.up_to('\n'))
    });
    format!("; the nearest start at line {}{}", start + 1, shown.collect::<String>())
}

/// Where a hunk goes, and the part of it that goes there.
fn place<'a>(file: &[String], lines: &'a Lines<'a>, near: usize) -> Result<(usize, &'a Lines<'a>), Misfit> {
    let (old, new) = (before(lines), after(lines));
    if let Some(start) = places(file, &old).into_iter().min_by_key(|start| start.abs_diff(near)) {
        return Ok((start, lines));
    }
    // Before any fuzz, which would add the new lines a second time.
    if let Some(start) = places(file, &new).first().filter(|_| !new.is_empty()) {
        return Err(Misfit { why: format!("is already applied, at line {}", start + 1), is_applied: true });
    }
    // Outer context may be ignored, where what is left matches in one place.
    let mut matches = trimmed(lines).into_iter().map(|part| (places(file, &before(part)), part));
    match matches.find(|(places, _)| !places.is_empty()) {
        Some((places, part)) if places.len() == 1 => Ok((places[0], part)),
        Some(_) => Err("matches only in part, and in more than one place".to_owned().into()),
        None => Err(format!("matches no lines{}", nearest(file, &old, near)).into()),
    }
}

#[derive(Default)]
pub(super) struct Patched {
    pub text: String,
    /// The number and line of each hunk that needed fuzz.
    pub fuzzed: Vec<(usize, usize)>,
    pub by_tokens: bool,
    pub misfits: Vec<Misfit>,
}

/// A hunk that adds lines at its own edge still finds its context once they are there.
fn has_added(file: &[String], start: usize, lines: &Lines<'_>) -> bool {
    let (old, new) = (before(lines), after(lines));
    new.len() > old.len()
        && places(file, &new).iter().any(|at| (*at..=at + new.len() - old.len()).contains(&start))
}

/// Layout does not count in code. With `adds_once`, a hunk never adds its lines next to the same ones.
pub(super) fn apply(text: &str, hunks: &[Hunk<'_, str>], is_code: bool, adds_once: bool) -> Patched {
    let lines_of = |text: &str| Vec::from_iter(text.split_inclusive('\n').map(str::to_owned));
    let (mut file, mut done, mut offset) = (lines_of(text), Patched::default(), 0isize);
    for (hunk, number) in hunks.iter().zip(1..) {
        let (whole, [old, new]) = (hunk.lines(), sides(hunk.lines()));
        let written = hunk.old_range().start().saturating_sub(usize::from(!hunk.old_range().is_empty()));
        let placed = place(&file, whole, written.saturating_add_signed(offset));
        let is_exact =
            placed.as_ref().map_or_else(|misfit| misfit.is_applied, |(_, lines)| lines.len() == whole.len());
        let mut misfit = |why: &str, is_applied| {
            done.misfits.push(Misfit { why: format!("hunk #{number} {why}"), is_applied })
        };
        match ((is_code && !is_exact).then(|| layout::apply(&file.concat(), &old, &new)), placed) {
            (Some(Fit::Applied(text)), _) => (file, done.by_tokens) = (lines_of(&text), true),
            (Some(Fit::AlreadyThere), _) => misfit("is already applied, in another layout", true),
            (_, Err(Misfit { why, is_applied })) => misfit(&why, is_applied),
            (_, Ok((start, lines))) if adds_once && has_added(&file, start, lines) => {
                misfit("is already applied", true)
            }
            (_, Ok((start, lines))) => {
                let (taken, new) = (before(lines).len(), after(lines));
                done.fuzzed.extend((lines.len() < whole.len()).then_some((number, start + 1)));
                offset =
                    ((start + new.len()) as isize).saturating_sub_unsigned(written.saturating_add(taken));
                file.splice(start..start + taken, new.into_iter().map(str::to_owned));
            }
        }
    }
    Patched { text: file.concat(), ..done }
}
