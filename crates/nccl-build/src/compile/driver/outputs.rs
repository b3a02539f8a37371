//! Gathers what a build has made.

use std::{fs, path::Path};

use crate::{
    compile::{
        graph::{Kind, Role, Step},
        plan::flags,
        prepare::label,
        run::commands::Commands,
        windows,
    },
    error::{Error, Result},
    files,
    model::{
        manifest::{Entries, Entry, resolve_link},
        recipe::{Recipe, WindowsRecipe},
    },
    platform::{elf, linker, names, pe},
    source::tree::Tree,
    store::contents::{BITCODE_PATH, INSTALLED, Outputs, RUNTIME_DIR, SOURCE_DIR, entry_on_disk},
    tools::cuda::Toolkit,
};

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
        *bytes = label::labelled_header(&String::from_utf8_lossy(bytes), recipe).into_bytes();
    }
    // The build files have made links to a library that this build does not make.
    entries.retain(|_, entry| recipe.windows.is_none() || entry.bytes().is_some());
    let library = recipe.library();
    if recipe.no_library {
        entries.retain(|name, _| name.starts_with("include/") || name == BITCODE_PATH);
    } else if !matches!(entries.get(&library), Some(Entry::File(_))) {
        let missing = |_| {
            Error::new("the Makefile made no lib/libnccl.so", "keep that name for the library in your fork")
        };
        entries.insert(library, Entry::File(fs::read(build_dir.join(names::SHARED)).map_err(missing)?));
    }
    Ok(entries)
}

/// What debug info names. Our changes keep each line's number, so the user's own text is the right one.
fn debug_sources(build_dir: &Path, [amended, users]: [&Tree; 2]) -> Result<Entries> {
    let sources = amended.0.iter().chain(&users.0).filter(|(name, _)| name.starts_with("src/"));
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

/// `sources` are those with our changes and without. `steps` are as the build files gave them.
pub(super) fn gather(
    commands: &Commands,
    recipe: &Recipe,
    sources: [&Tree; 2],
    toolkit: &Toolkit,
    steps: &[Step],
) -> Result<Outputs> {
    let build_dir = commands.root.join("build");
    let mut entries = built_entries(&build_dir, recipe)?;
    if let Some(WindowsRecipe { runtime, .. }) = &recipe.windows {
        let for_msvc = pe::import_library("nccl.dll", entries[&recipe.library()].bytes().unwrap_or_default());
        if let Some(Entry::File(header)) = entries.get_mut("include/nccl.h") {
            *header = windows::header_for_msvc(&String::from_utf8_lossy(header)).into_bytes();
        }
        let read = |name| files::read(&commands.root.join(name)).map(Entry::File);
        entries.insert(names::MSVC_IMPORTS.into(), Entry::File(for_msvc));
        entries.insert(names::MINGW_IMPORTS.into(), read(windows::IMPORTS)?);
        entries.insert(format!("bin/{runtime}"), read(windows::RUNTIME)?);
    }
    let links = || steps.iter().filter(|step| step.kind == Kind::Link);
    let keeps_rpath = links().flat_map(|step| commands.of(step)).any(|flag| linker::is_rpath(&flag));
    for entry in entries.values_mut() {
        if let Entry::File(bytes) = entry {
            elf::untie(bytes, keeps_rpath);
        }
    }
    if recipe.static_library {
        let runtime = files::read(&toolkit.static_runtime())?;
        entries.insert(format!("{RUNTIME_DIR}/libcudart_static.a"), Entry::File(runtime));
    } else {
        entries.remove(names::STATIC);
    }
    for name in ["LICENSE.txt", "ThirdPartyNotices.txt"] {
        let text = sources[0].0.get(name).map(|bytes| Entry::File(bytes.to_vec()));
        entries.extend(text.map(|text| (format!("share/doc/nccl/{name}"), text)));
    }
    let root = commands.root.to_string_lossy();
    let names_the_tree = |entry: &Entry| matches!(entry, Entry::File(bytes) if files::contains(bytes, &root));
    // Debug info names the folder of the build, and may be compressed.
    let reproducible = !flags::has_debug_info(recipe) && !entries.values().any(names_the_tree);
    if flags::has_debug_info(recipe) && !recipe.no_library {
        entries.extend(debug_sources(&build_dir, sources)?);
    }
    let link =
        links().find(|step| step.role == Role::Library).map(|step| commands.of(step)).unwrap_or_default();
    let mut empty_folders = INSTALLED.map(|top| empty_folders(&build_dir, top)).concat();
    empty_folders.retain(|name| !INSTALLED.contains(&name.as_str()) && name != "lib/pkgconfig");
    Ok(Outputs { entries, empty_folders, links: added_libraries(&link), reproducible })
}
