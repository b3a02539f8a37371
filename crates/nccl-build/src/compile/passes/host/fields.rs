//! Tells whether a header has only gained plain fields. Such a field defines nothing, and has a name that no tested
//! source uses, so it means the same in a unit as in each of its sources.

use std::ops::Range;

use crate::source::{Token, Tree, tokens};
use crate::{files, prelude::*, source::patch::layout};

const PLAIN_TYPES: &str = "bool char short int long unsigned float double size_t int8_t int16_t int32_t int64_t \
                           uint8_t uint16_t uint32_t uint64_t";

/// The name that `declaration`, less its semicolon, gives to a number, a pointer or an array of those.
fn field_name<'a>(declaration: &[Token<'a>]) -> Option<&'a str> {
    let words = Vec::from_iter(declaration.iter().map(|token| token.text));
    let kind = match &words[..] {
        [kind @ .., _, "[", size, "]"] if size.bytes().all(|byte| byte.is_ascii_digit()) => kind,
        all => all.split_last()?.1,
    };
    let is_plain = match kind.strip_suffix(&["*"]) {
        Some(["void"] | ["struct", _]) => true,
        pointee => pointee.unwrap_or(kind).iter().all(|word| word.is_among(PLAIN_TYPES)),
    };
    let name = declaration[kind.len()];
    (is_plain && !kind.is_empty() && kind[0] != "*" && name.is_name()).then_some(name.text)
}

/// The name and the place of each plain field that starts a line of a struct.
fn fields(text: &str) -> Vec<(&str, Range<usize>)> {
    let (all, mut in_struct, mut start, mut found) = (tokens::of(text.as_bytes()), Vec::new(), 0, Vec::new());
    for (at, token) in all.iter().enumerate() {
        match token.text {
            "{" => in_struct.push(all[start..at].iter().rev().take(2).any(|token| token.text == "struct")),
            "}" => _ = in_struct.pop(),
            ";" if in_struct.last() == Some(&true) && all[start].starts_line => {
                found.extend(field_name(&all[start..at]).map(|name| (name, all[start].start..token.end)));
            }
            ";" => {}
            _ => continue,
        }
        start = at + 1;
    }
    found
}

fn has_word(bytes: &[u8], word: &str) -> bool {
    files::contains(bytes, word) && tokens::of(bytes).iter().any(|token| token.text == word)
}

/// `text` is the user's form of the header `name` of `released`.
pub(super) fn are_all_that_is_new(text: &str, name: &str, released: &Tree) -> bool {
    let (old, mut without) = (released.text(name), text.to_owned());
    let old_fields = fields(&old);
    for (field, place) in fields(text).into_iter().rev() {
        let is_old = old_fields.iter().any(|(old, _)| *old == field);
        if !is_old && !released.after("src/").any(|(_, bytes)| has_word(bytes, field)) {
            without.replace_range(place, "");
        }
    }
    layout::is_same_code(&without, &old)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_field_with_a_new_name_counts() {
        let header = "namespace {\n/*1*/\n}\nstruct A {\n  int a;\n  /*2*/\n  void f() {\n  /*3*/\n  }\n};\n";
        let mut released = Tree::default();
        released.set("src/a.h", header);
        released.set("src/other.h", "#define TAKEN x[4]\n// opposite\n");
        let counts = |place: &str, added: &str| {
            are_all_that_is_new(&header.replace(place, added), "src/a.h", &released)
        };
        for added in
            ["int site; // why", "unsigned long site[4];\nstruct B* next;", "char* site;", "// a comment"]
        {
            assert!(counts("/*2*/", added), "{added}");
        }
        for added in [
            "static int site;",
            "int site = count++;",
            "B site;",
            "int TAKEN;",
            "int site[N];",
            "#define A 1",
            "int site();",
        ] {
            assert!(!counts("/*2*/", added), "{added}");
        }
        assert!(
            !counts("/*1*/", "int site;") && !counts("/*3*/", "int site;") && !counts("int a;", "long a;")
        );
    }
}
