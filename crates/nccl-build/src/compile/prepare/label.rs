//! Marks a library with its label and its identity.

use crate::{
    files,
    model::{account::Account, identity::Identity, recipe::Recipe},
    platform::elf,
    source::{filter, tokens, tree::Tree},
};

/// It is compiled by the library's link step.
pub(crate) const NOTE_SOURCE: &str = "glue/identity.cc";
const SUFFIX: &str = "NCCL_SUFFIX";

/// Puts the label after each use of the suffix. In nccl.h it would have everything compiled again.
pub(crate) fn label_sources(tree: &mut Tree, recipe: &Recipe) {
    let is_code = |name: &str| [".cc", ".cpp", ".cu", ".h"].iter().any(|end| name.ends_with(end));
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
pub(crate) fn version_suffix(header: &str, recipe: &Recipe) -> String {
    let value = header.lines().find_map(|line| line.strip_prefix("#define NCCL_SUFFIX "));
    // A stock build gets its label through the Makefile.
    let label = if recipe.stock { String::new() } else { recipe.label_suffix() };
    value.map_or(recipe.version_suffix.clone(), |value| format!("{}{label}", value.trim().trim_matches('"')))
}

/// nccl.h as it is installed.
pub(crate) fn labelled_header(header: &str, recipe: &Recipe) -> String {
    let definition = format!("#define {SUFFIX} \"{}\"\n", version_suffix(header, recipe));
    let is_old = |line: &str| recipe.label.is_some() && line.starts_with("#define NCCL_SUFFIX ");
    header.split_inclusive('\n').map(|line| if is_old(line) { &definition } else { line }).collect()
}

/// The text of `NOTE_SOURCE`. `users` has none of our changes.
pub(crate) fn note(users: &Tree, recipe: &Recipe, account: &Account) -> String {
    let mut sources = users.clone();
    sources.0.retain(|name, _| name.starts_with("src/") && !filter::is_left_out(name));
    let identity = Identity::new(recipe, account, sources.sha256());
    elf::note_in_cxx(serde_json::to_vec(&identity).expect("it is plain data"))
}
