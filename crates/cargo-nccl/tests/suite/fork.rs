//! Changed copies of NCCL for tests to build.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

use crate::support::*;

/// An unpacked 2.29.7 in `source`. Commands run next to it, and install in `out`.
pub struct Fork {
    folder: tempfile::TempDir,
    pub source: PathBuf,
    is_miniature: bool,
}

const PROBE: &str = "#include <cstdio>\n#define API extern \"C\" __attribute__((visibility(\"default\")))\n\
    #ifndef WORD\n#define WORD \"plain\"\n#endif\nAPI const char* ncclWord() { return \"word:\" WORD; }\n";

impl Fork {
    pub fn new() -> Self {
        let folder = scratch();
        Self { source: unpack_source(folder.path()), folder, is_miniature: false }
    }

    /// NCCL's own Makefiles, cut down to `src/probe.cc` and one kernel, so that a whole build takes seconds.
    /// Miniatures share a cache, and a file that nothing reads keeps each from finding another's build.
    pub fn miniature() -> Self {
        let fork = Self { is_miniature: true, ..Self::new() };
        fork.edit(
            "src/Makefile",
            "\nINCTARGETS :=",
            "\nLIBSRCFILES := probe.cc\nBINSRCFILES := tool.cc\nINCTARGETS :=",
        );
        fork.edit("src/Makefile", "+= $(DOCA_LIBOBJ)", "+=");
        fork.edit(
            "src/device/Makefile",
            "\n$(OBJDIR)/%.o:",
            "\nLIB_OBJS = $(OBJDIR)/tiny.cu.o\n$(OBJDIR)/%.o:",
        );
        write(&fork.source.join("src/probe.cc"), PROBE);
        write(&fork.source.join("note.txt"), fork.source.to_str().unwrap());
        write(&fork.source.join("src/tool.cc"), "int main() {}\n");
        write(
            &fork.source.join("src/device/tiny.cu"),
            "__global__ void tiny(float* x) { for (int i = 0; i < 9; i++) x[i] *= x[9]; }\n",
        );
        fork
    }

    pub fn shell(&self, script: &str) {
        command("bash").current_dir(&self.source).args(["-ec", script]).succeeds();
    }

    /// What ci/tools/alter.sh makes of it.
    pub fn altered(self) -> Self {
        let formatter = test_tool("clang-tools/bin/clang-format");
        command(repository().join("ci/tools/alter.sh")).arg(&self.source).arg(formatter).succeeds();
        self
    }

    /// Leaves our fixes no place from which to steer NCCL's choice of an algorithm.
    pub fn hide_the_tuner(&self) {
        self.edit("src/enqueue.cc", "recChannels <= info->nMaxChannels", "true");
        self.rename("src/enqueue.cc", "comm->nvlsSupport &&", "comm->nvlsSupport != 0 &&");
    }

    /// The same, for its choice of a symmetric kernel.
    pub fn hide_the_symmetric_mask(&self) {
        self.edit("src/sym_kernels.cc", "kmask &= kernelMask_user();", "kmask = kmask & kernelMask_user();");
        self.rename("src/sym_kernels.cc", "uint32_t kmask = kernelMask_coll", "auto kmask = kernelMask_coll");
    }

    /// With symmetric kernels for one type, which shows as much as five.
    pub fn narrowed(self) -> Self {
        let script = self.source.join("src/device/symmetric/generate.py");
        command("sed").args(["-i", r#"s/^all_tys = .*/all_tys = ["f32"]/"#]).arg(script).succeeds();
        self
    }

    pub fn cache_of_miniatures() -> PathBuf {
        cache_with_archive(Path::new(env!("CARGO_TARGET_TMPDIR")).join("miniatures"))
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn text(&self, name: &str) -> String {
        fs::read_to_string(self.source.join(name)).unwrap()
    }

    /// Replaces the first `old` in a file.
    #[track_caller]
    pub fn edit(&self, name: &str, old: &str, new: &str) {
        assert!(self.text(name).contains(old), "{name} has no `{old}`");
        write(&self.source.join(name), self.text(name).replacen(old, new, 1));
    }

    pub fn rename(&self, file: &str, old: &str, new: &str) {
        self.edit(file, old, old);
        write(&self.source.join(file), self.text(file).replace(old, new));
    }

    pub fn append(&self, name: &str, text: &str) {
        write(&self.source.join(name), self.text(name) + text);
    }

    pub fn run(&self, subcommand: &str) -> Command {
        let mut command = cli(&[subcommand, "--prefix=out", "--source-dir"]);
        command.arg(&self.source).current_dir(self.folder.path()).env("NCCL_SRC_ARCHS", "90");
        match self.is_miniature {
            true => command.env("NCCL_SRC_CACHE", Self::cache_of_miniatures()),
            false => command.env("NCCL_SRC_KERNELS", "smoke"),
        };
        command
    }

    pub fn build(&self) -> Command {
        self.run("build")
    }

    pub fn plan(&self) -> Value {
        self.run("plan").arg("--json").json()
    }

    pub fn library(&self) -> PathBuf {
        self.path("out/lib/libnccl.so")
    }

    /// What the miniature's macro `WORD` was when the library in `out` was compiled.
    pub fn word(&self) -> String {
        let strings = command("strings").arg(self.library()).succeeds();
        strings.lines().find_map(|line| Some(line.split_once("word:")?.1.to_owned())).unwrap()
    }

    pub fn manifest(&self) -> Value {
        cli(&["inspect", "--json"]).arg(self.path("out")).json()
    }
}
