//! Checks that a finished library is what the guard takes it for.

use std::fs;

use crate::model::{Kernels, Pass};
use crate::{compile::setback::Setback, files, platform::elf, prelude::*, source::Tree};

/// The guard lets the selected reductions through, so each must have a real function in the generated table.
pub(super) fn check_function_table(build_dir: &Path, source: &Tree, kernels: &Kernels) -> OrWhy {
    if kernels.has_every_call() {
        return Ok(());
    }
    let generated = files::list(build_dir).unwrap_or_default();
    let generated = generated.into_iter().filter(|name| name.extension().is_some_and(|end| end == "cu"));
    let mut texts = generated.filter_map(|name| fs::read_to_string(build_dir.join(name)).ok());
    let table = texts.find_map(|text| Some(text.split_once("ncclDevFuncTable[")?.1.to_owned()));
    let table = table.ok_or("its generator wrote no ncclDevFuncTable")?;
    let has_fp8 = source.0.values().any(|bytes| files::contains(bytes, "ncclFloat8e4m3"));
    for (name, _) in kernels.generator_reductions().iter().filter(|(_, is_needed)| **is_needed) {
        // A signed type may run the function of its unsigned twin.
        let has = |name: &str| table.contains(&format!("ncclDevFunc_{}_RING_SIMPLE", name.replace(' ', "_")));
        let is_there = has(name) || has(&name.replace(" i", " u")) || !has_fp8 && name.contains(" f8");
        decline_if!(!is_there, "its generator made no function for {name}");
    }
    Ok(())
}

/// The Makefile's link lets a symbol stay undefined. `is_selected` says whether the pass `select` was applied.
pub(super) fn is_sound(library: &[u8], is_selected: bool, is_guarded: bool) -> Result<(), Setback> {
    let is_ours = |symbol: &String| symbol.contains("DevKernel_") || symbol.contains("ncclSrc");
    let undefined = elf::undefined_symbols(library).into_iter().find(is_ours);
    match undefined.map(|name| format!("it left {name} undefined")) {
        Some(why) if is_selected => Err(Setback::PassFailed(Pass::Select, why)),
        Some(why) if is_guarded => Err(Setback::GuardUnfit(why)),
        _ => Ok(()),
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::compile::{describe::make::only_funcs, passes::device::tests::vendored_source};

    #[test]
    fn a_table_that_lacks_a_selected_reduction_is_refused() {
        let (folder, source) = (tempfile::tempdir().unwrap(), vendored_source());
        let check =
            |selection: &str| check_function_table(folder.path(), &source, &selection.parse().unwrap());
        assert_eq!(check("smoke"), Err("its generator wrote no ncclDevFuncTable".into()));
        let mut generate = Command::new("python3");
        generate.args(["-c", &source.text("src/device/generate.py")]).arg(folder.path());
        assert!(generate.arg(only_funcs(&Kernels::smoke())).status().unwrap().success());
        assert_eq!(check("smoke"), Ok(()));
        assert!(check("smoke reduce:sum:f16").unwrap_err().ends_with("no function for Reduce Sum f16"));
    }

    #[test]
    fn a_library_that_lacks_a_kernel_or_a_part_of_the_guard_is_unsound() {
        let folder = tempfile::tempdir().unwrap();
        let calling = |name: &str| {
            fs::write(folder.path().join("a.cc"), format!("void {name}(); void call() {{ {name}(); }}"))
                .unwrap();
            let linked = Command::new("c++").current_dir(&folder).args(["-shared", "-fPIC", "a.cc"]).status();
            assert!(linked.unwrap().success());
            fs::read(folder.path().join("a.out")).unwrap()
        };
        let [kernel, guard, other] = ["ncclDevKernel_Gone", "ncclSrcForget", "other"].map(calling);
        assert!(
            matches!(is_sound(&kernel, true, true), Err(Setback::PassFailed(Pass::Select, why)) if why.contains("Gone"))
        );
        assert!(matches!(is_sound(&guard, false, true), Err(Setback::GuardUnfit(_))));
        assert!(is_sound(&other, true, true).is_ok());
    }
}
