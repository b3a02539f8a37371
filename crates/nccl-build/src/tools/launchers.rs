//! Finds the programs, such as ccache, that stand before each compiler.

use super::{process, search};
use crate::{context::Context, files, prelude::*};

pub(crate) struct Launchers {
    pub cxx: Option<PathBuf>,
    /// If there is one, it is that of C++ too.
    pub nvcc: Option<PathBuf>,
    pub is_sccache: bool,
}

/// It may have another name, or be a script that starts sccache. Any other launcher is given only compiles.
fn is_sccache(context: &Context, path: &Path) -> bool {
    files::read(path).is_ok_and(|bytes| files::contains(&bytes, "sccache"))
        && process::version_of(context, path, "sccache ").is_some()
}

impl Launchers {
    pub fn find(context: &Context) -> Result<Self> {
        let tools = &context.settings.tools;
        let nvcc = search::if_named(context, &tools.launcher)?;
        let cxx = nvcc.clone().or(search::if_named(context, &tools.cxx_wrapper)?);
        Ok(Self { is_sccache: cxx.as_deref().is_some_and(|path| is_sccache(context, path)), cxx, nvcc })
    }

    pub fn nvcc_goes_through_sccache(&self) -> bool {
        self.is_sccache && self.nvcc.is_some()
    }
}
