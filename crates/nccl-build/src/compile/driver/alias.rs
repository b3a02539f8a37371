//! Has the library answer to the name libnccl.so too, where no link can give it that name, as in a wheel.

use crate::compile::graph::{Graph, Kind, Role, Step, Tool, Word, texts};
use crate::{
    assets,
    platform::{linker, names},
};

pub(super) fn add(graph: &mut Graph) {
    let source = graph.add_unit("build/units", "alias", "cc", assets::named("compilers/alias.cc"));
    let Some(link) =
        graph.steps.iter_mut().find(|step| (step.role, step.kind) == (Role::Library, Kind::Link))
    else {
        return;
    };
    let (library, object) = (link.output.clone(), format!("{source}.o"));
    // Before any library that gives it a function.
    let last = link.words.iter().rposition(|word| matches!(word, Word::Input(path) if path.ends_with(".o")));
    link.words.insert(last.map_or(0, |last| last + 1), Word::Input(object.clone()));
    let step = |kind, flags: &str, input, output| {
        let words =
            texts(flags.split(' ')).chain([Word::Input(input), Word::Text("-o".into()), Word::Output]);
        Step {
            seconds: Some(0.1),
            ..Step::new(Role::Host, kind, Tool::Cxx, "build", words.collect(), output)
        }
    };
    // The rpath shows tools that check a wheel that it has the library.
    let flags =
        format!("-shared -nostdlib -Wl,--no-as-needed,-rpath,$ORIGIN/.. {}", linker::soname("libnccl.so"));
    graph.steps.push(step(Kind::Compile, "-fPIC -O2 -c", source, object));
    graph.steps.push(step(Kind::Other, &flags, library, format!("build/{}", names::ALIAS)));
}
