//! A build as plain data. All paths start at the work tree's root, unless they are absolute.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{files, model::account::Pass, source::tree::Tree};

const SOURCE_ENDINGS: [&str; 5] = [".cc", ".cpp", ".cxx", ".c", ".cu"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Tool {
    Cxx,
    Nvcc,
    Clang,
    /// By its path, or by its name on `PATH`.
    Other(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Kind {
    Precompile,
    Compile,
    DeviceLink,
    /// The first input, with the GPU images of the others in place of its own. It starts no program.
    InsertImages,
    /// The input, with its GPU code hidden from any later device link. It starts no program.
    HideDeviceCode,
    Link,
    Archive,
    /// Lists the headers of a source, for make.
    Scan,
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Word {
    /// Any path in it starts at the step's folder.
    Text(String),
    Input(String),
    Output,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Step {
    pub kind: Kind,
    pub tool: Tool,
    pub folder: String,
    pub words: Vec<Word>,
    /// Those that the build files set for it.
    pub variables: BTreeMap<String, String>,
    pub output: String,
    /// Outputs that it needs, and that its words do not name.
    pub after: Vec<String>,
    /// An estimate of its CPU time, if a pass knows better than its kind does.
    pub seconds: Option<f64>,
    pub made_by: Option<Pass>,
    /// The outputs of the described steps whose work it does.
    pub stands_for: Vec<String>,
}

pub(super) fn is_source(name: &str) -> bool {
    SOURCE_ENDINGS.iter().any(|end| name.ends_with(end))
}

pub(crate) fn texts<T: ToString>(words: impl IntoIterator<Item = T>) -> impl Iterator<Item = Word> {
    words.into_iter().map(|word| Word::Text(word.to_string()))
}

/// `path` as seen from `folder`.
pub(super) fn relative(path: &str, folder: &str) -> String {
    let parts = |path| str::split(path, '/').filter(|part: &&str| !part.is_empty()).collect::<Vec<_>>();
    let (to, from) = (parts(path), parts(folder));
    let shared = to.iter().zip(&from).take_while(|(one, other)| one == other).count();
    match [&vec![".."; from.len() - shared], &to[shared..]].concat().join("/") {
        _ if path.starts_with('/') => path.to_owned(),
        same if same.is_empty() => ".".into(),
        relative => relative,
    }
}

/// `path`, which starts at `folder`, from the root. Nothing if it is absolute or leads outside.
pub(super) fn from_root(path: &str, folder: &str) -> Option<String> {
    crate::model::manifest::resolve_link(&format!("{folder}/_"), path)
        .map(|path| path.trim_start_matches('/').into())
}

/// A command as the build files gave it.
pub(super) struct Call {
    pub tool: Tool,
    pub folder: PathBuf,
    pub arguments: Vec<String>,
    pub variables: BTreeMap<String, String>,
}

impl Call {
    pub fn value_of(&self, option: &str) -> Option<&str> {
        self.arguments.windows(2).find(|pair| pair[0] == option).map(|pair| &*pair[1])
    }

    pub fn has(&self, flags: &[&str]) -> bool {
        self.arguments.iter().any(|argument| flags.contains(&argument.as_str()))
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
        if self.has(&["-M", "-MM"]) {
            let is_plain = sources == 1 && !self.has(&["-o", "-MG", "-MF", "-MT", "-MQ"]);
            return if is_plain { Kind::Scan } else { Kind::Other };
        }
        // What stands in a file of arguments cannot be seen.
        let is_hidden =
            self.arguments.iter().any(|word| word.starts_with('@')) || self.has(&["--options-file"]);
        match sources {
            _ if is_hidden || self.output().is_none() || self.has(&["-E", "-S", "-"]) => Kind::Other,
            _ if matches!(self.tool, Tool::Other(_)) => Kind::Archive,
            1 if self.has(&["-c", "-dc", "-dw", "-cubin"]) => Kind::Compile,
            0 if is_nvcc && self.has(&["-dlink"]) => Kind::DeviceLink,
            _ if is_nvcc || self.has(&["-c", "-x"]) => Kind::Other,
            _ => Kind::Link,
        }
    }

    /// Its paths become relative, which keeps the tree's place out of objects and of a compiler cache's keys.
    pub fn to_step(&self, root: &Path) -> Step {
        let in_tree =
            |path: &Path| Some(files::normalise(path).strip_prefix(root).ok()?.to_str()?.to_owned());
        let (folder, output) =
            (in_tree(&self.folder), self.output().and_then(|path| in_tree(&self.folder.join(path))));
        let kind = match self.kind() {
            Kind::Scan => Kind::Scan,
            kind if folder.is_some() && output.is_some() => kind,
            _ => Kind::Other,
        };
        let is_understood = kind < Kind::Scan;
        let text = |word: &str| match (word.split_once(&format!("{}/", root.display())), &folder) {
            (Some((start, path)), Some(folder)) if !path.contains([',', ':', ' ']) => {
                Word::Text(start.to_owned() + &relative(path, folder))
            }
            _ => Word::Text(word.to_owned()),
        };
        let (mut words, mut arguments) = (Vec::new(), self.arguments.iter().map(String::as_str));
        while let Some(word) = arguments.next() {
            let path = self.folder.join(word);
            let is_file = is_source(word) || [".o", ".a"].iter().any(|end| word.ends_with(end));
            match word {
                // Compiler caches know only the long forms.
                "-dc" => words.extend(texts(["-c", "-rdc=true"])),
                "-dw" => words.extend(texts(["-c", "-rdc=false"])),
                _ if !is_understood => words.push(text(word)),
                "-MD" | "-MMD" | "-MP" => {}
                "-MF" | "-MT" | "-MQ" => _ = arguments.next(),
                _ if Some(word) == self.output() => words.push(Word::Output),
                _ if is_file && !word.starts_with('-') => {
                    words.push(Word::Input(in_tree(&path).unwrap_or(path.display().to_string())));
                }
                _ => words.push(text(word)),
            }
        }
        let folder = folder.unwrap_or(self.folder.display().to_string());
        let step = Step::new(kind, self.tool.clone(), &folder, words, output.unwrap_or_default());
        Step { variables: self.variables.clone(), ..step }
    }
}

impl Step {
    pub fn new(kind: Kind, tool: Tool, folder: &str, words: Vec<Word>, output: String) -> Self {
        let (variables, after, stands_for) = Default::default();
        Self {
            kind,
            tool,
            folder: folder.into(),
            words,
            variables,
            output,
            after,
            seconds: None,
            made_by: None,
            stands_for,
        }
    }

    pub fn inputs(&self) -> impl Iterator<Item = &str> {
        self.words.iter().filter_map(|word| if let Word::Input(path) = word { Some(&**path) } else { None })
    }

    pub fn flags(&self) -> impl Iterator<Item = &str> {
        self.words.iter().filter_map(|word| if let Word::Text(text) = word { Some(&**text) } else { None })
    }

    pub fn source(&self) -> Option<&str> {
        self.inputs().next().filter(|_| self.kind == Kind::Compile)
    }

    /// The folders that its flags add to the search for headers, in order, each from the step's folder.
    pub fn include_folders(&self) -> Vec<&str> {
        let (mut folders, mut flags) = (Vec::new(), self.flags());
        while let Some(flag) = flags.next() {
            match ["-isystem", "-iquote", "-idirafter", "-I"]
                .iter()
                .find_map(|option| flag.strip_prefix(option))
            {
                Some("") => folders.extend(flags.next()),
                attached => folders.extend(attached.map(|folder| folder.trim_start_matches('='))),
            }
        }
        folders
    }

    /// The same command for other files.
    pub fn with_files(&self, inputs: impl IntoIterator<Item = String>, output: String) -> Self {
        let first = self.words.iter().position(|word| matches!(word, Word::Input(_))).unwrap_or(0);
        let mut words: Vec<_> =
            self.words.iter().filter(|word| !matches!(word, Word::Input(_))).cloned().collect();
        words.splice(first..first, inputs.into_iter().map(Word::Input));
        Self { words, output, ..self.clone() }
    }

    pub fn gencode(&self) -> Vec<&str> {
        self.flags().filter_map(|flag| flag.strip_prefix("-gencode=")).collect()
    }

    pub fn set_gencode(&mut self, gencode: &[String]) {
        self.words.retain(|word| !matches!(word, Word::Text(flag) if flag.starts_with("-gencode=")));
        self.words.extend(texts(gencode.iter().map(|value| format!("-gencode={value}"))));
    }
}

#[derive(Clone, Default)]
pub(super) struct Graph {
    pub steps: Vec<Step>,
    /// All in the work tree before the first step runs.
    pub files: Tree,
}

impl Graph {
    /// The outputs of the steps that read `output`.
    pub fn readers(&self, output: &str) -> Vec<String> {
        let reads = |step: &&Step| step.kind != Kind::Compile && step.inputs().any(|input| input == output);
        self.steps.iter().filter(reads).map(|step| step.output.clone()).collect()
    }

    /// Steps with the same answer can be done as one.
    pub fn likeness(&self, step: &Step) -> String {
        let flags: Vec<_> = step.flags().collect();
        let language =
            step.source().map(|source| source.rsplit('.').next().filter(|end| !end.starts_with("cp")));
        format!(
            "{:?}",
            (&step.tool, &step.folder, flags, &step.variables, language, self.readers(&step.output))
        )
    }

    /// Removes the steps that make `old`. Whatever read one of those reads `new`, where the first stood.
    pub fn replace(&mut self, old: &BTreeSet<String>, new: &[String]) {
        self.steps.retain(|step| !old.contains(&step.output));
        let is_old = |word: &Word| matches!(word, Word::Input(path) if old.contains(path));
        for step in &mut self.steps {
            if let Some(first) = step.words.iter().position(is_old) {
                step.words.retain(|word| !is_old(word));
                step.words.splice(first..first, new.iter().cloned().map(Word::Input));
            }
        }
    }

    /// Adds a file that is named after its text, so that an unchanged unit keeps its object.
    pub fn add_unit(&mut self, folder: &str, stem: &str, ending: &str, text: &str) -> String {
        let path = format!("{folder}/{stem}_{:.8}.{ending}", files::sha256(text.as_bytes()));
        self.files.set(&path, text);
        path
    }
}

#[cfg(test)]
pub(super) mod tests {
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
        for (line, kind) in [
            ("nvcc -dc a.cu -o a.o", Kind::Compile),
            ("nvcc -M -dc a.cu", Kind::Scan),
            ("nvcc -dlink a.o -o b.o", Kind::DeviceLink),
            ("c++ -shared a.o -o a.so", Kind::Link),
            ("ar cr a.a a.o", Kind::Archive),
            ("ar t a.a a.o", Kind::Other),
            ("c++ @objects -o a.so", Kind::Other),
            ("c++ -c a.cc b.cc -o a.o", Kind::Other),
            ("c++ -c a.cc -o /dev/null", Kind::Other),
        ] {
            assert_eq!(step(line).kind, kind, "{line}");
        }
    }
}
