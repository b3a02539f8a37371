//! Looks for programs on the search path and among the managed toolchains.

use crate::{context::Context, files, platform, prelude::*, settings::Named, store::Toolchains};

pub(crate) fn which(context: &Context, name: impl AsRef<std::path::Path>) -> Option<PathBuf> {
    let mut paths = context.settings.tools.search_path.iter().map(|dir| dir.join(&name));
    paths.find(|path| platform::is_program(path))
}

/// The program that a setting names, by path or by name. A wrong one is an error.
pub(crate) fn named(context: &Context, Named { variable, value }: &Named) -> Result<PathBuf> {
    let found = if value.is_absolute() { value.clone() } else { which(context, value).unwrap_or_default() };
    bail_if!(!platform::is_program(&found),
        "{variable} is `{}`, but there is no such program", value.display();
        fix: "install it, correct {variable}, or unset it");
    Ok(found)
}

pub(crate) fn if_named(context: &Context, program: &Option<Named>) -> Result<Option<PathBuf>> {
    program.as_ref().map(|program| named(context, program)).transpose()
}

/// Programs on the search path called `stem-N`, highest N first.
pub(super) fn versioned(context: &Context, stem: &str) -> Vec<PathBuf> {
    let number = |path: &Path| files::name_of(path).strip_prefix(&format!("{stem}-"))?.parse::<u32>().ok();
    let folders = context.settings.tools.search_path.iter();
    let mut found: Vec<_> = folders.flat_map(|folder| files::children(folder)).collect();
    found.retain(|path| number(path).is_some() && platform::is_program(path));
    found.sort_by_key(|path| std::cmp::Reverse(number(path)));
    found
}

pub(crate) fn managed(context: &Context) -> Toolchains {
    Toolchains { root: context.settings.tools.toolchains_dir.clone() }
}
