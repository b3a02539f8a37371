//! Reads what NCCL's generators wrote. Each table is found by its symbol, and each definition by its form.
//!
//! The generators run unfiltered. Function ids are compiled into kernels, so this keeps them the same in
//! every selection, and the same as in NVIDIA's build.

use std::path::Path;

use crate::compile::graph::{Graph, Role, Step};
use crate::files;
use crate::source::{Token, tokens};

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
    fn parse(text: &str, tokens: &[Token<'_>]) -> Option<Self> {
        let start = |at: usize| {
            let argument = || Some(tokens.get(at + 2)?.text);
            match tokens[at].text {
                "DEFINE_ncclDevFunc" => Some((Form::Function, argument()?, FUNCTION, at)),
                "DEFINE_ncclDevKernel" => Some((Form::Kernel, argument()?, KERNEL, at)),
                symbol => symmetric_name(symbol)
                    .map(|name| (Form::Symmetric, name, &symbol[..symbol.len() - name.len()], at)),
            }
        };
        let [(form, name, prefix, at)] = (0..tokens.len()).filter_map(start).collect::<Vec<_>>()[..] else {
            return None;
        };
        // The last condition is that of the work itself, unless it only guards the wait for the kernel before.
        let conditions = text.split("#if").skip(1).filter(|block| !block.contains("cudaGridDependency"));
        let condition = conditions.last().and_then(|block| block.lines().next()).unwrap_or_default();
        let number = condition
            .split_once("__CUDA_ARCH__ >= ")
            .and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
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
        Some(Self {
            form,
            name: name.into(),
            symbol: format!("{prefix}{name}"),
            text: format!("{text}\n"),
            min_arch,
            function_id,
        })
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
        let (all, mut file) = (
            tokens::of(text.as_bytes()),
            Self { step: step.clone(), preamble: String::new(), definitions: Vec::new() },
        );
        let (mut block, mut depth) = (Vec::<Token<'_>>::new(), 0);
        for line in tokens::lines(&all) {
            let verb = line.get(1).filter(|_| line[0].text == "#").map(|token| token.text);
            block.extend(line);
            depth += match verb {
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
    pub fn read(graph: &Graph) -> Result<Self, String> {
        let sources = graph.steps.iter().filter_map(|step| Some((step, step.source()?)));
        let sources = sources.filter(|(_, name)| name.starts_with("build/"));
        let holding = |role: Role, symbol: &str| {
            let holds =
                |name: &str| graph.files.0.get(name).is_some_and(|bytes| files::contains(bytes, symbol));
            sources.clone().find(|(step, name)| step.role == role && holds(name))
        };
        let table = |role, symbol| {
            holding(role, &format!("{symbol}[")).ok_or(format!("no generated source defines {symbol}"))
        };
        let (device_table, host_table) =
            (table(Role::Device, "ncclDevFuncTable")?.0, table(Role::Host, "ncclDevFuncRowToId")?.1);
        let symmetric_table = ["ncclSymkKernelList[", "ncclSymKernelList["]
            .iter()
            .find_map(|symbol| holding(Role::Host, symbol));

        let mut files = Vec::new();
        for (step, name) in
            sources.clone().filter(|(step, _)| step.role == Role::Device && *step != device_table)
        {
            let text = graph.files.text(name);
            match File::parse(step, &text) {
                Some(file) => files.push(file),
                None if text.contains("ncclDevFunc") || text.contains("DevKernel") => {
                    return Err(format!(
                        "the generated {} holds more than definitions",
                        files::name_of(Path::new(name))
                    ));
                }
                // A fork's own, which is compiled as it is.
                None => {}
            }
        }
        let symmetric_table = symmetric_table.map(|(_, name)| name.to_owned());
        Ok(Self { files, device_table: device_table.clone(), host_table: host_table.into(), symmetric_table })
    }

    pub fn definitions(&self) -> impl Iterator<Item = &Definition> + Clone {
        self.files.iter().flat_map(|file| &file.definitions)
    }

    /// The symbol in each slot of the table of functions, by id.
    pub fn function_slots(&self, graph: &Graph) -> Vec<String> {
        let text = graph.files.text(self.device_table.source().unwrap_or_default());
        let slot = |line: &str| {
            let (id, symbol) = line.strip_prefix("/*")?.split_once("*/")?;
            Some((
                id.trim().parse::<usize>().ok()?,
                symbol.trim().strip_suffix(',').filter(|symbol| symbol.starts_with(FUNCTION))?.to_owned(),
            ))
        };
        let slots = text.lines().filter_map(slot).enumerate();
        slots.map_while(|(place, (id, symbol))| (place == id).then_some(symbol)).collect()
    }

    /// A kernel's parameters with their brackets, as the host's table declares them.
    pub fn kernel_parameters(&self, graph: &Graph) -> Result<String, String> {
        let text = graph.files.text(&self.host_table);
        let declaration =
            text.split_once(&format!("void {KERNEL}")).and_then(|(_, rest)| rest.split(';').next());
        let parameters =
            declaration.and_then(|declaration| Some(declaration[declaration.find('(')?..].to_owned()));
        parameters.ok_or("the host's table declares no kernel".into())
    }
}

/// The `#include` lines that a generated table starts with, and the rest.
pub(crate) fn split_after_includes(text: &str) -> (&str, &str) {
    let is_head =
        |line: &&str| line.trim().is_empty() || line.starts_with("#include") || line.starts_with("//");
    text.split_at(text.split_inclusive('\n').take_while(is_head).map(str::len).sum())
}
