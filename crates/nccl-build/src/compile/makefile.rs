//! Drives the tree's own Makefile, by its documented targets and variables.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use super::{
    passes::generated::is_fp8_multimem,
    run::{Failure, Runner, diagnose},
    setup::Setup,
    stand_ins::{self, Answer},
    step::{Step, is_source},
};
use crate::{
    error::Result, event::Event, files, model::kernels::Kernels, source::tree::Tree, tools::builders,
};

/// A pattern for all but the reductions that are left out, so that what we have never heard of is kept.
/// It has no `*`, which the generator rewrites, and nothing that make or a shell acts on in double quotes.
pub(super) fn only_funcs(kernels: &Kernels) -> String {
    let mut left_out: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (name, _) in kernels.generator_reductions().iter().filter(|(_, is_needed)| !**is_needed) {
        let (call, data_type) = name.rsplit_once(' ').unwrap_or_default();
        left_out.entry(call.to_owned()).or_default().push(data_type.to_owned());
    }
    let alternatives: Vec<_> =
        left_out.iter().map(|(call, types)| format!("{call} ({}) ", types.join("|"))).collect();
    if alternatives.is_empty() { String::new() } else { format!("(?!{}).+", alternatives.join("|")) }
}

/// The guard lets the selected reductions through, so each must have a real function in the generated table.
pub(super) fn check_function_table(build_dir: &Path, source: &Tree, kernels: &Kernels) -> Result<(), String> {
    let generated = files::list(build_dir).unwrap_or_default();
    let generated = generated.into_iter().filter(|name| name.extension().is_some_and(|end| end == "cu"));
    let mut texts = generated.filter_map(|name| fs::read_to_string(build_dir.join(name)).ok());
    let table = texts.find_map(|text| Some(text.split_once("ncclDevFuncTable[")?.1.to_owned()));
    let table = table.ok_or("its generator wrote no ncclDevFuncTable")?;
    let has_fp8 = source.0.values().any(|bytes| files::contains(bytes, "ncclFloat8e4m3"));
    for (name, _) in kernels.generator_reductions().iter().filter(|(_, is_needed)| **is_needed) {
        // A signed type may run the function of its unsigned twin.
        let is_in_table =
            |name: &str| table.contains(&format!("ncclDevFunc_{}_RING_SIMPLE", name.replace(' ', "_")));
        if !is_in_table(name) && !is_in_table(&name.replace(" i", " u")) && (has_fp8 || !name.contains(" f8"))
        {
            return Err(format!("its generator made no function for {name}"));
        }
    }
    Ok(())
}

/// The FP8 multimem kernels are empty in plain sm_100 code and in older PTX, and NCCL would still run them.
pub(super) fn with_fp8_multimem_bodies(mut step: Step, gencode: &[String]) -> Step {
    let has_bodies =
        |value: &&str| value.contains("compute_10") && (value.contains("a,") || value.contains("f,"));
    let is_multimem = step.source().is_some_and(|source| is_fp8_multimem(&files::name_of(Path::new(source))));
    if is_multimem && !gencode.is_empty() && !step.gencode().iter().any(has_bodies) {
        let others =
            step.gencode().into_iter().filter(|value| !value.contains("code=sm_10")).map(str::to_owned);
        step.set_gencode(&others.chain(gencode.iter().cloned()).collect::<Vec<_>>());
    }
    step
}

/// Each make hands its commands the list of the files that it has read.
const BUILD_FILES: &str = "NCCL_SRC_BUILD_FILES";

/// With it, the steps of `make` name their build files in a variable.
pub(super) fn ask_for_build_files(make: &mut Command) {
    make.arg(format!("{BUILD_FILES}=$(abspath $(MAKEFILE_LIST))"));
}

/// Takes that variable out of a step.
pub(super) fn take_build_files(step: &mut Step) -> Vec<PathBuf> {
    step.variables.remove(BUILD_FILES).unwrap_or_default().split_whitespace().map(PathBuf::from).collect()
}

/// It has neither a target nor a number of jobs yet.
pub(super) fn command(setup: &Setup<'_>, only_funcs: &str) -> Result<Command> {
    let (tree, recipe) = (&setup.tree, &setup.resolved.recipe);
    let (major, minor) = setup.resolved.toolkit.release();
    let gencode: Vec<_> = recipe.gencode.iter().map(|value| format!("-gencode={value}")).collect();
    let stand_in = |name: &str| stand_ins::path(&tree.root, name).display().to_string();
    let mut variables = vec![
        ("BUILDDIR", tree.build_dir().display().to_string()),
        ("CUDA_HOME", tree.cuda_dir().display().to_string()),
        ("NVCC", stand_in("compilers/nvcc")),
        ("CXX", stand_in("compilers/c++")),
        ("NVCC_GENCODE", gencode.join(" ")),
    ];
    if !recipe.stock {
        // The Makefile would run nvcc each time that it reads one of the versions.
        let versions = [("CUDA_MAJOR", major.to_string()), ("CUDA_MINOR", minor.to_string())];
        variables
            .extend([("CUDA_VERSION", format!("{major}.{minor}")), ("ONLY_FUNCS", only_funcs.to_owned())]);
        variables.extend(versions);
    }
    // The generators ask for it by name.
    files::link(&stand_ins::path(&tree.root, "bin/python3"), &setup.python)?;
    let mut command = setup.processes.command(&builders::find_make(setup.context)?);
    command.current_dir(tree.source_dir());
    command.args(variables.iter().map(|(name, value)| format!("{name}={value}")));
    command.args(recipe.options.iter().map(|(name, value)| format!("{name}={value}")));
    command.args(
        (recipe.stock && recipe.label.is_some()).then(|| format!("NCCL_SUFFIX={}", recipe.version_suffix)),
    );
    Ok(command)
}

/// Lets make decide the order, and runs each step as make comes to it. Returns those steps, and the
/// build files that gave them.
pub(super) fn run_plainly(
    setup: &Setup<'_>,
    runner: &Runner<'_>,
    mut make: Command,
) -> Result<(Vec<Step>, Vec<PathBuf>), Failure> {
    // A kernel's source takes about as long as this many of the host's.
    const KERNEL_WEIGHT: usize = 20;
    let weight =
        |name: &str| if name.ends_with(".cu") { KERNEL_WEIGHT } else { usize::from(is_source(name)) };
    let weigh = |folder: &Path| -> usize {
        files::list(folder).unwrap_or_default().iter().map(|name| weight(&name.to_string_lossy())).sum()
    };
    let (host_work, build_dir) = (weigh(&setup.tree.source_dir().join("src")), setup.tree.build_dir());
    let (report, fp8_gencode) = (&setup.context.report, &setup.resolved.recipe.fp8_multimem_gencode);
    let (steps, failure, done) = (Mutex::new(Vec::new()), Mutex::new(None), AtomicUsize::new(0));
    let build_files = Mutex::new(Vec::new());
    ask_for_build_files(make.arg(format!("-j{}", setup.jobs)));
    let arguments = setup.words_of(&make);
    let ended = stand_ins::run(&setup.processes, &setup.commands, make, |_, mut step| {
        build_files.lock().expect("no step panics").extend(take_build_files(&mut step));
        let step = with_fp8_multimem_bodies(step, fp8_gencode);
        // A Makefile may try a command to see whether it works, so only make's own end counts.
        if let Err(failed) = runner.reuse_or_run(&step) {
            *failure.lock().expect("no step panics") = Some(failed);
            return Ok(Answer::Failed);
        }
        let (work, generated) = (weight(step.source().unwrap_or_default()), weigh(&build_dir));
        let done = done.fetch_add(work, Ordering::Relaxed) + work;
        if work > 0 && generated > 0 {
            report.emit(Event::Progress((done as f64 / (host_work + generated) as f64).min(1.0)));
        }
        steps.lock().expect("no step panics").push(step);
        Ok(Answer::Done)
    })?;
    setup.log.step(&arguments, &ended.said, "make", &ended)?;
    if ended.succeeded {
        return Ok((
            steps.into_inner().expect("no step panics"),
            build_files.into_inner().expect("no step panics"),
        ));
    }
    let makes_own = || {
        diagnose::error("running NCCL's Makefile", &ended.said, diagnose::BUILD_TOOL_LINES, &setup.log.path)
    };
    Err(failure.into_inner().expect("no step panics").unwrap_or_else(|| makes_own().into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_reductions_are_filtered_and_a_signed_type_keeps_its_twin() {
        assert_eq!(only_funcs(&Kernels::default()), "");
        let pattern = only_funcs(&"all_reduce:max:i64".parse().unwrap());
        assert!(pattern.starts_with("(?!AllReduce MinMax (bf16|f16|f32|f64|f8e4m3|f8e5m2|i32|i8|u32|u8) |"));
        assert!(!pattern.contains(['*', '$', '`', '"', '#', '\\']) && !pattern.contains("AllGather"));
    }
}
