//! Whether a build can serve a program, a library or a Python environment. Nothing of those is run.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use nccl_build::{
    Error, Kernels,
    internal::{self, Candidate, Code, Finding, Release, Result, is_program, parse_version},
};

use super::installed;
use crate::{elf::Linkage, faults::Faults};

const SYMBOLS: &str = "NCCL functions";

/// The first pinned release that exports a function, unless all do or none does.
fn first_with(function: &str) -> Option<&'static Release> {
    Release::all().iter().find(|release| release.adds.split_whitespace().any(|name| name == function))
}

/// Those of `names` that the library would lack.
fn lacking<'a>(names: impl Iterator<Item = &'a str>, candidate: &Candidate) -> Vec<&'a str> {
    let exports = if let Code::Library(bytes) = &candidate.code {
        Linkage::of(bytes).unwrap_or_default().exports
    } else {
        BTreeSet::new()
    };
    // The names that start with `p` are for profilers, and come from a macro.
    let has = |name: &str| match (&candidate.code, name.trim_start_matches('p')) {
        (Code::Library(_), _) => exports.contains(name),
        (Code::Sources(text), name) => ["(", ","].iter().any(|next| text.contains(&format!("{name}{next}"))),
        (Code::Unread, name) => first_with(name)
            .is_none_or(|first| parse_version(&first.version) <= parse_version(&candidate.version)),
    };
    names.filter(|name| !has(name)).collect()
}

/// The files of `path` that call NCCL. A Python interpreter stands for its environment.
fn callers(path: &Path) -> Result<BTreeMap<PathBuf, Linkage>> {
    let root = installed::root_of(path);
    let candidates = if root.is_dir() {
        let paths = internal::list(&root)?.into_iter().map(|name| root.join(name));
        paths
            .filter(|path| {
                !path.is_symlink() && (internal::name_of(path).contains(".so") || is_program(path))
            })
            .collect()
    } else if Linkage::of_file(path).is_some() {
        vec![path.to_owned()]
    } else {
        let cause =
            format!("{} is not a dynamically linked program, a shared library or a folder", path.display());
        return Err(Error::new(cause, "name one of those, or a Python environment"));
    };
    let linked = candidates.into_iter().filter_map(|path| Some((Linkage::of_file(&path)?, path)));
    Ok(linked
        .filter(|(linkage, _)| !linkage.imports.is_empty())
        .map(|(linkage, path)| (path, linkage))
        .collect())
}

fn functions(callers: &BTreeMap<PathBuf, Linkage>, candidate: &Candidate) -> Result<String> {
    // One file of an environment may get a function with such a name from another.
    let is_from_nccl = |name: &&String| !callers.values().any(|linkage| linkage.exports.contains(*name));
    let needed: BTreeSet<_> =
        callers.values().flat_map(|linkage| &linkage.imports).filter(is_from_nccl).collect();
    let missing: Vec<_> = lacking(needed.iter().map(|name| name.as_str()), candidate);
    if missing.is_empty() {
        return Ok(match needed.len() {
            0 => "none is linked; one that is looked up at run time cannot be seen".into(),
            count => format!("NCCL {} has all {count} that are linked", candidate.version),
        });
    }
    let needs_one =
        |(_, linkage): &(&PathBuf, &Linkage)| missing.iter().any(|name| linkage.imports.contains(*name));
    let names: Vec<_> = callers.iter().filter(needs_one).map(|(path, _)| internal::name_of(path)).collect();
    let firsts: Option<Vec<_>> =
        missing.iter().map(|name| first_with(name.trim_start_matches('p'))).collect();
    let fix = match firsts.into_iter().flatten().max_by_key(|release| parse_version(&release.version)) {
        Some(release) => {
            format!("build release {0}: set NCCL_SRC_VERSION={0}", release.nccl_version())
        }
        None => "build the release or fork that it was linked with; no pinned release has them all".into(),
    };
    Err(Error::new(
        format!("NCCL {} lacks what {} needs: {}", candidate.version, names.join(", "), missing.join(" ")),
        fix,
    ))
}

fn cuda(callers: &BTreeMap<PathBuf, Linkage>, ours: u32) -> Result<String> {
    let major = |(path, linkage): (&PathBuf, &Linkage)| {
        let major =
            linkage.needed.iter().find_map(|name| name.strip_prefix("libcudart.so.")?.parse::<u32>().ok())?;
        Some((internal::name_of(path), major))
    };
    let majors: Vec<_> = callers.iter().filter_map(major).collect();
    match majors.iter().find(|(_, major)| *major != ours) {
        None if majors.is_empty() => {
            Ok("no CUDA runtime is linked dynamically, so its version is unknown".into())
        }
        None => Ok(format!("both use CUDA {ours}")),
        Some((name, major)) => Err(Error::new(
            format!("{name} uses CUDA {major}, and this build uses CUDA {ours}"),
            format!(
                "build with a CUDA {major} from `cargo nccl toolchain list`, and name it in NCCL_SRC_TOOLCHAIN"
            ),
        )),
    }
}

/// A program may never make the calls that are left out, so this is only a note.
fn for_pytorch(kernels: &Kernels) -> Result<String> {
    match &kernels.lacks(&Kernels::pytorch())[..] {
        [] => Ok("the selection holds the preset `pytorch`".into()),
        lacking => Err(Error::new(
            format!("the selection would refuse calls that PyTorch programs make: {}", lacking.join(" ")),
            "add the preset `pytorch` to NCCL_SRC_KERNELS, or run `cargo nccl trace` on your program",
        )),
    }
}

/// Of the NCCL that `path` is or holds today.
fn known_faults(path: &Path) -> Option<Result<String>> {
    let library = internal::library_in(path).unwrap_or(path.to_owned());
    let faults = Faults::of(&internal::read(&library).ok()?)?;
    let (version, rows) = (&faults.release, faults.rows());
    let lines: String = rows.iter().map(|(kind, text)| format!("\n           {kind}: {text}")).collect();
    let cause = format!("{} is NCCL {version}:{lines}", library.display());
    Some(match rows.is_empty() {
        true => Ok(format!("NCCL {version} has no known fault")),
        false => Err(Error::new(cause, "put a build of nccl-src in its place, or a release that mends them")),
    })
}

pub(super) fn check(path: &Path, candidate: Result<Candidate>) -> Vec<Finding> {
    let finding = |subject, outcome| Finding { subject, outcome, optional: false };
    let note = |subject, outcome| Finding { subject, outcome, optional: true };
    let callers = match callers(path) {
        Ok(callers) => callers,
        Err(error) => return vec![finding(SYMBOLS, Err(error))],
    };
    let loaded = installed::check(path, &callers);
    let candidate = match candidate {
        Ok(candidate) => candidate,
        Err(_) => return loaded,
    };
    let has_pytorch = callers.keys().any(|path| internal::name_of(path).starts_with("libtorch"));
    let findings = [
        Some(finding(SYMBOLS, functions(&callers, &candidate))),
        candidate.cuda_major.map(|ours| finding("CUDA major version", cuda(&callers, ours))),
        has_pytorch.then(|| note("kernels for PyTorch", for_pytorch(&candidate.kernels))),
        known_faults(path).map(|outcome| note("installed NCCL", outcome)),
    ];
    findings.into_iter().flatten().chain(loaded).collect()
}
