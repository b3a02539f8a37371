//! The bill of materials of a prefix, as CycloneDX 1.5. It has no time and no random number.

use serde_json::{Value, json};

use crate::model::{Entries, Entry, Manifest, Recipe};
use crate::{files, hash};

/// Where it lies in a prefix.
pub const SBOM_PATH: &str = "share/nccl-src/sbom.cdx.json";

fn hashes(sha256: &str) -> Value {
    json!([{ "alg": "SHA-256", "content": sha256 }])
}

fn properties<const N: usize>(pairs: [(&str, String); N]) -> Value {
    let set = pairs.into_iter().filter(|(_, value)| !value.is_empty());
    set.map(|(name, value)| json!({ "name": format!("nccl-src:{name}"), "value": value })).collect()
}

/// Those that the source's own licence files spell out.
fn licences(entries: &Entries) -> Value {
    let signs = [
        ("Apache-2.0", "Apache License"),
        ("BSD-3-Clause", "Neither the name"),
        ("MIT", "Permission is hereby granted, free of charge"),
    ];
    let notices = entries.iter().filter(|(name, _)| name.starts_with("share/doc/nccl/"));
    let texts = notices.flat_map(|(_, entry)| entry.bytes());
    let named = signs.iter().filter(|(_, sign)| texts.clone().any(|text| files::contains(text, sign)));
    named.map(|(id, _)| json!({ "license": { "id": id } })).collect()
}

fn source(recipe: &Recipe, entries: &Entries) -> Value {
    let mut source = json!({
        "type": "library", "bom-ref": "source", "name": "nccl-source", "version": recipe.version,
        "hashes": hashes(&recipe.source_sha256), "licenses": licences(entries),
    });
    if let Some(commit) = &recipe.commit {
        let picks = recipe.picks.iter().map(|pick| json!({ "uid": pick.id, "message": pick.subject }));
        source["pedigree"]["commits"] = [json!({ "uid": commit })].into_iter().chain(picks).collect();
    }
    source
}

pub(super) fn of(Manifest { plan: recipe, report, .. }: &Manifest, entries: &Entries) -> Vec<u8> {
    let mut components = vec![source(recipe, entries)];
    for (place, patch) in recipe.patches.iter().enumerate() {
        components.push(json!({
            "type": "file", "bom-ref": format!("patch-{place}"), "name": patch.file_name(),
            "description": if patch.name == "user" { "A patch of the user's" } else { "A fix by nccl-src" },
            "hashes": hashes(&patch.sha256),
        }));
    }
    components.extend((!recipe.no_library).then_some(json!({
        "type": "library", "bom-ref": "cudart", "name": "cuda-runtime", "version": recipe.cuda_version,
        "licenses": [{ "license": { "name": "NVIDIA CUDA Toolkit licence", "url": "https://docs.nvidia.com/cuda/eula/" } }],
    })));
    let taken = report.taken_modules().join(" ");
    let donors = recipe.donor.iter().flat_map(|donor| [donor].into_iter().chain(donor.first.as_deref()));
    for (donor, reference) in donors.zip(["donor", "first-donor"]).filter(|_| !taken.is_empty()) {
        components.push(json!({
            "type": "library", "bom-ref": reference, "name": "nccl-donor", "version": donor.version,
            "description": "A library that device code was taken from. Its licence covers that code",
            "hashes": hashes(&donor.sha256), "properties": properties([("modules", taken.clone())]),
        }));
    }
    let parts: Value = components.iter().map(|component| component["bom-ref"].clone()).collect();

    let mut tools = vec![("nccl-src", &recipe.engine), ("nvcc", &recipe.cuda_version)];
    tools.push(("C++ compiler", &recipe.host_compiler));
    tools.extend(recipe.bitcode.iter().map(|bitcode| ("clang", &bitcode.llvm_version)));
    tools.extend(recipe.windows.iter().map(|windows| ("MinGW", &windows.compiler)));
    let tools =
        tools.iter().map(|(name, text)| json!({ "type": "application", "name": name, "version": text }));
    let mut nccl = json!({
        "type": "library", "bom-ref": "nccl", "name": "nccl", "version": recipe.full_version(),
        "purl": format!("pkg:generic/nccl@{}", recipe.version), "licenses": licences(entries),
        "properties": properties([
            ("label", recipe.label.clone().unwrap_or_default()),
            ("target", recipe.target.clone()),
            ("architectures", recipe.archs.clone()),
            ("kernels", recipe.kernels.clone()),
            ("options", recipe.options_text()),
            ("extras", recipe.extras.join(" ")),
        ]),
    });
    if let Some(Entry::File(library)) = entries.get(&recipe.library()) {
        nccl["hashes"] = hashes(&hash::sha256(library));
    }
    let bom = json!({
        "bomFormat": "CycloneDX", "specVersion": "1.5", "version": 1,
        "metadata": { "component": nccl, "tools": { "components": Value::from_iter(tools) } },
        "components": components,
        "dependencies": [{ "ref": "nccl", "dependsOn": parts }],
    });
    format!("{bom:#}\n").into_bytes()
}
