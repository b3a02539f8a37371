//! What NCCL's device API needs to become LLVM bitcode that others can use, under either build system.

use std::path::{Path, PathBuf};

use super::{diagnose::Failure, job::Job};
use crate::{error::Result, files, model::version, tools::llvm::Llvm};

/// clang's CUDA prelude includes these. CUDA 13 dropped the first, and the second is cuRAND's.
/// Empty ones come first, so that the bitcode is the same whether or not the toolkit has them.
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

/// Has the launcher give clang the flags that it needs beyond NVIDIA's. Returns the path to run it by.
pub(super) fn prepare_clang(job: &mut Job<'_>, llvm: &Llvm) -> Result<PathBuf> {
    let version = version::dotted(&llvm.version);
    job.context.report.phase("Compiling", format!("device bitcode with LLVM {version}"));
    let folder = job.tree.glue_dir().join("bitcode");
    UNNEEDED_HEADERS
        .iter()
        .try_for_each(|name| files::write_atomically(&folder.join("empty").join(name), b"", false))?;
    let flags = format!(
        "-fuse-cuid=none -Wno-unknown-cuda-version -I{0}/empty -include {0}/prelude.h \
         -DNCCL_OS_LINUX -D_NV_RSQRT_SPECIFIER=",
        folder.display()
    );
    let clang = job.tree.plain(&llvm.clang, "clang")?;
    job.launcher.set("clang", [&clang]);
    job.launcher.set("clang_flags", flags.split(' '));
    job.launcher.save().map(|()| clang)
}

/// Runs an LLVM tool in the tree's folder, with relative paths, since they end up in the module.
fn run(job: &mut Job<'_>, program: &Path, arguments: &str) -> Result<(), Failure> {
    let mut command = job.command(program)?;
    let arguments = arguments.replace(&format!("{}/", job.tree.root.display()), "");
    command.current_dir(&job.tree.root).args(arguments.split_whitespace());
    job.run("building the bitcode", command)
}

pub(super) fn cleaned(job: &mut Job<'_>, llvm: &Llvm, bitcode: &Path) -> Result<Vec<u8>, Failure> {
    let text = job.tree.build_dir().join("bitcode.ll");
    run(job, &llvm.disassembler, &format!("{} -o build/bitcode.ll", bitcode.display()))?;
    files::write_atomically(&text, clean(&String::from_utf8_lossy(&files::read(&text)?)).as_bytes(), false)?;
    run(job, &llvm.assembler, "build/bitcode.ll -o build/bitcode.bc")?;
    Ok(files::read(&job.tree.build_dir().join("bitcode.bc"))?)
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
