//! Carries out one step: takes its output from the object cache, or runs its command.

use super::{log::Ended, objects::Objects, processes::Processes, sccache, sccache::Sccache};
use crate::compile::graph::{Kind, Step, Tool, relative};
use crate::{files, hash, platform::linker, prelude::*, tools::Launchers};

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

/// The names in a dependency file that a compiler wrote for make.
pub(crate) fn listed_in(text: &str) -> Vec<String> {
    let text = text.replace("\\\n", " ").replace("\\ ", "\0").replace("\\#", "#").replace("$$", "$");
    let names = text.split_once(':').unwrap_or_default().1.split_whitespace();
    names.map(|name| name.replace('\0', " ")).collect()
}

impl Runner<'_> {
    fn announce(&self, verb: &str, step: &Step) -> Result<()> {
        let name = step.source().unwrap_or(&step.output).after_last('/');
        self.processes.log.line(&format!("[nccl-src] {verb} {name}"))
    }

    /// Puts the step's output in place, if it was kept and all that it was made from is unchanged.
    pub fn reuse(&self, step: &Step) -> Result<bool> {
        let is_reused = self.keeps(step) && self.objects.restore(step, &(self.command_of)(step))?;
        if is_reused { self.announce("reused", step).map(|()| true) } else { Ok(false) }
    }

    fn keeps(&self, step: &Step) -> bool {
        self.keeps_objects && step.kind <= Kind::DeviceLink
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
                let source = relative(step.source_path(), &step.folder);
                // nvcc resolves its source's path, and sccache hashes that.
                if let Some(folder) = self.sccache_units.as_ref().filter(|_| step.tool == Tool::Nvcc) {
                    let text = format!("#include \"{source}\"\n");
                    let unit = folder.join(format!("{:.16}.cu", hash::sha256(&text)));
                    files::write_if_changed(&unit, &text)?;
                    let named = arguments.iter_mut().filter(|word| **word == source);
                    named.for_each(|word| *word = unit.to_text());
                    arguments.push("-I.".into());
                }
                arguments.splice(..0, self.launcher(step).map(|program| program.to_text()));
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
            let (output, printed) = (&step.output, &ended.printed);
            processes.log.line(&format!("[nccl-src] {output} failed in the cluster:\n{printed}"))?;
            cluster.note_failure(ended.printed);
            sccache::keep_here(&mut here);
        } else if step.kind == Kind::DeviceLink {
            // It runs without nvcc's profile, which would say where its tools are.
            here.env("PATH", processes.search_path(&processes.cuda_tools));
        }
        processes.run_in_slot(here)
    }

    /// Returns the CPU seconds that it took.
    pub fn run(&self, step: &Step) -> Result<f64, Failure> {
        let (root, failed) = (self.root, |printed: String| Failure::Step(step.clone().into(), printed));
        let (folder, output) = (root.join(&step.folder), root.join(&step.output));
        if (Kind::InsertImages..=Kind::CompareLayouts).contains(&step.kind) {
            let inputs = step.inputs().map(|input| files::read(&root.join(input))).collect::<Result<_>>()?;
            let unknown = failed("error: its GPU code has an unknown format".into());
            let bytes = (self.edit)(step, inputs)?.ok_or(unknown)?;
            return Ok(files::write(&output, bytes).map(|()| 0.0)?);
        }
        files::create_dir(output.parent().unwrap_or(root))?;
        if step.kind <= Kind::DeviceLink {
            // It may be a link to a kept file, which a compiler would write through.
            files::remove(&output)?;
        }
        let arguments = (self.command_of)(step);
        let launched = self.launched(step, arguments.clone())?;
        let (ended, mut read, mut printed) = (self.start(step, &launched)?, Vec::new(), String::new());
        for line in ended.printed.lines() {
            match (step.kind == Kind::Link).then(|| linker::traced_in(line, &folder)).flatten() {
                Some(file) => read.push(file),
                None => printed += &format!("{line}\n"),
            }
        }
        self.processes.log.step(&launched, &printed, &step.output, &ended)?;
        if !ended.succeeded {
            return Err(failed(printed));
        } else if step.kind == Kind::DeviceLink {
            read.extend(step.inputs().map(|input| relative(input, &step.folder)));
        } else if step.kind <= Kind::Compile {
            let listed = listed_in(&files::read(&root.join(format!("{}.read", step.output)))?.to_text());
            let is_unit = |name: &Path| self.sccache_units.iter().any(|units| name.starts_with(units));
            read.extend(listed.into_iter().filter(|name| !name.ends_with(".gch") && !is_unit(name.as_ref())));
        }
        let rows = self.objects.digests_after_use(step, read);
        self.keeps(step).then(|| self.objects.store(step, &arguments, &rows)).transpose()?;
        Ok(self.announce("compiled", step).map(|()| ended.cpu_seconds)?)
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
