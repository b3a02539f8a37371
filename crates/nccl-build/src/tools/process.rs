//! Starts tools in an environment where nothing outside the plan changes their output.

use std::process::{Command, Stdio};

use crate::{context::Context, model::version, prelude::*};

pub(crate) fn command(context: &Context, program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(&context.settings.tools.environment.visible).stdin(Stdio::null());
    command.env("LC_ALL", "C").env("PYTHONUTF8", "1").env("PYTHONHASHSEED", "0");
    command
}

/// Whether the command succeeded, and all that it printed.
pub(crate) fn capture(command: &mut Command) -> Result<(bool, String)> {
    let output = command.output().cannot("run", Path::new(command.get_program()))?;
    Ok((output.status.success(), [output.stdout, output.stderr].concat().to_text()))
}

/// What the command printed, or an error with its first complaint.
pub(crate) fn output(command: &mut Command, fix: &str) -> Result<String> {
    let (succeeded, text) = capture(command)?;
    bail_if!(!succeeded, "{} failed: {}", command.get_program().display(), first_complaint(&text);
        fix: "{fix}");
    Ok(text)
}

/// The number after `marker` in what it prints for `--version`.
pub(super) fn version_of(context: &Context, program: &Path, marker: &str) -> Option<Vec<u32>> {
    version::after(&output(command(context, program).arg("--version"), "").ok()?, marker)
}

pub(crate) fn first_complaint(text: &str) -> &str {
    let complains = |line: &&str| line.contains("error") || line.contains("fatal");
    // A probe of the compiler prints its macros, and some of their names hold these words.
    let mut lines = text.lines().filter(|line| !line.starts_with("#define "));
    lines.clone().find(complains).or(lines.next()).unwrap_or("it printed nothing").trim()
}
