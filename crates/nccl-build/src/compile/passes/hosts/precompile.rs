//! Precompiles the header that most sources share.

use std::collections::BTreeSet;

use super::{Batch, FEWEST_READERS};
use crate::{
    compile::step::{Graph, Kind, Step, Word, relative, texts},
    model::account::Pass,
};

pub(crate) fn precompile(graph: &mut Graph, batches: &[Batch]) -> Result<String, String> {
    let mut names = Vec::new();
    for (batch, header) in batches.iter().filter_map(|batch| Some((batch, batch.shared_header.as_ref()?))) {
        let model = &batch.sources[0].step;
        let can_read = |members: &[usize]| {
            members.iter().all(|&place| batch.suits_header(place))
                && members.iter().any(|&place| batch.sources[place].headers.contains(&header.file))
        };
        let readers: BTreeSet<_> =
            batch.units.iter().filter(|(_, members)| can_read(members)).map(|(output, _)| output).collect();
        // A forced header must come first.
        if readers.len() < FEWEST_READERS
            || model.flags().any(|flag| flag.starts_with("-include") || flag.starts_with("-imacros"))
        {
            continue;
        }
        // g++ reads this text if it finds that it cannot use the precompiled form.
        let path = graph.add_unit(
            "build/units",
            &format!("shared{}", names.len()),
            "h",
            &format!("#include \"{}\"\n", header.name),
        );
        let mut step = Step {
            kind: Kind::Precompile,
            made_by: Some(Pass::Precompile),
            ..model.with_files([path.clone()], format!("{path}.gch"))
        };
        step.words.splice(..0, texts(["-x", "c++-header"]));
        step.words.retain(|word| *word != Word::Text("-Werror".into()));
        for reader in graph.steps.iter_mut().filter(|step| readers.contains(&step.output)) {
            // With -fpch-deps, it lists the headers inside as files that it has read.
            reader.words.extend(texts(["-fpch-deps", "-include", &relative(&path, &model.folder)]));
            reader.after.push(step.output.clone());
            if reader.made_by.is_none() {
                (reader.made_by, reader.stands_for) = (Some(Pass::Precompile), vec![reader.output.clone()]);
            }
        }
        graph.steps.push(step);
        names.push(&*header.name);
    }
    if names.is_empty() {
        Err("no header can come first in enough units".into())
    } else {
        Ok(names.join(", "))
    }
}
