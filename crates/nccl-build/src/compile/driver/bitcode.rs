//! What NCCL's device API needs to become LLVM bitcode that others can use.

use crate::compile::graph::{Kind, Step, Tool, texts};
use crate::compile::run::{Failure, Runner};
use crate::model::{BuildSystem, TestedRelease};
use crate::{compile::describe::make, compile::describe::make::stand_ins, compile::workspace::Workspace};
use crate::{files, prelude::*, store::BITCODE_PATH, tools::Llvm};

const FOLDER: &str = "source/bindings/ir";
const HEADER: &str = "nccl_device_wrapper.h";

/// clang's CUDA prelude includes these. CUDA 13 dropped the first, and the second is cuRAND's.
/// Empty ones come first, so that the bitcode is the same whether or not the toolkit has them.
const UNNEEDED_HEADERS: [&str; 2] = ["texture_fetch_functions.h", "curand_mtgp32_kernel.h"];

/// Drops what would change a consumer's results or keep libNVVM from reading the module.
fn clean(module: &str) -> String {
    // This flag would decide how the whole linked program treats subnormal numbers.
    let flag = module.lines().find(|line| line.starts_with('!') && line.contains("\"nvvm-reflect-ftz\""));
    let cleaned = |line: &str| {
        if let Some(list) = line.strip_prefix("!llvm.module.flags = !{") {
            let is_kept = |id: &&str| Some(*id) != flag.map(|line| line.up_to(' '));
            let ids = list.trim_end_matches('}').split(", ").filter(is_kept);
            format!("!llvm.module.flags = !{{{}}}\n", join(ids, ", "))
        } else if let Some((signature, rest)) = line.rsplit_once(')').filter(|_| line.starts_with("define "))
            && let Some((before, after)) = rest.split_once(" align ")
        {
            format!("{signature}){before}{}\n", after.trim_start_matches(|c: char| c.is_ascii_digit()))
        } else if let Some(start) = line.strip_suffix(", align 1").filter(|_| line.contains(" = alloca %")) {
            // NCCL reads its packed GIN descriptor as vectors. nvcc aligns such a variable anyway, and clang does not.
            format!("{start}, align 16\n")
        } else {
            format!("{line}\n")
        }
    };
    module.lines().filter(|line| Some(*line) != flag).map(cleaned).collect()
}

/// Paths are relative, since they end up in the module.
fn step(tool: Tool, arguments: &str, output: &str, after: &[&Step]) -> Step {
    let words = texts(arguments.split_whitespace().chain(["-o", output])).collect();
    let after = after.iter().map(|step| step.output.clone()).collect();
    Step { after, ..Step::of_device(Kind::Other, tool, words, format!("build/{output}")) }
}

fn llvm_tool(program: &Path) -> Tool {
    Tool::Other(program.to_text())
}

/// Has the Makefile make the bitcode, or else returns the steps that a tested release's would take.
pub(super) fn start(workspace: &Workspace<'_>, runner: &Runner<'_>) -> Result<Vec<Step>, Failure> {
    let Workspace { context, request, recipe, tree, .. } = workspace;
    let Some((bitcode, llvm)) = recipe.bitcode.as_ref().zip(request.tools.llvm.as_ref()) else {
        return Ok(Vec::new());
    };
    context.phase("Compiling", format!("device bitcode with LLVM {}", bitcode.llvm_version));
    for name in UNNEEDED_HEADERS {
        files::write(&tree.builtin_dir.join("bitcode/empty").join(name), "")?;
    }
    if recipe.build_system == BuildSystem::Make || TestedRelease::of(&recipe.version).is_none() {
        let mut make = make::command(workspace)?;
        make.args("--old-file=src.build ir.build EMIT_LLVM_IR=1".words());
        make.arg(format!("BITCODE_LIB_ARCH={}", bitcode.arch));
        make.arg(format!("CLANG={}", stand_ins::path(&tree.root, "compilers/clang").display()));
        let Llvm { opt, disassembler, assembler, .. } = llvm;
        for (name, program) in [("OPT", opt), ("LLVM_DIS", disassembler), ("LLVM_AS", assembler)] {
            make.arg(format!("{name}={}", tree.plain(program, name)?.display()));
        }
        return make::run_plainly(workspace, runner, make, Some).map(|_| Vec::new());
    }
    let header = files::read(&tree.root.join(FOLDER).join(HEADER))?;
    files::write(&tree.build_dir.join("include").join(HEADER), &header)?;
    let (major, minor) = recipe.cuda_release();
    let arguments = format!(
        "-c -emit-llvm -O1 -std=gnu++17 -x cuda --cuda-device-only --cuda-gpu-arch={} --cuda-path=../cuda \
         -Iinclude -I../source/src/include -I../source/src/include/nccl_device -I../source/src/device \
         -isystem ../cuda/include/cccl -D__clang_llvm_bitcode_lib__ -DCUDA_MAJOR={major} -DCUDA_MINOR={minor} \
         ../{FOLDER}/nccl_device_wrapper__impl.h",
        bitcode.arch,
    );
    let compile = step(Tool::Clang, &arguments, "raw.bc", &[]);
    let passes = "--passes=internalize,inline,globaldce -internalize-public-api-list=*nccl* raw.bc";
    Ok(vec![step(llvm_tool(&llvm.opt), passes, BITCODE_PATH, &[&compile]), compile])
}

/// Makes the module fit for others to link.
pub(super) fn finish(workspace: &Workspace<'_>, runner: &Runner<'_>) -> Result<(), Failure> {
    let Some(llvm) = &workspace.request.tools.llvm else { return Ok(()) };
    let text = workspace.tree.root.join("build/bitcode.ll");
    runner.run(&step(llvm_tool(&llvm.disassembler), BITCODE_PATH, "bitcode.ll", &[]))?;
    files::write(&text, clean(&String::from_utf8_lossy(&files::read(&text)?)))?;
    runner.run(&step(llvm_tool(&llvm.assembler), "bitcode.ll", BITCODE_PATH, &[])).map(drop)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_ftz_flag_and_function_alignment_are_dropped_and_packed_variables_are_aligned() {
        let module = "define void @f(ptr align 8 %0) #1 align 2 {\n!llvm.module.flags = !{!1, !11}\n\
                      !1 = !{i32 1}\n!11 = !{i32 4, !\"nvvm-reflect-ftz\", i32 0}\n";
        let expected = "define void @f(ptr align 8 %0) #1 {\n!llvm.module.flags = !{!1}\n!1 = !{i32 1}\n";
        assert_eq!(super::clean(module), expected);
        assert_eq!(
            super::clean("  %1 = alloca %struct.Packed, align 1"),
            "  %1 = alloca %struct.Packed, align 16\n"
        );
    }
}
