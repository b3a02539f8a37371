//! Turns variables into values. It notes each one that Cargo must watch, and each one that is wrong.

use std::ffi::{OsStr, OsString};

use super::table::{SETTINGS, Setting};
use super::{given::Given, values};
use crate::{model::Location, model::kernels::nearest, prelude::*};

pub(crate) type Variables = BTreeMap<OsString, OsString>;
type Parse<T> = fn(&str) -> Result<T>;

/// A program or folder, with the variable that named it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Named {
    pub variable: String,
    pub value: PathBuf,
}

pub(super) struct Reader<'a> {
    pub variables: &'a Variables,
    pub given: &'a Given,
    pub in_build_script: bool,
    pub watched: BTreeSet<String>,
    pub problems: Vec<(&'static str, Error)>,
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
        result.map_err(|error| self.problems.push((subject, error))).unwrap_or_default()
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
        let ours = hidden_from_tools.iter().filter(|name| name.starts_with("NCCL_SRC_"));
        let unknown = ours.filter(|name| SETTINGS.iter().all(|setting| setting.variable != *name));
        let idle = "is no setting, and has no effect";
        let warning = |name: &_| format!("the variable {name} {idle}; {}", meant_by(name));
        unknown.map(String::as_str).filter(|name| self.watch(name).is_some()).map(warning).collect()
    }

    pub fn cargo_variable(&self, name: &str) -> Option<&'a str> {
        self.unwatched(name)?.to_str().filter(|_| self.in_build_script)
    }

    pub fn is_given(&self, setting: &Setting) -> bool {
        self.given.values.get(setting.variable).and_then(unless_blank).is_some()
    }

    /// A blank value counts as unset.
    pub fn os(&mut self, setting: &Setting) -> Option<&'a OsStr> {
        let given = self.given.values.get(setting.variable).and_then(unless_blank);
        given.or_else(|| self.watch(setting.variable))
    }

    pub fn text(&mut self, setting: &Setting) -> Option<String> {
        Some(self.os(setting)?.to_string_lossy().trim().to_owned())
    }

    pub fn parsed<T>(&mut self, subject: &'static str, setting: &Setting, parse: Parse<T>) -> Option<T> {
        let parsed = parse(&self.text(setting)?).map_err(|error| error.within(setting.variable));
        self.checked(subject, parsed.map(Some))
    }

    pub fn flag(&mut self, subject: &'static str, setting: &Setting) -> bool {
        self.parsed(subject, setting, values::switch).unwrap_or(false)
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

    pub fn path(&mut self, setting: &Setting) -> Option<PathBuf> {
        let path = Path::new(self.os(setting)?);
        Some(if self.is_given(setting) { self.absolute(path) } else { self.absolute_from_shell(path) })
    }

    pub fn folder(&mut self, setting: &Setting) -> Option<Named> {
        Some(Named { value: self.path(setting)?, variable: setting.variable.into() })
    }

    /// A bare name is left to be looked for on the search path.
    pub fn program(&mut self, setting: &Setting) -> Option<Named> {
        let name = PathBuf::from(self.os(setting)?);
        let value = if name.iter().count() == 1 && name.is_relative() { name } else { self.path(setting)? };
        Some(Named { variable: setting.variable.into(), value })
    }

    pub fn location(&mut self, subject: &'static str, setting: &Setting) -> Option<Location> {
        let text = self.text(setting)?;
        let url = Location::Url(text.clone());
        let location = match text.split_once("://").map(|(scheme, rest)| (scheme.to_lowercase(), rest)) {
            None => return self.path(setting).map(Location::File),
            Some((scheme, path)) if scheme == "file" => Ok(Location::File(path.into())),
            Some((scheme, _)) if scheme.is_among("http https") => Ok(url),
            _ => Err(error!("cannot fetch {url}"; fix: "give a path, or an http or https URL")),
        };
        self.checked(subject, location.map(Some))
    }
}
