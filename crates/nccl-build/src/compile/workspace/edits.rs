//! The steps that start no program.

use crate::compile::graph::{Kind, Step, relative};
use crate::{compile::donor::unfit, compile::windows, model::Pass, platform::fatbin, prelude::*};

/// The output that `step` makes of its inputs. Nothing if their GPU code has an unknown format.
pub(super) fn output_of(step: &Step, inputs: Vec<Vec<u8>>) -> Result<Option<Vec<u8>>> {
    let is_taken = (step.kind, step.made_by) == (Kind::InsertImages, Some(Pass::Take));
    if let Some(kernel) = is_taken.then(|| fatbin::unmatched_kernel(&inputs[0], &inputs[1])).flatten() {
        let (why, fix) = ("it was not built from its release as that is", "name another");
        return Err(unfit(error!("{why}: it has no {kernel} with the same parameters"; fix: "{fix}")));
    }
    Ok(match step.kind {
        Kind::InsertImages => fatbin::with_images(&inputs[0], &inputs[1..]),
        Kind::EmbedKernels => {
            let paths = step.inputs().map(|input| relative(input, &step.folder));
            windows::kernels::in_cxx(&paths.zip(inputs).collect::<Vec<_>>()).map(String::into_bytes)
        }
        Kind::CompareLayouts => Some(windows::layouts::compare(&inputs[0], &inputs[1])?.join("\n").into()),
        _ => fatbin::without_device_code(&inputs[0]),
    })
}
