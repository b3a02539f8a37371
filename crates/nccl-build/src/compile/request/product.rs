//! What kind of thing is built, and the refusal of each mix of settings that gives none.

use std::{collections::BTreeMap, path::PathBuf};

use crate::compile::donor::{Donor, unfit};
use crate::error::{Error, Result};
use crate::model::{Archs, Kernels, Release, Target, TestedRelease, version};
use crate::settings::{Context, Settings};
use crate::source::{Source, makefiles};

pub(crate) enum Product {
    /// With the device files and extras that are asked for, and no library.
    Headers {
        stock: bool,
    },
    /// What the tree's Makefile gives, with nothing of ours.
    Stock,
    Linux {
        donor: Option<Donor>,
    },
    /// `runtime` is CUDA's DLL.
    Windows {
        donor: Option<Donor>,
        runtime: PathBuf,
    },
}

impl Product {
    /// There is a `runtime` if the target is Windows.
    pub(super) fn new(
        settings: &Settings,
        donor: Option<Donor>,
        runtime: Option<PathBuf>,
        archs: &Archs,
    ) -> Result<Self> {
        let takes_nothing =
            |what| Err(unfit(format!("a build {what} takes nothing from it"), "build an ordinary library"));
        match (runtime, settings.no_library, settings.stock) {
            (Some(_), ..) if archs.0.iter().all(|image| image.is_ptx) => Err(Error::new(
                "a build for Windows reads its kernels' names from machine code, and only PTX is asked for",
                "add an architecture such as 90 to NCCL_SRC_ARCHS",
            )),
            (Some(runtime), ..) => Ok(Self::Windows { donor, runtime }),
            (None, false, false) => Ok(Self::Linux { donor }),
            (None, _, true) if donor.is_some() => takes_nothing("with NCCL_SRC_STOCK"),
            (None, ..) if donor.is_some() => takes_nothing("with no library"),
            (None, true, stock) => Ok(Self::Headers { stock }),
            (None, false, true) => Ok(Self::Stock),
        }
    }
}

/// The selection with the needs of crates in it, or else the donor's, or the default.
pub(crate) fn asked_kernels(settings: &Settings, donor: Option<&Donor>) -> Result<Kernels> {
    let smaller = donor.map(Donor::kernels).transpose()?.or(settings.dev_defaults.then(Kernels::smoke));
    let default = || smaller.map_or_else(Kernels::default, |kernels| kernels.joined(&settings.needs));
    match settings.selection()? {
        Some(selected) if settings.stock && selected != Kernels::all() => Err(Error::new(
            format!("a stock build holds every kernel, and the selection is `{selected}`"),
            "unset NCCL_SRC_KERNELS, or set it to `all`; or build without NCCL_SRC_STOCK",
        )),
        _ if settings.stock => Ok(Kernels::all()),
        selected => Ok(settings.target.runnable(selected.unwrap_or_else(default))),
    }
}

/// Refuses what this source cannot give. `options` are those of the Makefile that change something.
pub(super) fn check(context: &Context, source: &Source, options: &BTreeMap<String, String>) -> Result<()> {
    let settings = &context.settings;
    if Target::host().is_windows() {
        return Err(Error::new(
            "NCCL cannot be compiled on Windows itself",
            "build it on Linux or in WSL2 with --target, pack it, and name the bundle in NCCL_SRC_PREBUILT",
        ));
    } else if settings.target.is_windows() {
        return check_for_windows(context, source, options);
    }
    for (is_asked, what, name) in
        [(settings.bitcode, "device bitcode", "bitcode"), (settings.ltoir, "LTO-IR", "ltoir")]
    {
        if is_asked && *version::parse(&source.version) < [2, 29, 2][..] {
            let cause = format!("NCCL {} has no {what}", source.version);
            return Err(Error::new(cause, format!("use NCCL 2.29.2 or later, or build without `{name}`")));
        }
    }
    if settings.no_library && settings.static_library {
        return Err(Error::new("both no library and the static library are asked for", "leave one out"));
    } else if settings.no_library && settings.kernels.is_some() {
        context.events.warn("the kernel selection has no effect, since no library is built");
    }
    settings.extras.iter().try_for_each(|folder| makefiles::check_extra(source.tree(context)?, folder))
}

fn check_for_windows(context: &Context, source: &Source, options: &BTreeMap<String, String>) -> Result<()> {
    let settings = &context.settings;
    let refuse = |why: String, fix: &str| Err(Error::new(format!("a build for Windows {why}"), fix));
    let Some(tested) = TestedRelease::of(&source.version) else {
        let fix = format!("use NCCL {}, or build and run inside WSL2", Release::default().nccl_version());
        return refuse(format!("has no port of NCCL {}", source.version), &fix);
    };
    let needs_linux = |name: &&String| tested.options.get(*name).is_none_or(|option| !option.link.is_empty());
    let option = options.keys().find(needs_linux).map(|name| format!("the option {name}"));
    let switches = [
        (option.is_some(), option.as_deref().unwrap_or_default()),
        (settings.static_library, "a static library"),
        (settings.bitcode, "bitcode"),
        (settings.ltoir, "LTO-IR"),
        (!settings.extras.is_empty(), "extras"),
        (settings.stock, "NCCL_SRC_STOCK"),
        (settings.portable, "NCCL_SRC_PORTABLE"),
        (settings.no_library, "headers with no library"),
        (settings.compile_commands.is_some(), "a compilation database"),
    ];
    if let Some((_, what)) = switches.iter().find(|(is_asked, _)| *is_asked) {
        return refuse(format!("cannot have {what}"), "leave that out, or build for Linux");
    } else if source.is_pristine {
        return Ok(());
    }
    let (unchanged, port) = (tested.unchanged_sources(source.tree(context)?), tested.windows());
    port.mixed.iter().find(|name| !unchanged.contains(name)).map_or(Ok(()), |name| {
        let why =
            format!("has its own form of the host code in {name}, and would miss your change to that file");
        refuse(why, "make the change in another file, or build for Linux")
    })
}
