//! How the GNU linker's flags are spelled, behind a compiler's driver.

pub(crate) const BUILD_ID: &str = "-Wl,--build-id";
pub(crate) const NO_UNDEFINED: &str = "-Wl,--no-undefined";
pub(crate) const STRIP_DEBUG: &str = "-Wl,--strip-debug";
/// Prints each file that it reads.
pub(crate) const TRACE: &str = "-Wl,--trace";
pub(crate) const STATIC_RUNTIMES: &str = "-static-libstdc++ -static-libgcc";
pub(crate) const HIDE_RUNTIMES: &str = "-Wl,--exclude-libs,libstdc++.a:libgcc.a:libgcc_eh.a";
pub(crate) const HIDE_ARCHIVES: &str = "-Wl,--exclude-libs,ALL";

pub(crate) fn soname(name: &str) -> String {
    format!("-Wl,-soname,{name}")
}

pub(crate) fn is_nccls_soname(flag: &str) -> bool {
    flag.contains("-soname,libnccl.so") || flag.contains("-soname=libnccl.so")
}

/// Whether a flag of libnccl's link is about ELF, or names what only Linux has.
pub(crate) fn is_for_linux_alone(flag: &str) -> bool {
    let is_library = ["-lcudart_static", "-lrt", "-ldl"].contains(&flag) || flag.starts_with("-L");
    is_library || is_nccls_soname(flag) || is_rpath(flag) || flag.contains("--version-script")
}

pub(crate) fn is_rpath(flag: &str) -> bool {
    flag.contains("-rpath") && !flag.contains("-rpath-link") || flag.starts_with("-Wl,-R")
}

/// The file in a line of the trace, which is `FILE`, `FILE(MEMBER)`, `(FILE)MEMBER` or `-lNAME (FILE)`.
pub(crate) fn traced_in(line: &str, folder: &std::path::Path) -> Option<String> {
    let is_file = |part: &&str| !part.is_empty() && folder.join(part).is_file();
    let mut parts = [line].into_iter().chain(line.split(['(', ')']));
    parts.find(is_file).filter(|_| !line.contains(": ")).map(str::to_owned)
}
