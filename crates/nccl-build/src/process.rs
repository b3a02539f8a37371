//! Starts tools in an environment where nothing outside the plan changes their output.

use std::{
    path::Path,
    process::{Command, Stdio},
};

use crate::{
    Error,
    context::Context,
    error::{IoResultExt, Result},
};

/// Compilers and CMake read these. Those that we honour reach them through the plan.
const HIDDEN_VARIABLES: &str = "\
    CC CXX CFLAGS CXXFLAGS CPPFLAGS LDFLAGS CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH LIBRARY_PATH \
    LD_RUN_PATH CUDACXX CUDAARCHS CUDAFLAGS CUDAHOSTCXX NVCC_CCBIN NVCC_PREPEND_FLAGS \
    NVCC_APPEND_FLAGS INCLUDES SYSTEM_INCLUDES LIBRARIES CUDAFE_FLAGS PTXAS_FLAGS MAKEFLAGS MFLAGS \
    MAKELEVEL VERBOSE CLICOLOR_FORCE PYTHONHOME PYTHONPATH CCC_OVERRIDE_OPTIONS LANGUAGE";

pub(crate) fn command(context: &Context, program: &Path) -> Command {
    let visible = context.variables.iter().filter(|(name, _)| {
        let name = name.to_string_lossy();
        !name.starts_with("CMAKE_") && !HIDDEN_VARIABLES.split(' ').any(|hidden| hidden == name)
    });
    let mut command = Command::new(program);
    command.env_clear().envs(visible).stdin(Stdio::null());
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

/// The dotted number that follows `marker`: `[3, 25, 1]` from "cmake version 3.25.1".
pub(crate) fn version_after(text: &str, marker: &str) -> Option<Vec<u32>> {
    let rest = text.split_once(marker)?.1;
    let dotted = rest.split(|c: char| !c.is_ascii_digit() && c != '.').next()?;
    let numbers: Vec<u32> = dotted.split('.').map_while(|part| part.parse().ok()).collect();
    (!numbers.is_empty()).then_some(numbers)
}

pub(crate) fn dotted(version: &[u32]) -> String {
    version.iter().map(u32::to_string).collect::<Vec<_>>().join(".")
}
