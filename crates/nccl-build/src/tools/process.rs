//! Starts tools in an environment where nothing outside the plan changes their output.

use std::path::Path;
use std::process::{Command, Stdio};

use crate::error::{Error, IoResultExt, Result};
use crate::settings::Context;

pub(crate) fn command(context: &Context, program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(&context.settings.tools.environment.visible).stdin(Stdio::null());
    command.env("LC_ALL", "C").env("PYTHONUTF8", "1").env("PYTHONHASHSEED", "0");
    command
}

/// Whether the command succeeded, and all that it printed.
pub(crate) fn capture(command: &mut Command) -> Result<(bool, String)> {
    let output = command.output().cannot("run", Path::new(command.get_program()))?;
    let text = [output.stdout, output.stderr].concat();
    Ok((output.status.success(), String::from_utf8_lossy(&text).into_owned()))
}

/// What the command printed, or an error with its first complaint.
pub(crate) fn output(command: &mut Command, fix: &str) -> Result<String> {
    match capture(command)? {
        (true, text) => Ok(text),
        (false, text) => {
            let program = command.get_program().display();
            Err(Error::new(format!("{program} failed: {}", first_complaint(&text)), fix))
        }
    }
}

pub(crate) fn first_complaint(text: &str) -> &str {
    let complains = |line: &&str| line.contains("error") || line.contains("fatal");
    // A probe of the compiler prints its macros, and some of their names hold these words.
    let mut lines = text.lines().filter(|line| !line.starts_with("#define "));
    lines.clone().find(complains).or(lines.next()).unwrap_or("it printed nothing").trim()
}
