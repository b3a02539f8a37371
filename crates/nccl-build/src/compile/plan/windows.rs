//! Refuses what a build for Windows cannot give.

use std::collections::BTreeMap;

use crate::{
    error::{Error, Result},
    model::{release::Release, target::Target, tested::TestedRelease},
    settings::Context,
    source::Source,
};

/// `options` are those of the Makefile that change something.
pub(super) fn check(context: &Context, source: &Source, options: &BTreeMap<String, String>) -> Result<()> {
    let settings = &context.settings;
    if Target::host().is_windows() {
        return Err(Error::new(
            "NCCL cannot be compiled on Windows itself",
            "build it on Linux or in WSL2 with --target, pack it, and name the bundle in NCCL_SRC_PREBUILT",
        ));
    } else if !settings.target.is_windows() {
        return Ok(());
    }
    let refuse = |why: String, fix: String| Err(Error::new(format!("a build for Windows {why}"), fix));
    let Some(tested) = TestedRelease::of(&source.version) else {
        let fix = format!("use NCCL {}, or build and run inside WSL2", Release::default().nccl_version());
        return refuse(format!("has no port of NCCL {}", source.version), fix);
    };
    let needs_linux = |name: &&String| tested.options.get(*name).is_none_or(|option| !option.link.is_empty());
    let option = options.keys().find(needs_linux).map(|name| format!("the option {name}"));
    let switches = [
        (settings.static_library, "a static library"),
        (settings.bitcode, "bitcode"),
        (settings.ltoir, "LTO-IR"),
        (!settings.extras.is_empty(), "extras"),
        (settings.stock, "--stock"),
        (settings.portable, "--portable"),
        (settings.no_library, "--no-library"),
        (settings.compile_commands.is_some(), "a compilation database"),
    ];
    if let Some(what) =
        option.as_deref().or(switches.iter().find(|(is_asked, _)| *is_asked).map(|asked| asked.1))
    {
        return refuse(format!("cannot have {what}"), "leave that out, or build for Linux".into());
    }
    if source.is_pristine {
        return Ok(());
    }
    let (tree, known, port) = (source.tree(context)?, tested.known_files(), tested.windows());
    let is_changed =
        |name: &&str| tree.0.get(*name).is_none_or(|bytes| TestedRelease::digest(bytes) != known[name]);
    port.mixed.iter().find(is_changed).map_or(Ok(()), |name| {
        let why =
            format!("has its own form of the host code in {name}, and would miss your change to that file");
        refuse(why, "make the change in another file, or build for Linux".into())
    })
}
