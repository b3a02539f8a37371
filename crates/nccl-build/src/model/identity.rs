//! What a library says of itself, when nothing else of its prefix is at hand.

use serde_json::json;

use super::{recipe::Recipe, report::Report};

/// The owner of our ELF note, padded as the format demands. JSON follows it.
pub(crate) const OWNER: &[u8] = b"nccl-src\0\0\0\0";
/// The fields of a recipe that tell one library from another.
const FIELDS: &str =
    "version version_suffix label commit picks donor patches archs kernels fast_compile cuda_version";

/// `src_sha256` is of the files in `src`, with the user's patches. An archive and its folder give the same.
pub(crate) fn note(recipe: &Recipe, report: &Report, src_sha256: String) -> Vec<u8> {
    let unneeded = report.fixes.iter().filter(|fix| fix.outcome == "not needed").map(|fix| &fix.name);
    let mut note = json!({ "src_sha256": src_sha256, "unneeded_fixes": Vec::from_iter(unneeded), "options": recipe.options_text() });
    let whole = json!(recipe);
    FIELDS.split(' ').filter(|name| !whole[name].is_null()).for_each(|name| note[name] = whole[name].clone());
    note.to_string().into_bytes()
}

/// The text that follows each `mark`.
fn texts_after<'a>(library: &'a [u8], mark: &'a [u8]) -> impl Iterator<Item = &'a str> {
    let rests = memchr::memmem::find_iter(library, mark).map(|start| &library[start + mark.len()..]);
    rests.filter_map(|rest| str::from_utf8(rest.split(|&byte| byte == 0).next()?).ok())
}

/// The JSON of our note, in a library of ours.
pub fn notes(library: &[u8]) -> impl Iterator<Item = &str> {
    texts_after(library, OWNER).filter(|text| text.starts_with('{'))
}

/// What any NCCL logs, such as `2.29.7-site1+cuda13.0`.
pub fn logged_version(library: &[u8]) -> Option<&str> {
    texts_after(library, b"NCCL version ").find(|text| text.contains("+cuda"))
}
