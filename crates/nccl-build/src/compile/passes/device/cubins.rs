//! Compiles the collectives to cubins: one step for each unit and architecture, with no host pass.
//!
//! The host still needs a function for each kernel, and a call that registers it. nvcc writes those for stubs:
//! empty kernels of the same names. The real images, linked apart, then take the place of the stubs' own.

use std::collections::BTreeSet;

use super::generated::{self, File, Form, Generated};
use super::regroup::changes_images;
use super::{costs, regroup};
use crate::compile::graph::{Graph, Kind, Step, Tool, Word, texts};
use crate::model::Pass;

/// Only the host's table names the kernels. If nvlink never sees that, it drops them as unused.
pub(crate) const KEEP_KERNELS: &str = "-Xnvlink=--ignore-host-info";

/// The host never sees the functions, and needs only a variable of the table's size. NCCL_CHECK_CUDACC is
/// NCCL's own switch: the stubs see its headers as host code does, without the device API and <cuda/atomic>.
fn stubs(graph: &Graph, generated: &Generated, files: &[File]) -> Result<String, String> {
    let kernels =
        files.iter().flat_map(|file| &file.definitions).filter(|definition| definition.form == Form::Kernel);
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

fn as_cubin(mut step: Step, gencode: &str) -> Step {
    step.set_gencode(&[gencode]);
    step.words.retain(|word| *word != Word::Text("-c".into()));
    step.words.extend(texts(["-cubin"]));
    Step { made_by: Some(Pass::Cubins), ..step }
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
fn device_link(graph: &Graph, steps: &[&Step]) -> Result<Step, String> {
    let takes_all = |link: &&Step| {
        link.kind == Kind::DeviceLink
            && steps.iter().all(|step| link.inputs().any(|input| input == step.output))
    };
    let link = graph.steps.iter().find(takes_all).ok_or("no one device link takes all collectives")?;
    for step in steps.iter().chain([&link]) {
        if let Some(flag) = step.flags().find(|flag| changes_images(flag) && !flag.starts_with("-gencode=")) {
            return Err(format!("the build files pass {flag} to nvcc"));
        } else if step.gencode() != link.gencode() || step.gencode().is_empty() {
            return Err("the collectives are not all compiled for the same architectures".into());
        }
    }
    // The driver links PTX when it loads it, and needs whole objects for that.
    match link.gencode().iter().all(|value| value.contains(",code=sm_")) {
        true => Ok(link.clone()),
        false => Err("PTX was asked for".into()),
    }
}

/// A step that edits objects, and starts no program.
pub(crate) fn edit(kind: Kind, inputs: Vec<String>, output: String) -> Step {
    Step::of_device(kind, Tool::Nvcc, inputs.into_iter().map(Word::Input).collect(), output)
}

impl Collectives {
    pub fn find(graph: &Graph, generated: &Generated) -> Result<Self, String> {
        let files: Vec<_> = generated.files.iter().filter(|file| !file.is_symmetric()).cloned().collect();
        let steps: Vec<_> = files.iter().map(|file| &file.step).chain([&generated.device_table]).collect();
        let mut link = device_link(graph, &steps)?;
        link.words.retain(|word| *word != Word::Text(KEEP_KERNELS.into()));
        link.words.extend(texts([KEEP_KERNELS]));
        let replaced: BTreeSet<_> = steps.iter().map(|step| step.output.clone()).collect();
        let is_relocatable = |output: &&str| {
            !replaced.contains(*output)
                && !graph.steps.iter().any(|step| {
                    step.output == *output && (step.is_whole() || step.made_by == Some(Pass::Take))
                })
        };
        let objects = link.inputs().filter(is_relocatable).map(str::to_owned).collect();
        Ok(Self { files, link, objects, replaced })
    }

    /// Takes them out of the graph, and out of `generated`. The stubs and the objects get the images of `fatbins`.
    pub fn replace(
        self,
        graph: &mut Graph,
        generated: &mut Generated,
        fatbins: Vec<String>,
        pass: Pass,
    ) -> Result<(), String> {
        let (Self { files, link, objects, replaced }, table) = (self, &generated.device_table);
        let folder = table.source().and_then(|source| source.rsplit_once('/')).unwrap_or_default().0;
        let source = graph.add_unit(folder, "stubs", "cu", &stubs(graph, generated, &files)?);
        let mut stubs = table.with_files([source], "build/units/stubs.cu.o".into());
        if stubs.gencode() != link.gencode() {
            stubs.set_gencode(&link.gencode());
        }
        let with_stubs: Vec<_> = objects.into_iter().chain([stubs.output.clone()]).collect();
        let stub_link = link.with_files(with_stubs.clone(), "build/units/device_link.o".into());

        graph.steps.retain(|step| step.output != link.output);
        graph.replace(&replaced, std::slice::from_ref(&stubs.output));
        let mut added = Vec::new();
        // A program's own device link would take the stubs from the static library.
        for object in with_stubs {
            let hidden = format!("{}.host.o", object.trim_end_matches(".o"));
            graph.rename_input(&object, std::slice::from_ref(&hidden));
            added.push(edit(Kind::HideDeviceCode, vec![object], hidden));
        }
        added.push(edit(Kind::InsertImages, [vec![stub_link.output.clone()], fatbins].concat(), link.output));
        graph.steps.extend(
            added.into_iter().chain([stubs, stub_link]).map(|step| Step { made_by: Some(pass), ..step }),
        );
        generated.files.retain(File::is_symmetric);
        Ok(())
    }
}

/// Takes the collectives out of `generated`. Returns how many cubins there are.
pub(crate) fn apply(graph: &mut Graph, generated: &mut Generated) -> Result<usize, String> {
    let (collectives, table) = (Collectives::find(graph, generated)?, generated.device_table.clone());
    let Collectives { files, link, objects, .. } = &collectives;
    let (mut added, mut fatbins) = (Vec::new(), Vec::new());
    for gencode in link.gencode() {
        let (arch, code) =
            (regroup::arch_numbers(&[gencode]), gencode.rsplit('=').next().unwrap_or_default());
        let output_of = |name: &str| format!("build/{code}/{name}.cubin");
        let units = regroup::pack(graph, files, |_| arch.clone());
        let mut cubins: Vec<_> =
            units.iter().map(|unit| as_cubin(unit.step(graph, output_of), gencode)).collect();
        let table = table.with_files(table.source().map(str::to_owned), output_of("device_table"));
        cubins.push(as_cubin(Step { seconds: Some(costs::PARSE_SECONDS), ..table }, gencode));

        let inputs = cubins.iter().map(|step| &step.output).chain(objects).cloned();
        let mut image = link.with_files(inputs, format!("build/{code}/linked.fatbin"));
        image.set_gencode(&[gencode]);
        image.words.extend(texts(["-fatbin"]));
        image.seconds = Some(costs::of_link(units.iter().map(|unit| unit.seconds).sum(), arch.iter().sum()));
        fatbins.push(image.output.clone());
        added.extend(cubins.into_iter().chain([image]));
    }
    let count = added.len() - fatbins.len();
    collectives.replace(graph, generated, fatbins, Pass::Cubins)?;
    graph.steps.extend(added.into_iter().map(|step| Step { made_by: Some(Pass::Cubins), ..step }));
    Ok(count)
}
