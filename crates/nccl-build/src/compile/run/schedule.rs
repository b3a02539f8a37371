//! Runs a list of steps side by side, the longest chain first.

use std::{sync::mpsc, thread};

use super::runner::{Failure, Runner};
use crate::compile::graph::{Kind, Step};
use crate::{context::Context, error::without_panic, event::Event, prelude::*};

type Ran<T = ()> = Result<T, Failure>;

/// The seconds from the start of a step to the end of all that waits for it.
fn chain_from<'a>(step: &'a Step, steps: &[&'a Step], known: &mut BTreeMap<&'a str, f64>) -> f64 {
    if !known.contains_key(&*step.output) {
        known.insert(&step.output, 0.0);
        let readers = steps.iter().filter(|other| other.needs().any(|name| name == step.output));
        let after = readers.map(|reader| chain_from(reader, steps, known)).fold(0.0, f64::max);
        known.insert(&step.output, step.cost() + after);
    }
    known[&*step.output]
}

/// Without those whose objects are reused, and with the most pressing first.
fn left_to_do<'a>(runner: &Runner<'_>, steps: &'a [Step]) -> Ran<Vec<&'a Step>> {
    let mut left = Vec::new();
    for step in steps {
        left.extend((step.kind != Kind::Compile || !runner.reuse(step)?).then_some(step));
    }
    let needed: BTreeSet<_> = left.iter().flat_map(|step| step.needs()).collect();
    left.retain(|step| step.kind != Kind::Precompile || needed.contains(&*step.output));
    let mut chains = BTreeMap::new();
    left.iter().for_each(|step| _ = chain_from(step, &left, &mut chains));
    // Other tools, such as clang, are the most likely to be at odds with the toolkit.
    let urgency = |step: &Step| if step.kind == Kind::Other { f64::MAX } else { chains[&*step.output] };
    left.sort_by(|one, other| urgency(other).total_cmp(&urgency(one)));
    Ok(left)
}

/// The `context` is told of the progress.
pub(crate) fn run(runner: &Runner<'_>, steps: &[Step], jobs: usize, context: Option<&Context>) -> Ran {
    let carry_out = |step: &Step| match step.kind {
        Kind::Compile => runner.run(step),
        _ => runner.reuse_or_run(step),
    };
    let longest = side_by_side(left_to_do(runner, steps)?, jobs, context, &carry_out)?;
    let line = longest.map(|(seconds, names)| format!("[nccl-src] longest chain: {seconds:.1} CPU s{names}"));
    Ok(line.map_or(Ok(()), |line| runner.processes.log.line(&line))?)
}

/// Returns the CPU seconds and the names of the longest chain.
fn side_by_side(
    mut waiting: Vec<&Step>,
    jobs: usize,
    context: Option<&Context>,
    carry_out: &(impl Fn(&Step) -> Ran<f64> + Sync),
) -> Ran<Option<(f64, String)>> {
    let mut unfinished: BTreeSet<_> = waiting.iter().map(|step| &*step.output).collect();
    let total: f64 = waiting.iter().map(|step| step.cost()).sum();
    let (mut done, mut running, mut failure) = (0.0, 0, None);
    // For each output, the CPU seconds and names of the steps that had to run one after another.
    let mut chains: BTreeMap<&str, (f64, String)> = BTreeMap::new();
    let longest = |one: &&(f64, String), other: &&(f64, String)| one.0.total_cmp(&other.0);
    let (sender, receiver) = mpsc::channel();
    thread::scope(|scope| {
        loop {
            let room = if failure.is_none() { jobs - running } else { 0 };
            let is_ready = |step: &mut &Step| step.needs().all(|name| !unfinished.contains(name));
            for step in waiting.extract_if(.., is_ready).take(room) {
                let sender = sender.clone();
                scope.spawn(move || sender.send((step, without_panic(|| carry_out(step)))).ok());
                running += 1;
            }
            let Some((step, outcome)) = (running > 0).then(|| receiver.recv().ok()).flatten() else { break };
            running -= 1;
            let seconds = outcome.map_err(|new| failure.get_or_insert(new)).unwrap_or_default();
            unfinished.remove(&*step.output);
            let before = step.needs().filter_map(|name| chains.get(name)).max_by(longest);
            let (earlier, names) = before.cloned().unwrap_or_default();
            chains.insert(&step.output, (earlier + seconds, format!("{names}, {}", step.output)));
            done += step.cost();
            context.inspect(|context| context.emit(Event::Progress(done / total)));
        }
    });
    let circle = |step: &&Step| error!("{} is made from itself", step.output; fix: "correct the build files");
    let failure = failure.or(waiting.first().map(|step| circle(step).into()));
    failure.map_or(Ok(chains.values().max_by(longest).cloned()), Err)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compile::graph::Tool;

    #[test]
    fn a_job_that_panics_is_an_error() {
        let steps =
            ["a", "b"].map(|name| Step::of_device(Kind::Compile, Tool::Nvcc, Vec::new(), name.into()));
        let carry_out = |step: &Step| if step.output == "a" { panic!("planted") } else { Ok(1.0) };
        let outcome = side_by_side(steps.iter().collect(), 2, None, &carry_out);
        assert!(
            matches!(outcome, Err(Failure::Other(error)) if error.problem().contains("fault of its own"))
        );
    }
}
