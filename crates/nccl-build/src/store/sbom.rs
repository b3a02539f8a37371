//! The bill of materials of a prefix, as CycloneDX 1.5. It has no time and no random number.

use serde_json::{Value, json};

use crate::files;
use crate::model::{Entries, Entry, FileRecord, Recipe, Report};

/// Where it lies in a prefix.
pub const SBOM_PATH: &str = "share/nccl-src/sbom.cdx.json";

fn hashes(sha256: &str) -> Value {
    json!([{ "alg": "SHA-256", "content": sha256 }])
}

fn properties<const N: usize>(pairs: [(&str, Option<String>); N]) -> Vec<Value> {
    let set =
        pairs.into_iter().filter_map(|(name, value)| Some((name, value.filter(|value| !value.is_empty())?)));
    set.map(|(name, value)| json!({ "name": format!("nccl-src:{name}"), "value": value })).collect()
}

/// Those that the source's own licence files spell out.
fn licences(entries: &Entries) -> Value {
    let signs = [
        ("Apache-2.0", "Apache License"),
        ("BSD-3-Clause", "Neither the name"),
        ("MIT", "Permission is hereby granted, free of charge"),
    ];
    let is_named = |sign: &str| {
        let mut texts = entries.iter().filter(|(name, _)| name.starts_with("share/doc/nccl/"));
        texts.any(|(_, entry)| matches!(entry, Entry::File(bytes) if files::contains(bytes, sign)))
    };
    signs
        .iter()
        .filter(|(_, sign)| is_named(sign))
        .map(|(id, _)| json!({ "license": { "id": id } }))
        .collect()
}

fn source(recipe: &Recipe, entries: &Entries) -> Value {
    let mut source = json!({
        "type": "library", "bom-ref": "source", "name": "nccl-source", "version": recipe.version,
        "hashes": hashes(&recipe.source_sha256), "licenses": licences(entries),
    });
    if let Some(commit) = &recipe.commit {
        let picks = recipe.picks.iter().map(|pick| json!({ "uid": pick.id, "message": pick.subject }));
        source["pedigree"] =
            json!({ "commits": Vec::from_iter([json!({ "uid": commit })].into_iter().chain(picks)) });
    }
    source
}

pub(super) fn of(recipe: &Recipe, report: &Report, entries: &Entries) -> Vec<u8> {
    let mut components = vec![source(recipe, entries)];
    components.extend(recipe.patches.iter().enumerate().map(|(place, patch)| {
        json!({
            "type": "file", "bom-ref": format!("patch-{place}"), "name": patch.file_name(),
            "description": if patch.name == "user" { "A patch of the user's" } else { "A fix by nccl-src" },
            "hashes": hashes(&patch.sha256),
        })
    }));
    components.extend((!recipe.no_library).then(|| {
        json!({
            "type": "library", "bom-ref": "cudart", "name": "cuda-runtime", "version": recipe.cuda_version,
            "licenses": [{ "license": { "name": "NVIDIA CUDA Toolkit licence", "url": "https://docs.nvidia.com/cuda/eula/" } }],
        })
    }));
    let taken =
        Vec::from_iter(report.modules.iter().filter(|module| module.taken).map(|module| &*module.name));
    let donors = recipe.donor.iter().flat_map(|donor| [donor].into_iter().chain(donor.first.as_deref()));
    components
        .extend(donors.zip(["donor", "first-donor"]).filter(|_| !taken.is_empty()).map(|(donor, reference)| {
        json!({
            "type": "library", "bom-ref": reference, "name": "nccl-donor", "version": donor.version,
            "description": "A library that device code was taken from. Its licence covers that code",
            "hashes": hashes(&donor.sha256), "properties": properties([("modules", Some(taken.join(" ")))]),
        })
    }));
    let parts: Vec<_> = components.iter().map(|component| component["bom-ref"].clone()).collect();

    let llvm = recipe.bitcode.as_ref().map(|bitcode| ("clang", &bitcode.llvm_version));
    let tools = [
        ("nccl-src", &recipe.engine),
        ("nvcc", &recipe.cuda_version),
        ("C++ compiler", &recipe.host_compiler),
    ];
    let tools = tools
        .into_iter()
        .chain(llvm)
        .chain(recipe.windows.iter().map(|windows| ("MinGW", &windows.compiler)))
        .map(|(name, version)| json!({ "type": "application", "name": name, "version": version }));
    let mut nccl = json!({
        "type": "library", "bom-ref": "nccl", "name": "nccl", "version": recipe.full_version(),
        "purl": format!("pkg:generic/nccl@{}", recipe.version), "licenses": licences(entries),
        "properties": properties([
            ("label", recipe.label.clone()),
            ("target", Some(recipe.target.clone())),
            ("architectures", Some(recipe.archs.clone())),
            ("kernels", Some(recipe.kernels.clone())),
            ("options", Some(recipe.options_text())),
            ("extras", Some(recipe.extras.join(" "))),
        ]),
    });
    let library = entries.get(&recipe.library()).map(FileRecord::of);
    if let Some(FileRecord::File { sha256, .. }) = library {
        nccl["hashes"] = hashes(&sha256);
    }
    let bom = json!({
        "bomFormat": "CycloneDX", "specVersion": "1.5", "version": 1,
        "metadata": { "component": nccl, "tools": { "components": tools.collect::<Vec<_>>() } },
        "components": components,
        "dependencies": [{ "ref": "nccl", "dependsOn": parts }],
    });
    format!("{bom:#}\n").into_bytes()
}
