//! Asks a C++ compiler what it is.

use super::process;
use crate::{context::Context, prelude::*};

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

    pub fn definitions(&self) -> BTreeSet<&str> {
        self.macros.lines().filter(|line| line.starts_with("#define ")).collect()
    }

    /// Of a macro, without quotes. Empty if there is none.
    pub fn value(&self, name: &str) -> &str {
        let start = format!("#define {name} ");
        self.macros.lines().find_map(|line| line.strip_prefix(&start)).unwrap_or("").trim_matches(['"', ' '])
    }

    pub fn linker(&self) -> String {
        let is_banner = |line: &&str| line.starts_with("GNU ") || line.contains("LLD ");
        self.ask("-Wl,--version").lines().find(is_banner).unwrap_or("unknown linker").into()
    }
}
