//! Leaves out the device code that the selection does not need, and tells the guard what is left.

use super::generated;
use super::generated::{Definition, FUNCTION, Form, Generated, KERNEL, symmetric_name};
use crate::model::{Archs, Collective, DataType, Family, Kernels, Op, Pass, Report};
use crate::prelude::*;
use crate::source::{Token, tokens};
use crate::{compile::graph::Graph, compile::prepare::guard, files, model::archs::is_fp8_multimem};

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

fn family_of(algorithm: &str) -> Option<Family> {
    let families = [("NVLS", Family::Nvls), ("COLLNET", Family::CollNet)];
    families.iter().find(|(start, _)| algorithm.starts_with(start)).map(|found| found.1)
}

/// The ids of the functions that the selection needs, from rows such as `7, // AllReduce Sum f32 RING LL`. Calls
/// that only this source has go into `unknown`. No selection can name them, so they are kept.
fn wanted_ids(table: &str, wanted: &Wanted<'_>, unknown: &mut BTreeSet<String>) -> OrWhy<BTreeSet<usize>> {
    // The guard lets a call through that shares its ring functions with a selected one. Only if it steers can
    // that call's other functions be missing.
    let kernels = if wanted.steers { wanted.kernels.clone() } else { wanted.kernels.with_all_it_serves() };
    let (selected, known) = (kernels.generator_calls(), Kernels::default().generator_calls());
    let rows = table.split_once("ncclDevFuncRowToId[").and_then(|(_, rest)| rest.split_once("};"));
    let mut ids = BTreeSet::new();
    for row in rows.unwrap_or_default().0.lines().filter_map(|line| Some(line.split_once("*/")?.1.trim())) {
        let (id, description) = row.split_once(',').unwrap_or_default();
        let words = description.trim_start_matches([' ', '/']).words();
        let (id, call, algorithm) = match (id.parse::<usize>(), &words[..]) {
            (Err(_), _) if id == "-1" => continue,
            (Ok(id), [call @ .., algorithm, _]) if !call.is_empty() => {
                (id, call.join("_"), family_of(algorithm))
            }
            (Ok(id), [call]) => (id, call.clone(), None),
            _ => return Err(format!("ncclDevFuncRowToId does not say which call the row `{row}` serves")),
        };
        let is_wanted = selected.contains(&call) || !known.contains(&call);
        ids.extend((is_wanted && algorithm.is_none_or(|family| kernels.has(family))).then_some(id));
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
        let any = (!collective.reduces()).then_some((Op::Sum, DataType::U8));
        let (op, data_type) = any.or_else(|| words.windows(2).find_map(reduction))?;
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

/// Puts `other` in place of each use of a symbol that `is_gone`. Declarations stay.
fn with_uses_replaced(text: &str, other: &str, is_gone: impl Fn(&str) -> bool) -> String {
    let (all, mut new) = (tokens::of(text.as_bytes()), text.to_owned());
    let is_use = |pair: &&[Token<'_>]| !pair[0].text.is_among("void *") && is_gone(pair[1].text);
    for pair in all.windows(2).rev().filter(is_use) {
        new.replace_range(pair[usize::from(pair[0].text != "&")].start..pair[1].end, other);
    }
    new
}

fn min_arch_array<'a>(slots: impl Iterator<Item = &'a str>, kept: &BTreeMap<&str, &Definition>) -> String {
    let row = |symbol: &str| match kept.get(symbol) {
        Some(kernel) if kernel.is_fp8_multimem() => "ncclSrcFp8Multimem".into(),
        Some(definition) => definition.min_arch.to_string(),
        None => LEFT_OUT.into(),
    };
    let rows: String = slots.map(|symbol| format!("  {}, // {symbol}\n", row(symbol))).collect();
    format!("  static int const minArchs[] = {{\n{rows}  }};\n")
}

/// The table, and after it the function that answers the guard.
fn symmetric_table(text: &str, kept: &BTreeMap<&str, &Definition>) -> OrWhy<String> {
    let prefix = if text.contains("ncclSymkKernelList[") { "ncclSymk" } else { "ncclSym" };
    let (_, rest) = text.split_once(&format!("{prefix}KernelList[")).unwrap_or_default();
    let (list, _) = rest.split_once('}').unwrap_or_default();
    let arguments = format!("({prefix}KernelId(id), devOp, ncclDataType_t(type))");
    decline_if!(list.contains('#'), "{prefix}KernelList has slots that come and go");
    let lookup = if text.contains(&format!("{prefix}GetKernelIndex(")) {
        format!("  int index = {prefix}GetKernelIndex{arguments};\n")
    } else if text.contains(&format!("{prefix}GetKernelPtr(")) {
        format!(
            "  void* kernel = {prefix}GetKernelPtr{arguments};\n  int index = kernel ? {prefix}KernelCount - 1 : -1;\n  \
             while (index >= 0 && {prefix}KernelList[index] != kernel) index--;\n"
        )
    } else {
        return Err("the symmetric kernels' table has no function that looks one up".into());
    };
    let is_kernel = |word: &str| symmetric_name(word).is_some();
    let slots = tokens::of(list.as_bytes()).into_iter().map(|token| token.text);
    let array = min_arch_array(slots.filter(|word| is_kernel(word)), kept);
    let table = with_uses_replaced(text, "nullptr", |word| is_kernel(word) && !kept.contains_key(word));
    let body = format!("{array}{lookup}  return index < 0 ? {LEFT_OUT} : minArchs[index];");
    Ok(format!("{table}\n{}{}", guard::declarations(), guard::symmetric_lookup(&body)))
}

fn rewrite_tables(graph: &mut Graph, generated: &Generated, wanted: &Wanted<'_>) -> OrWhy {
    let kept = BTreeMap::from_iter(generated.definitions().map(|each| (&*each.symbol, each)));
    let (slots, parameters) = (generated.function_slots(graph), generated.kernel_parameters(graph)?);
    let without_gone = |graph: &Graph, path: &str, prefix: &str, other: &str| {
        let is_gone = |word: &str| word.starts_with(prefix) && !kept.contains_key(word);
        with_uses_replaced(&graph.files.text(path), other, is_gone)
    };
    // The guard makes ncclDevFunc_Nop trap, should anything get past it.
    let path = generated.device_table.source_path();
    graph.files.set(path, &without_gone(graph, path, FUNCTION, "ncclDevFunc_Nop"));

    let symmetric = generated.symmetric_table.as_ref().filter(|_| wanted.steers_symmetric);
    if let Some(path) = symmetric {
        // One that the source names by hand is compiled all the same, and must not be chosen.
        let usable = if wanted.kernels.has(Family::Symmetric) { &kept } else { &BTreeMap::new() };
        graph.files.set(path, &symmetric_table(&graph.files.text(path), usable)?);
    }

    // The generic kernel can run any function, so it stands in for a missing one.
    let table = without_gone(graph, &generated.host_table, KERNEL, "ncclDevKernel_Generic");
    let (includes, rest) = generated::split_after_includes(&table);
    let array = min_arch_array(slots.iter().map(String::as_str), &kept);
    let inventory = guard::Inventory {
        function_lookup: &format!("{array}  return minArchs[id];"),
        symmetric_lookup: symmetric.is_none().then_some(guard::ANY_SYMMETRIC_KERNEL),
        fp8_multimem_gpus: &wanted.archs.fp8_multimem(wanted.cuda).1,
        kernels: wanted.kernels,
        archs: wanted.archs,
    };
    let start = format!("{includes}__global__ void ncclDevKernel_Generic{parameters};\n");
    graph.files.set(&generated.host_table, &format!("{start}{rest}\n{}", inventory.definitions()));
    // With these next to the table, another selection changes no object of the host's own code.
    guard::set_inventory(&mut graph.files, "");
    Ok(())
}

/// Returns the counts of functions, and any warning.
pub(super) fn apply(graph: &mut Graph, generated: &mut Generated, wanted: &Wanted<'_>) -> OrWhy<Report> {
    let (slots, by_hand) = (generated.function_slots(graph), named_by_hand(graph));
    let mut unknown = BTreeSet::new();
    let ids = wanted_ids(&graph.files.text(&generated.host_table), wanted, &mut unknown)?;
    let symbol_of = |id: &usize| slots.get(*id).ok_or(format!("ncclDevFuncTable has no slot {id}"));
    let functions = ids.iter().map(symbol_of).collect::<Result<BTreeSet<_>, _>>()?;
    let defined: BTreeSet<_> = generated.definitions().map(|definition| &definition.symbol).collect();
    if let Some(symbol) = slots.iter().find(|symbol| !defined.contains(symbol)) {
        return Err(format!("no generated source defines {symbol}"));
    }
    let is_wanted = |definition: &Definition| match definition.form {
        _ if by_hand.contains(&definition.symbol) => true,
        Form::Function => functions.contains(&definition.symbol),
        Form::Kernel => definition.function_id.is_some_and(|id| ids.contains(&id)),
        Form::Symmetric => !wanted.steers_symmetric || wants_symmetric(definition, wanted),
    };

    let fp8_gencode = wanted.archs.fp8_multimem(wanted.cuda).0.gencode();
    for mut file in std::mem::take(&mut generated.files) {
        file.definitions.retain(is_wanted);
        if file.definitions.is_empty() {
            graph.replace(&[file.step.output].into(), &[]);
            continue;
        }
        let multimem = file.definitions.iter().filter(|kernel| kernel.is_fp8_multimem()).count();
        match multimem > 0 && wanted.steers_symmetric && !fp8_gencode.is_empty() {
            true if multimem == file.definitions.len() => file.step.set_gencode(&fp8_gencode),
            true => return Err("the FP8 multimem kernels share a source with others".into()),
            false => {}
        }
        let definitions = join(file.definitions.iter().map(|definition| &definition.text), "");
        graph.files.set(file.step.source_path(), &(file.preamble.clone() + &definitions));
        let own = graph.steps.iter_mut().filter(|step| step.output == file.step.output);
        own.for_each(|step| step.clone_from(&file.step));
        generated.files.push(file);
    }
    rewrite_tables(graph, generated, wanted)?;

    let Generated { device_table, host_table, symmetric_table, .. } = generated;
    let tables = [device_table.source_path(), host_table, symmetric_table.as_ref().unwrap_or(host_table)];
    for step in graph.steps.iter_mut().filter(|step| tables.contains(&step.source_path())) {
        (step.made_by, step.stands_for) = (Some(Pass::Select), vec![step.output.clone()]);
    }
    device_table.stands_for = vec![device_table.output.clone()];
    let (is_news, unknown) = (!unknown.is_empty() && !wanted.kernels.has_every_call(), join(unknown, " "));
    let warning = format!("no selection can name these calls of this source, so they are built: {unknown}");
    let warnings = Vec::from_iter(is_news.then_some(warning));
    Ok(Report { function_counts: Some((functions.len(), slots.len())), warnings, ..Report::default() })
}
