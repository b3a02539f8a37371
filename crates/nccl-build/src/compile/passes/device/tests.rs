//! The passes over device code, on what the generators of the vendored release write.

use std::{collections::BTreeSet, fs, process::Command, sync::LazyLock};

use super::*;
use crate::{
    Build, Collective, DataType, Op,
    compile::{
        describe::call::tests::step,
        graph::{Kind, Word},
    },
    files,
    model::archs::{ArchList, Dialect},
    source::{Source, tree::Tree},
};

pub(crate) fn vendored_source() -> Tree {
    let context =
        Build::new().offline(true).vendor_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../vendor")).context();
    Source::identify(&context).and_then(|source| source.tree(&context).cloned()).expect("run ci/setup")
}

/// The names and texts of the generated sources.
static GENERATED: LazyLock<Vec<(String, String)>> = LazyLock::new(|| {
    let (folder, source) = (tempfile::tempdir().unwrap(), vendored_source());
    for (script, below) in [("src/device/generate.py", ""), ("src/device/symmetric/generate.py", "symmetric")]
    {
        let mut python = Command::new("python3");
        let run = python.args(["-c", &source.text(script)]).arg(folder.path().join(below)).status();
        assert!(run.unwrap().success());
    }
    let names = files::list(folder.path()).unwrap().into_iter().filter(|name| !name.ends_with("rules.mk"));
    names
        .map(|name| (name.display().to_string(), fs::read_to_string(folder.path().join(name)).unwrap()))
        .collect()
});

fn archs(text: &str) -> Archs {
    Archs(ArchList::parse(text, Dialect::Ours).unwrap().images)
}

/// As the Makefile has it, without the sources that are written by hand.
fn described(archs: &Archs) -> Graph {
    let nvcc: String = archs.gencode().iter().map(|value| format!(" -gencode={value}")).collect();
    let (mut graph, mut objects) = (Graph::default(), String::new());
    for (name, text) in GENERATED.iter().filter(|(name, _)| name.ends_with(".cu") || name.ends_with(".cc")) {
        graph.files.set(&format!("build/gensrc/{name}"), text);
        let start = match (name.ends_with(".cc"), name.starts_with("symmetric")) {
            (true, _) => "c++ -c".into(),
            (_, is_whole) => format!("nvcc{nvcc} {}", if is_whole { "-dw" } else { "-dc" }),
        };
        graph.steps.push(step(&format!("{start} /w/build/gensrc/{name} -o /w/build/{name}.o")));
        objects += &format!(" /w/build/{name}.o");
    }
    graph.steps.push(step(&format!("nvcc{nvcc} -dlink{objects} -o /w/build/dlink.o")));
    graph.steps.push(step(&format!("c++ -shared{objects} /w/build/dlink.o -o /w/build/lib/libnccl.so")));
    graph
}

fn improved_with(kernels: &Kernels, arch: &str, barred: &[Pass], change: impl Fn(&mut Graph)) -> Improved {
    let (archs, barred) = (archs(arch), barred.iter().map(|pass| (*pass, "barred".to_owned())).collect());
    let mut graph = described(&archs);
    change(&mut graph);
    let improved =
        improve(&graph, &Options { kernels, archs: &archs, cuda: (13, 0), barred: &barred }, |_, _| {
            Vec::new()
        });
    let Graph { steps, files } = &improved.graph;
    for input in steps.iter().flat_map(|step| step.inputs()) {
        let makers = steps.iter().filter(|step| step.output == input).count();
        assert!(files.0.contains_key(input) || makers == 1, "{input}");
    }
    assert!(
        steps.iter().all(|step| step.kind == Kind::Link || !improved.graph.readers(&step.output).is_empty())
    );
    improved
}

fn improved(kernels: &str, arch: &str) -> Improved {
    improved_with(&kernels.parse().unwrap(), arch, &[], |_| {})
}

impl Improved {
    /// The text of each source that is compiled, by its step's output.
    fn units(&self) -> BTreeMap<&str, String> {
        let Graph { steps, files } = &self.graph;
        steps.iter().filter_map(|step| Some((&*step.output, files.text(step.source()?).into()))).collect()
    }

    fn declined(&self, pass: Pass) -> Option<&str> {
        Some(&self.report.passes[pass as usize])
            .filter(|record| !record.applied)
            .map(|record| &*record.reason)
    }

    /// The first entry of each row of an array in the unit that holds `mark`, without the rows after an `#else`.
    fn array(&self, mark: &str, name: &str) -> Vec<String> {
        let text = self.units().into_values().find(|text| text.contains(mark)).unwrap();
        let rows = text.split_once(&format!("{name}[] = {{\n")).unwrap().1.split("};").next().unwrap();
        let rows: Vec<_> = ["", rows].iter().flat_map(|rows| rows.split('\n')).collect();
        let kept =
            rows.windows(2).filter(|pair| pair[0] != "#else" && pair[1].contains(',')).map(|pair| pair[1]);
        kept.map(|row| row.rsplit("*/").next().unwrap().split(',').next().unwrap().trim().to_owned())
            .collect()
    }

    /// The names that follow `start` in the units that are not stubs or tables.
    fn defined(&self, start: &str) -> BTreeSet<String> {
        let units =
            self.units().into_iter().filter(|(name, _)| !name.contains("stubs") && !name.ends_with(".cc.o"));
        let names = |text: String| -> Vec<_> {
            text.split(start).skip(1).map(|rest| rest.split([',', '(']).next().unwrap().to_owned()).collect()
        };
        units.flat_map(|(_, text)| names(text)).collect()
    }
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
    let mut rng = fastrand::Rng::with_seed(29);
    let presets = [Kernels::all(), Kernels::default(), Kernels::pytorch(), Kernels::llm(), Kernels::smoke()];
    for kernels in presets.into_iter().chain((0..20).map(|_| Kernels::random(&mut rng))) {
        let built = improved_with(&kernels, "90", &[], |_| {});
        let functions = built.defined("DEFINE_ncclDevFunc(");
        assert_eq!(functions.len(), kernels.function_count(), "{kernels}");

        let slots = built.array("ncclDevFuncPtr_t", "ncclDevFuncTable");
        let marks = built.array("ncclDevFuncRowToId", "minArchs");
        assert_eq!((slots.len(), marks.len()), (Kernels::all().function_count(), slots.len()));
        let is_real = |id: usize| functions.contains(slots[id].trim_start_matches("ncclDevFunc_"));
        for (id, mark) in marks.iter().enumerate() {
            assert_eq!(is_real(id), mark != "ncclSrcLeftOut", "{kernels}: {id}");
            assert!(is_real(id) || slots[id] == "ncclDevFunc_Nop", "{kernels}: {id}");
        }

        let ids = built.array("ncclDevFuncRowToId", "ncclDevFuncRowToId");
        for (&collective, &op) in Collective::ALL.iter().flat_map(|c| Op::ALL.iter().map(move |op| (c, op))) {
            for &data_type in DataType::ALL {
                let served = kernels.serves(collective, op, data_type);
                assert!(served || !kernels.names(collective, op, data_type));
                for row in ring_rows(collective, op, data_type) {
                    let id = ids[row].parse().unwrap();
                    assert_eq!(is_real(id), served, "{kernels}: {collective} {op} {data_type}");
                }
            }
        }

        let real_kernels = built.defined("DEFINE_ncclDevKernel(");
        let stubs = built.units().remove("build/units/stubs.cu.o").unwrap();
        let stubs = stubs
            .lines()
            .filter_map(|line| line.trim().strip_prefix("DEFINE_ncclDevKernel(")?.split(',').next());
        assert_eq!(stubs.map(str::to_owned).collect::<BTreeSet<_>>(), real_kernels, "{kernels}");
        for entry in built.array("ncclDevFuncRowToId", "ncclDevKernelForFunc") {
            let name = entry.trim_start_matches("(void*)ncclDevKernel_");
            assert!(name == "Generic" || real_kernels.contains(name), "{kernels}: {name}");
        }
        let symmetric = built.defined("void ncclSymkDevKernel_");
        let [entries, marks] =
            ["ncclSymkKernelList", "minArchs"].map(|name| built.array("ncclSymkKernelList", name));
        assert_eq!((entries.len(), marks.len()), (50, 50));
        for (entry, mark) in entries.iter().zip(marks) {
            let is_real = symmetric.contains(entry.trim_start_matches("(void*)ncclSymkDevKernel_"));
            assert_eq!(is_real, entry != "(void*)nullptr", "{kernels}: {entry}");
            assert_eq!(is_real, mark != "ncclSrcLeftOut", "{kernels}: {entry}");
            assert!(!entry.contains("MC") || mark == "90", "{entry} {mark}");
        }
        let wanted =
            kernels.has(Family::Symmetric) && kernels.names(Collective::AllReduce, Op::Sum, DataType::F16);
        assert_eq!(symmetric.contains("AllReduce_AGxLL_R_sum_f16"), wanted, "{kernels}");
    }
}

#[test]
fn a_selected_call_keeps_its_own_kernel_and_the_symmetric_ones_that_its_gpu_can_run() {
    let built = improved("smoke", "90");
    let own = ["AllReduce_Sum_f32_RING_LL", "AllReduce_Sum_f32_TREE_LL"];
    assert_eq!(built.defined("DEFINE_ncclDevKernel("), own.map(str::to_owned).into());
    let has = |selection, arch, name: &str| {
        improved(selection, arch).defined("void ncclSymkDevKernel_").contains(name)
    };
    assert!(!has("smoke", "90", "AllGather_LL"));
    assert!(has("all_gather", "80", "AllGather_LL") && !has("all_gather", "80", "AllGather_LLMC"));
    assert!(has("all_reduce:sum:f16", "90", "AllReduce_RSxLDMC_AGxSTMC_sum_f16"));
    assert!(has("all_reduce:sum:f8e4m3", "90", "AllReduce_RSxLD_AGxST_sum_f8e4m3"));
}

#[test]
fn a_forks_own_device_code_joins_the_image_if_it_is_relocatable_and_stays_apart_if_not() {
    let built = improved_with(&Kernels::smoke(), "90", &[], |graph| {
        for (name, mode) in [("relocatable", "-dc"), ("whole", "-dw")] {
            graph.files.set(&format!("build/gensrc/{name}.cu"), "__global__ void own() {}");
            let readers = graph.steps.iter_mut().filter(|step| step.kind != Kind::Compile);
            readers.for_each(|step| step.words.push(Word::Input(format!("build/{name}.o"))));
            graph.steps.push(step(&format!("nvcc {mode} /w/build/gensrc/{name}.cu -o /w/build/{name}.o")));
        }
    });
    let objects_of = |output: &str| -> Vec<_> {
        let step = built.graph.steps.iter().find(|step| step.output == output).unwrap();
        step.inputs().filter(|input| input.ends_with(".o")).collect()
    };
    assert_eq!(objects_of("build/sm_90/linked.fatbin"), ["build/relocatable.o"]);
    let linked = objects_of("build/lib/libnccl.so");
    assert!(linked.contains(&"build/relocatable.host.o") && linked.contains(&"build/whole.o"), "{linked:?}");
}

#[test]
fn adding_a_term_changes_no_other_kernel_unit() {
    let (before, after) = (improved("llm", "90"), improved("llm all_reduce:max:i64", "90"));
    assert!(before.units().keys().all(|name| after.units().contains_key(name)));
}

#[test]
fn peer_loops_are_rolled_in_nvls_functions_and_no_others() {
    let mut seen = BTreeSet::new();
    for (name, text) in improved("all", "90").units() {
        let rolled = text.starts_with("#define NCCL_SRC_ROLL_PEER_LOOPS");
        for function in text.lines().filter(|line| line.starts_with("DEFINE_ncclDevFunc(")) {
            assert_eq!(rolled, function.contains("NCCL_ALGO_NVLS"), "{name}: {function}");
            seen.insert(rolled);
        }
    }
    assert_eq!(seen.len(), 2);
}

#[test]
fn nvls_functions_get_a_unit_each_where_their_loops_are_unrolled_and_none_before_sm_90() {
    let nvls_units = |arch| {
        improved("all_reduce:max:i32,i64", arch).units().keys().filter(|name| name.contains("_nvls")).count()
    };
    assert_eq!(["80", "90", "100"].map(nvls_units), [0, 1, 4]);
}

#[test]
fn fp8_multimem_kernels_are_built_for_the_family_that_has_them_or_not_at_all() {
    let gencode = |arch| -> Vec<String> {
        let steps = improved("all_reduce:sum:f8e4m3", arch).graph.steps;
        let multimem = steps.iter().filter(|step| step.output.contains("multimem"));
        multimem.flat_map(|step| step.gencode()).map(str::to_owned).collect()
    };
    assert_eq!([gencode("90"), gencode("90,100")], [&[][..], &["arch=compute_100f,code=sm_100f"]]);
    let marks = improved("all_reduce:sum:f8e4m3", "90,100").array("ncclSymkKernelList", "minArchs");
    assert!(marks.contains(&"ncclSrcFp8Multimem".into()), "{marks:?}");
}

#[test]
fn what_cannot_be_steered_around_is_kept_for_each_call_that_the_guard_lets_through() {
    let barred = [Pass::SelectAlgorithms, Pass::SelectSymmetric];
    let built = improved_with(&"all_reduce:max:i32 -nvls -symmetric".parse().unwrap(), "90", &barred, |_| {});
    assert_eq!(barred.map(|pass| built.declined(pass)), [Some("barred"); 2]);
    assert_eq!(built.selected.clone().unwrap(), "all_reduce:max:i32 +collnet".parse().unwrap());
    let functions = built.defined("DEFINE_ncclDevFunc(");
    for end in ["i32_NVLS", "u32_NVLS", "u32_COLLNET_CHAIN"] {
        assert!(functions.contains(&format!("AllReduce_MinMax_{end}_SIMPLE")), "{end}");
    }
    assert_eq!(built.defined("void ncclSymkDevKernel_").len(), 50);
}

fn replacing(name: &'static str, old: &'static str, new: &'static str) -> impl Fn(&mut Graph) {
    move |graph| {
        let path = format!("build/gensrc/{name}");
        assert!(graph.files.text(&path).contains(old));
        graph.files.set(&path, &graph.files.text(&path).replace(old, new));
    }
}

#[test]
fn a_kernel_with_the_instructions_of_sm_100_is_never_offered_in_older_code() {
    let marks = |arch| {
        let built = improved_with(&"all_gather".parse().unwrap(), arch, &[], |graph| {
            replacing("symmetric/all_gather.cu", "AllGather_ST(", "AllGather_TmaST(")(graph);
            replacing("symmetric/sym_kernels_host.cc", "AllGather_ST,", "AllGather_TmaST,")(graph);
        });
        built.array("ncclSymkKernelList", "minArchs").swap_remove(2)
    };
    assert_eq!(["9.0+PTX", "9.0+PTX 100"].map(marks), ["ncclSrcLeftOut", "100"]);
}

#[test]
fn a_variant_of_a_symmetric_kernel_follows_the_selection_and_a_wait_raises_no_kernels_architecture() {
    let built = improved_with(&"all_reduce:sum:f32".parse().unwrap(), "80", &[], |graph| {
        let wait = "args4K) {\n#if __CUDA_ARCH__ >= 900\ncudaGridDependencySynchronize();\n#endif\n";
        replacing("symmetric/all_reduce_sum_f32.cu", "args4K) {\n", wait)(graph);
        replacing("symmetric/all_reduce_sum_f16.cu", "_f16(", "_f16_timed(")(graph);
    });
    let expected = ["AllReduce_AGxLL_R_sum_f32", "AllReduce_RSxLD_AGxST_sum_f32"];
    assert_eq!(built.defined("void ncclSymkDevKernel_"), expected.map(str::to_owned).into());
}

#[test]
fn a_table_of_symmetric_kernels_that_gives_pointers_is_searched_for_the_slot() {
    let change = replacing("symmetric/sym_kernels_host.cc", "GetKernelIndex", "GetKernelPtr");
    let built = improved_with(&Kernels::smoke(), "90", &[], change);
    assert_eq!(built.declined(Pass::SelectSymmetric), None);
    assert!(built.units().values().any(|text| text.contains("ncclSymkKernelList[index] != kernel")));
}

#[test]
fn a_macro_at_the_head_of_one_generated_source_reaches_no_other() {
    let built = improved_with(&"all_reduce:max:i32,i64".parse().unwrap(), "90", &[], |graph| {
        replacing("all_reduce_minmax_u32.cu", "#include \"common.h\"", "#define OWN\n#include \"common.h\"")(
            graph,
        )
    });
    let with_macro: String =
        built.units().into_values().filter(|text| text.contains("#define OWN")).collect();
    assert!(with_macro.contains("_u32_") && !with_macro.contains("_u64_"), "{with_macro}");
}

#[test]
fn a_forks_own_type_and_what_its_code_names_are_kept() {
    let built = improved_with(&Kernels::smoke(), "90", &[], |graph| {
        replacing("host_table.cc", "// Reduce Sum f64", "// Reduce Sum f4")(graph);
        graph.files.set("source/src/own.cc", "void* own = (void*)ncclDevKernel_SendRecv;");
    });
    assert!(matches!(&built.report.warnings[..], [only] if only.ends_with("built: Reduce_Sum_f4")));
    assert!(built.defined("DEFINE_ncclDevFunc(").contains("Reduce_Sum_f64_RING_LL"));
    assert!(built.defined("DEFINE_ncclDevKernel(").contains("SendRecv"));
}

#[test]
fn a_pass_declines_when_what_it_relies_on_does_not_hold_and_then_changes_nothing() {
    type Change = Box<dyn Fn(&mut Graph)>;
    let with_variable =
        |graph: &mut Graph| graph.files.set("build/gensrc/all_reduce.h", "__constant__ int scale;");
    let with_flag = |flag: &'static str| -> Change {
        Box::new(move |graph| {
            let table = graph.steps.iter_mut().find(|step| step.output.contains("device_table"));
            table.unwrap().words.push(Word::Text(flag.into()));
        })
    };
    let unlinked = |graph: &mut Graph| {
        let link = graph.steps.iter_mut().find(|step| step.kind == Kind::DeviceLink).unwrap();
        link.words.retain(|word| *word != Word::Input("build/device_table.cu.o".into()));
    };
    let edit = |name, old, new| -> Change { Box::new(replacing(name, old, new)) };
    let (table, symmetric, source) = ("host_table.cc", "symmetric/sym_kernels_host.cc", "sendrecv.cu");
    use Pass::*;
    let cases: [(&str, Change, Pass, &str); 14] = [
        ("90", edit(table, ", // SendRecv", " + 0, // SendRecv"), Select, "which call"),
        ("90", edit(symmetric, "KernelList[] = {", "KernelList[] = {\n#if 1\n#endif"), Select, "come and go"),
        ("90", with_flag("-G"), Cubins, "pass -G"),
        ("90", with_flag("-dlto"), Cubins, "pass -dlto"),
        ("90", with_flag("-Xcompiler=-flto"), Cubins, "pass -Xcompiler=-flto"),
        ("90", with_flag("-gencode=arch=compute_80,code=sm_80"), Cubins, "same architectures"),
        ("90", Box::new(unlinked), Cubins, "no one device link"),
        ("90", edit(table, ", // SendRecv", ","), Select, "which call"),
        ("90", edit(source, "Func(SendRecv", "Func(Other"), Select, "defines ncclDevFunc_SendRecv"),
        ("90", edit(symmetric, "GetKernelIndex", "Find"), Select, "looks one up"),
        ("90", edit(table, "RowToId", "Rows"), Regroup, "ncclDevFuncRowToId"),
        ("90", edit(source, "DEFINE_ncclDevF", "int x;\nDEFINE_ncclDevF"), Regroup, "sendrecv.cu holds more"),
        ("90", Box::new(with_variable), Regroup, "all_reduce.h defines a device variable"),
        ("9.0+PTX", Box::new(|_| {}), Cubins, "PTX"),
    ];
    for (arch, change, pass, why) in cases {
        let built = improved_with(&Kernels::smoke(), arch, &[], change);
        assert!(built.declined(pass).unwrap().contains(why), "{:?}", built.report.passes);
        assert!(built.graph.steps.iter().all(|step| step.made_by != Some(pass)));
        let expected = if pass == Pass::Cubins || why.contains("variable") { 6 } else { 673 };
        assert_eq!(built.defined("DEFINE_ncclDevFunc(").len(), expected, "{why}");
    }
}
