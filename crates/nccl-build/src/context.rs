//! The one place that reads the environment, and the way events leave the engine.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{
    Error, Event,
    error::{IoResultExt, Result},
    files,
};

#[derive(Clone)]
pub(crate) struct Context {
    pub variables: BTreeMap<OsString, OsString>,
    pub observer: Arc<dyn Fn(Event<'_>) + Send + Sync>,
    pub in_build_script: bool,
}

impl Context {
    pub fn from_process() -> Self {
        Self { variables: std::env::vars_os().collect(), observer: Arc::new(|_| {}), in_build_script: false }
    }

    pub fn emit(&self, event: Event<'_>) {
        (self.observer)(event);
    }

    pub fn note(&self, text: impl AsRef<str>) {
        self.emit(Event::Note(text.as_ref()));
    }

    pub fn warn(&self, text: impl AsRef<str>) {
        self.emit(Event::Warning(text.as_ref()));
    }

    /// For what Cargo sets anew on each run, which must not cause the next one.
    pub fn cargo_variable(&self, name: &str) -> Option<&str> {
        self.variables.get(OsStr::new(name))?.to_str().filter(|_| self.in_build_script)
    }

    /// A blank variable counts as unset.
    pub fn os(&self, name: &str) -> Option<&OsStr> {
        self.emit(Event::VariableRead(name));
        let value = self.variables.get(OsStr::new(name))?;
        (!value.as_encoded_bytes().trim_ascii().is_empty()).then_some(value)
    }

    pub fn text(&self, name: &str) -> Option<String> {
        Some(self.os(name)?.to_string_lossy().trim().to_owned())
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        match self.text(name).map(|text| text.to_lowercase()).as_deref() {
            Some("1" | "true" | "yes" | "on") => Ok(true),
            None | Some("0" | "false" | "no" | "off") => Ok(false),
            Some(other) => Err(Error::new(
                format!("{name} is `{other}`, which is neither on nor off"),
                "set it to 1 or 0",
            )),
        }
    }

    pub fn path(&self, name: &str) -> Result<Option<PathBuf>> {
        self.os(name).map(|value| self.absolute(Path::new(value))).transpose()
    }

    /// Cargo runs a build script in its crate's folder, but users mean the folder they are in.
    pub fn absolute(&self, path: &Path) -> Result<PathBuf> {
        if let (Ok(rest), true) = (path.strip_prefix("~"), path.is_relative())
            && let Some(home) = self.os("HOME")
        {
            return Ok(Path::new(home).join(rest));
        }
        if path.is_relative()
            && self.in_build_script
            && let Some(shell_dir) = self.os("PWD")
        {
            return Ok(Path::new(shell_dir).join(path));
        }
        std::path::absolute(path).cannot("resolve", path)
    }

    pub fn search_path(&self) -> Vec<PathBuf> {
        let path = self.os("PATH").unwrap_or_default();
        std::env::split_paths(path).filter(|dir| dir.is_absolute()).collect()
    }

    pub fn which(&self, name: &str) -> Option<PathBuf> {
        self.search_path().iter().map(|dir| dir.join(name)).find(|path| files::is_program(path))
    }

    /// The program that a setting names, by path or by name. A wrong one is an error.
    pub fn program(&self, setting: &str, value: &OsStr) -> Result<PathBuf> {
        let found = match value.to_str() {
            Some(name) if !name.contains('/') => self.which(name),
            _ => Some(self.absolute(Path::new(value))?).filter(|path| files::is_program(path)),
        };
        found.ok_or_else(|| {
            Error::new(
                format!("{setting} is `{}`, but there is no such program", value.display()),
                format!("install it, correct {setting}, or unset it"),
            )
        })
    }

    pub fn program_from(&self, variable: &str) -> Result<Option<PathBuf>> {
        self.os(variable).map(|value| self.program(variable, value)).transpose()
    }

    /// The user's cache folder, whatever `NCCL_SRC_CACHE` says.
    pub fn user_cache_dir(&self) -> Option<PathBuf> {
        let xdg = self.os("XDG_CACHE_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
        let base = xdg.or_else(|| Some(Path::new(self.os("HOME")?).join(".cache")))?;
        Some(base.join("nccl-src"))
    }
}

#[cfg(test)]
impl Context {
    pub fn with(variables: &[(&str, &str)]) -> Self {
        let variables = variables.iter().map(|(name, value)| (name.into(), value.into())).collect();
        Self { variables, ..Self::from_process() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blank_is_unset_and_flags_are_strict() {
        let context = Context::with(&[("A", " "), ("B", "TRUE"), ("C", "off"), ("D", "maybe")]);
        assert_eq!(context.text("A"), None);
        assert_eq!(["A", "B", "C"].map(|name| context.flag(name).unwrap()), [false, true, false]);
        assert!(context.flag("D").unwrap_err().problem().contains("D is `maybe`"));
    }

    #[test]
    fn a_build_script_resolves_paths_from_the_shells_folder() {
        let mut context = Context::with(&[("PWD", "/project"), ("HOME", "/home/u")]);
        context.in_build_script = true;
        assert_eq!(context.absolute(Path::new("a/b")).unwrap(), Path::new("/project/a/b"));
        assert_eq!(context.absolute(Path::new("~/b")).unwrap(), Path::new("/home/u/b"));
    }
}
