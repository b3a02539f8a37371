//! Runs NCCL's real generators and our Python on them. No compiler is needed.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use super::glue::device_selection;
use crate::{
    Build, Collective, DataType, Family, Kernels, Op,
    compile::resolved::source_and_route,
    model::release::Tuning,
    source::{Source, makefiles::is_makefile, patch::Style, tree::Tree},
};

fn vendored(build: Build) -> Build {
    build.offline(true).vendor_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../vendor"))
}

fn patched_source(build: Build) -> Tree {
    let context = vendored(build).context();
    let (source, _, route) = source_and_route(&context).expect("run ci/setup");
    route.patched(&context, &source).unwrap()
}

fn python(script: &Path) -> Command {
    let mut command = Command::new("python3");
    command.arg("-B").arg(script).env("NCCL_USE_CMAKE", "1");
    command
}

/// Prints the text of each unit for one architecture by its file's name, as JSON.
const LIST_UNITS: &str = r#"
import json, sys
from pathlib import Path
from port import device_units, unit_files

code = device_units.DeviceCode(json.loads(sys.argv[1]), list(map(Path, sys.argv[3:])))
archs = [int(sys.argv[2])]
device = code.collective_units(archs) + code.symmetric_units(archs, False) + code.symmetric_units([100], True)
files = [(unit, ".cu") for unit in device] + [(unit, ".cc") for unit in code.host_tables()]
files.append((code.launch_stubs(), ".stubs"))
print(json.dumps({unit_files.write_unit(u.stem, end, u.text).name: u.text for u, end in files}))
"#;

fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

struct Generated {
    folder: tempfile::TempDir,
    sources: Vec<PathBuf>,
}

impl Generated {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        patched_source(Build::new()).write_to(folder.path()).unwrap();
        let mut sources = Vec::new();
        for below in ["", "symmetric"] {
            let out = folder.path().join("gensrc").join(below);
            let listed =
                stdout(python(&folder.path().join("src/device").join(below).join("generate.py")).arg(&out));
            sources.extend(listed.trim().split_terminator(';').map(|name| out.join(name)));
        }
        Self { folder, sources }
    }

    fn list_units(&self, kernels: &Kernels, arch: u32) -> Command {
        let mut command = Command::new("python3");
        command.args([
            "-B",
            "-c",
            LIST_UNITS,
            &device_selection(kernels, &[100]).to_string(),
            &arch.to_string(),
        ]);
        command.env("PYTHONPATH", concat!(env!("CARGO_MANIFEST_DIR"), "/assets/python"));
        command.args(&self.sources).current_dir(self.folder.path());
        command
    }

    /// The text of each unit, by its file's name.
    fn units(&self, kernels: &Kernels) -> BTreeMap<String, String> {
        self.units_for(kernels, 90)
    }

    fn units_for(&self, kernels: &Kernels, arch: u32) -> BTreeMap<String, String> {
        serde_json::from_str(&stdout(&mut self.list_units(kernels, arch))).unwrap()
    }
}

/// The entries of a generated C array, without comments and preprocessor alternatives.
fn array<'a>(units: &'a BTreeMap<String, String>, name: &str) -> Vec<&'a str> {
    let body = units.values().find_map(|text| text.split_once(&format!("{name}[] = {{\n"))).unwrap().1;
    let lines: Vec<_> = body.split_once("};").unwrap().0.lines().collect();
    let is_entry = |&index: &usize| lines[index].contains(',') && (index == 0 || lines[index - 1] != "#else");
    let value = |index: usize| lines[index].rsplit("*/").next().unwrap().split(',').next().unwrap().trim();
    (0..lines.len()).filter(is_entry).map(value).collect()
}

fn defined<'a>(units: &'a BTreeMap<String, String>, start: &str) -> BTreeSet<&'a str> {
    let device_code = units.iter().filter(|(name, _)| name.ends_with(".cu"));
    let after = device_code.flat_map(|(_, text)| text.split(start).skip(1));
    after.map(|rest| rest.split([',', '(']).next().unwrap()).collect()
}

/// The rows of a call's ring functions, worked out as `ncclDevFuncId` and `hostToDevRedOp` do.
fn ring_rows(collective: Collective, op: Op, data_type: DataType) -> Vec<usize> {
    let device_op = match op {
        Op::Sum => 0,
        Op::Prod => 1,
        Op::Max | Op::Min => 2,
        Op::Avg if data_type <= DataType::U64 => 4,
        Op::Avg | Op::PreMulSum => 3,
    };
    let index = device_op * 12 + data_type as usize;
    match collective {
        Collective::AllGather => 1..4,
        // Grouped broadcasts too.
        Collective::Broadcast => 13..19,
        // Tree too.
        Collective::AllReduce => 19 + index * 18..25 + index * 18,
        Collective::Reduce => 1099 + index * 3..1102 + index * 3,
        Collective::ReduceScatter => 1279 + index * 12..1282 + index * 12,
        _ => 0..1,
    }
    .collect()
}

#[test]
fn every_selected_call_has_a_function_and_the_guard_marks_the_rest() {
    let generated = Generated::new();
    let mut rng = fastrand::Rng::with_seed(29);
    let presets = [Kernels::all(), Kernels::default(), Kernels::pytorch(), Kernels::llm(), Kernels::smoke()];
    for kernels in presets.into_iter().chain((0..40).map(|_| Kernels::random(&mut rng))) {
        let units = generated.units(&kernels);
        let functions = defined(&units, "DEFINE_ncclDevFunc(");
        assert_eq!(functions.len(), kernels.function_count(), "{kernels}");

        let (slots, marks) = (array(&units, "ncclDevFuncTable"), array(&units, "ncclSrcFunctionMinArch"));
        assert_eq!((slots.len(), marks.len()), (Kernels::all().function_count(), slots.len()));
        let is_real = |id: usize| functions.contains(slots[id].trim_start_matches("ncclDevFunc_"));
        for (id, mark) in marks.iter().enumerate() {
            assert_eq!(is_real(id), *mark != "ncclSrcLeftOut", "{kernels}: {id}");
            assert!(is_real(id) || slots[id] == "ncclDevFunc_LeftOut", "{kernels}: {id}");
        }

        let ids = array(&units, "ncclDevFuncRowToId");
        for (&collective, &op) in Collective::ALL.iter().flat_map(|c| Op::ALL.iter().map(move |op| (c, op))) {
            for &data_type in DataType::ALL {
                let served = kernels.serves(collective, op, data_type);
                assert!(served || !kernels.names(collective, op, data_type));
                for row in ring_rows(collective, op, data_type) {
                    assert_eq!(
                        is_real(ids[row].parse().unwrap()),
                        served,
                        "{kernels}: {collective} {op} {data_type}"
                    );
                }
            }
        }

        let launchers = defined(&units, "DEFINE_ncclDevKernel(");
        let stubs = units.iter().find(|(name, _)| name.ends_with(".stubs")).unwrap().1;
        let stubs = stubs
            .lines()
            .filter_map(|line| line.trim().strip_prefix("DEFINE_ncclDevKernel(")?.split(',').next());
        assert_eq!(stubs.collect::<BTreeSet<_>>(), launchers, "{kernels}");
        for entry in array(&units, "ncclDevKernelForFunc") {
            let name = entry.trim_start_matches("(void*)ncclDevKernel_");
            assert!(name == "Generic" || launchers.contains(name), "{kernels}: {name}");
        }
        let symmetric = defined(&units, "void ncclSymkDevKernel_");
        for (entry, mark) in
            array(&units, "ncclSymkKernelList").iter().zip(array(&units, "ncclSrcSymmetricMinArch"))
        {
            let is_real = symmetric.contains(entry.trim_start_matches("(void*)ncclSymkDevKernel_"));
            assert_eq!(
                (is_real, is_real),
                (*entry != "nullptr", mark != "ncclSrcLeftOut"),
                "{kernels}: {entry}"
            );
        }
        let wanted =
            kernels.has(Family::Symmetric) && kernels.names(Collective::AllReduce, Op::Sum, DataType::F16);
        assert_eq!(symmetric.contains("AllReduce_AGxLL_R_sum_f16"), wanted, "{kernels}");
    }
}

#[test]
fn adding_a_term_changes_no_other_kernel_unit() {
    let generated = Generated::new();
    let before = generated.units(&Kernels::llm());
    let after = generated.units(&"llm all_reduce:max:i64".parse().unwrap());
    let gone = before.keys().filter(|name| !after.contains_key(*name));
    assert!(gone.clone().all(|name| name.contains("_table_")), "{:?}", gone.collect::<Vec<_>>());
}

#[test]
fn peer_loops_are_rolled_in_nvls_functions_and_no_others() {
    let mut seen = BTreeSet::new();
    for (name, text) in Generated::new().units(&Kernels::all()) {
        let rolled = text.split("#include").next().unwrap().contains("#define NCCL_SRC_ROLL_PEER_LOOPS");
        for function in text.lines().filter(|line| line.starts_with("DEFINE_ncclDevFunc(")) {
            assert_eq!(rolled, function.contains("NCCL_ALGO_NVLS"), "{name}: {function}");
            seen.insert(rolled);
        }
    }
    assert_eq!(seen.len(), 2);
}

#[test]
fn no_hunk_of_ours_is_passed_over_as_if_the_release_had_it() {
    let context = vendored(Build::new()).context();
    let (source, _, route) = source_and_route(&context).unwrap();
    let mut expected = source.tree(&context).unwrap().clone();
    route.patches.iter().for_each(|patch| drop(patch.apply(&mut expected, Style::EXACT).unwrap()));
    let patched = route.patched(&context, &source).unwrap();
    for name in expected.0.keys() {
        let texts = [patched.text(name), expected.text(name)];
        let [ours, exact] =
            texts.each_ref().map(|text| text.lines().filter(|line| !line.starts_with("#line ")));
        assert!(ours.eq(exact), "{name}");
    }
}

#[test]
fn a_users_change_to_the_peer_loops_wins_over_our_optional_patch() {
    let files_rolled = |tree: &Tree| {
        tree.0.values().filter(|bytes| String::from_utf8_lossy(bytes).contains("SRC_UNROLL_PEERS")).count()
    };
    assert_eq!(files_rolled(&patched_source(Build::new())), 2);

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("my-optional-change.patch");
    let header = "--- a/src/device/prims_simple.h\n+++ b/src/device/prims_simple.h\n@@ -446,2 +446,2 @@\n";
    let hunk = "-          #pragma unroll\n+          #pragma unroll 8\n           // Loop over peers\n";
    fs::write(&path, [header, hunk].concat()).unwrap();
    let tree = patched_source(Build::new().patch(path));
    assert!(String::from_utf8_lossy(&tree.0["src/device/prims_simple.h"]).contains("#pragma unroll 8"));
    assert_eq!(files_rolled(&tree), 0);
}

#[test]
fn nvls_functions_get_a_unit_each_where_their_loops_are_unrolled_and_none_before_sm_90() {
    let generated = Generated::new();
    let nvls_units = |arch| {
        let units = generated.units_for(&"all_reduce:max:i32,i64".parse().unwrap(), arch);
        units.keys().filter(|name| name.contains("_nvls")).count()
    };
    assert_eq!([80, 90, 100].map(nvls_units), [0, 1, 4]);
}

#[test]
fn a_generator_that_failed_is_noticed() {
    let mut generated = Generated::new();
    generated.sources.retain(|source| !source.ends_with("host_table.cc"));
    let output = generated.list_units(&Kernels::all(), 90).output().unwrap();
    assert!(
        !output.status.success() && String::from_utf8_lossy(&output.stderr).contains("a generate.py failed")
    );
}

#[test]
fn multicast_kernels_never_count_as_present_in_older_code() {
    let units = Generated::new().units(&Kernels::all());
    let table = units.values().find_map(|text| text.split_once("ncclSrcSymmetricMinArch[]")).unwrap().1;
    let multicast: Vec<_> = table.lines().filter(|row| row.contains("MC")).collect();
    assert!(multicast.iter().any(|row| row.contains("AllGather_STMC")));
    for row in multicast {
        assert!(row.trim().split(',').next().unwrap().parse::<u32>().unwrap() >= 90, "{row}");
    }
}

#[test]
fn the_list_of_files_is_that_of_the_release() {
    let context = vendored(Build::new()).context();
    let source = Source::identify(&context).unwrap();
    let (tree, tuning) = (source.tree(&context).unwrap(), Tuning::of(&source.version).unwrap());
    let known = tuning.known_files();
    for (name, digest) in &known {
        assert_eq!(*digest, Tuning::digest(&tree.0[*name]), "{name}");
    }
    let is_compiled = |name: &str| name.starts_with("src/") && name.ends_with(".cc");
    for name in tree.0.keys().filter(|name| is_makefile(name) || is_compiled(name)) {
        assert!(known.contains_key(name.as_str()), "{name}");
    }
    assert!(
        tuning
            .host_groups()
            .into_iter()
            .flat_map(|group| group.sources)
            .all(|name| known.contains_key(&*format!("src/{name}")))
    );
}
