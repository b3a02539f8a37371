//! The build that takes device code, as the comparison sees it.

use std::path::Path;

use crate::compile::graph::{Graph, Step};
use crate::compile::run::Runner;
use crate::model::{Archs, Recipe};
use crate::settings::Context;

pub(crate) struct Build<'a> {
    pub context: &'a Context,
    pub recipe: &'a Recipe,
    pub archs: &'a Archs,
    /// Before any pass.
    pub graph: &'a Graph,
    pub cxx: &'a Path,
    pub runner: Runner<'a>,
    pub jobs: usize,
    /// Makes a step give the same each time.
    pub adjust: Box<dyn Fn(&mut Step) + 'a>,
}

pub(super) fn code_of(gencode: &str) -> &str {
    gencode.rsplit('=').next().unwrap_or_default()
}
