//! Turns variables into values. It notes each one that Cargo must watch, and each one that is wrong.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::table::{SETTINGS, Setting};
use crate::error::{Error, IoResultExt, Result};
use crate::{model::Location, model::kernels::nearest};

pub(crate) type Variables = BTreeMap<OsString, OsString>;

/// A wrong setting, under the subject that `doctor` reports it by.
pub(crate) struct Problem {
    pub subject: &'static str,
    pub error: Error,
}

/// A program or folder, with the variable that named it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Named {
    pub variable: String,
    pub value: PathBuf,
}

pub(super) struct Reader<'a> {
    pub variables: &'a Variables,
    /// Values from setters, by the name of the variable that they win over.
    pub given: &'a BTreeMap<&'static str, OsString>,
    pub in_build_script: bool,
    pub watched: BTreeSet<String>,
    pub problems: Vec<Problem>,
}

pub(super) fn on_or_off(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Some(true),
        "0" | "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

fn unless_blank(value: &OsString) -> Option<&OsStr> {
    (!value.as_encoded_bytes().trim_ascii().is_empty()).then_some(value)
}

/// What someone who set this variable wanted.
fn meant_by(variable: &str) -> String {
    let word = variable.trim_start_matches("NCCL_SRC_").to_lowercase().replace('_', "-");
    let by_flag = SETTINGS.iter().find(|setting| setting.flag.strip_prefix("--") == Some(&word));
    match word.as_str() {
        "static" | "bitcode" => format!("use the `{word}` feature (or --{word})"),
        "shared" | "download" => format!("use the `{word}` feature"),
        "jobs" | "target" => format!("give --{word} to Cargo, or to the command line"),
        "prefix" | "no-library" | "compile-commands" => format!("give --{word} to the command line"),
        _ => {
            let nearest = nearest(variable, SETTINGS.iter().map(|setting| setting.variable));
            let meant = by_flag.map(|setting| setting.variable).or(nearest).unwrap_or_default();
            format!("did you mean {meant}?")
        }
    }
}

impl<'a> Reader<'a> {
    /// The value, or a default to go on with once the error is noted under `doctor`'s subject.
    pub fn checked<T: Default>(&mut self, subject: &'static str, result: Result<T>) -> T {
        result.unwrap_or_else(|error| {
            self.problems.push(Problem { subject, error });
            T::default()
        })
    }

    /// For what differs from shell to shell, such as `PATH`, and must not make Cargo build again.
    pub fn unwatched(&self, name: &str) -> Option<&'a OsStr> {
        unless_blank(self.variables.get(OsStr::new(name))?)
    }

    pub fn watch(&mut self, name: &str) -> Option<&'a OsStr> {
        self.watched.insert(name.to_owned());
        self.unwatched(name)
    }

    /// A warning for each variable that only looks like a setting. One that is passed on to tools has a use.
    pub fn misspelt(&mut self, hidden_from_tools: &BTreeSet<String>) -> Vec<String> {
        let known = || SETTINGS.iter().map(|setting| setting.variable);
        hidden_from_tools
            .iter()
            .filter(|name| name.starts_with("NCCL_SRC_") && !known().any(|known| known == *name))
            .filter(|name| self.watch(name).is_some())
            .map(|name| format!("the variable {name} is no setting, and has no effect; {}", meant_by(name)))
            .collect()
    }

    pub fn cargo_variable(&self, name: &str) -> Option<&'a str> {
        self.unwatched(name)?.to_str().filter(|_| self.in_build_script)
    }

    pub fn is_given(&self, setting: &Setting) -> bool {
        self.given.get(setting.variable).and_then(unless_blank).is_some()
    }

    /// A blank value counts as unset.
    pub fn os(&mut self, setting: &Setting) -> Option<&'a OsStr> {
        self.given.get(setting.variable).and_then(unless_blank).or_else(|| self.watch(setting.variable))
    }

    pub fn text(&mut self, setting: &Setting) -> Option<String> {
        Some(self.os(setting)?.to_string_lossy().trim().to_owned())
    }

    pub fn parsed<T>(
        &mut self,
        subject: &'static str,
        setting: &Setting,
        parse: impl FnOnce(&str) -> Result<T>,
    ) -> Option<T> {
        let parsed = parse(&self.text(setting)?).map_err(|error| error.within(setting.variable));
        self.checked(subject, parsed.map(Some))
    }

    pub fn flag(&mut self, subject: &'static str, setting: &Setting) -> bool {
        let neither = |text: &str| Error::new(format!("`{text}` is neither on nor off"), "set it to 1 or 0");
        self.parsed(subject, setting, |text| on_or_off(text).ok_or_else(|| neither(text))).unwrap_or(false)
    }

    /// A path in code starts from the current folder, which in a build script is its crate's.
    pub fn absolute(&mut self, path: &Path) -> PathBuf {
        if let (Ok(rest), Some(home)) = (path.strip_prefix("~"), self.unwatched("HOME")) {
            return Path::new(home).join(rest);
        }
        let absolute = std::path::absolute(path).cannot("resolve", path);
        self.checked("options", absolute)
    }

    /// A path in a variable starts from the folder that the user is in, wherever Cargo runs the script.
    pub fn absolute_from_shell(&mut self, path: &Path) -> PathBuf {
        let needs_shell = self.in_build_script && path.is_relative() && !path.starts_with("~");
        match needs_shell.then(|| self.watch("PWD")).flatten() {
            Some(shell_dir) => Path::new(shell_dir).join(path),
            None => self.absolute(path),
        }
    }

    fn path_in(&mut self, setting: &Setting, path: &Path) -> PathBuf {
        if self.is_given(setting) { self.absolute(path) } else { self.absolute_from_shell(path) }
    }

    pub fn path(&mut self, setting: &Setting) -> Option<PathBuf> {
        let value = self.os(setting)?;
        Some(self.path_in(setting, Path::new(value)))
    }

    /// A bare name is left to be looked for on the search path.
    pub fn program(&mut self, setting: &Setting) -> Option<Named> {
        let value = Path::new(self.os(setting)?);
        let is_bare = value.components().count() == 1 && value.is_relative();
        let value = if is_bare { value.to_owned() } else { self.path_in(setting, value) };
        Some(Named { variable: setting.variable.to_owned(), value })
    }

    pub fn location(&mut self, subject: &'static str, setting: &Setting) -> Option<Location> {
        let text = self.text(setting)?;
        let Some((scheme, rest)) = text.split_once("://") else {
            return self.path(setting).map(Location::File);
        };
        let location = match scheme.to_lowercase().as_str() {
            "file" => Ok(Location::File(rest.into())),
            "http" | "https" => Ok(Location::Url(text)),
            _ => Err(Error::new(
                format!("cannot fetch {}", Location::Url(text)),
                "give a path, or an http or https URL",
            )),
        };
        self.checked(subject, location.map(Some))
    }
}
