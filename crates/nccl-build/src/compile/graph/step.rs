//! One command as plain data.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use crate::{model::Pass, model::manifest::resolve_link, prelude::*, text::values_of};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Tool {
    Cxx,
    /// The C++ compiler for Windows.
    Mingw,
    Nvcc,
    Clang,
    /// By its path, or by its name on `PATH`.
    Other(String),
}

/// What a step is for. It is set once, when the step is described.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Role {
    /// Code for the CPU, and the programs next to the library.
    Host,
    Device,
    /// It links libnccl, or archives it.
    Library,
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
    /// C++ that holds the GPU code of the inputs, and registers it. It starts no program.
    EmbedKernels,
    /// Fails unless the two inputs give each shared type the same layout. It starts no program.
    CompareLayouts,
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
    pub role: Role,
    pub kind: Kind,
    pub tool: Tool,
    pub folder: String,
    /// The folder that has the `source` and `build` that it reads.
    pub top: String,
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

pub(crate) fn texts<T: ToString>(words: impl IntoIterator<Item = T>) -> impl Iterator<Item = Word> {
    words.into_iter().map(|word| Word::Text(word.to_string()))
}

/// `path` as seen from `folder`.
pub(crate) fn relative(path: &str, folder: &str) -> String {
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
pub(crate) fn from_root(path: &str, folder: &str) -> Option<String> {
    resolve_link(&format!("{folder}/_"), path).map(|path| path.trim_start_matches('/').into())
}

impl Step {
    pub fn new(role: Role, kind: Kind, tool: Tool, folder: &str, words: Vec<Word>, output: String) -> Self {
        let (top, variables, after, seconds, made_by, stands_for) = Default::default();
        let folder = folder.into();
        Self { role, kind, tool, folder, top, words, variables, output, after, seconds, made_by, stands_for }
    }

    /// One of ours, which runs in the build folder.
    pub fn of_device(kind: Kind, tool: Tool, words: Vec<Word>, output: String) -> Self {
        Self::new(Role::Device, kind, tool, "build", words, output)
    }

    /// One of ours that makes a file of another. `flags` has spaces between them.
    pub fn simple(kind: Kind, tool: Tool, flags: &str, input: &str, output: &str) -> Self {
        let files = [Word::Input(input.into()), Word::Text("-o".into()), Word::Output];
        let role = if tool == Tool::Nvcc { Role::Device } else { Role::Host };
        Self::new(role, kind, tool, "build", texts(flags.words()).chain(files).collect(), output.into())
    }

    /// One that starts no program.
    pub fn edit(kind: Kind, inputs: impl IntoIterator<Item = String>, output: String) -> Self {
        Self::of_device(kind, Tool::Nvcc, inputs.into_iter().map(Word::Input).collect(), output)
    }

    pub fn of_pass(self, pass: Pass) -> Self {
        Self { made_by: Some(pass), ..self }
    }

    pub fn costing(self, seconds: f64) -> Self {
        Self { seconds: Some(seconds), ..self }
    }

    pub fn links_library(&self) -> bool {
        (self.role, self.kind) == (Role::Library, Kind::Link)
    }

    /// In CPU seconds. Only the ratios matter, and a wrong one only costs time.
    pub fn cost(&self) -> f64 {
        self.seconds.unwrap_or(match (self.kind, self.role) {
            (Kind::Compile, Role::Device) => 3.0 * (1 + self.gencode().len()) as f64,
            (Kind::Precompile | Kind::Other, _) => 6.0,
            _ => 1.0,
        })
    }

    /// The files that must be made before it runs.
    pub fn needs(&self) -> impl Iterator<Item = &str> {
        self.inputs().chain(self.after.iter().map(String::as_str))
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

    /// Empty unless it compiles.
    pub fn source_path(&self) -> &str {
        self.source().unwrap_or_default()
    }

    pub fn add_flags(&mut self, flags: impl IntoIterator<Item = impl ToString>) {
        self.words.extend(texts(flags));
    }

    pub fn remove_flag(&mut self, flag: &str) {
        self.words.retain(|word| *word != Word::Text(flag.into()));
    }

    /// Whether it compiles an object that needs no device link.
    pub fn is_whole(&self) -> bool {
        let needs_link = self.role == Role::Device && self.flags().all(|flag| flag != "-rdc=false");
        self.kind == Kind::Compile && !needs_link
    }

    /// The folders that its flags add to the search for headers, in order, each from the step's folder.
    pub fn include_folders(&self) -> Vec<&str> {
        values_of(self.flags(), &["-isystem", "-iquote", "-idirafter", "-I"])
    }

    /// The same command for other files.
    pub fn with_files(&self, inputs: impl IntoIterator<Item = impl Into<String>>, output: String) -> Self {
        let (is_input, mut words) = (|word: &Word| matches!(word, Word::Input(_)), self.words.clone());
        let first = words.iter().position(is_input).unwrap_or(0);
        words.retain(|word| !is_input(word));
        words.splice(first..first, inputs.into_iter().map(|input| Word::Input(input.into())));
        Self { words, output, ..self.clone() }
    }

    pub fn gencode(&self) -> Vec<&str> {
        self.flags().filter_map(|flag| flag.strip_prefix("-gencode=")).collect()
    }

    pub fn set_gencode(&mut self, gencode: &[impl Display]) {
        self.words.retain(|word| !matches!(word, Word::Text(flag) if flag.starts_with("-gencode=")));
        self.add_flags(gencode.iter().map(|value| format!("-gencode={value}")));
    }

    pub fn with_gencode(mut self, gencode: &[impl Display]) -> Self {
        self.set_gencode(gencode);
        self
    }
}
