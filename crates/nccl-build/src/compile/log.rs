//! The build log, and commands whose output goes to it.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::{Command, ExitStatus},
};

use crate::{
    error::{IoResultExt, Result},
    files,
};

pub(super) struct Log {
    path: PathBuf,
    file: File,
}

pub(super) struct Outcome {
    pub status: ExitStatus,
    pub lines: Vec<String>,
}

impl Log {
    pub fn create(path: &Path) -> Result<Self> {
        files::write_atomically(path, b"", false)?;
        Ok(Self {
            path: path.to_owned(),
            file: File::options().append(true).open(path).cannot("open", path)?,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn line(&mut self, text: &str) -> Result<()> {
        self.file.write_all(format!("{text}\n").as_bytes()).cannot("write", &self.path)
    }

    /// Runs `command` to its end, and gives each line that it prints to the log and to `on_line`.
    pub fn run(&mut self, mut command: Command, mut on_line: impl FnMut(&str)) -> Result<Outcome> {
        let program = PathBuf::from(command.get_program());
        // Not the command's Debug form, which would put the environment's secrets in the log.
        let arguments: Vec<_> = command.get_args().map(|argument| argument.to_string_lossy()).collect();
        self.line(&format!("$ {} {}", program.display(), arguments.join(" ")))?;

        let start = |command: &mut Command| {
            let (reader, writer) = io::pipe()?;
            Ok((reader, command.stdout(writer.try_clone()?).stderr(writer).spawn()?))
        };
        let (reader, mut child) = start(&mut command).cannot("run", &program)?;
        // Our copies of the pipe's writing end would keep it open.
        drop(command);

        let mut output = Vec::new();
        let mut logged = Ok(());
        for line in BufReader::new(reader).split(b'\n').map_while(io::Result::ok) {
            let line = String::from_utf8_lossy(&line).into_owned();
            logged = logged.and_then(|()| self.line(&line));
            on_line(&line);
            output.push(line);
        }
        let status = child.wait().cannot("wait for", &program)?;
        logged.map(|()| Outcome { status, lines: output })
    }
}
