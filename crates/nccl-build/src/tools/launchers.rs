//! Finds the programs, such as ccache, that stand before each compiler.

use std::path::PathBuf;

use super::search;
use crate::{error::Result, files, settings::Context};

#[derive(Default)]
pub(crate) struct Launchers {
    pub cxx: Option<PathBuf>,
    pub nvcc: Option<PathBuf>,
}

impl Launchers {
    pub fn find(context: &Context) -> Result<Self> {
        let tools = &context.settings.tools;
        let nvcc = search::if_named(context, &tools.launcher)?;
        Ok(Self { cxx: nvcc.clone().or(search::if_named(context, &tools.cxx_wrapper)?), nvcc })
    }

    pub fn nvcc_goes_through_sccache(&self) -> bool {
        self.nvcc.as_ref().is_some_and(|path| files::name_of(path).contains("sccache"))
    }
}
