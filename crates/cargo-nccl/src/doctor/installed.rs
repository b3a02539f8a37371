//! The NCCL libraries that an environment has today, and which of them each program gets.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use nccl_build::{
    Error,
    internal::{self, Finding, LIBRARY, PACKAGE, Result, record_line},
};

use crate::elf::Linkage;

pub(super) fn is_packed(path: &Path) -> bool {
    path.is_file() && path.extension().is_some_and(|end| end == "whl" || end == "gz" || end == "tgz")
}

pub(super) fn has_nccl(path: &Path) -> bool {
    let is_nccl = |linkage: Linkage| linkage.exports.contains("ncclGetVersion") && linkage.is_library;
    is_packed(path) || internal::library_in(path).is_some() || Linkage::of_file(path).is_some_and(is_nccl)
}

/// A Python interpreter stands for its environment.
pub(super) fn root_of(path: &Path) -> PathBuf {
    let is_interpreter = internal::name_of(path).starts_with("python") && path.is_file();
    path.ancestors()
        .nth(2)
        .filter(|_| is_interpreter)
        .map_or(path.to_owned(), |environment| environment.join("lib"))
}

fn version_of(library: &Path) -> String {
    internal::logged_version(&fs::read(library).unwrap_or_default()).unwrap_or("of no known version").into()
}

/// The wheels whose lists have this file, each with whether it is the one that they installed.
fn owners(library: &Path) -> Vec<(String, bool)> {
    let name = format!("{PACKAGE}/{LIBRARY}");
    let Some(site) = library.ancestors().nth(4).filter(|_| library.ends_with(&name)) else {
        return Vec::new();
    };
    let line = record_line(&name, &fs::read(library).unwrap_or_default());
    let owner = |folder: PathBuf| {
        let record = fs::read_to_string(folder.join("RECORD"))
            .ok()
            .filter(|record| record.contains(&format!("{name},")))?;
        Some((internal::name_of(&folder).replace(".dist-info", ""), record.contains(&line)))
    };
    internal::children(site).into_iter().filter_map(owner).collect()
}

fn described(library: &Path) -> Result<String> {
    let (found, owners) = (format!("{} is NCCL {}", library.display(), version_of(library)), owners(library));
    let names = |wanted: fn(bool) -> bool| {
        Vec::from_iter(owners.iter().filter(|owner| wanted(owner.1)).map(|owner| &*owner.0))
    };
    match (&names(|_| true)[..], &names(|is_its| is_its)[..]) {
        ([], _) => Ok(found),
        ([only], [_]) => Ok(format!("{found}, from {only}")),
        (all, own) => {
            let projects = BTreeSet::from_iter(all.iter().filter_map(|name| name.split('-').next()));
            Err(Error::new(
                format!(
                    "{found}; {} list(s) it, and it is the file of {}",
                    all.join(" and "),
                    own.first().unwrap_or(&"none of them")
                ),
                format!(
                    "run `pip uninstall {}`, and install the one that your programs need",
                    Vec::from_iter(projects).join(" ")
                ),
            ))
        }
    }
}

/// Asks the loader, which runs nothing of the file. Returns the library, and the rule by which it was found.
fn loaded_by(caller: &Path) -> Option<(PathBuf, String)> {
    let output =
        Command::new("ldd").arg(std::path::absolute(caller).ok()?).env("LD_DEBUG", "libs").output().ok()?;
    // The loader's log is mixed with the list, whose lines start with a tab.
    let log = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    let line = log
        .lines()
        .filter_map(|line| line.strip_prefix('\t'))
        .find(|line| line.split(" =>").next().is_some_and(|name| name.contains("libnccl.so")))?;
    let Some((_, found)) = line.split_once(" => ") else {
        return Some((line.rsplit_once(" (")?.0.into(), "LD_PRELOAD".into()));
    };
    let search = log.split("find library=").find(|search| search.starts_with("libnccl.so"))?;
    let last =
        search.lines().rfind(|line| line.contains("search path=") || line.contains("search cache="))?;
    let rule = last
        .rsplit_once("\t(")
        .map_or("the system's list of libraries", |(_, rule)| rule.trim_end_matches(')'));
    Some((found.rsplit_once(" (")?.0.into(), rule.into()))
}

fn gets(caller: &Path, linkage: &Linkage, all_exports: &BTreeSet<&String>) -> Result<String> {
    let name = internal::name_of(caller);
    let Some((library, rule)) = loaded_by(caller) else {
        return Ok(format!("{name} finds none by itself, and gets the one that is loaded before it"));
    };
    let found =
        format!("{name} gets NCCL {} from {}, through {rule}", version_of(&library), library.display());
    let exports = Linkage::of_file(&library).unwrap_or_default().exports;
    let lacking =
        linkage.imports.iter().filter(|name| !exports.contains(*name) && !all_exports.contains(name));
    match Vec::from_iter(lacking.cloned()).join(" ") {
        lacking if lacking.is_empty() => Ok(found),
        lacking => Err(Error::new(
            format!("{found}, which lacks {lacking}"),
            "install the release that it was linked with, or take the other out of its way",
        )),
    }
}

/// `callers` are the files of `path` that call NCCL.
pub(super) fn check(path: &Path, callers: &BTreeMap<PathBuf, Linkage>) -> Vec<Finding> {
    let root = root_of(path);
    let files = internal::list(&root).unwrap_or_default().into_iter().map(|name| root.join(name));
    let libraries = files.filter(|file| {
        internal::name_of(file).starts_with("libnccl")
            && !file.is_symlink()
            && !is_packed(file)
            && has_nccl(file)
    });
    let installed = libraries.map(|library| Finding {
        subject: "NCCL library",
        outcome: described(&library),
        optional: false,
    });
    let exports = callers.values().flat_map(|linkage| &linkage.exports).collect();
    let linked = callers
        .iter()
        .filter(|(_, linkage)| linkage.needed.iter().any(|name| name.starts_with("libnccl.so")));
    let loaded = linked.map(|(caller, linkage)| Finding {
        subject: "loaded NCCL",
        outcome: gets(caller, linkage, &exports),
        optional: false,
    });
    installed.chain(loaded).collect()
}
