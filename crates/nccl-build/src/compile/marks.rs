//! Marks a library with its label and its identity.

use super::setup::Setup;
use crate::{
    error::Result,
    files,
    model::{
        account::Account,
        identity::{Identity, OWNER},
        recipe::Recipe,
    },
    source::{filter, tokens, tree::Tree},
};

/// It is compiled by the library's link step.
pub(super) const NOTE_SOURCE: &str = "glue/identity.cc";
const SUFFIX: &str = "NCCL_SUFFIX";

/// Puts the label after each use of the suffix. In nccl.h it would have everything compiled again.
pub(super) fn label_sources(tree: &mut Tree, recipe: &Recipe) {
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
pub(super) fn version_suffix(header: &str, recipe: &Recipe) -> String {
    let value = header.lines().find_map(|line| line.strip_prefix("#define NCCL_SUFFIX "));
    // A stock build gets its label through the Makefile.
    let label = if recipe.stock { String::new() } else { recipe.label_suffix() };
    value.map_or(recipe.version_suffix.clone(), |value| format!("{}{label}", value.trim().trim_matches('"')))
}

/// nccl.h as it is installed.
pub(super) fn labelled_header(header: &str, recipe: &Recipe) -> String {
    let definition = format!("#define {SUFFIX} \"{}\"\n", version_suffix(header, recipe));
    let is_old = |line: &str| recipe.label.is_some() && line.starts_with("#define NCCL_SUFFIX ");
    header.split_inclusive('\n').map(|line| if is_old(line) { &definition } else { line }).collect()
}

/// A note is loaded with the library, so `strip` keeps it.
pub(super) fn write_note(setup: &Setup<'_>, recipe: &Recipe, account: &Account) -> Result<()> {
    let mut sources = setup.resolved.source.tree(setup.context)?.clone();
    sources.0.retain(|name, _| name.starts_with("src/") && !filter::is_left_out(name));
    let mut json =
        serde_json::to_vec(&Identity::new(recipe, account, sources.sha256())).expect("it is plain data");
    json.resize((json.len() + 1).next_multiple_of(4), 0);
    let sizes_and_type = ["nccl-src\0".len() as u32, json.len() as u32, 1].map(u32::to_le_bytes).concat();
    let bytes: String =
        [&sizes_and_type, OWNER, &json].concat().iter().map(|byte| format!("{byte},")).collect();
    let text = format!(
        "__attribute__((section(\".note.nccl-src\"), used, aligned(4)))\n\
         static const unsigned char nccl_src_identity[] = {{{bytes}}};\n"
    );
    files::write_atomically(&setup.tree.root.join(NOTE_SOURCE), text.as_bytes(), false)
}
