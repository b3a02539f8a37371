//! NCCL's device API as LTO-IR: the bitcode's source, compiled by nvcc.

use crate::compile::{Kind, Step, Tool, Word, texts};
use crate::store::{LTOIR_PATH, Outputs};
use crate::{compile::workspace::Workspace, files, model::Entry, prelude::*};

const FOLDER: &str = "bindings/ir/";

pub(crate) fn build(workspace: &Workspace<'_>, arch: &str) -> Result<Outputs> {
    let headers = workspace.source.after(FOLDER).filter(|(name, _)| name.ends_with(".h"));
    let (bodies, declarations): (Vec<_>, Vec<_>) = headers.partition(|(name, _)| name.ends_with("__impl.h"));
    bail_if!(bodies.len() != 1,
        "{FOLDER} of this source does not have just one *__impl.h to make the LTO-IR from";
        fix: "build without `ltoir`");
    let (source, build_dir) = (bodies[0].0, &workspace.tree.build_dir);
    let ((major, minor), number) = (workspace.recipe.cuda_release(), arch.trim_start_matches("sm_"));
    // Older versions of nvcc have no -ltoir, and all leave that file among those that they keep.
    let flags = format!(
        "-ccbin c++ -x cu -std=c++17 -rdc=true -gencode=arch=compute_{number},code=lto_{number} -fatbin --keep \
         --expt-relaxed-constexpr --extended-lambda -diag-suppress=2473 -Iinclude -I../source/src/include \
         -I../source/src/include/nccl_device -I../source/src/device -D__clang_llvm_bitcode_lib__ -DNCCL_OS_LINUX \
         -DCUDA_MAJOR={major} -DCUDA_MINOR={minor} -o device.fatbin"
    );
    let words = texts(flags.words()).chain([Word::Input(format!("source/{FOLDER}{source}"))]);
    let mut step = Step::of_device(Kind::Compile, Tool::Nvcc, words.collect(), "build/device.fatbin".into());
    workspace.commands.adjust(&mut step);
    let arguments = workspace.commands.of(&step);
    let mut nvcc = workspace.processes.command(Path::new(&arguments[0]));
    nvcc.current_dir(build_dir).args(arguments[1..].iter().filter(|word| *word != "--objdir-as-tempdir"));
    workspace.run_unseen(nvcc, "compiling the LTO-IR")?;

    let ltoir = (LTOIR_PATH.to_owned(), files::read(&build_dir.join(source).with_extension("ltoir"))?);
    let made = declarations.iter().map(|(name, bytes)| (format!("include/{name}"), bytes.to_vec()));
    let entries = made.chain([ltoir]).map(|(name, bytes)| (name, Entry::File(bytes))).collect();
    Ok(Outputs { entries, reproducible: true, ..Outputs::default() })
}
