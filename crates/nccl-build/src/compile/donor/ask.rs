//! Asks nvcc whether sources whose tokens have changed still give the donor's code.
//!
//! It compares fully optimised PTX. With `-Ofc=max` that would be ten times as fast, and blind to a changed
//! `#pragma unroll`.

use super::build::{Build, code_of};
use super::changes::shown;
use crate::compile::graph::{Graph, Kind, Step, Word, texts};
use crate::compile::run::schedule;
use crate::{event::Events, files, hash};

const SIDES: [&str; 2] = ["compared/ours", "compared/donor"];
/// The PTX of a source costs nearly as much as its compile, and is needed twice.
const MOST_SOURCES: usize = 3;

/// The same compile in the copy of one side, for one architecture, as far as `mode` goes.
fn question(build: &Build<'_>, step: &Step, side: &str, gencode: &str, mode: &str) -> Step {
    let mut step = step.clone();
    step.set_gencode(&[gencode]);
    (build.adjust)(&mut step);
    step.words.retain(|word| *word != Word::Text("-c".into()));
    // Our other flags are for what follows the PTX, or for line numbers.
    step.words.extend(texts(
        build.recipe.flags.nvcc.iter().filter(|flag| flag.starts_with("-Xcompiler")).chain([&mode.into()]),
    ));
    let source = format!("{side}/{}", step.source().unwrap_or_default());
    let output = format!("{side}/{}.{}{mode}", step.output, code_of(gencode));
    Step { kind: Kind::Other, folder: format!("{side}/{}", step.folder), ..step.with_files([source], output) }
}

/// The first of these architectures for which the two sides differ.
fn first_difference<'a>(
    build: &Build<'_>,
    step: &Step,
    gencode: &[&'a str],
    mode: &str,
) -> Result<Option<&'a str>, String> {
    let pairs = Vec::from_iter(
        gencode.iter().map(|value| SIDES.map(|side| question(build, step, side, value, mode))),
    );
    let failed = || format!("nvcc cannot compare {}", shown(step.source().unwrap_or_default()));
    schedule::run(&build.runner, pairs.as_flattened(), build.jobs, &Events::silent())
        .map_err(|_| failed())?;
    let code = |step: &Step| {
        let text = files::read(&build.runner.root.join(&step.output)).map_err(|_| failed())?;
        // The preprocessor's markers say only where a line came from.
        let is_marker = |line: &&[u8]| line.starts_with(b"# ") && line.get(2).is_some_and(u8::is_ascii_digit);
        let lines = text.split(|byte| *byte == b'\n').filter(|line| !is_marker(line)).map(<[u8]>::trim_ascii);
        Ok::<_, String>(hash::sha256(&Vec::from_iter(lines.filter(|line| !line.is_empty())).join(&b'\n')))
    };
    for (value, [ours, its]) in gencode.iter().zip(&pairs) {
        if code(ours)? != code(its)? {
            return Ok(Some(value));
        }
    }
    Ok(None)
}

fn lay_out(build: &Build<'_>, graphs: [&Graph; 2]) -> crate::error::Result<()> {
    let root = build.runner.root;
    for (side, graph) in SIDES.iter().map(|side| root.join(side)).zip(graphs) {
        files::remove(&side).and_then(|()| graph.files.write_into(&side))?;
        ["cuda", "builtin"].iter().try_for_each(|name| files::link(&side.join(name), &root.join(name)))?;
    }
    Ok(())
}

fn ask(build: &Build<'_>, base: &Graph, doubted: &[(&Step, String)]) -> Result<(), String> {
    let (events, name) = (&build.context.events, |step: &Step| shown(step.source().unwrap_or_default()));
    events.phase("Comparing", format!("{} source(s) of device code with the donor's", doubted.len()));
    lay_out(build, [build.graph, base]).map_err(|error| error.problem().to_owned())?;
    let mut differing = Vec::new();
    for (step, change) in doubted {
        differing
            .extend(first_difference(build, step, &step.gencode(), "-E")?.map(|first| (step, change, first)));
        if differing.len() > MOST_SOURCES {
            let (step, change, _) = &differing[0];
            return Err(format!("{change}, and that reaches {} and many more", name(step)));
        }
    }
    for (step, change, first) in differing {
        let others = Vec::from_iter(step.gencode().into_iter().filter(|value| *value != first));
        for gencode in [&[first][..], &others] {
            if let Some(value) = first_difference(build, step, gencode, "-ptx")? {
                return Err(format!("{change}, and {} gives other code for {}", name(step), code_of(value)));
            }
        }
    }
    Ok(())
}

/// Each of `doubted` is a compile, with a change to what it reads. `read` is a hash of all that they read.
pub(super) fn gives_same_code(
    build: &Build<'_>,
    base: &Graph,
    doubted: &[(&Step, String)],
    read: &str,
) -> Result<(), String> {
    let (recipe, root) = (build.recipe, build.runner.root);
    let commands = Vec::from_iter(doubted.iter().map(|(step, _)| (build.runner.command_of)(step)));
    let given = (commands, read, recipe.tools());
    let passed = root.join("checked").join(hash::of_debug(given));
    if !doubted.is_empty() && !passed.exists() {
        let answer = ask(build, base, doubted);
        _ = files::remove(&root.join("compared"));
        answer.map(|()| _ = files::write_atomically(&passed, b"", false))?;
    }
    Ok(())
}
