//! Marks a library with its label and its identity.

use crate::model::{Recipe, Report, identity};
use crate::source::{Tree, filter, tokens};
use crate::{files, model::endings::is_code, platform::elf};

/// It is compiled by the library's link step.
pub(crate) const NOTE_SOURCE: &str = "builtin/identity.cc";
const SUFFIX: &str = "NCCL_SUFFIX";

/// Puts the label after each use of the suffix. In nccl.h it would have everything compiled again.
pub(crate) fn label_sources(tree: &mut Tree, recipe: &Recipe) {
    let holders = tree.0.iter_mut().filter(|(name, bytes)| {
        recipe.label.is_some() && name.starts_with("src/") && is_code(name) && files::contains(bytes, SUFFIX)
    });
    for (_, bytes) in holders {
        let (all, mut text) = (tokens::of(bytes), bytes.to_vec());
        let is_a_use = |three: &&[tokens::Token<'_>]| {
            three[2].text == SUFFIX
                && !["define", "undef", "ifdef", "ifndef", "defined"].contains(&three[1].text)
                && three[0].text != "defined"
        };
        for three in all.windows(3).rev().filter(is_a_use) {
            text.splice(three[2].end..three[2].end, format!(" \"{}\"", recipe.label_suffix()).into_bytes());
        }
        *bytes = text.into();
    }
}

/// As the build files wrote it into nccl.h, with the label. Only make knows what a suffix with `$(..)` stands for.
pub(crate) fn version_suffix(header: &str, label: &str) -> Option<String> {
    let value = header.lines().find_map(|line| line.strip_prefix("#define NCCL_SUFFIX "))?;
    Some(format!("{}{label}", value.trim().trim_matches('"')))
}

/// nccl.h as it is installed.
pub(crate) fn with_suffix(header: &str, suffix: &str) -> String {
    let definition = format!("#define {SUFFIX} \"{suffix}\"\n");
    header
        .split_inclusive('\n')
        .map(|line| if line.starts_with("#define NCCL_SUFFIX ") { &definition } else { line })
        .collect()
}

/// The text of `NOTE_SOURCE`. `users` has none of our changes.
pub(crate) fn note(users: &Tree, recipe: &Recipe, report: &Report) -> String {
    let mut sources = users.clone();
    sources.0.retain(|name, _| name.starts_with("src/") && !filter::is_left_out(name));
    elf::note_in_cxx(identity::note(recipe, report, sources.sha256()))
}
