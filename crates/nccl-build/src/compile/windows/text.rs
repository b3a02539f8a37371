//! Rewrites C++ so that it means to MinGW what it means on Linux, where `long` has 64 bits. Each line keeps its number.

use crate::prelude::*;
use crate::source::{Token, tokens};

/// Names that speak of `long`, each with its twin for `long long`.
fn twin(name: &str) -> Option<String> {
    let bit_counts = ["ffsl", "clzl", "ctzl", "clrsbl", "popcountl", "parityl"];
    match name {
        "strtol" | "strtoul" | "stol" | "stoul" | "atol" => Some(format!("{name}l")),
        "labs" | "ldiv" | "lround" | "lroundf" | "lrint" | "lrintf" => Some(format!("l{name}")),
        "LONG_MAX" | "LONG_MIN" | "ULONG_MAX" => Some(name.replace("LONG", "LLONG")),
        _ if bit_counts.contains(&name.trim_start_matches("__builtin_")) => Some(format!("{name}l")),
        _ => {
            let width = name.trim_start_matches('u').strip_prefix("long")?;
            ["1", "2", "3", "4"].contains(&width).then(|| name.replace("long", "longlong"))
        }
    }
}

fn wider_number(number: &str) -> Option<String> {
    let digits = number.trim_end_matches(['u', 'U', 'l', 'L']);
    let is_float = !digits.to_lowercase().starts_with("0x") && digits.contains(['e', 'E']);
    match &*number[digits.len()..].to_lowercase() {
        _ if is_float => None,
        "l" => Some(format!("{digits}LL")),
        "ul" | "lu" => Some(format!("{digits}ULL")),
        _ => None,
    }
}

fn wider_formats(literal: &str) -> Option<String> {
    let (mut wide, mut is_in_format, mut rest) = (String::new(), false, literal.chars().peekable());
    while let Some(letter) = rest.next() {
        wide.push(letter);
        if is_in_format && letter == 'l' && rest.peek().is_some_and(|next| "diouxXn".contains(*next)) {
            wide.push('l');
        }
        is_in_format = if is_in_format { "-+ #'.*0123456789".contains(letter) } else { letter == '%' };
    }
    (wide != literal).then_some(wide)
}

/// What takes the place of the token at `at`.
fn replacement(all: &[Token<'_>], at: usize, widens: bool) -> Option<String> {
    let near = |offset: isize| all.get(at.wrapping_add_signed(offset)).map_or("", |token| token.text);
    match near(0) {
        // A DLL exports only what is marked, and a weak symbol never.
        "visibility" if near(2) == "\"default\"" => Some("dllexport, visibility".into()),
        "weak" if near(-3) == "__attribute__" => Some(String::new()),
        "printf" if near(-2) == "format" => Some("gnu_printf".into()),
        // Its mangled name would differ from the one that nvcc gave it.
        "__global__" if !all.iter().any(|token| token.text == "__device__") => Some("extern \"C\"".into()),
        _ if !widens => None,
        "long" if near(-1).is_among("long double") || near(1).is_among("long double") => None,
        "long" => Some("long long".into()),
        literal if literal.starts_with('"') => wider_formats(literal),
        number if number.starts_with(|first: char| first.is_ascii_digit()) => {
            wider_number(number).filter(|_| near(-1) != ".")
        }
        name => twin(name),
    }
}

/// `long` stays as it is in the lines that have the word `narrow`, and in all if that is empty.
pub(super) fn for_mingw(bytes: &[u8], narrow: Option<&str>) -> Vec<u8> {
    let (all, mut text, mut copied, mut at) = (tokens::of(bytes), Vec::new(), 0, 0);
    for line in tokens::lines(&all) {
        let widens = narrow.is_none_or(|word| !word.is_empty() && line.iter().all(|each| each.text != word));
        for token in line {
            if let Some(new) = replacement(&all, at, widens) {
                text.extend([&bytes[copied..token.start], new.as_bytes()].concat());
                copied = token.end;
            }
            at += 1;
        }
    }
    [&text, &bytes[copied..]].concat()
}

#[cfg(test)]
mod tests {
    fn ported(text: &str, narrow: Option<&str>) -> String {
        String::from_utf8(super::for_mingw(text.as_bytes(), narrow)).unwrap()
    }

    #[test]
    fn each_way_to_say_long_gets_64_bits() {
        for (linux, windows) in [
            ("unsigned long int a; ulong2 b;", "unsigned long long int a; ulonglong2 b;"),
            ("1UL << n | 0xel | 7lu", "1ULL << n | 0xeLL | 7ULL"),
            ("strtol(s, 0, 16) < LONG_MAX", "strtoll(s, 0, 16) < LLONG_MAX"),
            ("__builtin_ffsl(mask)", "__builtin_ffsll(mask)"),
            (r#"f("%016lx %-*ld %lu%%ld")"#, r#"f("%016llx %-*lld %llu%%ld")"#),
        ] {
            assert_eq!(ported(linux, None), windows);
            assert_eq!(ported(windows, None), windows);
        }
        let same = r#"long double a = 1.5L + 1e3L; /* long */ belong("%lf %ls, long");"#;
        assert_eq!(ported(same, None), same);
    }

    #[test]
    fn a_line_with_a_twin_stays_narrow() {
        let text = "T operator+(long);\nlong f();";
        assert_eq!(ported(text, Some("operator")), "T operator+(long);\nlong long f();");
        assert_eq!(ported(text, Some("")), text);
    }
}
