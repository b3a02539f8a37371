//! Gathers what a build has made.

use std::fs;

use crate::compile::graph::{Kind, Step};
use crate::model::{DLL, Entries, Entry, Recipe};
use crate::platform::{elf, linker, names, pe};
use crate::store::{BITCODE_PATH, INSTALLED, Outputs, RUNTIME_DIR, SOURCE_DIR};
use crate::{compile::prepare::label, compile::windows, compile::workspace::Workspace, files, prelude::*};
use crate::{source::Tree, store::contents::entry_on_disk};

const RUNTIME_NOTICE_PATH: &str = "share/doc/nccl/CUDA-RUNTIME.txt";
const RUNTIME_TERMS: &str =
    "Its terms are those of the CUDA Toolkit's licence:\nhttps://docs.nvidia.com/cuda/eula/\n";

/// Turns what the build files have installed into the files of a prefix.
pub(super) type Package = fn(&Workspace<'_>, &mut Entries) -> Result<()>;

/// Those that every build links.
const USUAL_LIBRARIES: &str = "cudart_static pthread rt dl m stdc++";

fn empty_folders(build_dir: &Path, name: String) -> Vec<String> {
    let path = build_dir.join(&name);
    let below = |child| empty_folders(build_dir, format!("{name}/{}", files::name_of(child)));
    match &files::children(&path)[..] {
        _ if path.is_symlink() || !path.is_dir() => Vec::new(),
        [] => vec![name],
        inside => inside.iter().flat_map(below).collect(),
    }
}

/// What options and flags added to the link of libnccl, such as `ibverbs`, with sanitizers' runtimes.
fn added_libraries(link: &[String]) -> Vec<String> {
    let runtimes = BTreeMap::from([("address", "asan"), ("undefined", "ubsan"), ("thread", "tsan")]);
    let names = link.iter().flat_map(|word| {
        let sanitizers = word.strip_prefix("-fsanitize=").unwrap_or_default().split(',');
        sanitizers.filter_map(|name| runtimes.get(name).copied()).chain(word.strip_prefix("-l"))
    });
    unique(names.filter(|name| !name.is_empty() && !name.is_among(USUAL_LIBRARIES)).map(str::to_owned))
}

fn built_entries(build_dir: &Path, recipe: &Recipe, keeps_rpath: bool) -> Result<Entries> {
    let mut entries = Entries::new();
    for top in INSTALLED {
        for name in files::list(&build_dir.join(top))? {
            let (path, name) = (build_dir.join(top).join(&name), format!("{top}/{}", name.display()));
            let copy = || fs::read(&path).ok().map(Entry::File);
            let mut entry = entry_on_disk(&path).filter(|entry| !entry.leads_outside(&name)).or_else(copy);
            match &mut entry {
                Some(Entry::File(bytes)) if name == "include/nccl.h" && recipe.label.is_some() => {
                    *bytes = label::with_suffix(&bytes.to_text(), &recipe.version_suffix).into_bytes()
                }
                Some(Entry::File(bytes)) => elf::untie(bytes, keeps_rpath),
                _ => {}
            }
            entries.extend(entry.map(|entry| (name, entry)));
        }
    }
    Ok(entries)
}

pub(super) fn headers_alone(_: &Workspace<'_>, entries: &mut Entries) -> Result<()> {
    entries.retain(|name, _| name.starts_with("include/") || name == BITCODE_PATH);
    Ok(())
}

pub(super) fn for_linux(workspace: &Workspace<'_>, entries: &mut Entries) -> Result<()> {
    let Workspace { request, recipe, tree, .. } = workspace;
    let (library, loaded) = (names::library(&recipe.version), names::loaded(&recipe.version));
    if entries.get(&library).and_then(Entry::bytes).is_none() {
        let Ok(bytes) = fs::read(tree.build_dir.join(names::SHARED)) else {
            bail!("the Makefile made no lib/libnccl.so"; fix: "keep that name for the library in your fork");
        };
        entries.insert(library.clone(), Entry::File(bytes));
    }
    let link_to = |path: &str| Entry::Link(files::name_of(path));
    entries.extend([(names::SHARED.into(), link_to(&loaded)), (loaded, link_to(&library))]);
    let runtime = format!("{RUNTIME_DIR}/libcudart_static.a");
    let what = "NVIDIA's CUDA runtime, which libnccl.so\nalso has linked in";
    let notice = format!("{runtime}, where present, is {what}. {RUNTIME_TERMS}");
    entries.insert(RUNTIME_NOTICE_PATH.into(), Entry::File(notice.into()));
    if recipe.static_library {
        entries.insert(runtime, Entry::File(files::read(&request.tools.toolkit.static_runtime())?));
        entries.insert(names::STATIC_ALIAS.into(), link_to(names::STATIC));
    } else {
        entries.remove(names::STATIC);
    }
    Ok(())
}

pub(super) fn for_windows(workspace: &Workspace<'_>, entries: &mut Entries) -> Result<()> {
    let Workspace { recipe, tree, .. } = workspace;
    // The build files have made links to a library that this build does not make.
    entries.retain(|_, entry| entry.bytes().is_some());
    let runtime = format!("bin/{}", recipe.windows.clone().unwrap_or_default().runtime);
    let built = |name: &str| entries[name].bytes().unwrap_or_default();
    let added = [
        ("include/nccl.h", windows::header_for_msvc(&built("include/nccl.h").to_text()).into_bytes()),
        (names::MSVC_IMPORTS, pe::import_library("nccl.dll", built(DLL))),
        (names::MINGW_IMPORTS, files::read(&tree.root.join(windows::IMPORTS))?),
        (&runtime, files::read(&tree.root.join(windows::RUNTIME))?),
        (RUNTIME_NOTICE_PATH, format!("{runtime} is NVIDIA's CUDA runtime.\n{RUNTIME_TERMS}").into_bytes()),
    ];
    entries.extend(added.map(|(name, bytes)| (name.to_owned(), Entry::File(bytes))));
    Ok(())
}

/// What debug info names. Our changes keep each line's number, so the user's own text is the right one.
fn debug_sources(build_dir: &Path, [prepared, users]: [&Tree; 2]) -> Result<Entries> {
    let mut entries = Entries::new();
    for (name, bytes) in prepared.after("src/").chain(users.after("src/")) {
        entries.insert(format!("{SOURCE_DIR}src/{name}"), Entry::File(bytes.to_vec()));
    }
    for name in files::list(build_dir)?.iter().filter(|name| name.to_text().ends_with_any(&[".h", ".cc"])) {
        let made = fs::read(build_dir.join(name)).map(Entry::File);
        entries.extend(made.map(|made| (format!("{SOURCE_DIR}build/{}", name.display()), made)));
    }
    Ok(entries)
}

/// `compiled` is the source with our changes. `steps` are as the build files gave them.
pub(super) fn gather(
    workspace: &Workspace<'_>,
    recipe: &Recipe,
    compiled: &Tree,
    steps: &[Step],
    package: Package,
) -> Result<Outputs> {
    let (commands, build_dir) = (&workspace.commands, &workspace.tree.build_dir);
    let links = steps.iter().filter(|step| step.kind == Kind::Link);
    let keeps_rpath = links.flat_map(|step| commands.of(step)).any(|flag| linker::is_rpath(&flag));
    let mut entries = built_entries(build_dir, recipe, keeps_rpath)?;
    package(workspace, &mut entries)?;
    for name in ["LICENSE.txt", "ThirdPartyNotices.txt"] {
        let text = compiled.0.get(name).map(|bytes| Entry::File(bytes.to_vec()));
        entries.extend(text.map(|text| (format!("share/doc/nccl/{name}"), text)));
    }
    let root = commands.root.to_string_lossy();
    let names_the_tree = |entry: &Entry| matches!(entry, Entry::File(bytes) if files::contains(bytes, &root));
    // Debug info names the folder of the build, and may be compressed.
    let reproducible = !recipe.has_debug_info() && !entries.values().any(names_the_tree);
    if recipe.has_debug_info() && !recipe.no_library {
        entries.extend(debug_sources(build_dir, [compiled, workspace.source])?);
    }
    let link = steps.iter().find(|step| step.links_library()).map_or(vec![], |link| commands.of(link));
    let mut empty_folders = INSTALLED.map(|top| empty_folders(build_dir, top.into())).concat();
    empty_folders.retain(|name| !INSTALLED.contains(&name.as_str()) && name != "lib/pkgconfig");
    Ok(Outputs { entries, empty_folders, links: added_libraries(&link), reproducible })
}
