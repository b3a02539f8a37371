//! Parses and prints the selection language.

use std::str::FromStr;

use super::names::{Collective, DataType, Family, Op, look_up};
use super::selection::{Call, Kernels, shared_code};
use crate::prelude::*;

type Preset = (&'static str, fn() -> Kernels);

/// Largest first, which is the order that printing tries them in.
const PRESETS: [Preset; 5] = [
    ("all", Kernels::all),
    ("default", Kernels::default),
    ("pytorch", Kernels::pytorch),
    ("llm", Kernels::llm),
    ("smoke", Kernels::smoke),
];
const DECLARED: &str = "declared";

/// A comma list. Nothing, `*` and `all` give the empty list, which means everything.
fn list<T: FromStr<Err = Error>>(text: &str) -> Result<Vec<T>> {
    if text == "*" || text.eq_ignore_ascii_case("all") {
        return Ok(Vec::new());
    }
    text.split(',').filter(|word| !word.is_empty()).map(str::parse).collect()
}

fn add_calls(kernels: Kernels, collective: Collective, term: &str, fields: &[&str]) -> Result<Kernels> {
    let (ops, types) = match *fields {
        [] => ("", ""),
        [types] if list::<DataType>(types).is_ok_and(|types| !types.is_empty()) => {
            bail_if!(collective.reduces(), "`{term}` has types where the ops belong";
                fix: "write {collective}:sum:{types}, or {collective}:*:{types} for every op");
            ("", types)
        }
        [ops] => (ops, ""),
        [ops, types] => (ops, types),
        _ => {
            bail!("`{term}` has too many parts";
                fix: "write collective:ops:types, with commas inside each list")
        }
    };
    let ops = list(ops)?;
    bail_if!(!ops.is_empty() && !collective.reduces(), "`{term}` names an op, but {collective} takes none";
        fix: "write just {collective}");
    Ok(kernels.with(collective, &ops, &list(types)?))
}

/// Splits at spaces and `;`. A comma goes on with the list before it if that has one,
/// as in `all_reduce:sum, max`, and otherwise separates terms, as in `llm,gather`.
fn split_terms(text: &str) -> Vec<String> {
    let mut terms: Vec<String> = Vec::new();
    for word in text.replace([';', '"', '\''], " ").split_whitespace() {
        let first = word.up_to(',').up_to(':');
        let is_list_item = first.parse::<Op>().is_ok() || first.parse::<DataType>().is_ok();
        match terms.last_mut() {
            Some(last) if last.ends_with(',') && is_list_item => last.push_str(word),
            _ => {
                let last_start = word.up_to(':').rfind(',').map_or(0, |comma| comma + 1);
                let pieces = word[..last_start].split(',').chain([&word[last_start..]]);
                terms.extend(pieces.filter(|piece| !piece.is_empty()).map(str::to_owned));
            }
        }
    }
    terms
}

/// Our spelling of the Makefile's `ONLY_FUNCS`, such as `AllReduce Sum f32 RING LL|SendRecv`.
fn respelled(text: &str) -> Option<String> {
    let term = |alternative: &str| {
        let mut words = alternative.split_whitespace();
        let collective: Collective = words.next()?.parse().ok()?;
        if !collective.reduces() {
            return Some(collective.to_string());
        }
        let op = match words.next()?.to_lowercase().as_str() {
            "*" => "*".to_owned(),
            "minmax" => "max,min".to_owned(),
            "sumpostdiv" => "avg".to_owned(),
            op => op.parse::<Op>().ok()?.to_string(),
        };
        match words.next().unwrap_or("*") {
            "*" => Some(format!("{collective}:{op}")),
            data_type => Some(format!("{collective}:{op}:{}", data_type.parse::<DataType>().ok()?)),
        }
    };
    let is_theirs = text.trim().contains([' ', '|']) && !text.contains(':');
    let has_their_words = |word: &str| {
        word == "*" || word.contains('|') || word.parse::<Op>().is_ok() || word == word.to_uppercase()
    };
    let terms = text.split('|').map(term).collect::<Option<Vec<_>>>()?;
    (is_theirs && text.split_whitespace().any(has_their_words)).then(|| terms.join(" "))
}

impl FromStr for Kernels {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text).or_else(|error| {
            let ours = respelled(text).ok_or(error)?;
            bail!("`{}` is in the language of the Makefile's ONLY_FUNCS", text.trim();
                fix: "write `{ours}`; each call comes with all its protocols")
        })
    }
}

impl Kernels {
    /// The terms that `self` lacks to do all that `wanted` does.
    #[doc(hidden)]
    pub fn lacks(&self, wanted: &Self) -> Vec<String> {
        let served: BTreeSet<_> = self.calls.iter().copied().map(shared_code).collect();
        let is_missing = |&call: &Call| !served.contains(&shared_code(call));
        let mut terms = terms(&wanted.calls.iter().copied().filter(is_missing).collect());
        terms.extend(wanted.families.difference(&self.families).map(|family| format!("+{family}")));
        terms
    }

    fn parse(text: &str) -> Result<Self> {
        let presets = PRESETS.iter().map(|(name, _)| (*name, ""));
        let heads = Vec::from_iter(presets.chain(Collective::SPELLINGS.to_vec()).chain([(DECLARED, "")]));
        let (mut kernels, mut switches) = (Self::none(), Vec::new());
        let mut preset_families: Option<BTreeSet<Family>> = None;
        for term in split_terms(text) {
            if let Some(family) = term.strip_prefix(['+', '-']) {
                switches.push((family.parse()?, term.starts_with('+')));
                continue;
            } else if let Ok(family) = term.parse::<Family>() {
                bail!("`{term}` is a switch and needs a sign"; fix: "write +{family} or -{family}");
            }
            let fields: Vec<_> = term.split(':').collect();
            let index = look_up(fields[0], "preset or collective", &heads)?;
            if let Some((name, preset)) = PRESETS.get(index) {
                bail_if!(fields.len() > 1, "`{term}`: the preset {name} takes no ops or types";
                    fix: "add a term: {name} all_reduce:max:i64");
                kernels.calls.extend(preset().calls);
                preset_families.get_or_insert_default().extend(preset().families);
            } else if let Some(&collective) = Collective::ALL.get(index - PRESETS.len()) {
                kernels = add_calls(kernels, collective, &term, &fields[1..])?;
            } else {
                bail_if!(fields.len() > 1, "`{term}`: {DECLARED} takes no ops or types";
                    fix: "write just {DECLARED}");
                kernels.declared = true;
            }
        }
        bail_if!(kernels.is_empty() && !kernels.declared, "`{}` selects nothing", text.trim();
            fix: "add a preset or a collective, as in `default -nvls` or `all_reduce:sum:f32`");
        kernels.families = preset_families.unwrap_or(kernels.families);
        Ok(switches.into_iter().fold(kernels, |kernels, (family, on)| kernels.family(family, on)))
    }
}

/// Terms that name exactly these calls. Ops with the same types share a term.
fn terms(calls: &BTreeSet<Call>) -> Vec<String> {
    let mut terms = Vec::new();
    for &collective in Collective::ALL {
        terms.extend(calls.contains(&(collective, None)).then(|| collective.to_string()));
        let mut groups: Vec<(Vec<Op>, Vec<DataType>)> = Vec::new();
        for &op in Op::ALL {
            let served = |&data_type: &DataType| calls.contains(&(collective, Some((op, data_type))));
            let types: Vec<_> = DataType::ALL.iter().copied().filter(served).collect();
            match groups.iter_mut().find(|(_, same)| *same == types) {
                Some((ops, _)) => ops.push(op),
                None if !types.is_empty() => groups.push((vec![op], types)),
                None => {}
            }
        }
        terms.extend(groups.iter().map(|(ops, types)| match (ops == Op::ALL, types == DataType::ALL) {
            (true, true) => collective.to_string(),
            (false, true) => format!("{collective}:{}", join(ops, ",")),
            (_, false) => format!("{collective}:{}:{}", join(ops, ","), join(types, ",")),
        }));
    }
    terms
}

/// Equal selections print alike, however they were written.
impl fmt::Display for Kernels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fits = |(name, preset): &(&str, Kernels)| match *name {
            "all" if !self.has(Family::CollNet) => false,
            "smoke" if !self.families.is_empty() => false,
            _ => preset.calls.is_subset(&self.calls),
        };
        let preset = PRESETS.iter().map(|(name, preset)| (*name, preset())).find(fits);
        let mut words: Vec<String> = preset.iter().map(|(name, _)| (*name).to_owned()).collect();
        let base = preset.map_or_else(Self::none, |(_, preset)| preset);
        words.extend(terms(&(&self.calls - &base.calls)));
        words.extend(self.declared.then(|| DECLARED.to_owned()));
        let switched = self.families.symmetric_difference(&base.families);
        words.extend(switched.map(|&family| format!("{}{family}", if self.has(family) { '+' } else { '-' })));
        f.write_str(&words.join(" "))
    }
}
