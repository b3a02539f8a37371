//! What kind of thing is built, and the refusal of each mix of settings that gives none.

use crate::compile::donor::{Donor, unfit};
use crate::model::{Kernels, Options, Release, Target, TestedRelease, version};
use crate::source::{Source, makefiles};
use crate::{context::Context, prelude::*, settings::Settings};

pub(crate) enum Product {
    /// With the device files and extras that are asked for, and no library.
    Headers { stock: bool },
    /// What the tree's Makefile gives, with nothing of ours.
    Stock,
    /// With our fixes and passes.
    Linux { donor: Option<Donor> },
    /// `runtime` is CUDA's DLL.
    Windows { donor: Option<Donor>, runtime: PathBuf },
}

impl Product {
    /// There is a `runtime` if the target is Windows.
    pub(super) fn new(settings: &Settings, donor: Option<Donor>, runtime: Option<PathBuf>) -> Result<Self> {
        let takes_nothing =
            |what| error!("a build {what} takes nothing from it"; fix: "build an ordinary library");
        match (runtime, settings.no_library, settings.stock) {
            (Some(runtime), ..) => Ok(Self::Windows { donor, runtime }),
            (None, false, false) => Ok(Self::Linux { donor }),
            (None, _, true) if donor.is_some() => Err(unfit(takes_nothing("with NCCL_SRC_STOCK"))),
            (None, ..) if donor.is_some() => Err(unfit(takes_nothing("with no library"))),
            (None, true, stock) => Ok(Self::Headers { stock }),
            (None, false, true) => Ok(Self::Stock),
        }
    }
}

/// The selection with the needs of crates in it, or else the donor's, or the default.
pub(crate) fn asked_kernels(settings: &Settings, donor: Option<&Donor>) -> Result<Kernels> {
    let smaller = donor.map(Donor::kernels).transpose()?.or(settings.dev_defaults.then(Kernels::smoke));
    let default = || smaller.map_or_else(Kernels::default, |kernels| kernels.joined(&settings.needs));
    let kernels = settings.selection()?.or(settings.stock.then(Kernels::all)).unwrap_or_else(default);
    bail_if!(settings.stock && kernels != Kernels::all(),
        "a stock build holds every kernel, and the selection is `{kernels}`";
        fix: "unset NCCL_SRC_KERNELS, or set it to `all`; or build without NCCL_SRC_STOCK");
    Ok(settings.target.runnable(kernels))
}

/// Refuses what this source cannot give. `options` are those of the Makefile that change something.
pub(super) fn check(context: &Context, source: &Source, options: &Options) -> Result<()> {
    let settings = &context.settings;
    bail_if!(Target::host().is_windows(), "NCCL cannot be compiled on Windows itself";
        fix: "build it on Linux or in WSL2 with --target, pack it, and name the bundle in NCCL_SRC_PREBUILT");
    if settings.target.is_windows() {
        return check_for_windows(context, source, options);
    }
    let (what, name) = if settings.bitcode { ("device bitcode", "bitcode") } else { ("LTO-IR", "ltoir") };
    bail_if!((settings.bitcode || settings.ltoir) && *version::parse(&source.version) < [2, 29, 2][..],
        "NCCL {} has no {what}", source.version; fix: "use NCCL 2.29.2 or later, or build without `{name}`");
    bail_if!(settings.no_library && settings.static_library,
        "both no library and the static library are asked for"; fix: "leave one out");
    if settings.no_library && settings.kernels.is_some() {
        context.warn("the kernel selection has no effect, since no library is built");
    }
    settings.extras.iter().try_for_each(|folder| makefiles::check_extra(source.tree(context)?, folder))
}

fn check_for_windows(context: &Context, source: &Source, options: &Options) -> Result<()> {
    let settings = &context.settings;
    let Some(tested) = TestedRelease::of(&source.version) else {
        bail!("a build for Windows has no port of NCCL {}", source.version;
            fix: "use NCCL {}, or build and run inside WSL2", Release::default().nccl_version());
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
        bail!("a build for Windows cannot have {what}"; fix: "leave that out, or build for Linux");
    } else if source.is_pristine {
        return Ok(());
    }
    let (unchanged, port) = (tested.unchanged_sources(source.tree(context)?), tested.windows());
    let Some(name) = port.mixed.iter().find(|name| !unchanged.contains(name)) else { return Ok(()) };
    bail!("a build for Windows has its own form of the host code in {name}, and would miss your change to \
         that file";
        fix: "make the change in another file, or build for Linux")
}
