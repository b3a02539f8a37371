//! Makes steps of a port's targets. CMake gives every flag but those that say what kind of command it is.

use super::corrections;
use super::reply::{Reply, Source, Target};
use crate::compile::graph::{Step, Tool};
use crate::model::{Recipe, TestedRelease};
use crate::platform::{linker, names};
use crate::{compile::describe::call::Call, compile::passes::device::cubins::KEEP_KERNELS, files};
use crate::{prelude::*, source::Tree};

const LIBRARY: &str = "nccl";
const STATIC_LIBRARY: &str = "nccl_static";

/// What CMake must build first: targets, and files. For a file, where its generator for make writes the rule.
type Generated = Vec<(String, Option<String>)>;

struct Port<'a> {
    reply: &'a Reply,
    root: &'a str,
    recipe: &'a Recipe,
    tested: Option<TestedRelease>,
    tree: &'a Tree,
    steps: Vec<Step>,
    generated: Generated,
    /// The file that each target gives, by its id.
    added: BTreeMap<&'a str, Option<String>>,
}

impl<'a> Port<'a> {
    /// Returns the path of its output.
    fn add(&mut self, tool: Tool, folder: &str, parts: &[&[String]], after: &[String]) -> String {
        let call = Call { tool, folder: folder.into(), arguments: parts.concat(), variables: [].into() };
        let step = Step { after: after.into(), ..call.to_step(Path::new(self.root)) };
        let output = format!("{}/{}", self.root, step.output);
        self.steps.extend(self.steps.iter().all(|other| other.output != step.output).then_some(step));
        output
    }

    /// It runs in its target's source folder, as under the Makefile, which gives __FILE__ the same value.
    fn compile(&mut self, mut source: Source) -> String {
        self.tested.iter().for_each(|tested| source.as_the_makefile_has_it(tested, self.root));
        let (tool, mode) = match &*source.language {
            "CUDA" => (Tool::Nvcc, if source.is_symmetric() { "-dw" } else { "-dc" }),
            language => (Tool::Cxx, if language == "C" { "-xc -c" } else { "-c" }),
        };
        let flags = if tool == Tool::Nvcc { source.device_flags(&self.recipe.gencode) } else { source.flags };
        let name = source.path.trim_start_matches(self.root).trim_start_matches("/source/src");
        let output = format!("{}/build/obj/{}{name}.o", self.root, source.target.0);
        let macros: Vec<_> = source.macros.iter().map(|definition| format!("-D{definition}")).collect();
        let files = [source.path, "-o".into(), output];
        self.add(tool, &source.target.1, &[&macros, &source.includes, &flags, &mode.words(), &files], &[])
    }

    /// With those of the object libraries that it takes in. Says too whether there is device code.
    fn objects(&mut self, target: &Target) -> (Vec<String>, bool) {
        let takes_in = |other: &&Target| target.sources.iter().any(|own| other.artifacts.contains(&own.path));
        let all = [target].into_iter().chain(self.reply.targets.iter().filter(takes_in));
        let (mut sources, others): (Vec<_>, Vec<_>) =
            all.flat_map(|target| target.sources.clone()).partition(|source| !source.language.is_empty());
        if let Some(tested) = self.tested.as_ref().filter(|_| target.name == LIBRARY) {
            corrections::link_as_make(&mut sources, tested, self.root, self.tree);
        }
        let mut objects: Vec<_> = sources.iter().map(|source| self.compile(source.clone())).collect();
        let is_relocatable = |(source, _): &(&Source, _)| source.language == "CUDA" && !source.is_symmetric();
        let (models, linked): (Vec<_>, Vec<_>) =
            sources.iter().zip(objects.clone()).filter(is_relocatable).unzip();
        if let Some(model) = models.first() {
            let (flags, root) = (model.device_flags(&self.recipe.gencode), self.root);
            let rest = format!("-dlink {KEEP_KERNELS} -o {root}/build/obj/{}/device_link.o", target.name);
            objects.push(self.add(Tool::Nvcc, &model.target.1, &[&flags, &linked, &rest.words()], &[]));
        }
        let is_made = |path: &String| self.reply.targets.iter().any(|any| any.artifacts.contains(path));
        let paths = others.into_iter().map(|source| source.path);
        objects.extend(paths.filter(|path| path.ends_with(".o") && !is_made(path)));
        (objects, !models.is_empty())
    }

    fn archive(&mut self, target: &Target, output: String, objects: &[String]) -> String {
        let flags = if target.kind == "STATIC_LIBRARY" { &target.link[0][..] } else { &[] };
        let archiver = Tool::Other(self.reply.archiver.clone());
        self.add(archiver, &target.build_dir, &[&["qcs".into(), output], flags, objects], &[])
    }

    fn link(&mut self, target: &Target, after: &[String]) -> String {
        let ((objects, has_device_code), build_dir) = (self.objects(target), format!("{}/build", self.root));
        let (version, mut output) = (&self.recipe.version, target.artifacts[0].clone());
        let shared = |path: &str| vec!["-shared".into(), linker::soname(&files::name_of(path))];
        let kind = match &*target.kind {
            "STATIC_LIBRARY" => return self.archive(target, output, &objects),
            "EXECUTABLE" => Vec::new(),
            _ if target.name != LIBRARY => shared(&output),
            _ => {
                // The port would compile the host code again for this. The Makefile archives the same objects.
                let model = self.reply.targets.iter().find(|other| other.name == STATIC_LIBRARY);
                self.archive(model.unwrap_or(target), format!("{build_dir}/{}", names::STATIC), &objects);
                output = format!("{build_dir}/{}", names::library(version));
                [shared(&names::loaded(version)), vec![linker::NO_UNDEFINED.into()]].concat()
            }
        };
        let mut runtime = format!("{}/cuda/lib64/libcudart_static.a -lpthread -lrt -ldl", self.root).words();
        let needs_runtime = has_device_code || target.link[1].contains(&runtime[0]);
        runtime.retain(|_| needs_runtime);
        let parts = [&target.link[0][..], &kind, &["-o".into(), output], &objects, &target.link[1], &runtime];
        self.add(Tool::Cxx, &target.build_dir, &parts, after)
    }

    /// Adds a target after those that it depends on.
    fn add_target(&mut self, target: &'a Target) -> Option<String> {
        if let Some(output) = self.added.get(&*target.id) {
            return output.clone();
        }
        self.added.insert(&target.id, None);
        if target.kind == "UTILITY" {
            self.generated.push((target.name.clone(), None));
            return None;
        }
        let needed = self.reply.targets.iter().filter(|other| target.dependencies.contains(&other.id));
        let after: Vec<_> = needed.filter_map(|other| self.add_target(other)).collect();
        // CMake lists objects too, and a `.rule` for each command.
        for Source { path, .. } in target.sources.iter().filter(|source| source.is_generated) {
            let is_missing = !path.ends_with_any(&[".o", ".rule"]) && !Path::new(path).exists();
            let rules = format!("{}/CMakeFiles/{}.dir/build.make", target.build_dir, target.name);
            let file = path.replace(&format!("{}/build/", self.root), "");
            self.generated.extend(is_missing.then_some((file, Some(rules))));
        }
        let is_linked = !["OBJECT_LIBRARY", "INTERFACE_LIBRARY"].contains(&&*target.kind);
        let output = is_linked.then(|| self.link(target, &after)[self.root.len() + 1..].to_owned());
        self.added.insert(&target.id, output.clone());
        output
    }
}

/// The steps for the library and the programs next to it, and what CMake must build before them.
pub(super) fn of(reply: &Reply, root: &str, recipe: &Recipe, tree: &Tree) -> OrWhy<(Vec<Step>, Generated)> {
    let library = reply.targets.iter().find(|each| each.name == LIBRARY && each.kind == "SHARED_LIBRARY");
    let library = library.ok_or("error: the CMake port has no shared library `nccl`")?;
    let (tested, (steps, generated, added)) = (TestedRelease::of(&recipe.version), Default::default());
    let mut port = Port { reply, root, recipe, tested, tree, steps, generated, added };
    let is_installed =
        |path: &String| path.starts_with_any(&[&format!("{root}/build/bin/"), &format!("{root}/build/lib/")]);
    let nearby = reply.targets.iter().filter(|other| other.source_dir.starts_with(&library.source_dir));
    let others =
        nearby.filter(|other| other.name != STATIC_LIBRARY && other.artifacts.iter().any(is_installed));
    [library].into_iter().chain(others).for_each(|target| _ = port.add_target(target));
    let has_kernels = port.steps.iter().any(|step| step.tool == Tool::Nvcc);
    decline_if!(!has_kernels, "error: the CMake port compiles no CUDA");
    Ok((port.steps, port.generated))
}
