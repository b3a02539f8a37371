//! Marks a library with its label and its identity.

use crate::model::{Recipe, Report, identity};
use crate::source::{Tree, filter, tokens};
use crate::{files, platform::elf, prelude::*, source::tree::is_library_code};

/// It is compiled by the library's link step.
pub(crate) const NOTE_SOURCE: &str = "builtin/identity.cc";
const SUFFIX: &str = "NCCL_SUFFIX";

/// Puts the label after each use of the suffix. In nccl.h it would have everything compiled again.
pub(crate) fn label_sources(tree: &mut Tree, recipe: &Recipe) {
    let code = tree.0.iter_mut().filter(|(name, _)| recipe.label.is_some() && is_library_code(name));
    for (_, bytes) in code.filter(|(_, bytes)| files::contains(bytes, SUFFIX)) {
        let (all, mut text) = (tokens::of(bytes), bytes.to_vec());
        let named = all.windows(3).rev().filter(|near| near[2].text == SUFFIX && near[0].text != "defined");
        for three in named.filter(|three| !three[1].text.is_among("define undef ifdef ifndef defined")) {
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
    let (start, ours) = (format!("#define {SUFFIX} "), format!("#define {SUFFIX} \"{suffix}\"\n"));
    header.split_inclusive('\n').map(|line| if line.starts_with(&start) { &ours } else { line }).collect()
}

/// The text of `NOTE_SOURCE`. `users` has none of our changes.
pub(crate) fn note(users: &Tree, recipe: &Recipe, report: &Report) -> String {
    let sources = users.only(|name| name.starts_with("src/") && !filter::is_left_out(name));
    elf::note_in_cxx(identity::note(recipe, report, sources.sha256()))
}
