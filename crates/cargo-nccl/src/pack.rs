//! `pack`: a prefix as one file, with the same bytes every time.

use std::path::Path;

use indicatif::HumanBytes;
use nccl_build::{
    Error,
    internal::{self, Contents, IoResultExt, MANIFEST_PATH, Manifest, Result, SOURCE_DIR},
};
use serde_json::json;

use crate::{args::PackArgs, bundle, debug_files, inspect, output::Output, wheel};

/// The files that something else has put into the prefix.
fn strangers(prefix: &Path, manifest: &Manifest) -> Result<Vec<String>> {
    let names = internal::list(prefix)?.into_iter().map(|path| path.to_string_lossy().into_owned());
    Ok(names.filter(|name| name != MANIFEST_PATH && !manifest.files.contains_key(name)).collect())
}

fn listed(names: &[String]) -> String {
    let mut shown: Vec<_> =
        names.iter().map(|name| if name.starts_with(SOURCE_DIR) { SOURCE_DIR } else { name }).collect();
    shown.dedup();
    shown.join(", ")
}

pub fn run(args: &PackArgs, output: &Output) -> Result<()> {
    let prefix = args.prefix.path();
    let manifest = Manifest::read(prefix)?;
    inspect::require_intact(prefix, &manifest.problems(prefix).0)?;
    if args.wheel && manifest.plan.no_library {
        let cause = "a wheel takes the place of NVIDIA's, and this prefix has no library";
        return Err(Error::new(cause, "pack it without --wheel, or build it without --no-library"));
    } else if args.split_debug && manifest.plan.windows.is_some() {
        return Err(Error::new(
            "the debug info of a DLL cannot be split off",
            "pack it without --split-debug",
        ));
    }

    let contents = Contents::read_as_found(prefix)?;
    let name =
        if args.wheel { wheel::file_name(&contents) } else { format!("{}.tar.gz", bundle::name(&manifest)) };
    if name.contains('/') {
        return Err(Error::new(
            format!("the manifest gives the file name `{name}`"),
            "build the prefix again",
        ));
    }
    let names_a_file = args.output.extension().is_some_and(|end| end == "gz" || end == "tgz" || end == "whl");
    let path = if names_a_file { args.output.clone() } else { args.output.join(name) };
    let debug_path = path.with_file_name(format!("{}-debug.tar.gz", bundle::name(&manifest)));
    output.status("Packing", manifest.plan.summary());
    let mut left_out = strangers(prefix, &manifest)?;
    if !left_out.is_empty() {
        output.warn(format!("left out, since the build did not make them: {}", listed(&left_out)));
    }

    let mut result = json!({ "format": 1, "path": path.to_string_lossy() });
    let contents = if args.split_debug {
        let (contents, files) = debug_files::split(contents)?;
        internal::write(&debug_path, &bundle::archive_of(&files).cannot("pack", prefix)?)?;
        output.status("Wrote", format!("the debug files to {}", debug_path.display()));
        result["debug_path"] = json!(debug_path.to_string_lossy());
        contents
    } else {
        contents
    };
    let bytes = if args.wheel { wheel::write(&contents) } else { bundle::write(&contents) };
    let bytes = bytes.cannot("pack", prefix)?;
    internal::write(&path, &bytes)?;

    if args.wheel {
        let (major, not_in_wheel) = (wheel::cuda_major(&manifest), wheel::left_out(&contents));
        let asked_for: Vec<_> =
            not_in_wheel.iter().filter(|name| !wheel::is_only_for_linking(name)).cloned().collect();
        if !asked_for.is_empty() {
            output.warn(format!(
                "a wheel has no place for these, which a bundle keeps: {}",
                listed(&asked_for)
            ));
        }
        if manifest.plan.windows.is_none() {
            output.status("Serves", format!("a PyTorch for CUDA {major}; `torch.version.cuda` shows yours"));
        }
        left_out.extend(not_in_wheel);
    }
    let sha256 = internal::sha256(&bytes);
    output.status("Finished", format!("{}, sha256 {sha256}", HumanBytes(bytes.len() as u64)));
    (result["sha256"], result["left_out"]) = (json!(sha256), json!(left_out));
    output.result(result, path.display())
}
