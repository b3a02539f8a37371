//! libnccl must find the `recv` of ordered_recv.rs before the C library's.

fn main() {
    println!("cargo:rerun-if-changed=build.rs");
    if std::env::var_os("CARGO_CFG_UNIX").is_some() {
        println!("cargo:rustc-link-arg-bins=-Wl,--undefined=recv,--export-dynamic-symbol=recv");
    }
}
