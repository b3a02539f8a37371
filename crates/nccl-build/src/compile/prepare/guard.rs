//! Adds the guard to any release or fork. It finds NCCL's functions by name, and puts a call at the start of
//! each body, on the line of the brace, so that no line number moves. The checks are in assets/guard.

use crate::model::{Archs, Collective, DataType, Kernels, Op};
use crate::source::{Tree, tokens};
use crate::{assets, files, prelude::*};

pub(crate) const INVENTORY_HEADER: &str = "nccl_src_inventory.h";
const STEERING_HEADER: &str = "nccl_src_guard.h";
const SYMMETRIC_HEADER: &str = "nccl_src_symmetric.h";
pub(crate) const ANY_SYMMETRIC_KERNEL: &str = "return 0 * (id + devOp + type);";
/// NCCL may choose a symmetric kernel that it has no code for, and its own table then gives no index.
const LISTED_SYMMETRIC_KERNEL: &str = "return ncclSymkGetKernelIndex(ncclSymkKernelId(id), devOp, ncclDataType_t(type)) < 0 ? ncclSrcLeftOut : 0;";
const ENTRY: &str = "ncclEnqueueCheck";

struct Hook {
    function: &'static str,
    /// `$1` stands for the function's first parameter.
    code: &'static str,
    /// Without it, no kernel may be left out.
    is_needed: bool,
}

const FORGET: &str = "{ extern void ncclSrcForget(struct ncclComm*); ncclSrcForget($1); }";

const HOOKS: [Hook; 7] = [
    Hook {
        function: ENTRY,
        code: "{ extern ncclResult_t ncclSrcCheckEntry(struct ncclInfo*); \
               ncclResult_t ncclSrcResult = ncclSrcCheckEntry($1); if (ncclSrcResult != ncclSuccess) return ncclSrcResult; }",
        is_needed: true,
    },
    Hook {
        function: "ncclGroupEndInternal",
        code: "extern __thread bool ncclSrcHasRemembered __attribute__((visibility(\"hidden\"))); \
               extern void ncclSrcBeforeGroupEnd(); extern void ncclSrcAfterGroupEnd(); \
               struct ncclSrcScope { bool ends; ~ncclSrcScope() { if (ends) ncclSrcAfterGroupEnd(); } } \
               ncclSrcGroup{ncclGroupDepth == 1 && (ncclGroupError != ncclSuccess || ncclSrcHasRemembered)}; \
               if (ncclSrcGroup.ends) ncclSrcBeforeGroupEnd();",
        is_needed: true,
    },
    Hook { function: "ncclDevFunc_Nop", code: "__trap(); /* ncclSrc */", is_needed: true },
    Hook {
        function: "ncclInitKernelsForDevice",
        code: "{ extern ncclResult_t ncclSrcCheckGpu(int*); \
               ncclResult_t ncclSrcResult = ncclSrcCheckGpu(&$1); if (ncclSrcResult != ncclSuccess) return ncclSrcResult; }",
        is_needed: false,
    },
    Hook { function: "ncclCommAbort", code: FORGET, is_needed: false },
    Hook { function: "ncclCommDestroy", code: FORGET, is_needed: false },
    Hook {
        function: "ncclNvlsInit",
        code: "{ extern bool ncclSrcSwitchOffNvls(struct ncclComm*); if (ncclSrcSwitchOffNvls($1)) return ncclSuccess; }",
        is_needed: false,
    },
];

/// For each definition of `function`: the name of its first parameter, and where its body starts.
fn definitions<'a>(text: &'a [u8], function: &str) -> Vec<(&'a str, usize)> {
    let code = tokens::of(text);
    let definition = |at: usize| {
        let close = tokens::closing(&code, at + 1).filter(|_| code[at + 1].text == "(")?;
        let brace = code.get(close + 1).filter(|token| token.text == "{")?;
        let first = code[at + 2..close].iter().take_while(|token| ![",", "="].contains(&token.text));
        Some((first.last().map_or("", |token| token.text), brace.end))
    };
    (0..code.len()).filter(|&at| code[at].text == function).filter_map(definition).collect()
}

fn set_next_to(tree: &mut Tree, file: &str, name: &str, text: &str) {
    tree.set(&file.rsplit_once('/').map_or(name.to_owned(), |(folder, _)| format!("{folder}/{name}")), text);
}

/// Returns, for each hook that is needed, the files that have it. Or why this tree cannot be guarded, and it is
/// then as it was. A stray copy of a file gets its hooks too, and does no harm unless it is compiled.
pub(crate) fn add_hooks(tree: &mut Tree, steers: bool) -> OrWhy<Vec<Vec<String>>> {
    let (mut hooked, mut needed) = (tree.clone(), Vec::new());
    for hook in &HOOKS {
        let mut files = hooked.sources_with(hook.function);
        files.retain(|name| !definitions(&hooked.0[name], hook.function).is_empty());
        for name in &files {
            let (old, mut text) = (hooked.0[name].clone(), hooked.0[name].to_vec());
            for (parameter, body) in definitions(&old, hook.function).into_iter().rev() {
                text.splice(body..body, hook.code.replace("$1", parameter).into_bytes());
            }
            if hook.function == ENTRY {
                // The guard's files go as well as those that include them, where any build finds them.
                let steering = steers.then_some("nccl_src_steering.h");
                for header in ["nccl_src_entry.h", INVENTORY_HEADER].into_iter().chain(steering) {
                    text.extend(format!("\n#include \"{header}\"\n").bytes());
                }
                let headers = assets::below("guard/").chain([(INVENTORY_HEADER, "")]);
                headers.for_each(|(header, text)| set_next_to(&mut hooked, name, header, text));
            }
            hooked.0.insert(name.clone(), text.into());
        }
        decline_if!(hook.is_needed && files.is_empty(), "no file defines {}", hook.function);
        needed.extend(hook.is_needed.then_some(files));
    }
    *tree = hooked;
    Ok(needed)
}

/// For each file that has one of our fixes to the tuner, be it from us or from a fork's own copy.
pub(crate) fn add_steering_header(tree: &mut Tree, is_guarded: bool, steers: bool) {
    let no_tuning = assets::named("guard/nccl_src_no_tuning.h");
    let text = match (is_guarded, steers) {
        (true, true) => assets::named("guard/nccl_src_guard.h").to_owned(),
        (true, false) => format!("{no_tuning}#undef ncclSrcMaskSymmetric\n#include \"{SYMMETRIC_HEADER}\"\n"),
        (false, _) => no_tuning.to_owned(),
    };
    for file in tree.sources_with(STEERING_HEADER) {
        set_next_to(tree, &file, STEERING_HEADER, &text);
        set_next_to(tree, &file, SYMMETRIC_HEADER, assets::named("guard/nccl_src_symmetric.h"));
    }
}

/// Says what the library holds, in each copy of the header for it.
pub(crate) fn set_inventory(tree: &mut Tree, definitions: &str) {
    let headers = tree.0.iter_mut().filter(|(name, _)| files::name_of(name) == INVENTORY_HEADER);
    headers.for_each(|(_, bytes)| *bytes = definitions.as_bytes().into());
}

pub(crate) fn declarations() -> &'static str {
    assets::named("guard/nccl_src_tables.h")
}

/// The function that gives the lowest arch of a symmetric kernel.
pub(crate) fn symmetric_lookup(body: &str) -> String {
    format!("int ncclSrcSymmetricMinArch(int id, int devOp, int type) {{\n{body}\n}}\n")
}

fn list(items: impl IntoIterator<Item = impl fmt::Display>) -> String {
    format!("{{{}}}", join(items, ", "))
}

/// What the guard knows of a library.
pub(crate) struct Inventory<'a> {
    pub kernels: &'a Kernels,
    pub archs: &'a Archs,
    pub fp8_multimem_gpus: &'a [u32],
    /// The body of the function that gives the lowest arch of the device function `id`.
    pub function_lookup: &'a str,
    /// That for symmetric kernels, unless another source defines it.
    pub symmetric_lookup: Option<&'a str>,
}

impl<'a> Inventory<'a> {
    /// Each call that it serves has all its algorithms.
    pub fn whole(kernels: &'a Kernels, archs: &'a Archs, tree: &Tree) -> Self {
        let has_index = !tree.sources_with("ncclSymkGetKernelIndex(").is_empty();
        let symmetric_lookup = Some(if has_index { LISTED_SYMMETRIC_KERNEL } else { ANY_SYMMETRIC_KERNEL });
        Self { kernels, archs, fp8_multimem_gpus: &[], function_lookup: "return 0 * id;", symmetric_lookup }
    }

    /// Of all that nccl_src_tables.h declares.
    pub fn definitions(&self) -> String {
        use Collective::*;
        let Self { kernels, archs, function_lookup, .. } = self;
        let types = |call, op| {
            let served = DataType::ALL.iter().filter(|kind| kernels.serves(call, op, **kind));
            format!("{:#x}", served.map(|kind| 1u32 << *kind as u32).sum::<u32>())
        };
        let of_call = |call| list(Op::ALL.iter().map(|&op| types(call, op)));
        format!(
            "{}char const ncclSrcSelection[] = \"{kernels}\";\nncclSrcImage const ncclSrcImages[] = {};\n\
             unsigned const ncclSrcReductions[3][6] = {};\nbool const ncclSrcCopies[3] = {};\n\
             int const ncclSrcFp8MultimemGpus[] = {};\nint ncclSrcFunctionMinArch(int id) {{\n{function_lookup}\n}}\n{}",
            declarations(),
            list(archs.guard_rows().into_iter().chain([[0; 3]]).map(list)),
            list([AllReduce, Reduce, ReduceScatter].map(of_call)),
            list([AllGather, Broadcast, SendRecv].map(|call| kernels.serves(call, Op::Sum, DataType::U8))),
            list(self.fp8_multimem_gpus.iter().chain(&[0])),
            self.symmetric_lookup.map(symmetric_lookup).unwrap_or_default(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_definition_is_found_however_it_is_laid_out_and_nothing_else_is() {
        let parameters = |text: &'static str| -> Vec<_> {
            definitions(text.as_bytes(), "f").into_iter().map(|(name, body)| (name, &text[body..])).collect()
        };
        assert_eq!(parameters("int f(struct I* info) {a"), [("info", "a")]);
        assert_eq!(parameters("int\nf (\n  I *const call /* (x) */, int b)\n// {\n{b"), [("call", "b")]);
        assert_eq!(parameters("void f() {}"), [("", "}")]);
        assert_eq!(parameters("int f(I* i); int g(){ if (f(i)) { ff(\"f(i) {\"); } } // f(i) {"), []);
    }

    /// Only the functions that the guard needs, and a file that calls one.
    fn small_tree() -> Tree {
        let mut tree = Tree::default();
        tree.set("src/enqueue.cc", "int ncclEnqueueCheck(I* call) {\n  return 0;\n}");
        tree.set("src/group.cc", "int ncclGroupEndInternal() {\n  return ncclEnqueueCheck(0);\n}");
        tree.set("src/device/common.cu", "void ncclDevFunc_Nop() {}");
        tree.set("src/graph/tuning.cc", "#include \"nccl_src_guard.h\"\n");
        tree
    }

    #[test]
    fn hooks_move_no_line_and_their_headers_lie_beside_the_files_that_include_them() {
        let mut tree = small_tree();
        let hooked = add_hooks(&mut tree, true).unwrap();
        assert_eq!(hooked, [["src/enqueue.cc"], ["src/group.cc"], ["src/device/common.cu"]]);
        let entry = tree.text("src/enqueue.cc").into_owned();
        let lines: Vec<_> = entry.lines().collect();
        assert!(lines[0].contains("ncclSrcCheckEntry(call)") && lines[1] == "  return 0;", "{entry}");
        assert!(entry.contains("#include \"nccl_src_entry.h\"") && !tree.text("src/group.cc").contains('#'));
        assert!(tree.text("src/device/common.cu").contains("__trap()"));
        assert!(tree.text("src/nccl_src_entry.h").contains("ncclSrcCheckEntry"));

        set_inventory(&mut tree, "inventory");
        assert_eq!(
            [tree.text("src/nccl_src_inventory.h"), tree.text("src/enqueue.cc")],
            ["inventory", &entry]
        );
        add_steering_header(&mut tree, true, true);
        assert_eq!(tree.text("src/graph/nccl_src_guard.h"), assets::named("guard/nccl_src_guard.h"));
    }

    #[test]
    fn a_tree_that_lacks_a_needed_function_is_left_as_it_was() {
        let mut tree = small_tree();
        tree.0.remove("src/device/common.cu");
        let before = tree.0.clone();
        assert_eq!(add_hooks(&mut tree, true), Err("no file defines ncclDevFunc_Nop".into()));
        assert!(tree.0 == before);
    }
}
