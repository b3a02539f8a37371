//! `inspect`: how a prefix, bundle, wheel, Python environment or lone library was built, and whether its files are still the same.

use std::{fs, path::Path};

use nccl_build::{
    Error,
    internal::{
        self, Contents, DonorRecord, Fault, IoResultExt, LIBRARY, MANIFEST_PATH, Manifest, Package,
        PatchRecord, Pick, Recipe, Report, Result,
    },
};
use serde_json::{Value, json};

use crate::{
    elf,
    faults::Faults,
    identity::Identity,
    output::{Output, table},
    wheel,
};

type Rows = Vec<(&'static str, String)>;

fn yes_no(on: bool) -> String {
    if on { "yes" } else { "no" }.to_owned()
}

fn origin_rows(
    [label, commit]: [&Option<String>; 2],
    picks: &[Pick],
    patches: &[PatchRecord],
    donor: &Option<DonorRecord>,
) -> Rows {
    let placed = |by_tokens| if by_tokens { " (placed by its tokens)" } else { "" };
    let named = [("label", label), ("commit", commit)]
        .into_iter()
        .filter_map(|(name, value)| Some((name, value.clone()?)));
    named
        .chain(picks.iter().map(|pick| {
            (
                "pick",
                format!("{} {}", pick.id, pick.subject.replace(char::is_control, " "))
                    + placed(pick.by_tokens),
            )
        }))
        .chain(patches.iter().map(|patch| {
            ("patch", format!("{} {}", patch.sha256, patch.file_name()) + placed(patch.by_tokens))
        }))
        .chain(donor.iter().map(|donor| ("donor", format!("{} {}", donor.sha256, donor.version))))
        .collect()
}

pub fn rows(key: &str, plan: &Recipe, report: &Report) -> Rows {
    let bitcode =
        plan.bitcode.as_ref().map(|bitcode| format!("{}, LLVM {}", bitcode.arch, bitcode.llvm_version));
    let mut rows = vec![("NCCL", plan.full_version()), ("source", plan.source_sha256.clone())];
    rows.extend(origin_rows([&plan.label, &plan.commit], &plan.picks, &plan.patches, &plan.donor));
    let unapplied = report.fixes.iter().filter(|fix| fix.outcome != "applied");
    rows.extend(unapplied.map(|fix| ("fix", format!("{}: {}", fix.outcome, fix.name))));
    rows.extend((!plan.options.is_empty()).then(|| ("options", plan.options_text())));
    rows.extend(plan.extras.iter().map(|folder| ("extra", folder.clone())));
    rows.extend([
        ("build system", plan.build_system.to_string()),
        ("stock", yes_no(plan.stock)),
        ("target", plan.target.clone()),
        ("architectures", plan.archs.clone()),
        ("kernels", if plan.no_library { "none: no library".into() } else { plan.kernels.clone() }),
        ("static", yes_no(plan.static_library)),
        ("bitcode", bitcode.unwrap_or(yes_no(false))),
        ("LTO-IR", plan.ltoir.clone().unwrap_or(yes_no(false))),
        ("fast compile", yes_no(plan.fast_compile)),
        ("debug info", yes_no(plan.debug_info)),
        ("portable", yes_no(plan.portable)),
        ("CUDA", plan.cuda_version.clone()),
        ("C++ compiler", plan.host_compiler.clone()),
        ("key", key.to_owned()),
    ]);
    rows.extend(plan.windows.iter().map(|windows| ("MinGW", windows.compiler.clone())));
    let verb = |applied| if applied { "applied" } else { "declined" };
    let passes = report.passes.iter().filter(|_| !plan.no_library);
    rows.extend(
        passes.map(|pass| ("pass", format!("{} {}: {}", pass.name, verb(pass.applied), pass.reason))),
    );
    let verb = |taken| if taken { "taken" } else { "compiled" };
    rows.extend(
        report.modules.iter().map(|it| ("module", format!("{} {}: {}", it.name, verb(it.taken), it.reason))),
    );
    rows
}

pub fn require_intact(prefix: &Path, problems: &[String]) -> Result<()> {
    if problems.is_empty() {
        return Ok(());
    }
    let cause = format!("{} is damaged:\n  {}", prefix.display(), problems.join("\n  "));
    Err(Error::new(cause, "run `cargo nccl build` with this prefix again"))
}

/// Prints the result, with what is told of the library wherever it lies.
fn show(library: &[u8], mut json: Value, mut rows: Rows, output: &Output) -> Result<()> {
    let (id, faults) = (elf::build_id(library), Faults::of(library).unwrap_or_default());
    rows.extend(id.clone().map(|id| ("build id", id)));
    rows.extend(faults.rows());
    let listed = |faults: &Vec<&Fault>| {
        let fault = |it: &&Fault| json!({ "effect": it.effect, "mended_in": it.mended_in, "fix": it.fix });
        Value::from_iter(faults.iter().map(fault))
    };
    (json["build_id"], json["known_faults"]) = (json!(id), listed(&faults.known));
    json["possible_faults"] = json!(faults.possible.as_ref().map(listed));
    output.result(json, table(rows))
}

fn library(path: &Path, bytes: &[u8], output: &Output) -> Result<()> {
    if !elf::is_whole(bytes) {
        let cause = format!("{} is damaged: it lacks parts that its headers name", path.display());
        return Err(Error::new(cause, "copy or build it again"));
    }
    let (identity, logged) = (Identity::of(bytes), internal::logged_version(bytes));
    let is_stripped = !elf::has_symbols(bytes);
    let mut rows = match (&identity, logged) {
        (Some(it), _) => {
            let mut rows = vec![("NCCL", format!("{}{}", it.version, it.version_suffix))];
            rows.extend(origin_rows([&it.label, &it.commit], &it.picks, &it.patches, &it.donor));
            rows.extend((!it.options.is_empty()).then(|| ("options", it.options.clone())));
            rows.extend([
                ("src", it.src_sha256.clone()),
                ("architectures", it.archs.clone()),
                ("kernels", it.kernels.clone()),
                ("fast compile", yes_no(it.fast_compile)),
                ("CUDA", it.cuda_version.clone()),
            ]);
            rows
        }
        (None, Some(version)) => vec![
            ("NCCL", version.to_owned()),
            ("built by", "not known: NVIDIA, an earlier nccl-src, or something else".into()),
        ],
        (None, None) => {
            return Err(Error::new(
                format!("{} is not NCCL", path.display()),
                "name a libnccl.so, a prefix, a bundle or a wheel",
            ));
        }
    };
    rows.push(("stripped", yes_no(is_stripped)));
    let json = json!({ "format": 1, "plan": identity, "logged_version": logged, "is_stripped": is_stripped });
    show(bytes, json, rows, output)
}

/// `total` files were checked, and `problems` are those that differ.
fn manifest(
    path: &Path,
    manifest: &Manifest,
    library: &[u8],
    (problems, total): (Vec<String>, usize),
    output: &Output,
) -> Result<()> {
    let mut rows = rows(&manifest.key, &manifest.plan, &manifest.report);
    rows.extend((!manifest.links.is_empty()).then(|| ("also links", manifest.links.join(" "))));
    for (name, versions) in &manifest.requires {
        let versions: Vec<_> =
            versions.iter().map(|(library, version)| format!("{library} {version}")).collect();
        rows.push(("needs", format!("{name}: {}", versions.join(", "))));
    }
    rows.push(("reproducible", yes_no(manifest.reproducible)));
    rows.extend(manifest.stripped.iter().map(|name| ("stripped", name.clone())));
    rows.push(("files", format!("{} of {total} verified", total - problems.len())));
    let mut json = json!(manifest);
    json["problems"] = json!(problems);
    show(library, json, rows, output)?;
    require_intact(path, &problems)
}

fn package(path: &Path, package: Package, output: &Output) -> Result<()> {
    match (package.read(MANIFEST_PATH), package.read(LIBRARY)) {
        (Some(text), bytes) => {
            let found = Manifest::parse(&text)?;
            let bytes = bytes.or_else(|| package.read(&found.plan.library()));
            let checked = wheel::verify(&package, &found);
            let reinstall = |error: Error| Error::new(error.problem(), "pack or install the wheel again");
            manifest(path, &found, &bytes.unwrap_or_default(), checked, output).map_err(reinstall)
        }
        (None, Some(bytes)) => library(path, &bytes, output),
        (None, None) => Err(Error::new(
            format!("{} holds no NCCL", path.display()),
            "name a wheel of nvidia-nccl, or one of ours",
        )),
    }
}

fn prefix(path: &Path, output: &Output) -> Result<()> {
    let found = Manifest::read(path)?;
    let ((problems, stripped), total) = (found.problems(path), found.files.len());
    let bytes = fs::read(path.join(found.plan.library())).unwrap_or_default();
    manifest(
        path,
        &Manifest { stripped: stripped.into_iter().collect(), ..found },
        &bytes,
        (problems, total),
        output,
    )
}

pub fn run(path: &Path, output: &Output) -> Result<()> {
    let is_ours =
        |folder: &Path| Path::new(MANIFEST_PATH).parent().is_some_and(|ours| folder.join(ours).exists());
    let installed = internal::library_in(path);
    let folder = installed
        .as_deref()
        .filter(|_| !is_ours(path))
        .and_then(|file| file.ancestors().nth(2))
        .unwrap_or(path);
    if path.extension().is_some_and(|end| end == "whl") {
        return package(path, Package::in_wheel(path)?, output);
    } else if let Some(installed) = Package::installed_at(folder) {
        return package(folder, installed, output);
    } else if is_ours(folder) || installed.is_none() && !path.is_file() {
        return prefix(folder, output);
    }
    let file = installed.as_deref().unwrap_or(path);
    let bytes = fs::read(file).cannot("read", file)?;
    if ["\x7fELF", "!<arch>", "MZ"].iter().any(|mark| bytes.starts_with(mark.as_bytes())) {
        return library(file, &bytes, output);
    }
    let bundle = Contents::from_bundle(&bytes)?;
    let (found, bytes) = (&bundle.manifest, bundle.file(&bundle.manifest.plan.library()).unwrap_or_default());
    manifest(path, found, bytes, (Vec::new(), found.files.len()), output)
}
