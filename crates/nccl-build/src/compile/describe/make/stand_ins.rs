//! Runs the tree's Makefile with scripts in place of its compilers and its archiver. Each script hands its
//! command to us, waits, and then does what we answer.

use std::io::{BufRead, BufReader, Write};
use std::{fs::File, process::Command, sync::Mutex, thread};

use crate::compile::graph::{Kind, Step, Tool};
use crate::compile::workspace::{Commands, Workspace};
use crate::{compile::describe::call::Call, compile::run::Ended, error::without_panic, files, platform};
use crate::{prelude::*, text::for_shell};

/// Each make hands its commands the list of the files that it has read.
const BUILD_FILES: &str = "NCCL_SRC_BUILD_FILES";

/// Make and the shell set these by themselves.
const INCIDENTAL: &str = "MAKEFLAGS MFLAGS MAKELEVEL MAKEOVERRIDES MAKE_RESTARTS PWD OLDPWD SHLVL _";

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

fn assignment(text: &str) -> Option<(String, String)> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into()))
}

struct Server<'a, F> {
    commands: &'a Commands<'a>,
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
        let is_own =
            |(name, value): &(String, _)| !name.is_among(INCIDENTAL) && self.given.get(name) != Some(value);
        let variables = fields.filter_map(|field| assignment(field?)).filter(is_own).collect();
        Some(Call { tool, folder, arguments, variables })
    }

    /// The shell's line that ends the script.
    fn answer(&self, request: &[u8]) -> Result<String> {
        let Some(mut call) = self.parse(request) else {
            bail!("the Makefile has a command that is not UTF-8 text"; fix: "rename what it names");
        };
        let read = call.variables.remove(BUILD_FILES).unwrap_or_default();
        self.build_files.lock().expect("no step panics").extend(read.split_whitespace().map(PathBuf::from));
        let step = call.to_step(&self.commands.root);
        let (command, output) = (for_shell(&self.commands.of(&step)), self.commands.root.join(&step.output));
        Ok(match if step.kind == Kind::Other { Answer::RunAsItIs } else { (self.decide)(&call, step)? } {
            Answer::NoHeaders => format!("echo unit.o: {}", for_shell(call.sources())),
            Answer::Done => {
                let usual = call.has("-MD -MMD").then(|| output.with_extension("d"));
                let list = call.value_of("-MF").map(|name| call.folder.join(name)).or(usual);
                list.map_or(Ok(()), |list| files::write(&list, "unit.o:\n")).map(|()| "exit 0".into())?
            }
            Answer::Failed => "exit 1".into(),
            Answer::RunAsItIs => format!("PATH={}\nexec {command}", for_shell([&self.search_path])),
        })
    }

    fn serve(&self, id: &str) -> Result<()> {
        let [request, answer, wait] =
            ["call", "answer", "wait"].map(|end| self.calls.join(id).with_extension(end));
        let line = files::read(&request).and_then(|request| without_panic(|| self.answer(&request)));
        let written = files::write(&answer, line.as_deref().unwrap_or("exit 1"));
        // A later script may get the same id.
        let mut pipe = open_pipe(&wait).cannot("open", &wait)?;
        let woken = files::remove(&wait).and(pipe.write_all(b"\n").cannot("write", &wait));
        woken.and(written).and(line.map(drop))
    }
}

/// Runs `make` to its end. `decide` gets each command that is understood, on a thread of its own.
/// Returns the build files too.
pub(super) fn run(
    Workspace { processes, commands, .. }: &Workspace<'_>,
    mut make: Command,
    name_in_log: &str,
    decide: impl Fn(&Call, Step) -> Result<Answer> + Sync,
) -> Result<(Ended, Vec<PathBuf>)> {
    let calls = processes.run_dir.join("calls");
    files::empty_dir(&calls)?;
    for name in ["compilers/c++", "compilers/nvcc", "compilers/clang", "bin/ar"] {
        files::write_program(&path(&commands.root, name), script(name.after_last('/'), &calls))?;
    }
    make.arg(format!("{BUILD_FILES}=$(abspath $(MAKEFILE_LIST))"));
    make.env("PATH", processes.search_path(&[path(&commands.root, "bin")]));
    let set = make.get_envs().filter_map(|(name, value)| Some((name.to_text(), value?.to_text())));
    let given = set.chain(make.get_args().filter_map(|word| assignment(word.to_str()?))).collect();

    let (next, search_path) = (calls.join("next"), processes.search_path(&[]).to_text());
    let queue = &platform::make_pipe(&next).and_then(|()| open_pipe(&next)).cannot("create", &next)?;
    let server = &Server { commands, calls, given, search_path, build_files: Mutex::default(), decide };
    thread::scope(|scope| {
        let make = scope.spawn(move || (processes.run_logged(make, name_in_log), { queue }.write_all(b"\n")));
        let ids = BufReader::new(queue).lines().map_while(|id| id.ok().filter(|id| !id.is_empty()));
        let served: Vec<_> = ids.map(|id| scope.spawn(move || server.serve(&id))).collect();
        let served = served.into_iter().try_for_each(|thread| thread.join().expect("no step panics"));
        let ended = served.and(make.join().expect("no step panics").0)?;
        Ok((ended, server.build_files.lock().expect("no step panics").clone()))
    })
}
