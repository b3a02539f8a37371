//! Builds NCCL's device API as LLVM bitcode, by the steps of NVIDIA's Makefile.

use std::path::Path;

use super::{log::Log, paths::ToolkitPaths, work_tree::WorkTree};
use crate::{Error, Event, context::Context, error::Result, files, plan::Resolved, process};

pub(super) const HEADER: &str = "nccl_device_wrapper.h";

/// clang's CUDA prelude includes these. CUDA 13 dropped the first, and the second is cuRAND's.
const UNNEEDED_HEADERS: [&str; 2] = ["texture_fetch_functions.h", "curand_mtgp32_kernel.h"];

/// Drops what would change a consumer's results or keep libNVVM from reading the module.
fn clean(module: &str) -> String {
    // This flag would decide how the whole linked program treats subnormal numbers.
    let flag = module.lines().find(|line| line.starts_with('!') && line.contains("\"nvvm-reflect-ftz\""));
    let flag_id = flag.and_then(|line| line.split(' ').next());
    let mut cleaned = String::new();
    for line in module.lines().filter(|line| Some(*line) != flag) {
        if let Some(list) = line.strip_prefix("!llvm.module.flags = !{") {
            let ids: Vec<_> =
                list.trim_end_matches('}').split(", ").filter(|id| Some(*id) != flag_id).collect();
            cleaned += &format!("!llvm.module.flags = !{{{}}}", ids.join(", "));
        } else if let Some((signature, rest)) = line.rsplit_once(')').filter(|_| line.starts_with("define "))
            && let Some((before, after)) = rest.split_once(" align ")
        {
            cleaned +=
                &format!("{signature}){before}{}", after.trim_start_matches(|c: char| c.is_ascii_digit()));
        } else {
            cleaned += line;
        }
        cleaned.push('\n');
    }
    cleaned
}

pub(super) fn build(
    context: &Context,
    tree: &WorkTree,
    resolved: &Resolved,
    toolkit: &ToolkitPaths,
    log: &mut Log,
) -> Result<Option<Vec<u8>>> {
    let (Some(llvm), Some(recipe)) = (&resolved.llvm, &resolved.recipe.bitcode) else { return Ok(None) };
    let source = "source/bindings/ir/nccl_device_wrapper__impl.h";
    if !tree.root.join(source).is_file() {
        let cause = format!("NCCL {} has no device bitcode", resolved.recipe.version);
        return Err(Error::new(cause, "use NCCL 2.29.2 or later, or build without `bitcode`"));
    }
    context.emit(Event::Phase("Compiling", &format!("device bitcode with LLVM {}", recipe.llvm_version)));

    // clang wants NVIDIA's layout under one folder, and conda's and Debian's differ.
    let folder = tree.root.join("bitcode");
    files::remove(&folder)?;
    files::create_dir(&folder.join("cuda/lib"))?;
    files::link(&folder.join("cuda/bin"), toolkit.nvcc.parent().unwrap_or(&toolkit.root))?;
    files::link(&folder.join("cuda/include"), &toolkit.include)?;
    let libdevice = ["nvvm/libdevice", "libdevice"].map(|name| toolkit.root.join(name));
    let libdevice = libdevice.iter().find(|folder| folder.is_dir()).unwrap_or(&libdevice[0]);
    files::link(&folder.join("cuda/nvvm/libdevice"), libdevice)?;
    UNNEEDED_HEADERS
        .iter()
        .try_for_each(|name| files::write_if_changed(&folder.join("empty").join(name), b""))?;

    // All paths are relative, since they end up in the module.
    let mut run = |program: &Path, arguments: &str| {
        let mut command = process::command(context, program);
        command.current_dir(&tree.root).env("TMPDIR", &tree.run_dir).args(arguments.split_whitespace());
        log.run("building the bitcode", command, |_| {})
    };
    let (major, minor) = resolved.toolkit.release();
    let arch = &recipe.arch;
    run(
        &llvm.clang,
        &format!(
            "-c -emit-llvm -O1 -std=gnu++17 -x cuda --cuda-device-only --cuda-gpu-arch={arch} -fuse-cuid=none \
             --cuda-path=bitcode/cuda -Wno-unknown-cuda-version -idirafter bitcode/empty \
             -include build/glue/bitcode/prelude.h \
             -Ibuild/include -Isource/src/include -Isource/src/include/nccl_device -Isource/src/device \
             -isystem bitcode/cuda/include/cccl -D__clang_llvm_bitcode_lib__ -DNCCL_OS_LINUX \
             -D_NV_RSQRT_SPECIFIER= -DCUDA_MAJOR={major} -DCUDA_MINOR={minor} {source} -o bitcode/raw.bc"
        ),
    )?;
    let passes = "--passes=internalize,inline,globaldce -internalize-public-api-list=*nccl*";
    run(&llvm.opt, &format!("{passes} bitcode/raw.bc -o bitcode/optimised.bc"))?;
    run(&llvm.disassembler, "bitcode/optimised.bc -o bitcode/optimised.ll")?;
    let module = files::read(&folder.join("optimised.ll"))?;
    files::write_if_changed(&folder.join("clean.ll"), clean(&String::from_utf8_lossy(&module)).as_bytes())?;
    run(&llvm.assembler, "bitcode/clean.ll -o bitcode/final.bc")?;
    files::read(&folder.join("final.bc")).map(Some)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_ftz_flag_and_function_alignment_are_dropped() {
        let module = "define void @f(ptr align 8 %0) #1 align 2 {\n!llvm.module.flags = !{!1, !11}\n\
                      !1 = !{i32 1}\n!11 = !{i32 4, !\"nvvm-reflect-ftz\", i32 0}\n";
        let expected = "define void @f(ptr align 8 %0) #1 {\n!llvm.module.flags = !{!1}\n!1 = !{i32 1}\n";
        assert_eq!(super::clean(module), expected);
    }
}
