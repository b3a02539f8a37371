//! Finds the hints to unroll a loop, however a source spells them.

use std::collections::BTreeMap;

use crate::{
    files,
    source::{
        tokens::{self, Token},
        tree::{self, Tree},
    },
};

/// The text of the one token that stands for a hint which names no count, and for one that does.
pub(super) const PLAIN: &str = "#pragma unroll";
const COUNTED: &str = "#pragma unroll N";

/// The macros of a tree that speak of unrolling, and whether each names a count.
#[derive(Default)]
pub(super) struct Hints(BTreeMap<String, bool>);

pub(super) fn is_hint(token: &Token<'_>) -> bool {
    [PLAIN, COUNTED].contains(&token.text)
}

impl Hints {
    pub fn of(tree: &Tree) -> Self {
        let may_define = |(name, bytes): &(&String, &std::rc::Rc<[u8]>)| {
            tree::is_library_code(name)
                && ["(unroll", "\"unroll"].iter().any(|text| files::contains(bytes, text))
        };
        let mut hints = Self::default();
        for (_, bytes) in tree.0.iter().filter(may_define) {
            for line in tokens::lines(&tokens::of(bytes)) {
                if let [hash, define, name, body @ ..] = line
                    && (hash.text, define.text) == ("#", "define")
                    && let Some(has_count) = hints.read(body)
                {
                    *hints.0.entry(name.text.to_owned()).or_default() |= has_count;
                }
            }
        }
        hints
    }

    /// If these tokens are a hint, whether it names a count.
    fn read(&self, words: &[Token<'_>]) -> Option<bool> {
        let speaks_of_it = |token: &Token<'_>| {
            token.text.to_lowercase().contains("unroll") || self.0.contains_key(token.text)
        };
        let is_count = |token: &Token<'_>| {
            token.text.starts_with(|c: char| c.is_ascii_digit())
                || token.text.starts_with('"') && token.text.contains(|c: char| c.is_ascii_digit())
                || self.0.get(token.text) == Some(&true)
        };
        words.iter().any(speaks_of_it).then(|| words.iter().any(is_count))
    }

    /// The tokens, with one in place of each hint. A hint is a `#pragma` line, or a macro just before a loop.
    pub fn folded<'a>(&self, code: &[Token<'a>]) -> Vec<Token<'a>> {
        let text = |at: usize| code.get(at).map_or("", |token| token.text);
        let (mut folded, mut at) = (Vec::new(), 0);
        while at < code.len() {
            let end = match (text(at), text(at + 1)) {
                ("#", "pragma") => {
                    (at + 1..code.len()).find(|&next| code[next].starts_line).or(Some(code.len()))
                }
                ("if" | "for" | "while", _) => None,
                (_, next) if code[at].is_name() => {
                    let end = if next == "(" { tokens::closing(code, at + 1) } else { Some(at) };
                    end.map(|last| last + 1).filter(|&end| ["for", "while"].contains(&text(end)))
                }
                _ => None,
            };
            match end.and_then(|end| Some((end, self.read(&code[at..end])?))) {
                Some((end, has_count)) => {
                    let text = if has_count { COUNTED } else { PLAIN };
                    folded.push(Token { text, end: code[end - 1].end, ..code[at] });
                    at = end;
                }
                None => {
                    folded.push(code[at]);
                    at += 1;
                }
            }
        }
        folded
    }
}
