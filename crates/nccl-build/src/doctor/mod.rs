//! Every check of a build's settings and tools, so that all problems show at once.

mod consumer;
mod finding;

use std::path::Path;

use consumer::Offer;
pub use finding::Finding;

use crate::{
    compile::{
        self,
        amend::{self, Amended, Level},
        flags,
        preflight::{self, Trial},
        resolved,
    },
    error::{Error, Result},
    files,
    model::{
        kernels::Kernels,
        recipe::{BuildSystem, Recipe},
        version,
    },
    pipeline::prebuilt::Prebuilt,
    settings::Context,
    source::Source,
    tools::{
        builders,
        caches::CompilerCaches,
        cuda::Toolkit,
        gpus,
        host::HostCompiler,
        llvm::Llvm,
        paths::{self, ToolkitPaths},
    },
};

struct Findings<'a> {
    context: &'a Context,
    list: Vec<Finding>,
}

impl Findings<'_> {
    /// A wrong setting of the subject is reported in place of the check.
    fn add<T>(
        &mut self,
        subject: &'static str,
        check: impl FnOnce() -> Result<T>,
        describe: impl FnOnce(&T) -> String,
    ) -> Option<T> {
        let result = self.context.check(|other| other == subject).and_then(|()| check());
        self.list.push(Finding {
            subject,
            outcome: result.as_ref().map(describe).map_err(Error::clone),
            optional: false,
        });
        result.ok()
    }

    fn add_tool(&mut self, subject: &'static str, is_needed: bool, outcome: Result<String>) {
        self.list.push(Finding { subject, outcome, optional: !is_needed });
    }
}

fn shown(path: impl AsRef<Path>) -> String {
    path.as_ref().display().to_string()
}

/// `recipe` has what is known of the source and its options.
fn trial(context: &Context, toolkit: &Toolkit, cxx: &HostCompiler, recipe: &Recipe) -> Result<()> {
    let flags = flags::of(context, recipe, cxx, &CompilerCaches::default());
    let scratch = paths::private_temporary_dir(context)?.join(format!("doctor-{}", std::process::id()));
    let nvcc = ToolkitPaths::new(toolkit, &scratch)?.nvcc;
    let trial = Trial { nvcc: &nvcc, cxx: &cxx.path, flags: &flags, options: &recipe.options };
    let outcome =
        trial.link_host_code(context, &scratch).and_then(|()| trial.compile_kernel(context, &scratch));
    outcome.and(files::remove(&scratch))
}

pub(crate) fn run(context: &Context, consumer: Option<&Path>) -> Vec<Finding> {
    let settings = &context.settings;
    let mut findings = Findings { context, list: Vec::new() };
    if findings.add("target", || Ok(()), |()| settings.target.triple.clone()).is_none() {
        return findings.list;
    }
    if settings.prebuilt.is_some() || context.check(|subject| subject == "prebuilt").is_err() {
        let key = |prebuilt: &Option<Prebuilt>| {
            prebuilt.iter().map(|prebuilt| &*prebuilt.contents.manifest.key).collect()
        };
        let prebuilt = findings.add("prebuilt", || Prebuilt::requested(context), key).flatten();
        if let Some((path, prebuilt)) = consumer.zip(prebuilt) {
            findings.list.extend(consumer::check(path, &Offer::of_library(&prebuilt.contents)));
        }
        return findings.list;
    }

    let whole = || {
        resolved::source_and_route(context).and_then(|found| found.0.tree(context).map(drop).map(|()| found))
    };
    let found = findings.add("source", whole, |(source, ..)| {
        format!(
            "NCCL {}{}, with {} of your patches",
            source.version,
            source.suffix,
            source.user_patches.len()
        )
    });
    let mut recipe = Recipe { portable: settings.portable, stock: settings.stock, ..Recipe::default() };
    if let Some((source, options, route)) = &found {
        (recipe.version, recipe.options) = (source.version.clone(), options.clone());
        recipe.build_system = route.build_system;
    }
    let (source, route): (Option<Source>, _) = found.map(|(source, _, route)| (source, route)).unzip();
    if let Some(route) = &route {
        findings.add("build system", || Ok(()), |()| format!("{} ({})", route.build_system, route.reason));
    }
    let kernels =
        findings.add("kernels", || resolved::asked_kernels(context), Kernels::to_string).unwrap_or_default();

    let toolkit = findings.add(
        "nvcc",
        || Toolkit::find(context),
        |toolkit| format!("{} (CUDA {})", shown(&toolkit.nvcc), version::dotted(&toolkit.version)),
    );
    let support = toolkit.as_ref().and_then(|toolkit| toolkit.support(context).ok());
    let archs =
        findings.add("architectures", || gpus::architectures(context, support.as_ref()), ToString::to_string);
    if let Some(toolkit) = &toolkit {
        let describe = |cxx: &HostCompiler| format!("{} ({})", shown(&cxx.path), cxx.identity);
        let fitting = || {
            let cxx = HostCompiler::find(context, toolkit)?;
            source.iter().try_for_each(|source| resolved::check_compiler(context, &cxx, source)).map(|()| cxx)
        };
        if let Some(cxx) = findings.add("C++ compiler", fitting, describe) {
            (recipe.cuda_version, recipe.host_compiler) =
                (version::dotted(&toolkit.version), cxx.identity.clone());
            findings.add(
                "trial compile",
                || trial(context, toolkit, &cxx, &recipe),
                |()| "compiled and linked with your flags".into(),
            );
        }
    }
    if let Some(tree) =
        source.as_ref().and_then(|source| source.tree(context).ok()).filter(|_| !settings.stock)
    {
        let amended = Amended::new(tree, &recipe, &Level::Everything);
        let unguarded = amended.hooked.as_ref().err().map(|why| compile::unguarded_warning(why));
        let lines = amended.missing.iter().chain(&amended.faulty_symmetric).chain(&unguarded);
        lines.for_each(|line| context.report.warn(line));
        let count = |outcome| {
            format!("{} {outcome}", amended.fixes.iter().filter(|fix| fix.outcome == outcome).count())
        };
        let trusted =
            || amended.faulty.iter().try_for_each(|why| Err(amend::refusal(why, amend::MEND_BY_HAND)));
        findings.add("fixes", trusted, |()| ["applied", "not needed", "not found"].map(count).join(", "));
    }
    let fits =
        || toolkit.iter().try_for_each(|toolkit| resolved::check_toolkit(context, toolkit, source.as_ref()));
    findings.add("options", || fits().and(CompilerCaches::find(context)), |_| "valid".into());

    let is_make = route.is_some_and(|route| route.build_system == BuildSystem::Make);
    findings.add_tool("CMake", !is_make, builders::find_cmake(context).map(shown));
    findings.add_tool(
        "Ninja or Make",
        !is_make,
        builders::find_generator(context).map(|generator| shown(generator.program)),
    );
    findings.add_tool("Make", is_make, builders::find_make(context).map(shown));
    findings.add_tool("Python", true, builders::find_python(context).map(shown));

    let folder = settings.cache_dir.clone().unwrap_or(".".into());
    let disk = || preflight::disk_space(&folder, &kernels, archs.map_or(1, |archs| archs.0.len()));
    findings.add("disk", disk, |()| format!("enough space in {}", shown(&folder)));
    let llvm = Llvm::find(context).map(|llvm| format!("{} (LLVM {})", shown(&llvm.clang), llvm.version[0]));
    findings.add_tool("clang", settings.bitcode, llvm);

    if let Some(path) = consumer {
        let identified = source.map_or_else(|| Source::identify(context), Ok);
        match identified.as_ref().map(|source| Offer::of_source(context, source, toolkit.as_ref(), kernels)) {
            Ok(offer) => findings.list.extend(consumer::check(path, &offer)),
            Err(error) => findings.add_tool(consumer::SYMBOLS, true, Err(error.clone())),
        }
    }
    findings.list
}
