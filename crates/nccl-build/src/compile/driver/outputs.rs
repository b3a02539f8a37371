//! Gathers what a build has made.

use std::{fs, path::Path};

use crate::compile::graph::{Kind, Role, Step};
use crate::compile::{prepare::label, windows, workspace::Workspace};
use crate::error::{Error, Result};
use crate::model::{DLL, Entries, Entry, Recipe, manifest::resolve_link};
use crate::platform::{elf, linker, names, pe};
use crate::store::{BITCODE_PATH, INSTALLED, Outputs, RUNTIME_DIR, SOURCE_DIR, contents::entry_on_disk};
use crate::{files, source::Tree};

const RUNTIME_NOTICE_PATH: &str = "share/doc/nccl/CUDA-RUNTIME.txt";
const RUNTIME_TERMS: &str =
    "Its terms are those of the CUDA Toolkit's licence:\nhttps://docs.nvidia.com/cuda/eula/\n";

/// Turns what the build files have installed into the files of a prefix.
pub(super) type Package = fn(&Workspace<'_>, &mut Entries) -> Result<()>;

/// Those that every build links.
const USUAL_LIBRARIES: [&str; 6] = ["cudart_static", "pthread", "rt", "dl", "m", "stdc++"];

fn empty_folders(build_dir: &Path, name: &str) -> Vec<String> {
    let (path, inside) = (build_dir.join(name), files::children(&build_dir.join(name)));
    match &inside[..] {
        _ if path.is_symlink() || !path.is_dir() => Vec::new(),
        [] => vec![name.to_owned()],
        _ => inside
            .iter()
            .flat_map(|child| empty_folders(build_dir, &format!("{name}/{}", files::name_of(child))))
            .collect(),
    }
}

/// What options and flags added to the link of libnccl, such as `ibverbs`, with sanitizers' runtimes.
fn added_libraries(link: &[String]) -> Vec<String> {
    let mut libraries = Vec::new();
    for argument in link {
        let sanitizers = argument.strip_prefix("-fsanitize=").unwrap_or_default().split(',');
        let runtimes = sanitizers.filter_map(|sanitizer| match sanitizer {
            "address" => Some("asan"),
            "undefined" => Some("ubsan"),
            "thread" => Some("tsan"),
            _ => None,
        });
        for name in runtimes.chain(argument.strip_prefix("-l").filter(|name| !name.is_empty())) {
            if !USUAL_LIBRARIES.contains(&name) && !libraries.iter().any(|known| known == name) {
                libraries.push(name.to_owned());
            }
        }
    }
    libraries
}

fn built_entries(build_dir: &Path, recipe: &Recipe) -> Result<Entries> {
    let mut entries = Entries::new();
    for top in INSTALLED {
        for name in files::list(&build_dir.join(top))? {
            let name = format!("{top}/{}", name.display());
            let stays_inside = |entry: &Entry| !matches!(entry, Entry::Link(target) if resolve_link(&name, target).is_none());
            let copy = || fs::read(build_dir.join(&name)).ok().map(Entry::File);
            let entry = entry_on_disk(&build_dir.join(&name)).filter(stays_inside).or_else(copy);
            entries.extend(entry.map(|entry| (name, entry)));
        }
    }
    if let Some(Entry::File(bytes)) = entries.get_mut("include/nccl.h").filter(|_| recipe.label.is_some()) {
        *bytes = label::with_suffix(&String::from_utf8_lossy(bytes), &recipe.version_suffix).into_bytes();
    }
    Ok(entries)
}

pub(super) fn headers_alone(_: &Workspace<'_>, entries: &mut Entries) -> Result<()> {
    entries.retain(|name, _| name.starts_with("include/") || name == BITCODE_PATH);
    Ok(())
}

pub(super) fn for_linux(
    Workspace { request, recipe, tree, .. }: &Workspace<'_>,
    entries: &mut Entries,
) -> Result<()> {
    let (library, loaded) = (names::library(&recipe.version), names::loaded(&recipe.version));
    if !matches!(entries.get(&library), Some(Entry::File(_))) {
        let missing = |_| {
            Error::new("the Makefile made no lib/libnccl.so", "keep that name for the library in your fork")
        };
        entries.insert(
            library.clone(),
            Entry::File(fs::read(tree.build_dir().join(names::SHARED)).map_err(missing)?),
        );
    }
    let link_to = |path: &str| Entry::Link(files::name_of(Path::new(path)));
    entries.extend([(names::SHARED.into(), link_to(&loaded)), (loaded, link_to(&library))]);
    let runtime = format!("{RUNTIME_DIR}/libcudart_static.a");
    let notice = format!(
        "{runtime}, where present, is NVIDIA's CUDA runtime, which libnccl.so\nalso has linked in. {RUNTIME_TERMS}"
    );
    entries.insert(RUNTIME_NOTICE_PATH.into(), Entry::File(notice.into()));
    if recipe.static_library {
        entries.insert(runtime, Entry::File(files::read(&request.tools.toolkit.static_runtime())?));
        entries.insert(names::STATIC_ALIAS.into(), link_to(names::STATIC));
    } else {
        entries.remove(names::STATIC);
    }
    Ok(())
}

pub(super) fn for_windows(
    Workspace { recipe, tree, .. }: &Workspace<'_>,
    entries: &mut Entries,
) -> Result<()> {
    // The build files have made links to a library that this build does not make.
    entries.retain(|_, entry| entry.bytes().is_some());
    let (read, runtime) =
        (|name| files::read(&tree.root.join(name)), recipe.windows.clone().unwrap_or_default().runtime);
    let header = windows::header_for_msvc(&String::from_utf8_lossy(
        entries["include/nccl.h"].bytes().unwrap_or_default(),
    ));
    let added = [
        ("include/nccl.h", header.into_bytes()),
        (names::MSVC_IMPORTS, pe::import_library("nccl.dll", entries[DLL].bytes().unwrap_or_default())),
        (names::MINGW_IMPORTS, read(windows::IMPORTS)?),
        (&format!("bin/{runtime}"), read(windows::RUNTIME)?),
        (
            RUNTIME_NOTICE_PATH,
            format!("bin/{runtime} is NVIDIA's CUDA runtime.\n{RUNTIME_TERMS}").into_bytes(),
        ),
    ];
    entries.extend(added.map(|(name, bytes)| (name.to_owned(), Entry::File(bytes))));
    Ok(())
}

/// What debug info names. Our changes keep each line's number, so the user's own text is the right one.
fn debug_sources(build_dir: &Path, [prepared, users]: [&Tree; 2]) -> Result<Entries> {
    let sources = prepared.0.iter().chain(&users.0).filter(|(name, _)| name.starts_with("src/"));
    let mut all: Vec<_> = sources.map(|(name, bytes)| (name.clone(), bytes.to_vec())).collect();
    for name in files::list(build_dir)? {
        if name.extension().is_some_and(|end| ["h", "cc"].iter().any(|known| end == *known)) {
            all.extend(
                fs::read(build_dir.join(&name)).map(|bytes| (format!("build/{}", name.display()), bytes)),
            );
        }
    }
    Ok(all.into_iter().map(|(name, bytes)| (format!("{SOURCE_DIR}{name}"), Entry::File(bytes))).collect())
}

/// `compiled` is the source with our changes. `steps` are as the build files gave them.
pub(super) fn gather(
    workspace: &Workspace<'_>,
    recipe: &Recipe,
    compiled: &Tree,
    steps: &[Step],
    package: Package,
) -> Result<Outputs> {
    let (commands, build_dir) = (&workspace.commands, workspace.tree.build_dir());
    let mut entries = built_entries(&build_dir, recipe)?;
    let links = || steps.iter().filter(|step| step.kind == Kind::Link);
    let keeps_rpath = links().flat_map(|step| commands.of(step)).any(|flag| linker::is_rpath(&flag));
    for entry in entries.values_mut() {
        if let Entry::File(bytes) = entry {
            elf::untie(bytes, keeps_rpath);
        }
    }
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
        entries.extend(debug_sources(&build_dir, [compiled, workspace.source])?);
    }
    let link =
        links().find(|step| step.role == Role::Library).map(|step| commands.of(step)).unwrap_or_default();
    let mut empty_folders = INSTALLED.map(|top| empty_folders(&build_dir, top)).concat();
    empty_folders.retain(|name| !INSTALLED.contains(&name.as_str()) && name != "lib/pkgconfig");
    Ok(Outputs { entries, empty_folders, links: added_libraries(&link), reproducible })
}
