//! Compiles the collectives to cubins: one step for each unit and architecture, with no host pass.
//!
//! The host still needs a function for each kernel, and a call that registers it. nvcc writes those for stubs:
//! empty kernels of the same names. The real images, linked apart, then take the place of the stubs' own.

use super::generated::{File, Form, Generated};
use super::{costs, generated, regroup, regroup::changes_images};
use crate::compile::graph::{Graph, Kind, Step};
use crate::{model::Pass, prelude::*};

/// Only the host's table names the kernels. If nvlink never sees that, it drops them as unused.
pub(crate) const KEEP_KERNELS: &str = "-Xnvlink=--ignore-host-info";

/// The host never sees the functions, and needs only a variable of the table's size. NCCL_CHECK_CUDACC is
/// NCCL's own switch: the stubs see its headers as host code does, without the device API and <cuda/atomic>.
fn stubs(graph: &Graph, generated: &Generated, files: &[File]) -> OrWhy<String> {
    let kernels = files.iter().flat_map(|file| &file.definitions).filter(|each| each.form == Form::Kernel);
    Ok(format!(
        "#define NCCL_CHECK_CUDACC 0\n{}extern __device__ void (*const ncclDevFuncTable[])();\n\
         __device__ void (*const ncclDevFuncTable[{}])() = {{}};\n\
         #define DEFINE_ncclDevKernel(suffix, ...) __global__ void ncclDevKernel_##suffix{} {{ __trap(); }}\n\
         #define DEFINE_ncclDevKernel_nop DEFINE_ncclDevKernel\n{}",
        generated::split_after_includes(&graph.files.text(&generated.host_table)).0,
        generated.function_slots(graph).len() + 1,
        generated.kernel_parameters(graph)?,
        kernels.map(|kernel| &*kernel.text).collect::<String>(),
    ))
}

fn as_cubin(step: Step, gencode: &str) -> Step {
    let mut step = step.with_gencode(&[gencode]);
    step.remove_flag("-c");
    step.add_flags(["-cubin"]);
    step
}

/// The collectives' sources with their table, and the device link that makes one module of them.
pub(crate) struct Collectives {
    pub files: Vec<File>,
    pub link: Step,
    /// The other objects that it takes device code from.
    pub objects: Vec<String>,
    replaced: BTreeSet<String>,
}

/// The one device link that takes all of `steps`, if they and it are for the same machine code.
fn device_link(graph: &Graph, steps: &[&Step]) -> OrWhy<Step> {
    let mut links = graph.steps.iter().filter(|step| step.kind == Kind::DeviceLink);
    let link = links.find(|link| steps.iter().all(|step| link.inputs().any(|input| input == step.output)));
    let link = link.ok_or("no one device link takes all collectives")?;
    for step in steps.iter().chain([&link]) {
        if let Some(flag) = step.flags().find(|flag| changes_images(flag) && !flag.starts_with("-gencode=")) {
            return Err(format!("the build files pass {flag} to nvcc"));
        }
        let differs = step.gencode() != link.gencode() || step.gencode().is_empty();
        decline_if!(differs, "the collectives are not all compiled for the same architectures");
    }
    // The driver links PTX when it loads it, and needs whole objects for that.
    decline_if!(link.gencode().iter().any(|value| !value.contains(",code=sm_")), "PTX was asked for");
    Ok(link.clone())
}

impl Collectives {
    pub fn find(graph: &Graph, generated: &Generated) -> OrWhy<Self> {
        let files: Vec<_> = generated.files.iter().filter(|file| !file.is_symmetric()).cloned().collect();
        let steps: Vec<_> = files.iter().map(|file| &file.step).chain([&generated.device_table]).collect();
        let mut link = device_link(graph, &steps)?;
        link.remove_flag(KEEP_KERNELS);
        link.add_flags([KEEP_KERNELS]);
        let replaced: BTreeSet<_> = steps.iter().map(|step| step.output.clone()).collect();
        let stands_alone = |step: &Step| step.is_whole() || step.made_by == Some(Pass::Take);
        let is_other =
            |path: &&str| !replaced.contains(*path) && !graph.making(path).is_some_and(stands_alone);
        let objects = link.inputs().filter(is_other).map(str::to_owned).collect();
        Ok(Self { files, link, objects, replaced })
    }

    /// Takes them out of the graph, and out of `from`. The stubs and the objects get the images of `fatbins`.
    pub fn replace(self, graph: &mut Graph, from: &mut Generated, fatbins: Vec<String>, by: Pass) -> OrWhy {
        let (Self { files, link, objects, replaced }, table) = (self, &from.device_table);
        let source = graph.add_unit_like(table, "stubs", &stubs(graph, from, &files)?);
        let mut stubs = table.with_files([source], "build/units/stubs.cu.o".into());
        if stubs.gencode() != link.gencode() {
            stubs.set_gencode(&link.gencode());
        }
        let with_stubs: Vec<_> = objects.into_iter().chain([stubs.output.clone()]).collect();
        let stub_link = link.with_files(&with_stubs, "build/units/device_link.o".into());

        graph.steps.retain(|step| step.output != link.output);
        graph.replace(&replaced, std::slice::from_ref(&stubs.output));
        // A program's own device link would take the stubs from the static library.
        for object in with_stubs {
            let hidden = format!("{}.host.o", object.trim_end_matches(".o"));
            graph.rename_input(&object, std::slice::from_ref(&hidden));
            graph.steps.push(Step::edit(Kind::HideDeviceCode, [object], hidden).of_pass(by));
        }
        let inputs = [stub_link.output.clone()].into_iter().chain(fatbins);
        let filled = Step::edit(Kind::InsertImages, inputs, link.output);
        graph.steps.extend([filled, stubs, stub_link].map(|step| step.of_pass(by)));
        from.files.retain(File::is_symmetric);
        Ok(())
    }
}

/// Takes the collectives out of `generated`. Returns how many cubins there are.
pub(crate) fn apply(graph: &mut Graph, generated: &mut Generated) -> OrWhy<usize> {
    let (collectives, table) = (Collectives::find(graph, generated)?, generated.device_table.clone());
    let Collectives { files, link, objects, .. } = &collectives;
    let (mut added, mut fatbins) = (Vec::new(), Vec::new());
    for gencode in link.gencode() {
        let (arch, code) = (regroup::arch_numbers(&[gencode]), gencode.after_last('='));
        let output_of = |name: &str| format!("build/{code}/{name}.cubin");
        let units = regroup::pack(graph, files, |_| arch.clone());
        let table = table.with_files(table.source(), output_of("device_table")).costing(costs::PARSE_SECONDS);
        let steps = units.iter().map(|unit| unit.step(graph, output_of)).chain([table]);
        let cubins = Vec::from_iter(steps.map(|step| as_cubin(step, gencode)));

        let inputs = cubins.iter().map(|step| &step.output).chain(objects);
        let mut image = link.with_files(inputs, format!("build/{code}/linked.fatbin"));
        image.set_gencode(&[gencode]);
        image.add_flags(["-fatbin"]);
        image.seconds = Some(costs::of_link(units.iter().map(|unit| unit.seconds).sum(), arch.iter().sum()));
        fatbins.push(image.output.clone());
        added.extend(cubins.into_iter().chain([image]).map(|step| step.of_pass(Pass::Cubins)));
    }
    let count = added.len() - fatbins.len();
    collectives.replace(graph, generated, fatbins, Pass::Cubins)?;
    graph.steps.extend(added);
    Ok(count)
}
