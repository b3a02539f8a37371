//! Turns the steps that build libnccl.so into those that build nccl.dll. The device code's steps stay as they are.
//! MinGW compiles a rewritten copy of the host code, with the POSIX of `assets/windows`.

pub(super) mod kernels;
pub(super) mod layouts;
mod text;

use super::graph::{Graph, Kind, Role, Step, Tool, Word, from_root, relative};
use crate::model::{DLL, Recipe, TestedRelease, WindowsPort, Words};
use crate::{assets, files, platform::linker, prelude::*, source::Tree};

/// It has the rewritten `source` and `build`, so that relative paths in flags lead to those.
const COPY: &str = "build/windows";
/// CUDA's runtime, in the work tree.
pub(super) const RUNTIME: &str = "cuda/cudart.dll";
/// Where the linker writes the import library.
pub(super) const IMPORTS: &str = "build/windows/libnccl.dll.a";

/// Bit-fields are laid out as on Linux.
const FLAGS: &str = "-mno-ms-bitfields -DNVTX_DISABLE -DNVTX_NO_IMPL -D_FILE_OFFSET_BITS=64 -D_WIN32_WINNT=0x0A00 -fno-builtin-strftime -Wno-attributes -Wno-missing-attributes";
const LINK_FLAGS: &str = "-static -Wl,--no-insert-timestamp -Wl,--wrap=pthread_create \
    -Wl,--wrap=cudaMemPoolCreate,--wrap=cudaMemPoolSetAttribute,--wrap=cudaMallocFromPoolAsync -lws2_32 -liphlpapi";

/// MSVC has no `__attribute__`, and MinGW knows its `__declspec`.
pub(super) fn header_for_msvc(header: &str) -> String {
    let line = |line: &str| match line.strip_prefix("__attribute__").map(str::trim) {
        Some(rest) if rest.starts_with("((deprecated") => format!("__declspec{}\n", &rest[1..rest.len() - 1]),
        _ => line.to_owned(),
    };
    header.split_inclusive('\n').map(line).collect()
}

fn copy_of(files: &Tree, port: &WindowsPort) -> Tree {
    let mut copy = Tree::default();
    for (name, bytes) in &files.0 {
        let in_source = name.replace("build/include/", "source/src/include/");
        let narrow = port.narrow.iter().find(|(start, _)| in_source.starts_with(&format!("source/{start}")));
        copy.0.insert(name.clone(), text::for_mingw(bytes, narrow.map(|(_, word)| &**word)).into());
    }
    port.absent_headers.iter().for_each(|name| copy.set(&format!("absent/{name}"), ""));
    copy.below(COPY)
}

/// The same command for MinGW, in the copy.
fn ported(step: &Step, port: &WindowsPort) -> Step {
    let [folder, output] = [&step.folder, &step.output].map(|path| format!("{COPY}/{path}"));
    let mut new = step.with_files(step.inputs().map(|path| format!("{COPY}/{path}")), output).costing(3.0);
    // CUDA's headers are not copied. They come after MinGW's, as some have the same names.
    let folders = step.include_folders().into_iter().filter_map(|path| from_root(path, &step.folder));
    let outside = folders.filter(|path| !path.up_to('/').is_among("source build"));
    new.add_flags(outside.map(|path| format!("-idirafter{}", relative(&path, &folder))));
    let posix = relative("builtin/windows/posix.h", &folder);
    let absent = relative(&format!("{COPY}/absent"), &folder);
    new.add_flags(FLAGS.split(' ').chain(["-include", &posix, "-I", &absent]));
    let replaced = step.source_path().strip_prefix("source/").and_then(|source| port.replaced.get(source));
    let renamed = replaced.into_iter().flat_map(Words::iter).map(|name| format!("-D{name}={name}OnLinux"));
    new.add_flags(renamed);
    Step { tool: Tool::Mingw, role: Role::Host, folder, top: COPY.into(), made_by: None, ..new }
}

/// Those that compile the port itself. `like` compiles one of NCCL's sources.
fn own_steps(like: &Step) -> impl Iterator<Item = Step> {
    assets::below("windows/").filter(|(name, _)| name.ends_with(".cc")).map(|(name, _)| {
        let flags = "-O2 -std=c++17 -Wall -D_WIN32_WINNT=0x0A00 -c";
        let source = format!("builtin/windows/{name}");
        let step = like.with_files([&source], format!("{COPY}/port/{name}.o"));
        let words = Step::simple(Kind::Compile, Tool::Mingw, flags, &source, "").words;
        if name.starts_with("nccl/") { step } else { Step { words, ..step } }
    })
}

/// The last of them compares what the first two compile.
fn layout_steps(graph: &mut Graph, port: &WindowsPort, device: &Step, host: &Step) -> [Step; 3] {
    let text: String = port.shared_headers.iter().map(|name| format!("#include \"{name}\"\n")).collect();
    let [device, host] = [(device, "cu", "-Xcompiler="), (host, "cc", "")].map(|(like, ending, route)| {
        let source = graph.add_unit(COPY, "layouts", ending, &text);
        let mut step = like.with_files([&source], format!("{source}.o"));
        step.add_flags(layouts::FLAGS.map(|flag| format!("{route}{flag}")));
        step.with_gencode(like.gencode().get(..1).unwrap_or_default())
    });
    let inputs = [&device, &host].map(|step| step.output.clone());
    // The costliest steps start first, and a difference should end the build early.
    [device, host, Step::edit(Kind::CompareLayouts, inputs, format!("{COPY}/layouts.txt")).costing(30.0)]
}

fn link_step(link: &Step, recipe: &Recipe, inputs: &[Step]) -> Step {
    let inputs = inputs.iter().map(|step| step.output.clone()).chain([RUNTIME.into()]).map(Word::Input);
    let words = [Word::Text("-o".into()), Word::Output].into_iter().chain(inputs).collect();
    let mut step = Step::new(Role::Library, Kind::Link, Tool::Mingw, "build", words, format!("build/{DLL}"));
    step.add_flags(link.flags().filter(|flag| *flag != "-o" && !linker::is_for_linux_alone(flag)));
    step.add_flags(format!("{LINK_FLAGS} -Wl,--out-implib,{}", relative(IMPORTS, "build")).words());
    // MinGW's static runtimes bring debug info of their own.
    step.add_flags((!recipe.has_debug_info()).then_some(linker::STRIP_DEBUG));
    step
}

fn unfit(why: &str) -> Error {
    error!("this source cannot be built for Windows: {why}"; fix: "build it for Linux")
}

/// `described` is the graph before any pass, and `graph` that after them.
pub(super) fn port(mut graph: Graph, described: &Graph, recipe: &Recipe, runtime: &Path) -> Result<Graph> {
    let port = TestedRelease::nearest(&recipe.version).windows();
    let link = graph.steps.iter().find(|step| step.links_library());
    let link = link.ok_or_else(|| unfit("no step links libnccl"))?;
    let left_out = Vec::from_iter(port.left_out.iter().map(|start| format!("source/{start}")));
    let is_left_out = |step: &Step| left_out.iter().any(|start| step.source_path().starts_with(start));
    let (mut steps, mut device_objects) = (Vec::new(), Vec::new());
    for input in link.inputs().filter(|input| !input.ends_with("libcudart_static.a")) {
        match graph.making(input) {
            Some(step) if is_left_out(step) && step.tool == Tool::Cxx => {}
            Some(step @ Step { kind: Kind::Compile, tool: Tool::Cxx, .. }) => steps.push(ported(step, &port)),
            Some(step) if step.role == Role::Device => device_objects.push(input.to_owned()),
            _ => return Err(unfit(&format!("it links {input}, which is neither host code nor device code"))),
        }
    }
    let compiling = |graph: &Graph, name: &str| {
        let step = graph.compiling(&format!("source/{name}")).cloned();
        step.ok_or_else(|| unfit(&format!("{name} is not compiled")))
    };
    let device = compiling(described, "src/device/common.cu")?;
    let host = ported(&compiling(&graph, "src/init.cc")?, &port);
    steps.extend(own_steps(&host));
    steps.push(Step::edit(Kind::EmbedKernels, device_objects, format!("{COPY}/kernels.cc")));
    let link = link_step(link, recipe, &steps);

    graph.files.0.extend(copy_of(&graph.files, &port).0);
    let layouts = layout_steps(&mut graph, &port, &device, &host);
    let link = Step { after: vec![layouts[2].output.clone()], ..link };
    graph.steps.extend(steps.into_iter().chain(layouts).chain([link]));
    graph.keep_needed(|step| (step.role, &step.tool) == (Role::Library, &Tool::Mingw));
    graph.files.0.insert(RUNTIME.into(), files::read(runtime)?.into());
    Ok(graph)
}
