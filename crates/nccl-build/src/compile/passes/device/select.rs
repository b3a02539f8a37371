//! Leaves out the device code that the selection does not need, and tells the guard what is left.

use std::collections::{BTreeMap, BTreeSet};

use super::generated::{self, Definition, FUNCTION, Form, Generated, KERNEL, symmetric_name};
use crate::compile::{graph::Graph, prepare::guard};
use crate::model::{Archs, Collective, DataType, Family, Kernels, Op, Pass, archs::is_fp8_multimem};
use crate::{files, source::tokens};

const LEFT_OUT: &str = "ncclSrcLeftOut";

pub(super) struct Wanted<'a> {
    /// With every family that cannot be left out.
    pub kernels: &'a Kernels,
    pub archs: &'a Archs,
    pub cuda: (u32, u32),
    /// Whether NCCL asks the guard before it takes an algorithm, and before it takes a symmetric kernel.
    pub steers: bool,
    pub steers_symmetric: bool,
}

pub(crate) struct Selected {
    pub function_counts: (usize, usize),
    /// Calls that only this source has. No selection can name them, so they are kept.
    pub unknown_calls: BTreeSet<String>,
}

fn family_of(algorithm: &str) -> Option<Family> {
    let families = [("NVLS", Family::Nvls), ("COLLNET", Family::CollNet)];
    families.iter().find(|(start, _)| algorithm.starts_with(start)).map(|found| found.1)
}

/// The ids of the functions that the selection needs, from rows such as `7, // AllReduce Sum f32 RING LL`.
fn wanted_ids(
    host_table: &str,
    wanted: &Wanted<'_>,
    unknown: &mut BTreeSet<String>,
) -> Result<BTreeSet<usize>, String> {
    // The guard lets a call through that shares its ring functions with a selected one. Only if it steers can
    // that call's other functions be missing.
    let kernels = if wanted.steers { wanted.kernels.clone() } else { wanted.kernels.with_all_it_serves() };
    let (selected, known) = (kernels.generator_calls(), Kernels::default().generator_calls());
    let rows = host_table.split_once("ncclDevFuncRowToId[").and_then(|(_, rest)| rest.split_once("};"));
    let mut ids = BTreeSet::new();
    for row in rows.unwrap_or_default().0.lines().filter_map(|line| Some(line.split_once("*/")?.1.trim())) {
        let (id, description) = row.split_once(',').unwrap_or_default();
        let words: Vec<_> = description.trim_start_matches([' ', '/']).split_whitespace().collect();
        let (call, algorithm) = match (id.parse::<usize>(), &words[..]) {
            (Err(_), _) if id == "-1" => continue,
            (Ok(_), [call @ .., algorithm, _]) if !call.is_empty() => (call.join("_"), *algorithm),
            (Ok(_), [call]) => (call.to_string(), ""),
            _ => return Err(format!("ncclDevFuncRowToId does not say which call the row `{row}` serves")),
        };
        let is_wanted = selected.contains(&call) || !known.contains(&call);
        if is_wanted && family_of(algorithm).is_none_or(|family| kernels.has(family)) {
            ids.extend(id.parse::<usize>());
        }
        unknown.extend((!known.contains(&call)).then_some(call));
    }
    if ids.is_empty() { Err("ncclDevFuncRowToId has no row for the selection".into()) } else { Ok(ids) }
}

/// By a name such as `AllReduce_AGxLL_R_sum_f32`, which a variant's word may follow. One for a call that no selection can name is kept.
fn wants_symmetric(kernel: &Definition, wanted: &Wanted<'_>) -> bool {
    let words: Vec<_> = kernel.name.split('_').collect();
    let is_served = || {
        let collective: Collective = words[0].parse().ok()?;
        let reduction = |pair: &[&str]| Some((pair[0].parse().ok()?, pair[1].parse().ok()?));
        let (op, data_type) = if collective.reduces() {
            words.windows(2).find_map(reduction)?
        } else {
            (Op::Sum, DataType::U8)
        };
        Some(wanted.kernels.serves(collective, op, data_type))
    };
    let has_body = match is_fp8_multimem(&kernel.name) {
        true => !wanted.archs.fp8_multimem(wanted.cuda).1.is_empty(),
        false => wanted.archs.0.iter().any(|image| image.arch.number >= kernel.min_arch),
    };
    wanted.kernels.has(Family::Symmetric) && has_body && is_served().unwrap_or(true)
}

/// The generated symbols that the source's own files name.
fn named_by_hand(graph: &Graph) -> BTreeSet<String> {
    let is_code = |name: &str| name.starts_with("source/") && !name.ends_with(".py");
    let has_any = |bytes: &[u8]| files::contains(bytes, "DevKernel_") || files::contains(bytes, FUNCTION);
    let texts = graph.files.0.iter().filter(|(name, bytes)| is_code(name) && has_any(bytes));
    let words = texts.flat_map(|(_, bytes)| tokens::of(bytes)).map(|token| token.text);
    words.filter(|word| has_any(word.as_bytes())).map(str::to_owned).collect()
}

/// Puts what `replacement` gives in place of each use of a symbol. Declarations stay.
fn with_uses_replaced(text: &str, replacement: impl Fn(&str) -> Option<&'static str>) -> String {
    let (mut new, mut copied) = (String::new(), 0);
    for pair in tokens::of(text.as_bytes()).windows(2).filter(|pair| !["void", "*"].contains(&pair[0].text)) {
        if let Some(other) = replacement(pair[1].text) {
            new += &text[copied..if pair[0].text == "&" { pair[0].start } else { pair[1].start }];
            new += other;
            copied = pair[1].end;
        }
    }
    new + &text[copied..]
}

fn min_arch_array<'a>(slots: impl Iterator<Item = &'a str>, kept: &BTreeMap<&str, &Definition>) -> String {
    let row = |symbol: &str| match kept.get(symbol) {
        Some(kernel) if kernel.form == Form::Symmetric && is_fp8_multimem(symbol) => {
            "ncclSrcFp8Multimem".into()
        }
        Some(definition) => definition.min_arch.to_string(),
        None => LEFT_OUT.into(),
    };
    let rows: String = slots.map(|symbol| format!("  {}, // {symbol}\n", row(symbol))).collect();
    format!("  static int const minArchs[] = {{\n{rows}  }};\n")
}

/// The table, and after it the function that answers the guard.
fn symmetric_table(text: &str, kept: &BTreeMap<&str, &Definition>) -> Result<String, String> {
    let prefix = if text.contains("ncclSymkKernelList[") { "ncclSymk" } else { "ncclSym" };
    let (_, rest) = text.split_once(&format!("{prefix}KernelList[")).unwrap_or_default();
    let (list, _) = rest.split_once('}').unwrap_or_default();
    let call = |name: &str| format!("{prefix}{name}({prefix}KernelId(id), devOp, ncclDataType_t(type))");
    let lookup =
        match ["GetKernelIndex", "GetKernelPtr"].map(|name| text.contains(&format!("{prefix}{name}("))) {
            _ if list.contains('#') => return Err(format!("{prefix}KernelList has slots that come and go")),
            [true, _] => format!("  int index = {};\n", call("GetKernelIndex")),
            [_, true] => format!(
                "  void* kernel = {};\n  int index = kernel ? {prefix}KernelCount - 1 : -1;\n  \
             while (index >= 0 && {prefix}KernelList[index] != kernel) index--;\n",
                call("GetKernelPtr")
            ),
            _ => return Err("the symmetric kernels' table has no function that looks one up".into()),
        };
    let words = tokens::of(list.as_bytes()).into_iter().map(|token| token.text);
    let slots = words.filter(|word| symmetric_name(word).is_some());
    Ok(format!(
        "{}\n{}int ncclSrcSymmetricMinArch(int id, int devOp, int type) {{\n{}{lookup}  return index < 0 ? {LEFT_OUT} : minArchs[index];\n}}\n",
        with_uses_replaced(text, |word| (symmetric_name(word).is_some() && !kept.contains_key(word))
            .then_some("nullptr")),
        guard::declarations(),
        min_arch_array(slots, kept),
    ))
}

fn rewrite_tables(graph: &mut Graph, generated: &Generated, wanted: &Wanted<'_>) -> Result<(), String> {
    let kept: BTreeMap<_, _> =
        generated.definitions().map(|definition| (&*definition.symbol, definition)).collect();
    let is_gone = |word: &str, prefix: &str| word.starts_with(prefix) && !kept.contains_key(word);
    let slots = generated.function_slots(graph);

    // The guard makes ncclDevFunc_Nop trap, should anything get past it.
    let path = generated.device_table.source().unwrap_or_default();
    let table = with_uses_replaced(&graph.files.text(path), |word| {
        is_gone(word, FUNCTION).then_some("ncclDevFunc_Nop")
    });
    graph.files.set(path, &table);

    let symmetric = generated.symmetric_table.as_ref().filter(|_| wanted.steers_symmetric);
    if let Some(path) = symmetric {
        // One that the source names by hand is compiled all the same, and must not be chosen.
        let usable = if wanted.kernels.has(Family::Symmetric) { &kept } else { &BTreeMap::new() };
        let table = symmetric_table(&graph.files.text(path), usable)?;
        graph.files.set(path, &table);
    }

    // The generic kernel can run any function, so it stands in for a missing one.
    let table = with_uses_replaced(&graph.files.text(&generated.host_table), |word| {
        is_gone(word, KERNEL).then_some("ncclDevKernel_Generic")
    });
    let (includes, rest) = generated::split_after_includes(&table);
    let function_lookup = min_arch_array(slots.iter().map(String::as_str), &kept) + "  return minArchs[id];";
    let inventory = guard::Inventory {
        function_lookup: &function_lookup,
        symmetric_lookup: symmetric.is_none().then_some(guard::ANY_SYMMETRIC_KERNEL),
        fp8_multimem_gpus: &wanted.archs.fp8_multimem(wanted.cuda).1,
        kernels: wanted.kernels,
        archs: wanted.archs,
    };
    let generic = format!("__global__ void ncclDevKernel_Generic{};\n", generated.kernel_parameters(graph)?);
    graph
        .files
        .set(&generated.host_table, &format!("{includes}{generic}{rest}\n{}", inventory.definitions()));
    // With these next to the table, another selection changes no object of the host's own code.
    guard::set_inventory(&mut graph.files, "");
    Ok(())
}

pub(super) fn apply(
    graph: &mut Graph,
    generated: &mut Generated,
    wanted: &Wanted<'_>,
) -> Result<Selected, String> {
    let (slots, mut unknown_calls) = (generated.function_slots(graph), BTreeSet::new());
    let ids = wanted_ids(&graph.files.text(&generated.host_table), wanted, &mut unknown_calls)?;
    let symbol_of =
        |id: &usize| slots.get(*id).map(String::as_str).ok_or(format!("ncclDevFuncTable has no slot {id}"));
    let (functions, by_hand) =
        (ids.iter().map(symbol_of).collect::<Result<BTreeSet<_>, _>>()?, named_by_hand(graph));
    let defined: BTreeSet<_> = generated.definitions().map(|definition| &*definition.symbol).collect();
    if let Some(symbol) = slots.iter().find(|symbol| !defined.contains(symbol.as_str())) {
        return Err(format!("no generated source defines {symbol}"));
    }
    let steers_symmetric = wanted.steers_symmetric && generated.symmetric_table.is_some();
    let is_wanted = |definition: &Definition| match definition.form {
        _ if by_hand.contains(&definition.symbol) => true,
        Form::Function => functions.contains(&*definition.symbol),
        Form::Kernel => definition.function_id.is_some_and(|id| ids.contains(&id)),
        Form::Symmetric => !steers_symmetric || wants_symmetric(definition, wanted),
    };

    let fp8_gencode = wanted.archs.fp8_multimem(wanted.cuda).0.gencode();
    for mut file in std::mem::take(&mut generated.files) {
        file.definitions.retain(is_wanted);
        if file.definitions.is_empty() {
            graph.replace(&[file.step.output].into(), &[]);
            continue;
        }
        let is_multimem =
            |kernel: &Definition| kernel.form == Form::Symmetric && is_fp8_multimem(&kernel.name);
        if steers_symmetric && !fp8_gencode.is_empty() && file.definitions.iter().any(is_multimem) {
            if !file.definitions.iter().all(is_multimem) {
                return Err("the FP8 multimem kernels share a source with others".into());
            }
            file.step.set_gencode(&fp8_gencode);
        }
        let definitions: String = file.definitions.iter().map(|definition| &*definition.text).collect();
        graph.files.set(file.step.source().unwrap_or_default(), &(file.preamble.clone() + &definitions));
        let own = graph.steps.iter_mut().filter(|step| step.output == file.step.output);
        own.for_each(|step| step.clone_from(&file.step));
        generated.files.push(file);
    }
    rewrite_tables(graph, generated, wanted)?;

    let tables =
        [generated.device_table.source(), Some(&generated.host_table), generated.symmetric_table.as_deref()];
    for step in
        graph.steps.iter_mut().filter(|step| step.source().is_some() && tables.contains(&step.source()))
    {
        (step.made_by, step.stands_for) = (Some(Pass::Select), vec![step.output.clone()]);
    }
    generated.device_table.stands_for = vec![generated.device_table.output.clone()];
    Ok(Selected { function_counts: (functions.len(), slots.len()), unknown_calls })
}
