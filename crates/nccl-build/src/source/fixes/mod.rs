//! Our fixes to NCCL, which find their places in any release or fork.
//!
//! A fix is a `.patch` in `patches/`, a `.rules` file, or both: its rules then serve where the patch has no
//! place. Above its hunks, it may have these lines. The first two may say `in PART` before the colon, and are
//! then looked for only in files whose path has that part.
//!
//! - `Sign: PATTERN`. A source with none of the signs lacks the fault.
//! - `Unless: PATTERN`. A source with one of these has mended it.
//! - `Needed for: WHAT`. The source does not compile without it with this CUDA, compiler or option.
//!
//! `model/faults.rs` says which fault of NCCL a fix mends.

mod hints;
mod hunks;
mod pattern;
mod rules;
mod splice;

use pattern::Pattern;

use super::{
    tokens,
    tree::{self, Tree},
};
use crate::{
    hash,
    model::{
        faults::{FAULTS, Fault, Harm},
        recipe::PatchRecord,
        tested,
    },
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Outcome {
    Applied,
    /// The source lacks the fault, or has the fix already.
    NotNeeded,
    NotFound,
}

pub(crate) struct Fix {
    /// That of its first file.
    pub name: &'static str,
    /// Either may be empty.
    patch: &'static str,
    rules: &'static str,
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
        let files = tested::fix_files();
        let same_stem = |(one, _): &(&str, &str), (other, _): &(&str, &str)| {
            one.rsplit_once('.').map(|parts| parts.0) == other.rsplit_once('.').map(|parts| parts.0)
        };
        let fix = |files: &[(&'static str, &'static str)]| {
            let text = |end| files.iter().find(|(name, _)| name.ends_with(end)).map_or("", |file| file.1);
            Self { name: files[0].0, patch: text(".patch"), rules: text(".rules") }
        };
        files.chunk_by(same_stem).map(fix).collect()
    }

    pub fn record(&self) -> PatchRecord {
        let sha256 = hash::sha256([self.patch, self.rules].concat().as_bytes());
        PatchRecord { name: self.name.to_owned(), sha256, file: None }
    }

    /// It only saves time, and so takes no place that is not just as it was written.
    pub fn is_optional(&self) -> bool {
        self.name.contains("-optional-")
    }

    /// The scope and the value of each line with this name.
    fn fields(&self, name: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
        let fields = self.patch.lines().chain(self.rules.lines()).filter_map(|line| line.split_once(": "));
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
        let by_patch = (!self.patch.is_empty()).then(|| hunks::applied(self.patch, tree, self.is_optional()));
        let by_rules = || (!self.rules.is_empty()).then(|| rules::applied(self.rules, tree)).flatten();
        match by_patch.flatten().or_else(by_rules) {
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

    const HOOK: Fix = Fix {
        name: "hook",
        rules: "",
        patch: "Sign: pick(\n\n--- a/src/a.cc\n+++ b/src/a.cc\n@@ -1 +1,2 @@\n #include \"a.h\"\n+#include \"hook.h\"\n\
               @@ -3,2 +4,3 @@\n   id = pick(call, 1);\n+  hook(id);\n   run(id);\n",
    };

    fn applied(name: &str, text: &str) -> (Outcome, String) {
        let mut tree = Tree::default();
        tree.set(name, text);
        (HOOK.apply(&mut tree), tree.text(name).into_owned())
    }

    #[test]
    fn a_moved_and_reformatted_file_gets_the_fix_once_and_keeps_its_line_numbers() {
        let (outcome, text) =
            applied("src/new/b.cc", "#include \"b.h\"\nid =\n pick (call,/**/1); log(); run(id);\n");
        let expected = "#include \"b.h\"\n#include \"hook.h\"\n#line 1\n\n\
                        id =\n pick (call,/**/1);\n  hook(id);\n#line 3\n log(); run(id);\n";
        assert_eq!((outcome, &*text), (Outcome::Applied, expected));
        assert_eq!(splice::last_line_number(text.trim_end().as_bytes()), 3);
        assert_eq!(applied("src/a.cc", &text), (Outcome::NotNeeded, text));
    }

    #[test]
    fn a_place_that_is_missing_or_not_the_only_one_changes_nothing() {
        let twice = "#include \"a.h\"\nid = pick(call, 1); run(id);\nid = pick(call, 1); run(id);\n";
        for (text, expected) in [
            (twice, Outcome::NotFound),
            ("#include \"a.h\"\nid = pick(call, 2); go(id);", Outcome::NotFound),
            ("#include \"a.h\"\n// id = pick(call, 1);", Outcome::NotNeeded),
        ] {
            assert_eq!(applied("src/a.cc", text), (expected, text.to_owned()));
        }
    }

    #[test]
    fn rules_apply_at_every_match_where_the_patch_has_no_place_and_only_if_each_name_is_found() {
        let fix = Fix {
            rules: "Why.\n\n@@ a choice\n $id = pick($$);\n^#include \"hook.h\"\n+hook($id);\n\n\
                    @@ a log, if there\n-log()\n+note()\n\n@@ an end in src/b\n-stop(\n+halt(\n )\n",
            ..HOOK
        };
        let fixed = |name: &str, text: &str| {
            let mut tree = Tree::default();
            tree.set(name, text);
            (fix.apply(&mut tree), tree.text(name).into_owned())
        };
        let text = "#include <a>\nx = pick(1); y.z = pick(\n2); stop();\n";
        let expected = "#include <a>\n#include \"hook.h\"\n#line 1\n\n\
                        x = pick(1); hook(x);  y.z = pick(\n2); hook(y.z);   halt( );\n";
        assert_eq!(fixed("src/b.cc", text), (Outcome::Applied, expected.to_owned()));
        assert_eq!(fixed("src/c.cc", text), (Outcome::NotFound, text.to_owned()));
    }
}
