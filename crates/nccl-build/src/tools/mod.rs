//! Finds the programs that a build needs. Nothing here installs or changes one.

pub(crate) mod builders;
pub(crate) mod cuda;
pub(crate) mod host;
pub(crate) mod llvm;
pub(crate) mod managed;

use std::path::PathBuf;

use crate::{context::Context, files};

/// Programs on the search path called `stem-N`, highest N first.
fn versioned_programs(context: &Context, stem: &str) -> Vec<PathBuf> {
    let number =
        |path: &PathBuf| files::name_of(path).strip_prefix(stem)?.strip_prefix('-')?.parse::<u32>().ok();
    let mut found: Vec<_> = context.search_path().iter().flat_map(|dir| files::children(dir)).collect();
    found.retain(|path| number(path).is_some() && files::is_program(path));
    found.sort_by_key(|path| std::cmp::Reverse(number(path)));
    found
}
