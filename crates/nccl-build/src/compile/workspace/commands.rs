//! Turns a step into the command that runs: the build files' flags, then ours, then the user's.

use crate::compile::graph::{Kind, Role, Step, Tool, Word, relative};
use crate::prelude::*;
use crate::{compile::prepare::NOTE_SOURCE, compile::request::Tools, hash, model::Recipe, platform::linker};

pub(crate) struct Commands<'a> {
    pub root: PathBuf,
    /// By a plain path.
    pub nvcc: PathBuf,
    pub recipe: &'a Recipe,
    pub tools: &'a Tools,
    /// The user's folder, which debug info names in place of our copy.
    pub fork: Option<&'a Path>,
}

/// What clang needs beyond NVIDIA's flags.
fn clang_flags(folder: &str) -> Vec<String> {
    let (builtin, macros) = (relative("builtin/bitcode", folder), "-DNCCL_OS_LINUX -D_NV_RSQRT_SPECIFIER=");
    let flags = "-fuse-cuid=none -Wno-unknown-cuda-version";
    format!("{flags} -I{builtin}/empty -include {builtin}/prelude.h {macros}").words()
}

impl Commands<'_> {
    pub fn program<'a>(&'a self, tool: &'a Tool) -> &'a Path {
        match tool {
            Tool::Cxx => &self.tools.cxx.path,
            Tool::Mingw => &self.tools.mingw.as_ref().unwrap_or(&self.tools.cxx).path,
            Tool::Nvcc => &self.nvcc,
            Tool::Clang => self.tools.llvm.as_ref().map_or(Path::new(""), |llvm| &llvm.clang),
            Tool::Other(program) => Path::new(program),
        }
    }

    fn for_host(&self, step: &Step, words: &mut Vec<String>) {
        let (flags, has_debug_info) = (&self.recipe.flags, self.recipe.has_debug_info());
        words.retain(|word| has_debug_info || word != "-g");
        words.extend_from_slice(&flags.cxx);
        let (top, usual) = (self.root.join(&step.top), self.recipe.debug_source_dir());
        let tops = [top.components().as_path().to_text(), relative(&step.top, &step.folder)];
        for top in tops.iter().filter(|_| has_debug_info) {
            let source = self.fork.map_or(usual.clone(), Path::to_text);
            words.push(format!("-fdebug-prefix-map={top}/source={source}"));
            words.push(format!("-fdebug-prefix-map={top}/build={usual}/build"));
        }
        if step.kind != Kind::Link {
            return words.extend_from_slice(&flags.user_cxx);
        }
        // A stock build has it too, or one with patches could pass for NVIDIA's library.
        words.extend((step.role == Role::Library).then(|| relative(NOTE_SOURCE, &step.folder)));
        words.push(linker::BUILD_ID.into());
        words.extend([&flags.link[..], &flags.user_cxx, &flags.user_link].concat());
        // A sanitizer's runtime is linked into the program, and so is undefined in a library.
        if words.iter().any(|word| word.starts_with("-fsanitize=")) {
            words.retain(|word| word != linker::NO_UNDEFINED);
        }
    }

    /// By itself, nvcc puts the source's absolute path and a random number into the names of symbols.
    fn fixed_names(&self, step: &Step) -> Vec<String> {
        let identity = hash::sha256(format!("{} {}", step.source_path(), step.output.after_last('/')));
        let seed = u32::from_str_radix(&identity[..7], 16).expect("it is hex");
        let anchor = relative("builtin/compilers/anchor.h", &step.folder);
        let number = match self.tools.toolkit.has_modern_flags() {
            true => format!("--frandom-seed={seed}"),
            false => format!("-include {anchor} -DNCCL_SRC_ANCHOR=ncclUnit{seed}"),
        };
        format!("-Xcudafe=--orig_src_path_name=unit_{seed}.cu {number}").words()
    }

    /// Adds what the build files lack for a result that is the same each time, and that links everywhere.
    pub fn adjust(&self, step: &mut Step) {
        if (step.kind, &step.tool) == (Kind::Compile, &Tool::Nvcc) {
            step.add_flags(self.fixed_names(step));
        } else if step.kind == Kind::Link {
            // The Makefile names some libraries before the objects, where a linker may drop them as unused.
            let before_objects = step.words.iter().take_while(|word| !matches!(word, Word::Input(_)));
            let is_library = |word: &&Word| matches!(word, Word::Text(flag) if flag.starts_with("-l"));
            step.words.extend(Vec::from_iter(before_objects.filter(is_library).cloned()));
        }
    }

    fn for_nvcc(&self, step: &Step, words: &mut Vec<String>) {
        let (flags, cxx) = (&self.recipe.flags, &self.tools.cxx);
        if let Some(compiler) = words.iter_mut().skip_while(|word| *word != "-ccbin").nth(1) {
            *compiler = cxx.path.to_text();
        }
        // nvcc cannot parse the C++ library of GCC 14 and later as C++11, which older releases ask for.
        let too_old = words.iter_mut().filter(|word| cxx.libstdcxx_release >= 14 && *word == "-std=c++11");
        too_old.for_each(|standard| *standard = "-std=c++14".into());
        match step.kind {
            Kind::Compile => words.extend_from_slice(&flags.nvcc),
            Kind::DeviceLink if !flags.device_link.is_empty() => {
                words.extend_from_slice(&flags.device_link);
                words.push(format!("-I{}", relative("cuda/include", &step.folder)));
            }
            _ => {}
        }
        words.splice(..0, flags.user_nvcc_prepend.clone());
        words.extend_from_slice(&flags.user_nvcc_append);
    }

    /// The program and its arguments.
    pub fn of(&self, step: &Step) -> Vec<String> {
        let word = |word: &Word| match word {
            Word::Text(text) => text.clone(),
            // nvcc would first wrap each cubin in an object, which takes longer than the link.
            Word::Input(path) if path.ends_with(".cubin") => {
                format!("-Xnvlink={}", relative(path, &step.folder))
            }
            Word::Input(path) => relative(path, &step.folder),
            Word::Output => relative(&step.output, &step.folder),
        };
        let mut words: Vec<_> = step.words.iter().map(word).collect();
        // Tracking serves only g++'s errors. If a pass's step fails, those of the original steps are shown.
        if self.recipe.is_gcc() && step.made_by.is_some() && step.kind <= Kind::Compile {
            let route = if step.tool == Tool::Nvcc { "-Xcompiler=" } else { "" };
            words.push(format!("{route}-ftrack-macro-expansion=0"));
        }
        match step.tool {
            Tool::Nvcc => self.for_nvcc(step, &mut words),
            Tool::Cxx | Tool::Mingw if step.kind != Kind::Other || step.flags().any(|flag| flag == "-c") => {
                self.for_host(step, &mut words);
            }
            Tool::Clang => _ = words.splice(..0, clang_flags(&step.folder)),
            _ => {}
        }
        words.insert(0, self.program(&step.tool).to_text());
        words
    }
}
