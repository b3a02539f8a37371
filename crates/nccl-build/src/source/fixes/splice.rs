//! Changes a file's text so that each of its lines keeps its number.

use std::{cmp::Reverse, ops::Range};

use crate::{source::tokens, source::tokens::Token};

/// The bytes to replace, and the text to put there. Text that ends a line gets lines of its own.
pub(super) type Change = (Range<usize>, String);

/// The number that a compiler gives to the line on which `text` ends.
pub(super) fn last_line_number(text: &[u8]) -> usize {
    let mut lines = text.rsplit(|&byte| byte == b'\n').enumerate();
    let directive = lines.find_map(|(back, line)| {
        Some(str::from_utf8(line.strip_prefix(b"#line ")?).ok()?.parse::<usize>().ok()? + back - 1)
    });
    directive.unwrap_or_else(|| memchr::memchr_iter(b'\n', text).count() + 1)
}

/// The tokens, less the directives of earlier changes.
pub(super) fn code_of(text: &[u8]) -> Vec<Token<'_>> {
    let is_kept = |line: &&[Token<'_>]| line.len() != 3 || tokens::directive(line) != Some("line");
    tokens::lines(&tokens::of(text)).filter(is_kept).flatten().copied().collect()
}

/// The end of the last `#include` that stands before the code, of those inside the fewest `#if`s.
pub(super) fn after_includes(code: &[Token<'_>]) -> Option<Range<usize>> {
    let (mut depth, mut ends) = (0, Vec::new());
    for line in tokens::lines(code).take_while(|line| line[0].text == "#") {
        match line.get(1).map_or("", |token| token.text) {
            "if" | "ifdef" | "ifndef" => depth += 1,
            "endif" => depth -= 1,
            "include" => ends.push((Reverse(depth), line[line.len() - 1].end)),
            _ => {}
        }
    }
    ends.into_iter().max().map(|(_, end)| end..end)
}

/// Nothing if two of the changes overlap.
pub(super) fn changed(text: &[u8], mut changes: Vec<Change>) -> Option<Vec<u8>> {
    changes.sort_by_key(|(range, _)| Reverse(range.start));
    let mut new = text.to_vec();
    for (range, inserted) in &changes {
        // With the user's own line numbers, a debugger and a compiler's errors agree with the user's copy.
        let spliced = match inserted.contains('\n') || text[range.clone()].contains(&b'\n') {
            true => format!("\n{}\n#line {}\n", inserted.trim_end(), last_line_number(&text[..range.end])),
            false => format!(" {inserted} "),
        };
        new.splice(range.clone(), spliced.bytes());
    }
    changes.is_sorted_by(|(later, _), (earlier, _)| earlier.end <= later.start).then_some(new)
}
