//! Has the library answer to the name libnccl.so too, where no link can give it that name, as in a wheel.

use crate::compile::graph::{Graph, Kind, Step, Tool, Word};
use crate::{assets, platform::names};

pub(super) fn add(graph: &mut Graph) {
    let source = graph.add_unit("build/units", "alias", "cc", assets::named("compilers/alias.cc"));
    let Some(link) = graph.steps.iter_mut().find(|step| step.links_library()) else { return };
    let (library, object) = (link.output.clone(), format!("{source}.o"));
    // Before any library that gives it a function.
    let last = link.words.iter().rposition(|word| matches!(word, Word::Input(path) if path.ends_with(".o")));
    link.words.insert(last.map_or(0, |last| last + 1), Word::Input(object.clone()));
    // The rpath shows tools that check a wheel that it has the library.
    let flags = "-shared -nostdlib -Wl,--no-as-needed,-rpath,$ORIGIN/.. -Wl,-soname,libnccl.so";
    let alias = Step::simple(Kind::Other, Tool::Cxx, flags, &library, &format!("build/{}", names::ALIAS));
    let hook = Step::simple(Kind::Compile, Tool::Cxx, "-fPIC -O2 -c", &source, &object);
    graph.steps.extend([hook, alias].map(|step| step.costing(0.1)));
}
