//! NCCL's device API as LTO-IR: the bitcode's source, compiled by nvcc.

use std::path::Path;

use crate::compile::{Kind, Step, Tool, Word, texts};
use crate::error::{Error, Result};
use crate::model::{Entries, Entry};
use crate::store::{LTOIR_PATH, Outputs};
use crate::{compile::workspace::Workspace, files};

const FOLDER: &str = "bindings/ir/";

pub(crate) fn build(workspace: &Workspace<'_>, arch: &str) -> Result<Outputs> {
    let build_dir = workspace.tree.build_dir();
    let headers =
        workspace.source.0.iter().filter_map(|(name, bytes)| Some((name.strip_prefix(FOLDER)?, bytes)));
    let (bodies, declarations): (Vec<_>, Vec<_>) =
        headers.filter(|(name, _)| name.ends_with(".h")).partition(|(name, _)| name.ends_with("__impl.h"));
    let [(source, _)] = bodies[..] else {
        let cause =
            format!("{FOLDER} of this source does not have just one *__impl.h to make the LTO-IR from");
        return Err(Error::new(cause, "build without `ltoir`"));
    };
    let ((major, minor), number) = (workspace.recipe.cuda_release(), arch.trim_start_matches("sm_"));
    // Older versions of nvcc have no -ltoir, and all leave that file among those that they keep.
    let flags = format!(
        "-ccbin c++ -x cu -std=c++17 -rdc=true -gencode=arch=compute_{number},code=lto_{number} -fatbin --keep \
         --expt-relaxed-constexpr --extended-lambda -diag-suppress=2473 -Iinclude -I../source/src/include \
         -I../source/src/include/nccl_device -I../source/src/device -D__clang_llvm_bitcode_lib__ -DNCCL_OS_LINUX \
         -DCUDA_MAJOR={major} -DCUDA_MINOR={minor} -o device.fatbin"
    );
    let words = texts(flags.split_whitespace()).chain([Word::Input(format!("source/{FOLDER}{source}"))]);
    let mut step = Step::of_device(Kind::Compile, Tool::Nvcc, words.collect(), "build/device.fatbin".into());
    workspace.commands.adjust(&mut step);
    let arguments = workspace.commands.of(&step);
    let mut nvcc = workspace.processes.command(Path::new(&arguments[0]));
    nvcc.current_dir(&build_dir).args(arguments[1..].iter().filter(|word| *word != "--objdir-as-tempdir"));
    workspace.run_unseen(nvcc, "compiling the LTO-IR")?;

    let ltoir = files::read(&build_dir.join(source).with_extension("ltoir"))?;
    let mut entries = Entries::from([(LTOIR_PATH.to_owned(), Entry::File(ltoir))]);
    entries.extend(
        declarations.iter().map(|(name, bytes)| (format!("include/{name}"), Entry::File(bytes.to_vec()))),
    );
    Ok(Outputs { entries, reproducible: true, ..Outputs::default() })
}
