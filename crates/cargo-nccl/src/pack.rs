//! `pack`: a prefix as one file, with the same bytes every time.

use indicatif::HumanBytes;
use nccl_build::{
    Error,
    internal::{self, Contents, IoResultExt, Manifest, Result},
};
use serde_json::json;

use crate::{args::PackArgs, inspect, output::Output, wheel};

pub fn run(args: &PackArgs, output: &Output) -> Result<()> {
    let prefix = args.prefix.path();
    let manifest = Manifest::read(prefix)?;
    inspect::require_intact(prefix, &manifest.problems(prefix))?;

    let contents = Contents::read(prefix)?;
    let name =
        if args.wheel { wheel::file_name(&manifest) } else { format!("{}.tar.gz", contents.bundle_name()) };
    if name.contains('/') {
        return Err(Error::new(
            format!("the manifest gives the file name `{name}`"),
            "build the prefix again",
        ));
    }
    let names_a_file = args.output.extension().is_some_and(|end| end == "gz" || end == "tgz" || end == "whl");
    let path = if names_a_file { args.output.clone() } else { args.output.join(name) };
    output.status("Packing", manifest.summary());
    let bytes = if args.wheel { wheel::write(prefix, &manifest) } else { contents.to_bundle() };
    let bytes = bytes.cannot("pack", prefix)?;
    internal::write_atomically(&path, &bytes, false)?;

    if args.wheel {
        let major = wheel::cuda_major(&manifest);
        output.warn(format!(
            "this wheel serves only a PyTorch for CUDA {major}; `torch.version.cuda` shows yours"
        ));
    }
    let sha256 = internal::sha256(&bytes);
    output.status("Finished", format!("{}, sha256 {sha256}", HumanBytes(bytes.len() as u64)));
    output.result(json!({ "format": 1, "path": path.to_string_lossy(), "sha256": sha256 }), path.display())
}
