//! Reads what NCCL's generators wrote. Each table is found by its symbol, and each definition by its form.
//!
//! The generators run unfiltered. Function ids are compiled into kernels, so this keeps them the same in
//! every selection, and the same as in NVIDIA's build.

use crate::compile::graph::{Graph, Role, Step};
use crate::source::{Token, tokens};
use crate::{model::archs, prelude::*};

pub(crate) const FUNCTION: &str = "ncclDevFunc_";
pub(crate) const KERNEL: &str = "ncclDevKernel_";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Form {
    Function,
    /// It runs one function inline, and any other through the table.
    Kernel,
    Symmetric,
}

#[derive(Clone, Debug)]
pub(crate) struct Definition {
    pub form: Form,
    /// Such as `AllReduce_Sum_f32_RING_LL`.
    pub name: String,
    pub symbol: String,
    /// With the `#if` lines around it.
    pub text: String,
    /// The lowest compute capability for which it has a body.
    pub min_arch: u32,
    /// Of a kernel's own function.
    pub function_id: Option<usize>,
}

/// A generated source of kernels and functions.
#[derive(Clone)]
pub(crate) struct File {
    pub step: Step,
    /// The lines before the first definition, all of them for the preprocessor.
    pub preamble: String,
    pub definitions: Vec<Definition>,
}

#[derive(Clone)]
pub(crate) struct Generated {
    pub files: Vec<File>,
    pub device_table: Step,
    /// Paths of sources.
    pub host_table: String,
    pub symmetric_table: Option<String>,
}

/// What follows the prefix in the symbol of a symmetric kernel.
pub(crate) fn symmetric_name(symbol: &str) -> Option<&str> {
    Some(symbol.strip_prefix("ncclSym")?.split_once("DevKernel_")?.1)
}

impl Definition {
    pub fn is_fp8_multimem(&self) -> bool {
        self.form == Form::Symmetric && archs::is_fp8_multimem(&self.name)
    }

    fn parse(text: &str, tokens: &[Token<'_>]) -> Option<Self> {
        let start = |at: usize| match (tokens[at].text, tokens.get(at + 2).map(|argument| argument.text)) {
            ("DEFINE_ncclDevFunc", Some(name)) => Some((Form::Function, name, [FUNCTION, name].concat(), at)),
            ("DEFINE_ncclDevKernel", Some(name)) => Some((Form::Kernel, name, [KERNEL, name].concat(), at)),
            (symbol, _) => symmetric_name(symbol).map(|name| (Form::Symmetric, name, symbol.into(), at)),
        };
        let mut starts = (0..tokens.len()).filter_map(start);
        let (form, name, symbol, at) = starts.next().filter(|_| starts.next().is_none())?;
        // The last condition is that of the work itself, unless it only guards the wait for the kernel before.
        let conditions = text.split("#if").skip(1).filter(|block| !block.contains("cudaGridDependency"));
        let condition = conditions.last().unwrap_or_default().up_to('\n');
        let number = condition.split_once("__CUDA_ARCH__ >= ").and_then(|cut| cut.1.up_to(' ').parse().ok());
        // These compile for any GPU, and do nothing on one that lacks the instructions.
        let lowest = match form {
            Form::Symmetric if name.contains("Tma") => 1000,
            Form::Symmetric if name.contains("MC") => 900,
            _ => 0,
        };
        let function_id = match form {
            Form::Kernel => Some(tokens[tokens::closing(tokens, at + 1)? - 1].text.parse().ok()?),
            _ => None,
        };
        let min_arch = number.unwrap_or(0).max(lowest) / 10;
        Some(Self { form, name: name.into(), symbol, text: format!("{text}\n"), min_arch, function_id })
    }
}

fn nesting(token: &Token<'_>) -> i32 {
    i32::from(matches!(token.text, "{" | "(")) - i32::from(matches!(token.text, "}" | ")"))
}

impl File {
    pub fn is_symmetric(&self) -> bool {
        self.definitions.iter().all(|definition| definition.form == Form::Symmetric)
    }

    /// Nothing if it holds anything but definitions.
    fn parse(step: &Step, text: &str) -> Option<Self> {
        let mut file = Self { step: step.clone(), preamble: String::new(), definitions: Vec::new() };
        let (all, mut block, mut depth) = (tokens::of(text.as_bytes()), Vec::<Token<'_>>::new(), 0);
        for line in tokens::lines(&all) {
            block.extend(line);
            depth += match tokens::directive(line) {
                Some("if" | "ifdef" | "ifndef") => 1,
                Some("endif") => -1,
                Some(_) => 0,
                None => line.iter().map(nesting).sum(),
            };
            if depth == 0 {
                let block = std::mem::take(&mut block);
                let text = &text[block[0].start..block[block.len() - 1].end];
                if file.definitions.is_empty() && tokens::lines(&block).all(|line| line[0].text == "#") {
                    file.preamble += &format!("{text}\n");
                } else {
                    file.definitions.push(Definition::parse(text, &block)?);
                }
            }
        }
        block.is_empty().then_some(file)
    }
}

impl Generated {
    pub fn read(graph: &Graph) -> OrWhy<Self> {
        let generated = || graph.steps.iter().filter(|step| step.source_path().starts_with("build/"));
        let steps = |role| generated().filter(move |step| step.role == role);
        let table = |role, symbol: &str| {
            let found = steps(role).find(|step| graph.files.holds(step.source_path(), &format!("{symbol}[")));
            found.ok_or(format!("no generated source defines {symbol}"))
        };
        let device_table = table(Role::Device, "ncclDevFuncTable")?.clone();
        let host_table = table(Role::Host, "ncclDevFuncRowToId")?.source_path().into();
        let symmetric = table(Role::Host, "ncclSymkKernelList").or(table(Role::Host, "ncclSymKernelList"));
        let mut files = Vec::new();
        for step in steps(Role::Device).filter(|step| **step != device_table) {
            let (name, text) = (step.source_path().after_last('/'), graph.files.text(step.source_path()));
            let file = File::parse(step, &text);
            // One that has none at all is a fork's own, and is compiled as it is.
            let is_mixed = file.is_none() && text.contains_any(&["ncclDevFunc", "DevKernel"]);
            decline_if!(is_mixed, "the generated {name} holds more than definitions");
            files.extend(file);
        }
        let symmetric_table = symmetric.ok().map(|step| step.source_path().into());
        Ok(Self { files, device_table, host_table, symmetric_table })
    }

    pub fn definitions(&self) -> impl Iterator<Item = &Definition> + Clone {
        self.files.iter().flat_map(|file| &file.definitions)
    }

    /// The symbol in each slot of the table of functions, by id.
    pub fn function_slots(&self, graph: &Graph) -> Vec<String> {
        let slot = |line: &str| {
            let (id, symbol) = line.strip_prefix("/*")?.split_once("*/")?;
            let symbol = symbol.trim().strip_suffix(',').filter(|symbol| symbol.starts_with(FUNCTION))?;
            Some((id.trim().parse::<usize>().ok()?, symbol.to_owned()))
        };
        let text = graph.files.text(self.device_table.source_path());
        let slots = text.lines().filter_map(slot).zip(0..);
        slots.map_while(|((id, symbol), place)| (id == place).then_some(symbol)).collect()
    }

    /// A kernel's parameters with their brackets, as the host's table declares them.
    pub fn kernel_parameters(&self, graph: &Graph) -> OrWhy<String> {
        let text = graph.files.text(&self.host_table);
        let declaration = text.split_once(&format!("void {KERNEL}")).unwrap_or_default().1.up_to(';');
        Ok(declaration[declaration.find('(').ok_or("the host's table declares no kernel")?..].to_owned())
    }
}

/// The `#include` lines that a generated table starts with, and the rest.
pub(crate) fn split_after_includes(text: &str) -> (&str, &str) {
    let is_head = |line: &&str| line.trim().is_empty() || line.starts_with_any(&["#include", "//"]);
    text.split_at(text.split_inclusive('\n').take_while(is_head).map(str::len).sum())
}
