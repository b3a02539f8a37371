//! Adds the guard to any release or fork. It finds NCCL's functions by name, and puts a call at the start of
//! each body, on the line of the brace, so that no line number moves. The checks are in assets/guard.

use std::ops::Range;

use crate::{
    assets,
    model::{
        archs::Archs,
        kernels::{Collective, DataType, Kernels, Op},
        recipe::BuildSystem,
    },
    source::tree::Tree,
};

pub(super) const HELD_HEADER: &str = "nccl_src_held.h";
const ENTRY: &str = "ncclEnqueueCheck";

struct Hook {
    function: &'static str,
    /// `$1` stands for the function's first parameter.
    code: &'static str,
    /// Without it, no kernel may be left out.
    is_needed: bool,
    /// The CMake build does the same through its own tables.
    only_under_make: bool,
}

const HOOKS: [Hook; 5] = [
    Hook {
        function: ENTRY,
        code: "{ extern ncclResult_t ncclSrcCheckEntry(struct ncclInfo*); \
               ncclResult_t ncclSrcResult = ncclSrcCheckEntry($1); if (ncclSrcResult != ncclSuccess) return ncclSrcResult; }",
        is_needed: true,
        only_under_make: false,
    },
    Hook {
        function: "ncclGroupEndInternal",
        code: "extern bool ncclSrcBeforeGroupEnd(); extern void ncclSrcAfterGroupEnd(); \
               struct ncclSrcScope { bool ends; ~ncclSrcScope() { if (ends) ncclSrcAfterGroupEnd(); } } \
               ncclSrcGroup{ncclSrcBeforeGroupEnd()};",
        is_needed: true,
        only_under_make: false,
    },
    Hook {
        function: "ncclDevFunc_Nop",
        code: "__trap(); /* ncclSrc */",
        is_needed: true,
        only_under_make: true,
    },
    Hook {
        function: "ncclInitKernelsForDevice",
        code: "{ extern ncclResult_t ncclSrcCheckGpu(int*); \
               ncclResult_t ncclSrcResult = ncclSrcCheckGpu(&$1); if (ncclSrcResult != ncclSuccess) return ncclSrcResult; }",
        is_needed: false,
        only_under_make: false,
    },
    Hook {
        function: "ncclNvlsInit",
        code: "{ extern bool ncclSrcSwitchOffNvls(struct ncclComm*); if (ncclSrcSwitchOffNvls($1)) return ncclSuccess; }",
        is_needed: false,
        only_under_make: true,
    },
];

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

/// The text with spaces in place of its comments and strings.
fn code_only(text: &[u8]) -> Vec<u8> {
    let mut code = text.to_vec();
    let mut place = 0;
    while let Some(found) = memchr::memchr2(b'/', b'"', &text[place..]) {
        let rest = &text[place + found..];
        let up_to = |end: &str| {
            memchr::memmem::find(&rest[2..], end.as_bytes()).map_or(rest.len(), |at| at + 2 + end.len())
        };
        let length = match rest {
            [b'/', b'/', ..] => up_to("\n"),
            [b'/', b'*', ..] => up_to("*/"),
            [b'"', ..] => {
                let ends = |&at: &usize| rest[at] == b'\n' || rest[at] == b'"' && rest[at - 1] != b'\\';
                (1..rest.len()).find(ends).map_or(rest.len(), |at| at + 1)
            }
            _ => 1,
        };
        code[place + found..][..length].fill(b' ');
        place += found + length;
    }
    code
}

/// For each definition of `function`: where its first parameter's name is, and where its body starts.
fn definitions(text: &[u8], function: &str) -> Vec<(Range<usize>, usize)> {
    let code = code_only(text);
    let next = |from: usize| (from..code.len()).find(|&at| !code[at].is_ascii_whitespace());
    let definition = |start: usize| {
        let open = next(start + function.len())
            .filter(|&at| code[at] == b'(' && start > 0 && !is_word(code[start - 1]))?;
        let close = (open..code.len()).find(|&at| code[at] == b')')?;
        let brace = next(close + 1).filter(|&at| code[at] == b'{')?;
        let first_end = (open..close).find(|&at| b",=".contains(&code[at])).unwrap_or(close);
        let end = (open..first_end).rfind(|&at| is_word(code[at])).map_or(open + 1, |at| at + 1);
        let name_start = (open..end).rfind(|&at| !is_word(code[at]))? + 1;
        Some((name_start..end, brace + 1))
    };
    memchr::memmem::find_iter(&code, function).filter_map(definition).collect()
}

fn beside(file: &str, name: &str) -> String {
    file.rsplit_once('/').map_or(name.to_owned(), |(folder, _)| format!("{folder}/{name}"))
}

/// Returns the file that holds the checks, or why this tree cannot be guarded. It is then as it was.
pub(super) fn add_hooks(tree: &mut Tree, build_system: BuildSystem) -> Result<String, String> {
    let (mut hooked, mut entry_file) = (tree.clone(), String::new());
    for hook in HOOKS.iter().filter(|hook| build_system == BuildSystem::Make || !hook.only_under_make) {
        let mut files = Vec::new();
        for name in hooked.sources_with(hook.function) {
            let mut text = hooked.0[&name].to_vec();
            let found = definitions(&text, hook.function);
            for (parameter, body) in found.iter().rev().cloned() {
                let code = hook.code.replace("$1", &String::from_utf8_lossy(&text[parameter]));
                text.splice(body..body, code.bytes());
            }
            if !found.is_empty() {
                if hook.function == ENTRY {
                    text.extend(b"\n#include \"nccl_src_entry.h\"\n");
                    entry_file.clone_from(&name);
                }
                hooked.0.insert(name.clone(), text.into());
                files.push(name);
            }
        }
        if hook.is_needed && files.len() != 1 {
            return Err(format!("{} files define {}, and the guard needs one", files.len(), hook.function));
        }
    }
    *tree = hooked;
    Ok(entry_file)
}

/// Under make, the guard's files go beside those that include them, where any Makefile finds them.
pub(super) fn add_files_beside(tree: &mut Tree, entry_file: &str, held: &str) {
    tree.set(
        &beside(entry_file, "nccl_src_entry.h"),
        &format!("{}#include \"{HELD_HEADER}\"\n", assets::named("guard/nccl_src_entry.h")),
    );
    tree.set(&beside(entry_file, "nccl_src_tables.h"), assets::named("guard/nccl_src_tables.h"));
    tree.set(&beside(entry_file, HELD_HEADER), held);
}

/// A fork may hold a copy of the patch that steers the CMake build's tuner.
pub(super) fn disarm_tuning_hooks(tree: &mut Tree) {
    for file in tree.sources_with("nccl_src_guard.h") {
        tree.set(&beside(&file, "nccl_src_guard.h"), assets::named("guard/nccl_src_no_tuning.h"));
    }
}

/// The definitions of what nccl_src_tables.h declares for every build.
pub(super) fn held_header(kernels: &Kernels, archs: &Archs) -> String {
    use Collective::*;
    let list = |items: Vec<String>| format!("{{{}}}", items.join(", "));
    let types = |collective, op| {
        let bits =
            DataType::ALL.iter().enumerate().filter(|(_, kind)| kernels.serves(collective, op, **kind));
        format!("{:#x}", bits.map(|(bit, _)| 1u32 << bit).sum::<u32>())
    };
    let reductions = [AllReduce, Reduce, ReduceScatter]
        .map(|call| list(Op::ALL.iter().map(|&op| types(call, op)).collect()));
    let copies =
        [AllGather, Broadcast, SendRecv].map(|call| kernels.serves(call, Op::Sum, DataType::U8).to_string());
    let images =
        archs.guard_rows().into_iter().chain([[0; 3]]).map(|row| list(row.map(|n| n.to_string()).into()));
    format!(
        "#include \"nccl_src_tables.h\"\nchar const ncclSrcSelection[] = \"{kernels}\";\n\
         ncclSrcImage const ncclSrcImages[] = {};\nunsigned const ncclSrcReductions[3][6] = {};\n\
         bool const ncclSrcCopies[3] = {};\n",
        list(images.collect()),
        list(reductions.into()),
        list(copies.into())
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_definition_is_found_however_it_is_laid_out_and_nothing_else_is() {
        let parameters = |text: &'static str| -> Vec<_> {
            definitions(text.as_bytes(), "f")
                .into_iter()
                .map(|(name, body)| (&text[name], &text[body..]))
                .collect()
        };
        assert_eq!(parameters("int f(struct I* info) {a"), [("info", "a")]);
        assert_eq!(parameters("int\nf (\n  I *const call /* (x) */, int b)\n// {\n{b"), [("call", "b")]);
        assert_eq!(parameters("void f() {}"), [("", "}")]);
        assert_eq!(parameters("int f(I* i); int g(){ if (f(i)) { ff(\"f(i) {\"); } } // f(i) {"), []);
    }
}
