//! Asks nvcc whether sources whose tokens have changed still give the donor's code.
//!
//! It compares fully optimised PTX. With `-Ofc=max` that would be ten times as fast, and blind to a changed
//! `#pragma unroll`.

use super::changes::shown;
use crate::compile::graph::{Graph, Kind, Step};
use crate::compile::run::{Runner, schedule};
use crate::model::{Archs, Recipe};
use crate::{compile::run::objects::unless_passed, context::Context, files, prelude::*};

const SIDES: [&str; 2] = ["compared/ours", "compared/donor"];
/// The PTX of a source costs nearly as much as its compile, and is needed twice.
const MOST_SOURCES: usize = 3;

/// The build that takes device code, as the comparison sees it.
pub(crate) struct Build<'a> {
    pub context: &'a Context,
    pub recipe: &'a Recipe,
    pub archs: &'a Archs,
    /// Before any pass.
    pub graph: &'a Graph,
    pub cxx: &'a Path,
    pub runner: Runner<'a>,
    pub jobs: usize,
    /// Makes a step give the same each time.
    pub adjust: Box<dyn Fn(&mut Step) + 'a>,
}

/// A compile, with a change to what it reads.
type Doubt<'a> = (&'a Step, String);

/// The same compile in the copy of one side, for one architecture, as far as `mode` goes.
fn question(build: &Build<'_>, step: &Step, side: &str, gencode: &str, mode: &str) -> Step {
    let mut step = step.clone().with_gencode(&[gencode]);
    (build.adjust)(&mut step);
    step.remove_flag("-c");
    // Our other flags are for what follows the PTX, or for line numbers.
    step.add_flags(build.recipe.flags.nvcc.iter().filter(|flag| flag.starts_with("-Xcompiler")));
    step.add_flags([mode]);
    let source = format!("{side}/{}", step.source_path());
    let output = format!("{side}/{}.{}{mode}", step.output, gencode.after_last('='));
    Step { kind: Kind::Other, folder: format!("{side}/{}", step.folder), ..step.with_files([source], output) }
}

/// The first of these architectures for which the two sides differ.
fn first_difference(build: &Build<'_>, step: &Step, all: &[&str], mode: &str) -> OrWhy<Option<String>> {
    let pairs =
        Vec::from_iter(all.iter().map(|value| SIDES.map(|side| question(build, step, side, value, mode))));
    let failed = || format!("nvcc cannot compare {}", shown(step.source_path()));
    schedule::run(&build.runner, pairs.as_flattened(), build.jobs, None).map_err(|_| failed())?;
    let code = |step: &Step| {
        let text = files::read(&build.runner.root.join(&step.output)).map_err(|_| failed())?;
        // The preprocessor's markers say only where a line came from.
        let is_marker = |line: &&[u8]| line.starts_with(b"# ") && line.get(2).is_some_and(u8::is_ascii_digit);
        let lines = text.split(|byte| *byte == b'\n').filter(|line| !is_marker(line)).map(<[u8]>::trim_ascii);
        Ok::<_, String>(Vec::from_iter(lines.filter(|line| !line.is_empty())).join(&b'\n'))
    };
    for (value, [ours, its]) in all.iter().zip(&pairs) {
        if code(ours)? != code(its)? {
            return Ok(Some(value.to_string()));
        }
    }
    Ok(None)
}

fn lay_out(root: &Path, graphs: [&Graph; 2]) -> Result<()> {
    SIDES.iter().map(|side| root.join(side)).zip(graphs).try_for_each(|(side, graph)| {
        files::remove(&side).and_then(|()| graph.files.write_into(&side))?;
        ["cuda", "builtin"].iter().try_for_each(|name| files::link(&side.join(name), &root.join(name)))
    })
}

fn ask(build: &Build<'_>, base: &Graph, doubted: &[Doubt<'_>]) -> OrWhy {
    build.context.phase("Comparing", format!("{} source(s) of device code with the donor's", doubted.len()));
    lay_out(build.runner.root, [build.graph, base]).map_err(|error| error.problem().to_owned())?;
    let mut differing = Vec::new();
    for (step, change) in doubted {
        let first = first_difference(build, step, &step.gencode(), "-E")?;
        differing.extend(first.map(|first| (step, shown(step.source_path()), change, first)));
        if let Some((_, name, change, _)) = differing.first().filter(|_| differing.len() > MOST_SOURCES) {
            return Err(format!("{change}, and that reaches {name} and many more"));
        }
    }
    for (step, name, change, first) in differing {
        let others = Vec::from_iter(step.gencode().into_iter().filter(|value| *value != first));
        for gencode in [&[&*first][..], &others] {
            if let Some(value) = first_difference(build, step, gencode, "-ptx")? {
                return Err(format!("{change}, and {name} gives other code for {}", value.after_last('=')));
            }
        }
    }
    Ok(())
}

/// `read` is a hash of all that they read.
pub(super) fn gives_same_code(build: &Build<'_>, base: &Graph, doubted: &[Doubt<'_>], read: &str) -> OrWhy {
    let commands = Vec::from_iter(doubted.iter().map(|(step, _)| (build.runner.command_of)(step)));
    let (root, given) = (build.runner.root, (commands, read, build.recipe.tools()));
    let asked = || unless_passed(root, given, || ask(build, base, doubted));
    let answer = if doubted.is_empty() { Ok(()) } else { asked() };
    _ = files::remove(&root.join("compared"));
    answer
}
