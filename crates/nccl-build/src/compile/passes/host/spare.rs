//! Marks the objects whose copy of NVTX's start-up code the linker throws away, for fix 0023.

use crate::compile::graph::{Graph, Kind, Role, Tool};

const IS_SPARE: &str = "-DNCCL_SRC_SPARE_NVTX";

/// Of several copies of an inline function, a linker keeps the first. So the first object stays as it is.
pub(super) fn mark(graph: &mut Graph) {
    let link = graph.steps.iter().find(|step| step.links_library());
    let later: Vec<_> = link.iter().flat_map(|link| link.inputs().skip(1)).map(str::to_owned).collect();
    for step in graph.steps.iter_mut().filter(|step| later.contains(&step.output)) {
        if (step.role, step.kind, &step.tool) == (Role::Host, Kind::Compile, &Tool::Cxx) {
            step.add_flags([IS_SPARE]);
        }
    }
}
