//! The fixes for faults that only earlier releases have, each on a copy of 2.29.7 with the fault put back.

use super::{
    prepared::{Level, Prepared},
    tests::{altered, code, prepared},
};
use crate::{compile::passes::device::tests::vendored_source, model::recipe::Recipe};

/// The code of `file` after our fixes, of which this one must have been applied.
#[track_caller]
fn mended(number: &str, file: &str, edits: &[(&str, &str)]) -> String {
    let prepared = prepared(&altered(&Vec::from_iter(edits.iter().map(|(old, new)| (file, *old, *new)))));
    assert!(prepared.applied.iter().any(|fix| fix.name.starts_with(number)), "{:?}", prepared.fixes);
    code(&prepared.tree, file)
}

#[test]
fn a_share_of_one_ranks_elements_is_rounded_up_or_the_build_is_refused() {
    let file = "src/device/onerank.cu";
    assert_eq!(mended("0025", file, &[("divUp(nElts, bn)", "nElts/bn")]), code(&vendored_source(), file));
    let unknown = prepared(&altered(&[(file, "divUp(nElts, bn)", "(nElts + 0)/bn")]));
    assert!(unknown.faulty.is_some_and(|why| why.contains("0025")));
}

#[test]
fn a_swap_that_fails_is_tried_again() {
    let edits = [
        ("next = oldFree;\n    } while (!", "next = seen = oldFree;\n"),
        (
            "std::memory_order_acquire));\n  }\n  ncclProf",
            "std::memory_order_acquire); } while (seen != oldFree);\n  }\n  ncclProf",
        ),
    ];
    let whole = code(&prepared(&vendored_source()).tree, "src/proxy.cc");
    assert_eq!(mended("0031", "src/proxy.cc", &edits).replace("seen = ", ""), whole);
}

#[test]
fn a_send_copies_the_addresses_that_it_registers() {
    let file = "src/transport/p2p.cc";
    let edits = [
        (
            "if (needUpdate) {",
            "if (type == NCCL_IPC_COLLECTIVE) { if (regRecord->regIpcAddrs.devPeerRmtAddrs == NULL || needUpdate) {",
        ),
        ("      if (type == NCCL_IPC_COLLECTIVE) {\n", ""),
    ];
    let whole = code(&vendored_source(), file).replace("if ( needUpdate ) {", "{ if ( needUpdate ) {");
    let closed =
        whole.replace("} if ( type = = NCCL_IPC_COLLECTIVE )", "} } if ( type = = NCCL_IPC_COLLECTIVE )");
    assert_eq!(mended("0036", file, &edits), closed);
}

#[test]
fn gin_takes_its_proxy_where_gdaki_has_no_device() {
    let start = "static void initPluginLibsOnceFunc() {";
    let planted = format!(
        "{start} if (count > 0) {{ chosen->gin = &ncclGinIbGdaki; }} ncclGinIbGdaki.finalize(trial);"
    );
    assert!(
        mended("0037", "src/plugin/gin.cc", &[(start, &planted)])
            .contains("else { chosen - > gin = & ncclGinIbProxy ; }")
    );
}

#[test]
fn a_release_whose_symmetric_kernels_have_a_fault_with_no_fix_goes_without_them() {
    let faulty = |version: &str| {
        let recipe = Recipe { version: version.into(), ..Recipe::default() };
        Prepared::new(&vendored_source(), &recipe, &Level::Everything).faulty_symmetric
    };
    assert!(faulty("2.28.3").is_some_and(|why| why.contains("a group has several calls")));
    assert_eq!([faulty("2.27.7"), faulty("2.28.7")], [None, None]);
}
