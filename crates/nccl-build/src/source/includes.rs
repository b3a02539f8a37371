//! Finds what a file includes, under any condition.

use super::{filter, tokens, tree::Tree};
use crate::model::endings::{is_build_file, is_header, is_source};
use crate::prelude::*;

/// The names that a file includes or asks about. `None` stands for one that a macro gives.
pub(crate) fn named_in(bytes: &[u8]) -> Vec<Option<String>> {
    // Most files have them at the top, and the rest need not be split into tokens.
    let last = memchr::memmem::rfind(bytes, b"include").max(memchr::memmem::rfind(bytes, b"import"));
    let all = tokens::of(&bytes[..last.map_or(0, |last| bytes.len().min(last + 4096))]);
    let name = |start: usize| match bytes[start] {
        b'"' | b'<' => bytes[start + 1..].split(|byte| b"\">".contains(byte)).next(),
        _ => None,
    };
    let named = all.windows(3).filter(|three| match [three[0].text, three[1].text] {
        ["#", verb] => ["include", "include_next", "import"].contains(&verb),
        [word, next] => word.starts_with("__has_include") && next == "(",
    });
    named.map(|three| Some(name(three[2].start)?.to_text())).collect()
}

/// The files of a work tree that an `#include` could find.
pub(crate) fn includable(files: &Tree) -> Vec<&String> {
    let own = files.0.iter().filter(|(name, _)| !name.starts_with("build/"));
    let named = own.flat_map(|(_, bytes)| named_in(bytes)).flatten().filter(|name| !is_header(name));
    let named: BTreeSet<_> = named.map(|path| path.after_last('/').to_owned()).collect();
    let is_likely = |path: &str| match path.strip_prefix("source/") {
        None => is_header(path),
        Some(path) if is_header(path) => !filter::is_noise(path),
        Some(path) => {
            !(filter::is_left_out(path) || is_build_file(path) || is_source(path) || path.ends_with(".txt"))
        }
    };
    files.0.keys().filter(|path| is_likely(path) || named.contains(path.after_last('/'))).collect()
}
