//! Turns a command of the build files into a step, and gives it its role.

use crate::compile::graph::{Kind, Role, Step, Tool, Word, relative, texts};
use crate::platform::{linker, names};
use crate::{files, model::archs::is_fp8_multimem, model::endings::is_source, prelude::*};

/// A command as the build files gave it.
pub(crate) struct Call {
    pub tool: Tool,
    pub folder: PathBuf,
    pub arguments: Vec<String>,
    pub variables: BTreeMap<String, String>,
}

impl Call {
    pub fn value_of(&self, option: &str) -> Option<&str> {
        self.arguments.windows(2).find(|pair| pair[0] == option).map(|pair| &*pair[1])
    }

    /// Any of these, which have spaces between.
    pub fn has(&self, flags: &str) -> bool {
        self.arguments.iter().any(|argument| argument.is_among(flags))
    }

    pub fn sources(&self) -> impl Iterator<Item = &String> {
        self.arguments.iter().filter(|word| is_source(word) && !word.starts_with('-'))
    }

    fn output(&self) -> Option<&str> {
        match (&self.tool, &self.arguments[..]) {
            (Tool::Other(_), [mode, archive, _, ..]) if mode.contains(['r', 'q']) => Some(archive),
            (Tool::Other(_) | Tool::Clang, _) => None,
            _ => self.value_of("-o"),
        }
    }

    fn kind(&self) -> Kind {
        let (sources, is_nvcc) = (self.sources().count(), self.tool == Tool::Nvcc);
        // What stands in a file of arguments cannot be seen.
        let is_hidden = self.arguments.iter().any(|word| word.starts_with('@')) || self.has("--options-file");
        match sources {
            1 if self.has("-M -MM") && !self.has("-o -MG -MF -MT -MQ") => Kind::Scan,
            _ if is_hidden || self.output().is_none() || self.has("-M -MM -E -S -") => Kind::Other,
            _ if matches!(self.tool, Tool::Other(_)) => Kind::Archive,
            1 if self.has("-c -dc -dw -cubin") => Kind::Compile,
            0 if is_nvcc && self.has("-dlink") => Kind::DeviceLink,
            _ if is_nvcc || self.has("-c -x") => Kind::Other,
            _ => Kind::Link,
        }
    }

    /// Its paths become relative, which keeps the tree's place out of objects and of a compiler cache's keys.
    pub fn to_step(&self, root: &Path) -> Step {
        let in_tree = |path: &Path| Some(files::normalise(path).strip_prefix(root).ok()?.to_str()?.into());
        let folder: Option<String> = in_tree(&self.folder);
        let output = self.output().and_then(|path| in_tree(&self.folder.join(path)));
        let is_placed = folder.is_some() && output.is_some();
        let kind = Some(self.kind()).filter(|kind| is_placed || *kind == Kind::Scan).unwrap_or(Kind::Other);
        let text = |word: &str| match (word.split_once(&format!("{}/", root.display())), &folder) {
            (Some((start, path)), Some(folder)) if !path.contains([',', ':', ' ']) => {
                Word::Text(start.to_owned() + &relative(path, folder))
            }
            _ => Word::Text(word.to_owned()),
        };
        let (mut words, mut arguments) = (Vec::new(), self.arguments.iter().map(String::as_str));
        while let Some(word) = arguments.next() {
            let path = self.folder.join(word);
            let is_file = (is_source(word) || word.ends_with_any(&[".o", ".a"])) && !word.starts_with('-');
            match word {
                // Compiler caches know only the long forms.
                "-dc" => words.extend(texts(["-c", "-rdc=true"])),
                "-dw" => words.extend(texts(["-c", "-rdc=false"])),
                _ if kind >= Kind::Scan => words.push(text(word)),
                "-MD" | "-MMD" | "-MP" => {}
                "-MF" | "-MT" | "-MQ" => _ = arguments.next(),
                _ if Some(word) == self.output() => words.push(Word::Output),
                _ if is_file => words.push(Word::Input(in_tree(&path).unwrap_or(path.to_text()))),
                _ => words.push(text(word)),
            }
        }
        let (folder, output) = (folder.unwrap_or(self.folder.to_text()), output.unwrap_or_default());
        let role = match kind {
            _ if [Tool::Nvcc, Tool::Clang].contains(&self.tool) => Role::Device,
            Kind::Link if self.arguments.iter().any(|flag| linker::is_nccls_soname(flag)) => Role::Library,
            Kind::Archive if output.strip_prefix("build/") == Some(names::STATIC) => Role::Library,
            _ => Role::Host,
        };
        let step = Step::new(role, kind, self.tool.clone(), &folder, words, output);
        Step { variables: self.variables.clone(), ..step }
    }
}

/// The FP8 multimem kernels are empty in plain sm_100 code and in older PTX, and NCCL would still run them.
pub(super) fn with_fp8_multimem_bodies(step: Step, gencode: &[String]) -> Step {
    let has_bodies = |value: &&str| value.contains("compute_10") && value.contains_any(&["a,", "f,"]);
    let is_multimem = is_fp8_multimem(step.source_path().after_last('/'));
    if !is_multimem || gencode.is_empty() || step.gencode().iter().any(has_bodies) {
        return step;
    }
    let others = step.gencode().into_iter().filter(|value| !value.contains("code=sm_10"));
    step.clone().with_gencode(&Vec::from_iter(others.chain(gencode.iter().map(String::as_str))))
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// A command that runs in `source/src` of a tree at `/w`.
    pub fn step(line: &str) -> Step {
        let mut arguments = line.split(' ').map(str::to_owned);
        let tool = match arguments.next().unwrap().as_str() {
            "c++" => Tool::Cxx,
            "nvcc" => Tool::Nvcc,
            other => Tool::Other(other.into()),
        };
        let call = Call {
            tool,
            folder: "/w/source/src".into(),
            arguments: arguments.collect(),
            variables: BTreeMap::new(),
        };
        call.to_step(Path::new("/w"))
    }

    #[test]
    fn a_command_is_understood_or_left_as_it_is() {
        let compile = step("c++ -I/w/build/include -I /w/source/src -MD -MF a.d -c x/a.cc -o /w/build/a.o");
        assert_eq!(compile.flags().collect::<Vec<_>>(), ["-I../../build/include", "-I", ".", "-c", "-o"]);
        assert_eq!((compile.source(), &*compile.output), (Some("source/src/x/a.cc"), "build/a.o"));
        assert_eq!(compile.include_folders(), ["../../build/include", "."]);
        use Kind::*;
        use Role::*;
        for (line, kind, role) in [
            ("nvcc -dc a.cu -o a.o", Compile, Device),
            ("nvcc -M -dc a.cu", Scan, Device),
            ("nvcc -dlink a.o -o b.o", DeviceLink, Device),
            ("c++ -shared a.o -o a.so", Link, Host),
            ("c++ -shared -Wl,-soname,libnccl.so.2 a.o -o a.so", Link, Library),
            ("ar cr a.a a.o", Archive, Host),
            ("ar cr /w/build/lib/libnccl_static.a a.o", Archive, Library),
            ("ar t a.a a.o", Other, Host),
            ("c++ @objects -o a.so", Other, Host),
            ("c++ -c a.cc b.cc -o a.o", Other, Host),
            ("c++ -c a.cc -o /dev/null", Other, Host),
        ] {
            assert_eq!((step(line).kind, step(line).role), (kind, role), "{line}");
        }
    }
}
