//! What a tree's Makefiles say: their options, and the C++ standard.

use super::tree::Tree;
use crate::{model::Options, model::kernels::nearest, prelude::*};

/// Variables that nccl-src sets, and what to use in their place.
const RESERVED: &[(&str, &str)] = &[
    ("NVCC_GENCODE NVCC_GENCODE_LDMC_FP8", "use NCCL_SRC_ARCHS"),
    ("ONLY_FUNCS", "use NCCL_SRC_KERNELS"),
    ("BUILDDIR PREFIX", "use --prefix"),
    ("EMIT_LLVM_IR", "use the `bitcode` feature (or --bitcode)"),
    ("CLANG OPT LLVM_DIS LLVM_AS", "use NCCL_SRC_CLANG"),
    ("CUDA_HOME CUDA_INC CUDA_LIB NVCC", "set CUDA_HOME or NVCC as a variable"),
    ("CUDA_VERSION CUDA_MAJOR CUDA_MINOR", "choose a toolkit with CUDA_HOME or NVCC"),
    ("CC CXX CXXFLAGS CPPFLAGS LDFLAGS", "set CXX, CXXFLAGS, CPPFLAGS or LDFLAGS as a variable"),
    ("NVCUFLAGS NVLDFLAGS", "use NVCC_APPEND_FLAGS"),
    ("NCCL_MAJOR NCCL_MINOR NCCL_PATCH", "change makefiles/version.mk"),
];

/// Packages, plugins and examples have build files of their own.
pub(super) fn is_apart(name: &str) -> bool {
    let folders = "docs/ pkg/ plugins/ ext- examples nccl4py/ contrib/ test/ tests/";
    folders.split(' ').any(|folder| name.contains(folder))
}

/// Whether make reads this file to build the library.
pub(crate) fn is_makefile(name: &str) -> bool {
    !is_apart(name) && name.ends_with_any(&["Makefile", "GNUmakefile", ".mk"])
}

fn text_of(tree: &Tree) -> String {
    tree.0.keys().filter(|name| is_makefile(name)).map(|name| tree.text(name) + "\n").collect()
}

fn leading_name(text: &str) -> &str {
    text.leading(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Each variable that the Makefiles leave to the user, with its default if it has just one.
fn options_of(tree: &Tree) -> BTreeMap<String, Option<String>> {
    let text = text_of(tree);
    let (mut options, mut assigned) = (BTreeMap::new(), BTreeSet::from(["MAKE"]));
    let mut tested = BTreeSet::new();
    for line in text.lines().map(|line| line.up_to('#').trim()) {
        let line = line.trim_start_matches("export ").trim_start_matches("override ");
        let name = leading_name(line);
        let rest = line[name.len()..].trim_start();
        if let Some(default) = rest.strip_prefix("?=") {
            options.entry(name).and_modify(|first| *first = None).or_insert(Some(default.trim().to_owned()));
        } else if rest.starts_with_any(&["=", ":=", "::=", "+="]) {
            assigned.insert(name);
        } else if ["ifdef", "ifndef", "define"].contains(&name) {
            if name == "define" { &mut assigned } else { &mut tested }.insert(leading_name(rest));
        }
        let used = line.split('$').skip(1).filter_map(|rest| rest.strip_prefix(['(', '{'])).map(leading_name);
        for used in used.filter(|used| used.starts_with(|c: char| c.is_ascii_uppercase())) {
            tested.insert(used);
            // A plain assignment is a default too, where the variable is then tested.
            if name.is_among("ifeq ifneq") {
                assigned.remove(used);
            }
        }
    }
    tested.difference(&assigned).for_each(|name| _ = options.entry(name).or_insert(None));
    options.insert("NCCL_SUFFIX", None);
    options.retain(|name, _| reserved_fix(name).is_none());
    options.into_iter().map(|(name, default)| (name.to_owned(), default)).collect()
}

fn reserved_fix(name: &str) -> Option<&'static str> {
    RESERVED.iter().find(|(names, _)| name.is_among(names)).map(|(_, fix)| *fix)
}

/// The variables that the Makefiles give a default, and that are the source's own: other software sets
/// NCCL's usual ones for reasons of its own.
pub(super) fn own_options(tree: &Tree) -> impl Iterator<Item = String> {
    const USUAL: &str = "DEBUG VERBOSE KEEP TRACE WERROR NVTX GCOV CXXSTD OS SHELL PATH HOME PWD USER PYTHON TARGET HOST PROFILE NCCL_VERSION";
    options_of(tree).into_keys().filter(|name| !name.is_among(USUAL))
}

/// The options that were given and change something.
pub(super) fn checked_options(tree: &Tree, given: &Options) -> Result<Options> {
    let (known, mut options) = (options_of(tree), given.clone());
    for name in given.keys() {
        if let Some(fix) = reserved_fix(name) {
            bail!("the option {name} is one that nccl-src sets itself"; fix: "{fix}");
        }
        let switches = known.iter().filter(|(_, default)| matches!(default.as_deref(), Some("0" | "1")));
        bail_if!(!known.contains_key(name),
            "`{name}` is not an option of this NCCL's Makefile; did you mean `{}`?",
            nearest(name, known.keys().map(String::as_str)).unwrap_or_default();
            fix: "correct NCCL_SRC_OPTIONS; among its options are {}", join(switches.map(|pair| pair.0), ", \
             "));
    }
    options.retain(|name, value| known[name].as_ref() != Some(value));
    Ok(options)
}

/// The folders that have a Makefile, and are neither the library's nor its packages'.
pub(crate) fn extras(tree: &Tree) -> Vec<String> {
    let folders =
        tree.0.keys().filter_map(|name| name.strip_suffix("/Makefile").or(name.strip_suffix("/GNUmakefile")));
    let is_own = |folder: &str| format!("{folder}/").starts_with_any(&["src/", "pkg/", "bindings/ir/"]);
    folders.filter(|folder| !is_own(folder)).map(str::to_owned).collect()
}

pub(crate) fn check_extra(tree: &Tree, folder: &String) -> Result<()> {
    let known = extras(tree);
    bail_if!(!known.contains(folder),
        "`{folder}` is not a folder of this source that has a Makefile of its own";
        fix: "correct NCCL_SRC_EXTRAS; this source has: {}", known.join(" "));
    Ok(())
}

/// CUDA 13 needs C++17, and releases before it have an older standard written in.
pub(super) fn predates_cuda_13(tree: &Tree) -> bool {
    let text = text_of(tree);
    text.contains("-std=c++1") && !text.contains_any(&["-std=c++17", "-std=c++2"])
}
