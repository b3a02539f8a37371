// Lets the program find libnccl.so.2 outside Cargo: next to itself, or else where it was built.
fn main() {
    let built = std::env::var("DEP_NCCL_LIB").expect("nccl-sys sets it");
    // Windows has no rpath, and looks next to the program by itself.
    if std::env::var_os("CARGO_CFG_WINDOWS").is_none() {
        println!("cargo:rustc-link-arg=-Wl,--disable-new-dtags,-rpath,$ORIGIN:{built}");
    }
}
