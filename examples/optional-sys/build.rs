use std::env;

fn main() {
    println!("cargo:rerun-if-env-changed=NCCL_LIB_PATH");
    // With the feature, nccl-src prints the link lines itself.
    let built = env::var("DEP_NCCL_SRC_LIB").ok();
    if built.is_none() {
        println!("cargo:rustc-link-lib=dylib:+verbatim=libnccl.so.2");
    }
    if let Some(folder) = built.or(env::var("NCCL_LIB_PATH").ok()) {
        println!("cargo:rustc-link-search=native={folder}");
        // This reaches only this crate's own programs. A dependent finds the folder in DEP_OPTIONAL_NCCL_LIB.
        println!("cargo:rustc-link-arg=-Wl,--disable-new-dtags,-rpath,{folder}");
        println!("cargo:lib={folder}");
    }
}
