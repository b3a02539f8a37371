//! Our fixes, on the vendored release and on altered copies of it.

use super::prepared::*;
use crate::{
    compile::passes::device::tests::vendored_source,
    model::{
        faults::{FAULTS, Harm},
        recipe::Recipe,
        tested::TestedRelease,
    },
    source::{
        fixes::{Fix, Unapplied},
        makefiles::is_makefile,
        tokens,
        tree::Tree,
    },
};

/// A file's tokens with spaces between, less our `#line` directives.
pub(super) fn code(tree: &Tree, name: &str) -> String {
    let all = tokens::of(&tree.0[name]);
    let lines = tokens::lines(&all).filter(|line| line.get(1).is_none_or(|word| word.text != "line"));
    lines.flatten().map(|token| token.text).collect::<Vec<_>>().join(" ")
}

#[track_caller]
pub(super) fn altered(edits: &[(&str, &str, &str)]) -> Tree {
    let mut tree = vendored_source();
    for (name, old, new) in edits {
        assert!(tree.text(name).contains(old), "{name} has no `{old}`");
        tree.set(name, &tree.text(name).replace(old, new));
    }
    tree
}

pub(super) fn prepared(tree: &Tree) -> Prepared {
    Prepared::new(tree, &Recipe::default(), &Level::Everything)
}

/// The fix for a fault that only later releases have.
const LATER: &str = "0021";

fn is_for_this_release(name: &str) -> bool {
    let fault = FAULTS.iter().find(|fault| fault.is_mended_by(name));
    name.starts_with("0009") || fault.is_none_or(|fault| fault.is_in("2.29.7") == Some(true))
}

/// The number and outcome of each other fix that was not applied.
fn unapplied(prepared: &Prepared) -> Vec<(&str, &str)> {
    let fixes =
        prepared.fixes.iter().filter(|fix| fix.outcome != "applied" && is_for_this_release(&fix.name));
    fixes.map(|fix| (&fix.name[..4], &*fix.outcome)).collect()
}

#[test]
fn on_the_release_each_fix_that_the_table_names_applies_and_only_once() {
    let mut tree = vendored_source();
    for fix in Fix::all() {
        if is_for_this_release(fix.name) {
            tree = fix.applied_to(&tree).expect(fix.name);
        }
        assert_eq!(fix.applied_to(&tree).err(), Some(Unapplied::NotNeeded), "{}", fix.name);
    }
}

#[test]
fn the_fixes_whose_faults_need_other_hardware_change_the_right_code() {
    let tree = prepared(&vendored_source()).tree;
    let words =
        |text: &str| Vec::from_iter(tokens::of(text.as_bytes()).iter().map(|token| token.text)).join(" ");
    for (files, expected) in [
        (
            "transport/net.cc transport/coll_net.cc",
            "ncclSrcMaySignalByGdrCopy(resources->useGdr)) { resources->gdcSync",
        ),
        ("transport/net.cc transport/coll_net.cc", r#"volatile("mfence" ::: "memory"); asm volatile "#),
        (
            "dev_runtime.cc",
            "ginIsRailed = comm->sharedRes->ginState.ginConnectionType == NCCL_GIN_CONNECTION_RAIL",
        ),
        ("proxy.cc", "cond.wait(lock, [&] { return pool->nextOps != -1 || state->stop; })"),
        ("proxy.cc", "ncclSrcUntilCreated(ncclSrcCreating); static int createThreadContext"),
        ("plugin/gin.cc", "if (pluginCounter + 1 >= (NCCL_GIN_MAX_PLUGINS"),
        ("enqueue.cc", "recvReg != NULL && sendReg->localRefs > 0 && recvReg->localRefs > 0)"),
    ] {
        let expected = words(expected);
        files.split(' ').for_each(|file| {
            assert!(code(&tree, &format!("src/{file}")).contains(&expected), "{file}: {expected}")
        });
    }
}

#[test]
fn a_users_change_wins_over_an_optional_fix_and_a_needed_one_is_named() {
    let tree = altered(&[
        ("src/device/prims_simple.h", "unroll\n          // Loop over peers", "unroll 8\n"),
        ("src/sym_kernels.cc", "comm->nvlsResources->nHeads));", "4));"),
        ("src/gin/gin_host_proxy.cc", "&q[idx].qword[k].raw", "&(q + idx)->qword[k].raw"),
        ("src/proxy.cc", "if (ncclSocketAccept(", "if (stop || ncclSocketAccept("),
    ]);
    let recipe =
        Recipe { host_compiler: "clang 20".into(), cuda_version: "12.0.140".into(), ..Recipe::default() };
    let prepared = Prepared::new(&tree, &recipe, &Level::Everything);
    assert_eq!(
        unapplied(&prepared),
        [("0003", "not needed"), ("0004", "not found"), ("0005", "not found"), ("0019", "not found")]
    );
    let [toolchain, hang] = &prepared.missing[..] else { panic!("{:?}", prepared.missing) };
    assert!(toolchain.ends_with("needed for clang") && hang.ends_with("hangs the job"), "{toolchain}{hang}");
    assert!(!prepared.tree.text("src/device/prims_simple.h").contains("NCCL_SRC"));
}

#[test]
fn a_hint_to_unroll_is_no_part_of_a_place_however_it_is_spelled() {
    for (spelling, definitions) in [
        ("# pragma   unroll // all of it", ""),
        ("LOOP_HINT", "#define SAY(text) _Pragma(#text)\n#define ALL SAY(unroll)\n#define LOOP_HINT ALL"),
    ] {
        let line = format!("{spelling}\n");
        let files = ["src/device/prims_simple.h", "src/device/op128.h"];
        let mut tree = altered(&files.map(|name| (name, "#pragma unroll\n", &*line)));
        tree.set("src/device/hints.h", definitions);
        assert_eq!(unapplied(&prepared(&tree)), [], "{spelling}");
    }
    for other in ["", "_Pragma(\"unroll\")", "SITE_UNROLL()", "#pragma unroll 2\n"] {
        assert_eq!(unapplied(&prepared(&altered(&[("src/device/op128.h", "#pragma unroll\n", other)]))), []);
    }
}

#[test]
fn a_tuner_and_a_mask_that_are_written_another_way_are_steered_and_a_fault_that_is_gone_needs_no_fix() {
    let mut tree = altered(&[
        ("src/enqueue.cc", "float minTime = FLT_MAX;", "float minTime = 1e30f;"),
        ("src/enqueue.cc", "collCostTable;", "collCostTable + 0;"),
        ("src/enqueue.cc", "recChannels <= info->nMaxChannels", "fits(recChannels)"),
        ("src/sym_kernels.cc", "kernelMask_user()", "forcedKernels()"),
        ("src/sym_kernels.cc", "kmask", "candidates"),
        (
            "src/transport/net_ib/init.cc",
            "if (portAttr.active_speed_ex)",
            "if (portAttr.active_speed_ex > 0)",
        ),
        (
            "src/include/nccl_device/gin/proxy/gin_proxy_device_host_common.h",
            "((packed)) {",
            "((packed, aligned(16))) {",
        ),
    ]);
    let moved = tree.0.remove("src/enqueue.cc").unwrap();
    tree.0.insert("src/enqueue/calls.cc".into(), moved);
    let prepared = prepared(&tree);
    assert_eq!((unapplied(&prepared), prepared.barred.len()), (vec![("0004", "not needed")], 0));
    for (name, expected) in [
        (
            "enqueue/calls.cc",
            "ncclSrcHolds ( comm , aggBeg - > func , aggBeg - > opDev . op , aggBeg - > datatype , NCCL_ALGO_NVLS )",
        ),
        ("enqueue/calls.cc", "collnetEnable & & ncclSrcHolds ( comm , info - > func"),
        ("enqueue/calls.cc", "ncclSrcCheckFunction ( comm , agg . devFuncId )"),
        ("sym_kernels.cc", "candidates = ncclSrcMaskSymmetric ( comm , candidates , red , ty ) ;"),
        ("transport/net_ib/init.cc", "if ( ncclSrcSpeed ( portAttr , 0 ) > 0 )"),
    ] {
        assert!(code(&prepared.tree, &format!("src/{name}")).contains(expected), "{name}: {expected}");
    }
}

#[test]
fn a_fix_for_a_wrong_result_that_finds_no_place_marks_what_cannot_be_trusted() {
    for (edit, fix, is_symmetric) in [
        (("src/device/op128.h", "uint32_t extra;", "uint32_t extra = 0;"), "0010", true),
        (("src/device/op128.h", "part", "words"), "0010", true),
        (("src/device/symmetric/primitives.cuh", "ncclSymkArgsHandler", "Arguments"), "0013", true),
        (("src/enqueue.cc", "Allowed = 1;", "Allowed = bool(1);"), "0014", true),
        (("src/rma/rma_proxy.cc", "= task->peerWinOffset;", "= size_t(task->peerWinOffset);"), "0016", false),
        (("src/rma/rma_proxy.cc", "opSeqs", "numbers"), "0017", false),
        (
            ("src/rma/rma_proxy.cc", "desc->request = NULL;", "second(rmaProxyCtx->opSeqs[0]++);"),
            "0017",
            false,
        ),
    ] {
        let prepared = prepared(&altered(&[edit]));
        assert_eq!(unapplied(&prepared), [(fix, "not found")]);
        let named = [&prepared.faulty_symmetric, &prepared.faulty]
            .map(|why| why.as_ref().is_some_and(|why| why.contains(fix)));
        assert_eq!(named, [is_symmetric, !is_symmetric], "{fix}");
    }
}

#[test]
fn a_tuner_with_a_model_for_pat_never_offers_it_for_an_average() {
    let source = "enum { ncclSuccess, ncclFuncReduceScatter, ncclDevSum, ncclDevPreMulSum, ncclDevSumPostDiv };
        struct Call { int func, devRedOp; }; struct Cost { int valid = 1; };
        int ncclTuningPatModelSim(Call* const call, Cost* const cost) { return ncclSuccess; }
        int offers(Call call) { Cost cost; ncclTuningPatModelSim(&call, &cost); return cost.valid; }
        int main() { return 4 * offers({1, ncclDevSum}) + 2 * offers({1, ncclDevPreMulSum}) + offers({1, ncclDevSumPostDiv}); }";
    let (folder, mut tree) = (tempfile::tempdir().unwrap(), vendored_source());
    let fix = Fix::all().into_iter().find(|fix| fix.name.starts_with(LATER)).unwrap();
    assert_eq!(fix.applied_to(&tree).err(), Some(Unapplied::NotNeeded));
    tree.set("src/model.cc", source);
    let tree = fix.applied_to(&tree).unwrap();
    assert_eq!(fix.applied_to(&tree).err(), Some(Unapplied::NotNeeded));
    std::fs::write(folder.path().join("a.cc"), &*tree.text("src/model.cc")).unwrap();
    let run =
        std::process::Command::new("sh").current_dir(&folder).args(["-c", "c++ a.cc && ./a.out"]).status();
    assert_eq!(run.unwrap().code(), Some(4));
}

#[test]
fn a_forks_own_cure_is_left_alone_and_a_barrier_with_a_flag_acquires() {
    let mut tree = altered(&[
        (
            "src/rma/rma_proxy.cc",
            "= task->srcWinOffset;",
            "= startOf(task->srcWinHost) + task->srcWinOffset;",
        ),
        (
            "src/device/symmetric/generate.py",
            "      \"  ncclSymkRun_",
            "      \"  cudaGridDependencySynchronize();\"\n\"ncclSymkRun_",
        ),
    ]);
    assert_eq!(unapplied(&prepared(&tree)), [("0013", "not needed"), ("0016", "not needed")]);

    tree.0.retain(|name, _| !name.starts_with("src/device/symmetric/"));
    tree.set(
        "src/device/own.cuh",
        "void barrierWait(Cta, bool acquire) { go(); }\nvoid run() { it.barrierWait(cta, false); }",
    );
    assert!(code(&prepared(&tree).tree, "src/device/own.cuh").contains("{ acquire = true ; go"));
}

#[test]
fn no_level_drops_a_fix_for_a_wrong_result_and_each_says_what_it_withdrew() {
    for level in [Level::Essentials("why".into()), Level::Unguarded("why".into())] {
        let prepared = Prepared::new(&vendored_source(), &Recipe::default(), &level);
        let kept = prepared.applied.iter().map(|fix| &fix.name[..4]).collect::<Vec<_>>().join(" ");
        assert_eq!(kept, "0002 0010 0013 0014 0015 0016 0017 0026 0027 0028 0029 0030");
        assert!(unapplied(&prepared).iter().all(|(_, outcome)| *outcome == "withdrawn"));
        assert!(
            prepared
                .missing
                .iter()
                .any(|line| line.contains("0019") && line.contains("withdrawn, since why"))
        );
    }
}

#[test]
fn older_ptx_that_would_be_refused_at_run_time_is_named_now() {
    let recipe = Recipe { gencode: vec!["arch=compute_80,code=compute_80".into()], ..Recipe::default() };
    assert_eq!(Prepared::new(&vendored_source(), &recipe, &Level::Everything).missing, [""; 0]);
    let tree = altered(&[("src/include/comm.h", "bandwidths[", "rates[")]);
    assert!(Prepared::new(&tree, &recipe, &Level::Everything).missing[0].contains("will refuse every call"));
}

#[test]
fn the_list_of_files_is_that_of_the_release() {
    let (tree, tested) = (vendored_source(), TestedRelease::of("2.29.7").unwrap());
    let known = tested.known_files();
    for (name, digest) in &known {
        assert_eq!(*digest, TestedRelease::digest(&tree.0[*name]), "{name}");
    }
    let is_compiled = |name: &str| name.starts_with("src/") && name.ends_with(".cc");
    for name in tree.0.keys().filter(|name| is_makefile(name) || is_compiled(name)) {
        assert!(known.contains_key(name.as_str()), "{name}");
    }
    assert_eq!(tested.headers(&tree).sha256(), tested.units().headers_sha256);
}

#[test]
fn each_known_fault_names_a_fix_that_exists_and_each_wrong_result_is_mended_or_left_out() {
    for fault in FAULTS {
        assert_eq!(fault.fix.is_some(), Fix::all().iter().any(|fix| fault.is_mended_by(fix.name)), "{fault}");

        assert!(fault.fix.is_some() || fault.harm != Harm::WrongResult, "{fault}");
        assert!(fault.mended_in.is_none_or(|release| fault.is_in(release) == Some(false)), "{fault}");
    }
}
