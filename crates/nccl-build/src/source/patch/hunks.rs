//! Finds each hunk's place in a file, and applies it there.

use diffy::{Hunk, Line};

/// As in GNU patch.
const MOST_FUZZ: usize = 2;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Style {
    Exact,
    /// Outer context lines may be ignored, where what is left matches in one place.
    Fuzzy,
}

type Lines<'a> = [Line<'a, str>];

fn before<'a>(lines: &Lines<'a>) -> Vec<&'a str> {
    let old = |line: &Line<'a, str>| match *line {
        Line::Context(text) | Line::Delete(text) => Some(text),
        Line::Insert(_) => None,
    };
    lines.iter().filter_map(old).collect()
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
    let mut cuts: Vec<_> =
        (0..=leading).flat_map(|start| (0..=trailing).map(move |end| (start, end))).collect();
    cuts.sort_by_key(|(start, end)| start + end);
    let parts = cuts.into_iter().skip(1).map(|(start, end)| &lines[start..lines.len() - end]);
    parts.filter(|part| before(part).iter().any(|line| !line.trim().is_empty())).collect()
}

/// Returns how many lines the file gained.
fn replace(file: &mut Vec<String>, start: usize, lines: &Lines<'_>) -> isize {
    let reversed: Vec<_> = lines.iter().map(Line::reverse).collect();
    let (taken, new) = (before(lines).len(), before(&reversed));
    file.splice(start..start + taken, new.iter().map(|line| line.to_string()));
    new.len() as isize - taken as isize
}

/// The patched text, and the number and line of each hunk that needed fuzz.
pub(super) fn apply(
    text: &str,
    hunks: &[Hunk<'_, str>],
    style: Style,
) -> Result<(String, Vec<(usize, usize)>), String> {
    let mut file: Vec<_> = text.split_inclusive('\n').map(str::to_owned).collect();
    let (mut fuzzed, mut offset) = (Vec::new(), 0isize);
    for (index, hunk) in hunks.iter().enumerate() {
        let (number, range) = (index + 1, hunk.old_range());
        let written = range.start().saturating_sub(usize::from(!range.is_empty()));
        let expected = written.saturating_add_signed(offset);
        let exact =
            places(&file, &before(hunk.lines())).into_iter().min_by_key(|start| start.abs_diff(expected));
        let (start, lines) = match exact {
            Some(start) => (start, hunk.lines()),
            None => {
                let parts = if style == Style::Fuzzy { trimmed(hunk.lines()) } else { Vec::new() };
                let mut matches = parts.into_iter().map(|part| (places(&file, &before(part)), part));
                match matches.find(|(places, _)| !places.is_empty()) {
                    Some((places, part)) if places.len() == 1 => {
                        fuzzed.push((number, places[0] + 1));
                        (places[0], part)
                    }
                    Some(_) => {
                        return Err(format!(
                            "hunk #{number} matches only in part, and in more than one place"
                        ));
                    }
                    None => return Err(format!("hunk #{number} matches no lines")),
                }
            }
        };
        offset = (start as isize).saturating_sub_unsigned(written) + replace(&mut file, start, lines);
    }
    Ok((file.concat(), fuzzed))
}
