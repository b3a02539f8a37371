//! Compiles native code against the NCCL and the CUDA toolkit that nccl-sys reports.

fn dep(key: &str) -> String {
    std::env::var(format!("DEP_NCCL_{key}")).expect("nccl-sys sets it")
}

fn main() {
    println!("cargo:rerun-if-changed=native");
    if std::env::var_os("DEP_NCCL_HEADERS_ONLY").is_some() {
        return;
    }
    // SAFETY: no other thread has started. `cc` takes the path of nvcc from this variable alone.
    unsafe { std::env::set_var("NVCC", dep("NVCC")) };
    let mut kernel = cc::Build::new();
    // `cc` would look for the runtime next to nvcc, where not every toolkit has it.
    kernel.cuda(true).cudart("none").debug(false).warnings(false).std("c++17").include(dep("INCLUDE"));
    for arch in dep("ARCHS").split(' ').filter_map(|arch| arch.strip_prefix("sm_")) {
        kernel.flag(format!("-gencode=arch=compute_{arch},code=sm_{arch}"));
    }
    kernel.flag("--expt-extended-lambda").file("native/barrier.cu").compile("barrier");
    println!("cargo:rustc-link-search=native={}", dep("CUDA_LIB"));
    println!("cargo:rustc-link-lib=static=cudart_static");

    // `register_dep` puts DEP_NCCL_ROOT on CMake's search path.
    let mut project = cmake::Config::new("native");
    let installed = project.register_dep("NCCL").define("NCCL_CUDA_INCLUDE_DIR", dep("CUDA_INCLUDE")).build();
    println!("cargo:rustc-link-search=native={}/lib", installed.display());
    println!("cargo:rustc-link-lib=static=version");
}
