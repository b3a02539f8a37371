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

use super::{tokens, tree, tree::Tree};
use crate::model::{FAULTS, Fault, Harm, PatchRecord, tested};
use crate::{hash, prelude::*};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Unapplied {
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
    let has_match = |text: &[u8]| !pattern.matches(&tokens::of(text)).is_empty();
    let in_scope = tree.0.iter().filter(|(name, _)| name.starts_with("src/") && name.contains(scope));
    in_scope.filter(|(_, bytes)| pattern.may_be_in(bytes)).any(|(name, bytes)| match name.ends_with(".py") {
        // A generator has its code in quotes.
        true => has_match(bytes.to_text().replace(['"', '\''], " ").as_bytes()),
        false => tree::is_library_code(name) && has_match(bytes),
    })
}

impl Fix {
    /// In the order to apply them in.
    pub fn all() -> Vec<Self> {
        tested::fix_files().map(|(name, text)| Self { name, text }).collect()
    }

    pub fn record(&self) -> PatchRecord {
        PatchRecord { name: self.name.into(), sha256: hash::sha256(self.text), file: None, by_tokens: false }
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

    /// The tree with this fix.
    pub fn applied_to(&self, tree: &Tree) -> Result<Tree, Unapplied> {
        let has = |name| self.fields(name).any(|(scope, text)| holds(tree, scope, &Pattern::parse(text)));
        if self.fields("Sign").next().is_some() && !has("Sign") || has("Unless") {
            return Err(Unapplied::NotNeeded);
        }
        let fixed = self.text.split("\n== Otherwise\n").find_map(|variant| rules::applied(variant, tree));
        Some(fixed.ok_or(Unapplied::NotFound)?).filter(|fixed| fixed != tree).ok_or(Unapplied::NotNeeded)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RULES: &str = "Why.\n\nSign: pick(\nUnless: hook(\n\n@@ a choice\n $id = pick($$);\n^#include \"hook.h\"\n+hook($id);\n\n\
                         @@ a log, if there\n-log()\n+note()\n\n@@ an end in src/b\n-stop(\n+halt(\n )\n\n\
                         == Otherwise\n\n@@ a call\n-run(\n+hook(\n";

    fn applied(name: &str, text: &str) -> Result<String, Unapplied> {
        let mut tree = Tree::default();
        tree.set(name, text);
        Fix { name: "hook", text: RULES }.applied_to(&tree).map(|fixed| fixed.text(name).into_owned())
    }

    #[test]
    fn rules_apply_at_every_match_and_only_once_and_each_line_keeps_its_number() {
        let text = applied("src/b.cc", "#include <a>\nx = pick(1); y.z = pick(\n2); stop();\n").unwrap();
        let expected = "#include <a>\n#include \"hook.h\"\n#line 1\n\n\
                        x = pick(1); hook(x);  y.z = pick(\n2); hook(y.z);   halt( );\n";
        assert_eq!(text, expected);
        assert_eq!(splice::last_line_number(text.trim_end().as_bytes()), 3);
        assert_eq!(applied("src/b.cc", &text), Err(Unapplied::NotNeeded));
    }

    #[test]
    fn a_variant_applies_whole_or_not_at_all() {
        let text = "#include <a>\nx = pick(1); stop();";
        assert_eq!(applied("src/c.cc", text), Err(Unapplied::NotFound));
        assert_eq!(applied("src/c.cc", &format!("{text}run();")), Ok(format!("{text} hook( );")));
        assert_eq!(applied("src/b.cc", "// x = pick(1); stop();"), Err(Unapplied::NotNeeded));
    }
}
