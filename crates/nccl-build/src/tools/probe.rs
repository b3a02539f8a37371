//! Asks a C++ compiler what it is.

use super::process;
use crate::{context::Context, hash, prelude::*};

pub(super) struct Probe<'a> {
    context: &'a Context,
    path: &'a Path,
    macros: String,
}

impl<'a> Probe<'a> {
    /// It preprocesses an empty file with these flags. The error is the compiler's complaint.
    pub fn new(context: &'a Context, path: &'a Path, flags: &[String]) -> OrWhy<Self> {
        let mut command = process::command(context, path);
        match process::capture(command.args(["-E", "-dM", "-x", "c++", "/dev/null"]).args(flags)) {
            Ok((true, macros)) => Ok(Self { context, path, macros }),
            Ok((false, printed)) => Err(process::first_complaint(&printed).into()),
            Err(error) => Err(error.problem().into()),
        }
    }

    /// What it prints for these arguments, which have spaces between.
    pub fn ask(&self, arguments: &str) -> String {
        let ended = process::capture(process::command(self.context, self.path).args(arguments.split(' ')));
        ended.map(|(_, printed)| printed).unwrap_or_default()
    }

    pub fn macros_sha256(&self) -> String {
        let definitions =
            BTreeSet::from_iter(self.macros.lines().filter(|line| line.starts_with("#define ")));
        hash::sha256(String::from_iter(definitions))
    }

    /// Of a macro, without quotes. Empty if there is none.
    pub fn value(&self, name: &str) -> &str {
        let start = format!("#define {name} ");
        let found = memchr::memmem::find(self.macros.as_bytes(), start.as_bytes());
        found.map_or("", |at| self.macros[at + start.len()..].up_to('\n')).trim_matches(['"', ' '])
    }

    pub fn linker(&self) -> String {
        let is_banner = |line: &&str| line.starts_with("GNU ") || line.contains("LLD ");
        self.ask("-Wl,--version").lines().find(is_banner).unwrap_or("unknown linker").into()
    }
}
