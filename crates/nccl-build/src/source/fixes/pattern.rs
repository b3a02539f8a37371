//! Finds code by its form. A pattern is C++ text, in which these stand for more than themselves:
//!
//! | Written | Stands for |
//! |---|---|
//! | `$name` | A name or a number, with any members after it: `task->opDev.op` |
//! | `$$name`, `$$` | Any tokens within one statement, with their brackets closed |
//! | `...` | The same, over any number of statements |
//! | `one\|other` | Either word |
//!
//! A name that stands twice must be the same text both times.

use std::{iter::successors, ops::Range};

use crate::{files, prelude::*, source::tokens, source::tokens::Token};

#[derive(PartialEq)]
enum Part<'a> {
    OneOf(Vec<&'a str>),
    Name(&'a str),
    Run(&'a str),
    Statements,
}

pub(super) struct Pattern<'a>(Vec<Part<'a>>);

/// The token at which each part of a pattern starts, and the one after the last part.
pub(super) type Match = Vec<usize>;

fn is_word(token: &Token<'_>) -> bool {
    token.text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
}

impl Part<'_> {
    /// Where it may end if it starts at `start`, in the order to try.
    fn ends(&self, code: &[Token<'_>], start: usize) -> Vec<usize> {
        let text = |at: usize| code.get(at).map_or("", |token| token.text);
        let after_word = |at: usize| code.get(at).is_some_and(is_word).then_some(at + 1);
        match self {
            Self::OneOf(words) => Vec::from_iter(words.contains(&text(start)).then_some(start + 1)),
            Self::Name(_) => {
                let after_member = |&at: &usize| match (text(at), text(at + 1)) {
                    (".", _) => after_word(at + 1),
                    ("-", ">") => after_word(at + 2),
                    _ => None,
                };
                Vec::from_iter(successors(after_word(start), after_member)).into_iter().rev().collect()
            }
            Self::Run(_) | Self::Statements => {
                let next = |&at: &usize| match text(at) {
                    "" | ")" | "]" | "}" => None,
                    ";" if *self != Self::Statements => None,
                    "(" | "[" | "{" => Some(tokens::closing(code, at)? + 1),
                    _ => Some(at + 1),
                };
                successors(Some(start), next).collect()
            }
        }
    }

    fn name(&self) -> Option<&str> {
        if let Self::Name(name) | Self::Run(name) = self { Some(name) } else { None }
    }
}

impl<'a> Pattern<'a> {
    pub fn parse(text: &'a str) -> Self {
        let (all, mut parts, mut at) = (tokens::of(text.as_bytes()), Vec::new(), 0);
        while at < all.len() {
            // Only what follows with no space between belongs to a `$` or a `|`.
            let joined = |more: usize| {
                let is_joined = |pair: &[Token<'_>]| pair[0].end == pair[1].start;
                let run = all.get(at..=at + more).filter(|run| run.windows(2).all(is_joined));
                run.map(|run| run[more])
            };
            let word = |more: usize| joined(more).filter(is_word).map(|token| token.text);
            let (part, length) = match [0, 1, 2].map(|more| joined(more).map_or("", |token| token.text)) {
                [".", ".", "."] => (Part::Statements, 3),
                ["$", "$", _] => word(2).map_or((Part::Run(""), 2), |name| (Part::Run(name), 3)),
                ["$", name, _] => (Part::Name(name), 2),
                [first, ..] => {
                    let other = |more: usize| word(more).filter(|_| all[at + more - 1].text == "|");
                    let others = (2..).step_by(2).map_while(other).filter(|_| is_word(&all[at]));
                    let words: Vec<_> = [first].into_iter().chain(others).collect();
                    let length = 2 * words.len() - 1;
                    (Part::OneOf(words), length)
                }
            };
            parts.push(part);
            at += length;
        }
        Self(parts)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// False only if it cannot match, and much faster than splitting the text into tokens.
    pub fn may_be_in(&self, text: &[u8]) -> bool {
        let may_be_there = |word: &&str| word.len() == 1 || files::contains(text, word);
        self.0.iter().all(|part| !matches!(part, Part::OneOf(words) if !words.iter().any(may_be_there)))
    }

    /// The tokens that a name stands for, among the parts that `bounds` covers.
    fn tokens_of(&self, name: &str, bounds: &[usize]) -> Option<Range<usize>> {
        let place = self.0[..bounds.len() - 1].iter().position(|part| part.name() == Some(name));
        place.filter(|_| !name.is_empty()).map(|place| bounds[place]..bounds[place + 1])
    }

    fn matches_on(&self, code: &[Token<'_>], bounds: &mut Vec<usize>) -> bool {
        let (start, Some(part)) = (bounds[bounds.len() - 1], self.0.get(bounds.len() - 1)) else {
            return true;
        };
        let texts = |range: Range<usize>| code[range].iter().map(|token| token.text);
        let earlier = part.name().and_then(|name| self.tokens_of(name, bounds));
        for end in part.ends(code, start) {
            if earlier.clone().is_none_or(|earlier| texts(earlier).eq(texts(start..end))) {
                bounds.push(end);
                if self.matches_on(code, bounds) {
                    return true;
                }
                bounds.pop();
            }
        }
        false
    }

    /// Each match, from the left. None overlaps another.
    pub fn matches(&self, code: &[Token<'_>]) -> Vec<Match> {
        let (mut found, mut next) = (Vec::new(), 0);
        let may_start = |start: &usize| match &self.0[0] {
            Part::OneOf(words) => words.contains(&code[*start].text),
            _ => is_word(&code[*start]),
        };
        for mut bounds in (0..code.len()).filter(may_start).map(|start| vec![start]) {
            if bounds[0] >= next && self.matches_on(code, &mut bounds) {
                next = bounds[bounds.len() - 1];
                found.push(bounds);
            }
        }
        found
    }

    /// `template`, with the code that each of its names stands for.
    pub fn fill(&self, template: &str, code: &[Token<'_>], found: &Match) -> String {
        let mut pieces = template.split('$');
        let start = pieces.next().unwrap_or_default().to_owned();
        pieces.fold(start, |mut text, piece| {
            let (name, rest) = piece.split_at(piece.leading(char::is_alphanumeric).len());
            let named = &code[self.tokens_of(name, found).unwrap_or_default()];
            for (place, token) in named.iter().enumerate() {
                text += if place > 0 && named[place - 1].end < token.start { " " } else { "" };
                text += token.text;
            }
            text + rest
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(pattern: &str, template: &str, text: &str) -> Vec<String> {
        let (pattern, code) = (Pattern::parse(pattern), tokens::of(text.as_bytes()));
        let found = pattern.matches(&code);
        assert!(found.is_empty() || pattern.may_be_in(text.as_bytes()));
        found.iter().map(|found| pattern.fill(template, &code, found)).collect()
    }

    #[test]
    fn a_name_takes_its_members_and_a_run_stays_inside_its_statement_and_its_brackets() {
        let text = "x = a->b.c[f(1,\n 2)]++; y = d[3]; z++; g(e[4), h]++;";
        assert_eq!(filled("$of[$$at]++", "$of at $$at", text), ["a->b.c at f(1, 2)"]);
        assert_eq!(filled("y = $$value ++", "$$value", text), [""; 0]);
        assert_eq!(filled("y = ... $last ++", "$last", text), ["z"]);
        assert_eq!(filled("f($$) { ... g", "", "f() { h(); } g"), [""; 0]);
    }

    #[test]
    fn a_name_that_stands_twice_is_the_same_and_words_may_be_alternatives() {
        assert_eq!(filled("f|g($x, $x)", "$x", "f(a, b); g(c.d, c . d); h(e, e); f(1, 1)"), ["c.d", "1"]);
        assert_eq!(filled("a || $b", "$b", "a || c"), ["c"]);
    }
}
