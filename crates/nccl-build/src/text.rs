//! What the standard library lacks for text.

use std::{collections::BTreeSet, ffi::OsStr, fmt::Display, path::Path};

/// The byte order mark.
pub(crate) const BOM: char = '\u{feff}';

pub(crate) trait StrExt: AsRef<str> {
    fn starts_with_any(&self, starts: &[&str]) -> bool {
        starts.iter().any(|start| self.as_ref().starts_with(start))
    }

    fn ends_with_any(&self, ends: &[&str]) -> bool {
        ends.iter().any(|end| self.as_ref().ends_with(end))
    }

    fn contains_any(&self, parts: &[&str]) -> bool {
        parts.iter().any(|part| self.as_ref().contains(part))
    }

    /// `words` has spaces between them.
    fn is_among(&self, words: &str) -> bool {
        words.split(' ').any(|word| word == self.as_ref())
    }

    /// Whether it has nothing but ASCII letters, digits and `others`.
    fn has_only(&self, others: &str) -> bool {
        self.as_ref().chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
    }

    fn is_hex(&self) -> bool {
        self.as_ref().chars().all(|c| c.is_ascii_hexdigit())
    }

    /// All of it, if it has no `mark`.
    fn up_to(&self, mark: char) -> &str {
        self.leading(|c| c != mark)
    }

    /// All of it, if it has no `mark`.
    fn after_last(&self, mark: char) -> &str {
        self.as_ref().rsplit(mark).next().unwrap_or_default()
    }

    /// The characters at its start that `fit`.
    fn leading(&self, fit: impl Fn(char) -> bool) -> &str {
        self.as_ref().split(|c| !fit(c)).next().unwrap_or_default()
    }

    fn words(&self) -> Vec<String> {
        self.as_ref().split_whitespace().map(str::to_owned).collect()
    }
}

impl StrExt for str {}

pub(crate) trait ToText {
    /// What is not UTF-8 is replaced.
    fn to_text(&self) -> String;
}

impl ToText for [u8] {
    fn to_text(&self) -> String {
        String::from_utf8_lossy(self).into_owned()
    }
}

impl ToText for OsStr {
    fn to_text(&self) -> String {
        self.display().to_string()
    }
}

impl ToText for Path {
    fn to_text(&self) -> String {
        self.display().to_string()
    }
}

pub(crate) fn join(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(separator)
}

/// In the order of each one's first place.
pub(crate) fn unique(items: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut seen = BTreeSet::new();
    items.into_iter().filter(|item| seen.insert(item.clone())).collect()
}

/// The words as a shell would read them back.
pub(crate) fn for_shell<'a>(words: impl IntoIterator<Item = &'a String>) -> String {
    shlex::try_join(words.into_iter().map(String::as_str)).expect("none holds a NUL")
}

/// What follows each of these options among a command's words, in the same word or in the next.
pub(crate) fn values_of<'a>(mut words: impl Iterator<Item = &'a str>, options: &[&str]) -> Vec<&'a str> {
    let mut values = Vec::new();
    while let Some(word) = words.next() {
        match options.iter().find_map(|option| word.strip_prefix(option)) {
            Some("") => values.extend(words.next()),
            attached => values.extend(attached.map(|value| value.trim_start_matches('='))),
        }
    }
    values
}
