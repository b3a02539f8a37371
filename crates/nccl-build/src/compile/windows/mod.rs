//! Turns the steps that build libnccl.so into those that build nccl.dll. The device code's steps stay as they are.
//! MinGW compiles a rewritten copy of the host code, with the POSIX of `assets/windows`.

pub(super) mod kernels;
pub(super) mod layouts;
mod text;

use std::path::Path;

use super::graph::{Graph, Kind, Role, Step, Tool, Word, from_root, relative, texts};
use crate::error::{Error, Result};
use crate::model::{Recipe, TestedRelease, WindowsPort};
use crate::{assets, files, platform::linker, source::Tree};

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
    let folder = format!("{COPY}/{}", step.folder);
    let is_copied = |path: &str| ["source", "build"].contains(&path.split('/').next().unwrap_or_default());
    let mut words = step.with_files(step.inputs().map(|path| format!("{COPY}/{path}")), String::new()).words;
    // CUDA's headers are not copied. They come after MinGW's, as some have the same names.
    let folders = step.include_folders().into_iter().filter_map(|path| from_root(path, &step.folder));
    let outside = folders.filter(|path| !is_copied(path));
    words.extend(texts(outside.map(|path| format!("-idirafter{}", relative(&path, &folder)))));
    let [posix, absent] =
        ["builtin/windows/posix.h", &format!("{COPY}/absent")].map(|path| relative(path, &folder));
    words.extend(texts(FLAGS.split(' ').chain(["-include", &posix, "-I", &absent])));
    let replaced = step.source().and_then(|source| port.replaced.get(source.strip_prefix("source/")?));
    words.extend(texts(
        replaced.iter().flat_map(|names| names.iter()).map(|name| format!("-D{name}={name}OnLinux")),
    ));
    let output = format!("{COPY}/{}", step.output);
    Step {
        tool: Tool::Mingw,
        role: Role::Host,
        folder,
        top: COPY.into(),
        words,
        output,
        made_by: None,
        seconds: Some(3.0),
        ..step.clone()
    }
}

/// Those that compile the port itself. `like` compiles one of NCCL's sources.
fn own_steps(like: &Step) -> impl Iterator<Item = Step> {
    assets::below("windows/").filter(|(name, _)| name.ends_with(".cc")).map(|(name, _)| {
        let step = like.with_files([format!("builtin/windows/{name}")], format!("{COPY}/port/{name}.o"));
        if name.starts_with("nccl/") {
            return step;
        }
        let flags = texts("-O2 -std=c++17 -Wall -D_WIN32_WINNT=0x0A00 -c -o".split(' '));
        Step {
            words: flags
                .chain([Word::Output])
                .chain(step.inputs().map(|path| Word::Input(path.into())))
                .collect(),
            ..step
        }
    })
}

/// The last of them compares what the first two compile.
fn layout_steps(graph: &mut Graph, port: &WindowsPort, device: &Step, host: &Step) -> [Step; 3] {
    let text: String = port.shared_headers.iter().map(|name| format!("#include \"{name}\"\n")).collect();
    let [device, host] = [(device, "cu", "-Xcompiler="), (host, "cc", "")].map(|(like, ending, route)| {
        let source = graph.add_unit(COPY, "layouts", ending, &text);
        let mut step = like.with_files([source.clone()], source + ".o");
        step.words.extend(texts(layouts::FLAGS.map(|flag| format!("{route}{flag}"))));
        step.set_gencode(&like.gencode().into_iter().take(1).collect::<Vec<_>>());
        step
    });
    let inputs = [&device, &host].map(|step| Word::Input(step.output.clone()));
    let compare =
        Step::of_device(Kind::CompareLayouts, Tool::Mingw, inputs.into(), format!("{COPY}/layouts.txt"));
    // The costliest steps start first, and a difference should end the build early.
    [device, host, Step { seconds: Some(30.0), ..compare }]
}

fn link_step(link: &Step, recipe: &Recipe, inputs: Vec<String>) -> Step {
    let mut words = vec![Word::Text("-o".into()), Word::Output];
    words.extend(inputs.into_iter().chain([RUNTIME.into()]).map(Word::Input));
    words.extend(texts(link.flags().filter(|flag| *flag != "-o" && !linker::is_for_linux_alone(flag))));
    words.extend(
        texts(LINK_FLAGS.split(' '))
            .chain(texts([format!("-Wl,--out-implib,{}", relative(IMPORTS, "build"))])),
    );
    // MinGW's static runtimes bring debug info of their own.
    words.extend(texts((!recipe.has_debug_info()).then_some(linker::STRIP_DEBUG)));
    Step::new(Role::Library, Kind::Link, Tool::Mingw, "build", words, format!("build/{}", recipe.library()))
}

/// `described` is the graph before any pass, and `graph` that after them.
pub(super) fn port(mut graph: Graph, described: &Graph, recipe: &Recipe, runtime: &Path) -> Result<Graph> {
    let port = TestedRelease::nearest(&recipe.version).windows();
    let unfit = |why: &str| {
        Error::new(format!("this source cannot be built for Windows: {why}"), "build it for Linux")
    };
    let is_library = |step: &&Step| (step.role, step.kind) == (Role::Library, Kind::Link);
    let link = graph.steps.iter().find(is_library).ok_or_else(|| unfit("no step links libnccl"))?.clone();
    let (mut steps, mut device_objects) = (Vec::new(), Vec::new());
    for input in link.inputs().filter(|input| !input.ends_with("libcudart_static.a")) {
        let maker = graph.steps.iter().find(|step| step.output == input);
        let is_left_out =
            |source: &str| port.left_out.iter().any(|start| source.starts_with(&format!("source/{start}")));
        match maker.map(|step| (step, step.source())) {
            Some((step, Some(source))) if step.tool == Tool::Cxx => {
                steps.extend((!is_left_out(source)).then(|| ported(step, &port)))
            }
            Some((step, _)) if step.role == Role::Device => device_objects.push(Word::Input(input.into())),
            _ => return Err(unfit(&format!("it links {input}, which is neither host code nor device code"))),
        }
    }
    let example = |graph: &Graph, name: &str| {
        graph
            .compiling(&format!("source/{name}"))
            .cloned()
            .ok_or_else(|| unfit(&format!("{name} is not compiled")))
    };
    let (device, host) =
        (example(described, "src/device/common.cu")?, ported(&example(&graph, "src/init.cc")?, &port));
    steps.extend(own_steps(&host));
    steps.push(Step::of_device(
        Kind::EmbedKernels,
        Tool::Mingw,
        device_objects,
        format!("{COPY}/kernels.cc"),
    ));
    let mut link = link_step(&link, recipe, steps.iter().map(|step| step.output.clone()).collect());

    graph.files.0.extend(copy_of(&graph.files, &port).0);
    steps.extend(layout_steps(&mut graph, &port, &device, &host));
    link.after.extend(steps.last().map(|compare| compare.output.clone()));
    graph.steps.extend(steps.into_iter().chain([link]));
    graph.keep_needed(|step| (step.role, &step.tool) == (Role::Library, &Tool::Mingw));
    graph.files.0.insert(RUNTIME.into(), files::read(runtime)?.into());
    Ok(graph)
}
