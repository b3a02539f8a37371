//! Applies a `.rules` file: changes that are made wherever a [`Pattern`] matches.
//!
//! A rule is written as a hunk of a patch, under a line `@@ NAME`. Its lines that start with `^` go after the
//! includes of each file that it changes. For each name, at least one rule must match, unless the name ends in
//! `, if there`. A name that ends in `in PART` is looked for only in files whose path has that part.
//! A line that starts with `=` is a wider pattern: a file must not have more of its matches than of the rule's.
//! The rules after a line `== Otherwise` are a variant, for a source in which those before it do not all match.

use super::{pattern::Pattern, splice, splice::Change};
use crate::{prelude::*, source::tokens::Token, source::tree, source::tree::Tree};

/// The part of a path that a rule's or a field's name asks for.
pub(super) fn scope_of(name: &str) -> &str {
    name.rsplit_once(" in ").map_or("", |(_, part)| part)
}

struct Rule<'a> {
    name: &'a str,
    /// The context, what is removed, and the context after that.
    old: [String; 3],
    inserted: String,
    preamble: Vec<&'a str>,
    wider: Option<&'a str>,
}

impl<'a> Rule<'a> {
    fn parse(text: &'a str) -> Self {
        let all = text.split_inclusive('\n').filter(|line| *line != "\n");
        let (marked, lines): (Vec<_>, Vec<_>) = all.partition(|line| line.starts_with(['^', '=']));
        let preamble = marked.iter().filter_map(|line| line.strip_prefix('^')).collect();
        let wider = marked.iter().find_map(|line| line.strip_prefix('='));
        let (name, lines) = (lines[0].trim_end(), &lines[1..]);
        let is_change = |line: &&str| line.starts_with(['+', '-']);
        let (first, last) =
            lines.iter().position(is_change).zip(lines.iter().rposition(is_change)).unwrap_or_default();
        let side = |lines: &[&str], other: char| -> String {
            lines.iter().filter(|line| !line.starts_with(other)).map(|line| &line[1..]).collect()
        };
        let old = [&lines[..first], &lines[first..=last], &lines[last + 1..]].map(|lines| side(lines, '+'));
        Self { name, old, inserted: side(&lines[first..=last], '-'), preamble, wider }
    }

    fn changes(&self, whole: &Pattern<'_>, code: &[Token<'_>]) -> Vec<Change> {
        let [before, removed, _] = self.old.each_ref().map(|text| Pattern::parse(text).len());
        let inserted = self.inserted.strip_suffix('\n').unwrap_or_default();
        let change = |found: &super::pattern::Match| {
            let (first, after) = (found[before], found[before + removed]);
            let start = if removed > 0 || before == 0 { code[first].start } else { code[first - 1].end };
            let end = if removed > 0 { code[after - 1].end } else { start };
            (start..end, whole.fill(inserted, code, found))
        };
        whole.matches(code).iter().map(change).collect()
    }
}

/// The tree with the rules applied, unless one that is needed matches nowhere.
pub(super) fn applied(text: &str, tree: &Tree) -> Option<Tree> {
    let rules: Vec<_> = text.split("\n@@ ").skip(1).map(Rule::parse).collect();
    let mut by_file: BTreeMap<&String, (Vec<Change>, Vec<&str>)> = BTreeMap::new();
    let mut matched = BTreeSet::new();
    for rule in &rules {
        let text = rule.old.concat();
        let pattern = Pattern::parse(&text);
        let wider = rule.wider.map(Pattern::parse);
        let is_in_scope = |name: &str| tree::is_library_code(name) && name.contains(scope_of(rule.name));
        let may_match = |bytes: &[u8]| wider.iter().chain([&pattern]).any(|each| each.may_be_in(bytes));
        for (name, bytes) in tree.0.iter().filter(|(name, bytes)| is_in_scope(name) && may_match(bytes)) {
            let code = splice::code_of(bytes);
            let found = rule.changes(&pattern, &code);
            if wider.as_ref().is_some_and(|wider| wider.matches(&code).len() > found.len()) {
                return None;
            } else if !found.is_empty() {
                let (changes, preamble) = by_file.entry(name).or_default();
                changes.extend(found);
                preamble.extend(Vec::from_iter(rule.preamble.iter().filter(|line| !preamble.contains(line))));
                matched.insert(rule.name);
            }
        }
    }
    if !rules.iter().all(|rule| matched.contains(rule.name) || rule.name.ends_with(", if there")) {
        return None;
    }
    let mut fixed = tree.clone();
    for (name, (mut changes, preamble)) in by_file {
        if !preamble.is_empty() {
            changes.push((splice::after_includes(&splice::code_of(&tree.0[name]))?, preamble.concat()));
        }
        fixed.0.insert(name.clone(), splice::changed(&tree.0[name], changes)?.into());
    }
    Some(fixed)
}
