//! Carries out one step: takes its output from the object cache, or runs its command.

use std::path::{Path, PathBuf};

use super::sccache::{self, Sccache};
use super::{log::Ended, objects::Objects, processes::Processes};
use crate::compile::graph::{Kind, Step, Tool, relative};
use crate::error::{Error, Result};
use crate::{files, hash, platform::linker, tools::Launchers};

pub(crate) enum Failure {
    /// A command ran, and printed this.
    Step(Box<Step>, String),
    Other(Error),
}

impl Failure {
    pub fn of_step(self) -> Result<(Step, String)> {
        match self {
            Self::Step(step, printed) => Ok((*step, printed)),
            Self::Other(error) => Err(error),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

/// Gives a step's program and arguments.
type CommandOf<'a> = Box<dyn Fn(&Step) -> Vec<String> + Sync + 'a>;
/// Makes the output of a step that starts no program, unless an input has an unknown format.
type Edit = fn(&Step, Vec<Vec<u8>>) -> Result<Option<Vec<u8>>>;

pub(crate) struct Runner<'a> {
    pub root: &'a Path,
    pub command_of: CommandOf<'a>,
    pub edit: Edit,
    pub processes: &'a Processes<'a>,
    pub objects: Objects,
    pub keeps_objects: bool,
    pub launchers: &'a Launchers,
    /// Where sccache finds a source under a path that names no tree.
    pub sccache_units: Option<PathBuf>,
    /// Set if it sends compiles to a cluster.
    pub cluster: Option<&'a Sccache>,
}

fn is_kept(step: &Step) -> bool {
    [Kind::Precompile, Kind::Compile, Kind::DeviceLink].contains(&step.kind)
}

/// The names in a dependency file that a compiler wrote for make.
pub(crate) fn listed_in(text: &str) -> Vec<String> {
    let text = text.replace("\\\n", " ").replace("\\ ", "\0").replace("\\#", "#").replace("$$", "$");
    let names = text.split_once(':').unwrap_or_default().1.split_whitespace();
    names.map(|name| name.replace('\0', " ")).collect()
}

impl Runner<'_> {
    fn announce(&self, verb: &str, step: &Step) -> Result<()> {
        let name = files::name_of(Path::new(step.source().unwrap_or(&step.output)));
        self.processes.log.line(&format!("[nccl-src] {verb} {name}"))
    }

    /// Puts the step's output in place, if it was kept and all that it was made from is unchanged.
    pub fn reuse(&self, step: &Step) -> Result<bool> {
        let is_reused =
            is_kept(step) && self.keeps_objects && self.objects.restore(step, &(self.command_of)(step))?;
        if is_reused { self.announce("reused", step).map(|()| true) } else { Ok(false) }
    }

    fn launcher(&self, step: &Step) -> Option<&Path> {
        let Launchers { nvcc, cxx, .. } = self.launchers;
        if step.tool == Tool::Nvcc { nvcc } else { cxx }.as_deref().filter(|_| step.kind <= Kind::Compile)
    }

    /// The command as it starts, with what does not shape its output.
    fn launched(&self, step: &Step, mut arguments: Vec<String>) -> Result<Vec<String>> {
        match step.kind {
            Kind::Link => arguments.push(linker::TRACE.into()),
            Kind::Compile | Kind::Precompile => {
                let source = relative(step.source().unwrap_or_default(), &step.folder);
                // nvcc resolves its source's path, and sccache hashes that.
                if let Some(folder) = self.sccache_units.as_ref().filter(|_| step.tool == Tool::Nvcc) {
                    let text = format!("#include \"{source}\"\n");
                    let unit = folder.join(format!("{:.16}.cu", hash::sha256(text.as_bytes())));
                    files::write_if_changed(&unit, text.as_bytes())?;
                    let named = arguments.iter_mut().filter(|word| **word == source);
                    named.for_each(|word| *word = unit.display().to_string());
                    arguments.push("-I.".into());
                }
                arguments.splice(..0, self.launcher(step).map(|program| program.display().to_string()));
                let list = relative(&step.output, &step.folder) + ".read";
                arguments.extend(["-MD".into(), "-MF".into(), list]);
            }
            _ => {}
        }
        Ok(arguments)
    }

    /// A compile for a cluster needs none of this machine's slots. If it fails there, only its result here counts.
    fn start(&self, step: &Step, launched: &[String]) -> Result<Ended> {
        let (processes, cluster) = (self.processes, self.cluster.filter(|_| self.launcher(step).is_some()));
        let command = || {
            let mut command = processes.command(Path::new(&launched[0]));
            command.args(&launched[1..]).current_dir(self.root.join(&step.folder)).envs(&step.variables);
            cluster.inspect(|_| processes.hide_credentials(&mut command));
            // sccache's shortcut past the preprocessor misses a new header that hides an old one.
            command.envs(self.launchers.is_sccache.then_some(("SCCACHE_DIRECT", "false")));
            command
        };
        let mut here = command();
        if let Some(cluster) = cluster {
            let ended = processes.run(command())?;
            if ended.succeeded {
                return Ok(ended);
            }
            processes
                .log
                .line(&format!("[nccl-src] {} failed in the cluster:\n{}", step.output, ended.printed))?;
            cluster.note_failure(ended.printed);
            sccache::keep_here(&mut here);
        } else if step.kind == Kind::DeviceLink {
            // It runs without nvcc's profile, which would say where its tools are.
            processes.search_first(&mut here, &processes.cuda_tools);
        }
        processes.run_in_slot(here)
    }

    /// Returns the CPU seconds that it took.
    pub fn run(&self, step: &Step) -> Result<f64, Failure> {
        let root = self.root;
        if (Kind::InsertImages..=Kind::CompareLayouts).contains(&step.kind) {
            let inputs = step.inputs().map(|input| files::read(&root.join(input))).collect::<Result<_>>()?;
            let unknown =
                || Failure::Step(step.clone().into(), "error: its GPU code has an unknown format".into());
            files::write_atomically(
                &root.join(&step.output),
                &(self.edit)(step, inputs)?.ok_or_else(unknown)?,
                false,
            )?;
            return Ok(0.0);
        }
        let (folder, output, arguments) =
            (root.join(&step.folder), root.join(&step.output), (self.command_of)(step));
        files::create_dir(output.parent().unwrap_or(root))?;
        if is_kept(step) {
            // It may be a link to a kept file, which a compiler would write through.
            files::remove(&output)?;
        }
        let launched = self.launched(step, arguments.clone())?;
        let ended = self.start(step, &launched)?;

        let (mut read, mut printed) = (Vec::new(), String::new());
        for line in ended.printed.lines() {
            match (step.kind == Kind::Link).then(|| linker::traced_in(line, &folder)).flatten() {
                Some(file) => read.push(file),
                None => printed += &format!("{line}\n"),
            }
        }
        self.processes.log.step(&launched, &printed, &step.output, &ended)?;
        if !ended.succeeded {
            return Err(Failure::Step(step.clone().into(), printed));
        }
        if step.kind == Kind::DeviceLink {
            read.extend(step.inputs().map(|input| relative(input, &step.folder)));
        } else if is_kept(step) {
            let listed = files::read(&root.join(format!("{}.read", step.output)))?;
            let is_real = |name: &String| {
                !name.ends_with(".gch")
                    && self.sccache_units.iter().all(|units| !Path::new(name).starts_with(units))
            };
            read.extend(listed_in(&String::from_utf8_lossy(&listed)).into_iter().filter(is_real));
        }
        let rows = self.objects.digests_after_use(step, read);
        if is_kept(step) && self.keeps_objects {
            self.objects.store(step, &arguments, &rows)?;
        }
        self.announce("compiled", step)?;
        Ok(ended.cpu_seconds)
    }

    pub fn reuse_or_run(&self, step: &Step) -> Result<f64, Failure> {
        if self.reuse(step)? { Ok(0.0) } else { self.run(step) }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_dependency_file_may_name_awkward_paths() {
        let names = super::listed_in("a.o : a.cc /my\\ dir/b\\#.h \\\n  c$$.h\n");
        assert_eq!(names, ["a.cc", "/my dir/b#.h", "c$.h"]);
    }
}
