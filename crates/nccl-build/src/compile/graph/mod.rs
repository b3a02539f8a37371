//! A build as plain data. All paths start at the work tree's root, unless they are absolute.

mod step;

pub(crate) use step::{Kind, Role, Step, Tool, Word, from_root, relative, texts};

use crate::{hash, prelude::*, source::Tree};

#[derive(Clone, Default)]
pub(crate) struct Graph {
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
        let language =
            step.source().map(|path| Some(path.after_last('.')).filter(|end| !end.starts_with("cp")));
        let (flags, readers) = (Vec::from_iter(step.flags()), self.readers(&step.output));
        format!("{:?}", (&step.tool, &step.folder, flags, &step.variables, language, readers))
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

    /// Whatever read `old` reads `new` in its place.
    pub fn rename_input(&mut self, old: &str, new: &[String]) {
        let (old, new) = (Word::Input(old.into()), Vec::from_iter(new.iter().cloned().map(Word::Input)));
        for step in &mut self.steps {
            let renamed = |word| if word == old { new.clone() } else { vec![word] };
            step.words = std::mem::take(&mut step.words).into_iter().flat_map(renamed).collect();
        }
    }

    /// Leaves the steps that `is_wanted`, and those that they need.
    pub fn keep_needed(&mut self, is_wanted: impl Fn(&Step) -> bool) {
        let mut needed = BTreeSet::new();
        let mut waiting: Vec<_> = self.steps.iter().filter(|step| is_wanted(step)).collect();
        while let Some(step) = waiting.pop() {
            if needed.insert(step.output.clone()) {
                waiting.extend(step.needs().filter_map(|name| self.making(name)));
            }
        }
        self.steps.retain(|step| needed.contains(&step.output));
    }

    pub fn making(&self, output: &str) -> Option<&Step> {
        self.steps.iter().find(|step| step.output == output)
    }

    pub fn compiling(&self, source: &str) -> Option<&Step> {
        self.steps.iter().find(|step| step.source() == Some(source))
    }

    /// Adds a file that is named after its text, so that an unchanged unit keeps its object.
    pub fn add_unit(&mut self, folder: &str, stem: &str, ending: &str, text: &str) -> String {
        let path = format!("{folder}/{stem}_{:.8}.{ending}", hash::sha256(text));
        self.files.set(&path, text);
        path
    }

    /// Next to the source of `model`, so that each `#include` finds the same file.
    pub fn add_unit_like(&mut self, model: &Step, stem: &str, text: &str) -> String {
        self.add_unit(model.source_path().rsplit_once('/').unwrap_or_default().0, stem, "cu", text)
    }
}
