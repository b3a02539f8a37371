//! Our fixes to NCCL, which find their places in any release or fork.
//!
//! A fix is a `.rules` file in `patches/`. Above its rules, it may have these lines. The first two may say `in PART` before the colon, and are
//! then looked for only in files whose path has that part.
//!
//! - `Sign: PATTERN`. A source with none of the signs lacks the fault.
//! - `Unless: PATTERN`. A source with one of these has mended it.
//! - `Needed for: WHAT`. The source does not compile without it with this CUDA, compiler or option.
//!
//! `model/faults.rs` says which fault of NCCL a fix mends.

mod pattern;
mod rules;
mod splice;

use pattern::Pattern;

use super::tokens;
use super::tree::{self, Tree};
use crate::hash;
use crate::model::{FAULTS, Fault, Harm, PatchRecord, tested};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Outcome {
    Applied,
    /// The source lacks the fault, or has the fix already.
    NotNeeded,
    NotFound,
}

pub(crate) struct Fix {
    /// That of its file.
    pub name: &'static str,
    text: &'static str,
}

fn holds(tree: &Tree, scope: &str, pattern: &Pattern<'_>) -> bool {
    tree.0.iter().filter(|(name, _)| name.contains(scope)).any(|(name, bytes)| {
        let has_match = |text: &[u8]| !pattern.matches(&tokens::of(text)).is_empty();
        match name.starts_with("src/") && name.ends_with(".py") {
            // A generator has its code in quotes.
            true => {
                pattern.may_be_in(bytes) && has_match(tree.text(name).replace(['"', '\''], " ").as_bytes())
            }
            false => tree::is_library_code(name) && pattern.may_be_in(bytes) && has_match(bytes),
        }
    })
}

impl Fix {
    /// In the order to apply them in.
    pub fn all() -> Vec<Self> {
        tested::fix_files().map(|(name, text)| Self { name, text }).collect()
    }

    pub fn record(&self) -> PatchRecord {
        PatchRecord {
            name: self.name.to_owned(),
            sha256: hash::sha256(self.text.as_bytes()),
            file: None,
            by_tokens: false,
        }
    }

    /// The scope and the value of each line with this name.
    fn fields(&self, name: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
        let fields = self.text.lines().filter_map(|line| line.split_once(": "));
        let named = fields.filter(move |(start, _)| start.split(" in ").next() == Some(name));
        named.map(|(start, value)| (rules::scope_of(start), value))
    }

    /// The CUDA, compiler or option with which the source does not compile without it.
    pub fn needed_toolchain(&self) -> Option<&'static str> {
        Some(self.fields("Needed for").next()?.1)
    }

    pub fn fault(&self) -> Option<&'static Fault> {
        FAULTS.iter().find(|fault| fault.is_mended_by(self.name))
    }

    pub fn mends_wrong_results(&self) -> bool {
        self.fault().is_some_and(|fault| fault.harm != Harm::Failure)
    }

    fn may_have_the_fault(&self, tree: &Tree) -> bool {
        let has =
            |name| self.fields(name).any(|(scope, pattern)| holds(tree, scope, &Pattern::parse(pattern)));
        (self.fields("Sign").next().is_none() || has("Sign")) && !has("Unless")
    }

    /// Unless it is applied, `tree` stays as it was.
    pub fn apply(&self, tree: &mut Tree) -> Outcome {
        if !self.may_have_the_fault(tree) {
            return Outcome::NotNeeded;
        }
        match self.text.split("\n== Otherwise\n").find_map(|variant| rules::applied(variant, tree)) {
            None => Outcome::NotFound,
            Some(fixed) if fixed == *tree => Outcome::NotNeeded,
            Some(fixed) => {
                *tree = fixed;
                Outcome::Applied
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RULES: &str = "Why.\n\nSign: pick(\nUnless: hook(\n\n@@ a choice\n $id = pick($$);\n^#include \"hook.h\"\n+hook($id);\n\n\
                         @@ a log, if there\n-log()\n+note()\n\n@@ an end in src/b\n-stop(\n+halt(\n )\n\n\
                         == Otherwise\n\n@@ a call\n-run(\n+hook(\n";

    fn applied(name: &str, text: &str) -> (Outcome, String) {
        let mut tree = Tree::default();
        tree.set(name, text);
        (Fix { name: "hook", text: RULES }.apply(&mut tree), tree.text(name).into_owned())
    }

    #[test]
    fn rules_apply_at_every_match_and_only_once_and_each_line_keeps_its_number() {
        let (outcome, text) = applied("src/b.cc", "#include <a>\nx = pick(1); y.z = pick(\n2); stop();\n");
        let expected = "#include <a>\n#include \"hook.h\"\n#line 1\n\n\
                        x = pick(1); hook(x);  y.z = pick(\n2); hook(y.z);   halt( );\n";
        assert_eq!((outcome, &*text), (Outcome::Applied, expected));
        assert_eq!(splice::last_line_number(text.trim_end().as_bytes()), 3);
        assert_eq!(applied("src/b.cc", &text), (Outcome::NotNeeded, text));
    }

    #[test]
    fn a_variant_applies_whole_or_not_at_all() {
        let text = "#include <a>\nx = pick(1); stop();";
        assert_eq!(applied("src/c.cc", text), (Outcome::NotFound, text.to_owned()));
        assert_eq!(
            applied("src/c.cc", &format!("{text}run();")),
            (Outcome::Applied, format!("{text} hook( );"))
        );
        assert_eq!(applied("src/b.cc", "// x = pick(1); stop();").0, Outcome::NotNeeded);
    }
}
