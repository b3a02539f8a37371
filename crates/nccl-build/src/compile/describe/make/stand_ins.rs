//! Runs the tree's Makefile with scripts in place of its compilers and its archiver. Each script hands its
//! command to us, waits, and then does what we answer.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::{collections::BTreeMap, fs::File, process::Command, sync::Mutex, thread};

use crate::compile::graph::{Kind, Step, Tool};
use crate::compile::run::{Ended, Processes};
use crate::error::{Error, IoResultExt, Result, without_panic};
use crate::{compile::describe::call::Call, compile::workspace::Commands, files, platform};

/// Each make hands its commands the list of the files that it has read.
const BUILD_FILES: &str = "NCCL_SRC_BUILD_FILES";

/// Make and the shell set these by themselves.
const INCIDENTAL: [&str; 9] =
    ["MAKEFLAGS", "MFLAGS", "MAKELEVEL", "MAKEOVERRIDES", "MAKE_RESTARTS", "PWD", "OLDPWD", "SHLVL", "_"];

pub(super) enum Answer {
    /// The step's output is in place.
    Done,
    Failed,
    /// The script runs the command itself.
    RunAsItIs,
    /// For a scan. Every build starts in an empty folder, so make has no use for the list.
    NoHeaders,
}

pub(crate) fn path(root: &Path, name: &str) -> PathBuf {
    root.join("stand-ins").join(name)
}

/// With both ends open, it waits for no other program.
fn open_pipe(path: &Path) -> std::io::Result<File> {
    File::options().read(true).write(true).open(path)
}

/// `calls` is a folder with a plain path.
fn script(name: &str, calls: &Path) -> String {
    format!(
        "#!/bin/sh\nat={}/$$\n{{ printf '%s\\0' {name} \"$PWD\" $# \"$@\" && env -0; }} >$at.call &&\n\
         mkfifo $at.wait && exec 9<>$at.wait && echo $$ >${{at%/*}}/next && read -r _ <&9 || exit\n\
         exec 9<&-\n. $at.answer\n",
        calls.display()
    )
}

struct Server<'a, F> {
    commands: &'a Commands,
    calls: PathBuf,
    /// The variables that make was given, by the environment and on its command line.
    given: BTreeMap<String, String>,
    search_path: String,
    build_files: Mutex<Vec<PathBuf>>,
    decide: F,
}

impl<F: Fn(&Call, Step) -> Result<Answer> + Sync> Server<'_, F> {
    fn parse(&self, bytes: &[u8]) -> Option<Call> {
        let mut fields = bytes.split(|&byte| byte == 0).map(|field| str::from_utf8(field).ok());
        let tool = match fields.next()?? {
            "c++" => Tool::Cxx,
            "nvcc" => Tool::Nvcc,
            "clang" => Tool::Clang,
            other => Tool::Other(other.to_owned()),
        };
        let (folder, count) = (fields.next()??.into(), fields.next()??.parse().ok()?);
        let arguments =
            fields.by_ref().take(count).map(|word| Some(word?.to_owned())).collect::<Option<_>>()?;
        let is_the_makefiles = |(name, value): &(&str, &str)| {
            !INCIDENTAL.contains(name) && self.given.get(*name).is_none_or(|given| given != value)
        };
        let variables = fields.filter_map(|field| field?.split_once('=')).filter(is_the_makefiles);
        let variables = variables.map(|(name, value)| (name.into(), value.into())).collect();
        Some(Call { tool, folder, arguments, variables })
    }

    /// The shell's line that ends the script.
    fn answer(&self, request: &[u8]) -> Result<String> {
        let not_text =
            || Error::new("the Makefile has a command that is not UTF-8 text", "rename what it names");
        let mut call = self.parse(request).ok_or_else(not_text)?;
        let read = call.variables.remove(BUILD_FILES).unwrap_or_default();
        self.build_files.lock().expect("no step panics").extend(read.split_whitespace().map(PathBuf::from));
        let step = call.to_step(&self.commands.root);
        let quoted =
            |words: &[String]| shlex::try_join(words.iter().map(String::as_str)).expect("none holds a NUL");
        let search_path = quoted(std::slice::from_ref(&self.search_path));
        let as_it_is = format!("PATH={search_path}\nexec {}", quoted(&self.commands.of(&step)));
        let (kind, output) = (step.kind, self.commands.root.join(&step.output));
        Ok(match if kind == Kind::Other { Answer::RunAsItIs } else { (self.decide)(&call, step)? } {
            Answer::NoHeaders => {
                format!("echo unit.o: {}", quoted(&call.sources().cloned().collect::<Vec<_>>()))
            }
            Answer::Done => {
                let usual = call.has(&["-MD", "-MMD"]).then(|| output.with_extension("d"));
                if let Some(list) = call.value_of("-MF").map(|name| call.folder.join(name)).or(usual) {
                    files::write_atomically(&list, b"unit.o:\n", false)?;
                }
                "exit 0".into()
            }
            Answer::Failed => "exit 1".into(),
            Answer::RunAsItIs => as_it_is,
        })
    }

    fn serve(&self, id: &str) -> Result<()> {
        let [request, answer, wait] =
            ["call", "answer", "wait"].map(|end| self.calls.join(format!("{id}.{end}")));
        let line = files::read(&request).and_then(|request| without_panic(|| self.answer(&request)));
        let written = files::write_atomically(&answer, line.as_deref().unwrap_or("exit 1").as_bytes(), false);
        // A later script may get the same id.
        let mut pipe = open_pipe(&wait).cannot("open", &wait)?;
        let woken = files::remove(&wait).and(pipe.write_all(b"\n").cannot("write", &wait));
        woken.and(written).and(line.map(drop))
    }
}

/// Runs `make` to its end. `decide` gets each command that is understood, on a thread of its own.
/// Returns the build files too.
pub(super) fn run(
    processes: &Processes<'_>,
    commands: &Commands,
    mut make: Command,
    name_in_log: &str,
    decide: impl Fn(&Call, Step) -> Result<Answer> + Sync,
) -> Result<(Ended, Vec<PathBuf>)> {
    let calls = processes.run_dir.join("calls");
    files::remove(&calls).and_then(|()| files::create_dir(&calls))?;
    for name in ["compilers/c++", "compilers/nvcc", "compilers/clang", "bin/ar"] {
        let text = script(&files::name_of(Path::new(name)), &calls);
        files::write_atomically(&path(&commands.root, name), text.as_bytes(), true)?;
    }
    processes.search_first(make.arg(format!("{BUILD_FILES}=$(abspath $(MAKEFILE_LIST))")), &[]);
    let text = |text: &std::ffi::OsStr| text.to_string_lossy().into_owned();
    let variables = |make: &Command| -> BTreeMap<_, _> {
        let assigned = make.get_args().filter_map(|word| word.to_str()?.split_once('='));
        let set = make.get_envs().filter_map(|(name, value)| Some((text(name), text(value?))));
        set.chain(assigned.map(|(name, value)| (name.to_owned(), value.to_owned()))).collect()
    };
    let search_path = variables(&make).remove("PATH").unwrap_or_default();
    processes.search_first(&mut make, &[path(&commands.root, "bin")]);

    let next = calls.join("next");
    let queue = &platform::make_pipe(&next).and_then(|()| open_pipe(&next)).cannot("create", &next)?;
    let (given, build_files) = (variables(&make), Mutex::default());
    let server = &Server { commands, calls, given, search_path, build_files, decide };
    thread::scope(|scope| {
        let make =
            scope.spawn(move || (processes.run_logged(make, name_in_log), { queue }.write_all(b"\n")).0);
        let ids = BufReader::new(queue).lines().map_while(|id| id.ok().filter(|id| !id.is_empty()));
        let served: Vec<_> = ids.map(|id| scope.spawn(move || server.serve(&id))).collect();
        let served: Result<()> =
            served.into_iter().try_for_each(|thread| thread.join().expect("no step panics"));
        let ended = served.and(make.join().expect("no step panics"))?;
        Ok((ended, server.build_files.lock().expect("no step panics").clone()))
    })
}
